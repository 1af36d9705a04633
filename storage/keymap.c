#include "keymap.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "uuid.h"

#define GROWTH 4 /* of the buckets, each time the keys outnumber them */

typedef struct {
    uint64_t digest[2];
    uint32_t offset; /* from the map's first */
    uint32_t next;   /* entries are counted from 1 */
} entry_t;

#define KEY_BYTES (sizeof(entry_t) + sizeof(uint32_t))

struct kf_keymap {
    EVP_MD_CTX *hash;
    kf_uuid_t   salt;
    int64_t     first_offset;
    entry_t    *entries; /* in order of arrival; one mapping with the buckets */
    uint32_t   *buckets;
    size_t      capacity; /* of both */
    size_t      count;
    size_t      bucket_count;
};

kf_keymap_t *
kf_keymap_new(size_t max_bytes)
{
    kf_keymap_t *map = calloc(1, sizeof(*map));

    if (map == NULL) {
        return NULL;
    }

    map->capacity = MIN(MAX(max_bytes / KEY_BYTES, 1), INT32_MAX);
    map->bucket_count = 1;
    map->salt = kf_uuid_random();
    map->hash = EVP_MD_CTX_new();
    map->entries = mmap(NULL, map->capacity * KEY_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (map->entries == MAP_FAILED || map->hash == NULL
        || !EVP_DigestInit_ex(map->hash, EVP_sha256(), NULL)) {
        kf_keymap_free(map);
        return NULL;
    }

    map->buckets = (uint32_t *) (map->entries + map->capacity);

    return map;
}

void
kf_keymap_free(kf_keymap_t *map)
{
    if (map == NULL) {
        return;
    }

    if (map->entries != MAP_FAILED) {
        munmap(map->entries, map->capacity * KEY_BYTES);
    }

    EVP_MD_CTX_free(map->hash);
    free(map);
}

static bool
digest_key(kf_keymap_t *map, kf_blob_t key, entry_t *entry)
{
    uint8_t digest[EVP_MAX_MD_SIZE];

    if (!EVP_DigestInit_ex(map->hash, NULL, NULL)
        || !EVP_DigestUpdate(map->hash, &map->salt, sizeof(map->salt))
        || !EVP_DigestUpdate(map->hash, key.data, key.len)
        || !EVP_DigestFinal_ex(map->hash, digest, NULL)) {
        return false;
    }

    memcpy(entry->digest, digest, sizeof(entry->digest));

    return true;
}

static uint32_t *
bucket_of(const kf_keymap_t *map, const entry_t *entry)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): there is a bucket at least */
    return &map->buckets[entry->digest[0] % map->bucket_count];
}

static entry_t *
find(const kf_keymap_t *map, const entry_t *wanted)
{
    for (uint32_t at = *bucket_of(map, wanted); at != 0; at = map->entries[at - 1].next) {
        entry_t *entry = &map->entries[at - 1];

        if (memcmp(entry->digest, wanted->digest, sizeof(entry->digest)) == 0) {
            return entry;
        }
    }

    return NULL;
}

static void
link_from(kf_keymap_t *map, size_t first)
{
    for (size_t i = first; i < map->count; i++) {
        uint32_t *bucket = bucket_of(map, &map->entries[i]);

        map->entries[i].next = *bucket;
        *bucket = (uint32_t) i + 1;
    }
}

int
kf_keymap_put(kf_keymap_t *map, kf_blob_t key, int64_t offset)
{
    entry_t entry;

    if (!digest_key(map, key, &entry)) {
        return ENOMEM;
    }

    entry_t *known = find(map, &entry);

    map->first_offset = map->count ? map->first_offset : offset;

    if (offset - map->first_offset > UINT32_MAX
        || (known == NULL && map->count == map->capacity)) {
        return ENOSPC;
    }

    entry.offset = (uint32_t) (offset - map->first_offset);

    if (known != NULL) {
        known->offset = entry.offset;
        return 0;
    }

    map->entries[map->count++] = entry;

    if (map->count <= map->bucket_count) {
        link_from(map, map->count - 1);
        return 0;
    }

    memset(map->buckets, 0, map->bucket_count * sizeof(uint32_t));
    map->bucket_count = MIN(map->bucket_count * GROWTH, map->capacity);
    link_from(map, 0);

    return 0;
}

int
kf_keymap_get(kf_keymap_t *map, kf_blob_t key, int64_t *offset)
{
    entry_t entry;

    if (!digest_key(map, key, &entry)) {
        return ENOMEM;
    }

    const entry_t *known = find(map, &entry);

    *offset = known ? map->first_offset + known->offset : -1;

    return 0;
}
