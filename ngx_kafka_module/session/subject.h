/* From a client certificate to a principal's name, as Kafka does it. */

#ifndef KF_SUBJECT_H
#define KF_SUBJECT_H

#include "base/arena.h"

#define KF_MAX_SUBJECT_BYTES 4096   /* as encoded in the certificate */
#define KF_MAX_MAPPED_LEN    16384  /* of what a rule makes */
#define KF_MAX_MAPPING_STEPS 200000 /* of all rules against one subject */

typedef struct kf_mapping kf_mapping_t;

/*
 * The subject of a DER certificate as Java spells it by RFC 2253, in UTF-8 with no NUL.
 * Null if it is too long or malformed: Java's U+FFFD would make two subjects alike.
 */
kf_str_t kf_certificate_subject(kf_arena_t *arena, kf_str_t der);

/* Kafka's ssl.principal.mapping.rules.  If wrong, NULL, and `message` says how. */
kf_mapping_t *kf_mapping_parse(kf_str_t rules, char *message, size_t size);
void          kf_mapping_free(kf_mapping_t *mapping);

/*
 * Null if no rule applies, past a limit, or where Java might give another name.  A NULL
 * `mapping` is DEFAULT.
 */
kf_str_t kf_mapping_apply(const kf_mapping_t *mapping, kf_arena_t *arena,
                          kf_str_t subject);

#endif
