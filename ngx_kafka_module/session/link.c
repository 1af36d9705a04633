#include "session/link.h"

#include <stdio.h>
#include <stdlib.h>

#include "session/inbox.h"
#include "storage/bytes.h"

#define HURRIED_MS        1000
#define MAX_SPARES        8
#define WRITE_BUDGET      ((size_t) 1 << 20)
#define CORRELATION_ID_AT 4 /* in a request */
#define REPLY_HEADER_SIZE (KF_LENGTH_SIZE + sizeof(int32_t))
#define HEAD_SIZE         ((size_t) 40 << 10) /* has room for the longest error message */

static uint8_t *spares[MAX_SPARES];
static size_t   spare_count;

static size_t
buffered(const kf_link_t *link)
{
    return link->end - link->start;
}

static void
give_back_buffer(kf_link_t *link)
{
    if (link->buffer != NULL && spare_count < MAX_SPARES) {
        spares[spare_count++] = link->buffer;
    } else {
        free(link->buffer);
    }

    link->buffer = NULL;
    link->start = link->end = 0;
}

static void
shut(kf_link_t *link)
{
    link->state = KF_LINK_CLOSED;
    link->whole = NULL;
    link->body_left = link->deadline_ms = 0;
    link->mute = link->unconfirmed = link->parting = false;
    kf_dial_close(&link->dial);
    kf_timer_stop(&link->deadline);
    give_back_buffer(link);
}

static void
fail_errands(kf_link_t *link)
{
    kf_errand_t *errand;

    while ((errand = STAILQ_FIRST(&link->awaited)) != NULL) {
        STAILQ_REMOVE_HEAD(&link->awaited, next);
        errand->done(errand, false);
    }

    kf_outbox_clear(&link->outbox);
}

void
kf_link_close(kf_link_t *link)
{
    if (link->state != KF_LINK_CLOSED) {
        shut(link);
        fail_errands(link);
    }
}

static void
lose(kf_link_t *link, kf_loss_t loss, const char *why)
{
    bool parting = link->parting;

    shut(link);

    if (!parting) {
        link->lost(link, loss, why);
    }

    fail_errands(link);
    link->wake(link);
}

void
kf_link_fail(kf_link_t *link, const char *why)
{
    lose(link, KF_LOSS_FAULT, why);
}

static bool
is_busy(const kf_link_t *link)
{
    return link->outbox.unsent > 0 || link->body_left > 0
           || !STAILQ_EMPTY(&link->awaited);
}

static int64_t
allowance_ms(const kf_link_t *link)
{
    const kf_errand_t *first = STAILQ_FIRST(&link->awaited);

    if (link->parting || (link->hurried && first != NULL)) {
        return HURRIED_MS;
    }

    return link->timeout_ms + (first && link->body_left == 0 ? first->patience_ms : 0);
}

/* The timer moves only to come sooner, so a busy link seldom touches it. */
static void
watch(kf_link_t *link)
{
    int64_t due_ms = link->active_ms + allowance_ms(link);

    if ((is_busy(link) || link->parting)
        && (link->deadline_ms == 0 || due_ms < link->deadline_ms)) {
        link->deadline_ms = due_ms;
        kf_timer_start(&link->deadline, MAX(due_ms - kf_now_ms(), 0));
    }
}

static void
check_deadline(kf_timer_t *deadline)
{
    kf_link_t *link = KF_OWNER(deadline, kf_link_t, deadline);

    link->deadline_ms = 0;
    link->active_ms = link->held && !link->parting ? kf_now_ms() : link->active_ms;

    if ((is_busy(link) || link->parting)
        && kf_now_ms() >= link->active_ms + allowance_ms(link)) {
        lose(link, link->hurried ? KF_LOSS_ABANDONED : KF_LOSS_LATE,
             link->hurried ? "has not answered, and the client has left"
                           : "timed out; raise kafka_proxy_timeout if it is that slow");
    } else {
        watch(link);
    }
}

void
kf_link_hurry(kf_link_t *link)
{
    link->hurried = true;

    if (link->state == KF_LINK_OPEN) {
        watch(link);
    }
}

