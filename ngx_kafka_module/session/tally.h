/*
 * What clients have asked of one broker or proxy since nginx started.  The master makes
 * the memory and keeps it across reloads.  Each process adds to a sheet of its own, on
 * its event loop, and a later process goes on where that one stopped.  Any thread may
 * read.
 *
 * A NULL tally counts nothing, and has no connections.
 */

#ifndef KF_TALLY_H
#define KF_TALLY_H

#include "protocol/apis.h"
#include "session/close_reason.h"

#define KF_TALLY_SHEETS   1024
#define KF_LATENCY_BOUNDS 14

/* Besides Kafka's codes, from -1 to the one before these. */
#define KF_TALLIED_OTHER  253
#define KF_TALLIED_CLOSED 254 /* no reply; the connection was closed */

typedef enum {
    KF_EVENT_LOGIN,
    KF_EVENT_FAILED_LOGIN,
    KF_EVENT_DENIAL,
    KF_EVENT_COUNT
} kf_event_t;

typedef struct {
    uint64_t requests[KF_LATENCY_BOUNDS + 1]; /* by the first bound that they kept */
    uint64_t nanoseconds;
    uint64_t request_bytes;
    uint64_t response_bytes;
} kf_api_totals_t;

typedef struct {
    uint64_t        events[KF_EVENT_COUNT];
    uint64_t        closed[KF_NAMED_CLOSE_REASONS];
    kf_api_totals_t apis[KF_API_COUNT]; /* in the order of kf_apis */
} kf_totals_t;

typedef struct {
    const kf_api_t *api;
    int64_t         nanoseconds;
    size_t          request_bytes;
    size_t          response_bytes;
    kf_error_t      error;
    bool            failed;
} kf_served_t;

typedef struct kf_tally kf_tally_t;

extern const int64_t kf_latency_bounds_ns[KF_LATENCY_BOUNDS];

kf_tally_t *kf_tally_create(void); /* NULL, with errno, if it fails */
void        kf_tally_destroy(kf_tally_t *tally);

/* Before a process adds anything.  No other living process has that sheet. */
void kf_tally_take_sheet(kf_tally_t *tally, unsigned index);

void kf_tally_request(kf_tally_t *tally, const kf_served_t *served);
void kf_tally_event(kf_tally_t *tally, kf_event_t event, uint64_t count);
void kf_tally_connections(kf_tally_t *tally, int change);
void kf_tally_close(kf_tally_t *tally, kf_close_reason_t reason);

void     kf_tally_sum(const kf_tally_t *tally, kf_totals_t *totals);
uint64_t kf_tally_errors(const kf_tally_t *tally, const kf_api_t *api, int code);

/* Those of a worker that was killed do not count. */
int64_t kf_tally_open_connections(const kf_tally_t *tally);

#endif
