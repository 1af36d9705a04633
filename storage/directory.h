/*
 * The data directory's own files: whose it is, the proof of a clean stop, the metadata's
 * revision and its reserve of space.  These block, so only threads and tools call them.
 */

#ifndef KF_DIRECTORY_H
#define KF_DIRECTORY_H

#include <stddef.h>

#include "uuid.h"

#define KF_FORMAT_VERSION  1
#define KF_IDENTITY_FILE   "ngx-kafka.identity"
#define KF_REVISION_FILE   "metadata.revision"
#define KF_RESERVE_FILE    "metadata.reserve"
#define KF_CLEAN_STOP_FILE "clean-stop"

typedef struct {
    int32_t   node_id;
    kf_uuid_t cluster_id;
    kf_uuid_t directory_id;
} kf_identity_t;

/* False, with the cause in `message`, unless the directory is ours and of this format. */
bool kf_directory_identify(int directory, kf_identity_t *identity, char *message,
                           size_t size);

/*
 * The same for the node that will use it; an empty directory is given an identity first,
 * with that cluster, which may be zero.
 * Any other directory is left untouched.  `unused` says that no partition has files yet.
 */
bool kf_directory_claim(int directory, int32_t node_id, kf_uuid_t cluster_id,
                        kf_identity_t *identity, bool *unused, char *message,
                        size_t size);

/* Gives an identity whose cluster is zero its cluster, for good.  0 or an errno value. */
int kf_directory_join(int directory, kf_identity_t *identity, kf_uuid_t cluster_id);

/* The run that last stopped with everything synced, or zero.  Noting gives an errno. */
kf_uuid_t kf_directory_clean_run(int directory);
int       kf_directory_note_clean_run(int directory, kf_uuid_t run_id);

/*
 * By how many the partitions' folders fall short of those at the last clean stop; -1 if
 * they cannot be listed.  The broker gives up that proof before it removes a folder
 * itself.
 */
int32_t kf_directory_lost_folders(int directory);

/*
 * The last revision of the metadata that the files have followed, or 0.  It stands
 * outside the metadata log, to show when that log has gone backwards.  Noting gives an
 * errno.
 */
int64_t kf_directory_revision(int directory);
int     kf_directory_note_revision(int directory, int64_t revision);

/*
 * Space set aside so that the metadata log can start on a full disk, where deleting a
 * topic may be the only remedy.  Spending gives it up if the log would not fit otherwise,
 * and says whether it did.  Keeping makes it if it is missing, and says whether it is
 * there.
 */
bool kf_directory_spend_reserve(int directory);
bool kf_directory_keep_reserve(int directory);

#endif
