#include "coordinator/duty.h"

#include <stdlib.h>

#include "base/report.h"
#include "coordinator/answers.h"
#include "coordinator/intake.h"
#include "node/standing.h"

#define HOLD_MS        3000 /* for a handover, before requests are told of the load */
#define LINGER_MS      250 /* for followers, before held requests go to the next holder */
#define RETRY_MS       1000
#define FULL_REPORT_MS 60000

static void
report_shortage(kf_coordinator_duty_t *duty)
{
    const kf_coordinator_t *machine = duty->machine;
    int64_t                *quiet_until_ms = &duty->quiet_until_ms[machine->shortage];

    if (machine->shortage == KF_SHORT_OF_NOTHING || machine->now_ms < *quiet_until_ms) {
        return;
    }

    *quiet_until_ms = machine->now_ms + FULL_REPORT_MS;

    if (machine->shortage == KF_SHORT_OF_PLACES) {
        kf_report(KF_ERROR,
                  "broker \"%s\": producers fill the zone, so no more offsets in "
                  "transactions are accepted from new ones; raise zone_size",
                  duty->node->options.name);

    } else if (machine->shortage == KF_SHORT_OF_SHARE) {
        kf_report(
            KF_ERROR,
            "broker \"%s\": no more %s are accepted from \"%.*s\", whose %zu KiB are "
            "as much as is left; raise coordinator_size, %s",
            duty->node->options.name, duty->kind->subject, KF_STR_ARGS(machine->owner),
            kf_bytes_held(&machine->holdings, machine->asker) >> 10, duty->kind->remedy);
    } else {
        kf_report(KF_ERROR,
                  "broker \"%s\": %s take up %zu KiB, so no more are accepted; raise "
                  "coordinator_size, %s",
                  duty->node->options.name, duty->kind->subject, machine->bytes >> 10,
                  duty->kind->remedy);
    }
}

void
kf_coordinator_duty_settle(kf_coordinator_duty_t *duty, bool succeeded)
{
    kf_coordinator_t *machine = duty->machine;
    kf_write_t       *write;
    kf_ask_t         *ask;

    STAILQ_FOREACH (write, &machine->writes, link) {
        succeeded = succeeded
                    && kf_shard_add(&duty->shards.items[write->partition], write,
                                    machine->wall_ms);
        duty->unwritten += 1 + write->key.len + write->value.len;
    }

    STAILQ_FOREACH (ask, &machine->answered, link) {
        succeeded =
            succeeded && kf_answer_list_needs(duty, KF_OWNER(ask, kf_duty_visit_t, ask));
    }

    if (!succeeded) {
        kf_report(KF_ERROR, "broker \"%s\": out of memory; its %s are loaded anew",
                  duty->node->options.name, duty->kind->subject);
        duty->stale = true;
        return;
    }

    /* It borrows from the ask. */
    report_shortage(duty);

    while ((ask = STAILQ_FIRST(&machine->answered)) != NULL) {
        kf_duty_visit_t *visit = KF_OWNER(ask, kf_duty_visit_t, ask);

        STAILQ_REMOVE_HEAD(&machine->answered, link);
        TAILQ_REMOVE(&duty->parked, visit, link);

        if (visit->needs.count == 0) {
            kf_answer_send(duty, visit);
        } else {
            TAILQ_INSERT_TAIL(&duty->held, visit, link);
        }
    }

    kf_coordinator_rest(machine);
}

static const kf_topic_t *
own_topic(const kf_coordinator_duty_t *duty, const kf_image_t *image)
{
    return kf_image_topic(image, kf_str(duty->kind->topic));
}

static int32_t
index_of(const kf_coordinator_duty_t *duty, const kf_shard_t *shard)
{
    return (int32_t) (shard - duty->shards.items);
}

/* Forgets what it holds.  Its requests get `status`, those that wait for the log too. */
static void
drop(kf_coordinator_duty_t *duty, kf_shard_t *shard, kf_error_t status)
{
    kf_answers_recall(duty, shard);
    kf_shard_drop(shard);

    if (!duty->stale) {
        kf_coordinator_duty_settle(
            duty, kf_coordinator_unload(duty->machine, index_of(duty, shard), status));
    }
}

/* Its state ran ahead of a log that cannot follow.  Both errors send clients to look
 * anew. */
