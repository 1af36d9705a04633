/* Which new topics and partitions are sound, by Kafka's checks, and where they go. */

#include "controller/decide.h"

#include <search.h>

/* At least what these take in the zone's image, besides their texts and replicas. */
#define TOPIC_BYTES     32
#define CONFIG_BYTES    8
#define PARTITION_BYTES 28

typedef struct {
    const kf_situation_t *situation;
    kf_arena_t           *arena;
    size_t                partition_count;
    size_t                image_bytes;
    void                 *names; /* of the topics accepted so far, for tsearch() */
    bool                  no_memory;
} planner_t;

static kf_verdict_t
refuse(kf_error_t error, const char *message)
{
    return (kf_verdict_t){.error_code = error, .message = kf_str(message)};
}

static int
compare_names(const void *a, const void *b)
{
    return kf_topic_name_order(*(const kf_str_t *) a, *(const kf_str_t *) b);
}

static kf_verdict_t
check_name(planner_t *p, const kf_str_t *name)
{
    const char       *problem = kf_topic_name_problem(*name);
    const kf_topic_t *similar = kf_image_similar_topic(p->situation->image, *name);

    if (kf_str_is(*name, "__cluster_metadata")) {
        return refuse(KF_INVALID_REQUEST, "that name is reserved for the metadata log");
    }

    if (problem != NULL) {
        return refuse(KF_INVALID_TOPIC_EXCEPTION, problem);
    }

    if (similar != NULL && kf_str_compare(similar->record->name, *name) == 0) {
        return (kf_verdict_t){KF_TOPIC_ALREADY_EXISTS,
                              .message = kf_arena_format(p->arena,
                                                         "topic \"%.*s\" already exists",
                                                         KF_STR_ARGS(*name))};
    }

    if (similar != NULL || tfind(name, &p->names, compare_names) != NULL) {
        return refuse(KF_INVALID_TOPIC_EXCEPTION,
                      "another topic's name differs from it only in '.' against '_'");
    }

    return (kf_verdict_t){0};
}

static const char *
replicas_problem(const kf_image_t *image, kf_int32_array_t replicas, int32_t expected)
{
    if (replicas.count == 0 || replicas.count != expected) {
        return "every partition needs the same number of replicas, and at least one";
    }

    for (int32_t i = 0; i < replicas.count; i++) {
        if (kf_image_node(image, replicas.items[i]) == NULL) {
            return "an assignment names a broker that is not in the cluster";
        }

        for (int32_t earlier = 0; earlier < i; earlier++) {
            if (replicas.items[earlier] == replicas.items[i]) {
                return "an assignment names a broker twice";
            }
        }
    }

    return NULL;
}

static kf_partition_record_t *
new_partitions(planner_t *p, kf_topic_record_t *topic, int32_t count)
{
    topic->partitions.count = count;
    topic->partitions.items =
        kf_arena_alloc(p->arena, count, sizeof(kf_partition_record_t));
    p->no_memory |= topic->partitions.items == NULL;

    return topic->partitions.items;
}

static kf_partition_record_t
partition_on(kf_int32_array_t replicas)
{
    return (kf_partition_record_t){
        .leader = replicas.items[0], .replicas = replicas, .isr = replicas};
}

