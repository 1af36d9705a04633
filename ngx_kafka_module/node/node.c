#include "node/node.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/report.h"
#include "node/wake.h"

/* A handle has up to three descriptors, and the website needs the rest. */
#define DESCRIPTORS_PER_HANDLE 8
#define MIN_HANDLES            8
#define MAX_HANDLES            8192

static int
lock_byte(const kf_node_t *node, int command, short *type, off_t byte)
{
    struct flock lock = {
        .l_type = *type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int result = fcntl(node->options.zone->memory, command, &lock);

    *type = lock.l_type;

    return result;
}

bool
kf_node_take_duty(kf_node_t *node, kf_duty_t duty)
{
    bool taken = lock_byte(node, F_SETLK, &(short){F_WRLCK}, duty) == 0;

    if (taken) {
        node->duties[duty] = ++node->options.zone->shared->duties[duty];
    }

    return taken;
}

void
kf_node_drop_duty(kf_node_t *node, kf_duty_t duty)
{
    lock_byte(node, F_SETLK, &(short){F_UNLCK}, duty);

    kf_node_signal_all(node);
}

static bool
seat_is_anothers(const kf_node_t *node, uint32_t seat)
{
    short type = F_WRLCK;

    lock_byte(node, F_GETLK, &type, KF_DUTY_COUNT + seat);

    return type != F_UNLCK;
}

static bool
owner_is_alive(kf_store_t *store, kf_owner_t owner)
{
    kf_node_t *node = KF_OWNER(store, kf_node_t, store);
    uint32_t   seat = (uint32_t) owner;

    return node->options.zone->shared->seats[seat].occupants == owner >> 32
           && (seat == node->seat || seat_is_anothers(node, seat));
}

bool
kf_node_is_alone(kf_node_t *node)
{
    for (uint32_t seat = 0; seat < node->options.zone->seat_count; seat++) {
        if (seat_is_anothers(node, seat)) {
            return false;
        }
    }

    return true;
}

bool
kf_node_has_successor(const kf_node_t *node)
{
    return node->options.zone->shared->generation != node->options.generation;
}

static void
report(kf_store_t *store, bool is_error, const char *message)
{
    kf_report(is_error ? KF_ERROR : KF_WARN, "broker \"%s\": %s",
              KF_OWNER(store, kf_node_t, store)->options.name, message);
}

static void
close_files(kf_task_t *closer)
{
    const kf_fd_list_t *closing = &KF_OWNER(closer, kf_node_t, closer)->closing;

    for (size_t i = 0; i < closing->count; i++) {
        close(closing->fds[i]);
    }
}

static void
start_closing(kf_node_t *node)
{
    if (node->closing.count == 0 && node->to_close.count > 0) {
        node->closing = node->to_close;

        if (kf_task_submit(node->options.threads, &node->closer)) {
            node->to_close = (kf_fd_list_t){0};
        } else {
            node->closing = (kf_fd_list_t){0};
        }
    }
}

static void
files_closed(kf_task_t *closer)
{
    kf_node_t *node = KF_OWNER(closer, kf_node_t, closer);

    free(node->closing.fds);
    node->closing = (kf_fd_list_t){0};
    start_closing(node);
}

/* Only the last close of a deleted file is slow; the others must not pile up. */
static void
close_later(void *context, int fd)
{
    kf_node_t    *node = context;
    kf_fd_list_t *list = &node->to_close;
    struct stat   about;
    int          *fds = fstat(fd, &about) == 0 && about.st_nlink == 0
                            ? reallocarray(list->fds, list->count + 1, sizeof(fd))
                            : NULL;

    if (fds == NULL) {
        close(fd);
        return;
    }

    list->fds = fds;
    list->fds[list->count++] = fd;
    start_closing(node);
}

static size_t
max_handles(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);

    return MIN(MAX(limit.rlim_cur / DESCRIPTORS_PER_HANDLE, MIN_HANDLES), MAX_HANDLES);
}

static bool
take_seat(kf_node_t *node)
{
    for (node->seat = 0; node->seat < node->options.zone->seat_count; node->seat++) {
        if (lock_byte(node, F_SETLK, &(short){F_WRLCK}, KF_DUTY_COUNT + node->seat)
            == 0) {
            return true;
        }
    }

    return false;
}

const char *
kf_node_join(kf_node_t *node)
{
    kf_zone_t *zone = node->options.zone;

    /* The lock belongs to the open directory, which all of this zone's processes share.
     */
    if (flock(zone->directory, LOCK_EX | LOCK_NB) != 0) {
        return errno == EWOULDBLOCK
                   ? "it is locked by another nginx, or by this one's older processes; "
                     "this broker serves once they have exited"
                   : "its file system refuses flock(); give \"path\" a local one";
    }

    if (node->store.handles == NULL) {
        node->store.handles = kf_handles_new(max_handles(), close_later, node);
    }

    node->image = node->image ? node->image : kf_image_new();

    if (node->store.handles == NULL || node->image == NULL) {
        return "out of memory";
    }

    if (!take_seat(node)) {
        return "too many older workers are still exiting";
    }

    node->waker.ready = kf_wake_receive;

    if (!kf_socket_adopt(&node->waker,
                         fcntl(zone->wakers[node->seat], F_DUPFD_CLOEXEC, 0))) {
        lock_byte(node, F_SETLK, &(short){F_UNLCK}, KF_DUTY_COUNT + node->seat);
        return "no connection is free; raise worker_connections";
    }

    kf_seat_t *seat = &zone->shared->seats[node->seat];

    node->store = (kf_store_t){.directory = zone->directory,
                               .shared = &zone->shared->store,
                               .owner = (kf_owner_t) ++seat->occupants << 32 | node->seat,
                               .handles = node->store.handles,
                               .alive = owner_is_alive,
                               .changed = kf_wake_watchers,
                               .report = report};
    node->closer = (kf_task_t){.run = close_files, .done = files_closed};
    node->loop_thread = pthread_self();
    node->joined = true;
    seat->signals = 0;

    return NULL;
}

