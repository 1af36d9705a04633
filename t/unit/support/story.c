#include "story.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "storage/builder.h"
#include "storage/folder.h"
#include "storage/upkeep.h"

#define SITE          (&trio.sites[A])
#define LOG           (&trio.logs[A])
#define SEGMENT_BYTES 400
#define MAX_ATTEMPTS  4
#define PAUSE_MS      700000 /* after which a compaction or a load is tried again */

/* Faults are for A's storage alone, and not for the test's own work. */
#define SPARED(statement)                                                                \
    do {                                                                                 \
        int fail_after = disk.fail_after;                                                \
                                                                                         \
        disk.fail_after = 0;                                                             \
        statement;                                                                       \
        disk.fail_after = fail_after;                                                    \
    } while (0)

static void
promise(story_t *story)
{
    story->now.since = platter_changes(story->platter);
    story->count -=
        story->count > 0 && story->promises[story->count - 1].since == story->now.since;
    assert_true(story->count < STORY_MAX_PROMISES);
    story->promises[story->count++] = story->now;
}

static void
take_part(const story_t *story)
{
    trio.logs[A] = site_assign(SITE, 0, TRIO_FOLDER, story->now.topic_id);

    if (story->now.follows) {
        trio_show(A);
    } else {
        kf_head_take_role(
            LOG, &(kf_casting_t){KF_LOG_LEADER, ++trio.leader_epoch, .min_isr = 1});
    }
}

void
story_begin(story_t *story)
{
    trio_start_over();
    outage_stand_aside();
    disk.uncounted = true;
    trio_set_segment_bytes(SEGMENT_BYTES);
    story->platter = platter_new(SITE->store.directory);
    story->now = (story_promise_t){.topic_id = trio.topic_id};
    story->count = 0;
    site_restart(SITE);
    take_part(story);
    promise(story);
}

void
story_end(story_t *story)
{
    platter_free(story->platter);
}

void
story_cut(const story_t *story, size_t count, platter_fate_t fate, story_t *sequel)
{
    const story_promise_t *last = &story->promises[story->count - 1];

    while (last->since > count) {
        last--;
    }

    sequel->platter = platter_cut(story->platter, count, fate, trio_random);
    sequel->now = *last;
    sequel->count = 0;
    site_restart(SITE);
    take_part(sequel);
    promise(sequel);
}

static void
change_history(story_promise_t *now, const story_history_t *history)
{
    int64_t common = 0;

    while (common < MIN(now->history.end, history->end)
           && now->history.batches[common].serial == history->batches[common].serial) {
        common++;
    }

    now->former = now->history;
    now->history = *history;

    /* A cut in a gap goes back to the batch before it. */
    now->least_end = now->lossy ? 0 : MIN(now->least_end, common);
}

void
story_rejoin(story_t *sequel, const story_t *story)
{
    sequel->now.lossy |= story->now.lossy;
    change_history(&sequel->now, &story->now.history);
    sequel->now.most_start = story->now.most_start;
    sequel->now.compacted |= story->now.compacted;
    sequel->now.incomplete |=
        story->now.incomplete || sequel->now.former.end < story->now.most_start;
}

static uint8_t *
build(const story_batch_t *spec, kf_batch_t *batch)
{
    kf_builder_t builder;
    kf_record_t  record = {.timestamp = spec->serial,
                           .key = {(const uint8_t *) &spec->key, 1},
                           .value = {(const uint8_t *) &spec->serial, sizeof(int64_t)}};

    kf_builder_init(&builder, 0);

    if (spec->producer > 0) {
        builder.batch.attributes =
            story_is_transactional(spec) ? KF_BATCH_TRANSACTIONAL : 0;
        builder.batch.producer_id = spec->producer;
        builder.batch.producer_epoch = 0;
        builder.batch.base_sequence = spec->sequence;
    }

    assert_true(kf_builder_add(&builder, &record));

    return kf_builder_finish(&builder, KF_CODEC_NONE, NULL, batch);
}

static kf_log_status_t
append(const kf_log_t *log, const story_batch_t *spec)
{
    kf_log_rules_t  rules = site_of(log)->rules;
    kf_marker_t     marker = {spec->producer, .commit = spec->key == '+'};
    kf_batch_t      batch;
    kf_log_status_t status;
    uint8_t        *bytes;

    SPARED(bytes = build(spec, &batch));

    do {
        status = story_is_marker(spec)
                     ? kf_log_append_marker(log, &rules, &marker, &trio.appended)
                     : kf_log_append(log, &rules, bytes, &batch, &trio.appended);
        rules.guard = status == KF_LOG_UNVERIFIED ? trio.appended.guard : rules.guard;
    } while (status == KF_LOG_UNVERIFIED || site_again(log, &status));

    free(bytes);

    return status;
}

