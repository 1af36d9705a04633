/* Whose files are whose: the data directory, partitions' folders, and open handles. */

#include <stdio.h>
#include <stdlib.h>

#include "storage/directory.h"
#include "storage/folder.h"
#include "support/log_rig.h"

#define METADATA_FILE RIG_FOLDER "/partition.metadata"

static char message[512];

static void
recreate_topic(int head)
{
    kf_head_retire(&rig.store, rig.log.head);
    assert_true(kf_head_vacate(&rig.store, rig.log.head));
    rig_forget_from(0);
    rig.topic_id = kf_uuid_random();
    rig.log = rig_assign(head, RIG_FOLDER, rig.topic_id);
}

TEST(test_recreated_topic_and_its_forerunner_never_meet)
{
    for (int head = 0; head < 2; head++) {
        kf_slice_t   slice;
        kf_handle_t *handle;
        int          fd;

        rig_start_over();
        rig_append((rig_spec_t){.producer_id = 1, .records = 3});
        rig_fill(20);
        rig_checkpoint();

        kf_log_t    old = rig.log;
        kf_uuid_t   old_id = rig.topic_id;
        kf_view_t   view = rig_view();
        rig_batch_t late = rig_build((rig_spec_t){0});

        recreate_topic(head);
        assert_int_equal(rig_view().active.end_offset, 0);
        rig_append((rig_spec_t){.producer_id = 1, .records = 3});
        assert_int_equal(rig.count, 1);

        uint32_t digest = disk_digest(rig.directory, RIG_FOLDER);

        assert_int_equal(
            kf_log_append(&old, &rig.rules, late.bytes, &late.batch, &rig.appended),
            KF_LOG_GONE);
        free(late.bytes);
        assert_int_equal(kf_log_claim(&old, KF_JOB_PREPARE), KF_LOG_GONE);
        assert_int_equal(kf_log_claim(&old, KF_JOB_CHECKPOINT), KF_LOG_GONE);
        assert_int_equal(kf_log_locate(&old, &rig.rules, &view, 0, 1, &slice),
                         KF_LOG_LOCKED);
        old.may_block = true;
        assert_int_equal(kf_log_open_slice(&old, &view, &slice, &handle, &fd),
                         KF_LOG_LOCKED);
        assert_int_equal(kf_folder_open(&old, true, &fd), ESTALE);
        assert_int_equal(kf_folder_discard(rig.directory, RIG_FOLDER, old_id, NULL, NULL),
                         0);
        assert_int_equal(kf_folder_empty_trash(rig.directory), 0);
        assert_int_equal(disk_digest(rig.directory, KF_TRASH_FOLDER), 0);
        assert_int_equal(disk_digest(rig.directory, RIG_FOLDER), digest);
        rig_expect_all();
    }
}

static void
recreate_during_sync(void *digest)
{
    kf_head_retire(&rig.store, rig.log.head);
    assert_false(kf_head_vacate(&rig.store, rig.log.head));
    rig_forget_from(0);
    rig.topic_id = kf_uuid_random();
    rig.log = rig_assign(1, RIG_FOLDER, rig.topic_id);
    rig_fill(2);
    *(uint32_t *) digest = disk_digest(rig.directory, RIG_FOLDER);
}

TEST(test_checkpoint_of_a_deleted_topic_stays_in_its_own_folder)
{
    uint32_t digest = 0;

    rig_fill(20);

    kf_log_t old = rig.log;

    disk = (disk_t){.during_log_sync = recreate_during_sync, .context = &digest};
    rig_job(KF_JOB_CHECKPOINT);
    assert_int_equal(disk_digest(rig.directory, RIG_FOLDER), digest);
    assert_true(kf_head_vacate(&rig.store, old.head));
    rig_restart();
    rig_expect_all();
}

TEST(test_deleted_topic_leaves_neither_folder_nor_cells)
{
    int folder;

    rig.rules.segment_bytes = 500;
    rig_append((rig_spec_t){.producer_id = 1});
    rig_fill(20);
    kf_head_retire(&rig.store, rig.log.head);
    assert_true(kf_head_vacate(&rig.store, rig.log.head));
    assert_int_equal(
        kf_folder_discard(rig.directory, RIG_FOLDER, rig.topic_id, NULL, NULL), 0);
    assert_int_not_equal(kf_folder_open(&rig.log, true, &folder), 0);
    assert_false(disk_has(rig.directory, RIG_FOLDER));

    for (int i = 0; i < RIG_CELLS; i++) {
        assert_int_not_equal(kf_pool_take(&rig.zone->shared.cells), 0);
    }

    for (int i = 0; i < RIG_PRODUCERS; i++) {
        assert_int_not_equal(kf_pool_take(&rig.zone->shared.producers), 0);
    }
}

