#include "replication/fetcher.h"

#include <stdlib.h>

#include "base/report.h"
#include "replication/throttle.h"
#include "session/session.h"

#define FETCH_VERSION  17
#define MIN_PAUSE_MS   2
#define HOLD_MS        200
#define THROTTLED_MS   50
#define MIN_TIMEOUT_MS 1000
#define PARTITION_COST 1024

static kf_log_rules_t
rules_of(const kf_fetcher_t *fetcher, const kf_followed_t *followed)
{
    return kf_node_rules(fetcher->node, followed->topic->config, kf_wall_ms());
}

/* Most pauses end when the leader has the image that we have. */
static void
pause_partition(const kf_fetcher_t *fetcher, kf_followed_t *followed)
{
    followed->pause_ms = MAX(MIN(2 * followed->pause_ms,
                                 fetcher->node->options.config->replica_fetch_backoff_ms),
                             MIN_PAUSE_MS);
    followed->resume_ms = kf_now_ms() + followed->pause_ms;
    kf_watch_rouse(&followed->watch);
}

/* The Fetch that the leader holds is out of date. */
static void
nudge(kf_fetcher_t *fetcher)
{
    fetcher->nudged = true;
    kf_timer_post(&fetcher->turn);
}

static void
run_job(kf_task_t *task)
{
    kf_fetcher_job_t *job = KF_OWNER(task, kf_fetcher_job_t, task);

    job->status = kf_log_run(&job->key.log, &job->rules, job->job);
}

static void
job_done(kf_task_t *task)
{
    kf_fetcher_job_t *job = KF_OWNER(task, kf_fetcher_job_t, task);
    kf_fetcher_t     *fetcher = job->fetcher;
    kf_followed_t    *followed =
        kf_fetcher_find(fetcher, job->key.topic_id, job->key.partition);

    job->fetcher = NULL;
    fetcher->job_count--;

    if (followed != NULL && job->status != KF_LOG_OK) {
        pause_partition(fetcher, followed);
    }

    if (!fetcher->stopping) {
        nudge(fetcher);
    }
}

/* Sees to what a log needs.  False if waiting will not help. */
static bool
help(kf_fetcher_t *fetcher, kf_followed_t *followed, kf_log_status_t status)
{
    kf_log_job_t      kind = status == KF_LOG_UNSYNCED ? KF_JOB_FLUSH : KF_JOB_PREPARE;
    kf_fetcher_job_t *job = fetcher->jobs;

    if (status != KF_LOG_UNSYNCED && status != KF_LOG_UNPREPARED) {
        return kf_log_try_again(status);
    }

    if (fetcher->job_count == KF_FETCHER_JOBS
        || (status = kf_log_claim(&followed->log, kind)) != KF_LOG_OK) {
        return fetcher->job_count == KF_FETCHER_JOBS || kf_log_try_again(status);
    }

    while (job->fetcher != NULL) {
        job++;
    }

    *job = (kf_fetcher_job_t){{.run = run_job, .done = job_done},
                              fetcher,
                              *followed,
                              rules_of(fetcher, followed),
                              .job = kind};

    if (!kf_task_submit(fetcher->node->options.threads, &job->task)) {
        kf_log_abandon(&followed->log, kind);
        job->fetcher = NULL;
        return false;
    }

    fetcher->job_count++;

    return true;
}

/* The others pass when the images have spread. */
static void
report_error(const kf_fetcher_t *fetcher, kf_followed_t *followed, kf_error_t error)
{
    if (error != followed->reported
        && (error == KF_KAFKA_STORAGE_ERROR || error == KF_CORRUPT_MESSAGE)) {
        kf_report(
            KF_ERROR,
            "broker \"%s\" cannot copy %.*s-%d: its leader, node %d, cannot read it; "
            "see that node's error log",
            fetcher->node->options.name, KF_STR_ARGS(followed->topic->record->name),
            followed->partition, fetcher->leader->node_id);
    }

    followed->reported = error;
}

