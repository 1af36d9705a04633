/*
 * Tells a torn write from damage, before libraft reads the log.
 *
 * After a crash libraft cuts an open segment at the first batch that it cannot read,
 * whatever its auto recovery is set to, and it does not miss a last segment that is gone.
 * Either would silently lose committed entries.  So the file "committed" holds an index
 * that the log is known to have reached, and a log that ends before it is refused and
 * left as it is.  The file is written after the entry is durable and is never synced: a
 * power cut leaves it too low, which is safe.  A follower drops only entries beyond it,
 * or all for a snapshot that is beyond it, so it holds there too.
 *
 * libraft also refuses some tails that a crash can leave: a batch that runs past the end
 * of the file, or room for less than a batch's preamble.  So the cut is made here.
 */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "controller/quorum_layout.h"
#include "controller/quorum_private.h"
#include "storage/batch.h"
#include "storage/bytes.h"

#define TERM_FILE_SIZE 32

/* libraft keeps two in reserve, besides those that it writes to or is closing. */
#define MAX_OPEN_SEGMENTS 64

typedef struct {
    uint64_t number;
    uint64_t entries;    /* in the sound batches at its start */
    size_t   sound_size; /* 0 without entries */
    bool     begins_log;
    bool     torn; /* something other than zeros follows them */
} open_segment_t;

typedef struct {
    bool           has_term;
    uint64_t       closed_index; /* the last one in a closed segment */
    uint64_t       snapshot_index;
    size_t         open_count;
    open_segment_t open[MAX_OPEN_SEGMENTS];
} survey_t;

/* A member that went back to a backup would have forgotten its votes and its promises. */
static const char *
remedy(const kf_quorum_t *quorum)
{
    return quorum->clustered ? "if a majority of the cluster is sound, start this node "
                               "with an empty data directory"
                             : "restore the data directory from a backup";
}

bool
kf_quorum_damaged(kf_quorum_t *quorum, const char *cause)
{
    return kf_quorum_fail(quorum,
                          "the metadata log is damaged: %s; its files are kept in "
                          "\"" KF_QUORUM_FOLDER "\"; %s",
                          cause, remedy(quorum));
}

static void
measure_segment(const uint8_t *bytes, size_t size, open_segment_t *segment)
{
    size_t end = kf_quorum_measure(bytes, size, &segment->entries);

    segment->sound_size = segment->entries > 0 ? end : 0;
    segment->begins_log = segment->entries > 0 && kf_quorum_begins_log(bytes);

    while (end < size && bytes[end] == 0) {
        end++;
    }

    segment->torn = end < size;
}

static bool
read_segment(kf_quorum_t *quorum, const char *name, open_segment_t *segment)
{
    struct stat status;
    int         fd = openat(quorum->folder_fd, name, O_RDONLY | O_CLOEXEC);

    if (fd < 0) {
        return kf_quorum_cannot(quorum, "open", name);
    }

    uint8_t *bytes = fstat(fd, &status) == 0 ? malloc((size_t) status.st_size + 1) : NULL;
    bool     whole = false;

    if (bytes != NULL) {
        errno = EIO; /* for a short read */
        whole = read(fd, bytes, (size_t) status.st_size) == status.st_size;
    }

    if (whole) {
        measure_segment(bytes, (size_t) status.st_size, segment);
    } else {
        kf_quorum_cannot(quorum, "read", name);
    }

    free(bytes);
    close(fd);

    return whole;
}

static bool
survey_file(kf_quorum_t *quorum, const char *name, void *data)
{
    survey_t   *survey = data;
    uint64_t    numbers[3];
    struct stat status;

    if (kf_quorum_parse_name(name, "", numbers, 2)) {
        survey->closed_index = MAX(survey->closed_index, numbers[1]);

    } else if (kf_quorum_parse_name(name, "snapshot-", numbers, 3)) {
        survey->snapshot_index = MAX(survey->snapshot_index, numbers[1]);

    } else if (kf_quorum_parse_name(name, "metadata", numbers, 1)) {
        survey->has_term |= fstatat(quorum->folder_fd, name, &status, 0) == 0
                            && status.st_size == TERM_FILE_SIZE;

    } else if (kf_quorum_parse_name(name, "open-", numbers, 1)) {
        if (survey->open_count == MAX_OPEN_SEGMENTS) {
            return kf_quorum_damaged(quorum, "it has too many open segments");
        }

        open_segment_t *segment = &survey->open[survey->open_count++];

        segment->number = numbers[0];

        return read_segment(quorum, name, segment);
    }

    return true;
}

/* Segments are written in turn, so a crash tears only the last one that has data. */
static bool
torn_in_the_middle(const survey_t *survey)
{
    const open_segment_t *end = survey->open + survey->open_count;

    for (const open_segment_t *torn = survey->open; torn < end; torn++) {
        for (const open_segment_t *later = survey->open; later < end; later++) {
            if (torn->torn && later->number > torn->number && later->entries > 0) {
                return true;
            }
        }
    }

    return false;
}

