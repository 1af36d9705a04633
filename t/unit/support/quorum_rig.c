#include "quorum_rig.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "storage/batch.h"

#define LEDGER_SIZE ((size_t) 1 << 22)

member_t members[MEMBERS];
char     quorum_root[64];
uint8_t  quorum_entry[3 * MIB];

static _Atomic uint64_t *ledger;
static int               event_fd;

static bool
passes(member_t *member, const char *callback, char *message)
{
    const char *failing = member->failing;

    snprintf(message, KF_QUORUM_MESSAGE_SIZE, "%s says no", callback);

    return failing == NULL || strcmp(failing, callback) != 0;
}

static bool
holds(bool condition, const char *problem, char *message)
{
    snprintf(message, KF_QUORUM_MESSAGE_SIZE, "BROKEN: %s", problem);

    return condition;
}

/* Even places are for indexes, odd ones for counts. */
static bool
note_digest(uint64_t place, uint64_t digest)
{
    uint64_t known = 0;

    digest |= (uint64_t) 1 << 63;

    return place < LEDGER_SIZE
           && (atomic_compare_exchange_strong(&ledger[place], &known, digest)
               || known == digest);
}

bool
quorum_was_reached(quorum_state_t state)
{
    return ledger[2 * state.count + 1] != 0
           && note_digest(2 * state.count + 1, state.digest);
}

static bool
agrees(const member_t *member, uint64_t index, char *message)
{
    return holds(note_digest(2 * index, member->state.digest)
                     && note_digest(2 * member->state.count + 1, member->state.digest),
                 "the state differs from an earlier one of its index or count", message);
}

void
quorum_clear_ledger(void)
{
    assert_int_equal(madvise((void *) ledger, LEDGER_SIZE * sizeof(*ledger), MADV_REMOVE),
                     0);
}

static bool
on_prepare(void *data, kf_quorum_identity_t *identity, char *message)
{
    member_t *member = data;
    sigset_t  mask;

    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    member->signals_blocked = sigismember(&mask, SIGHUP) && sigismember(&mask, SIGALRM);
    *identity = (kf_quorum_identity_t){member->id, member->may_found, member->may_join};

    return passes(member, "prepare", message);
}

void
quorum_absorb(quorum_state_t *state, const uint8_t *bytes, size_t len)
{
    state->count++;
    state->digest = state->digest * 31 + kf_crc32c((uint32_t) len, bytes, len);
}

static bool
on_apply(void *data, uint64_t index, const uint8_t *bytes, size_t len, char *message)
{
    member_t *member = data;
    bool      rising = index > member->applied_index;
    bool      in_place = len != sizeof(quorum_decision_t)
                    || memcmp(bytes, &member->state, sizeof(member->state)) == 0;

    member->applied_index = index;
    quorum_absorb(&member->state, bytes, len);
    member->applies++;

    return passes(member, "apply", message) && holds(rising, "an index fell", message)
           && holds(in_place, "a decision met another state", message)
           && agrees(member, index, message);
}

static bool
on_snapshot(void *data, uint8_t **bytes, size_t *len, char *message)
{
    member_t *member = data;

    member->snapshots++;
    *len = sizeof(member->state) + member->snapshot_padding;

    if (!passes(member, "snapshot", message) || (*bytes = calloc(1, *len)) == NULL) {
        return false;
    }

    memcpy(*bytes, &member->state, sizeof(member->state));

    return true;
}

static bool
on_restore(void *data, const uint8_t *bytes, size_t len, char *message)
{
    member_t *member = data;

    if (!passes(member, "restore", message) || len < sizeof(member->state)) {
        return false;
    }

    memcpy(&member->state, bytes, sizeof(member->state));
    member->restores++;

    return true;
}

static bool
on_settled(void *data, uint64_t index, bool leading, char *message)
{
    member_t *member = data;
    bool      may_repeat = member->settles++ == 0 && !leading;

    if (!passes(member, "settled", message) || !agrees(member, index, message)
        || !holds(index + may_repeat > member->settled_index, "it settled on the past",
                  message)) {
        return false;
    }

    member->settled_index = index;
    eventfd_write(event_fd, 1);

    return true;
}

