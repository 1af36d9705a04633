/* Groups and their offsets as they are in memory.  The answer waits for no replica. */

#include "group/asks.h"
#include "group/classic.h"
#include "group/consumer.h"
#include "group/offsets.h"
#include "group/summary.h"

#include "protocol/schema_tables.h"
#include "group/summary.def"
#include "protocol/schema_end.h"

#define MAX_OFFSETS    100000
#define MAX_NAME_BYTES (2 << 20)
#define MAX_CLIENTS    4
#define MAX_CLIENT_LEN 64

const kf_api_t kf_summary_api = {"Summary", &kf_summary_request_schema,
                                 &kf_summary_response_schema, .key = KF_API_Summary};

typedef struct {
    size_t rows;
    size_t offsets;
    size_t name_bytes;
} room_t;

/* A name that a metric's label cannot hold as it is could pass for another. */
static bool
take_room(room_t *room, const kf_group_t *group)
{
    kf_str_t name = group->entry.key;
    room_t   needed = {MAX(group->topics.count, 1), .name_bytes = name.len};

    if (needed.rows > room->rows || !kf_is_catalog_text(name)
        || (name.len > 0 && memchr(name.data, '\0', name.len) != NULL)) {
        return false;
    }

    KF_MAP_EACH (kf_offset_topic_t, topic, &group->topics) {
        needed.offsets += topic->offsets.count;
        needed.name_bytes += name.len + topic->entry.key.len;
    }

    bool fits = needed.offsets <= room->offsets && needed.name_bytes <= room->name_bytes;

    /* One that does not fit has taken as long. */
    room->rows -= needed.rows;
    room->offsets -= fits ? needed.offsets : 0;
    room->name_bytes -= fits ? needed.name_bytes : 0;

    return fits;
}

static void
list_members(kf_coordinator_t *c, const kf_group_t *group, kf_summarized_group_t *result)
{
    const kf_map_t *members = group->consumer  ? &group->consumer->members
                              : group->classic ? &group->classic->members
                                               : &(kf_map_t){0};

    result->members = (int32_t) members->count;
    result->clients.items = kf_scratch(c, MAX_CLIENTS, sizeof(kf_str_t));

    for (void *member = kf_map_first(members);
         member != NULL && result->clients.count < MAX_CLIENTS;
         member = kf_map_next(member)) {
        const kf_consumer_details_t *details =
            group->consumer ? ((kf_consumer_t *) member)->details : NULL;
        kf_str_t id = details           ? details->client_id
                      : group->consumer ? KF_NULL_STR
                                        : ((kf_classic_member_t *) member)->client_id;

        *KF_PUSH(result->clients) = (kf_str_t){id.data, MIN(id.len, MAX_CLIENT_LEN)};
    }
}

static void
summarize(kf_coordinator_t *c, const kf_group_t *group, kf_summarized_group_t *result)
{
    result->name = group->entry.key;
    result->type = kf_str(group->ops->type);
    result->state = kf_str(group->ops->state(group));
    list_members(c, group, result);
    KF_SCRATCH(c, result->topics, kf_summarized_topic, group->topics.count);

    KF_MAP_EACH (kf_offset_topic_t, topic, &group->topics) {
        kf_summarized_topic_t *listed = KF_PUSH(result->topics);

        listed->name = topic->entry.key;
        KF_SCRATCH(c, listed->offsets, kf_summarized_offset, topic->offsets.count);

        KF_MAP_EACH (kf_offset_t, offset, &topic->offsets) {
            *KF_PUSH(listed->offsets) =
                (kf_summarized_offset_t){offset->partition, offset->value.offset};
        }
    }
}

void
kf_ask_summary(kf_coordinator_t *c, kf_ask_t *ask)
{
    size_t                max_rows = ((const kf_summary_request_t *) ask->in)->max_rows;
    size_t                looks = 2 * max_rows;
    room_t                room = {max_rows, MAX_OFFSETS, MAX_NAME_BYTES};
    kf_summary_response_t out = {0};

    for (int32_t i = 0; i < c->partition_count; i++) {
        out.loading |= c->statuses[i] != KF_NONE && c->statuses[i] != KF_NOT_COORDINATOR;
    }

    KF_SCRATCH(c, out.groups, kf_summarized_group, MIN(c->ids.count, max_rows));

    KF_MAP_EACH (kf_group_t, group, &c->ids) {
        if (looks-- == 0) {
            break;
        }

        if (c->statuses[group->partition] != KF_NONE) {
            out.omitted--;

        } else if (take_room(&room, group)) {
            summarize(c, group, KF_PUSH(out.groups));
        }
    }

    out.omitted += (int32_t) c->ids.count - out.groups.count;
    kf_answer(c, ask, &out);
}