static void
socket_ready(kf_socket_t *socket)
{
    kf_link_t *link = KF_OWNER(socket, kf_link_t, dial.socket);

    link->wake(link);
}

static void
dialled(kf_dial_t *dial, bool connected)
{
    kf_link_t *link = KF_OWNER(dial, kf_link_t, dial);

    if (connected) {
        link->state = KF_LINK_OPEN;
        link->wake(link);
    } else {
        lose(link, KF_LOSS_UNREACHABLE, "cannot be reached");
    }
}

void
kf_link_open(kf_link_t *link, const kf_address_t *address)
{
    link->state = KF_LINK_DIALLING;
    link->deadline.fire = check_deadline;
    link->dial.done = dialled;
    link->dial.socket.ready = socket_ready;
    STAILQ_INIT(&link->awaited);
    kf_outbox_init(&link->outbox, &link->dial.socket, NULL);
    kf_dial_start(&link->dial, address);
}

void
kf_link_open_next(kf_link_t *link)
{
    link->state = KF_LINK_DIALLING;
    kf_dial_next(&link->dial);
}

static void
written(kf_parcel_t *parcel)
{
    kf_errand_t *errand = KF_OWNER(parcel, kf_errand_t, parcel);
    kf_link_t   *link = errand->link;

    if (link->state != KF_LINK_OPEN || link->mute) {
        errand->done(errand, false);
        return;
    }

    link->unconfirmed = errand->out == NULL;

    if (errand->out == NULL) {
        errand->done(errand, true);
        return;
    }

    STAILQ_INSERT_TAIL(&link->awaited, errand, next);

    if (errand->written != NULL) {
        errand->written(errand);
    }
}

static void
enqueue(kf_link_t *link, kf_errand_t *errand)
{
    if (!is_busy(link)) {
        link->active_ms = kf_now_ms();
    }

    link->last_id = link->last_id == INT32_MAX ? 1 : link->last_id + 1;
    errand->link = link;
    errand->correlation_id = link->last_id;
    errand->parcel.release = written;
    kf_put32(errand->parcel.encoded.bytes + KF_LENGTH_SIZE + CORRELATION_ID_AT,
             link->last_id);
    link->outbox.wipes |= errand->arena->wipes;
    kf_outbox_add(&link->outbox, &errand->parcel);
    link->wake(link);
}

void
kf_link_send_frame(kf_link_t *link, kf_errand_t *errand, uint8_t *frame, size_t len)
{
    errand->parcel.encoded =
        (kf_encoded_t){.bytes = frame - KF_LENGTH_SIZE, .len = KF_LENGTH_SIZE + len};
    enqueue(link, errand);
}

bool
kf_link_send(kf_link_t *link, kf_errand_t *errand, kf_str_t client_id, const void *in)
{
    kf_format_t         format = kf_api_format(errand->api, errand->version);
    kf_request_header_t header = {errand->api->key, errand->version, 0, client_id};
    kf_encoded_t        head, *whole = &errand->parcel.encoded;

    if (!kf_encode(errand->arena, (kf_format_t){0}, &kf_request_header_schema, &header,
                   KF_LENGTH_SIZE, &head)
        || !kf_encode(errand->arena, format, errand->api->request, in,
                      head.len + format.flexible, whole)) {
        return false;
    }

    memset(mempcpy(whole->bytes, head.bytes, head.len), 0, format.flexible);
    enqueue(link, errand);

    return true;
}

/* False if nothing came. */
static bool
receive(kf_link_t *link, uint8_t *to, size_t room, size_t *count)
{
    ssize_t n = kf_socket_recv(&link->dial.socket, to, room);

    if (n > 0) {
        *count += n;
        link->bytes_received += n;
        link->active_ms = link->parting ? link->active_ms : kf_now_ms();

    } else if (n == KF_SOCKET_AGAIN) {
        kf_socket_expect(&link->dial.socket, link->whole ? room : 0);

    } else if (is_busy(link) || link->mute) {
        lose(link, KF_LOSS_CUT, "closed the connection before it had answered");

    } else {
        lose(link, KF_LOSS_IDLE, "closed the connection");
    }

    return n > 0;
}

