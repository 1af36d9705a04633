#include "options.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#define MAX_FILE_LEN         (1 << 20)
#define DEFAULT_MAX_REQUESTS 1024
#define MAX_REQUESTS         65536

#define BOM "\xef\xbb\xbf"
#define HEADER_NAME_CHARS                                                                \
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"

#define LOG(setup, level, ...) (setup)->host->log((setup)->context, level, __VA_ARGS__)
#define REFUSE(setup, ...)     (LOG(setup, KAFKA_LOG_ERROR, __VA_ARGS__), false)

enum {
    LOGIN,
    AUTHORIZE,
    UNIX_SOCKET,
    CA_FILE,
    HEADER_FILE,
    USER_HEADER,
    TIMEOUT,
    CACHE,
    DENY_CACHE,
    REQUESTS,
    OPTIONS
};

static const char *const names[OPTIONS] = {
    "login",       "authorize", "unix_socket", "ca_file",    "header_file",
    "user_header", "timeout",   "cache",       "deny_cache", "max_requests",
};

typedef struct {
    const kafka_setup_t *setup;
    const char          *values[OPTIONS];
    bool                 uses_tls;
} reader_t;

bool
http_add_header(struct curl_slist **list, const char *line)
{
    struct curl_slist *longer = curl_slist_append(*list, line);

    *list = longer ? longer : *list;

    return longer != NULL;
}

void
http_free_headers(struct curl_slist *list)
{
    for (struct curl_slist *header = list; header; header = header->next) {
        explicit_bzero(header->data, strlen(header->data));
    }

    curl_slist_free_all(list);
}

void
http_free_options(http_options_t *options)
{
    free(options->authorities);
    http_free_headers(options->headers);
}

static bool
gather(reader_t *reader, const kafka_option_t *option)
{
    for (int i = 0; i < OPTIONS; i++) {
        if (strcmp(option->key, names[i]) == 0 && reader->values[i] == NULL) {
            reader->values[i] = option->value;

            return option->value[0]
                   || REFUSE(reader->setup, "%s= has no value", names[i]);
        }
    }

    return REFUSE(reader->setup,
                  "unknown or repeated option \"%s\"; use login=, authorize=, timeout=, "
                  "cache=, deny_cache=, max_requests=, user_header=, header_file=, "
                  "ca_file= and unix_socket=",
                  option->key);
}

static bool
needs(const reader_t *reader, int option, int other)
{
    return reader->values[option] == NULL || reader->values[other]
           || REFUSE(reader->setup, "%s= needs %s=", names[option], names[other]);
}

