/*
 * What clients have used lately, for quotas: one fixed mapping that the master makes and
 * every worker shares.  Each step is one atomic operation on one word, so there is no
 * lock, and a process may die anywhere.  A handle is for one thread of each process.
 *
 * A meter stays its owner's while it is in use, and for 16 to 32 seconds after.  Meters
 * for client ids that only a default matches have a table of their own, in which each
 * user has a share.  A user's ids that find no place are metered together, and so are
 * all who find none in the other table.
 */

#ifndef KF_METERS_H
#define KF_METERS_H

#include <stdint.h>

#include "base/str.h"

#define KF_WINDOW_MS       1000
#define KF_WINDOW_COUNT    11
#define KF_FULL_WINDOWS_MS ((int64_t) (KF_WINDOW_COUNT - 1) * KF_WINDOW_MS)

typedef enum {
    KF_METERED_PRODUCE, /* bytes */
    KF_METERED_FETCH,   /* bytes */
    KF_METERED_REQUEST, /* nanoseconds */
    KF_METERED_COUNT
} kf_metered_t;

typedef struct kf_meters kf_meters_t;
typedef struct kf_meter  kf_meter_t;

typedef struct {
    uint32_t named;  /* meters for users, and for ids that a quota names; by sixteens */
    uint32_t chosen; /* meters for other ids; by sixteens */
    uint32_t share;  /* a user keeps half as many of these, and never more than this */
} kf_meters_size_t;

#define KF_METERS_SIZE ((kf_meters_size_t){1 << 16, 1 << 18, 1 << 13})

typedef struct {
    kf_str_t     service;
    kf_str_t     user;
    kf_str_t     client_id;
    kf_metered_t rate;
    bool         by_user; /* whether each of the two tells meters apart */
    bool         by_client_id;
    bool         chosen; /* any other id would have had a meter too */
} kf_meter_name_t;

typedef struct {
    uint64_t amount;
    int64_t  span_ms; /* ten windows, and what has passed of the eleventh */
} kf_reading_t;

kf_meters_t *kf_meters_create(kf_meters_size_t size); /* NULL, with errno, if it fails */
void         kf_meters_destroy(kf_meters_t *meters);

/* Never NULL, and good for this turn of the loop.  `crowded`: it is not the name's own.
 */
kf_meter_t *kf_meters_find(kf_meters_t *meters, const kf_meter_name_t *name,
                           int64_t now_ms, bool *crowded);

void         kf_meter_add(kf_meter_t *meter, uint64_t amount, int64_t now_ms);
kf_reading_t kf_meter_read(const kf_meter_t *meter, int64_t now_ms);

#endif
