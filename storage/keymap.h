/*
 * The last offset of each key, for compaction.  A key stands as 128 bits of a salted
 * SHA-256, so clients can neither make two keys one nor crowd a bucket.  A key takes 28
 * bytes, and memory is touched only as keys come.  One thread at a time.
 */

#ifndef KF_KEYMAP_H
#define KF_KEYMAP_H

#include "records.h"

typedef struct kf_keymap kf_keymap_t;

/* NULL without memory.  It has room for one key at least. */
kf_keymap_t *kf_keymap_new(size_t max_bytes);
void         kf_keymap_free(kf_keymap_t *map);

/* Offsets must rise.  0, ENOSPC when the map is full, or ENOMEM. */
int kf_keymap_put(kf_keymap_t *map, kf_blob_t key, int64_t offset);

/* Sets -1 for an unknown key.  0 or ENOMEM. */
int kf_keymap_get(kf_keymap_t *map, kf_blob_t key, int64_t *offset);

#endif
