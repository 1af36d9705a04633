#include "group/duty.h"

#include <stdlib.h>

#include "base/report.h"

#include "protocol/schema_tables.h"
#include "group/envelope.def"
#include "protocol/schema_end.h"

#define HOLD_MS        3000 /* for a handover, before requests are told of the load */
#define RETRY_MS       1000
#define FULL_REPORT_MS 60000

#define MAX_ROUND_BYTES ((size_t) 32 << 20) /* past it, requests wait for the disk */
#define MAX_VISIT_BYTES                                                                  \
    ((size_t) 128 << 20) /* past it, only small ones that cannot park come in */
#define SMALL_VISIT_BYTES ((size_t) 16 << 10)

typedef struct kf_visit {
    kf_ask_t     ask;
    kf_letter_t *letter; /* its arena holds the visit */
    int64_t      round;  /* of writes, that its answer waits for */
    size_t       bytes;
    TAILQ_ENTRY(kf_visit) link;
} visit_t;

static void
send_answer(kf_group_duty_t *duty, visit_t *visit)
{
    duty->visit_bytes -= visit->bytes;
    kf_letter_answer(visit->letter, &kf_return_envelope_schema,
                     &(kf_return_envelope_t){visit->ask.answer, visit->ask.draft});
}

static visit_t *
take_first(kf_visit_queue_t *queue)
{
    visit_t *visit = TAILQ_FIRST(queue);

    if (visit != NULL) {
        TAILQ_REMOVE(queue, visit, link);
    }

    return visit;
}

/* The round after which all that the answer rests on is in the log; 0 if it is already.
 */
static int64_t
round_for(const kf_group_duty_t *duty, int32_t partition)
{
    const kf_shard_t *shard = partition >= 0 ? &duty->shards.items[partition] : NULL;

    if (partition == KF_NO_PARTITION) {
        return 0;
    }

    if (shard ? kf_shard_has_open(shard) : duty->unwritten > 0) {
        return duty->round + 1;
    }

    return (shard ? shard->in_round : duty->writing) ? duty->round : 0;
}

/* Takes the effects of an event. */
static void
settle(kf_group_duty_t *duty, bool succeeded)
{
    kf_coordinator_t *machine = duty->machine;
    kf_write_t       *write;
    kf_ask_t         *ask;

    STAILQ_FOREACH (write, &machine->writes, link) {
        succeeded = succeeded
                    && kf_shard_add(&duty->shards.items[write->partition], write,
                                    machine->wall_ms);
        duty->unwritten += write->key.len + write->value.len;
    }

    if (!succeeded) {
        kf_report(KF_ERROR, "broker \"%s\": out of memory; its groups are loaded anew",
                  duty->node->options.name);
        duty->stale = true;
        return;
    }

    while ((ask = STAILQ_FIRST(&machine->answered)) != NULL) {
        visit_t *visit = KF_OWNER(ask, visit_t, ask);

        STAILQ_REMOVE_HEAD(&machine->answered, link);
        TAILQ_REMOVE(&duty->parked, visit, link);

        if ((visit->round = round_for(duty, ask->partition)) == 0) {
            send_answer(duty, visit);
        } else {
            TAILQ_INSERT_TAIL(&duty->held, visit, link);
        }
    }

    if (machine->was_full && machine->now_ms >= duty->full_reported_ms) {
        duty->full_reported_ms = machine->now_ms + FULL_REPORT_MS;
        kf_report(KF_ERROR,
                  "broker \"%s\": groups and offsets take up the limit of %zu MiB, so no "
                  "more are "
                  "accepted; delete groups, or lower offsets.retention.minutes",
                  duty->node->options.name, KF_MAX_GROUP_BYTES >> 20);
    }

    machine->was_full = false;
    kf_coordinator_rest(machine);
}

static const kf_topic_t *
offsets_topic(const kf_image_t *image)
{
    return kf_image_topic(image, kf_str(KF_OFFSETS_TOPIC));
}

static void
discard_machine(kf_group_duty_t *duty)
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
make_machine(kf_group_duty_t *duty, const kf_topic_t *topic)
{
    int32_t count = topic ? topic->record->partitions.count : 0;

    discard_machine(duty);
    duty->machine = kf_coordinator_new(count);
    duty->shards.items = calloc(count + 1, sizeof(kf_shard_t));
    duty->stale = duty->machine == NULL || duty->shards.items == NULL;
    duty->topic_id = topic ? topic->record->id : (kf_uuid_t){{0}};
    duty->hold_until_ms = kf_now_ms() + HOLD_MS;

    while (!duty->stale && duty->shards.count < count) {
        kf_shard_init(KF_PUSH(duty->shards));
    }
}

