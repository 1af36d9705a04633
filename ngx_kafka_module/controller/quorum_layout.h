/*
 * Reads libraft's files without libraft, for the check before a start and for ngx-kafka.
 * Pure functions: any thread may call.
 */

#ifndef KF_QUORUM_LAYOUT_H
#define KF_QUORUM_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KF_QUORUM_FOLDER "metadata"

/* How far the log is known to be committed: int64 index, int32 CRC-32C. */
#define KF_QUORUM_MARK      "committed"
#define KF_QUORUM_MARK_SIZE 12

/* Before a snapshot's bytes: int64 length, int32 CRC-32C. */
#define KF_QUORUM_SNAPSHOT_HEADER_SIZE 12

/* Empty files, each named by one of these and a number.  libraft passes over them. */
#define KF_QUORUM_MEMBER     "member-" /* raft id: the log is shared, and may be empty */
#define KF_QUORUM_TRUNCATING "truncating-" /* index: entries from here on are going */
#define KF_QUORUM_INSTALLING "installing-" /* index: that snapshot replaces the log */

/* Whether a segment that has entries starts with one that could be the log's first. */
bool kf_quorum_begins_log(const uint8_t *bytes);

/* The size of a segment's sound start, and the count of entries in it. */
size_t kf_quorum_measure(const uint8_t *bytes, size_t size, uint64_t *entries);

/* False if it is damaged.  One that is zeroed gives 0. */
bool kf_quorum_parse_mark(const uint8_t mark[KF_QUORUM_MARK_SIZE], uint64_t *index);

bool kf_quorum_snapshot_intact(const uint8_t *bytes, size_t size);

/* Whether `name` is `prefix` and then `count` numbers, joined by dashes. */
bool kf_quorum_parse_name(const char *name, const char *prefix, uint64_t *numbers,
                          size_t count);

#endif
