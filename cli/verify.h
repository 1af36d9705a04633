/*
 * The parts of `ngx-kafka verify`.  They run in one thread, open files only for reading,
 * and print each finding as one line on stdout.
 */

#ifndef KF_VERIFY_H
#define KF_VERIFY_H

#include <stdio.h>
#include <time.h>

#include "storage/files.h"
#include "storage/ledger.h"
#include "storage/state.h"
#include "storage/survey.h"
#include "storage/swap.h"

#define KF_VERIFY_REBUILT "the next start rebuilds it"

typedef enum {
    KF_VERIFY_NOTE, /* what an unclean stop may leave */
    KF_VERIFY_DAMAGE,
    KF_VERIFY_UNREADABLE,
    KF_VERIFY_KINDS
} kf_verify_kind_t;

typedef struct kf_verify kf_verify_t;

struct kf_verify {
    int             directory;
    struct timespec clean_stop; /* when the last one was, or zero */
    int64_t         findings[KF_VERIFY_KINDS];
    int64_t         partitions;
    int64_t         segments;
    int64_t         records;

    int64_t bytes;

    /* On a terminal, a line shows how far it is. */
    void (*advance)(kf_verify_t *verify); /* or NULL */
    int64_t all_partitions;
    int64_t show_ms;
    bool    shown;

    /* The folder in hand. */
    const char *folder_name;
    int         folder;
};

static inline bool
kf_verify_precedes_clean_stop(const kf_verify_t *verify, const struct stat *about)
{
    const struct timespec *stop = &verify->clean_stop, *written = &about->st_mtim;

    return stop->tv_sec > written->tv_sec
           || (stop->tv_sec == written->tv_sec && stop->tv_nsec >= written->tv_nsec);
}

/* `file` is in the folder in hand; NULL stands for the folder itself. */
void kf_verify_report(kf_verify_t *verify, kf_verify_kind_t kind, const char *file,
                      const char *format, ...) __attribute__((format(printf, 4, 5)));

/* A line on stderr, which the next one overwrites.  The second takes it away. */
void kf_verify_show_progress(kf_verify_t *verify);
void kf_verify_hide_progress(kf_verify_t *verify);

void kf_verify_unreadable(kf_verify_t *verify, const char *file, int error);

/* Prints anything but printable ASCII, and the backslash, as \xNN. */
void kf_verify_print_escaped(FILE *out, const char *text);

/* Each checks the folder in hand. */
void kf_verify_partition(kf_verify_t *verify);
void kf_verify_metadata(kf_verify_t *verify);

/* A partition, as its segments are checked in turn. */
typedef struct {
    kf_verify_t *verify;
    kf_survey_t  survey;
    kf_bounds_t  bounds;
    kf_swap_t    swap;      /* that a crash interrupted, or zeros */
    kf_state_t   state;     /* no bytes if log-state is missing or damaged */
    kf_point_t   state_end; /* in segment -1 then */
    bool         state_met; /* a batch begins or ends there, or damage hides it */
    int64_t      next_offset;
    int32_t      leader_epoch;
    kf_ledger_t  ledger;
    int64_t      tracked_offset; /* the ledger has seen every batch from there on */
} kf_verify_log_t;

/* False if the segment has a torn tail, which ends the log. */
bool kf_verify_segment(kf_verify_log_t *log, size_t index);

/* An index, as it is compared with the batches of its segment. */
typedef struct {
    kf_verify_t      *verify;
    kf_verify_kind_t  kind; /* of its findings */
    kf_segment_file_t file;
    kf_segment_name_t name;
    int64_t           base_offset;
    uint8_t          *bytes; /* from malloc; NULL once there is nothing more to say */
    size_t            len;
    size_t            position; /* of the next entry */
} kf_verify_index_t;

kf_verify_index_t kf_verify_index_open(kf_verify_t *verify, kf_verify_kind_t kind,
                                       int64_t base_offset, kf_segment_file_t file);

/* `segment` sums up the log as far as the end of `batch`. */
void kf_verify_index_batch(kf_verify_index_t *index, const kf_segment_t *segment,
                           const kf_batch_t *batch);

/* Pass `whole` if every batch was shown: any entry left over is then wrong. */
void kf_verify_index_close(kf_verify_index_t *index, const kf_index_sum_t *marked,
                           bool whole);

/* The same for a .txnindex. */
typedef struct {
    kf_verify_log_t  *log;
    kf_verify_kind_t  kind;
    kf_segment_name_t name;
    int64_t           base_offset;
    uint8_t          *bytes; /* from malloc */
    size_t            len;
    size_t            position;
    bool              silent; /* there is nothing more to say */
} kf_verify_aborts_t;

kf_verify_aborts_t kf_verify_aborts_open(kf_verify_log_t *log, kf_verify_kind_t kind,
                                         int64_t base_offset);
void               kf_verify_aborts_batch(kf_verify_aborts_t *index, const uint8_t *bytes,
                                          const kf_batch_t *batch);
void kf_verify_aborts_close(kf_verify_aborts_t *index, const kf_segment_t *mark,
                            bool whole);

/* Batches before `offset` were passed over, and markers may be among them. */
void kf_verify_lose_track(kf_verify_log_t *log, int64_t offset);

#endif
