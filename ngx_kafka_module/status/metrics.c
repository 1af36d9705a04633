#include <inttypes.h>

#include "status/view.h"

#define MAX_TOPICS 10000 /* that have series */

/* One metric of one service. */
typedef struct {
    FILE                    *out;
    const char              *name;
    size_t                   offset; /* of its member */
    const kf_service_view_t *service;
    const kf_cluster_view_t *cluster;
} family_t;

static void
put_label(const family_t *f, char before, const char *key, kf_str_t text)
{
    fprintf(f->out, "%c%s=\"", before, key);

    for (size_t i = 0; i < text.len; i++) {
        char c = text.data[i];

        if (c == '"' || c == '\\' || c == '\n') {
            fputc('\\', f->out);
        }

        fputc(c == '\n' ? 'n' : c, f->out);
    }

    fputc('"', f->out);
}

static void
label(const family_t *f, const char *key, kf_str_t text)
{
    put_label(f, ',', key, text);
}

/* `key` is NULL for no further label. */
static void
begin(const family_t *f, const char *suffix, const char *key, kf_str_t text)
{
    fprintf(f->out, "%s%s", f->name, suffix);
    put_label(f, '{', "kind", f->service->kind);
    label(f, "name", f->service->name);

    if (key != NULL) {
        label(f, key, text);
    }
}

static void
end(const family_t *f, int64_t value)
{
    fprintf(f->out, "} %" PRId64 "\n", value);
}

static void
sample(const family_t *f, const char *key, kf_str_t text, int64_t value)
{
    begin(f, "", key, text);
    end(f, value);
}

/* It writes nothing for a NULL view. */
static void
member(const family_t *f, const char *key, kf_str_t text, const void *view)
{
    if (view != NULL) {
        sample(f, key, text, *(const int64_t *) ((const char *) view + f->offset));
    }
}

static const kf_node_view_t *
own_node(const family_t *f)
{
    KF_EACH (node, f->cluster->nodes) {
        if (node->id == f->cluster->node_id && node->answered) {
            return node;
        }
    }

    return NULL;
}

static void
write_service(const family_t *f)
{
    member(f, NULL, KF_NULL_STR, f->service);
}

static void
write_upstream(const family_t *f)
{
    member(f, NULL, KF_NULL_STR, f->service->upstream);
}

static void
write_cluster(const family_t *f)
{
    member(f, NULL, KF_NULL_STR, f->service->cluster);
}

static void
write_node(const family_t *f)
{
    member(f, NULL, KF_NULL_STR, own_node(f));
}

static void
write_api(const family_t *f)
{
    KF_EACH (api, f->service->apis) {
        member(f, "api", api->name, api);
    }
}

static void
write_volume(const family_t *f)
{
    int32_t count = 0;

    KF_EACH (topic, f->cluster->topics) {
        if (topic->here != NULL && count++ < MAX_TOPICS) {
            member(f, "topic", topic->name, topic->here);
        }
    }
}

static void
write_omitted_topics(const family_t *f)
{
    int32_t count = 0;

    KF_EACH (topic, f->cluster->topics) {
        count += topic->here != NULL;
    }

    if (f->service->cluster != NULL) {
        sample(f, NULL, KF_NULL_STR, MAX(count - MAX_TOPICS, 0));
    }
}

static void
write_ready(const family_t *f)
{
    sample(f, NULL, KF_NULL_STR, f->service->ready);
}

static void
write_closed(const family_t *f)
{
    KF_EACH (reason, f->service->closed_connections) {
        sample(f, "reason", reason->name, reason->count);
    }
}

static void
write_errors(const family_t *f)
{
    KF_EACH (api, f->service->apis) {
        KF_EACH (error, api->errors) {
            begin(f, "", "api", api->name);
            label(f, "error", error->name);
            end(f, error->count);
        }
    }
}

static void
write_durations(const family_t *f)
{
    KF_EACH (api, f->service->apis) {
        for (int bound = 0; bound < KF_LATENCY_BOUNDS; bound++) {
            begin(f, "_bucket", "api", api->name);
            fprintf(f->out, ",le=\"%g\"", (double) kf_latency_bounds_ns[bound] / 1e9);
            end(f, api->within_bounds.items[bound]);
        }

        begin(f, "_bucket", "api", api->name);
        label(f, "le", kf_str("+Inf"));
        end(f, api->requests);
        begin(f, "_sum", "api", api->name);
        fprintf(f->out, "} %.9f\n", (double) api->nanoseconds / 1e9);
        begin(f, "_count", "api", api->name);
        end(f, api->requests);
    }
}

static void
write_identity(const family_t *f)
{
    if (f->service->cluster != NULL) {
        begin(f, "", "cluster_id", kf_str(kf_uuid_format(f->cluster->id).text));
        fprintf(f->out, ",node_id=\"%d\"", f->cluster->node_id);
        end(f, 1);
    }
}

static void
write_zone(const family_t *f)
{
    const kf_node_view_t *node = own_node(f);

    for (int32_t i = 0; node != NULL && i < node->zone.count; i++) {
        const kf_zone_table_t *table = &node->zone.items[i];

        begin(f, "", "table", table->name);
        fprintf(f->out, "} %g\n", (double) table->used / (double) table->capacity);
    }
}

static void
write_loading(const family_t *f)
{
    const kf_node_view_t *node = own_node(f);

    if (node != NULL) {
        sample(f, NULL, KF_NULL_STR, node->groups_loading);
    }
}

static void
write_members(const family_t *f)
{
    KF_EACH (group, f->cluster->groups) {
        if (group->coordinator == f->cluster->node_id) {
            sample(f, "group", group->name, group->members);
        }
    }
}

static void
write_lag(const family_t *f)
{
    KF_EACH (group, f->cluster->groups) {
        KF_EACH (lag, group->lag) {
            if (group->coordinator == f->cluster->node_id && lag->records >= 0) {
                begin(f, "", "group", group->name);
                label(f, "topic", lag->topic);
                end(f, lag->records);
            }
        }
    }
}

static const struct {
    const char *name;
    const char *type;
    void (*write)(const family_t *f);
    size_t      offset;
    const char *help;
} metrics[] = {
#define OWN(writer)                      write_##writer, 0
#define OF(view, member)                 write_##view, offsetof(kf_##view##_view_t, member)
#define METRIC(name, type, writer, help) {"nginx_kafka_" #name, #type, writer, help},
#include "status/metrics.def"
};

void
kf_metrics_write(FILE *out, const kf_status_view_t *status)
{
    static const kf_cluster_view_t no_cluster;

    for (size_t i = 0; i < KF_COUNT(metrics); i++) {
        fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", metrics[i].name, metrics[i].help,
                metrics[i].name, metrics[i].type);

        KF_EACH (service, status->services) {
            metrics[i].write(&(family_t){out, metrics[i].name, metrics[i].offset, service,
                                         service->cluster ?: &no_cluster});
        }
    }
}
