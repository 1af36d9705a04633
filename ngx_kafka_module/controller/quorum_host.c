/*
 * Runs libraft on the quorum's thread.  Callbacks from libraft and libuv only take notes;
 * the host acts on them between turns of the loop, where libraft may be entered freely.
 */

#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "controller/quorum_private.h"

#define SEGMENT_SIZE ((size_t) 1 << 20)

/* Each start adds an entry and a segment, so the counts also bound the folder's files. */
#define SNAPSHOT_AFTER_ENTRIES 64
#define SNAPSHOT_AFTER_BYTES   ((size_t) 4 << 20)
#define ENTRIES_KEPT           8

/* A lone voter has nobody to hear from or to time out on, so it may as well sleep. */
#define LONE_HEARTBEAT_MS 60000
#define LONE_ELECTION_MS  120000

/* How often libraft tries again to make room for a segment or a snapshot. */
#define DISK_RETRY_MS 1000

/* How long a stop waits for disk requests, which a full disk holds up for ever. */
#define STOP_GRACE_MS 300

/* Peers are found by raft id, but libraft wants a distinct address for each server. */
#define ADDRESS_SIZE 24

static void
timer_fired(uv_timer_t *timer)
{
    kf_quorum_t *quorum = timer->data;

    quorum->timed_out = true;
    uv_stop(&quorum->loop);
}

static void
set_timer(kf_quorum_t *quorum, uint32_t timeout_ms)
{
    quorum->timed_out = false;
    uv_update_time(&quorum->loop);
    uv_timer_start(&quorum->timer, timer_fired, timeout_ms, 0);
}

static void
note_finished(kf_quorum_t *quorum, int status)
{
    quorum->finished = true;
    quorum->status = status;
    uv_stop(&quorum->loop);
}

static void
barrier_finished(struct raft_barrier *request, int status)
{
    note_finished(request->data, status);
}

static void
apply_finished(struct raft_apply *request, int status, void *result)
{
    (void) result;
    note_finished(request->data, status);
}

static void
wait_for_request(kf_quorum_t *quorum, int status)
{
    quorum->waiting = true;
    set_timer(quorum, quorum->options.commit_timeout_ms);

    if (status != 0) {
        note_finished(quorum, status);
    }
}

static void
submit_proposal(kf_quorum_t *quorum)
{
    struct raft_buffer entry = kf_quorum_take_proposal(quorum);

    if (entry.base == NULL) {
        return;
    }

    quorum->apply.data = quorum;

    int status = raft_apply(&quorum->raft, &quorum->apply, &entry, 1, apply_finished);

    /* libraft has freed the entry, unless it turned it away at the door. */
    if (status == RAFT_NOTLEADER || status == RAFT_NOSPACE) {
        raft_free(entry.base);
    }

    wait_for_request(quorum, status);
}

/*
 * Left alone, libraft starts a snapshot along with the next append.  If that append
 * hangs, so does the snapshot, and closing libraft then leaks its two descriptors.
 */
static void
snapshot_if_due(kf_quorum_t *quorum)
{
    bool large = quorum->bytes_since_snapshot >= SNAPSHOT_AFTER_BYTES;

    raft_set_snapshot_threshold(&quorum->raft, large ? 1 : SNAPSHOT_AFTER_ENTRIES);
    quorum->hooks.tick(&quorum->io);
    raft_set_snapshot_threshold(&quorum->raft, UINT_MAX);
}

static bool
report_commit(kf_quorum_t *quorum)
{
    uint64_t index = raft_last_applied(&quorum->raft);
    char     message[KF_QUORUM_MESSAGE_SIZE] = "";

    quorum->waiting = false;
    quorum->finished = false;

    if (quorum->status != 0) {
        return kf_quorum_fail(quorum, "cannot commit to the metadata log: %s",
                              raft_strerror(quorum->status));
    }

    if (!kf_quorum_mark(quorum, index)) {
        return false;
    }

    if (!quorum->options.settled(quorum->options.data, index, true, message)) {
        return kf_quorum_fail(quorum, "%s", message);
    }

    kf_quorum_post(quorum, quorum->leading ? KF_QUORUM_COMMITTED : KF_QUORUM_LEADING,
                   index);
    quorum->leading = true;

    return true;
}

static void
report_timeout(kf_quorum_t *quorum)
{
    struct statvfs disk;
    bool           full = fstatvfs(quorum->folder_fd, &disk) == 0
                && disk.f_bavail * disk.f_frsize < SEGMENT_SIZE;

    kf_quorum_fail(quorum, "cannot commit to the metadata log within %" PRIu32 " ms: %s",
                   quorum->options.commit_timeout_ms,
                   full ? "the disk is full; free at least 4 MiB"
                        : "the disk does not complete the write; check its health and "
                          "quota, and the limit on open files");
}

/* Runs one turn of the loop.  True if it brought a commit. */
static bool
turn(kf_quorum_t *quorum)
{
    uv_run(&quorum->loop, UV_RUN_ONCE);
    kf_quorum_io_check(quorum);

    return quorum->finished && !quorum->failed && report_commit(quorum);
}

