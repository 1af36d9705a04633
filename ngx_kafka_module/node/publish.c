#include "node/publish.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/report.h"
#include "node/counters.h"
#include "node/role.h"

#define VACATE_WAIT_US 1000

typedef struct {
    kf_node_t        *node;
    kf_zone_t        *zone;
    const kf_image_t *image;
    bool             *wanted; /* for each head touched so far */
    uint32_t          next;   /* no head before it is vacant */
    bool              passed_retired;
    size_t            homeless;
} publisher_t;

static bool
is_here(const publisher_t *p, const kf_partition_record_t *partition)
{
    return kf_ids_have(partition->replicas, p->node->options.node_id);
}

/* A replayed log knows nothing of heads, but the published image does. */
static void
keep_heads(publisher_t *p, kf_image_t *image, const kf_image_t *published)
{
    KF_EACH (topic, image->topics) {
        const kf_topic_t *old = kf_image_topic_by_id(published, topic->record->id);

        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            kf_partition_record_t *partition = &topic->record->partitions.items[i];
            kf_log_t               log;

            partition->head = 0;

            if (old != NULL && is_here(p, partition) && i < old->record->partitions.count
                && kf_node_log(p->node, &old->record->partitions.items[i], &log)
                && kf_log_live(&log)) {
                partition->head = old->record->partitions.items[i].head;
                partition->incarnation = (int32_t) log.incarnation;
                p->wanted[partition->head - 1] = true;
            }
        }
    }
}

static void
retire_heads(publisher_t *p)
{
    for (uint32_t i = 0; i < p->zone->shared->heads_touched; i++) {
        kf_head_t *head = &p->zone->heads[i];

        if (kf_head_in_use(head) && !p->wanted[i]) {
            kf_head_retire(&p->node->store, head);
            kf_head_vacate(&p->node->store, head);
        }
    }
}

static kf_head_t *
vacant_head(publisher_t *p)
{
    for (;;) {
        for (; p->next < p->zone->head_count; p->next++) {
            kf_head_t *head = &p->zone->heads[p->next];

            if (kf_head_in_use(head)) {
                continue;
            }

            if (kf_head_vacate(&p->node->store, head)) {
                p->zone->shared->heads_touched =
                    MAX(p->zone->shared->heads_touched, p->next + 1);
                return head;
            }

            p->passed_retired = true;
        }

        if (!p->passed_retired) {
            return NULL;
        }

        /* A job on a deleted partition is still running. */
        usleep(VACATE_WAIT_US);
        p->passed_retired = false;
        p->next = 0;
    }
}

static void
seat_partitions(publisher_t *p, kf_topic_record_t *topic)
{
    bool registered = kf_node_registered(p->node, p->image);

    for (int32_t i = 0; i < topic->partitions.count; i++) {
        kf_partition_record_t *partition = &topic->partitions.items[i];
        char                   name[NAME_MAX + 1];
        kf_log_t               log;

        if (!is_here(p, partition)) {
            continue;
        }

        if (!kf_node_log(p->node, partition, &log)) {
            kf_head_t *head = vacant_head(p);

            if (head == NULL) {
                p->homeless++;
                continue;
            }

            snprintf(name, sizeof(name), "%.*s-%d", KF_STR_ARGS(topic->name), i);
            log = kf_head_assign(&p->node->store, head, name, topic->id);
            partition->head = (int32_t) (head - p->zone->heads) + 1;
            partition->incarnation = (int32_t) log.incarnation;
        }

        kf_casting_t casting =
            kf_role_in(p->image, partition, p->node->options.node_id, registered);

        kf_head_take_role(&log, &casting);
    }
}

static const char *
show(publisher_t *p, kf_image_t **image, int64_t index)
{
    kf_arena_t   arena = {.limit = SIZE_MAX, .maps = true};
    kf_encoded_t encoded;
    const char  *problem = NULL;

    if (!kf_image_encode(*image, &arena, KF_IMAGE_IN_ZONE, &encoded)) {
        problem = "out of memory";

    } else if (!kf_zone_write_image(p->zone, index, encoded.bytes, encoded.len)) {
        problem = "its topics do not fit the zone; raise zone_size";

    } else {
        kf_node_signal_all(p->node);

        /* The copy holds nothing of deleted topics, so memory does not grow with the log.
         */
        kf_image_t *compact = kf_zone_read_image(p->zone, NULL);

        if (compact != NULL) {
            kf_image_drop(*image);
            *image = compact;
        }
    }

    kf_arena_free(&arena);

    return problem;
}

const char *
kf_publish(kf_node_t *node, kf_image_t **image, int64_t index)
{
    kf_zone_t  *zone = node->options.zone;
    kf_image_t *published = kf_zone_read_image(zone, NULL);
    publisher_t p = {node, zone, *image,
                     .wanted = calloc(zone->shared->heads_touched + 1, sizeof(bool))};
    const char *problem = published && p.wanted ? NULL : "out of memory";

    if (problem == NULL
        && (index < published->index || (*image)->revision < published->revision)) {
        problem = "its metadata log has gone backwards while nginx ran; stop nginx, and "
                  "restore the whole directory from one backup";
    }

    if (problem == NULL && index > published->index) {
        /* In this order: no folder's name passes to a new head while the old one lives.
         */
        keep_heads(&p, *image, published);
        retire_heads(&p);

        KF_EACH (topic, (*image)->topics) {
            seat_partitions(&p, topic->record);
        }

        problem = kf_counters_assign(zone, *image, published) ? show(&p, image, index)
                                                              : "out of memory";

        if (problem == NULL) {
            kf_counters_note_changes(node, *image, published);
        }
    }

    if (p.homeless > 0 && problem == NULL) {
        kf_report(KF_ERROR,
                  "broker \"%s\": %zu partitions are offline, since %u fill the zone; "
                  "raise zone_size",
                  node->options.name, p.homeless, zone->head_count);
    }

    kf_image_drop(published);
    free(p.wanted);

    return problem;
}
