#include "proxy/relay.h"

#include <stdarg.h>
#include <stdio.h>

#define DRAIN_MS 30000

static size_t relay_count;

static kf_relay_t *
relay_of(kf_service_t *service)
{
    return KF_OWNER(service, kf_relay_t, service);
}

size_t
kf_relay_count(void)
{
    return relay_count;
}

kf_trip_t *
kf_relay_trip(kf_relay_t *relay, kf_request_t *req)
{
    kf_trip_t *trip =
        req->state ? req->state : kf_arena_alloc(&req->arena, 1, sizeof(*trip));

    if (trip == NULL) {
        kf_request_fail(req, KF_OVER_MEMORY);
        return NULL;
    }

    trip->relay = relay;
    trip->req = req;

    return req->state = trip;
}

static void
forget_question(kf_relay_t *relay)
{
    kf_arena_free(&relay->question_arena);
    relay->question_arena = (kf_arena_t){.limit = KF_MAX_REQUEST_BYTES};
    relay->heard = NULL;
    relay->answered = false;
}

/* The held request fails in the next turn of `resume`. */
static void
give_up(kf_relay_t *relay, kf_close_reason_t reason)
{
    relay->ended = true;
    kf_session_blame(relay->session, reason);
    kf_session_refuse(relay->session);
    kf_session_wake(relay->session);
    kf_timer_post(&relay->resume);
}

void
kf_relay_end(kf_relay_t *relay, kf_close_reason_t reason, const char *format, ...)
{
    char    message[1024];
    va_list arguments;

    if (format != NULL) {
        va_start(arguments, format);
        vsnprintf(message, sizeof(message), format, arguments);
        va_end(arguments);
        kf_socket_report(&relay->session->socket, "%s", message);
    }

    give_up(relay, reason);
    kf_link_close(&relay->link);
}

static void
proceed(kf_relay_t *relay)
{
    kf_request_t *req = relay->held;

    if (req == NULL
        || (!relay->ended && (relay->heard != NULL || !kf_route_is_open(relay, req)))) {
        return;
    }

    relay->held = NULL;
    req->wake = NULL;

    if (relay->ended) {
        kf_request_fail(req, NULL);
    } else {
        relay->step(relay, req);
    }
}

static void
resume(kf_timer_t *timer)
{
    kf_relay_t *relay = KF_OWNER(timer, kf_relay_t, resume);

    if (relay->answered && !relay->ended) {
        kf_arena_t  arena = relay->question_arena;
        kf_heard_t *heard = relay->heard;

        relay->question_arena = (kf_arena_t){0};
        forget_question(relay);
        heard(relay, relay->question.out);
        kf_arena_free(&arena);
        kf_session_wake(relay->session);
    }

    proceed(relay);
}

void
kf_relay_later(kf_relay_t *relay, kf_request_t *req, kf_step_t *step)
{
    relay->held = req;
    relay->step = step;
    req->wake = &relay->resume;
}

void
kf_relay_then(kf_relay_t *relay, kf_request_t *req, kf_step_t *step)
{
    kf_relay_later(relay, req, step);
    proceed(relay);
}

static void
question_done(kf_errand_t *errand, bool ok)
{
    kf_relay_t *relay = KF_OWNER(errand, kf_relay_t, question);

    relay->answered = ok;
    relay->heard = ok ? relay->heard : NULL;
    kf_timer_post(&relay->resume);
}

void
kf_relay_ask(kf_relay_t *relay, int16_t key, int16_t version, const void *in,
             kf_heard_t *heard)
{
    const kf_api_t *api = kf_api_find(key);

    forget_question(relay);
    relay->heard = heard;
    relay->question = (kf_errand_t){
        api, version, &relay->question_arena,
        kf_schema_new(&relay->question_arena, api->response, 1), .done = question_done};

    /* A link that has closed meanwhile is seen to by whoever asks again. */
    if (relay->link.state != KF_LINK_OPEN) {
        question_done(&relay->question, false);

    } else if (relay->question.out == NULL
               || !kf_link_send(&relay->link, &relay->question, kf_str(KF_OWN_CLIENT_ID),
                                in)) {
        kf_relay_end(relay, KF_CLOSED_REFUSED, "out of memory");
    }
}

