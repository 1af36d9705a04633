/*
 * A partition's head: the part of its log that lives in memory shared by all workers.
 *
 * Writers hold `mutex`, which is robust: if a holder dies, the next one marks the head
 * unloaded, and it is rebuilt from the files.  Slow work marks the head busy instead.
 * Readers take no lock.  They copy the current one of two views, so a writer that dies
 * while filling the other wedges nobody, and they check `generation` again after they
 * have followed a link or opened a file.
 */

#ifndef KF_HEAD_H
#define KF_HEAD_H

#include <errno.h>
#include <limits.h>
#include <pthread.h>

#include "bounds.h"
#include "checked.h"
#include "isr.h"
#include "producers.h"
#include "segment.h"
#include "uuid.h"

typedef enum {
    KF_LOG_OK,

    /* Ask again later. */
    KF_LOG_LOCKED,     /* for microseconds, until `changed` is called */
    KF_LOG_BUSY,       /* until `changed` is called, or the owner dies */
    KF_LOG_UNPREPARED, /* run KF_JOB_PREPARE */
    KF_LOG_COLD,       /* the bytes are uncached or unchecked; ask from a thread */

    KF_LOG_GONE,    /* the topic was deleted */
    KF_LOG_FAILED,  /* the disk or the zone refused; it has been reported */
    KF_LOG_DAMAGED, /* the log's bytes there are no batch; it has been reported */
    KF_LOG_OUT_OF_RANGE,
    KF_LOG_BATCH_TOO_LARGE, /* for a segment */
    KF_LOG_OUT_OF_ORDER,
    KF_LOG_OLD_PRODUCER_EPOCH,

    /* See transactions.h, and `guard` in log.h. */
    KF_LOG_OLD_COORDINATOR_EPOCH,
    KF_LOG_UNVERIFIED,
    KF_LOG_WRONG_TRANSACTION, /* it has ended; or one is open, and the batch is in none */

    /* See replica.h. */
    KF_LOG_NOT_LEADER,
    KF_LOG_NOT_FOLLOWER,
    KF_LOG_TOO_FEW_REPLICAS, /* so nothing was appended */
    KF_LOG_LOST_REPLICAS,    /* too few, after the append */
    KF_LOG_UNSYNCED,
    KF_LOG_UNREPLICATED
} kf_log_status_t;

typedef enum {
    KF_HEAD_UNLOADED,
    KF_HEAD_READY,
    KF_HEAD_OFFLINE /* a sync failed, so the page cache cannot be believed */
} kf_head_state_t;

typedef enum {
    KF_LOG_IDLE, /* it has no leader, or this run may not lead yet */
    KF_LOG_LEADER,
    KF_LOG_FOLLOWER
} kf_log_role_t;

#define KF_UNPLACED (-1) /* as a point's segment: readers have to look the offset up */

/* A batch boundary. */
typedef struct {
    int64_t  offset;
    int64_t  segment; /* its base offset */
    uint32_t position;
} kf_point_t;

typedef struct {
    kf_head_state_t state;
    uint32_t        generation; /* rises when lists and descriptors go stale */
    kf_cell_t       sealed;     /* kf_log_cell_t lists, newest first */
    kf_cell_t       epochs;
    int64_t         log_start_offset;
    kf_point_t      high_watermark;
    kf_point_t      last_batch;
    kf_segment_t    active;  /* its end offset is the log's */
    int64_t vouched_offset;  /* the end, less what flush.messages wants synced first */
    int64_t unstable_offset; /* for kf_view_stable_offset(); kf_log_publish() sets it */

    /* These survive a load, as the high watermark does. */
    kf_log_role_t role;
    int32_t       leader_epoch;
    int32_t       partition_epoch;
    bool          replicated; /* the partition has other replicas */

    /* A leader's. */
    kf_isr_t  isr;
    kf_cell_t followers;   /* a list that is followed only under the mutex */
    int64_t   lead_offset; /* the end when it began to lead; -1 until it is loaded */
} kf_view_t;

typedef struct {
    int32_t epoch;
    int64_t start_offset;
} kf_epoch_t;

/* See unstable.h for these two. */
typedef struct {
    int64_t first_offset;
    int64_t marker_offset; /* 0 for no ending */
} kf_ending_t;

