/*
 * The coordinator duty's answers, each held until what it rests on is replicated, and
 * while another node may have taken that over.
 */

#ifndef KF_ANSWERS_H
#define KF_ANSWERS_H

#include "coordinator/duty.h"

/* An answer rests on a shard's records below an offset. */
typedef struct {
    kf_shard_t *shard;
    int64_t     offset;
} kf_need_t;

typedef struct kf_visit {
    kf_ask_t     ask;
    kf_letter_t *letter; /* its arena holds the visit */
    KF_ARRAY_OF(kf_need_t) needs;
    size_t      bytes;
    kf_holder_t holder;
    TAILQ_ENTRY(kf_visit) link;
} kf_duty_visit_t;

/* In the event that answered it, once the shards have its writes.  False without memory.
 */
bool kf_answer_list_needs(kf_coordinator_duty_t *duty, kf_duty_visit_t *visit);

void kf_answer_send(kf_coordinator_duty_t *duty,
                    kf_duty_visit_t       *visit); /* it is in no queue */

/* Sends the held ones whose needs are met. */
void kf_answers_release(kf_coordinator_duty_t *duty);

/* Before a shard is dropped: the requests that wait for it are put to the machine again.
 */
void kf_answers_recall(kf_coordinator_duty_t *duty, const kf_shard_t *shard);

#endif
