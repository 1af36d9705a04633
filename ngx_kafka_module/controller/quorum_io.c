/*
 * Hooks on libraft's disk requests.  They tell the host what is under way, and they turn
 * disk errors into a failure of the quorum, where libraft 0.22.1 ends the process:
 *
 * - It asserts that an append or a snapshot fails only once it is closing.  So such a
 *   request is held back, and cancelled after raft_close().
 * - It asserts that a term and a vote are stored.  So it is told that they were, and
 *   nothing more is written or sent.
 * - It retries a failed write from a timer that holds the wrong pointer.  So we close it
 *   before that timer fires.
 * - It frees pointers that it has not set if a snapshot cannot be read.  So it gets a
 *   dummy, which is not sent.
 * - It does so too if it cannot list its folder.  So that is tried before a load.
 */

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "controller/quorum_layout.h"
#include "controller/quorum_private.h"

/* libraft owns the `data` of its requests, and a thread hosts a single quorum. */
static _Thread_local kf_quorum_t *hosted;

static void
fail_with(const char *work, int status)
{
    kf_quorum_fail(hosted,
                   "cannot %s in \"" KF_QUORUM_FOLDER "\": %s; check that "
                   "the disk is sound and has free space",
                   work,
                   hosted->io.errmsg[0] ? hosted->io.errmsg : raft_strerror(status));
}

static void
append_done(struct raft_io_append *request, int status)
{
    kf_quorum_disk_t   *disk = &hosted->disk;
    kf_quorum_append_t *append = disk->appends;

    while (append->request != request) {
        append++;
    }

    if (!disk->closing) {
        if (status != 0) {
            fail_with("write the log", status);

        } else if (disk->cut_index != 0 && !hosted->failed) {
            kf_quorum_end_truncation(hosted, disk->cut_index);
            disk->cut_index = 0;
        }

        /* Nor may those after a failed one count as stored. */
        if (status != 0 || disk->appends[0].held
            || (hosted->failed && hosted->clustered)) {
            append->held = true;
            return;
        }
    }

    disk->append_count--;
    memmove(append, append + 1,
            (size_t) (disk->appends + disk->append_count - append) * sizeof(*append));
    disk->append_ms = uv_now(&hosted->loop);
    disk->append_done(request, status == 0 ? 0 : RAFT_CANCELED);
}

static int
append(struct raft_io *io, struct raft_io_append *request,
       const struct raft_entry entries[], unsigned count, raft_io_append_cb done)
{
    kf_quorum_disk_t *disk = &hosted->disk;

    assert(disk->append_count < KF_QUORUM_MAX_APPENDS);

    if (disk->append_count == 0) {
        disk->append_ms = uv_now(&hosted->loop);
        io->errmsg[0] = '\0';
    }

    disk->appends[disk->append_count++] = (kf_quorum_append_t){request, hosted->failed};
    disk->append_done = done;
    disk->next_index += count;

    if (!hosted->failed) {
        int status = hosted->inner.append(io, request, entries, count, append_done);

        /* Given an error, raft_barrier() would free its entry twice. */
        if (status != 0) {
            append_done(request, status);
        }
    }

    return 0;
}

/* libraft calls this before every append. */
static int
truncate_log(struct raft_io *io, raft_index index)
{
    kf_quorum_disk_t *disk = &hosted->disk;

    if (index >= disk->next_index || hosted->failed
        || !kf_quorum_folder_flag(hosted, KF_QUORUM_TRUNCATING, index, true)) {
        return 0;
    }

    disk->next_index = index;
    disk->cut_index = index;

    int status = hosted->inner.truncate(io, index);

    if (status != 0) {
        fail_with("truncate the log", status);
    }

    return 0;
}

static void
put_done(struct raft_io_snapshot_put *request, int status)
{
    kf_quorum_disk_t *disk = &hosted->disk;

    if (!disk->closing) {
        if (status != 0) {
            fail_with("write a snapshot", status);

        } else if (disk->put_installs) {
            kf_quorum_folder_flag(hosted, KF_QUORUM_INSTALLING, disk->put_index, false);
        }

        if (hosted->failed) {
            disk->put_held = true;
            return;
        }

        disk->snapshot_index = disk->put_index;
    }

    disk->put = NULL;
    disk->put_done(request, disk->closing ? RAFT_CANCELED : 0);
}