static void
on_notify(void *data)
{
    (void) data;
    eventfd_write(event_fd, 1);
}

int64_t
quorum_now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);

    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void
forget_event(member_t *member)
{
    member->event_count--;
    memmove(member->events, member->events + 1,
            member->event_count * sizeof(kf_quorum_event_t));
}

static void
note_event(member_t *member, kf_quorum_event_t event)
{
    if (event.message != NULL) {
        snprintf(member->message, sizeof(member->message), "%s", event.message);

        if (strstr(event.message, "BROKEN") != NULL) {
            fail_msg("member %d: %s", (int) member->id, event.message);
        }
    }

    member->failed |= event.type == KF_QUORUM_FAILED;
    member->stopped |= event.type == KF_QUORUM_STOPPED;

    if (event.type == KF_QUORUM_LEADING || event.type == KF_QUORUM_FOLLOWING) {
        assert_true(event.term >= member->term);
        member->leading = event.type == KF_QUORUM_LEADING;
        member->leader = event.raft_id;
        member->term = event.term;
    }

    if (event.type == KF_QUORUM_DIAL) {
        wires_dial(member, event.raft_id, event.fd);

    } else if (event.type != KF_QUORUM_FOLLOWING) {
        if (member->event_count == KEPT_EVENTS) {
            forget_event(member);
        }

        member->events[member->event_count++] = event;
    }
}

void
quorum_step(void)
{
    kf_quorum_event_t event;

    wires_carry(event_fd);

    for (member_t *member = members; member < members + MEMBERS; member++) {
        while (member->quorum != NULL && kf_quorum_poll(member->quorum, &event)) {
            note_event(member, event);
        }
    }
}

void
quorum_run_for(int64_t duration_ms)
{
    for (int64_t end_ms = quorum_now_ms() + duration_ms; quorum_now_ms() < end_ms;) {
        quorum_step();
    }
}

void
quorum_check_patience(int64_t since_ms, const char *what)
{
    if (quorum_now_ms() - since_ms < PATIENCE_MS) {
        return;
    }

    for (member_t *member = members; member < members + MEMBERS; member++) {
        if (member->quorum != NULL) {
            kf_quorum_members_t view = member_view(member);

            print_error("member %d: %s, term %d, leader %d, last %d, commit %d; %s\n",
                        (int) member->id, member_roles(member), (int) view.term,
                        (int) view.leader, (int) view.last_index, (int) view.commit_index,
                        member->message);
        }
    }

    fail_msg("waited in vain for %s", what);
}

void
member_use_directory(member_t *member, const char *name)
{
    close(member->directory_fd);
    snprintf(member->path, sizeof(member->path), "%s/%s", quorum_root, name);
    assert_int_equal(mkdir(member->path, 0700), 0);
    member->directory_fd = open(member->path, O_RDONLY | O_DIRECTORY);
    assert_true(member->directory_fd >= 0);
}

static void
furnish(member_t *member)
{
    char name[32];

    snprintf(name, sizeof(name), "data%d", (int) member->id);
    member_use_directory(member, name);
    assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM, 0, member->door), 0);
}

void
member_start(member_t *member)
{
    kf_quorum_options_t options = {
        .directory_fd = member->directory_fd,
        .door_fd = member->door[0],
        .commit_timeout_ms = member->timeout_ms,
        .election_timeout_ms = member->election_ms,
        .data = member,
        .prepare = on_prepare,
        .apply = on_apply,
        .snapshot = on_snapshot,
        .restore = on_restore,
        .settled = on_settled,
        .notify = on_notify,
    };

    member->state = (quorum_state_t){0};
    member->applied_index = member->leader = member->event_count = 0;
    member->applies = member->restores = member->snapshots = member->settles = 0;
    member->leading = member->failed = member->stopped = false;
    member->quorum = kf_quorum_start(&options);
    assert_non_null(member->quorum);
}