static void
suspend(kf_coordinator_duty_t *duty, kf_shard_t *shard, kf_log_status_t why)
{
    shard->load_after_ms = kf_now_ms() + RETRY_MS;
    drop(duty, shard,
         why == KF_LOG_NOT_LEADER || why == KF_LOG_GONE ? KF_NOT_COORDINATOR
                                                        : KF_COORDINATOR_NOT_AVAILABLE);
}

/* Another node may have led between any two epochs. */
static void
follow_leaders(kf_coordinator_duty_t *duty, const kf_image_t *image,
               const kf_topic_t *topic)
{
    bool registered = kf_node_registered(duty->node, image);

    KF_EACH (shard, duty->shards) {
        const kf_partition_record_t *partition =
            kf_topic_partition(topic, index_of(duty, shard));
        bool leads = registered && partition->leader == duty->node->options.node_id;

        if (leads && shard->leader_epoch == partition->leader_epoch) {
            continue;
        }

        if (shard->leader_epoch != KF_NOT_LED) {
            drop(duty, shard, KF_NOT_COORDINATOR);
        }

        shard->leader_epoch = leads ? partition->leader_epoch : KF_NOT_LED;
        shard->load_after_ms = 0;
        duty->machine->statuses[index_of(duty, shard)] =
            leads ? KF_COORDINATOR_LOAD_IN_PROGRESS : KF_NOT_COORDINATOR;
    }
}

static void
discard_machine(kf_coordinator_duty_t *duty)
{
    /* The log decides what became of these, so they are put again. */
    TAILQ_CONCAT(&duty->early, &duty->held, link);
    TAILQ_CONCAT(&duty->early, &duty->parked, link);

    KF_EACH (shard, duty->shards) {
        kf_shard_free(shard);
    }

    free(duty->shards.items);
    kf_coordinator_free(duty->machine);
    duty->shards = (kf_shard_array_t){0};
    duty->machine = NULL;
    duty->unwritten = 0;
}

static void
make_machine(kf_coordinator_duty_t *duty, const kf_topic_t *topic)
{
    int32_t count = topic ? topic->record->partitions.count : 0;

    discard_machine(duty);
    duty->machine = kf_coordinator_new(duty->kind, count);
    duty->shards.items = calloc(count + 1, sizeof(kf_shard_t));
    duty->stale = duty->machine == NULL || duty->shards.items == NULL;
    duty->topic_id = topic ? topic->record->id : (kf_uuid_t){{0}};
    duty->image_index = -1;
    duty->hold_until_ms = kf_now_ms() + HOLD_MS;

    while (!duty->stale && duty->shards.count < count) {
        kf_shard_init(KF_PUSH(duty->shards));
    }
}

/* Appends leave an eighth of the pool, and ours fail at a sixteenth. */
static kf_places_t
places_in(const kf_pool_t *pool)
{
    int64_t left = pool->capacity - pool->taken;

    if (left > pool->capacity / 8) {
        return KF_PLACES_AMPLE;
    }

    return left > pool->capacity / 16 + pool->capacity / 32 ? KF_PLACES_SHORT
                                                            : KF_PLACES_SPENT;
}

/* Shows the machine the time and the image.  False if it cannot take an event now. */
static bool
catch_up(kf_coordinator_duty_t *duty)
{
    kf_image_t       *image = kf_node_image(duty->node);
    const kf_topic_t *topic = own_topic(duty, image);

    duty->stale |=
        duty->machine == NULL
        || !kf_uuid_equal(duty->topic_id, topic ? topic->record->id : (kf_uuid_t){{0}})
        || (topic != NULL && topic->record->partitions.count != duty->shards.count);

    if (duty->stale && !duty->writing && duty->loading == NULL) {
        make_machine(duty, topic);
    }

    if (duty->stale) {
        return false;
    }

    duty->machine->config = duty->node->options.config;
    duty->machine->max_bytes = duty->node->options.coordinator_bytes;
    duty->machine->places = places_in(&duty->node->store.shared->producers);
    duty->machine->image = image;
    duty->machine->now_ms = kf_now_ms();
    duty->machine->wall_ms = kf_wall_ms();

    if (image->index != duty->image_index) {
        duty->image_index = image->index;
        follow_leaders(duty, image, topic);

        if (!duty->stale) {
            kf_coordinator_duty_settle(duty,
                                       kf_coordinator_topics_changed(duty->machine));
        }
    }

    return !duty->stale;
}

