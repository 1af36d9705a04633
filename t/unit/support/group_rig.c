#include <stdio.h>
#include <stdlib.h>

#include "group_rig.h"

#include "group/classic.h"
#include "group/consumer.h"
#include "group/offsets.h"
#include "group/pending.h"
#include "seeds.h"

#define WALL_START_MS 1700000000000

coord_t coord;

uint32_t
coord_random(uint32_t below)
{
    return (uint32_t) seed_draw(&coord.seed, below);
}

static kf_uuid_t
random_id(void)
{
    kf_uuid_t id;

    for (size_t i = 0; i < sizeof(id.bytes); i++) {
        id.bytes[i] = coord_random(256);
    }

    return id;
}

static kf_coordinator_t *
ready(kf_coordinator_t *c)
{
    c->config = &coord.config;
    c->image = coord.image;
    c->random_id = random_id;
    c->now_ms = coord.now_ms;
    c->wall_ms = WALL_START_MS + coord.now_ms;

    return c;
}

static kf_str_t
keep(kf_str_t text)
{
    return text.data ? kf_arena_copy(&coord.arena, text) : text;
}

void
coord_take_effects(bool event_succeeded)
{
    const kf_write_t *write;

    assert_true(event_succeeded);

    STAILQ_FOREACH (write, &coord.c->writes, link) {
        if (coord.log_len == coord.log_room) {
            coord.log_room = 2 * coord.log_room + 64;
            coord.log = reallocarray(coord.log, coord.log_room, sizeof(*coord.log));
        }

        coord.log[coord.log_len++] =
            (kf_write_t){.key = keep(write->key), keep(write->value)};

        if (write->transaction != NULL) {
            coord.log[coord.log_len - 1].transaction =
                (const kf_marker_t *) keep(
                    (kf_str_t){(const char *) write->transaction, sizeof(kf_marker_t)})
                    .data;
        }
    }

    while (!STAILQ_EMPTY(&coord.c->answered)) {
        coord_call_t   *call = (coord_call_t *) STAILQ_FIRST(&coord.c->answered);
        const kf_api_t *api = call->ask.api;

        STAILQ_REMOVE_HEAD(&coord.c->answered, link);
        assert_null(call->out);

        if (call->ask.draft != NULL) {
            assert_true(STAILQ_EMPTY(&coord.c->writes));
            continue;
        }

        call->out = kf_decode_new(&coord.arena, kf_api_format(api, call->ask.version),
                                  api->response, call->ask.answer);
        assert_non_null(call->out);
    }

    kf_coordinator_rest(coord.c);
}

void
coord_start_machine(const kf_machine_t *machine)
{
    coord = (coord_t){machine, .c = kf_coordinator_new(machine, 1),
                      .image = kf_image_new(), .arena.limit = SIZE_MAX, .now_ms = 1000};

    kf_broker_config_init(&coord.config);
    coord_take_effects(kf_coordinator_resume(ready(coord.c), 0));
}

int
coord_start(void **state)
{
    (void) state;

    coord_start_machine(&kf_group_machine);

    return 0;
}

int
coord_stop(void **state)
{
    (void) state;

    /* Whatever no group owns has leaked. */
    coord_take_effects(kf_coordinator_unload(ready(coord.c), 0, KF_NOT_COORDINATOR));
    assert_int_equal(coord.c->bytes, 0);

    kf_coordinator_free(coord.c);
    kf_image_drop(coord.image);
    kf_arena_free(&coord.arena);
    free(coord.log);

    return 0;
}

void
coord_set(const char *key, const char *value)
{
    char message[KF_CONFIG_MESSAGE_SIZE];

    assert_int_equal(
        kf_broker_config_set(&coord.config, kf_str(key), kf_str(value), message),
        KF_CONFIG_ACCEPTED);
}

kf_str_t
coord_format(const char *format, ...)
{
    char    text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    return keep(kf_str(text));
}

kf_str_t
coord_name(int topic)
{
    return coord_format("t%d", topic);
}

const kf_topic_record_t *
coord_topic(int topic)
{
    char              name[] = {'t', (char) ('0' + topic), '\0'};
    const kf_topic_t *found = kf_image_topic(coord.image, kf_str(name));

    return found ? found->record : NULL;
}

parts_t
coord_partitions(int topic)
{
    const kf_topic_record_t *record = coord_topic(topic);

    return record ? PARTS(topic, (1U << record->partitions.count) - 1) : 0;
}

static void
change_image(const kf_change_t *change)
{
    kf_encoded_t entry;

    assert_true(kf_change_encode(&coord.arena, change, KF_IMAGE_ON_DISK, &entry));
    assert_true(kf_image_apply(coord.image, coord.image->index + 1, KF_IMAGE_ON_DISK,
                               entry.bytes, entry.len));
}

