/* The controller's decisions, applied to an image as the metadata log would. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "controller/decide.h"

#include <cmocka.h>

#define NAMES 24

static kf_broker_config_t config;
static kf_arena_t         arena = {.limit = SIZE_MAX};
static kf_image_t        *image;
static kf_situation_t     situation;
static kf_encoded_t       last_entry;

static kf_uuid_t
id(unsigned number)
{
    kf_uuid_t uuid = {{0}};

    number *= 2654435761U;
    memcpy(uuid.bytes, &number, sizeof(number));

    return uuid;
}

static void
apply_last_entry(void)
{
    assert_true(kf_image_apply(image, image->index + 1, KF_IMAGE_ON_DISK,
                               last_entry.bytes, last_entry.len));
}

static kf_outcome_t
run(kf_command_t command)
{
    kf_decision_t decision;

    assert_true(kf_image_resolve(image, &config));
    situation.image = image;
    situation.config = image->config;
    assert_true(kf_decide(&situation, &command, &arena, &decision));

    if (decision.changes) {
        assert_true(
            kf_change_encode(&arena, &decision.change, KF_IMAGE_ON_DISK, &last_entry));
        apply_last_entry();
    }

    return decision.outcome;
}

static kf_error_t
start_node(unsigned cluster, unsigned run_id, unsigned clean_run_id)
{
    kf_registration_t registration = {1, id(cluster), id(99), id(run_id),
                                      .clean_run_id = id(clean_run_id)};

    return run((kf_command_t){.registrations = {.items = &registration, .count = 1}})
        .error_code;
}

static kf_error_t
create(const char *name, unsigned number, int32_t partitions)
{
    kf_new_topic_t topic = {id(number),
                            {kf_str(name), partitions, .replication_factor = -1}};

    return run((kf_command_t){.new_topics = {.items = &topic, .count = 1}})
        .verdicts.items->error_code;
}

static void
drop(unsigned number)
{
    run((kf_command_t){
        .doomed_topics = {.items = (kf_uuid_t[]){id(number)}, .count = 1}});
}

static int32_t
leader_epoch(const char *name)
{
    return kf_image_topic(image, kf_str(name))->record->partitions.items->leader_epoch;
}

static int
set_up(void **state)
{
    (void) state;
    kf_broker_config_init(&config);
    image = kf_image_new();
    situation = (kf_situation_t){
        .configured = &config, .max_partitions = 100, .max_image_bytes = 1 << 20};

    return start_node(1, 1, 0);
}

static int
tear_down(void **state)
{
    (void) state;
    kf_image_drop(image);
    kf_arena_free(&arena);

    return 0;
}

static void
test_leader_epochs_rise_once_after_an_unclean_stop_only(void **state)
{
    (void) state;
    assert_int_equal(create("orders", 1, 2), KF_NONE);

    assert_int_equal(start_node(1, 2, 1), KF_NONE);
    assert_int_equal(leader_epoch("orders"), 0);
    assert_int_equal(kf_image_node(image, 1)->broker_epoch, image->index);

    assert_int_equal(start_node(1, 3, 1), KF_NONE);
    apply_last_entry();
    assert_int_equal(leader_epoch("orders"), 1);

    assert_int_equal(start_node(2, 4, 3), KF_INCONSISTENT_CLUSTER_ID);
}

/* Both would have one raft id. */
static void
test_two_nodes_cannot_share_a_directory_id(void **state)
{
    kf_registration_t copy = {2, id(1), id(99), .run_id = id(7)};

    (void) state;
    assert_int_equal(
        run((kf_command_t){.registrations = {.items = &copy, .count = 1}}).error_code,
        KF_DUPLICATE_BROKER_REGISTRATION);
    assert_null(kf_image_node(image, 2));
}

static void
test_a_command_that_is_asked_again_succeeds_again(void **state)
{
    (void) state;
    assert_int_equal(create("a.b", 1, 3), KF_NONE);
    apply_last_entry();
    assert_int_equal(create("a.b", 1, 3), KF_NONE);
    assert_int_equal(create("a.b", 2, 3), KF_TOPIC_ALREADY_EXISTS);
    assert_int_equal(create("a_b", 2, 3), KF_INVALID_TOPIC_EXCEPTION);
    assert_null(kf_image_topic(image, kf_str("a_b")));
    assert_int_equal(image->partition_count, 3);

    drop(1);
    assert_int_equal(create("a.b", 2, 1), KF_NONE);
    drop(1);
    assert_int_equal(image->partition_count, 1);
}

