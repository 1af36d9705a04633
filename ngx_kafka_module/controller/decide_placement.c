/*
 * Where replicas go.  A partition spreads over as many racks as it can, and within that
 * avoids fenced nodes.  Then each topic is kept even, and then the cluster.
 */

#include <stdlib.h>

#include "controller/decide_private.h"

/* In the zone's image: a partition's fixed part, and the most that its tags can add. */
#define PARTITION_BYTES 24
#define TAG_BYTES       21
#define NODE_BYTES      (80 + KF_MAX_RACK_LEN)

/* At least what a setting takes there, besides its texts. */
#define PAIR_BYTES 8

int64_t
kf_partition_bytes(int32_t replicas)
{
    return PARTITION_BYTES + TAG_BYTES + 2LL * replicas * (int64_t) sizeof(int32_t);
}

size_t
kf_settings_bytes(kf_config_pair_array_t pairs)
{
    size_t bytes = 0;

    KF_EACH (pair, pairs) {
        bytes += PAIR_BYTES + pair->name.len + pair->value.len;
    }

    return bytes;
}

int64_t
kf_spare_image_bytes(const kf_situation_t *situation)
{
    const kf_image_t *image = situation->image;
    int64_t           spare = (int64_t) situation->max_image_bytes;

    KF_EACH (node, image->nodes) {
        spare = node->max_image_bytes > 0 ? MIN(spare, node->max_image_bytes) : spare;
    }

    KF_EACH (topic, image->topics) {
        KF_EACH (p, topic->record->partitions) {
            spare -= TAG_BYTES
                     + (p->replicas.count - p->isr.count) * (int64_t) sizeof(int32_t);
        }
    }

    return spare - (int64_t) image->applied_bytes - KF_RESERVED_IMAGE_BYTES
           - (int64_t) situation->peer_count * NODE_BYTES;
}

static kf_site_t *
find_site(const kf_placer_t *placer, int32_t node_id)
{
    KF_EACH (site, placer->sites) {
        if (site->node->node_id == node_id) {
            return site;
        }
    }

    return NULL;
}

static void
add_load(kf_load_t *load, int64_t replicas, int64_t leaders)
{
    load->replicas += replicas;
    load->leaders += leaders;
}

static void
count_topic(kf_placer_t *placer, const kf_topic_t *topic, bool in_hand)
{
    KF_EACH (partition, topic->record->partitions) {
        KF_EACH (id, partition->replicas) {
            kf_site_t *site = find_site(placer, *id);

            if (site != NULL) {
                add_load(in_hand ? &site->topic : &site->all, 1,
                         id == partition->replicas.items);
            }
        }
    }
}

bool
kf_placer_start(kf_placer_t *placer, kf_ruling_t *ruling)
{
    *placer =
        (kf_placer_t){ruling, .spare_bytes = kf_spare_image_bytes(ruling->situation),
                      .turn = (uint32_t) ruling->image->partition_count};

    if (!KF_RULING_RESERVE(ruling, placer->sites, ruling->nodes.count)) {
        return false;
    }

    KF_EACH (node, ruling->nodes) {
        int32_t rack = 0;

        while (kf_str_compare(ruling->nodes.items[rack].rack, node->rack) != 0) {
            rack++;
        }

        *KF_PUSH(placer->sites) = (kf_site_t){
            node, rack,
            .max_replicas = node->max_replicas > 0
                                ? node->max_replicas
                                : (int64_t) ruling->situation->max_partitions};
    }

    KF_EACH (topic, ruling->image->topics) {
        count_topic(placer, topic, false);
    }

    return true;
}

void
kf_placer_begin(kf_placer_t *placer, const kf_topic_t *topic)
{
    kf_placer_give_back(placer);

    KF_EACH (site, placer->sites) {
        site->topic = (kf_load_t){0};
    }

    if (topic != NULL) {
        count_topic(placer, topic, true);
    }
}

void
kf_placer_claim(kf_placer_t *placer, int32_t node_id, bool leads)
{
    kf_site_t *site = find_site(placer, node_id);

    add_load(&site->all, 1, leads);
    add_load(&site->topic, 1, leads);
    add_load(&site->claimed, 1, leads);
}

/* Breaks ties, so that a node's partitions do not all have the same other nodes. */
static int64_t
lot(const kf_placer_t *placer, int32_t node_id)
{
    uint32_t mixed = placer->turn * 0x9E3779B1U ^ (uint32_t) node_id * 0x85EBCA6BU;

    return (mixed ^ mixed >> 15) * 0xC2B2AE35U >> 8;
}

typedef struct {
    int64_t of[8]; /* the lowest wins, by the first that differs */
} rank_t;

