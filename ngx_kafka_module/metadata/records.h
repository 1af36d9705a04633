/* The structs of the metadata log (records.def). */

#ifndef KF_METADATA_RECORDS_H
#define KF_METADATA_RECORDS_H

#include "metadata/config.h"
#include "protocol/apis.h"
#include "session/catalog.h"

/* Codec versions: the copy in the zone also says where each partition's head is. */
#define KF_IMAGE_ON_DISK 0
#define KF_IMAGE_IN_ZONE 1000

/* Reader versions: the first that knew those records, and that of this release. */
#define KF_READER_OF_ALTERATIONS 1
#define KF_READER_OF_CATALOG     2
#define KF_READER_OF_CLUSTERS    3
#define KF_READER_VERSION        3

#define KF_ALL_NODES (-1)
#define KF_NO_LEADER (-1)

#define KF_MAX_REPLICAS 16 /* of a partition, also while it moves */
#define KF_MAX_RACK_LEN 255

#define KF_MAX_CATALOG_ITEMS 100000 /* of each kind */
#define KF_MAX_CATALOG_TEXT  1024

#include "protocol/schema_structs.h"
#include "metadata/records.def"
#include "protocol/schema_end.h"

_Static_assert(sizeof(kf_setting_t) == sizeof(kf_config_pair_t)
                   && offsetof(kf_setting_t, value) == offsetof(kf_config_pair_t, value),
               "a decoded pair is a setting");

static inline bool
kf_ids_have(kf_int32_array_t ids, int32_t node_id)
{
    KF_EACH (id, ids) {
        if (*id == node_id) {
            return true;
        }
    }

    return false;
}

/* The min.insync.replicas that both the leader and the controller go by. */
static inline int32_t
kf_partition_min_isr(const kf_partition_record_t *partition)
{
    return MAX(partition->min_isr, 1);
}

static inline bool
kf_partition_is_moving(const kf_partition_record_t *partition)
{
    return partition->adding.count > 0 || partition->removing.count > 0;
}

/* Whether the catalog may store it.  Clients cannot decode a list with other text. */
bool kf_is_catalog_text(kf_str_t text);

/* Whether it adds or removes a credential, an ACL or a quota. */
bool kf_change_has_catalog(const kf_change_t *change);

/* The `reader_version` that its contents call for. */
int16_t kf_change_reader(const kf_change_t *change);

bool kf_change_encode(kf_arena_t *arena, const kf_change_t *change, int16_t version,
                      kf_encoded_t *out);

/* The two arguments with which config.h takes a topic's overrides. */
#define KF_OVERRIDES(pairs) (const kf_setting_t *) (pairs).items, (pairs).count
#define KF_SETTINGS(pairs)  ((kf_settings_t){KF_OVERRIDES(pairs)})

#endif
