/* The guard on random messages of every API, with an authorizer of the test's own. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "session/screen.h"
#include "session/session.h"
#include "support/messages.h"

#include <cmocka.h>

#define ROUNDS     300
#define ROOMY      ((size_t) 16 << 20)
#define NAME_COUNT 4

static const char *const names[NAME_COUNT] = {"a", "b", "c", "d"};

/* A right to "a", without which it must not be at `path` in what is let through. */
typedef struct {
    int               key;
    kafka_operation_t operation;
    kafka_resource_t  resource;
    bool              in_reply;
    const char       *path; /* of fields; NULL stands for the whole request */
} need_t;

/* While it is set, all is allowed but this, and the cluster's stand-in for it. */
static const need_t *lacking;

static struct {
    unsigned rules;
    bool     late; /* a question is answered only after its pass */
    bool     guessed;
    uint16_t asked[KAFKA_USER + 1][NAME_COUNT + 1],
        answered[KAFKA_USER + 1][NAME_COUNT + 1];
} authorizer;

bool
kf_may_quietly(kf_request_t *req, kafka_operation_t operation, kafka_resource_t resource,
               kf_str_t name)
{
    unsigned which = name.len == 1 ? name.data[0] - 'a' : NAME_COUNT;
    unsigned seed = (authorizer.rules + which * 997 + resource * 61 + operation) * 7919;

    (void) req;
    authorizer.asked[resource][which] |= 1 << operation;

    if (authorizer.late && !(authorizer.answered[resource][which] & (1 << operation))) {
        return authorizer.guessed = true;
    }

    if (lacking != NULL) {
        return operation != lacking->operation
               || !((resource == lacking->resource && which == 0)
                    || resource == KAFKA_CLUSTER);
    }

    return random_below(&seed, 3) > 0;
}

bool
kf_may(kf_request_t *req, kafka_operation_t operation, kafka_resource_t resource,
       kf_str_t name)
{
    return kf_may_quietly(req, operation, resource, name);
}

bool
kf_may_any(kf_request_t *req, kafka_operation_t operation, kafka_resource_t resource)
{
    return kf_may_quietly(req, operation, resource, KF_NULL_STR);
}

bool
kf_verdicts_settled(kf_request_t *req, kf_timer_t *wake)
{
    bool guessed = authorizer.guessed;

    (void) req, (void) wake;
    authorizer.guessed = false;
    memcpy(authorizer.answered, authorizer.asked, sizeof(authorizer.asked));

    return !guessed;
}

bool
kf_verdicts_abandoned(const kf_request_t *req)
{
    return req == NULL;
}

void
kf_request_report(const kf_request_t *req, const char *format, ...)
{
    (void) req, (void) format;
}

/* The budget for fetch sessions has no limit here, so it needs no loop. */
int64_t
kf_now_ms(void)
{
    return 0;
}

void
kf_timer_start(kf_timer_t *timer, int64_t delay_ms)
{
    (void) timer, (void) delay_ms;
    fail();
}

void
kf_timer_stop(kf_timer_t *timer)
{
    (void) timer;
    fail();
}

void
kf_timer_post(kf_timer_t *timer)
{
    (void) timer;
    fail();
}

/* The service has all the topics but the last; a topic's id is its place plus one. */
static kf_str_t
topic_at(kf_service_t *service, size_t index)
{
    (void) service;

    return kf_str(index < NAME_COUNT - 1 ? names[index] : NULL);
}

static kf_str_t
topic_name(kf_service_t *service, kf_uuid_t id)
{
    return topic_at(service, (size_t) id.bytes[0] - 1);
}

static bool
would_create(kf_service_t *service, kf_str_t name)
{
    (void) service;

    return kf_str_is(name, names[NAME_COUNT - 1]);
}

static bool
has_topic(kf_service_t *service, kf_str_t name)
{
    return !would_create(service, name);
}

static void fill_fields(kf_arena_t *arena, unsigned *seed, const kf_schema_t *schema,
                        uint8_t *value);

