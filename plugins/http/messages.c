#include "messages.h"

#include <jansson.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CREDENTIAL_LEN 32768
#define MAX_CLIENT_ID_LEN  256

#define NO_MEMORY "out of memory"

__attribute__((format(printf, 2, 3))) static bool
add_header(http_call_t *call, const char *format, ...)
{
    va_list arguments;

    /* vasprintf() would leave copies behind as its buffer grows. */
    va_start(arguments, format);

    int   len = vsnprintf(NULL, 0, format, arguments);
    char *line = len < 0 ? NULL : malloc((size_t) len + 1);

    va_end(arguments);

    if (line == NULL) {
        return false;
    }

    va_start(arguments, format);
    vsnprintf(line, (size_t) len + 1, format, arguments);
    va_end(arguments);

    bool is_added = http_add_header(&call->headers, line);

    explicit_bzero(line, (size_t) len);
    free(line);

    return is_added;
}

/* NULL if it is not UTF-8. */
static json_t *
json_text(kafka_text_t text)
{
    return json_stringn(text.len ? text.data : "", text.len);
}

/* A service that mends or trims a name would let one user in under several. */
static bool
is_clean_name(kafka_text_t name)
{
    json_t *string = json_text(name);
    bool    is_clean = string && name.len > 0 && name.len <= KAFKA_MAX_NAME_LEN
                    && name.data[0] != ' ' && name.data[name.len - 1] != ' ';

    json_decref(string);

    for (size_t i = 0; is_clean && i < name.len; i++) {
        is_clean = (unsigned char) name.data[i] >= ' ' && name.data[i] != '\177';
    }

    return is_clean;
}

static bool
add_basic(http_call_t *call, kafka_text_t user, kafka_text_t password)
{
    size_t         len = user.len + 1 + password.len;
    size_t         size = len + (len + 2) / 3 * 4 + 1;
    unsigned char *pair = malloc(size);

    if (pair == NULL) {
        return false;
    }

    memcpy(pair, user.data, user.len);
    pair[user.len] = ':';
    memcpy(pair + user.len + 1, password.data, password.len);
    EVP_EncodeBlock(pair + len, pair, (int) len);

    bool is_added = add_header(call, "Authorization: Basic %s", (char *) pair + len);

    explicit_bzero(pair, size);
    free(pair);

    return is_added;
}

static bool
add_client_id(http_call_t *call, kafka_text_t id)
{
    if (id.len == 0) {
        return true;
    }

    char *escaped = curl_easy_escape(
        NULL, id.data, id.len < MAX_CLIENT_ID_LEN ? (int) id.len : MAX_CLIENT_ID_LEN);
    bool is_added = escaped && add_header(call, "X-Kafka-Client-Id: %s", escaped);

    curl_free(escaped);

    return is_added;
}

const char *
http_ask_login(http_call_t *call, const kafka_host_t *host, const kafka_client_t *client,
               const char *mechanism, kafka_text_t message)
{
    kafka_text_t name, secret;

    call->is_bearer = strcmp(mechanism, "OAUTHBEARER") == 0;

    if (call->is_bearer ? !host->split_bearer(message, &secret, &name)
                        : !host->split_plain(message, &name, &secret)) {
        return "the SASL message is malformed";
    }

    if (name.len > 0 && !is_clean_name(name)) {
        return "the name is not clean UTF-8, or is too long";
    }

    if (name.len > 0 && (call->name = strndup(name.data, name.len)) == NULL) {
        return NO_MEMORY;
    }

    if (!call->is_bearer && memchr(name.data, ':', name.len)) {
        return "the name has a colon, which Basic authentication cannot carry";
    }

    if (secret.len > MAX_CREDENTIAL_LEN) {
        return "the password or token is too long";
    }

    bool is_ready = (call->is_bearer ? add_header(call, "Authorization: Bearer %.*s",
                                                  (int) secret.len, secret.data)
                                     : add_basic(call, name, secret))
                    && add_header(call, "X-Real-IP: %s", client->address)
                    && add_client_id(call, client->client_id);

    return is_ready ? NULL : NO_MEMORY;
}

