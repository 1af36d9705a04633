/*
 * The quorum on real file systems.  The state machine is a count and a digest of the
 * entries, whose bytes follow from their number, so any run can check any other's.
 */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "controller/quorum.h"
#include "storage/batch.h"
#include "storage/bytes.h"

#define PATIENCE_MS 30000
#define MIB         ((size_t) 1 << 20)
#define NOBODY      65534

typedef struct {
    uint64_t count;
    uint64_t digest;
} state_t;

typedef struct {
    char         root[64];
    char         path[96]; /* the data directory */
    bool         mounted;
    int          directory_fd;
    int          event_fd;
    kf_quorum_t *quorum;

    uint64_t    raft_id;
    bool        may_found;
    uint32_t    timeout_ms;
    const char *failing; /* the callback that is to fail */

    state_t          state;
    uint64_t         applied_index;
    _Atomic uint64_t settled_index;
    unsigned         applies, restores; /* since the start */
    bool             signals_blocked;
    char             message[KF_QUORUM_MESSAGE_SIZE];
} rig_t;

static rig_t rig;

static bool
passes(const char *callback, char *message)
{
    snprintf(message, KF_QUORUM_MESSAGE_SIZE, "%s says no", callback);

    return rig.failing == NULL || strcmp(rig.failing, callback) != 0;
}

static bool
on_prepare(void *data, kf_quorum_identity_t *identity, char *message)
{
    sigset_t mask;

    (void) data;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    rig.signals_blocked = sigismember(&mask, SIGHUP) && sigismember(&mask, SIGALRM);
    identity->raft_id = rig.raft_id;
    identity->may_found = rig.may_found;

    return passes("prepare", message);
}

static void
absorb(state_t *state, const uint8_t *bytes, size_t len)
{
    state->count++;
    state->digest = state->digest * 31 + kf_crc32c((uint32_t) len, bytes, len);
}

static bool
on_apply(void *data, uint64_t index, const uint8_t *bytes, size_t len, char *message)
{
    bool rising = index > rig.applied_index;

    (void) data;
    rig.applied_index = index;
    rig.applies++;
    absorb(&rig.state, bytes, len);

    return passes("apply", message) && rising;
}

static bool
on_snapshot(void *data, uint8_t **bytes, size_t *len, char *message)
{
    (void) data;

    *len = sizeof(rig.state);

    if (!passes("snapshot", message) || (*bytes = malloc(*len)) == NULL) {
        return false;
    }

    memcpy(*bytes, &rig.state, *len);

    return true;
}

static bool
on_restore(void *data, const uint8_t *bytes, size_t len, char *message)
{
    (void) data;

    if (!passes("restore", message) || len != sizeof(rig.state)) {
        return false;
    }

    rig.restores++;
    memcpy(&rig.state, bytes, len);

    return true;
}

static bool
on_settled(void *data, uint64_t index, bool leading, char *message)
{
    (void) data;
    (void) leading;

    return passes("settled", message)
           && atomic_exchange(&rig.settled_index, index) < index;
}

static void
on_notify(void *data)
{
    eventfd_write(((rig_t *) data)->event_fd, 1);
}

static void
start(void)
{
    kf_quorum_options_t options = {
        .directory_fd = rig.directory_fd,
        .door_fd = -1,
        .commit_timeout_ms = rig.timeout_ms,
        .data = &rig,
        .prepare = on_prepare,
        .apply = on_apply,
        .snapshot = on_snapshot,
        .restore = on_restore,
        .settled = on_settled,
        .notify = on_notify,
    };

    rig.state = (state_t){0};
    rig.applied_index = rig.applies = rig.restores = 0;
    rig.quorum = kf_quorum_start(&options);
    assert_non_null(rig.quorum);
}

static kf_quorum_event_t
next_event(void)
{
    kf_quorum_event_t event;
    eventfd_t         count;

    while (!kf_quorum_poll(rig.quorum, &event)) {
        assert_int_equal(poll(&(struct pollfd){rig.event_fd, POLLIN, 0}, 1, PATIENCE_MS),
                         1);
        eventfd_read(rig.event_fd, &count);
    }

    if (event.type == KF_QUORUM_FAILED) {
        snprintf(rig.message, sizeof(rig.message), "%s", event.message);
    }

    return event;
}

