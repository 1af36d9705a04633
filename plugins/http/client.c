#include "client.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_KEPT_CONNECTIONS 64
#define IDLE_POLL_MS         60000
#define BLIND_POLL_MS        20

static size_t
collect_body(char *data, size_t size, size_t count, void *target)
{
    http_call_t *call = target;
    size_t       len = size * count;
    size_t       total = call->body_len + len;
    char *grown = total > HTTP_MAX_REPLY_LEN ? NULL : realloc(call->body, total + 1);

    if (grown == NULL) {
        return 0;
    }

    memcpy(grown + call->body_len, data, len);
    call->body = grown;
    call->body_len = total;

    return len;
}

/* libcurl takes a reply that is cut off among its headers for one with an empty body. */
static size_t
count_header(char *data, size_t size, size_t count, void *target)
{
    http_call_t *call = target;
    size_t       len = size * count;

    if (len >= 5 && memcmp(data, "HTTP/", 5) == 0) {
        call->has_all_headers = false;
    } else if (len > 0 && len <= 2 && (data[0] == '\r' || data[0] == '\n')) {
        call->has_all_headers = true;
    }

    call->headers_len += len;

    return call->headers_len > HTTP_MAX_REPLY_LEN ? 0 : len;
}

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, value) == CURLE_OK)

static bool
set_route(CURL *easy, const http_options_t *options)
{
    char            *text = options->authorities;
    struct curl_blob pem = {text, text ? strlen(text) : 0, CURL_BLOB_NOCOPY};

    /* QUICK_EXIT: cancelling must not wait for a name server that hangs. */
    return SET(PROTOCOLS_STR, "http,https") && SET(PROXY, "") && SET(NOSIGNAL, 1L)
           && SET(QUICK_EXIT, 1L) && SET(HTTP_VERSION, (long) CURL_HTTP_VERSION_1_1)
           && SET(TIMEOUT_MS, (long) options->timeout_ms)
           && SET(UNIX_SOCKET_PATH, options->unix_socket) && SET(CAPATH, NULL)
           && (text == NULL || SET(CAINFO_BLOB, &pem));
}

static bool
set_request(CURL *easy, http_call_t *call)
{
    return SET(URL, call->url) && SET(HTTPHEADER, call->headers)
           && SET(USERAGENT, "nginx-kafka")
           && (call->json == NULL || SET(POSTFIELDS, call->json))
           && SET(WRITEFUNCTION, collect_body) && SET(WRITEDATA, call)
           && SET(HEADERFUNCTION, count_header) && SET(HEADERDATA, call)
           && SET(ERRORBUFFER, call->error) && SET(PRIVATE, call);
}

static void
launch(http_client_t *client, http_call_t *call)
{
    CURL *easy = curl_easy_init();

    if (easy == NULL || !set_route(easy, client->options) || !set_request(easy, call)
        || curl_multi_add_handle(client->multi, easy) != CURLM_OK) {
        curl_easy_cleanup(easy);
        client->finish(client->owner, call, "libcurl cannot make the request");
        return;
    }

    call->easy = easy;
    LIST_INSERT_HEAD(&client->running, call, running);
}

static void
halt(http_client_t *client, http_call_t *call)
{
    if (call->easy) {
        LIST_REMOVE(call, running);
        curl_multi_remove_handle(client->multi, call->easy);
        curl_easy_cleanup(call->easy);
        call->easy = NULL;
    }
}

static void
free_call(http_call_t *call)
{
    http_free_headers(call->headers);
    free(call->json);
    free(call->name);
    free(call->body);
    free(call);
}

/* Gives false once it is time to stop. */
static bool
take_orders(http_client_t *client)
{
    http_calls_t begun = STAILQ_HEAD_INITIALIZER(begun);
    http_calls_t ended = STAILQ_HEAD_INITIALIZER(ended);
    http_call_t *call;

    pthread_mutex_lock(&client->lock);
    STAILQ_CONCAT(&begun, &client->begun);
    STAILQ_CONCAT(&ended, &client->ended);

    bool is_stopping = client->is_stopping;

    pthread_mutex_unlock(&client->lock);

    STAILQ_FOREACH (call, &begun, begun) {
        launch(client, call);
    }

    while ((call = STAILQ_FIRST(&ended)) != NULL) {
        STAILQ_REMOVE_HEAD(&ended, ended);
        halt(client, call);
        free_call(call);
    }

    return !is_stopping;
}

