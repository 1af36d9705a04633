/*
 * `ngx-kafka verify`, as a program, on directories that the library and libraft wrote.
 * NGX_KAFKA names the program if it is not build/ngx-kafka.
 */

#include <glob.h>
#include <inttypes.h>
#include <semaphore.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "controller/quorum.h"
#include "storage/directory.h"
#include "storage/folder.h"
#include "support/keyed_rig.h"

#define STATE_FILE RIG_FOLDER "/log-state"

static char output[8192];

static int
run(const char *first, const char *second, const char *third)
{
    const char *program = getenv("NGX_KAFKA");
    const char *arguments[] = {program ? program : "build/ngx-kafka", first, second,
                               third, NULL};
    posix_spawn_file_actions_t actions;
    pid_t                      child;
    int                        ends[2], status;
    size_t                     len = 0;

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    assert_int_equal(
        posix_spawn(&child, arguments[0], &actions, NULL, (char **) arguments, environ),
        0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    for (ssize_t got;
         (got = read(ends[0], output + len, sizeof(output) - 1 - len)) > 0;) {
        len += got;
    }

    output[len] = '\0';
    close(ends[0]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));

    return WEXITSTATUS(status);
}

static void __attribute__((format(printf, 1, 2))) expect_output(const char *format, ...)
{
    char    text[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    if (strstr(output, text) == NULL) {
        fail_msg("no \"%s\" in:\n%s", text, output);
    }
}

/* Every run also shows that nothing is changed. */
static void
verify(int expected_status, const char *text)
{
    uint32_t digest = disk_digest(rig.directory, ".");
    int      status = run("verify", rig.path, NULL);

    if (status != expected_status) {
        fail_msg("exit status %d after:\n%s", status, output);
    }

    expect_output("%s", text);
    assert_int_equal(disk_digest(rig.directory, "."), digest);
}

static bool
on_prepare(void *data, kf_quorum_identity_t *identity, char *message)
{
    (void) data, (void) message;
    *identity = (kf_quorum_identity_t){.raft_id = 1, .may_found = true};

    return true;
}

static bool
on_apply(void *data, uint64_t index, const uint8_t *bytes, size_t len, char *message)
{
    (void) data, (void) index, (void) bytes, (void) len, (void) message;

    return true;
}

static bool
on_snapshot(void *data, uint8_t **bytes, size_t *len, char *message)
{
    (void) data, (void) message;
    *len = 200000;
    *bytes = calloc(1, *len);

    return *bytes != NULL;
}

static bool
on_settled(void *data, uint64_t index, bool leading, char *message)
{
    (void) leading;
    (void) data, (void) index, (void) message;

    return true;
}

static void
on_notify(void *news)
{
    sem_post(news);
}

static void
await(kf_quorum_t *quorum, sem_t *news, kf_quorum_event_type_t type)
{
    kf_quorum_event_t event;

    while (!kf_quorum_poll(quorum, &event)) {
        sem_wait(news);
    }

    assert_int_equal(event.type, type);
}

/* The last file of the metadata folder that matches, or NULL. */
static const char *
metadata_file(const char *pattern)
{
    static char path[512];
    glob_t      found;

    snprintf(path, sizeof(path), "%s/" KF_QUORUM_FOLDER "/%s", rig.path, pattern);

    if (glob(path, 0, NULL, &found) != 0) {
        return NULL;
    }

    snprintf(path, sizeof(path), "%s", found.gl_pathv[found.gl_pathc - 1]);
    globfree(&found);

    return path;
}

static void
write_metadata(bool until_snapshot)
{
    static const uint8_t entry[1 << 20];

    sem_t news;

    sem_init(&news, 0, 0);

    kf_quorum_t *quorum =
        kf_quorum_start(&(kf_quorum_options_t){.directory_fd = rig.directory,
                                               .door_fd = -1,
                                               .commit_timeout_ms = 30000,
                                               .data = &news,
                                               .prepare = on_prepare,
                                               .apply = on_apply,
                                               .snapshot = on_snapshot,
                                               .settled = on_settled,
                                               .notify = on_notify});

    assert_non_null(quorum);
    await(quorum, &news, KF_QUORUM_LEADING);

    for (int i = 0; i < 3 || (until_snapshot && !metadata_file("snapshot-*.meta")); i++) {
        assert_true(
            kf_quorum_propose(quorum, entry, until_snapshot ? sizeof(entry) : 100));
        await(quorum, &news, KF_QUORUM_COMMITTED);
    }

    kf_quorum_stop(quorum);
    await(quorum, &news, KF_QUORUM_STOPPED);
    kf_quorum_free(quorum);
}

static void
claim(void)
{
    kf_identity_t identity;
    bool          unused;

    assert_true(kf_directory_claim(rig.directory, 1, kf_uuid_random(), &identity, &unused,
                                   output, sizeof(output)));
}

/* A stopped broker's directory, with three segments. */
static void
populate(void)
{
    claim();
    write_metadata(false);
    rig.rules.segment_bytes = 3000;
    rig_lead(3);
    rig_fill(50);
    assert_int_equal(rig_segment_count(), 3);
    rig_checkpoint();
    assert_int_equal(kf_directory_note_clean_run(rig.directory, kf_uuid_random()), 0);
}

/* Flips a bit, expects damage to be named in that file, and flips it back. */
static void
expect_flip_found(const char *file, int64_t position, const char *text)
{
    disk_flip(rig.directory, file, position, 0);
    verify(1, text);
    expect_output("%s: ", strrchr(file, '/'));
    disk_flip(rig.directory, file, position, 0);
}

TEST(test_usage)
{
    assert_int_equal(run("--help", NULL, NULL), 0);
    expect_output("usage: ngx-kafka verify PATH");
    assert_int_equal(run("verify", "--help", NULL), 0);
    assert_int_equal(run(NULL, NULL, NULL), 2);
    assert_int_equal(run("verify", NULL, NULL), 2);
    assert_int_equal(run("verify", "a", "b"), 2);
    expect_output("usage: ngx-kafka verify PATH");
    assert_int_equal(run("mend", NULL, NULL), 2);
    expect_output("no such command");
}

TEST(test_refuses_what_it_cannot_judge)
{
    assert_int_equal(run("verify", "no\033where", NULL), 2);
    expect_output("\"no\\x1bwhere\": No such file");
    verify(2, "it has no ngx-kafka.identity");
    claim();
    assert_int_equal(flock(rig.directory, LOCK_EX), 0);
    verify(2, "a broker is running");
    assert_int_equal(flock(rig.directory, LOCK_UN), 0);
    verify(0, "sound: 0 partitions");
    disk_put_text(rig.directory, KF_IDENTITY_FILE, "format.version=2\n");
    verify(2, "format version 2");
}

TEST(test_sound_directory_gives_one_line)
{
    char line[128];

    populate();

    for (int codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        rig_lead(4 + codec);
        rig_append((rig_spec_t){.records = 3, .codec = codec});
    }

    snprintf(line, sizeof(line),
             "sound: 1 partition, %zu segments, %" PRId64
             " records; 0 problems, 0 notes\n",
             rig_segment_count(), rig_view().active.end_offset);
    verify(0, line);
    rig_checkpoint();
    verify(0, line);
    assert_string_equal(output, line);
}

TEST(test_damaged_batch_is_named_once_by_byte_and_offset)
{
    static const int bytes[] = {3, 7, 9, 11, 15, 16, 18, 26, 62};

    populate();

    for (size_t i = 0; i < sizeof(bytes) / sizeof(*bytes); i++) {
        for (size_t victim = 0; victim < rig.count; victim += rig.count / 2 - 1) {
            kf_point_t start = rig.batches[victim].start;

            expect_flip_found(rig_file(start.segment, KF_LOG_FILE),
                              start.position + bytes[i], "; 1 problem, 0 notes\n");
            expect_output(".log: byte %" PRIu32 ", offset %" PRId64 ": ", start.position,
                          start.offset);
            expect_output("restore the file from a backup");
        }
    }
}

TEST(test_records_are_read_even_if_the_checksum_holds)
{
    populate();

    for (int codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        rig_batch_t built = rig_build((rig_spec_t){.records = 2, .codec = codec});

        built.batch.size -= 5;
        kf_batch_seal(built.bytes, &built.batch);
        assert_int_equal(
            kf_log_append(&rig.log, &rig.rules, built.bytes, &built.batch, &rig.appended),
            KF_LOG_OK);
        free(built.bytes);
    }

    verify(1, "records cannot be read");
    expect_output("; 5 problems");
}

TEST(test_torn_tail_is_a_note_and_a_synced_one_is_damage)
{
    populate();
    rig_append((rig_spec_t){0});

    kf_point_t  start = rig.batches[rig.count - 1].start;
    const char *file = rig_file(start.segment, KF_LOG_FILE);

    disk_cut(rig.directory, file, start.position + 40);
    verify(0, "; 0 problems, 1 note\n");
    expect_output("note: %s: byte %" PRIu32 ", offset %" PRId64 ": a torn tail", file,
                  start.position, start.offset);
    disk_cut(rig.directory, file, start.position - 1);
    verify(1, "were synced and are missing");
}

TEST(test_missing_segment_is_damage)
{
    populate();

    for (size_t victim = 0; victim < rig.count; victim += rig.count / 2 - 1) {
        const char *file = rig_file(rig.batches[victim].start.segment, KF_LOG_FILE);

        assert_int_equal(renameat(rig.directory, file, rig.directory, "aside"), 0);
        verify(1, ".log: is missing, with offsets");
        assert_int_equal(renameat(rig.directory, "aside", rig.directory, file), 0);
    }

    disk_remove(rig.directory, rig_file(rig.batches[24].start.segment, KF_LOG_FILE));
    disk_remove(rig.directory, rig_file(rig.batches[24].start.segment, KF_MARK_FILE));
    verify(1, "are missing before it");
}

TEST(test_missing_folder_is_damage_unless_the_broker_removed_it)
{
    populate();
    assert_int_equal(renameat(rig.directory, RIG_FOLDER, rig.directory, "aside"), 0);
    verify(1, "clean-stop: counts more partitions' folders than there are, by 1;");
    assert_int_equal(renameat(rig.directory, "aside", rig.directory, RIG_FOLDER), 0);
    assert_int_equal(
        kf_folder_discard(rig.directory, RIG_FOLDER, rig.log.head->topic_id, NULL, NULL),
        0);
    verify(0, "sound: 0 partitions");
}

TEST(test_stray_empty_log_is_a_note_and_costs_no_record)
{
    populate();

    int64_t end_offset = rig_view().active.end_offset;

    for (int64_t base = 1; base < end_offset + 3; base++) {
        if (base == end_offset || disk_has(rig.directory, rig_file(base, KF_LOG_FILE))) {
            continue;
        }

        disk_put_text(rig.directory, rig_file(base, KF_LOG_FILE), "");
        verify(0, "note: ");
        expect_output("note: %s: ", rig_file(base, KF_LOG_FILE));
        rig_restart();
        assert_int_equal(rig_view().active.end_offset, end_offset);
        assert_int_equal(rig.errors, 0);
        assert_false(disk_has(rig.directory, rig_file(base, KF_LOG_FILE)));
        verify(0, "0 problems, 0 notes");
    }
}

TEST(test_segment_inside_another_is_damage)
{
    populate();
    disk_put_text(rig.directory, rig_file(rig_view().active.end_offset - 1, KF_LOG_FILE),
                  "torn");
    verify(1, "begins inside the segment before it");
}

/* Three sealed segments, most of whose records are outdated, and an active one at 12. */
static void
populate_with_keys(void)
{
    keyed_start_over();
    rig.rules.segment_bytes = 400;

    for (const char *key = "zazzzbzzzczzd"; *key != '\0'; key++) {
        keyed_append((char[]){*key, '\0'}, (rig_spec_t){0});
    }

    rig_checkpoint();
}

static void
compact_and_expire(void)
{
    keyed_clean();
    kf_log_retain(keyed_log(), &rig.rules, (kf_retention_t){-1, 1}, &(bool){false});
}

TEST(test_gaps_are_sound_only_where_compaction_has_been)
{
    populate();
    populate_with_keys();
    assert_true(keyed_clean());
    verify(0, "5 records; 0 problems, 0 notes");
    expect_flip_found(RIG_FOLDER "/log-bounds", 3, "does not match its checksum");

    keyed_fill(12, 26);
    rig_checkpoint();
    disk_remove(rig.directory, rig_file(12, KF_LOG_FILE));
    disk_remove(rig.directory, rig_file(12, KF_MARK_FILE));
    verify(1, "are missing before it");
}

TEST(test_crash_in_compaction_or_retention_is_no_damage)
{
    bool crashed = true;

    populate();

    for (int count = 1; crashed; count++) {
        populate_with_keys();
        crashed = keyed_crash(compact_and_expire, count);
        verify(0, "0 problems");
    }

    verify(0, "1 segment, 1 record; 0 problems, 0 notes");
}

static void
expect_mended_by_a_start(void)
{
    verify(1, "the next start rebuilds it");
    rig_restart();
    rig_checkpoint();
    verify(0, "0 problems, 0 notes");
}

TEST(test_what_a_start_rebuilds_is_named_as_such)
{
    populate();

    for (int kind = KF_OFFSET_INDEX; kind <= KF_MARK_FILE; kind++) {
        const char *file = rig_file(0, kind);
        int64_t     size = disk_size(rig.directory, file);

        for (int64_t position = 0; position < size; position += 5) {
            expect_flip_found(file, position, "the next start rebuilds it");
        }

        disk_cut(rig.directory, file, size - 1);
        expect_mended_by_a_start();
        disk_cut(rig.directory, file, 0);
        expect_mended_by_a_start();
        disk_remove(rig.directory, file);
        expect_mended_by_a_start();
    }

    disk_cut(rig.directory, rig_file(0, KF_OFFSET_INDEX), 4096);
    expect_mended_by_a_start();
    disk_flip(rig.directory, STATE_FILE, 3, 0);

    /* A power cut explains it, unless a clean stop came after the file's last write. */
    disk_remove(rig.directory, KF_CLEAN_STOP_FILE);
    verify(0, "0 problems, 1 note");
    assert_int_equal(kf_directory_note_clean_run(rig.directory, kf_uuid_random()), 0);
    expect_mended_by_a_start();
}

TEST(test_unclean_stop_explains_a_lagging_index)
{
    populate();
    rig_fill(3);
    assert_int_equal(rig_job(KF_JOB_FLUSH), KF_LOG_OK);
    disk_cut(rig.directory, rig_file(rig_view().active.base_offset, KF_OFFSET_INDEX), 0);
    verify(0, "the next start rebuilds it");
    disk_cut(rig.directory, rig_file(0, KF_OFFSET_INDEX), 0);
    verify(1, "1 problem, 1 note");
}

TEST(test_partition_needs_its_topic_id)
{
    populate();
    assert_int_equal(kf_folder_make(rig.directory, "half-made-0"), 0);
    verify(0, "2 partitions");
    expect_flip_found(RIG_FOLDER "/partition.metadata", 0, "names no topic id");
    disk_remove(rig.directory, RIG_FOLDER "/partition.metadata");
    assert_int_equal(
        renameat(rig.directory, RIG_FOLDER, rig.directory, "a\n\033\\\xff-0"), 0);
    verify(1, "damage: a\\x0a\\x1b\\x5c\\xff-0/partition.metadata: is missing");
}

TEST(test_unreadable_file_is_no_verdict)
{
    populate();
    disk_remove(rig.directory, rig_file(0, KF_TIME_INDEX));
    assert_int_equal(kf_folder_make(rig.directory, rig_file(0, KF_TIME_INDEX)), 0);
    verify(2, "\nnot fully checked: 1 partition");
}

TEST(test_metadata_log_is_checked)
{
    populate();

    for (int64_t position = 0; position < disk_size(AT_FDCWD, metadata_file("0*"));
         position += 37) {
        expect_flip_found(metadata_file("0*"), position, "no sound entry");
    }

    expect_flip_found(metadata_file("committed"), 7, "delete it");

    /* What a kill leaves: the last segment still open, and torn past its entries. */
    const char *open_segment = KF_QUORUM_FOLDER "/open-1";

    assert_int_equal(renameat(AT_FDCWD, metadata_file("0*"), rig.directory, open_segment),
                     0);

    int64_t size = disk_size(rig.directory, open_segment);

    disk_cut(rig.directory, open_segment, size + 4096);
    verify(0, "0 notes");
    disk_flip(rig.directory, open_segment, size + 9, 0);
    verify(0, "1 note");
    expect_flip_found(open_segment, size - 1, "were committed");
    disk_remove(AT_FDCWD, metadata_file("0*"));
    verify(1, "entry 1 is in no segment");
    disk_remove(rig.directory, KF_QUORUM_FOLDER);
    verify(1, "damage: metadata: is missing");
}

TEST(test_metadata_snapshot_is_checked)
{
    claim();
    write_metadata(true);
    verify(0, "0 problems, 0 notes");

    const char *snapshot = metadata_file("snapshot-*[0-9]");
    int64_t     size = disk_size(AT_FDCWD, snapshot);

    expect_flip_found(snapshot, size / 2, "does not match its checksum");
    disk_cut(AT_FDCWD, snapshot, size / 2);
    verify(1, "does not match its checksum");
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(test_usage),
        RIG_TEST(test_refuses_what_it_cannot_judge),
        RIG_TEST(test_sound_directory_gives_one_line),
        RIG_TEST(test_damaged_batch_is_named_once_by_byte_and_offset),
        RIG_TEST(test_records_are_read_even_if_the_checksum_holds),
        RIG_TEST(test_torn_tail_is_a_note_and_a_synced_one_is_damage),
        RIG_TEST(test_missing_segment_is_damage),
        RIG_TEST(test_missing_folder_is_damage_unless_the_broker_removed_it),
        RIG_TEST(test_stray_empty_log_is_a_note_and_costs_no_record),
        RIG_TEST(test_segment_inside_another_is_damage),
        RIG_TEST(test_gaps_are_sound_only_where_compaction_has_been),
        RIG_TEST(test_crash_in_compaction_or_retention_is_no_damage),
        RIG_TEST(test_what_a_start_rebuilds_is_named_as_such),
        RIG_TEST(test_unclean_stop_explains_a_lagging_index),
        RIG_TEST(test_partition_needs_its_topic_id),
        RIG_TEST(test_unreadable_file_is_no_verdict),
        RIG_TEST(test_metadata_log_is_checked),
        RIG_TEST(test_metadata_snapshot_is_checked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
