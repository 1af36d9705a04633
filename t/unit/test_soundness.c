/* Entries that no controller of ours writes, as a peer or a disk might bring them. */

#include "support/decide_rig.h"

static bool
applies(kf_change_t change)
{
    kf_encoded_t entry;

    assert_true(kf_change_encode(&decider.arena, &change, KF_IMAGE_ON_DISK, &entry));
    return kf_image_apply(decider.image, decider.image->index + 1, KF_IMAGE_ON_DISK,
                          entry.bytes, entry.len);
}

static kf_topic_record_t
topic_of(const char *name, const char *id, kf_partition_record_t *partition)
{
    return (kf_topic_record_t){
        kf_str(name), decider_id(id),
        .partitions = {.items = partition, .count = partition != NULL}};
}

static bool
creates(kf_topic_record_t topic)
{
    return applies((kf_change_t){.topics = {.items = &topic, .count = 1}});
}

static void
test_unsound_partition_is_refused_wherever_it_stands(void **state UNUSED)
{
    kf_partition_record_t unsound[] = {
        {.leader = KF_NO_LEADER},
        {1, .replicas = IDS(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17)},
        {1, .replicas = IDS(1, 1)},
        {2, .replicas = IDS(1)},
        {1, .replicas = IDS(1), .isr = IDS(1, 1)},
        {1, .replicas = IDS(1), .isr = IDS(2)},
        {1, .replicas = IDS(1), .elr = IDS(2)},
        {1, .replicas = IDS(1), .last_known_elr = IDS(2)},
        {1, .replicas = IDS(1), .blank = IDS(2)},
        {1, .replicas = IDS(1), .adding = IDS(2)},
        {1, .replicas = IDS(1, 3), .removing = IDS(2)},
        {1, .replicas = IDS(1), .removing = IDS(1)}};

    decider_found(3);
    decider_create_on("t", IDS(1, 2));

    int64_t index = decider.image->index;

    for (size_t i = 0; i < KF_COUNT(unsound); i++) {
        kf_added_partitions_t added = {
            decider_id("t"), 1, {.items = &unsound[i], .count = 1}};
        kf_changed_partition_t changed = {decider_id("t"), 0, unsound[i]};

        changed.partition.partition_epoch = 1;
        assert_false(creates(topic_of("u", "u", &unsound[i])));
        assert_false(
            applies((kf_change_t){.added_partitions = {.items = &added, .count = 1}}));
        assert_false(applies(
            (kf_change_t){.changed_partitions = {.items = &changed, .count = 1}}));
    }

    assert_int_equal(decider.image->index, index);
    assert_int_equal(decider.image->partition_count, 1);
    assert_string_equal(decider_show("t", 0), "leader=1 replicas=1,2 isr=1,2");
}

static void
test_topic_needs_a_legal_name_and_a_partition(void **state UNUSED)
{
    kf_partition_record_t partition = {1, .replicas = IDS(1), .isr = IDS(1)};

    decider_found(1);
    assert_false(creates(topic_of("../t", "t", &partition)));
    assert_false(creates(topic_of("", "t", &partition)));
    assert_false(creates(topic_of("t", "t", NULL)));
    assert_true(creates(topic_of("t", "t", &partition)));
    assert_int_equal(decider.image->topics.count, 1);
}

static void
test_one_entry_makes_one_topic_of_a_name_and_of_an_id(void **state UNUSED)
{
    kf_partition_record_t partition = {1, .replicas = IDS(1), .isr = IDS(1)};
    kf_topic_record_t     topics[] = {
            topic_of("a.b", "1", &partition), topic_of("a_b", "2", &partition),
            topic_of("c", "3", &partition), topic_of("d", "3", &partition)};

    decider_found(1);
    assert_true(applies((kf_change_t){.topics = {.items = topics, .count = 4}}));
    assert_int_equal(decider.image->topics.count, 2);
    assert_int_equal(decider.image->partition_count, 2);

    KF_EACH (topic, decider.image->topics) {
        assert_ptr_equal(kf_image_topic_by_id(decider.image, topic->record->id)->record,
                         topic->record);
    }
}

static void
test_growth_is_counted_from_the_partitions_that_there_are(void **state UNUSED)
{
    kf_growth_t growth = {
        decider_id("t"), 1000000, {.count = 1000000, .assignments.is_null = true}};

    decider_found(1);
    decider_create("t", 1, 1);
    assert_int_equal(
        decider_put((kf_command_t){.growths = {.items = &growth, .count = 1}}).error_code,
        KF_POLICY_VIOLATION);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        DECIDER_TEST(test_unsound_partition_is_refused_wherever_it_stands),
        DECIDER_TEST(test_topic_needs_a_legal_name_and_a_partition),
        DECIDER_TEST(test_one_entry_makes_one_topic_of_a_name_and_of_an_id),
        DECIDER_TEST(test_growth_is_counted_from_the_partitions_that_there_are),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
