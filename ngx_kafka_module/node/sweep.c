#include "node/sweep.h"

#include "base/report.h"
#include "storage/files.h"
#include "storage/folder.h"

typedef struct stray {
    struct stray *next;
    kf_uuid_t     topic_id;
    int32_t       partition;
    char          name[];
} stray_t;

typedef struct {
    kf_node_t        *node;
    int               directory;
    const kf_image_t *image;
    kf_arena_t        arena;
    stray_t          *strays;
    kf_image_t       *newest;
    uint64_t          sequence;
} sweep_t;

static bool
is_here(const sweep_t *sweep, const kf_topic_t *topic, int32_t index)
{
    const kf_partition_record_t *partition = kf_topic_partition(topic, index);

    return partition != NULL
           && kf_ids_have(partition->replicas, sweep->node->options.node_id);
}

static int
note_stray(void *context, const char *name)
{
    sweep_t  *sweep = context;
    kf_str_t  topic_name = {name, 0};
    int32_t   partition;
    kf_uuid_t topic_id;
    int       folder;

    if (!kf_folder_parse_name(name, &topic_name.len, &partition)) {
        return 0;
    }

    const kf_topic_t *topic = kf_image_topic(sweep->image, topic_name);

    /* Loading a partition moves aside a namesake's folder. */
    if (is_here(sweep, topic, partition)
        || kf_file_open(sweep->directory, name, O_RDONLY | O_DIRECTORY, &folder) != 0) {
        return 0;
    }

    int error = kf_folder_topic_id(folder, &topic_id);

    kf_file_close(&folder);

    if (error != 0) {
        return 0;
    }

    stray_t *stray = kf_arena_alloc(&sweep->arena, 1, sizeof(*stray) + strlen(name) + 1);

    if (stray == NULL) {
        return ENOMEM;
    }

    stray->next = sweep->strays;
    stray->topic_id = topic_id;
    stray->partition = partition;
    memcpy(stray->name, name, strlen(name) + 1);
    sweep->strays = stray;

    return 0;
}

/* A folder is used only after its replica is published, so the newest image knows them
 * all. */
static bool
first_is_stray(void *context)
{
    sweep_t         *sweep = context;
    const stray_t   *stray = sweep->strays;
    const kf_zone_t *zone = sweep->node->options.zone;

    if (sweep->newest == NULL || sweep->sequence != zone->shared->image_sequence) {
        kf_image_drop(sweep->newest);
        sweep->newest = kf_zone_read_image(zone, &sweep->sequence);
    }

    const kf_topic_t *topic =
        sweep->newest ? kf_image_topic_by_id(sweep->newest, stray->topic_id) : NULL;

    if (sweep->newest == NULL
        || (topic != NULL
            && (kf_topic_partition(topic, stray->partition) == NULL
                || is_here(sweep, topic, stray->partition)))) {
        return false;
    }

    kf_report(KF_NOTICE, "broker \"%s\": removing %s, %s", sweep->node->options.name,
              stray->name,
              topic ? "which has moved to other nodes" : "whose topic was deleted");

    return true;
}

void
kf_sweep(kf_node_t *node, const kf_image_t *image)
{
    sweep_t sweep = {node, node->store.directory, image, .arena.limit = SIZE_MAX};
    int     error = kf_folder_list(sweep.directory, note_stray, &sweep);

    for (; sweep.strays != NULL; sweep.strays = sweep.strays->next) {
        int failure = kf_folder_discard(sweep.directory, sweep.strays->name,
                                        sweep.strays->topic_id, first_is_stray, &sweep);

        error = error ? error : failure;
    }

    int failure = kf_folder_empty_trash(sweep.directory);

    if (error != 0 || failure != 0) {
        kf_report(KF_ERROR,
                  "broker \"%s\": cannot remove the files of deleted topics: %s",
                  node->options.name, strerrordesc_np(error ? error : failure));
    }

    kf_image_drop(sweep.newest);
    kf_arena_free(&sweep.arena);
}
