/*
 * Messages made from the schema tables, with values that a field of that name often has.
 * All are in fuzz_arena.
 *
 * Some values are only known once a script runs.  A text "$" and the number ECHO stand
 * for those, and a topic's id is spelled as its name.
 */

#ifndef KF_FUZZ_SAMPLE_H
#define KF_FUZZ_SAMPLE_H

#include "fuzz.h"
#include "protocol/apis.h"
#include "storage/builder.h"

#define ECHO (-77)

/* A field, or one item of it. */
typedef struct {
    const kf_schema_t *parent;
    const kf_field_t  *field;
    void              *value;
    bool               is_array; /* as a whole */
} site_t;

/* Everything that the version has, in the order of the wire, and each part after its
 * whole. */
void sites_visit(const kf_schema_t *schema, int16_t version, void *value,
                 void (*visit)(void *data, site_t site), void *data);

bool    site_is_integer(site_t site);
int64_t site_integer(site_t site);
void    site_set_integer(site_t site, int64_t value);

static inline bool
site_is(site_t site, const char *ending)
{
    return !site.is_array && fuzz_ends_with(kf_str(site.field->name), ending);
}

/* Choices are random unless this is 0; then each is the first, and typical. */
extern uint64_t sample_luck;

uint32_t sample_choose(uint32_t count);
int64_t  sample_extreme(void);
void     sample_site(site_t site);
void    *sample_new(const kf_schema_t *schema);

kf_uuid_t sample_id(const char *name);

/* `shape` gives the attributes, the offset, the epoch and the producer's fields. */
kf_payload_t sample_batch(kf_batch_t shape, int records, size_t value_len);

/* Mends the checksum of each whole batch. */
void sample_reseal(uint8_t *bytes, size_t len);

/* With its records in place. */
kf_str_t sample_encode(kf_format_t format, const kf_schema_t *schema, const void *value);

/* From a copy.  NULL unless it takes all of the bytes. */
void *sample_decode(kf_format_t format, const kf_schema_t *schema, kf_str_t bytes);

#endif
