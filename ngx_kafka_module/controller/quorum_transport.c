/* How libraft reaches its peers.  A lone voter has none, so it opens no socket. */

#include <stdio.h>

#include "controller/quorum_private.h"

static int
transport_init(struct raft_uv_transport *transport, raft_id id, const char *address)
{
    (void) transport;
    (void) id;
    (void) address;

    return 0;
}

static int
transport_listen(struct raft_uv_transport *transport, raft_uv_accept_cb accepted)
{
    (void) transport;
    (void) accepted;

    return 0;
}

static int
transport_connect(struct raft_uv_transport *transport, struct raft_uv_connect *request,
                  raft_id id, const char *address, raft_uv_connect_cb connected)
{
    (void) request;
    (void) address;
    (void) connected;

    snprintf(transport->errmsg, sizeof(transport->errmsg), "no peer has raft id %llu",
             id);

    return RAFT_NOCONNECTION;
}

static void
transport_close(struct raft_uv_transport *transport, raft_uv_transport_close_cb closed)
{
    closed(transport);
}

void
kf_quorum_transport_init(struct raft_uv_transport *transport)
{
    *transport = (struct raft_uv_transport){
        .version = 1,
        .init = transport_init,
        .listen = transport_listen,
        .connect = transport_connect,
        .close = transport_close,
    };
}