static uint64_t
expect(kf_quorum_event_type_t type)
{
    kf_quorum_event_t event = next_event();

    if (event.type != type) {
        fail_msg("event %d instead of %d; last failure: %s", event.type, type,
                 rig.message);
    }

    return event.index;
}

static void
finish(void)
{
    expect(KF_QUORUM_STOPPED);
    kf_quorum_free(rig.quorum);
    rig.quorum = NULL;
}

static void
lead(void)
{
    start();
    expect(KF_QUORUM_LEADING);
}

static void
stop(void)
{
    kf_quorum_stop(rig.quorum);
    finish();
}

static void
expect_failure(const char *words)
{
    expect(KF_QUORUM_FAILED);
    finish();

    if (strstr(rig.message, words) == NULL) {
        fail_msg("\"%s\" is not in: %s", words, rig.message);
    }
}

static uint8_t entry[3 * MIB];

static void
fill_entry(uint64_t number, size_t len)
{
    memset(entry, (int) (number % 255 + 1), len);
}

static void
propose(size_t len)
{
    fill_entry(rig.state.count, len);
    assert_true(kf_quorum_propose(rig.quorum, entry, len));
}

static void
commit(unsigned count, size_t len)
{
    while (count-- > 0) {
        propose(len);
        expect(KF_QUORUM_COMMITTED);
    }
}

static void
assert_state(uint64_t count, size_t len)
{
    state_t expected = {0};

    while (expected.count < count) {
        fill_entry(expected.count, len);
        absorb(&expected, entry, len);
    }

    assert_int_equal(rig.state.count, count);
    assert_int_equal(rig.state.digest, expected.digest);
}

/* Files, by a pattern inside the data directory or an absolute one. */

static char found_path[256]; /* the last match, in the order of names */

static size_t
find(const char *pattern)
{
    glob_t matches;
    char   full[256];

    snprintf(full, sizeof(full), "%s/%s", pattern[0] == '/' ? "" : rig.path, pattern);

    size_t count = glob(full, 0, NULL, &matches) == 0 ? matches.gl_pathc : 0;

    if (count > 0) {
        snprintf(found_path, sizeof(found_path), "%s", matches.gl_pathv[count - 1]);
    }

    globfree(&matches);

    return count;
}

static const char *
last(const char *pattern)
{
    assert_true(find(pattern) > 0);

    return found_path;
}

static void
scribble(const char *pattern, off_t offset)
{
    int fd = open(last(pattern), O_WRONLY);

    assert_int_equal(pwrite(fd, "\xa5\x5a\xa5\x5a", 4, offset), 4);
    close(fd);
}

static uint32_t fingerprint_sum;

static int
add_to_fingerprint(const char *path, const struct stat *status, int type)
{
    if (type == FTW_F) {
        int     fd = open(path, O_RDONLY);
        ssize_t len = read(fd, entry, sizeof(entry));

        assert_int_equal(len, status->st_size);
        fingerprint_sum +=
            kf_crc32c(kf_crc32c(0, path, strlen(path)), entry, (size_t) len);
        close(fd);
    }

    return 0;
}

static uint32_t
fingerprint(void)
{
    fingerprint_sum = 0;
    assert_int_equal(ftw(rig.path, add_to_fingerprint, 8), 0);

    return fingerprint_sum;
}

static void
assert_refused_untouched(const char *words)
{
    uint32_t before = fingerprint();

    for (int attempt = 0; attempt < 2; attempt++) {
        start();
        expect_failure(words);
        assert_int_equal(fingerprint(), before);
    }
}

/* Children.  A failed assertion in one must not go on to run the other tests. */

static pid_t
spawn(void)
{
    pid_t pid = fork();

    assert_true(pid >= 0);

    if (pid == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        rig.event_fd = eventfd(0, 0);
    }

    return pid;
}

static void
assert_child_ends(pid_t pid, int expected_status)
{
    int status;

    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, expected_status);
}

/* Leaves the barrier and the entries in the segment "open-1". */
static void
crash_after(unsigned count, size_t len)
{
    pid_t pid = spawn();

    if (pid == 0) {
        lead();
        commit(count, len);
        kill(getpid(), SIGKILL);
    }

    assert_child_ends(pid, SIGKILL);
}

