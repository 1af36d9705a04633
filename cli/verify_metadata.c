/*
 * The metadata log, in libraft's files: the checksums of its entries and snapshots, and
 * that no entry is missing.  What the entries say is not read.  The layouts are given in
 * controller/quorum_layout.c and its header.
 */

#include <dirent.h>
#include <inttypes.h>
#include <lz4frame.h>
#include <stdlib.h>
#include <sys/param.h>

#include "controller/quorum_layout.h"
#include "storage/bytes.h"
#include "storage/compress.h"
#include "verify.h"

#define TERM_FILE_SIZE  32
#define WORD_SIZE       8
#define LZ4_FRAME_MAGIC "\x04\x22\x4d\x18"
#define INFLATE_STEP    65536

typedef struct {
    kf_verify_t *verify;
    bool         unreadable;
    bool         has_term;
    uint64_t     first_index; /* of the closed segments, as is the next */
    uint64_t     closed_index;
    uint64_t     open_entries;
    uint64_t     snapshot_index;
    uint64_t     committed_index;
    bool         torn;
    bool         shared;     /* with other nodes, so that it may start empty */
    bool         discarding; /* a crash came while segments were being dropped */
    bool         begins_log; /* its first open entry could be the log's first */

    /* The file in hand. */
    const char *name;
    uint8_t    *bytes;
    size_t      len;
} check_t;

static const char *
remedy(const check_t *check)
{
    return check->shared ? "empty the data directory, and the node copies it all anew"
                         : "restore the data directory from a backup";
}

static void
check_closed_segment(check_t *check, uint64_t first, uint64_t last)
{
    uint64_t entries;
    size_t   end = kf_quorum_measure(check->bytes, check->len, &entries);

    if (end != check->len || first + entries != last + 1) {
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, check->name,
                         "byte %zu, entry %" PRIu64 ": no sound entry is there; %s", end,
                         first + entries, remedy(check));
    }

    /* Entries before a gap do not count, which is right if a snapshot has them. */
    if (check->closed_index == 0 || first != check->closed_index + 1) {
        check->first_index = first;
    }

    check->closed_index = last;
}

static void
check_open_segment(check_t *check)
{
    uint64_t entries;
    size_t   end = kf_quorum_measure(check->bytes, check->len, &entries), rest = end;

    if (check->torn && entries > 0) {
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, check->name,
                         "follows a segment with unreadable entries; %s", remedy(check));
    }

    while (rest < check->len && check->bytes[rest] == 0) {
        rest++;
    }

    if (rest < check->len) {
        check->torn = true;
        kf_verify_report(check->verify, KF_VERIFY_NOTE, check->name,
                         "byte %zu: no sound entry is there; the next start cuts it off, "
                         "unless it was committed",
                         end);
    }

    if (check->open_entries == 0 && entries > 0) {
        check->begins_log = kf_quorum_begins_log(check->bytes);
    }

    check->open_entries += entries;
}

/* 0, EBADMSG or ENOMEM. */
static int
inflate_snapshot(check_t *check)
{
    LZ4F_dctx  *context;
    kf_buffer_t out = {0};
    int         error = 0;

    if (LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION))) {
        return ENOMEM;
    }

    for (size_t at = 0, more = 1; more != 0 && error == 0;) {
        size_t taken = check->len - at, given = INFLATE_STEP;

        if (!kf_buffer_reserve(&out, given)) {
            error = ENOMEM;
            break;
        }

        more = LZ4F_decompress(context, out.data + out.len, &given, check->bytes + at,
                               &taken, NULL);
        error = LZ4F_isError(more) || taken + given == 0 ? EBADMSG : 0;
        at += taken;
        out.len += given;
    }

    LZ4F_freeDecompressionContext(context);
    free(check->bytes);
    check->bytes = out.data;
    check->len = out.len;

    return error;
}

static void
check_snapshot(check_t *check, uint64_t index)
{
    bool packed = check->len >= 4 && memcmp(check->bytes, LZ4_FRAME_MAGIC, 4) == 0;
    int  error = packed ? inflate_snapshot(check) : 0;

    if (error == ENOMEM) {
        kf_verify_unreadable(check->verify, check->name, error);

    } else if (error != 0 || !kf_quorum_snapshot_intact(check->bytes, check->len)) {
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, check->name,
                         "does not match its checksum; %s", remedy(check));
    }

    check->snapshot_index = MAX(check->snapshot_index, index);
}

