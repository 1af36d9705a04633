/* The stream module: the directives that make a server a Kafka listener. */

#include "ngx_kafka.h"

#define NGX_KAFKA_DEFAULT_MAX_REQUEST_SIZE ((size_t) 100 << 20)
#define NGX_KAFKA_DEFAULT_IDLE_TIMEOUT     600000

char *
ngx_kafka_take_server(ngx_conf_t *cf, ngx_kafka_srv_conf_t *kscf)
{
    ngx_stream_core_srv_conf_t *cscf =
        ngx_stream_conf_get_module_srv_conf(cf, ngx_stream_core_module);

    if (kscf->file != NULL) {
        return "needs a server of its own; one has only one of \"kafka\", \"kafka_peer\" "
               "and \"kafka_pass\"";
    }

    if (cscf->handler != NULL) {
        return "needs a server of its own, without \"proxy_pass\" or \"return\"";
    }

    cscf->handler = ngx_kafka_connection_handler;
    kscf->file = cf->conf_file->file.name.data;
    kscf->line = cf->conf_file->line;

    return NGX_CONF_OK;
}

static char *
ngx_kafka(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    char *rv = ngx_conf_set_str_slot(cf, cmd, conf);

    return rv == NGX_CONF_OK ? ngx_kafka_take_server(cf, conf) : rv;
}

static char *
ngx_kafka_advertise(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_srv_conf_t *kscf = conf;
    ngx_str_t            *value = cf->args->elts;
    ngx_int_t             node_id = KF_ANY_NODE;
    size_t                prefix = sizeof("node=") - 1;

    (void) cmd;

    if (cf->args->nelts == 3
        && (ngx_strncmp(value[2].data, "node=", prefix) != 0
            || (node_id = ngx_atoi(value[2].data + prefix, value[2].len - prefix))
                   == NGX_ERROR
            || node_id > INT32_MAX)) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "invalid parameter \"%V\"; it must be node=ID", &value[2]);
        return NGX_CONF_ERROR;
    }

    if (kscf->patterns == NGX_CONF_UNSET_PTR
        && (kscf->patterns = ngx_array_create(cf->pool, 1, sizeof(kf_pattern_t)))
               == NULL) {
        return NGX_CONF_ERROR;
    }

    for (ngx_uint_t i = 0; i < kscf->patterns->nelts; i++) {
        if (((kf_pattern_t *) kscf->patterns->elts)[i].node_id == node_id) {
            return "is duplicate";
        }
    }

    kf_pattern_t *pattern = ngx_array_push(kscf->patterns);

    if (pattern == NULL) {
        return NGX_CONF_ERROR;
    }

    const char *problem =
        kf_pattern_parse(ngx_kafka_str(value[1]), (int32_t) node_id, pattern);

    if (problem != NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "invalid kafka_advertise \"%V\": %s",
                           &value[1], problem);
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

static char *
ngx_kafka_check_request_size(ngx_conf_t *cf, void *post, void *field)
{
    size_t size = *(size_t *) field;

    (void) cf;
    (void) post;

    return size < 1024 || size > (size_t) 1 << 30 ? "must be between 1k and 1024m"
                                                  : NGX_CONF_OK;
}

static char *
ngx_kafka_check_timeout(ngx_conf_t *cf, void *post, void *field)
{
    (void) cf;
    (void) post;

    return *(ngx_msec_t *) field == 0 ? "must be above 0" : NGX_CONF_OK;
}

static char *
ngx_kafka_check_buffered(ngx_conf_t *cf, void *post, void *field)
{
    (void) cf;
    (void) post;

    return *(size_t *) field < (size_t) 1 << 20 ? "must be 1m at least" : NGX_CONF_OK;
}

static ngx_conf_post_t       ngx_kafka_buffered_post = {ngx_kafka_check_buffered};
static ngx_conf_post_t       ngx_kafka_request_size_post = {ngx_kafka_check_request_size};
static ngx_conf_post_t       ngx_kafka_timeout_post = {ngx_kafka_check_timeout};
static ngx_conf_num_bounds_t ngx_kafka_connections_bounds = {ngx_conf_check_num_bounds, 1,
                                                             -1};

