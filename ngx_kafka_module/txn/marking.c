#include "txn/marking.h"

#include "node/blocking.h"
#include "node/log_error.h"
#include "protocol/names.h"

#define POLL_MS 50 /* in case a wake-up is lost */

struct kf_target {
    kf_blocking_log_t log;
    kf_log_status_t   status;
    kf_appended_t     appended;
    kf_watch_t        watch;
    kf_error_t       *result;
};

/* The error of a partition that is not written; KF_NONE leaves it to be written. */
static kf_error_t
aim(kf_marking_t *m, const kf_topic_t *topic, int32_t index, kf_target_t *target)
{
    const kf_partition_record_t *partition = kf_topic_partition(topic, index);

    if (partition == NULL) {
        return KF_UNKNOWN_TOPIC_OR_PARTITION;
    }

    if (partition->leader != m->node->options.node_id) {
        return KF_NOT_LEADER_OR_FOLLOWER;
    }

    /* Only its coordinator writes there, and it writes in no transaction. */
    if (kf_str_is(topic->record->name, KF_TRANSACTIONS_TOPIC)) {
        return KF_INVALID_TOPIC_EXCEPTION;
    }

    if (m->marker->producer_id < 0 || m->marker->producer_epoch < 0) {
        return KF_INVALID_REQUEST;
    }

    target->status = KF_LOG_UNREPLICATED;
    target->log.rules = kf_node_rules(m->node, topic->config, kf_wall_ms());
    target->log.rules.leader_epoch = partition->leader_epoch;
    target->log.cancelled = &m->cancelled;

    return kf_node_log(m->node, partition, &target->log.log) ? KF_NONE
                                                             : KF_KAFKA_STORAGE_ERROR;
}

static void
write_markers(kf_task_t *writer)
{
    kf_marking_t *m = KF_OWNER(writer, kf_marking_t, writer);
    kf_marker_t   marker = kf_marker_of(m->marker);

    KF_EACH (target, m->targets) {
        target->status = m->cancelled
                             ? KF_LOG_BUSY
                             : kf_blocking_mark(&target->log, &marker, &target->appended);
    }
}

static void
markers_written(kf_task_t *writer)
{
    kf_marking_t *m = KF_OWNER(writer, kf_marking_t, writer);

    m->writing = false;
    kf_timer_post(&m->turn);
}

/* True while some wait for their followers. */
static bool
follow_replicas(kf_marking_t *m)
{
    bool waits = false;

    KF_EACH (target, m->targets) {
        if (target->status == KF_LOG_UNREPLICATED) {
            kf_node_watch(m->node, &target->watch, target->log.log.head, &m->turn);
            target->status = kf_log_acknowledged(&target->log.log, &target->appended);
        }

        *target->result = kf_log_error(target->status);
        waits |= target->status == KF_LOG_UNREPLICATED;
    }

    return waits;
}

static void
take_answer(kf_marking_t *m)
{
    const kf_return_envelope_t            *envelope = m->question.answer;
    const kf_api_t                        *api = kf_api_find(KF_API_WriteTxnMarkers);
    const kf_write_txn_markers_response_t *out =
        envelope ? kf_decode_new(m->arena, kf_api_format(api, api->max_version),
                                 api->response, envelope->body)
                 : NULL;

    for (int32_t i = 0; out != NULL && i < m->asked.count; i++) {
        *m->asked.items[i] =
            out->markers.items->topics.items->partitions.items[i].error_code;
    }
}

static void
take_turn(kf_timer_t *turn)
{
    kf_marking_t *m = KF_OWNER(turn, kf_marking_t, turn);

    if (m->writing) {
        return;
    }

    if ((follow_replicas(m) || m->question.ticket != 0) && !m->cancelled
        && kf_now_ms() < m->give_up_ms) {
        kf_timer_start(turn, POLL_MS);
        return;
    }

    KF_EACH (target, m->targets) {
        kf_watch_disarm(&target->watch);
    }

    kf_mailbox_withdraw(&m->question);
    take_answer(m);
    kf_timer_stop(turn);
    m->done = true;
    kf_timer_post(m->wake);
}

