#include "session/screen.h"
#include "session/session.h"

typedef struct {
    kf_guard_status_t (*screen)(kf_guard_t *guard, void *in, void *refused);
    void (*mender)(kf_guard_t *guard, void *out);
    bool is_change;
    bool exists;
} row_t;

/* clang-format off */
#define ACCESS(kafka_name, name, screened, mended, change)                               \
    KF_IF_##screened(static kf_guard_status_t                                            \
    screen_##name(kf_guard_t *guard, void *in, void *refused)                            \
    {                                                                                    \
        return kf_screen_##name(guard, in, refused);                                     \
    })                                                                                   \
    KF_IF_##mended(static void                                                           \
    mend_##name(kf_guard_t *guard, void *out)                                            \
    {                                                                                    \
        kf_mend_##name(guard, out);                                                      \
    })
#include "session/access.def"
#undef ACCESS

static const row_t rows[] = {
#define ACCESS(kafka_name, name, screened, mended, change)                               \
    [KF_API_##kafka_name] = {KF_IF_##screened(.screen = screen_##name,)                  \
                             KF_IF_##mended(.mender = mend_##name,)                      \
                             KF_IF_##change(.is_change = true,)                          \
                             .exists = true},
#include "session/access.def"
#undef ACCESS
};
/* clang-format on */

bool
kf_guard_knows(const kf_api_t *api)
{
    return (size_t) api->key < KF_COUNT(rows) && rows[api->key].exists;
}

bool
kf_guard_is_change(const kf_api_t *api)
{
    return kf_guard_knows(api) && rows[api->key].is_change;
}

bool
kf_guard_refused_some(const kf_request_t *req)
{
    return req->guard != NULL && req->guard->refused_some;
}

bool
kf_guard_may_create(const kf_request_t *req, kf_str_t topic)
{
    return req->session->listener->authorizer == NULL
           || (req->guard != NULL && kf_map_find(&req->guard->creatable, topic) != NULL);
}

static kf_guard_status_t
fail(const kf_request_t *req, const char *reason)
{
    kf_request_report(req, "%s", reason);

    return KF_GUARD_FAIL;
}

/* KF_GUARD_PASS if what the pass concluded holds. */
static kf_guard_status_t
end_pass(kf_guard_t *guard, kf_timer_t *wake)
{
    if (!kf_verdicts_settled(guard->req, wake)) {
        return KF_GUARD_WAIT;
    }

    if (kf_verdicts_abandoned(guard->req)) {
        return KF_GUARD_FAIL;
    }

    return guard->out_of_memory ? fail(guard->req, KF_OVER_MEMORY) : KF_GUARD_PASS;
}

/* Leaves nothing of an earlier pass.  NULL without memory. */
static kf_guard_t *
begin_screening(kf_request_t *req)
{
    size_t      in_size = req->api->request->size, out_size = req->api->response->size;
    kf_guard_t *guard = req->guard;
    void       *in = guard ? guard->in : kf_arena_reserve(&req->arena, in_size);
    void *refused = guard ? guard->refused : kf_arena_reserve(&req->arena, out_size);

    if (in == NULL || refused == NULL
        || (guard == NULL && !(guard = kf_arena_reserve(&req->arena, sizeof(*guard))))) {
        return NULL;
    }

    /* `out` still holds its defaults. */
    *guard = (kf_guard_t){req, req->session->service, req->in,
                          .in = memcpy(in, req->in, in_size),
                          .refused = memcpy(refused, req->out, out_size)};

    return req->guard = guard;
}

kf_guard_status_t
kf_guard_screen(kf_request_t *req, kf_timer_t *wake)
{
    if (req->session->listener->authorizer == NULL) {
        return KF_GUARD_PASS;
    }

    if (!kf_guard_knows(req->api)) {
        return fail(req, "denied, since no rule says who may use this API");
    }

    const row_t *row = &rows[req->api->key];
    kf_guard_t  *guard = begin_screening(req);

    if (guard == NULL) {
        return fail(req, KF_OVER_MEMORY);
    }

    guard->answered =
        row->screen && row->screen(guard, guard->in, guard->refused) == KF_GUARD_ANSWER;

    kf_guard_status_t status = end_pass(guard, wake);

    if (status != KF_GUARD_PASS) {
        return status;
    }

    if (guard->answered) {
        guard->refused_some = true;
        req->out = guard->refused;
        return KF_GUARD_ANSWER;
    }

    req->in = guard->in;

    return KF_GUARD_PASS;
}

static bool
failed_as_a_whole(const kf_request_t *req, const uint8_t *out)
{
    for (const kf_field_t *field = req->api->response->fields(); field->name; field++) {
        if (strcmp(field->name, "error_code") == 0) {
            return kf_field_in_version(field, req->version)
                   && *(const kf_error_t *) (out + field->offset) != KF_NONE;
        }
    }

    return false;
}

static void
add_refusals(kf_guard_t *guard, uint8_t *out)
{
    const kf_request_t *req = guard->req;
    const uint8_t      *refused = guard->refused;

    if (failed_as_a_whole(req, out)) {
        return;
    }

    for (const kf_field_t *field = req->api->response->fields(); field->name; field++) {
        if (field->is_array) {
            kf_extend(guard, out + field->offset, refused + field->offset, field->size);
        }
    }
}

/* Makes `out` borrow from nothing but the request's memory. */
static void *
detach(kf_request_t *req)
{
    kf_format_t  format = kf_request_format(req);
    kf_encoded_t encoded;

    if (!kf_encode(&req->arena, format, req->api->response, req->out, 0, &encoded)) {
        return NULL;
    }

    return kf_decode_new(&req->arena, format, req->api->response,
                         (kf_str_t){(char *) encoded.bytes, encoded.len});
}

kf_guard_status_t
kf_guard_mend(kf_request_t *req, kf_timer_t *wake)
{
    kf_guard_t *guard = req->guard;

    if (guard == NULL || guard->answered
        || (rows[req->api->key].mender == NULL && !guard->refused_some)) {
        return KF_GUARD_PASS;
    }

    void *out = kf_arena_reserve(&req->arena, req->api->response->size);

    if (out == NULL) {
        return fail(req, KF_OVER_MEMORY);
    }

    memcpy(out, req->out, req->api->response->size);

    if (rows[req->api->key].mender != NULL) {
        rows[req->api->key].mender(guard, out);
    }

    kf_guard_status_t status = end_pass(guard, wake);

    if (status == KF_GUARD_PASS) {
        add_refusals(guard, out);
        req->out = out;
        return guard->out_of_memory ? fail(req, KF_OVER_MEMORY) : KF_GUARD_PASS;
    }

    if (status == KF_GUARD_WAIT && !guard->detached) {
        guard->detached = true;

        if ((req->out = detach(req)) == NULL) {
            return fail(req, KF_OVER_MEMORY);
        }
    }

    return status;
}
