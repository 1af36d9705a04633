/*
 * An upstream would match a member's regular expression with the proxy's rights.  So we
 * match it, every few seconds, and subscribe the member to the topics that it may see.
 *
 * The upstream gets a "#" and the expression in hexadecimal, which matches no topic and
 * lets a description of the group show what the member asked for.  From there we also
 * read it back when a member goes on over a new connection, as after a reload.
 */

#include <stdio.h>
#include <stdlib.h>

#include "protocol/regex.h"
#include "proxy/relay.h"
#include "session/verdicts.h"

#define REFRESH_MS        5000
#define MAX_SUBSCRIPTIONS 16 /* on one connection; an older one is read back */
#define MAX_BYTES         ((size_t) 1 << 20) /* of one */

typedef struct kf_subscription {
    kf_arena_t        arena;
    kf_str_t          group_id;
    kf_str_t          member_id;
    kf_str_t          regex;
    kf_string_array_t names;
    int64_t           matched_ms;
    LIST_ENTRY(kf_subscription) link;
} subscription_t;

static void
forget(subscription_t *subscription)
{
    if (subscription != NULL) {
        LIST_REMOVE(subscription, link);
        kf_arena_free(&subscription->arena);
    }
}

void
kf_subscriptions_free(kf_relay_t *relay)
{
    while (!LIST_EMPTY(&relay->subscriptions)) {
        forget(LIST_FIRST(&relay->subscriptions));
    }
}

static subscription_t *
find(kf_relay_t *relay, const kf_consumer_group_heartbeat_request_t *in)
{
    subscription_t *s;

    LIST_FOREACH (s, &relay->subscriptions, link) {
        if (kf_str_compare(s->group_id, in->group_id) == 0
            && kf_str_compare(s->member_id, in->member_id) == 0) {
            break;
        }
    }

    return s;
}

/* In place of the member's last.  False without memory. */
static bool
remember(kf_relay_t *relay, const kf_consumer_group_heartbeat_request_t *in)
{
    kf_arena_t      arena = {.limit = MAX_BYTES};
    subscription_t *s = kf_arena_alloc(&arena, 1, sizeof(*s)), *other;
    size_t          count = 0;

    if (s == NULL) {
        return false;
    }

    s->group_id = kf_arena_copy(&arena, in->group_id);
    s->member_id = kf_arena_copy(&arena, in->member_id);
    s->regex = kf_arena_copy(&arena, in->subscribed_topic_regex);
    s->names.items =
        kf_arena_alloc(&arena, in->subscribed_topic_names.count + 1, sizeof(kf_str_t));
    s->matched_ms = kf_now_ms();

    bool whole = s->group_id.data && s->member_id.data && s->names.items
                 && s->regex.len == in->subscribed_topic_regex.len;

    KF_EACH (name, in->subscribed_topic_names) {
        whole = whole && (*KF_PUSH(s->names) = kf_arena_copy(&arena, *name)).data;
    }

    if (!whole) {
        kf_arena_free(&arena);
        return false;
    }

    s->arena = arena;
    forget(find(relay, in));
    LIST_INSERT_HEAD(&relay->subscriptions, s, link);

    LIST_FOREACH (other, &relay->subscriptions, link) {
        if (++count > MAX_SUBSCRIPTIONS) {
            forget(other);
            break;
        }
    }

    return true;
}

/* The heartbeat with all of the member's subscription, in place of "unchanged". */
static kf_consumer_group_heartbeat_request_t
in_full(kf_relay_t *relay, const kf_request_t *req)
{
    kf_consumer_group_heartbeat_request_t in =
        *(kf_consumer_group_heartbeat_request_t *) req->in;
    const subscription_t *last = in.member_epoch > 0 ? find(relay, &in) : NULL;

    if (last != NULL && in.subscribed_topic_regex.data == NULL) {
        in.subscribed_topic_regex = last->regex;
    }

    if (last != NULL && in.subscribed_topic_names.is_null) {
        in.subscribed_topic_names = last->names;
    }

    return in;
}

static kf_str_t
disguise(kf_arena_t *arena, kf_str_t regex)
{
    char *text = kf_arena_reserve(arena, 2 * regex.len + 2);

    for (size_t i = 0; text && regex.data && i < regex.len; i++) {
        text[0] = '#';
        snprintf(text + 1 + 2 * i, 3, "%02x", (unsigned char) regex.data[i]);
    }

    return (kf_str_t){text, 2 * regex.len + 1};
}

static void
unmask(kf_str_t *regex)
{
    char *text = (char *) regex->data;

    if (regex->len % 2 == 0 || text[0] != '#') {
        return;
    }

    for (size_t i = 1; i < regex->len; i++) {
        if (text[i] == '\0' || strchr("0123456789abcdef", text[i]) == NULL) {
            return;
        }
    }

    regex->len /= 2;

    for (size_t i = 0; i < regex->len; i++) {
        text[i] = (char) strtol((char[]){text[2 * i + 1], text[2 * i + 2], 0}, NULL, 16);
    }
}

/* NULL, or what is wrong with the expression. */
static const char *
add_matches(kf_request_t *req, kf_matcher_t *regex, const kf_listing_t *topics,
            kf_string_array_t *names)
{
    KF_EACH (name, topics->names) {
        kf_match_t match = kf_regex_match(regex, *name);

        if (match == KF_MATCH_UNTRIED) {
            return KF_REGEX_TOO_SLOW;
        }

        if (match == KF_MATCH_YES
            && kf_may_quietly(req, KAFKA_DESCRIBE, KAFKA_TOPIC, *name)) {
            *KF_PUSH(*names) = *name;
        }
    }

    return NULL;
}

