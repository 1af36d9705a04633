/* The proxy's addresses: patterns both ways, the table of nodes, and starring in text. */

#include <stdio.h>

#include "proxy/nodes.c" /* NOLINT(bugprone-suspicious-include): to tear its table */
#include "proxy/rewrite.h"
#include "support/log_rig.h"
#include "support/messages.h"

#define NODE(id, host, port)                                                             \
    {                                                                                    \
        id, kf_str(host), port, KF_NULL_STR                                              \
    }
#define LEARN(nodes, ...)                                                                \
    kf_nodes_learn(nodes, (kf_node_endpoint_array_t){                                    \
                              .items = (kf_node_endpoint_t[]){__VA_ARGS__},              \
                              .count = KF_COUNT(((kf_node_endpoint_t[]){__VA_ARGS__}))})

static kf_nodes_t *one, other; /* two workers */
static int         reports;

void
kf_report(kf_level_t level, const char *format, ...)
{
    (void) level;
    (void) format;
    reports++;
}

static void
start_other_worker(void)
{
    memset(&other, 0, sizeof(other));
    other.shared = one->shared;
}

static int
set_up(void **state)
{
    (void) state;
    reports = 0;
    one = kf_nodes_create();
    start_other_worker();

    return 0;
}

static int
tear_down(void **state)
{
    (void) state;
    kf_nodes_destroy(one);

    return 0;
}

static void
check_node(kf_nodes_t *nodes, int32_t id, kf_standing_t standing, const char *host)
{
    kf_address_t address = {0};

    assert_int_equal(kf_nodes_find(nodes, id, &address), standing);
    assert_string_equal(address.host, host);
}

TEST(test_nodes_come_move_and_go_for_every_worker)
{
    LEARN(one, NODE(1001, "c", 9092), NODE(0, "a", 9092), NODE(2, "b", 9092));
    check_node(&other, 1001, KF_NODE_LISTED, "c");
    check_node(&other, 1, KF_NODE_UNKNOWN, "");

    LEARN(&other, NODE(2, "moved", 9092), NODE(0, "a", 9092));
    check_node(one, 2, KF_NODE_LISTED, "moved");
    check_node(one, 1001, KF_NODE_GONE, "c");
    assert_int_equal(kf_nodes_listed(one), 2);

    LEARN(one, NODE(1001, "back", 9092));
    check_node(&other, 1001, KF_NODE_LISTED, "back");
}

TEST(test_the_same_nodes_in_another_order_are_a_lesson_and_no_change)
{
    LEARN(one, NODE(1, "a", 1), NODE(2, "b", 1));
    LEARN(&other, NODE(2, "b", 1), NODE(1, "a", 1));
    assert_int_equal(kf_nodes_lessons(one), 2);
    assert_int_equal(kf_nodes_changes(one), 1);

    LEARN(one, NODE(2, "b", 2), NODE(1, "a", 1));
    assert_int_equal(kf_nodes_changes(one), 2);
}

TEST(test_what_cannot_be_dialled_teaches_nothing)
{
    char long_host[KF_MAX_HOST_LEN + 2] = "";

    memset(long_host, 'x', KF_MAX_HOST_LEN + 1);
    LEARN(one, NODE(1, "a", 1));
    LEARN(one, NODE(-1, "b", 1), NODE(2, "", 1), NODE(3, "b", 0), NODE(4, "b", 65536),
          NODE(5, long_host, 1), {6, {"b\0c", 3}, 1, KF_NULL_STR});

    assert_int_equal(kf_nodes_lessons(one), 1);
    check_node(one, 1, KF_NODE_LISTED, "a");
}

TEST(test_a_full_table_keeps_listed_nodes_before_those_that_are_gone)
{
    static kf_node_endpoint_t many[KF_MAX_NODES + 1];

    for (int32_t i = 0; i <= KF_MAX_NODES; i++) {
        many[i] = (kf_node_endpoint_t) NODE(i + 1, "b", 1);
    }

    LEARN(one, NODE(0, "a", 1));

    for (int round = 0; round < 2; round++) {
        kf_nodes_learn(
            one, (kf_node_endpoint_array_t){.items = many, .count = KF_COUNT(many)});
    }

    assert_int_equal(kf_nodes_listed(&other), KF_MAX_NODES);
    check_node(&other, 0, KF_NODE_UNKNOWN, "");
    assert_int_equal(reports, 1);
}

TEST(test_a_torn_table_is_never_believed_and_the_next_lesson_mends_it)
{
    unsigned seed = 1;

    for (int round = 0; round < 300; round++) {
        table_t *table = &one->shared->table;

        LEARN(one, NODE(1, "a", 1), NODE(2, "b", 1));
        check_node(one, 2, KF_NODE_LISTED, "b");
        ((uint8_t *) table)[random_below(&seed, offsetof(table_t, items[2]))] ^=
            1 + random_below(&seed, 255);
        one->shared->changes++;
        start_other_worker();

        check_node(one, 2, KF_NODE_LISTED, "b");
        check_node(&other, 2, KF_NODE_UNKNOWN, "");

        LEARN(round % 2 ? one : &other, NODE(1, "a", 1), NODE(2, "b", 1));
        start_other_worker();
        check_node(&other, 2, KF_NODE_LISTED, "b");
    }
}

TEST(test_workers_share_one_turn_in_each_interval)
{
    assert_true(kf_nodes_take_turn(one, 5000, 1000));
    assert_false(kf_nodes_take_turn(&other, 5999, 1000));
    assert_true(kf_nodes_take_turn(&other, 6000, 1000));
    assert_false(kf_nodes_take_turn(one, 6000, 1000));
}

