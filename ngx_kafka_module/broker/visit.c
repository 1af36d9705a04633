#include "broker/visit.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/report.h"
#include "broker/call.h"
#include "node/standing.h"

#define MAX_CENSUSES                                                                     \
    8 /* each holds a connection of the peer port, however slow the disk */

typedef struct {
    kf_request_t *req;
    kf_question_t question;
    kf_timer_t    timer;
} errand_t;

static kf_peer_visit_t *
visit_of(kf_service_t *service)
{
    return KF_OWNER(service, kf_peer_visit_t, service);
}

static const char *
check_claim(const kf_peer_visit_t *visit, int32_t node_id)
{
    const kf_node_t *node = &visit->broker->node;
    const kf_peer_t *peer = kf_node_peer(node, node_id);

    if (peer == NULL) {
        return "no \"peer\" line there has that id";
    }

    if (node_id == node->options.node_id) {
        return "that is its own id";
    }

    return node->options.peers_insecure || kf_peer_owns(peer, visit->certificate)
               ? NULL
               : "the certificate is not for the host in that node's \"peer\" line";
}

/* NULL if there is none.  A connection has one at a time, and a greeting ends its wait.
 */
static kf_request_t *
waiting_fetch(const kf_peer_visit_t *visit, const kf_request_t *besides)
{
    kf_request_t *req;

    STAILQ_FOREACH (req, &visit->session->pending, link) {
        if (req != besides && req->api->key == KF_API_Fetch && !req->ended) {
            break;
        }
    }

    return req;
}

static void
greet(kf_peer_visit_t *visit, kf_request_t *req)
{
    const kf_hello_request_t *in = req->in;
    kf_hello_response_t      *out = req->out;
    kf_session_t             *session = visit->session;
    kf_node_t                *node = &visit->broker->node;
    kf_card_t                 card = kf_own_card(node);
    bool        proven = !session->login.awaited && in->node_id == session->peer_id;
    const char *problem = proven ? NULL : check_claim(visit, in->node_id);

    if (problem != NULL) {
        kf_socket_report(&session->socket,
                         "a peer that claims to be node %d is refused: %s", in->node_id,
                         problem);
        kf_session_blame(session, KF_CLOSED_LOGIN_FAILED);
        kf_session_refuse(session);
        out->refusal = kf_str(problem);
        kf_request_reply(req);
        return;
    }

    session->login.awaited = false;
    session->known(session);
    session->from_peer = kf_is_own_cluster(node, in->cluster_id);
    session->peer_id = in->node_id;

    if (session->from_peer && kf_uuid_equal(in->retired_run_id, card.run_id)
        && !atomic_exchange(&node->options.zone->shared->self.retired, true)) {
        kf_report(KF_ERROR,
                  "broker \"%s\" has been unregistered from its cluster, and serves no "
                  "more; it joins again when nginx is restarted",
                  node->options.name);
    }

    kf_bearing_of(node, in->node_id)->greeted_ms = kf_now_ms();
    out->card = &card;
    kf_request_reply(req);
}

static void
end_errand(kf_timer_t *timer)
{
    errand_t     *errand = KF_OWNER(timer, errand_t, timer);
    kf_request_t *req = errand->req;

    if (errand->question.ticket != 0 && !req->hurry) {
        return;
    }

    kf_mailbox_withdraw(&errand->question);

    /* The peer asks again, as it would after a loss. */
    if (errand->question.answer != NULL) {
        req->out = errand->question.answer;
    } else {
        ((kf_outcome_t *) req->out)->error_code = KF_NOT_CONTROLLER;
    }

    kf_request_reply(req);
}

static void
pass_command(kf_peer_visit_t *visit, kf_request_t *req)
{
    errand_t *errand = kf_arena_alloc(&req->arena, 1, sizeof(*errand));

    ((kf_command_t *) req->in)->forwarded = true;

    if (errand != NULL) {
        *errand = (errand_t){req,
                             {&req->arena, &kf_outcome_schema, .wake = &errand->timer},
                             .timer.fire = end_errand};
    }

    if (errand == NULL
        || !kf_mailbox_ask(&visit->broker->mailboxes[KF_DUTY_CONTROLLER],
                           &errand->question, &kf_command_schema, req->in)) {
        kf_request_fail(req, KF_OVER_MEMORY);
        return;
    }

    req->wake = &errand->timer;
    kf_request_pass(req);

    if (req->hurry) {
        kf_timer_post(&errand->timer);
    }
}

typedef struct {
    kf_census_taker_t taker;
    kf_request_t     *req;
} census_t;

static void
send_census(kf_census_taker_t *taker)
{
    kf_request_t *req = KF_OWNER(taker, census_t, taker)->req;

    visit_of(req->session->service)->broker->censuses--;

    if (taker->census == NULL) {
        kf_request_fail(req, "there is no memory or thread for it");
    } else {
        req->out = taker->census;
        kf_request_reply(req);
    }
}

static void
take_census(kf_broker_t *broker, kf_request_t *req)
{
    census_t *census = kf_arena_alloc(&req->arena, 1, sizeof(*census));
    bool      wants_groups = ((const kf_census_request_t *) req->in)->wants_groups;

    if (census == NULL || broker->censuses >= MAX_CENSUSES) {
        kf_request_fail(req, census ? NULL : KF_OVER_MEMORY);
        return;
    }

    broker->censuses++;

    *census = (census_t){{&broker->node,
                          wants_groups ? &broker->mailboxes[KF_DUTY_GROUPS] : NULL,
                          &req->arena, .done = send_census},
                         req};
    kf_census_take(&census->taker);
}

static void
stream_ready(kf_socket_t *socket)
{
    kf_session_wake(KF_OWNER(socket, kf_peer_visit_t, stream)->session);
}

