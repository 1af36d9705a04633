/*
 * The guards against libraft's bugs.  Each test plays the peers of one real quorum, in
 * the order of messages that a guard is for.
 */

#include <dlfcn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/quorum_script.h"

static member_t *const a = members, *const b = members + 1, *const c = members + 2;

/* c follows a in term 1, with five entries, all committed. */
static void
follow(void)
{
    c->election_ms = NEVER_MS;
    member_start(c);
    script_store(a, c, APPEND(1, 0, 0, 5, "1:vvv 1:x*4"));
    AWAIT(c->settled_index == 5);
}

/* Followers. */

QUORUM_TEST(test_change_of_members_amid_other_entries_is_committed_and_in_the_snapshot)
{
    follow();
    script_store(a, c, APPEND(1, 5, 1, 78, "1:x 1:vvvs 1:x 1:vvvv 1:x*69"));

    /* The snapshot is of the first entries that find the disk idle. */
    AWAIT(member_find(c, "metadata/snapshot-1-78-*[0-9]") == 1);
    script_restart(c);
    script_store(a, c, APPEND(1, 78, 1, 78, NULL));
    AWAIT(c->settles > 0);
    assert_int_equal(c->restores, 1);
    assert_int_equal(c->state.count, 75);
    assert_string_equal(member_roles(c), "vvvv");
}

QUORUM_TEST(test_truncated_change_falls_back_on_the_one_before_it)
{
    follow();
    script_store(a, c, APPEND(1, 5, 1, 5, "1:vvvs"));
    script_store(a, c, APPEND(1, 6, 1, 6, "1:vvvv"));
    script_store(b, c, APPEND(2, 6, 1, 7, "2:x"));
    AWAIT(c->settled_index == 7);
    assert_string_equal(member_roles(c), "vvvs");
}

QUORUM_TEST(test_no_snapshot_is_taken_while_a_change_is_uncommitted)
{
    follow();
    script_store(a, c, APPEND(1, 5, 1, 5, "1:x*70 1:vvvs"));
    script_store(a, c, APPEND(1, 76, 1, 75, NULL));
    AWAIT(c->settled_index == 75);
    script_store(a, c, APPEND(1, 76, 1, 75, NULL));
    assert_int_equal(c->snapshots, 0);

    script_store(a, c, APPEND(1, 76, 1, 76, NULL));
    AWAIT(member_find(c, "metadata/snapshot-1-76-*[0-9]") == 1);
}

QUORUM_TEST(test_short_message_does_not_move_the_commit_index_back)
{
    follow();
    script_store(a, c, APPEND(1, 2, 1, 9, "1:x"));
    script_store(a, c, APPEND(1, 2, 1, 9, NULL));
    assert_int_equal(member_view(c).commit_index, 5);
}

QUORUM_TEST(test_old_leader_is_told_the_term_and_that_nothing_is_stored)
{
    follow();
    script_store(b, c, APPEND(2, 5, 1, 6, "2:x"));
    script_append(a, c, APPEND(1, 5, 1, 5, "1:x*3"));
    script_install(a, c, SNAPSHOT(1, 50, 1, "vvv"));

    for (int i = 0; i < 2; i++) {
        struct raft_append_entries_result answer = script_hear_answer(a);

        assert_int_equal(answer.term, 2);
        assert_int_equal(answer.rejected, 0);
        assert_int_equal(answer.last_log_index, 0);
    }

    assert_int_equal(member_view(c).last_index, 6);
    assert_int_equal(member_view(c).leader, b->id);
}

QUORUM_TEST(test_entries_that_a_snapshot_holds_are_neither_rejected_nor_stored_again)
{
    follow();
    script_install(a, c, SNAPSHOT(1, 100, 1, "vvv"));
    script_await_stored(a, 100);

    script_append(a, c, APPEND(1, 50, 1, 100, "1:x"));
    script_await_stored(a, 100);
    script_append(a, c, APPEND(1, 0, 0, 100, "1:vvv 1:x"));
    script_await_stored(a, 100);

    script_store(a, c, APPEND(1, 100, 1, 101, "1:x"));
    AWAIT(c->settled_index == 101);
    assert_int_equal(c->state.count, 101);
}