static int
snapshot_put(struct raft_io *io, unsigned trailing, struct raft_io_snapshot_put *request,
             const struct raft_snapshot *snapshot, raft_io_snapshot_put_cb done)
{
    kf_quorum_disk_t *disk = &hosted->disk;

    disk->put = request;
    disk->put_done = done;
    disk->put_index = snapshot->index;
    disk->put_ms = uv_now(&hosted->loop);
    disk->put_installs = disk->put_awaited = trailing == 0;

    if (disk->put_installs && !hosted->failed) {
        disk->next_index = snapshot->index + 1;
        kf_quorum_folder_flag(hosted, KF_QUORUM_INSTALLING, snapshot->index, true);
    }

    int status = hosted->failed ? RAFT_CANCELED
                                : hosted->inner.snapshot_put(io, trailing, request,
                                                             snapshot, put_done);

    if (status != 0) {
        put_done(request, status);
    }

    return 0;
}

static void
give_dummy(struct raft_io_snapshot_get *request)
{
    struct raft_snapshot *dummy = raft_calloc(1, sizeof(*dummy));
    struct raft_buffer   *part = raft_calloc(1, sizeof(*part));

    if (dummy == NULL || part == NULL) {
        raft_free(dummy);
        raft_free(part);
        return;
    }

    *dummy = (struct raft_snapshot){.index = ULLONG_MAX, .bufs = part, .n_bufs = 1};
    hosted->disk.got_term = 0;
    hosted->disk.get_done(request, dummy, 0);
}

static void
get_done(struct raft_io_snapshot_get *request, struct raft_snapshot *snapshot, int status)
{
    hosted->disk.getting = false;

    if (status != 0) {
        fail_with("read a snapshot", status);
        raft_free(snapshot);
        give_dummy(request);
        return;
    }

    /* The member would put it in the place of its whole log. */
    if (!kf_quorum_snapshot_intact(snapshot->bufs[0].base, snapshot->bufs[0].len)) {
        kf_quorum_damaged(hosted, "the newest snapshot does not match its checksum");
    }

    hosted->disk.got_term = snapshot->term;
    hosted->disk.get_done(request, snapshot, 0);
}

/* libraft asks again at each heartbeat, so a slow disk would pile up copies in memory. */
static int
snapshot_get(struct raft_io *io, struct raft_io_snapshot_get *request,
             raft_io_snapshot_get_cb done)
{
    kf_quorum_disk_t *disk = &hosted->disk;

    disk->get_done = done;

    if (!disk->getting && hosted->inner.snapshot_get(io, request, get_done) == 0) {
        disk->getting = true;
    } else {
        give_dummy(request);
    }

    return 0;
}

static int
set_term(struct raft_io *io, raft_term term)
{
    int status = hosted->failed ? 0 : hosted->inner.set_term(io, term);

    if (status != 0) {
        fail_with("write the term", status);

    } else if (hosted->founding && !hosted->failed) {
        /* Until now a joiner has had nothing to remember. */
        kf_quorum_folder_publish(hosted);
    }

    return 0;
}

static int
set_vote(struct raft_io *io, raft_id id)
{
    int status = hosted->failed ? 0 : hosted->inner.set_vote(io, id);

    if (status != 0) {
        fail_with("write a vote", status);
    }

    return 0;
}

static bool
sole_voter_of_several(const struct raft_configuration *members)
{
    bool sole = members->n > 1;

    for (unsigned i = 0; i < members->n; i++) {
        const struct raft_server *server = &members->servers[i];

        sole &= (server->role == RAFT_VOTER) == (server->id == hosted->id);
    }

    return sole;
}

static bool
will_lead_standbys(const struct raft_snapshot *snapshot, const struct raft_entry *entries,
                   size_t count)
{
    struct raft_configuration members;

    while (count > 0 && entries[count - 1].type != RAFT_CHANGE) {
        count--;
    }

    if (count == 0) {
        return snapshot != NULL && sole_voter_of_several(&snapshot->configuration);
    }

    int status = raft_configuration_decode(&entries[count - 1].buf, &members);

    /* A new term is safe whoever the members are, but a damaged log is left as it is. */
    if (status != 0) {
        return status == RAFT_NOMEM;
    }

    bool sole = sole_voter_of_several(&members);

    raft_configuration_close(&members);

    return sole;
}

