#include "controller/fellows.h"

#include <stdlib.h>

#include "base/report.h"
#include "node/standing.h"

#define MIN_TIMEOUT_MS 1000
#define GRACE_MS       1000 /* for a peer to answer, before anything is concluded */

/* Half a session, so that a stuck connection is replaced before its node is fenced. */
static int64_t
timeout_ms(const kf_node_t *node)
{
    return MAX(node->options.config->broker_session_timeout_ms / 2, MIN_TIMEOUT_MS);
}

static void
open_channels(kf_fellows_t *fellows, kf_node_t *node)
{
    fellows->node = node;
    fellows->opened_ms = kf_now_ms();
    fellows->all.count = 0;
    fellows->all.items = calloc(node->options.peers.count, sizeof(kf_fellow_t));

    KF_EACH (peer, node->options.peers) {
        if (fellows->all.items != NULL && peer->node_id != node->options.node_id) {
            kf_fellow_t *fellow = KF_PUSH(fellows->all);

            fellow->ready_ms = kf_now_ms();
            fellow->channel.node = node;
            fellow->channel.peer = peer;
            fellow->channel.timeout_ms = timeout_ms(node);
            fellow->channel.news = node->news;
            kf_channel_open(&fellow->channel);
        }
    }
}

static void
report(const kf_node_t *node, kf_fellow_t *fellow)
{
    const kf_channel_t *channel = &fellow->channel;
    const kf_peer_t    *peer = channel->peer;
    uint32_t            sum = kf_crc32c(0, channel->problem, strlen(channel->problem));

    if (channel->ready && fellow->reported != 0) {
        fellow->reported = 0;
        kf_report(KF_NOTICE, "broker \"%s\" reaches peer %d again", node->options.name,
                  peer->node_id);

    } else if (!channel->ready && channel->problem[0] != '\0' && sum != fellow->reported
               && kf_now_ms() - fellow->ready_ms >= GRACE_MS) {
        fellow->reported = sum;
        kf_report(KF_ERROR, "broker \"%s\" cannot use peer %d at %s:%d: %s",
                  node->options.name, peer->node_id, peer->address.host,
                  peer->address.port, channel->problem);
    }
}

static int64_t
greeted_ms(const kf_node_t *node, const kf_channel_t *channel)
{
    return kf_bearing_of(node, channel->peer->node_id)->greeted_ms;
}

static void
greet(kf_node_t *node, kf_fellow_t *fellow)
{
    const kf_broker_config_t *config = node->options.config;
    const kf_image_t         *image = kf_node_image(node);
    kf_channel_t             *channel = &fellow->channel;
    const kf_node_record_t   *retired =
        kf_image_retired_node(image, channel->peer->node_id);

    channel->retired_run_id = retired ? retired->run_id : (kf_uuid_t){{0}};

    if (!channel->ready) {
        return;
    }

    fellow->ready_ms = kf_now_ms();

    /* One that answers but cannot dial follows no log, and must be fenced too. */
    if (channel->card.is_awake) {
        fellow->awake_ms = MIN(channel->heard_ms, greeted_ms(node, channel));
    }

    if (kf_now_ms() - channel->heard_ms >= config->broker_heartbeat_interval_ms) {
        kf_channel_greet(channel);
    }
}

/*
 * A node is about to be fenced if it is not awake, or if its peers cannot ask for its
 * card, however well it hears them.  No node knows more than the controller, so a card
 * stands for those out of reach if either end `leads`.
 */
static void
take_bearing(kf_node_t *node, kf_fellow_t *fellow, bool leads)
{
    const kf_channel_t *channel = &fellow->channel;
    kf_goal_t          *goal = &fellow->goal;
    int64_t             index = node->options.zone->shared->image_index;

    if (!channel->ready || !kf_own_card(node).is_awake) {
        return;
    }

    /* Whatever a restarted peer knew, it has no image until it hears a controller. */
    if (channel->card.applied_index == 0 && index > 0) {
        return;
    }

    /* Under steady change, a node that is a little slow is behind every fresh card. */
    if (goal->since_ms == 0 || channel->card.applied_index <= index) {
        *goal = (kf_goal_t){channel->card.applied_index,
                            MIN(channel->asked_ms, greeted_ms(node, channel)), leads};
    }

    if (goal->index > index) {
        return;
    }

    KF_EACH (peer, node->options.peers) {
        if (goal->for_all || peer == channel->peer) {
            kf_standing_note(node, peer, goal->since_ms);
        }
    }

    goal->since_ms = 0;
}

static int32_t
count_members(const kf_fellows_t *fellows, kf_uuid_t cluster_id)
{
    int32_t count = kf_is_own_cluster(fellows->node, cluster_id);

    KF_EACH (fellow, fellows->all) {
        count += fellow->channel.has_card && !kf_uuid_is_zero(cluster_id)
                 && kf_uuid_equal(fellow->channel.card.cluster_id, cluster_id);
    }

    return count;
}

/* Whether each peer has had its chance to answer. */
static bool
has_heard_all(const kf_fellows_t *fellows)
{
    KF_EACH (fellow, fellows->all) {
        if (!fellow->channel.has_card && fellow->channel.losses == 0) {
            return kf_now_ms() - fellows->opened_ms >= GRACE_MS;
        }
    }

    return true;
}

/*
 * A lone voter with another cluster's data has a quorum of its own, so only its peers can
 * stop it.  One that serves already is not stopped by a tie.
 */
