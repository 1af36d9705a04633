/*
 * The client's side of a Kafka connection, on the event loop: requests go out in order,
 * and each reply is decoded for the errand that waits for it.
 *
 * The owner gives it turns with kf_link_pump(), whenever `wake` asks.  A reply that may
 * stream is decoded only as far as its first array, and the owner takes the rest through
 * a buffer of a fixed size.
 */

#ifndef KF_LINK_H
#define KF_LINK_H

#include "protocol/apis.h"
#include "session/dial.h"
#include "session/outbox.h"

#define KF_LINK_BUFFER_SIZE ((size_t) 256 << 10)
#define KF_MAX_WHOLE_FETCH  ((size_t) 64 << 10) /* a longer reply streams, if it may */

typedef struct kf_link   kf_link_t;
typedef struct kf_errand kf_errand_t;

/* The sender zeroes it, sets the first group of fields, and keeps it until `done`. */
struct kf_errand {
    const kf_api_t *api;
    int16_t         version; /* of the reply, afterwards: ApiVersions may fall to 0 */
    kf_arena_t     *arena;
    void           *out;         /* holds its defaults; NULL if no reply will come */
    int64_t         patience_ms; /* that the request itself lets the broker take */
    bool            may_stream;
    void (*written)(kf_errand_t *errand); /* may be NULL */
    void (*done)(kf_errand_t *errand, bool ok);

    const kf_field_t *streamed; /* the array at which `out` ends, or NULL */
    int32_t           streamed_items;

    kf_link_t  *link;
    int32_t     correlation_id;
    kf_parcel_t parcel;
    STAILQ_ENTRY(kf_errand) next;
};

typedef enum {
    KF_LINK_CLOSED,
    KF_LINK_DIALLING,
    KF_LINK_OPEN
} kf_link_state_t;

typedef enum {
    KF_LOSS_UNREACHABLE,
    KF_LOSS_IDLE,      /* the broker closed it, with nothing left to answer */
    KF_LOSS_ABANDONED, /* it was hurried, and the broker took longer */
    KF_LOSS_CUT,
    KF_LOSS_LATE,
    KF_LOSS_FAULT
} kf_loss_t;

/* The owner zeroes it and sets the first group of fields. */
struct kf_link {
    int64_t timeout_ms;
    void (*wake)(kf_link_t *link);

    /* It has closed by itself, and each errand's `done` follows. */
    void (*lost)(kf_link_t *link, kf_loss_t loss, const char *why);

    kf_dial_t       dial;
    kf_link_state_t state;
    size_t          body_left; /* of the reply that streams */
    int64_t         bytes_received;

    kf_outbox_t outbox;
    kf_timer_t  deadline;
    int64_t     deadline_ms; /* 0 if it is not set */
    int64_t     active_ms;
    int32_t     last_id;
    bool        held; /* the owner takes nothing now, so the broker is not late */
    bool        hurried;
    bool        mute;        /* writing has failed */
    bool        unconfirmed; /* no reply has followed a request that wants none */
    bool        parting;
    uint8_t    *buffer;
    size_t      start;
    size_t      end;
    uint8_t    *whole; /* a reply that is too long for the buffer */
    size_t      whole_len;
    size_t      whole_read;
    STAILQ_HEAD(, kf_errand) awaited;
};

/* With no address, to a bootstrap server. */
void kf_link_open(kf_link_t *link, const kf_address_t *address);

/* After the loss of a bootstrap server, to one of those that are left. */
void kf_link_open_next(kf_link_t *link);

/* Each errand is done and has failed.  It may be opened again. */
void kf_link_close(kf_link_t *link);

/* On an open link.  False without memory, and then no callback comes. */
bool kf_link_send(kf_link_t *link, kf_errand_t *errand, kf_str_t client_id,
                  const void *in);

/* The same for a request as it came, less its length, for which there is room before. */
void kf_link_send_frame(kf_link_t *link, kf_errand_t *errand, uint8_t *frame, size_t len);

/* Writes, and unless `held` reads up to one reply.  True if it did something. */
bool kf_link_pump(kf_link_t *link, bool held, size_t *spent);

/* Nobody waits for the replies, so it gives the broker a second at most. */
void kf_link_hurry(kf_link_t *link);

/* Closes it as soon as that cannot lose what was written.  True once it is closed. */
bool kf_link_part(kf_link_t *link);

/* The reply that streams, as a kf_flow_t gives it; the bytes may be overwritten. */
ssize_t kf_link_peek(kf_link_t *link, uint8_t **bytes);
void    kf_link_skip(kf_link_t *link, size_t len);

/* For a reply that makes no sense to the owner. */
void kf_link_fail(kf_link_t *link, const char *why);

#endif
