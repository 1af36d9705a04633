#include "source.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

void
jwt_bytes_free(jwt_bytes_t *bytes)
{
    if (bytes->data) {
        explicit_bzero(bytes->data, bytes->len);
        free(bytes->data);
    }

    *bytes = (jwt_bytes_t){0};
}

/* Gives why not, or NULL. */
static const char *
read_file(const char *path, jwt_bytes_t *out)
{
    struct stat status;

    if (stat(path, &status) != 0) {
        return strerror(errno);
    }

    if (!S_ISREG(status.st_mode) || status.st_size > JWT_MAX_SOURCE_LEN) {
        return "it is not a regular file of at most 1 MiB";
    }

    FILE *file = fopen(path, "re");

    if (file == NULL) {
        return strerror(errno);
    }

    out->data = malloc((size_t) status.st_size + 1);
    out->len = out->data ? fread(out->data, 1, (size_t) status.st_size, file) : 0;

    const char *error = out->data == NULL || ferror(file) ? strerror(errno) : NULL;

    fclose(file);

    return error;
}

/* libcurl resolves "localhost" by itself, and has made numeric addresses canonical. */
static bool
is_loopback(const char *host)
{
    struct in_addr address;

    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0
           || (inet_pton(AF_INET, host, &address) == 1
               && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

/* Gives why not, or NULL. */
static const char *
check_url(const char *text)
{
    CURLU      *url = curl_url();
    char       *host = NULL, *user = NULL;
    const char *error = NULL;

    if (url == NULL || curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK
        || curl_url_get(url, CURLUPART_HOST, &host, 0) != CURLUE_OK) {
        error = "is not a valid URL";
    } else if (curl_url_get(url, CURLUPART_USER, &user, 0) == CURLUE_OK) {
        error = "must have no user or password";
    } else if (strncasecmp(text, "https://", 8) != 0
               && (strncasecmp(text, "http://", 7) != 0 || !is_loopback(host))) {
        error = "must be a file or https://; http:// is only for loopback";
    }

    curl_free(host);
    curl_free(user);
    curl_url_cleanup(url);

    return error;
}

static bool
read_authorities(jwt_source_t *source, const char *ca_file, const jwt_log_t *log)
{
    static const char mark[] = "-----BEGIN CERTIFICATE-----";

    if (strncasecmp(source->location, "https://", 8) != 0) {
        return JWT_REFUSE(log, "ca_file= needs an https:// URL in jwks=");
    }

    const char  *path = log->host->full_path(log->context, ca_file);
    jwt_bytes_t *pem = &source->authorities;
    const char  *error = path ? read_file(path, pem) : "out of memory";

    if (error == NULL
        && (!pem->data || !memmem(pem->data, pem->len, mark, strlen(mark)))) {
        error = "it has no PEM certificate";
    }

    return error == NULL || JWT_REFUSE(log, "cannot use ca_file=%s: %s", ca_file, error);
}

bool
jwt_source_configure(jwt_source_t *source, const char *jwks, const char *ca_file,
                     const jwt_log_t *log)
{
    source->is_url = strstr(jwks, "://") != NULL;
    source->location = source->is_url ? jwks : log->host->full_path(log->context, jwks);

    const char *error = source->is_url ? check_url(jwks) : NULL;

    if (error) {
        return JWT_REFUSE(log, "jwks= %s", error);
    }

    return source->location
           && (ca_file == NULL || read_authorities(source, ca_file, log));
}

bool
jwt_source_open(jwt_source_t *source)
{
    return !source->is_url
           || (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK
               && (source->multi = curl_multi_init()) != NULL);
}

void
jwt_source_close(jwt_source_t *source)
{
    curl_multi_cleanup(source->multi);
    source->multi = NULL;
}

void
jwt_source_interrupt(jwt_source_t *source)
{
    atomic_store(&source->is_interrupted, true);

    if (source->multi) {
        curl_multi_wakeup(source->multi);
    }
}

static size_t
collect(char *data, size_t size, size_t count, void *target)
{
    jwt_bytes_t *body = target;
    size_t       len = size * count;
    char        *grown = body->len + len > JWT_MAX_SOURCE_LEN
                             ? NULL
                             : realloc(body->data, body->len + len + 1);

    if (grown == NULL) {
        return 0;
    }

    memcpy(grown + body->len, data, len);
    *body = (jwt_bytes_t){grown, body->len + len};

    return len;
}

static bool
prepare(CURL *easy, const jwt_source_t *source, jwt_bytes_t *body, char *error)
{
    struct curl_blob pem = {source->authorities.data, source->authorities.len,
                            CURL_BLOB_NOCOPY};

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, value) == CURLE_OK)

    /* QUICK_EXIT: never wait for a name server that hangs. */
    return SET(URL, source->location) && SET(PROTOCOLS_STR, "http,https")
           && SET(PROXY, "") && SET(NOSIGNAL, 1L) && SET(QUICK_EXIT, 1L)
           && SET(FORBID_REUSE, 1L) && SET(TIMEOUT_MS, (long) source->timeout_ms)
           && SET(USERAGENT, "nginx-kafka") && SET(WRITEFUNCTION, collect)
           && SET(WRITEDATA, body) && SET(ERRORBUFFER, error)
           && (pem.len == 0 || (SET(CAINFO_BLOB, &pem) && SET(CAPATH, NULL)));
}