static rank_t
rank_site(const kf_placer_t *placer, const kf_site_t *site, kf_int32_array_t replicas)
{
    bool    full = site->all.replicas >= site->max_replicas;
    int64_t drawn = lot(placer, site->node->node_id), in_rack = 0;

    if (replicas.count == 0) {
        return (rank_t){{full, site->topic.leaders, site->topic.replicas,
                         site->all.leaders, site->all.replicas, drawn}};
    }

    KF_EACH (id, replicas) {
        in_rack += find_site(placer, *id)->rack == site->rack;
    }

    /* Who has led less is about to get a replica by leading. */
    return (rank_t){{full, in_rack, site->node->fenced, site->topic.replicas,
                     -site->topic.leaders, site->all.replicas, -site->all.leaders,
                     drawn}};
}

static bool
outranks(const rank_t *a, const rank_t *b)
{
    size_t i = 0;

    while (i + 1 < KF_COUNT(a->of) && a->of[i] == b->of[i]) {
        i++;
    }

    return a->of[i] < b->of[i];
}

static const kf_site_t *
best_site(const kf_placer_t *placer, kf_int32_array_t replicas, bool may_be_fenced)
{
    const kf_site_t *best = NULL;
    rank_t           best_rank = {0};

    KF_EACH (site, placer->sites) {
        if ((site->node->fenced && !may_be_fenced)
            || kf_ids_have(replicas, site->node->node_id)) {
            continue;
        }

        rank_t rank = rank_site(placer, site, replicas);

        if (best == NULL || outranks(&rank, &best_rank)) {
            best = site;
            best_rank = rank;
        }
    }

    return best;
}

void
kf_placer_choose(kf_placer_t *placer, kf_int32_array_t *replicas, int32_t factor)
{
    bool             is_new = replicas->count == 0;
    const kf_site_t *site;

    placer->turn++;

    while (replicas->count < factor
           && (site = best_site(placer, *replicas, is_new && replicas->count > 0))
                  != NULL) {
        kf_placer_claim(placer, site->node->node_id, replicas->count == 0);
        kf_ids_add(replicas, site->node->node_id);
    }

    /* The second takes over from the first, so the others take turns at that. */
    if (is_new && replicas->count > 2) {
        int32_t *others = replicas->items + 1;
        int64_t  led = find_site(placer, replicas->items[0])->all.leaders;

        qsort(others, replicas->count - 1, sizeof(*others), kf_id_order);

        int32_t second = others[led % (replicas->count - 1)];

        others[led % (replicas->count - 1)] = others[0];
        others[0] = second;
    }
}

static kf_verdict_t
check_room(const kf_placer_t *placer, int64_t bytes)
{
    kf_arena_t *arena = placer->ruling->arena;

    KF_EACH (site, placer->sites) {
        if (site->claimed.replicas > 0 && site->all.replicas > site->max_replicas) {
            kf_str_t whose =
                placer->sites.count > 1
                    ? kf_arena_format(arena, " of node %d", site->node->node_id)
                    : KF_NULL_STR;

            return (kf_verdict_t){
                KF_POLICY_VIOLATION,
                .message = kf_arena_format(
                    arena, "%lld partitions fill the zone%.*s; raise zone_size",
                    (long long) site->max_replicas, KF_STR_ARGS(whose))};
        }
    }

    return bytes > 0 && bytes > placer->spare_bytes
               ? kf_refusal(KF_POLICY_VIOLATION, KF_IMAGE_IS_FULL)
               : (kf_verdict_t){0};
}

void
kf_placer_give_back(kf_placer_t *placer)
{
    KF_EACH (site, placer->sites) {
        add_load(&site->all, -site->claimed.replicas, -site->claimed.leaders);
        site->claimed = (kf_load_t){0};
    }
}

kf_verdict_t
kf_placer_grant(kf_placer_t *placer, int64_t bytes)
{
    kf_verdict_t verdict = check_room(placer, bytes);

    if (verdict.error_code != KF_NONE) {
        kf_placer_give_back(placer);
        return verdict;
    }

    KF_EACH (site, placer->sites) {
        site->claimed = (kf_load_t){0};
    }

    placer->spare_bytes -= MAX(bytes, 0);

    return verdict;
}

const char *
kf_replicas_problem(const kf_ruling_t *ruling, kf_int32_array_t replicas)
{
    if (replicas.count == 0) {
        return "a partition needs at least one replica";
    }

    for (int32_t i = 0; i < replicas.count; i++) {
        if (kf_ruling_node(ruling, replicas.items[i]) == NULL) {
            return "an assignment names a broker that is not in the cluster";
        }

        if (kf_ids_have((kf_int32_array_t){.items = replicas.items, .count = i},
                        replicas.items[i])) {
            return "an assignment names a broker twice";
        }
    }

    return replicas.count > KF_MAX_REPLICAS ? KF_TOO_MANY_REPLICAS : NULL;
}
