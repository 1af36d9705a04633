#include "controller/replica.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/report.h"
#include "node/publish.h"

#define COMMIT_TIMEOUT_MS 5000

static bool
fail(char *message, const char *problem)
{
    snprintf(message, KF_QUORUM_MESSAGE_SIZE, "%s", problem);

    return false;
}

static bool
join(kf_replica_t *replica, kf_uuid_t cluster_id, char *message)
{
    int error =
        kf_directory_join(replica->node->store.directory, &replica->identity, cluster_id);

    if (error != 0) {
        snprintf(message, KF_QUORUM_MESSAGE_SIZE, "cannot write " KF_IDENTITY_FILE ": %s",
                 strerrordesc_np(error));
    }

    return error == 0;
}

/* Tells the workers what to put on the node's card. */
static void
introduce(kf_replica_t *replica)
{
    kf_self_t *self = &replica->node->options.zone->shared->self;
    int32_t    lost = self->has_directory
                          ? 0
                          : kf_directory_lost_folders(replica->node->store.directory);

    if (lost > 0) {
        kf_report(
            KF_ERROR,
            "%s lacks %d of the partitions' folders that it had at the last clean stop; "
            "their logs start again, unless you restore the directory from a backup",
            replica->node->options.path, lost);
    }

    self->directory_id = replica->identity.directory_id;
    self->clean_run_id = kf_directory_clean_run(replica->node->store.directory);
    self->cluster_id = replica->identity.cluster_id;
    self->is_empty = replica->undecided;
    self->has_cluster = !kf_uuid_is_zero(replica->identity.cluster_id);
    self->has_directory = true;
    kf_node_signal(replica->node);
}

static bool
prepare(void *data, kf_quorum_identity_t *quorum, char *message)
{
    kf_replica_t            *replica = data;
    const kf_node_options_t *options = &replica->node->options;
    int                      directory = options->zone->directory;

    if (faccessat(directory, ".", R_OK | W_OK | X_OK, 0) != 0
        || (faccessat(directory, KF_IDENTITY_FILE, R_OK, 0) != 0 && errno == EACCES)) {
        snprintf(message, KF_QUORUM_MESSAGE_SIZE,
                 "the workers' user cannot write there (%s); run \"chown -R %s %s\", or "
                 "name its owner in the \"user\" directive",
                 strerrordesc_np(errno), options->user, options->path);
        return false;
    }

    /* In a cluster, the founder picks the id once it has its log. */
    bool      clustered = kf_node_is_clustered(replica->node), unused;
    kf_uuid_t fresh_id = clustered ? (kf_uuid_t){{0}} : kf_uuid_random();

    if (!kf_directory_claim(directory, options->node_id, fresh_id, &replica->identity,
                            &unused, message, KF_QUORUM_MESSAGE_SIZE)) {
        return false;
    }

    replica->noted_revision = kf_directory_revision(directory);

    bool has_log = faccessat(directory, KF_QUORUM_FOLDER, F_OK, 0) == 0;
    bool is_empty = kf_uuid_is_zero(replica->identity.cluster_id) && !has_log;
    bool joins = is_empty && !kf_uuid_is_zero(replica->plan.cluster_id);

    if (joins && !join(replica, replica->plan.cluster_id, message)) {
        return false;
    }

    /* It joined a cluster but never got the log.  Two logs must not pass for one. */
    if (!clustered && !has_log && unused && replica->noted_revision == 0
        && !kf_uuid_equal(replica->identity.cluster_id, fresh_id)
        && !join(replica, fresh_id, message)) {
        return false;
    }

    /*
     * A new log beside old partitions would make strays of them all, and a member that
     * has lost its log could vote twice.
     */
    replica->undecided = clustered && is_empty && !joins && !replica->plan.founds;
    quorum->raft_id = kf_raft_id(replica->identity.directory_id);
    quorum->may_found = unused && (!clustered || (is_empty && !joins));
    quorum->may_join = unused && clustered && replica->noted_revision == 0;
    introduce(replica);

    if (replica->undecided) {
        return fail(message, "it waits for its peers");
    }

    /* Appends would take the space at once.  The janitor lets them go on. */
    if (kf_directory_spend_reserve(directory)) {
        options->zone->shared->store.starved = true;
    }

    return true;
}

static bool
apply(void *data, uint64_t index, const uint8_t *bytes, size_t len, char *message)
{
    kf_replica_t *replica = data;

    return kf_image_apply(replica->image, (int64_t) index, KF_IMAGE_ON_DISK, bytes, len)
           || fail(message, "an entry of its metadata log cannot be read; a later "
                            "release may have written it");
}

static bool
snapshot(void *data, uint8_t **bytes, size_t *len, char *message)
{
    kf_replica_t *replica = data;
    kf_arena_t    arena = {.limit = SIZE_MAX};
    kf_encoded_t  encoded;

    *bytes = kf_image_encode(replica->image, &arena, KF_IMAGE_ON_DISK, &encoded)
                 ? malloc(encoded.len)
                 : NULL;

    if (*bytes != NULL) {
        memcpy(*bytes, encoded.bytes, *len = encoded.len);
    }

    kf_arena_free(&arena);

    return *bytes != NULL || fail(message, "out of memory");
}

static bool
restore(void *data, const uint8_t *bytes, size_t len, char *message)
{
    kf_replica_t *replica = data;

    kf_image_drop(replica->image);
    replica->image = kf_image_new();

    return replica->image ? apply(data, 0, bytes, len, message)
                          : fail(message, "out of memory");
}

static bool
settled(void *data, uint64_t index, bool leading, char *message)
{
    kf_replica_t    *replica = data;
    const kf_zone_t *zone = replica->node->options.zone;
    int64_t          revision = replica->image->revision;
    const char      *problem =
        "its metadata log is older than its partitions, so topics would be deleted and "
        "producer ids repeated; restore the whole directory from one backup, or move the "
        "folders of later topics away and delete \"" KF_REVISION_FILE
        "\" while nginx is stopped";

    if (kf_uuid_is_zero(replica->identity.cluster_id)) {
        if (!join(replica, kf_uuid_random(), message)) {
            return false;
        }

        introduce(replica);
    }

    /* It may have heard from a leader that was deposed, and has yet to catch up. */
    if (!leading
        && (revision < replica->noted_revision
            || (int64_t) index < zone->shared->image_index)) {
        return true;
    }

    if (revision >= replica->noted_revision) {
        problem = kf_publish(replica->node, &replica->image, (int64_t) index);
    }

    if (problem != NULL) {
        replica->hopeless = true;
        return fail(message, problem);
    }

    kf_directory_note_revision(replica->node->store.directory, revision);

    return true;
}

static void
notify(void *data)
{
    kf_node_signal(((kf_replica_t *) data)->node);
}

kf_quorum_t *
kf_replica_start(kf_replica_t *replica, kf_node_t *node, kf_plan_t plan)
{
    *replica = (kf_replica_t){.node = node, .plan = plan, .image = kf_image_new()};

    kf_quorum_options_t options = {.directory_fd = node->options.zone->directory,
                                   .door_fd = node->options.zone->raft_door[1],
                                   .raft_id = 1,
                                   .commit_timeout_ms = COMMIT_TIMEOUT_MS,
                                   .data = replica,
                                   .prepare = prepare,
                                   .apply = apply,
                                   .snapshot = snapshot,
                                   .restore = restore,
                                   .settled = settled,
                                   .notify = notify};

    return replica->image ? kf_quorum_start(&options) : NULL;
}

void
kf_replica_clear(kf_replica_t *replica)
{
    kf_image_drop(replica->image);
    replica->image = NULL;
}
