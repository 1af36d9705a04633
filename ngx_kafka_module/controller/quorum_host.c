/* Runs libraft on the quorum's thread: the start, the loop and the stop. */

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "controller/quorum_private.h"

/* As shares of the election timeout: 100 ms and 2 s. */
#define TICKS_PER_ELECTION    5
#define ELECTIONS_PER_INSTALL 4

/* How often libraft tries again to make room for a segment or a snapshot. */
#define DISK_RETRY_MS 1000

/* How long a stop waits for another leader. */
#define HANDOVER_MS 300

/* And then for disk requests, which a full disk holds up for ever. */
#define STOP_GRACE_MS 300

static void
ticker_fired(uv_timer_t *ticker)
{
    kf_quorum_t *quorum = KF_QUORUM_OF(ticker, ticker);

    if (!quorum->failed && !quorum->guards.deaf) {
        quorum->tick(&quorum->io);
    }

    uv_stop(&quorum->loop);
}

/* Deadlines are also checked at ticks.  A lone voter that has none may as well sleep. */
static void
set_ticker(kf_quorum_t *quorum)
{
    uint64_t tick_ms = quorum->options.election_timeout_ms / TICKS_PER_ELECTION;

    if (quorum->lead.leading && quorum->raft.configuration.n == 1 && !quorum->lead.waiting
        && quorum->lead.member == 0) {
        uv_timer_stop(&quorum->ticker);

    } else if (!uv_is_active((uv_handle_t *) &quorum->ticker)) {
        uv_timer_start(&quorum->ticker, ticker_fired, tick_ms, tick_ms);
    }
}

static void
alarm_fired(uv_timer_t *alarm)
{
    uv_stop(alarm->loop);
}

static void
set_alarm(kf_quorum_t *quorum, uint32_t timeout_ms)
{
    uv_update_time(&quorum->loop);
    uv_timer_start(&quorum->alarm, alarm_fired, timeout_ms, 0);
}

static bool
alarm_rang(kf_quorum_t *quorum)
{
    return !uv_is_active((uv_handle_t *) &quorum->alarm);
}

static void
review(kf_quorum_t *quorum)
{
    uv_update_time(&quorum->loop);
    kf_quorum_io_check(quorum);

    if (!quorum->failed) {
        kf_quorum_review(quorum);
    }
}

static void
turn(kf_quorum_t *quorum)
{
    set_ticker(quorum);
    uv_run(&quorum->loop, UV_RUN_ONCE);
    review(quorum);
}

static bool
leads(kf_quorum_t *quorum)
{
    return raft_state(&quorum->raft) == RAFT_LEADER;
}

/* It stays until the heir leads, since that may need our vote. */
static void
hand_over(kf_quorum_t *quorum)
{
    if (!leads(quorum) || !kf_quorum_has_heir(quorum)) {
        return;
    }

    set_alarm(quorum, HANDOVER_MS);

    while (!quorum->failed && !alarm_rang(quorum)
           && kf_quorum_other_leader(quorum) == 0) {
        if (leads(quorum) && !quorum->lead.waiting
            && raft_transferee(&quorum->raft) == 0) {
            kf_quorum_hand_over(quorum);
        }

        turn(quorum);
    }
}

static void
serve(kf_quorum_t *quorum)
{
    quorum->lead.term = raft_current_term(&quorum->raft);
    review(quorum);

    while (!quorum->failed && !kf_quorum_stop_asked(quorum)) {
        turn(quorum);
    }

    quorum->stopping = true;
    hand_over(quorum);

    /* libraft is safest to close when it is idle, and a proposal may still make it. */
    quorum->guards.deaf = true;
    set_alarm(quorum, STOP_GRACE_MS);

    /* File work that is running is slow, not hung, and closing would wait for it too. */
    while (kf_quorum_io_busy(quorum)
           && (!alarm_rang(quorum)
               || quorum->loop.active_reqs.count > quorum->network.send_count)) {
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

    return kf_quorum_mark(quorum, 1) && kf_quorum_folder_publish(quorum);
}

static bool
replay(kf_quorum_t *quorum, raft_id id)
{
    struct raft *raft = &quorum->raft;
    uint32_t     election_ms = quorum->options.election_timeout_ms;

    raft_set_heartbeat_timeout(raft, election_ms / TICKS_PER_ELECTION);
    raft_set_election_timeout(raft, election_ms);
    raft_set_install_snapshot_timeout(raft, election_ms * ELECTIONS_PER_INSTALL);
    raft_set_pre_vote(raft, true);
    raft_set_capacity_threshold(raft, 0);
    raft_set_snapshot_threshold(raft, UINT_MAX);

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

    /*
     * Each tick and each entry is to go out at once.  libraft holds entries back for a
     * heartbeat's time from any member that did not answer since the last tick.
     */
    raft_set_heartbeat_timeout(raft, 0);

    /* A lone voter elects itself within raft_start(). */
    if (!quorum->clustered && !leads(quorum)) {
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
    char address[KF_QUORUM_ADDRESS_SIZE];

    snprintf(address, sizeof(address), "%llu", id);

    raft_uv_set_segment_size(&quorum->io, KF_QUORUM_SEGMENT_SIZE);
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

    uv_timer_init(&quorum->loop, &quorum->ticker);
    uv_timer_init(&quorum->loop, &quorum->alarm);

    /* A joiner's folder gets its name with its first term. */
    bool ready = quorum->founding ? quorum->clustered || found(quorum, id, address)
                                  : kf_quorum_folder_publish(quorum);

    if (ready && replay(quorum, id)) {
        serve(quorum);
    }

    uv_close((uv_handle_t *) &quorum->ticker, NULL);
    uv_close((uv_handle_t *) &quorum->alarm, NULL);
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
    quorum->id = identity.raft_id;

    if (!kf_quorum_folder_open(quorum, &identity)
        || (!quorum->founding && !kf_quorum_recover(quorum))) {
        return;
    }

    kf_quorum_transport_init(quorum);

    if (raft_uv_init(&quorum->io, &quorum->loop, quorum->folder_path,
                     &quorum->network.transport)
        != 0) {
        kf_quorum_fail(quorum, "cannot open the metadata log: %s", quorum->io.errmsg);
        return;
    }

    host(quorum, identity.raft_id);
    raft_uv_close(&quorum->io);
    kf_quorum_transport_free(quorum);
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
