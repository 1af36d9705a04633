/* What the files of Produce share.  A call's state is a kf_production_t. */

#ifndef KF_PRODUCE_H
#define KF_PRODUCE_H

#include "broker/enlist.h"
#include "broker/partition.h"
#include "storage/admit.h"

#define KF_ADDING_PRODUCE_VERSION 12 /* a write adds its partition to the transaction */

typedef struct {
    uint64_t   guard;
    kf_batch_t batch;       /* as admitted */
    bool       is_in_frame; /* so it need not be admitted again */
    bool       is_due;
} kf_put_off_t;

typedef struct {
    const kf_produce_topic_t *topic;
    kf_payload_t              records;
    kf_produced_partition_t  *result;
    kf_put_off_t             *put_off;
} kf_produce_item_t;

typedef struct kf_unacknowledged kf_unacknowledged_t;

typedef struct {
    KF_ARRAY_OF(kf_produce_item_t) items;
    int32_t              next;
    size_t               inflated_bytes;
    int64_t              thread_ns;
    bool                 bomb_reported;
    kf_unacknowledged_t *unacknowledged;
    int64_t              hint_by_ms; /* 0 unless a leadership has ended under it */
    kf_enlistment_t     *enlistment; /* of those that this pass has put off */
    int                  passes;     /* that have ended */

    /* The item in hand. */
    bool              judged;
    kf_partition_t    partition;
    kf_admit_rules_t  rules;
    kf_admit_status_t verdict;
    kf_admitted_t     admitted;
} kf_production_t;

/* produce.c */

/* A step.  The first pass takes every item, and later ones those that were put off. */
void kf_produce_pass(kf_call_t *call);

/* produce_enlist.c */

/* Keeps the item in hand for the next pass, or refuses it.  False ends the call. */
bool kf_produce_put_off(kf_call_t *call, kf_production_t *state, kf_produce_item_t *item,
                        uint64_t guard);

/* A step: asks the coordinator about all that were put off, and starts the next pass. */
void kf_produce_enlist(kf_call_t *call);

/* produce_reply.c */

void kf_produce_refuse(const kf_call_t *call, kf_produced_partition_t *result,
                       kf_error_t error, const char *message);

/*
 * For each refused item.  A batch that is out of order because the one before it met a
 * passing error gets that error too.  At error 45 librdkafka takes a new epoch, and then
 * repeats the batches that all its other partitions have yet to acknowledge.
 */
void kf_produce_echo_setback(const kf_call_t *call, const kf_produce_item_t *item);

/* Has the reply wait for the item in hand, if it must.  False ends the call. */
bool kf_produce_note(kf_call_t *call, const kf_appended_t *appended,
                     kf_produced_partition_t *result);

/* After the last pass. */
void kf_produce_conclude(kf_call_t *call);

#endif
