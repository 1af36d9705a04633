/* The kafka_plugin directive, and plugins through the life of a worker. */

#include "ngx_kafka.h"

#include "session/exchange.h"

#define NGX_KAFKA_PREFIX_KEY     "principal_prefix"
#define NGX_KAFKA_MAX_PREFIX_LEN 255

static void
ngx_kafka_plugin_complain(kf_plugin_t *plugin, kafka_level_t level, const char *message)
{
    ngx_kafka_plugin_t *kp = KF_OWNER(plugin, ngx_kafka_plugin_t, plugin);
    u_char              escaped[NGX_MAX_CONF_ERRSTR - 64];

    kp->complained |= level == KAFKA_LOG_ERROR;
    ngx_conf_log_error(level == KAFKA_LOG_ERROR  ? NGX_LOG_EMERG
                       : level == KAFKA_LOG_WARN ? NGX_LOG_WARN
                                                 : NGX_LOG_NOTICE,
                       kp->cf, 0, "kafka_plugin \"%s\": %*s", plugin->name,
                       ngx_kafka_escape(escaped, sizeof(escaped), message), escaped);
}

/* nginx's strings from ngx_conf_full_name() are terminated. */
static const char *
ngx_kafka_plugin_path(kf_plugin_t *plugin, const char *path)
{
    ngx_conf_t *cf = KF_OWNER(plugin, ngx_kafka_plugin_t, plugin)->cf;
    ngx_str_t   name = {ngx_strlen(path), ngx_pnalloc(cf->pool, ngx_strlen(path) + 1)};

    if (name.data == NULL) {
        return NULL;
    }

    ngx_cpystrn(name.data, (u_char *) path, name.len + 1);

    return ngx_conf_full_name(cf->cycle, &name, 1) == NGX_OK ? (char *) name.data : NULL;
}

/* It is never unloaded: its libraries may have left threads and exit handlers. */
static const kafka_plugin_t *
ngx_kafka_load_plugin(ngx_conf_t *cf, ngx_str_t kind)
{
    const kafka_plugin_t *calls = kf_plugin_built_in(ngx_kafka_str(kind));

    if (calls != NULL || ngx_conf_full_name(cf->cycle, &kind, 0) != NGX_OK) {
        return calls;
    }

    void *object = dlopen((char *) kind.data, RTLD_NOW | RTLD_LOCAL);

    if (object == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "cannot load the plugin (%s); its kind must be \"password\", "
                           "\"acl\" or the path of a shared object",
                           dlerror());

    } else if ((calls = dlsym(object, "kafka_plugin")) == NULL) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                           "\"%V\" is no Kafka plugin: it exports no \"kafka_plugin\"",
                           &kind);
    }

    return calls;
}

static char *
ngx_kafka_set_prefix(ngx_kafka_plugin_t *kp, const char *prefix)
{
    if (kp->prefix_stated) {
        return "has \"" NGX_KAFKA_PREFIX_KEY "\" twice";
    }

    kp->prefix_stated = true;
    kp->plugin.prefix = kf_str(prefix);

    return strchr(prefix, ':') == NULL || prefix[0] == ':'
                   || kp->plugin.prefix.len > NGX_KAFKA_MAX_PREFIX_LEN
               ? "needs a \"" NGX_KAFKA_PREFIX_KEY "\" of up to 255 bytes that begins "
                 "with a type, such as \"User:\" or \"User:sso-\""
               : NGX_CONF_OK;
}

static char *
ngx_kafka_plugin_options(ngx_conf_t *cf, ngx_kafka_plugin_t *kp, kafka_option_t *options,
                         size_t *count)
{
    ngx_str_t *value = cf->args->elts;
    char      *rv = NGX_CONF_OK;

    for (ngx_uint_t i = 3; i < cf->args->nelts && rv == NGX_CONF_OK; i++) {
        char *key = (char *) value[i].data, *equals = strchr(key, '=');

        /* The word is not quoted, since it may be half of a secret. */
        if (equals == NULL || equals == key) {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                               "option %ui of kafka_plugin \"%V\" must be key=value",
                               i - 2, &value[1]);
            return NGX_CONF_ERROR;
        }

        *equals = '\0';

        if (ngx_kafka_is_quoted(equals + 1)) {
            ngx_conf_log_error(
                NGX_LOG_EMERG, cf, 0,
                "the value of \"%s\" begins with a quote; " NGX_KAFKA_QUOTING, key);
            return NGX_CONF_ERROR;
        }

        if (strcmp(key, NGX_KAFKA_PREFIX_KEY) == 0) {
            rv = ngx_kafka_set_prefix(kp, equals + 1);
        } else {
            options[(*count)++] = (kafka_option_t){key, equals + 1};
        }
    }

    return rv;
}

