/* Seeded properties of the uniform and range assignors. */

#include "support/group_rig.h"

#include "group/assign.h"

#define SEEDS 1500

static void *
room(size_t count, size_t size)
{
    return kf_scratch(coord.c, count, size);
}

/* Members take the subscriptions in turns.  The first one has every topic. */
static kf_assign_task_t
new_task(int32_t members, int32_t subscriptions, int32_t topics, int32_t min_partitions,
         int32_t max_partitions)
{
    kf_assign_task_t task = {.topic_count = topics,
                             .starts = room(topics + 1, sizeof(int32_t)),
                             .subscriptions.items =
                                 room(subscriptions, sizeof(kf_int32_array_t)),
                             .members.items = room(members + 1, sizeof(int32_t))};

    for (int32_t i = 0; i < topics; i++) {
        task.starts[i + 1] =
            task.starts[i] + min_partitions
            + (int32_t) coord_random(max_partitions - min_partitions + 1);
    }

    for (int32_t i = 0; i < MIN(subscriptions, members); i++) {
        kf_int32_array_t *list = KF_PUSH(task.subscriptions);

        list->items = room(topics, sizeof(int32_t));

        for (int32_t topic = 0; topic < topics; topic++) {
            if (i == 0 || coord_random(2)) {
                *KF_PUSH(*list) = topic;
            }
        }
    }

    for (int32_t i = 0; i < members; i++) {
        *KF_PUSH(task.members) = i % subscriptions;
    }

    task.owners = room(task.starts[topics], sizeof(int32_t));

    /* Any earlier assignment: uneven, with gaps, and to members that do not subscribe. */
    for (int32_t i = 0, few = 1 + (int32_t) coord_random(members);
         i < task.starts[topics]; i++) {
        task.owners[i] = (int32_t) coord_random(few + 1) - 1;
    }

    return task;
}

static kf_assign_task_t
random_task(int32_t subscriptions)
{
    int32_t members = 1 + (int32_t) coord_random(12);

    return new_task(members, subscriptions, 1 + (int32_t) coord_random(8), 1, 20);
}

static int32_t
partition_count(const kf_assign_task_t *task)
{
    return task->starts[task->topic_count];
}

static int32_t *
loads(const kf_assign_task_t *task)
{
    int32_t *load = room(task->members.count, sizeof(*load));

    for (int32_t i = 0; i < partition_count(task); i++) {
        if (task->owners[i] != KF_NOBODY) {
            load[task->owners[i]]++;
        }
    }

    return load;
}

static bool
subscribes(const kf_assign_task_t *task, int32_t member, int32_t topic)
{
    KF_EACH (own, task->subscriptions.items[task->members.items[member]]) {
        if (*own == topic) {
            return true;
        }
    }

    return false;
}

/* Runs it, and gives how many partitions it took from an owner. */
static int32_t
run(void (*assign)(kf_coordinator_t *, kf_assign_task_t *), kf_assign_task_t *task)
{
    size_t   size = partition_count(task) * sizeof(int32_t);
    int32_t *before = memcpy(room(1, size), task->owners, size);
    int32_t  moves = 0;

    assign(coord.c, task);

    for (int32_t topic = 0; topic < task->topic_count; topic++) {
        for (int32_t i = task->starts[topic]; i < task->starts[topic + 1]; i++) {
            assert_in_range(task->owners[i], 0, task->members.count - 1);
            assert_true(subscribes(task, task->owners[i], topic));
            moves += before[i] != KF_NOBODY && before[i] != task->owners[i];
        }
    }

    return moves;
}

static void
expect_balance(const kf_assign_task_t *task)
{
    const int32_t *load = loads(task);

    for (int32_t topic = 0; topic < task->topic_count; topic++) {
        int32_t most = 0;

        for (int32_t i = task->starts[topic]; i < task->starts[topic + 1]; i++) {
            most = MAX(most, load[task->owners[i]]);
        }

        for (int32_t member = 0; member < task->members.count; member++) {
            assert_true(load[member] >= most - 1 || !subscribes(task, member, topic));
        }
    }
}

