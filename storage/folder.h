/*
 * A partition's folder, <topic>-<partition>, whose partition.metadata names the topic's
 * id.  The name alone proves nothing, since a deleted topic's folder may still bear it.
 * Whoever makes or moves a folder holds a lock on it and has checked the id.
 *
 * These block, so only threads and tools call them.  They return 0 or an errno value.
 */

#ifndef KF_FOLDER_H
#define KF_FOLDER_H

#include "head.h"

#define KF_TRASH_FOLDER  "trash"
#define KF_TOPIC_ID_FILE "partition.metadata"

/* Splits a folder's name.  False if no partition could have it. */
bool kf_folder_parse_name(const char *name, size_t *topic_len, int32_t *partition);

/* ENOENT if the file is missing, EBADMSG if it names no id. */
int kf_folder_topic_id(int folder, kf_uuid_t *topic_id);

/*
 * Opens the log's own folder, after moving aside one that a deleted topic left.  ENOENT
 * if it has none, unless `create` is set; EBADMSG if segments of no known topic are
 * there.  The descriptor marks the folder as in use.
 */
int kf_folder_open(const kf_log_t *log, bool create, int *folder);

/*
 * Whether another such descriptor is open.  When a replica is taken away and given back,
 * the new head finds the same folder, in which the old one's jobs may not have ended.
 */
bool kf_folder_is_shared(int folder);

/*
 * Moves the folder to the trash if it belongs to `topic_id`, and if `is_stray`, unless
 * that is NULL, says so while no head can open the folder.
 */
int kf_folder_discard(int directory, const char *name, kf_uuid_t topic_id,
                      bool (*is_stray)(void *context), void *context);

int kf_folder_empty_trash(int directory);

#endif
