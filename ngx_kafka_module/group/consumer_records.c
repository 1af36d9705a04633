/*
 * Compaction may drop any record that a later one replaces, so each applies by itself:
 * a member or a group exists for as long as one of its records does.
 */

#include <xxhash.h>

#include "group/consumer.h"

#include "protocol/schema_tables.h"
#include "group/consumer_records.def"
#include "protocol/schema_end.h"

/* The group that a record is for.  NULL for a tombstone that has nothing to remove. */
static kf_group_t *
open_group(kf_coordinator_t *c, kf_str_t id, const void *value)
{
    kf_group_t *group = value ? kf_group_get(c, id) : kf_group_find(c, id);

    if (group != NULL && group->consumer != NULL) {
        return group;
    }

    if (group == NULL || value == NULL) {
        return NULL;
    }

    group->ops->release(c, group, KF_REBALANCE_IN_PROGRESS);
    group->consumer = kf_state_alloc(c, 1, sizeof(*group->consumer));
    group->consumer->epoch = group->consumer->target_epoch = KF_FIRST_EPOCH;
    group->ops = &kf_consumer_ops;

    return group;
}

static void
close_group(kf_coordinator_t *c, kf_group_t *group)
{
    const kf_consumer_group_t *g = group->consumer;

    if (!g->has_epoch && !g->has_target_epoch
        && g->members.count + g->regexes.count == 0) {
        kf_consumer_release(c, group, KF_NONE);
    }
}

/* Finds an entry, or for a record that is no tombstone adds it. */
static void *
open_entry(kf_coordinator_t *c, const kf_group_t *group, kf_map_t *map, kf_str_t key,
           const void *value, size_t size)
{
    kf_entry_t *entry = kf_map_find(map, key);

    if (entry == NULL && value != NULL) {
        entry = kf_state_alloc(c, 1, size);
        kf_state_charge(c, entry, group->entry.key.len + key.len);
        entry->key = kf_state_copy(c, key);
        kf_map_add(map, entry);
    }

    return entry;
}

static void
free_entry(kf_coordinator_t *c, kf_map_t *map, kf_entry_t *entry)
{
    kf_map_remove(map, entry);
    kf_state_free(c, entry->key.data);
    kf_state_free(c, entry);
}

static void
free_member(kf_coordinator_t *c, kf_consumer_group_t *g, kf_consumer_t *member)
{
    kf_state_free(c, member->details);
    kf_state_free(c, member->target.items);
    kf_state_free(c, member->progress.assigned.items);
    kf_state_free(c, member->progress.revoking.items);
    kf_state_free(c, member->reserve);
    free_entry(c, &g->members, &member->entry);
}

static void
free_regex(kf_coordinator_t *c, kf_consumer_group_t *g, kf_regex_t *regex)
{
    kf_state_free(c, regex->matches);
    free_entry(c, &g->regexes, &regex->entry);
}

void
kf_consumer_release(kf_coordinator_t *c, kf_group_t *group, kf_error_t error)
{
    kf_consumer_group_t *g = group->consumer;

    (void) error; /* it parks no request */

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        free_member(c, g, member);
    }

    KF_MAP_EACH (kf_regex_t, regex, &g->regexes) {
        free_regex(c, g, regex);
    }

    kf_state_free(c, g);
    group->consumer = NULL;
    group->ops = &kf_classic_ops;
}

/* A member moves to its target by heartbeats, which are never refused. */
static void
reserve_for_target(kf_coordinator_t *c, kf_consumer_t *member)
{
    int32_t lacking = member->target.count - member->progress.assigned.count;

    kf_state_free(c, member->reserve);
    member->reserve = lacking > 0 ? kf_state_alloc(c, 0, 0) : NULL;

    if (lacking > 0) {
        kf_state_charge(c, member->reserve, lacking * sizeof(kf_claim_t));
    }
}

typedef void member_setter_t(kf_coordinator_t *c, kf_consumer_group_t *g,
                             kf_consumer_t *member, const void *value);

static void
apply_to_member(kf_coordinator_t *c, const kf_consumer_key_t *key, const void *value,
                member_setter_t *set)
{
    kf_group_t *group = open_group(c, key->group, value);

    if (group == NULL) {
        return;
    }

    kf_consumer_group_t *g = group->consumer;
    kf_consumer_t       *member =
        open_entry(c, group, &g->members, key->name, value, sizeof(*member));

    if (member == NULL) {
        return;
    }

    set(c, g, member, value);
    reserve_for_target(c, member);

    if (member->details == NULL && !member->has_target && !member->has_progress) {
        free_member(c, g, member);
        close_group(c, group);
    }
}