static void
refuse(kf_request_t *req, const char *problem)
{
    kf_consumer_group_heartbeat_response_t *out = req->out;

    out->error_code = KF_INVALID_REGULAR_EXPRESSION;
    out->error_message = kf_arena_copy(&req->arena, kf_str(problem));
    kf_request_reply(req);
}

static void
expand(kf_relay_t *relay, kf_request_t *req)
{
    kf_consumer_group_heartbeat_request_t asked = in_full(relay, req), sent = asked;
    const kf_listing_t                   *topics =
        kf_survey_all(relay, req->began_ms - (asked.member_epoch > 0 ? REFRESH_MS : 0));
    kf_string_array_t *names = &sent.subscribed_topic_names;
    kf_matcher_t       regex;

    if (topics == NULL) {
        kf_relay_later(relay, req, expand);
        return;
    }

    *names = (kf_string_array_t){
        .items = kf_arena_alloc(&req->arena, names->count + topics->names.count + 1,
                                sizeof(kf_str_t))};
    sent.subscribed_topic_regex = disguise(&req->arena, asked.subscribed_topic_regex);

    if (names->items == NULL || sent.subscribed_topic_regex.data == NULL) {
        kf_request_fail(req, KF_OVER_MEMORY);
        return;
    }

    KF_EACH (name, asked.subscribed_topic_names) {
        *KF_PUSH(*names) = *name;
    }

    const char *problem = kf_regex_open(&regex, asked.subscribed_topic_regex);

    if (problem == NULL) {
        problem = add_matches(req, &regex, topics, names);
        kf_regex_close(&regex);
    }

    if (!kf_verdicts_settled(req, &relay->resume)) {
        kf_relay_later(relay, req, expand);

    } else if (kf_verdicts_abandoned(req)) {
        kf_request_fail(req, NULL);

    } else if (problem != NULL) {
        refuse(req, problem);

    } else {
        kf_forward(relay, req, req->version, &sent, NULL);

        if (!remember(relay, &asked)) {
            kf_relay_end(relay, KF_CLOSED_REFUSED,
                         "a subscription with a regex may have 1 MiB of names at most");
        }
    }
}

static void
beat(kf_relay_t *relay, kf_request_t *req)
{
    const kf_consumer_group_heartbeat_request_t *asked = req->in;
    kf_consumer_group_heartbeat_request_t        in = in_full(relay, req);
    subscription_t                              *last = find(relay, asked);
    bool                                         changes =
        asked->subscribed_topic_regex.data || !asked->subscribed_topic_names.is_null;

    if (in.member_epoch < 0) {
        in.subscribed_topic_regex = KF_NULL_STR;
        kf_forward(relay, req, req->version, &in, NULL);
        forget(last);

    } else if (in.subscribed_topic_regex.len > 0
               && (changes || kf_now_ms() - last->matched_ms >= REFRESH_MS)) {
        expand(relay, req);

    } else if (!changes) {
        kf_relay_as_is(relay, req);

    } else {
        /* The matches of an earlier expression must go with it. */
        in.subscribed_topic_names.is_null &= in.subscribed_topic_regex.data == NULL;
        kf_forward(relay, req, req->version, &in, NULL);

        /* Names that are too many to keep are lost only if a regex follows without them.
         */
        if (!remember(relay, &in)) {
            forget(last);
        }
    }
}

/* Leaves the names that the member gave itself. */
static void
drop_matches(kf_str_t pattern, kf_string_array_t *names)
{
    kf_string_array_t all = *names;
    kf_matcher_t      regex;

    if (pattern.len == 0 || kf_regex_open(&regex, pattern) != NULL) {
        return;
    }

    names->count = 0;

    KF_EACH (name, all) {
        if (kf_regex_match(&regex, *name) == KF_MATCH_NO) {
            *KF_PUSH(*names) = *name;
        }
    }

    kf_regex_close(&regex);
}

static void
recall(kf_relay_t *relay, void *out)
{
    kf_consumer_group_heartbeat_request_t in =
        *(kf_consumer_group_heartbeat_request_t *) relay->held->in;

    KF_EACH (group, ((kf_consumer_group_describe_response_t *) out)->groups) {
        KF_EACH (member, group->members) {
            if (kf_str_compare(member->member_id, in.member_id) != 0) {
                continue;
            }

            unmask(&member->subscribed_topic_regex);
            drop_matches(member->subscribed_topic_regex, &member->subscribed_topic_names);
            in.subscribed_topic_regex = member->subscribed_topic_regex;
            in.subscribed_topic_names = member->subscribed_topic_names;

            if (remember(relay, &in)) {
                find(relay, &in)->matched_ms -= REFRESH_MS;
            }
        }
    }
}

void
kf_relay_heartbeat(kf_relay_t *relay, kf_request_t *req)
{
    kf_consumer_group_heartbeat_request_t *in = req->in;

    if (req->version > 0 && in->member_epoch > 0 && find(relay, in) == NULL
        && (in->subscribed_topic_regex.data == NULL
            || in->subscribed_topic_names.is_null)) {
        kf_relay_ask(relay, KF_API_ConsumerGroupDescribe, 0,
                     &(kf_consumer_group_describe_request_t){
                         .group_ids = {.items = &in->group_id, .count = 1}},
                     recall);
    }

    kf_relay_then(relay, req, beat);
}

static void
show_regexes(kf_relay_t *relay, kf_request_t *req)
{
    KF_EACH (group, ((kf_consumer_group_describe_response_t *) req->out)->groups) {
        KF_EACH (member, group->members) {
            unmask(&member->subscribed_topic_regex);
        }
    }

    kf_survey_reply(relay, req);
}

void
kf_relay_consumer_groups(kf_relay_t *relay, kf_request_t *req)
{
    kf_forward(relay, req, req->version, req->in, show_regexes);
}