static void
fill_value(kf_arena_t *arena, unsigned *seed, const kf_field_t *field, uint8_t *value)
{
    if (field->is_pointer) {
        if (random_below(seed, 2)) {
            *(void **) value = kf_schema_new(arena, field->schema, 1);
            fill_fields(arena, seed, field->schema, *(void **) value);
        }

    } else if (field->kind == KF_KIND_struct) {
        fill_fields(arena, seed, field->schema, value);

    } else if (field->kind == KF_KIND_string) {
        *(kf_str_t *) value =
            field->is_nullable && random_below(seed, 2)
                ? KF_NULL_STR
                : kf_arena_copy(arena, kf_str(names[random_below(seed, NAME_COUNT)]));

    } else if (field->kind == KF_KIND_uuid) {
        *value = random_below(seed, 2) * random_below(seed, NAME_COUNT + 1);

    } else if (field->kind == KF_KIND_boolean || field->kind == KF_KIND_int8) {
        *value = random_below(seed, field->kind == KF_KIND_boolean ? 2 : 5);

    } else if (field->kind == KF_KIND_int32) {
        *(int32_t *) value = (int32_t) random_below(seed, 4096) - 1;
    }
}

static void
fill_fields(kf_arena_t *arena, unsigned *seed, const kf_schema_t *schema, uint8_t *value)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        kf_array_t *array = (kf_array_t *) (value + field->offset);

        if (!field->is_array) {
            fill_value(arena, seed, field, value + field->offset);
            continue;
        }

        array->count = (int32_t) random_below(seed, 5);
        array->is_null = array->count == 0 && field->is_nullable;
        array->items = kf_arena_alloc(arena, array->count, field->size);

        for (size_t i = 0; i < (size_t) array->count; i++) {
            fill_value(arena, seed, field, (uint8_t *) array->items + i * field->size);
        }
    }
}

static kf_str_t
encode(kf_arena_t *arena, const kf_request_t *req, const kf_schema_t *schema,
       const void *value)
{
    kf_encoded_t encoded;

    assert_true(kf_encode(arena, kf_request_format(req), schema, value, 0, &encoded));

    return (kf_str_t){(char *) encoded.bytes, encoded.len};
}

/* As if it had come over the wire.  It borrows from `*bytes`. */
static void *
random_message(kf_arena_t *arena, const kf_request_t *req, const kf_schema_t *schema,
               unsigned *seed, kf_str_t *bytes)
{
    void *value = kf_schema_new(arena, schema, 1);

    fill_fields(arena, seed, schema, value);
    *bytes = encode(arena, req, schema, value);
    assert_non_null(value = kf_decode_new(arena, kf_request_format(req), schema, *bytes));

    return value;
}

typedef struct {
    bool        failed;
    kf_str_t    passed; /* to the service */
    kf_str_t    reply;
    kf_format_t format;
} outcome_t;

/* A response is only lent: it is wiped as soon as the mender waits. */
static kf_guard_status_t
serve(kf_arena_t *arena, kf_request_t *req, unsigned seed)
{
    kf_guard_status_t status;
    kf_str_t          lent;

    req->out = random_message(arena, req, req->api->response, &seed, &lent);

    while ((status = kf_guard_mend(req, NULL)) == KF_GUARD_WAIT) {
        memset((char *) lent.data, 'a', lent.len);
    }

    return status;
}