static void
expect_refused_and_kept(void)
{
    uint32_t digest = disk_digest(rig.directory, ".");

    rig_restart();
    assert_int_equal(rig_try_append((rig_spec_t){0}), KF_LOG_FAILED);
    rig_expect_report("partition.metadata");
    assert_int_equal(disk_digest(rig.directory, "."), digest);
}

TEST(test_folder_with_a_damaged_topic_id_is_kept)
{
    rig_fill(3);

    for (int bit = 0; bit < disk_size(rig.directory, METADATA_FILE) * 8; bit++) {
        disk_flip(rig.directory, METADATA_FILE, bit / 8, bit % 8);
        rig_restart();
        rig_job(KF_JOB_PREPARE);
        assert_false(disk_has(rig.directory, KF_TRASH_FOLDER));
        disk_flip(rig.directory, METADATA_FILE, bit / 8, bit % 8);
    }

    disk_flip(rig.directory, METADATA_FILE, 30, 0);
    expect_refused_and_kept();
    disk_remove(rig.directory, METADATA_FILE);
    expect_refused_and_kept();
}

TEST(test_folder_names)
{
    static const char *const others[] = {"metadata", "-1",   "a-",          "a-01",
                                         "a-+1",     "a-1x", "a-2147483648"};

    size_t  topic_len;
    int32_t partition;

    assert_true(kf_folder_parse_name("a-b--2147483647", &topic_len, &partition));
    assert_int_equal(topic_len, 4);
    assert_int_equal(partition, INT32_MAX);

    for (size_t i = 0; i < sizeof(others) / sizeof(*others); i++) {
        assert_false(kf_folder_parse_name(others[i], &topic_len, &partition));
    }
}

TEST(test_handle_cache_keeps_to_its_limit)
{
    kf_handle_t *held[RIG_MAX_HANDLES + 2];
    int          before = disk_open_descriptors(), fd;

    rig.rules.segment_bytes = 2000;
    rig_fill(200);
    rig_expect_all();
    assert_in_range(disk_open_descriptors() - before, 1, RIG_MAX_HANDLES * KF_DATA_FILES);

    kf_view_t view = rig_view();

    for (size_t i = 0; i < RIG_MAX_HANDLES + 2; i++) {
        assert_int_equal(kf_handles_exhausted(rig.store.handles), i >= RIG_MAX_HANDLES);
        held[i] = kf_handle_get(&rig.log, &view, rig.batches[i * 25].start.segment);
        assert_int_equal(kf_handle_fd(held[i], KF_LOG_FILE, &fd), 0);
    }

    assert_int_equal(disk_open_descriptors() - before, RIG_MAX_HANDLES + 2);

    for (size_t i = 0; i < RIG_MAX_HANDLES + 2; i++) {
        kf_handle_put(held[i]);
    }

    kf_handles_prune(rig.store.handles);
    assert_int_equal(disk_open_descriptors() - before, RIG_MAX_HANDLES);
    kf_head_retire(&rig.store, rig.log.head);
    kf_handles_prune(rig.store.handles);
    assert_int_equal(disk_open_descriptors(), before);
}

static bool
claim(int32_t node_id, kf_identity_t *identity, bool *unused)
{
    return kf_directory_claim(rig.directory, node_id, kf_uuid_random(), identity, unused,
                              message, sizeof(message));
}

static void
expect_claim_refused(int32_t node_id, const char *cause)
{
    kf_identity_t identity;
    bool          unused;
    uint32_t      digest = disk_digest(rig.directory, ".");

    assert_false(claim(node_id, &identity, &unused));
    assert_non_null(strstr(message, cause));
    assert_int_equal(disk_digest(rig.directory, "."), digest);
}

