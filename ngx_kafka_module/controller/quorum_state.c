/*
 * libraft's state machine, which hands the caller's callbacks their own bytes.
 *
 *   entry      int32 length, the bytes, zeros up to a multiple of 8
 *   snapshot   int64 length, int32 CRC-32C, the bytes
 *
 * libraft has checksums for entries, but none for the body of a snapshot.
 */

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "controller/quorum_private.h"
#include "storage/batch.h"
#include "storage/bytes.h"

#define ENTRY_HEADER_SIZE 4

/* What a snapshot needs until it is on disk.  libraft holds a pointer to `parts`. */
typedef struct {
    struct raft_buffer parts[2];
    uint8_t            header[KF_QUORUM_SNAPSHOT_HEADER_SIZE];
} snapshot_t;

static size_t
framed_size(size_t len)
{
    return (ENTRY_HEADER_SIZE + len + 7) & ~(size_t) 7;
}

struct raft_buffer
kf_quorum_frame_entry(const void *bytes, size_t len)
{
    uint8_t *entry = raft_calloc(1, framed_size(len));

    if (entry != NULL && len > 0) {
        kf_put32(entry, (int32_t) len);
        memcpy(entry + ENTRY_HEADER_SIZE, bytes, len);
    }

    return (struct raft_buffer){entry, framed_size(len)};
}

/* libraft drops or asserts on an error from here, so failures go to the host instead. */
static int
apply(struct raft_fsm *fsm, const struct raft_buffer *entry, void **result)
{
    kf_quorum_t   *quorum = fsm->data;
    uint64_t       index = raft_last_applied(&quorum->raft) + 1;
    const uint8_t *bytes = entry->base;
    char           message[KF_QUORUM_MESSAGE_SIZE] = "";

    *result = NULL;

    if (quorum->failed) {
        return 0;
    }

    int32_t len = entry->len >= ENTRY_HEADER_SIZE ? kf_get32(bytes) : -1;

    if (len < 0 || framed_size((size_t) len) != entry->len) {
        kf_quorum_damaged(quorum, "an entry has the wrong length");
        return 0;
    }

    quorum->bytes_since_snapshot += entry->len;

    if (!quorum->options.apply(quorum->options.data, index, bytes + ENTRY_HEADER_SIZE,
                               (size_t) len, message)) {
        kf_quorum_fail(quorum, "cannot apply entry %" PRIu64 " of the metadata log: %s",
                       index, message);
    }

    return 0;
}

static int
take_snapshot(struct raft_fsm *fsm, struct raft_buffer *parts[], unsigned *count)
{
    kf_quorum_t *quorum = fsm->data;

    /* libraft may then pair the state with the members of an earlier or later entry. */
    if (quorum->raft.configuration_uncommitted_index != 0) {
        return RAFT_BUSY;
    }

    snapshot_t *snapshot = malloc(sizeof(*snapshot));
    uint8_t    *bytes = NULL;
    size_t      len = 0;
    char        message[KF_QUORUM_MESSAGE_SIZE] = "out of memory";

    if (snapshot == NULL
        || !quorum->options.snapshot(quorum->options.data, &bytes, &len, message)) {
        free(snapshot);
        kf_quorum_fail(quorum, "cannot take a snapshot of the metadata: %s", message);
        return RAFT_BUSY;
    }

    kf_put64(snapshot->header, (int64_t) len);
    kf_put32(snapshot->header + 8, (int32_t) kf_crc32c(0, bytes, len));
    snapshot->parts[0] =
        (struct raft_buffer){snapshot->header, KF_QUORUM_SNAPSHOT_HEADER_SIZE};
    snapshot->parts[1] = (struct raft_buffer){bytes, len};

    *parts = snapshot->parts;
    *count = len > 0 ? 2 : 1;
    quorum->bytes_since_snapshot = 0;

    return 0;
}

static int
free_snapshot(struct raft_fsm *fsm, struct raft_buffer *parts[], unsigned *count)
{
    snapshot_t *snapshot = (snapshot_t *) *parts;

    (void) fsm;

    free(snapshot->parts[1].base);
    free(snapshot);
    *parts = NULL;
    *count = 0;

    return 0;
}

/* The buffer is ours to free only if we succeed. */
static int
restore(struct raft_fsm *fsm, struct raft_buffer *snapshot)
{
    kf_quorum_t   *quorum = fsm->data;
    const uint8_t *bytes = snapshot->base;
    char           message[KF_QUORUM_MESSAGE_SIZE] = "";

    if (!kf_quorum_snapshot_intact(bytes, snapshot->len)) {
        kf_quorum_damaged(quorum, "the newest snapshot does not match its checksum");

    } else if (!quorum->failed
               && !quorum->options.restore(
                   quorum->options.data, bytes + KF_QUORUM_SNAPSHOT_HEADER_SIZE,
                   snapshot->len - KF_QUORUM_SNAPSHOT_HEADER_SIZE, message)) {
        kf_quorum_fail(quorum, "cannot restore the metadata snapshot: %s", message);
    }

    /* libraft handles an error only while it starts. */
    if (quorum->failed && quorum->tick == NULL) {
        return RAFT_CORRUPT;
    }

    raft_free(snapshot->base);
    quorum->bytes_since_snapshot = 0;

    return 0;
}

void
kf_quorum_state_init(kf_quorum_t *quorum)
{
    quorum->fsm = (struct raft_fsm){
        .version = 2,
        .data = quorum,
        .apply = apply,
        .snapshot = take_snapshot,
        .snapshot_finalize = free_snapshot,
        .restore = restore,
    };
}
