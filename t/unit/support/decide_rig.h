/*
 * A controller with no log and no clock: each decision is encoded, applied and read back
 * from a snapshot.  Nodes count from 1, and a topic's id follows from its name.
 */

#ifndef DECIDE_RIG_H
#define DECIDE_RIG_H

#include <setjmp.h>
#include <stdarg.h>

#include "controller/decide.h"

#include <cmocka.h>

#define DECIDER_NODES 20
#define UNUSED        __attribute__((unused))

#define IDS(...)                                                                         \
    ((kf_int32_array_t){.items = (int32_t[]){__VA_ARGS__},                               \
                        .count = sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)})
#define CANCEL ((kf_int32_array_t){.is_null = true})

typedef enum {
    AFTER_CLEAN_STOP,
    AFTER_CRASH,
    AFTER_WIPE
} decider_past_t;

typedef struct {
    unsigned    run, directory;
    bool        running;
    const char *rack;
    int32_t     max_replicas;
} decider_node_t;

typedef struct {
    kf_broker_config_t config;
    kf_situation_t     situation;
    kf_image_t        *image;
    kf_arena_t         arena;
    decider_node_t     nodes[DECIDER_NODES + 1];
    kf_pulse_t         pulses[DECIDER_NODES];

    bool     repeats; /* puts each command again, which must change nothing */
    unsigned entries;
    size_t   largest_entry;
    int16_t  reader_version; /* the highest of any entry or snapshot */
} decider_t;

extern decider_t decider;

int decider_set_up(void **state);
int decider_tear_down(void **state);

#define DECIDER_TEST(name)                                                               \
    cmocka_unit_test_setup_teardown(name, decider_set_up, decider_tear_down)

/* Commits what it decides, until that is finished.  The outcome lasts until the next. */
kf_outcome_t decider_put(kf_command_t command);

/* Lets time pass, in which running nodes are heard, and keeps house until all is still.
 */
void decider_wait(int64_t ms);

/* Registers a new run, which is fenced until the next wait. */
kf_error_t decider_register(int32_t node, decider_past_t past);

/* These also wait, as long as it takes to show. */
void decider_found(int32_t node_count);
void decider_start(int32_t node, decider_past_t past);
void decider_kill(int32_t node);

void       decider_stop(int32_t node);
kf_error_t decider_unregister(int32_t node);

kf_uuid_t  decider_id(const char *topic);
kf_error_t decider_create(const char *topic, int32_t partitions, int16_t factor);
kf_error_t decider_create_on(const char *topic, kf_int32_array_t replicas);
kf_error_t decider_set(const char *topic, const char *name,
                       const char *value); /* or NULL */

/* It lasts until the next change. */
const kf_partition_record_t *decider_partition(const char *topic, int32_t index);

/* What the partition's leader would send now.  `members` has room for KF_MAX_REPLICAS. */
kf_isr_change_t decider_proposal(const char *topic, int32_t index, kf_int32_array_t isr,
                                 kf_isr_member_t *members);
kf_error_t      decider_propose(kf_isr_change_t change);
kf_error_t      decider_set_isr(const char *topic, int32_t index, kf_int32_array_t isr);

kf_error_t decider_elect(const char *topic, int32_t index, bool unclean);
kf_error_t decider_move(const char *topic, int32_t index, kf_int32_array_t replicas);

/* As in "leader=1 replicas=1,2 isr=1 elr=2 min=2".  What is empty or 1 is left out. */
const char *decider_show(const char *topic, int32_t index);

#endif
