/*
 * The settings of a topic or a broker, as DescribeConfigs lists them.  The list borrows
 * from nothing but the arena and the tables.  Any thread may call.
 */

#ifndef KF_CONFIG_DESCRIBE_H
#define KF_CONFIG_DESCRIBE_H

#include "metadata/records.h"

typedef struct {
    const kf_broker_config_t *broker;
    kf_config_scope_t         scope;
    kf_config_pair_array_t    overrides; /* of a topic */
    kf_string_array_t         keys;      /* none asks for all */
    bool                      with_synonyms;
} kf_config_query_t;

/* False without memory. */
bool kf_config_describe(const kf_config_query_t *query, kf_arena_t *arena,
                        kf_described_config_array_t *entries);

#endif
