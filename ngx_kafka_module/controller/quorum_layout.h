/*
 * Reads libraft's files without libraft, for the check before a start and for ngx-kafka.
 * Pure functions: any thread may call.
 */

#ifndef KF_QUORUM_LAYOUT_H
#define KF_QUORUM_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The size of a segment's sound start, and the count of entries in it. */
size_t kf_quorum_measure(const uint8_t *bytes, size_t size, uint64_t *entries);

/* Whether `name` is `prefix` and then `count` numbers, joined by dashes. */
bool kf_quorum_parse_name(const char *name, const char *prefix, uint64_t *numbers,
                          size_t count);

#endif
