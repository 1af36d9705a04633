#include "broker/call.h"

void
kf_list_config_resources(kf_call_t *call, const kf_list_config_resources_request_t *in,
                         kf_list_config_resources_response_t *out)
{
    /* Version 0 asks for client metrics alone. */
    bool topics = call->req->version > 0 && in->resource_types.count == 0,
         brokers = topics;

    KF_EACH (type, in->resource_types) {
        topics |= *type == KF_RESOURCE_TOPIC;
        brokers |= *type == KF_RESOURCE_BROKER;

        if (*type != KF_RESOURCE_TOPIC && *type != KF_RESOURCE_BROKER
            && *type != KF_RESOURCE_LOGGER && *type != KF_RESOURCE_CLIENT_METRICS
            && *type != KF_RESOURCE_GROUP) {
            out->error_code = KF_UNSUPPORTED_VERSION;
            kf_call_reply(call);
            return;
        }
    }

    const kf_image_t *image = call->image;

    if (!KF_RESERVE(call, out->config_resources, kf_listed_resource,
                    image->nodes.count + (topics ? image->topics.count : 0))) {
        return;
    }

    for (int32_t i = 0; brokers && i < image->nodes.count; i++) {
        *KF_PUSH(out->config_resources) = (kf_listed_resource_t){
            kf_arena_format(&call->req->arena, "%d", image->nodes.items[i].node_id),
            KF_RESOURCE_BROKER};
    }

    for (int32_t i = 0; topics && i < image->topics.count; i++) {
        *KF_PUSH(out->config_resources) = (kf_listed_resource_t){
            image->topics.items[i].record->name, KF_RESOURCE_TOPIC};
    }

    call->spent += call->req->arena.used;
    kf_call_reply(call);
}
