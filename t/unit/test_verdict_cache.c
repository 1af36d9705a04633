/* An authorizer's remembered answers: their age, their keys, and which go first. */

#include "session/verdict_cache.h"
#include "support/log_rig.h"

#define FOREVER INT64_MAX

typedef enum {
    UNKNOWN,
    DENIED,
    ALLOWED
} answer_t;

static kf_verdict_cache_t cache;

static int
tear_down(void **state)
{
    (void) state;
    kf_verdict_cache_clear(&cache);

    return cache.bytes != 0 || cache.entries.count != 0;
}

static answer_t
ask(kf_str_t key, int64_t now_ms)
{
    bool allowed = false;

    if (!kf_verdict_cache_get(&cache, key, 0, now_ms, &allowed)) {
        return UNKNOWN;
    }

    return allowed ? ALLOWED : DENIED;
}

/* Valid until the next call, so the cache has to copy it. */
static kf_str_t
long_key(uint32_t number)
{
    static char bytes[4096];

    memcpy(bytes + sizeof(bytes) - sizeof(number), &number, sizeof(number));

    return (kf_str_t){bytes, sizeof(bytes)};
}

TEST(test_zeroed_cache_is_empty_and_a_cleared_one_works_again)
{
    cache = (kf_verdict_cache_t){0};

    for (int round = 0; round < 2; round++) {
        kf_verdict_cache_clear(&cache);
        assert_int_equal(ask(kf_str("a"), 0), UNKNOWN);
        kf_verdict_cache_put(&cache, kf_str("a"), 0, FOREVER, true);
        assert_int_equal(ask(kf_str("a"), 0), ALLOWED);
    }
}

TEST(test_use_does_not_prolong_an_answer)
{
    kf_verdict_cache_put(&cache, kf_str("a"), 0, 1000, true);
    assert_int_equal(ask(kf_str("a"), 999), ALLOWED);
    assert_int_equal(ask(kf_str("a"), 1000), UNKNOWN);
}

TEST(test_new_answer_replaces_the_old_and_its_time)
{
    kf_verdict_cache_put(&cache, kf_str("a"), 0, FOREVER, true);

    size_t bytes = cache.bytes;

    kf_verdict_cache_put(&cache, kf_str("a"), 0, 10, false);
    assert_int_equal(ask(kf_str("a"), 9), DENIED);
    assert_int_equal(cache.bytes, bytes);
    assert_int_equal(ask(kf_str("a"), 10), UNKNOWN);
    assert_int_equal(cache.bytes, 0);
}

TEST(test_answer_holds_only_for_its_version)
{
    kf_verdict_cache_put(&cache, kf_str("a"), 1, FOREVER, true);
    assert_int_equal(ask(kf_str("a"), 0), UNKNOWN);
    kf_verdict_cache_put(&cache, kf_str("a"), 0, FOREVER, false);
    assert_int_equal(ask(kf_str("a"), 0), DENIED);
    assert_int_equal(cache.entries.count, 1);
}

TEST(test_answers_that_have_run_out_do_not_pile_up)
{
    for (uint32_t now_ms = 0; now_ms < 1000; now_ms++) {
        assert_int_equal(ask(long_key(now_ms), now_ms), UNKNOWN);
        kf_verdict_cache_put(&cache, long_key(now_ms), 0, now_ms + 10, true);
    }

    assert_int_equal(cache.entries.count, 10);
}

TEST(test_every_byte_of_a_key_counts)
{
    kf_verdict_cache_put(&cache, (kf_str_t){"a\0b", 3}, 0, FOREVER, true);
    assert_int_equal(ask((kf_str_t){"a\0b", 3}, 0), ALLOWED);
    assert_int_equal(ask((kf_str_t){"a\0c", 3}, 0), UNKNOWN);
    assert_int_equal(ask((kf_str_t){"a\0b", 4}, 0), UNKNOWN);
    assert_int_equal(ask((kf_str_t){"a\0b", 1}, 0), UNKNOWN);
}

TEST(test_full_cache_drops_what_was_used_longest_ago)
{
    kf_verdict_cache_put(&cache, long_key(0), 0, FOREVER, true);

    uint32_t room = KF_VERDICT_CACHE_BYTES / cache.bytes, last = 3 * room;

    for (uint32_t i = 1; i <= last; i++) {
        kf_verdict_cache_put(&cache, long_key(i), 0, FOREVER, false);
        assert_int_equal(ask(long_key(0), 0), ALLOWED);
        assert_in_range(cache.entries.count * long_key(i).len, 1, KF_VERDICT_CACHE_BYTES);
    }

    for (uint32_t i = 1; i <= last; i++) {
        assert_int_equal(ask(long_key(i), 0), last - i < room - 1 ? DENIED : UNKNOWN);
    }
}

TEST(test_cache_agrees_with_a_model)
{
    struct {
        int64_t  until_ms;
        answer_t answer;
    } model[50] = {0};

    rig.seed = 1;

    for (int64_t now_ms = 0; now_ms < 20000; now_ms++) {
        uint32_t key = rig_random(KF_COUNT(model));

        assert_int_equal(ask(long_key(key), now_ms),
                         now_ms < model[key].until_ms ? model[key].answer : UNKNOWN);

        if (rig_random(1000) == 0) {
            kf_verdict_cache_clear(&cache);
            memset(model, 0, sizeof(model));

        } else if (rig_random(3) == 0) {
            model[key].until_ms = now_ms + rig_random(300);
            model[key].answer = rig_random(2) ? ALLOWED : DENIED;
            kf_verdict_cache_put(&cache, long_key(key), 0, model[key].until_ms,
                                 model[key].answer == ALLOWED);
        }
    }
}

#define CACHE_TEST(name) cmocka_unit_test_teardown(name, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(test_zeroed_cache_is_empty_and_a_cleared_one_works_again),
        CACHE_TEST(test_use_does_not_prolong_an_answer),
        CACHE_TEST(test_new_answer_replaces_the_old_and_its_time),
        CACHE_TEST(test_answer_holds_only_for_its_version),
        CACHE_TEST(test_answers_that_have_run_out_do_not_pile_up),
        CACHE_TEST(test_every_byte_of_a_key_counts),
        CACHE_TEST(test_full_cache_drops_what_was_used_longest_ago),
        CACHE_TEST(test_cache_agrees_with_a_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
