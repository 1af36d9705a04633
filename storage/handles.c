#include "handles.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "files.h"

#define REMEMBERED_POINTS 4
#define SHELF_SLOTS       4096
#define SLOT_BITS_PER_LOG 2

/* Clients choose none of it, so the hash needs no key. */
typedef struct {
    kf_head_t *head;
    int64_t    segment;
    uint32_t   incarnation;
    uint32_t   generation;
} handle_key_t;

typedef struct {
    kf_page_sums_t sums; /* first, for the taker */
    handle_key_t   key;
} shelved_t;

struct kf_handle {
    handle_key_t  key;
    kf_store_t   *store;
    kf_handles_t *cache; /* NULL for a private handle */
    int           fds[KF_SEGMENT_FILES];
    unsigned      users;
    unsigned      point_count;
    kf_point_t    points[REMEMBERED_POINTS];

    TAILQ_ENTRY(kf_handle) idle_link;
    UT_hash_handle hh;
};

struct kf_handles {
    kf_handle_t *table;
    size_t       max_handles;
    size_t       in_use;
    void (*close_later)(void *context, int fd);
    void *context;

    TAILQ_HEAD(, kf_handle) idle;

    shelved_t *_Atomic shelf[SHELF_SLOTS];
};

kf_handles_t *
kf_handles_new(size_t max_handles, void (*close_later)(void *context, int fd),
               void  *context)
{
    kf_handles_t *handles = calloc(1, sizeof(*handles));

    if (handles != NULL) {
        handles->max_handles = max_handles;
        handles->close_later = close_later;
        handles->context = context;
        TAILQ_INIT(&handles->idle);
    }

    return handles;
}

static void
evict(kf_handles_t *handles, kf_handle_t *handle)
{
    for (int file = 0; file < KF_SEGMENT_FILES; file++) {
        if (handle->fds[file] >= 0) {
            handles->close_later(handles->context, handle->fds[file]);
        }
    }

    TAILQ_REMOVE(&handles->idle, handle, idle_link);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table has the handle */
    HASH_DEL(handles->table, handle);
    free(handle);
}

static void
evict_down_to(kf_handles_t *handles, size_t count)
{
    while (HASH_COUNT(handles->table) > count && !TAILQ_EMPTY(&handles->idle)) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): TAILQ_REMOVE moved the head on */
        evict(handles, TAILQ_FIRST(&handles->idle));
    }
}

static void
free_shelved(shelved_t *shelved)
{
    if (shelved != NULL) {
        free(shelved->sums.crcs);
        free(shelved);
    }
}

void
kf_handles_free(kf_handles_t *handles)
{
    if (handles != NULL) {
        evict_down_to(handles, 0);

        for (size_t i = 0; i < SHELF_SLOTS; i++) {
            free_shelved(handles->shelf[i]);
        }

        free(handles);
    }
}

static bool
current(const kf_handle_t *handle)
{
    kf_log_t log = {handle->store, handle->key.head,
                    .incarnation = handle->key.incarnation};

    return kf_log_unchanged(&log, &(kf_view_t){.generation = handle->key.generation});
}

void
kf_handles_prune(kf_handles_t *handles)
{
    for (kf_handle_t *handle = TAILQ_FIRST(&handles->idle), *next; handle;
         handle = next) {
        next = TAILQ_NEXT(handle, idle_link);

        if (!current(handle)) {
            evict(handles, handle);
        }
    }
}

bool
kf_handles_exhausted(const kf_handles_t *handles)
{
    return handles->in_use >= handles->max_handles;
}

kf_handle_t *
kf_handle_get(const kf_log_t *log, const kf_view_t *view, int64_t segment)
{
    kf_handles_t *handles = log->may_block ? NULL : log->store->handles;
    handle_key_t  key = {log->head, segment, log->incarnation, view->generation};
    kf_handle_t  *handle = NULL;

    if (handles != NULL) {
        /* NOLINTNEXTLINE(clang-analyzer-core.Undefined*): the key has no padding */
        HASH_FIND(hh, handles->table, &key, sizeof(key), handle);
    }

    if (handle != NULL) {
        if (handle->users++ == 0) {
            TAILQ_REMOVE(&handles->idle, handle, idle_link);
            handles->in_use++;
        }

        return handle;
    }

    if ((handle = malloc(sizeof(*handle))) == NULL) {
        return NULL;
    }

    *handle =
        (kf_handle_t){key, log->store, handles, .fds = {-1, -1, -1, -1, -1}, .users = 1};

    if (handles != NULL) {
        evict_down_to(handles, handles->max_handles - 1);
        HASH_ADD(hh, handles->table, key, sizeof(key), handle);

        if (handle->hh.tbl == NULL) {
            free(handle);
            return NULL;
        }

        handles->in_use++;
    }

    return handle;
}