static void
wake(kf_link_t *link)
{
    kf_relay_t *relay = KF_OWNER(link, kf_relay_t, link);

    if (relay->held != NULL && relay->heard == NULL) {
        kf_timer_post(&relay->resume);
    }

    kf_session_wake(relay->session);
}

/* A broker gives no reason when it closes on a client that it does not know. */
static const char *
advice(const kf_relay_t *relay, kf_loss_t loss)
{
    bool known = relay->served || relay->signin.begun || *relay->passthrough.mechanism;

    return loss != KF_LOSS_CUT || (known && relay->link.bytes_received > 0)
               ? ""
               : "; if it wants TLS, a certificate or a login, see kafka_proxy_ssl and "
                 "kafka_proxy_sasl";
}

static void
lost(kf_link_t *link, kf_loss_t loss, const char *why)
{
    kf_relay_t        *relay = KF_OWNER(link, kf_relay_t, link);
    kf_session_t      *session = relay->session;
    const kf_errand_t *first = STAILQ_FIRST(&link->awaited);
    char               peer[KF_MAX_HOST_LEN + 16] = "";

    if (loss == KF_LOSS_CUT && session->login.awaited && first != NULL
        && kf_needs_login(first->api)) {
        kf_relay_end(
            relay, KF_CLOSED_LOGIN_FAILED,
            "the client has not logged in; upstream \"%s\" needs SASL, so give it "
            "SASL_SSL or SASL_PLAINTEXT",
            relay->proxy->name);
        return;
    }

    bool recovers = loss != KF_LOSS_ABANDONED && kf_route_recovers(relay, loss);
    bool ordinary =
        loss == KF_LOSS_IDLE || loss == KF_LOSS_ABANDONED
        || (recovers && loss == KF_LOSS_UNREACHABLE)
        || (recovers && loss == KF_LOSS_CUT && session->listener->relays_sasl);

    if (link->dial.peer.host[0] != '\0') {
        snprintf(peer, sizeof(peer), " at %s:%d", link->dial.peer.host,
                 link->dial.peer.port);
    }

    (ordinary ? kf_socket_note
              : kf_socket_report)(&session->socket, "upstream \"%s\"%s %s%s",
                                  relay->proxy->name, peer, why, advice(relay, loss));

    if (loss == KF_LOSS_ABANDONED) {
        kf_session_abort(session, KF_CLOSED_BY_CLIENT);
    }

    if (!recovers) {
        give_up(relay, loss == KF_LOSS_IDLE && session->pending_count == 0
                           ? KF_CLOSED_UPSTREAM_IDLE
                           : KF_CLOSED_UPSTREAM);
    }
}

static kf_step_t *
step_for(const kf_relay_t *relay, const kf_request_t *req)
{
    bool authorizes = kf_relay_authorizes(relay);

    switch (req->api->key) {
    case KF_API_SaslHandshake:
        return kf_relay_handshake;
    case KF_API_SaslAuthenticate:
        return kf_relay_token;
    case KF_API_Fetch:
        return kf_relay_fetch;
    case KF_API_ShareFetch:
        return kf_relay_share_fetch;
    case KF_API_ShareAcknowledge:
        return authorizes ? kf_relay_share_acknowledge : kf_relay_as_is;
    case KF_API_Metadata:
        return authorizes ? kf_relay_metadata : kf_relay_as_is;
    case KF_API_ConsumerGroupHeartbeat:
        return authorizes ? kf_relay_heartbeat : kf_relay_as_is;
    case KF_API_ConsumerGroupDescribe:
        return kf_relay_consumer_groups;
    default:
        return kf_relay_as_is;
    }
}

/*
 * Markers are for brokers to write.  A token would let its holder be whoever the upstream
 * takes the link for.
 */
bool
kf_relay_takes(const kf_relay_t *relay, const kf_api_t *api)
{
    if (api->key == KF_API_WriteTxnMarkers) {
        return false;
    }

    return api->key < KF_API_CreateDelegationToken
           || api->key > KF_API_DescribeDelegationToken
           || (relay->session->listener->relays_sasl && !kf_relay_authorizes(relay)
               && !relay->proxy->has_certificate);
}

