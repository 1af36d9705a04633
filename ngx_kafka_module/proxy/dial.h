/*
 * Makes a connection to an upstream: the name, TCP and TLS.  The host provides it
 * (nginx/ngx_kafka_dial.c), under the rules of base/loop.h, and logs why a try failed.
 */

#ifndef KF_DIAL_H
#define KF_DIAL_H

#include "base/loop.h"
#include "session/advertise.h"

typedef struct kf_dial kf_dial_t;

/* It lies in a struct of the host's.  The caller sets `done` and the socket's `ready`. */
struct kf_dial {
    kf_socket_t  socket;
    kf_address_t peer; /* by the name that it was dialled by */
    void (*done)(kf_dial_t *dial, bool connected);
};

/* With no address, the bootstrap servers in turn. */
void kf_dial_start(kf_dial_t *dial, const kf_address_t *address);

/* After a close: the bootstrap servers that it has not tried since the start. */
void kf_dial_next(kf_dial_t *dial);

/* At any time after the start.  `done` does not come afterwards. */
void kf_dial_close(kf_dial_t *dial);

#endif
