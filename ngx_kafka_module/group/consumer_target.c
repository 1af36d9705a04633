/* Works out from the subscriptions and the topics what each member should have. */

#include <xxhash.h>

#include "group/assign.h"
#include "group/consumer.h"
#include "group/consumer_regex.h"

#define LOOKUP_STEPS 8 /* about the cost of finding a topic, in steps of a regex */

typedef struct {
    const char *name;
    int32_t     bit; /* in the configuration */
    void (*assign)(kf_coordinator_t *c, kf_assign_task_t *task);
} assignor_t;

static const assignor_t assignors[] = {
    {"uniform", KF_ASSIGNORS_UNIFORM, kf_assign_uniform},
    {"range", KF_ASSIGNORS_RANGE, kf_assign_range}};

typedef struct {
    kf_entry_t               entry; /* by id, which is also the order of claims */
    const kf_topic_record_t *record;
    int32_t                  index;
    int32_t                  last_subscription;
} topic_t;

typedef struct {
    kf_entry_t entry; /* by digest */
    int32_t    index;
    KF_ARRAY_OF(topic_t *) topics;
} subscription_t;

/* The group's distinct subscriptions, and those of their topics that exist. */
typedef struct {
    kf_map_t subscriptions;
    kf_map_t topics;
    size_t   partitions;
    uint64_t hash;
} survey_t;

static const assignor_t *
offered_assignor(const kf_coordinator_t *c, kf_str_t name)
{
    for (size_t i = 0; i < KF_COUNT(assignors); i++) {
        if (kf_str_is(name, assignors[i].name)
            && (c->config->group_consumer_assignors & assignors[i].bit)) {
            return &assignors[i];
        }
    }

    return NULL;
}

bool
kf_assignor_is_offered(const kf_coordinator_t *c, kf_str_t name)
{
    return offered_assignor(c, name) != NULL;
}

/* The members' most common choice.  The configuration's first one wins a tie. */
static const assignor_t *
elect_assignor(const kf_coordinator_t *c, const kf_consumer_group_t *g)
{
    size_t votes[KF_COUNT(assignors)] = {0};
    size_t best = c->config->group_consumer_assignors & KF_ASSIGNORS_RANGE_FIRST ? 1 : 0;

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        const assignor_t *choice = offered_assignor(c, member->details->server_assignor);

        if (choice != NULL) {
            votes[choice - assignors]++;
        }
    }

    for (size_t i = 0; i < KF_COUNT(assignors); i++) {
        best = votes[i] > votes[best] ? i : best;
    }

    return &assignors[best];
}

const char *
kf_consumer_assignor(const kf_coordinator_t *c, const kf_consumer_group_t *g)
{
    return elect_assignor(c, g)->name;
}

/* NULL if it has none, or has its own list of topics. */
static kf_regex_t *
shared_regex(const kf_consumer_group_t *g, const kf_consumer_details_t *details)
{
    return details->is_guarded
               ? NULL
               : kf_map_find(&g->regexes, details->subscribed_topic_regex);
}

kf_string_array_t
kf_consumer_matches(const kf_consumer_group_t *g, const kf_consumer_t *member)
{
    kf_regex_t *regex = shared_regex(g, member->details);

    return regex ? regex->matches->topics : member->details->permitted_topics;
}

bool
kf_consumer_subscribes(const kf_consumer_group_t *g, const kf_consumer_t *member,
                       kf_str_t topic)
{
    return kf_names_have(member->details->subscribed_topic_names, topic)
           || kf_names_have(kf_consumer_matches(g, member), topic);
}

static kf_str_t
id_key(const kf_uuid_t *id)
{
    return (kf_str_t){(const char *) id->bytes, sizeof(id->bytes)};
}

static kf_str_t
digest_key(const kf_consumer_t *member)
{
    return (kf_str_t){(const char *) &member->digest, sizeof(member->digest)};
}

static void
survey_names(kf_coordinator_t *c, survey_t *survey, subscription_t *subscription,
             kf_string_array_t names)
{
    c->steps += (size_t) names.count * LOOKUP_STEPS;

    KF_EACH (name, names) {
        const kf_topic_t *known = kf_image_topic(c->image, *name);

        if (known == NULL) {
            continue;
        }

        topic_t *topic = kf_map_find(&survey->topics, id_key(&known->record->id));

        if (topic == NULL) {
            topic = kf_scratch(c, 1, sizeof(*topic));
            *topic = (topic_t){.entry.key = id_key(&known->record->id),
                               .record = known->record,
                               .last_subscription = -1};
            kf_map_add(&survey->topics, &topic->entry);
        }

        if (topic->last_subscription != subscription->index) {
            topic->last_subscription = subscription->index;
            *KF_PUSH(subscription->topics) = topic;
        }
    }
}

