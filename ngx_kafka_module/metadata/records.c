#include "metadata/records.h"

#include <openssl/asn1.h>

#include "protocol/schema_tables.h"
#include "metadata/records.def"
#include "protocol/schema_end.h"

bool
kf_is_catalog_text(kf_str_t text)
{
    unsigned long character;
    int           len = text.len <= KF_MAX_CATALOG_TEXT;

    for (size_t i = 0; len > 0 && i < text.len; i += len) {
        len =
            UTF8_getc((const uint8_t *) text.data + i, (int) (text.len - i), &character);

        /* Older releases of OpenSSL let these through. */
        if (len > 0 && (character > 0x10ffff || (character & ~0x7ffUL) == 0xd800)) {
            return false;
        }
    }

    return len > 0;
}

bool
kf_change_has_catalog(const kf_change_t *change)
{
    return change->credentials.count > 0 || change->removed_credentials.count > 0
           || change->acls.count > 0 || change->removed_acls.count > 0
           || change->quotas.count > 0 || change->removed_quotas.count > 0;
}

static bool
are_of_cluster(kf_partition_record_array_t partitions)
{
    KF_EACH (partition, partitions) {
        if (partition->replicas.count > 1 || partition->leader == KF_NO_LEADER) {
            return true;
        }
    }

    return false;
}

int16_t
kf_change_reader(const kf_change_t *change)
{
    bool of_cluster = change->changed_partitions.count > 0 || change->nodes.count > 1
                      || change->retired_nodes.count > 0;

    KF_EACH (node, change->nodes) {
        of_cluster |= node->fenced || node->rack.data != NULL;
    }

    KF_EACH (topic, change->topics) {
        of_cluster |= are_of_cluster(topic->partitions);
    }

    KF_EACH (added, change->added_partitions) {
        of_cluster |= are_of_cluster(added->partitions);
    }

    bool alters = change->added_partitions.count > 0 || change->topic_settings.count > 0
                  || change->node_settings.count > 0;

    return (int16_t) (of_cluster                      ? KF_READER_OF_CLUSTERS
                      : kf_change_has_catalog(change) ? KF_READER_OF_CATALOG
                      : alters                        ? KF_READER_OF_ALTERATIONS
                                                      : 0);
}

bool
kf_change_encode(kf_arena_t *arena, const kf_change_t *change, int16_t version,
                 kf_encoded_t *out)
{
    return kf_encode(arena, (kf_format_t){version, true}, &kf_change_schema, change, 0,
                     out);
}
