/*
 * A request is encoded anew, so the upstream sees only what we have understood.  Where
 * nothing is authorized, a Produce goes as it came.
 *
 * A request passes, and lets the next one start, as soon as it holds neither the client's
 * buffer nor much memory.  So a broker that does not read stops the client.
 */

#include "proxy/relay.h"
#include "proxy/rewrite.h"

#define SMALL_BYTES ((size_t) 32 << 10)  /* to copy them costs less than a write */
#define MAX_BACKLOG ((size_t) 128 << 10) /* of small requests, for one write */
#define MAX_PASSING ((size_t) 256 << 10) /* of a request's memory */

static kf_trip_t *
trip_of(kf_errand_t *errand)
{
    return KF_OWNER(errand, kf_trip_t, errand);
}

static int64_t
timeout_in(const kf_schema_t *schema, const void *in)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        if (field->kind == KF_KIND_int32
            && (strcmp(field->name, "max_wait_ms") == 0
                || strcmp(field->name, "timeout_ms") == 0)) {
            return *(const int32_t *) ((const char *) in + field->offset);
        }
    }

    return 0;
}

/* A SyncGroup waits for the group's leader, as long as the JoinGroup before it said. */
static int64_t
patience_ms(kf_relay_t *relay, const kf_api_t *api, const void *in)
{
    const kf_join_group_request_t *join = in;

    if (api->key == KF_API_JoinGroup) {
        relay->rebalance_ms = MAX(join->rebalance_timeout_ms, join->session_timeout_ms);
    }

    return MAX(api->key == KF_API_JoinGroup || api->key == KF_API_SyncGroup
                   ? relay->rebalance_ms
                   : timeout_in(api->request, in),
               0);
}

static void
pass(kf_errand_t *errand)
{
    kf_trip_t    *trip = trip_of(errand);
    kf_request_t *req = trip->req;

    if (!trip->passed && req->arena.used <= MAX_PASSING
        && (req->api->key == KF_API_Produce
            || (trip->relay->service.overlaps && !kf_request_is_sasl(req)))) {
        trip->passed = true;
        kf_request_pass(req);
    }
}

/* The rest of the reply cannot be told from the next one. */
static void
drop_stream(kf_request_t *req)
{
    kf_relay_t *relay = ((kf_trip_t *) req->state)->relay;

    if (relay->link.body_left > 0 && relay->streaming == req) {
        kf_session_abort(relay->session, KF_CLOSED_BY_CLIENT);
        kf_relay_end(relay, KF_CLOSED_BY_CLIENT, NULL);
    }
}

static void
done(kf_errand_t *errand, bool ok)
{
    kf_trip_t    *trip = trip_of(errand);
    kf_relay_t   *relay = trip->relay;
    kf_request_t *req = trip->req;

    if (!ok) {
        kf_session_blame(relay->session, KF_CLOSED_UPSTREAM);
        kf_request_fail(req, NULL);
        return;
    }

    if (errand->out == NULL) {
        kf_request_finish(req);
        return;
    }

    if (errand->streamed != NULL) {
        kf_stream_start(&relay->stream, errand);
        relay->streaming = req;
        req->parcel.flow = &relay->stream.flow;
        req->parcel.flow_len = relay->link.body_left;
        req->flow_items = errand->streamed_items;
        req->on_free = drop_stream;
    }

    if (req->api->key == KF_API_Metadata) {
        kf_nodes_learn(relay->proxy->nodes,
                       ((kf_metadata_response_t *) req->out)->brokers);
    }

    if (kf_needs_login(req->api)) {
        kf_passthrough_note_served(relay);
    }

    if (!kf_rewrite(relay->proxy, &req->arena, req->api->response, req->out)) {
        kf_request_fail(req, KF_OVER_MEMORY);

    } else if (trip->replied != NULL) {
        trip->replied(relay, req);

    } else {
        kf_survey_reply(relay, req);
    }
}

/* Gives whether the errand still borrows the client's buffer. */
static bool
send_frame(kf_relay_t *relay, kf_request_t *req, kf_errand_t *errand)
{
    size_t   len = req->frame_len;
    uint8_t *copy =
        len < SMALL_BYTES ? kf_arena_reserve(&req->arena, KF_LENGTH_SIZE + len) : NULL;

    kf_link_send_frame(&relay->link, errand,
                       copy ? memcpy(copy + KF_LENGTH_SIZE, req->frame, len) : req->frame,
                       len);

    return copy == NULL;
}

void
kf_forward(kf_relay_t *relay, kf_request_t *req, int16_t version, const void *in,
           kf_step_t *replied)
{
    kf_trip_t *trip = req->state;
    int16_t    key = req->api->key;
    bool       borrows = key == KF_API_Produce;

    trip->replied = replied;
    trip->errand =
        (kf_errand_t){.api = req->api,
                      .version = version,
                      .arena = &req->arena,
                      .out = kf_request_wants_no_reply(req) ? NULL : req->out,
                      .patience_ms = patience_ms(relay, req->api, in),
                      .may_stream = key == KF_API_Fetch || key == KF_API_ShareFetch,
                      .written = pass,
                      .done = done};
    req->wake = &relay->session->turn;

    if (borrows && !kf_relay_authorizes(relay)) {
        borrows = send_frame(relay, req, &trip->errand);

    } else if (!kf_link_send(&relay->link, &trip->errand, req->client_id, in)) {
        kf_request_fail(req, KF_OVER_MEMORY);
        return;
    }

    if (!borrows && relay->link.outbox.unsent < MAX_BACKLOG) {
        pass(&trip->errand);
    }
}

void
kf_relay_as_is(kf_relay_t *relay, kf_request_t *req)
{
    kf_forward(relay, req, req->version, req->in, NULL);
}
