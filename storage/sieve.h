/*
 * What compaction does to one batch: first it notes the keys of the dirty ones, then it
 * sifts them all.  No I/O; one thread at a time.  The functions give 0, ENOMEM, or
 * EBADMSG for records that cannot be read.
 */

#ifndef KF_SIEVE_H
#define KF_SIEVE_H

#include "keymap.h"

typedef struct {
    kf_keymap_t      *map;
    int64_t           mapped_offset; /* the map knows the dirty records before it */
    bool              full;
    int64_t           now_ms;
    int64_t           horizon_ms; /* for tombstones that have none yet */
    kf_codec_levels_t levels;
    size_t            work;     /* counts bytes, by what they cost */
    kf_buffer_t       verdicts; /* the caller frees its data, and the map */
} kf_sieve_t;

/* What the rest of its transaction says of a batch. */
typedef enum {
    KF_SIEVE_PLAIN,
    KF_SIEVE_ABORTED,
    KF_SIEVE_SPENT /* a marker whose transaction has no batch left; it goes as tombstones
                      do */
} kf_sieve_fate_t;

/* Notes the keys from `mapped_offset` on, and moves that on, until the map is `full`. */
int kf_sieve_note(kf_sieve_t *sieve, const uint8_t *bytes, const kf_batch_t *batch,
                  kf_sieve_fate_t fate);

/*
 * Sets `sifted` to NULL if the batch stays as it is.  Otherwise it is the batch's
 * successor, from malloc, which `batch` then describes and which may have no records.
 */
int kf_sieve_sift(kf_sieve_t *sieve, const uint8_t *bytes, kf_batch_t *batch,
                  kf_sieve_fate_t fate, uint8_t **sifted);

#endif