static void
add_topic(kf_str_t name, kf_uuid_t id, int32_t partitions)
{
    kf_topic_record_t record = {
        .name = name,
        .id = id,
        .partitions.items =
            kf_schema_new(&coord.arena, &kf_partition_record_schema, partitions),
        .partitions.count = partitions};
    int32_t node_id = 1;

    KF_EACH (partition, record.partitions) {
        partition->leader = node_id;
        partition->replicas = partition->isr =
            (kf_int32_array_t){.items = &node_id, .count = 1};
    }

    change_image(&(kf_change_t){.topics = {.items = &record, .count = 1}});
}

void
coord_create(kf_str_t name, int32_t partitions)
{
    add_topic(name, random_id(), partitions);
}

void
coord_delete(int topic)
{
    kf_uuid_t id = coord_topic(topic)->id;

    change_image(&(kf_change_t){.removed_topics = {.items = &id, .count = 1}});
}

void
coord_grow(int topic, int32_t partitions)
{
    kf_uuid_t id = coord_topic(topic)->id;

    coord_delete(topic);
    add_topic(coord_name(topic), id, partitions);
}

void
coord_announce(void)
{
    coord_take_effects(kf_coordinator_topics_changed(ready(coord.c)));
}

coord_call_t *
coord_send(kf_api_key_t key, int16_t version, const void *in)
{
    const kf_api_t *api = coord.machine->find_api((int16_t) key);
    kf_format_t     format = kf_api_format(api, version);
    coord_call_t   *call = kf_arena_alloc(&coord.arena, 1, sizeof(*call));
    kf_encoded_t    wire;

    assert_true(kf_encode(&coord.arena, format, api->request, in, 0, &wire));

    call->ask = (kf_ask_t){.api = api,
                           .version = version,
                           .client_id = kf_str("client"),
                           .client_host = kf_str("/127.0.0.1"),
                           .in = kf_decode_new(&coord.arena, format, api->request,
                                               (kf_str_t){(char *) wire.bytes, wire.len}),
                           .arena = &coord.arena,
                           .repeated = coord.repeating,
                           .principal = kf_str(coord.principal),
                           .owner = kf_str(coord.principal),
                           .permit = coord.permit,
                           .guard = coord.guard,
                           .spare_producer_id = ++coord.last_producer_id};

    assert_non_null(call->ask.in);
    coord_take_effects(kf_coordinator_ask(ready(coord.c), &call->ask));

    return call;
}

const void *
coord_ask(kf_api_key_t key, int16_t version, const void *in)
{
    const void *out = coord_send(key, version, in)->out;

    assert_non_null(out);

    return out;
}

void
coord_advance(int64_t ms)
{
    int64_t until_ms = coord.now_ms + ms;

    while (coord.c->deadline_ms <= until_ms) {
        coord.now_ms = MAX(coord.now_ms, coord.c->deadline_ms);
        coord_take_effects(kf_coordinator_expire(ready(coord.c)));
    }

    coord.now_ms = until_ms;
    ready(coord.c);
}

/* The marker that ends the transaction of that record, or NULL. */
static const kf_marker_t *
marker_for(size_t record)
{
    for (size_t i = record; i < coord.log_len; i++) {
        if (coord.log[i].key.data == NULL
            && coord.log[i].transaction->producer_id
                   == coord.log[record].transaction->producer_id) {
            return coord.log[i].transaction;
        }
    }

    return NULL;
}

static size_t
stable_len(void)
{
    size_t len = 0;

    while (len < coord.log_len
           && (coord.log[len].transaction == NULL || marker_for(len) != NULL)) {
        len++;
    }

    return len;
}

/* Which records compaction has removed.  When it is thorough, tombstones go too. */
static bool *
compact(coord_log_t log)
{
    bool       *is_gone = calloc(coord.log_len + 1, sizeof(*is_gone));
    kf_entry_t *entries = calloc(coord.log_len + 1, sizeof(*entries));
    kf_map_t    later = {0};

    for (size_t i = log == COORD_WHOLE ? 0 : stable_len(); i-- > 0;) {
        if ((entries[i].key = coord.log[i].key).data == NULL) {
            continue;
        }

        bool is_aborted = coord.log[i].transaction != NULL && !marker_for(i)->commit;
        bool is_last = !is_aborted && kf_map_add(&later, &entries[i]);

        is_gone[i] = log == COORD_COMPACTED ? !is_last || coord.log[i].value.data == NULL
                                            : !is_last && coord_random(2);
    }

    free(entries);

    return is_gone;
}

static kf_coordinator_t *
replay(coord_log_t log)
{
    kf_coordinator_t *c = ready(kf_coordinator_new(coord.machine, 1));
    bool             *is_gone = compact(log);

    for (size_t i = 0; i < coord.log_len; i++) {
        assert_true(is_gone[i] || kf_coordinator_replay(c, &coord.log[i]));
    }

    assert_true(STAILQ_EMPTY(&c->writes));
    kf_coordinator_rest(c);
    free(is_gone);

    return c;
}

void
coord_reload(coord_log_t log)
{
    coord_take_effects(kf_coordinator_unload(ready(coord.c), 0, KF_NOT_COORDINATOR));
    assert_int_equal(coord.c->bytes, 0);
    kf_coordinator_free(coord.c);

    coord.c = replay(log);
    coord_take_effects(kf_coordinator_resume(coord.c, 0));
}

