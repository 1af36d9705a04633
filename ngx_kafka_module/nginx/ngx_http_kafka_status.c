/* kafka_status.  This file is built only into an nginx that has the http module. */

#include "ngx_kafka.h"

#include <ngx_http.h>

#define NGX_KAFKA_MAX_ANSWERS    8 /* that a worker is making or sending */
#define NGX_KAFKA_ANSWER_TIMEOUT 60000

#define NGX_KAFKA_TEXT "text/plain; charset=utf-8"

/* The page is the same for all, and builds itself from status.json with no markup. */
#define NGX_KAFKA_POLICY                                                                 \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "        \
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "           \
    "require-trusted-types-for 'script'"

/* It outlives its request if that is cut short. */
typedef struct {
    kf_status_t         status;
    ngx_http_request_t *request; /* NULL once that is over */
    bool                working;
    ngx_event_t         holder; /* keeps an exiting worker from leaving the request */
    kf_watched_t        services[];
} ngx_kafka_answer_t;

static const char ngx_kafka_page[] =
#include "ngx_kafka_page.h"
    ;

static ngx_uint_t ngx_kafka_answers;

static bool
ngx_kafka_add_header(ngx_http_request_t *r, const char *key, const char *value)
{
    ngx_table_elt_t *header = ngx_list_push(&r->headers_out.headers);

    if (header != NULL) {
        *header = (ngx_table_elt_t){.hash = 1,
                                    .key = {ngx_strlen(key), (u_char *) key},
                                    .value = {ngx_strlen(value), (u_char *) value}};
    }

    return header != NULL;
}

static ngx_int_t
ngx_kafka_respond(ngx_http_request_t *r, ngx_uint_t code, const char *type, kf_str_t body)
{
    if (!ngx_kafka_add_header(r, "Cache-Control", "no-store")
        || !ngx_kafka_add_header(r, "X-Content-Type-Options", "nosniff")
        || !ngx_kafka_add_header(r, "Content-Security-Policy", NGX_KAFKA_POLICY)) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_str_t content_type = {ngx_strlen(type), (u_char *) type};

    /* gzip_types is to see it without its parameters. */
    r->headers_out.content_type = content_type;
    r->headers_out.content_type_len = strcspn(type, ";");

    return ngx_http_send_response(
        r, code, NULL,
        &(ngx_http_complex_value_t){.value = {body.len, (u_char *) body.data}});
}

