/*
 * Plays a script on node A of the trio, and keeps what docs/storage.md promises of its
 * log after each change to its files.  A script's words are:
 *
 *     1a 1+ 1-   a record with a key, a commit and an abort.  Producers 1 to 3 are
 *                transactional, 4 and 5 idempotent, and 0 is none.
 *     roll flush checkpoint compact read
 *     strict     sets flush.messages to 1
 *     delete:N   DeleteRecords
 *     retain:N   retention, down to N bytes
 *     restart    as after a kill of every process
 *     recreate   deletes the topic, and makes one of the same name
 *     sweep      removes what deleted topics have left
 *
 * A is the only replica, unless the script begins with "follow".  Then C leads, and:
 *
 *     fetch      A catches up
 *     share      B catches up
 *     elect      B leads, without what it has not been shared
 *     isolate    A leaves the ISR
 *     shun       B does
 *     ^word      the leader does it
 */

#ifndef KF_TEST_STORY_H
#define KF_TEST_STORY_H

#include "platter.h"
#include "txn_rig.h"

#define STORY_MAX_BATCHES  80
#define STORY_MAX_PROMISES 256

/* Of one record. */
typedef struct {
    int     producer;
    char    key; /* or '+' or '-' */
    int32_t sequence;
    int32_t leader_epoch;
    int64_t serial;
} story_batch_t;

static inline bool
story_is_marker(const story_batch_t *batch)
{
    return batch->key == '+' || batch->key == '-';
}

static inline bool
story_is_transactional(const story_batch_t *batch)
{
    return batch->producer >= 1 && batch->producer <= 3;
}

typedef struct {
    story_batch_t batches[STORY_MAX_BATCHES]; /* by offset */
    int64_t       end;
} story_history_t;

typedef struct {
    size_t          since; /* so many changes of the platter */
    kf_uuid_t       topic_id;
    story_history_t history; /* the log is a beginning of it, with no hole */
    story_history_t former;  /* or of this one, until it has been cut back */
    int64_t         least_end;
    int64_t         least_start;
    int64_t         most_start;
    bool            follows;
    bool            compacted;
    bool            incomplete; /* it may not have seen each batch of a producer */
    bool            lossy; /* it was compacted for records that an election then lost */
} story_promise_t;

typedef struct {
    platter_t      *platter;
    story_promise_t now;
    story_promise_t promises[STORY_MAX_PROMISES];
    size_t          count;
} story_t;

/* What is being tried, for the message of a failure. */
extern char story_context[256];

#define STORY_EXPECT(holds) ((holds) ? (void) 0 : story_fail(#holds))

void story_fail(const char *what);

/* Starts the trio over.  A story is large, and its caller's. */
void story_begin(story_t *story);
void story_end(story_t *story);

/* A step that meets a fault of the disk is repeated.  False if the log went offline. */
bool story_play(story_t *story, const char *script);

/* Begins `sequel` with a cut after `count` changes of `story`.  Nothing is loaded yet. */
void story_cut(const story_t *story, size_t count, platter_fate_t fate, story_t *sequel);

/* Loads the log and holds it to the promise.  What it has then is the history. */
void story_check(story_t *story);

/* For a follower's sequel: the leader is where it was at the end of `story`. */
void story_rejoin(story_t *sequel, const story_t *story);

#endif