static void
open_directory(const char *name)
{
    close(rig.directory_fd);
    snprintf(rig.path, sizeof(rig.path), "%s/%s", rig.root, name);
    assert_int_equal(mkdir(rig.path, 0700), 0);
    rig.directory_fd = open(rig.path, O_RDONLY | O_DIRECTORY);
    assert_true(rig.directory_fd >= 0);
}

static bool may_mount;

static void
use_tmpfs(void)
{
    if (!may_mount || mount("tmpfs", rig.root, "tmpfs", 0, "size=8m") != 0) {
        skip();
    }

    rig.mounted = true;
    open_directory("data");
}

static void
fill_disk(void)
{
    int fd = openat(rig.directory_fd, "filler", O_WRONLY | O_CREAT | O_APPEND, 0600);

    while (write(fd, entry, 4096) > 0) {
    }

    assert_int_equal(errno, ENOSPC);
    close(fd);
}

static void
free_disk(void)
{
    assert_int_equal(unlinkat(rig.directory_fd, "filler", 0), 0);
}

static int
set_up(void **unused)
{
    (void) unused;

    memset(&rig, 0, sizeof(rig));
    snprintf(rig.root, sizeof(rig.root), "/tmp/test_quorum.XXXXXX");
    assert_non_null(mkdtemp(rig.root));

    rig.raft_id = 7;
    rig.may_found = true;
    rig.timeout_ms = PATIENCE_MS;
    rig.event_fd = eventfd(0, 0);
    rig.directory_fd = -1;
    open_directory("data");

    return 0;
}

static int
remove_file(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void) status;
    (void) type;
    (void) walk;

    return remove(path);
}

