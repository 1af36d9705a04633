/*
 * A connection on the peer port: the service of a kafka_peer session, on the event loop.
 * It is a stranger until a greeting has proved its node, and gets nothing but our card
 * until one has named our cluster.
 */

#ifndef KF_VISIT_H
#define KF_VISIT_H

#include "broker/broker.h"

typedef struct {
    kf_service_t  service;
    kf_broker_t  *broker;
    kf_session_t *session;
    kf_str_t      certificate; /* verified, or null */

    /* libraft's stream, on its way to the quorum. */
    kf_socket_t   stream;
    kf_request_t *piece;
    size_t        piece_done;
} kf_peer_visit_t;

/* Before the session starts.  The host has zeroed it. */
void kf_peer_visit_init(kf_peer_visit_t *visit, kf_broker_t *broker,
                        kf_session_t *session);

#endif
