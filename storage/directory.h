/*
 * The data directory as a whole: the file that says whose it is, and the proof of a clean
 * stop.  These block, so only threads and tools call them.
 */

#ifndef KF_DIRECTORY_H
#define KF_DIRECTORY_H

#include <stddef.h>

#include "uuid.h"

#define KF_FORMAT_VERSION  1
#define KF_IDENTITY_FILE   "ngx-kafka.identity"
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
 * The same for the node that will use it; an empty directory is given an identity first.
 * Any other directory is left untouched.  `unused` says that no partition has files yet.
 */
bool kf_directory_claim(int directory, int32_t node_id, kf_identity_t *identity,
                        bool *unused, char *message, size_t size);

/* The run that last stopped with everything synced, or zero.  Noting gives an errno. */
kf_uuid_t kf_directory_clean_run(int directory);
int       kf_directory_note_clean_run(int directory, kf_uuid_t run_id);

#endif
