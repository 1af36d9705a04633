#include "proxy/nodes.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "base/report.h"

typedef struct {
    int32_t      id;
    int32_t      standing;
    kf_address_t address;
} node_t;

typedef struct {
    uint64_t checksum;
    size_t   count;
    node_t   items[KF_MAX_NODES];
} table_t;

typedef struct {
    _Atomic uint64_t lessons;
    _Atomic uint64_t changes;
    _Atomic int64_t  next_turn_ms;
    _Atomic bool     want_logins;
    table_t          table;
} shared_t;

struct kf_nodes {
    shared_t *shared;
    uint64_t  changes; /* as of the copy */
    bool      torn;
    table_t   own;
};

/* Only the event loop uses it, and never across calls. */
static table_t draft;

kf_nodes_t *
kf_nodes_create(void)
{
    kf_nodes_t *nodes = calloc(1, sizeof(*nodes));

    if (nodes != NULL
        && (nodes->shared = mmap(NULL, sizeof(shared_t), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0))
               == MAP_FAILED) {
        free(nodes);
        return NULL;
    }

    return nodes;
}

void
kf_nodes_destroy(kf_nodes_t *nodes)
{
    munmap(nodes->shared, sizeof(shared_t));
    free(nodes);
}

static uint64_t
checksum_of(const table_t *table)
{
    return XXH3_64bits(table->items, table->count * sizeof(node_t));
}

static void
copy(table_t *to, const table_t *from)
{
    size_t count = MIN(*(const volatile size_t *) &from->count, KF_MAX_NODES);

    memcpy(to->items, from->items, count * sizeof(node_t));
    to->count = count;
    to->checksum = from->checksum;
}

static table_t *
current(kf_nodes_t *nodes)
{
    uint64_t changes = nodes->shared->changes;

    if (changes != nodes->changes) {
        nodes->changes = changes;
        copy(&draft, &nodes->shared->table);

        if (!(nodes->torn = draft.checksum != checksum_of(&draft))) {
            copy(&nodes->own, &draft);
        }
    }

    return &nodes->own;
}

static int
by_id(const void *a, const void *b)
{
    int32_t first = ((const node_t *) a)->id, second = ((const node_t *) b)->id;

    return (first > second) - (first < second);
}

static const node_t *
find(const node_t *items, size_t count, int32_t id)
{
    return bsearch(&(node_t){.id = id}, items, count, sizeof(node_t), by_id);
}

static bool
can_be_dialled(const kf_node_endpoint_t *broker)
{
    return broker->node_id >= 0 && broker->port > 0 && broker->port <= UINT16_MAX
           && broker->host.len > 0 && broker->host.len <= KF_MAX_HOST_LEN
           && memchr(broker->host.data, '\0', broker->host.len) == NULL;
}

void
kf_nodes_learn(kf_nodes_t *nodes, kf_node_endpoint_array_t brokers)
{
    const table_t *old = current(nodes);

    draft.count = 0;

    KF_EACH (broker, brokers) {
        if (can_be_dialled(broker) && draft.count < KF_MAX_NODES) {
            node_t *node = KF_PUSH(draft);

            *node = (node_t){broker->node_id, KF_NODE_LISTED, {.port = broker->port}};
            memcpy(node->address.host, broker->host.data, broker->host.len);
        }
    }

    size_t listed = draft.count;

    /* A broker that is starting lists none. */
    if (listed == 0) {
        return;
    }

    qsort(draft.items, listed, sizeof(node_t), by_id);

    KF_EACH (node, *old) {
        if (draft.count < KF_MAX_NODES && find(draft.items, listed, node->id) == NULL) {
            *KF_PUSH(draft) = (node_t){node->id, KF_NODE_GONE, node->address};
        }
    }

    qsort(draft.items, draft.count, sizeof(node_t), by_id);
    draft.checksum = checksum_of(&draft);

    if (nodes->torn || draft.checksum != old->checksum) {
        if (brokers.count > KF_MAX_NODES) {
            kf_report(KF_ERROR, "an upstream lists %d brokers; only %d can be reached",
                      brokers.count, KF_MAX_NODES);
        }

        copy(&nodes->own, &draft);
        copy(&nodes->shared->table, &draft);
        nodes->shared->changes++;
    }

    nodes->shared->lessons++;
}

kf_standing_t
kf_nodes_find(kf_nodes_t *nodes, int32_t node_id, kf_address_t *address)
{
    const table_t *table = current(nodes);
    const node_t  *node = find(table->items, table->count, node_id);

    if (node == NULL) {
        return KF_NODE_UNKNOWN;
    }

    *address = node->address;

    return node->standing;
}

size_t
kf_nodes_listed(kf_nodes_t *nodes)
{
    const table_t *table = current(nodes);
    size_t         count = 0;

    KF_EACH (node, *table) {
        count += node->standing == KF_NODE_LISTED;
    }

    return count;
}

bool
kf_nodes_have_host(kf_nodes_t *nodes, kf_str_t host)
{
    const table_t *table = current(nodes);

    KF_EACH (node, *table) {
        if (strlen(node->address.host) == host.len
            && strncasecmp(node->address.host, host.data, host.len) == 0) {
            return true;
        }
    }

    return false;
}

uint64_t
kf_nodes_lessons(const kf_nodes_t *nodes)
{
    return nodes->shared->lessons;
}

uint64_t
kf_nodes_changes(const kf_nodes_t *nodes)
{
    return nodes->shared->changes;
}

bool
kf_nodes_take_turn(kf_nodes_t *nodes, int64_t now_ms, int64_t interval_ms)
{
    int64_t next_ms = nodes->shared->next_turn_ms;

    return now_ms >= next_ms
           && atomic_compare_exchange_strong(&nodes->shared->next_turn_ms, &next_ms,
                                             now_ms + interval_ms);
}

bool
kf_nodes_want_logins(const kf_nodes_t *nodes)
{
    return nodes->shared->want_logins;
}

void
kf_nodes_note_logins(kf_nodes_t *nodes, bool wanted)
{
    if (kf_nodes_want_logins(nodes) != wanted) {
        nodes->shared->want_logins = wanted;
    }
}