static void
survey_member(kf_coordinator_t *c, survey_t *survey, const kf_consumer_group_t *g,
              const kf_consumer_t *member)
{
    kf_string_array_t names = member->details->subscribed_topic_names;
    kf_string_array_t matches = kf_consumer_matches(g, member);
    subscription_t   *subscription = kf_scratch(c, 1, sizeof(*subscription));

    subscription->entry.key = digest_key(member);
    subscription->index = (int32_t) survey->subscriptions.count;
    subscription->topics.items =
        kf_scratch(c, (size_t) names.count + matches.count, sizeof(topic_t *));
    kf_map_add(&survey->subscriptions, &subscription->entry);

    survey_names(c, survey, subscription, names);
    survey_names(c, survey, subscription, matches);
}

/* The hash has no member's id in it: one that takes another's place changes nothing. */
static survey_t
take_survey(kf_coordinator_t *c, const kf_consumer_group_t *g, const char *assignor)
{
    survey_t survey = {.hash = XXH3_64bits(assignor, strlen(assignor))};
    int32_t  index = 0;

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        if (kf_map_find(&survey.subscriptions, digest_key(member)) == NULL) {
            survey_member(c, &survey, g, member);
        }

        survey.hash += member->digest;
        c->steps += LOOKUP_STEPS;
    }

    KF_MAP_EACH (kf_regex_t, regex, &g->regexes) {
        KF_EACH (name, regex->matches->topics) {
            survey.hash = XXH3_64bits_withSeed(name->data, name->len, survey.hash);
        }

        survey.hash++;
    }

    KF_MAP_EACH (topic_t, topic, &survey.topics) {
        topic->index = index++;
        survey.partitions += topic->record->partitions.count;
        survey.hash = XXH3_64bits_withSeed(topic->entry.key.data, topic->entry.key.len,
                                           survey.hash + topic->record->partitions.count);
    }

    return survey;
}

/* Static members first, so that a restart under a new id keeps each one's place. */
static kf_consumer_t **
line_up(kf_coordinator_t *c, const kf_consumer_group_t *g)
{
    kf_consumer_t **members = kf_scratch(c, g->members.count, sizeof(kf_consumer_t *));
    size_t          count = 0;

    KF_MAP_EACH (kf_entry_t, instance, &g->instances) {
        members[count++] = KF_OWNER(instance, kf_consumer_t, instance);
    }

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        if (member->instance.key.data == NULL) {
            members[count++] = member;
        }
    }

    return members;
}

static kf_assign_task_t
new_task(kf_coordinator_t *c, const survey_t *survey, size_t member_count)
{
    kf_assign_task_t task = {
        .topic_count = (int32_t) survey->topics.count,
        .starts = kf_scratch(c, survey->topics.count + 1, sizeof(int32_t)),
        .subscriptions.items =
            kf_scratch(c, survey->subscriptions.count, sizeof(kf_int32_array_t)),
        .subscriptions.count = (int32_t) survey->subscriptions.count,
        .members.items = kf_scratch(c, member_count, sizeof(int32_t))};

    KF_MAP_EACH (topic_t, topic, &survey->topics) {
        task.starts[topic->index + 1] =
            task.starts[topic->index] + topic->record->partitions.count;
    }

    KF_MAP_EACH (subscription_t, subscription, &survey->subscriptions) {
        kf_int32_array_t *list = &task.subscriptions.items[subscription->index];

        list->items = kf_scratch(c, subscription->topics.count, sizeof(int32_t));

        KF_EACH (topic, subscription->topics) {
            *KF_PUSH(*list) = (*topic)->index;
        }
    }

    task.owners = kf_scratch(c, task.starts[task.topic_count], sizeof(int32_t));

    for (int32_t i = 0; i < task.starts[task.topic_count]; i++) {
        task.owners[i] = KF_NOBODY;
    }

    c->steps += (size_t) task.starts[task.topic_count] * LOOKUP_STEPS;

    return task;
}

static void
add_member(kf_assign_task_t *task, const survey_t *survey, const kf_consumer_t *member)
{
    subscription_t *subscription =
        kf_map_find(&survey->subscriptions, digest_key(member));

    KF_EACH (claim, member->target) {
        topic_t *topic = kf_map_find(&survey->topics, id_key(&claim->topic_id));

        if (topic != NULL && claim->partition >= 0
            && claim->partition < topic->record->partitions.count) {
            task->owners[task->starts[topic->index] + claim->partition] =
                task->members.count;
        }
    }

    *KF_PUSH(task->members) = subscription->index;
}

/* Leaves out all but `most` partitions, and first those that had no owner. */
static void
run_assignor(kf_coordinator_t *c, const assignor_t *assignor, kf_assign_task_t *task,
             size_t most)
{
    size_t count = task->starts[task->topic_count];
    size_t excess = count - MIN(count, most);
    bool  *is_left_out = excess > 0 ? kf_scratch(c, count, sizeof(bool)) : NULL;

    for (size_t i = count; excess > 0 && i-- > 0;) {
        is_left_out[i] = task->owners[i] == KF_NOBODY;
        excess -= is_left_out[i];
    }

    assignor->assign(c, task);

    for (size_t i = 0; is_left_out != NULL && i < count; i++) {
        task->owners[i] = is_left_out[i] ? KF_NOBODY : task->owners[i];
    }
}

