/*
 * Copies the partitions that one peer leads, on the event loop: one Fetch at a time, in
 * an incremental session.  A partition that cannot go on leaves the session for a while,
 * so that it holds up no other.  One whose log stands still sleeps, and costs nothing.
 */

#ifndef KF_FETCHER_H
#define KF_FETCHER_H

#include "peer/channel.h"
#include "replication/follow.h"

#define KF_FETCHER_JOBS 4

typedef struct kf_fetcher kf_fetcher_t;

typedef struct {
    kf_uuid_t         topic_id;
    int32_t           partition;
    kf_log_t          log;
    const kf_topic_t *topic;
    bool              throttled;

    kf_watch_t    watch;
    bool          in_session;
    kf_position_t asked;
    int64_t       resume_ms;
    int64_t       pause_ms;
    int64_t       waiting_since_ms; /* for a job on its log, or 0 */
    bool          awaited;          /* by the leader's writes, so no throttle holds it */
    kf_error_t    reported;
} kf_followed_t;

typedef struct {
    kf_followed_t *followed;
    kf_answer_t    answer;
} kf_arrival_t;

typedef struct {
    kf_task_t       task;
    kf_fetcher_t   *fetcher; /* NULL while it is free */
    kf_followed_t   key;
    kf_log_rules_t  rules;
    kf_log_job_t    job;
    kf_log_status_t status;
} kf_fetcher_job_t;

/* The owner zeroes it and sets the first two fields. */
struct kf_fetcher {
    kf_node_t       *node;
    const kf_peer_t *leader;

    kf_image_t *image;
    KF_ARRAY_OF(kf_followed_t) followed; /* by topic id and partition */
    kf_roster_t roster;

    kf_channel_t channel;
    bool         open;
    bool         stopping;
    kf_timer_t   turn;
    int32_t      session_id;
    int32_t      session_epoch;

    bool        fetching;
    bool        nudged;
    kf_errand_t errand;
    kf_arena_t  arena;
    KF_ARRAY_OF(kf_arrival_t) arrivals; /* of the last response, not yet in their logs */
    int64_t hold_ms;                    /* the next Fetch waits for those, until then */

    size_t           job_count;
    kf_fetcher_job_t jobs[KF_FETCHER_JOBS];
};

/* At first, and when there is a new image. */
void kf_fetcher_wake(kf_fetcher_t *fetcher);

/* Until it gives true. */
bool kf_fetcher_stop(kf_fetcher_t *fetcher);

/* For fetcher.c, in followed.c.  False without memory, and then nothing has changed. */
bool           kf_fetcher_adopt(kf_fetcher_t *fetcher, kf_image_t *image);
void           kf_fetcher_drop_all(kf_fetcher_t *fetcher);
kf_followed_t *kf_fetcher_find(const kf_fetcher_t *fetcher, kf_uuid_t topic_id,
                               int32_t partition);

#endif