static bool
is_loopback(const char *host)
{
    struct in_addr address;

    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0
           || (inet_pton(AF_INET, host, &address) == 1
               && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

static bool
check_url(reader_t *reader, int option)
{
    const char *text = reader->values[option];

    if (text == NULL) {
        return true;
    }

    CURLU      *url = curl_url();
    char       *host = NULL, *user = NULL;
    const char *error = NULL;
    bool        is_tls = strncasecmp(text, "https://", 8) == 0;

    if ((!is_tls && strncasecmp(text, "http://", 7) != 0) || url == NULL
        || curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK
        || curl_url_get(url, CURLUPART_HOST, &host, 0) != CURLUE_OK) {
        error = "must be a valid http:// or https:// URL";
    } else if (curl_url_get(url, CURLUPART_USER, &user, 0) == CURLUE_OK) {
        error = "must have no user or password; put secrets in header_file=";
    } else if (!is_tls && !reader->values[UNIX_SOCKET] && !is_loopback(host)) {
        LOG(reader->setup, KAFKA_LOG_WARN,
            "%s= reaches %s in the clear, where it can be read and forged; use https://",
            names[option], host);
    }

    reader->uses_tls |= is_tls;

    curl_free(host);
    curl_free(user);
    curl_url_cleanup(url);

    return error == NULL || REFUSE(reader->setup, "%s= %s", names[option], error);
}

static const char *
path_of(const reader_t *reader, int option)
{
    return reader->setup->host->full_path(reader->setup->context, reader->values[option]);
}

/* Gives why not, or NULL.  Either way the caller frees `text`. */
static const char *
read_file(const char *path, char **text)
{
    struct stat status;

    if (path == NULL || stat(path, &status) != 0) {
        return strerror(errno);
    }

    if (!S_ISREG(status.st_mode) || status.st_size > MAX_FILE_LEN) {
        return "it is not a regular file of at most 1 MiB";
    }

    FILE *file = fopen(path, "re");

    if (file == NULL) {
        return strerror(errno);
    }

    *text = calloc(1, (size_t) status.st_size + 1);

    size_t      len = *text ? fread(*text, 1, (size_t) status.st_size, file) : 0;
    const char *error = *text == NULL || ferror(file) ? strerror(errno)
                        : strlen(*text) != len ? "it has a NUL byte; save it as UTF-8"
                                               : NULL;

    fclose(file);

    return error;
}

static bool
read_authorities(const reader_t *reader, http_options_t *options)
{
    if (!reader->uses_tls) {
        return REFUSE(reader->setup, "ca_file= needs an https:// URL");
    }

    const char *error = read_file(path_of(reader, CA_FILE), &options->authorities);

    if (error == NULL
        && !(options->authorities
             && strstr(options->authorities, "-----BEGIN CERTIFICATE-----"))) {
        error = "it has no PEM certificate";
    }

    return error == NULL
           || REFUSE(reader->setup, "cannot use ca_file=%s: %s", reader->values[CA_FILE],
                     error);
}

/* Gives why not, or NULL, and never quotes the line. */
static const char *
add_line(http_options_t *options, char *line)
{
    line += strspn(line, " \t\r");

    for (size_t len = strlen(line); len > 0 && strchr(" \t\r", line[len - 1]); len--) {
        line[len - 1] = '\0';
    }

    if (line[0] == '\0' || line[0] == '#') {
        return NULL;
    }

    size_t name_len = strspn(line, HEADER_NAME_CHARS);

    if (name_len == 0 || line[name_len] != ':' || line[name_len + 1] == '\0'
        || strchr(line, '\r')) {
        return "write it as \"Name: value\"";
    }

    if (options->login_url && strncasecmp(line, "Authorization:", name_len + 1) == 0) {
        return "login= needs Authorization for the client; use another header, or a "
               "second kafka_plugin for authorize=";
    }

    return http_add_header(&options->headers, line) ? NULL : "out of memory";
}

static bool
read_headers(const reader_t *reader, http_options_t *options)
{
    const char *name = reader->values[HEADER_FILE];
    char       *text = NULL;
    const char *error = read_file(path_of(reader, HEADER_FILE), &text);
    size_t      len = text ? strlen(text) : 0;
    char       *rest = len >= 3 && memcmp(text, BOM, 3) == 0 ? text + 3 : text;
    unsigned    number = 0;

    while (error == NULL && rest) {
        number++;
        error = add_line(options, strsep(&rest, "\n"));
    }

    if (text) {
        explicit_bzero(text, len);
        free(text);
    }

    if (error && number > 0) {
        return REFUSE(reader->setup, "header_file=%s, line %u: %s", name, number, error);
    }

    return (error == NULL && options->headers)
           || REFUSE(reader->setup, "cannot use header_file=%s: %s", name,
                     error ? error : "it has no header");
}

static bool
read_socket(const reader_t *reader, http_options_t *options)
{
    struct sockaddr_un address;

    options->unix_socket = path_of(reader, UNIX_SOCKET);

    return (options->unix_socket
            && strlen(options->unix_socket) < sizeof(address.sun_path))
           || REFUSE(reader->setup, "the path in unix_socket= is too long");
}

static bool
read_time(const reader_t *reader, int option, const char *fallback, int64_t *ms)
{
    const char *value = reader->values[option] ? reader->values[option] : fallback;

    *ms = reader->setup->host->duration_ms(value);

    return *ms >= (option == TIMEOUT ? 1 : 0)
           || REFUSE(reader->setup, "%s=%s is not a valid time; write it like %s",
                     names[option], value, fallback);
}

static bool
read_limits(const reader_t *reader, http_options_t *options)
{
    const char *requests = reader->values[REQUESTS];
    char       *end = "";
    long        count = requests ? strtol(requests, &end, 10) : DEFAULT_MAX_REQUESTS;

    if (*end != '\0' || count < 1 || count > MAX_REQUESTS) {
        return REFUSE(reader->setup, "max_requests=%s must be from 1 to %d", requests,
                      MAX_REQUESTS);
    }

    options->max_requests = (size_t) count;

    if (!read_time(reader, TIMEOUT, "5s", &options->timeout_ms)
        || !read_time(reader, CACHE, "30s", &options->cache_ms)
        || !read_time(reader, DENY_CACHE, "5s", &options->deny_cache_ms)) {
        return false;
    }

    if (reader->values[DENY_CACHE] == NULL
        && options->deny_cache_ms > options->cache_ms) {
        options->deny_cache_ms = options->cache_ms;
    }

    return true;
}

bool
http_read_options(const kafka_setup_t *setup, http_options_t *options)
{
    reader_t     reader = {.setup = setup};
    const char **values = reader.values;

    for (size_t i = 0; i < setup->option_count; i++) {
        if (!gather(&reader, &setup->options[i])) {
            return false;
        }
    }

    options->login_url = values[LOGIN];
    options->authorize_url = values[AUTHORIZE];
    options->user_header = values[USER_HEADER] ? values[USER_HEADER] : "X-Kafka-User";
    options->needs_user_header = values[USER_HEADER] != NULL;

    if (options->login_url == NULL && options->authorize_url == NULL) {
        return REFUSE(setup, "there is nothing to ask; give login=, authorize= or both");
    }

    if (options->user_header[strspn(options->user_header, HEADER_NAME_CHARS)] != '\0') {
        return REFUSE(setup, "user_header=%s is not a header's name",
                      options->user_header);
    }

    return needs(&reader, USER_HEADER, LOGIN) && needs(&reader, CACHE, AUTHORIZE)
           && needs(&reader, DENY_CACHE, AUTHORIZE) && check_url(&reader, LOGIN)
           && check_url(&reader, AUTHORIZE) && read_limits(&reader, options)
           && (!values[UNIX_SOCKET] || read_socket(&reader, options))
           && (!values[CA_FILE] || read_authorities(&reader, options))
           && (!values[HEADER_FILE] || read_headers(&reader, options));
}