static kf_verdict_t
place_as_assigned(planner_t *p, const kf_creatable_topic_t *wanted,
                  kf_topic_record_t *topic)
{
    int32_t count = wanted->assignments.count;

    if (wanted->num_partitions != -1 || wanted->replication_factor != -1) {
        return refuse(KF_INVALID_REQUEST,
                      "with assignments, the number of partitions and "
                      "the replication factor must both be -1");
    }

    kf_partition_record_t *partitions = new_partitions(p, topic, count);

    KF_EACH (assignment, wanted->assignments) {
        int32_t     index = assignment->partition_index;
        const char *problem =
            replicas_problem(p->situation->image, assignment->broker_ids,
                             wanted->assignments.items->broker_ids.count);

        if (partitions == NULL || index < 0 || index >= count
            || partitions[index].replicas.count > 0) {
            problem = "the assignments must name each partition once, counting from 0";
        }

        if (problem != NULL) {
            return refuse(KF_INVALID_REPLICA_ASSIGNMENT, problem);
        }

        partitions[index] = partition_on(assignment->broker_ids);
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
    kf_node_record_array_t nodes = p->situation->image->nodes;

    if (factor < 1) {
        return refuse(KF_INVALID_REPLICATION_FACTOR,
                      "the replication factor must be above 0, or -1 for the default");
    }

    if (count < 1) {
        return refuse(KF_INVALID_PARTITIONS,
                      "the number of partitions must be above 0, or -1 for the default");
    }

    if (factor > nodes.count) {
        return (kf_verdict_t){KF_INVALID_REPLICATION_FACTOR,
                              .message = kf_arena_format(
                                  p->arena,
                                  "a replication factor of %d needs that many brokers, "
                                  "and the cluster has %d",
                                  factor, nodes.count)};
    }

    kf_partition_record_t *partitions = new_partitions(p, topic, count);
    int32_t *ring = kf_arena_alloc(p->arena, 2 * (size_t) nodes.count, sizeof(int32_t));

    if (partitions == NULL || ring == NULL) {
        p->no_memory = true;
        return refuse(KF_UNKNOWN_SERVER_ERROR, "out of memory");
    }

    for (int32_t i = 0; i < 2 * nodes.count; i++) {
        ring[i] = nodes.items[i % nodes.count].node_id;
    }

    for (int32_t i = 0; i < count; i++) {
        partitions[i] = partition_on((kf_int32_array_t){
            .items = ring + (p->partition_count + i) % nodes.count, .count = factor});
    }

    return (kf_verdict_t){0};
}

static kf_verdict_t
claim_room(planner_t *p, const kf_topic_record_t *topic)
{
    size_t replicas = topic->partitions.items->replicas.count;
    size_t bytes =
        TOPIC_BYTES + topic->name.len
        + topic->partitions.count * (PARTITION_BYTES + 2 * replicas * sizeof(int32_t));

    KF_EACH (config, topic->configs) {
        bytes += CONFIG_BYTES + config->name.len + config->value.len;
    }

    if (p->partition_count + topic->partitions.count > p->situation->max_partitions) {
        return (kf_verdict_t){
            KF_POLICY_VIOLATION,
            .message =
                kf_arena_format(p->arena, "%zu partitions fill the zone; raise zone_size",
                                p->situation->max_partitions)};
    }

    if (p->image_bytes + bytes > p->situation->max_image_bytes) {
        return refuse(KF_POLICY_VIOLATION, KF_IMAGE_IS_FULL);
    }

    p->partition_count += topic->partitions.count;
    p->image_bytes += bytes;

    return (kf_verdict_t){0};
}

static kf_verdict_t
accepted(const kf_topic_record_t *topic, kf_str_t warning)
{
    return (kf_verdict_t){KF_NONE, warning, topic->partitions.count,
                          (int16_t) topic->partitions.items->replicas.count};
}

static kf_verdict_t
plan_topic(planner_t *p, const kf_new_topic_t *new_topic, kf_topic_record_t *topic)
{
    const kf_broker_config_t   *config = p->situation->config;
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
                           : kf_arena_copy(p->arena, kf_str(text));

    if (checked == KF_CONFIG_REFUSED) {
        return (kf_verdict_t){KF_INVALID_CONFIG, .message = message};
    }

    *topic = (kf_topic_record_t){wanted->name, new_topic->id, .configs = wanted->configs};
    verdict = wanted->assignments.count > 0
                  ? place_as_assigned(p, wanted, topic)
                  : place_in_turn(p, partitions_asked(config, wanted),
                                  replicas_asked(config, wanted), topic);
    verdict = verdict.error_code ? verdict : claim_room(p, topic);

    if (verdict.error_code != KF_NONE) {
        return verdict;
    }

    p->no_memory |= tsearch(&wanted->name, &p->names, compare_names) == NULL;

    return accepted(topic, message);
}

static void
keep(void *name)
{
    (void) name;
}

static void
refuse_as_too_many(kf_arena_t *arena, kf_decision_t *decision)
{
    decision->outcome.error_code = KF_POLICY_VIOLATION;
    decision->outcome.message =
        kf_arena_format(arena, "one request may create %d partitions at most",
                        KF_MAX_PARTITIONS_PER_COMMAND);
}

bool
kf_decide_new_topics(const kf_situation_t *situation, const kf_command_t *command,
                     kf_arena_t *arena, kf_decision_t *decision)
{
    const kf_image_t        *image = situation->image;
    kf_topic_record_array_t *topics = &decision->change.topics;
    kf_verdict_array_t      *verdicts = &decision->outcome.verdicts;
    planner_t                p = {situation, arena, image->partition_count,
                                  .image_bytes = image->applied_bytes + KF_RESERVED_IMAGE_BYTES};
    int64_t                  asked = 0;

    KF_EACH (new_topic, command->new_topics) {
        asked += MAX(partitions_asked(situation->config, &new_topic->wanted), 1);
    }

    if (asked > KF_MAX_PARTITIONS_PER_COMMAND) {
        refuse_as_too_many(arena, decision);
        return true;
    }

    topics->items =
        kf_arena_alloc(arena, command->new_topics.count, sizeof(*topics->items));
    verdicts->items =
        kf_arena_alloc(arena, command->new_topics.count, sizeof(kf_verdict_t));

    if (topics->items == NULL || verdicts->items == NULL) {
        return false;
    }

    KF_EACH (new_topic, command->new_topics) {
        const kf_topic_t *made = kf_image_topic_by_id(image, new_topic->id);
        kf_verdict_t     *verdict = &verdicts->items[verdicts->count++];

        if (made != NULL) {
            *verdict = accepted(made->record, KF_NULL_STR);
        } else {
            *verdict = plan_topic(&p, new_topic, &topics->items[topics->count]);
            topics->count += verdict->error_code == KF_NONE;
        }
    }

    tdestroy(p.names, keep);
    decision->changes = topics->count > 0 && !command->validate_only;

    return !p.no_memory;
}

static kf_verdict_t
place_as_listed(planner_t *p, kf_replica_list_array_t lists, int32_t count,
                int32_t factor, kf_topic_record_t *added)
{
    if (lists.count != count) {
        return refuse(KF_INVALID_REPLICA_ASSIGNMENT,
                      "give one assignment for each new partition");
    }

    kf_partition_record_t *partitions = new_partitions(p, added, count);

    for (int32_t i = 0; i < count; i++) {
        const char *problem =
            partitions
                ? replicas_problem(p->situation->image, lists.items[i].broker_ids, factor)
                : "out of memory";

        if (problem != NULL) {
            return refuse(KF_INVALID_REPLICA_ASSIGNMENT, problem);
        }

        partitions[i] = partition_on(lists.items[i].broker_ids);
    }

    return (kf_verdict_t){0};
}

static kf_verdict_t
plan_growth(planner_t *p, const kf_growth_t *growth, kf_added_partitions_array_t *changes)
{
    const kf_topic_t *topic = kf_image_topic_by_id(p->situation->image, growth->topic_id);
    const kf_growing_topic_t *wanted = &growth->wanted;
    kf_topic_record_t         added = {0};

    if (topic == NULL) {
        return refuse(KF_UNKNOWN_TOPIC_OR_PARTITION, NULL);
    }

    int32_t count = topic->record->partitions.count;
    int32_t factor = topic->record->partitions.items->replicas.count;

    if (wanted->count == count && growth->seen_count < count) {
        return (kf_verdict_t){0};
    }

    if (wanted->count <= count) {
        return (kf_verdict_t){
            KF_INVALID_PARTITIONS,
            .message = kf_arena_format(
                p->arena, "the topic has %d partitions, and can only be given more",
                count)};
    }

    if (kf_topic_is_internal(topic->record->name)) {
        return refuse(KF_INVALID_REQUEST, "an internal topic cannot grow, since its keys "
                                          "would move to other partitions");
    }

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

bool
kf_decide_growths(const kf_situation_t *situation, const kf_command_t *command,
                  kf_arena_t *arena, kf_decision_t *decision)
{
    const kf_image_t            *image = situation->image;
    kf_added_partitions_array_t *changes = &decision->change.added_partitions;
    kf_verdict_array_t          *verdicts = &decision->outcome.verdicts;
    planner_t                    p = {situation, arena, image->partition_count,
                                      .image_bytes = image->applied_bytes + KF_RESERVED_IMAGE_BYTES};
    int64_t                      asked = 0;

    KF_EACH (growth, command->growths) {
        asked += MAX((int64_t) growth->wanted.count - growth->seen_count, 0);
    }

    if (asked > KF_MAX_PARTITIONS_PER_COMMAND) {
        refuse_as_too_many(arena, decision);
        return true;
    }

    changes->items =
        kf_arena_alloc(arena, command->growths.count, sizeof(*changes->items));
    verdicts->items = kf_arena_alloc(arena, command->growths.count, sizeof(kf_verdict_t));

    if (changes->items == NULL || verdicts->items == NULL) {
        return false;
    }

    KF_EACH (growth, command->growths) {
        *KF_PUSH(*verdicts) = plan_growth(&p, growth, changes);
    }

    decision->change.reader_version = KF_READER_OF_ALTERATIONS;
    decision->changes = changes->count > 0 && !command->validate_only;

    return !p.no_memory;
}
