#include "stage.h"

#include "peer/card.h"
#include "storage/bytes.h"

#define PIECE_BYTES 5

/* What a client keeps from its replies, by the end of a field's name. */
enum {
    PRODUCER_ID,
    PRODUCER_EPOCH,
    GENERATION,
    MEMBER_EPOCH,
    SESSION_ID,
    KEPT
};

static const char *const kept_names[KEPT] = {
    "producer_id", "producer_epoch", "generation_id", "member_epoch", "session_id"};

typedef struct {
    int64_t  numbers[KEPT];
    int32_t  sequence;
    kf_str_t member_id;
} memory_t;

typedef struct connection {
    wire_t             wire;
    kf_session_t      *session; /* NULL once it has ended */
    void              *extra;
    memory_t          *memory;
    size_t             asked;    /* bytes of the requests that have been answered */
    size_t             answered; /* and of those answers */
    bool               bare;     /* SASL tokens have no header */
    struct connection *older;
} connection_t;

stage_t stage;

static connection_t *clients[MAX_CLIENTS], *newest;
static memory_t      memories[MAX_CLIENTS];
static int32_t       last_id;

kf_str_t
stage_frame(kf_str_t header, kf_str_t body)
{
    char len[sizeof(int32_t)];

    kf_put32(len, (int32_t) (header.len + body.len));
    return KF_JOIN(&fuzz_arena, {len, sizeof(len)}, header, body);
}

kf_str_t
stage_request(const kf_api_t *api, int16_t version, kf_str_t body)
{
    kf_request_header_t header = {api->key, version, ++last_id, TEXT("fuzz")};

    return stage_frame(
        KF_JOIN(&fuzz_arena,
                sample_encode((kf_format_t){0}, &kf_request_header_schema, &header),
                {"", kf_api_format(api, version).flexible}),
        body);
}

asked_t
stage_read_request(kf_str_t frame)
{
    kf_request_header_t header = {0};
    kf_decoder_t        d = {(uint8_t *) frame.data, (uint8_t *) frame.data + frame.len,
                             .arena = &fuzz_arena};
    asked_t             asked = {.wants_reply = true};

    if (!kf_decode(&d, &kf_request_header_schema, &header)
        || (asked.api = script_api(header.request_api_key)) == NULL) {
        return asked;
    }

    asked.version = header.request_api_version;
    asked.correlation_id = header.correlation_id;
    asked.in = kf_schema_new(&fuzz_arena, asked.api->request, 1);
    d.format = kf_api_format(asked.api, asked.version);

    if ((d.format.flexible && !kf_decode_skip_tags(&d))
        || !kf_decode(&d, asked.api->request, asked.in)) {
        asked.in = NULL;
    }

    asked.wants_reply = asked.api->key != KF_API_Raft
                        && (asked.api->key != KF_API_Produce || asked.in == NULL
                            || ((kf_produce_request_t *) asked.in)->acks != 0);
    return asked;
}

static void
remember(memory_t *memory, const kf_schema_t *schema, void *out)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        site_t site = {schema, field, (char *) out + field->offset, field->is_array};

        if (site_is(site, "member_id") && ((kf_str_t *) site.value)->len > 0) {
            memory->member_id = *(kf_str_t *) site.value;
        }

        if (site_is(site, "error_code") && site_integer(site) != KF_NONE
            && site_integer(site) != KF_MEMBER_ID_REQUIRED) {
            return;
        }

        for (int i = 0; i < KEPT; i++) {
            if (site_is(site, kept_names[i]) && site_integer(site) >= 0) {
                memory->numbers[i] = site_integer(site);
                memory->sequence = i == PRODUCER_EPOCH ? 0 : memory->sequence;

                /* OffsetCommit has one field for both. */
                memory->numbers[i == GENERATION ? MEMBER_EPOCH : i] = site_integer(site);
            }
        }
    }
}

static void
trace_error(void *unused, site_t site)
{
    (void) unused;

    if (site_is(site, "error_code") && site_integer(site) != KF_NONE) {
        fuzz_trace("    error %d", (int) site_integer(site));

    } else if (site_is(site, "error_message") && ((kf_str_t *) site.value)->len > 0) {
        fuzz_trace("    %.*s", KF_STR_ARGS(*(kf_str_t *) site.value));
    }
}

