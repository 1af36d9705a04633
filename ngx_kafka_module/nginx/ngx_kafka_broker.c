/* The kafka_broker block. */

#include "ngx_kafka.h"

#define NGX_KAFKA_DEFAULT_ZONE_SIZE ((size_t) 256 << 20)

/* Drops "." and spare slashes, so that paths compare before their directories exist. */
static void
ngx_kafka_tidy_path(ngx_str_t *path)
{
    u_char *to = path->data;

    for (const u_char *from = path->data; *from != '\0'; from++) {
        const u_char *after = from[1] == '.' ? from + 2 : from + 1;

        if (*from == '/' && (*after == '/' || *after == '\0')) {
            from = after - 1;
        } else {
            *to++ = *from;
        }
    }

    path->len = ngx_max(to - path->data, 1);
    path->data[path->len] = '\0';
}

static char *
ngx_kafka_path(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_broker_conf_t *kbcf = conf;
    char                    *rv = ngx_conf_set_str_slot(cf, cmd, conf);

    if (rv != NGX_CONF_OK) {
        return rv;
    }

    if (kbcf->path.len == 0) {
        return "must name a directory";
    }

    if (ngx_conf_full_name(cf->cycle, &kbcf->path, 0) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    ngx_kafka_tidy_path(&kbcf->path);

    return NGX_CONF_OK;
}

static char *
ngx_kafka_check_zone_size(ngx_conf_t *cf, void *post, void *size)
{
    (void) cf;
    (void) post;

    return *(size_t *) size < KF_MIN_ZONE_SIZE ? "is too small; it must be 1m at least"
                                               : NGX_CONF_OK;
}

static char *
ngx_kafka_check_coordinator_size(ngx_conf_t *cf, void *post, void *data)
{
    size_t size = *(size_t *) data;

    (void) cf;
    (void) post;

    return size < (size_t) 1 << 20 || size > KF_MAX_STATE_BYTES
               ? "must be from 1m to 16384m"
               : NGX_CONF_OK;
}

static char *
ngx_kafka_thread_pool(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_broker_conf_t *kbcf = conf;
    ngx_str_t               *value = cf->args->elts;

    (void) cmd;

    if (kbcf->threads != NULL) {
        return "is duplicate";
    }

    kbcf->threads = ngx_thread_pool_add(cf, &value[1]);

    return kbcf->threads ? NGX_CONF_OK : NGX_CONF_ERROR;
}

static char *
ngx_kafka_config_result(ngx_conf_t *cf, kf_config_result_t result, const char *message)
{
    if (result != KF_CONFIG_ACCEPTED) {
        ngx_conf_log_error(result == KF_CONFIG_REFUSED ? NGX_LOG_EMERG : NGX_LOG_WARN, cf,
                           0, "%s", message);
    }

    return result == KF_CONFIG_REFUSED ? NGX_CONF_ERROR : NGX_CONF_OK;
}

static char *
ngx_kafka_config(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_broker_conf_t *kbcf = conf;
    ngx_str_t               *value = cf->args->elts;
    char                     message[KF_CONFIG_MESSAGE_SIZE];

    (void) cmd;

    return ngx_kafka_config_result(cf,
                                   kf_broker_config_set(&kbcf->config,
                                                        ngx_kafka_str(value[1]),
                                                        ngx_kafka_str(value[2]), message),
                                   message);
}

static ngx_conf_num_bounds_t ngx_kafka_node_id_bounds = {ngx_conf_check_num_bounds, 0,
                                                         INT32_MAX};
static ngx_conf_post_t       ngx_kafka_zone_size_post = {ngx_kafka_check_zone_size};
static ngx_conf_post_t       ngx_kafka_coordinator_size_post = {
          ngx_kafka_check_coordinator_size};

static ngx_command_t ngx_kafka_broker_commands[] = {
    {.name = ngx_string("path"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_kafka_path,
     .offset = offsetof(ngx_kafka_broker_conf_t, path)},

    {.name = ngx_string("node_id"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_conf_set_num_slot,
     .offset = offsetof(ngx_kafka_broker_conf_t, node_id),
     .post = &ngx_kafka_node_id_bounds},

    {.name = ngx_string("zone_size"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_conf_set_size_slot,
     .offset = offsetof(ngx_kafka_broker_conf_t, zone_size),
     .post = &ngx_kafka_zone_size_post},

    {.name = ngx_string("coordinator_size"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_conf_set_size_slot,
     .offset = offsetof(ngx_kafka_broker_conf_t, coordinator_size),
     .post = &ngx_kafka_coordinator_size_post},

    {.name = ngx_string("thread_pool"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_kafka_thread_pool},

    {.name = ngx_string("config"), .type = NGX_CONF_TAKE2, .set = ngx_kafka_config},

    {.name = ngx_string("config_file"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_kafka_config_file,
     .offset = offsetof(ngx_kafka_broker_conf_t, config_file)},

    {.name = ngx_string("peer"), .type = NGX_CONF_TAKE23, .set = ngx_kafka_peer_line},

    {.name = ngx_string("peer_ssl_certificate"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_conf_set_str_slot,
     .offset = offsetof(ngx_kafka_broker_conf_t, dial.certificate)},

    {.name = ngx_string("peer_ssl_certificate_key"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_conf_set_str_slot,
     .offset = offsetof(ngx_kafka_broker_conf_t, dial.certificate_key)},

    {.name = ngx_string("peer_ssl_trusted_certificate"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_conf_set_str_slot,
     .offset = offsetof(ngx_kafka_broker_conf_t, dial.trusted_certificate)},

    {.name = ngx_string("peer_insecure"),
     .type = NGX_CONF_TAKE1,
     .set = ngx_conf_set_flag_slot,
     .offset = offsetof(ngx_kafka_broker_conf_t, peers_insecure)},

    {.name = ngx_string("include"), .type = NGX_CONF_TAKE1, .set = ngx_conf_include},

    ngx_null_command};

static char *
ngx_kafka_broker_directive(ngx_conf_t *cf, ngx_command_t *dummy, void *conf)
{
    ngx_str_t      name = *(ngx_str_t *) cf->args->elts;
    ngx_command_t *cmd = ngx_kafka_broker_commands;

    (void) dummy;

    while (cmd->name.len != 0 && ngx_strcmp(cmd->name.data, name.data) != 0) {
        cmd++;
    }

    if (cmd->name.len == 0) {
        ngx_conf_log_error(
            NGX_LOG_EMERG, cf, 0, "unknown directive \"%V\" in \"kafka_broker\"%s", &name,
            ngx_strchr(name.data, '.') ? "; put \"config\" before Kafka's settings" : "");
        return NGX_CONF_ERROR;
    }

    if (cf->args->nelts > NGX_CONF_MAX_ARGS
        || !(cmd->type & NGX_CONF_NOARGS << (cf->args->nelts - 1))) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "invalid number of arguments in \"%V\" directive", &name);
        return NGX_CONF_ERROR;
    }

    char *rv = cmd->set(cf, cmd, conf);

    if (rv != NGX_CONF_OK && rv != NGX_CONF_ERROR) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "\"%V\" directive %s", &name, rv);
        return NGX_CONF_ERROR;
    }

    return rv;
}

ngx_kafka_broker_conf_t *
ngx_kafka_find_broker(ngx_kafka_main_conf_t *kmcf, ngx_str_t *name)
{
    ngx_kafka_broker_conf_t **brokers = kmcf->brokers.elts;

    for (ngx_uint_t i = 0; i < kmcf->brokers.nelts; i++) {
        if (kf_str_compare(ngx_kafka_str(brokers[i]->name), ngx_kafka_str(*name)) == 0) {
            return brokers[i];
        }
    }

    return NULL;
}

static char *
ngx_kafka_finish_broker(ngx_conf_t *cf, ngx_kafka_broker_conf_t *kbcf)
{
    char message[KF_CONFIG_MESSAGE_SIZE];

    if (kbcf->path.data == NULL) {
        ngx_kafka_conf_error(cf->log, kbcf, "broker \"%V\" needs a \"path\" for its data",
                             &kbcf->name);
        return NGX_CONF_ERROR;
    }

    if (kbcf->config_file.data != NULL
        && ngx_kafka_apply_config_file(cf, kbcf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    ngx_conf_init_value(kbcf->node_id, 1);
    ngx_conf_init_size_value(kbcf->zone_size, NGX_KAFKA_DEFAULT_ZONE_SIZE);
    ngx_conf_init_size_value(kbcf->coordinator_size, KF_DEFAULT_STATE_BYTES);

    if (kbcf->threads == NULL
        && (kbcf->threads = ngx_thread_pool_add(cf, NULL)) == NULL) {
        return NGX_CONF_ERROR;
    }

    ngx_str_t id = {.data = ngx_pnalloc(cf->pool, NGX_INT_T_LEN)};

    kbcf->tally = ngx_kafka_add_service(
        cf, &kbcf->name, (ngx_kafka_service_t){kbcf, .threads = kbcf->threads});

    if (id.data == NULL || kbcf->tally == NULL
        || ngx_kafka_finish_peers(cf, kbcf) != NGX_CONF_OK) {
        return NGX_CONF_ERROR;
    }

    const kf_peer_t *own = ngx_kafka_own_peer(kbcf);

    id.len = ngx_sprintf(id.data, "%i", kbcf->node_id) - id.data;
    kf_broker_config_identify(&kbcf->config, (int32_t) kbcf->node_id, ngx_kafka_str(id),
                              ngx_kafka_str(kbcf->path), (int32_t) kbcf->peers.nelts,
                              own ? own->rack : KF_NULL_STR);

    return ngx_kafka_config_result(cf, kf_broker_config_check(&kbcf->config, message),
                                   message);
}

char *
ngx_kafka_broker_block(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_main_conf_t *kmcf = conf;
    ngx_str_t             *value = cf->args->elts;

    (void) cmd;

    if (ngx_kafka_find_broker(kmcf, &value[1]) != NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "duplicate kafka_broker \"%V\"",
                           &value[1]);
        return NGX_CONF_ERROR;
    }

    ngx_kafka_broker_conf_t  *kbcf = ngx_pcalloc(cf->pool, sizeof(*kbcf));
    ngx_kafka_broker_conf_t **slot = ngx_array_push(&kmcf->brokers);

    if (kbcf == NULL || slot == NULL
        || ngx_array_init(&kbcf->peers, cf->pool, 3, sizeof(kf_peer_t)) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    *slot = kbcf;
    kbcf->name = value[1];
    kbcf->node_id = kbcf->peers_insecure = NGX_CONF_UNSET;
    kbcf->zone_size = kbcf->coordinator_size = NGX_CONF_UNSET_SIZE;
    kbcf->file = cf->conf_file->file.name.data;
    kbcf->line = cf->conf_file->line;
    kf_broker_config_init(&kbcf->config);

    ngx_conf_t outer = *cf;

    cf->handler = ngx_kafka_broker_directive;
    cf->handler_conf = (void *) kbcf;

    char *rv = ngx_conf_parse(cf, NULL);

    *cf = outer;

    return rv == NGX_CONF_OK ? ngx_kafka_finish_broker(cf, kbcf) : rv;
}
