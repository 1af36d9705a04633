/* The image, filled in from the nodes' censuses.  A peer's may rest on another image. */

#include "status/view.h"

#define OFFLINE "offline"

typedef struct {
    kf_arena_t        *arena;
    const kf_image_t  *image;
    kf_cluster_view_t *cluster; /* its nodes and topics are in the image's order */
} viewer_t;

static kf_node_view_t *
node_view(const viewer_t *v, int32_t node_id)
{
    const kf_node_record_t *node = kf_image_node(v->image, node_id);

    return node ? &v->cluster->nodes.items[node - v->image->nodes.items] : NULL;
}

static kf_topic_view_t *
topic_view(const viewer_t *v, kf_str_t name)
{
    const kf_topic_t *topic = kf_image_topic(v->image, name);

    return topic ? &v->cluster->topics.items[topic - v->image->topics.items] : NULL;
}

static kf_partition_view_t *
partition_view(const kf_topic_view_t *topic, int32_t index)
{
    return index >= 0 && index < topic->partitions.count ? &topic->partitions.items[index]
                                                         : NULL;
}

/* A peer's figures may be anything. */
static void
add(int64_t *sum, int64_t amount)
{
    if (amount > 0 && __builtin_add_overflow(*sum, amount, sum)) {
        *sum = INT64_MAX;
    }
}

/* A partition counts under each state that holds, and is named for the worst. */
static const char *
judge(kf_cluster_view_t *cluster, const kf_partition_record_t *partition)
{
    bool offline = partition->leader == KF_NO_LEADER;
    bool moving = kf_partition_is_moving(partition);
    bool under_min = !offline && partition->isr.count < kf_partition_min_isr(partition);
    bool under =
        !offline
        && partition->isr.count < partition->replicas.count - partition->adding.count;

    cluster->offline_partitions += offline;
    cluster->under_min_isr_partitions += under_min;
    cluster->under_replicated_partitions += under;
    cluster->moving_partitions += moving;

    return offline     ? OFFLINE
           : under_min ? "under_min_isr"
           : under     ? "under_replicated"
           : moving    ? "moving"
                       : "ok";
}

static bool
list_topic(viewer_t *v, const kf_topic_record_t *record)
{
    kf_topic_view_t *topic = KF_PUSH(v->cluster->topics);

    topic->name = record->name;
    topic->partitions.items =
        kf_schema_new(v->arena, &kf_partition_view_schema, record->partitions.count);

    if (topic->partitions.items == NULL) {
        return false;
    }

    KF_EACH (partition, record->partitions) {
        kf_partition_view_t *view = KF_PUSH(topic->partitions);

        view->leader = partition->leader;
        view->replicas = partition->replicas;
        view->isr = partition->isr;
        view->state = kf_str(judge(v->cluster, partition));

        KF_EACH (id, partition->replicas) {
            kf_node_view_t *node = node_view(v, *id);

            if (node != NULL) {
                node->replicas++;
                node->leaders += *id == partition->leader;
            }
        }
    }

    return true;
}

/* The replica that is furthest on speaks for the partition, and the leader in a tie. */
static void
merge_replica(viewer_t *v, kf_node_view_t *node, const kf_counted_replica_t *replica,
              kf_partition_view_t *partition)
{
    bool leads = partition->leader == node->id;

    node->failed_replicas += replica->failed;
    add(&node->log_bytes, replica->size_bytes);

    if (leads && replica->failed && !kf_str_is(partition->state, OFFLINE)) {
        partition->state = kf_str(OFFLINE);
        v->cluster->offline_partitions++;
    }

    if (replica->high_watermark > partition->high_watermark
        || (leads && replica->high_watermark == partition->high_watermark)) {
        partition->log_start_offset = replica->log_start_offset;
        partition->high_watermark = replica->high_watermark;
        partition->size_bytes = replica->size_bytes;
    }
}

static bool
merge_topic(viewer_t *v, kf_node_view_t *node, const kf_counted_topic_t *counted)
{
    const kf_topic_t *known = kf_image_topic_by_id(v->image, counted->id);
    kf_topic_view_t  *topic = known ? topic_view(v, known->record->name) : NULL;
    int64_t           log_bytes = node->log_bytes;

    if (topic == NULL) {
        return true;
    }

    add(&topic->all.bytes_in, counted->bytes_in);
    add(&topic->all.records_in, counted->records_in);
    add(&topic->all.bytes_out, counted->bytes_out);

    KF_EACH (replica, counted->replicas) {
        kf_partition_view_t *partition = partition_view(topic, replica->partition);

        if (partition != NULL) {
            merge_replica(v, node, replica, partition);
        }
    }

    if (node->id != v->cluster->node_id) {
        return true;
    }

    if ((topic->here = kf_arena_alloc(v->arena, 1, sizeof(*topic->here))) != NULL) {
        *topic->here = (kf_volume_view_t){node->log_bytes - log_bytes, counted->bytes_in,
                                          counted->records_in, counted->bytes_out};
    }

    return topic->here != NULL;
}

