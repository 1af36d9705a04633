#include "session/session.h"

#include <stdio.h>

#include "session/gate.h"
#include "storage/bytes.h"

#define REQUEST_COST   ((size_t) 16 << 10) /* so a turn has 64 requests at most */
#define MAX_UNSENT     ((size_t) 64 << 10) /* no request starts behind more than this */
#define MAX_REPLYING   ((size_t) 1 << 20)  /* nor behind replies that keep this much */
#define MAX_PENDING    64
#define MIN_FRAME_SIZE 10 /* a request header with no client id */
#define CLOSING_MS     1000
#define DRAIN_POLL_MS  5
#define LINGER_MS      250

/* Dismissed more often, librdkafka backs off, also from partitions that still work. */
#define MIN_STAY_MS 10000

void
kf_session_wake(kf_session_t *session)
{
    if (!session->running) {
        kf_timer_post(&session->turn);
    }
}

void
kf_session_hurry(kf_session_t *session)
{
    kf_request_t *req;

    session->hurried = true;

    STAILQ_FOREACH (req, &session->pending, link) {
        if (req->wake != NULL) {
            kf_timer_post(req->wake);
        }

        req->hurry = true;
    }
}

static void
begin_closing(kf_session_t *session, int64_t within_ms)
{
    if (!session->closing) {
        session->closing = true;
        kf_timer_start(&session->deadline, within_ms);
        kf_session_hurry(session);
    }
}

void
kf_session_blame(kf_session_t *session, kf_close_reason_t reason)
{
    if (session->close_reason == KF_CLOSED_BY_CLIENT && !session->input_done) {
        session->close_reason = reason;
    }
}

void
kf_session_abort(kf_session_t *session, kf_close_reason_t reason)
{
    kf_session_blame(session, reason);
    session->aborted = session->closing = session->input_done = session->muted = true;
    kf_session_hurry(session);
    kf_timer_post(&session->turn);
}

static void
shut_down(kf_session_t *session)
{
    kf_session_blame(session, KF_CLOSED_SHUTDOWN);
    begin_closing(session, MAX(session->service->drain_ms, CLOSING_MS));
    kf_session_wake(session);
}

static void
drain_again(kf_timer_t *drain)
{
    kf_session_drain(KF_OWNER(drain, kf_session_t, drain));
}

void
kf_session_drain(kf_session_t *session)
{
    if (session->service->lingers != NULL
        && session->service->lingers(session->service)) {
        session->drain.fire = drain_again;
        kf_timer_start(&session->drain, DRAIN_POLL_MS);
        return;
    }

    shut_down(session);
}

void
kf_session_dismiss(kf_session_t *session)
{
    if (kf_now_ms() - session->started_ms >= MIN_STAY_MS) {
        shut_down(session);
    }
}

void
kf_session_refuse(kf_session_t *session)
{
    kf_session_blame(session, KF_CLOSED_REFUSED);
    session->refused = true;
    begin_closing(session, CLOSING_MS);
}

void
kf_session_release(kf_session_t *session, kf_request_t *req)
{
    if (session->current == req) {
        session->current = NULL;
    }

    kf_session_wake(session);
}

kf_address_t
kf_session_advertise(const kf_session_t *session, int32_t node_id)
{
    kf_address_t address;

    return kf_patterns_address(session->listener->advertise, node_id, &address)
               ? address
               : session->dialled;
}

void
kf_session_note_client_id(kf_session_t *session, kf_str_t client_id)
{
    session->client_id_len = MIN(client_id.len, sizeof(session->client_id));
    memcpy(session->client_id, kf_text(client_id).data, session->client_id_len);
}

void
kf_session_note_versions(kf_session_t *session, const kf_api_versions_request_t *in)
{
    session->login.has_versions = true;

    if (in->client_software_name.len > 0) {
        snprintf(session->software, sizeof(session->software), "%.*s/%.*s",
                 KF_STR_ARGS(in->client_software_name),
                 KF_STR_ARGS(in->client_software_version));
    }
}

static bool
is_logged_in(const kf_session_t *session)
{
    return session->login.stage == KF_LOGIN_DONE;
}

static bool
is_stranger(const kf_session_t *session)
{
    return !is_logged_in(session) || session->login.awaited;
}

