/*
 * Random faults under a steady stream of proposals.  The rig checks at each entry that
 * all members agree, and the test at the end that every commit is still there.
 *
 * A run is several lives of a child that holds all the members, and is killed at a random
 * moment.  A seed fixes the faults, but not the threads' timing.  KAFKA_QUORUM_SEEDS
 * asks for more runs, and KAFKA_QUORUM_FIRST_SEED for others.
 */

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "support/quorum_rig.h"
#include "support/seeds.h"

#define NODES       4 /* three voters and a standby, or four voters */
#define ELECTION_MS 50
#define LIVES       3
#define FAULTS      10 /* in a life */

/* What outlasts a child. */
typedef struct {
    uint64_t serial;
    uint64_t acknowledged; /* the highest count of a state that was */
} record_t;

static record_t *record;
static unsigned  seed;
static size_t    voters; /* wanted, among the first members */

/* Of each leader: the state after its proposal, or zeros for a change of members. */
static quorum_state_t proposed[NODES];
static bool           waiting[NODES];

static unsigned
pick(unsigned choices)
{
    return (unsigned) rand_r(&seed) % choices;
}

static void
acknowledge(quorum_state_t state)
{
    assert_true(quorum_was_reached(state));
    record->acknowledged = MAX(record->acknowledged, state.count);
}

static kf_quorum_role_t
wanted_role(uint64_t id)
{
    size_t position = (id - 1) % MEMBERS;

    return members[position].id != id ? KF_ROLE_NONE
           : position < voters        ? KF_ROLE_VOTER
                                      : KF_ROLE_STANDBY;
}

/* As the controller does: the next change of members, or id 0. */
static kf_quorum_member_t
next_change(member_t *leader)
{
    kf_quorum_members_t view = member_view(leader);
    kf_quorum_member_t  change = {0};
    bool                listed[NODES] = {false};

    for (size_t i = 0; i < view.count; i++) {
        kf_quorum_member_t member = view.members[i];
        kf_quorum_role_t   role = wanted_role(member.raft_id);

        listed[(member.raft_id - 1) % MEMBERS] |= role != KF_ROLE_NONE;

        /* A dead voter would count against the majority that a promotion needs. */
        if (role == KF_ROLE_NONE) {
            return (kf_quorum_member_t){.raft_id = member.raft_id, .role = role};
        }

        if (role != member.role) {
            change = (kf_quorum_member_t){.raft_id = member.raft_id, .role = role};
        }
    }

    for (size_t i = 0; i < NODES; i++) {
        if (!listed[i]) {
            return (kf_quorum_member_t){.raft_id = members[i].id,
                                        .role = KF_ROLE_STANDBY};
        }
    }

    return change;
}

static void
work(size_t i)
{
    member_t *member = &members[i];

    if (member->quorum == NULL) {
        return;
    }

    if (member->failed) {
        fail_msg("member %d: %s", (int) member->id, member->message);
    }

    while (member->event_count > 0) {
        kf_quorum_event_type_t type = member_next_event(member).type;

        if (type == KF_QUORUM_COMMITTED && proposed[i].count != 0) {
            acknowledge(proposed[i]);
        }

        waiting[i] &= type != KF_QUORUM_COMMITTED && type != KF_QUORUM_PROPOSAL_FAILED;
    }

    if (!member->leading || waiting[i]) {
        return;
    }

    kf_quorum_member_t change = next_change(member);
    quorum_decision_t  decision = {member->state, ++record->serial};

    if (change.raft_id != 0 && decision.serial % 4 == 0) {
        proposed[i] = (quorum_state_t){0};
        waiting[i] = kf_quorum_assign(member->quorum, change.raft_id, change.role);
    } else {
        proposed[i] = decision.state;
        quorum_absorb(&proposed[i], (uint8_t *) &decision, sizeof(decision));
        waiting[i] = kf_quorum_propose(member->quorum, &decision, sizeof(decision));
    }
}

static void
work_all(void)
{
    for (size_t i = 0; i < NODES; i++) {
        work(i);
    }
}

static void
work_for(int64_t duration_ms)
{
    for (int64_t end_ms = quorum_now_ms() + duration_ms; quorum_now_ms() < end_ms;) {
        quorum_step();
        work_all();
    }
}

