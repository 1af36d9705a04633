/* kafka_pass, the kafka_proxy_* directives, and node tables through reloads. */

#include "ngx_kafka.h"

#include <xxhash.h>

#define NGX_KAFKA_DEFAULT_CONNECT_TIMEOUT 5000
#define NGX_KAFKA_DEFAULT_PROXY_TIMEOUT   60000

/* What is known of an upstream. */
typedef struct {
    kf_nodes_t *nodes;
    kf_uuid_t   secret;
} ngx_kafka_cluster_t;

char *
ngx_kafka_pass(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_srv_conf_t *kscf = conf;
    ngx_str_t            *value = cf->args->elts;
    ngx_url_t             url = {.url = value[1], .no_resolve = 1};

    (void) cmd;

    if (kscf->pass.upstream != NULL) {
        return "is duplicate";
    }

    if (ngx_strchr(url.url.data, '$') != NULL || ngx_strchr(url.url.data, ',') != NULL) {
        return "takes one address or the name of an \"upstream\" block, with no variable";
    }

    kscf->pass.name = value[1];
    kscf->pass.upstream = ngx_stream_upstream_add(cf, &url, 0);

    return kscf->pass.upstream ? ngx_kafka_take_server(cf, kscf) : NGX_CONF_ERROR;
}

static char *
ngx_kafka_read_password(ngx_conf_t *cf, ngx_str_t name, kf_str_t *password)
{
    ngx_str_t text;
    char     *rv = ngx_kafka_read_file(cf, &name, &text);

    if (rv != NGX_CONF_OK) {
        return rv;
    }

    u_char *p = text.data, *end = p + text.len;

    p += text.len >= 3 && ngx_memcmp(p, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;

    while (p < end && (*p == CR || *p == LF)) {
        p++;
    }

    while (p < end && (end[-1] == CR || end[-1] == LF)) {
        end--;
    }

    const char *problem = p == end                    ? "is empty"
                          : ngx_strlchr(p, end, '\0') ? "has a NUL; save it as UTF-8"
                          : ngx_strlchr(p, end, LF) || ngx_strlchr(p, end, CR)
                              ? "must hold the password alone, on one line"
                          : end - p > KF_PASSWORD_MAX_LEN ? "is over 1024 bytes"
                                                          : NULL;

    if (problem != NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "the password file \"%V\" %s", &name,
                           problem);
        return NGX_CONF_ERROR;
    }

    if (*p == ' ' || *p == '\t' || end[-1] == ' ' || end[-1] == '\t') {
        ngx_conf_log_error(NGX_LOG_WARN, cf, 0,
                           "the password in \"%V\" begins or ends with a space or a tab, "
                           "which counts as part of it",
                           &name);
    }

    *password = (kf_str_t){(char *) p, end - p};

    return NGX_CONF_OK;
}

/* Gives what follows `key`, once. */
static bool
ngx_kafka_parameter(ngx_str_t parameter, const char *key, ngx_str_t *value)
{
    size_t len = ngx_strlen(key);

    if (value->data != NULL || parameter.len <= len
        || ngx_strncmp(parameter.data, key, len) != 0
        || ngx_kafka_is_quoted(parameter.data + len)) {
        return false;
    }

    *value = (ngx_str_t){parameter.len - len, parameter.data + len};

    return true;
}

char *
ngx_kafka_proxy_sasl(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    static const char *const mechanisms[] = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"};

    ngx_kafka_pass_conf_t *pass = &((ngx_kafka_srv_conf_t *) conf)->pass;
    ngx_str_t             *value = cf->args->elts;
    ngx_str_t              user = ngx_null_string, file = ngx_null_string;

    (void) cmd;

    if (pass->login != NULL) {
        return "is duplicate";
    }

    if ((pass->login = ngx_pcalloc(cf->pool, sizeof(kf_login_as_t))) == NULL) {
        return NGX_CONF_ERROR;
    }

    if (cf->args->nelts == 2 && ngx_strcasecmp(value[1].data, (u_char *) "off") == 0) {
        return NGX_CONF_OK;
    }

    for (size_t i = 0; i < KF_COUNT(mechanisms); i++) {
        if (ngx_strcasecmp(value[1].data, (u_char *) mechanisms[i]) == 0) {
            pass->login->mechanism = mechanisms[i];
        }
    }

    if (pass->login->mechanism == NULL) {
        return "takes the mechanism PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, or \"off\"";
    }

    for (ngx_uint_t i = 2; i < cf->args->nelts; i++) {
        if (!ngx_kafka_parameter(value[i], "user=", &user)
            && !ngx_kafka_parameter(value[i], "password_file=", &file)) {
            return "takes user=NAME and password_file=PATH once each, with any quotes "
                   "around the whole parameter";
        }
    }

    if (user.len == 0 || file.len == 0) {
        return "needs user=NAME and password_file=PATH";
    }

    pass->login->user = ngx_kafka_str(user);

    return ngx_kafka_read_password(cf, file, &pass->login->password);
}