static bool
ask_group_coordinator(kf_marking_t *m, kf_int32_array_t indexes)
{
    const kf_api_t *api = kf_api_find(KF_API_WriteTxnMarkers);
    kf_txn_marker_t marker = *m->marker;
    kf_encoded_t    body;

    marker.topics = (kf_partition_choice_array_t){
        .items = &(kf_partition_choice_t){kf_str(KF_OFFSETS_TOPIC), indexes}, .count = 1};
    m->question = (kf_question_t){m->arena, &kf_return_envelope_schema, .wake = &m->turn};

    return kf_encode(m->arena, kf_api_format(api, api->max_version), api->request,
                     &(kf_write_txn_markers_request_t){{.items = &marker, .count = 1}}, 0,
                     &body)
           && kf_mailbox_ask(m->groups, &m->question, &kf_envelope_schema,
                             &(kf_envelope_t){api->key, api->max_version,
                                              .body = {(char *) body.bytes, body.len}});
}

/* Sorts the partitions into refusals, targets, and `indexes` for the group coordinator.
 */
static bool
plan(kf_marking_t *m, kf_int32_array_t *indexes)
{
    const kf_image_t *image = m->node->image;

    KF_EACH (wanted, m->marker->topics) {
        const kf_topic_t  *topic = kf_image_topic(image, wanted->name);
        kf_marked_topic_t *marked = KF_PUSH(m->result.topics);

        marked->name = wanted->name;
        marked->partitions.items = kf_arena_alloc(
            m->arena, wanted->partition_indexes.count, sizeof(kf_partition_result_t));

        if (marked->partitions.items == NULL) {
            return false;
        }

        KF_EACH (index, wanted->partition_indexes) {
            kf_partition_result_t *result = KF_PUSH(marked->partitions);
            kf_target_t            target = {.result = &result->error_code};

            *result = (kf_partition_result_t){*index, aim(m, topic, *index, &target)};

            if (result->error_code != KF_NONE) {
                continue;
            }

            result->error_code = KF_REQUEST_TIMED_OUT;

            if (kf_str_is(wanted->name, KF_OFFSETS_TOPIC)) {
                *KF_PUSH(m->asked) = target.result;
                *KF_PUSH(*indexes) = *index;
            } else {
                *KF_PUSH(m->targets) = target;
            }
        }
    }

    return true;
}

bool
kf_marking_start(kf_marking_t *m)
{
    kf_int32_array_t indexes = {0};
    size_t           count = 0;

    KF_EACH (topic, m->marker->topics) {
        count += topic->partition_indexes.count;
    }

    m->result.producer_id = m->marker->producer_id;
    m->result.topics.items =
        kf_arena_alloc(m->arena, m->marker->topics.count, sizeof(kf_marked_topic_t));
    m->targets.items = kf_arena_alloc(m->arena, count, sizeof(kf_target_t));
    m->asked.items = kf_arena_alloc(m->arena, count, sizeof(kf_error_t *));
    indexes.items = kf_arena_alloc(m->arena, count, sizeof(int32_t));
    m->give_up_ms = kf_now_ms() + KF_MARKING_MS;
    m->turn.fire = take_turn;
    m->writer.run = write_markers;
    m->writer.done = markers_written;

    if (!m->result.topics.items || !m->targets.items || !m->asked.items || !indexes.items
        || !plan(m, &indexes)
        || (indexes.count > 0 && !ask_group_coordinator(m, indexes))) {
        return false;
    }

    m->writing =
        m->targets.count > 0 && kf_task_submit(m->node->options.threads, &m->writer);

    if (!m->writing) {
        m->targets.count = 0;
        kf_timer_post(&m->turn);
    }

    return true;
}

void
kf_marking_cancel(kf_marking_t *m)
{
    if (!m->done && !m->cancelled) {
        m->cancelled = true;
        kf_timer_post(&m->turn);
    }
}