TEST(test_directory_keeps_its_identity)
{
    kf_identity_t first, second;
    bool          unused;

    assert_int_equal(kf_folder_make(rig.directory, "lost+found"), 0);
    disk_put_text(rig.directory, KF_IDENTITY_FILE KF_TEMPORARY_SUFFIX, "format.ver");
    assert_true(claim(0, &first, &unused));
    assert_true(unused);
    rig_fill(1);
    assert_true(claim(0, &second, &unused));
    assert_false(unused);
    assert_memory_equal(&first, &second, sizeof(first));
    assert_false(kf_uuid_equal(first.cluster_id, first.directory_id));
    expect_claim_refused(1, "belongs to node 0");
}

TEST(test_foreign_directory_is_left_untouched)
{
    disk_put_text(rig.directory, "meta.properties", "version=1\n");
    expect_claim_refused(1, "meta.properties");
}

TEST(test_newer_format_and_damaged_identity_are_refused)
{
    disk_put_text(rig.directory, KF_IDENTITY_FILE, "format.version=2\n");
    expect_claim_refused(1, "format version 2");
    disk_put_text(rig.directory, KF_IDENTITY_FILE, "format.version=1\nnode.id=1\n");
    expect_claim_refused(1, "damaged");
    disk_put_text(rig.directory, KF_IDENTITY_FILE, "");
    expect_claim_refused(1, "damaged");
}

TEST(test_revision_that_is_no_number_counts_as_lost)
{
    assert_int_equal(kf_directory_note_revision(rig.directory, 12), 0);
    assert_int_equal(kf_directory_revision(rig.directory), 12);
    disk_put_text(rig.directory, KF_REVISION_FILE, "revision=0555\377Q12\n");
    assert_int_equal(kf_directory_revision(rig.directory), 0);
}

TEST(test_clean_stop_names_its_run)
{
    kf_uuid_t run_id = kf_uuid_random();

    assert_true(kf_uuid_is_zero(kf_directory_clean_run(rig.directory)));
    assert_int_equal(kf_directory_note_clean_run(rig.directory, run_id), 0);
    assert_true(kf_uuid_equal(kf_directory_clean_run(rig.directory), run_id));
    disk_cut(rig.directory, "clean-stop", 20);
    assert_true(kf_uuid_is_zero(kf_directory_clean_run(rig.directory)));
}

TEST(test_clean_stop_does_not_count_once_a_folder_is_gone)
{
    kf_uuid_t run_id = kf_uuid_random();

    rig_fill(1);
    assert_int_equal(kf_directory_note_clean_run(rig.directory, run_id), 0);
    assert_true(kf_uuid_equal(kf_directory_clean_run(rig.directory), run_id));
    disk_remove(rig.directory, RIG_FOLDER);
    assert_true(kf_uuid_is_zero(kf_directory_clean_run(rig.directory)));

    /* As it was written before it had the count. */
    disk_cut(rig.directory, "clean-stop", sizeof("run.id=") + 22);
    assert_true(kf_uuid_equal(kf_directory_clean_run(rig.directory), run_id));
}

TEST(test_ids_print_as_kafka_prints_them)
{
    kf_uuid_t id = {{0xfb, 0xff, [15] = 1}}, parsed;

    assert_string_equal(kf_uuid_format(id).text, "-_8AAAAAAAAAAAAAAAAAAQ");
    assert_true(kf_uuid_parse("-_8AAAAAAAAAAAAAAAAAAQ", &parsed));
    assert_true(kf_uuid_equal(parsed, id));
    assert_false(kf_uuid_parse("+/8AAAAAAAAAAAAAAAAAAQ", &parsed));
    assert_false(kf_uuid_parse("AAAA", &parsed));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_recreated_topic_and_its_forerunner_never_meet),
        RIG_TEST(test_checkpoint_of_a_deleted_topic_stays_in_its_own_folder),
        RIG_TEST(test_deleted_topic_leaves_neither_folder_nor_cells),
        RIG_TEST(test_folder_with_a_damaged_topic_id_is_kept),
        RIG_TEST(test_folder_names),
        RIG_TEST(test_handle_cache_keeps_to_its_limit),
        RIG_TEST(test_directory_keeps_its_identity),
        RIG_TEST(test_foreign_directory_is_left_untouched),
        RIG_TEST(test_newer_format_and_damaged_identity_are_refused),
        RIG_TEST(test_revision_that_is_no_number_counts_as_lost),
        RIG_TEST(test_clean_stop_names_its_run),
        RIG_TEST(test_clean_stop_does_not_count_once_a_folder_is_gone),
        RIG_TEST(test_ids_print_as_kafka_prints_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
