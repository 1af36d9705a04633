/* The directives that say who may log in to a server and who decides what they may do. */

#include "ngx_kafka.h"

char *
ngx_kafka_sasl(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_srv_conf_t *kscf = conf;
    ngx_str_t            *value = cf->args->elts;
    bool off = cf->args->nelts == 2 && ngx_strcmp(value[1].data, "off") == 0;

    (void) cmd;

    if (cf->args->nelts == 2 && !off) {
        return "takes a mechanism and the name of a kafka_plugin, or \"off\"";
    }

    if (kscf->sasl != NGX_CONF_UNSET_PTR && (off || kscf->sasl->nelts == 0)) {
        return "cannot be \"off\" and name a mechanism";
    }

    if (kscf->sasl == NGX_CONF_UNSET_PTR
        && (kscf->sasl = ngx_array_create(cf->pool, 1, sizeof(ngx_kafka_use_t)))
               == NULL) {
        return NGX_CONF_ERROR;
    }

    if (off) {
        return NGX_CONF_OK;
    }

    KF_EACH (other, NGX_KAFKA_ITEMS(ngx_kafka_use_t, kscf->sasl)) {
        if (ngx_strcasecmp(other->mechanism.data, value[1].data) == 0) {
            return "is duplicate for that mechanism";
        }
    }

    ngx_kafka_use_t *use = ngx_array_push(kscf->sasl);

    if (use == NULL) {
        return NGX_CONF_ERROR;
    }

    *use = (ngx_kafka_use_t){value[2], value[1], cf->conf_file->file.name.data,
                             cf->conf_file->line};

    return NGX_CONF_OK;
}

char *
ngx_kafka_use_plugin(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_use_t *use = (ngx_kafka_use_t *) ((char *) conf + cmd->offset);

    if (use->name.data != NULL) {
        return "is duplicate";
    }

    *use = (ngx_kafka_use_t){((ngx_str_t *) cf->args->elts)[1],
                             .file = cf->conf_file->file.name.data,
                             .line = cf->conf_file->line};

    return NGX_CONF_OK;
}

static void
ngx_kafka_free_mapping(void *data)
{
    kf_mapping_free(data);
}

/* NULL if the rules are wrong, and `message` says how. */
static kf_mapping_t *
ngx_kafka_parse_rules(ngx_conf_t *cf, kf_str_t rules, char *message)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cf->pool, 0);

    message[0] = '\0';

    if (cleanup == NULL
        || (cleanup->data = kf_mapping_parse(rules, message, KF_CONFIG_MESSAGE_SIZE))
               == NULL) {
        return NULL;
    }

    cleanup->handler = ngx_kafka_free_mapping;

    return cleanup->data;
}

char *
ngx_kafka_principal_rules(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_srv_conf_t *kscf = conf;
    ngx_str_t            *value = cf->args->elts;
    char                  message[KF_CONFIG_MESSAGE_SIZE];

    if (kscf->listener.mapping != NULL) {
        return "is duplicate";
    }

    kscf->rules = (ngx_kafka_use_t){value[1], .file = cf->conf_file->file.name.data,
                                    .line = cf->conf_file->line};
    kscf->listener.mapping = ngx_kafka_parse_rules(cf, ngx_kafka_str(value[1]), message);

    if (kscf->listener.mapping == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "invalid %V: %s", &cmd->name, message);
        return NGX_CONF_ERROR;
    }

    return NGX_CONF_OK;
}

char *
ngx_kafka_audit_log(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_srv_conf_t *kscf = conf;
    ngx_str_t            *value = cf->args->elts;

    (void) cmd;

    if (kscf->audit_log != NGX_CONF_UNSET_PTR) {
        return "is duplicate";
    }

    if (ngx_strcmp(value[1].data, "off") == 0) {
        kscf->audit_log = NULL;
        return NGX_CONF_OK;
    }

    if (value[1].len == 0 || ngx_strncmp(value[1].data, "syslog:", 7) == 0
        || ngx_strchr(value[1].data, '$') != NULL) {
        return "must name a file, with no variable";
    }

    kscf->audit_log = ngx_conf_open_file(cf->cycle, &value[1]);

    return kscf->audit_log ? NGX_CONF_OK : NGX_CONF_ERROR;
}

/* `plugin` is left NULL if there is to be none. */
static bool
ngx_kafka_resolve(ngx_conf_t *cf, ngx_kafka_use_t *use, kf_plugin_t **plugin)
{
    if (use->name.data == NULL
        || (use->mechanism.data == NULL && ngx_strcmp(use->name.data, "off") == 0)) {
        return true;
    }

    ngx_kafka_plugin_t *kp = ngx_kafka_find_plugin(
        ngx_stream_conf_get_module_main_conf(cf, ngx_stream_kafka_module), &use->name);

    if (kp == NULL) {
        ngx_kafka_conf_error(cf->log, use,
                             "unknown plugin \"%V\"; declare it with \"kafka_plugin\"",
                             &use->name);
        return false;
    }

    kp->used = true;
    *plugin = &kp->plugin;

    return true;
}