static bool
open_stream(kf_peer_visit_t *visit, const kf_raft_request_t *in)
{
    kf_node_t *node = &visit->broker->node;
    int        ends[2];

    /* The sender may not know yet that this node has been wiped. */
    if ((uint64_t) in->receiver != kf_raft_id(kf_own_card(node).directory_id)
        || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends)
               != 0) {
        return false;
    }

    visit->stream.ready = stream_ready;

    bool opened =
        kf_socket_adopt(&visit->stream, ends[0])
        && kf_quorum_knock(node->options.zone->raft_door[0], in->sender, ends[1]);

    close(ends[1]);

    return opened;
}

static void
pass_piece(kf_peer_visit_t *visit, kf_request_t *req)
{
    if (visit->stream.host == NULL && !open_stream(visit, req->in)) {
        kf_request_fail(req, NULL);
        return;
    }

    visit->piece = req;
    visit->piece_done = 0;
    req->wake = &visit->session->turn;
    kf_session_wake(visit->session);
}

/* The quorum sends nothing back, so anything to read is the end of its stream. */
static bool
pump(kf_service_t *service, size_t *spent)
{
    kf_peer_visit_t *visit = visit_of(service);
    kf_request_t    *req = visit->piece;

    if (req == NULL) {
        if (visit->stream.host != NULL && !visit->session->closing
            && kf_socket_recv(&visit->stream, &(uint8_t){0}, 1) != KF_SOCKET_AGAIN) {
            kf_session_abort(visit->session, KF_CLOSED_SHUTDOWN);
        }

        return false;
    }

    kf_str_t bytes = ((kf_raft_request_t *) req->in)->bytes;
    size_t   left = bytes.len - visit->piece_done;
    ssize_t  n =
        left ? kf_socket_send(&visit->stream,
                               (const uint8_t *) bytes.data + visit->piece_done, left)
              : 0;

    if (n == KF_SOCKET_AGAIN && !req->hurry) {
        return false;
    }

    *spent += MAX(n, 0);

    if (n < 0) {
        visit->piece = NULL;
        kf_session_blame(visit->session, KF_CLOSED_SHUTDOWN);
        kf_request_fail(req, NULL);

    } else if ((visit->piece_done += n) == bytes.len) {
        visit->piece = NULL;
        kf_request_finish(req);
    }

    return true;
}

static void
dispatch(kf_service_t *service, kf_request_t *req)
{
    kf_peer_visit_t *visit = visit_of(service);
    kf_request_t    *fetch = waiting_fetch(visit, req);

    if (fetch != NULL && fetch->wake != NULL) {
        fetch->hurry = true;
        kf_timer_post(fetch->wake);
    }

    if (req->api == &kf_hello_api) {
        greet(visit, req);

    } else if (!visit->session->from_peer) {
        kf_request_fail(req, "refused, since no greeting has named this cluster");

    } else if (req->api == &kf_raft_api) {
        pass_piece(visit, req);

    } else if (req->api == &kf_command_api) {
        pass_command(visit, req);

    } else if (req->api == &kf_census_api) {
        take_census(visit->broker, req);

    } else if (fetch != NULL) {
        kf_request_fail(req, "refused, since another fetch is waiting");

    } else {
        kf_request_pass(req);
        kf_call_dispatch(&visit->broker->service, req);
    }
}

static const kf_api_t *
find_api(int16_t key)
{
    switch (key) {
    case KF_API_Hello:
        return &kf_hello_api;
    case KF_API_Raft:
        return &kf_raft_api;
    case KF_API_Command:
        return &kf_command_api;
    case KF_API_Enlist:
        return &kf_enlist_api;
    case KF_API_Census:
        return &kf_census_api;
    case KF_API_Fetch:
    case KF_API_WriteTxnMarkers:
        return kf_api_find(key);
    default:
        return NULL;
    }
}

/* The rest needs a node that serves; these three are how it comes to. */
static bool
refresh(kf_service_t *service)
{
    kf_peer_visit_t    *visit = visit_of(service);
    kf_broker_t        *broker = visit->broker;
    const kf_request_t *req = visit->session->current;

    return req->api == &kf_hello_api || req->api == &kf_raft_api
                   || req->api == &kf_command_api
               ? broker->node.joined
               : broker->service.refresh(&broker->service);
}

/* So no stored quota holds for peers.  The port has no plugin that would ask for it. */
static const kf_catalog_t *
catalog(kf_service_t *service)
{
    (void) service;

    return NULL;
}

static bool
lingers(kf_service_t *service)
{
    return kf_broker_needs_peers(visit_of(service)->broker);
}

static bool
leave(kf_service_t *service)
{
    kf_peer_visit_t *visit = visit_of(service);

    kf_socket_close(&visit->stream);
    visit->broker->visits--;

    return true;
}

void
kf_peer_visit_init(kf_peer_visit_t *visit, kf_broker_t *broker, kf_session_t *session)
{
    visit->service = (kf_service_t){.name = broker->service.name,
                                    .threads = broker->service.threads,
                                    .find_api = find_api,
                                    .refresh = refresh,
                                    .catalog = catalog,
                                    .dispatch = dispatch,
                                    .lingers = lingers,
                                    .overlaps = true,
                                    .pump = pump,
                                    .leave = leave};
    visit->broker = broker;
    visit->session = session;

    /* Its names count, and not its subject, so the login is not to see it. */
    visit->certificate =
        session->certificate_verified ? session->certificate : KF_NULL_STR;
    session->certificate = KF_NULL_STR;
    session->certificate_verified = false;
    session->login.awaited = true;
    session->service = &visit->service;
    broker->visits++;
}
