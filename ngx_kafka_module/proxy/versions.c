/*
 * Clients are offered what both the upstream and we know: an API or a version that is new
 * to us might carry an address, or get round an ACL.
 */

#include "proxy/relay.h"

#define KEPT_MS 5000

typedef struct {
    int32_t node_id;
    int32_t version;
} asked_t;

/* Only a node that answers gets one, and it lies in its own arena. */
typedef struct {
    kf_entry_t entry;
    asked_t    asked;
    int64_t    until_ms;
    kf_arena_t arena;
    kf_str_t   reply;
} kept_t;

static kf_api_range_t
own_range(const kf_api_t *api)
{
    return (kf_api_range_t){api->key, api->min_version, api->max_version};
}

static kf_api_range_t
overlap(const kf_api_t *api, kf_api_range_array_t theirs)
{
    KF_EACH (range, theirs) {
        if (range->api_key == api->key) {
            return (kf_api_range_t){api->key,
                                    (int16_t) MAX(range->min_version, api->min_version),
                                    (int16_t) MIN(range->max_version, api->max_version)};
        }
    }

    return (kf_api_range_t){api->key, 0, -1};
}

static void
offer(kf_relay_t *relay, kf_request_t *req)
{
    kf_api_versions_response_t *out = req->out;
    kf_api_range_array_t        theirs = out->api_keys;
    bool ends_sasl = out->error_code == KF_NONE && !relay->session->listener->relays_sasl;

    out->api_keys = (kf_api_range_array_t){
        .items = kf_arena_alloc(&req->arena, kf_apis.count, sizeof(kf_api_range_t))};

    if (out->api_keys.items == NULL) {
        kf_request_fail(req, KF_OVER_MEMORY);
        return;
    }

    KF_EACH (api, kf_apis) {
        bool sasl =
            api->key == KF_API_SaslHandshake || api->key == KF_API_SaslAuthenticate;
        kf_api_range_t range = sasl && ends_sasl ? own_range(api) : overlap(api, theirs);

        if (range.min_version <= range.max_version && kf_relay_takes(relay, api)) {
            *KF_PUSH(out->api_keys) = range;
        }
    }

    /* That error comes in the layout that every client can read. */
    if (out->error_code == KF_UNSUPPORTED_VERSION) {
        req->version = 0;
    }

    kf_request_reply(req);
}

static asked_t
asked_by(const kf_relay_t *relay, const kf_request_t *req)
{
    return (asked_t){kf_patterns_node(relay->proxy->patterns, &relay->session->dialled),
                     req->version};
}

static kf_str_t
key_of(const asked_t *asked)
{
    return (kf_str_t){(const char *) asked, sizeof(*asked)};
}

static void
forget(kf_map_t *versions, kept_t *kept)
{
    kf_map_remove(versions, &kept->entry);
    kf_arena_free(&kept->arena);
}

void
kf_versions_clear(kf_map_t *versions)
{
    KF_MAP_EACH (kept_t, kept, versions) {
        forget(versions, kept);
    }
}

static void
keep_and_offer(kf_relay_t *relay, kf_request_t *req)
{
    kf_map_t    *versions = &relay->proxy->versions;
    asked_t      asked = asked_by(relay, req);
    kept_t      *kept = kf_map_find(versions, key_of(&asked));
    kf_arena_t   arena = {.limit = KF_MAX_LOGIN_FRAME};
    kf_encoded_t encoded;

    if (kept != NULL) {
        forget(versions, kept);
    }

    if (kf_encode(&arena, kf_request_format(req), req->api->response, req->out, 0,
                  &encoded)
        && (kept = kf_arena_alloc(&arena, 1, sizeof(*kept))) != NULL) {
        *kept = (kept_t){{.key = key_of(&kept->asked)},
                         asked,
                         kf_now_ms() + KEPT_MS,
                         arena,
                         {(char *) encoded.bytes, encoded.len}};
        kf_map_add(versions, &kept->entry);

    } else {
        kf_arena_free(&arena);
    }

    offer(relay, req);
}

/* In our own words, so that the answer holds for every client. */
static void
ask_for_strangers(kf_relay_t *relay, kf_request_t *req)
{
    kf_api_versions_request_t in = {kf_str(KF_OWN_CLIENT_ID), kf_str("1"), .node_id = -1};

    kf_forward(relay, req, req->version, &in, keep_and_offer);
}

static void
ask(kf_relay_t *relay, kf_request_t *req)
{
    kf_forward(relay, req, req->version, req->in, offer);
}

/* However many have not logged in here, a node seldom hears of them. */
static void
answer_stranger(kf_relay_t *relay, kf_request_t *req)
{
    const kf_api_versions_request_t *in = req->in;
    asked_t                          asked = asked_by(relay, req);
    const kept_t *kept = kf_map_find(&relay->proxy->versions, key_of(&asked));
    void         *out = NULL;

    if (in->node_id != -1 && relay->route.node_id != KF_ANY_NODE
        && in->node_id != asked.node_id) {
        ((kf_api_versions_response_t *) req->out)->error_code = KF_REBOOTSTRAP_REQUIRED;
        kf_request_reply(req);
        return;
    }

    if (kept != NULL && kf_now_ms() < kept->until_ms) {
        out = kf_decode_new(&req->arena, kf_request_format(req), req->api->response,
                            kf_arena_copy(&req->arena, kept->reply));
    }

    if (out != NULL) {
        req->out = out;
        offer(relay, req);
    } else {
        kf_relay_then(relay, req, ask_for_strangers);
    }
}

void
kf_relay_versions(kf_relay_t *relay, kf_request_t *req)
{
    kf_api_versions_response_t *out = req->out;
    kf_api_range_t              own = own_range(req->api);

    if (req->too_new) {
        out->error_code = KF_UNSUPPORTED_VERSION;
        out->api_keys = (kf_api_range_array_t){.items = &own, .count = 1};
        offer(relay, req);

    } else if (relay->session->principal.data == NULL) {
        answer_stranger(relay, req);

    } else {
        kf_relay_then(relay, req, ask);
    }
}
