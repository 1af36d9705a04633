/* The options of kafka_http.so. */

#ifndef HTTP_OPTIONS_H
#define HTTP_OPTIONS_H

#include "kafka_plugin.h"

#include <curl/curl.h>

typedef struct {
    const char        *login_url;     /* or NULL */
    const char        *authorize_url; /* or NULL */
    const char        *unix_socket;   /* or NULL */
    const char        *user_header;
    bool               needs_user_header; /* for PLAIN too */
    char              *authorities;       /* PEM; if NULL, the system's */
    struct curl_slist *headers;           /* from header_file= */
    int64_t            timeout_ms;
    int64_t            cache_ms;
    int64_t            deny_cache_ms;
    size_t             max_requests;
} http_options_t;

/* In the master.  It logs why not.  Either way the caller frees the options. */
bool http_read_options(const kafka_setup_t *setup, http_options_t *options);
void http_free_options(http_options_t *options);

/* Adds a copy of `line`.  On failure the list is as it was. */
bool http_add_header(struct curl_slist **list, const char *line);

/* Wipes them first, since they hold secrets. */
void http_free_headers(struct curl_slist *list);

#endif