static int
tear_down(void **unused)
{
    (void) unused;

    if (rig.quorum != NULL) {
        kf_quorum_free(rig.quorum);
    }

    close(rig.directory_fd);
    close(rig.event_fd);

    if (rig.mounted) {
        umount2(rig.root, MNT_DETACH);
    }

    return nftw(rig.root, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}

static void
test_entries_of_any_length_survive_a_restart(void **unused __attribute__((unused)))
{
    static const size_t lengths[] = {0, 1, 3, 4, 5, 8, 12, 13, 4096, 2 * MIB + 1, 7};
    state_t             expected = {0};

    lead();
    assert_true(rig.signals_blocked);

    for (size_t i = 0; i < sizeof(lengths) / sizeof(lengths[0]); i++) {
        propose(lengths[i]);
        absorb(&expected, entry, lengths[i]);

        uint64_t index = expect(KF_QUORUM_COMMITTED);

        assert_int_equal(index, rig.applied_index);
        assert_int_equal(index, rig.settled_index);
        assert_memory_equal(&rig.state, &expected, sizeof(expected));
    }

    stop();
    rig.may_found = false;
    lead();
    assert_memory_equal(&rig.state, &expected, sizeof(expected));
}

static void
test_proposals_are_taken_one_at_a_time_while_leading(void **unused
                                                     __attribute__((unused)))
{
    lead();
    assert_false(kf_quorum_propose(rig.quorum, entry, KF_QUORUM_MAX_ENTRY_SIZE + 1));
    assert_int_equal(errno, EMSGSIZE);

    propose(1);
    assert_false(kf_quorum_propose(rig.quorum, entry, 1));
    assert_int_equal(errno, EBUSY);
    expect(KF_QUORUM_COMMITTED);

    kf_quorum_stop(rig.quorum);
    assert_false(kf_quorum_propose(rig.quorum, entry, 1));
    assert_int_equal(errno, EAGAIN);
    stop();
}

static void
test_stop_gives_a_proposal_its_outcome(void **unused __attribute__((unused)))
{
    uint64_t committed = 0;

    for (unsigned round = 0; round < 8; round++) {
        lead();
        assert_in_range(rig.state.count, committed, round);
        committed = rig.state.count;

        propose(9);
        usleep(round * 100);
        kf_quorum_stop(rig.quorum);

        kf_quorum_event_type_t outcome = next_event().type;

        assert_true(outcome == KF_QUORUM_COMMITTED
                    || outcome == KF_QUORUM_PROPOSAL_FAILED);
        committed += outcome == KF_QUORUM_COMMITTED;
        finish();
    }
}

static void
test_free_right_after_start_leaves_a_usable_log(void **unused __attribute__((unused)))
{
    start();
    kf_quorum_free(rig.quorum);
    lead();
    commit(1, 5);
    assert_state(1, 5);
}

static void
test_missing_log_is_not_founded_without_leave(void **unused __attribute__((unused)))
{
    rig.may_found = false;
    start();
    expect_failure("is missing");
    assert_int_equal(find("*"), 0);
}

static void
test_interrupted_founding_starts_over(void **unused __attribute__((unused)))
{
    lead();
    commit(1, 5);
    stop();
    assert_int_equal(renameat(rig.directory_fd, KF_QUORUM_FOLDER, rig.directory_fd,
                              KF_QUORUM_FOUNDING),
                     0);

    rig.settled_index = 0;
    lead();
    assert_state(0, 0);
    assert_int_equal(find(KF_QUORUM_FOUNDING), 0);
}

static void
test_log_of_another_node_is_refused(void **unused __attribute__((unused)))
{
    lead();
    stop();
    rig.raft_id++;
    start();
    expect_failure("another node");
}

static void
test_failing_callback_stops_the_quorum_and_loses_nothing(void **unused
                                                         __attribute__((unused)))
{
    static const char *const at_start[] = {"prepare", "restore", "apply", "settled"};

    rig.failing = "snapshot";
    lead();
    commit(62, 5); /* with the founding entry and the barrier, a snapshot is due */
    expect_failure("snapshot says no");

    rig.failing = NULL;
    lead();
    rig.failing = "apply";
    propose(5);
    expect(KF_QUORUM_PROPOSAL_FAILED);
    expect_failure("apply says no");

    for (size_t i = 0; i < sizeof(at_start) / sizeof(at_start[0]); i++) {
        rig.failing = at_start[i];
        start();
        expect_failure(at_start[i]);
    }

    rig.failing = NULL;
    lead();
    assert_state(63, 5);
}

static void
test_snapshots_keep_the_replay_short(void **unused __attribute__((unused)))
{
    lead();
    commit(300, 20);
    stop();
    lead();
    assert_state(300, 20);
    assert_int_equal(rig.restores, 1);
    assert_in_range(rig.applies, 0, 150);
}

static void
test_large_entries_bring_a_snapshot_early(void **unused __attribute__((unused)))
{
    lead();
    commit(5, MIB);
    stop();
    lead();
    assert_state(5, MIB);
    assert_int_equal(rig.restores, 1);
}

static void
test_restarts_pile_up_neither_files_nor_descriptors(void **unused __attribute__((unused)))
{
    lead();
    commit(1, 5);
    stop();

    size_t descriptors = find("/proc/self/fd/*");

    for (int round = 0; round < 100; round++) {
        lead();
        stop();
    }

    assert_int_equal(find("/proc/self/fd/*"), descriptors);
    assert_in_range(find("metadata/*"), 1, 80);
    assert_int_equal(find("metadata/open-*"), 0);
    assert_state(1, 5);
}

static void
test_kill_at_any_moment_loses_no_commit(void **unused __attribute__((unused)))
{
    const size_t      len = 70001; /* segments roll and snapshots are taken */
    unsigned          seed = 1;
    _Atomic uint64_t *acknowledged = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE,
                                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    for (int round = 0; round < 24; round++) {
        pid_t pid = spawn();

        if (pid == 0) {
            for (lead();; *acknowledged = rig.state.count) {
                assert_true(rig.state.count >= *acknowledged);
                commit(1, len);
            }
        }

        usleep((unsigned) rand_r(&seed) % (6000 * (round + 1)));
        kill(pid, SIGKILL);
        assert_child_ends(pid, SIGKILL);
    }

    lead();
    assert_true(rig.state.count >= *acknowledged);
    assert_state(rig.state.count, len);
    munmap((void *) acknowledged, sizeof(uint64_t));
}

/* Where entries end in "open-1": after the format, the barrier and their own framing. */
#define SEGMENT_END(count, len) (8 + 40 + (count) * (32 + 4 + (len)))

static void
test_torn_write_is_cut(void **unused __attribute__((unused)))
{
    crash_after(3, 100);
    scribble("metadata/open-1", SEGMENT_END(3, 100) + 8);
    scribble("metadata/open-2", 4096);
    lead();
    assert_state(3, 100);
}

static void
test_crash_with_a_nearly_full_segment_restarts(void **unused __attribute__((unused)))
{
    const size_t len = MIB - 8 - SEGMENT_END(1, 0);

    crash_after(1, len);
    lead();
    assert_state(1, len);
}

static void
test_damage_to_the_last_commit_is_not_taken_for_a_torn_write(void **unused
                                                             __attribute__((unused)))
{
    crash_after(3, 100);
    scribble("metadata/open-1", SEGMENT_END(3, 100) - 20);
    assert_refused_untouched("up to entry 4, but 5 were committed");

    assert_int_equal(unlink(last("metadata/committed")), 0);
    lead();
    assert_state(2, 100);
}

static void
test_damaged_closed_segment_is_refused(void **unused __attribute__((unused)))
{
    lead();
    commit(3, 100);
    stop();
    scribble("metadata/0*", 100);
    assert_refused_untouched("damaged");
}

static void
test_missing_files_are_refused(void **unused __attribute__((unused)))
{
    static const char *const victims[] = {"metadata/0*5", "metadata/0*1",
                                          "metadata/metadata1"};

    lead();
    commit(3, 100);
    stop();

    for (size_t i = 0; i < sizeof(victims) / sizeof(victims[0]); i++) {
        char path[sizeof(found_path)];

        snprintf(path, sizeof(path), "%s", last(victims[i]));
        assert_int_equal(renameat(AT_FDCWD, path, rig.directory_fd, "aside"), 0);
        assert_refused_untouched("damaged");
        assert_int_equal(renameat(rig.directory_fd, "aside", AT_FDCWD, path), 0);
    }

    lead();
    assert_state(3, 100);
}

static void
test_damaged_snapshot_is_refused(void **unused __attribute__((unused)))
{
    lead();
    commit(70, 5);
    stop();
    scribble("metadata/snapshot-*[0-9]", 14);
    assert_refused_untouched("snapshot does not match its checksum");
}

static void
test_full_disk_fails_a_proposal_and_clears_by_itself(void **unused
                                                     __attribute__((unused)))
{
    const size_t len = 300000;
    uint64_t     committed = 0;

    use_tmpfs();
    lead();
    stop();

    size_t descriptors = find("/proc/self/fd/*");

    rig.timeout_ms = 500;
    lead();

    /* The segments in reserve take some entries. */
    for (;; committed++) {
        fill_disk();
        propose(len);

        if (next_event().type != KF_QUORUM_COMMITTED) {
            break;
        }
    }

    expect_failure("the disk is full");
    assert_true(committed > 0);

    fill_disk();
    start();
    expect_failure("the disk is full");
    assert_int_equal(find("/proc/self/fd/*"), descriptors);

    free_disk();
    rig.timeout_ms = PATIENCE_MS;
    lead();
    commit(1, len);
    assert_state(committed + 1, len);
}

static void
test_write_that_fails_on_a_full_disk_fails_the_quorum(void **unused
                                                      __attribute__((unused)))
{
    use_tmpfs();
    lead();
    fill_disk();
    propose(3 * MIB); /* more than its segment has reserved */
    expect(KF_QUORUM_PROPOSAL_FAILED);
    expect_failure("cannot write the log");

    free_disk();
    lead();
    assert_state(0, 0);
}

static void
test_full_disk_holds_up_neither_small_commits_nor_a_stop(void **unused
                                                         __attribute__((unused)))
{
    use_tmpfs();
    lead();
    fill_disk();
    commit(100, 5); /* a snapshot is due, and finds no room */
    stop();

    free_disk();
    lead();
    assert_state(100, 5);
}

static void
test_waiting_barrier_goes_on_when_space_returns_or_ends_with_a_stop(
    void **unused __attribute__((unused)))
{
    use_tmpfs();

    for (int round = 0; round < 2; round++) {
        fill_disk();
        assert_int_equal(truncate(last("filler"), 7 * MIB + MIB / 2), 0);
        start();

        while (find("metadata/committed") == 0) {
            usleep(1000);
        }

        assert_int_equal(poll(&(struct pollfd){rig.event_fd, POLLIN, 0}, 1, 100), 0);

        if (round == 0) {
            stop();
            close(rig.event_fd);
            rig.event_fd = eventfd(0, 0);
        }

        free_disk();
    }

    expect(KF_QUORUM_LEADING);
}

static void
test_overlayfs_holds_the_log(void **unused __attribute__((unused)))
{
    char options[256];

    use_tmpfs();
    open_directory("upper");
    open_directory("work");
    open_directory("merged");
    snprintf(options, sizeof(options),
             "lowerdir=%s/data,upperdir=%s/upper,workdir=%s/work", rig.root, rig.root,
             rig.root);

    if (mount("overlay", rig.path, "overlay", 0, options) != 0) {
        skip();
    }

    open_directory("merged/data");
    crash_after(70, 5);
    lead();
    commit(70, 5);
    stop();
    lead();
    assert_state(140, 5);
    assert_int_equal(rig.restores, 1);
}

static void
test_directory_needs_no_walkable_path(void **unused __attribute__((unused)))
{
    if (fchown(rig.directory_fd, NOBODY, NOBODY) != 0) {
        skip();
    }

    pid_t pid = spawn();

    if (pid == 0) {
        assert_int_equal(setuid(NOBODY), 0);
        assert_int_equal(access(rig.path, F_OK), -1);
        lead();
        commit(70, 5);
        stop();
        _exit(0);
    }

    assert_child_ends(pid, 0);
    lead();
    assert_state(70, 5);
    assert_int_equal(rig.restores, 1);
}

/* In a child where `call` fails if its third argument, masked, is `mask`. */
static void
assert_named_when_denied(unsigned call, unsigned mask, unsigned error, const char *words)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mask, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};
    pid_t             pid = spawn();

    if (pid == 0) {
        assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
        start();
        expect_failure(words);
        _exit(0);
    }

    assert_child_ends(pid, 0);
}

