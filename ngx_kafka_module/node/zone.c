#include "node/zone.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "storage/files.h"

static void *
carve(uint8_t **next, size_t size)
{
    uint8_t *start = *next;

    *next += roundup(size, 64);

    return start;
}

static uint32_t
count_heads(size_t size)
{
    return MIN(size / KF_ZONE_BYTES_PER_HEAD, INT32_MAX);
}

static size_t
mapped_size(size_t size)
{
    return roundup(size, 64) + count_heads(size) * sizeof(kf_traffic_t);
}

/* An eighth for each image and for segments; producers get what the heads leave. */
static int
lay_out(kf_zone_t *zone)
{
    uint8_t *next = (uint8_t *) zone->shared, *end = next + zone->size;
    size_t   eighth = zone->size / 8;
    size_t   header = sizeof(kf_shared_t) + zone->seat_count * sizeof(kf_seat_t);

    _Static_assert(sizeof(kf_head_t) <= KF_ZONE_BYTES_PER_HEAD / 4,
                   "heads fit a quarter");

    if (header > eighth) {
        return ENOBUFS;
    }

    carve(&next, header);
    zone->head_count = count_heads(zone->size);
    zone->traffic = (kf_traffic_t *) ((uint8_t *) zone->shared + roundup(zone->size, 64));
    zone->heads = carve(&next, zone->head_count * sizeof(kf_head_t));
    zone->images[0] = carve(&next, eighth);
    zone->images[1] = carve(&next, eighth);
    zone->max_image_bytes = eighth - sizeof(kf_published_t);

    kf_store_shared_t *store = &zone->shared->store;

    kf_pool_init(&store->cells, carve(&next, eighth), eighth, sizeof(kf_log_cell_t));
    kf_pool_init(&store->producers, next, end - next, sizeof(kf_producer_t));
    zone->shared->run_id = kf_uuid_random();

    return 0;
}

int
kf_zone_create(kf_zone_t *zone, size_t size, uint32_t seat_count)
{
    *zone = (kf_zone_t){.size = size, .directory = -1};
    memset(zone->doors, -1, sizeof(zone->doors));
    memset(zone->raft_door, -1, sizeof(zone->raft_door));
    zone->memory = memfd_create("ngx_kafka_zone", MFD_CLOEXEC);

    if (zone->memory < 0 || ftruncate(zone->memory, (off_t) mapped_size(size)) != 0
        || (zone->wakers = calloc(seat_count, sizeof(int))) == NULL) {
        return errno;
    }

    for (int door = 0; door <= KF_DOOR_COUNT; door++) {
        if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                       door < KF_DOOR_COUNT ? zone->doors[door] : zone->raft_door)
            != 0) {
            return errno;
        }
    }

    for (; zone->seat_count < seat_count; zone->seat_count++) {
        if ((zone->wakers[zone->seat_count] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC))
            < 0) {
            return errno;
        }
    }

    void *memory = mmap(NULL, mapped_size(size), PROT_READ | PROT_WRITE, MAP_SHARED,
                        zone->memory, 0);

    if (memory == MAP_FAILED) {
        return errno;
    }

    zone->shared = memory;

    return lay_out(zone);
}

void
kf_zone_measure(const kf_zone_t *zone, kf_zone_use_t uses[KF_ZONE_TABLES])
{
    const kf_shared_t *shared = zone->shared;
    const kf_pool_t *cells = &shared->store.cells, *producers = &shared->store.producers;

    uses[0] = (kf_zone_use_t){"partitions", .capacity = zone->head_count};
    uses[1] = (kf_zone_use_t){"metadata",
                              (int64_t) zone->images[shared->image_sequence & 1]->len,
                              (int64_t) zone->max_image_bytes};
    uses[2] = (kf_zone_use_t){"segments", cells->taken, cells->capacity};
    uses[3] = (kf_zone_use_t){"producers", producers->taken, producers->capacity};

    for (uint32_t i = 0; i < shared->heads_touched; i++) {
        uses[0].used += kf_head_in_use(&zone->heads[i]);
    }
}

/* Every table grows in step with the zone. */
bool
kf_zone_fits(const kf_zone_t *zone, size_t size)
{
    kf_zone_use_t uses[KF_ZONE_TABLES];
    double        fullest = 0;

    kf_zone_measure(zone, uses);

    for (int i = 1; i < KF_ZONE_TABLES; i++) {
        fullest = MAX(fullest, (double) uses[i].used / (double) uses[i].capacity);
    }

    return uses[0].used <= count_heads(size)
           && fullest * (double) zone->size <= (double) size;
}

void
kf_zone_leave(kf_zone_t *zone)
{
    for (uint32_t seat = 0; seat < zone->seat_count; seat++) {
        kf_file_close(&zone->wakers[seat]);
    }

    for (int duty = 0; duty < KF_DOOR_COUNT; duty++) {
        kf_file_close(&zone->doors[duty][0]);
        kf_file_close(&zone->doors[duty][1]);
    }

    kf_file_close(&zone->raft_door[0]);
    kf_file_close(&zone->raft_door[1]);
    kf_file_close(&zone->directory);
    kf_file_close(&zone->memory);
}

void
kf_zone_destroy(kf_zone_t *zone)
{
    kf_zone_leave(zone);
    free(zone->wakers);

    if (zone->shared != NULL) {
        munmap(zone->shared, mapped_size(zone->size));
    }
}

kf_uuid_t
kf_zone_run_id(const kf_zone_t *zone)
{
    kf_uuid_t run_id = zone->shared->run_id;
    uint32_t  stops = zone->shared->stops;

    memcpy(run_id.bytes + sizeof(run_id.bytes) - sizeof(stops), &stops, sizeof(stops));

    return run_id;
}

bool
kf_zone_write_image(kf_zone_t *zone, int64_t index, const uint8_t *bytes, size_t len)
{
    uint64_t        next = zone->shared->image_sequence + 1;
    kf_published_t *published = zone->images[next & 1];

    if (len > zone->max_image_bytes) {
        return false;
    }

    atomic_thread_fence(memory_order_release);
    published->index = index;
    published->len = len;
    memcpy(published->bytes, bytes, len);
    zone->shared->image_sequence = next;
    zone->shared->image_index = index;

    return true;
}

kf_image_t *
kf_zone_read_image(const kf_zone_t *zone, uint64_t *sequence)
{
    for (;;) {
        uint64_t              seen = zone->shared->image_sequence;
        const kf_published_t *published = zone->images[seen & 1];
        kf_image_t           *image = kf_image_new();
        size_t                len = *(const volatile size_t *) &published->len;

        /* It decodes a private copy, so a torn one does no harm before it is noticed. */
        bool loaded = image != NULL
                      && (seen == 0
                          || kf_image_apply(image, published->index, KF_IMAGE_IN_ZONE,
                                            published->bytes, len));

        atomic_thread_fence(memory_order_acquire);

        bool current = zone->shared->image_sequence == seen;

        if (current && loaded) {
            if (sequence != NULL) {
                *sequence = seen;
            }

            return image;
        }

        kf_image_drop(image);

        if (current) {
            return NULL;
        }
    }
}
