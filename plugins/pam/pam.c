/* kafka_pam.so: checks PLAIN logins with a PAM service, on the host's threads. */

#include "kafka_plugin.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <security/pam_appl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_USER_LEN    255
#define DEFAULT_THREADS 4
#define MAX_THREADS     64

/* PAM folds a service's name to lower case, and cuts it at a slash. */
#define SERVICE_CHARS "abcdefghijklmnopqrstuvwxyz0123456789-_."

#define REFUSE(setup, ...)                                                               \
    ((setup)->host->log((setup)->context, KAFKA_LOG_ERROR, __VA_ARGS__), false)

typedef struct {
    const kafka_host_t *host;
    kafka_context_t    *context;
    const char         *service;
    const char         *confdir;
    char                path[PATH_MAX]; /* of the service's file */
} plugin_t;

typedef struct {
    char user[MAX_USER_LEN + 1];
    char password[PAM_MAX_RESP_SIZE];
    char address[128];
} login_t;

static bool
read_option(plugin_t *plugin, kafka_setup_t *setup, const char *key, const char *value)
{
    if (strcmp(key, "service") == 0 && plugin->service == NULL) {
        plugin->service = value;

        return (value[0] && value[strspn(value, SERVICE_CHARS)] == '\0')
               || REFUSE(setup, "service=%s must be a file's name, in lower case", value);
    }

    if (strcmp(key, "confdir") == 0 && plugin->confdir == NULL) {
        plugin->confdir = setup->host->full_path(setup->context, value);
        return plugin->confdir != NULL;
    }

    if (strcmp(key, "threads") == 0 && setup->threads == 0) {
        char *end;
        long  count = strtol(value, &end, 10);

        setup->threads = (unsigned) count;

        return (*end == '\0' && count >= 1 && count <= MAX_THREADS)
               || REFUSE(setup, "threads=%s must be from 1 to %d", value, MAX_THREADS);
    }

    return REFUSE(setup,
                  "unknown or repeated option \"%s\"; use service=, confdir= and "
                  "threads=",
                  key);
}

/* Without the file, PAM would fall back on the service "other". */
static bool
has_service(plugin_t *plugin, const kafka_setup_t *setup)
{
    if (plugin->service == NULL) {
        return REFUSE(setup, "service= is missing; name a file of /etc/pam.d");
    }

    snprintf(plugin->path, sizeof(plugin->path), "%s/%s",
             plugin->confdir ? plugin->confdir : "/etc/pam.d", plugin->service);

    return access(plugin->path, R_OK) == 0
           || REFUSE(setup, "cannot read the PAM service \"%s\": %s", plugin->path,
                     strerror(errno));
}

static void *
configure(kafka_setup_t *setup)
{
    static const char *const mechanisms[] = {"PLAIN", NULL};

    plugin_t plugin = {.host = setup->host, .context = setup->context};

    for (size_t i = 0; i < setup->option_count; i++) {
        if (!read_option(&plugin, setup, setup->options[i].key,
                         setup->options[i].value)) {
            return NULL;
        }
    }

    if (!has_service(&plugin, setup)) {
        return NULL;
    }

    setup->mechanisms = mechanisms;
    setup->threads = setup->threads ? setup->threads : DEFAULT_THREADS;

    plugin_t *self = malloc(sizeof(*self));

    return self ? memcpy(self, &plugin, sizeof(plugin)) : NULL;
}