typedef struct {
    kf_cell_t   first_open; /* producers */
    kf_cell_t   last_open;
    kf_cell_t   queue; /* the endings but the last */
    kf_cell_t   queue_end;
    uint32_t    queued;
    kf_ending_t last_ending;
} kf_unstable_t;

typedef struct {
    kf_cell_t older;

    union {
        kf_segment_t  segment;
        kf_epoch_t    epoch;
        kf_follower_t follower;
        kf_ending_t   ending;
        kf_checked_t  checked;
    };
} kf_log_cell_t;

typedef enum {
    KF_CUT_NONE,
    KF_CUT_TAIL, /* from the offset on */
    KF_CUT_ALL   /* to go on at the offset */
} kf_cut_kind_t;

typedef uint64_t kf_owner_t; /* a process; 0 is none */

typedef struct {
    pthread_mutex_t    mutex;
    _Atomic uint32_t   incarnation; /* odd while a partition has the head; 0 if never */
    _Atomic uint32_t   sequence;    /* its low bit picks the current view */
    _Atomic kf_owner_t preparer;    /* the head is busy */
    _Atomic kf_owner_t syncer;
    _Atomic uint64_t   watchers;       /* the host's own */
    _Atomic int64_t    due_ms;         /* when KF_JOB_CHECKPOINT should run, or 0 */
    _Atomic int64_t    clean_after_ms; /* a compaction failed */
    _Atomic int64_t written_offset; /* the end at the load: later batches need no check */
    _Atomic int     reported_error;
    _Atomic bool    contended; /* an event loop found the mutex taken */
    kf_view_t       views[2];

    /* Under the mutex.  Neither keeps appends waiting. */
    kf_owner_t cleaner; /* alone removes or replaces sealed segments */
    kf_owner_t bounder; /* alone writes log-bounds */

    /* The rest is under the mutex, or the preparer's. */
    kf_bounds_t bounds;        /* survives a load */
    int64_t     saved_segment; /* a synced log-state covers those before it */
    bool        trimmed; /* the segments cannot rebuild log-state, so it is synced */
    kf_cell_t   sealed;
    kf_cell_t   epochs;
    kf_cell_t   producers;
    uint32_t    census;
    _Atomic kf_cell_t checked; /* once a reader has checked something */
    bool              has_files;
    bool              torn;        /* a failed write may have left bytes past the end */
    bool              must_roll;   /* before the next append */
    bool              must_index;  /* the next batch, since damage precedes it */
    bool              names_dirty; /* files were made since the last sync */
    int64_t           active_since_ms;
    int64_t           synced_offset;
    int64_t           unsynced_segment; /* the first that a sync must visit */
    int64_t           flush_offset; /* the high watermark waits until this is synced */
    int64_t suspect_segment;        /* a reader found it at odds with its index, or -1 */
    int64_t suspected_ms;
    int64_t next_state_offset; /* the point of log-state.next, or 0 */

    kf_unstable_t unstable;

    /* A follower's. */
    int64_t gaps_end; /* as log-gaps has it */
    int64_t wanted_gaps_end;
    int64_t wanted_start; /* the leader's log start, for the next checkpoint */
    int64_t roll_offset;  /* the next segment's base, if it is past the end */
    int64_t cut_offset;
    _Atomic kf_cut_kind_t cut; /* for the next load */

    bool             has_folder_alone; /* no job of an earlier head is at work in it */
    _Atomic uint16_t damage_minute;    /* in which a reader last reported some */
    kf_uuid_t        topic_id;
    char             name[NAME_MAX + 1]; /* of the folder */
} kf_head_t;

/* The rest of what the workers share. */
typedef struct {
    kf_pool_t       cells;
    kf_pool_t       producers;
    _Atomic int64_t due_ms;  /* no head is due before it */
    _Atomic bool    starved; /* the space that is left is the metadata log's */
    kf_holdings_t   holdings;

    _Atomic int64_t recovered_bytes; /* of batches that loads have read, ever */

    _Atomic uint32_t tickets; /* the last that went into a guard */
} kf_store_shared_t;

typedef struct kf_store   kf_store_t;
typedef struct kf_handles kf_handles_t;

/* One process's access to a data directory.  Any thread may call the callbacks. */
struct kf_store {
    int                directory;
    kf_store_shared_t *shared;
    kf_owner_t         owner;
    kf_handles_t      *handles;

    bool (*alive)(kf_store_t *store, kf_owner_t owner);

