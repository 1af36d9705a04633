/* Asking for a new password. */

#ifndef KF_PROMPT_H
#define KF_PROMPT_H

#include "password/credential.h"

/* With room for a CR and the terminator. */
typedef char kf_typed_t[KF_PASSWORD_MAX_LEN + 2];

/*
 * Asks twice without echo if standard input is a terminal, or else reads one line.  Gives
 * why there is no password, or NULL.  The caller wipes it.
 */
const char *kf_prompt_password(kf_typed_t password);

#endif
