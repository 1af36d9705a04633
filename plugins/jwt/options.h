/* The options of kafka_jwt.so. */

#ifndef JWT_OPTIONS_H
#define JWT_OPTIONS_H

#include "keyring.h"
#include "token.h"

/* Fills in both, or logs why not.  Either way the caller frees what they hold. */
bool jwt_read_options(const kafka_setup_t *setup, jwt_rules_t *rules,
                      jwt_keyring_t *ring);

#endif
