/*
 * Writes frames to a socket in order, on the event loop.
 *
 * Small pieces are gathered into one write.  Large file ranges go by sendfile where the
 * socket allows it and the page cache has them; all others are read into the same
 * gathering buffer, by a thread if they are cold.  Large pieces of memory go as they are.
 */

#ifndef KF_OUTBOX_H
#define KF_OUTBOX_H

#include "base/loop.h"
#include "protocol/codec.h"

typedef struct kf_parcel kf_parcel_t;
typedef struct kf_flow   kf_flow_t;

/* Bytes that are still arriving.  It calls the socket's `ready` when it has more. */
struct kf_flow {
    /* As kf_socket_recv(), but never 0.  It gives the same bytes until they are skipped.
     */
    ssize_t (*peek)(kf_flow_t *flow, uint8_t **bytes);
    void (*skip)(kf_flow_t *flow, size_t len);
};

/* The sender owns it, its bytes and its descriptors, until `release`. */
struct kf_parcel {
    kf_encoded_t encoded;
    kf_flow_t   *flow; /* gives the frame's last `flow_len` bytes */
    size_t       flow_len;
    void (*release)(kf_parcel_t *parcel);

    STAILQ_ENTRY(kf_parcel) link;
};

typedef struct {
    kf_socket_t  *socket;
    kf_threads_t *threads;
    size_t        unsent;  /* bytes */
    bool          reading; /* a thread is at work; the socket's `ready` follows */
    bool          wipes;   /* a parcel holds a secret; until all are gone */
    int           error;   /* an errno value, if a file could not be read */

    STAILQ_HEAD(, kf_parcel) parcels;
    size_t   piece;      /* in the first parcel: even for its bytes, odd for a splice */
    size_t   piece_done; /* bytes of that piece */
    ssize_t  dry;        /* what the flow said when it last had nothing, or 0 */
    uint8_t *gathered;
    size_t   gathered_len;
    size_t   gathered_sent;

    kf_task_t    task;
    kf_payload_t cold;
} kf_outbox_t;

typedef enum {
    KF_OUTBOX_EMPTY,
    KF_OUTBOX_WAITING, /* for the socket's `ready` */
    KF_OUTBOX_SPENT,   /* the budget ran out */
    KF_OUTBOX_BROKEN
} kf_outbox_status_t;

void kf_outbox_init(kf_outbox_t *outbox, kf_socket_t *socket, kf_threads_t *threads);

/* The parcel's first four bytes are room for its length. */
void kf_outbox_add(kf_outbox_t *outbox, kf_parcel_t *parcel);

/* Adds what it sends to `spent`, and stops when that reaches `budget`. */
kf_outbox_status_t kf_outbox_flush(kf_outbox_t *outbox, size_t *spent, size_t budget);

/* Drops everything.  It does nothing while `reading`. */
void kf_outbox_clear(kf_outbox_t *outbox);

#endif
