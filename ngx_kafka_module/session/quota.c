#include "session/quota.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/report.h"
#include "session/service.h"
#include "session/session.h"

#define NS_PER_PERCENT    1e7 /* of a second */
#define CROWDED_REPORT_MS 60000

/* About what a Fetch reply needs besides its records. */
#define FETCH_REPLY_BYTES     16
#define FETCH_TOPIC_BYTES     18
#define FETCH_PARTITION_BYTES 38

typedef struct {
    int8_t user;
    int8_t client;
} level_t;

/* Kafka's order of precedence. */
static const level_t levels[] = {
    {KF_ENTITY_NAMED, KF_ENTITY_NAMED},     {KF_ENTITY_NAMED, KF_ENTITY_DEFAULT},
    {KF_ENTITY_NAMED, KF_ENTITY_ABSENT},    {KF_ENTITY_DEFAULT, KF_ENTITY_NAMED},
    {KF_ENTITY_DEFAULT, KF_ENTITY_DEFAULT}, {KF_ENTITY_DEFAULT, KF_ENTITY_ABSENT},
    {KF_ENTITY_ABSENT, KF_ENTITY_NAMED},    {KF_ENTITY_ABSENT, KF_ENTITY_DEFAULT}};

typedef struct {
    double  per_second; /* in the meter's unit; 0 if there is none */
    level_t level;
} limit_t;

static kf_str_t
user_of(const kf_session_t *session)
{
    kf_str_t    name = session->principal;
    const char *colon = memchr(name.data, ':', name.len);

    return colon ? (kf_str_t){colon + 1, name.data + name.len - colon - 1} : name;
}

static void
take_rates(limit_t *limits, const kf_quota_array_t *quotas, const kf_quota_t *entity)
{
    const kf_quota_t *quota = quotas->count == 0
                                  ? NULL
                                  : bsearch(entity, quotas->items, quotas->count,
                                            sizeof(*entity), kf_quota_order);

    if (quota == NULL) {
        return;
    }

    double rates[] = {[KF_METERED_PRODUCE] = quota->producer_byte_rate,
                      [KF_METERED_FETCH] = quota->consumer_byte_rate,
                      [KF_METERED_REQUEST] = quota->request_percentage * NS_PER_PERCENT};

    for (int rate = 0; rate < KF_METERED_COUNT; rate++) {
        if (limits[rate].per_second == 0 && rates[rate] > 0) {
            limits[rate] =
                (limit_t){rates[rate], {entity->user_part, entity->client_part}};
        }
    }
}

/* Each rate goes by the first level that sets it.  False if there is nothing to look in.
 */
static bool
find_limits(const kf_request_t *req, limit_t *limits)
{
    static const kf_quota_array_t none;

    const kf_session_t     *session = req->session;
    const kf_catalog_t     *catalog = session->service->catalog(session->service);
    const kf_quota_array_t *stored = catalog ? &catalog->quotas : &none;
    const kf_quota_array_t *configured = &session->listener->quotas.configured;

    if (stored->count + configured->count == 0) {
        return false;
    }

    kf_str_t user = user_of(session);

    memset(limits, 0, KF_METERED_COUNT * sizeof(*limits));

    for (const level_t *level = levels; level < levels + KF_COUNT(levels); level++) {
        kf_quota_t entity = {
            .user_part = level->user,
            .user = level->user == KF_ENTITY_NAMED ? user : KF_NULL_STR,
            .client_part = level->client,
            .client_id = level->client == KF_ENTITY_NAMED ? req->client_id : KF_NULL_STR};

        take_rates(limits, stored, &entity);
        take_rates(limits, configured, &entity);
    }

    return true;
}