static bool
aim(kf_coordinator_duty_t *duty, const kf_shard_t *shard, kf_blocking_log_t *log)
{
    const kf_topic_t *topic = own_topic(duty, duty->machine->image);

    log->rules = kf_node_rules(duty->node, topic->config, kf_wall_ms());
    log->rules.leader_epoch = shard->leader_epoch;
    log->cancelled = &duty->cancelled;

    return kf_node_duty_log(duty->node, duty->office,
                            kf_topic_partition(topic, index_of(duty, shard)), &log->log);
}

/*
 * A write shows by itself that its leader is deposed, since no follower copies it.  An
 * answer that needs none would be given from outdated state for as long as the node is
 * cut off.
 */
static void
check_standing(kf_coordinator_duty_t *duty)
{
    const kf_topic_t *topic = own_topic(duty, duty->machine->image);
    kf_peer_set_t     doubted = kf_doubted_peers(duty->node);

    KF_EACH (shard, duty->shards) {
        if (shard->leader_epoch != KF_NOT_LED
            && kf_has_heir_among(
                duty->node, kf_topic_partition(topic, index_of(duty, shard)), doubted)) {
            shard->doubted_ms = shard->doubted_ms ?: kf_now_ms();

        } else if (duty->node->options.zone->shared->image_index == duty->image_index) {
            shard->doubted_ms = 0;
        }

        if (shard->loaded && shard->doubted_ms != 0
            && kf_now_ms() - shard->doubted_ms >= KF_MAX_STALL_MS) {
            suspend(duty, shard, KF_LOG_BUSY);
        }
    }
}

/* Sends the answers whose records the followers have by now. */
static void
follow_replicas(kf_coordinator_duty_t *duty)
{
    check_standing(duty);

    KF_EACH (shard, duty->shards) {
        if (shard->replicated_offset >= shard->appended_offset) {
            continue;
        }

        kf_log_status_t status = kf_shard_follow(
            shard, duty->node, shard->loaded ? &shard->log.log : &shard->source.log,
            &duty->timer);

        if (status != KF_LOG_OK && status != KF_LOG_UNREPLICATED) {
            suspend(duty, shard, status);
        }
    }

    kf_answers_release(duty);
}

static void
write_round(kf_task_t *writer)
{
    KF_EACH (shard, KF_OWNER(writer, kf_coordinator_duty_t, writer)->shards) {
        if (shard->in_round) {
            kf_shard_write(shard);
        }
    }
}

static void
round_written(kf_task_t *writer)
{
    kf_coordinator_duty_t *duty = KF_OWNER(writer, kf_coordinator_duty_t, writer);

    duty->writing = false;

    KF_EACH (shard, duty->shards) {
        bool counts = shard->in_round && shard->loaded;

        shard->in_round = false;

        if (!counts) {
            continue;
        }

        if ((shard->written != KF_LOG_OK && shard->written != KF_LOG_UNREPLICATED)
            || shard->appended.base_offset != shard->appended_offset) {
            suspend(duty, shard, shard->written);
            continue;
        }

        shard->appended_offset = shard->appended.end_offset;

        if (shard->written == KF_LOG_OK) {
            shard->replicated_offset = shard->appended_offset;
            kf_watch_disarm(&shard->watch);
        }
    }

    kf_answers_release(duty);
    kf_timer_post(duty->retiring ? duty->node->news : &duty->timer);
}

/* Whatever gathers while one round is written makes up the next. */
static void
start_round(kf_coordinator_duty_t *duty)
{
    if (duty->writing || duty->unwritten == 0 || duty->stale) {
        return;
    }

    KF_EACH (shard, duty->shards) {
        if ((shard->in_round = !STAILQ_EMPTY(&shard->open))) {
            aim(duty, shard, &shard->log);
            STAILQ_CONCAT(&shard->closed, &shard->open);
        }
    }

    duty->unwritten = 0;
    duty->writer.run = write_round;
    duty->writer.done = round_written;
    duty->writing = kf_task_submit(duty->node->options.threads, &duty->writer);
    duty->stale = !duty->writing;
}

static void
read_chunk(kf_task_t *loader)
{
    kf_shard_read(KF_OWNER(loader, kf_coordinator_duty_t, loader)->loading);
}