    /* After a job, and after each change that a reader at the log's end would see. */
    void (*changed)(kf_store_t *store, kf_head_t *head);
    void (*report)(kf_store_t *store, bool is_error, const char *message);
};

/* One partition's log, as a value.  After a deletion every call gives KF_LOG_GONE. */
typedef struct {
    kf_store_t *store;
    kf_head_t  *head;
    uint32_t    incarnation;
    bool        may_block; /* false on the event loop, which alone uses store->handles */

    /* For a duty's holder: the log is gone to it once the duty has had another. */
    const _Atomic uint32_t *duty;
    uint32_t                duty_generation;
} kf_log_t;

/*
 * The life of a head.  One thread of one process calls these, and they may block.  A
 * zeroed head is vacant; a retired one is vacant once kf_head_vacate() says so.
 */
kf_log_t kf_head_assign(kf_store_t *store, kf_head_t *head, const char *name,
                        kf_uuid_t topic_id);
void     kf_head_retire(kf_store_t *store, kf_head_t *head);
bool     kf_head_vacate(kf_store_t *store, kf_head_t *head);

static inline bool
kf_head_in_use(const kf_head_t *head)
{
    return head->incarnation % 2 == 1;
}

static inline bool
kf_log_live(const kf_log_t *log)
{
    return log->head->incarnation == log->incarnation;
}

/* It differs after any change of the view, and after a deletion.  Take it first. */
static inline uint32_t
kf_head_stamp(const kf_head_t *head)
{
    return head->sequence + head->incarnation;
}

/* Copies the current view: OK, UNPREPARED, FAILED (offline) or GONE. */
kf_log_status_t kf_log_view(const kf_log_t *log, kf_view_t *view);

/* For the library's own files. */

kf_log_status_t kf_log_lock(const kf_log_t *log);      /* OK, LOCKED or GONE */
kf_log_status_t kf_log_lock_idle(const kf_log_t *log); /* or BUSY */
void            kf_log_unlock(const kf_log_t *log);
void            kf_log_publish(const kf_log_t *log, const kf_view_t *view);

/* Locks a log that is idle and loaded, and copies its view. */
kf_log_status_t kf_log_lock_ready(const kf_log_t *log, kf_view_t *view);

/* Whether what was read through `view` since it was copied can be believed. */
bool kf_log_unchanged(const kf_log_t *log, const kf_view_t *view);

/* Gives the head's lists and producers back to the pools. */
void kf_log_forget(const kf_log_t *log);

/* After a failed sync.  The caller does not hold the mutex. */
void kf_log_go_offline(const kf_log_t *log);

/* Whether the owner is some process, and that is alive. */
bool kf_owner_at_work(kf_store_t *store, kf_owner_t owner);

/* For the preparer: a gap in the offsets is no damage if it ends at or before this. */
int64_t kf_log_gaps_end(const kf_log_t *log);

/* For the preparer: raises that, on disk first.  0 or an errno value. */
int kf_log_allow_gaps(const kf_log_t *log, int folder, int64_t end);

/* Asks for KF_JOB_CHECKPOINT by then. */
void kf_log_schedule(const kf_log_t *log, int64_t due_ms);

void kf_log_report(const kf_log_t *log, bool is_error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Reports "cannot <action>", once for a run of the same error.  Gives FAILED or GONE. */
kf_log_status_t kf_log_fail(const kf_log_t *log, const char *action, int error);

#define KF_EZONEFULL ENOBUFS /* the `error` of a full pool */

static inline kf_log_cell_t *
kf_log_cell(const kf_log_t *log, kf_cell_t cell)
{
    return kf_pool_at(&log->store->shared->cells, cell);
}

static inline kf_producers_t
kf_log_producers(const kf_log_t *log)
{
    kf_store_shared_t *shared = log->store->shared;

    return (kf_producers_t){&shared->producers, &log->head->producers, &shared->holdings,
                            &log->head->census};
}

/* Puts `contents` at the front of a list of the head.  0 or KF_EZONEFULL. */
int kf_log_prepend(const kf_log_t *log, kf_cell_t *list, kf_log_cell_t contents);

/* Starts a leader epoch at `offset`, unless the log has reached it already. */
int kf_log_note_epoch(const kf_log_t *log, int32_t epoch, int64_t offset);

static inline kf_point_t
kf_segment_end(const kf_segment_t *segment)
{
    return (kf_point_t){segment->end_offset, segment->base_offset, segment->size};
}

#endif