static void
test_producer_id_blocks_never_overlap(void **state)
{
    (void) state;

    for (int64_t block = 0; block < 3; block++) {
        assert_int_equal(
            run((kf_command_t){.wants_producer_ids = true}).first_producer_id,
            block * KF_PRODUCER_ID_BLOCK);
        apply_last_entry();
    }
}

static void
test_what_is_accepted_fits_the_zone(void **state)
{
    kf_encoded_t encoded;
    char         name[KF_MAX_TOPIC_NAME_LEN + 1];
    unsigned     made = 0;

    (void) state;
    assert_int_equal(create("large", 1, 101), KF_POLICY_VIOLATION);

    situation.max_image_bytes = 8192;

    do {
        made++;
        snprintf(name, sizeof(name), "%0*u", KF_MAX_TOPIC_NAME_LEN, made);
    } while (create(name, made, 2) == KF_NONE);

    assert_in_range(made, 5, 49);
    assert_true(kf_image_encode(image, &arena, KF_IMAGE_IN_ZONE, &encoded));
    assert_in_range(encoded.len, 0, situation.max_image_bytes);
}

static void
test_random_changes_and_snapshots_agree_with_a_model(void **state)
{
    unsigned model[NAMES] = {0}, seed = 7;
    char     name[16];

    (void) state;

    for (unsigned step = 1; step < 2000; step++) {
        seed = seed * 1103515245 + 12345;

        unsigned pick = (seed >> 8) % NAMES;

        snprintf(name, sizeof(name), "t%u", pick);

        if (model[pick] == 0) {
            assert_int_equal(create(name, model[pick] = step, 1), KF_NONE);
        } else {
            drop(model[pick]);
            assert_null(kf_image_topic_by_id(image, id(model[pick])));
            model[pick] = 0;
        }

        if (step % 37 == 0) {
            assert_true(kf_image_encode(image, &arena, KF_IMAGE_ON_DISK, &last_entry));
            kf_image_drop(image);
            image = kf_image_new();
            apply_last_entry();
        }

        for (unsigned i = 0; i < NAMES; i++) {
            snprintf(name, sizeof(name), "t%u", i);

            const kf_topic_t *named = kf_image_topic(image, kf_str(name));
            const kf_topic_t *numbered = kf_image_topic_by_id(image, id(model[i]));

            assert_int_equal(named != NULL, model[i] != 0);
            assert_ptr_equal(named ? named->record : NULL,
                             numbered ? numbered->record : NULL);
        }
    }
}

static kf_error_t
grow(unsigned number, int32_t seen_count, int32_t count)
{
    kf_growth_t growth = {
        id(number), seen_count, {.count = count, .assignments.is_null = true}};
    kf_outcome_t outcome = run((kf_command_t){.growths = {.items = &growth, .count = 1}});

    return kf_outcome_verdict(&outcome, 0).error_code;
}

/* Alters topic 1, node 1 or the cluster. */
static kf_error_t
edit(kf_config_scope_t scope, const char *name, int8_t operation, const char *value)
{
    kf_config_edit_t one = {kf_str(name), operation, kf_str(value)};
    kf_alteration_t  alteration = {(int8_t) scope, id(1), 1,
                                   .edits = {.items = &one, .count = 1}};

    return run((kf_command_t){.alterations = {.items = &alteration, .count = 1}})
        .verdicts.items->error_code;
}

static const kf_topic_config_t *
config_after_snapshot(void)
{
    assert_true(kf_image_encode(image, &arena, KF_IMAGE_ON_DISK, &last_entry));
    kf_image_drop(image);
    image = kf_image_new();
    apply_last_entry();
    assert_true(kf_image_resolve(image, &config));

    return kf_image_topic_by_id(image, id(1))->config;
}