#define NGX_KAFKA_INHERITED (NGX_STREAM_MAIN_CONF | NGX_STREAM_SRV_CONF)

static ngx_command_t ngx_kafka_commands[] = {
    {.name = ngx_string("kafka_broker"),
     .type = NGX_STREAM_MAIN_CONF | NGX_CONF_BLOCK | NGX_CONF_TAKE1,
     .set = ngx_kafka_broker_block,
     .conf = NGX_STREAM_MAIN_CONF_OFFSET},

    {.name = ngx_string("kafka"),
     .type = NGX_STREAM_SRV_CONF | NGX_CONF_TAKE1,
     .set = ngx_kafka,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, broker_name)},

    {.name = ngx_string("kafka_peer"),
     .type = NGX_STREAM_SRV_CONF | NGX_CONF_TAKE1,
     .set = ngx_kafka_peer_port,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, broker_name)},

    {.name = ngx_string("kafka_advertise"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE12,
     .set = ngx_kafka_advertise,
     .conf = NGX_STREAM_SRV_CONF_OFFSET},

    {.name = ngx_string("kafka_max_request_size"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_size_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, max_request_size),
     .post = &ngx_kafka_request_size_post},

    {.name = ngx_string("kafka_idle_timeout"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_msec_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, idle_timeout),
     .post = &ngx_kafka_timeout_post},

    {.name = ngx_string("kafka_max_connections"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_num_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, max_connections),
     .post = &ngx_kafka_connections_bounds},

    {.name = ngx_string("kafka_max_pending_logins"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_num_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, max_pending_logins),
     .post = &ngx_kafka_connections_bounds},

    {.name = ngx_string("kafka_max_buffered"),
     .type = NGX_STREAM_MAIN_CONF | NGX_CONF_TAKE1,
     .set = ngx_conf_set_size_slot,
     .conf = NGX_STREAM_MAIN_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_main_conf_t, max_buffered),
     .post = &ngx_kafka_buffered_post},

    {.name = ngx_string("kafka_plugin"),
     .type = NGX_STREAM_MAIN_CONF | NGX_CONF_2MORE,
     .set = ngx_kafka_plugin,
     .conf = NGX_STREAM_MAIN_CONF_OFFSET},

    {.name = ngx_string("kafka_sasl"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE12,
     .set = ngx_kafka_sasl,
     .conf = NGX_STREAM_SRV_CONF_OFFSET},

    {.name = ngx_string("kafka_authorize"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_kafka_use_plugin,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, authorizer)},

    {.name = ngx_string("kafka_ssl_principal"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_kafka_use_plugin,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, identifier)},

    {.name = ngx_string("kafka_ssl_principal_rules"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_kafka_principal_rules,
     .conf = NGX_STREAM_SRV_CONF_OFFSET},

    {.name = ngx_string("kafka_auth_timeout"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_msec_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, auth_timeout),
     .post = &ngx_kafka_timeout_post},

    {.name = ngx_string("kafka_auth_lifetime"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_msec_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, auth_lifetime)},

    {.name = ngx_string("kafka_auth_delay"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_msec_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, auth_delay)},

    {.name = ngx_string("kafka_audit_log"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_kafka_audit_log,
     .conf = NGX_STREAM_SRV_CONF_OFFSET},

    {.name = ngx_string("kafka_quota"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_1MORE,
     .set = ngx_kafka_quota,
     .conf = NGX_STREAM_SRV_CONF_OFFSET},

    {.name = ngx_string("kafka_pass"),
     .type = NGX_STREAM_SRV_CONF | NGX_CONF_TAKE1,
     .set = ngx_kafka_pass,
     .conf = NGX_STREAM_SRV_CONF_OFFSET},

    {.name = ngx_string("kafka_proxy_sasl"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_1MORE,
     .set = ngx_kafka_proxy_sasl,
     .conf = NGX_STREAM_SRV_CONF_OFFSET},

    {.name = ngx_string("kafka_proxy_connect_timeout"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_msec_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.dial.timeout),
     .post = &ngx_kafka_timeout_post},

    {.name = ngx_string("kafka_proxy_timeout"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_msec_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.timeout),
     .post = &ngx_kafka_timeout_post},

    {.name = ngx_string("kafka_proxy_ssl"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_FLAG,
     .set = ngx_conf_set_flag_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.dial.tls)},

    {.name = ngx_string("kafka_proxy_ssl_verify"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_FLAG,
     .set = ngx_conf_set_flag_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.dial.verify)},

    {.name = ngx_string("kafka_proxy_ssl_trusted_certificate"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_str_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.dial.trusted_certificate)},

    {.name = ngx_string("kafka_proxy_ssl_certificate"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_str_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.dial.certificate)},

    {.name = ngx_string("kafka_proxy_ssl_certificate_key"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_str_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.dial.certificate_key)},

    {.name = ngx_string("kafka_proxy_ssl_name"),
     .type = NGX_KAFKA_INHERITED | NGX_CONF_TAKE1,
     .set = ngx_conf_set_str_slot,
     .conf = NGX_STREAM_SRV_CONF_OFFSET,
     .offset = offsetof(ngx_kafka_srv_conf_t, pass.dial.name)},

    ngx_null_command};

static void *
ngx_kafka_create_main_conf(ngx_conf_t *cf)
{
    ngx_kafka_main_conf_t *kmcf = ngx_pcalloc(cf->pool, sizeof(*kmcf));

    if (kmcf == NULL
        || ngx_array_init(&kmcf->brokers, cf->pool, 1, sizeof(void *)) != NGX_OK
        || ngx_array_init(&kmcf->plugins, cf->pool, 1, sizeof(void *)) != NGX_OK
        || ngx_array_init(&kmcf->services, cf->pool, 1, sizeof(ngx_kafka_service_t))
               != NGX_OK
        || ngx_array_init(&kmcf->servers, cf->pool, 1, sizeof(void *)) != NGX_OK) {
        return NULL;
    }

    kmcf->max_buffered = NGX_CONF_UNSET_SIZE;

    return kmcf;
}

static void *
ngx_kafka_create_srv_conf(ngx_conf_t *cf)
{
    ngx_kafka_srv_conf_t *kscf = ngx_pcalloc(cf->pool, sizeof(*kscf));

    if (kscf != NULL) {
        kscf->patterns = NGX_CONF_UNSET_PTR;
        kscf->max_request_size = NGX_CONF_UNSET_SIZE;
        kscf->idle_timeout = NGX_CONF_UNSET_MSEC;
        kscf->max_connections = kscf->max_pending_logins = NGX_CONF_UNSET;
        kscf->sasl = kscf->quotas = NGX_CONF_UNSET_PTR;
        kscf->auth_timeout = kscf->auth_lifetime = kscf->auth_delay = NGX_CONF_UNSET_MSEC;
        kscf->audit_log = NGX_CONF_UNSET_PTR;
        ngx_kafka_create_pass_conf(&kscf->pass);
    }

    return kscf;
}

static char *
ngx_kafka_bind_broker(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    kf_address_t address;

    ngx_kafka_warn_of_idle_pass(cf, conf);
    conf->broker = ngx_kafka_find_broker(
        ngx_stream_conf_get_module_main_conf(cf, ngx_stream_kafka_module),
        &conf->broker_name);

    if (conf->broker == NULL) {
        ngx_kafka_conf_error(cf->log, conf,
                             "unknown broker \"%V\"; declare it with \"kafka_broker\"",
                             &conf->broker_name);
        return NGX_CONF_ERROR;
    }

    conf->listener.tally = conf->for_peers ? NULL : conf->broker->tally;

    if (!conf->for_peers && conf->patterns != NULL
        && !kf_patterns_address(conf->listener.advertise, (int32_t) conf->broker->node_id,
                                &address)) {
        ngx_kafka_conf_error(
            cf->log, conf,
            "\"kafka_advertise\" gives node %i no address with a port up "
            "to 65535; add one with node=%i for the server",
            conf->broker->node_id, conf->broker->node_id);
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

static char *
ngx_kafka_merge_srv_conf(ngx_conf_t *cf, void *parent, void *child)
{
    ngx_kafka_srv_conf_t       *prev = parent;
    ngx_kafka_srv_conf_t       *conf = child;
    ngx_stream_core_srv_conf_t *cscf =
        ngx_stream_conf_get_module_srv_conf(cf, ngx_stream_core_module);
    bool passes = conf->pass.upstream != NULL;

    if (conf->file != NULL && cscf->handler != ngx_kafka_connection_handler) {
        ngx_kafka_conf_error(
            cf->log, conf,
            "\"%s\" needs a server of its own, without \"proxy_pass\" or \"return\"",
            passes            ? "kafka_pass"
            : conf->for_peers ? "kafka_peer"
                              : "kafka");
        return NGX_CONF_ERROR;
    }

    if (conf->file != NULL && !ngx_kafka_confine_sessions(cf)) {
        return NGX_CONF_ERROR;
    }

    if (conf->for_peers) {
        return ngx_kafka_bind_broker(cf, conf) == NGX_CONF_OK
                   ? ngx_kafka_merge_peer_port(cf, conf)
                   : NGX_CONF_ERROR;
    }

    ngx_conf_merge_ptr_value(conf->patterns, prev->patterns, NULL);
    ngx_conf_merge_size_value(conf->max_request_size, prev->max_request_size,
                              NGX_KAFKA_DEFAULT_MAX_REQUEST_SIZE);
    ngx_conf_merge_msec_value(conf->idle_timeout, prev->idle_timeout,
                              NGX_KAFKA_DEFAULT_IDLE_TIMEOUT);
    ngx_conf_merge_value(conf->max_connections, prev->max_connections, NGX_CONF_UNSET);
    ngx_conf_merge_value(conf->max_pending_logins, prev->max_pending_logins,
                         NGX_KAFKA_DEFAULT_MAX_PENDING_LOGINS);
    ngx_conf_merge_ptr_value(conf->quotas, prev->quotas, NULL);

    conf->listener.max_request_bytes = conf->max_request_size;
    conf->listener.idle_timeout_ms = (int64_t) conf->idle_timeout;

    if (conf->patterns != NULL) {
        conf->listener.advertise.items = conf->patterns->elts;
        conf->listener.advertise.count = (int32_t) conf->patterns->nelts;
    }

    if (conf->file == NULL) {
        return NGX_CONF_OK;
    }

    ngx_kafka_main_conf_t *kmcf =
        ngx_stream_conf_get_module_main_conf(cf, ngx_stream_kafka_module);
    ngx_kafka_srv_conf_t **slot = ngx_array_push(&kmcf->servers);

    if (slot == NULL
        || (passes ? ngx_kafka_merge_pass(cf, prev, conf)
                   : ngx_kafka_bind_broker(cf, conf))
               != NGX_CONF_OK
        || ngx_kafka_merge_security(cf, prev, conf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    *slot = conf;

    return ngx_kafka_merge_quotas(cf, conf);
}

/* Handlers of a phase run last first, so this comes after "deny" and before TLS. */
static ngx_int_t
ngx_kafka_add_admission(ngx_conf_t *cf)
{
    ngx_stream_core_main_conf_t *cmcf =
        ngx_stream_conf_get_module_main_conf(cf, ngx_stream_core_module);
    ngx_stream_handler_pt *handler =
        ngx_array_push(&cmcf->phases[NGX_STREAM_SSL_PHASE].handlers);

    if (handler == NULL) {
        return NGX_ERROR;
    }

    *handler = ngx_kafka_admit;

    return NGX_OK;
}

static ngx_stream_module_t ngx_stream_kafka_module_ctx = {
    .preconfiguration = ngx_kafka_add_variables,
    .postconfiguration = ngx_kafka_add_admission,
    .create_main_conf = ngx_kafka_create_main_conf,
    .create_srv_conf = ngx_kafka_create_srv_conf,
    .merge_srv_conf = ngx_kafka_merge_srv_conf,
};

ngx_module_t ngx_stream_kafka_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_stream_kafka_module_ctx,
    .commands = ngx_kafka_commands,
    .type = NGX_STREAM_MODULE,
};
