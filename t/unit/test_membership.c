/* How the quorum's members follow the registered nodes. */

#include <setjmp.h>
#include <stdarg.h>

#include "controller/membership.h"

#include <cmocka.h>

#define UNUSED __attribute__((unused))

#define NOTHING 0
#define BEHIND  5000 /* ms since it had the whole log */

static kf_node_record_t    records[KF_QUORUM_MAX_MEMBERS];
static kf_image_t          image;
static kf_quorum_members_t quorum;

static kf_uuid_t
directory(int number)
{
    return (kf_uuid_t){{(uint8_t) number, 1}};
}

static uint64_t
id_of(int number)
{
    return number == NOTHING ? 0 : kf_raft_id(directory(number));
}

/* Node N has directory N until it is wiped. */
static void
enrol(int number)
{
    *KF_PUSH(image.nodes) =
        (kf_node_record_t){.node_id = number, .directory_id = directory(number)};
}

static kf_quorum_member_t *
admit(int number, kf_quorum_role_t role)
{
    quorum.members[quorum.count] = (kf_quorum_member_t){id_of(number), .role = role};

    return &quorum.members[quorum.count++];
}

static void
found(int count)
{
    image = (kf_image_t){.nodes.items = records};
    quorum = (kf_quorum_members_t){0};

    for (int number = 1; number <= count; number++) {
        enrol(number);
        admit(number, number <= KF_MAX_VOTERS ? KF_ROLE_VOTER : KF_ROLE_STANDBY);
    }
}

/* Checks the next step, and takes it as the quorum would. */
static void
expect(int number, kf_quorum_role_t role)
{
    kf_role_change_t step = kf_membership_step(&image, &quorum);

    assert_int_equal(step.raft_id, id_of(number));
    assert_int_equal(step.role, role);

    for (size_t i = 0; i < quorum.count; i++) {
        if (quorum.members[i].raft_id == step.raft_id) {
            quorum.members[i].role = role;

            if (role == KF_ROLE_NONE) {
                quorum.members[i] = quorum.members[--quorum.count];
            }

            return;
        }
    }

    if (number != NOTHING) {
        assert_true(quorum.count < KF_QUORUM_MAX_MEMBERS);
        admit(number, role);
    }
}

static void
test_no_directory_has_the_raft_id_zero(void **state UNUSED)
{
    assert_int_not_equal(kf_raft_id((kf_uuid_t){{0}}), 0);
    assert_int_not_equal(id_of(1), id_of(2));
}

static void
test_all_get_the_log_before_any_gets_a_vote(void **state UNUSED)
{
    found(1);
    expect(NOTHING, KF_ROLE_NONE);
    enrol(2);
    enrol(3);

    expect(2, KF_ROLE_STANDBY);
    expect(3, KF_ROLE_STANDBY);
    expect(2, KF_ROLE_VOTER);
    expect(3, KF_ROLE_VOTER);
    expect(NOTHING, KF_ROLE_NONE);
}

static void
test_standby_that_is_behind_or_stopping_gets_no_vote(void **state UNUSED)
{
    found(1);

    for (int number = 2; number <= 5; number++) {
        enrol(number);
        admit(number, KF_ROLE_STANDBY);
    }

    quorum.members[1].caught_up_ago_ms = -1;
    quorum.members[2].caught_up_ago_ms = BEHIND;
    records[3].stopping = true;

    expect(5, KF_ROLE_VOTER);
    expect(NOTHING, KF_ROLE_NONE);
}

static void
test_sixth_node_votes_only_once_a_voter_is_unregistered(void **state UNUSED)
{
    found(5);
    enrol(6);
    expect(6, KF_ROLE_STANDBY);

    records[1].fenced = true;
    expect(NOTHING, KF_ROLE_NONE);

    records[1] = records[--image.nodes.count];
    expect(2, KF_ROLE_NONE);
    expect(6, KF_ROLE_VOTER);
    expect(NOTHING, KF_ROLE_NONE);
}

static void
test_wiped_node_votes_only_once_its_old_self_is_gone(void **state UNUSED)
{
    found(3);
    records[1].directory_id = directory(102);

    assert_null(kf_member_node(&image, id_of(2)));
    assert_int_equal(kf_member_node(&image, id_of(102))->node_id, 2);

    expect(102, KF_ROLE_STANDBY);
    expect(2, KF_ROLE_NONE);
    expect(102, KF_ROLE_VOTER);
    expect(NOTHING, KF_ROLE_NONE);
}

static void
test_wiped_node_rejoins_the_largest_cluster(void **state UNUSED)
{
    found(KF_QUORUM_MAX_MEMBERS);
    records[9].directory_id = directory(110);

    expect(10, KF_ROLE_NONE);
    expect(110, KF_ROLE_STANDBY);
    expect(NOTHING, KF_ROLE_NONE);
}

static void
test_half_added_member_is_completed_or_removed(void **state UNUSED)
{
    found(5);
    enrol(6);
    admit(6, KF_ROLE_NONE);
    admit(7, KF_ROLE_NONE);

    expect(6, KF_ROLE_STANDBY);
    expect(7, KF_ROLE_NONE);
    expect(NOTHING, KF_ROLE_NONE);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_directory_has_the_raft_id_zero),
        cmocka_unit_test(test_all_get_the_log_before_any_gets_a_vote),
        cmocka_unit_test(test_standby_that_is_behind_or_stopping_gets_no_vote),
        cmocka_unit_test(test_sixth_node_votes_only_once_a_voter_is_unregistered),
        cmocka_unit_test(test_wiped_node_votes_only_once_its_old_self_is_gone),
        cmocka_unit_test(test_wiped_node_rejoins_the_largest_cluster),
        cmocka_unit_test(test_half_added_member_is_completed_or_removed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
