#include <math.h>
#include <stdlib.h>

#include "broker/catalog.h"

#define MAX_OPS      16   /* for one entity */
#define WHOLE_ENOUGH 1e-6 /* as in Kafka */

typedef struct {
    kf_quota_t  quota; /* first, so that edits sort as quotas do */
    const char *problem;
} edit_t;

typedef KF_ARRAY_OF(edit_t) edit_array_t;

static void
answer_rest(kf_call_t *call, kf_error_t error, kf_str_t message)
{
    kf_alter_client_quotas_response_t *out = call->req->out;

    KF_REFUSE_REST(out->entries, error, message);
    kf_call_reply(call);
}

static void
answer(kf_call_t *call)
{
    const kf_outcome_t *outcome = kf_call_outcome(call);

    if (outcome != NULL) {
        answer_rest(call, outcome->error_code, outcome->message);
    }
}

static const char *
name_problem(int8_t part, kf_str_t name)
{
    return part == KF_ENTITY_NAMED && (name.len == 0 || !kf_is_catalog_text(name))
               ? "a user or client id must be 1 to 1024 bytes of UTF-8; "
                 "null is the default"
               : NULL;
}

/* Of a type that is repeated, the last name counts. */
static const char *
read_entity(kf_quota_t *quota, kf_entity_part_array_t entity)
{
    KF_EACH (each, entity) {
        int8_t part = each->entity_name.data ? KF_ENTITY_NAMED : KF_ENTITY_DEFAULT;

        if (kf_str_is(each->entity_type, KF_ENTITY_USER)) {
            quota->user_part = part;
            quota->user = each->entity_name;

        } else if (kf_str_is(each->entity_type, KF_ENTITY_CLIENT_ID)) {
            quota->client_part = part;
            quota->client_id = each->entity_name;

        } else if (kf_str_is(each->entity_type, KF_ENTITY_IP)) {
            return "this broker has no quotas by address; use nginx's limit_conn "
                   "directive";

        } else {
            return "an entity type is neither user nor client-id";
        }
    }

    if (entity.count == 0) {
        return "the entity is empty; give a user, a client-id or both";
    }

    return name_problem(quota->user_part, quota->user)
               ?: name_problem(quota->client_part, quota->client_id);
}

static const char *
read_op(kf_quota_t *quota, const kf_quota_op_t *op)
{
    const kf_quota_key_t *rate = kf_quota_keys;

    while (rate < kf_quota_keys + KF_QUOTA_KEY_COUNT && !kf_str_is(op->key, rate->key)) {
        rate++;
    }

    if (rate == kf_quota_keys + KF_QUOTA_KEY_COUNT) {
        return op->remove ? NULL
                          : "this broker's quotas are producer_byte_rate, "
                            "consumer_byte_rate and request_percentage; it has no "
                            "controller_mutation_rate and no other";
    }

    *kf_rate_of(quota, rate) = op->remove ? 0 : op->value;

    if (op->remove) {
        return NULL;
    }

    if (!isfinite(op->value) || op->value <= 0) {
        return "a quota must be a finite number above 0";
    }

    return rate->is_whole
                   && (op->value > (double) INT64_MAX
                       || fmod(op->value, 1) > WHOLE_ENOUGH)
               ? "a byte rate must be a whole number of 63 bits at most"
               : NULL;
}

static const char *
read_ops(kf_quota_t *quota, kf_quota_op_array_t ops)
{
    const char *problem = NULL;

    if (ops.count > MAX_OPS) {
        return "an entity may have 16 operations at most";
    }

    for (int32_t i = 0; i < ops.count && problem == NULL; i++) {
        for (int32_t earlier = 0; earlier < i; earlier++) {
            if (kf_str_compare(ops.items[earlier].key, ops.items[i].key) == 0) {
                return "the request names a quota of this entity more than once";
            }
        }

        problem = read_op(quota, &ops.items[i]);
    }

    return problem;
}

/* An entry with a bad entity is answered here, and the others become edits. */
static void
read_entry(const kf_quota_entry_t *entry, edit_array_t *edits,
           kf_altered_quota_array_t *results)
{
    kf_quota_t  quota = {.producer_byte_rate = KF_RATE_KEPT,
                         .consumer_byte_rate = KF_RATE_KEPT,
                         .request_percentage = KF_RATE_KEPT};
    const char *problem = read_entity(&quota, entry->entity);

    if (problem != NULL) {
        *KF_PUSH(*results) =
            (kf_altered_quota_t){KF_INVALID_REQUEST, kf_str(problem), entry->entity};
        return;
    }

    problem = read_ops(&quota, entry->ops);
    *KF_PUSH(*edits) = (edit_t){quota, problem};
}

/* Each entity gets one result.  False ends the call. */
static bool
add_edits(kf_call_t *call, edit_array_t edits, kf_command_t *command)
{
    kf_alter_client_quotas_response_t *out = call->req->out;

    qsort(edits.items, edits.count, sizeof(edit_t), kf_quota_order);

    for (int32_t i = 0; i < edits.count; i++) {
        edit_t *edit = &edits.items[i];

        if (i + 1 < edits.count && kf_quota_order(edit, edit + 1) == 0) {
            edit[1].problem = "the request names this entity more than once";
            continue;
        }

        kf_altered_quota_t *result = KF_PUSH(out->entries);

        if (!kf_quota_entity(call, &edit->quota, &result->entity)) {
            return false;
        }

        if (edit->problem == NULL) {
            *KF_PUSH(command->quota_edits) = edit->quota;
        } else {
            result->error_code = KF_INVALID_REQUEST;
            result->error_message = kf_str(edit->problem);
        }
    }

    return true;
}

void
kf_alter_client_quotas(kf_call_t *call, const kf_alter_client_quotas_request_t *in,
                       kf_alter_client_quotas_response_t *out)
{
    int32_t      count = in->entries.count;
    kf_command_t command = {.validate_only = in->validate_only};
    edit_array_t edits = {0};

    if (!KF_RESERVE(call, out->entries, kf_altered_quota, count)) {
        return;
    }

    if (count > KF_MAX_CATALOG_EDITS) {
        KF_EACH (entry, in->entries) {
            KF_PUSH(out->entries)->entity = entry->entity;
        }

        answer_rest(call, KF_POLICY_VIOLATION, kf_str(KF_TOO_MANY_EDITS));
        return;
    }

    if ((edits.items = kf_call_alloc(call, count, sizeof(edit_t))) == NULL
        || !KF_RESERVE(call, command.quota_edits, kf_quota, count)) {
        return;
    }

    KF_EACH (entry, in->entries) {
        read_entry(entry, &edits, &out->entries);
    }

    if (add_edits(call, edits, &command)) {
        kf_call_command(call, &command, KF_CATALOG_TIMEOUT_MS, answer);
    }
}