static bool
merge_census(viewer_t *v, const kf_respondent_t *respondent)
{
    const kf_census_t *census = respondent->census;
    kf_node_view_t    *node = node_view(v, respondent->node_id);
    bool               whole = true;

    if (census == NULL || node == NULL) {
        return true;
    }

    node->answered = true;
    node->connections = census->connections;
    node->disk_bytes = census->disk_bytes;
    node->disk_free_bytes = census->disk_free_bytes;
    node->groups_loading = census->groups == NULL || census->groups->loading;
    node->omitted_groups = census->groups ? census->groups->omitted : 0;
    node->zone = census->zone;

    KF_EACH (counted, census->topics) {
        whole = whole && merge_topic(v, node, counted);
    }

    return whole;
}

/* As kafka-consumer-groups has it: from each committed offset to the high watermark. */
static int64_t
lag_of(const kf_topic_view_t *topic, kf_summarized_offset_array_t offsets)
{
    int64_t lag = 0;

    KF_EACH (committed, offsets) {
        const kf_partition_view_t *partition =
            partition_view(topic, committed->partition);

        if (partition == NULL || committed->offset < 0) {
            continue;
        }

        if (partition->high_watermark < 0) {
            return -1;
        }

        add(&lag, partition->high_watermark - committed->offset);
    }

    return lag;
}

static bool
list_group(viewer_t *v, int32_t coordinator, const kf_summarized_group_t *summary)
{
    kf_group_view_t *group = KF_PUSH(v->cluster->groups);

    *group =
        (kf_group_view_t){summary->name, summary->type,    summary->state,
                          coordinator,   summary->members, .clients = summary->clients};

    if (!KF_ALLOT(v->arena, group->lag, summary->topics.count)) {
        return false;
    }

    KF_EACH (committed, summary->topics) {
        const kf_topic_view_t *topic = topic_view(v, committed->name);

        if (topic != NULL) {
            *KF_PUSH(group->lag) =
                (kf_lag_view_t){topic->name, lag_of(topic, committed->offsets)};
        }
    }

    return true;
}

static const kf_summary_response_t *
summary_of(const kf_respondent_t *respondent)
{
    return respondent->census ? respondent->census->groups : NULL;
}

static bool
list_groups(viewer_t *v, const kf_canvass_t *canvass)
{
    size_t count = 0;

    KF_EACH (respondent, canvass->respondents) {
        count += summary_of(respondent) ? summary_of(respondent)->groups.count : 0;
    }

    bool whole = KF_ALLOT(v->arena, v->cluster->groups, count);

    KF_EACH (respondent, canvass->respondents) {
        const kf_summary_response_t *summary = summary_of(respondent);

        if (summary != NULL) {
            KF_EACH (group, summary->groups) {
                whole = whole && list_group(v, respondent->node_id, group);
            }
        }
    }

    return whole;
}

kf_cluster_view_t *
kf_view_cluster(kf_arena_t *arena, const kf_canvass_t *canvass)
{
    const kf_image_t  *image = canvass->image;
    kf_cluster_view_t *cluster = kf_arena_alloc(arena, 1, sizeof(*cluster));
    viewer_t           v = {arena, image, cluster};
    bool               whole = true;

    if (cluster == NULL || !KF_ALLOT(arena, cluster->nodes, image->nodes.count)
        || !KF_ALLOT(arena, cluster->topics, image->topics.count)) {
        return NULL;
    }

    cluster->id = image->cluster_id;
    cluster->node_id = canvass->respondents.items->node_id;
    cluster->node_count = image->nodes.count;
    cluster->topic_count = image->topics.count;
    cluster->partition_count = (int64_t) image->partition_count;

    KF_EACH (node, image->nodes) {
        *KF_PUSH(cluster->nodes) =
            (kf_node_view_t){node->node_id, node->rack, .fenced = node->fenced};
        cluster->fenced_nodes += node->fenced;
    }

    KF_EACH (topic, image->topics) {
        whole = whole && list_topic(&v, topic->record);
    }

    KF_EACH (respondent, canvass->respondents) {
        whole = whole && merge_census(&v, respondent);
    }

    KF_EACH (topic, cluster->topics) {
        KF_EACH (partition, topic->partitions) {
            add(&topic->all.size_bytes, partition->size_bytes);
        }
    }

    return whole && list_groups(&v, canvass) ? cluster : NULL;
}
