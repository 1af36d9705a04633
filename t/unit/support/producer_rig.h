/* Transactional producers before the transaction machine, and a host for its orders. */

#ifndef PRODUCER_RIG_H
#define PRODUCER_RIG_H

#include "group_rig.h"

#include "txn/transaction.h"

#define PRODUCER_TIMEOUT_MS 10000
#define PRODUCER_PARK_MS    300 /* by then a parked request has its answer */

typedef struct {
    const char *name;  /* its transactional id */
    bool        bumps; /* it speaks version 2 of KIP-890 */
    int64_t     id;
    int16_t     epoch;
} producer_t;

/* The machine, with the topic "t0" of four partitions. */
int producer_start(void **state);

producer_t producer_unborn(const char *name, bool bumps); /* with no id yet */
producer_t producer_new(const char *name, bool bumps);

coord_call_t *producer_send_init(const producer_t *p);
coord_call_t *producer_send_add(const producer_t *p, int32_t partition);
coord_call_t *producer_send_end(const producer_t *p, bool commit);

/* The error of one of those, which has its answer.  The producer learns its epoch. */
kf_error_t producer_hear(producer_t *p, const coord_call_t *call);

kf_error_t producer_init(producer_t *p);
kf_error_t producer_add(producer_t *p, int32_t partition);
kf_error_t producer_end(producer_t *p, bool commit);

const kf_txn_value_t *producer_value(const char *name); /* or NULL */

/* Rewrites the id's record, as if the producer had come that far. */
void producer_age(producer_t *p, int16_t epoch);

typedef struct {
    kf_str_t    id; /* null if there was no order */
    int64_t     ticket;
    kf_marker_t marker;
    unsigned    partitions; /* of "t0", a bit for each */
} order_t;

order_t order_take(void);
bool    order_stands(order_t order);
void    order_finish(order_t order);
order_t order_carry_out(void); /* there must be one */

void producer_expect_replay(void);

#endif