static void
take_response(kf_fetcher_t *fetcher, const kf_fetch_response_t *out)
{
    size_t count = 0, throttled_bytes = 0;

    KF_EACH (topic, out->responses) {
        count += topic->partitions.count;
    }

    fetcher->arrivals.items =
        kf_arena_alloc(&fetcher->arena, count + 1, sizeof(kf_arrival_t));
    fetcher->session_id =
        out->error_code || !fetcher->arrivals.items ? 0 : out->session_id;
    fetcher->session_epoch = fetcher->session_epoch % INT32_MAX + 1;

    KF_EACH (topic, out->responses) {
        KF_EACH (result, topic->partitions) {
            kf_followed_t *followed =
                kf_fetcher_find(fetcher, topic->topic_id, result->partition_index);

            if (followed != NULL && fetcher->arrivals.items != NULL) {
                *KF_PUSH(fetcher->arrivals) =
                    (kf_arrival_t){followed, kf_answer_of(&followed->asked, result)};
                throttled_bytes += followed->throttled ? result->records.len : 0;
                followed->awaited =
                    result->preferred_read_replica == fetcher->node->options.node_id;
                report_error(fetcher, followed, result->error_code);
            }
        }
    }

    if (throttled_bytes > 0) {
        kf_throttle_charge(
            &fetcher->node->options.zone->shared->follower_paid_us, throttled_bytes,
            fetcher->image->config->follower_replication_throttled_rate, kf_now_ms());
    }
}

static void
fetch_done(kf_errand_t *errand, bool ok)
{
    kf_fetcher_t *fetcher = KF_OWNER(errand, kf_fetcher_t, errand);

    fetcher->fetching = false;
    fetcher->hold_ms = kf_now_ms() + HOLD_MS;

    if (ok) {
        take_response(fetcher, errand->out);
    } else {
        fetcher->session_id = 0;
    }

    kf_timer_post(&fetcher->turn);
}

/* False while some are left.  One that takes too long is dropped, and fetched again. */
static bool
store_arrivals(kf_fetcher_t *fetcher)
{
    int32_t left = 0;
    size_t  spent = 0;

    KF_EACH (arrival, fetcher->arrivals) {
        kf_followed_t  *followed = arrival->followed;
        kf_log_rules_t  rules = rules_of(fetcher, followed);
        kf_log_status_t status = KF_LOG_LOCKED;
        bool            deferred = spent >= KF_TURN_BUDGET;

        if (!deferred && followed->resume_ms <= kf_now_ms()) {
            spent += PARTITION_COST + arrival->answer.fetched.len;
            status = kf_follow(&followed->log, &rules, &arrival->answer);
        }

        if (status == KF_LOG_OK) {
            followed->pause_ms = 0;
            fetcher->hold_ms = kf_now_ms() + HOLD_MS;

        } else if (deferred
                   || (followed->resume_ms <= kf_now_ms()
                       && help(fetcher, followed, status)
                       && kf_now_ms() < fetcher->hold_ms)) {
            fetcher->arrivals.items[left++] = *arrival;

        } else {
            pause_partition(fetcher, followed);

            /* Within a session the leader tells each high watermark only once. */
            if (arrival->answer.error == KF_NONE) {
                fetcher->session_id = 0;
            }
        }
    }

    fetcher->arrivals.count = left;

    if (left > 0 && spent >= KF_TURN_BUDGET) {
        kf_timer_yield(&fetcher->turn);

    } else if (left > 0) {
        kf_timer_start(&fetcher->turn, 1);
    }

    return left == 0;
}

/* Whether the partition is to be fetched now, and from where. */
static bool
is_due(kf_fetcher_t *fetcher, kf_followed_t *followed, kf_position_t *position)
{
    kf_shared_t *shared = fetcher->node->options.zone->shared;

    if (followed->resume_ms > kf_now_ms()) {
        return false;
    }

    if (followed->throttled && !followed->awaited
        && !kf_throttle_is_open(&shared->follower_paid_us, kf_now_ms())) {
        followed->resume_ms = kf_now_ms() + THROTTLED_MS;
        return false;
    }

    kf_log_status_t status = kf_log_position(&followed->log, position);

    bool waits = status != KF_LOG_OK && help(fetcher, followed, status);

    if (status != KF_LOG_OK && !waits) {
        pause_partition(fetcher, followed);
    }

    followed->waiting_since_ms = waits ? followed->waiting_since_ms ?: kf_now_ms() : 0;

    return status == KF_LOG_OK;
}