QUORUM_TEST(test_leaders_snapshot_is_put_off_while_our_own_is_written)
{
    follow();
    script_store(a, c, APPEND(1, 5, 1, 5, "1:x*70"));
    quorum_hold_disks(true);
    script_store(a, c, APPEND(1, 75, 1, 75, NULL));
    AWAIT(c->snapshots == 1);

    script_install(a, c, SNAPSHOT(1, 200, 1, "vvv"));
    assert_int_equal(script_hear_answer(a).last_log_index, 0);
    quorum_hold_disks(false);

    do {
        script_install(a, c, SNAPSHOT(1, 200, 1, "vvv"));
    } while (script_hear_answer(a).last_log_index != 200);

    AWAIT(c->settled_index == 200);
    assert_int_equal(c->state.count, 200);
}

QUORUM_TEST(test_log_is_not_truncated_while_it_is_written)
{
    follow();
    script_store(a, c, APPEND(1, 5, 1, 5, "1:x*3"));
    quorum_hold_disks(true);
    script_append(b, c, APPEND(2, 6, 1, 5, "2:x*2"));
    script_flush();
    AWAIT(member_view(c).term == 2);

    script_append(a, c, APPEND(3, 5, 1, 5, "3:x"));
    assert_int_equal(script_hear_answer(a).last_log_index, 5);
    assert_int_equal(member_find(c, "metadata/truncating-*"), 1);
    quorum_hold_disks(false);

    do {
        script_append(a, c, APPEND(3, 5, 1, 5, "3:x"));
        script_flush();
        quorum_step();
    } while (member_view(c).last_index != 6);

    script_await_stored(a, 6);
    assert_int_equal(member_find(c, "metadata/truncating-*"), 0);
}

QUORUM_TEST(test_entries_do_not_pile_up_behind_a_slow_disk)
{
    follow();
    script_store(a, c, APPEND(1, 5, 1, 5, "1:x"));
    quorum_hold_disks(true);
    script_append(b, c, APPEND(2, 5, 1, 5, "2:x")); /* truncates, so the rest wait */

    for (uint64_t index = 6; index < 106; index++) {
        script_append(b, c, APPEND(2, index, 2, 5, "2:x"));
    }

    while (script_hear_answer(b).rejected != 105) {
    }

    AWAIT(member_view(c).last_index == 5 + 32);
    quorum_hold_disks(false);
    script_await_stored(b, 5 + 32);
}

QUORUM_TEST(test_entries_wait_for_a_snapshot_that_is_long_overdue)
{
    follow();
    script_store(a, c, APPEND(1, 5, 1, 5, "1:x*135"));
    quorum_hold_disks(true);
    script_append(b, c, APPEND(2, 139, 1, 139, "2:x"));
    script_append(b, c, APPEND(2, 140, 2, 139, "2:x"));
    script_await_stored(b, 139);
    quorum_hold_disks(false);

    AWAIT(member_find(c, "metadata/snapshot-1-139-*[0-9]") == 1);
    assert_int_equal(member_view(c).last_index, 140);
}

QUORUM_TEST(test_nothing_is_settled_before_the_leader_knows_what_is_committed)
{
    c->election_ms = NEVER_MS;
    member_start(c);

    /* Entries 4 and 5 may have been committed in term 1, unknown to this leader. */
    script_store(b, c, APPEND(2, 0, 0, 3, "1:vvv 1:x*4"));
    script_store(b, c, APPEND(2, 5, 1, 3, "2:x"));
    assert_int_equal(c->applies, 2);
    assert_int_equal(c->settles, 0);

    /* Nor before this member has all of it. */
    script_store(b, c, APPEND(2, 6, 2, 8, "2:x"));
    script_store(b, c, APPEND(2, 7, 2, 8, NULL));
    assert_int_equal(c->settles, 0);

    script_store(b, c, APPEND(2, 7, 2, 8, "2:x"));
    AWAIT(c->settled_index == 8);
}

/* A leader elected by the vote of a member that was restored from a backup. */

