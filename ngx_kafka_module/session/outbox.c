#include "session/outbox.h"

#include <stdlib.h>

#include "session/inbox.h"
#include "storage/bytes.h"
#include "storage/files.h"

#define GATHER_SIZE    KF_SOCKET_BULK
#define MIN_ALONE_SIZE ((size_t) 32 << 10) /* below it, one write beats two calls */
#define MAX_ALONE_SIZE KF_MAX_PROBED_BYTES

static uint8_t *spare;

void
kf_outbox_init(kf_outbox_t *outbox, kf_socket_t *socket, kf_threads_t *threads)
{
    *outbox = (kf_outbox_t){.socket = socket, .threads = threads};
    STAILQ_INIT(&outbox->parcels);
}

void
kf_outbox_add(kf_outbox_t *outbox, kf_parcel_t *parcel)
{
    size_t len = parcel->encoded.len + parcel->encoded.spliced_len + parcel->flow_len;

    kf_put32(parcel->encoded.bytes, (int32_t) (len - KF_LENGTH_SIZE));
    STAILQ_INSERT_TAIL(&outbox->parcels, parcel, link);
    outbox->unsent += len;
}

static void
drop_first(kf_outbox_t *outbox)
{
    kf_parcel_t *parcel = STAILQ_FIRST(&outbox->parcels);

    STAILQ_REMOVE_HEAD(&outbox->parcels, link);
    outbox->piece = outbox->piece_done = 0;
    parcel->release(parcel);
}

/* NULL unless the piece in hand is a flow with bytes to come. */
static kf_flow_t *
flow_in_hand(const kf_outbox_t *outbox)
{
    const kf_parcel_t *parcel = STAILQ_FIRST(&outbox->parcels);

    return parcel != NULL && outbox->piece > 2 * (size_t) parcel->encoded.splices.count
                   && outbox->piece_done < parcel->flow_len
               ? parcel->flow
               : NULL;
}

static bool
peek_flow(kf_outbox_t *outbox, kf_flow_t *flow, kf_payload_t *rest)
{
    ssize_t n = flow->peek(flow, &rest->data);

    rest->len = MAX(n, 0);
    outbox->dry = MIN(n, 0);

    return n > 0;
}

/* What is left of the piece in hand, passing on to the next once it is used up. */
static bool
next_piece(kf_outbox_t *outbox, kf_payload_t *rest)
{
    while (!STAILQ_EMPTY(&outbox->parcels)) {
        const kf_encoded_t *encoded = &STAILQ_FIRST(&outbox->parcels)->encoded;
        const kf_splice_t  *splices = encoded->splices.items;
        size_t              count = encoded->splices.count, i = outbox->piece / 2;
        kf_flow_t          *flow = flow_in_hand(outbox);

        if (flow != NULL) {
            return peek_flow(outbox, flow, rest);
        }

        if (outbox->piece > 2 * count) {
            drop_first(outbox);
            continue;
        }

        if (outbox->piece % 2 == 1) {
            *rest = splices[i].records;

        } else {
            size_t from = i > 0 ? splices[i - 1].at : 0;

            *rest =
                (kf_payload_t){.data = encoded->bytes + from,
                               .len = (i < count ? splices[i].at : encoded->len) - from};
        }

        if (outbox->piece_done < rest->len) {
            rest->data = rest->data ? rest->data + outbox->piece_done : NULL;
            rest->position += (int64_t) outbox->piece_done;
            rest->len -= outbox->piece_done;
            return true;
        }

        outbox->piece++;
        outbox->piece_done = 0;
    }

    return false;
}

static void
use_up(kf_outbox_t *outbox, size_t len)
{
    kf_flow_t *flow = flow_in_hand(outbox);

    outbox->piece_done += len;

    if (flow != NULL) {
        flow->skip(flow, len);
    }
}

static void
note_gathered(kf_outbox_t *outbox, size_t len)
{
    outbox->gathered_len += len;
    use_up(outbox, len);
}

static void
read_cold(kf_task_t *task)
{
    kf_outbox_t        *outbox = KF_OWNER(task, kf_outbox_t, task);
    const kf_payload_t *cold = &outbox->cold;

    outbox->error =
        kf_file_read(cold->fd, outbox->gathered, cold->len, cold->position, true);
}

static void
cold_read_done(kf_task_t *task)
{
    kf_outbox_t *outbox = KF_OWNER(task, kf_outbox_t, task);

    outbox->reading = false;
    note_gathered(outbox, outbox->cold.len);
    outbox->socket->ready(outbox->socket);
}

