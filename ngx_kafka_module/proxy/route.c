/*
 * A client that wants a node gets the address in the table.  If there is none, or it does
 * not answer, we ask a bootstrap server; nothing else is ever dialled.
 *
 * An upstream that wants SASL tells us nothing when logins pass through.  Then the client
 * logs in at the bootstrap server, and we ask on its session.  Unless that is the right
 * broker, the client must connect again, and now finds the table filled.
 */

#include <strings.h>

#include "proxy/relay.h"

#define LOOKUP_INTERVAL_MS 1000
#define POLL_MS            10
#define METADATA_VERSION   4 /* the first that can create nothing */

static bool
same_address(const kf_address_t *a, const kf_address_t *b)
{
    return a->port == b->port && strcasecmp(a->host, b->host) == 0;
}

/* A port that is not one of a range may lie above the pattern's base by chance. */
static bool
is_bootstrap(const kf_relay_t *relay, kf_standing_t standing)
{
    const kf_proxy_t *proxy = relay->proxy;
    int32_t           port = relay->session->dialled.port;

    return standing == KF_NODE_UNKNOWN
           && kf_patterns_find(proxy->patterns, relay->route.node_id)->port_per_node
           && !kf_ports_have(&proxy->ports, port - 1)
           && !kf_ports_have(&proxy->ports, port + 1);
}

static void
open_link(kf_relay_t *relay, const kf_address_t *address)
{
    kf_signin_reset(relay);
    kf_link_open(&relay->link, address);
}

/* The upstream has been asked, and has no better address for the node. */
static void
conclude(kf_relay_t *relay, kf_standing_t standing)
{
    kf_route_t *route = &relay->route;

    if (is_bootstrap(relay, standing)) {
        route->node_id = KF_ANY_NODE;
        kf_timer_post(&relay->resume);

    } else if (standing == KF_NODE_LISTED) {
        kf_relay_end(relay, KF_CLOSED_UPSTREAM,
                     "node %d of upstream \"%s\" cannot be reached at %s:%d",
                     route->node_id, relay->proxy->name, route->address.host,
                     route->address.port);
    } else {
        kf_relay_end(relay,
                     standing == KF_NODE_GONE ? KF_CLOSED_UPSTREAM : KF_CLOSED_REFUSED,
                     "client wants node %d, which upstream \"%s\" does not list",
                     route->node_id, relay->proxy->name);
    }
}

/* Where logins pass through, an unknown node has only its own client to ask with. */
static bool
may_ask(kf_relay_t *relay, kf_standing_t standing)
{
    const kf_route_t *route = &relay->route;

    return route->rebuffed || (route->provisional && !route->doubted)
           || (is_bootstrap(relay, standing) && route->lessons > 0)
           || kf_nodes_take_turn(relay->proxy->nodes, kf_now_ms(), LOOKUP_INTERVAL_MS);
}

/* One client asks for all, so that forged ids and dead nodes cost the upstream little. */
static void
search(kf_relay_t *relay, kf_standing_t standing, uint64_t lessons)
{
    kf_proxy_t *proxy = relay->proxy;
    kf_route_t *route = &relay->route;

    if (route->began_ms == 0) {
        route->began_ms = kf_now_ms();
        route->lessons = lessons;
    }

    route->provisional |= relay->session->login.awaited;

    if (route->asked || lessons != route->lessons) {
        conclude(relay, standing);

    } else if (may_ask(relay, standing)) {
        route->searching = true;
        open_link(relay, NULL);

    } else if (kf_now_ms() - route->began_ms
               < proxy->connect_timeout_ms + LOOKUP_INTERVAL_MS) {
        kf_timer_start(&relay->resume, POLL_MS);

    } else {
        kf_relay_end(relay, KF_CLOSED_UPSTREAM,
                     "upstream \"%s\" has not said in time where node %d is", proxy->name,
                     route->node_id);
    }
}

/* Whether the table has no address for the node, or only the one that has failed. */
static bool
is_missing(const kf_route_t *route, kf_standing_t standing, const kf_address_t *address)
{
    return standing != KF_NODE_LISTED
           || (route->doubted && same_address(address, &route->address));
}