static void
vet(kf_fellows_t *fellows)
{
    const kf_node_options_t *options = &fellows->node->options;
    kf_self_t               *self = &options->zone->shared->self;
    const kf_card_t         *rival = NULL;

    if (!self->has_cluster || !has_heard_all(fellows)) {
        return;
    }

    int32_t ours = count_members(fellows, self->cluster_id);

    KF_EACH (fellow, fellows->all) {
        const kf_channel_t *channel = &fellow->channel;

        if (channel->has_card
            && !kf_is_own_cluster(fellows->node, channel->card.cluster_id)
            && count_members(fellows, channel->card.cluster_id) >= ours + self->vetted) {
            rival = &channel->card;
        }
    }

    if (rival != NULL && !fellows->reported_foreign) {
        kf_report(
            KF_ERROR,
            "broker \"%s\" does not serve: \"%s\" holds data of cluster %s, but peer "
            "%d is in cluster %s; to join that, give this node an empty directory",
            options->name, options->path, kf_uuid_format(self->cluster_id).text,
            rival->node_id, kf_uuid_format(rival->cluster_id).text);
    }

    fellows->reported_foreign |= rival != NULL;

    /* A rival that goes quiet has not changed its mind. */
    bool vetted = rival == NULL && (!fellows->reported_foreign || ours > 1);

    if (atomic_exchange(&self->vetted, vetted) != vetted) {
        kf_node_signal_all(fellows->node);
    }
}

kf_fellow_t *
kf_fellows_find(kf_fellows_t *fellows, uint64_t raft_id)
{
    KF_EACH (fellow, fellows->all) {
        if (fellow->channel.ready
            && kf_raft_id(fellow->channel.card.directory_id) == raft_id) {
            return fellow;
        }
    }

    return NULL;
}

/* TCP would retry a dead path ever more slowly, so a stream ends with its node's channel.
 */
static bool
tend_courier(kf_fellows_t *fellows, kf_courier_t *courier)
{
    kf_fellow_t *fellow = kf_fellows_find(fellows, courier->receiver);

    if (courier->channel.peer != NULL) {
        return fellow != NULL && fellow->channel.losses == courier->losses;
    }

    if (fellow != NULL) {
        courier->losses = fellow->channel.losses;
        kf_courier_start(courier, fellows->node, fellow->channel.peer,
                         timeout_ms(fellows->node));
    }

    return fellow != NULL || kf_now_ms() - courier->made_ms < GRACE_MS;
}

static void
tend_couriers(kf_fellows_t *fellows, bool closing)
{
    for (kf_courier_t *courier = LIST_FIRST(&fellows->couriers), *next; courier != NULL;
         courier = next) {
        next = LIST_NEXT(courier, link);

        if (closing || courier->ended || !tend_courier(fellows, courier)) {
            LIST_REMOVE(courier, link);
            kf_courier_free(courier);
        }
    }
}

void
kf_fellows_dial(kf_fellows_t *fellows, kf_node_t *node, uint64_t raft_id, int fd)
{
    kf_courier_t *courier =
        kf_courier_new(fd, kf_raft_id(kf_own_card(node).directory_id), raft_id);

    if (courier != NULL) {
        LIST_INSERT_HEAD(&fellows->couriers, courier, link);
    }
}

void
kf_fellows_tend(kf_fellows_t *fellows, kf_node_t *node, bool leads, uint64_t leader_id)
{
    if (fellows->all.items == NULL && kf_node_is_clustered(node)
        && node->options.zone->shared->self.has_directory) {
        open_channels(fellows, node);
    }

    const kf_fellow_t *leader = kf_fellows_find(fellows, leader_id);

    KF_EACH (fellow, fellows->all) {
        report(node, fellow);
        greet(node, fellow);
        take_bearing(node, fellow, leads || fellow == leader);
    }

    if (fellows->all.items != NULL) {
        vet(fellows);

    } else if (!kf_node_is_clustered(node)) {
        /* It serves, which counts once a reload has given it peers. */
        node->options.zone->shared->self.vetted = true;
    }

    tend_couriers(fellows, false);
}

void
kf_fellows_close(kf_fellows_t *fellows)
{
    tend_couriers(fellows, true);

    KF_EACH (fellow, fellows->all) {
        kf_channel_close(&fellow->channel);
    }

    free(fellows->all.items);
    *fellows = (kf_fellows_t){0};
}

/* A wrong choice would outvote the node that has the data, so a tie is not broken. */
bool
kf_fellows_plan(kf_fellows_t *fellows, kf_plan_t *plan)
{
    const kf_card_t *best = NULL, *tied = NULL;
    int32_t          most = 0;

    *plan = (kf_plan_t){.founds = fellows->all.items != NULL};

    if (!has_heard_all(fellows)) {
        return false;
    }

    KF_EACH (fellow, fellows->all) {
        const kf_channel_t *channel = &fellow->channel;
        const kf_card_t    *card = &channel->card;
        int32_t count = channel->has_card ? count_members(fellows, card->cluster_id) : 0;

        plan->founds &= channel->has_card && card->is_empty
                        && channel->peer->node_id > fellows->node->options.node_id;

        if (count > most) {
            most = count;
            best = card;
            tied = NULL;
            plan->cluster_id = card->cluster_id;

        } else if (best != NULL && count == most
                   && !kf_uuid_equal(card->cluster_id, best->cluster_id)) {
            tied = card;
        }
    }

    if (tied != NULL && !fellows->reported_tie) {
        fellows->reported_tie = true;
        kf_report(
            KF_ERROR,
            "broker \"%s\" joins no cluster, since peers %d and %d are in different "
            "ones; give the node that is to join an empty directory",
            fellows->node->options.name, best->node_id, tied->node_id);
    }

    return plan->founds || (best != NULL && tied == NULL);
}
