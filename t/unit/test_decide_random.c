/*
 * Random events against a model of what each replica has.  The rig also puts every
 * command and applies every entry twice.  KAFKA_DECIDE_SEEDS sets the number of runs.
 */

#include <stdio.h>
#include <stdlib.h>

#include "support/decide_rig.h"
#include "support/seeds.h"

#define NODES      5
#define PARTITIONS 3
#define STEPS      400

typedef struct {
    int64_t committed;
    int64_t has[NODES + 1];
    int32_t leader, leader_epoch, partition_epoch;
    char    shown[512];
} model_t;

static model_t  models[PARTITIONS];
static unsigned seed, first_seed;
static bool     unclean_allowed; /* in this step */
static bool     disks_fail;      /* a crash loses records, and a node may be wiped */
static unsigned elected_from_elr;

static int32_t
pick(int32_t count)
{
    return rand_r(&seed) % count;
}

/* A random choice of `among`, in a random order. */
static kf_int32_array_t
some_of(kf_int32_array_t among, int32_t *room)
{
    kf_int32_array_t chosen = {.items = room};
    int32_t          first = pick(among.count);

    for (int32_t i = 0; i < among.count; i++) {
        if (pick(3) > 0) {
            *KF_PUSH(chosen) = among.items[(first + i) % among.count];
        }
    }

    return chosen;
}

static void
require(bool holds, int32_t index, const char *rule)
{
    if (!holds) {
        fail_msg("seed %u: %s\nbefore: %s\nafter:  %s", first_seed, rule,
                 models[index].shown, decider_show("t", index));
    }
}

static void
check_form(int32_t index, const kf_partition_record_t *p)
{
    int32_t listed = 0, moving = 0;

    KF_EACH (id, p->replicas) {
        int lists = kf_ids_have(p->isr, *id) + kf_ids_have(p->elr, *id)
                    + kf_ids_have(p->last_known_elr, *id) + kf_ids_have(p->blank, *id);

        require(lists <= 1, index, "a replica is on one list at most");
        require(!kf_ids_have(p->isr, *id) || kf_image_is_unfenced(decider.image, *id),
                index, "no fenced node is in sync");
        listed += lists;
        moving += kf_ids_have(p->adding, *id) + kf_ids_have(p->removing, *id);
    }

    require(
        listed == p->isr.count + p->elr.count + p->last_known_elr.count + p->blank.count
            && moving == p->adding.count + p->removing.count,
        index, "lists name replicas, once each");
    require(p->isr.count == 0 ? p->leader == KF_NO_LEADER
                              : kf_ids_have(p->isr, p->leader),
            index, "an ISR has a leader");
    require(p->isr.count < kf_partition_min_isr(p)
                || p->elr.count + p->last_known_elr.count == 0,
            index, "nobody is eligible while the high watermark can move");
    require(kf_partition_min_isr(p) <= p->replicas.count - p->adding.count, index,
            "the old replicas can make up min_isr");

    KF_EACH (id, p->elr) {
        require(p->leader != KF_NO_LEADER || !kf_image_is_unfenced(decider.image, *id),
                index, "a replica that is eligible and running is elected");
    }
}

/* `could_be_safe`: before the step, a replica was in the ISR or the ELR and still is
 * sound. */
static void
check_records(int32_t index, const kf_partition_record_t *p, bool could_be_safe)
{
    model_t *m = &models[index];

    if (p->leader != KF_NO_LEADER && m->has[p->leader] < m->committed) {
        require(unclean_allowed || (disks_fail && !could_be_safe), index,
                "a leader has all that is committed");
        m->committed = m->has[p->leader];
    }

    for (int32_t node = 1; node <= NODES; node++) {
        if (!kf_ids_have(p->replicas, node)) {
            m->has[node] = 0;
        }

        require(m->has[node] >= m->committed
                    || !(kf_ids_have(p->isr, node) || kf_ids_have(p->elr, node)),
                index, "the ISR and the ELR have all that is committed");
    }
}

static void
check_epochs(int32_t index, const kf_partition_record_t *p)
{
    model_t    *m = &models[index];
    const char *shown = decider_show("t", index);

    require(p->leader_epoch >= m->leader_epoch + (p->leader != m->leader), index,
            "a new leader has a new epoch");
    require(p->partition_epoch >= m->partition_epoch + (strcmp(shown, m->shown) != 0),
            index, "a change has a new epoch");
    m->leader = p->leader;
    m->leader_epoch = p->leader_epoch;
    m->partition_epoch = p->partition_epoch;
    snprintf(m->shown, sizeof(m->shown), "%s", shown);
}