void
kf_handle_put(kf_handle_t *handle)
{
    if (handle == NULL || --handle->users > 0) {
        return;
    }

    if (handle->cache != NULL) {
        TAILQ_INSERT_TAIL(&handle->cache->idle, handle, idle_link);
        handle->cache->in_use--;
        evict_down_to(handle->cache, handle->cache->max_handles);
        return;
    }

    for (int file = 0; file < KF_SEGMENT_FILES; file++) {
        kf_file_close(&handle->fds[file]);
    }

    free(handle);
}

static int
open_once(kf_handle_t *handle, kf_segment_file_t file, int flags, int *fd)
{
    int error = 0;

    if (handle->fds[file] < 0) {
        char path[NAME_MAX + sizeof("/") + sizeof(kf_segment_name_t)];

        snprintf(path, sizeof(path), "%.*s/%s", NAME_MAX, handle->key.head->name,
                 kf_segment_name(handle->key.segment, file).text);
        error = kf_file_open(handle->store->directory, path, flags, &handle->fds[file]);

        /* The name may since have passed to a new topic. */
        if (!current(handle)) {
            kf_file_close(&handle->fds[file]);
            error = ESTALE;
        }
    }

    *fd = handle->fds[file];

    return error;
}

int
kf_handle_fd(kf_handle_t *handle, kf_segment_file_t file, int *fd)
{
    return open_once(handle, file, O_RDWR, fd);
}

int
kf_handle_make_fd(kf_handle_t *handle, kf_segment_file_t file, int *fd)
{
    return open_once(handle, file, O_RDWR | O_CREAT, fd);
}

void
kf_handle_remember(kf_handle_t *handle, kf_point_t point)
{
    uint32_t known;

    if (!kf_handle_recall(handle, point.offset, &known)) {
        handle->points[handle->point_count++ % REMEMBERED_POINTS] = point;
    }
}

bool
kf_handle_recall(const kf_handle_t *handle, int64_t offset, uint32_t *position)
{
    for (unsigned i = 0; i < REMEMBERED_POINTS && i < handle->point_count; i++) {
        if (handle->points[i].offset == offset) {
            *position = handle->points[i].position;
            return true;
        }
    }

    return false;
}

/* Neighbouring heads have neighbouring slots, so that few of them compete for one. */
static shelved_t *
swap_shelved(const kf_handle_t *handle, shelved_t *shelved)
{
    kf_handles_t *handles = handle->store->handles;
    uint64_t      mixed = (uint64_t) handle->key.segment * 0x9e3779b97f4a7c15;
    size_t slot = (uintptr_t) handle->key.head / sizeof(kf_head_t) << SLOT_BITS_PER_LOG
                  | mixed >> (64 - SLOT_BITS_PER_LOG);

    return handles ? atomic_exchange(&handles->shelf[slot % SHELF_SLOTS], shelved)
                   : shelved;
}

kf_page_sums_t *
kf_handle_take_sums(kf_handle_t *handle)
{
    shelved_t *shelved = swap_shelved(handle, NULL);

    if (shelved != NULL
        && memcmp(&shelved->key, &handle->key, sizeof(handle->key)) == 0) {
        return &shelved->sums;
    }

    free_shelved(shelved);

    if ((shelved = malloc(sizeof(*shelved))) == NULL) {
        return NULL;
    }

    *shelved = (shelved_t){.key = handle->key};

    return &shelved->sums;
}

void
kf_handle_give_sums(kf_handle_t *handle, kf_page_sums_t *sums)
{
    if (sums != NULL) {
        free_shelved(swap_shelved(handle, (shelved_t *) sums));
    }
}
