/*
 * The memory and descriptors that all workers of one data directory share.  The master
 * makes a zone and keeps it across reloads; workers inherit it, at the same address.
 *
 * It is laid out once, as arrays, and no allocator runs in it.  Pages cost nothing until
 * they are touched.
 */

#ifndef KF_ZONE_H
#define KF_ZONE_H

#include "metadata/image.h"
#include "storage/head.h"

#define KF_MIN_ZONE_SIZE       ((size_t) 1 << 20)
#define KF_ZONE_BYTES_PER_HEAD 4096
#define KF_WATCH_BUCKETS       4096
#define KF_MAX_PEERS           64
#define KF_BEARINGS            127 /* more than there are peers */

/* Work that has one owner per node. */
typedef enum {
    KF_DUTY_CONTROLLER,
    KF_DUTY_GROUPS,
    KF_DUTY_TRANSACTIONS,
    KF_DUTY_JANITOR,
    KF_DUTY_REPLICATOR,
    KF_DUTY_COUNT
} kf_duty_t;

#define KF_DOOR_COUNT KF_DUTY_JANITOR /* the duties before it take questions */

/* A worker's place in the zone. */
typedef struct {
    _Atomic uint32_t occupants; /* so far */
    _Atomic uint32_t leavers;   /* those of them that left in good order */
    _Atomic uint32_t signals;
    _Atomic uint64_t changed[KF_WATCH_BUCKETS / 64];
} kf_seat_t;

typedef struct {
    int64_t index;
    size_t  len;
    uint8_t bytes[];
} kf_published_t;

/* What the controller duty has found out about this node.  An id is set before its flag.
 */
typedef struct {
    kf_uuid_t    directory_id;
    kf_uuid_t    clean_run_id;
    kf_uuid_t    cluster_id;
    _Atomic bool has_directory;
    _Atomic bool has_cluster;
    _Atomic bool is_empty;
    _Atomic bool vetted;  /* its peers do not show it to be in the wrong cluster */
    _Atomic bool retired; /* it has been unregistered */
    _Atomic int64_t
        awake_ms; /* when its quorum last ran; monotonic, and 0 once it has stopped */
} kf_self_t;

/* When a peer last did each of these; monotonic. */
typedef struct {
    _Atomic uint32_t owner;      /* its node id plus one, or 0 */
    _Atomic int64_t  abreast_ms; /* showed no newer metadata than this node's */
    _Atomic int64_t  fetched_ms;
    _Atomic int64_t  greeted_ms; /* asked for this node's card */
} kf_bearing_t;

/* What clients have moved through this node's replicas of one topic. */
typedef struct {
    _Atomic uint64_t bytes_in;
    _Atomic uint64_t records_in;
    _Atomic uint64_t bytes_out;
} kf_traffic_t;

/* How the cluster has changed, as this node saw it.  The controller duty writes it. */
typedef struct {
    _Atomic int32_t  controller_id; /* the last that was known */
    _Atomic int64_t  controller_ms; /* when it was in reach; monotonic, and 0 for never */
    _Atomic uint64_t controller_changes;

    /* Of the partitions that this node leads after the change. */
    _Atomic uint64_t leader_changes;
    _Atomic uint64_t isr_shrinks;
    _Atomic uint64_t isr_expansions;
} kf_history_t;

typedef struct {
    _Atomic uint32_t  generation; /* of the configuration; a reload raises it */
    _Atomic uint32_t  duties[KF_DUTY_COUNT]; /* how many holders each has had */
    _Atomic uint32_t  stops;
    _Atomic uint32_t  reported_problem; /* a checksum of the controller's last */
    kf_uuid_t         run_id;
    _Atomic uint64_t  image_sequence; /* its low bit picks the current image; 0 is none */
    _Atomic int64_t   image_index;
    _Atomic uint64_t  producer_ids; /* the next one in the node's block */
    _Atomic uint32_t  heads_touched;
    _Atomic int64_t   retained_ms;    /* the last retention check; monotonic */
    _Atomic bool      review_wanted;  /* of the ISRs */
    _Atomic int64_t   leader_paid_us; /* see replication/throttle.h */
    _Atomic int64_t   follower_paid_us;
    kf_bearing_t      bearings[KF_BEARINGS]; /* see kf_bearing_of() */
    kf_self_t         self;
    kf_history_t      history;
    kf_store_shared_t store;
    kf_seat_t         seats[];
} kf_shared_t;

typedef struct {
    kf_shared_t    *shared;
    size_t          size;
    kf_head_t      *heads;
    uint32_t        head_count;
    kf_traffic_t   *traffic; /* as many; they lie beyond `size` */
    kf_published_t *images[2];
    size_t          max_image_bytes;
    uint32_t        seat_count;

    int  memory;    /* locks on its bytes say who holds a seat or a duty */
    int  directory; /* -1 until the master opens it; its flock is the zone's claim */
    int *wakers;    /* an eventfd for each seat */
    int  doors[KF_DOOR_COUNT][2]; /* see mailbox.h */
    int  raft_door[2];            /* for peers' streams, to the quorum */
} kf_zone_t;

/* 0 or an errno value.  Call kf_zone_destroy() either way. */
int  kf_zone_create(kf_zone_t *zone, size_t size, uint32_t seat_count);
void kf_zone_destroy(kf_zone_t *zone);

#define KF_ZONE_TABLES 4

typedef struct {
    const char *name;
    int64_t     used;
    int64_t     capacity;
} kf_zone_use_t;

/* Any thread. */
void kf_zone_measure(const kf_zone_t *zone, kf_zone_use_t uses[KF_ZONE_TABLES]);

/* Whether a zone of `size` bytes would hold what this one does. */
bool kf_zone_fits(const kf_zone_t *zone, size_t size);

/* Closes this process's descriptors, and so gives up its locks.  The memory stays. */
void kf_zone_leave(kf_zone_t *zone);

/* What the node registers under.  It changes at a clean stop, should the zone live on. */
kf_uuid_t kf_zone_run_id(const kf_zone_t *zone);

/* The one writer replaces the image.  False if it does not fit. */
bool kf_zone_write_image(kf_zone_t *zone, int64_t index, const uint8_t *bytes,
                         size_t len);

/*
 * A private copy of the current image, for any thread, with no lock.  It is empty before
 * the first one is published, and NULL without memory.  `sequence` may be NULL.
 */
kf_image_t *kf_zone_read_image(const kf_zone_t *zone, uint64_t *sequence);

#endif