/* The file is never synced, so a power cut may leave it empty or zeroed. */
static void
check_committed(check_t *check)
{
    uint8_t  bytes[KF_QUORUM_MARK_SIZE] = {0};
    uint64_t index;

    memcpy(bytes, check->bytes, MIN(check->len, sizeof(bytes)));

    if (kf_quorum_parse_mark(bytes, &index)) {
        check->committed_index = index;
    } else {
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, check->name,
                         "does not match its checksum; delete it");
    }
}

static bool
load(check_t *check)
{
    int error = kf_file_load(check->verify->folder, check->name, INT32_MAX, &check->bytes,
                             &check->len);

    if (error != 0) {
        kf_verify_unreadable(check->verify, check->name, error);
        check->unreadable = true;
    }

    return error == 0;
}

/* libraft drops a snapshot that a crash left without its .meta. */
static bool
has_meta(const check_t *check)
{
    char        name[NAME_MAX + sizeof(".meta")];
    struct stat about;

    snprintf(name, sizeof(name), "%s.meta", check->name);

    return fstatat(check->verify->folder, name, &about, 0) == 0;
}

static void
note_flag(check_t *check, const char *name)
{
    uint64_t number;

    check->shared |= kf_quorum_parse_name(name, KF_QUORUM_MEMBER, &number, 1);

    if (kf_quorum_parse_name(name, KF_QUORUM_TRUNCATING, &number, 1)
        || kf_quorum_parse_name(name, KF_QUORUM_INSTALLING, &number, 1)) {
        check->discarding = true;
        kf_verify_report(check->verify, KF_VERIFY_NOTE, name,
                         "entries were being dropped; the next start ends that, and "
                         "the segments are not checked until then");
    }
}

static void
check_file(check_t *check)
{
    uint64_t numbers[3];
    bool     has_segments = !check->discarding;

    if (has_segments && kf_quorum_parse_name(check->name, "", numbers, 2)
        && load(check)) {
        check_closed_segment(check, numbers[0], numbers[1]);

    } else if (has_segments && kf_quorum_parse_name(check->name, "open-", numbers, 1)
               && load(check)) {
        check_open_segment(check);

    } else if (kf_quorum_parse_name(check->name, "snapshot-", numbers, 3)
               && has_meta(check) && load(check)) {
        check_snapshot(check, numbers[1]);

    } else if (kf_quorum_parse_name(check->name, "metadata", numbers, 1) && load(check)) {
        check->has_term |= check->len == TERM_FILE_SIZE;

    } else if (strcmp(check->name, KF_QUORUM_MARK) == 0 && load(check)) {
        check_committed(check);
    }

    free(check->bytes);
    check->bytes = NULL;
}

static void
check_whole(const check_t *check)
{
    uint64_t snapshot = check->snapshot_index;
    uint64_t last =
        (check->closed_index ? check->closed_index : snapshot) + check->open_entries;

    if (!check->has_term) {
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, "metadata1",
                         "is missing or cut short; %s", remedy(check));
    }

    if (check->discarding) {
        return;
    }

    bool is_whole_in_open =
        check->shared && (check->open_entries == 0 || check->begins_log);

    if (check->closed_index == 0 ? snapshot == 0 && !is_whole_in_open
                                 : check->first_index > snapshot + 1) {
        kf_verify_report(check->verify, KF_VERIFY_DAMAGE, NULL,
                         "entry %" PRIu64 " is in no segment and no snapshot; %s",
                         MAX(check->first_index, 2) - 1, remedy(check));

    } else if (MAX(last, snapshot) < check->committed_index) {
        kf_verify_report(
            check->verify, KF_VERIFY_DAMAGE, NULL,
            "is readable up to entry %" PRIu64 ", but %" PRIu64 " were "
            "committed; %s%s",
            last, check->committed_index, remedy(check),
            check->shared ? "" : ", or delete \"" KF_QUORUM_MARK "\" to accept the loss");
    }
}

void
kf_verify_metadata(kf_verify_t *verify)
{
    check_t         check = {.verify = verify};
    struct dirent **entries;
    int             count = scandirat(verify->folder, ".", &entries, NULL, versionsort);

    if (count < 0) {
        kf_verify_unreadable(verify, NULL, errno);
        return;
    }

    for (int i = 0; i < count; i++) {
        note_flag(&check, entries[i]->d_name);
    }

    for (int i = 0; i < count; i++) {
        check.name = entries[i]->d_name;
        check_file(&check);
        free(entries[i]);
    }

    free(entries);

    if (!check.unreadable) {
        check_whole(&check);
    }
}
