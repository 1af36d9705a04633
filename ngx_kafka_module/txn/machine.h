/*
 * The coordinator of transactions, over __transaction_state.
 *
 * It has one more effect than other coordinators: a transaction that is decided leaves an
 * order for its markers.  The host may send them once the writes before the order are
 * committed, and says when every partition has its own.
 *
 * A classic producer keeps its epoch, so a marker that came late would end its next
 * transaction.  If one may still be on its way, the order is recalled: the next has a
 * higher coordinator epoch, and a partition that has its marker refuses the earlier one.
 */

#ifndef KF_TXN_MACHINE_H
#define KF_TXN_MACHINE_H

#include "coordinator/coordinator.h"

#include "protocol/schema_structs.h"

#include "txn/messages.def"

#include "protocol/schema_end.h"

#define KF_MAX_ENLISTED 100000 /* partitions in one request */

/* A producer's last epoch.  The one above is kept for the marker that fences it. */
#define KF_LAST_EPOCH (INT16_MAX - 1)

extern const kf_machine_t kf_txn_machine;
extern const kf_api_t     kf_enlist_api;

/* What a transaction must hold before it can commit the group's offsets. */
kf_txn_partition_t kf_offsets_partition(const kf_image_t         *image,
                                        const kf_broker_config_t *config,
                                        kf_str_t                  group_id);

/*
 * It borrows from the state until the next event.  To the coordinator epoch, the host
 * adds the leader epoch of `partition`.
 */
typedef struct {
    kf_str_t        id;
    int32_t         partition;
    kf_txn_marker_t marker;
} kf_txn_order_t;

/* False if there is none.  The host names it by a `ticket` above 0 that it never reuses.
 */
bool kf_txn_take_order(kf_coordinator_t *c, int64_t ticket, kf_txn_order_t *order);

/* False once it is recalled, or its partition unloaded.  Another takes its place. */
bool kf_txn_order_stands(const kf_coordinator_t *c, kf_str_t id, int64_t ticket);

/* Events, for an order that stands.  The second is for a marker whose fate is unknown. */
bool kf_txn_order_done(kf_coordinator_t *c, kf_str_t id);
bool kf_txn_order_in_doubt(kf_coordinator_t *c, kf_str_t id);

#endif
