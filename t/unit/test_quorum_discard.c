/*
 * A follower that crashed while it dropped entries.  Each test lays out the files of one
 * moment of a truncation or an installation, from copies made before and after it.
 */

#include <sys/stat.h>

#include "support/quorum_script.h"

static member_t *const a = members, *const b = members + 1, *const c = members + 2;

/* c has the segments 1-5 and 6-8, of which 3 entries are committed, and a copy. */
static void
store_two_segments(void)
{
    c->election_ms = NEVER_MS;
    member_start(c);
    script_store(a, c, APPEND(1, 0, 0, 3, "1:vvv 1:x*4"));
    script_restart(c);
    script_store(a, c, APPEND(1, 5, 1, 3, "1:x*3"));
    member_stop(c);
    member_copy(c, "metadata/0*", "before");
    member_copy(c, "metadata/committed", "before");
    script_restart(c);
}

static void
raise_flag(const char *path)
{
    assert_int_equal(mknodat(c->directory_fd, path, S_IFREG | 0600, 0), 0);
}

/* Stopped with the shortened segment 1-4 beside the old ones. */
static void
interrupt_truncation(void)
{
    store_two_segments();
    script_store(b, c, APPEND(2, 4, 1, 3, "2:x"));
    member_stop(c);
    member_remove(c, "metadata/0*5");
    member_copy(c, "before/*", "metadata");
    raise_flag("metadata/truncating-5");
}

/* Stopped with the snapshot beside the old segments. */
static void
interrupt_installation(void)
{
    store_two_segments();
    script_install(b, c, SNAPSHOT(2, 100, 2, "vvv"));
    script_await_stored(b, 100);
    member_stop(c);
    member_copy(c, "before/*", "metadata");
    raise_flag("metadata/installing-100");
    quorum_clear_ledger();
    c->settled_index = 0;
}

static void
assert_restarts_with(uint64_t last_index)
{
    for (int round = 0; round < 2; round++) {
        script_restart(c);
        AWAIT(member_view(c).count > 0 || c->failed);
        assert_false(c->failed);
        assert_int_equal(member_view(c).last_index, last_index);
        assert_int_equal(member_find(c, "metadata/*ing-*"), 0);
    }
}

static void
assert_follows_to(uint64_t index, uint64_t count)
{
    AWAIT(c->settled_index == index);
    assert_int_equal(c->state.count, count);
}

QUORUM_TEST(test_truncation_is_ended_if_the_shorter_segment_was_made)
{
    interrupt_truncation();
    assert_restarts_with(4);
    script_store(b, c, APPEND(2, 4, 1, 5, "2:x"));
    assert_follows_to(5, 4);
}

QUORUM_TEST(test_truncation_is_ended_if_it_left_a_gap)
{
    interrupt_truncation();
    member_remove(c, "metadata/0*5");
    assert_restarts_with(4);
}

QUORUM_TEST(test_truncation_that_made_no_shorter_segment_keeps_the_long_one)
{
    interrupt_truncation();
    member_remove(c, "metadata/0*4");
    assert_restarts_with(5);
    script_store(b, c, APPEND(2, 4, 1, 5, "2:x"));
    assert_follows_to(5, 4);
}

QUORUM_TEST(test_installation_is_ended_if_the_snapshot_is_whole)
{
    interrupt_installation();
    assert_restarts_with(100);
    script_store(b, c, APPEND(2, 100, 2, 101, "2:x"));
    assert_follows_to(101, 101);
}

QUORUM_TEST(test_installation_without_its_snapshot_keeps_the_log)
{
    interrupt_installation();
    member_remove(c, "metadata/snapshot-*[0-9]");
    assert_restarts_with(8);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_truncation_is_ended_if_the_shorter_segment_was_made),
        QUORUM_CASE(test_truncation_is_ended_if_it_left_a_gap),
        QUORUM_CASE(test_truncation_that_made_no_shorter_segment_keeps_the_long_one),
        QUORUM_CASE(test_installation_is_ended_if_the_snapshot_is_whole),
        QUORUM_CASE(test_installation_without_its_snapshot_keeps_the_log),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