static void
check_reply(connection_t *c, kf_str_t reply)
{
    asked_t asked;

    do {
        kf_str_t frame = wire_frame(&c->wire.in, &c->asked);

        CHECK(frame.data != NULL);
        asked = stage_read_request(frame);
    } while (!asked.wants_reply);

    CHECK(asked.api != NULL && reply.len > sizeof(int32_t));
    CHECK(kf_get32(fuzz_take_bytes(&reply, sizeof(int32_t)).data)
          == asked.correlation_id);
    fuzz_trace("reply to %s v%d", asked.api->name, asked.version);

    if (asked.api->key == KF_API_ApiVersions) {
        CHECK(reply.len >= sizeof(int16_t));
        asked.version =
            (int16_t) (kf_get16(reply.data) == KF_UNSUPPORTED_VERSION ? 0
                                                                      : asked.version);

    } else if (kf_api_format(asked.api, asked.version).flexible) {
        CHECK(fuzz_take(&reply, 1) == 0);
    }

    void *out = sample_decode(kf_api_format(asked.api, asked.version),
                              asked.api->response, reply);

    /* Most of a reply that streams is never decoded. */
    if (out == NULL && far_spoiled && reply.len > KF_MAX_WHOLE_FETCH / 2) {
        return;
    }

    CHECK(out != NULL);
    c->bare = asked.api->key == KF_API_SaslHandshake && asked.version == 0;
    remember(c->memory, asked.api->response, out);

    if (fuzz_tracing) {
        sites_visit(asked.api->response, asked.version, out, trace_error, NULL);
    }

    if (stage.inspect != NULL) {
        sites_visit(asked.api->response, asked.version, out, stage.inspect, NULL);
    }
}

static void
heard(wire_t *wire)
{
    connection_t *c = KF_OWNER(wire, connection_t, wire);
    kf_str_t      reply;

    while (!c->bare && (reply = wire_frame(&wire->out, &c->answered)).data != NULL) {
        check_reply(c, reply);
    }
}

static void
known(kf_session_t *session)
{
    fuzz_trace("known as %.*s", KF_STR_ARGS(session->principal));
}

static void
closed(kf_session_t *session)
{
    connection_t *c = KF_OWNER(session->socket.host, connection_t, wire);

    fuzz_trace("closed, for reason %d", session->close_reason);
    kf_socket_close(&session->socket);
    free(session);
    free(c->extra);
    c->session = NULL;
}

static connection_t *
connect_client(uint8_t client)
{
    connection_t *c = clients[client];

    if (c != NULL && c->session != NULL && !c->wire.ended) {
        return c;
    }

    c = clients[client] = fuzz_alloc(1, sizeof(*c));
    *c = (connection_t){.wire.heard = heard,
                        .session = malloc(sizeof(kf_session_t)),
                        .memory = &memories[client],
                        .older = newest};
    CHECK(c->session != NULL);
    newest = c;
    *c->session = (kf_session_t){.socket.sends_files = client % 2 == 0,
                                 .dialled = {"front", 9092},
                                 .peer = "127.0.0.1",
                                 .known = known,
                                 .closed = closed};
    wire_attach(&c->wire, &c->session->socket);
    c->extra = stage.serve(c->session, client);
    kf_session_start(c->session);
    return c;
}

kf_session_t *
stage_session(uint8_t client)
{
    return clients[client] ? clients[client]->session : NULL;
}

kf_str_t
stage_converse(uint8_t client, kf_str_t bytes)
{
    connection_t *c = connect_client(client);
    size_t        before = c->wire.out.len;

    wire_write(&c->wire, bytes);
    loop_run(1);
    return c->wire.out.len > before
               ? kf_arena_copy(&fuzz_arena, (kf_str_t){(char *) c->wire.out.data + before,
                                                       c->wire.out.len - before})
               : TEXT("");
}

static void
resolve_records(memory_t *memory, kf_payload_t *records)
{
    kf_batch_t batch;

    if (records->len >= KF_BATCH_HEADER_SIZE && kf_batch_parse(records->data, &batch)
        && batch.size <= records->len && batch.producer_id == ECHO) {
        batch.producer_id = memory->numbers[PRODUCER_ID];
        batch.producer_epoch = (int16_t) memory->numbers[PRODUCER_EPOCH];

        if (batch.base_sequence == ECHO) {
            batch.base_sequence = memory->sequence;
            memory->sequence += batch.record_count & 0xff;
        }

        kf_batch_seal(records->data, &batch);
    }

    sample_reseal(records->data, records->len);
}

static void
resolve(void *data, site_t site)
{
    memory_t *memory = data;

    if (site_is(site, "member_id") && site.field->kind == KF_KIND_string
        && kf_str_is(*(kf_str_t *) site.value, "$")) {
        *(kf_str_t *) site.value = memory->member_id.data ? memory->member_id : TEXT("");

    } else if (site.field->kind == KF_KIND_records) {
        resolve_records(memory, site.value);
    }

    for (int i = 0; i < KEPT && site_is_integer(site) && site_integer(site) == ECHO;
         i++) {
        if (site_is(site, kept_names[i])) {
            site_set_integer(site, memory->numbers[i]);
        }
    }

    if (stage.resolve != NULL) {
        stage.resolve(site);
    }
}

