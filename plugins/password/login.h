/* The mechanisms.  Each call is one round of a login, and answers or offloads it. */

#ifndef KF_PASSWORD_LOGIN_H
#define KF_PASSWORD_LOGIN_H

#include "account.h"

/* Begins an exchange's state, which is one block that `end` wipes and frees. */
typedef struct {
    size_t size;
} kf_login_state_t;

void kf_password_plain(const kf_accounts_t *accounts, kafka_exchange_t *exchange,
                       kafka_text_t message);
void kf_password_scram(const kf_accounts_t *accounts, kafka_exchange_t *exchange,
                       kf_password_kind_t kind, kafka_text_t message);

#endif