static int
load(struct raft_io *io, raft_term *term, raft_id *vote, struct raft_snapshot **snapshot,
     raft_index *start_index, struct raft_entry *entries[], size_t *count)
{
    int probe = openat(hosted->folder_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (probe < 0) {
        kf_quorum_cannot(hosted, "list", "");
        return RAFT_IOERR;
    }

    close(probe);

    int status =
        hosted->inner.load(io, term, vote, snapshot, start_index, entries, count);

    if (status != 0) {
        return status;
    }

    hosted->disk.next_index = *start_index + *count;
    hosted->disk.snapshot_index = *snapshot != NULL ? (*snapshot)->index : 0;

    /*
     * libraft lets a sole voter lead again in its old term.  A standby may have an entry
     * that the crash took from us, and would take our next one for the same.
     */
    if (will_lead_standbys(*snapshot, *entries, *count)) {
        *term += 1;
        *vote = hosted->id;
        set_term(io, *term);
        set_vote(io, *vote);
    }

    return 0;
}

/* The host has a timer of its own for ticks, which a lone voter turns off. */
static int
start(struct raft_io *io, unsigned tick_ms, raft_io_tick_cb tick, raft_io_recv_cb receive)
{
    (void) tick_ms;

    hosted->tick = tick;
    hosted->guards.receive = receive;

    return hosted->inner.start(io, UINT_MAX, NULL, kf_quorum_receive);
}

void
kf_quorum_io_hook(kf_quorum_t *quorum)
{
    hosted = quorum;

    quorum->inner = quorum->io;
    quorum->io.load = load;
    quorum->io.start = start;
    quorum->io.set_term = set_term;
    quorum->io.set_vote = set_vote;
    quorum->io.send = kf_quorum_send;
    quorum->io.append = append;
    quorum->io.truncate = truncate_log;
    quorum->io.snapshot_put = snapshot_put;
    quorum->io.snapshot_get = snapshot_get;
}

/* The message is the only sign that libraft gives of a failed write. */
static bool
write_failed(const kf_quorum_t *quorum)
{
    return quorum->disk.append_count > 0 && quorum->io.errmsg[0] != '\0';
}

/* A snapshot of our own can wait for room as long as nothing waits for it. */
static bool
overdue(const kf_quorum_t *quorum)
{
    const kf_quorum_disk_t *disk = &quorum->disk;
    uint32_t                timeout_ms = quorum->options.commit_timeout_ms;

    return (disk->append_count > 0
            && kf_quorum_age_ms(quorum, disk->append_ms) >= timeout_ms)
           || (disk->put != NULL && disk->put_awaited
               && kf_quorum_age_ms(quorum, disk->put_ms) >= timeout_ms);
}

void
kf_quorum_io_check(kf_quorum_t *quorum)
{
    if (write_failed(quorum)) {
        fail_with("write the log", RAFT_IOERR);

    } else if (overdue(quorum) && !quorum->stopping) {
        struct statvfs disk;
        bool           full = fstatvfs(quorum->folder_fd, &disk) == 0
                    && disk.f_bavail * disk.f_frsize < KF_QUORUM_SEGMENT_SIZE;

        kf_quorum_fail(quorum,
                       "cannot commit to the metadata log within %" PRIu32 " ms: %s",
                       quorum->options.commit_timeout_ms,
                       full ? "the disk is full; free at least 4 MiB"
                            : "the disk does not complete the write; check its health, "
                              "free space and quota, and the limit on open files");
    }
}

bool
kf_quorum_io_busy(const kf_quorum_t *quorum)
{
    const kf_quorum_disk_t *disk = &quorum->disk;

    return (disk->append_count > 0 && !disk->appends[disk->append_count - 1].held
            && !write_failed(quorum))
           || (disk->put != NULL && !disk->put_held);
}

void
kf_quorum_io_close(kf_quorum_t *quorum)
{
    kf_quorum_disk_t *disk = &quorum->disk;

    disk->closing = true;
    raft_close(&quorum->raft, NULL);

    for (size_t i = disk->append_count; i-- > 0;) {
        if (disk->appends[i].held) {
            append_done(disk->appends[i].request, RAFT_CANCELED);
        }
    }

    if (disk->put_held) {
        put_done(disk->put, RAFT_CANCELED);
    }
}