/* Shows the machine the time and the image.  False if it cannot take an event now. */
static bool
catch_up(kf_group_duty_t *duty)
{
    kf_image_t       *image = kf_node_image(duty->node);
    const kf_topic_t *topic = offsets_topic(image);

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
    duty->machine->image = image;
    duty->machine->now_ms = kf_now_ms();
    duty->machine->wall_ms = kf_wall_ms();

    if (image->index != duty->image_index) {
        duty->image_index = image->index;
        settle(duty, kf_coordinator_topics_changed(duty->machine));
    }

    return !duty->stale;
}

static bool
aim(kf_group_duty_t *duty, const kf_shard_t *shard, kf_blocking_log_t *log)
{
    const kf_topic_t *topic = offsets_topic(duty->machine->image);

    log->rules = kf_node_rules(duty->node, topic->config, kf_wall_ms());
    log->cancelled = &duty->cancelled;

    return kf_node_duty_log(duty->node, KF_DUTY_COORDINATOR,
                            &topic->record->partitions.items[shard - duty->shards.items],
                            &log->log);
}

/* Its state ran ahead of a log that cannot follow.  Waiting requests get an error
 * instead. */
static void
suspend(kf_group_duty_t *duty, kf_shard_t *shard)
{
    int32_t partition = (int32_t) (shard - duty->shards.items);

    shard->loaded = false;
    shard->next_offset = 0;
    shard->load_after_ms = kf_now_ms() + RETRY_MS;
    kf_shard_drop_open(shard);

    for (visit_t *visit = TAILQ_FIRST(&duty->held), *next; visit != NULL; visit = next) {
        next = TAILQ_NEXT(visit, link);

        if (visit->ask.partition == partition
            || visit->ask.partition == KF_SEVERAL_PARTITIONS) {
            TAILQ_REMOVE(&duty->held, visit, link);
            TAILQ_INSERT_TAIL(&duty->early, visit, link);
        }
    }

    if (!duty->stale) {
        settle(duty, kf_coordinator_unload(duty->machine, partition,
                                           KF_COORDINATOR_NOT_AVAILABLE));
    }
}

static void
write_round(kf_task_t *writer)
{
    KF_EACH (shard, KF_OWNER(writer, kf_group_duty_t, writer)->shards) {
        if (shard->in_round) {
            kf_shard_write(shard);
        }
    }
}

static void
round_written(kf_task_t *writer)
{
    kf_group_duty_t *duty = KF_OWNER(writer, kf_group_duty_t, writer);

    duty->writing = false;

    KF_EACH (shard, duty->shards) {
        bool failed = shard->in_round && shard->written != KF_LOG_OK;

        shard->in_round = false;

        if (failed) {
            suspend(duty, shard);
        }
    }

    for (visit_t *visit = TAILQ_FIRST(&duty->held), *next; visit != NULL; visit = next) {
        next = TAILQ_NEXT(visit, link);

        if (visit->round <= duty->round) {
            TAILQ_REMOVE(&duty->held, visit, link);
            send_answer(duty, visit);
        }
    }

    kf_timer_post(duty->retiring ? duty->node->news : &duty->timer);
}

/* Whatever gathers while one round is written makes up the next. */
static void
start_round(kf_group_duty_t *duty)
{
    if (duty->writing || duty->unwritten == 0 || duty->stale) {
        return;
    }

    KF_EACH (shard, duty->shards) {
        if ((shard->in_round = kf_shard_has_open(shard))) {
            aim(duty, shard, &shard->log);
            shard->closed = shard->open;
            kf_builder_init(&shard->open, 0);
        }
    }

    duty->round++;
    duty->unwritten = 0;
    duty->writer.run = write_round;
    duty->writer.done = round_written;
    duty->writing = kf_task_submit(duty->node->options.threads, &duty->writer);
    duty->stale = !duty->writing;
}

static void
read_chunk(kf_task_t *loader)
{
    kf_shard_read(KF_OWNER(loader, kf_group_duty_t, loader)->loading);
}

static void
replay_chunk(kf_group_duty_t *duty, kf_shard_t *shard)
{
    const kf_write_t *found;
    bool              succeeded = true;

    if (shard->read != KF_LOG_OK) {
        suspend(duty, shard);
        return;
    }

    STAILQ_FOREACH (found, &shard->found, link) {
        succeeded =
            succeeded && kf_coordinator_replay(duty->machine, found->key, found->value);
    }

    if (succeeded && (shard->loaded = shard->at_end)) {
        succeeded =
            kf_coordinator_resume(duty->machine, (int32_t) (shard - duty->shards.items));
    }

    settle(duty, succeeded);
}

