/* What Kafka's protocol fixes about names, whichever service holds the things named. */

#ifndef KF_NAMES_H
#define KF_NAMES_H

#include "base/str.h"

#define KF_MAX_TOPIC_NAME_LEN 249

#define KF_OFFSETS_TOPIC      "__consumer_offsets"
#define KF_TRANSACTIONS_TOPIC "__transaction_state"
#define KF_METADATA_TOPIC     "__cluster_metadata"

/* The level of the feature "transaction.version" at which each ends with a new epoch. */
#define KF_BUMPING_TRANSACTIONS 2

/* The epoch that ends a share session. */
#define KF_FINAL_SHARE_EPOCH (-1)

/* The kinds of coordinator, as FindCoordinator has them. */
enum {
    KF_GROUP_KEY,
    KF_TRANSACTION_KEY,
    KF_SHARE_KEY
};

/* The kinds of resource that have settings. */
enum {
    KF_RESOURCE_TOPIC = 2,
    KF_RESOURCE_BROKER = 4,
    KF_RESOURCE_LOGGER = 8,
    KF_RESOURCE_CLIENT_METRICS = 16,
    KF_RESOURCE_GROUP = 32
};

/* Orders names from a client in bounded time: it tells apart all that could be legal. */
int kf_topic_name_compare(kf_str_t a, kf_str_t b);

/* NULL for a legal name, or else what is wrong with it. */
const char *kf_topic_name_problem(kf_str_t name);
bool        kf_topic_is_internal(kf_str_t name);

/* The two internal topics that this broker uses. */
bool kf_topic_has_coordinator(kf_str_t name);

#endif
