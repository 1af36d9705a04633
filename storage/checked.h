/*
 * The stretches of a log that readers have checked since it was loaded.  A head keeps the
 * longest few.  They change under its mutex, and are read with no lock.
 */

#ifndef KF_CHECKED_H
#define KF_CHECKED_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define KF_CHECKED_STRETCHES 3 /* so many fit a cell of the size of a segment's */

/* Zeros for none. */
typedef struct {
    int64_t  first_offset;
    int64_t  end_offset;
    uint32_t end_position; /* unless a segment ends there too */
} kf_stretch_t;

typedef struct {
    _Atomic uint32_t sequence; /* odd during a change */
    kf_stretch_t     stretches[KF_CHECKED_STRETCHES];
} kf_checked_t;

/* The one that has `offset` or ends there.  During a change it finds none. */
kf_stretch_t kf_checked_find(const kf_checked_t *checked, int64_t offset);

void kf_checked_add(kf_checked_t *checked, kf_stretch_t stretch);

/* Positions have changed in the segments from `first` up to `end`. */
void kf_checked_leave(kf_checked_t *checked, int64_t first, int64_t end);

#endif
