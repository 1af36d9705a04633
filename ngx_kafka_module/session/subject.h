/* From a client certificate to a principal's name, as Kafka does it. */

#ifndef KF_SUBJECT_H
#define KF_SUBJECT_H

#include "base/arena.h"

typedef struct kf_mapping kf_mapping_t;

/* The subject of a DER certificate as Java spells it by RFC 2253, or null. */
kf_str_t kf_certificate_subject(kf_arena_t *arena, kf_str_t der);

/* Kafka's ssl.principal.mapping.rules.  NULL if they are wrong, and `message` says how.
 */
kf_mapping_t *kf_mapping_parse(kf_str_t rules, char *message, size_t size);
void          kf_mapping_free(kf_mapping_t *mapping);

/* Null if no rule applies.  A NULL `mapping` is DEFAULT. */
kf_str_t kf_mapping_apply(const kf_mapping_t *mapping, kf_arena_t *arena,
                          kf_str_t subject);

#endif
