#include "session/request.h"

#include <stdarg.h>
#include <stdio.h>

#include "session/session.h"
#include "storage/bytes.h"

void
kf_request_report(const kf_request_t *req, const char *format, ...)
{
    char    message[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    kf_socket_report(&req->session->socket, "%s v%d from \"%.*s\": %s", req->api->name,
                     req->version, KF_EXCERPT(req->client_id), message);
}

static bool
read_header(kf_request_t *req, kf_decoder_t *decoder)
{
    kf_socket_t        *socket = &req->session->socket;
    kf_request_header_t header = {0};

    if (!kf_decode(decoder, &kf_request_header_schema, &header)) {
        kf_socket_report(socket, "malformed request header, at %s: %s", decoder->field,
                         decoder->problem);
        return false;
    }

    req->api = (req->session->service->find_api ?: kf_api_find)(header.request_api_key);
    req->version = header.request_api_version;
    req->correlation_id = header.correlation_id;
    req->client_id = kf_arena_copy(&req->arena, header.client_id);
    kf_session_note_client_id(req->session, req->client_id);

    if (req->api == NULL || (req->api->relayed && !req->session->service->relays)) {
        kf_socket_report(socket, "unsupported API key %d, version %d, from \"%.*s\"",
                         header.request_api_key, req->version,
                         KF_EXCERPT(req->client_id));
        return false;
    }

    if (req->version >= req->api->min_version && req->version <= req->api->max_version) {
        return true;
    }

    /* This is how a newer client learns which version to ask with. */
    if (req->api->key == KF_API_ApiVersions) {
        req->too_new = true;
        req->version = 0;
        return true;
    }

    kf_request_report(req, "unsupported version; the lowest is %d, the highest is %d",
                      req->api->min_version, req->api->max_version);

    return false;
}

static bool
read_body(kf_request_t *req, kf_decoder_t *decoder)
{
    req->in = kf_schema_new(&req->arena, req->api->request, 1);
    req->out = kf_schema_new(&req->arena, req->api->response, 1);

    if (req->api->key != KF_API_Produce) {
        kf_str_t body = {(char *) decoder->next, decoder->end - decoder->next};

        decoder->next = (uint8_t *) kf_arena_copy(&req->arena, body).data;
        decoder->end = decoder->next ? decoder->next + body.len : NULL;
    }

    if (req->in == NULL || req->out == NULL || decoder->next == NULL) {
        kf_request_report(req, KF_OVER_MEMORY);
        return false;
    }

    decoder->format = kf_request_format(req);

    /* A peer's command is larger than the client's request that it stems from. */
    if (!req->session->from_peer) {
        req->arena.limit =
            MIN(req->arena.used + KF_MAX_DECODED_BYTES, KF_MAX_REQUEST_BYTES);
    }

    bool decoded = (!decoder->format.flexible || kf_decode_skip_tags(decoder))
                   && kf_decode(decoder, req->api->request, req->in);

    req->arena.limit = KF_MAX_REQUEST_BYTES;

    if (!decoded) {
        kf_request_report(req, "malformed request, at %s: %s", decoder->field,
                          decoder->problem);
    }

    return decoded;
}

static bool
read_token(kf_request_t *req, kf_str_t token)
{
    req->raw = true;
    req->api = kf_api_find(KF_API_SaslAuthenticate);
    req->client_id = kf_session_client_id(req->session);
    req->out = kf_schema_new(&req->arena, req->api->response, 1);

    kf_sasl_authenticate_request_t *in = req->in =
        kf_schema_new(&req->arena, req->api->request, 1);

    return in != NULL && req->out != NULL
           && (in->auth_bytes = kf_arena_copy(&req->arena, token)).data != NULL;
}

static void
release(kf_parcel_t *parcel)
{
    kf_request_t *req = KF_OWNER(parcel, kf_request_t, parcel);

    req->session->replying_bytes -= req->arena.used;
    kf_request_free(req);
}

kf_request_t *
kf_request_decode(kf_session_t *session, uint8_t *frame, size_t len)
{
    kf_arena_t    arena = {.limit = KF_MAX_REQUEST_BYTES};
    kf_request_t *req = kf_arena_alloc(&arena, 1, sizeof(*req));

    if (req == NULL) {
        kf_socket_report(&session->socket, "out of memory");
        return NULL;
    }

    req->session = session;
    req->arena = arena;
    req->frame = frame;
    req->frame_len = len;
    req->parcel.release = release;

    kf_decoder_t decoder = {.next = frame, .end = frame + len, .arena = &req->arena};
    bool         decoded = session->login.stage == KF_LOGIN_RAW
                               ? read_token(req, (kf_str_t){(char *) frame, len})
                               : read_header(req, &decoder) && kf_login_admits(req)
                             && read_body(req, &decoder);

    /* The buffer is reused, and this may be a password. */
    if (req->api != NULL && req->api->key == KF_API_SaslAuthenticate) {
        explicit_bzero(frame, len);
        req->arena.wipes = true;
    }

    if (!decoded) {
        kf_request_free(req);
        return NULL;
    }

    return req;
}

void
kf_request_free(kf_request_t *req)
{
    if (req->on_free != NULL) {
        req->on_free(req);
    }

    kf_arena_free(&req->arena);
}

void
kf_request_pass(kf_request_t *req)
{
    kf_session_release(req->session, req);
}

bool
kf_request_encode_reply(kf_request_t *req)
{
    kf_format_t   format = kf_request_format(req);
    kf_encoded_t *encoded = &req->parcel.encoded;

    /* A client must read ApiVersions before it knows what else it may expect. */
    bool   tagged = format.flexible && req->api->key != KF_API_ApiVersions;
    size_t headroom = KF_LENGTH_SIZE + sizeof(req->correlation_id) + tagged;

    /* Bytes with their length are a request of version 0, and a bare token too. */
    if (req->raw) {
        kf_sasl_authenticate_request_t token = {
            ((kf_sasl_authenticate_response_t *) req->out)->auth_bytes};

        req->has_reply =
            kf_encode(&req->arena, format, req->api->request, &token, 0, encoded);

    } else if (req->parcel.flow
                   ? kf_encode_head(&req->arena, format, req->api->response, req->out,
                                    headroom, req->flow_items, encoded)
                   : kf_encode(&req->arena, format, req->api->response, req->out,
                               headroom, encoded)) {
        memset(encoded->bytes, 0, headroom);
        kf_put32(encoded->bytes + KF_LENGTH_SIZE, req->correlation_id);
        req->has_reply = true;
    }

    return req->has_reply;
}
