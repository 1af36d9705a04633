/* The hashes that htpasswd writes.  Any thread may call. */

#ifndef KF_PASSWORD_HTPASSWD_H
#define KF_PASSWORD_HTPASSWD_H

#include "kafka_plugin.h"

/* Gives why the hash is of no use, or NULL.  It then fits KF_PASSWORD_MAX_HASH_LEN. */
const char *kf_htpasswd_check(kafka_text_t hash);

/* DES crypt, which reads only eight characters of a password. */
bool kf_htpasswd_is_des(kafka_text_t hash);

/* Slow.  The hash has passed the check. */
bool kf_htpasswd_matches(const char *hash, const char *password);

#endif
