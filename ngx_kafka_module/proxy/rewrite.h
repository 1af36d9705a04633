/*
 * Takes an upstream's addresses out of a decoded response, whatever its API.  It goes by
 * the structs that the response holds.  Only the event loop calls.
 */

#ifndef KF_REWRITE_H
#define KF_REWRITE_H

#include "proxy/proxy.h"

/* The response's texts must be writable.  False without memory. */
bool kf_rewrite(kf_proxy_t *proxy, kf_arena_t *arena, const kf_schema_t *schema,
                void *out);

/* Stars the words of a text that are addresses, and gives whether there were any. */
bool kf_redact(kf_nodes_t *nodes, char *text, size_t len);

#endif
