/*
 * Roles, and a leader's side of replication.  The rules are in isr.c; this file copies
 * the head into a kf_leadership_t and back.  The sets of followers are part of the view,
 * so they change in one step with the epochs and the high watermark.
 */

#include "leader.h"

#include <sys/param.h>

#include "replica.h"

#define AT_ONCE 1 /* as a due time */

static void
copy_out(const kf_log_t *log, const kf_view_t *view, kf_leadership_t *leadership)
{
    leadership->log_start_offset = view->log_start_offset;
    leadership->high_watermark = view->high_watermark.offset;
    leadership->lead_offset = view->lead_offset;
    leadership->vouched_offset = view->vouched_offset;
    leadership->end_offset = view->active.end_offset;
    leadership->isr = view->isr;
    leadership->count = 0;

    for (kf_cell_t cell = view->followers; cell; cell = kf_log_cell(log, cell)->older) {
        leadership->followers[leadership->count++] = kf_log_cell(log, cell)->follower;
    }
}

/* A kill must not leave one run's offset beside another's broker epoch. */
static void
copy_back(const kf_log_t *log, kf_view_t *view, const kf_leadership_t *leadership)
{
    kf_cell_t cell = view->followers;

    for (int i = 0; i < leadership->count; i++, cell = kf_log_cell(log, cell)->older) {
        kf_follower_t *kept = &kf_log_cell(log, cell)->follower;
        kf_follower_t  follower = leadership->followers[i];

        if (kept->fetch_broker_epoch != follower.fetch_broker_epoch) {
            kept->end_offset = kept->leader_end_offset = -1;
            atomic_thread_fence(memory_order_release);
            kept->fetch_broker_epoch = follower.fetch_broker_epoch;
            atomic_thread_fence(memory_order_release);
        }

        *kept = follower;
    }

    view->isr = leadership->isr;
}

bool
kf_view_raise_watermark(kf_view_t *view, int64_t offset)
{
    if (offset <= view->high_watermark.offset) {
        return false;
    }

    view->high_watermark =
        offset == view->active.end_offset   ? kf_segment_end(&view->active)
        : offset == view->last_batch.offset ? view->last_batch
                                            : (kf_point_t){offset, KF_UNPLACED, 0};

    return true;
}

bool
kf_log_advance(const kf_log_t *log, kf_view_t *view)
{
    kf_leadership_t leadership;

    if (view->role != KF_LOG_LEADER || view->state != KF_HEAD_READY) {
        return false;
    }

    copy_out(log, view, &leadership);

    return kf_view_raise_watermark(view, kf_isr_high_watermark(&leadership));
}

static bool
same_followers(const kf_leadership_t *leadership, const kf_casting_t *casting)
{
    bool same = leadership->count == casting->count;

    for (int i = 0; same && i < leadership->count; i++) {
        same = leadership->followers[i].node_id == casting->others[i].node_id;
    }

    return same;
}

/* Gives the view a new list, which keeps what `old` knows.  False if there is no room. */
static bool
list_followers(const kf_log_t *log, kf_view_t *view, const kf_leadership_t *old,
               const kf_casting_t *casting)
{
    view->followers = 0;

    for (int i = casting->count - 1; i >= 0; i--) {
        int32_t       node_id = casting->others[i].node_id;
        int           known = kf_isr_find(old, node_id);
        kf_log_cell_t cell = {.follower = known >= 0 ? old->followers[known]
                                                     : kf_follower_new(node_id)};

        if (kf_log_prepend(log, &view->followers, cell) != 0) {
            kf_pool_give_list(&log->store->shared->cells, &view->followers);
            return false;
        }
    }

    return true;
}

static bool
lead(const kf_log_t *log, kf_view_t *view, const kf_casting_t *casting)
{
    kf_leadership_t leadership;
    bool            fresh =
        view->role != KF_LOG_LEADER || view->leader_epoch != casting->leader_epoch;

    copy_out(log, view, &leadership);

    if (fresh) {
        leadership.count = 0;
        view->lead_offset = view->state == KF_HEAD_READY ? view->active.end_offset : -1;
    }

    if (fresh || view->partition_epoch != casting->partition_epoch) {
        view->isr = (kf_isr_t){0};
    }

    if ((fresh || !same_followers(&leadership, casting))
        && !list_followers(log, view, &leadership, casting)) {
        return false;
    }

    copy_out(log, view, &leadership);
    leadership.isr.min_size = (int16_t) casting->min_isr;
    leadership.isr.members = 0;

    for (int i = 0; i < leadership.count; i++) {
        const kf_other_replica_t *other = &casting->others[i];
        kf_follower_t            *follower = &leadership.followers[i];

        follower->eligible = other->eligible;
        follower->broker_epoch = other->broker_epoch;
        leadership.isr.members |= other->in_isr << i;

        if (follower->fetch_broker_epoch < follower->broker_epoch) {
            follower->end_offset = follower->leader_end_offset = -1;
        }

        if (!follower->eligible || follower->end_offset < 0) {
            leadership.isr.joining &= ~(1U << i);
        }
    }

    copy_back(log, view, &leadership);

    return true;
}

