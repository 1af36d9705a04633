/* session/dial.h in memory.  Any host answers, unless it is called "down". */

#include "stage.h"
#include "storage/bytes.h"

#define PIECE_BYTES 3

typedef struct far {
    wire_t      wire;
    kf_dial_t  *dial; /* NULL once it is closed */
    kf_timer_t  connecting;
    size_t      answered; /* bytes of requests */
    struct far *older;
} far_t;

bool far_spoiled;

static far_t        *newest;
static const step_t *stock[MAX_STEPS];
static size_t        stock_count;

/* A step of client 2 or 3 is only for a host with that digit. */
static const step_t *
take_stocked(const kf_api_t *api, const char *host)
{
    for (size_t i = 0; i < stock_count; i++) {
        const step_t *step = stock[i];

        if (step != NULL && step->api == api
            && (step->client < 2 || strchr(host, '0' + step->client) != NULL)) {
            stock[i] = NULL;
            return step;
        }
    }

    return NULL;
}

/* False if the request must wait. */
static bool
answer(far_t *far, asked_t asked)
{
    kf_format_t   format = kf_api_format(asked.api, asked.version);
    const step_t *step = take_stocked(asked.api, far->dial->peer.host);
    void         *out = step ? NULL : stage.answer(far->dial, asked.api, asked.in);
    char          header[sizeof(int32_t) + 1] = {0};
    size_t        header_len =
        sizeof(int32_t) + (format.flexible && asked.api->key != KF_API_ApiVersions);

    if (step == NULL && out == NULL) {
        return false;
    }

    fuzz_trace("%s answers %s v%d%s", far->dial->peer.host, asked.api->name,
               asked.version, step ? " from the script" : "");
    kf_put32(header, asked.correlation_id);
    far->wire.piece = step != NULL && step->flags & STEP_PIECES ? PIECE_BYTES : 0;

    kf_str_t body = step ? stage_body(step, asked.version)
                         : sample_encode(format, asked.api->response, out);

    /* A literal answer may bring its own frame too. */
    wire_write(&far->wire, step != NULL && step->flags & STEP_LITERAL && step->detail % 2
                               ? body
                               : stage_frame((kf_str_t){header, header_len}, body));
    return true;
}

static void
heard(wire_t *wire)
{
    far_t *far = KF_OWNER(wire, far_t, wire);

    for (size_t at = far->answered; far->dial != NULL; far->answered = at) {
        kf_str_t frame = wire_frame(&wire->out, &at);

        if (frame.data == NULL) {
            return;
        }

        asked_t asked = stage_read_request(frame);

        CHECK(asked.in != NULL);

        if (asked.wants_reply && !answer(far, asked)) {
            return;
        }
    }
}

void
far_stock(const step_t *step)
{
    CHECK(stock_count < MAX_STEPS);
    stock[stock_count++] = step;

    for (far_t *far = newest; far != NULL; far = far->older) {
        heard(&far->wire);
    }
}

void
far_hang_up(void)
{
    for (far_t *far = newest; far != NULL; far = far->older) {
        if (far->wire.socket != NULL) {
            wire_end(&far->wire);
        }
    }
}

void
far_clear(void)
{
    for (; newest != NULL; newest = newest->older) {
        CHECK(newest->dial == NULL);
        wire_free(&newest->wire);
    }

    stock_count = 0;
    far_spoiled = false;
}

static void
connected(kf_timer_t *timer)
{
    far_t     *far = KF_OWNER(timer, far_t, connecting);
    kf_dial_t *dial = far->dial;
    bool       reached = strcmp(dial->peer.host, "down") != 0;

    if (reached) {
        wire_attach(&far->wire, &dial->socket);
    }

    dial->done(dial, reached);
}

bool
kf_dial_init(kf_dial_t *dial, const kf_dial_rules_t *rules)
{
    (void) rules;
    dial->host = dial;
    return true;
}

void
kf_dial_free(kf_dial_t *dial)
{
    dial->host = NULL;
}

const char *
kf_dial_problem(const kf_dial_t *dial)
{
    return dial->peer.host;
}

void
kf_dial_start(kf_dial_t *dial, const kf_address_t *address)
{
    far_t *far = fuzz_alloc(1, sizeof(*far));

    *far = (far_t){
        .wire.heard = heard, .dial = dial, .connecting.fire = connected, .older = newest};
    newest = far;
    dial->peer = address ? *address : (kf_address_t){"upstream", 9092};
    kf_timer_start(&far->connecting, 1);
}

void
kf_dial_next(kf_dial_t *dial)
{
    kf_dial_start(dial, &(kf_address_t){"down", 9092});
}

void
kf_dial_close(kf_dial_t *dial)
{
    for (far_t *far = newest; far != NULL; far = far->older) {
        if (far->dial == dial) {
            far->dial = NULL;
            kf_timer_stop(&far->connecting);
        }
    }

    kf_socket_close(&dial->socket);
}
