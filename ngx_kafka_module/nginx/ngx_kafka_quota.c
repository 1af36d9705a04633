/* The kafka_quota directive, and the meters' life through reloads. */

#include "ngx_kafka.h"

#include "session/quota.h"

#define NGX_KAFKA_PERCENT_DIGITS 4 /* after the point */
#define NGX_KAFKA_PERCENT_SCALE  1e4

/* Each of these three gives NULL, or what is wrong. */
static const char *
ngx_kafka_quota_entity(ngx_str_t *value, int8_t *part, kf_str_t *name)
{
    if (*part != KF_ENTITY_ABSENT) {
        return "it is given twice";
    }

    if (value->len == 0) {
        return "give a name, or \"*\" for the default";
    }

    if (kf_str_is(ngx_kafka_str(*value), "*")) {
        *part = KF_ENTITY_DEFAULT;

    } else {
        *part = KF_ENTITY_NAMED;
        *name = ngx_kafka_str(*value);
    }

    return NULL;
}

static const char *
ngx_kafka_quota_bytes(ngx_str_t *value, double *rate)
{
    if (*rate != 0) {
        return "it is given twice";
    }

    *rate = value->len ? (double) ngx_parse_offset(value) : 0;

    return *rate > 0 ? NULL
                     : "give the bytes per second, above zero, such as 512k or 10m";
}

static const char *
ngx_kafka_quota_percent(ngx_str_t *value, double *rate)
{
    size_t len = value->len - (value->len > 0 && value->data[value->len - 1] == '%');

    if (*rate != 0) {
        return "it is given twice";
    }

    *rate = (double) ngx_atofp(value->data, len, NGX_KAFKA_PERCENT_DIGITS)
            / NGX_KAFKA_PERCENT_SCALE;

    return *rate > 0 ? NULL
                     : "give a percentage of one worker's time, from 0.0001, such as 50";
}

static const char *
ngx_kafka_quota_parameter(ngx_str_t *parameter, kf_quota_t *quota)
{
    u_char   *end = parameter->data + parameter->len;
    u_char   *equals = ngx_strlchr(parameter->data, end, '=');
    kf_str_t  key = {(char *) parameter->data, equals ? equals - parameter->data : 0};
    ngx_str_t value = {equals ? end - equals - 1 : 0, equals ? equals + 1 : end};

    if (ngx_kafka_is_quoted(value.data)) {
        return NGX_KAFKA_QUOTING;
    }

    if (kf_str_is(key, "user")) {
        return ngx_strncmp(value.data, "User:", 5) == 0
                   ? "give the name without \"User:\""
                   : ngx_kafka_quota_entity(&value, &quota->user_part, &quota->user);
    }

    if (kf_str_is(key, "client_id")) {
        return ngx_kafka_quota_entity(&value, &quota->client_part, &quota->client_id);
    }

    if (kf_str_is(key, "produce")) {
        return ngx_kafka_quota_bytes(&value, &quota->producer_byte_rate);
    }

    if (kf_str_is(key, "fetch")) {
        return ngx_kafka_quota_bytes(&value, &quota->consumer_byte_rate);
    }

    if (kf_str_is(key, "request")) {
        return ngx_kafka_quota_percent(&value, &quota->request_percentage);
    }

    return "use user=, client_id=, produce=, fetch= or request=";
}

char *
ngx_kafka_quota(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    ngx_kafka_srv_conf_t *kscf = conf;
    ngx_str_t            *value = cf->args->elts;
    kf_quota_t            quota = {0}, *slot;

    for (ngx_uint_t i = 1; i < cf->args->nelts; i++) {
        const char *problem = ngx_kafka_quota_parameter(&value[i], &quota);

        if (problem != NULL) {
            ngx_conf_log_error(NGX_LOG_EMERG, cf, 0,
                               "invalid parameter \"%V\" of \"%V\": %s", &value[i],
                               &cmd->name, problem);
            return NGX_CONF_ERROR;
        }
    }

    if (quota.user_part == KF_ENTITY_ABSENT && quota.client_part == KF_ENTITY_ABSENT) {
        return "needs user= or client_id=; \"user=*\" limits each user";
    }

    if (quota.producer_byte_rate + quota.consumer_byte_rate + quota.request_percentage
        == 0) {
        return "needs produce=, fetch= or request=";
    }

    if (kscf->quotas == NGX_CONF_UNSET_PTR
        && (kscf->quotas = ngx_array_create(cf->pool, 4, sizeof(quota))) == NULL) {
        return NGX_CONF_ERROR;
    }

    for (ngx_uint_t i = 0; i < kscf->quotas->nelts; i++) {
        if (kf_quota_order((kf_quota_t *) kscf->quotas->elts + i, &quota) == 0) {
            return "is duplicate; give all rates of a user and client id in one";
        }
    }

    if ((slot = ngx_array_push(kscf->quotas)) == NULL) {
        return NGX_CONF_ERROR;
    }

    *slot = quota;

    return NGX_CONF_OK;
}

static void *
ngx_kafka_create_meters(void)
{
    return kf_meters_create(KF_METERS_SIZE);
}

static void
ngx_kafka_destroy_meters(void *meters)
{
    kf_meters_destroy(meters);
}

static const ngx_kafka_keeper_t ngx_kafka_meters = {
    "the meters for quotas, which need shared memory and OpenSSL's SipHash",
    ngx_kafka_create_meters, ngx_kafka_destroy_meters};

char *
ngx_kafka_merge_quotas(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf)
{
    kf_quota_rules_t *rules = &conf->listener.quotas;

    if ((rules->meters = ngx_kafka_keep(cf, &ngx_kafka_meters, 0)) == NULL) {
        return NGX_CONF_ERROR;
    }

    if (conf->quotas != NULL) {
        rules->configured.items = conf->quotas->elts;
        rules->configured.count = (int32_t) conf->quotas->nelts;
        ngx_qsort(conf->quotas->elts, conf->quotas->nelts, sizeof(kf_quota_t),
                  kf_quota_order);
    }

    return NGX_CONF_OK;
}