const char *
http_ask_access(http_call_t *call, const kafka_host_t *host, const kafka_client_t *client,
                const kafka_access_t *access)
{
    json_t *request =
        json_pack("{s:{s:o, s:s, s:s, s:o, s:b, s:s}}", "input", "principal",
                  json_text(access->principal), "operation",
                  host->operation_name(access->operation), "resource",
                  host->resource_name(access->resource), "name", json_text(access->name),
                  "any", access->any, "address", client->address);

    if (request == NULL) {
        return "the principal or the resource's name is not UTF-8";
    }

    call->json = json_dumps(request, JSON_COMPACT);
    json_decref(request);

    /* An empty "Expect" saves a round trip. */
    return call->json && add_header(call, "Content-Type: application/json")
                   && add_header(call, "Expect:")
               ? NULL
               : NO_MEMORY;
}

static void
decide(kafka_answer_t *answer, kafka_verdict_t verdict, const char *reason)
{
    answer->verdict = verdict;
    answer->reason = reason;
}

/* With no length, a service that dies after its headers seems to have sent no body. */
static bool
lacks_its_json(const http_call_t *call, long status)
{
    const char *type = NULL;
    curl_off_t  len = -1;

    curl_easy_getinfo(call->easy, CURLINFO_CONTENT_TYPE, &type);
    curl_easy_getinfo(call->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &len);

    return status != 204 && len != 0 && type && strcasestr(type, "json");
}

/* A 2xx alone proves little: a wrong URL gives one with a page, and OPA with its "no". */
static void
read_body(const http_call_t *call, long status, kafka_answer_t *answer)
{
    if (call->body_len == 0 && lacks_its_json(call, status)) {
        decide(answer, KAFKA_FAIL, "the service's reply announces JSON, but has no body");
        return;
    }

    if (call->body_len == 0) {
        decide(answer, KAFKA_ALLOW, NULL);
        return;
    }

    json_t *reply = json_loadb(
        call->body, call->body_len,
        JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    json_t *result = json_object_get(reply, "result");

    if (reply == NULL) {
        decide(answer, KAFKA_FAIL,
               "the service's reply is neither empty nor JSON; check the URL, or have it "
               "answer 204");
    } else if (json_is_true(result) || json_is_true(json_object_get(result, "allow"))) {
        decide(answer, KAFKA_ALLOW, NULL);
    } else {
        decide(answer, KAFKA_DENY, "the service's reply has no true \"result\"");
    }

    json_decref(reply);
}

static void
read_user(const http_call_t *call, const http_options_t *options, kafka_answer_t *answer)
{
    struct curl_header *header;
    CURLHcode           code =
        curl_easy_header(call->easy, options->user_header, 0, CURLH_HEADER, -1, &header);

    if ((code == CURLHE_MISSING || code == CURLHE_NOHEADERS) && !call->is_bearer
        && !options->needs_user_header) {
        return;
    }

    if (code != CURLHE_OK || header->amount != 1
        || !is_clean_name((kafka_text_t){header->value, strlen(header->value)})) {
        decide(answer, KAFKA_FAIL,
               "the service did not name one valid user; see user_header=");
        return;
    }

    if (call->is_bearer && call->name && strcmp(call->name, header->value) != 0) {
        decide(answer, KAFKA_DENY, "the authorization id is not the token's user");
        return;
    }

    answer->name = (kafka_text_t){header->value, strlen(header->value)};
}

void
http_read_reply(http_call_t *call, const http_options_t *options, kafka_answer_t *answer)
{
    long status = 0;

    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);

    if (status / 100 != 2) {
        snprintf(call->error, sizeof(call->error), "the service answered %ld", status);
        decide(answer, status == 401 || status == 403 ? KAFKA_DENY : KAFKA_FAIL,
               call->error);
        return;
    }

    read_body(call, status, answer);

    if (call->is_login && answer->verdict == KAFKA_ALLOW) {
        read_user(call, options, answer);
    }
}

bool
http_is_outage(const http_call_t *call)
{
    long status = 0;

    curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);

    return status >= 502 && status <= 504;
}
