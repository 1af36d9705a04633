/* The $kafka_* variables.  They hold clients' text as it came: logs escape it. */

#include "ngx_kafka.h"

enum {
    NGX_KAFKA_PRINCIPAL,
    NGX_KAFKA_CLIENT_ID,
    NGX_KAFKA_CLIENT_SOFTWARE,
    NGX_KAFKA_REQUESTS,
    NGX_KAFKA_CLOSE_REASON,
    NGX_KAFKA_VARIABLE_COUNT
};

static kf_str_t
ngx_kafka_value(ngx_stream_session_t *s, const kf_session_t *session, uintptr_t which)
{
    u_char *p;

    switch (which) {
    case NGX_KAFKA_PRINCIPAL:
        return session->principal;
    case NGX_KAFKA_CLIENT_ID:
        return kf_session_client_id(session);
    case NGX_KAFKA_CLIENT_SOFTWARE:
        return kf_str(session->software);
    case NGX_KAFKA_CLOSE_REASON:
        return kf_str(kf_close_reason_name(session->close_reason));
    default:
        p = ngx_pnalloc(s->connection->pool, NGX_INT64_LEN);

        return (kf_str_t){(char *) p,
                          p ? ngx_sprintf(p, "%L", session->request_count) - p : 0};
    }
}

static ngx_int_t
ngx_kafka_variable(ngx_stream_session_t *s, ngx_stream_variable_value_t *v,
                   uintptr_t which)
{
    ngx_kafka_ctx_t *ctx = ngx_stream_get_module_ctx(s, ngx_stream_kafka_module);
    kf_str_t         value = ctx ? ngx_kafka_value(s, &ctx->session, which) : KF_NULL_STR;

    *v = (ngx_stream_variable_value_t){.data = (u_char *) value.data,
                                       .len = value.len,
                                       .valid = value.len > 0,
                                       .not_found = value.len == 0};

    return NGX_OK;
}

ngx_int_t
ngx_kafka_add_variables(ngx_conf_t *cf)
{
    static ngx_str_t names[NGX_KAFKA_VARIABLE_COUNT] = {
        [NGX_KAFKA_PRINCIPAL] = ngx_string("kafka_principal"),
        [NGX_KAFKA_CLIENT_ID] = ngx_string("kafka_client_id"),
        [NGX_KAFKA_CLIENT_SOFTWARE] = ngx_string("kafka_client_software"),
        [NGX_KAFKA_REQUESTS] = ngx_string("kafka_requests"),
        [NGX_KAFKA_CLOSE_REASON] = ngx_string("kafka_close_reason"),
    };

    for (uintptr_t which = 0; which < NGX_KAFKA_VARIABLE_COUNT; which++) {
        ngx_stream_variable_t *variable =
            ngx_stream_add_variable(cf, &names[which], NGX_STREAM_VAR_NOCACHEABLE);

        if (variable == NULL) {
            return NGX_ERROR;
        }

        variable->get_handler = ngx_kafka_variable;
        variable->data = which;
    }

    return NGX_OK;
}
