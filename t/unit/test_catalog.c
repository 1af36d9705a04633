/* ACLs, credentials and quotas, from a command through the log to a snapshot. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "controller/decide.h"
#include "metadata/acl.h"

#include <cmocka.h>

#define KEYS  48
#define BATCH 6

static kf_arena_t     arena = {.limit = SIZE_MAX};
static kf_image_t    *image, *replayed; /* the second never starts from a snapshot */
static kf_situation_t situation;
static kf_decision_t  decision;
static unsigned       seed;

static int
pick(int limit)
{
    return rand_r(&seed) % limit;
}

static void
apply(kf_image_t *to, kf_encoded_t encoded)
{
    assert_true(
        kf_image_apply(to, to->index + 1, KF_IMAGE_ON_DISK, encoded.bytes, encoded.len));
}

static kf_encoded_t
snapshot(const kf_image_t *of)
{
    kf_encoded_t encoded;

    assert_true(kf_image_encode(of, &arena, KF_IMAGE_ON_DISK, &encoded));

    return encoded;
}

/* As the controller does, it goes on from the snapshot after each change. */
static kf_error_t
run(kf_command_t command)
{
    kf_encoded_t entry;

    situation.image = image;
    assert_true(kf_decide(&situation, &command, &arena, &decision));

    if (decision.changes) {
        assert_true(kf_change_encode(&arena, &decision.change, KF_IMAGE_ON_DISK, &entry));
        apply(replayed, entry);
        apply(image, entry);
        entry = snapshot(image);
        kf_image_drop(image);
        image = kf_image_new();
        apply(image, entry);
    }

    return decision.outcome.error_code;
}

#define RUN(field, array, n)                                                             \
    run((kf_command_t){.field = {.items = (array), .count = (n)}})

static kf_str_t
name_of(int key)
{
    return kf_arena_format(&arena, "%d", key);
}

static kf_acl_t
acl_of(int key)
{
    return (kf_acl_t){(int8_t) (2 + key % 2),
                      (int8_t) (3 + key / 2 % 2),
                      name_of(key / 8 * 3 % 13),
                      kf_str("User:a"),
                      kf_str("*"),
                      3,
                      (int8_t) (KF_ACL_DENY + key / 4 % 2)};
}

static kf_credential_t
credential_of(int key, int32_t iterations)
{
    return (kf_credential_t){name_of(key / 2), (int8_t) (1 + key % 2), iterations,
                             .salt = name_of(iterations)};
}

static kf_quota_t
quota_of(int key, double produce, double consume)
{
    return (kf_quota_t){KF_ENTITY_NAMED, name_of(key / 2), (int8_t) (key % 2),
                        KF_NULL_STR,     produce,          consume,
                        KF_RATE_KEPT};
}

#define FIND(array, key, order)                                                          \
    ((array).count ? bsearch(&(key), (array).items, (array).count, sizeof(key), order)   \
                   : NULL)

typedef struct {
    bool    acl;
    int32_t iterations;
    double  produce, consume;
} model_t;

static void
assert_catalog(const kf_catalog_t *catalog, const model_t *model)
{
    int32_t acls = 0, credentials = 0, quotas = 0;

    for (int key = 0; key < KEYS; key++, model++) {
        kf_acl_t         acl = acl_of(key);
        kf_credential_t  user = credential_of(key, 0);
        kf_quota_t       entity = quota_of(key, 0, 0);
        kf_credential_t *stored = FIND(catalog->credentials, user, kf_credential_order);
        kf_quota_t      *quota = FIND(catalog->quotas, entity, kf_quota_order);

        assert_int_equal(FIND(catalog->acls, acl, kf_acl_order) != NULL, model->acl);
        assert_int_equal(stored ? stored->iterations : 0, model->iterations);
        assert_true((quota ? quota->producer_byte_rate : 0) == model->produce);
        assert_true((quota ? quota->consumer_byte_rate : 0) == model->consume);
        acls += model->acl;
        credentials += model->iterations > 0;
        quotas += model->produce + model->consume > 0;
    }

    assert_int_equal(catalog->acls.count, acls);
    assert_int_equal(catalog->credentials.count, credentials);
    assert_int_equal(catalog->quotas.count, quotas);
}

static kf_command_t
random_command(model_t *model)
{
    kf_command_t command = {0};
    int          kind = pick(4), key = pick(KEYS);

    command.acls.items = kf_arena_alloc(&arena, BATCH, sizeof(kf_acl_t));
    command.doomed_acls.items = command.acls.items;
    command.credentials.items = kf_arena_alloc(&arena, BATCH, sizeof(kf_credential_t));
    command.doomed_credentials.items =
        kf_arena_alloc(&arena, BATCH, sizeof(kf_credential_t));
    command.quota_edits.items = kf_arena_alloc(&arena, BATCH, sizeof(kf_quota_t));

    /* Only ACLs may be named twice. */
    for (int n = pick(BATCH); n >= 0; n--, key = (key + (kind > 1) + pick(7)) % KEYS) {
        model_t *m = &model[key];
        double   produce = pick(3) - 1, consume = pick(3) - 1;

        if (kind == 0) {
            m->acl = true;
            *KF_PUSH(command.acls) = acl_of(key);

        } else if (kind == 1) {
            m->acl = false;
            *KF_PUSH(command.doomed_acls) = acl_of(key);

        } else if (kind == 2) {
            m->produce = produce == KF_RATE_KEPT ? m->produce : produce;
            m->consume = consume == KF_RATE_KEPT ? m->consume : consume;
            *KF_PUSH(command.quota_edits) = quota_of(key, produce, consume);

        } else if ((m->iterations = pick(3) * 5000) > 0) {
            *KF_PUSH(command.credentials) = credential_of(key, m->iterations);

        } else {
            *KF_PUSH(command.doomed_credentials) = credential_of(key, 0);
        }
    }

    return command;
}

