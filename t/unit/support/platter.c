#include "platter.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_CHANGES 4096
#define MAX_NODES   512
#define NAME_SIZE   40
#define SECTOR_SIZE 128 /* less than any disk's, so that small logs tear too */
#define ROOT        0
#define NOWHERE     (-1)

typedef enum {
    MAKE,
    RENAME,
    REMOVE,
    WRITE, /* within one sector */
    GROW,  /* the size that a lost write leaves, with zeros */
    TRUNCATE,
    SYNC,
    FAILED_SYNC
} kind_t;

typedef struct {
    int  folder;
    char name[NAME_SIZE];
} place_t;

typedef struct {
    kind_t  kind;
    int     node;
    place_t from;
    place_t to;
    size_t  start;
    size_t  end;
    uint8_t bytes[SECTOR_SIZE];
} change_t;

typedef struct {
    ino_t inode; /* 0 if it is not in the tree */
    bool  is_folder;

    /* While the tree is put back. */
    place_t  place;
    uint8_t *bytes;
    size_t   size;
} node_t;

struct platter {
    int      folder;
    size_t   count;
    size_t   settled; /* so many changes have come through a cut */
    int      node_count;
    node_t   nodes[MAX_NODES];
    change_t changes[MAX_CHANGES];
};

static platter_t    *recording;
static kf_file_ops_t below;

/* Of the file `name`, or of `fd` itself if that is empty.  Inodes are used again. */
static int
node_at(int fd, const char *name)
{
    struct stat about;
    int         node = recording ? recording->node_count - 1 : NOWHERE;

    if (fstatat(fd, name, &about, AT_EMPTY_PATH) != 0) {
        return NOWHERE;
    }

    while (node >= 0 && recording->nodes[node].inode != about.st_ino) {
        node--;
    }

    return node;
}

static place_t
place_of(int folder, const char *path)
{
    const char *slash = strrchr(path, '/');
    char        parent[PATH_MAX];
    place_t     place;

    snprintf(parent, sizeof(parent), "%.*s", slash ? (int) (slash - path) : 0, path);
    snprintf(place.name, NAME_SIZE, "%s", slash ? slash + 1 : path);
    place.folder = node_at(folder, parent);

    return place;
}

static void
record(change_t change)
{
    if (change.node != NOWHERE) {
        assert_true(recording->count < MAX_CHANGES);
        recording->changes[recording->count++] = change;
    }
}

static void
take_inode(node_t *node, int folder, const char *name)
{
    struct stat about;

    assert_int_equal(fstatat(folder, name, &about, AT_EMPTY_PATH), 0);
    node->inode = about.st_ino;
    node->is_folder = S_ISDIR(about.st_mode);
}

static void
record_making(int folder, const char *name)
{
    place_t place = place_of(folder, name);

    if (place.folder != NOWHERE) {
        assert_true(recording->node_count < MAX_NODES);
        take_inode(&recording->nodes[recording->node_count], folder, name);
        record((change_t){MAKE, recording->node_count++, .to = place});
    }
}

static int
recorded_openat(int folder, const char *name, int flags, mode_t mode)
{
    bool makes = (flags & O_CREAT) && !disk_has(folder, name);
    int  fd = below.openat(folder, name, flags, mode);

    if (fd >= 0 && makes) {
        record_making(folder, name);
    } else if (fd >= 0 && (flags & O_TRUNC)) {
        record((change_t){TRUNCATE, node_at(fd, ""), .end = 0});
    }

    return fd;
}

static ssize_t
recorded_pwrite(int fd, const void *bytes, size_t len, off_t at)
{
    ssize_t  written = below.pwrite(fd, bytes, len, at);
    change_t change = {WRITE, written > 0 ? node_at(fd, "") : NOWHERE, .end = at};

    while (change.node != NOWHERE && change.end < (size_t) (at + written)) {
        change.start = change.end;
        change.end = MIN(roundup(change.start + 1, SECTOR_SIZE), (size_t) (at + written));
        memcpy(change.bytes, (const uint8_t *) bytes + (change.start - at),
               change.end - change.start);
        record(change);
    }

    return written;
}

static int
recorded_ftruncate(int fd, off_t len)
{
    int result = below.ftruncate(fd, len);

    if (result == 0) {
        record((change_t){TRUNCATE, node_at(fd, ""), .end = len});
    }

    return result;
}

static int
recorded_fdatasync(int fd)
{
    int node = node_at(fd, "");
    int result = below.fdatasync(fd);

    record((change_t){result == 0 ? SYNC : FAILED_SYNC, .node = node});

    return result;
}

static int
recorded_mkdirat(int folder, const char *name, mode_t mode)
{
    int result = below.mkdirat(folder, name, mode);

    if (result == 0) {
        record_making(folder, name);
    }

    return result;
}

static int
recorded_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    change_t change = {RENAME, node_at(from_folder, from), place_of(from_folder, from),
                       .to = place_of(to_folder, to)};
    int      result = below.renameat(from_folder, from, to_folder, to);

    if (result == 0) {
        record(change);
    }

    return result;
}

static int
recorded_unlinkat(int folder, const char *name, int flags)
{
    change_t change = {REMOVE, node_at(folder, name), place_of(folder, name),
                       .to.folder = NOWHERE};
    int      result = below.unlinkat(folder, name, flags);

    if (result == 0) {
        record(change);
    }

    return result;
}