/* Only the end of our own jobs is announced.  The longer one takes, the rarer the looks.
 */
static int64_t
next_look_ms(const kf_followed_t *followed)
{
    int64_t now_ms = kf_now_ms();
    int64_t waited_ms =
        followed->waiting_since_ms ? now_ms - followed->waiting_since_ms : 0;

    return MAX(followed->resume_ms, now_ms + MIN_PAUSE_MS + MIN(waited_ms / 4, HOLD_MS));
}

static void
add_partition(kf_fetcher_t *fetcher, kf_fetch_topic_array_t *topics,
              kf_fetch_partition_t *place, const kf_followed_t *followed)
{
    if (topics->count == 0
        || !kf_uuid_equal(topics->items[topics->count - 1].topic_id,
                          followed->topic_id)) {
        *KF_PUSH(*topics) =
            (kf_fetch_topic_t){.topic_id = followed->topic_id, .partitions.items = place};
    }

    *KF_PUSH(topics->items[topics->count - 1].partitions) =
        (kf_fetch_partition_t){followed->partition,
                               followed->asked.leader_epoch,
                               followed->asked.offset,
                               followed->asked.last_epoch,
                               followed->asked.log_start_offset,
                               fetcher->node->options.config->replica_fetch_max_bytes,
                               .high_watermark = INT64_MAX};
}

/* A throttle may close at any time. */
static void
lull(kf_fetcher_t *fetcher, kf_followed_t *followed, uint32_t stamp)
{
    if (!followed->throttled
        && kf_node_watch_from(fetcher->node, &followed->watch, followed->log.head,
                              stamp)) {
        kf_watch_sleep(&followed->watch);
    }
}

/* Brings the session up to date, and gives how many are in it; -1 without memory. */
static int32_t
compose(kf_fetcher_t *fetcher, kf_fetch_request_t *in, int64_t *resume_ms)
{
    size_t                room = fetcher->roster.count;
    kf_fetch_partition_t *place =
        kf_arena_reserve(&fetcher->arena, room * sizeof(*place));
    int32_t count = fetcher->followed.count - (int32_t) room;

    in->topics.items = kf_arena_reserve(&fetcher->arena, room * sizeof(kf_fetch_topic_t));
    in->forgotten_topics_data.items =
        kf_arena_reserve(&fetcher->arena, room * sizeof(kf_forgotten_topic_t));

    if (place == NULL || in->topics.items == NULL
        || in->forgotten_topics_data.items == NULL) {
        return -1;
    }

    /* A look at one may wake others, which are left for the next Fetch. */
    for (kf_watch_t *next = TAILQ_FIRST(&fetcher->roster.awake); room > 0; room--) {
        kf_followed_t *followed = KF_OWNER(next, kf_followed_t, watch);
        uint32_t       stamp = kf_head_stamp(followed->log.head);
        bool           was_in = followed->in_session && fetcher->session_id != 0;
        kf_position_t  position;

        next = TAILQ_NEXT(next, awake_link);

        if ((followed->in_session = is_due(fetcher, followed, &position))) {
            count++;

            if (!was_in || memcmp(&position, &followed->asked, sizeof(position)) != 0) {
                followed->asked = position;
                add_partition(fetcher, &in->topics, place++, followed);
            }

            lull(fetcher, followed, stamp);
            continue;
        }

        *resume_ms = MIN(*resume_ms, next_look_ms(followed));

        if (was_in) {
            *KF_PUSH(in->forgotten_topics_data) = (kf_forgotten_topic_t){
                .topic_id = followed->topic_id,
                .partitions = {.items = &followed->partition, .count = 1}};
        }
    }

    return count;
}

