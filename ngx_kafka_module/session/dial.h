/*
 * Makes a connection to an upstream or a peer: the name, TCP and TLS.  The host provides
 * it (nginx/ngx_kafka_dial.c), under the rules of base/loop.h, and logs why a try failed.
 */

#ifndef KF_DIAL_H
#define KF_DIAL_H

#include "base/loop.h"
#include "session/advertise.h"

typedef struct kf_dial       kf_dial_t;
typedef struct kf_dial_rules kf_dial_rules_t; /* the host's: TLS, resolver, timeout */

/* The caller zeroes it, and sets `done` and the socket's `ready`. */
struct kf_dial {
    kf_socket_t  socket;
    kf_address_t peer; /* by the name that it was dialled by */
    void (*done)(kf_dial_t *dial, bool connected);
    void *host; /* for a session's upstream the host sets it up */
};

/* For a dial that belongs to no session, and logs nothing.  False without memory. */
bool kf_dial_init(kf_dial_t *dial, const kf_dial_rules_t *rules);
void kf_dial_free(kf_dial_t *dial);

/* Why the last try failed. */
const char *kf_dial_problem(const kf_dial_t *dial);

/* With no address, the bootstrap servers in turn. */
void kf_dial_start(kf_dial_t *dial, const kf_address_t *address);

/* After a close: the bootstrap servers that it has not tried since the start. */
void kf_dial_next(kf_dial_t *dial);

/* At any time after the start.  `done` does not come afterwards. */
void kf_dial_close(kf_dial_t *dial);

#endif
