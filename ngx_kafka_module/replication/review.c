#include "replication/review.h"

#include "controller/decide.h"
#include "storage/replica.h"

#define REVIEWS_PER_LAG   4
#define USUAL_INTERVAL_MS 1000
#define PARTITIONS_PER_MS 5  /* of the interval, so that many cost no more than 5,000 */
#define PAUSE_MS          50 /* between two */

void
kf_review_request(kf_node_t *node)
{
    if (!atomic_exchange(&node->options.zone->shared->review_wanted, true)) {
        kf_node_signal_all(node);
    }
}

static bool
describe(kf_review_t *review, const kf_node_record_t *self,
         const kf_isr_proposal_t *proposal, kf_isr_change_t *change)
{
    change->leader = self->node_id;
    change->broker_epoch = self->broker_epoch;
    change->leader_epoch = proposal->leader_epoch;
    change->partition_epoch = proposal->partition_epoch;
    change->isr.items =
        kf_arena_alloc(&review->arena, proposal->count + 1, sizeof(kf_isr_member_t));

    if (change->isr.items == NULL) {
        return false;
    }

    *KF_PUSH(change->isr) = (kf_isr_member_t){self->node_id, self->broker_epoch};

    for (int i = 0; i < proposal->count; i++) {
        *KF_PUSH(change->isr) = (kf_isr_member_t){proposal->followers[i].node_id,
                                                  proposal->followers[i].broker_epoch};
    }

    return true;
}

/* False if one must be looked at again soon. */
static bool
review_topic(kf_review_t *review, const kf_node_record_t *self, const kf_topic_t *topic,
             kf_isr_change_array_t *changes)
{
    kf_node_t     *node = review->node;
    kf_log_rules_t rules = kf_node_rules(node, topic->config, kf_wall_ms());
    kf_lag_rules_t lag = {kf_now_ms(), node->options.config->replica_lag_time_max_ms};
    bool           whole = true;

    for (int32_t i = 0; i < topic->record->partitions.count; i++) {
        const kf_partition_record_t *partition = kf_topic_partition(topic, i);
        kf_isr_change_t              change = {topic->record->id, .partition = i};
        kf_isr_proposal_t            proposal;
        kf_log_t                     log;

        if (partition->leader != self->node_id || partition->replicas.count == 1
            || !kf_node_duty_log(node, KF_DUTY_REPLICATOR, partition, &log)) {
            continue;
        }

        log.may_block = false;

        kf_log_status_t status = changes->count < KF_MAX_PARTITIONS_PER_COMMAND
                                     ? kf_log_review_isr(&log, &rules, lag, &proposal)
                                     : KF_LOG_BUSY;

        whole &= status != KF_LOG_LOCKED && status != KF_LOG_BUSY;

        if (status == KF_LOG_OK && proposal.wanted
            && describe(review, self, &proposal, &change)) {
            *KF_PUSH(*changes) = change;
        }
    }

    return whole;
}

static void
list_withdrawals(kf_review_t *review, const kf_image_t *image,
                 kf_withdrawal_array_t *list)
{
    int32_t self = review->node->options.node_id;

    KF_EACH (topic, image->topics) {
        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            const kf_partition_record_t *partition = kf_topic_partition(topic, i);

            if (!kf_may_withdraw(image, partition, self)
                || !kf_node_is_unusable(review->node, partition)) {
                continue;
            }

            if (list->items == NULL) {
                list->items = kf_arena_reserve(
                    &review->arena, KF_MAX_PARTITIONS_PER_COMMAND * sizeof(*list->items));
            }

            if (list->items == NULL || list->count == KF_MAX_PARTITIONS_PER_COMMAND) {
                return;
            }

            *KF_PUSH(*list) =
                (kf_withdrawal_t){topic->record->id, i, self, partition->partition_epoch};
        }
    }
}

static int64_t
interval_of(const kf_node_t *node, const kf_image_t *image)
{
    return MIN(
        node->options.config->replica_lag_time_max_ms / REVIEWS_PER_LAG,
        MAX(USUAL_INTERVAL_MS, (int64_t) image->partition_count / PARTITIONS_PER_MS));
}

static void
review_all(kf_review_t *review, const kf_image_t *image)
{
    kf_node_t              *node = review->node;
    const kf_node_record_t *self = kf_image_node(image, node->options.node_id);
    kf_command_t            command = {0};
    bool                    whole = true;

    kf_arena_free(&review->arena);
    review->arena.limit = SIZE_MAX;
    review->question =
        (kf_question_t){&review->arena, &kf_outcome_schema, .wake = node->news};
    command.isr_changes.items = kf_arena_reserve(
        &review->arena, MIN(image->partition_count, KF_MAX_PARTITIONS_PER_COMMAND)
                            * sizeof(kf_isr_change_t));

    list_withdrawals(review, image, &command.withdrawals);

    /* A command is of one kind; the image that it makes brings the next review. */
    KF_EACH (topic, image->topics) {
        whole &= command.withdrawals.count == 0 && command.isr_changes.items != NULL
                 && review_topic(review, self, topic, &command.isr_changes);
    }

    if (command.withdrawals.count > 0 || command.isr_changes.count > 0) {
        kf_mailbox_ask(review->controller, &review->question, &kf_command_schema,
                       &command);
    }

    review->seen_index = image->index;
    review->earliest_ms = kf_now_ms() + PAUSE_MS;
    review->due_ms = whole ? kf_now_ms() + interval_of(node, image) : 0;
}

void
kf_review_tend(kf_review_t *review)
{
    const kf_image_t   *image = kf_node_image(review->node);
    const kf_outcome_t *outcome = review->question.answer;
    _Atomic bool       *wanted = &review->node->options.zone->shared->review_wanted;

    if (review->question.ticket != 0 || (outcome != NULL && outcome->index > image->index)
        || kf_now_ms() < review->earliest_ms
        || !kf_node_registered(review->node, image)) {
        return;
    }

    if (atomic_exchange(wanted, false) || image->index != review->seen_index
        || kf_now_ms() >= review->due_ms) {
        review_all(review, image);
    }
}

void
kf_review_stop(kf_review_t *review)
{
    kf_mailbox_withdraw(&review->question);
    kf_arena_free(&review->arena);
    review->question.answer = NULL;
}
