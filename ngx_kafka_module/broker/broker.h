/*
 * A broker in one worker, from its start to its exit: it joins the node, competes for the
 * duties, and serves the sessions of its listeners.  All of it is on the event loop.
 */

#ifndef KF_BROKER_H
#define KF_BROKER_H

#include "controller/controller.h"
#include "node/janitor.h"
#include "replication/duty.h"
#include "session/session.h"
#include "status/status.h"
#include "txn/duty.h"

typedef struct kf_call kf_call_t;

typedef TAILQ_HEAD(, kf_call) kf_call_queue_t;

typedef struct {
    kf_service_t          service;
    kf_node_t             node;
    kf_mailbox_t          mailboxes[KF_DOOR_COUNT];
    kf_controller_t       controller;
    kf_coordinator_duty_t groups;
    kf_txn_duty_t         transactions;
    kf_switchboard_t      peers; /* for calls that ask another node's coordinator */
    kf_janitor_t          janitor;
    kf_replicator_t       replicator;

    kf_timer_t  tick;
    int64_t     next_tidy_ms;
    const char *wait_reason;
    bool        serving;
    bool        exiting;
    bool        gone;
    size_t      visits; /* sessions on the peer port, and answers of kafka_status */

    /* A stop, in a cluster. */
    int64_t       stop_by_ms;
    int64_t       redirect_by_ms;
    kf_arena_t    farewell_arena;
    kf_question_t farewell;

    size_t censuses; /* being taken for peers */

    kf_call_queue_t heavy; /* calls that wait for their turn at a thread */
    unsigned        heavy_running;
} kf_broker_t;

/* `broker` is zeroed, and stays in place for the life of the process. */
void kf_broker_start(kf_broker_t *broker, const kf_node_options_t *options);

/* The worker is exiting.  Once its sessions have drained, the broker sets `gone`. */
void kf_broker_exit(kf_broker_t *broker);

/* For an exiting worker: whether it is stopping, and its quorum still listens. */
bool kf_broker_needs_peers(kf_broker_t *broker);

/* Says whether it is ready, and how to canvass it. */
void kf_broker_watch(kf_broker_t *broker, kf_watched_t *watched);

/* The process ends now.  That is safe at any moment, but it is not a clean stop. */
void kf_broker_halt(kf_broker_t *broker);

#endif