static ngx_int_t
ngx_kafka_say(ngx_http_request_t *r, ngx_uint_t code, const char *format, ...)
{
    u_char *text = ngx_pnalloc(r->pool, NGX_MAX_ERROR_STR);
    va_list arguments;

    if (text == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    va_start(arguments, format);
    size_t len = ngx_vsnprintf(text, NGX_MAX_ERROR_STR, format, arguments) - text;
    va_end(arguments);

    return ngx_kafka_respond(r, code, NGX_KAFKA_TEXT, (kf_str_t){(char *) text, len});
}

static ngx_int_t
ngx_kafka_say_ready(ngx_http_request_t *r, ngx_kafka_main_conf_t *kmcf)
{
    KF_EACH (service, NGX_KAFKA_ITEMS(ngx_kafka_service_t, &kmcf->services)) {
        kf_watched_t watched;

        ngx_kafka_watch_service(service, &watched);

        if (watched.problem != NULL) {
            return ngx_kafka_say(r, NGX_HTTP_SERVICE_UNAVAILABLE,
                                 "broker \"%s\" is not ready: %s\n", watched.name,
                                 watched.problem);
        }
    }

    return ngx_kafka_say(r, NGX_HTTP_OK, "ready\n");
}

static void
ngx_kafka_free_answer(ngx_kafka_answer_t *answer)
{
    if (answer->request == NULL && !answer->working) {
        ngx_kafka_answers--;
        free(answer->status.text);
        ngx_free(answer);
    }
}

static void
ngx_kafka_request_over(void *data)
{
    ngx_kafka_answer_t *answer = data;

    answer->request = NULL;
    ngx_kafka_free_answer(answer);
}

static void
ngx_kafka_send_answer(kf_status_t *status)
{
    ngx_kafka_answer_t *answer = KF_OWNER(status, ngx_kafka_answer_t, status);
    ngx_http_request_t *r = answer->request;

    if (answer->holder.timer_set) {
        ngx_del_timer(&answer->holder);
    }

    answer->working = false;

    if (r == NULL) {
        ngx_kafka_free_answer(answer);
        return;
    }

    ngx_connection_t *c = r->connection;

    ngx_http_set_log_request(c->log, r);
    ngx_http_finalize_request(
        r, status->text == NULL
               ? ngx_kafka_say(r, NGX_HTTP_SERVICE_UNAVAILABLE, "%s\n", status->failure)
               : ngx_kafka_respond(r, NGX_HTTP_OK,
                                   status->format == KF_STATUS_JSON
                                       ? "application/json"
                                       : "text/plain; version=0.0.4; charset=utf-8",
                                   (kf_str_t){status->text, status->len}));
    ngx_http_run_posted_requests(c);
}

static void
ngx_kafka_answer_is_late(ngx_event_t *ev)
{
    ngx_log_error(NGX_LOG_WARN, ev->log, 0,
                  "kafka: kafka_status has waited a minute for a thread or the disk");
}

static ngx_int_t
ngx_kafka_start_answer(ngx_http_request_t *r, ngx_kafka_main_conf_t *kmcf,
                       kf_status_format_t format)
{
    ngx_kafka_service_t *services = kmcf->services.elts;

    if (ngx_kafka_answers >= NGX_KAFKA_MAX_ANSWERS) {
        return ngx_kafka_say(r, NGX_HTTP_TOO_MANY_REQUESTS,
                             "this worker is busy with %d answers of kafka_status\n",
                             NGX_KAFKA_MAX_ANSWERS);
    }

    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(r->pool, 0);
    ngx_kafka_answer_t *answer =
        cleanup
            ? ngx_calloc(sizeof(*answer) + kmcf->services.nelts * sizeof(kf_watched_t),
                         r->connection->log)
            : NULL;

    if (answer == NULL) {
        return NGX_HTTP_INTERNAL_SERVER_ERROR;
    }

    ngx_kafka_answers++;
    cleanup->handler = ngx_kafka_request_over;
    cleanup->data = answer;
    answer->request = r;
    answer->working = true;
    answer->status = (kf_status_t){format,
                                   (kf_threads_t *) services->threads,
                                   {.items = answer->services},
                                   .done = ngx_kafka_send_answer};

    for (ngx_uint_t i = 0; i < kmcf->services.nelts; i++) {
        ngx_kafka_watch_service(&services[i], KF_PUSH(answer->status.services));
    }

    answer->holder = (ngx_event_t){.handler = ngx_kafka_answer_is_late,
                                   .data = &ngx_kafka_no_connection,
                                   .log = ngx_cycle->log};
    ngx_add_timer(&answer->holder, NGX_KAFKA_ANSWER_TIMEOUT);
    kf_status_start(&answer->status);
    r->main->count++;

    return NGX_DONE;
}

static ngx_int_t
ngx_kafka_status_handler(ngx_http_request_t *r)
{
    ngx_kafka_main_conf_t *kmcf =
        ngx_stream_cycle_get_module_main_conf(ngx_cycle, ngx_stream_kafka_module);
    const char *end = (char *) r->uri.data + r->uri.len;
    const char *slash = memrchr(r->uri.data, '/', r->uri.len);
    kf_str_t    leaf =
        slash ? (kf_str_t){slash + 1, end - slash - 1} : ngx_kafka_str(r->uri);

    if (!(r->method & (NGX_HTTP_GET | NGX_HTTP_HEAD))) {
        return NGX_HTTP_NOT_ALLOWED;
    }

    ngx_int_t rc = ngx_http_discard_request_body(r);

    if (rc != NGX_OK) {
        return rc;
    }

    if (kmcf == NULL || kmcf->services.nelts == 0) {
        return ngx_kafka_say(r, NGX_HTTP_SERVICE_UNAVAILABLE,
                             "this nginx has no kafka_broker and no kafka_pass\n");
    }

    if (leaf.len == 0) {
        return ngx_kafka_respond(r, NGX_HTTP_OK, "text/html; charset=utf-8",
                                 (kf_str_t){ngx_kafka_page, sizeof(ngx_kafka_page) - 1});
    }

    if (kf_str_is(leaf, "ready")) {
        return ngx_kafka_say_ready(r, kmcf);
    }

    if (kf_str_is(leaf, "metrics")) {
        return ngx_kafka_start_answer(r, kmcf, KF_STATUS_METRICS);
    }

    if (kf_str_is(leaf, "status.json")) {
        return ngx_kafka_start_answer(r, kmcf, KF_STATUS_JSON);
    }

    return ngx_kafka_say(r, NGX_HTTP_NOT_FOUND,
                         "the address must end in /, /metrics, /status.json or /ready\n");
}

static char *
ngx_kafka_status(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_http_core_loc_conf_t *clcf =
        ngx_http_conf_get_module_loc_conf(cf, ngx_http_core_module);

    (void) cmd;
    (void) conf;

    if (clcf->handler != NULL) {
        return clcf->handler == ngx_kafka_status_handler ? "is duplicate"
                                                         : "needs a location of its own";
    }

    clcf->handler = ngx_kafka_status_handler;
    clcf->auto_redirect =
        clcf->name.len > 0 && clcf->name.data[clcf->name.len - 1] == '/';

    return NGX_CONF_OK;
}

static ngx_command_t ngx_kafka_status_commands[] = {
    {.name = ngx_string("kafka_status"),
     .type = NGX_HTTP_LOC_CONF | NGX_CONF_NOARGS,
     .set = ngx_kafka_status},

    ngx_null_command};

static ngx_http_module_t ngx_http_kafka_status_module_ctx;

ngx_module_t ngx_http_kafka_status_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_http_kafka_status_module_ctx,
    .commands = ngx_kafka_status_commands,
    .type = NGX_HTTP_MODULE,
};
