/* Which new topics and partitions are sound, by Kafka's checks, and where they go. */

#include <search.h>

#include "controller/decide_private.h"

/* At least what one takes in the zone's image, besides its name. */
#define TOPIC_BYTES 32

typedef struct {
    kf_ruling_t      *ruling;
    kf_placer_t       placer;
    kf_topic_config_t config; /* of the topic in hand */
    void             *names;  /* of the topics accepted so far, for tsearch() */
} planner_t;

static int
compare_names(const void *a, const void *b)
{
    return kf_topic_name_order(*(const kf_str_t *) a, *(const kf_str_t *) b);
}

static kf_verdict_t
check_name(planner_t *p, const kf_str_t *name)
{
    const char       *problem = kf_topic_name_problem(*name);
    const kf_topic_t *similar = kf_image_similar_topic(p->ruling->image, *name);

    if (kf_str_is(*name, KF_METADATA_TOPIC)) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "that name is reserved for the metadata log");
    }

    if (problem != NULL) {
        return kf_refusal(KF_INVALID_TOPIC_EXCEPTION, problem);
    }

    if (similar != NULL && kf_str_compare(similar->record->name, *name) == 0) {
        return (kf_verdict_t){KF_TOPIC_ALREADY_EXISTS,
                              .message = kf_arena_format(p->ruling->arena,
                                                         "topic \"%.*s\" already exists",
                                                         KF_STR_ARGS(*name))};
    }

    if (similar != NULL || tfind(name, &p->names, compare_names) != NULL) {
        return kf_refusal(KF_INVALID_TOPIC_EXCEPTION,
                          "another topic's name differs from it only in '.' against '_'");
    }

    return (kf_verdict_t){0};
}

static bool
new_partitions(planner_t *p, kf_topic_record_t *topic, int32_t count)
{
    topic->partitions.count = count;

    return KF_RULING_RESERVE(p->ruling, topic->partitions, count);
}

/* Makes a partition on the replicas that a client names, or says why not. */
static const char *
assign(planner_t *p, kf_int32_array_t replicas, int32_t factor,
       kf_partition_record_t *partition)
{
    const char *problem = kf_replicas_problem(p->ruling, replicas);
    bool        can_lead = false;

    if (problem != NULL || replicas.count != factor) {
        return problem ? problem : "every partition needs the same number of replicas";
    }

    KF_EACH (id, replicas) {
        kf_placer_claim(&p->placer, *id, id == replicas.items);
        can_lead |= kf_ruling_is_unfenced(p->ruling, *id);
    }

    if (!can_lead) {
        return "an assignment names no broker that is running";
    }

    *partition = kf_partition_on(p->ruling, replicas, &p->config);

    return NULL;
}

static kf_verdict_t
place_as_assigned(planner_t *p, const kf_creatable_topic_t *wanted,
                  kf_topic_record_t *topic)
{
    int32_t count = wanted->assignments.count;

    if (wanted->num_partitions != -1 || wanted->replication_factor != -1) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "with assignments, the number of partitions and "
                          "the replication factor must both be -1");
    }

    if (!new_partitions(p, topic, count)) {
        return kf_refusal(KF_UNKNOWN_SERVER_ERROR, "out of memory");
    }

    KF_EACH (assignment, wanted->assignments) {
        int32_t     index = assignment->partition_index;
        const char *problem =
            index < 0 || index >= count
                    || topic->partitions.items[index].replicas.count > 0
                ? "the assignments must name each partition once, counting from 0"
                : assign(p, assignment->broker_ids,
                         wanted->assignments.items->broker_ids.count,
                         &topic->partitions.items[index]);

        if (problem != NULL) {
            return kf_refusal(KF_INVALID_REPLICA_ASSIGNMENT, problem);
        }
    }

    return (kf_verdict_t){0};
}

static int32_t
partitions_asked(const kf_broker_config_t *config, const kf_creatable_topic_t *wanted)
{
    return wanted->assignments.count > 0  ? wanted->assignments.count
           : wanted->num_partitions == -1 ? config->num_partitions
                                          : wanted->num_partitions;
}

static int32_t
replicas_asked(const kf_broker_config_t *config, const kf_creatable_topic_t *wanted)
{
    return wanted->replication_factor == -1 ? config->default_replication_factor
                                            : wanted->replication_factor;
}

