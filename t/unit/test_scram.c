/* The proxy as a SCRAM client, on RFC 7677's example, and as a reader of others' names.
 */

#include "base/each.h"
#include "proxy/scram.h"
#include "support/log_rig.h"

#define OURS      "rOprNGfwEbeRWgbNEkqO"
#define NONCE     OURS "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
#define SALT      ",s=W22ZaJ0SNY7soEsUEjb6gQ=="
#define CHALLENGE "r=" NONCE SALT ",i=4096"
#define PROOF     "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="
#define SIGNATURE "6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="

static kf_arena_t arena = {.limit = SIZE_MAX};
static kf_task_t *queued;

bool
kf_task_submit(kf_threads_t *threads, kf_task_t *task)
{
    (void) threads;
    assert_null(queued);
    queued = task;

    return true;
}

static void
run_thread(void)
{
    kf_task_t *task = queued;

    queued = NULL;
    task->run(task);
    task->done(task);
}

/* Our nonces are longer than the example's, so this one takes some of the server's. */
static kf_scram_t
begun(void)
{
    kf_scram_t scram = {kf_scram_digest(kf_str("SCRAM-SHA-256")), &arena,
                        .first = kf_str("n,,n=user,r=" OURS)};

    memcpy(scram.nonce, NONCE, KF_SCRAM_NONCE_LEN);

    return scram;
}

static kf_scram_t
challenged(const char *challenge)
{
    kf_scram_t scram = begun();

    assert_null(kf_scram_take_challenge(&scram, kf_str(challenge)));

    return scram;
}

static bool
derive(const kf_scram_t *scram, kf_scram_secret_t *secret)
{
    return kf_scram_derive(scram, secret, kf_str("pencil"), NULL);
}

TEST(test_the_proof_and_the_signature_are_those_of_the_rfc)
{
    kf_scram_t        scram = challenged(CHALLENGE);
    kf_scram_secret_t secret = {0};

    assert_false(derive(&scram, &secret));
    run_thread();
    assert_true(derive(&scram, &secret));
    assert_true(
        kf_str_is(kf_scram_final(&scram, &secret), "c=biws,r=" NONCE ",p=" PROOF));

    assert_null(kf_scram_take_signature(&scram, kf_str("v=" SIGNATURE)));
    assert_non_null(kf_scram_take_signature(&scram, kf_str("v=" PROOF)));
    assert_non_null(kf_scram_take_signature(&scram, kf_str("v=6rri")));
    assert_non_null(kf_scram_take_signature(&scram, kf_str("e=other-error")));
    assert_non_null(kf_scram_take_signature(&scram, KF_NULL_STR));
}

TEST(test_one_hash_runs_at_a_time_and_serves_only_its_salt_and_iterations)
{
    kf_scram_t        first = challenged(CHALLENGE);
    kf_scram_t        others[] = {challenged("r=" NONCE SALT ",i=4097"),
                                  challenged("r=" NONCE ",s=X22ZaJ0SNY7soEsUEjb6gQ==,i=4096")};
    kf_scram_secret_t secret = {0};

    for (size_t i = 0; i < KF_COUNT(others); i++) {
        assert_false(derive(&first, &secret) || derive(&others[i], &secret));
        run_thread();
        assert_true(derive(&first, &secret));
        assert_null(queued);

        assert_false(derive(&others[i], &secret) || derive(&first, &secret));
        run_thread();
        assert_true(derive(&others[i], &secret));
    }
}

TEST(test_a_doubtful_challenge_is_refused)
{
    static const char *const doubtful[] = {"",
                                           "r=" NONCE,
                                           "r=" NONCE SALT,
                                           "r=" NONCE ",i=4096",
                                           "r=" NONCE ",s=,i=4096",
                                           "r=" NONCE ",s=*,i=4096",
                                           "r=x" NONCE SALT ",i=4096",
                                           "r=" OURS "%hvYDpWUa2Ra" SALT ",i=4096",
                                           "m=x," CHALLENGE,
                                           "r=" NONCE SALT ",i=4095",
                                           "r=" NONCE SALT ",i=1000001",
                                           "r=" NONCE SALT ",i=-4096",
                                           CHALLENGE "x",
                                           "r=" NONCE SALT ",i=18446744073709555712"};

    for (size_t i = 0; i < KF_COUNT(doubtful); i++) {
        kf_scram_t scram = begun();

        assert_non_null(kf_scram_take_challenge(&scram, kf_str(doubtful[i])));
    }

    challenged("r=" NONCE SALT ",i=1000000,x=extension");
}

TEST(test_any_name_comes_back_from_a_first_message_and_no_nonce_repeats)
{
    static const char *const names[] = {"user", "a,b=c", "=2C", "=", ",r=x", "\xc3\xa9"};
    kf_scram_t               last = begun();

    for (size_t i = 0; i < KF_COUNT(names); i++) {
        kf_scram_t scram = begun();
        kf_str_t   first = kf_scram_first(&scram, kf_str(names[i]));

        assert_true(kf_str_is(kf_scram_user(&arena, first), names[i]));
        assert_int_equal(strlen(scram.nonce), KF_SCRAM_NONCE_LEN);
        assert_string_not_equal(scram.nonce, last.nonce);
        last = scram;
    }
}

TEST(test_a_name_that_the_upstream_might_read_otherwise_is_none)
{
    static const char *const doubtful[] = {"",
                                           "n,",
                                           "n,,",
                                           "n,,n=a",
                                           "n,,n=,r=x",
                                           "n,,n=a,r=",
                                           "y,,n=a,r=x",
                                           "n,n=a,r=x",
                                           "n,a=b,n=a,r=x",
                                           "n,a=,n=a,r=x",
                                           "n,,m=x,n=a,r=x",
                                           "n,,n=a,n=b,r=x",
                                           "n,,n=a=2c,r=x",
                                           "n,,n=a=,r=x",
                                           "n,,n=a,r=x,tokenauth=true"};

    for (size_t i = 0; i < KF_COUNT(doubtful); i++) {
        assert_null(
            kf_scram_user(&arena, kf_arena_copy(&arena, kf_str(doubtful[i]))).data);
    }

    assert_true(kf_str_is(kf_scram_user(&arena, kf_str("n,a=a,n=a,r=x")), "a"));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_proof_and_the_signature_are_those_of_the_rfc),
        cmocka_unit_test(
            test_one_hash_runs_at_a_time_and_serves_only_its_salt_and_iterations),
        cmocka_unit_test(test_a_doubtful_challenge_is_refused),
        cmocka_unit_test(
            test_any_name_comes_back_from_a_first_message_and_no_nonce_repeats),
        cmocka_unit_test(test_a_name_that_the_upstream_might_read_otherwise_is_none),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
