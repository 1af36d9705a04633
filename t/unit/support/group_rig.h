/*
 * A coordinator with a clock, some topics and a log that the test controls.  All
 * memory lasts until coord_stop().  Requests and answers go through their wire form.
 */

#ifndef GROUP_RIG_H
#define GROUP_RIG_H

#include <stdarg.h>
#include <stdio.h>

#include "group/group.h"

#include <cmocka.h>

#define COORD_GROUP          "readers"
#define COORD_TOPICS         4 /* "t0" to "t3" */
#define COORD_MAX_PARTITIONS 16
#define COORD_SESSION_MS     45000
#define COORD_REBALANCE_MS   60000

/* Partitions of those topics, a bit for each. */
typedef uint64_t parts_t;

#define PARTS(topic, bits) ((parts_t) (bits) << (COORD_MAX_PARTITIONS * (topic)))

typedef struct {
    const kf_machine_t *machine;
    kf_coordinator_t   *c;
    kf_broker_config_t  config;
    kf_image_t         *image;
    kf_arena_t          arena;
    uint64_t            seed;
    int64_t             now_ms;
    bool                repeating;        /* asks are marked as put again */
    const char         *principal;        /* of asks; NULL with no authorizer */
    kf_permit_t        *permit;           /* of asks */
    int64_t             guard;            /* of asks */
    int64_t             last_producer_id; /* each ask has the next to spare */
    kf_write_t         *log;
    size_t              log_len;
    size_t              log_room;
} coord_t;

extern coord_t coord;

typedef struct {
    kf_ask_t    ask;
    const void *out; /* NULL while it is parked, and for a draft */
} coord_call_t;

int      coord_start(void **state); /* of groups */
void     coord_start_machine(const kf_machine_t *machine);
int      coord_stop(void **state);
uint32_t coord_random(uint32_t below);
void     coord_set(const char *key, const char *value);
kf_str_t coord_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Topics.  These change only the image; coord_announce() tells the coordinator. */
void                     coord_create(kf_str_t name, int32_t partitions);
void                     coord_grow(int topic, int32_t partitions);
void                     coord_delete(int topic);
void                     coord_announce(void);
kf_str_t                 coord_name(int topic);
const kf_topic_record_t *coord_topic(int topic); /* or NULL */
parts_t                  coord_partitions(int topic);

/* After an event that the test has handed to `coord.c` itself. */
void coord_take_effects(bool event_succeeded);

coord_call_t *coord_send(kf_api_key_t key, int16_t version, const void *in);
const void *coord_ask(kf_api_key_t key, int16_t version, const void *in); /* not parked */
void        coord_advance(int64_t ms);

/* How much of what later records replace is missing from the log. */
typedef enum {
    COORD_WHOLE,
    COORD_PARTLY_COMPACTED,
    COORD_COMPACTED
} coord_log_t;

/* A new coordinator takes over from the log.  Parked requests get NOT_COORDINATOR. */
void coord_reload(coord_log_t log);

/* Each form of the log gives the live state, as `print` shows it. */
void coord_expect_replay_of(void (*print)(FILE *out, const kf_coordinator_t *c));

/* The same for COORD_GROUP, as far as it is meant to be kept. */
void coord_expect_replay(void);

/* group_requests.c: the requests of a consumer in COORD_GROUP. */

kf_string_array_t           coord_names(unsigned topics); /* a bit for each */
kf_topic_partitions_array_t parts_to_ids(parts_t parts);
parts_t                     parts_from_ids(kf_topic_partitions_array_t topics);
parts_t                     parts_from_names(kf_owned_partitions_array_t topics);

typedef kf_consumer_group_heartbeat_request_t  beat_t;
typedef kf_consumer_group_heartbeat_response_t beat_reply_t;

beat_t coord_idle_beat(kf_str_t member_id, int32_t epoch);
beat_t coord_full_beat(kf_str_t member_id, int32_t epoch, unsigned topics, parts_t owned);
const beat_reply_t *coord_beat(beat_t in);

const kf_described_consumer_group_t *coord_describe(void);

kf_join_group_request_t coord_join(kf_str_t member_id, unsigned topics, parts_t owned);
kf_sync_group_request_t coord_sync(kf_str_t member_id, int32_t generation);
kf_error_t coord_heartbeat(kf_str_t member_id, kf_str_t instance_id, int32_t generation);
kf_error_t coord_leave(kf_str_t member_id, kf_str_t instance_id);

kf_str_t                 coord_assignment(parts_t parts);
parts_t                  coord_assigned(kf_str_t assignment);
const kf_subscription_t *coord_subscription(kf_str_t metadata);

kf_error_t coord_commit(kf_str_t member_id, int32_t epoch, int topic, int32_t partition,
                        int64_t offset);
int64_t    coord_committed(int topic, int32_t partition);

#endif