static void
replay_chunk(kf_coordinator_duty_t *duty, kf_shard_t *shard)
{
    kf_write_t *found;
    bool        succeeded = true;

    /* The load goes on once the followers have all that there is. */
    if (shard->read == KF_LOG_UNREPLICATED) {
        shard->appended_offset = shard->source_end;
        shard->replicated_offset = 0;
        return;
    }

    if (shard->read != KF_LOG_OK) {
        suspend(duty, shard, shard->read);
        return;
    }

    STAILQ_FOREACH (found, &shard->found, link) {
        found->partition = index_of(duty, shard);
        succeeded = succeeded && kf_coordinator_replay(duty->machine, found);
    }

    if (succeeded && (shard->loaded = shard->at_end)) {
        shard->end_offset = shard->appended_offset = shard->replicated_offset =
            shard->source_end;
        succeeded = kf_coordinator_resume(duty->machine, index_of(duty, shard));
    }

    kf_coordinator_duty_settle(duty, succeeded);
}

static void
chunk_read(kf_task_t *loader)
{
    kf_coordinator_duty_t *duty = KF_OWNER(loader, kf_coordinator_duty_t, loader);

    /* While `loading` is set, the shards stay. */
    if (!duty->retiring && catch_up(duty) && duty->loading->begun) {
        replay_chunk(duty, duty->loading);
    }

    kf_arena_free(&duty->loading->arena);
    duty->loading = NULL;
    kf_timer_post(duty->retiring ? duty->node->news : &duty->timer);
}

static void
start_load(kf_coordinator_duty_t *duty)
{
    KF_EACH (shard, duty->shards) {
        if (duty->loading != NULL || duty->stale) {
            return;
        }

        if (shard->loaded || shard->leader_epoch == KF_NOT_LED || shard->in_round
            || shard->replicated_offset < shard->appended_offset
            || kf_now_ms() < shard->load_after_ms
            || (shard->load_after_ms != 0 && shard->doubted_ms != 0)) {
            continue;
        }

        shard->next_offset = shard->begun ? shard->next_offset : 0;
        shard->begun = true;
        duty->loader.run = read_chunk;
        duty->loader.done = chunk_read;
        duty->loading = shard;

        if (!aim(duty, shard, &shard->source)
            || !kf_task_submit(duty->node->options.threads, &duty->loader)) {
            duty->loading = NULL;
            suspend(duty, shard, KF_LOG_FAILED);
        }
    }
}

static void
work(kf_timer_t *timer)
{
    kf_coordinator_duty_t *duty = KF_OWNER(timer, kf_coordinator_duty_t, timer);

    if (duty->retiring) {
        kf_timer_post(duty->node->news);
        return;
    }

    if (!catch_up(duty)) {
        return;
    }

    follow_replicas(duty);
    start_load(duty);

    if (duty->loading == NULL) {
        duty->hold_until_ms = 0;
    }

    bool more = kf_intake_put(duty);

    if (!duty->stale && kf_now_ms() >= duty->machine->deadline_ms) {
        kf_coordinator_duty_settle(duty, kf_coordinator_expire(duty->machine));
    }

    int64_t until_ms = duty->attend && !duty->stale ? duty->attend(duty) : INT64_MAX;

    start_round(duty);
    kf_timer_start(
        timer,
        more ? 1 : MAX(MIN(until_ms, duty->machine->deadline_ms) - kf_now_ms(), 1));
}

void
kf_coordinator_duty_tend(kf_coordinator_duty_t *duty)
{
    if (!duty->on_duty) {
        duty->desk.question_schema = &kf_envelope_schema;
        duty->desk.deliver = kf_intake_deliver;
        duty->timer.fire = work;
        TAILQ_INIT(&duty->early);
        TAILQ_INIT(&duty->parked);
        TAILQ_INIT(&duty->held);
        duty->on_duty = kf_desk_take_duty(&duty->desk, duty->node, duty->office);
    }

    if (duty->on_duty && !duty->retiring) {
        work(&duty->timer);
    }
}

bool
kf_coordinator_duty_retire(kf_coordinator_duty_t *duty)
{
    if (!duty->on_duty) {
        return true;
    }

    duty->retire_by_ms = duty->retiring ? duty->retire_by_ms : kf_now_ms() + LINGER_MS;
    duty->retiring = true;
    duty->cancelled = true;

    if ((duty->unwritten > 0 || !TAILQ_EMPTY(&duty->held)) && catch_up(duty)) {
        follow_replicas(duty);
        start_round(duty);
    }

    if (duty->writing || duty->loading != NULL
        || (!TAILQ_EMPTY(&duty->held) && kf_now_ms() < duty->retire_by_ms)) {
        return false;
    }

    discard_machine(duty);
    kf_intake_drop(duty);
    kf_timer_stop(&duty->timer);
    kf_desk_drop_duty(&duty->desk);
    duty->on_duty = false;

    return true;
}