bool
kf_node_leave(kf_node_t *node)
{
    kf_handles_free(node->store.handles);
    node->store.handles = NULL;
    start_closing(node);

    if (node->closing.count > 0 || node->to_close.count > 0) {
        return false;
    }

    if (node->joined) {
        node->options.zone->shared->seats[node->seat].leavers++;
    }

    kf_socket_close(&node->waker);
    kf_image_drop(node->image);
    node->image = NULL;
    node->joined = false;
    kf_zone_leave(node->options.zone);

    return true;
}

/* One that is coming or going may lower it for a moment, but never raise it. */
static uint32_t
count_deaths(const kf_node_t *node)
{
    uint32_t deaths = 0;

    for (uint32_t i = 0; i < node->options.zone->seat_count; i++) {
        const kf_seat_t *seat = &node->options.zone->shared->seats[i];
        uint32_t         occupants = seat->occupants;

        if (occupants != seat->leavers) {
            bool taken = i == node->seat || seat_is_anothers(node, i);

            deaths += occupants - taken - seat->leavers;
        }
    }

    return deaths;
}

void
kf_node_tidy(kf_node_t *node)
{
    uint32_t deaths = count_deaths(node);

    if (deaths != node->deaths) {
        node->deaths = deaths;
        kf_wake_catch_up(node);
    }

    kf_handles_prune(node->store.handles);
    start_closing(node);
}

kf_image_t *
kf_node_image(kf_node_t *node)
{
    kf_zone_t *zone = node->options.zone;
    uint64_t   sequence;

    if (zone->shared->image_sequence == node->image_sequence) {
        return node->image;
    }

    kf_image_t *image = kf_zone_read_image(zone, &sequence);

    if (image != NULL && kf_image_resolve(image, node->options.config)) {
        kf_image_drop(node->image);
        node->image = image;
        node->image_sequence = sequence;

    } else {
        kf_image_drop(image);
    }

    return node->image;
}

const kf_peer_t *
kf_node_peer(const kf_node_t *node, int32_t node_id)
{
    KF_EACH (peer, node->options.peers) {
        if (peer->node_id == node_id) {
            return peer;
        }
    }

    return NULL;
}

bool
kf_node_registered(const kf_node_t *node, const kf_image_t *image)
{
    const kf_node_record_t *record = kf_image_node(image, node->options.node_id);

    return record && kf_uuid_equal(record->run_id, kf_zone_run_id(node->options.zone));
}

bool
kf_node_log(kf_node_t *node, const kf_partition_record_t *partition, kf_log_t *log)
{
    if (partition->head == 0) {
        return false;
    }

    *log = (kf_log_t){.store = &node->store,
                      .head = &node->options.zone->heads[partition->head - 1],
                      .incarnation = partition->incarnation};

    return true;
}

bool
kf_node_duty_log(kf_node_t *node, kf_duty_t duty, const kf_partition_record_t *partition,
                 kf_log_t *log)
{
    bool found = kf_node_log(node, partition, log);

    log->may_block = true;
    log->duty = &node->options.zone->shared->duties[duty];
    log->duty_generation = node->duties[duty];

    return found;
}

bool
kf_node_is_unusable(kf_node_t *node, const kf_partition_record_t *partition)
{
    kf_log_t  log;
    kf_view_t view;

    if (!kf_node_log(node, partition, &log)) {
        return true;
    }

    kf_log_status_t status = kf_log_view(&log, &view);

    return status == KF_LOG_FAILED
           || (status == KF_LOG_UNPREPARED && log.head->reported_error != 0);
}

kf_log_rules_t
kf_node_rules(const kf_node_t *node, const kf_topic_config_t *config, int64_t now_ms)
{
    const kf_broker_config_t *broker = node->options.config;

    return (kf_log_rules_t){
        .now_ms = now_ms,
        .segment_bytes = config->segment_bytes,
        .segment_ms = config->cleanup_policy & KF_CLEANUP_COMPACT
                          ? MIN(config->segment_ms, config->max_compaction_lag_ms)
                          : config->segment_ms,
        .segment_jitter_ms = config->segment_jitter_ms,
        .index_bytes = config->segment_index_bytes,
        .index_interval_bytes = config->index_interval_bytes,
        .flush_messages = config->flush_messages,
        .flush_ms = config->flush_ms,
        .checkpoint_ms = broker->log_flush_offset_checkpoint_interval_ms,
        .producer_expiration_ms = broker->producer_id_expiration_ms};
}