static void
dispatch(kf_service_t *service, kf_request_t *req)
{
    kf_relay_t *relay = relay_of(service);

    if (!kf_relay_takes(relay, req->api)) {
        kf_request_fail(
            req, req->api->key == KF_API_WriteTxnMarkers
                     ? "refused, since it is for brokers"
                     : "refused, since a token would carry the proxy's own rights");

    } else if (kf_relay_trip(relay, req) == NULL) {
        return;

    } else if (req->api->key == KF_API_ApiVersions) {
        kf_relay_versions(relay, req);

    } else {
        kf_relay_then(relay, req, step_for(relay, req));
    }
}

static bool
pump(kf_service_t *service, size_t *spent)
{
    kf_relay_t   *relay = relay_of(service);
    kf_session_t *session = relay->session;

    /* Only a write that wants no reply can still be worth a wait. */
    if (session->aborted && !relay->ended && !relay->link.unconfirmed) {
        kf_relay_end(relay, KF_CLOSED_BY_CLIENT, NULL);
        return true;
    }

    if (session->input_done || (session->hurried && !session->closing)) {
        kf_link_hurry(&relay->link);
    }

    /* An answer is heard before the close that follows it. */
    return kf_link_pump(&relay->link, kf_session_is_behind(session) || relay->answered,
                        spent);
}

static bool
leave(kf_service_t *service)
{
    kf_relay_t *relay = relay_of(service);

    if (!kf_link_part(&relay->link)) {
        return false;
    }

    kf_timer_stop(&relay->resume);
    forget_question(relay);
    kf_signin_reset(relay);
    kf_listing_clear(&relay->listing);
    kf_listing_clear(&relay->all_topics);
    kf_subscriptions_free(relay);
    kf_shares_close(&relay->shares);
    relay_count--;

    return true;
}

static bool
prepare(kf_service_t *service, kf_request_t *req)
{
    return kf_survey_request(relay_of(service), req);
}

static bool
refresh(kf_service_t *service)
{
    (void) service;

    return true;
}

static const kf_catalog_t *
catalog(kf_service_t *service)
{
    return &relay_of(service)->proxy->catalog;
}

static kf_str_t
topic_name(kf_service_t *service, kf_uuid_t id)
{
    return kf_topic_ids_find(&relay_of(service)->proxy->topic_ids, id);
}

static bool
has_topic(kf_service_t *service, kf_str_t name)
{
    return kf_listing_has(&relay_of(service)->listing, name);
}

static kf_str_t
topic_at(kf_service_t *service, size_t index)
{
    const kf_string_array_t *names = &relay_of(service)->listing.names;

    return index < (size_t) names->count ? names->items[index] : KF_NULL_STR;
}

/* Whether the upstream creates topics at all is not ours to know. */
static bool
would_create(kf_service_t *service, kf_str_t topic)
{
    return !has_topic(service, topic);
}

void
kf_relay_init(kf_relay_t *relay, kf_proxy_t *proxy, kf_session_t *session)
{
    relay->service = (kf_service_t){.name = proxy->name,
                                    .threads = proxy->threads,
                                    .relays = true,
                                    .refresh = refresh,
                                    .catalog = catalog,
                                    .topic_name = topic_name,
                                    .has_topic = has_topic,
                                    .topic_at = topic_at,
                                    .would_create = would_create,
                                    .dispatch = dispatch,
                                    .overlaps = session->listener->authorizer == NULL,
                                    .drain_ms = DRAIN_MS,
                                    .prepare = prepare,
                                    .pump = pump,
                                    .leave = leave};
    relay->proxy = proxy;
    relay->session = session;
    relay->resume.fire = resume;
    relay->link.timeout_ms = proxy->timeout_ms;
    relay->link.wake = wake;
    relay->link.lost = lost;
    relay->route.node_id = kf_patterns_node(proxy->patterns, &session->dialled);
    session->service = &relay->service;
    session->login.awaited = kf_proxy_awaits_logins(proxy, session->listener);
    relay_count++;
}