static void
ngx_kafka_refuse_mechanism(ngx_conf_t *cf, ngx_kafka_use_t *use,
                           const kf_plugin_t *plugin)
{
    u_char offered[256], *p = offered;

    for (const char *const *name = plugin->setup.mechanisms; name && *name; name++) {
        p = ngx_slprintf(p, offered + sizeof(offered), " %s", *name);
    }

    ngx_kafka_conf_error(cf->log, use,
                         "plugin \"%V\" does not offer the mechanism \"%V\"; it has%*s%s",
                         &use->name, &use->mechanism, (size_t) (p - offered), offered,
                         p == offered ? " none" : "");
}

static bool
ngx_kafka_bind_mechanisms(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    kf_mechanism_t *mechanism =
        ngx_pcalloc(cf->pool, (conf->sasl->nelts + 1) * sizeof(*mechanism));

    if ((conf->listener.mechanisms.items = mechanism) == NULL) {
        return false;
    }

    KF_EACH (use, NGX_KAFKA_ITEMS(ngx_kafka_use_t, conf->sasl)) {
        if (!ngx_kafka_resolve(cf, use, &mechanism->plugin)) {
            return false;
        }

        mechanism->name =
            kf_plugin_mechanism(mechanism->plugin, (char *) use->mechanism.data);

        if (mechanism->name == NULL) {
            ngx_kafka_refuse_mechanism(cf, use, mechanism->plugin);
            return false;
        }

        mechanism++;
        conf->listener.mechanisms.count++;
    }

    return true;
}

static bool
ngx_kafka_bind_plugins(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    kf_listener_t *listener = &conf->listener;

    if ((conf->sasl != NULL && !ngx_kafka_bind_mechanisms(cf, conf))
        || !ngx_kafka_resolve(cf, &conf->authorizer, &listener->authorizer)
        || !ngx_kafka_resolve(cf, &conf->identifier, &listener->identifier)) {
        return false;
    }

    if (listener->authorizer != NULL && !listener->authorizer->setup.authorizes) {
        ngx_kafka_conf_error(cf->log, &conf->authorizer,
                             "plugin \"%V\" does not authorize", &conf->authorizer.name);
        return false;
    }

    if (listener->identifier != NULL && !listener->identifier->setup.maps_certificates) {
        ngx_kafka_conf_error(cf->log, &conf->identifier,
                             "plugin \"%V\" does not map certificates",
                             &conf->identifier.name);
        return false;
    }

    /* SASL says who the client is, as in Kafka. */
    if (listener->mechanisms.count > 0) {
        listener->identifier = NULL;
    }

    return true;
}

/* A broker's own settings are the defaults of its listeners, and a proxy has Kafka's. */
static bool
ngx_kafka_follow_broker(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    kf_broker_config_t        defaults;
    const kf_broker_config_t *config = conf->broker ? &conf->broker->config : &defaults;
    char                      message[KF_CONFIG_MESSAGE_SIZE];

    kf_broker_config_init(&defaults);
    ngx_conf_init_msec_value(conf->auth_lifetime,
                             (ngx_msec_t) MAX(config->connections_max_reauth_ms, 0));
    ngx_conf_init_msec_value(conf->auth_delay,
                             config->connection_failed_authentication_delay_ms);

    if (conf->listener.mapping == NULL
        && (conf->listener.mapping =
                ngx_kafka_parse_rules(cf, config->ssl_principal_mapping_rules, message))
               == NULL) {
        /* The default fails only without memory. */
        if (conf->broker != NULL) {
            ngx_kafka_conf_error(cf->log, conf->broker,
                                 "invalid ssl.principal.mapping.rules: %s", message);
        }

        return false;
    }

    return true;
}

char *
ngx_kafka_merge_security(ngx_conf_t *cf, ngx_kafka_srv_conf_t *prev,
                         ngx_kafka_srv_conf_t *conf)
{
    kf_listener_t *listener = &conf->listener;

    ngx_conf_merge_ptr_value(conf->sasl, prev->sasl, NULL);
    ngx_conf_merge_ptr_value(conf->audit_log, prev->audit_log, NULL);
    ngx_conf_merge_msec_value(conf->auth_timeout, prev->auth_timeout,
                              NGX_KAFKA_DEFAULT_AUTH_TIMEOUT);
    ngx_conf_init_msec_value(conf->auth_lifetime, prev->auth_lifetime);
    ngx_conf_init_msec_value(conf->auth_delay, prev->auth_delay);
    conf->authorizer = conf->authorizer.name.data ? conf->authorizer : prev->authorizer;
    conf->identifier = conf->identifier.name.data ? conf->identifier : prev->identifier;
    conf->rules = conf->rules.name.data ? conf->rules : prev->rules;
    listener->mapping = listener->mapping ? listener->mapping : prev->listener.mapping;

    if (!ngx_kafka_follow_broker(cf, conf) || !ngx_kafka_bind_plugins(cf, conf)) {
        return NGX_CONF_ERROR;
    }

    listener->relays_sasl = conf->proxy != NULL && conf->proxy->login.mechanism == NULL
                            && listener->mechanisms.count == 0;
    listener->auth_timeout_ms = (int64_t) conf->auth_timeout;
    listener->auth_lifetime_ms = (int64_t) conf->auth_lifetime;
    listener->auth_delay_ms = (int64_t) conf->auth_delay;
    listener->audit_fd = conf->audit_log ? &conf->audit_log->fd : NULL;

    return NGX_CONF_OK;
}
