/* The users file.  A refusal is the cause and the remedy, and never quotes the line. */

#ifndef KF_PASSWORD_USERS_H
#define KF_PASSWORD_USERS_H

#include "credential.h"

#define KF_USERS_BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    kafka_text_t             name;
    size_t                   line;
    kf_password_credential_t credential;
} kf_user_entry_t;

typedef struct {
    kf_user_entry_t *entries; /* by name and kind */
    size_t           count;
    size_t           capacity;
} kf_users_t;

/* Gives the whole file, for OPENSSL_clear_free(), or NULL and errno. */
char *kf_users_read(const char *path, size_t *len);

/* Points into the line.  The name is empty for a blank line or a comment. */
const char *kf_users_split(kafka_text_t line, kafka_text_t *name, kafka_text_t *secret);

/* Gives why a file cannot hold this name, or NULL. */
const char *kf_users_check_name(kafka_text_t name);

/* Logs what is wrong.  Free `users` either way. */
bool kf_users_load(kf_users_t *users, const kafka_setup_t *setup, const char *path);
void kf_users_free(kf_users_t *users);

#endif