static void
test_log_and_snapshots_agree_with_a_model_however_often_one_asks(void **state)
{
    model_t model[KEYS] = {0};

    (void) state;

    for (int turn = 0; turn < 2000; turn++) {
        kf_command_t command = random_command(model);

        for (int asks = pick(2); asks >= 0; asks--) {
            assert_int_equal(run(command), KF_NONE);
        }

        kf_encoded_t a = snapshot(image), b = snapshot(replayed);

        assert_int_equal(a.len, b.len);
        assert_memory_equal(a.bytes, b.bytes, a.len);
        assert_catalog(&image->catalog, model);
        kf_arena_free(&arena);
        arena.limit = SIZE_MAX;
    }
}

static void
test_what_is_accepted_fits_the_zone_and_can_be_deleted(void **state)
{
    model_t model[KEYS] = {0};
    int     refusals = 0;

    (void) state;
    situation.max_image_bytes = KF_RESERVED_IMAGE_BYTES + 1000;

    for (int turn = 0; turn < 1000; turn++) {
        kf_command_t command = random_command(model);

        if (run(command) != KF_NONE) {
            assert_false(decision.changes);
            assert_int_equal(command.doomed_acls.count, 0);
            refusals++;
        }

        assert_in_range(snapshot(image).len, 0, 1000 + 16); /* with tags and counts */
    }

    assert_in_range(refusals, 1, 900);
}

static void
test_count_is_limited(void **state)
{
    kf_quota_t *quotas =
        kf_arena_alloc(&arena, KF_MAX_CATALOG_ITEMS + 1, sizeof(*quotas));

    (void) state;

    for (int i = 0; i <= KF_MAX_CATALOG_ITEMS; i++) {
        quotas[i] = quota_of(i, 1, 1);
    }

    assert_int_equal(RUN(quota_edits, quotas + 1, KF_MAX_CATALOG_ITEMS), KF_NONE);
    assert_int_equal(RUN(quota_edits, quotas, 2), KF_POLICY_VIOLATION);
    quotas[1] = quota_of(1, 0, 0);
    assert_int_equal(RUN(quota_edits, quotas, 2), KF_NONE);
}

static int16_t
reader_of_snapshot(void)
{
    kf_encoded_t       encoded = snapshot(image);
    const kf_change_t *change =
        kf_decode_new(&arena, (kf_format_t){KF_IMAGE_ON_DISK, true}, &kf_change_schema,
                      (kf_str_t){(const char *) encoded.bytes, encoded.len});

    return change->reader_version;
}

static void
test_older_release_may_not_pass_over_the_catalog(void **state)
{
    kf_acl_t acl = acl_of(1);

    (void) state;
    RUN(acls, &acl, 1);
    assert_int_equal(decision.change.reader_version, 2);
    assert_int_equal(reader_of_snapshot(), 2);

    RUN(doomed_acls, &acl, 1);
    assert_int_equal(decision.change.reader_version, 2);
    assert_int_equal(reader_of_snapshot(), 0);
}

static void
test_unsorted_entry_is_malformed(void **state)
{
    kf_acl_t     acls[] = {acl_of(1), acl_of(0)};
    kf_change_t  change = {.acls = {.items = acls, .count = 2}};
    kf_encoded_t entry;

    (void) state;
    assert_true(kf_change_encode(&arena, &change, KF_IMAGE_ON_DISK, &entry));
    assert_false(kf_image_apply(image, 1, KF_IMAGE_ON_DISK, entry.bytes, entry.len));
}

static void
test_first_secret_stays(void **state)
{
    kf_registration_t registration = {.node_id = 1};

    (void) state;

    /* The first is as an older release left it. */
    for (uint8_t n = 0; n < 3; n++) {
        registration.run_id.bytes[0] = registration.secret.bytes[0] = n;
        assert_int_equal(RUN(registrations, &registration, 1), KF_NONE);
        assert_int_equal(image->catalog.secret.bytes[0], MIN(n, 1));
    }
}

static void
test_candidates_hold_every_match(void **state)
{
    model_t model[KEYS] = {0};
    int     matches = 0;

    (void) state;

    for (int turn = 0; turn < 1000; turn++) {
        kf_acl_query_t query = {(int8_t) (1 + pick(3)), (int8_t) (1 + pick(4)),
                                pick(5) ? name_of(pick(13)) : KF_NULL_STR,
                                .operation = KF_ACL_ANY, .permission_type = KF_ACL_ANY};

        run(random_command(model));

        kf_acl_array_t some = kf_acl_candidates(image->catalog.acls, &query);

        KF_EACH (acl, image->catalog.acls) {
            if (kf_acl_matches(acl, &query)) {
                assert_in_range(acl - some.items + 1, 1, some.count);
                matches++;
            }
        }
    }

    assert_true(matches > 1000);
}

static int
set_up(void **state)
{
    (void) state;
    seed = 1;
    arena.limit = SIZE_MAX;
    image = kf_image_new();
    replayed = kf_image_new();
    situation = (kf_situation_t){.max_image_bytes = 32 << 20};

    return 0;
}

static int
tear_down(void **state)
{
    (void) state;
    kf_image_drop(image);
    kf_image_drop(replayed);
    kf_arena_free(&arena);

    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_log_and_snapshots_agree_with_a_model_however_often_one_asks),
        TEST(test_what_is_accepted_fits_the_zone_and_can_be_deleted),
        TEST(test_count_is_limited),
        TEST(test_older_release_may_not_pass_over_the_catalog),
        TEST(test_unsorted_entry_is_malformed),
        TEST(test_first_secret_stays),
        TEST(test_candidates_hold_every_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