/* Each member's partitions. */
static kf_claims_t *
collect(kf_coordinator_t *c, const survey_t *survey, const kf_assign_task_t *task)
{
    kf_claims_t *targets = kf_scratch(c, task->members.count, sizeof(*targets));

    for (int32_t i = 0; i < task->starts[task->topic_count]; i++) {
        if (task->owners[i] != KF_NOBODY) {
            targets[task->owners[i]].count++;
        }
    }

    for (int32_t i = 0; i < task->members.count; i++) {
        targets[i] = kf_claims_new(c, targets[i].count);
    }

    KF_MAP_EACH (topic_t, topic, &survey->topics) {
        const int32_t *owners = task->owners + task->starts[topic->index];

        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            if (owners[i] != KF_NOBODY) {
                *KF_PUSH(targets[owners[i]]) = (kf_claim_t){topic->record->id, i, 0};
            }
        }
    }

    return targets;
}

static void
assign(kf_coordinator_t *c, kf_group_t *group, const survey_t *survey,
       const assignor_t *assignor)
{
    size_t           count = group->consumer->members.count;
    kf_consumer_t  **members = line_up(c, group->consumer);
    kf_assign_task_t task = new_task(c, survey, count);

    for (size_t i = 0; i < count; i++) {
        add_member(&task, survey, members[i]);
    }

    run_assignor(c, assignor, &task, group->consumer->granted);

    const kf_claims_t *targets = collect(c, survey, &task);

    for (size_t i = 0; i < count; i++) {
        if (!members[i]->has_target || !kf_claims_equal(members[i]->target, targets[i])) {
            kf_commit_target(c, group, members[i]->entry.key, targets[i]);
        }
    }

    kf_commit_target_epoch(c, group);
}

static void
refresh_regex(kf_coordinator_t *c, kf_group_t *group, kf_regex_t *regex)
{
    kf_string_array_t topics =
        kf_regex_refresh(c, regex->entry.key, regex->matches->topics);

    regex->is_stale = false;

    if (!kf_names_equal(topics, regex->matches->topics)) {
        kf_commit_regex(c, group, regex->entry.key, &topics);
    }
}

/* Drops those that nobody uses.  Gives whether all the others are up to date. */
static bool
refresh_regexes(kf_coordinator_t *c, kf_group_t *group)
{
    kf_consumer_group_t *g = group->consumer;
    bool                 is_done = true;

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        kf_regex_t *regex = shared_regex(g, member->details);

        if (regex != NULL) {
            regex->is_used = true;
        }
    }

    KF_MAP_EACH (kf_regex_t, regex, &g->regexes) {
        if (!regex->is_used) {
            kf_commit_regex(c, group, regex->entry.key, NULL);
            continue;
        }

        if (regex->is_stale && c->steps < KF_MAX_EVENT_STEPS
            && !kf_state_is_full(c, KF_FOR_WORK)) {
            refresh_regex(c, group, regex);
        }

        regex->is_used = false;
        is_done &= !regex->is_stale;
    }

    return is_done;
}

void
kf_consumer_create(kf_coordinator_t *c, kf_group_t *group)
{
    const kf_consumer_group_t empty = {0};

    kf_commit_epoch(c, group, KF_FIRST_EPOCH,
                    take_survey(c, &empty, kf_consumer_assignor(c, &empty)).hash);
    kf_commit_target_epoch(c, group);
}

/* How many of the partitions that it wants the group may have. */
static size_t
grant(kf_coordinator_t *c, const kf_consumer_group_t *g, size_t wanted)
{
    size_t targeted = 0;

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        targeted += member->target.count;
    }

    size_t had = MAX(g->granted, targeted);

    return wanted > had && kf_state_is_full(c, KF_FOR_WORK) ? had : wanted;
}

void
kf_consumer_retarget(kf_coordinator_t *c, kf_group_t *group, bool force)
{
    kf_consumer_group_t *g = group->consumer;
    kf_holder_t          holder = c->holder;

    /* A new topic makes groups grow with no request of theirs. */
    kf_state_act_for(c, g);
    g->is_stale = !refresh_regexes(c, group);

    const assignor_t *assignor = elect_assignor(c, g);
    survey_t          survey = take_survey(c, g, assignor->name);

    g->granted = grant(c, g, survey.partitions);
    g->is_stale |= g->granted < survey.partitions;
    survey.hash += survey.partitions - g->granted;

    if (force || survey.hash != g->hash) {
        kf_commit_epoch(c, group, g->epoch + 1, survey.hash);
    }

    if (g->target_epoch != g->epoch) {
        assign(c, group, &survey, assignor);
    }

    /* Without room, its members' heartbeats and timers look again. */
    if (g->is_stale && kf_state_has_room(c, KF_FOR_WORK)) {
        kf_group_wake_at(c, group, c->now_ms + KF_CATCH_UP_MS);
    }

    c->holder = holder;
}