static void
unlist_instance(kf_consumer_group_t *g, kf_entry_t *instance)
{
    if (instance != NULL && instance->key.data != NULL) {
        kf_map_remove(&g->instances, instance);
        instance->key = KF_NULL_STR;
    }
}

uint64_t
kf_subscription_digest(const kf_consumer_details_t *details)
{
    kf_str_t regex = details->subscribed_topic_regex;
    uint64_t digest = regex.len ? XXH3_64bits_withSeed(regex.data, regex.len, 1) : 0;

    /* With its own seed, so that these do not pass for the first of the names. */
    KF_EACH (name, details->permitted_topics) {
        digest = XXH3_64bits_withSeed(name->data, name->len, digest + 1);
    }

    digest += details->is_guarded;

    KF_EACH (name, details->subscribed_topic_names) {
        digest = XXH3_64bits_withSeed(name->data, name->len, digest);
    }

    return digest;
}

static void
set_details(kf_coordinator_t *c, kf_consumer_group_t *g, kf_consumer_t *member,
            const void *value)
{
    kf_consumer_details_t *details =
        value ? kf_state_clone(c, &kf_consumer_details_schema, value) : NULL;

    unlist_instance(g, &member->instance);
    kf_state_free(c, member->details);
    member->details = details;

    if (details == NULL) {
        return;
    }

    member->digest = kf_subscription_digest(details);

    if (details->instance_id.data != NULL) {
        unlist_instance(g, kf_map_find(&g->instances, details->instance_id));
        member->instance.key = details->instance_id;
        kf_map_add(&g->instances, &member->instance);
    }
}

static void
set_claims(kf_coordinator_t *c, kf_claims_t *owned, kf_claimed_topic_array_t topics)
{
    kf_claims_t set = kf_claims_from_record(c, topics);

    kf_state_free(c, owned->items);
    *owned = (kf_claims_t){.count = set.count};

    if (set.count > 0) {
        owned->items = kf_state_alloc(c, set.count, sizeof(*set.items));
        memcpy(owned->items, set.items, set.count * sizeof(*set.items));
    }
}

static void
set_target(kf_coordinator_t *c, kf_consumer_group_t *g, kf_consumer_t *member,
           const void *value)
{
    const kf_target_value_t *target = value ? value : &(kf_target_value_t){0};

    (void) g;
    member->has_target = value != NULL;
    set_claims(c, &member->target, target->topic_partitions);
}

static void
set_progress(kf_coordinator_t *c, kf_consumer_group_t *g, kf_consumer_t *member,
             const void *value)
{
    const kf_progress_value_t *progress = value ? value : &(kf_progress_value_t){0};

    (void) g;
    member->has_progress = value != NULL;
    member->progress.epoch = progress->member_epoch;
    member->progress.previous_epoch = progress->previous_member_epoch;
    member->progress.state = (uint8_t) progress->state;
    set_claims(c, &member->progress.assigned, progress->assigned_partitions);
    set_claims(c, &member->progress.revoking, progress->partitions_pending_revocation);
}

static void
apply_details(kf_coordinator_t *c, const void *key, const void *value)
{
    apply_to_member(c, key, value, set_details);
}

static void
apply_target(kf_coordinator_t *c, const void *key, const void *value)
{
    apply_to_member(c, key, value, set_target);
}

static void
apply_progress(kf_coordinator_t *c, const void *key, const void *value)
{
    apply_to_member(c, key, value, set_progress);
}

static void
apply_epoch(kf_coordinator_t *c, const void *key, const void *value)
{
    const kf_consumer_epoch_value_t *in = value;
    kf_group_t *group = open_group(c, ((const kf_group_key_t *) key)->group, value);

    if (group != NULL) {
        group->consumer->has_epoch = in != NULL;
        group->consumer->epoch = in ? in->epoch : KF_FIRST_EPOCH;
        group->consumer->hash = in ? in->metadata_hash : 0;
        close_group(c, group);
    }
}

static void
apply_target_epoch(kf_coordinator_t *c, const void *key, const void *value)
{
    const kf_target_epoch_value_t *in = value;
    kf_group_t *group = open_group(c, ((const kf_group_key_t *) key)->group, value);

    if (group != NULL) {
        group->consumer->has_target_epoch = in != NULL;
        group->consumer->target_epoch = in ? in->assignment_epoch : KF_FIRST_EPOCH;
        close_group(c, group);
    }
}

static void
apply_regex(kf_coordinator_t *c, const void *key, const void *value)
{
    const kf_consumer_key_t *in = key;
    kf_group_t              *group = open_group(c, in->group, value);

    if (group == NULL) {
        return;
    }

    kf_consumer_group_t *g = group->consumer;
    kf_regex_t          *regex =
        open_entry(c, group, &g->regexes, in->name, value, sizeof(*regex));

    if (value != NULL) {
        kf_regex_value_t *matches = kf_state_clone(c, &kf_regex_value_schema, value);

        kf_state_free(c, regex->matches);
        regex->matches = matches;

    } else if (regex != NULL) {
        free_regex(c, g, regex);
        close_group(c, group);
    }
}