static kf_log_status_t
fetch(void)
{
    kf_replica_fetch_t request = {A, .broker_epoch = trio.broker_epochs[A]};
    kf_log_status_t    status;

    while ((status = site_position(LOG, &request.position)) == KF_LOG_OK) {
        SPARED(site_serve(&trio.logs[trio.leader], &request, 300, &trio.answer));

        if ((status = site_apply(LOG, &trio.answer)) != KF_LOG_OK
            || (trio.answer.status == KF_LOG_OK && trio.answer.divergence.epoch < 0
                && trio.answer.len == 0)) {
            break;
        }
    }

    return status;
}

static kf_log_status_t
read_all(const kf_log_t *log, kf_view_t view)
{
    kf_log_status_t status = KF_LOG_OK;
    kf_slice_t      slice;

    for (int64_t offset = view.log_start_offset;
         status == KF_LOG_OK && offset < view.high_watermark.offset; offset++) {
        status = site_locate(log, &view, offset, 1, &slice, &(size_t){0});
    }

    return status;
}

static kf_log_status_t
sweep(const story_t *story)
{
    int directory = SITE->store.directory;
    int error =
        kf_uuid_equal(story->now.topic_id, trio.topic_id)
            ? 0
            : kf_folder_discard(directory, TRIO_FOLDER, trio.topic_id, NULL, NULL);

    return error || kf_folder_empty_trash(directory) ? KF_LOG_FAILED : KF_LOG_OK;
}

static bool
is(const char *word, const char *name)
{
    return strncmp(word, name, strlen(name)) == 0;
}

static int64_t
number_in(const char *word)
{
    return strtol(strchr(word, ':') + 1, NULL, 10);
}

static kf_log_status_t
attempt(const story_t *story, const kf_log_t *log, const char *word)
{
    const story_history_t *history = &story->now.history;
    const kf_log_rules_t  *rules = &site_of(log)->rules;
    kf_log_t               thread = site_thread(log);
    kf_view_t              view;

    if (is(word, "sweep")) {
        return sweep(story);
    }

    kf_log_status_t status = site_try_view(log, &view);

    if (status != KF_LOG_OK || is(word, "restart")) {
        return status;
    }

    if (isdigit(word[0])) {
        return append(log, &history->batches[history->end - 1]);
    }

    if (is(word, "acknowledge")) {
        status = kf_log_acknowledged(log, &trio.appended);
        return status == KF_LOG_UNSYNCED ? site_job(log, KF_JOB_FLUSH) : status;
    }

    if (is(word, "delete")) {
        return kf_log_delete_records(&thread, rules, number_in(word), &(int64_t){0});
    }

    if (is(word, "retain")) {
        return kf_log_retain(&thread, rules, (kf_retention_t){-1, number_in(word)},
                             &(bool){false});
    }

    return is(word, "roll")         ? kf_log_roll(&thread, rules, view.active.base_offset)
           : is(word, "flush")      ? site_job(log, KF_JOB_FLUSH)
           : is(word, "checkpoint") ? site_job(log, KF_JOB_CHECKPOINT)
           : is(word, "compact")    ? txn_try_compact(log, 0, 4096)
           : is(word, "fetch")      ? fetch()
           : is(word, "read")       ? read_all(&thread, kf_view_to_end(view))
                                    : KF_LOG_GONE;
}

/* False if the log went offline. */
static bool
insist(const story_t *story, const kf_log_t *log, const char *word)
{
    kf_view_t view;

    for (int attempts = 1;; attempts++) {
        kf_log_status_t status = attempt(story, log, word);

        trio_pass_time(status != KF_LOG_OK || is(word, "compact") ? PAUSE_MS : 0);

        /* A fault that lasts does so to the end of the step. */
        if (disk.failures > 0) {
            disk.fail_after = 0;
        }

        if (kf_log_view(log, &view) == KF_LOG_FAILED) {
            STORY_EXPECT(status != KF_LOG_OK && disk.fault == DISK_SYNC_FAILS);
            return false;
        }

        if (status == KF_LOG_OK) {
            return true;
        }

        STORY_EXPECT(disk.failures > 0 && attempts < MAX_ATTEMPTS);
    }
}

