/* The transaction coordinator's machine.  Most tests run under each protocol. */

#include "support/producer_rig.h"

#include "peer/card.h"

#define ID "writer"

static bool bumps;

static producer_t
begun(int16_t epoch)
{
    producer_t p = producer_new(ID, bumps);

    producer_age(&p, epoch);
    assert_int_equal(producer_add(&p, 2), KF_NONE);

    return p;
}

static void
test_commit_orders_markers_for_its_partitions(void **state)
{
    (void) state;

    producer_t p = begun(7);

    assert_int_equal(producer_add(&p, 0), KF_NONE);
    assert_null(order_take().id.data);
    assert_int_equal(producer_end(&p, true), KF_NONE);

    order_t order = order_carry_out();

    assert_int_equal(order.partitions, 1 << 0 | 1 << 2);
    assert_true(order.marker.commit);
    assert_int_equal(order.marker.bumped, bumps);
    assert_int_equal(order.marker.producer_epoch, 7 + bumps);
    assert_int_equal(p.epoch, 7 + bumps);
    assert_int_equal(producer_value(ID)->state, KF_TXN_COMPLETE_COMMIT);
}

static void
test_repeated_end_is_confirmed_and_never_reversed(void **state)
{
    (void) state;

    const producer_t before = begun(7);

    for (int round = 0; round < 4; round++) {
        producer_t p = before, contrary = before;

        assert_int_equal(producer_end(&p, true), KF_NONE);
        assert_int_equal(p.epoch, 7 + bumps);
        assert_int_equal(producer_end(&contrary, false), KF_INVALID_TXN_STATE);

        if (round == 1) {
            order_carry_out();
        } else {
            coord_reload(COORD_COMPACTED);
        }
    }

    assert_null(order_take().id.data);
}

static void
test_next_transaction_waits_for_the_markers(void **state)
{
    (void) state;

    producer_t p = begun(0);

    assert_int_equal(producer_end(&p, true), KF_NONE);

    const coord_call_t *impatient = producer_send_add(&p, 1);

    assert_null(impatient->out);
    coord_advance(PRODUCER_PARK_MS);
    assert_int_equal(producer_hear(&p, impatient), KF_CONCURRENT_TRANSACTIONS);
    assert_int_equal(order_carry_out().partitions, 1 << 2);

    assert_int_equal(producer_add(&p, 1), KF_NONE);
    assert_int_equal(producer_end(&p, false), KF_NONE);

    const coord_call_t *parked = producer_send_add(&p, 3);

    assert_int_equal(order_carry_out().partitions, 1 << 1);
    assert_int_equal(producer_hear(&p, parked), KF_NONE);
}

static void
test_unload_answers_what_is_parked(void **state)
{
    (void) state;

    producer_t p = begun(0);

    assert_int_equal(producer_end(&p, true), KF_NONE);

    const coord_call_t *parked = producer_send_add(&p, 1);
    order_t             order = order_take();

    coord_reload(COORD_WHOLE);
    assert_int_equal(producer_hear(&p, parked), KF_NOT_COORDINATOR);
    assert_false(order_stands(order));
    assert_true(order_carry_out().marker.commit);
}

static void
test_timeout_aborts_and_counts_across_a_reload(void **state)
{
    (void) state;

    producer_t p = begun(7);

    coord_advance(PRODUCER_TIMEOUT_MS - 100);
    coord_reload(COORD_COMPACTED);
    assert_null(order_take().id.data);
    coord_advance(100);

    order_t order = order_carry_out();

    assert_false(order.marker.commit);
    assert_int_equal(order.marker.producer_epoch, 8);
    assert_int_equal(producer_end(&p, true), KF_PRODUCER_FENCED);
    assert_int_equal(producer_add(&p, 0), KF_PRODUCER_FENCED);
    assert_int_equal(producer_init(&p), KF_NONE);
    assert_int_equal(p.epoch, 8);
}

static void
test_fenced_producer_cannot_return_while_its_successor_backs_off(void **state)
{
    (void) state;

    producer_t          zombie = begun(7), heir = producer_unborn(ID, bumps);
    const coord_call_t *call = producer_send_init(&heir);

    coord_advance(PRODUCER_PARK_MS);
    assert_int_equal(producer_hear(&heir, call), KF_CONCURRENT_TRANSACTIONS);
    assert_false(order_carry_out().marker.commit);

    assert_int_equal(producer_end(&zombie, false), KF_PRODUCER_FENCED);
    assert_int_equal(producer_init(&zombie), KF_PRODUCER_FENCED);
    assert_int_equal(producer_init(&heir), KF_NONE);
}

