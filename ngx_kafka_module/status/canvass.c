#include "status/canvass.h"

#include <stdlib.h>

#define PATIENCE_MS      1500
#define MAX_CENSUS_BYTES ((size_t) 64 << 20)

static void
settle(kf_respondent_t *respondent, const kf_census_t *census)
{
    respondent->census = census;
    respondent->settled = true;
    kf_timer_post(&respondent->canvass->timer);
}

static void
taken(kf_census_taker_t *taker)
{
    settle(KF_OWNER(taker, kf_canvass_t, taker)->respondents.items, taker->census);
}

static void
returned(kf_errand_t *errand, bool ok)
{
    kf_respondent_t *respondent = KF_OWNER(errand, kf_respondent_t, errand);

    settle(respondent, ok ? &respondent->received : NULL);
}

static void
ask(kf_canvass_t *canvass, kf_respondent_t *respondent)
{
    if (respondent->channel.ready && !respondent->channel.card.takes_census) {
        respondent->settled = true;

    } else if (!respondent->sent) {
        respondent->errand =
            (kf_errand_t){&kf_census_api,        0,           &respondent->arena,
                          &respondent->received, PATIENCE_MS, .done = returned};
        respondent->sent =
            kf_channel_send(&respondent->channel, &respondent->errand, &canvass->request);
    }

    respondent->settled |=
        respondent->channel.losses > 0 || kf_now_ms() >= canvass->deadline_ms;
}

static void
proceed(kf_timer_t *timer)
{
    kf_canvass_t *canvass = KF_OWNER(timer, kf_canvass_t, timer);
    bool          done = true;

    KF_EACH (respondent, canvass->respondents) {
        if (respondent->channel.peer != NULL) {
            ask(canvass, respondent);

            if (respondent->settled) {
                kf_channel_close(&respondent->channel);
                respondent->channel.peer = NULL;
            }
        }

        done &= respondent->settled;
    }

    if ((canvass->done = done)) {
        kf_timer_stop(timer);
        kf_timer_post(canvass->wake);

    } else if (kf_now_ms() < canvass->deadline_ms) {
        kf_timer_start(timer, canvass->deadline_ms - kf_now_ms());
    }
}

static kf_respondent_t *
add_respondent(kf_canvass_t *canvass, int32_t node_id)
{
    kf_respondent_t *respondent = KF_PUSH(canvass->respondents);

    respondent->node_id = node_id;
    respondent->canvass = canvass;
    respondent->arena = (kf_arena_t){.limit = MAX_CENSUS_BYTES, .maps = true};

    return respondent;
}

bool
kf_canvass_start(kf_canvass_t *canvass)
{
    kf_node_t *node = canvass->node;

    canvass->respondents.items =
        calloc(node->options.peers.count + 1, sizeof(kf_respondent_t));

    if (canvass->respondents.items == NULL) {
        canvass->done = true;
        return false;
    }

    canvass->image = kf_image_hold(kf_node_image(node));
    canvass->deadline_ms = kf_now_ms() + PATIENCE_MS;
    canvass->timer.fire = proceed;
    canvass->taker = (kf_census_taker_t){
        node, canvass->groups, &add_respondent(canvass, node->options.node_id)->arena,
        .done = taken};
    kf_census_take(&canvass->taker);

    KF_EACH (peer, node->options.peers) {
        if (peer->node_id != node->options.node_id
            && kf_image_is_unfenced(canvass->image, peer->node_id)) {
            kf_channel_t *channel = &add_respondent(canvass, peer->node_id)->channel;

            *channel = (kf_channel_t){node, peer, PATIENCE_MS, .news = &canvass->timer};
            kf_channel_open(channel);
        }
    }

    kf_timer_start(&canvass->timer, PATIENCE_MS);

    return true;
}

void
kf_canvass_free(kf_canvass_t *canvass)
{
    KF_EACH (respondent, canvass->respondents) {
        kf_arena_free(&respondent->arena);
    }

    free(canvass->respondents.items);
    kf_image_drop(canvass->image);
}
