/* Writes JSON that is all printable ASCII, whatever bytes the texts have. */

#ifndef KF_JSON_H
#define KF_JSON_H

#include <stdio.h>

#include "protocol/codec.h"

/* A byte that is not part of valid UTF-8 becomes U+FFFD. */
void kf_json_text(FILE *out, kf_str_t text);

/*
 * A message's fields at that version, less bytes, records and those that `hides`, which
 * may be NULL.  After `max_bytes` its arrays get no more items, and then it gives false.
 */
bool kf_json_message(FILE *out, const kf_schema_t *schema, const void *value,
                     int16_t version, long max_bytes,
                     bool (*hides)(const kf_schema_t *schema, const kf_field_t *field,
                                   const void *value));

#endif