static bool
is_outdated(const kf_view_t *view, const kf_casting_t *casting)
{
    return casting->leader_epoch < view->leader_epoch
           || casting->partition_epoch < view->partition_epoch;
}

static bool
looks_the_same(const kf_view_t *view, const kf_casting_t *casting)
{
    return view->role == casting->role && view->leader_epoch == casting->leader_epoch
           && view->partition_epoch == casting->partition_epoch
           && view->replicated == (casting->count > 0);
}

void
kf_head_take_role(const kf_log_t *given, const kf_casting_t *casting)
{
    kf_log_t  log = *given;
    kf_view_t view;

    log.may_block = true;
    kf_log_view(&log, &view);

    bool same = looks_the_same(&view, casting);

    /* Only a leader follows the other nodes' registrations. */
    if ((same && view.followers == 0) || is_outdated(&view, casting)
        || kf_log_lock(&log) != KF_LOG_OK) {
        return;
    }

    kf_log_view(&log, &view);

    kf_cell_t old_list = view.followers;
    bool      leads = casting->role == KF_LOG_LEADER;
    bool      seated = !leads || lead(&log, &view, casting);

    if (!leads || !seated) {
        view.followers = 0;
        view.isr = (kf_isr_t){0};
        view.lead_offset = 0;
    }

    view.role = seated ? casting->role : KF_LOG_IDLE;
    view.leader_epoch = casting->leader_epoch;
    view.partition_epoch = casting->partition_epoch;
    view.replicated = casting->count > 0;

    bool moved = kf_log_advance(&log, &view);

    if (moved) {
        kf_log_schedule(&log, AT_ONCE);
    }

    kf_log_publish(&log, &view);

    if (old_list != view.followers) {
        kf_pool_give_list(&log.store->shared->cells, &old_list);
    }

    kf_log_unlock(&log);

    if (!seated) {
        kf_log_fail(&log, "lead", KF_EZONEFULL);
    }

    if (moved || !same) {
        log.store->changed(log.store, log.head);
    }
}

kf_log_status_t
kf_log_acknowledged(const kf_log_t *log, const kf_appended_t *appended)
{
    kf_view_t       view;
    kf_log_status_t status = kf_log_view(log, &view);

    if (status != KF_LOG_GONE
        && (view.role != KF_LOG_LEADER || view.leader_epoch != appended->leader_epoch)) {
        return KF_LOG_NOT_LEADER;
    }

    if (status != KF_LOG_OK || view.high_watermark.offset >= appended->end_offset) {
        return status;
    }

    if (view.vouched_offset < appended->end_offset) {
        return KF_LOG_UNSYNCED;
    }

    return kf_isr_is_enough(view.isr) ? KF_LOG_UNREPLICATED : KF_LOG_LOST_REPLICAS;
}

kf_log_status_t
kf_log_compare(const kf_log_t *log, const kf_view_t *view, int32_t last_epoch,
               int64_t offset, kf_divergence_t *divergence)
{
    kf_divergence_t end = {last_epoch, offset};
    kf_log_status_t status =
        last_epoch < 0
            ? KF_LOG_OK
            : kf_log_epoch_end(log, view, last_epoch, &end.epoch, &end.end_offset);

    *divergence = (kf_divergence_t){-1, -1};

    if (status != KF_LOG_OK) {
        return status;
    }

    if ((last_epoch >= 0 && end.epoch < 0) || offset < view->log_start_offset) {
        return KF_LOG_OUT_OF_RANGE;
    }

    if (end.epoch < last_epoch || end.end_offset < offset) {
        *divergence = end;
        return KF_LOG_OK;
    }

    return kf_log_in_range(view, offset) ? KF_LOG_OK : KF_LOG_OUT_OF_RANGE;
}