/* A founder's first entry is in a closed segment.  A joiner may not even have it yet. */
static bool
has_beginning(const kf_quorum_t *quorum, const survey_t *survey)
{
    const open_segment_t *first = NULL;

    if (survey->closed_index != 0 || survey->snapshot_index != 0) {
        return true;
    }

    for (size_t i = 0; i < survey->open_count; i++) {
        const open_segment_t *segment = &survey->open[i];

        if (segment->entries > 0 && (first == NULL || segment->number < first->number)) {
            first = segment;
        }
    }

    return quorum->clustered && (first == NULL || first->begins_log);
}

static bool
check_owner(kf_quorum_t *quorum, const char *name, void *data)
{
    uint64_t id;

    (void) data;

    if (!kf_quorum_parse_name(name, KF_QUORUM_MEMBER, &id, 1)) {
        return true;
    }

    quorum->clustered = true;

    return id == quorum->id
           || kf_quorum_fail(quorum,
                             "the folder \"" KF_QUORUM_FOLDER "\" belongs to another "
                             "node, of raft id %" PRIu64 " and not %llu; %s",
                             id, quorum->id, remedy(quorum));
}

static uint64_t
last_index(const survey_t *survey)
{
    uint64_t index = survey->closed_index ? survey->closed_index : survey->snapshot_index;

    for (size_t i = 0; i < survey->open_count; i++) {
        index += survey->open[i].entries;
    }

    return MAX(index, survey->snapshot_index);
}

static bool
cut_segment(kf_quorum_t *quorum, const open_segment_t *segment)
{
    char name[32];

    snprintf(name, sizeof(name), "open-%" PRIu64, segment->number);

    int fd = openat(quorum->folder_fd, name, O_WRONLY | O_CLOEXEC);

    if (fd < 0) {
        return kf_quorum_cannot(quorum, "open", name);
    }

    /* libraft syncs the file as it closes the segment, or removes it if it is empty. */
    bool cut = ftruncate(fd, (off_t) segment->sound_size) == 0
               || kf_quorum_cannot(quorum, "truncate", name);

    close(fd);

    return cut;
}

/* A missing file promises nothing.  Nor does one whose first write a power cut lost. */
static bool
read_mark(kf_quorum_t *quorum)
{
    uint8_t mark[KF_QUORUM_MARK_SIZE] = {0};

    quorum->mark_fd = openat(quorum->folder_fd, KF_QUORUM_MARK, O_RDWR | O_CLOEXEC);

    if (quorum->mark_fd < 0) {
        return errno == ENOENT || kf_quorum_cannot(quorum, "open", KF_QUORUM_MARK);
    }

    if (pread(quorum->mark_fd, mark, sizeof(mark), 0) < 0) {
        return kf_quorum_cannot(quorum, "read", KF_QUORUM_MARK);
    }

    if (!kf_quorum_parse_mark(mark, &quorum->marked_index)) {
        return kf_quorum_fail(quorum,
                              "\"" KF_QUORUM_FOLDER "/" KF_QUORUM_MARK "\" is damaged; "
                              "delete it to start without checking the log's end");
    }

    return true;
}

bool
kf_quorum_mark(kf_quorum_t *quorum, uint64_t index)
{
    uint8_t mark[KF_QUORUM_MARK_SIZE];

    if (quorum->mark_fd < 0) {
        quorum->mark_fd = openat(quorum->folder_fd, KF_QUORUM_MARK,
                                 O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    }

    kf_put64(mark, (int64_t) index);
    kf_put32(mark + 8, (int32_t) kf_crc32c(0, mark, 8));

    if (quorum->mark_fd < 0
        || pwrite(quorum->mark_fd, mark, KF_QUORUM_MARK_SIZE, 0) != KF_QUORUM_MARK_SIZE) {
        return kf_quorum_cannot(quorum, "write", KF_QUORUM_MARK);
    }

    quorum->marked_index = index;

    return true;
}

bool
kf_quorum_recover(kf_quorum_t *quorum)
{
    survey_t survey = {0};

    if (!kf_quorum_folder_each(quorum, check_owner, NULL) || !read_mark(quorum)
        || !kf_quorum_resume_discard(quorum)
        || !kf_quorum_folder_each(quorum, survey_file, &survey)) {
        return false;
    }

    if (!survey.has_term) {
        return kf_quorum_damaged(quorum,
                                 "the file \"metadata1\" is missing or cut short");
    }

    if (!has_beginning(quorum, &survey)) {
        return kf_quorum_damaged(quorum, "its first segment is missing");
    }

    if (torn_in_the_middle(&survey)) {
        return kf_quorum_damaged(quorum, "an open segment has unreadable entries");
    }

    if (last_index(&survey) < quorum->marked_index) {
        return kf_quorum_fail(
            quorum,
            "the metadata log is damaged: it is readable up to entry %" PRIu64 ", but "
            "%" PRIu64 " were committed; its files are kept in \"" KF_QUORUM_FOLDER "\"; "
            "%s%s",
            last_index(&survey), quorum->marked_index, remedy(quorum),
            quorum->clustered ? ""
                              : ", or delete the file \"" KF_QUORUM_MARK
                                "\" in it to accept the loss");
    }

    for (size_t i = 0; i < survey.open_count; i++) {
        if (!cut_segment(quorum, &survey.open[i])) {
            return false;
        }
    }

    return true;
}