static void
test_missing_kernel_features_are_named(void **unused __attribute__((unused)))
{
    assert_named_when_denied(SYS_io_setup, 0, ENOSYS, "needs kernel AIO");
    assert_named_when_denied(SYS_io_setup, 0, EAGAIN, "fs.aio-max-nr");
    assert_named_when_denied(SYS_openat, O_TMPFILE, EOPNOTSUPP, "needs O_TMPFILE");
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(test_entries_of_any_length_survive_a_restart),
        CASE(test_proposals_are_taken_one_at_a_time_while_leading),
        CASE(test_stop_gives_a_proposal_its_outcome),
        CASE(test_free_right_after_start_leaves_a_usable_log),
        CASE(test_missing_log_is_not_founded_without_leave),
        CASE(test_interrupted_founding_starts_over),
        CASE(test_log_of_another_node_is_refused),
        CASE(test_failing_callback_stops_the_quorum_and_loses_nothing),
        CASE(test_snapshots_keep_the_replay_short),
        CASE(test_large_entries_bring_a_snapshot_early),
        CASE(test_restarts_pile_up_neither_files_nor_descriptors),
        CASE(test_kill_at_any_moment_loses_no_commit),
        CASE(test_torn_write_is_cut),
        CASE(test_crash_with_a_nearly_full_segment_restarts),
        CASE(test_damage_to_the_last_commit_is_not_taken_for_a_torn_write),
        CASE(test_damaged_closed_segment_is_refused),
        CASE(test_missing_files_are_refused),
        CASE(test_damaged_snapshot_is_refused),
        CASE(test_full_disk_fails_a_proposal_and_clears_by_itself),
        CASE(test_write_that_fails_on_a_full_disk_fails_the_quorum),
        CASE(test_full_disk_holds_up_neither_small_commits_nor_a_stop),
        CASE(test_waiting_barrier_goes_on_when_space_returns_or_ends_with_a_stop),
        CASE(test_overlayfs_holds_the_log),
        CASE(test_directory_needs_no_walkable_path),
        CASE(test_missing_kernel_features_are_named),
    };

    /* Mounts go into a namespace of our own, and vanish with it. */
    may_mount = unshare(CLONE_NEWNS) == 0
                && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;

    return cmocka_run_group_tests(tests, NULL, NULL);
}