static kf_meter_t *
find_meter(const kf_request_t *req, const limit_t *limits, kf_metered_t rate)
{
    static int64_t quiet_until_ms;

    const kf_session_t *session = req->session;
    level_t             level = limits[rate].level;
    bool                crowded;

    kf_meter_name_t name = {.service = kf_str(session->service->name),
                            .rate = rate,
                            .user = user_of(session),
                            .client_id = req->client_id,
                            .by_user = level.user != KF_ENTITY_ABSENT,
                            .by_client_id = level.client != KF_ENTITY_ABSENT,
                            .chosen = level.client == KF_ENTITY_DEFAULT};
    kf_meter_t     *meter =
        kf_meters_find(session->listener->quotas.meters, &name, kf_now_ms(), &crowded);

    if (crowded && kf_may_repeat(&quiet_until_ms, CROWDED_REPORT_MS)) {
        kf_report(KF_WARN,
                  "client \"%.*s\" of user \"%.*s\" shares its quota with others, as too "
                  "many %s are active; use fewer of them",
                  KF_EXCERPT(name.client_id), KF_EXCERPT(name.user),
                  name.chosen ? "client ids" : "users");
    }

    return meter;
}

/* How long it takes until the reading, spread over its span and the wait, is in bounds.
 */
static int32_t
excess_ms(kf_reading_t reading, const limit_t *limit)
{
    double ms =
        (double) reading.amount * 1000 / limit->per_second - (double) reading.span_ms;

    return (int32_t) lround(fmin(fmax(ms, 0), INT32_MAX));
}

static int32_t
charge(const kf_request_t *req, const limit_t *limits, kf_metered_t rate, uint64_t amount)
{
    if (limits[rate].per_second == 0) {
        return 0;
    }

    kf_meter_t *meter = find_meter(req, limits, rate);

    kf_meter_add(meter, amount, kf_now_ms());

    return excess_ms(kf_meter_read(meter, kf_now_ms()), &limits[rate]);
}

static void
read_clock(kf_usage_t *usage, bool count)
{
    int64_t now_ns = kf_clock_ns(CLOCK_MONOTONIC);

    usage->spent_ns += count ? now_ns - usage->since_ns : 0;
    usage->since_ns = now_ns;
}

void
kf_quota_clock_start(kf_session_t *session)
{
    if (session->usage.depth++ == 0 && !session->usage.untimed) {
        read_clock(&session->usage, false);
    }
}

void
kf_quota_clock_stop(kf_session_t *session)
{
    if (--session->usage.depth == 0 && !session->usage.untimed) {
        read_clock(&session->usage, session->login.stage == KF_LOGIN_DONE);
    }
}

/* The time since the last call.  The clock runs on if `timed`. */
static int64_t
take_time(kf_usage_t *usage, bool timed)
{
    if (timed) {
        read_clock(usage, usage->depth > 0 && !usage->untimed);
    }

    int64_t spent_ns = usage->spent_ns;

    usage->spent_ns = 0;
    usage->untimed = !timed;

    return spent_ns;
}

/* As in Kafka, one slow request costs a client no more than a window. */
static int32_t
charge_time(const kf_request_t *req, const limit_t *limits)
{
    int64_t spent_ns =
        take_time(&req->session->usage, limits[KF_METERED_REQUEST].per_second > 0);
    int32_t delay_ms = charge(req, limits, KF_METERED_REQUEST, spent_ns);

    return MIN(delay_ms, KF_WINDOW_MS);
}

/* NULL if the response has none. */
static int32_t *
throttle_time_of(const kf_request_t *req)
{
    static struct {
        const kf_schema_t *schema;
        const kf_field_t  *field;
    } known[UINT8_MAX + 1];

    __typeof__(&*known) entry = &known[(uint8_t) req->api->key];

    if (entry->schema != req->api->response) {
        entry->schema = req->api->response;
        entry->field = entry->schema->fields();

        while (entry->field->name
               && strcmp(entry->field->name, "throttle_time_ms") != 0) {
            entry->field++;
        }
    }

    return entry->field->name ? (int32_t *) ((char *) req->out + entry->field->offset)
                              : NULL;
}