/* What follows a login's request is judged by how that ends. */
static bool
awaits_login(const kf_session_t *session)
{
    return is_stranger(session) && session->pending_count > 0;
}

static bool
is_throttled(const kf_session_t *session)
{
    return session->usage.throttled_until_ms > kf_now_ms() && !session->closing;
}

/* Names what the client seems to speak, when its first bytes make no sense as a length.
 */
static bool
length_is_acceptable(kf_session_t *session, int32_t len)
{
    const uint8_t *bytes = session->inbox.bytes + session->inbox.start;
    kf_socket_t   *socket = &session->socket;
    bool first = session->bytes_received == (int64_t) kf_inbox_len(&session->inbox);
    bool http = first;

    if (len >= (session->login.stage == KF_LOGIN_RAW ? 0 : MIN_FRAME_SIZE)
        && (size_t) len <= (is_stranger(session)
                                ? KF_MAX_LOGIN_FRAME
                                : session->listener->max_request_bytes)) {
        return true;
    }

    for (int i = 0; i < 3; i++) {
        http = http && bytes[i] >= 'A' && bytes[i] <= 'Z';
    }

    if (first && bytes[0] == 0x16 && bytes[1] == 0x03) {
        kf_socket_report(socket, "client sent a TLS handshake to a plaintext port; add "
                                 "\"ssl\" to \"listen\", or turn TLS off in the client");

    } else if (first && memcmp(bytes, "PROX", 4) == 0) {
        kf_socket_report(socket, "client sent a PROXY protocol header; add "
                                 "\"proxy_protocol\" to \"listen\"");

    } else if (http) {
        kf_socket_report(socket, "client sent an HTTP request to a Kafka port");

    } else if (len < 0) {
        kf_socket_report(socket, "client sent a frame with the negative length %d", len);

    } else if (len < MIN_FRAME_SIZE) {
        kf_socket_report(socket,
                         "client sent a frame of %d bytes, too short for a "
                         "request header",
                         len);

    } else if (is_stranger(session)) {
        kf_socket_report(socket,
                         "client sent a frame of %d bytes before it logged in, above the "
                         "limit of %zu",
                         len, KF_MAX_LOGIN_FRAME);

    } else {
        kf_socket_report(socket,
                         "client sent a frame of %d bytes, above the limit of %zu; "
                         "raise kafka_max_request_size if it is meant",
                         len, session->listener->max_request_bytes);
    }

    return false;
}

/* A short reply may keep a long request in memory. */
bool
kf_session_is_behind(const kf_session_t *session)
{
    return session->outbox.unsent >= MAX_UNSENT
           || session->replying_bytes >= MAX_REPLYING;
}

static bool
may_overlap(const kf_session_t *session, int16_t key)
{
    return key == KF_API_Produce
           || (session->service->overlaps && key != KF_API_SaslHandshake
               && key != KF_API_SaslAuthenticate);
}

static bool
may_start(const kf_session_t *session, const uint8_t *frame)
{
    return session->current == NULL && !kf_session_is_behind(session)
           && !is_throttled(session)
           && (session->pending_count == 0
               || (session->pending_count < MAX_PENDING && !is_stranger(session)
                   && may_overlap(session, kf_get16(frame))));
}

static bool
start_request(kf_session_t *session, size_t *spent)
{
    int32_t  declared;
    size_t   len;
    uint8_t *frame;

    if (session->refused || awaits_login(session)
        || !kf_inbox_declared(&session->inbox, &declared)) {
        return false;
    }

    if (!length_is_acceptable(session, declared)) {
        kf_session_refuse(session);
        return false;
    }

    if ((frame = kf_inbox_peek(&session->inbox, &len)) == NULL
        || !may_start(session, frame)) {
        return false;
    }

    kf_request_t *req = kf_request_decode(session, frame, len);

    kf_inbox_skip(&session->inbox, len);
    *spent += REQUEST_COST;

    if (req == NULL) {
        kf_session_refuse(session);
        return false;
    }

    /* The client sends it again elsewhere, unless it never learns of the loss. */
    if (session->closing && !kf_request_wants_no_reply(req)) {
        kf_request_free(req);
        return true;
    }

    req->hurry = session->hurried;
    STAILQ_INSERT_TAIL(&session->pending, req, link);
    session->pending_count++;
    session->current = req;
    session->request_count++;
    kf_gate_enter(req);
    *spent += req->cost;

    return true;
}

