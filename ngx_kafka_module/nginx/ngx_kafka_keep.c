/* What the master keeps across reloads, for as long as some cycle holds it. */

#include "ngx_kafka.h"

typedef struct ngx_kafka_kept {
    const ngx_kafka_keeper_t *keeper;
    uint64_t                  key;
    void                     *thing;
    ngx_uint_t                references;
    LIST_ENTRY(ngx_kafka_kept) link;
} ngx_kafka_kept_t;

static LIST_HEAD(, ngx_kafka_kept) ngx_kafka_all_kept;

static void
ngx_kafka_release(void *data)
{
    ngx_kafka_kept_t *kept = data;

    if (--kept->references == 0) {
        LIST_REMOVE(kept, link);
        kept->keeper->destroy(kept->thing);
        ngx_free(kept);
    }
}

void *
ngx_kafka_keep(ngx_conf_t *cf, const ngx_kafka_keeper_t *keeper, uint64_t key)
{
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cf->pool, 0);
    ngx_kafka_kept_t   *kept = LIST_FIRST(&ngx_kafka_all_kept);

    while (kept != NULL && (kept->keeper != keeper || kept->key != key)) {
        kept = LIST_NEXT(kept, link);
    }

    if (cleanup == NULL) {
        return NULL;
    }

    if (kept == NULL) {
        if ((kept = ngx_calloc(sizeof(*kept), cf->log)) == NULL
            || (kept->thing = keeper->create()) == NULL) {
            ngx_log_error(NGX_LOG_EMERG, cf->log, ngx_errno, "kafka: cannot make %s",
                          keeper->what);
            ngx_free(kept);
            return NULL;
        }

        kept->keeper = keeper;
        kept->key = key;
        LIST_INSERT_HEAD(&ngx_kafka_all_kept, kept, link);
    }

    kept->references++;
    cleanup->handler = ngx_kafka_release;
    cleanup->data = kept;

    return kept->thing;
}