static void
chunk_read(kf_task_t *loader)
{
    kf_group_duty_t *duty = KF_OWNER(loader, kf_group_duty_t, loader);

    /* While `loading` is set, the shards stay. */
    if (!duty->retiring && catch_up(duty)) {
        replay_chunk(duty, duty->loading);
    }

    kf_arena_free(&duty->loading->arena);
    duty->loading = NULL;
    kf_timer_post(duty->retiring ? duty->node->news : &duty->timer);
}

static void
start_load(kf_group_duty_t *duty)
{
    KF_EACH (shard, duty->shards) {
        if (duty->loading != NULL || duty->stale) {
            return;
        }

        if (shard->loaded || kf_now_ms() < shard->load_after_ms) {
            continue;
        }

        duty->loader.run = read_chunk;
        duty->loader.done = chunk_read;
        duty->loading = shard;

        if (!aim(duty, shard, &shard->source)
            || !kf_task_submit(duty->node->options.threads, &duty->loader)) {
            duty->loading = NULL;
            suspend(duty, shard);
        }
    }
}

static void
work(kf_timer_t *timer)
{
    kf_group_duty_t *duty = KF_OWNER(timer, kf_group_duty_t, timer);
    visit_t         *visit;

    if (duty->retiring || !catch_up(duty)) {
        return;
    }

    start_load(duty);

    if (duty->loading == NULL) {
        duty->hold_until_ms = 0;
    }

    while (!duty->stale && kf_now_ms() >= duty->hold_until_ms
           && duty->unwritten < MAX_ROUND_BYTES
           && (visit = take_first(&duty->early)) != NULL) {
        TAILQ_INSERT_TAIL(&duty->parked, visit, link);
        visit->ask.repeated = visit->letter->repeated;
        visit->letter->repeated = true;
        settle(duty, kf_coordinator_ask(duty->machine, &visit->ask));
    }

    if (!duty->stale && kf_now_ms() >= duty->machine->deadline_ms) {
        settle(duty, kf_coordinator_expire(duty->machine));
    }

    start_round(duty);
    kf_timer_start(timer, MAX(duty->machine->deadline_ms - kf_now_ms(), 1));
}

static void
deliver(kf_desk_t *desk, kf_letter_t *letter)
{
    kf_group_duty_t     *duty = KF_OWNER(desk, kf_group_duty_t, desk);
    const kf_envelope_t *envelope = letter->question;
    const kf_api_t      *api = kf_api_find(envelope->api_key);
    kf_format_t          format = kf_api_format(api, envelope->api_version);
    const void *in = kf_decode_new(&letter->arena, format, api->request, envelope->body);
    visit_t    *visit = in ? kf_arena_alloc(&letter->arena, 1, sizeof(*visit)) : NULL;

    if (visit == NULL) {
        kf_letter_drop(letter);
        return;
    }

    visit->ask = (kf_ask_t){
        api, envelope->api_version,  envelope->client_id, envelope->client_host,
        in,  .arena = &letter->arena};
    visit->ask.principal = envelope->principal;
    visit->ask.permit = envelope->permit;
    visit->letter = letter;
    visit->bytes = letter->arena.used;
    duty->visit_bytes += visit->bytes;

    if (duty->visit_bytes > MAX_VISIT_BYTES
        && (visit->bytes > SMALL_VISIT_BYTES || kf_ask_may_park(api))) {
        send_answer(duty, visit);
        return;
    }

    TAILQ_INSERT_TAIL(&duty->early, visit, link);
    kf_timer_post(&duty->timer);
}

void
kf_group_duty_tend(kf_group_duty_t *duty)
{
    if (!duty->on_duty) {
        duty->desk.question_schema = &kf_envelope_schema;
        duty->desk.deliver = deliver;
        duty->timer.fire = work;
        TAILQ_INIT(&duty->early);
        TAILQ_INIT(&duty->parked);
        TAILQ_INIT(&duty->held);
        duty->on_duty = kf_desk_take_duty(&duty->desk, duty->node, KF_DUTY_COORDINATOR);
    }

    if (duty->on_duty) {
        work(&duty->timer);
    }
}

bool
kf_group_duty_retire(kf_group_duty_t *duty)
{
    visit_t *visit;

    if (!duty->on_duty) {
        return true;
    }

    duty->retiring = true;
    duty->cancelled = true;

    if (duty->unwritten > 0 && catch_up(duty)) {
        start_round(duty);
    }

    if (duty->writing || duty->loading != NULL) {
        return false;
    }

    discard_machine(duty);

    /* Their askers turn to the next holder. */
    while ((visit = take_first(&duty->early)) != NULL) {
        kf_letter_drop(visit->letter);
    }

    kf_timer_stop(&duty->timer);
    kf_desk_drop_duty(&duty->desk);
    duty->on_duty = false;

    return true;
}