static void
test_zombie_is_not_told_its_successors_commit(void **state)
{
    (void) state;

    producer_t zombie = producer_new(ID, true), heir = producer_new(ID, bumps);

    assert_int_equal(producer_add(&heir, 0), KF_NONE);
    assert_int_equal(producer_end(&heir, true), KF_NONE);
    assert_int_equal(producer_end(&zombie, true), KF_PRODUCER_FENCED);
}

static void
test_markers_in_doubt_are_outranked_by_the_next(void **state)
{
    (void) state;

    producer_t p = begun(0);

    assert_int_equal(producer_end(&p, true), KF_NONE);

    order_t order = order_take();

    assert_int_equal(order.marker.coordinator_epoch, 0);
    coord_take_effects(kf_txn_order_in_doubt(coord.c, order.id));
    assert_int_equal(order_stands(order), bumps);
    assert_int_equal(order_take().marker.coordinator_epoch, bumps ? 0 : 1);

    coord_reload(COORD_COMPACTED);
    assert_int_equal(order_carry_out().marker.coordinator_epoch, bumps ? 0 : 2);

    /* Partitions would refuse a lower one from the same producer id. */
    p = producer_new(ID, bumps);
    assert_int_equal(producer_add(&p, 2), KF_NONE);
    assert_int_equal(producer_end(&p, true), KF_NONE);
    assert_int_equal(order_carry_out().marker.coordinator_epoch, bumps ? 0 : 2);
}

static void
test_partition_that_the_image_lacks_is_not_confirmed_yet(void **state)
{
    (void) state;

    producer_t          p = producer_new(ID, bumps);
    kf_txn_partition_t  offsets = {kf_str(KF_OFFSETS_TOPIC), 0};
    kf_enlist_request_t in = {
        kf_str(ID), p.id, p.epoch, bumps, {.items = &offsets, .count = 1}};

    coord_set("offsets.topic.num.partitions", "1");

    if (!bumps) {
        coord_ask(KF_API_AddOffsetsToTxn, 3,
                  &(kf_add_offsets_to_txn_request_t){kf_str(ID), p.id, p.epoch,
                                                     kf_str(COORD_GROUP)});
    }

    const kf_enlist_response_t *out = coord_ask((kf_api_key_t) KF_API_Enlist, 0, &in);

    assert_int_equal(out->error_code, KF_COORDINATOR_LOAD_IN_PROGRESS);

    coord_create(offsets.topic, 1);
    out = coord_ask((kf_api_key_t) KF_API_Enlist, 0, &in);
    assert_int_equal(out->error_code, KF_NONE);
    assert_int_equal(out->missing.count, 0);
}

static void
test_idle_id_expires_although_reloads_come_first(void **state)
{
    (void) state;

    coord_set("transactional.id.expiration.ms", "1000");
    producer_new("idle", bumps);
    begun(0);
    coord_advance(1000);
    assert_non_null(producer_value("idle"));

    /* As for any partition but the first that a duty loads. */
    coord_take_effects(kf_coordinator_resume(coord.c, 0));
    coord_advance(1);
    assert_null(producer_value("idle"));
    assert_non_null(producer_value(ID));
}

static void
expect_rotated(producer_t *p, producer_t old)
{
    assert_int_not_equal(p->id, old.id);
    assert_int_equal(p->epoch, 0);
    assert_int_equal(producer_add(p, 1), KF_NONE);

    /* Late requests under the old id leave the new transaction alone. */
    assert_int_equal(producer_add(&old, 0), KF_INVALID_PRODUCER_ID_MAPPING);
    assert_int_not_equal(producer_end(&old, false), KF_NONE);
    assert_int_equal(producer_init(&old), KF_PRODUCER_FENCED);

    int64_t id = p->id;

    assert_int_equal(producer_end(p, true), KF_NONE);

    order_t order = order_carry_out();

    assert_int_equal(order.marker.producer_id, id);
    assert_int_equal(order.partitions, 1 << 1);
}