#define KIND(number, key_type, value_type, function)                                     \
    {                                                                                    \
        .type = (number), .key = &key_type##_schema, .value = &value_type##_schema,      \
        .apply = (function)                                                              \
    }

static const kf_record_kind_t epoch_record =
    KIND(3, kf_group_key, kf_consumer_epoch_value, apply_epoch);
static const kf_record_kind_t details_record =
    KIND(5, kf_consumer_key, kf_consumer_details, apply_details);
static const kf_record_kind_t target_epoch_record =
    KIND(6, kf_group_key, kf_target_epoch_value, apply_target_epoch);
static const kf_record_kind_t target_record =
    KIND(7, kf_consumer_key, kf_target_value, apply_target);
static const kf_record_kind_t progress_record =
    KIND(8, kf_consumer_key, kf_progress_value, apply_progress);
static const kf_record_kind_t regex_record =
    KIND(16, kf_consumer_key, kf_regex_value, apply_regex);

const kf_record_kind_t *const kf_consumer_records[] = {&epoch_record,
                                                       &details_record,
                                                       &target_epoch_record,
                                                       &target_record,
                                                       &progress_record,
                                                       &regex_record,
                                                       NULL};

static void
commit(kf_coordinator_t *c, const kf_record_kind_t *kind, const kf_group_t *group,
       kf_str_t name, const void *value)
{
    kf_record_commit(c, kind, &(kf_consumer_key_t){group->entry.key, name}, value);
}

void
kf_commit_epoch(kf_coordinator_t *c, kf_group_t *group, int32_t epoch, uint64_t hash)
{
    kf_record_commit(c, &epoch_record, &(kf_group_key_t){group->entry.key},
                     &(kf_consumer_epoch_value_t){epoch, (int64_t) hash});
}

void
kf_commit_target_epoch(kf_coordinator_t *c, kf_group_t *group)
{
    kf_record_commit(c, &target_epoch_record, &(kf_group_key_t){group->entry.key},
                     &(kf_target_epoch_value_t){group->consumer->epoch, c->wall_ms});
}

void
kf_commit_details(kf_coordinator_t *c, kf_group_t *group, kf_str_t member_id,
                  const kf_consumer_details_t *details)
{
    commit(c, &details_record, group, member_id, details);
}

void
kf_commit_target(kf_coordinator_t *c, kf_group_t *group, kf_str_t member_id,
                 kf_claims_t target)
{
    commit(c, &target_record, group, member_id,
           &(kf_target_value_t){kf_claims_to_record(c, target, false)});
}

void
kf_commit_progress(kf_coordinator_t *c, kf_group_t *group, kf_str_t member_id,
                   const kf_progress_t *progress)
{
    kf_progress_value_t value = {.member_epoch = progress->epoch,
                                 .previous_member_epoch = progress->previous_epoch,
                                 .state = (int8_t) progress->state,
                                 .assigned_partitions =
                                     kf_claims_to_record(c, progress->assigned, true),
                                 .partitions_pending_revocation =
                                     kf_claims_to_record(c, progress->revoking, true)};

    commit(c, &progress_record, group, member_id, &value);
}

void
kf_commit_regex(kf_coordinator_t *c, kf_group_t *group, kf_str_t pattern,
                const kf_string_array_t *topics)
{
    commit(c, &regex_record, group, pattern,
           topics ? &(kf_regex_value_t){*topics, c->image->index, c->wall_ms} : NULL);
}

void
kf_commit_removal(kf_coordinator_t *c, kf_group_t *group, kf_consumer_t *member)
{
    kf_str_t id = kf_name_copy(c, member->entry.key);

    commit(c, &progress_record, group, id, NULL);
    commit(c, &target_record, group, id, NULL);
    commit(c, &details_record, group, id, NULL);
}

void
kf_consumer_erase(kf_coordinator_t *c, kf_group_t *group)
{
    kf_consumer_group_t *g = group->consumer;
    kf_group_key_t       key = {group->entry.key};

    KF_MAP_EACH (kf_consumer_t, member, &g->members) {
        kf_commit_removal(c, group, member);
    }

    /* A log that has lost its start may have had nothing else of the group. */
    if (group->consumer == NULL) {
        return;
    }

    KF_MAP_EACH (kf_regex_t, regex, &g->regexes) {
        kf_commit_regex(c, group, regex->entry.key, NULL);
    }

    kf_record_commit(c, &target_epoch_record, &key, NULL);
    kf_record_commit(c, &epoch_record, &key, NULL);
}
