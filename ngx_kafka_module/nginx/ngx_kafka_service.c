/* The brokers and proxies that kafka_status shows, and their tallies through reloads. */

#include "ngx_kafka.h"

#include <xxhash.h>

_Static_assert(NGX_MAX_PROCESSES <= KF_TALLY_SHEETS, "each process has a sheet");

static void *
ngx_kafka_create_tally(void)
{
    return kf_tally_create();
}

static void
ngx_kafka_destroy_tally(void *tally)
{
    kf_tally_destroy(tally);
}

static const ngx_kafka_keeper_t ngx_kafka_tallies = {
    "the counters of kafka_status", ngx_kafka_create_tally, ngx_kafka_destroy_tally};

kf_tally_t *
ngx_kafka_add_service(ngx_conf_t *cf, const ngx_str_t *name, ngx_kafka_service_t service)
{
    ngx_kafka_main_conf_t *kmcf =
        ngx_stream_conf_get_module_main_conf(cf, ngx_stream_kafka_module);

    service.name = (char *) name->data;
    service.tally = ngx_kafka_keep(
        cf, &ngx_kafka_tallies,
        XXH3_64bits_withSeed(name->data, name->len, service.proxy != NULL));

    if (service.tally == NULL) {
        return NULL;
    }

    /* Several servers may pass to one upstream. */
    KF_EACH (known, NGX_KAFKA_ITEMS(ngx_kafka_service_t, &kmcf->services)) {
        if (known->tally == service.tally) {
            return service.tally;
        }
    }

    ngx_kafka_service_t *slot = ngx_array_push(&kmcf->services);

    if (slot == NULL) {
        return NULL;
    }

    *slot = service;

    return service.tally;
}

void
ngx_kafka_take_sheets(ngx_kafka_main_conf_t *kmcf)
{
    KF_EACH (service, NGX_KAFKA_ITEMS(ngx_kafka_service_t, &kmcf->services)) {
        kf_tally_take_sheet(service->tally, ngx_process_slot);
    }
}

/* A proxy dials only for its clients, so one that turned them away would never recover.
 */
void
ngx_kafka_watch_service(const ngx_kafka_service_t *service, kf_watched_t *watched)
{
    *watched = (kf_watched_t){service->name, .tally = service->tally};

    if (service->proxy != NULL) {
        watched->is_proxy = true;
        watched->upstream.node_count = (int64_t) kf_nodes_listed(service->proxy->nodes);

    } else if (service->broker->broker == NULL) {
        watched->problem = "it cannot run; see nginx's error log";

    } else {
        kf_broker_watch(service->broker->broker, watched);
    }
}
