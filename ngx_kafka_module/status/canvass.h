/*
 * Collects a census from this node and from each other that is not fenced, on the event
 * loop.  It dials them anew, so it holds up no other errand and leaves nothing open.
 */

#ifndef KF_CANVASS_H
#define KF_CANVASS_H

#include "peer/channel.h"
#include "status/census.h"

typedef struct kf_canvass kf_canvass_t;

typedef struct {
    int32_t            node_id;
    const kf_census_t *census; /* NULL if it gave none */
    kf_arena_t         arena;

    kf_canvass_t *canvass;
    bool          settled;
    bool          sent;
    kf_channel_t  channel;
    kf_errand_t   errand;
    kf_census_t   received;
} kf_respondent_t;

/* The owner zeroes it and sets the first group of fields.  It keeps the node from leaving
 * until `done`, and after that any thread may read what was collected. */
struct kf_canvass {
    kf_node_t          *node;
    kf_mailbox_t       *groups;
    kf_census_request_t request; /* to the others */
    kf_timer_t         *wake;    /* posted once it is `done` */

    bool        done;
    kf_image_t *image;
    KF_ARRAY_OF(kf_respondent_t) respondents; /* this node comes first */

    kf_census_taker_t taker;
    kf_timer_t        timer;
    int64_t           deadline_ms;
};

/* False without memory.  Call kf_canvass_free() either way, but not before `done`. */
bool kf_canvass_start(kf_canvass_t *canvass);
void kf_canvass_free(kf_canvass_t *canvass);

#endif