static void
test_growth_happens_once_and_to_one_topic(void **state __attribute__((unused)))
{
    create("a", 1, 2);
    assert_int_equal(grow(1, 2, 5), KF_NONE);

    kf_encoded_t growth = last_entry;

    assert_int_equal(grow(1, 2, 5), KF_NONE);
    assert_int_equal(grow(1, 5, 5), KF_INVALID_PARTITIONS);
    assert_int_equal(grow(1, 5, 101), KF_POLICY_VIOLATION);
    apply_last_entry();
    assert_int_equal(image->partition_count, 5);

    drop(1);
    create("a", 2, 2);
    assert_int_equal(grow(1, 2, 5), KF_UNKNOWN_TOPIC_OR_PARTITION);
    last_entry = growth;
    apply_last_entry();
    assert_int_equal(image->partition_count, 2);
}

static void
test_layers_reach_topics_through_snapshots(void **state __attribute__((unused)))
{
    create("a", 1, 1);
    assert_int_equal(edit(KF_SCOPE_NODE, "log.roll.ms", KF_EDIT_SET, "2"), KF_NONE);
    assert_int_equal(edit(KF_SCOPE_CLUSTER, "log.roll.ms", KF_EDIT_SET, "3"), KF_NONE);
    assert_int_equal(config_after_snapshot()->segment_ms, 2);
    edit(KF_SCOPE_TOPIC, "segment.ms", KF_EDIT_SET, "1");
    assert_int_equal(config_after_snapshot()->segment_ms, 1);
    edit(KF_SCOPE_TOPIC, "segment.ms", KF_EDIT_DELETE, NULL);
    edit(KF_SCOPE_NODE, "log.roll.ms", KF_EDIT_DELETE, NULL);
    assert_int_equal(config_after_snapshot()->segment_ms, 3);
    edit(KF_SCOPE_CLUSTER, "log.roll.ms", KF_EDIT_DELETE, NULL);
    assert_int_equal(config_after_snapshot()->segment_ms, 604800000);
}

static void
test_edit_that_is_asked_again_changes_nothing(void **state __attribute__((unused)))
{
    create("a", 1, 1);
    edit(KF_SCOPE_TOPIC, "cleanup.policy", KF_EDIT_APPEND, "compact");

    int64_t index = image->index;

    assert_int_equal(edit(KF_SCOPE_TOPIC, "cleanup.policy", KF_EDIT_APPEND, " compact"),
                     KF_NONE);
    assert_int_equal(image->index, index);
    edit(KF_SCOPE_TOPIC, "cleanup.policy", KF_EDIT_SUBTRACT, "delete");
    assert_int_equal(config_after_snapshot()->cleanup_policy, KF_CLEANUP_COMPACT);
    assert_int_equal(edit(KF_SCOPE_TOPIC, "flush.ms", 9, "1"), KF_INVALID_REQUEST);
}

static void
test_settings_are_bounded_by_the_zone_and_a_budget(void **state __attribute__((unused)))
{
    static const char key[] = "leader.replication.throttled.replicas";
    static char       list[20000];

    for (size_t i = 0; i < sizeof(list) - 1; i++) {
        list[i] = "0:1,"[i % 4];
    }

    create("a", 1, 1);
    assert_int_equal(edit(KF_SCOPE_TOPIC, key, KF_EDIT_SET, list), KF_NONE);
    assert_int_equal(edit(KF_SCOPE_TOPIC, key, KF_EDIT_SUBTRACT, list),
                     KF_POLICY_VIOLATION);

    situation.max_image_bytes = image->applied_bytes;
    assert_int_equal(edit(KF_SCOPE_TOPIC, "flush.ms", KF_EDIT_SET, "1"),
                     KF_POLICY_VIOLATION);
    assert_int_equal(edit(KF_SCOPE_TOPIC, key, KF_EDIT_DELETE, NULL), KF_NONE);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_leader_epochs_rise_once_after_an_unclean_stop_only),
        TEST(test_two_nodes_cannot_share_a_directory_id),
        TEST(test_a_command_that_is_asked_again_succeeds_again),
        TEST(test_producer_id_blocks_never_overlap),
        TEST(test_what_is_accepted_fits_the_zone),
        TEST(test_random_changes_and_snapshots_agree_with_a_model),
        TEST(test_growth_happens_once_and_to_one_topic),
        TEST(test_layers_reach_topics_through_snapshots),
        TEST(test_edit_that_is_asked_again_changes_nothing),
        TEST(test_settings_are_bounded_by_the_zone_and_a_budget),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
