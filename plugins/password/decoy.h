/* Made-up SCRAM credentials, which follow from a secret and a name alone. */

#ifndef KF_PASSWORD_DECOY_H
#define KF_PASSWORD_DECOY_H

#include <openssl/sha.h>

#include "credential.h"

/* What "ngx-kafka passwd" writes.  Every client takes 4096 to 16384 iterations. */
#define KF_PASSWORD_ITERATIONS 8192
#define KF_PASSWORD_SALT_LEN   24

typedef struct {
    uint8_t seed[SHA256_DIGEST_LENGTH];
} kf_decoy_t;

void kf_decoy_seed(kf_decoy_t *decoy, kafka_text_t secret, kafka_text_t name);

/*
 * An index below `count`, or 0.  It moves by at most one when `count` does.  The draws, 0
 * to 7, are independent.
 */
size_t kf_decoy_pick(const kf_decoy_t *decoy, size_t draw, size_t count);

/* The salt and the iterations look like the model's, which may be NULL. */
void kf_decoy_make(const kf_decoy_t *decoy, const kf_password_credential_t *model,
                   kf_password_kind_t kind, kf_password_credential_t *out);

#endif
