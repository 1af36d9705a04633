/* The built-in "password" plugin: its options and its callbacks. */

#include <openssl/crypto.h>
#include <stdlib.h>

#include "login.h"
#include "text.h"

/* Workers already fill the cores.  The second thread keeps one slow hash from all else.
 */
#define DEFAULT_THREADS 2
#define MAX_THREADS     64

#define REFUSE(setup, ...)                                                               \
    ((setup)->host->log((setup)->context, KAFKA_LOG_ERROR, __VA_ARGS__), false)

static const char *const mechanisms[] = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", NULL};

static bool
read_options(kafka_setup_t *setup, const char **file)
{
    setup->threads = DEFAULT_THREADS;

    for (size_t i = 0; i < setup->option_count; i++) {
        const kafka_option_t *option = &setup->options[i];

        if (strcmp(option->key, "file") == 0) {
            if (*file != NULL || *option->value == '\0') {
                return REFUSE(setup, "file= takes one path; give it once");
            }

            *file = option->value;

        } else if (strcmp(option->key, "threads") == 0) {
            int32_t threads = text_number(text_of(option->value));

            if (threads < 1 || threads > MAX_THREADS) {
                return REFUSE(setup, "threads= is \"%s\"; write a number from 1 to %d",
                              option->value, MAX_THREADS);
            }

            setup->threads = (unsigned) threads;

        } else {
            return REFUSE(setup,
                          "unknown option \"%s\"; the password plugin takes file= and "
                          "threads=",
                          option->key);
        }
    }

    return true;
}

static bool
load(kf_accounts_t *accounts, const kafka_setup_t *setup, const char *file)
{
    if (file != NULL) {
        const char *path = setup->host->full_path(setup->context, file);

        if (path == NULL) {
            return REFUSE(setup, "out of memory");
        }

        if (!kf_users_load(&accounts->users, setup, path)) {
            return false;
        }
    }

    return kf_accounts_index(accounts) || REFUSE(setup, "out of memory");
}

static void
release(void *self)
{
    kf_accounts_free(self);
    free(self);
}

static void *
configure(kafka_setup_t *setup)
{
    kf_accounts_t *accounts = calloc(1, sizeof(*accounts));
    const char    *file = NULL;

    if (accounts == NULL) {
        setup->host->log(setup->context, KAFKA_LOG_ERROR, "out of memory");
        return NULL;
    }

    if (!read_options(setup, &file) || !load(accounts, setup, file)) {
        release(accounts);
        return NULL;
    }

    accounts->host = setup->host;
    setup->mechanisms = mechanisms;
    return accounts;
}

static void
login(void *self, kafka_exchange_t *exchange, const char *mechanism, kafka_text_t message)
{
    for (kf_password_kind_t kind = KF_PASSWORD_SCRAM_256; kind <= KF_PASSWORD_SCRAM_512;
         kind++) {
        if (strcmp(mechanism, kf_password_mechanism(kind)) == 0) {
            kf_password_scram(self, exchange, kind, message);
            return;
        }
    }

    kf_password_plain(self, exchange, message);
}

static void
end(void *self, void *state)
{
    const kf_login_state_t *head = state;

    (void) self;
    OPENSSL_clear_free(state, head->size);
}

const kafka_plugin_t kafka_plugin_password = {
    KAFKA_PLUGIN_HEAD, .configure = configure, .release = release, .login = login,
    .end = end,
};