static void
fetch(kf_fetcher_t *fetcher)
{
    const kf_node_options_t  *options = &fetcher->node->options;
    const kf_broker_config_t *config = options->config;
    const kf_node_record_t   *self = kf_image_node(fetcher->image, options->node_id);
    const kf_api_t           *api = kf_api_find(KF_API_Fetch);
    int64_t                   resume_ms = kf_now_ms() + config->replica_fetch_wait_max_ms;
    kf_fetch_request_t in = {.replica_state = {options->node_id, self->broker_epoch},
                             .min_bytes = config->replica_fetch_min_bytes,
                             .max_bytes = config->replica_fetch_response_max_bytes,
                             .session_id = fetcher->session_id};

    in.session_epoch = fetcher->session_epoch =
        in.session_id ? fetcher->session_epoch : 0;

    if (fetcher->session_id == 0) {
        KF_EACH (followed, fetcher->followed) {
            kf_watch_rouse(&followed->watch);
        }
    }

    int32_t count = compose(fetcher, &in, &resume_ms);

    in.max_wait_ms = (int32_t) (resume_ms - kf_now_ms());
    fetcher->nudged = false;
    fetcher->errand = (kf_errand_t){api,
                                    FETCH_VERSION,
                                    &fetcher->arena,
                                    kf_schema_new(&fetcher->arena, api->response, 1),
                                    in.max_wait_ms,
                                    .done = fetch_done};
    fetcher->fetching = count > 0 && fetcher->errand.out != NULL
                        && kf_channel_send(&fetcher->channel, &fetcher->errand, &in);

    if (!fetcher->fetching) {
        fetcher->session_id = 0;
        kf_timer_start(&fetcher->turn, MAX(in.max_wait_ms, MIN_PAUSE_MS));
    }
}

/* A node that is silent for a session is fenced anyway, and a new connection heals first.
 */
static void
set_channel(kf_fetcher_t *fetcher, bool open)
{
    const kf_broker_config_t *config = fetcher->node->options.config;

    if (open && !fetcher->open) {
        fetcher->channel =
            (kf_channel_t){fetcher->node, fetcher->leader,
                           MIN(config->replica_socket_timeout_ms,
                               MAX(config->broker_session_timeout_ms, MIN_TIMEOUT_MS)),
                           .news = &fetcher->turn};
        kf_channel_open(&fetcher->channel);

    } else if (!open && fetcher->open) {
        kf_channel_close(&fetcher->channel);
    }

    fetcher->open = open;
}

static void
take_turn(kf_timer_t *turn)
{
    kf_fetcher_t *fetcher = KF_OWNER(turn, kf_fetcher_t, turn);
    kf_image_t   *image = kf_node_image(fetcher->node);

    /* A greeting makes the leader answer. */
    if (fetcher->fetching && fetcher->nudged && fetcher->channel.greeted_ms == 0) {
        fetcher->nudged = false;
        kf_channel_greet(&fetcher->channel);
    }

    if (fetcher->fetching || !store_arrivals(fetcher)) {
        return;
    }

    kf_arena_free(&fetcher->arena);

    if (image != fetcher->image && !kf_fetcher_adopt(fetcher, image)) {
        kf_timer_start(turn, HOLD_MS);
        return;
    }

    set_channel(fetcher,
                fetcher->followed.count > 0 && kf_node_registered(fetcher->node, image));

    if (fetcher->channel.ready) {
        fetch(fetcher);
    }
}

void
kf_fetcher_wake(kf_fetcher_t *fetcher)
{
    fetcher->turn.fire = take_turn;
    fetcher->arena.limit = SIZE_MAX;
    nudge(fetcher);
}

bool
kf_fetcher_stop(kf_fetcher_t *fetcher)
{
    fetcher->stopping = true;
    set_channel(fetcher, false);
    kf_timer_stop(&fetcher->turn);
    kf_arena_free(&fetcher->arena);
    kf_fetcher_drop_all(fetcher);
    fetcher->arrivals.count = 0;

    return fetcher->job_count == 0;
}
