/* SASL PLAIN, RFC 4616. */

#include <openssl/crypto.h>

#include "login.h"
#include "text.h"

typedef struct {
    kf_login_state_t head;
    kf_account_t     account;
    char             name[KF_PASSWORD_MAX_NAME_LEN + 1];
    char             password[KF_PASSWORD_MAX_LEN + 1];
} plain_t;

/* On a thread. */
static void
check_password(void *self, void *state, kafka_ticket_t ticket)
{
    const kf_accounts_t *accounts = self;
    plain_t             *login = state;
    const kf_account_t  *account = &login->account;
    bool                 allowed = false;

    for (size_t kind = 0; kind < KF_PASSWORD_KINDS && !allowed; kind++) {
        allowed = account->has[kind]
                  && kf_password_matches(&account->credentials[kind], login->password)
                  && !account->decoy;
    }

    OPENSSL_cleanse(login->password, sizeof(login->password));

    accounts->host->complete(ticket,
                             KAFKA_ANSWER(.verdict = allowed ? KAFKA_ALLOW : KAFKA_DENY,
                                          .name = text_of(login->name),
                                          .reason = allowed ? NULL : account->reason));
}

/* `name` stays empty unless it is fit for the log. */
static const char *
parse(const kafka_host_t *host, kafka_text_t message, kafka_text_t *name,
      kafka_text_t *password)
{
    kafka_text_t claimed;

    if (!host->split_plain(message, &claimed, password)) {
        return "the PLAIN message is malformed, lacks a name or a password, or has "
               "another user's authorization id";
    }

    if (claimed.len > KF_PASSWORD_MAX_NAME_LEN) {
        return "the user's name is longer than 1000 bytes";
    }

    *name = claimed;
    return password->len > KF_PASSWORD_MAX_LEN ? "the password is longer than 1024 bytes"
                                               : NULL;
}

void
kf_password_plain(const kf_accounts_t *accounts, kafka_exchange_t *exchange,
                  kafka_text_t message)
{
    const kafka_host_t *host = accounts->host;
    kafka_text_t        name = {0};
    kafka_text_t        password = {0};
    const char         *problem = parse(host, message, &name, &password);

    if (problem != NULL) {
        host->complete(exchange->ticket, KAFKA_ANSWER(.name = name, .reason = problem));
        return;
    }

    plain_t *login = OPENSSL_zalloc(sizeof(*login));

    if (login == NULL) {
        host->complete(exchange->ticket,
                       KAFKA_ANSWER(.verdict = KAFKA_FAIL, .reason = "out of memory"));
        return;
    }

    login->head.size = sizeof(*login);
    memcpy(login->name, name.data, name.len);
    memcpy(login->password, password.data, password.len);
    kf_account_for_plain(accounts, exchange->client->store, name, &login->account);

    exchange->state = login;
    host->offload(exchange, check_password);
}
