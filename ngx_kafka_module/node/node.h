/*
 * One worker's share in a node: its seat in the zone, its copy of the metadata, its
 * access to the logs, and the wake-ups between workers.
 *
 * Seats and duties are held through locks on bytes of the zone's file.  The kernel frees
 * them when the last thread of their holder is gone, and not before.
 *
 * Only the event loop's thread calls, unless a function says otherwise.
 */

#ifndef KF_NODE_H
#define KF_NODE_H

#include "base/watch.h"
#include "node/zone.h"
#include "session/advertise.h"
#include "session/tally.h"
#include "storage/log.h"

typedef struct {
    int32_t      node_id;
    kf_address_t address; /* of its peer port */
    kf_str_t     rack;    /* or null */
} kf_peer_t;

/* Everything here outlives the node. */
typedef struct {
    const char               *name;
    const char               *path;
    const char               *user; /* of the workers */
    int32_t                   node_id;
    uint32_t                  generation;
    const kf_broker_config_t *config;
    kf_zone_t                *zone;
    kf_threads_t             *threads;
    size_t                    coordinator_bytes;
    const kf_tally_t         *tally;

    KF_ARRAY_OF(const kf_peer_t) peers; /* none, or all nodes with this one */
    bool                        peers_insecure;
    const struct kf_dial_rules *dialling;
} kf_node_options_t;

typedef struct {
    int   *fds;
    size_t count;
} kf_fd_list_t;

typedef struct {
    kf_node_options_t options;
    kf_store_t        store;
    kf_timer_t       *news; /* posted for a new image, a free duty, or a signal */

    bool        joined;
    uint32_t    seat;
    uint32_t    duties[KF_DUTY_COUNT]; /* the generation in which it took each */
    pthread_t   loop_thread;
    kf_socket_t waker;
    kf_image_t *image;
    uint64_t    image_sequence;
    uint32_t    deaths; /* of workers, as last counted */

    kf_task_t    closer;
    kf_fd_list_t to_close;
    kf_fd_list_t closing;

    LIST_HEAD(, kf_watch) watches[KF_WATCH_BUCKETS];
} kf_node_t;

/* Takes the directory's lock and a seat.  NULL once it has, or else why it must wait. */
const char *kf_node_join(kf_node_t *node);

/* Lets go of everything.  False while files are still being closed: call it again. */
bool kf_node_leave(kf_node_t *node);

/* Now and then: catches a wake-up whose sender died, and closes deleted files. */
void kf_node_tidy(kf_node_t *node);

/* The newest image.  The one before it is freed, unless someone holds it. */
kf_image_t *kf_node_image(kf_node_t *node);

static inline bool
kf_node_is_clustered(const kf_node_t *node)
{
    return node->options.peers.count > 1;
}

/* NULL if no "peer" line has that id. */
const kf_peer_t *kf_node_peer(const kf_node_t *node, int32_t node_id);

/* Whether the image shows this zone's registration, so that the node may serve. */
bool kf_node_registered(const kf_node_t *node, const kf_image_t *image);

bool kf_node_has_successor(const kf_node_t *node); /* a reload kept the zone */
bool kf_node_is_alone(kf_node_t *node);            /* no other worker has a seat */

bool kf_node_take_duty(kf_node_t *node, kf_duty_t duty);
void kf_node_drop_duty(kf_node_t *node, kf_duty_t duty);

/* Post `news` in this worker, or in all.  Any thread. */
void kf_node_signal(kf_node_t *node);
void kf_node_signal_all(kf_node_t *node);

/*
 * Posts `timer` when the log changes, or now and then when another does.  True if a
 * change may have slipped by since the caller last looked.
 */
bool kf_node_watch(kf_node_t *node, kf_watch_t *watch, kf_head_t *head,
                   kf_timer_t *timer);

/* Arms a roster's watch.  False if the log has changed since it had that stamp. */
bool kf_node_watch_from(kf_node_t *node, kf_watch_t *watch, kf_head_t *head,
                        uint32_t stamp);

/* False if the zone had no head to spare for the partition.  Any thread. */
bool kf_node_log(kf_node_t *node, const kf_partition_record_t *partition, kf_log_t *log);

/* The same for a thread of a duty that this worker holds. */
bool kf_node_duty_log(kf_node_t *node, kf_duty_t duty,
                      const kf_partition_record_t *partition, kf_log_t *log);

/* Whether its replica has no head, is offline, or has failed to load.  Any thread. */
bool kf_node_is_unusable(kf_node_t *node, const kf_partition_record_t *partition);

/* Any thread. */
kf_log_rules_t kf_node_rules(const kf_node_t *node, const kf_topic_config_t *config,
                             int64_t now_ms);

#endif
