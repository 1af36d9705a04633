/*
 * Hooks on libraft's disk requests.  They tell the host what is under way, and they turn
 * disk errors into a failure of the quorum, where libraft 0.22.1 ends the process:
 *
 * - It asserts that an append or a snapshot fails only once it is closing.  So such a
 *   request is held back, and cancelled after raft_close().
 * - It retries a failed write from a timer that holds the wrong pointer.  So we close it
 *   before that timer fires.
 *
 * A lone voter with one proposal at a time has at most one append under way.
 */

#include <assert.h>

#include "controller/quorum_private.h"

/* libraft owns the `data` of its requests, and a thread hosts a single quorum. */
static _Thread_local kf_quorum_t *hosted;

static void
fail_with(const char *work, int status)
{
    kf_quorum_fail(hosted,
                   "cannot write %s in \"" KF_QUORUM_FOLDER "\": %s; check that "
                   "the disk is sound and has free space",
                   work,
                   hosted->io.errmsg[0] ? hosted->io.errmsg : raft_strerror(status));
}

static void
append_done(struct raft_io_append *request, int status)
{
    kf_quorum_hooks_t *hooks = &hosted->hooks;

    if (status != 0 && !hooks->closing) {
        hooks->append_held = true;
        fail_with("the log", status);
        return;
    }

    hooks->append = NULL;
    hooks->append_done(request, status == 0 ? 0 : RAFT_CANCELED);
}

static int
append(struct raft_io *io, struct raft_io_append *request,
       const struct raft_entry entries[], unsigned count, raft_io_append_cb done)
{
    kf_quorum_hooks_t *hooks = &hosted->hooks;

    assert(hooks->append == NULL);

    hooks->append = request;
    hooks->append_done = done;
    io->errmsg[0] = '\0';

    int status = hooks->inner.append(io, request, entries, count, append_done);

    /* Given an error, raft_barrier() would free its entry twice. */
    if (status != 0) {
        append_done(request, status);
    }

    return 0;
}

static void
put_done(struct raft_io_snapshot_put *request, int status)
{
    kf_quorum_hooks_t *hooks = &hosted->hooks;

    if (status != 0 && !hooks->closing) {
        hooks->put_held = true;
        fail_with("a snapshot", status);
        return;
    }

    hooks->put = NULL;
    hooks->put_done(request, status);
}

static int
snapshot_put(struct raft_io *io, unsigned trailing, struct raft_io_snapshot_put *request,
             const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb done)
{
    kf_quorum_hooks_t *hooks = &hosted->hooks;
    int status = hooks->inner.snapshot_put(io, trailing, request, snapshot, put_done);

    if (status == 0) {
        hooks->put = request;
        hooks->put_done = done;
    }

    return status;
}

static int
start(struct raft_io *io, unsigned tick_ms, raft_io_tick_cb tick, raft_io_recv_cb receive)
{
    hosted->hooks.tick = tick;

    return hosted->hooks.inner.start(io, tick_ms, tick, receive);
}

void
kf_quorum_io_hook(kf_quorum_t *quorum)
{
    hosted = quorum;

    quorum->hooks.inner = quorum->io;
    quorum->io.append = append;
    quorum->io.snapshot_put = snapshot_put;
    quorum->io.start = start;
}

/* The message is the only sign that libraft gives of a failed write. */
static bool
write_failed(const kf_quorum_t *quorum)
{
    return quorum->hooks.append != NULL && quorum->io.errmsg[0] != '\0';
}

void
kf_quorum_io_check(kf_quorum_t *quorum)
{
    if (write_failed(quorum)) {
        fail_with("the log", RAFT_IOERR);
    }
}

bool
kf_quorum_io_busy(const kf_quorum_t *quorum)
{
    const kf_quorum_hooks_t *hooks = &quorum->hooks;

    return (hooks->append != NULL && !hooks->append_held && !write_failed(quorum))
           || (hooks->put != NULL && !hooks->put_held);
}

void
kf_quorum_io_close(kf_quorum_t *quorum)
{
    kf_quorum_hooks_t *hooks = &quorum->hooks;

    hooks->closing = true;
    raft_close(&quorum->raft, NULL);

    if (hooks->append_held && hooks->append != NULL) {
        append_done(hooks->append, RAFT_CANCELED);
    }

    if (hooks->put_held) {
        put_done(hooks->put, RAFT_CANCELED);
    }
}