static void
queue_replies(kf_session_t *session)
{
    kf_request_t *req;

    while ((req = STAILQ_FIRST(&session->pending)) != NULL && req->ended) {
        STAILQ_REMOVE_HEAD(&session->pending, link);
        session->pending_count--;
        session->active_ms = kf_now_ms();

        /* A client matches replies by their order, so none may follow a missing one. */
        session->reply_missing |= req->failed;

        if (req->has_reply && !session->reply_missing && !session->muted) {
            session->replying_bytes += req->arena.used;
            kf_outbox_add(&session->outbox, &req->parcel);
        } else {
            kf_request_free(req);
        }
    }
}

/* True if it made room for another request. */
static bool
send_replies(kf_session_t *session, size_t *spent)
{
    kf_outbox_t *outbox = &session->outbox;
    size_t       unsent = outbox->unsent;
    bool         piled_up = kf_session_is_behind(session);

    if (unsent > 0 && !session->muted
        && kf_outbox_flush(outbox, spent, *spent + KF_TURN_BUDGET) == KF_OUTBOX_BROKEN) {
        session->muted = true;
        kf_session_hurry(session);

        if (outbox->error != 0) {
            kf_socket_report(&session->socket, "cannot read the records for a reply: %s",
                             strerrordesc_np(outbox->error));
            kf_session_refuse(session);
        }
    }

    if (session->muted) {
        kf_outbox_clear(outbox);
    }

    if (outbox->unsent < unsent) {
        session->active_ms = kf_now_ms();
    }

    return piled_up && !kf_session_is_behind(session);
}

static bool
frame_is_borrowed(const kf_session_t *session)
{
    return session->current != NULL && session->current->api->key == KF_API_Produce;
}

static void
count_memory(kf_session_t *session)
{
    size_t taking_effect = session->current ? session->current->frame_len : 0;
    size_t replying =
        session->replying_bytes >= MAX_REPLYING ? session->replying_bytes : 0;

    kf_budget_hold(&session->share, kf_inbox_weight(&session->inbox, KF_FREE_BYTES)
                                        + taking_effect + replying);
    kf_budget_hold_replies(&session->share, session->muted ? 0 : replying);
}

/* It reads ahead behind a parked request too, which is how it learns of a close. */
static bool
receive(kf_session_t *session, size_t *spent)
{
    size_t len;

    count_memory(session);

    if (session->input_done || frame_is_borrowed(session) || awaits_login(session)) {
        return false;
    }

    if (session->refused) {
        kf_inbox_free(&session->inbox);

    } else if (kf_inbox_peek(&session->inbox, &len) != NULL
               || !kf_budget_may_read(&session->share)) {
        return false;
    }

    ssize_t n = kf_inbox_fill(&session->inbox, &session->socket,
                              is_stranger(session) ? KF_LENGTH_SIZE + KF_MAX_LOGIN_FRAME
                                                   : SIZE_MAX);

    if (n > 0) {
        session->bytes_received += n;
        session->active_ms = kf_now_ms();
        *spent += n;

    } else if (n != KF_SOCKET_AGAIN) {
        session->input_done = true;
        kf_session_hurry(session);
    }

    return n > 0;
}

static void
destroy(kf_session_t *session)
{
    size_t left = kf_inbox_len(&session->inbox);

    if (left > 0 && !session->closing) {
        kf_socket_report(&session->socket,
                         "client closed the connection %zu bytes into a frame, which is "
                         "truncated",
                         left);
    }

    kf_timer_stop(&session->turn);
    kf_timer_stop(&session->deadline);
    kf_timer_stop(&session->drain);
    kf_inbox_free(&session->inbox);
    kf_outbox_clear(&session->outbox);
    kf_budget_hold(&session->share, 0);
    kf_budget_hold_replies(&session->share, 0);
    kf_login_end(session);
    kf_fetch_session_free(session->fetches);
    session->service->sessions--;
    session->closed(session);
}

