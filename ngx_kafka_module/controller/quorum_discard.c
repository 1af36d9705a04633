/*
 * A follower drops entries in two ways: it truncates those that conflict with a leader's,
 * and it installs a leader's snapshot in the place of all.  libraft does either file by
 * file, and cannot read what a crash in between leaves.  Nor does it notice a truncation
 * that failed, as on a full disk: it would append behind the old entries.
 *
 * So a flag stands in the folder from before the first step until before the leader is
 * told, and the next start ends what a flag says was begun.  Nothing else is being
 * written when either begins.
 */

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "controller/quorum_layout.h"
#include "controller/quorum_private.h"

typedef struct {
    uint64_t truncating; /* the flags' indexes, or 0 */
    uint64_t installing;
    uint64_t closed_index; /* the last one in a closed segment */
    bool     shortened;    /* a segment ends just before the truncation */
    bool     straddled;    /* one has entries on both sides of it */
    bool     installed;    /* the snapshot is whole */
} discard_t;

static bool
find_flag(kf_quorum_t *quorum, const char *name, void *data)
{
    discard_t *discard = data;
    uint64_t   index;

    (void) quorum;

    if (kf_quorum_parse_name(name, KF_QUORUM_TRUNCATING, &index, 1)) {
        discard->truncating = index;

    } else if (kf_quorum_parse_name(name, KF_QUORUM_INSTALLING, &index, 1)) {
        discard->installing = index;
    }

    return true;
}

static bool
find_progress(kf_quorum_t *quorum, const char *name, void *data)
{
    discard_t *discard = data;
    uint64_t   numbers[3];
    char       meta[NAME_MAX + sizeof(".meta")];

    if (kf_quorum_parse_name(name, "", numbers, 2)) {
        discard->closed_index = MAX(discard->closed_index, numbers[1]);
        discard->shortened |= numbers[1] + 1 == discard->truncating;
        discard->straddled |=
            numbers[0] < discard->truncating && numbers[1] >= discard->truncating;

    } else if (kf_quorum_parse_name(name, "snapshot-", numbers, 3)
               && numbers[1] == discard->installing) {
        snprintf(meta, sizeof(meta), "%s.meta", name);
        discard->installed |= faccessat(quorum->folder_fd, meta, F_OK, 0) == 0;
    }

    return true;
}

/* A segment across the truncation stays if its shorter copy was not made. */
static bool
is_doomed(const discard_t *discard, const char *name, bool open)
{
    uint64_t numbers[2];

    if (open) {
        /* Open segments come after all closed ones. */
        return kf_quorum_parse_name(name, "open-", numbers, 1)
               && (discard->installed
                   || (discard->truncating != 0
                       && discard->closed_index + 1 >= discard->truncating));
    }

    return kf_quorum_parse_name(name, "", numbers, 2)
           && (discard->installed
               || (discard->truncating != 0
                   && numbers[discard->shortened ? 1 : 0] >= discard->truncating));
}

static bool
remove_file(kf_quorum_t *quorum, const char *name)
{
    return unlinkat(quorum->folder_fd, name, 0) == 0
           || kf_quorum_cannot(quorum, "remove", name);
}

static bool
remove_open(kf_quorum_t *quorum, const char *name, void *data)
{
    return !is_doomed(data, name, true) || remove_file(quorum, name);
}

static bool
remove_closed(kf_quorum_t *quorum, const char *name, void *data)
{
    return !is_doomed(data, name, false) || remove_file(quorum, name);
}

static bool
sync_folder(kf_quorum_t *quorum)
{
    return fsync(quorum->folder_fd) == 0 || kf_quorum_cannot(quorum, "sync", ".");
}

bool
kf_quorum_end_truncation(kf_quorum_t *quorum, uint64_t index)
{
    discard_t discard = {.truncating = index};

    if (!kf_quorum_folder_each(quorum, find_progress, &discard)) {
        return false;
    }

    if (discard.straddled) {
        return kf_quorum_fail(quorum,
                              "cannot truncate the log in \"" KF_QUORUM_FOLDER "\"; "
                              "check that the disk is sound and has free space");
    }

    return kf_quorum_folder_flag(quorum, KF_QUORUM_TRUNCATING, index, false);
}

bool
kf_quorum_resume_discard(kf_quorum_t *quorum)
{
    discard_t discard = {0};

    if (!kf_quorum_folder_each(quorum, find_flag, &discard)) {
        return false;
    }

    if (discard.truncating == 0 && discard.installing == 0) {
        return true;
    }

    /* In this order a further crash leaves the same verdict on each file. */
    return kf_quorum_folder_each(quorum, find_progress, &discard)
           && kf_quorum_folder_each(quorum, remove_open, &discard) && sync_folder(quorum)
           && kf_quorum_folder_each(quorum, remove_closed, &discard)
           && sync_folder(quorum)
           && (discard.truncating == 0
               || kf_quorum_folder_flag(quorum, KF_QUORUM_TRUNCATING, discard.truncating,
                                        false))
           && (discard.installing == 0
               || kf_quorum_folder_flag(quorum, KF_QUORUM_INSTALLING, discard.installing,
                                        false));
}
