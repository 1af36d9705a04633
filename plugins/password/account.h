/*
 * Finds what a login is checked against.  A name that the file has is the file's alone;
 * any other is looked up in the store.  A name with no usable credential gets decoys,
 * which cost and look like a real user's, and are the same each time.
 */

#ifndef KF_PASSWORD_ACCOUNT_H
#define KF_PASSWORD_ACCOUNT_H

#include "users.h"

typedef struct {
    const kafka_host_t *host;
    kf_users_t          users;
    size_t             *scram; /* the indexes of the file's SCRAM entries */
    size_t              scram_count;
    kafka_text_t        secret; /* for decoys, when the host has none */
} kf_accounts_t;

typedef struct {
    kf_password_credential_t credentials[KF_PASSWORD_KINDS]; /* by kind */
    bool                     has[KF_PASSWORD_KINDS];
    bool                     decoy;  /* no password may pass */
    const char              *reason; /* to log if the login fails */
} kf_account_t;

/* Once `users` is loaded.  False is for want of memory. */
bool kf_accounts_index(kf_accounts_t *accounts);
void kf_accounts_free(kf_accounts_t *accounts);

/* These run in a question's callback.  The caller wipes `out`. */
void kf_account_for_plain(const kf_accounts_t *accounts, const kafka_store_t *store,
                          kafka_text_t name, kf_account_t *out);

/* `out` has a credential of that kind. */
void kf_account_for_scram(const kf_accounts_t *accounts, const kafka_store_t *store,
                          kafka_text_t name, kf_password_kind_t kind, kf_account_t *out);

#endif