static void
assert_keeps_its_entries(void)
{
    script_flush();
    member_expect_failure(c, "restored from a backup");
    script_restart(c);
    script_store(a, c, APPEND(3, 5, 1, 6, "3:x"));
    AWAIT(c->settled_index == 6);
    assert_int_equal(c->state.count, 5);
}

QUORUM_TEST(test_committed_entry_is_not_replaced)
{
    follow();
    script_append(b, c, APPEND(2, 3, 1, 3, "1:x 2:x"));
    assert_keeps_its_entries();
}

QUORUM_TEST(test_committed_entry_is_not_replaced_after_a_restart)
{
    follow();
    script_restart(c);
    script_append(b, c, APPEND(2, 4, 1, 4, "2:x"));
    assert_keeps_its_entries();
}

QUORUM_TEST(test_leader_that_builds_on_another_entry_than_the_committed_is_refused)
{
    follow();
    script_append(b, c, APPEND(2, 5, 2, 5, "2:x"));
    assert_keeps_its_entries();
}

QUORUM_TEST(test_snapshot_that_contradicts_a_committed_entry_is_refused)
{
    follow();
    script_install(b, c, SNAPSHOT(2, 4, 2, "vvv"));
    assert_keeps_its_entries();
}

/* Votes. */

/* With an election timeout that has passed. */
static void
follow_as_standby_until_silence(void)
{
    c->election_ms = 100;
    member_start(c);
    script_store(a, c, APPEND(1, 0, 0, 5, "1:v-s 1:x*4"));
    AWAIT(c->settled_index == 5 && member_view(c).leader == 0);
}

QUORUM_TEST(test_standby_votes_for_one_candidate_that_has_its_log_and_remembers)
{
    follow_as_standby_until_silence();
    assert_false(script_vote(b, c, BALLOT(2, 4, 1, false)).vote_granted);
    assert_true(script_vote(a, c, BALLOT(2, 6, 1, true)).vote_granted);
    assert_true(script_vote(a, c, BALLOT(2, 6, 1, false)).vote_granted);
    assert_string_equal(member_roles(c), "vs");

    script_restart(c);
    assert_false(script_vote(b, c, BALLOT(2, 9, 1, false)).vote_granted);
}

QUORUM_TEST(test_member_that_hears_a_leader_does_not_vote)
{
    follow();
    assert_false(script_vote(b, c, BALLOT(2, 9, 1, true)).vote_granted);
    assert_false(script_vote(b, c, BALLOT(2, 9, 1, false)).vote_granted);
    assert_int_equal(member_view(c).term, 1);
}

/* Any candidate's log would do for it, also one that lacks committed entries. */
QUORUM_TEST(test_empty_member_does_not_vote)
{
    member_start(c);
    assert_false(script_vote(b, c, BALLOT(2, 4, 1, true)).vote_granted);
    assert_false(script_vote(b, c, BALLOT(2, 4, 1, false)).vote_granted);
}

QUORUM_TEST(test_refused_pre_vote_tells_the_term)
{
    follow();
    script_store(a, c, APPEND(7, 5, 1, 5, NULL));
    script_restart(c);

    struct raft_request_vote_result vote = script_vote(b, c, BALLOT(2, 9, 1, true));

    assert_false(vote.vote_granted);
    assert_int_equal(vote.term, 7);
}

QUORUM_TEST(test_vote_that_cannot_be_written_is_not_sent)
{
    struct raft_message message;

    follow_as_standby_until_silence();

    for (int i = 0; i < 2; i++) {
        const char *path =
            member_file(c, i ? "metadata/metadata1" : "metadata/metadata2");

        assert_int_equal(unlink(path), 0);
        assert_int_equal(mkdir(path, 0700), 0);
    }

    script_canvass(a, c, BALLOT(2, 6, 1, false));
    script_flush();
    member_expect_failure(c, "cannot write the term");
    assert_false(script_poll(a, &message));
}

/* Leaders. */

