#include "session/verdict_cache.h"

#include <stdlib.h>

typedef struct kf_cached_verdict {
    kf_entry_t entry;
    int64_t    version;
    int64_t    until_ms;
    bool       allowed;
    TAILQ_ENTRY(kf_cached_verdict) link;
} cached_t;

static void
forget(kf_verdict_cache_t *cache, cached_t *cached)
{
    kf_map_remove(&cache->entries, &cached->entry);
    TAILQ_REMOVE(&cache->by_use, cached, link);
    cache->bytes -= sizeof(*cached) + cached->entry.key.len;
    free(cached);
}

bool
kf_verdict_cache_get(kf_verdict_cache_t *cache, kf_str_t key, int64_t version,
                     int64_t now_ms, bool *allowed)
{
    cached_t *cached = kf_map_find(&cache->entries, key);

    if (cached == NULL || cached->version != version || now_ms >= cached->until_ms) {
        cached_t *oldest = TAILQ_FIRST(&cache->by_use);

        /* The answer that is to come takes the place of one that has run out. */
        if (oldest != NULL && now_ms >= oldest->until_ms) {
            forget(cache, oldest);
        }

        return false;
    }

    TAILQ_REMOVE(&cache->by_use, cached, link);
    TAILQ_INSERT_TAIL(&cache->by_use, cached, link);
    *allowed = cached->allowed;

    return true;
}

static void
shrink(kf_verdict_cache_t *cache, size_t bytes)
{
    for (cached_t *oldest = TAILQ_FIRST(&cache->by_use), *next;
         oldest != NULL && cache->bytes > bytes; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        forget(cache, oldest);
    }
}

void
kf_verdict_cache_put(kf_verdict_cache_t *cache, kf_str_t key, int64_t version,
                     int64_t until_ms, bool allowed)
{
    cached_t *cached = kf_map_find(&cache->entries, key);

    if (cached != NULL) {
        forget(cache, cached);
    }

    if (cache->entries.count == 0) {
        TAILQ_INIT(&cache->by_use);
    }

    if ((cached = malloc(sizeof(*cached) + key.len)) == NULL) {
        return;
    }

    *cached = (cached_t){.entry.key = {memcpy(cached + 1, key.data, key.len), key.len},
                         .version = version,
                         .until_ms = until_ms,
                         .allowed = allowed};
    kf_map_add(&cache->entries, &cached->entry);
    TAILQ_INSERT_TAIL(&cache->by_use, cached, link);
    cache->bytes += sizeof(*cached) + key.len;
    shrink(cache, KF_VERDICT_CACHE_BYTES);
}

void
kf_verdict_cache_clear(kf_verdict_cache_t *cache)
{
    shrink(cache, 0);
}
