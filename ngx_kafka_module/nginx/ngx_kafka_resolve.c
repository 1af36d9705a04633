/*
 * A broker's name to its addresses: by nginx's resolver where one is set, and otherwise
 * by getaddrinfo() in a thread.  Clients that want the same name share that thread.
 */

#include "ngx_kafka.h"

typedef struct ngx_kafka_query {
    kf_task_t        task;
    char             host[KF_MAX_HOST_LEN + 1];
    struct addrinfo *found;
    int              error;
    LIST_HEAD(, ngx_kafka_lookup) lookups;
    LIST_ENTRY(ngx_kafka_query) link;
} ngx_kafka_query_t;

static LIST_HEAD(, ngx_kafka_query) ngx_kafka_queries;

static void
ngx_kafka_add_address(ngx_kafka_lookup_t *lookup, const struct sockaddr *sockaddr,
                      socklen_t socklen)
{
    if (lookup->count < NGX_KAFKA_MAX_ADDRESSES && socklen <= sizeof(ngx_sockaddr_t)) {
        ngx_memcpy(&lookup->items[lookup->count].sockaddr, sockaddr, socklen);
        lookup->items[lookup->count++].socklen = socklen;
    }
}

void
ngx_kafka_cancel_lookup(ngx_kafka_lookup_t *lookup)
{
    if (lookup->resolving != NULL) {
        ngx_resolve_name_done(lookup->resolving);
        lookup->resolving = NULL;
    }

    if (lookup->queued) {
        LIST_REMOVE(lookup, link);
        lookup->queued = false;
    }
}

static void
ngx_kafka_end_lookup(ngx_kafka_lookup_t *lookup, const char *problem)
{
    ngx_kafka_cancel_lookup(lookup);
    lookup->problem = problem;
    kf_timer_post(lookup->done);
}

static void
ngx_kafka_resolved(ngx_resolver_ctx_t *ctx)
{
    ngx_kafka_lookup_t *lookup = ctx->data;

    for (ngx_uint_t i = 0; ctx->state == NGX_OK && i < ctx->naddrs; i++) {
        ngx_kafka_add_address(lookup, ctx->addrs[i].sockaddr, ctx->addrs[i].socklen);
    }

    ngx_kafka_end_lookup(lookup, ctx->state ? ngx_resolver_strerror(ctx->state) : NULL);
}

static bool
ngx_kafka_ask_resolver(ngx_kafka_lookup_t *lookup, ngx_stream_core_srv_conf_t *cscf,
                       ngx_str_t name)
{
    ngx_resolver_ctx_t *ctx = lookup->resolving = ngx_resolve_start(cscf->resolver, NULL);

    if (ctx == NULL) {
        return false;
    }

    ctx->name = name;
    ctx->handler = ngx_kafka_resolved;
    ctx->data = lookup;
    ctx->timeout = cscf->resolver_timeout;

    if (ngx_resolve_name(ctx) != NGX_OK) {
        lookup->resolving = NULL;
        return false;
    }

    return true;
}

static void
ngx_kafka_run_query(kf_task_t *task)
{
    ngx_kafka_query_t *query = KF_OWNER(task, ngx_kafka_query_t, task);

    query->error = getaddrinfo(
        query->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &query->found);
}

static void
ngx_kafka_query_done(kf_task_t *task)
{
    ngx_kafka_query_t *query = KF_OWNER(task, ngx_kafka_query_t, task);

    while (!LIST_EMPTY(&query->lookups)) {
        ngx_kafka_lookup_t *lookup = LIST_FIRST(&query->lookups);

        for (struct addrinfo *a = query->error ? NULL : query->found; a; a = a->ai_next) {
            ngx_kafka_add_address(lookup, a->ai_addr, a->ai_addrlen);
        }

        ngx_kafka_end_lookup(lookup, query->error ? gai_strerror(query->error) : NULL);
    }

    if (query->error == 0) {
        freeaddrinfo(query->found);
    }

    LIST_REMOVE(query, link);
    ngx_free(query);
}

static bool
ngx_kafka_ask_system(ngx_kafka_lookup_t *lookup, kf_threads_t *threads, const char *host)
{
    ngx_kafka_query_t *query = LIST_FIRST(&ngx_kafka_queries);

    while (query != NULL && ngx_strcmp(query->host, host) != 0) {
        query = LIST_NEXT(query, link);
    }

    if (query == NULL) {
        if ((query = ngx_calloc(sizeof(*query), ngx_cycle->log)) == NULL) {
            return false;
        }

        ngx_cpystrn((u_char *) query->host, (u_char *) host, sizeof(query->host));
        query->task.run = ngx_kafka_run_query;
        query->task.done = ngx_kafka_query_done;

        if (!kf_task_submit(threads, &query->task)) {
            ngx_free(query);
            return false;
        }

        LIST_INSERT_HEAD(&ngx_kafka_queries, query, link);
    }

    LIST_INSERT_HEAD(&query->lookups, lookup, link);

    return lookup->queued = true;
}

void
ngx_kafka_look_up(ngx_kafka_lookup_t *lookup, const kf_dial_rules_t *rules,
                  ngx_pool_t *pool, char *host)
{
    ngx_str_t  name = {ngx_strlen(host), (u_char *) host};
    ngx_addr_t literal;

    lookup->count = 0;

    if (ngx_parse_addr(pool, &literal, name.data, name.len) == NGX_OK) {
        ngx_kafka_add_address(lookup, literal.sockaddr, literal.socklen);
        ngx_kafka_end_lookup(lookup, NULL);

    } else if (rules->core->resolver->connections.nelts > 0
                   ? !ngx_kafka_ask_resolver(lookup, rules->core, name)
                   : !ngx_kafka_ask_system(lookup, (kf_threads_t *) rules->threads,
                                           host)) {
        ngx_kafka_end_lookup(lookup, "the question could not be asked");
    }
}