TEST(test_addresses_are_starred_and_other_words_stay)
{
    static const char *const cases[][2] = {
        {"no route to 10.0.0.7.", "no route to ********."},
        {"Node(k1.corp:9092, rack)", "Node(************, rack)"},
        {"from K1.CORP: gone", "from *******: gone"},
        {"PLAINTEXT://other:9093,", "PLAINTEXT://**********,"},
        {"kafka/10.1.2.3:80", "kafka/***********"},
        {"at [fd00::7]:9092", "at [*************"},
        {"at fe80::1%eth0", "at ************"},
        {"'[fd00::7]'", "'[*******]'"},
        {"orders:12 and orders-1001", NULL},
        {"at 12:30:45.120, in 4.4.0", NULL},
        {"k1.corp.example or xk1.corp", NULL},
        {"[]: ... : %", NULL},
        {"", NULL}};

    LEARN(one, NODE(1, "k1.corp", 9092));

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        char text[64];

        snprintf(text, sizeof(text), "%s", cases[i][0]);
        assert_int_equal(kf_redact(one, text, strlen(text)), cases[i][1] != NULL);
        assert_string_equal(text, cases[i][1] ?: cases[i][0]);
    }
}

TEST(test_any_text_only_gains_stars)
{
    static const char letters[] = "1a:.[]% \xff";
    unsigned          seed = 1;
    int               found = 0;

    for (int round = 0; round < 20000; round++) {
        char       before[64];
        size_t     len = 1 + random_below(&seed, sizeof(before)), stars = 0;
        kf_arena_t arena = {.limit = SIZE_MAX};
        char *text = kf_arena_reserve(&arena, len); /* a sanitizer sees any overrun */

        for (size_t i = 0; i < len; i++) {
            text[i] = before[i] = letters[random_below(&seed, sizeof(letters))];
        }

        bool starred = kf_redact(one, text, len);

        for (size_t i = 0; i < len; i++) {
            assert_true(text[i] == before[i] || text[i] == '*');
            stars += text[i] == '*';
        }

        assert_int_equal(starred, stars > 0);
        found += starred;
        kf_arena_free(&arena);
    }

    assert_true(found > 0);
}

static kf_pattern_t
pattern(const char *text, int32_t node_id)
{
    kf_pattern_t parsed;

    assert_null(kf_pattern_parse(kf_str(text), node_id, &parsed));

    return parsed;
}

TEST(test_an_advertised_address_leads_back_to_its_node)
{
    static const char *const texts[] = {"b$kafka_node_id.example.com:443",
                                        "$kafka_node_id.example.com:443",
                                        "b1$kafka_node_id00.example.com:443",
                                        "kafka-$kafka_node_id:443",
                                        "example.com:9100+$kafka_node_id",
                                        "b$kafka_node_id.example.com:81+$kafka_node_id",
                                        "[2001:db8::1]:65000+$kafka_node_id"};
    unsigned                 seed = 1;

    for (size_t i = 0; i < KF_COUNT(texts); i++) {
        kf_pattern_t       items[] = {pattern("old.example.org:80", 7),
                                      pattern(texts[i], KF_ANY_NODE)};
        kf_pattern_array_t patterns = {.items = items, .count = 2};
        kf_address_t       address;

        for (int32_t n = 0; n < 3000; n++) {
            int32_t id = n < 1100 ? n
                                  : (INT32_MAX - (int32_t) random_below(&seed, 1 << 24))
                                        >> random_below(&seed, 31);
            bool    fits =
                id == 7 || !items[1].port_per_node || id <= UINT16_MAX - items[1].port;

            assert_int_equal(kf_patterns_address(patterns, id, &address), fits);
            assert_true(!fits || kf_patterns_node(patterns, &address) == id);
        }
    }
}

TEST(test_a_name_that_leads_to_a_node_is_the_one_advertised_for_it)
{
    static const char  letters[] = "0019b.-";
    kf_pattern_t       only = pattern("b$kafka_node_id1.b:443", KF_ANY_NODE);
    kf_pattern_array_t patterns = {.items = &only, .count = 1};
    unsigned           seed = 1;
    int                found = 0;

    for (int round = 0; round < 50000; round++) {
        kf_address_t dialled = {"b", 443}, advertised;
        size_t       len = 1 + random_below(&seed, 14);

        for (size_t i = 1; i < len; i++) {
            dialled.host[i] =
                letters[random_below(&seed, random_below(&seed, 8) ? 4 : 7)];
        }

        memcpy(dialled.host + len, ".b", sizeof(".b"));

        int32_t id = kf_patterns_node(patterns, &dialled);

        if (id != KF_ANY_NODE) {
            assert_true(id >= 0 && kf_patterns_address(patterns, id, &advertised));
            assert_string_equal(advertised.host, dialled.host);
            found++;
        }
    }

    assert_true(found > 100);
}

#define NODES_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        NODES_TEST(test_nodes_come_move_and_go_for_every_worker),
        NODES_TEST(test_the_same_nodes_in_another_order_are_a_lesson_and_no_change),
        NODES_TEST(test_what_cannot_be_dialled_teaches_nothing),
        NODES_TEST(test_a_full_table_keeps_listed_nodes_before_those_that_are_gone),
        NODES_TEST(test_a_torn_table_is_never_believed_and_the_next_lesson_mends_it),
        NODES_TEST(test_workers_share_one_turn_in_each_interval),
        NODES_TEST(test_addresses_are_starred_and_other_words_stay),
        NODES_TEST(test_any_text_only_gains_stars),
        cmocka_unit_test(test_an_advertised_address_leads_back_to_its_node),
        cmocka_unit_test(test_a_name_that_leads_to_a_node_is_the_one_advertised_for_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