platter_t *
platter_new(int folder)
{
    platter_t *platter = malloc(sizeof(*platter));

    assert_non_null(platter);
    disk_empty(folder);
    memset(platter, 0, offsetof(platter_t, changes));
    platter->folder = folder;
    take_inode(&platter->nodes[platter->node_count++], folder, "");

    if (kf_file_ops.openat != recorded_openat) {
        below = kf_file_ops;
        kf_file_ops = (kf_file_ops_t){
            recorded_openat,    below.preadv2,    recorded_pwrite,   recorded_ftruncate,
            recorded_fdatasync, recorded_mkdirat, recorded_renameat, recorded_unlinkat};
    }

    return recording = platter;
}

/* The file or folder whose sync makes the change safe. */
static int
keeper_of(const change_t *change)
{
    return change->kind == MAKE     ? change->to.folder
           : change->kind <= REMOVE ? change->from.folder
                                    : change->node;
}

static void
find_safe(const platter_t *platter, size_t count, bool *safe)
{
    bool synced[MAX_NODES] = {0};

    for (size_t i = count; i-- > 0;) {
        const change_t *change = &platter->changes[i];

        if (change->kind == SYNC) {
            synced[change->node] = true;
        } else if (change->kind == FAILED_SYNC) {
            synced[change->node] &= platter->nodes[change->node].is_folder;
        }

        safe[i] = i < platter->settled || synced[keeper_of(change)];
    }
}

static bool
survives(const change_t *change, platter_fate_t fate, uint32_t (*random_below)(uint32_t))
{
    switch (fate) {
    case PLATTER_NAMES:
        return change->kind <= REMOVE;
    case PLATTER_CONTENTS:
        return change->kind > REMOVE;
    case PLATTER_HALF:
        return random_below(2) != 0;
    case PLATTER_MOST:
        return random_below(8) != 0;
    default:
        return fate == PLATTER_ALL;
    }
}

static void
resize(node_t *node, size_t size)
{
    if (size > node->size) {
        node->bytes = realloc(node->bytes, size);
        assert_non_null(node->bytes);
        memset(node->bytes + node->size, 0, size - node->size);
    }

    node->size = size;
}

static void
vacate(platter_t *platter, const place_t *place)
{
    for (int i = 1; i < platter->node_count; i++) {
        place_t *held = &platter->nodes[i].place;

        if (held->folder == place->folder && strcmp(held->name, place->name) == 0) {
            held->folder = NOWHERE;
        }
    }
}

static void
apply(platter_t *platter, const change_t *change)
{
    node_t *node = &platter->nodes[change->node];

    if (change->kind <= REMOVE) {
        vacate(platter, change->kind == REMOVE ? &change->from : &change->to);
        node->place = change->to;

    } else if (change->kind <= TRUNCATE) {
        resize(node,
               change->kind == TRUNCATE ? change->end : MAX(change->end, node->size));
    }

    if (change->kind == WRITE) {
        memcpy(node->bytes + change->start, change->bytes, change->end - change->start);
    }

    record(*change);
}

static void
put_back(platter_t *platter, int parent, int folder)
{
    for (int i = 1; i < platter->node_count; i++) {
        node_t     *node = &platter->nodes[i];
        const char *name = node->place.name;

        if (node->place.folder != parent) {
            continue;
        }

        if (node->is_folder) {
            assert_int_equal(mkdirat(folder, name, 0700), 0);

            int inner = openat(folder, name, O_RDONLY | O_DIRECTORY);

            put_back(platter, i, inner);
            close(inner);
        } else {
            disk_put(folder, name, node->size ? (char *) node->bytes : "", node->size);
        }

        take_inode(node, folder, name);
    }
}

platter_t *
platter_cut(const platter_t *platter, size_t count, platter_fate_t fate,
            uint32_t (*random_below)(uint32_t))
{
    platter_t *after = platter_new(platter->folder);
    bool       safe[MAX_CHANGES], stunted[MAX_NODES] = {0};

    find_safe(platter, count, safe);

    for (; after->node_count < platter->node_count; after->node_count++) {
        after->nodes[after->node_count] =
            (node_t){.is_folder = platter->nodes[after->node_count].is_folder,
                     .place.folder = NOWHERE};
    }

    for (size_t i = 0; i < count; i++) {
        const change_t *change = &platter->changes[i];
        bool            kept = safe[i] || survives(change, fate, random_below);

        if (change->kind == MAKE) {
            kept = !(stunted[change->to.folder] |= !kept);
        }

        if (kept) {
            apply(after, change);

        } else if (change->kind == WRITE && survives(change, fate, random_below)) {
            apply(after, &(change_t){GROW, change->node, .end = change->end});
        }
    }

    after->settled = fate == PLATTER_ALL ? platter->settled : after->count;
    put_back(after, ROOT, after->folder);

    for (int i = 0; i < after->node_count; i++) {
        free(after->nodes[i].bytes);
    }

    return after;
}

size_t
platter_changes(const platter_t *platter)
{
    return platter->count;
}

bool
platter_syncs_after(const platter_t *platter, size_t count)
{
    return count < platter->count && platter->changes[count].kind == SYNC;
}

void
platter_free(platter_t *platter)
{
    recording = recording == platter ? NULL : recording;
    free(platter);
}