/* A busy head will do: a roll changes nothing that these rules look at. */
static kf_log_status_t
lock_leader(const kf_log_t *log, kf_view_t *view, kf_leadership_t *leadership)
{
    kf_log_status_t status = kf_log_lock(log);

    if (status != KF_LOG_OK) {
        return status;
    }

    status = kf_log_view(log, view);
    status = view->role == KF_LOG_LEADER ? status : KF_LOG_NOT_LEADER;

    if (status == KF_LOG_OK) {
        copy_out(log, view, leadership);
    } else {
        kf_log_unlock(log);
    }

    return status;
}

static void
unlock_leader(const kf_log_t *log, const kf_log_rules_t *rules, kf_view_t *view,
              const kf_leadership_t *leadership, bool is_news)
{
    bool sets_changed = memcmp(&view->isr, &leadership->isr, sizeof(kf_isr_t)) != 0;
    bool moved = kf_view_raise_watermark(view, kf_isr_high_watermark(leadership));

    copy_back(log, view, leadership);

    if (moved) {
        kf_log_schedule(log, rules->now_ms + rules->checkpoint_ms);
    }

    if (moved || sets_changed) {
        kf_log_publish(log, view);
    }

    kf_log_unlock(log);

    if (moved || is_news) {
        log->store->changed(log->store, log->head);
    }
}

kf_log_status_t
kf_log_note_fetch(const kf_log_t *log, const kf_log_rules_t *rules, kf_lag_rules_t lag,
                  const kf_replica_fetch_t *fetch, bool *could_join)
{
    const kf_position_t *at = &fetch->position;
    kf_leadership_t      leadership;
    kf_divergence_t      divergence;
    kf_view_t            view;
    kf_log_status_t      status = lock_leader(log, &view, &leadership);

    *could_join = false;

    if (status != KF_LOG_OK) {
        return status;
    }

    int     index = kf_isr_find(&leadership, fetch->node_id);
    int64_t low_watermark = kf_isr_low_watermark(&leadership);

    if (at->leader_epoch != view.leader_epoch) {
        status = KF_LOG_NOT_LEADER;

    } else if (index >= 0
               && (kf_log_compare(log, &view, at->last_epoch, at->offset, &divergence)
                       != KF_LOG_OK
                   || divergence.epoch >= 0)) {
        /* The read tells the follower. */

    } else if (index >= 0
               && kf_isr_note_fetch(&leadership, index, fetch->broker_epoch, at->offset,
                                    at->log_start_offset, lag)) {
        *could_join = kf_isr_could_join(&leadership, index);
        leadership.followers[index].heard_ms =
            at->offset == leadership.end_offset ? fetch->heard_ms : NULL;

    } else {
        status = KF_LOG_NOT_FOLLOWER;
    }

    unlock_leader(log, rules, &view, &leadership,
                  kf_isr_low_watermark(&leadership) != low_watermark);

    return status;
}

kf_log_status_t
kf_log_review_isr(const kf_log_t *log, const kf_log_rules_t *rules, kf_lag_rules_t lag,
                  kf_isr_proposal_t *proposal)
{
    kf_leadership_t leadership;
    kf_followers_t  wanted;
    kf_view_t       view;
    kf_log_status_t status = lock_leader(log, &view, &leadership);

    proposal->wanted = false;
    proposal->count = 0;

    if (status != KF_LOG_OK) {
        return status;
    }

    proposal->wanted = kf_isr_review(&leadership, lag, &wanted);
    proposal->leader_epoch = view.leader_epoch;
    proposal->partition_epoch = view.partition_epoch;

    for (int i = 0; i < leadership.count; i++) {
        if (kf_followers_have(wanted, i)) {
            const kf_follower_t *follower = &leadership.followers[i];

            proposal->followers[proposal->count].node_id = follower->node_id;
            proposal->followers[proposal->count++].broker_epoch = follower->broker_epoch;
        }
    }

    unlock_leader(log, rules, &view, &leadership, false);

    return KF_LOG_OK;
}

kf_log_status_t
kf_log_leadership(const kf_log_t *log, kf_leadership_t *leadership)
{
    kf_view_t       view;
    kf_log_status_t status = lock_leader(log, &view, leadership);

    if (status == KF_LOG_OK) {
        kf_log_unlock(log);
    }

    return status;
}