static void
dial(kf_relay_t *relay)
{
    kf_route_t  *route = &relay->route;
    kf_address_t address;

    route->searching = false;

    if (route->node_id == KF_ANY_NODE) {
        open_link(relay, NULL);
        return;
    }

    /* The counts come first: another worker may be writing the table. */
    route->changes = kf_nodes_changes(relay->proxy->nodes);

    uint64_t      lessons = kf_nodes_lessons(relay->proxy->nodes);
    kf_standing_t standing = kf_nodes_find(relay->proxy->nodes, route->node_id, &address);

    if (is_missing(route, standing, &address)) {
        search(relay, standing, lessons);
        return;
    }

    route->address = address;
    open_link(relay, &address);
}

static void
settle(kf_relay_t *relay, void *out)
{
    kf_nodes_t  *nodes = relay->proxy->nodes;
    kf_route_t  *route = &relay->route;
    kf_address_t address;

    kf_nodes_learn(nodes, ((kf_metadata_response_t *) out)->brokers);
    route->asked = true;
    route->searching = false;

    kf_standing_t standing = kf_nodes_find(nodes, route->node_id, &address);

    if (standing == KF_NODE_LISTED && same_address(&address, &relay->link.dial.peer)) {
        route->address = address;

    } else if (is_missing(route, standing, &address)) {
        conclude(relay, standing);

    } else if (relay->passthrough.mechanism[0] != '\0') {
        kf_socket_note(&relay->session->socket,
                       "client must connect again, now that node %d has been found",
                       route->node_id);
        kf_relay_end(relay, KF_CLOSED_UPSTREAM, NULL);

    } else {
        kf_link_close(&relay->link);
    }
}

bool
kf_route_recovers(kf_relay_t *relay, kf_loss_t loss)
{
    kf_route_t *route = &relay->route;

    if (route->searching && route->provisional) {
        return false;
    }

    /* It is not marked as failed: it may only want a login. */
    if (route->searching && loss != KF_LOSS_UNREACHABLE) {
        route->rebuffed |= loss == KF_LOSS_CUT;
        return route->passing_over = !relay->link.hurried;
    }

    if (route->searching) {
        return route->provisional =
                   route->rebuffed && relay->session->listener->relays_sasl;
    }

    /* It may have moved. */
    if (loss == KF_LOSS_UNREACHABLE && route->node_id != KF_ANY_NODE && !route->doubted) {
        return route->doubted = true;
    }

    return false;
}

/* Whoever is at its old address is no longer that node. */
static bool
is_still_there(kf_relay_t *relay)
{
    kf_nodes_t  *nodes = relay->proxy->nodes;
    kf_route_t  *route = &relay->route;
    kf_address_t address;

    if (route->node_id == KF_ANY_NODE || route->changes == kf_nodes_changes(nodes)) {
        return true;
    }

    route->changes = kf_nodes_changes(nodes);

    if (kf_nodes_find(nodes, route->node_id, &address) != KF_NODE_LISTED
        || same_address(&address, &route->address)) {
        return true;
    }

    kf_socket_note(&relay->session->socket, "node %d has moved", route->node_id);
    kf_relay_end(relay, KF_CLOSED_UPSTREAM, NULL);

    return false;
}

bool
kf_route_is_open(kf_relay_t *relay, const kf_request_t *req)
{
    kf_route_t *route = &relay->route;

    if (route->passing_over) {
        route->passing_over = false;
        kf_signin_reset(relay);
        kf_link_open_next(&relay->link);

    } else if (relay->link.state == KF_LINK_CLOSED) {
        dial(relay);
    }

    if (relay->link.state != KF_LINK_OPEN || !kf_signin_is_done(relay)) {
        return false;
    }

    if (!route->searching) {
        return is_still_there(relay);
    }

    if (route->provisional && !kf_needs_login(req->api)) {
        return true;
    }

    kf_relay_ask(relay, KF_API_Metadata, METADATA_VERSION, &(kf_metadata_request_t){0},
                 settle);

    return false;
}