/* curl_easy_perform(), but it can be interrupted. */
static CURLcode
perform(jwt_source_t *source, CURL *easy)
{
    CURLcode code = CURLE_ABORTED_BY_CALLBACK;
    int      count;

    if (curl_multi_add_handle(source->multi, easy) != CURLM_OK) {
        return CURLE_OUT_OF_MEMORY;
    }

    while (!atomic_load(&source->is_interrupted)
           && curl_multi_perform(source->multi, &count) == CURLM_OK) {
        const CURLMsg *done = curl_multi_info_read(source->multi, &count);

        if (done) {
            code = done->data.result;
            break;
        }

        if (curl_multi_poll(source->multi, NULL, 0, 1000, NULL) != CURLM_OK) {
            code = CURLE_UNRECOVERABLE_POLL;
            break;
        }
    }

    curl_multi_remove_handle(source->multi, easy);

    return code;
}

static bool
download(jwt_source_t *source, jwt_bytes_t *out, char error[JWT_ERROR_LEN])
{
    char     detail[CURL_ERROR_SIZE] = "";
    long     status = 0;
    CURL    *easy = curl_easy_init();
    CURLcode code = easy && prepare(easy, source, out, detail) ? perform(source, easy)
                                                               : CURLE_FAILED_INIT;

    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(easy);

    if (code == CURLE_WRITE_ERROR) {
        snprintf(error, JWT_ERROR_LEN, "it is longer than 1 MiB");
    } else if (code == CURLE_OPERATION_TIMEDOUT || code == CURLE_COULDNT_CONNECT) {
        /* libcurl's words hold the time taken, so a lasting fault would seem ever new. */
        snprintf(error, JWT_ERROR_LEN, "%s",
                 code == CURLE_COULDNT_CONNECT ? "the connection failed"
                                               : "the request timed out");
    } else if (code != CURLE_OK) {
        snprintf(error, JWT_ERROR_LEN, "%s",
                 detail[0] ? detail : curl_easy_strerror(code));
    } else if (status != 200 || out->len == 0) {
        snprintf(error, JWT_ERROR_LEN, "the reply has status %ld and %zu bytes", status,
                 out->len);
    } else {
        return true;
    }

    return false;
}

bool
jwt_source_read(jwt_source_t *source, jwt_bytes_t *out, char error[JWT_ERROR_LEN])
{
    if (source->is_url) {
        return download(source, out, error);
    }

    const char *cause = read_file(source->location, out);

    snprintf(error, JWT_ERROR_LEN, "%s", cause ? cause : "");

    return cause == NULL;
}