static bool
fill(kf_link_t *link)
{
    if (link->buffer == NULL
        && (link->buffer = spare_count ? spares[--spare_count]
                                       : kf_receive_buffer(KF_LINK_BUFFER_SIZE))
               == NULL) {
        kf_link_fail(link, "is dropped for want of memory");
        return false;
    }

    memmove(link->buffer, link->buffer + link->start, buffered(link));
    link->end -= link->start;
    link->start = 0;

    bool filled = receive(link, link->buffer + link->end, KF_LINK_BUFFER_SIZE - link->end,
                          &link->end);

    if (link->end == 0) {
        give_back_buffer(link);
    }

    return filled;
}

ssize_t
kf_link_peek(kf_link_t *link, uint8_t **bytes)
{
    if (link->state == KF_LINK_OPEN && link->held) {
        link->active_ms = kf_now_ms();
    }

    link->held = link->state == KF_LINK_OPEN && (buffered(link) > 0 || fill(link));

    if (!link->held) {
        return link->state == KF_LINK_OPEN ? KF_SOCKET_AGAIN : KF_SOCKET_BROKEN;
    }

    *bytes = link->buffer + link->start;

    return (ssize_t) MIN(buffered(link), link->body_left);
}

void
kf_link_skip(kf_link_t *link, size_t len)
{
    link->start += len;
    link->body_left -= len;
}

/*
 * Decodes what follows the correlation id, or with `streams` its beginning, and gives how
 * many bytes that took.  0 if it has failed the link.
 */
static size_t
decode(kf_link_t *link, kf_errand_t *errand, uint8_t *body, size_t len, bool streams)
{
    bool         versions = errand->api->key == KF_API_ApiVersions;
    kf_decoder_t d = {body, body + len, .arena = errand->arena};
    char         why[256];

    if (versions && len >= sizeof(int16_t) && kf_get16(body) == KF_UNSUPPORTED_VERSION) {
        errand->version = 0;
    }

    d.format = kf_api_format(errand->api, errand->version);

    if ((versions || !d.format.flexible || kf_decode_skip_tags(&d))
        && (streams
                ? (errand->streamed = kf_decode_head(
                       &d, errand->api->response, errand->out, &errand->streamed_items))
                      != NULL
                : kf_decode(&d, errand->api->response, errand->out))) {
        return d.next - body;
    }

    snprintf(why, sizeof(why), "sent a malformed reply to %s v%d, at %s: %s",
             errand->api->name, errand->version, d.field, d.problem);
    kf_link_fail(link, why);

    return 0;
}

static void
deliver(kf_link_t *link, kf_errand_t *errand)
{
    STAILQ_REMOVE_HEAD(&link->awaited, next);
    link->active_ms = kf_now_ms();
    errand->done(errand, true);
}

static void
begin_stream(kf_link_t *link, kf_errand_t *errand, size_t len)
{
    uint8_t *body = link->buffer + link->start + REPLY_HEADER_SIZE;
    size_t   used = decode(link, errand, body, HEAD_SIZE, true);
    kf_str_t kept = kf_arena_copy(errand->arena, (kf_str_t){(char *) body, used});

    /* Once more, so that its texts do not borrow from the buffer. */
    if (used > 0 && kept.data == NULL) {
        kf_link_fail(link, "is dropped for want of memory");

    } else if (used > 0 && decode(link, errand, (uint8_t *) kept.data, used, true)) {
        link->start += REPLY_HEADER_SIZE + used;
        link->body_left = len - used;
        link->held = true;
        deliver(link, errand);
    }
}

static bool
read_whole(kf_link_t *link, kf_errand_t *errand)
{
    uint8_t *body = link->whole;

    if (link->whole_read < link->whole_len) {
        return receive(link, body + link->whole_read, link->whole_len - link->whole_read,
                       &link->whole_read);
    }

    link->whole = NULL;

    if (decode(link, errand, body, link->whole_len, false)) {
        deliver(link, errand);
    }

    return true;
}