static kf_verdict_t
place_in_turn(planner_t *p, int32_t count, int32_t factor, kf_topic_record_t *topic)
{
    kf_node_record_array_t nodes = p->ruling->nodes;

    if (factor < 1) {
        return kf_refusal(
            KF_INVALID_REPLICATION_FACTOR,
            "the replication factor must be above 0, or -1 for the default");
    }

    if (count < 1) {
        return kf_refusal(
            KF_INVALID_PARTITIONS,
            "the number of partitions must be above 0, or -1 for the default");
    }

    if (factor > nodes.count) {
        return (kf_verdict_t){KF_INVALID_REPLICATION_FACTOR,
                              .message = kf_arena_format(
                                  p->ruling->arena,
                                  "a replication factor of %d needs that many brokers, "
                                  "and the cluster has %d",
                                  factor, nodes.count)};
    }

    if (factor > KF_MAX_REPLICAS) {
        return kf_refusal(KF_INVALID_REPLICATION_FACTOR, KF_TOO_MANY_REPLICAS);
    }

    if (!new_partitions(p, topic, count)) {
        return kf_refusal(KF_UNKNOWN_SERVER_ERROR, "out of memory");
    }

    KF_EACH (partition, topic->partitions) {
        kf_int32_array_t replicas = {.items = (int32_t[KF_MAX_REPLICAS]){0}};

        kf_placer_choose(&p->placer, &replicas, factor);

        if (replicas.count == 0) {
            return kf_refusal(KF_INVALID_REPLICATION_FACTOR, "every broker is fenced");
        }

        *partition = kf_partition_on(p->ruling, replicas, &p->config);
    }

    return (kf_verdict_t){0};
}

static kf_verdict_t
claim_room(planner_t *p, const kf_topic_record_t *topic)
{
    int64_t bytes = TOPIC_BYTES + (int64_t) topic->name.len;

    KF_EACH (partition, topic->partitions) {
        bytes += kf_partition_bytes(partition->replicas.count);
    }

    bytes += (int64_t) kf_settings_bytes(topic->configs);

    return kf_placer_grant(&p->placer, bytes);
}

static int32_t
factor_of(const kf_topic_record_t *topic)
{
    return topic->partitions.items->replicas.count
           - topic->partitions.items->removing.count;
}

static kf_verdict_t
accepted(const kf_topic_record_t *topic, kf_str_t warning)
{
    return (kf_verdict_t){KF_NONE, warning, topic->partitions.count,
                          (int16_t) factor_of(topic)};
}

static kf_verdict_t
plan_topic(planner_t *p, const kf_new_topic_t *new_topic, kf_topic_record_t *topic)
{
    const kf_broker_config_t   *config = p->ruling->situation->config;
    const kf_creatable_topic_t *wanted = &new_topic->wanted;
    kf_verdict_t                verdict = check_name(p, &wanted->name);
    char                        text[KF_CONFIG_MESSAGE_SIZE];

    if (verdict.error_code != KF_NONE) {
        return verdict;
    }

    kf_config_result_t checked =
        kf_topic_config_check(config, KF_OVERRIDES(wanted->configs), text);
    kf_str_t message = checked == KF_CONFIG_ACCEPTED
                           ? KF_NULL_STR
                           : kf_arena_copy(p->ruling->arena, kf_str(text));

    if (checked == KF_CONFIG_REFUSED) {
        return (kf_verdict_t){KF_INVALID_CONFIG, .message = message};
    }

    kf_topic_config_resolve(config, KF_OVERRIDES(wanted->configs), &p->config);
    kf_placer_begin(&p->placer, NULL);
    *topic = (kf_topic_record_t){wanted->name, new_topic->id, .configs = wanted->configs};
    verdict = wanted->assignments.count > 0
                  ? place_as_assigned(p, wanted, topic)
                  : place_in_turn(p, partitions_asked(config, wanted),
                                  replicas_asked(config, wanted), topic);
    verdict = verdict.error_code ? verdict : claim_room(p, topic);

    if (verdict.error_code != KF_NONE) {
        return verdict;
    }

    p->ruling->no_memory |= tsearch(&wanted->name, &p->names, compare_names) == NULL;

    return accepted(topic, message);
}

static void
keep(void *name)
{
    (void) name;
}

/* False if the command is refused as a whole, or without memory. */
static bool
start(planner_t *p, int64_t partitions, int32_t topics)
{
    kf_outcome_t *outcome = &p->ruling->decision->outcome;

    if (partitions > KF_MAX_PARTITIONS_PER_COMMAND) {
        outcome->error_code = KF_POLICY_VIOLATION;
        outcome->message = kf_arena_format(p->ruling->arena,
                                           "one request may create %d partitions at most",
                                           KF_MAX_PARTITIONS_PER_COMMAND);
        return false;
    }

    return KF_RULING_RESERVE(p->ruling, outcome->verdicts, topics)
           && kf_placer_start(&p->placer, p->ruling);
}