/* a leads, and the standby b has stored all.  The index of that. */
static uint64_t
lead(uint32_t election_ms)
{
    a->election_ms = election_ms;
    b->scripted = true;
    member_lead(a);
    assert_int_equal(member_assign(a, b->id, KF_ROLE_STANDBY), KF_QUORUM_COMMITTED);

    uint64_t index = member_view(a).last_index;

    script_answer(b, a, 0, index);
    script_flush();
    AWAIT(member_view(a).members[1].match_index == index);

    return index;
}

/* As b, which lacks all that it is asked about.  False if the quorum fails instead. */
static bool
reject_until_snapshot(struct raft_install_snapshot *snapshot)
{
    for (struct raft_message message = {0}; !a->failed;) {
        AWAIT(script_poll(b, &message) || a->failed);

        if (message.type == RAFT_INSTALL_SNAPSHOT) {
            *snapshot = message.install_snapshot;
            return true;
        }

        if (!a->failed) {
            script_answer(b, a, message.append_entries.prev_log_index, 0);
        }
    }

    return false;
}

QUORUM_TEST(test_late_rejection_of_stored_entries_is_ignored)
{
    struct raft_message message;
    uint64_t            stored = lead(NEVER_MS);

    member_commit(a, 2, 5);
    script_answer(b, a, stored + 1, stored);
    script_answer(b, a, stored, 0);
    script_answer(b, a, 0, stored + 2);
    script_flush();
    AWAIT(member_view(a).members[1].match_index == stored + 2);

    while (script_poll(b, &message)) {
        assert_true(message.append_entries.prev_log_index >= stored
                    || message.append_entries.leader_commit <= stored);
    }
}

/* Until the leader has dropped entries that b lacks, and has given up waiting for it. */
static void
leave_behind(void)
{
    member_commit(a, 2, 3 * MIB);
    member_commit(a, 10, 5);
    AWAIT(member_find(a, "metadata/snapshot-*[0-9]") > 0);
    member_commit(a, 2, 3 * MIB);
    AWAIT(member_find(a, "metadata/snapshot-*[0-9]") > 1);
    AWAIT(member_view(a).members[1].heard_ago_ms > 2 * (int64_t) a->election_ms);
}

QUORUM_TEST(test_late_rejection_does_not_take_back_what_was_stored)
{
    struct raft_install_snapshot snapshot;
    uint64_t                     stored = lead(100);

    leave_behind();
    assert_true(reject_until_snapshot(&snapshot));
    assert_int_equal(member_view(a).members[1].match_index, stored);
}

/* a leads b in term 2, and has only a snapshot of term 1 for it. */
static void
lead_with_snapshot(void)
{
    member_lead(a);
    member_commit(a, 100, 5);
    assert_int_equal(member_assign(a, b->id, KF_ROLE_STANDBY), KF_QUORUM_COMMITTED);
    member_stop(a);

    b->scripted = true;
    member_lead(a);
}

QUORUM_TEST(test_sole_voter_with_a_standby_leads_in_a_new_term_after_a_restart)
{
    lead(NEVER_MS);

    uint64_t term = a->term;

    member_stop(a);
    member_lead(a);
    assert_int_equal(a->term, term + 1);
}

static _Atomic bool decoding_lacks_memory;

/* Only our own calls come here; libraft uses an inner name. */
int
raft_configuration_decode(const struct raft_buffer *buf, struct raft_configuration *into)
{
    __typeof__(raft_configuration_decode) *real = dlsym(RTLD_NEXT, __func__);

    return decoding_lacks_memory ? RAFT_NOMEM : real(buf, into);
}

QUORUM_TEST(test_sole_voter_that_cannot_tell_its_members_leads_in_a_new_term)
{
    lead(NEVER_MS);

    uint64_t term = a->term;

    member_stop(a);
    decoding_lacks_memory = true;
    member_lead(a);
    decoding_lacks_memory = false;
    assert_int_equal(a->term, term + 1);
}

