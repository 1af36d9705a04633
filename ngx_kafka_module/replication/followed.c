/* Which partitions a fetcher copies, by the image. */

#include <stdlib.h>

#include "replication/fetcher.h"

static int
by_key(const void *left, const void *right)
{
    const kf_followed_t *a = left, *b = right;

    return kf_uuid_compare(a->topic_id, b->topic_id)
               ?: (a->partition > b->partition) - (a->partition < b->partition);
}

kf_followed_t *
kf_fetcher_find(const kf_fetcher_t *fetcher, kf_uuid_t topic_id, int32_t partition)
{
    return fetcher->followed.count == 0
               ? NULL
               : bsearch(&(kf_followed_t){topic_id, .partition = partition},
                         fetcher->followed.items, fetcher->followed.count,
                         sizeof(kf_followed_t), by_key);
}

static bool
is_followed(const kf_fetcher_t *fetcher, const kf_partition_record_t *partition)
{
    return partition->leader == fetcher->leader->node_id && partition->head != 0;
}

static kf_followed_t
begin_following(kf_fetcher_t *fetcher, const kf_image_t *image, const kf_topic_t *topic,
                int32_t index)
{
    const kf_partition_record_t *partition = kf_topic_partition(topic, index);
    int32_t                      self = fetcher->node->options.node_id;
    kf_followed_t                followed = {topic->record->id, index, .topic = topic};

    kf_node_duty_log(fetcher->node, KF_DUTY_REPLICATOR, partition, &followed.log);
    followed.log.may_block = false;
    followed.throttled =
        image->config->follower_replication_throttled_rate < INT64_MAX
        && !kf_ids_have(partition->isr, self)
        && kf_config_throttles(topic->config->follower_replication_throttled_replicas,
                               index, self);

    return followed;
}

void
kf_fetcher_drop_all(kf_fetcher_t *fetcher)
{
    KF_EACH (followed, fetcher->followed) {
        kf_watch_disarm(&followed->watch);
    }

    free(fetcher->followed.items);
    kf_image_drop(fetcher->image);
    kf_roster_init(&fetcher->roster);
    fetcher->image = NULL;
    fetcher->followed.items = NULL;
    fetcher->followed.count = 0;
}

bool
kf_fetcher_adopt(kf_fetcher_t *fetcher, kf_image_t *image)
{
    __typeof__(fetcher->followed) next = {0};
    size_t                        count = 0, dropped = 0;

    KF_EACH (topic, image->by_id) {
        KF_EACH (partition, topic->record->partitions) {
            count += is_followed(fetcher, partition);
        }
    }

    if ((next.items = calloc(count + 1, sizeof(kf_followed_t))) == NULL) {
        return false;
    }

    KF_EACH (old, fetcher->followed) {
        dropped += old->in_session;
    }

    KF_EACH (topic, image->by_id) {
        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            if (!is_followed(fetcher, kf_topic_partition(topic, i))) {
                continue;
            }

            const kf_followed_t *old = kf_fetcher_find(fetcher, topic->record->id, i);
            kf_followed_t       *followed = KF_PUSH(next);

            *followed = begin_following(fetcher, image, topic, i);

            if (old != NULL) {
                followed->in_session = old->in_session;
                followed->asked = old->asked;
                followed->awaited = old->awaited;
                followed->reported = old->reported;
                dropped -= old->in_session;
            }
        }
    }

    /* A new session is the simplest way to have the leader forget them. */
    fetcher->session_id = dropped > 0 ? 0 : fetcher->session_id;
    kf_fetcher_drop_all(fetcher);
    fetcher->followed = next;
    fetcher->image = kf_image_hold(image);

    KF_EACH (followed, fetcher->followed) {
        kf_roster_add(&fetcher->roster, &followed->watch);
    }

    return true;
}