static outcome_t
run(kf_arena_t *arena, const kf_api_t *api, unsigned seed, bool late, size_t memory)
{
    kf_service_t  service = {.topic_name = topic_name,
                             .has_topic = has_topic,
                             .topic_at = topic_at,
                             .would_create = would_create};
    kf_listener_t listener = {.authorizer = (void *) &authorizer};
    kf_session_t  session = {.listener = &listener, .service = &service};
    kf_request_t  req = {
         &session, .arena.limit = memory, .api = api,
         .version = MAX((int16_t) (seed % (api->max_version + 1)), api->min_version)};
    outcome_t   outcome = {.format = kf_request_format(&req)};
    kf_str_t    bytes;
    const void *asked = req.in = random_message(arena, &req, api->request, &seed, &bytes);
    kf_guard_status_t status;

    authorizer = (__typeof__(authorizer)){.rules = seed, .late = late};
    req.out = kf_schema_new(arena, api->response, 1);

    while ((status = kf_guard_screen(&req, NULL)) == KF_GUARD_WAIT) {
    }

    if (status == KF_GUARD_PASS) {
        outcome.passed = encode(arena, &req, api->request, req.in);
        status = serve(arena, &req, seed);
    }

    if (!(outcome.failed = status == KF_GUARD_FAIL)) {
        outcome.reply = encode(arena, &req, api->response, req.out);
    }

    assert_int_equal(kf_str_compare(encode(arena, &req, api->request, asked), bytes), 0);
    kf_fetch_session_free(session.fetches);
    kf_arena_free(&req.arena);

    return outcome;
}

static void
assert_same(const kf_api_t *api, unsigned seed, outcome_t a, outcome_t b)
{
    if (a.failed || b.failed || kf_str_compare(a.passed, b.passed) != 0
        || kf_str_compare(a.reply, b.reply) != 0) {
        fail_msg("%s differs with seed %u", api->name, seed);
    }
}

static void
test_every_api_has_a_row(void **state)
{
    (void) state;

    KF_EACH (api, kf_apis) {
        if (!kf_guard_knows(api)) {
            fail_msg("session/access.def has no row for %s", api->name);
        }
    }
}

static void
test_api_without_a_row_is_denied(void **state)
{
    kf_arena_t arena = {.limit = ROOMY};
    kf_api_t   api = *kf_api_find(KF_API_Heartbeat);

    (void) state;

    for (api.key = 0; api.key < 200; api.key++) {
        assert_true(kf_api_find(api.key) || run(&arena, &api, 1, false, ROOMY).failed);
    }

    kf_arena_free(&arena);
}

static void
test_late_answers_give_the_same_outcome(void **state)
{
    (void) state;

    KF_EACH (api, kf_apis) {
        for (unsigned seed = 0; seed < ROUNDS; seed++) {
            kf_arena_t arena = {.limit = ROOMY};

            assert_same(api, seed, run(&arena, api, seed, false, ROOMY),
                        run(&arena, api, seed, true, ROOMY));
            kf_arena_free(&arena);
        }
    }
}

static void
test_want_of_memory_fails_the_request_or_changes_nothing(void **state)
{
    (void) state;

    KF_EACH (api, kf_apis) {
        for (unsigned seed = 0; seed < ROUNDS / 10; seed++) {
            kf_arena_t arena = {.limit = ROOMY};
            outcome_t  outcome;

            for (size_t memory = 0;
                 (outcome = run(&arena, api, seed, false, memory)).failed; memory += 24) {
                kf_arena_free(&arena);
                arena = (kf_arena_t){.limit = ROOMY};
            }

            assert_same(api, seed, outcome, run(&arena, api, seed, false, ROOMY));
            kf_arena_free(&arena);
        }
    }
}

/* Whether "a", or its topic's id, is at that path. */
static bool
has_a(const kf_schema_t *schema, const uint8_t *value, const char *path)
{
    size_t            len = strcspn(path, ".");
    const kf_field_t *field = schema->fields();

    while (field->name && !kf_str_is((kf_str_t){path, len}, field->name)) {
        field++;
    }

    assert_non_null(field->name);

    kf_array_t items = {(void *) (value + field->offset), .count = 1};
    bool       found = false;

    if (field->is_array) {
        items = *(const kf_array_t *) items.items;
    } else if (field->is_pointer) {
        items.count = (items.items = *(void **) items.items) != NULL;
    }

    for (size_t i = 0; i < (size_t) items.count; i++) {
        const uint8_t *item = (uint8_t *) items.items + i * field->size;

        found |= field->kind == KF_KIND_struct
                     ? has_a(field->schema, item, path + len + 1)
                 : field->kind == KF_KIND_uuid ? *item == 1
                                               : kf_str_is(*(kf_str_t *) item, "a");
    }

    return found;
}