static void
heal(void)
{
    for (size_t i = 0; i < NODES; i++) {
        wire_set_all(&members[i], WIRE_OPEN);

        if (members[i].quorum == NULL) {
            member_start(&members[i]);
            waiting[i] = false;
        }
    }
}

static void
stop(member_t *member)
{
    if (member->quorum != NULL) {
        member_stop(member);
    }
}

/* The leader half of the time. */
static member_t *
pick_victim(void)
{
    member_t *victim = &members[pick(NODES)];
    bool      leader = pick(2);

    for (size_t i = 0; leader && i < NODES; i++) {
        victim = members[i].leading ? &members[i] : victim;
    }

    return victim;
}

static void
cause_fault(void)
{
    member_t *victim = pick_victim(), *other = &members[pick(NODES)];

    switch (pick(10)) {
    case 0:
        wire_set(victim, other, pick(2) ? WIRE_CUT : WIRE_STALLED);
        break;
    case 1:
        wire_set_all(victim, WIRE_CUT);
        break;
    case 2:
        wire_set_all(victim, WIRE_STALLED);
        break;
    case 3:
        wire_cut_after(victim, other, 1 + pick(500));
        break;
    case 4: /* as the others see it, a crash */
        wire_set_all(victim, WIRE_CUT);
        stop(victim);
        break;
    case 5:
        stop(victim);
        heal();
        break;
    case 6:
        quorum_hold_disks(true);
        work_for(pick(2 * ELECTION_MS));
        quorum_hold_disks(false);
        break;
    case 7:
        voters = voters == NODES ? NODES - 1 : NODES;
        heal();
        break;
    default:
        heal();
    }
}

/* Whether a leader has the wanted members, and has committed since `count`. */
static bool
is_mended(uint64_t count)
{
    work_all();

    for (member_t *member = members; member < members + NODES; member++) {
        if (member->leading && record->acknowledged > count
            && next_change(member).raft_id == 0) {
            return true;
        }
    }

    return false;
}

/* Until each member has checked a new state against the ledger. */
static bool
have_settled(uint64_t index)
{
    bool all = true;

    work_all();

    for (member_t *member = members; member < members + NODES; member++) {
        all &= member->settled_index >= index;
    }

    return all;
}

static void
recover(void)
{
    uint64_t count = record->acknowledged, index = 0;

    voters = NODES - 1;
    heal();
    AWAIT(is_mended(count));

    /* One more, so that the last change of members is committed. */
    count = record->acknowledged;
    AWAIT(is_mended(count));

    for (member_t *member = members; member < members + NODES; member++) {
        index = MAX(index, member->settled_index);
    }

    AWAIT(have_settled(index));
}

static void
live(int faults)
{
    pid_t pid = quorum_spawn();

    if (pid == 0) {
        recover();

        while (faults-- > 0) {
            cause_fault();
            work_for(pick(3 * ELECTION_MS));
        }

        kill(getpid(), SIGKILL);
    }

    quorum_assert_child_ends(pid, SIGKILL);
}

static void
run(unsigned number)
{
    unsigned lives_seed = number;

    *record = (record_t){0};
    cluster_set_election_ms(ELECTION_MS);

    for (int life = 0; life < LIVES; life++) {
        seed = (unsigned) rand_r(&lives_seed);
        live(FAULTS);
        members[0].may_found = false;

        /* One disk at a time, since each life begins by mending the cluster. */
        if (pick(2) || life == 0) {
            member_wipe(&members[pick(NODES)]);
        }
    }

    live(0);
    assert_true(record->acknowledged > LIVES);
}

QUORUM_TEST(test_members_agree_and_keep_every_commit_through_random_faults)
{
    unsigned first = seed_setting("KAFKA_QUORUM_FIRST_SEED", 0);

    record = mmap(NULL, sizeof(*record), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(record != MAP_FAILED);

    for (unsigned i = 0; i < seed_setting("KAFKA_QUORUM_SEEDS", 1); i++) {
        run(first + i);
        print_message("seed %u: %u entries\n", first + i,
                      (unsigned) record->acknowledged);
        assert_int_equal(quorum_tear_down(NULL), 0);
        quorum_set_up(NULL);
    }

    munmap(record, sizeof(*record));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_members_agree_and_keep_every_commit_through_random_faults),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
