/*
 * One thread that runs a worker's HTTP requests, all at once: none waits for another's
 * connection.  These functions are for the event loop.
 */

#ifndef HTTP_CLIENT_H
#define HTTP_CLIENT_H

#include "options.h"

#include <pthread.h>
#include <sys/queue.h>

#define HTTP_MAX_REPLY_LEN 65536 /* of the headers, and of the body */

/* Made with calloc().  The client frees it, and all that it points to but `url`. */
typedef struct http_call {
    const char        *url;
    struct curl_slist *headers;
    char              *json; /* to POST, or NULL to GET */

    kafka_ticket_t ticket;
    bool           is_login;
    bool           is_bearer;
    char          *name; /* that the client claims, or NULL */

    /* The thread's own. */
    CURL  *easy; /* while it runs */
    char  *body;
    size_t body_len;
    size_t headers_len;
    bool   has_all_headers;
    char   error[CURL_ERROR_SIZE];

    STAILQ_ENTRY(http_call) begun;
    STAILQ_ENTRY(http_call) ended;
    LIST_ENTRY(http_call) running;
} http_call_t;

typedef STAILQ_HEAD(http_calls, http_call) http_calls_t;

typedef struct {
    const http_options_t *options;

    /* On the thread, at most once for a call.  Without an `error`, `easy` has the reply.
     */
    void (*finish)(void *owner, http_call_t *call, const char *error);
    void *owner;

    pthread_t thread;
    CURLM    *multi; /* while the thread runs */
    LIST_HEAD(, http_call) running;

    pthread_mutex_t lock; /* of the rest */
    http_calls_t    begun;
    http_calls_t    ended;
    bool            is_stopping;
} http_client_t;

/* In the master: libcurl takes its allocator from whoever starts it first. */
bool http_client_prepare(void);

bool http_client_start(http_client_t *client);
void http_client_stop(http_client_t *client);

void http_client_begin(http_client_t *client, http_call_t *call);

/* Cancels the call if it runs, and frees it.  It need not have begun. */
void http_client_end(http_client_t *client, http_call_t *call);

#endif
