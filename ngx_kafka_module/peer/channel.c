#include "peer/channel.h"

#include <stdarg.h>
#include <stdio.h>

#include "session/session.h"

#define CLIENT_ID    "peer"
#define MIN_PAUSE_MS 5
#define MAX_PAUSE_MS 100
#define REFUSED_MS   1000 /* the peer logs each try */
#define KEEPALIVE_MS 5000 /* the peer closes a silent connection */
#define MAX_GREETING ((size_t) 64 << 10)

static void __attribute__((format(printf, 2, 3)))
note(kf_channel_t *channel, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(channel->problem, sizeof(channel->problem), format, arguments);
    va_end(arguments);
}

static void
try_later(kf_channel_t *channel, int64_t most_ms)
{
    kf_timer_start(&channel->retry, channel->pause_ms);
    channel->pause_ms = MIN(MAX(2 * channel->pause_ms, MIN_PAUSE_MS), most_ms);
    channel->ready = false;
    kf_timer_post(channel->news);
}

static void
take_card(kf_channel_t *channel, const kf_card_t *card)
{
    channel->card = *card;
    channel->has_card = true;
    channel->asked_ms = channel->greeted_ms;
    channel->heard_ms = kf_now_ms();

    if (card->rack.data != NULL) {
        channel->card.rack.len = MIN(card->rack.len, sizeof(channel->rack));
        channel->card.rack.data =
            memcpy(channel->rack, card->rack.data, channel->card.rack.len);
    }
}

static void
judge(kf_channel_t *channel, const kf_hello_request_t *in, const kf_hello_response_t *out)
{
    const kf_card_t *card = out->card;

    channel->has_card = false;

    if (card == NULL) {
        note(channel, "it refuses this node: %.*s", KF_EXCERPT(out->refusal));
        try_later(channel, REFUSED_MS);
        return;
    }

    if (card->node_id != channel->peer->node_id) {
        note(channel,
             "it says that it is node %d; mend its node_id, or the \"peer\" lines",
             card->node_id);
        try_later(channel, REFUSED_MS);
        return;
    }

    take_card(channel, card);
    channel->problem[0] = '\0';

    /* The peer goes by the cluster that the greeting named. */
    if (kf_uuid_is_zero(card->cluster_id) || kf_uuid_is_zero(in->cluster_id)) {
        try_later(channel, MAX_PAUSE_MS);

    } else if (!kf_uuid_equal(card->cluster_id, in->cluster_id)) {
        note(channel,
             "its data is of cluster %s, and ours of %s; clusters never merge, so give "
             "the node that is to join an empty directory",
             kf_uuid_format(card->cluster_id).text, kf_uuid_format(in->cluster_id).text);
        try_later(channel, REFUSED_MS);

    } else {
        channel->ready = true;
        channel->pause_ms = 0;
        kf_timer_start(&channel->retry, KEEPALIVE_MS);
        kf_timer_post(channel->news);
    }
}

static void
greeting_done(kf_errand_t *errand, bool ok)
{
    kf_channel_t *channel = KF_OWNER(errand, kf_channel_t, greeting);

    if (ok) {
        judge(channel, &channel->hello, errand->out);
    }

    channel->greeted_ms = 0;
    kf_arena_free(&channel->arena);
}

static void
greet(kf_channel_t *channel, int64_t patience_ms)
{
    if (channel->link.state != KF_LINK_OPEN || channel->greeted_ms != 0) {
        return;
    }

    channel->hello = (kf_hello_request_t){channel->node->options.node_id,
                                          kf_own_card(channel->node).cluster_id,
                                          channel->retired_run_id};
    channel->arena = (kf_arena_t){.limit = MAX_GREETING};
    channel->greeting = (kf_errand_t){
        &kf_hello_api,   0,
        &channel->arena, kf_schema_new(&channel->arena, kf_hello_api.response, 1),
        patience_ms,     .done = greeting_done};
    channel->greeted = true;

    if (channel->greeting.out != NULL
        && kf_link_send(&channel->link, &channel->greeting, kf_str(CLIENT_ID),
                        &channel->hello)) {
        channel->greeted_ms = kf_now_ms();
    } else {
        kf_arena_free(&channel->arena);
        kf_link_fail(&channel->link, "is dropped for want of memory");
    }
}

void
kf_channel_greet(kf_channel_t *channel)
{
    greet(channel, 0);
}

bool
kf_channel_send(kf_channel_t *channel, kf_errand_t *errand, const void *in)
{
    return channel->ready && kf_link_send(&channel->link, errand, kf_str(CLIENT_ID), in);
}

static void
take_turn(kf_timer_t *turn)
{
    kf_channel_t *channel = KF_OWNER(turn, kf_channel_t, turn);
    size_t        spent = 0;

    if (!channel->greeted) {
        kf_channel_greet(channel);
    }

    while (spent < KF_TURN_BUDGET && kf_link_pump(&channel->link, false, &spent)) {
    }

    if (spent >= KF_TURN_BUDGET) {
        kf_timer_stop(turn);
        kf_timer_yield(turn);
    }
}

static void
wake(kf_link_t *link)
{
    kf_timer_post(&KF_OWNER(link, kf_channel_t, link)->turn);
}

static void
lost(kf_link_t *link, kf_loss_t loss, const char *why)
{
    kf_channel_t *channel = KF_OWNER(link, kf_channel_t, link);

    if (loss == KF_LOSS_UNREACHABLE) {
        note(channel, "%s", kf_dial_problem(&link->dial));

    } else if (loss == KF_LOSS_LATE) {
        note(channel, "it does not answer");

    } else if (channel->heard_ms < channel->dialled_ms && channel->problem[0] == '\0') {
        note(channel, "it %s; see its error log, and that its port has \"kafka_peer\"",
             loss == KF_LOSS_FAULT ? "answers as no peer does" : why);
    }

    channel->losses++;
    channel->has_card = false;
    try_later(channel,
              loss == KF_LOSS_UNREACHABLE || channel->ready ? MAX_PAUSE_MS : REFUSED_MS);
}

static void
retry(kf_timer_t *timer)
{
    kf_channel_t *channel = KF_OWNER(timer, kf_channel_t, retry);
    kf_dial_t    *dial = &channel->link.dial;

    /* On a channel in use, the greeting may be behind much that is still on its way. */
    if (channel->link.state != KF_LINK_CLOSED) {
        greet(channel, channel->ready ? KEEPALIVE_MS : 0);

    } else if (dial->host != NULL
               || kf_dial_init(dial, channel->node->options.dialling)) {
        channel->greeted = false;
        channel->dialled_ms = kf_now_ms();
        kf_link_open(&channel->link, &channel->peer->address);

    } else {
        try_later(channel, REFUSED_MS);
    }
}

void
kf_channel_open(kf_channel_t *channel)
{
    channel->link.timeout_ms = channel->timeout_ms;
    channel->link.wake = wake;
    channel->link.lost = lost;
    channel->turn.fire = take_turn;
    channel->retry.fire = retry;
    kf_timer_post(&channel->retry);
}

void
kf_channel_close(kf_channel_t *channel)
{
    channel->ready = channel->has_card = false;
    kf_link_close(&channel->link);
    kf_dial_free(&channel->link.dial);
    kf_timer_stop(&channel->turn);
    kf_timer_stop(&channel->retry);
}
