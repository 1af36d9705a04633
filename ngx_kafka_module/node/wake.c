/*
 * A worker that waits on a log sets its seat's bit in the head.  Whoever changes the log
 * takes those bits, marks the head's bucket in each seat, and writes to the seat's
 * eventfd unless a signal is already on its way.  So nobody pays for logs that nobody
 * waits on.
 */

#include "node/wake.h"

#include <sys/eventfd.h>

#define SIGNAL_LOGS 1U
#define SIGNAL_NEWS 2U

static size_t
bucket_of(const kf_node_t *node, const kf_head_t *head)
{
    return (head - node->options.zone->heads) % KF_WATCH_BUCKETS;
}

static void
signal_seat(kf_zone_t *zone, uint32_t seat, uint32_t signal)
{
    if (atomic_fetch_or(&zone->shared->seats[seat].signals, signal) == 0) {
        eventfd_write(zone->wakers[seat], 1);
    }
}

void
kf_node_signal(kf_node_t *node)
{
    signal_seat(node->options.zone, node->seat, SIGNAL_NEWS);
}

void
kf_node_signal_all(kf_node_t *node)
{
    for (uint32_t seat = 0; seat < node->options.zone->seat_count; seat++) {
        signal_seat(node->options.zone, seat, SIGNAL_NEWS);
    }
}

/* False if the bit was set already. */
static bool
ask_for_news(const kf_node_t *node, kf_head_t *head)
{
    uint64_t bit = 1ULL << node->seat % 64;

    return (head->watchers & bit) == 0
           && (atomic_fetch_or(&head->watchers, bit) & bit) == 0;
}

/* Any change takes the bit, even one that leaves the stamp.  False if the stamp moved. */
static bool
keep_watching(const kf_node_t *node, const kf_watch_t *watch)
{
    if (kf_head_stamp(watch->head) == watch->stamp) {
        ask_for_news(node, watch->head);
    }

    return kf_head_stamp(watch->head) == watch->stamp;
}

static void
post_bucket(kf_node_t *node, size_t bucket)
{
    kf_watch_t *watch;

    LIST_FOREACH (watch, &node->watches[bucket], link) {
        if (!watch->in_roster) {
            kf_timer_post(watch->timer);

        } else if (!keep_watching(node, watch)) {
            kf_watch_rouse(watch);

            if (watch->roster->timer != NULL) {
                kf_timer_post(watch->roster->timer);
            }
        }
    }
}

void
kf_wake_watchers(kf_store_t *store, kf_head_t *head)
{
    kf_node_t *node = KF_OWNER(store, kf_node_t, store);
    kf_zone_t *zone = node->options.zone;
    size_t     bucket = bucket_of(node, head);
    uint64_t   watchers = head->watchers ? atomic_exchange(&head->watchers, 0) : 0;

    for (; watchers != 0; watchers &= watchers - 1) {
        /* Past 64 seats, several share a bit. */
        for (uint32_t seat = __builtin_ctzll(watchers); seat < zone->seat_count;
             seat += 64) {
            if (seat == node->seat && pthread_equal(pthread_self(), node->loop_thread)) {
                post_bucket(node, bucket);
                continue;
            }

            zone->shared->seats[seat].changed[bucket / 64] |= 1ULL << bucket % 64;
            signal_seat(zone, seat, SIGNAL_LOGS);
        }
    }
}

void
kf_wake_receive(kf_socket_t *waker)
{
    kf_node_t *node = KF_OWNER(waker, kf_node_t, waker);
    kf_seat_t *seat = &node->options.zone->shared->seats[node->seat];

    /* Every write is an edge, so the counter need never be read. */
    uint32_t signals = atomic_exchange(&seat->signals, 0);

    for (size_t word = 0; (signals & SIGNAL_LOGS) && word < KF_COUNT(seat->changed);
         word++) {
        uint64_t bits =
            seat->changed[word] ? atomic_exchange(&seat->changed[word], 0) : 0;

        for (; bits != 0; bits &= bits - 1) {
            post_bucket(node, word * 64 + __builtin_ctzll(bits));
        }
    }

    if (signals & SIGNAL_NEWS) {
        kf_timer_post(node->news);
    }
}

void
kf_wake_catch_up(kf_node_t *node)
{
    node->options.zone->shared->seats[node->seat].signals |= SIGNAL_LOGS;
    kf_wake_receive(&node->waker);

    for (size_t bucket = 0;
         bucket < MIN(node->options.zone->shared->heads_touched, KF_WATCH_BUCKETS);
         bucket++) {
        post_bucket(node, bucket);
    }
}

/* False if it was armed for that head already. */
static bool
arm(kf_node_t *node, kf_watch_t *watch, kf_head_t *head)
{
    if (watch->head == head) {
        return false;
    }

    kf_watch_disarm(watch);
    watch->head = head;
    LIST_INSERT_HEAD(&node->watches[bucket_of(node, head)], watch, link);

    return true;
}

bool
kf_node_watch(kf_node_t *node, kf_watch_t *watch, kf_head_t *head, kf_timer_t *timer)
{
    bool fresh = arm(node, watch, head);

    watch->timer = timer;

    return ask_for_news(node, head) || fresh;
}

bool
kf_node_watch_from(kf_node_t *node, kf_watch_t *watch, kf_head_t *head, uint32_t stamp)
{
    arm(node, watch, head);
    watch->stamp = stamp;

    return keep_watching(node, watch);
}
