/*
 * Finds the end of an array in a flexible message that arrives in pieces, and holds none
 * of it.  Records are passed over by their length.  Its structs have no OPTIONAL member.
 */

#ifndef KF_SKIM_H
#define KF_SKIM_H

#include "protocol/codec.h"

#define KF_SKIM_DEPTH        6
#define KF_MAX_FILLER_PREFIX 8

typedef struct {
    const kf_field_t *field; /* in hand */
    const kf_field_t *next;
    uint32_t          items; /* of that field, still to come */
} kf_skim_level_t;

typedef struct {
    bool done;
    bool malformed;

    int16_t         version;
    uint8_t         wanted; /* what the varint in hand means */
    uint8_t         shift;
    uint64_t        varint;
    uint32_t        tags;
    size_t          skip;
    size_t          depth;
    kf_skim_level_t levels[KF_SKIM_DEPTH];
} kf_skimmer_t;

/* The bytes that follow are `count` items of `array`. */
void kf_skim_start(kf_skimmer_t *skimmer, const kf_field_t *array, int16_t version,
                   int32_t count);

/* How many of the bytes are still the array's. */
size_t kf_skim(kf_skimmer_t *skimmer, const uint8_t *bytes, size_t len);

/*
 * The beginning of a section of tagged fields that has `len` bytes and no known tag; any
 * bytes may follow.  Gives its length, or 0 if no section is that long.
 */
size_t kf_filler_prefix(size_t len, uint8_t prefix[KF_MAX_FILLER_PREFIX]);

#endif
