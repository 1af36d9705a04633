/*
 * A simulated consumer of either protocol, which makes one request at each step.  It acts
 * only on the answers that it gets, and lets go of partitions as late as it may.
 */

#ifndef GROUP_CLIENT_H
#define GROUP_CLIENT_H

#include "group_rig.h"

typedef enum {
    CLIENT_EAGER,
    CLIENT_COOPERATIVE,
    CLIENT_KIP_848
} client_kind_t;

typedef struct {
    kf_str_t      instance_id;
    const char   *assignor;
    client_kind_t kind;
    unsigned      topics;
    bool          uses_regex;
    bool          is_running;

    bool     must_resend; /* everything, or its JoinGroup */
    int32_t  epoch;       /* or generation */
    kf_str_t member_id;
    parts_t  owned; /* what it reads */
    parts_t  assigned;
    parts_t  reported;

    coord_call_t                   *call;     /* a JoinGroup or a SyncGroup */
    const kf_join_group_response_t *joined;   /* it has yet to sync */
    unsigned                        setbacks; /* how often it was fenced or had to join */
} client_t;

void client_step(client_t *client, bool reply_is_lost);

/* Takes the answer to its parked request, if that has come. */
void client_receive(client_t *client, bool reply_is_lost);

/* A static member that says goodbye keeps its place unless it goes `for_good`. */
void client_close(client_t *client, bool for_good);

#endif
