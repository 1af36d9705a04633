/*
 * One bounds-checked codec for every message, driven by field tables (schema.h).  It
 * keeps no state, so any thread may call it.
 */

#ifndef KF_CODEC_H
#define KF_CODEC_H

#include "base/arena.h"
#include "protocol/schema.h"

#define KF_MAX_TAGS 64 /* in one struct, known or not */

typedef struct {
    int16_t version;
    bool    flexible; /* compact lengths and tagged fields */
} kf_format_t;

typedef struct {
    uint8_t    *next;
    uint8_t    *end;
    kf_format_t format;
    kf_arena_t *arena;   /* for arrays; strings and records borrow from the input */
    const char *problem; /* after a failure: what is wrong, and in which field */
    const char *field;
} kf_decoder_t;

/* Records that belong in the output before the byte at `at`. */
typedef struct {
    size_t       at;
    kf_payload_t records;
} kf_splice_t;

typedef struct {
    uint8_t *bytes;
    size_t   len;
    size_t   spliced_len;
    KF_ARRAY_OF(kf_splice_t) splices;
    int16_t error; /* the first error code in the message, or 0 */
} kf_encoded_t;

/* `count` structs that hold their defaults, or NULL. */
void *kf_schema_new(kf_arena_t *arena, const kf_schema_t *schema, size_t count);

static inline bool
kf_field_in_version(const kf_field_t *field, int16_t version)
{
    return version >= field->since && (field->before == 0 || version < field->before);
}

static inline bool
kf_field_nullable(const kf_field_t *field, int16_t version)
{
    return field->is_nullable && version >= field->nullable_since;
}

/* Reads one struct into `value`, which holds its defaults.  Bytes may be left over. */
bool kf_decode(kf_decoder_t *decoder, const kf_schema_t *schema, void *value);

/* The same into a new struct, which borrows from `bytes`.  NULL if it fails. */
void *kf_decode_new(kf_arena_t *arena, kf_format_t format, const kf_schema_t *schema,
                    kf_str_t bytes);

/*
 * Reads a struct as far as the count of its first array, whose items need not be there.
 * Gives that array's field, or NULL.
 */
const kf_field_t *kf_decode_head(kf_decoder_t *decoder, const kf_schema_t *schema,
                                 void *value, int32_t *count);

/* Passes over a section of tagged fields, as a request header ends with. */
bool kf_decode_skip_tags(kf_decoder_t *decoder);

/*
 * Writes `value` into the arena, after `headroom` bytes that the caller fills in.  Fails
 * without memory, and for a value that the format cannot hold.
 */
bool kf_encode(kf_arena_t *arena, kf_format_t format, const kf_schema_t *schema,
               const void *value, size_t headroom, kf_encoded_t *out);

/* The same as far as the items of its first array, which counts `more` that follow. */
bool kf_encode_head(kf_arena_t *arena, kf_format_t format, const kf_schema_t *schema,
                    const void *value, size_t headroom, int32_t more, kf_encoded_t *out);

/* Gets a struct, a string or an id.  False takes an item out of its array. */
typedef bool kf_visit_t(void *data, const kf_field_t *field, void *value);

/* Visits all that `value` holds, and a struct before its members. */
void kf_walk(const kf_schema_t *schema, void *value, kf_visit_t *visit, void *data);

#endif
