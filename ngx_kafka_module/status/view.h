/*
 * Makes the structs that kafka_status shows (view.def), and writes them as metrics. These
 * functions only read what they are given, in any thread, and a view borrows from that.
 * Each gives false or NULL without memory.
 */

#ifndef KF_VIEW_H
#define KF_VIEW_H

#include <stdio.h>

#include "status/canvass.h"

#include "protocol/schema_structs.h"
#include "status/view.def"
#include "protocol/schema_end.h"

/* view_service.c */
bool kf_view_tally(kf_arena_t *arena, const kf_tally_t *tally,
                   kf_service_view_t *service);

/* view_cluster.c.  It leaves what is in the zone's history to the caller. */
kf_cluster_view_t *kf_view_cluster(kf_arena_t *arena, const kf_canvass_t *canvass);

/* metrics.c.  Prometheus's text format. */
void kf_metrics_write(FILE *out, const kf_status_view_t *status);

#endif
