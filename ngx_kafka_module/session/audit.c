#include "session/audit.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/report.h"
#include "session/json.h"
#include "session/plugin.h"
#include "session/session.h"

#define MAX_TEXT_LEN    1024 /* of a name outside a change, so strangers write little */
#define MAX_MESSAGE_LEN (4L << 20)
#define COMPLAINT_EVERY 60000 /* ms */

typedef struct {
    FILE  *out;
    char  *bytes;
    size_t len;
    int    fd;
} line_t;

static void
add(line_t *line, const char *key, kf_str_t text)
{
    fprintf(line->out, ",\"%s\":", key);
    kf_json_text(line->out, (kf_str_t){text.data, MIN(text.len, MAX_TEXT_LEN)});
}

static bool
begin(line_t *line, const kf_session_t *session, const char *event)
{
    int64_t   now_ms = kf_wall_ms();
    struct tm now;
    char      time[32];

    if (session->listener->audit_fd == NULL
        || (line->out = open_memstream(&line->bytes, &line->len)) == NULL) {
        return false;
    }

    line->fd = *session->listener->audit_fd;
    strftime(time, sizeof(time), "%FT%T", gmtime_r(&(time_t){now_ms / 1000}, &now));
    fprintf(line->out, "{\"time\":\"%s.%03dZ\",\"event\":\"%s\"", time,
            (int) (now_ms % 1000), event);
    add(line, "service", kf_str(session->service->name));
    add(line, "principal", session->principal);
    add(line, "address", kf_str(session->peer));
    add(line, "client_id", kf_session_client_id(session));

    return true;
}

static void
end(line_t *line)
{
    static int64_t quiet_until_ms;

    fputs("}\n", line->out);
    errno = ENOSPC; /* what a short write means */

    if ((fclose(line->out) != 0
         || write(line->fd, line->bytes, line->len) != (ssize_t) line->len)
        && kf_may_repeat(&quiet_until_ms, COMPLAINT_EVERY)) {
        kf_report(KF_ERROR, "lines of kafka_audit_log are being lost: %s",
                  strerrordesc_np(errno));
    }

    free(line->bytes);
}

void
kf_audit_login(kf_session_t *session, const char *mechanism)
{
    line_t line;

    kf_tally_event(session->listener->tally, KF_EVENT_LOGIN, 1);

    if (begin(&line, session, "login")) {
        add(&line, "mechanism", kf_str(mechanism));
        end(&line);
    }
}

void
kf_audit_failed_login(kf_session_t *session, const char *mechanism, kf_str_t user,
                      const char *reason)
{
    line_t line;

    kf_tally_event(session->listener->tally, KF_EVENT_FAILED_LOGIN, 1);
    kf_socket_report(&session->socket, "login failed with %s for \"%.*s\": %s",
                     mechanism ? mechanism : "no mechanism", KF_EXCERPT(user), reason);

    if (begin(&line, session, "login_failed")) {
        add(&line, "mechanism", kf_str(mechanism));
        add(&line, "user", user);
        add(&line, "reason", kf_str(reason));
        end(&line);
    }
}

void
kf_audit_denial(const kf_request_t *req, const kafka_access_t *access, size_t more)
{
    const char *operation = kf_operation_name(access->operation);
    const char *resource = kf_resource_name(access->resource);
    kf_str_t    name = {access->any ? NULL : access->name.data, access->name.len};
    line_t      line;

    kf_tally_event(req->session->listener->tally, KF_EVENT_DENIAL, 1 + more);
    kf_socket_note(&req->session->socket, "%s: \"%.*s\" is denied %s on %s \"%.*s\"",
                   req->api->name, KF_EXCERPT(req->session->principal), operation,
                   resource, KF_EXCERPT(access->any ? kf_str("(any)") : name));

    if (begin(&line, req->session, "denied")) {
        add(&line, "api", kf_str(req->api->name));
        add(&line, "operation", kf_str(operation));
        add(&line, "resource", kf_str(resource));
        add(&line, "name", name);

        if (more > 0) {
            fprintf(line.out, ",\"more\":%zu", more);
        }

        end(&line);
    }
}

static bool
sounds_secret(kf_str_t setting)
{
    static const char *const words[] = {"password", "secret", "jaas", "key", "token"};
    char                     name[256];

    snprintf(name, sizeof(name), "%.*s", KF_EXCERPT(setting));

    for (size_t i = 0; i < KF_COUNT(words); i++) {
        if (strcasestr(name, words[i]) != NULL) {
            return true;
        }
    }

    return false;
}

/* Credentials are bytes, which are never written. */
static bool
is_secret(const kf_schema_t *schema, const kf_field_t *field, const void *value)
{
    return (schema == &kf_config_pair_schema || schema == &kf_config_edit_schema)
           && strcmp(field->name, "value") == 0
           && sounds_secret(*(const kf_str_t *) value);
}

/* A message may quote a secret, and the settings are only every default. */
static bool
is_noise(const kf_schema_t *schema, const kf_field_t *field, const void *value)
{
    (void) schema;
    (void) value;

    return strcmp(field->name, "error_message") == 0
           || strcmp(field->name, "configs") == 0
           || strcmp(field->name, "throttle_time_ms") == 0;
}

void
kf_audit_change(const kf_request_t *req)
{
    line_t line;

    if (begin(&line, req->session, "change")) {
        add(&line, "api", kf_str(req->api->name));
        fputs(",\"request\":", line.out);

        bool whole = kf_json_message(line.out, req->api->request, req->in, req->version,
                                     MAX_MESSAGE_LEN, is_secret);

        fputs(",\"response\":", line.out);
        whole &= kf_json_message(line.out, req->api->response,
                                 req->has_reply ? req->out : NULL, req->version,
                                 MAX_MESSAGE_LEN, is_noise);
        fputs(whole ? "" : ",\"truncated\":true", line.out);
        end(&line);
    }
}

void
kf_audit_creation(const kf_request_t *req, kf_str_t topic)
{
    line_t line;

    if (begin(&line, req->session, "change")) {
        add(&line, "api", kf_str(req->api->name));
        add(&line, "created", topic);
        end(&line);
    }
}