static void
ngx_kafka_release_plugin(void *data)
{
    if (ngx_process != NGX_PROCESS_WORKER && ngx_process != NGX_PROCESS_HELPER) {
        kf_plugin_release(data);
    }
}

ngx_kafka_plugin_t *
ngx_kafka_find_plugin(ngx_kafka_main_conf_t *kmcf, ngx_str_t *name)
{
    KF_EACH (kp, NGX_KAFKA_ITEMS(ngx_kafka_plugin_t *, &kmcf->plugins)) {
        if (kf_str_is(ngx_kafka_str(*name), (*kp)->plugin.name)) {
            return *kp;
        }
    }

    return NULL;
}

char *
ngx_kafka_plugin(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_main_conf_t *kmcf = conf;
    ngx_str_t             *value = cf->args->elts;
    size_t                 count = 0;

    (void) cmd;

    if (ngx_kafka_find_plugin(kmcf, &value[1]) != NULL) {
        return "is duplicate";
    }

    if (ngx_strcmp(value[1].data, "off") == 0) {
        return "cannot name a plugin \"off\"";
    }

    ngx_kafka_plugin_t  *kp = ngx_pcalloc(cf->pool, sizeof(*kp));
    ngx_kafka_plugin_t **slot = ngx_array_push(&kmcf->plugins);
    kafka_option_t *options = ngx_palloc(cf->pool, cf->args->nelts * sizeof(*options));
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cf->pool, 0);

    if (kp == NULL || slot == NULL || options == NULL || cleanup == NULL) {
        return NGX_CONF_ERROR;
    }

    *slot = kp;
    kp->plugin = (kf_plugin_t){.name = (char *) value[1].data,
                               .prefix = kf_str("User:"),
                               .complain = ngx_kafka_plugin_complain,
                               .full_path = ngx_kafka_plugin_path};
    kp->cf = cf;
    kp->file = cf->conf_file->file.name.data;
    kp->line = cf->conf_file->line;
    cleanup->handler = ngx_kafka_release_plugin;
    cleanup->data = &kp->plugin;

    char *rv = ngx_kafka_plugin_options(cf, kp, options, &count);

    if (rv != NGX_CONF_OK) {
        return rv;
    }

    const kafka_plugin_t *calls = ngx_kafka_load_plugin(cf, value[2]);

    if (calls == NULL || !kf_plugin_configure(&kp->plugin, calls, options, count)) {
        return calls == NULL || kp->complained ? NGX_CONF_ERROR
                                               : "was refused by its plugin";
    }

    return NGX_CONF_OK;
}

void
ngx_kafka_start_plugins(ngx_kafka_main_conf_t *kmcf)
{
    if (kmcf->plugins.nelts > 0 && !kf_exchanges_start()) {
        ngx_log_error(NGX_LOG_ERR, ngx_cycle->log, ngx_errno,
                      "kafka: cannot start the plugins, so this worker denies all that "
                      "it would ask them");
        return;
    }

    KF_EACH (kp, NGX_KAFKA_ITEMS(ngx_kafka_plugin_t *, &kmcf->plugins)) {
        if ((*kp)->used) {
            kf_plugin_start(&(*kp)->plugin);
        }
    }
}

/*
 * The cycle's newest cleanup runs first, after every module's exit_process.  The others
 * would free the memory, and unload the code, that a hanging thread returns to.
 */
static void
ngx_kafka_exit_early(void *data)
{
    ngx_log_error(NGX_LOG_WARN, ngx_cycle->log, 0,
                  "kafka: exiting while work of plugin \"%s\" still runs",
                  ((kf_plugin_t *) data)->name);
    _exit(0);
}

void
ngx_kafka_stop_plugins(ngx_kafka_main_conf_t *kmcf)
{
    KF_EACH (kp, NGX_KAFKA_ITEMS(ngx_kafka_plugin_t *, &kmcf->plugins)) {
        ngx_pool_cleanup_t *cleanup;

        if (!kf_plugin_stop(&(*kp)->plugin)
            && (cleanup = ngx_pool_cleanup_add(ngx_cycle->pool, 0)) != NULL) {
            cleanup->handler = ngx_kafka_exit_early;
            cleanup->data = &(*kp)->plugin;
        }
    }

    kf_exchanges_stop();
}
