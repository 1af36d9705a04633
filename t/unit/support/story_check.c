/* Holds a story's log to its promise. */

#include <string.h>
#include <sys/param.h>

#include "story.h"

#define LOG          (&trio.logs[A])
#define MAX_PRODUCER 5

char story_context[256];

void
story_fail(const char *what)
{
    fail_msg("%s: not %s\n%s", story_context, what, trio.sites[A].reports);
}

static bool
is_batch(const story_batch_t *expected, const kf_batch_t *batch)
{
    return batch->leader_epoch == expected->leader_epoch
           && MAX(batch->producer_id, 0) == expected->producer
           && kf_batch_is_control(batch) == story_is_marker(expected)
           && (story_is_marker(expected) || batch->max_timestamp == expected->serial);
}

static bool
begins(const story_history_t *history, const kf_view_t *view, bool compacted)
{
    kf_view_t  whole = kf_view_to_end(*view);
    kf_batch_t batch;
    int64_t    offset = view->log_start_offset;

    for (; site_read(LOG, &whole, offset, &batch); offset = batch.base_offset + 1) {
        if ((batch.base_offset != offset && !compacted)
            || batch.base_offset >= history->end
            || !is_batch(&history->batches[batch.base_offset], &batch)) {
            return false;
        }
    }

    return offset == view->active.end_offset;
}

/* '+' for a record that counts, '-' for one that does not, and 0 while that is open. */
static int
outcome_at(const story_history_t *history, int64_t offset)
{
    const story_batch_t *batch = &history->batches[offset];

    if (story_is_marker(batch) || !story_is_transactional(batch)) {
        return story_is_marker(batch) ? '-' : '+';
    }

    for (const story_batch_t *end = batch; end < history->batches + history->end; end++) {
        if (end->producer == batch->producer && story_is_marker(end)) {
            return end->key;
        }
    }

    return 0;
}

static bool
is_superseded(const story_history_t *history, int64_t offset)
{
    for (int64_t later = offset + 1; later < history->end; later++) {
        if (history->batches[later].key == history->batches[offset].key
            && outcome_at(history, later) == '+') {
            return true;
        }
    }

    return false;
}

static void
check_consumer(const story_promise_t *promise, const story_history_t *log,
               const kf_view_t *view)
{
    const txn_record_t *seen = txn_seen.records;
    int64_t             stable = 0;

    while (stable < log->end && outcome_at(log, stable) != 0) {
        stable++;
    }

    stable = MAX(stable, view->log_start_offset);
    STORY_EXPECT(promise->follows ? kf_view_stable_offset(view) <= stable
                                  : kf_view_stable_offset(view) == stable);
    txn_consume(LOG, view->log_start_offset, 1000);

    for (int64_t at = view->log_start_offset; at < kf_view_stable_offset(view); at++) {
        if (seen < txn_seen.records + txn_seen.count && seen->offset == at) {
            STORY_EXPECT(outcome_at(log, at) == '+');
            STORY_EXPECT(seen->serial == log->batches[at].serial);
            seen++;

        } else if (outcome_at(log, at) == '+' && !promise->lossy) {
            STORY_EXPECT(
                promise->compacted
                && is_superseded(promise->incomplete ? &promise->history : log, at));
        }
    }

    STORY_EXPECT(seen == txn_seen.records + txn_seen.count);
}

/* A retry is told by the last batch, and a marker ends what began at the first offset. */
static void
check_producer(const story_history_t *log, int id)
{
    const kf_producer_t *producer = kf_producers_find(kf_log_producers(LOG), id);
    int64_t              last = -1, first_open = -1;

    for (int64_t at = 0; at < log->end; at++) {
        if (log->batches[at].producer == id && !story_is_marker(&log->batches[at])) {
            last = at;
            first_open = first_open < 0 && outcome_at(log, at) == 0 ? at : first_open;
        }
    }

    if (producer == NULL || producer->batch_count == 0) {
        STORY_EXPECT(last < 0);
        return;
    }

    const kf_remembered_t *batch = &producer->batches[producer->batch_count - 1];

    STORY_EXPECT(last >= 0 && batch->base_offset == last
                 && batch->base_sequence == log->batches[last].sequence);
    STORY_EXPECT(producer->first_offset == first_open);
}

void
story_check(story_t *story)
{
    story_promise_t *now = &story->now;
    story_history_t  log = now->history;
    kf_view_t        view;

    STORY_EXPECT(site_try_view(LOG, &view) == KF_LOG_OK);
    STORY_EXPECT(view.active.end_offset >= now->least_end);
    STORY_EXPECT(view.log_start_offset >= now->least_start);
    STORY_EXPECT(view.log_start_offset <= now->most_start);

    if (!begins(&log, &view, now->compacted)) {
        log = now->former;
        STORY_EXPECT(begins(&log, &view, now->compacted));
    }

    log.end = view.active.end_offset;
    check_consumer(now, &log, &view);

    for (int id = 1; id <= MAX_PRODUCER && !now->incomplete; id++) {
        check_producer(&log, id);
    }

    STORY_EXPECT(trio.sites[A].errors == 0);
    now->history = log;
    now->former.end = 0;
}