kf_quorum_event_t
member_next_event(member_t *member)
{
    AWAIT(member->event_count > 0);

    kf_quorum_event_t event = member->events[0];

    forget_event(member);

    return event;
}

uint64_t
member_expect(member_t *member, kf_quorum_event_type_t type)
{
    kf_quorum_event_t event = member_next_event(member);

    if (event.type != type) {
        fail_msg("event %d instead of %d; last message: %s", event.type, type,
                 member->message);
    }

    return event.index;
}

static void
free_quorum(member_t *member)
{
    kf_quorum_free(member->quorum);
    member->quorum = NULL;
    member->leading = false;
}

void
member_finish(member_t *member)
{
    member_expect(member, KF_QUORUM_STOPPED);
    free_quorum(member);
}

void
member_lead(member_t *member)
{
    member_start(member);
    member_expect(member, KF_QUORUM_LEADING);
}

void
member_stop(member_t *member)
{
    kf_quorum_stop(member->quorum);
    AWAIT(member->stopped);
    free_quorum(member);

    if (member->failed) {
        fail_msg("member %d: %s", (int) member->id, member->message);
    }
}

void
member_restart(member_t *member)
{
    member_stop(member);
    member_start(member);
}

void
member_wipe(member_t *member)
{
    if (member->quorum != NULL) {
        member_stop(member);
    }

    member_remove_directory(member);
    close(member->door[0]);
    close(member->door[1]);
    member->id += MEMBERS;
    member->may_found = false;
    member->may_join = true;
    member->settled_index = member->term = 0;
    furnish(member);
}

void
member_expect_failure(member_t *member, const char *words)
{
    member_expect(member, KF_QUORUM_FAILED);
    member_finish(member);

    if (strstr(member->message, words) == NULL) {
        fail_msg("\"%s\" is not in: %s", words, member->message);
    }
}

static void
fill_entry(uint64_t number, size_t len)
{
    memset(quorum_entry, (int) (number % 255 + 1), len);
}

void
member_propose(member_t *member, size_t len)
{
    fill_entry(member->state.count, len);
    assert_true(kf_quorum_propose(member->quorum, quorum_entry, len));
}

void
member_commit(member_t *member, unsigned count, size_t len)
{
    while (count-- > 0) {
        member_propose(member, len);
        member_expect(member, KF_QUORUM_COMMITTED);
    }
}

void
member_assert_state(const member_t *member, uint64_t count, size_t len)
{
    quorum_state_t expected = {0};

    while (expected.count < count) {
        fill_entry(expected.count, len);
        quorum_absorb(&expected, quorum_entry, len);
    }

    assert_int_equal(member->state.count, count);
    assert_int_equal(member->state.digest, expected.digest);
}

int
quorum_set_up(void **unused)
{
    (void) unused;

    snprintf(quorum_root, sizeof(quorum_root), "/tmp/test_quorum.XXXXXX");
    assert_non_null(mkdtemp(quorum_root));
    event_fd = eventfd(0, EFD_NONBLOCK);
    ledger = mmap(NULL, LEDGER_SIZE * sizeof(*ledger), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(ledger != MAP_FAILED);

    for (int i = 0; i < MEMBERS; i++) {
        members[i] = (member_t){.id = i + 1,
                                .may_found = i == 0,
                                .may_join = i > 0,
                                .timeout_ms = PATIENCE_MS,
                                .directory_fd = -1,
                                .inbox = -1,
                                .outbox = -1};
        furnish(&members[i]);
    }

    return 0;
}

int
quorum_tear_down(void **unused)
{
    (void) unused;

    wires_close();
    quorum_hold_disks(false);

    for (member_t *member = members; member < members + MEMBERS; member++) {
        if (member->quorum != NULL) {
            free_quorum(member);
        }

        close(member->directory_fd);
        close(member->door[0]);
        close(member->door[1]);
        close(member->inbox);
        close(member->outbox);
    }

    close(event_fd);
    munmap((void *) ledger, LEDGER_SIZE * sizeof(*ledger));

    return quorum_remove_root();
}