/* The host's threads block every signal, and a helper would inherit that for good. */
static void
unblock_signals(void)
{
    sigset_t none;

    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

/*
 * Modules run helpers and wait for them.  nginx's handler would reap those first, though
 * a worker has no children of its own.
 */
static bool
start(void *self)
{
    (void) self;

    return signal(SIGCHLD, SIG_DFL) != SIG_ERR
           && pthread_atfork(NULL, NULL, unblock_signals) == 0;
}

static void
free_responses(struct pam_response *responses, int count)
{
    for (int i = 0; i < count; i++) {
        if (responses[i].resp) {
            explicit_bzero(responses[i].resp, strlen(responses[i].resp));
            free(responses[i].resp);
        }
    }

    free(responses);
}

/* Hidden prompts get the password.  A module might log the answer to a visible one. */
static int
converse(int count, const struct pam_message **messages, struct pam_response **out,
         void *data)
{
    const login_t       *login = data;
    struct pam_response *responses = calloc((size_t) count, sizeof(*responses));

    if (responses == NULL) {
        return PAM_BUF_ERR;
    }

    for (int i = 0; i < count; i++) {
        int style = messages[i]->msg_style;

        if (style == PAM_TEXT_INFO || style == PAM_ERROR_MSG) {
            continue;
        }

        responses[i].resp = style == PAM_PROMPT_ECHO_OFF ? strdup(login->password) : NULL;

        if (responses[i].resp == NULL) {
            free_responses(responses, count);
            return PAM_CONV_ERR;
        }
    }

    /* Some modules want no response to their notices. */
    if (out == NULL) {
        free_responses(responses, count);
    } else {
        *out = responses;
    }

    return PAM_SUCCESS;
}

/* The host delays a failure without holding a thread. */
static void
skip_delay(int status, unsigned microseconds, void *data)
{
    (void) status;
    (void) microseconds;
    (void) data;
}

static int
run_stack(pam_handle_t *pam, const login_t *login)
{
    const int flags = PAM_SILENT | PAM_DISALLOW_NULL_AUTHTOK;
    int       status = pam_set_item(pam, PAM_RHOST, login->address);

    if (status == PAM_SUCCESS) {
        status = pam_set_item(pam, PAM_FAIL_DELAY, (const void *) skip_delay);
    }

    if (status == PAM_SUCCESS) {
        status = pam_authenticate(pam, flags);
    }

    return status == PAM_SUCCESS ? pam_acct_mgmt(pam, flags) : status;
}

static bool
is_fault(int status)
{
    switch (status) {
    case PAM_SUCCESS:
    case PAM_AUTH_ERR:
    case PAM_USER_UNKNOWN:
    case PAM_PERM_DENIED:
    case PAM_MAXTRIES:
    case PAM_ACCT_EXPIRED:
    case PAM_AUTHTOK_EXPIRED:
    case PAM_NEW_AUTHTOK_REQD:
        return false;
    default:
        return true;
    }
}

static void
check(void *self, void *state, kafka_ticket_t ticket)
{
    const plugin_t *plugin = self;
    login_t        *login = state;
    struct pam_conv conversation = {converse, login};
    pam_handle_t   *pam = NULL;
    const void     *user = login->user;
    char            reason[256];

    /* That the master could read it says nothing of this worker, or of now. */
    bool is_readable = access(plugin->path, R_OK) == 0;
    int  status = is_readable ? pam_start_confdir(plugin->service, login->user,
                                                  &conversation, plugin->confdir, &pam)
                              : PAM_ABORT;

    if (status != PAM_SUCCESS) {
        snprintf(reason, sizeof(reason),
                 "workers cannot %s the PAM service \"%s\"; check its file, and that "
                 "nginx's user may read it",
                 is_readable ? "start" : "read", plugin->service);
        plugin->host->complete(ticket,
                               KAFKA_ANSWER(.verdict = KAFKA_FAIL, .reason = reason));
        return;
    }

    status = run_stack(pam, login);

    /* A module may have given the name its proper spelling. */
    if (status == PAM_SUCCESS) {
        status = pam_get_item(pam, PAM_USER, &user);
    }

    snprintf(reason, sizeof(reason), "PAM: %s", pam_strerror(pam, status));

    /* Not KAFKA_FAIL, which a client can tell: some faults strike only real accounts. */
    if (is_fault(status)) {
        plugin->host->log(plugin->context, KAFKA_LOG_ERROR, "%s", reason);
    }

    plugin->host->complete(
        ticket, KAFKA_ANSWER(.verdict = status == PAM_SUCCESS ? KAFKA_ALLOW : KAFKA_DENY,
                             .name = {user, user ? strlen(user) : 0},
                             .reason = status == PAM_SUCCESS ? NULL : reason));
    pam_end(pam, status);
}

/*
 * Modules copy the name into syslog as it is.  LDAP ignores spaces at its ends, so they
 * would let one user in under several names, past any deny.
 */
static bool
is_clean_name(kafka_text_t text)
{
    for (size_t i = 0; i < text.len; i++) {
        if ((unsigned char) text.data[i] < ' ' || text.data[i] == '\177') {
            return false;
        }
    }

    return text.data[0] != ' ' && text.data[text.len - 1] != ' ';
}

static void
log_in(void *self, kafka_exchange_t *exchange, const char *mechanism,
       kafka_text_t message)
{
    const kafka_host_t *host = ((plugin_t *) self)->host;
    const char         *reason = NULL;
    kafka_text_t        user, password;
    login_t            *login = NULL;

    (void) mechanism;

    if (!host->split_plain(message, &user, &password)) {
        reason = "the PLAIN message is malformed";
    } else if (user.len > MAX_USER_LEN || password.len >= PAM_MAX_RESP_SIZE) {
        reason = "the name or the password is too long for PAM";
    } else if (!is_clean_name(user)) {
        reason = "the name has a control character, or a space at one end";
    } else if ((login = calloc(1, sizeof(*login))) == NULL) {
        reason = "out of memory";
    }

    if (login == NULL) {
        host->complete(exchange->ticket, KAFKA_ANSWER(.name = user, .reason = reason));
        return;
    }

    memcpy(login->user, user.data, user.len);
    memcpy(login->password, password.data, password.len);
    snprintf(login->address, sizeof(login->address), "%s", exchange->client->address);

    exchange->state = login;
    host->offload(exchange, check);
}

static void
end(void *self, void *state)
{
    (void) self;

    explicit_bzero(state, sizeof(login_t));
    free(state);
}

KAFKA_PLUGIN_EXPORT const kafka_plugin_t kafka_plugin = {
    KAFKA_PLUGIN_HEAD, .configure = configure, .release = free,
    .start = start,    .login = log_in,        .end = end,
};