static void
test_renewal_at_the_last_epoch_gives_a_new_id(void **state)
{
    (void) state;

    producer_t          old = begun(KF_LAST_EPOCH), p = old, again = old;
    const coord_call_t *call = producer_send_init(&p);
    order_t             order = order_carry_out();

    assert_int_equal(order.marker.producer_id, old.id);
    assert_int_equal(order.marker.producer_epoch, INT16_MAX);
    assert_int_equal(producer_hear(&p, call), KF_NONE);

    coord_reload(COORD_COMPACTED);
    assert_int_equal(producer_init(&again), KF_NONE);
    assert_int_equal(again.id, p.id);
    expect_rotated(&again, old);
}

static void
test_successor_at_the_last_epoch_gets_a_new_id(void **state)
{
    (void) state;

    producer_t old = producer_new(ID, bumps);

    producer_age(&old, KF_LAST_EPOCH);

    producer_t heir = producer_new(ID, bumps);

    assert_int_equal(producer_init(&old), KF_PRODUCER_FENCED);
    expect_rotated(&heir, old);
}

static void
test_timeout_at_the_last_epoch_leaves_a_way_on(void **state)
{
    (void) state;

    producer_t old = begun(KF_LAST_EPOCH), p = old;

    coord_advance(PRODUCER_TIMEOUT_MS);

    const coord_call_t *call =
        bumps ? producer_send_end(&p, false) : producer_send_init(&p);

    assert_int_equal(order_carry_out().marker.producer_epoch, INT16_MAX);
    assert_int_equal(producer_hear(&p, call), KF_NONE);
    expect_rotated(&p, old);
}

static void
test_commit_at_the_last_epoch(void **state)
{
    (void) state;

    producer_t old = begun(KF_LAST_EPOCH), p = old;

    assert_int_equal(producer_end(&p, true), KF_NONE);

    for (int round = 0; round < 2; round++) {
        producer_t again = old;

        coord_reload(COORD_COMPACTED);
        assert_int_equal(producer_end(&again, true), KF_NONE);
        assert_int_equal(again.id, p.id);
        assert_int_equal(again.epoch, p.epoch);

        if (round == 0) {
            kf_marker_t marker = order_carry_out().marker;

            assert_int_equal(marker.producer_id, old.id);
            assert_int_equal(marker.producer_epoch, KF_LAST_EPOCH + bumps);
        }
    }

    if (!bumps) {
        assert_int_equal(p.epoch, KF_LAST_EPOCH);
        assert_int_equal(producer_init(&p), KF_NONE);
    }

    expect_rotated(&p, old);
}

static void
test_new_id_may_be_renewed_before_the_markers_are_written(void **state)
{
    (void) state;

    producer_t p = begun(KF_LAST_EPOCH);

    assert_int_equal(producer_end(&p, true), KF_NONE);

    const coord_call_t *call = producer_send_init(&p);

    order_carry_out();
    assert_int_equal(producer_hear(&p, call), KF_NONE);
    assert_int_equal(p.epoch, bumps ? 1 : 0);
}

static int
stop(void **state)
{
    producer_expect_replay();

    return coord_stop(state);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, producer_start, stop)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_commit_orders_markers_for_its_partitions),
        TEST(test_repeated_end_is_confirmed_and_never_reversed),
        TEST(test_next_transaction_waits_for_the_markers),
        TEST(test_unload_answers_what_is_parked),
        TEST(test_timeout_aborts_and_counts_across_a_reload),
        TEST(test_fenced_producer_cannot_return_while_its_successor_backs_off),
        TEST(test_zombie_is_not_told_its_successors_commit),
        TEST(test_markers_in_doubt_are_outranked_by_the_next),
        TEST(test_partition_that_the_image_lacks_is_not_confirmed_yet),
        TEST(test_idle_id_expires_although_reloads_come_first),
        TEST(test_renewal_at_the_last_epoch_gives_a_new_id),
        TEST(test_successor_at_the_last_epoch_gets_a_new_id),
        TEST(test_timeout_at_the_last_epoch_leaves_a_way_on),
        TEST(test_commit_at_the_last_epoch),
        TEST(test_new_id_may_be_renewed_before_the_markers_are_written),
    };

    int failures = cmocka_run_group_tests_name("classic", tests, NULL, NULL);

    bumps = true;

    return failures + cmocka_run_group_tests_name("KIP-890", tests, NULL, NULL);
}