QUORUM_TEST(test_snapshot_is_sent_with_its_own_term)
{
    struct raft_install_snapshot snapshot = {0};
    char                         later[256];

    lead_with_snapshot();

    /* A later snapshot is on disk before libraft has been told. */
    for (int i = 0; i < 2; i++) {
        snprintf(later, sizeof(later), "%s/metadata/snapshot-2-105-1%s", a->path,
                 i ? ".meta" : "");
        assert_int_equal(link(member_file(a, i ? "metadata/snapshot-1-*.meta"
                                               : "metadata/snapshot-1-*[0-9]"),
                              later),
                         0);
    }

    assert_true(reject_until_snapshot(&snapshot));
    assert_int_equal(snapshot.last_index, 105);
    assert_int_equal(snapshot.last_term, 2);
}

QUORUM_TEST(test_nothing_is_sent_in_the_place_of_a_snapshot_that_is_being_read)
{
    struct raft_install_snapshot snapshot = {0};

    lead_with_snapshot();
    quorum_hold_disks(true);

    for (int rejections = 0; rejections < 10; rejections++) {
        struct raft_message message;

        AWAIT(script_poll(b, &message));
        assert_int_equal(message.type, RAFT_APPEND_ENTRIES);
        script_answer(b, a, message.append_entries.prev_log_index, 0);
    }

    quorum_hold_disks(false);
    assert_true(reject_until_snapshot(&snapshot));
    assert_int_equal(snapshot.last_index, 64);
}

QUORUM_TEST(test_damaged_snapshot_is_not_sent)
{
    struct raft_install_snapshot snapshot;

    lead_with_snapshot();
    member_scribble(a, "metadata/snapshot-*[0-9]", 14);
    assert_false(reject_until_snapshot(&snapshot));
    member_expect_failure(a, "snapshot does not match its checksum");

    for (struct raft_message message; script_poll(b, &message);) {
        assert_int_not_equal(message.type, RAFT_INSTALL_SNAPSHOT);
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(
            test_change_of_members_amid_other_entries_is_committed_and_in_the_snapshot),
        QUORUM_CASE(test_truncated_change_falls_back_on_the_one_before_it),
        QUORUM_CASE(test_no_snapshot_is_taken_while_a_change_is_uncommitted),
        QUORUM_CASE(test_short_message_does_not_move_the_commit_index_back),
        QUORUM_CASE(test_old_leader_is_told_the_term_and_that_nothing_is_stored),
        QUORUM_CASE(
            test_entries_that_a_snapshot_holds_are_neither_rejected_nor_stored_again),
        QUORUM_CASE(test_leaders_snapshot_is_put_off_while_our_own_is_written),
        QUORUM_CASE(test_log_is_not_truncated_while_it_is_written),
        QUORUM_CASE(test_entries_do_not_pile_up_behind_a_slow_disk),
        QUORUM_CASE(test_entries_wait_for_a_snapshot_that_is_long_overdue),
        QUORUM_CASE(test_nothing_is_settled_before_the_leader_knows_what_is_committed),
        QUORUM_CASE(test_committed_entry_is_not_replaced),
        QUORUM_CASE(test_committed_entry_is_not_replaced_after_a_restart),
        QUORUM_CASE(
            test_leader_that_builds_on_another_entry_than_the_committed_is_refused),
        QUORUM_CASE(test_snapshot_that_contradicts_a_committed_entry_is_refused),
        QUORUM_CASE(test_standby_votes_for_one_candidate_that_has_its_log_and_remembers),
        QUORUM_CASE(test_member_that_hears_a_leader_does_not_vote),
        QUORUM_CASE(test_empty_member_does_not_vote),
        QUORUM_CASE(test_refused_pre_vote_tells_the_term),
        QUORUM_CASE(test_vote_that_cannot_be_written_is_not_sent),
        QUORUM_CASE(test_late_rejection_of_stored_entries_is_ignored),
        QUORUM_CASE(test_late_rejection_does_not_take_back_what_was_stored),
        QUORUM_CASE(test_sole_voter_with_a_standby_leads_in_a_new_term_after_a_restart),
        QUORUM_CASE(test_sole_voter_that_cannot_tell_its_members_leads_in_a_new_term),
        QUORUM_CASE(test_snapshot_is_sent_with_its_own_term),
        QUORUM_CASE(test_nothing_is_sent_in_the_place_of_a_snapshot_that_is_being_read),
        QUORUM_CASE(test_damaged_snapshot_is_not_sent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