static void
throttle(kf_request_t *req, int32_t delay_ms)
{
    if (delay_ms == 0) {
        return;
    }

    kf_usage_t *usage = &req->session->usage;
    int32_t    *told_ms = throttle_time_of(req);

    usage->throttled_until_ms = MAX(usage->throttled_until_ms, kf_now_ms() + delay_ms);

    if (told_ms != NULL) {
        *told_ms = MAX(*told_ms, delay_ms);
    }
}

static size_t
fetched_bytes(const kf_request_t *req)
{
    const kf_fetch_response_t *out = req->out;
    size_t                     bytes = FETCH_REPLY_BYTES + req->parcel.flow_len;

    if (req->api->key == KF_API_ShareFetch) {
        KF_EACH (topic, ((kf_share_fetch_response_t *) req->out)->responses) {
            KF_EACH (partition, topic->partitions) {
                bytes += FETCH_PARTITION_BYTES + partition->records.len;
            }
        }

        return bytes;
    }

    KF_EACH (topic, out->responses) {
        bytes += FETCH_TOPIC_BYTES;

        KF_EACH (partition, topic->partitions) {
            bytes += FETCH_PARTITION_BYTES + partition->records.len;
        }
    }

    return bytes;
}

void
kf_quota_settle(kf_request_t *req)
{
    kf_usage_t *usage = &req->session->usage;
    limit_t     limits[KF_METERED_COUNT];
    int32_t     for_bytes_ms = 0, for_time_ms = 0;
    bool        exempt_time = false;

    if (usage->withheld) {
        usage->withheld = false;
        return;
    }

    if (!find_limits(req, limits)) {
        take_time(usage, false);
        return;
    }

    if (req->api->key == KF_API_Produce) {
        exempt_time = ((const kf_produce_request_t *) req->in)->acks == 0;
        for_bytes_ms = charge(req, limits, KF_METERED_PRODUCE, req->frame_len);

    } else if (req->api->key == KF_API_Fetch || req->api->key == KF_API_ShareFetch) {
        for_bytes_ms = charge(req, limits, KF_METERED_FETCH, fetched_bytes(req));
    }

    if (exempt_time) {
        take_time(usage, limits[KF_METERED_REQUEST].per_second > 0);
    } else {
        for_time_ms = charge_time(req, limits);
    }

    throttle(req, MAX(for_bytes_ms, for_time_ms));
}

static size_t
fetch_limit(const limit_t *limit)
{
    return (size_t) fmin(limit->per_second * KF_FULL_WINDOWS_MS / 1000, INT32_MAX);
}

size_t
kf_quota_fetch_limit(const kf_request_t *req)
{
    limit_t limits[KF_METERED_COUNT];

    return find_limits(req, limits) && limits[KF_METERED_FETCH].per_second > 0
               ? fetch_limit(&limits[KF_METERED_FETCH])
               : INT32_MAX;
}

bool
kf_quota_admits_fetch(kf_request_t *req, size_t record_bytes)
{
    limit_t        limits[KF_METERED_COUNT];
    const limit_t *limit = &limits[KF_METERED_FETCH];
    int32_t        for_bytes_ms = 0;

    if (!find_limits(req, limits)) {
        return true;
    }

    if (limit->per_second > 0) {
        kf_reading_t reading =
            kf_meter_read(find_meter(req, limits, KF_METERED_FETCH), kf_now_ms());

        /* A batch that no window could hold passes too, and is paid for afterwards. */
        reading.amount += MIN(record_bytes, fetch_limit(limit));
        for_bytes_ms = excess_ms(reading, limit);
    }

    int32_t for_time_ms = charge_time(req, limits);

    throttle(req, MAX(for_bytes_ms, for_time_ms));
    req->session->usage.withheld = for_bytes_ms > 0 || for_time_ms > 0;

    return !req->session->usage.withheld;
}
