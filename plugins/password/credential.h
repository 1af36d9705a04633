/*
 * What a password is checked against: SCRAM's keys, or one of htpasswd's hashes.  Any
 * thread may call.  A refusal is the cause and the remedy, and never quotes the text.
 */

#ifndef KF_PASSWORD_CREDENTIAL_H
#define KF_PASSWORD_CREDENTIAL_H

#include <openssl/evp.h>

#include "kafka_plugin.h"

#define KF_PASSWORD_MAX_LEN      1024
#define KF_PASSWORD_MAX_NAME_LEN 1000
#define KF_PASSWORD_MAX_SALT_LEN 256
#define KF_PASSWORD_MAX_HASH_LEN 127 /* of htpasswd's */

/* With the terminator. */
#define KF_BASE64_SIZE(len) (((len) + 2) / 3 * 4 + 1)

#define KF_PASSWORD_TEXT_SIZE                                                            \
    (32 + KF_BASE64_SIZE(KF_PASSWORD_MAX_SALT_LEN) + 2 * KF_BASE64_SIZE(EVP_MAX_MD_SIZE))

/* A user has at most one of each. */
typedef enum {
    KF_PASSWORD_LOCKED,
    KF_PASSWORD_SCRAM_256 = KAFKA_SCRAM_SHA_256,
    KF_PASSWORD_SCRAM_512 = KAFKA_SCRAM_SHA_512,
    KF_PASSWORD_HTPASSWD,
    KF_PASSWORD_KINDS
} kf_password_kind_t;

typedef struct {
    kf_password_kind_t kind;
    int32_t            iterations;
    size_t             salt_len;
    uint8_t            salt[KF_PASSWORD_MAX_SALT_LEN];
    uint8_t            stored_key[EVP_MAX_MD_SIZE];
    uint8_t            server_key[EVP_MAX_MD_SIZE];
    char               hash[KF_PASSWORD_MAX_HASH_LEN + 1];
} kf_password_credential_t;

/* These two take a SCRAM kind. */
const char   *kf_password_mechanism(kf_password_kind_t kind);
const EVP_MD *kf_password_digest(kf_password_kind_t kind);

/* Reads what follows "name:" in a users file.  Gives the refusal, or NULL. */
const char *kf_password_parse(kafka_text_t text, kf_password_credential_t *out);

/* Writes a SCRAM credential as RFC 5803 does. */
void kf_password_format(const kf_password_credential_t *credential,
                        char                            out[KF_PASSWORD_TEXT_SIZE]);

/* Slow, both.  The first makes the keys for a SCRAM kind, salt and iterations. */
bool kf_password_derive(kf_password_credential_t *credential, const char *password);
bool kf_password_matches(const kf_password_credential_t *credential,
                         const char                     *password);

/* `out` has room for KF_BASE64_SIZE(len). */
void kf_password_encode(const uint8_t *bytes, size_t len, char *out);

/* Takes only padded base64 of at most `room` bytes, and KF_PASSWORD_MAX_SALT_LEN. */
bool kf_password_decode(kafka_text_t text, uint8_t *out, size_t room, size_t *len);

#endif