static void
serve(kf_quorum_t *quorum)
{
    quorum->barrier.data = quorum;
    wait_for_request(quorum,
                     raft_barrier(&quorum->raft, &quorum->barrier, barrier_finished));

    while (!quorum->failed && !kf_quorum_stop_asked(quorum)) {
        if (!quorum->waiting) {
            submit_proposal(quorum);
        }

        if (turn(quorum)) {
            uv_timer_stop(&quorum->timer);
            snapshot_if_due(quorum);

        } else if (quorum->waiting && quorum->timed_out) {
            report_timeout(quorum);
        }
    }

    /* libraft is safest to close when it is idle, and a proposal may still make it. */
    set_timer(quorum, STOP_GRACE_MS);

    /* File work that is running is slow, not hung, and closing would wait for it too. */
    while (kf_quorum_io_busy(quorum)
           && (!quorum->timed_out || quorum->loop.active_reqs.count > 0)) {
        turn(quorum);
    }
}

static bool
found(kf_quorum_t *quorum, raft_id id, const char *address)
{
    struct raft_configuration voters;

    raft_configuration_init(&voters);

    int status = raft_configuration_add(&voters, id, address, RAFT_VOTER);

    if (status == 0) {
        status = raft_bootstrap(&quorum->raft, &voters);
    }

    raft_configuration_close(&voters);

    if (status != 0) {
        return kf_quorum_fail(quorum,
                              "cannot create the metadata log: %s; check that the disk "
                              "has free space",
                              raft_strerror(status));
    }

    return kf_quorum_mark(quorum, 1);
}

static bool
replay(kf_quorum_t *quorum, raft_id id)
{
    struct raft *raft = &quorum->raft;

    raft_set_heartbeat_timeout(raft, LONE_HEARTBEAT_MS);
    raft_set_election_timeout(raft, LONE_ELECTION_MS);
    raft_set_pre_vote(raft, true);
    raft_set_capacity_threshold(raft, 0);
    raft_set_snapshot_threshold(raft, UINT_MAX);
    raft_set_snapshot_trailing(raft, ENTRIES_KEPT);

    int status = raft_start(raft);

    if (status == RAFT_CORRUPT || status == RAFT_MALFORMED) {
        return kf_quorum_damaged(quorum, raft_errmsg(raft));
    }

    if (status != 0) {
        return kf_quorum_fail(quorum,
                              "cannot read the metadata log in \"" KF_QUORUM_FOLDER
                              "\", which may be damaged: %s",
                              raft_errmsg(raft));
    }

    if (raft_last_index(raft) < quorum->marked_index) {
        return kf_quorum_damaged(quorum, "committed entries are missing");
    }

    /* A lone voter elects itself within raft_start(). */
    if (raft_state(raft) != RAFT_LEADER) {
        return kf_quorum_fail(quorum,
                              "raft id %llu is not the only voter of the metadata log; "
                              "the folder \"" KF_QUORUM_FOLDER
                              "\" belongs to another node",
                              id);
    }

    return !quorum->failed;
}

static void
host(kf_quorum_t *quorum, raft_id id)
{
    char address[ADDRESS_SIZE];

    snprintf(address, sizeof(address), "%llu", id);

    raft_uv_set_segment_size(&quorum->io, SEGMENT_SIZE);
    raft_uv_set_disk_retry(&quorum->io, DISK_RETRY_MS);
    raft_uv_set_auto_recovery(&quorum->io, false); /* it drops damaged segments */
    kf_quorum_io_hook(quorum);
    kf_quorum_state_init(quorum);

    int status = raft_init(&quorum->raft, &quorum->io, &quorum->fsm, id, address);

    if (status == RAFT_CORRUPT || status == RAFT_MALFORMED) {
        kf_quorum_damaged(quorum, raft_errmsg(&quorum->raft));
        return;
    }

    if (status != 0) {
        kf_quorum_fail(
            quorum, "cannot open the metadata log: %s%s", raft_errmsg(&quorum->raft),
            status == RAFT_NOSPACE ? "; the disk is full; free at least 4 MiB" : "");
        return;
    }

    uv_timer_init(&quorum->loop, &quorum->timer);
    quorum->timer.data = quorum;

    if ((!quorum->founding || found(quorum, id, address))
        && kf_quorum_folder_publish(quorum) && replay(quorum, id)) {
        serve(quorum);
    }

    uv_close((uv_handle_t *) &quorum->timer, NULL);
    kf_quorum_io_close(quorum);

    /* The worker's wake-ups must not keep the loop from running empty. */
    uv_unref((uv_handle_t *) &quorum->wake);

    while (uv_run(&quorum->loop, UV_RUN_DEFAULT) != 0) {
    }
}

static void
open_and_host(kf_quorum_t *quorum)
{
    kf_quorum_identity_t identity = {.raft_id = quorum->options.raft_id};
    char                 message[KF_QUORUM_MESSAGE_SIZE] = "";

    if (!quorum->options.prepare(quorum->options.data, &identity, message)) {
        kf_quorum_fail(quorum, "%s", message);
        return;
    }

    assert(identity.raft_id != 0);

    if (!kf_quorum_folder_open(quorum, identity.may_found)
        || (!quorum->founding && !kf_quorum_recover(quorum))) {
        return;
    }

    kf_quorum_transport_init(&quorum->transport);

    if (raft_uv_init(&quorum->io, &quorum->loop, quorum->folder_path, &quorum->transport)
        != 0) {
        kf_quorum_fail(quorum, "cannot open the metadata log: %s", quorum->io.errmsg);
        return;
    }

    host(quorum, identity.raft_id);
    raft_uv_close(&quorum->io);
}

void
kf_quorum_run(kf_quorum_t *quorum)
{
    quorum->folder_fd = -1;
    quorum->mark_fd = -1;

    open_and_host(quorum);

    if (quorum->mark_fd >= 0) {
        close(quorum->mark_fd);
    }

    if (quorum->folder_fd >= 0) {
        close(quorum->folder_fd);
    }
}