static void
extend(story_history_t *history, const char *word)
{
    story_batch_t batch = {word[0] - '0', word[1], 0, trio.leader_epoch, ++trio.serial};

    for (int64_t offset = 0; offset < history->end; offset++) {
        batch.sequence += history->batches[offset].producer == batch.producer
                          && !story_is_marker(&history->batches[offset]);
    }

    assert_true(history->end < STORY_MAX_BATCHES);
    history->batches[history->end++] = batch;
}

/* The words that change no file of A's.  False for any other. */
static bool
arrange(story_t *story, const char *word)
{
    story_promise_t *now = &story->now;

    if (is(word, "follow")) {
        now->follows = true;
        trio_elect(C);
        site_restart(SITE);
        take_part(story);

    } else if (is(word, "strict")) {
        SITE->rules.flush_messages = 1;

    } else if (is(word, "share")) {
        trio_catch_up(B);

    } else if (is(word, "elect")) {
        story_history_t shared = now->history;

        shared.end = trio_end(B);
        now->lossy = now->compacted;
        now->incomplete |= now->lossy;
        change_history(now, &shared);
        trio_set_isr("ab");
        trio_elect(B);

    } else if (is(word, "shun")) {
        trio_set_isr("ac");

    } else if (is(word, "isolate")) {
        trio_set_isr("bc");

    } else if (is(word, "recreate")) {
        kf_head_retire(&SITE->store, LOG->head);
        assert_true(kf_head_vacate(&SITE->store, LOG->head));
        *now = (story_promise_t){.topic_id = kf_uuid_random()};
        take_part(story);

    } else {
        return false;
    }

    return true;
}

/* What the step may do, from its first change on. */
static void
allow(story_t *story, const char *word, bool by_leader)
{
    story_promise_t *now = &story->now;

    if (isdigit(word[0])) {
        extend(&now->history, word);

    } else if (is(word, "delete")) {
        now->most_start = MAX(now->most_start, number_in(word));
        now->incomplete |= by_leader && !trio.in_isr[A];

    } else if (is(word, "retain")) {
        now->most_start = now->history.end;

    } else if (is(word, "compact")) {
        now->compacted = true;
        now->incomplete |= by_leader;

    } else if (is(word, "fetch") && now->incomplete) {
        now->least_end = now->least_end < now->most_start ? 0 : now->least_end;

    } else if (is(word, "restart")) {
        site_restart(SITE);
        take_part(story);
    }
}

/* What the step has done for good. */
static void
demand(story_t *story, const char *word)
{
    story_promise_t *now = &story->now;
    kf_view_t        view;

    if (is(word, "fetch")) {
        now->former.end = 0;
    }

    if (kf_log_view(LOG, &view) != KF_LOG_OK) {
        return;
    }

    if (is(word, "flush") || is(word, "checkpoint")
        || (SITE->rules.flush_messages == 1 && (isdigit(word[0]) || is(word, "fetch")))) {
        now->least_end = view.active.end_offset;
    }

    if (is(word, "retain") && !now->follows) {
        now->most_start = view.log_start_offset;
    }

    /* On a full disk, retention goes on without saving the start. */
    if (is(word, "delete") || disk.fault != DISK_FILLS) {
        now->least_start = view.log_start_offset;
    }
}

static bool
play_word(story_t *story, const char *word)
{
    bool by_leader = story->now.follows && (word[0] == '^' || isdigit(word[0]));
    bool arranged, online;

    SPARED(arranged = arrange(story, word));

    if (arranged) {
        return true;
    }

    word += word[0] == '^';
    SPARED(allow(story, word, by_leader));
    promise(story);

    if (by_leader) {
        SPARED(online = insist(story, &trio.logs[trio.leader], word));
        return online;
    }

    online = insist(story, LOG, word)
             && (!isdigit(word[0]) || insist(story, LOG, "acknowledge"));

    /* On a full disk, retention leaves log-state to the checkpoint that it makes due. */
    if (online && is(word, "retain") && disk.fault == DISK_FILLS && disk.failures > 0
        && LOG->head->due_ms != 0) {
        online = insist(story, LOG, "checkpoint");
    }

    if (online) {
        STORY_EXPECT(!isdigit(word[0])
                     || trio.appended.end_offset == story->now.history.end);
        demand(story, word);
    }

    return online;
}

bool
story_play(story_t *story, const char *script)
{
    bool online = true;

    for (const char *word = script; online && *word != '\0'; word += strspn(word, " ")) {
        online = play_word(story, word);
        promise(story);
        word += strcspn(word, " ");
    }

    return online;
}