/* The fewest partitions that must change hands, when all subscribe alike. */
static int32_t
fewest_moves(const kf_assign_task_t *task)
{
    const int32_t *load = loads(task);
    int32_t        share = partition_count(task) / task->members.count;
    int32_t        surplus = 0, above = 0;

    for (int32_t member = 0; member < task->members.count; member++) {
        surplus += MAX(0, load[member] - share);
        above += load[member] > share;
    }

    return surplus - MIN(above, partition_count(task) % task->members.count);
}

static void
test_uniform_evens_out_equal_subscriptions_with_the_fewest_moves(void **state)
{
    (void) state;

    for (int seed = 0; seed < SEEDS; seed++) {
        kf_assign_task_t task = random_task(1);
        int32_t          fewest = fewest_moves(&task);

        assert_int_equal(run(kf_assign_uniform, &task), fewest);
        expect_balance(&task);
        kf_coordinator_rest(coord.c);
    }
}

static void
test_uniform_balances_unequal_subscriptions_and_then_moves_nothing(void **state)
{
    (void) state;

    for (int seed = 0; seed < SEEDS; seed++) {
        kf_assign_task_t task = random_task(2 + seed % 6);

        run(kf_assign_uniform, &task);
        expect_balance(&task);
        assert_int_equal(run(kf_assign_uniform, &task), 0);
        kf_coordinator_rest(coord.c);
    }
}

static void
test_uniform_balances_a_large_group_within_its_steps(void **state)
{
    (void) state;

    for (int32_t subscriptions = 1; subscriptions <= 1000; subscriptions *= 10) {
        kf_assign_task_t task = new_task(1000, subscriptions, 100, 100, 100);

        run(kf_assign_uniform, &task);
        expect_balance(&task);

        *KF_PUSH(task.members) = 0;
        assert_in_range(run(kf_assign_uniform, &task), 9, 20);
        expect_balance(&task);
    }
}

static void
test_range_gives_each_subscriber_one_even_run_in_order(void **state)
{
    (void) state;

    for (int seed = 0; seed < SEEDS; seed++) {
        kf_assign_task_t task = random_task(1 + seed % 4);

        run(kf_assign_range, &task);

        for (int32_t topic = 0; topic < task.topic_count; topic++) {
            int32_t next = task.starts[topic], first = -1, previous = INT32_MAX;

            for (int32_t member = 0; member < task.members.count; member++) {
                int32_t start = next;

                while (next < task.starts[topic + 1] && task.owners[next] == member) {
                    next++;
                }

                if (subscribes(&task, member, topic)) {
                    first = first < 0 ? next - start : first;
                    assert_in_range(next - start, first - 1, MIN(first, previous));
                    previous = next - start;
                }
            }

            assert_int_equal(next, task.starts[topic + 1]);
        }

        kf_coordinator_rest(coord.c);
    }
}

static void
test_range_keeps_like_numbered_partitions_together(void **state)
{
    kf_assign_task_t task = new_task(5, 1, 3, 13, 13);

    (void) state;
    run(kf_assign_range, &task);

    assert_memory_equal(task.owners, task.owners + 13, 13 * sizeof(int32_t));
    assert_memory_equal(task.owners, task.owners + 26, 13 * sizeof(int32_t));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, coord_start, coord_stop)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_uniform_evens_out_equal_subscriptions_with_the_fewest_moves),
        TEST(test_uniform_balances_unequal_subscriptions_and_then_moves_nothing),
        TEST(test_uniform_balances_a_large_group_within_its_steps),
        TEST(test_range_gives_each_subscriber_one_even_run_in_order),
        TEST(test_range_keeps_like_numbered_partitions_together),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