void
ngx_kafka_create_pass_conf(ngx_kafka_pass_conf_t *pass)
{
    pass->dial.timeout = pass->timeout = NGX_CONF_UNSET_MSEC;
    pass->dial.tls = pass->dial.verify = NGX_CONF_UNSET;
}

static void *
ngx_kafka_create_cluster(void)
{
    ngx_kafka_cluster_t *cluster = malloc(sizeof(*cluster));

    if (cluster == NULL || (cluster->nodes = kf_nodes_create()) == NULL) {
        free(cluster);
        return NULL;
    }

    cluster->secret = kf_uuid_random();

    return cluster;
}

static void
ngx_kafka_destroy_cluster(void *cluster)
{
    kf_nodes_destroy(((ngx_kafka_cluster_t *) cluster)->nodes);
    free(cluster);
}

static const ngx_kafka_keeper_t ngx_kafka_clusters = {"the table of an upstream's nodes",
                                                      ngx_kafka_create_cluster,
                                                      ngx_kafka_destroy_cluster};

/* With other servers it may be another cluster, whose nodes are elsewhere. */
static uint64_t
ngx_kafka_cluster_key(const ngx_kafka_pass_conf_t *pass)
{
    uint64_t key = XXH3_64bits(pass->name.data, pass->name.len);

    if (pass->upstream->servers != NULL) {
        KF_EACH (server,
                 NGX_KAFKA_ITEMS(ngx_stream_upstream_server_t, pass->upstream->servers)) {
            key = XXH3_64bits_withSeed(server->name.data, server->name.len, key);
        }
    }

    return key;
}

static bool
ngx_kafka_pass_with_tls(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    kf_dial_rules_t *dial = &conf->pass.dial;
    const char      *problem =
        (dial->certificate.len == 0) != (dial->certificate_key.len == 0)
                 ? "\"kafka_proxy_ssl_certificate\" and \"kafka_proxy_ssl_certificate_key\" "
                   "need each other"
             : !ngx_kafka_prepare_tls(cf, dial)
                 ? "cannot use the files of \"kafka_proxy_ssl\" for the server"
                 : NULL;

    if (problem != NULL) {
        ngx_kafka_conf_error(cf->log, conf, "%s", problem);
    }

    return problem == NULL;
}

static bool
ngx_kafka_sets_tls(const ngx_kafka_pass_conf_t *pass)
{
    return pass->dial.verify != NGX_CONF_UNSET || pass->dial.trusted_certificate.len > 0
           || pass->dial.certificate.len > 0 || pass->dial.certificate_key.len > 0
           || pass->dial.name.len > 0;
}

static void
ngx_kafka_inherit_pass(const ngx_kafka_pass_conf_t *prev, ngx_kafka_pass_conf_t *pass)
{
    ngx_conf_merge_msec_value(pass->dial.timeout, prev->dial.timeout,
                              NGX_KAFKA_DEFAULT_CONNECT_TIMEOUT);
    ngx_conf_merge_msec_value(pass->timeout, prev->timeout,
                              NGX_KAFKA_DEFAULT_PROXY_TIMEOUT);
    ngx_conf_merge_value(pass->dial.tls, prev->dial.tls, 0);
    ngx_conf_merge_value(pass->dial.verify, prev->dial.verify, 1);
    ngx_conf_merge_str_value(pass->dial.trusted_certificate,
                             prev->dial.trusted_certificate, "");
    ngx_conf_merge_str_value(pass->dial.certificate, prev->dial.certificate, "");
    ngx_conf_merge_str_value(pass->dial.certificate_key, prev->dial.certificate_key, "");
    ngx_conf_merge_str_value(pass->dial.name, prev->dial.name, "");
    pass->login = pass->login ? pass->login : prev->login;
}

