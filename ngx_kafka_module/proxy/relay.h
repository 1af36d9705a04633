/*
 * One client's way to its upstream broker: the service of a kafka_pass session.  All of
 * it is on the event loop.
 *
 *   relay.c          the service, and the steps that a request waits between
 *   route.c          which broker the client wants, and getting the link there
 *   signin.c         the proxy's own SASL session upstream
 *   forward.c        a request on its way up, and its reply on the way down
 *   versions.c       ApiVersions
 *   passthrough.c    a client's own SASL exchange
 *   fetches.c        Fetch
 *   shares.c         ShareFetch and ShareAcknowledge
 *   survey.c         what an authorizer must know of the topics
 *   subscriptions.c  regular expressions, under an authorizer
 */

#ifndef KF_RELAY_H
#define KF_RELAY_H

#include "proxy/proxy.h"
#include "proxy/stream.h"
#include "session/session.h"

#define KF_OWN_CLIENT_ID "nginx-kafka"

typedef struct kf_relay kf_relay_t;

typedef void kf_step_t(kf_relay_t *relay, kf_request_t *req);
typedef void kf_heard_t(kf_relay_t *relay, void *out);

/* A client's request at the proxy: its `state`. */
typedef struct {
    kf_errand_t   errand;
    kf_step_t    *replied; /* in place of kf_request_reply(), or NULL */
    bool          passed;
    kf_relay_t   *relay;
    kf_request_t *req;
} kf_trip_t;

typedef struct {
    int32_t      node_id; /* or KF_ANY_NODE */
    kf_address_t address;
    uint64_t     lessons; /* of the nodes, when the search began */
    uint64_t     changes; /* when the address was last checked */
    int64_t      began_ms;
    bool         doubted;      /* the address did not answer */
    bool         searching;    /* the link leads to a bootstrap server */
    bool         provisional;  /* which answers no question before the client's login */
    bool         rebuffed;     /* one has closed on our question */
    bool         passing_over; /* to the next bootstrap server */
    bool         asked;        /* and got the answer */
} kf_route_t;

typedef struct {
    bool       begun;
    bool       deriving;
    int64_t    began_ms;
    int64_t    renew_ms; /* 0 is never */
    kf_scram_t scram;
    kf_arena_t arena;
} kf_signin_t;

typedef struct {
    char     mechanism[32]; /* empty before the handshake */
    char     user[KAFKA_MAX_NAME_LEN];
    size_t   user_len;
    unsigned rounds;
    bool     under_way;
} kf_passthrough_t;

typedef struct {
    kf_uuid_t topic_id;
    int32_t   index;
} kf_share_place_t;

typedef KF_ARRAY_OF(kf_share_place_t) kf_share_places_t;

typedef struct {
    kf_uuid_text_t    alias; /* the member id that the upstream gets */
    kf_arena_t        arena;
    kf_str_t          group_id; /* null without a session */
    kf_str_t          member_id;
    kf_share_places_t places;
    kf_share_places_t next; /* if the ShareFetch in hand succeeds; in its memory */
} kf_shares_t;

struct kf_relay {
    kf_service_t  service;
    kf_proxy_t   *proxy;
    kf_session_t *session;
    kf_link_t     link;
    kf_stream_t   stream;
    kf_request_t *streaming; /* the last whose reply did */
    bool          ended;     /* the link is lost for good */
    bool          served;    /* see kf_passthrough_note_served() */
    int64_t       rebalance_ms;

    /* The request that waits, for the link or for the answer to a question of ours. */
    kf_request_t *held;
    kf_step_t    *step;
    kf_timer_t    resume;
    kf_errand_t   question;
    kf_arena_t    question_arena;
    kf_heard_t   *heard; /* NULL unless a question is out */
    bool          answered;

    kf_route_t       route;
    kf_signin_t      signin;
    kf_passthrough_t passthrough;
    kf_shares_t      shares;
    kf_listing_t     listing;    /* of the topics that the request in hand is about */
    kf_listing_t     all_topics; /* where logins pass through */
    LIST_HEAD(, kf_subscription) subscriptions;
};

/* Before the session starts.  The host has zeroed it. */
void kf_relay_init(kf_relay_t *relay, kf_proxy_t *proxy, kf_session_t *session);

/* Whether a new client is a stranger until the upstream accepts it. */
static inline bool
kf_proxy_awaits_logins(const kf_proxy_t *proxy, const kf_listener_t *listener)
{
    return listener->relays_sasl && kf_nodes_want_logins(proxy->nodes);
}

/* The sessions that this worker proxies. */
size_t kf_relay_count(void);

/* The rest is for proxy/. */

static inline bool
kf_relay_authorizes(const kf_relay_t *relay)
{
    return relay->session->listener->authorizer != NULL;
}

/* NULL without memory, and then the request has failed. */
kf_trip_t *kf_relay_trip(kf_relay_t *relay, kf_request_t *req);

/* Takes the step once the link is ready for the request and no question is out. */
void kf_relay_then(kf_relay_t *relay, kf_request_t *req, kf_step_t *step);

/* The same, but not before `resume` fires. */
void kf_relay_later(kf_relay_t *relay, kf_request_t *req, kf_step_t *step);

/* A request of our own, on an open link.  `heard` gets the response, if one comes. */
void kf_relay_ask(kf_relay_t *relay, int16_t key, int16_t version, const void *in,
                  kf_heard_t *heard);

/* Closes the link and the session, and logs an error unless `format` is NULL. */
void kf_relay_end(kf_relay_t *relay, kf_close_reason_t reason, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* After false, `resume` fires when it is worth asking again, or the relay has ended. */
bool kf_route_is_open(kf_relay_t *relay, const kf_request_t *req);
bool kf_signin_is_done(kf_relay_t *relay);

/* Whether the link's loss can be made good. */
bool kf_route_recovers(kf_relay_t *relay, kf_loss_t loss);
void kf_signin_reset(kf_relay_t *relay);

/* Sends `in`, in that version, on the open link.  `replied` may be NULL. */
void kf_forward(kf_relay_t *relay, kf_request_t *req, int16_t version, const void *in,
                kf_step_t *replied);

static inline bool
kf_needs_login(const kf_api_t *api)
{
    return api->key != KF_API_ApiVersions && api->key != KF_API_SaslHandshake
           && api->key != KF_API_SaslAuthenticate;
}

/* Whether the proxy lets that API through at all. */
bool kf_relay_takes(const kf_relay_t *relay, const kf_api_t *api);

/* Each of these ends the request, sooner or later. */
kf_step_t kf_relay_as_is, kf_relay_versions, kf_relay_handshake, kf_relay_token,
    kf_relay_fetch, kf_relay_metadata, kf_relay_heartbeat, kf_relay_consumer_groups,
    kf_relay_share_fetch, kf_relay_share_acknowledge;

/* The upstream has answered a request that needs a login, if any does. */
void kf_passthrough_note_served(kf_relay_t *relay);

/* The service's `prepare`; and, for a reply under an authorizer, kf_request_reply(). */
bool      kf_survey_request(kf_relay_t *relay, kf_request_t *req);
kf_step_t kf_survey_reply;

/* All topics, as they were then or later.  After NULL a question is out. */
const kf_listing_t *kf_survey_all(kf_relay_t *relay, int64_t since_ms);

void kf_subscriptions_free(kf_relay_t *relay);
void kf_versions_clear(kf_map_t *versions);

/* Has a ShareFetch name its session's every partition.  NULL, or why it must fail. */
const char *kf_shares_widen(kf_shares_t *shares, kf_request_t *req);
void        kf_shares_close(kf_shares_t *shares);

#endif