static void
print_bytes(FILE *out, const void *bytes, size_t len)
{
    for (const uint8_t *byte = bytes; len-- > 0; byte++) {
        fprintf(out, *byte > ' ' && *byte <= '~' ? "%c" : "\\%x", *byte);
    }

    fputc(' ', out);
}

static void
print_text(FILE *out, kf_str_t text)
{
    print_bytes(out, text.data, text.len);
}

static void
print_struct(FILE *out, const kf_schema_t *schema, int16_t version, const void *value)
{
    kf_encoded_t encoded;

    assert_true(kf_encode(&coord.arena, (kf_format_t){version, true}, schema, value, 0,
                          &encoded));
    print_bytes(out, encoded.bytes, encoded.len);
}

static void
print_claims(FILE *out, kf_claims_t claims)
{
    fputs("\n    ", out);

    KF_EACH (claim, claims) {
        fprintf(out, "%s-%d@%d ", kf_uuid_format(claim->topic_id).text, claim->partition,
                claim->epoch);
    }
}

static void
print_consumer_group(FILE *out, const kf_consumer_group_t *g)
{
    fprintf(out, "consumer %d %d %llx", g->epoch, g->target_epoch,
            (unsigned long long) g->hash);

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        fprintf(out, "\n  %d %d %d ", member->progress.epoch,
                member->progress.previous_epoch, member->progress.state);
        print_text(out, member->entry.key);
        print_text(out, member->instance.key);
        print_struct(out, &kf_consumer_details_schema, 0, member->details);
        print_claims(out, member->target);
        print_claims(out, member->progress.assigned);
        print_claims(out, member->progress.revoking);
    }

    KF_MAP_EACH (kf_regex_t, regex, &g->regexes) {
        print_text(out, regex->entry.key);
        print_struct(out, &kf_regex_value_schema, 0, regex->matches);
    }
}

static void
print_classic_group(FILE *out, const kf_classic_t *classic)
{
    fprintf(out, "classic %d %d ", classic->state, classic->generation);
    print_text(out, classic->protocol_type);
    print_text(out, classic->protocol);
    print_text(out, classic->leader);

    KF_MAP_EACH (kf_classic_member_t, member, &classic->members) {
        fprintf(out, "\n  %d %d ", member->session_timeout_ms,
                member->rebalance_timeout_ms);
        print_text(out, member->entry.key);
        print_text(out, member->instance.entry.key);
        print_text(out, member->client_id);
        print_text(out, member->client_host);
        print_text(out, kf_classic_metadata(member, classic->protocol));
        print_text(out, member->assignment);
    }
}

static void
print_group(FILE *out, const kf_coordinator_t *c)
{
    const kf_group_t *group = kf_group_find(c, kf_str(COORD_GROUP));
    const kf_group_t *live = kf_group_find(coord.c, kf_str(COORD_GROUP));

    /* A classic group's rebalance is not in the log. */
    bool with_classic = live == NULL || live->classic == NULL
                        || live->classic->state == KF_CLASSIC_STABLE
                        || live->classic->state == KF_CLASSIC_EMPTY;

    if (group != NULL && group->consumer != NULL) {
        print_consumer_group(out, group->consumer);
    }

    if (group != NULL && group->classic != NULL && with_classic) {
        print_classic_group(out, group->classic);
    }

    KF_MAP_EACH (kf_offset_topic_t, topic, group ? &group->topics : &(kf_map_t){0}) {
        KF_MAP_EACH (kf_offset_t, offset, &topic->offsets) {
            fprintf(out, "\n%.*s-%d ", KF_STR_ARGS(topic->entry.key), offset->partition);
            print_struct(out, &kf_offset_value_schema, 4, &offset->value);
        }
    }

    for (int i = 0; i < COORD_TOPICS * COORD_MAX_PARTITIONS; i++) {
        char name[] = {'t', (char) ('0' + i / COORD_MAX_PARTITIONS), '\0'};

        if (kf_offset_is_pending(group, kf_str(name), i % COORD_MAX_PARTITIONS)) {
            fprintf(out, "\n%s-%d pending", name, i % COORD_MAX_PARTITIONS);
        }
    }
}

/* The caller frees it. */
static char *
printed(void (*print)(FILE *out, const kf_coordinator_t *c), const kf_coordinator_t *c)
{
    char  *text;
    size_t len;
    FILE  *out = open_memstream(&text, &len);

    print(out, c);
    fclose(out);

    return text;
}

void
coord_expect_replay_of(void (*print)(FILE *out, const kf_coordinator_t *c))
{
    char *live = printed(print, coord.c);

    for (coord_log_t log = COORD_WHOLE; log <= COORD_COMPACTED; log++) {
        kf_coordinator_t *c = replay(log);
        char             *replayed = printed(print, c);

        assert_string_equal(replayed, live);
        free(replayed);
        kf_coordinator_free(c);
    }

    free(live);
}

void
coord_expect_replay(void)
{
    coord_expect_replay_of(print_group);
}
