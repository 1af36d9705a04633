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

static const char *
parse(kafka_text_t message, kafka_text_t *name, kafka_text_t *password)
{
    kafka_text_t authzid = text_cut(&message, '\0');
    bool         whole = text_has(message, '\0');
    kafka_text_t claimed = text_cut(&message, '\0');

    /* The second field of such a message may be a password, so it is not reported. */
    if (!whole || text_has(message, '\0')) {
        return "the PLAIN message does not have three fields";
    }

    if (claimed.len == 0 || claimed.len > KF_PASSWORD_MAX_NAME_LEN) {
        return "the user's name is empty, or longer than 1000 bytes";
    }

    *name = claimed;
    *password = message;

    if (password->len == 0 || password->len > KF_PASSWORD_MAX_LEN) {
        return "the password is empty, or longer than 1024 bytes";
    }

    if (authzid.len > 0 && text_compare(authzid, claimed) != 0) {
        return "the authorization id differs from the user's name";
    }

    return NULL;
}

void
kf_password_plain(const kf_accounts_t *accounts, kafka_exchange_t *exchange,
                  kafka_text_t message)
{
    const kafka_host_t *host = accounts->host;
    kafka_text_t        name = {0};
    kafka_text_t        password = {0};
    const char         *problem = parse(message, &name, &password);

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
