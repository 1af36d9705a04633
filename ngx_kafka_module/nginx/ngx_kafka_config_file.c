/* The config_file directive. */

#include "ngx_kafka.h"

static char *
ngx_kafka_read_open_file(ngx_conf_t *cf, ngx_file_t *file, ngx_str_t *text)
{
    if (ngx_fd_info(file->fd, &file->info) == NGX_FILE_ERROR || !ngx_is_file(&file->info)
        || ngx_file_size(&file->info) > KF_CONFIG_FILE_MAX_BYTES) {
        return "must name a regular file of 1m at most";
    }

    text->data = ngx_pnalloc(cf->pool, ngx_file_size(&file->info) + 1);

    ssize_t len = text->data
                      ? ngx_read_file(file, text->data, ngx_file_size(&file->info), 0)
                      : NGX_ERROR;

    if (len == NGX_ERROR) {
        return "cannot read its file";
    }

    text->len = len;

    return NGX_CONF_OK;
}

char *
ngx_kafka_read_file(ngx_conf_t *cf, ngx_str_t *name, ngx_str_t *text)
{
    if (ngx_conf_full_name(cf->cycle, name, 1) != NGX_OK) {
        return NGX_CONF_ERROR;
    }

    ngx_file_t file = {.name = *name, .log = cf->log};

    file.fd = ngx_open_file(file.name.data, NGX_FILE_RDONLY | NGX_FILE_NONBLOCK,
                            NGX_FILE_OPEN, 0);

    if (file.fd == NGX_INVALID_FILE) {
        ngx_conf_log_error(NGX_LOG_EMERG, cf, ngx_errno, ngx_open_file_n " \"%V\" failed",
                           &file.name);
        return NGX_CONF_ERROR;
    }

    char *rv = ngx_kafka_read_open_file(cf, &file, text);

    ngx_close_file(file.fd);

    return rv;
}

char *
ngx_kafka_config_file(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_broker_conf_t *kbcf = conf;
    char                    *rv = ngx_conf_set_str_slot(cf, cmd, conf);

    return rv == NGX_CONF_OK
               ? ngx_kafka_read_file(cf, &kbcf->config_file, &kbcf->config_text)
               : rv;
}

char *
ngx_kafka_apply_config_file(ngx_conf_t *cf, ngx_kafka_broker_conf_t *kbcf)
{
    kf_config_file_t *loaded = &kbcf->loaded;

    if (!kf_config_file_load(&kbcf->config, (char *) kbcf->config_text.data,
                             kbcf->config_text.len, loaded)) {
        ngx_log_error(NGX_LOG_EMERG, cf->log, 0, "%s in %V:%ud", loaded->message,
                      &kbcf->config_file, loaded->line);
        return NGX_CONF_ERROR;
    }

    if (loaded->ignored[0] != '\0') {
        ngx_log_error(NGX_LOG_WARN, cf->log, 0,
                      "these keys of \"%V\" have no meaning here: %s", &kbcf->config_file,
                      loaded->ignored);
    }

    if (loaded->node_id >= 0) {
        ngx_conf_init_value(kbcf->node_id, loaded->node_id);
    }

    if (loaded->node_id >= 0 && loaded->node_id != kbcf->node_id) {
        ngx_log_error(NGX_LOG_WARN, cf->log, 0,
                      "\"node_id %i\" wins over the id %D in \"%V\"", kbcf->node_id,
                      loaded->node_id, &kbcf->config_file);
    }

    return NGX_CONF_OK;
}