static void
commit_records(int32_t index)
{
    const kf_partition_record_t *p = decider_partition("t", index);

    if (p->isr.count >= kf_partition_min_isr(p)) {
        models[index].committed++;

        KF_EACH (id, p->isr) {
            models[index].has[*id] = models[index].committed;
        }
    }
}

static void
propose(int32_t index)
{
    const kf_partition_record_t *p = decider_partition("t", index);
    int32_t                      room[KF_MAX_REPLICAS];
    kf_int32_array_t             isr = some_of(p->replicas, room);

    KF_EACH (id, isr) {
        if (p->leader != KF_NO_LEADER && kf_image_is_unfenced(decider.image, *id)) {
            models[index].has[*id] = models[index].committed;
        }
    }

    decider_set_isr("t", index, isr);
}

static void
restart(int32_t node)
{
    decider_past_t past = (decider_past_t) pick(disks_fail ? 3 : 2);

    for (int32_t i = 0; disks_fail && past != AFTER_CLEAN_STOP && i < PARTITIONS; i++) {
        models[i].has[node] = past == AFTER_WIPE ? 0 : models[i].has[node] / 2;
    }

    decider_register(node, past);
}

/* Gives the node whose replicas no longer count as safe, or 0. */
static int32_t
happen(void)
{
    int32_t node = 1 + pick(NODES), index = pick(PARTITIONS), room[NODES];
    int32_t event = pick(40);

    unclean_allowed = event == 0;

    if (event == 0) {
        decider_elect("t", index, true);
    } else if (event == 1) {
        decider_unregister(node);
        return node;
    } else if (event < 7) {
        restart(node);
        return node;
    } else if (event < 9) {
        decider_kill(node);
    } else if (event < 10) {
        decider_stop(node);
    } else if (event < 16) {
        decider.nodes[node].running = true;
        decider_wait(1);
    } else if (event < 18) {
        decider_move("t", index, some_of(IDS(1, 2, 3, 4, 5), room));
    } else if (event < 19) {
        decider_move("t", index, CANCEL);
    } else if (event < 20) {
        decider_set(pick(2) ? "t" : NULL, "min.insync.replicas",
                    (const char *[]){NULL, "1", "2", "3"}[pick(4)]);
    } else if (event < 22) {
        decider_elect("t", index, false);
    } else if (event < 23) {
        kf_withdrawal_t it = {decider_id("t"), index, node,
                              decider_partition("t", index)->partition_epoch};

        decider_put((kf_command_t){.withdrawals = {.items = &it, .count = 1}});
    } else {
        propose(index);
    }

    return 0;
}

static unsigned
mask_of(kf_int32_array_t ids)
{
    unsigned mask = 0;

    KF_EACH (id, ids) {
        mask |= 1U << *id;
    }

    return mask;
}

static void
step(void)
{
    unsigned isr[PARTITIONS], elr[PARTITIONS];

    for (int32_t i = 0; i < PARTITIONS; i++) {
        commit_records(i);
        isr[i] = mask_of(decider_partition("t", i)->isr);
        elr[i] = mask_of(decider_partition("t", i)->elr);
    }

    unsigned doubtful = 1U << happen();

    for (int32_t i = 0; i < PARTITIONS; i++) {
        const kf_partition_record_t *p = decider_partition("t", i);

        elected_from_elr += p->leader != KF_NO_LEADER && (elr[i] & 1U << p->leader);
        check_form(i, p);
        check_records(i, p, ((isr[i] | elr[i]) & ~doubtful) != 0);
        check_epochs(i, p);
    }
}

static void
test_no_committed_record_is_lost_while_a_safe_replica_exists(void **state)
{
    unsigned runs = seed_setting("KAFKA_DECIDE_SEEDS", 200);

    for (first_seed = 0; first_seed < runs; first_seed++) {
        seed = first_seed;
        disks_fail = first_seed % 2;
        decider_set_up(state);
        decider_found(NODES);
        decider_create("t", PARTITIONS, (int16_t) (1 + pick(4)));

        for (int32_t i = 0; i < PARTITIONS; i++) {
            models[i] = (model_t){.leader = decider_partition("t", i)->leader};
            snprintf(models[i].shown, sizeof(models[i].shown), "%s",
                     decider_show("t", i));
        }

        for (int i = 0; i < STEPS; i++) {
            step();
        }

        decider_tear_down(state);
    }

    assert_true(elected_from_elr >= runs);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_committed_record_is_lost_while_a_safe_replica_exists),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