static bool
ever_gets_through(const need_t *need, const need_t *denied)
{
    const kf_api_t    *api = kf_api_find((int16_t) need->key);
    const kf_schema_t *schema = need->in_reply ? api->response : api->request;
    bool               found = false;

    lacking = denied;

    for (unsigned seed = 0; seed < 5 * ROUNDS && !found; seed++) {
        kf_arena_t arena = {.limit = ROOMY};
        outcome_t  outcome = run(&arena, api, seed, seed % 3 == 0, ROOMY);
        kf_str_t   bytes = need->in_reply ? outcome.reply : outcome.passed;

        assert_false(outcome.failed);
        found = bytes.data != NULL
                && (need->path == NULL
                    || has_a(schema, kf_decode_new(&arena, outcome.format, schema, bytes),
                             need->path));
        kf_arena_free(&arena);
    }

    lacking = NULL;

    return found;
}

static void
test_nothing_gets_through_without_its_right(void **state)
{
    static const need_t nothing, needs[] = {
#define NEED(api, operation, resource, path)                                             \
    {KF_API_##api, KAFKA_##operation, KAFKA_##resource, false, path},
#define SHOWN(api, resource, path)                                                       \
    {KF_API_##api, KAFKA_DESCRIBE, KAFKA_##resource, true, path},
#include "guard_needs.def"
                                 };

    (void) state;

    for (const need_t *need = needs; need < needs + KF_COUNT(needs); need++) {
        if (ever_gets_through(need, need) || !ever_gets_through(need, &nothing)) {
            fail_msg("%s is wrong at %s", kf_api_find((int16_t) need->key)->name,
                     need->path ?: "its top");
        }
    }
}

static void
test_no_right_allows_delegation_tokens(void **state)
{
    (void) state;

    for (int key = KF_API_CreateDelegationToken; key <= KF_API_DescribeDelegationToken;
         key++) {
        assert_false(ever_gets_through(&(need_t){.key = key}, &(need_t){0}));
    }
}

/* The version after it can ask for two-phase commit, which needs a right of its own. */
static void
test_two_phase_commit_cannot_be_asked_for(void **state)
{
    (void) state;
    assert_int_equal(kf_api_find(KF_API_InitProducerId)->max_version, 5);
}

static void
test_sifting_moves_an_array_only_to_change_it(void **state)
{
    kf_request_t     req = {.arena.limit = ROOMY};
    kf_guard_t       guard = {.req = &req};
    int32_t          numbers[] = {1, 2, 3, 4, 5};
    kf_int32_array_t array = {.items = numbers, .count = 5};

    (void) state;

    KF_SIFT (&guard, number, array) {
        *number = MIN(*number, 5);
    }

    assert_ptr_equal(array.items, numbers);
    assert_int_equal(req.arena.used, 0);

    KF_SIFT (&guard, number, array) {
        if (*number % 2 == 0) {
            KF_DROP(number);
        }

        *number += *number / 5;
    }

    assert_int_equal(array.count, 3);
    assert_memory_equal(array.items, ((int32_t[]){1, 3, 6}), 3 * sizeof(int32_t));
    assert_memory_equal(numbers, ((int32_t[]){1, 2, 3, 4, 5}), sizeof(numbers));
    kf_arena_free(&req.arena);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_api_has_a_row),
        cmocka_unit_test(test_api_without_a_row_is_denied),
        cmocka_unit_test(test_late_answers_give_the_same_outcome),
        cmocka_unit_test(test_want_of_memory_fails_the_request_or_changes_nothing),
        cmocka_unit_test(test_nothing_gets_through_without_its_right),
        cmocka_unit_test(test_no_right_allows_delegation_tokens),
        cmocka_unit_test(test_two_phase_commit_cannot_be_asked_for),
        cmocka_unit_test(test_sifting_moves_an_array_only_to_change_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
