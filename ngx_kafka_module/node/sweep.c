#include "node/sweep.h"

#include "base/report.h"
#include "storage/files.h"
#include "storage/folder.h"

typedef struct stray {
    struct stray *next;
    kf_uuid_t     topic_id;
    char          name[];
} stray_t;

typedef struct {
    int               directory;
    const kf_image_t *image;
    kf_arena_t        arena;
    stray_t          *strays;
} sweep_t;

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
    if ((topic != NULL && partition < topic->record->partitions.count)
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
    memcpy(stray->name, name, strlen(name) + 1);
    sweep->strays = stray;

    return 0;
}

void
kf_sweep(kf_node_t *node, const kf_image_t *image)
{
    sweep_t sweep = {node->store.directory, image, .arena.limit = SIZE_MAX};
    int     error = kf_folder_list(sweep.directory, note_stray, &sweep);

    /* A folder is made after its topic is published, so a later image knows them all. */
    kf_image_t *newest =
        sweep.strays ? kf_zone_read_image(node->options.zone, NULL) : NULL;

    for (stray_t *stray = sweep.strays; stray && newest; stray = stray->next) {
        if (kf_image_topic_by_id(newest, stray->topic_id) == NULL) {
            int failure = kf_folder_discard(sweep.directory, stray->name, stray->topic_id,
                                            NULL, NULL);

            error = error ? error : failure;
            kf_report(KF_NOTICE, "broker \"%s\": removing %s, whose topic was deleted",
                      node->options.name, stray->name);
        }
    }

    int failure = kf_folder_empty_trash(sweep.directory);

    if (error != 0 || failure != 0) {
        kf_report(KF_ERROR,
                  "broker \"%s\": cannot remove the files of deleted topics: %s",
                  node->options.name, strerrordesc_np(error ? error : failure));
    }

    kf_image_drop(newest);
    kf_arena_free(&sweep.arena);
}
