/*
 * Messages in formats 0 and 1, which old producers still send and the log never holds.
 * Pure functions: any thread may call them.  A message points into the bytes it came
 * from.
 *
 * Each takes one whole entry of a message set: offset, length and message, in `size`
 * bytes, at least KF_LEGACY_MIN_SIZE.
 */

#ifndef KF_LEGACY_H
#define KF_LEGACY_H

#include "records.h"

#define KF_LEGACY_MIN_SIZE 26

typedef struct {
    int         magic;
    kf_codec_t  codec;       /* with one, the value is a compressed message set */
    bool        append_time; /* the timestamp claims to be a broker's */
    kf_record_t record;      /* format 0 has KF_NO_TIMESTAMP */
} kf_legacy_message_t;

/* Whether the entry's CRC-32 matches. */
bool kf_legacy_intact(const uint8_t *entry, size_t size);

/* False unless the fields fill the entry exactly. */
bool kf_legacy_parse(const uint8_t *entry, size_t size, kf_legacy_message_t *message);

#endif
