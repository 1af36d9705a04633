/*
 * An authorizer's recent answers, in one worker.  When it is full, the one that was used
 * longest ago goes.  A zeroed cache is empty.
 */

#ifndef KF_VERDICT_CACHE_H
#define KF_VERDICT_CACHE_H

#include <stdint.h>

#include "base/each.h"
#include "base/map.h"

#define KF_VERDICT_CACHE_BYTES ((size_t) 16 << 20)

typedef struct {
    kf_map_t entries;
    size_t   bytes;
    TAILQ_HEAD(, kf_cached_verdict) by_use;
} kf_verdict_cache_t;

/* False if no answer was put with that `version` and is still good at `now_ms`. */
bool kf_verdict_cache_get(kf_verdict_cache_t *cache, kf_str_t key, int64_t version,
                          int64_t now_ms, bool *allowed);
void kf_verdict_cache_put(kf_verdict_cache_t *cache, kf_str_t key, int64_t version,
                          int64_t until_ms, bool allowed);
void kf_verdict_cache_clear(kf_verdict_cache_t *cache);

#endif