void
ngx_kafka_warn_of_idle_pass(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    const ngx_kafka_pass_conf_t *pass = &conf->pass;

    if (ngx_kafka_sets_tls(pass) || pass->dial.tls != NGX_CONF_UNSET
        || pass->login != NULL || pass->timeout != NGX_CONF_UNSET_MSEC
        || pass->dial.timeout != NGX_CONF_UNSET_MSEC) {
        ngx_kafka_conf_warn(cf->log, conf, "%s",
                            "the \"kafka_proxy_\" directives do nothing in a server "
                            "without \"kafka_pass\"");
    }
}

static void
ngx_kafka_warn_of_pass(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf, bool meant_tls)
{
    const kf_proxy_t   *proxy = conf->proxy;
    const kf_pattern_t *general = kf_patterns_find(proxy->patterns, KF_ANY_NODE);

    if (meant_tls && !conf->pass.dial.tls) {
        ngx_kafka_conf_warn(cf->log, conf, "%s",
                            "the \"kafka_proxy_ssl_\" directives do nothing without "
                            "\"kafka_proxy_ssl on\"");
    }

    if (kf_str_is(kf_str(proxy->login.mechanism), "PLAIN") && !conf->pass.dial.tls) {
        ngx_kafka_conf_warn(
            cf->log, conf, "%s",
            "\"kafka_proxy_sasl PLAIN\" without TLS sends the password in "
            "the clear; add \"kafka_proxy_ssl on\"");
    }

    if (general != NULL && kf_pattern_is_fixed(general)) {
        ngx_kafka_conf_warn(
            cf->log, conf, "%s",
            "\"kafka_advertise\" has no $kafka_node_id, so it serves only "
            "an upstream of one broker");
    }
}

char *
ngx_kafka_merge_pass(ngx_conf_t *cf, ngx_kafka_srv_conf_t *prev,
                     ngx_kafka_srv_conf_t *conf)
{
    ngx_kafka_pass_conf_t *pass = &conf->pass;
    bool                   meant_tls =
        ngx_kafka_sets_tls(pass)
        || (pass->dial.tls == NGX_CONF_UNSET && ngx_kafka_sets_tls(&prev->pass));

    ngx_kafka_inherit_pass(&prev->pass, pass);

    if (conf->patterns == NULL) {
        ngx_kafka_conf_error(
            cf->log, conf, "%s",
            "\"kafka_pass\" needs \"kafka_advertise\" with the addresses "
            "that clients dial, such as b$kafka_node_id.example.com:443");
        return NGX_CONF_ERROR;
    }

    ngx_kafka_cluster_t *cluster =
        ngx_kafka_keep(cf, &ngx_kafka_clusters, ngx_kafka_cluster_key(pass));
    ngx_thread_pool_t *threads = ngx_thread_pool_add(cf, NULL);
    kf_proxy_t        *proxy = conf->proxy = ngx_pcalloc(cf->pool, sizeof(*proxy));

    if (cluster == NULL || threads == NULL || proxy == NULL
        || (pass->dial.tls && !ngx_kafka_pass_with_tls(cf, conf))) {
        return NGX_CONF_ERROR;
    }

    conf->listener.tally = ngx_kafka_add_service(
        cf, &pass->name, (ngx_kafka_service_t){.proxy = proxy, .threads = threads});

    if (conf->listener.tally == NULL) {
        return NGX_CONF_ERROR;
    }

    pass->dial.core = ngx_stream_conf_get_module_srv_conf(cf, ngx_stream_core_module);
    pass->dial.threads = threads;
    pass->dial.if_slow = "; see kafka_proxy_connect_timeout";
    pass->dial.if_unverified =
        "; its certificate must verify with kafka_proxy_ssl_trusted_certificate, and be "
        "for that name or kafka_proxy_ssl_name";
    proxy->name = (char *) pass->name.data;
    proxy->nodes = cluster->nodes;
    proxy->catalog.secret = cluster->secret;
    proxy->patterns = conf->listener.advertise;
    proxy->threads = (kf_threads_t *) threads;
    proxy->connect_timeout_ms = (int64_t) pass->dial.timeout;
    proxy->timeout_ms = (int64_t) pass->timeout;
    proxy->has_certificate = pass->dial.tls && pass->dial.certificate.len > 0;
    proxy->login = pass->login ? *pass->login : (kf_login_as_t){0};
    ngx_kafka_warn_of_pass(cf, conf, meant_tls);

    return NGX_CONF_OK;
}
