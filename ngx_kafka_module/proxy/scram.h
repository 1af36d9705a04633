/* The client's side of SCRAM (RFC 5802), on the event loop. */

#ifndef KF_SCRAM_H
#define KF_SCRAM_H

#include "base/arena.h"
#include "base/loop.h"
#include "password/credential.h"

#define KF_SCRAM_NONCE_LEN 32

typedef struct {
    int32_t iterations;
    size_t  len;
    uint8_t bytes[KF_PASSWORD_MAX_SALT_LEN];
} kf_salt_t;

/* A password after its slow hash, which a thread computes once for each salt. */
typedef struct {
    kf_salt_t     salt;
    uint8_t       key[EVP_MAX_MD_SIZE];
    bool          ready;
    bool          working;
    const EVP_MD *digest;
    kf_str_t      password;
    bool          derived;
    kf_task_t     task;
} kf_scram_secret_t;

/* The caller zeroes it and sets the first two fields. */
typedef struct {
    const EVP_MD *digest;
    kf_arena_t   *arena;

    char      nonce[KF_SCRAM_NONCE_LEN + 1];
    kf_str_t  first;
    kf_str_t  challenge;
    kf_str_t  joint_nonce;
    kf_salt_t salt;
    char      signature[KF_BASE64_SIZE(EVP_MAX_MD_SIZE)];
} kf_scram_t;

/* NULL for a mechanism that is not SCRAM. */
const EVP_MD *kf_scram_digest(kf_str_t mechanism);

/* The client's two messages; null without memory. */
kf_str_t kf_scram_first(kf_scram_t *scram, kf_str_t user);
kf_str_t kf_scram_final(kf_scram_t *scram, const kf_scram_secret_t *secret);

/* These take the server's two, and give NULL or what is wrong. */
const char *kf_scram_take_challenge(kf_scram_t *scram, kf_str_t message);
const char *kf_scram_take_signature(const kf_scram_t *scram, kf_str_t message);

/* Whether `secret` is that for the challenge.  If not, it is on its way: ask again. */
bool kf_scram_derive(const kf_scram_t *scram, kf_scram_secret_t *secret,
                     kf_str_t password, kf_threads_t *threads);

/* The user of a client's first message, if that has no extension or other identity. */
kf_str_t kf_scram_user(kf_arena_t *arena, kf_str_t message);

#endif