void
kf_decide_new_topics(kf_ruling_t *ruling, kf_new_topic_array_t new_topics)
{
    kf_topic_record_array_t *topics = &ruling->decision->change.topics;
    planner_t                p = {.ruling = ruling};
    int64_t                  asked = 0;

    KF_EACH (new_topic, new_topics) {
        asked += MAX(partitions_asked(ruling->situation->config, &new_topic->wanted), 1);
    }

    if (!start(&p, asked, new_topics.count)
        || !KF_RULING_RESERVE(ruling, *topics, new_topics.count)) {
        return;
    }

    KF_EACH (new_topic, new_topics) {
        const kf_topic_t *made = kf_image_topic_by_id(ruling->image, new_topic->id);
        kf_verdict_t     *verdict = KF_PUSH(ruling->decision->outcome.verdicts);

        if (made != NULL) {
            *verdict = accepted(made->record, KF_NULL_STR);
        } else {
            *verdict = plan_topic(&p, new_topic, &topics->items[topics->count]);
            topics->count += verdict->error_code == KF_NONE;
        }
    }

    tdestroy(p.names, keep);
    ruling->decision->changes = topics->count > 0;
}

static kf_verdict_t
place_as_listed(planner_t *p, kf_replica_list_array_t lists, int32_t count,
                int32_t factor, kf_topic_record_t *added)
{
    if (lists.count != count) {
        return kf_refusal(KF_INVALID_REPLICA_ASSIGNMENT,
                          "give one assignment for each new partition");
    }

    if (!new_partitions(p, added, count)) {
        return kf_refusal(KF_UNKNOWN_SERVER_ERROR, "out of memory");
    }

    for (int32_t i = 0; i < count; i++) {
        const char *problem =
            assign(p, lists.items[i].broker_ids, factor, &added->partitions.items[i]);

        if (problem != NULL) {
            return kf_refusal(KF_INVALID_REPLICA_ASSIGNMENT, problem);
        }
    }

    return (kf_verdict_t){0};
}

static kf_verdict_t
plan_growth(planner_t *p, const kf_growth_t *growth, kf_added_partitions_array_t *changes)
{
    const kf_topic_t *topic = kf_image_topic_by_id(p->ruling->image, growth->topic_id);
    const kf_growing_topic_t *wanted = &growth->wanted;
    kf_topic_record_t         added = {0};

    if (topic == NULL) {
        return kf_refusal(KF_UNKNOWN_TOPIC_OR_PARTITION, NULL);
    }

    int32_t count = topic->record->partitions.count;
    int32_t factor = factor_of(topic->record);

    if (wanted->count == count && growth->seen_count < count) {
        return (kf_verdict_t){0};
    }

    if (wanted->count <= count) {
        return (kf_verdict_t){
            KF_INVALID_PARTITIONS,
            .message = kf_arena_format(
                p->ruling->arena,
                "the topic has %d partitions, and can only be given more", count)};
    }

    if (kf_topic_is_internal(topic->record->name)) {
        return kf_refusal(KF_INVALID_REQUEST,
                          "an internal topic cannot grow, since its keys "
                          "would move to other partitions");
    }

    p->config = *topic->config;
    kf_placer_begin(&p->placer, topic);

    kf_verdict_t verdict = wanted->assignments.is_null
                               ? place_in_turn(p, wanted->count - count, factor, &added)
                               : place_as_listed(p, wanted->assignments,
                                                 wanted->count - count, factor, &added);

    verdict = verdict.error_code ? verdict : claim_room(p, &added);

    if (verdict.error_code == KF_NONE) {
        *KF_PUSH(*changes) =
            (kf_added_partitions_t){growth->topic_id, count, added.partitions};
    }

    return verdict;
}

void
kf_decide_growths(kf_ruling_t *ruling, kf_growth_array_t growths)
{
    kf_added_partitions_array_t *changes = &ruling->decision->change.added_partitions;
    planner_t                    p = {.ruling = ruling};
    int64_t                      asked = 0;

    /* Another node says what it has seen, and memory must not follow that. */
    KF_EACH (growth, growths) {
        const kf_topic_t *topic = kf_image_topic_by_id(ruling->image, growth->topic_id);
        int32_t           count = topic ? topic->record->partitions.count : INT32_MAX;

        asked += MAX((int64_t) growth->wanted.count - MIN(growth->seen_count, count), 0);
    }

    if (!start(&p, asked, growths.count)
        || !KF_RULING_RESERVE(ruling, *changes, growths.count)) {
        return;
    }

    KF_EACH (growth, growths) {
        *KF_PUSH(ruling->decision->outcome.verdicts) = plan_growth(&p, growth, changes);
    }

    ruling->decision->changes = changes->count > 0;
}
