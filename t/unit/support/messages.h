/* Random messages, from a seed that the caller keeps. */

#ifndef KF_TEST_MESSAGES_H
#define KF_TEST_MESSAGES_H

#include "protocol/apis.h"

unsigned random_below(unsigned *seed, unsigned limit);

/* Every field but records, with up to three items in each array. */
void fill_struct(kf_arena_t *arena, unsigned *seed, const kf_schema_t *schema,
                 uint8_t *value);

/* With its records in place, which must be in memory. */
kf_str_t flatten(kf_arena_t *arena, const kf_encoded_t *encoded);

#endif