static bool
goes_alone(const kf_outbox_t *outbox, const kf_payload_t *piece)
{
    return piece->len >= MIN_ALONE_SIZE
           && (piece->data != NULL || outbox->socket->sends_files);
}

static void
gather(kf_outbox_t *outbox)
{
    kf_payload_t piece = {0};

    if (outbox->gathered == NULL) {
        outbox->gathered = spare ? spare : malloc(GATHER_SIZE);
        spare = NULL;
    }

    outbox->error = outbox->gathered ? 0 : ENOMEM;

    while (outbox->error == 0 && outbox->gathered_len < GATHER_SIZE
           && next_piece(outbox, &piece)) {
        uint8_t *to = outbox->gathered + outbox->gathered_len;

        if (outbox->gathered_len > 0 && goes_alone(outbox, &piece)) {
            return;
        }

        piece.len = MIN(piece.len, GATHER_SIZE - outbox->gathered_len);

        if (piece.data != NULL) {
            memcpy(to, piece.data, piece.len);
        } else {
            outbox->error = kf_file_read(piece.fd, to, piece.len, piece.position, false);
        }

        if (outbox->error == 0) {
            note_gathered(outbox, piece.len);
        }
    }

    if (outbox->error != EAGAIN) {
        return;
    }

    outbox->error = 0;

    if (outbox->gathered_len == 0) {
        outbox->cold = piece;
        outbox->task.run = read_cold;
        outbox->task.done = cold_read_done;
        outbox->reading = kf_task_submit(outbox->threads, &outbox->task);

        if (!outbox->reading) {
            outbox->error = EBUSY;
        }
    }
}

/* One write, or 0 if it only gathered. */
static ssize_t
advance(kf_outbox_t *outbox)
{
    kf_payload_t piece = {0};
    ssize_t      n;

    if (outbox->gathered_len > 0) {
        n = kf_socket_send(outbox->socket, outbox->gathered + outbox->gathered_sent,
                           outbox->gathered_len - outbox->gathered_sent);

        if (n > 0 && (outbox->gathered_sent += n) == outbox->gathered_len) {
            outbox->gathered_len = outbox->gathered_sent = 0;
        }

        /* A flow that ran dry must learn that it is waiting for us, and is not late. */
        if (n == KF_SOCKET_AGAIN && flow_in_hand(outbox) != NULL) {
            peek_flow(outbox, flow_in_hand(outbox), &piece);
        }

        return n;
    }

    if (!next_piece(outbox, &piece)) {
        return outbox->dry;
    }

    size_t len = MIN(piece.len, MAX_ALONE_SIZE);

    /* A probe or a read would be stale by the time there is room. */
    if (piece.data == NULL && (n = kf_socket_check_room(outbox->socket)) < 0) {
        return n;
    }

    if (!goes_alone(outbox, &piece)
        || (piece.data == NULL && !kf_file_is_cached(piece.fd, piece.position, len))) {
        gather(outbox);
        return 0;
    }

    n = piece.data ? kf_socket_send(outbox->socket, piece.data, len)
                   : kf_socket_send_file(outbox->socket, piece.fd, piece.position, len);
    use_up(outbox, MAX(n, 0));

    return n;
}

kf_outbox_status_t
kf_outbox_flush(kf_outbox_t *outbox, size_t *spent, size_t budget)
{
    while (outbox->unsent > 0) {
        if (outbox->reading) {
            return KF_OUTBOX_WAITING;
        }

        if (*spent >= budget) {
            return KF_OUTBOX_SPENT;
        }

        ssize_t n = outbox->error ? KF_SOCKET_BROKEN : advance(outbox);

        if (n < 0) {
            return n == KF_SOCKET_AGAIN ? KF_OUTBOX_WAITING : KF_OUTBOX_BROKEN;
        }

        outbox->unsent -= n;
        *spent += n;
    }

    kf_outbox_clear(outbox);

    return KF_OUTBOX_EMPTY;
}

void
kf_outbox_clear(kf_outbox_t *outbox)
{
    if (outbox->reading) {
        return;
    }

    while (!STAILQ_EMPTY(&outbox->parcels)) {
        drop_first(outbox);
    }

    if (outbox->wipes && outbox->gathered != NULL) {
        explicit_bzero(outbox->gathered, GATHER_SIZE);
    }

    outbox->wipes = false;

    if (spare == NULL) {
        spare = outbox->gathered;
    } else {
        free(outbox->gathered);
    }

    outbox->gathered = NULL;
    outbox->unsent = outbox->gathered_len = outbox->gathered_sent = 0;
}