/* NULL if the header in the buffer is that of the errand's reply. */
static const char *
check_header(const kf_link_t *link, const kf_errand_t *errand)
{
    const uint8_t *header = link->buffer + link->start;

    /* An alert, in a record. */
    if (link->bytes_received == (int64_t) buffered(link) && header[0] == 0x15
        && header[1] == 0x03) {
        return "speaks TLS; add \"kafka_proxy_ssl on\"";
    }

    return errand == NULL || kf_get32(header) <= (int32_t) sizeof(int32_t)
                   || (buffered(link) >= REPLY_HEADER_SIZE
                       && kf_get32(header + KF_LENGTH_SIZE) != errand->correlation_id)
               ? "sent bytes that are no reply to a request; is it a Kafka listener?"
               : NULL;
}

static bool
read_reply(kf_link_t *link)
{
    kf_errand_t *errand = STAILQ_FIRST(&link->awaited);

    if (link->whole != NULL) {
        return read_whole(link, errand);
    }

    /* It may be an early reply to what is being written. */
    if (errand == NULL && link->outbox.unsent > 0 && buffered(link) > 0) {
        return false;
    }

    const char *problem =
        buffered(link) >= KF_LENGTH_SIZE ? check_header(link, errand) : NULL;

    if (problem != NULL) {
        kf_link_fail(link, problem);
        return true;
    }

    if (errand == NULL || buffered(link) < REPLY_HEADER_SIZE) {
        return fill(link);
    }

    size_t len = kf_get32(link->buffer + link->start) - sizeof(int32_t);
    size_t here = MIN(buffered(link) - REPLY_HEADER_SIZE, len);

    if (errand->may_stream && len > KF_MAX_WHOLE_FETCH) {
        if (here < HEAD_SIZE) {
            return fill(link);
        }

        begin_stream(link, errand, len);
        return true;
    }

    if ((link->whole = kf_arena_reserve(errand->arena, len)) == NULL) {
        kf_link_fail(link, "sent a reply of more than the 64 MiB that one may have");
        return true;
    }

    memcpy(link->whole, link->buffer + link->start + REPLY_HEADER_SIZE, here);
    link->start += REPLY_HEADER_SIZE + here;
    link->whole_len = len;
    link->whole_read = here;

    return read_whole(link, errand);
}

static bool
write_requests(kf_link_t *link, size_t *spent)
{
    size_t unsent = link->outbox.unsent;

    /* Replies that came before the close are still to be read. */
    if (unsent > 0
        && (link->mute
            || kf_outbox_flush(&link->outbox, spent, *spent + WRITE_BUDGET)
                   == KF_OUTBOX_BROKEN)) {
        link->mute = true;
        kf_outbox_clear(&link->outbox);
    }

    if (link->outbox.unsent < unsent) {
        link->active_ms = kf_now_ms();
    }

    return link->outbox.unsent < unsent;
}

bool
kf_link_pump(kf_link_t *link, bool held, size_t *spent)
{
    if (link->state != KF_LINK_OPEN) {
        return false;
    }

    int64_t received = link->bytes_received;
    bool    moved = write_requests(link, spent);

    if (link->parting) {
        link->start = link->end;
        moved |= fill(link);

    } else if (link->body_left == 0) {
        link->active_ms = link->held ? kf_now_ms() : link->active_ms;
        link->held = held;
        moved |= !held && read_reply(link);
    }

    if (link->state == KF_LINK_OPEN) {
        watch(link);
    }

    *spent += link->bytes_received - received;

    return moved || link->state != KF_LINK_OPEN;
}

/* A close with anything unread resets the connection, and drops what is still unsent. */
bool
kf_link_part(kf_link_t *link)
{
    if (link->state != KF_LINK_OPEN || !link->unconfirmed) {
        kf_link_close(link);

    } else if (!link->parting && (link->outbox.unsent == 0 || link->mute)) {
        link->parting = true;
        link->active_ms = kf_now_ms();
        kf_socket_shutdown(&link->dial.socket);
        watch(link);
    }

    return link->state == KF_LINK_CLOSED;
}
