/* What answers a session's requests, once they have passed its login and its guard. */

#ifndef KF_SERVICE_H
#define KF_SERVICE_H

#include "session/catalog.h"
#include "session/request.h"

typedef struct kf_service kf_service_t;

struct kf_service {
    const char   *name;
    kf_threads_t *threads;
    size_t        sessions; /* open ones */
    bool          relays;   /* it takes a RELAYED_API too */

    /* False while it cannot serve.  What those below gave is void after this call. */
    bool (*refresh)(kf_service_t *service);

    const kf_catalog_t *(*catalog)(kf_service_t *service);
    kf_str_t (*topic_name)(kf_service_t *service, kf_uuid_t id); /* null if unknown */
    bool (*has_topic)(kf_service_t *service, kf_str_t name);
    kf_str_t (*topic_at)(kf_service_t *service, size_t index);   /* null past the last */
    bool (*would_create)(kf_service_t *service, kf_str_t topic); /* for a Metadata */

    void (*dispatch)(kf_service_t *service, kf_request_t *req);

    /* May be NULL.  While it gives true, an exiting worker's sessions go on. */
    bool (*lingers)(kf_service_t *service);

    /* The rest is for a service that belongs to one session, and may be zero. */
    bool    overlaps; /* any request may start behind those that have passed */
    int64_t drain_ms; /* that requests may take when the worker exits */

    const kf_api_t *(*find_api)(int16_t key); /* in place of Kafka's */

    /* Before an authorizer is asked.  After false, it posts `req->gate` or fails `req`.
     */
    bool (*prepare)(kf_service_t *service, kf_request_t *req);

    /* In each of the session's turns.  True if it did something. */
    bool (*pump)(kf_service_t *service, size_t *spent);

    /* The session would end.  After false, the service wakes it to be asked again. */
    bool (*leave)(kf_service_t *service);
};

#endif