static const char *
error_of(const http_call_t *call, CURLcode code)
{
    if (code == CURLE_OK) {
        return call->has_all_headers ? NULL : "the reply is cut off";
    }

    if (code == CURLE_WRITE_ERROR) {
        return "the reply is longer than 64 KiB";
    }

    return call->error[0] ? call->error : curl_easy_strerror(code);
}

static void
finish_done(http_client_t *client)
{
    const CURLMsg *done;
    int            count;

    while ((done = curl_multi_info_read(client->multi, &count)) != NULL) {
        CURLcode code = done->data.result;
        char *private;

        curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &private);

        http_call_t *call = (http_call_t *) private;

        client->finish(client->owner, call, error_of(call, code));
        halt(client, call);
    }
}

/* After an error of its own, a multi handle is good only for new transfers. */
static void
fail_running(http_client_t *client, CURLMcode code)
{
    http_call_t *call;

    while ((call = LIST_FIRST(&client->running)) != NULL) {
        client->finish(client->owner, call, curl_multi_strerror(code));
        halt(client, call);
    }
}

static void *
run(void *data)
{
    http_client_t *client = data;
    int            count;

    /* libcurl makes a handle that nothing can wake if it is short of descriptors. */
    int poll_ms =
        curl_multi_wakeup(client->multi) == CURLM_OK ? IDLE_POLL_MS : BLIND_POLL_MS;

    while (take_orders(client)) {
        CURLMcode code = curl_multi_perform(client->multi, &count);

        if (code == CURLM_OK) {
            finish_done(client);
            code = curl_multi_poll(client->multi, NULL, 0, poll_ms, NULL);
        }

        if (code != CURLM_OK) {
            fail_running(client, code);
            usleep(BLIND_POLL_MS * 1000);
        }
    }

    while (!LIST_EMPTY(&client->running)) {
        halt(client, LIST_FIRST(&client->running));
    }

    return NULL;
}

/* libcurl copies passwords into its requests.  These mix with malloc() and free(). */
static void
wipe_and_free(void *memory)
{
    if (memory != NULL) {
        explicit_bzero(memory, malloc_usable_size(memory));
        free(memory);
    }
}

static void *
move_and_wipe(void *memory, size_t size)
{
    void *moved = malloc(size);

    if (moved != NULL && memory != NULL) {
        memcpy(moved, memory, MIN(size, malloc_usable_size(memory)));
        wipe_and_free(memory);
    }

    return moved;
}

bool
http_client_prepare(void)
{
    return curl_global_init_mem(CURL_GLOBAL_DEFAULT, malloc, wipe_and_free, move_and_wipe,
                                strdup, calloc)
           == CURLE_OK;
}

bool
http_client_start(http_client_t *client)
{
    pthread_mutex_init(&client->lock, NULL);
    STAILQ_INIT(&client->begun);
    STAILQ_INIT(&client->ended);
    LIST_INIT(&client->running);

    if ((client->multi = curl_multi_init()) == NULL) {
        return false;
    }

    curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long) MAX_KEPT_CONNECTIONS);

    if (pthread_create(&client->thread, NULL, run, client) != 0) {
        curl_multi_cleanup(client->multi);
        client->multi = NULL;
    }

    return client->multi != NULL;
}

void
http_client_stop(http_client_t *client)
{
    if (client->multi == NULL) {
        return;
    }

    pthread_mutex_lock(&client->lock);
    client->is_stopping = true;
    pthread_mutex_unlock(&client->lock);

    curl_multi_wakeup(client->multi);
    pthread_join(client->thread, NULL);

    curl_multi_cleanup(client->multi);
    client->multi = NULL;
}

void
http_client_begin(http_client_t *client, http_call_t *call)
{
    if (client->multi == NULL) {
        client->finish(client->owner, call, "the worker is stopping");
        return;
    }

    pthread_mutex_lock(&client->lock);
    STAILQ_INSERT_TAIL(&client->begun, call, begun);
    pthread_mutex_unlock(&client->lock);

    curl_multi_wakeup(client->multi);
}

void
http_client_end(http_client_t *client, http_call_t *call)
{
    if (client->multi == NULL) {
        free_call(call);
        return;
    }

    pthread_mutex_lock(&client->lock);
    STAILQ_INSERT_TAIL(&client->ended, call, ended);
    pthread_mutex_unlock(&client->lock);

    curl_multi_wakeup(client->multi);
}