static void
rest(kf_session_t *session)
{
    kf_service_t *service = session->service;

    if (!frame_is_borrowed(session)) {
        kf_inbox_rest(&session->inbox);
    }

    count_memory(session);

    if (is_throttled(session)) {
        session->active_ms = session->usage.throttled_until_ms;
        kf_timer_start(&session->turn, session->usage.throttled_until_ms - kf_now_ms());
    }

    if (session->pending_count > 0 || session->outbox.unsent > 0) {
        return;
    }

    if (session->input_done) {
        if (service->leave == NULL || service->leave(service)) {
            destroy(session);
        }

    } else if (session->closing && !session->shut_down) {
        /* Closing with unread input would reset the connection, replies and all. */
        session->shut_down = true;
        kf_socket_shutdown(&session->socket);
        kf_timer_start(&session->deadline, LINGER_MS);
    }
}

static void
take_turn(kf_timer_t *turn)
{
    kf_session_t *session = KF_OWNER(turn, kf_session_t, turn);
    kf_service_t *service = session->service;
    size_t        spent = 0;
    bool          more = true;

    session->running = true;
    kf_quota_clock_start(session);

    while (more && spent < KF_TURN_BUDGET) {
        queue_replies(session);
        more = start_request(session, &spent) || send_replies(session, &spent)
               || (service->pump != NULL && service->pump(service, &spent))
               || receive(session, &spent);
    }

    /* The last bytes read may have completed a request; its client is waiting. */
    if (more && start_request(session, &spent)) {
        queue_replies(session);
        send_replies(session, &spent);
    }

    kf_quota_clock_stop(session);
    session->running = false;

    if (spent >= KF_TURN_BUDGET) {
        count_memory(session);
        kf_timer_yield(&session->turn);
    } else {
        rest(session);
    }
}

static void
socket_ready(kf_socket_t *socket)
{
    kf_timer_post(&KF_OWNER(socket, kf_session_t, socket)->turn);
}

static void
check_deadline(kf_timer_t *deadline)
{
    kf_session_t *session = KF_OWNER(deadline, kf_session_t, deadline);
    int64_t       timeout_ms = session->listener->idle_timeout_ms;
    bool          waits = session->pending_count > 0 && session->outbox.unsent == 0;
    int64_t       idle_ms = waits ? 0 : kf_now_ms() - session->active_ms;

    if (!session->closing && idle_ms < timeout_ms) {
        kf_timer_start(deadline, timeout_ms - idle_ms);
        return;
    }

    kf_session_abort(session, KF_CLOSED_IDLE);
}

static void
stalled(kf_share_t *share)
{
    kf_session_t *session = KF_OWNER(share, kf_session_t, share);

    if (!session->closing) {
        kf_socket_report(&session->socket,
                         "client has held %zu bytes of a request for %d s while others "
                         "wait for memory; raise kafka_max_buffered if that is meant",
                         share->bytes, KF_STALL_MS / 1000);
        kf_session_abort(session, KF_CLOSED_STALLED);
    }
}

/* Its own turn would come after those of all the others that are making replies. */
static void
evicted(kf_share_t *share)
{
    kf_session_t *session = KF_OWNER(share, kf_session_t, share);

    kf_socket_report(
        &session->socket,
        "client is the longest behind with its replies, which hold %zu "
        "bytes, and memory is short; raise kafka_max_buffered if that is meant",
        session->replying_bytes);
    kf_session_abort(session, KF_CLOSED_STALLED);
    kf_outbox_clear(&session->outbox);
}

void
kf_session_start(kf_session_t *session)
{
    session->service->sessions++;
    session->socket.ready = socket_ready;
    session->turn.fire = take_turn;
    session->deadline.fire = check_deadline;
    session->share =
        (kf_share_t){.wake = &session->turn, .stalled = stalled, .evicted = evicted};
    session->started_ms = session->active_ms = kf_now_ms();
    STAILQ_INIT(&session->pending);
    kf_outbox_init(&session->outbox, &session->socket, session->service->threads);
    kf_timer_start(&session->deadline, session->listener->idle_timeout_ms);
    kf_timer_post(&session->turn);
    kf_login_begin(session);
}
