/*
 * A start with few descriptors to spare, at which libuv or libraft might end the worker.
 * Each try has a process of its own, since libuv does some things only once in one.
 */

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/quorum_rig.h"

#define MAX_FILES 128
#define PLENTY    32

enum {
    LED,
    REFUSED
};

static bool
prepare(void *data, kf_quorum_identity_t *identity, char *message)
{
    (void) data;
    (void) message;

    return identity->may_found = true;
}

static bool
settled(void *data, uint64_t index, bool leading, char *message)
{
    (void) data;
    (void) index;
    (void) leading;
    (void) message;

    return true;
}

static void
notify(void *data)
{
    (void) data;
}

static int
try_to_lead(int spare)
{
    kf_quorum_options_t options = {.directory_fd = members->directory_fd,
                                   .door_fd = members->door[0],
                                   .raft_id = 1,
                                   .commit_timeout_ms =
                                       spare < PLENTY ? 100 : PATIENCE_MS,
                                   .prepare = prepare,
                                   .settled = settled,
                                   .notify = notify};
    kf_quorum_event_t   event = {.type = KF_QUORUM_FOLLOWING};

    setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_FILES, MAX_FILES});

    while (dup(STDERR_FILENO) >= 0) {
    }

    for (int i = 1; i <= spare; i++) {
        close(MAX_FILES - i);
    }

    kf_quorum_t *quorum = kf_quorum_start(&options);

    if (quorum == NULL) {
        return errno == EMFILE ? REFUSED : -1;
    }

    while (!kf_quorum_poll(quorum, &event) || event.type == KF_QUORUM_FOLLOWING) {
        usleep(1000);
    }

    kf_quorum_free(quorum);

    return event.type == KF_QUORUM_LEADING ? LED : REFUSED;
}

static int
outcome_with(int spare)
{
    pid_t child = fork();
    int   status;

    if (child == 0) {
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would carry on with the tests */
        alarm(PATIENCE_MS / 1000);
        _exit(try_to_lead(spare));
    }

    assert_int_equal(waitpid(child, &status, 0), child);

    if (!WIFEXITED(status)) {
        fail_msg("signal %d with %d descriptors to spare", WTERMSIG(status), spare);
    }

    return WEXITSTATUS(status);
}

QUORUM_TEST(test_want_of_descriptors_fails_a_start_and_spares_the_process)
{
    /* First it has a log to found, and then one to replay. */
    for (int round = 0; round < 2; round++) {
        assert_int_equal(outcome_with(0), REFUSED);

        for (int spare = 1; spare < PLENTY / 2; spare++) {
            assert_in_range(outcome_with(spare), LED, REFUSED);
        }

        assert_int_equal(outcome_with(PLENTY), LED);
    }
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        QUORUM_CASE(test_want_of_descriptors_fails_a_start_and_spares_the_process),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