static void
swell(void *data, site_t site)
{
    const step_t **step = data;
    kf_payload_t  *records = site.value;

    if (site.field->kind != KF_KIND_records || *step == NULL) {
        return;
    }

    if ((*step)->kind == STEP_REQUEST) {
        *records =
            sample_batch((kf_batch_t){.attributes = (int16_t) ((*step)->detail % 5),
                                      .producer_id = -1,
                                      .producer_epoch = -1,
                                      .base_sequence = -1},
                         1, BULK_BYTES);
    } else {
        *records = (kf_payload_t){.data = fuzz_alloc(BULK_BYTES, 1), .len = BULK_BYTES};
        memset(records->data, BULK_BYTE, BULK_BYTES);
    }

    *step = NULL;
}

kf_str_t
stage_body(const step_t *step, int16_t version)
{
    void         *value = step->flags & STEP_LITERAL ? NULL : step_decode(step);
    const step_t *bulky = step;

    if (value == NULL) {
        far_spoiled |= step->kind == STEP_ANSWER;
        return step->body;
    }

    sites_visit(step_schema(step), version, value, resolve, &memories[step->client]);

    if (step->flags & STEP_BULKY) {
        sites_visit(step_schema(step), version, value, swell, &bulky);
    }

    kf_str_t body =
        sample_encode(kf_api_format(step->api, version), step_schema(step), value);

    /* Within 128 bytes of either end, where the structure is. */
    if (bulky == NULL && step->kind == STEP_ANSWER && step->detail != 0) {
        size_t at = step->detail >> 9;

        ((uint8_t *) body.data)[step->detail & 0x100 ? at : body.len - 1 - at] ^=
            step->detail & 0xff;
        far_spoiled = true;
    }

    return body;
}

static void
wait_for(uint16_t detail)
{
    static const int64_t times_ms[] = {5, 110, 1100, 11000, 70000, 3700000, 700000000};
    int64_t              ms = times_ms[detail % KF_COUNT(times_ms)];

    (ms > 2000 ? loop_leap : loop_run)(ms);
}

static void
close_client(connection_t *c, bool reset)
{
    if (c != NULL && c->session != NULL) {
        c->wire.broken |= reset;
        wire_end(&c->wire);
        kf_session_hurry(c->session);
    }
}

static void
send_step(const step_t *step)
{
    wire_t *wire = &connect_client(step->client)->wire;

    wire->piece = step->flags & STEP_PIECES ? PIECE_BYTES : 0;
    wire_write(wire, step->kind == STEP_BYTES
                         ? step->body
                         : stage_request(step->api, step->version,
                                         stage_body(step, step->version)));
}

static void
take_step(const step_t *step)
{
    static const char *const names[] = {"request", "answer", "bytes",
                                        "wait",    "close",  "restart"};

    fuzz_trace("> %s %s v%d: client %d, flags %d, detail %d", names[step->kind],
               step->kind <= STEP_ANSWER ? step->api->name : "-", step->version,
               step->client, step->flags, step->detail);

    if (step->kind == STEP_REQUEST || step->kind == STEP_BYTES) {
        send_step(step);

    } else if (step->kind == STEP_ANSWER) {
        far_stock(step);

    } else if (step->kind == STEP_WAIT) {
        wait_for(step->detail);

    } else if (step->kind == STEP_CLOSE && step->detail % 3 == 2) {
        far_hang_up();

    } else if (step->kind == STEP_CLOSE) {
        close_client(clients[step->client], step->detail % 3);

    } else if (stage.restart != NULL) {
        loop_threads_stall = false;
        stage.restart(step->detail % 2 == 0);
    }
}

void
stage_play(const script_t *script)
{
    script_t *played = fuzz_alloc(1, sizeof(*played)); /* far.c keeps its answers */

    script_parse(script_format(script), played);

    for (const step_t *step = played->items; step < played->items + played->count;
         step++) {
        loop_threads_stall = step->flags & STEP_STALLED;
        fuzz_cold = step->flags & STEP_COLD;
        take_step(step);

        if (!(step->flags & STEP_HASTY)) {
            loop_run(3);
        }
    }

    loop_threads_stall = false;
    loop_run(3);
}

static bool
has_sessions(void)
{
    connection_t *c = newest;

    while (c != NULL && c->session == NULL) {
        c = c->older;
    }

    return c != NULL;
}

void
stage_dismiss(void)
{
    for (connection_t *c = newest; c != NULL; c = c->older) {
        close_client(c, false);
    }

    loop_run(0);

    /* A session that is throttled would wait, as would one whose broker does not serve.
     */
    for (connection_t *c = newest; c != NULL; c = c->older) {
        if (c->session != NULL) {
            kf_session_drain(c->session);
        }
    }

    for (int64_t ms = 1; has_sessions(); ms *= 2) {
        CHECK(ms < 60000);
        loop_run(ms);
    }
}

void
stage_clear(void)
{
    loop_run(0);

    for (; newest != NULL; newest = newest->older) {
        wire_free(&newest->wire);
    }

    far_clear();
    memset(clients, 0, sizeof(clients));
    memset(memories, 0, sizeof(memories));
    last_id = 0;
    loop_check_idle();
}
