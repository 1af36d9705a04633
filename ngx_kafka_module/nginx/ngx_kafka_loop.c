/* The engine's event loop and error log (base/loop.h, base/report.h), on nginx's. */

#include "ngx_kafka.h"

#include "base/report.h"

#define NGX_KAFKA_MIN_EXPECTED  ((size_t) 96 << 10)
#define NGX_KAFKA_MAX_LOW_WATER ((size_t) 256 << 10)
#define NGX_KAFKA_TLS_RECORD    ((size_t) 17 << 10) /* OpenSSL may hold most of one */
#define NGX_KAFKA_EXPECT_MS     50
#define NGX_KAFKA_MAX_MESSAGE   1024

_Static_assert(sizeof(ngx_event_t) <= sizeof(((kf_timer_t *) 0)->host), "a timer's room");
_Static_assert(sizeof(ngx_thread_task_t) <= sizeof(((kf_task_t *) 0)->host),
               "a task's room");

ngx_connection_t ngx_kafka_no_connection = {.fd = -1};

size_t
ngx_kafka_escape(u_char *to, size_t size, const char *text)
{
    u_char *p = to, *last = to + size - sizeof("\\xFF");

    for (const u_char *c = (u_char *) text; *c != '\0' && p < last; c++) {
        if (*c < ' ' || *c > '~' || *c == '\\') {
            p = ngx_sprintf(p, "\\x%02Xd", *c);
        } else {
            *p++ = *c;
        }
    }

    return p - to;
}

static void
ngx_kafka_log(ngx_uint_t level, ngx_log_t *log, const char *format, va_list arguments)
{
    char   message[NGX_KAFKA_MAX_MESSAGE];
    u_char escaped[NGX_MAX_ERROR_STR - 384]; /* nginx adds the time and the client */

    if (log->log_level >= level) {
        vsnprintf(message, sizeof(message), format, arguments);
        ngx_log_error_core(level, log, 0, "kafka: %*s",
                           ngx_kafka_escape(escaped, sizeof(escaped), message), escaped);
    }
}

void
kf_report(kf_level_t level, const char *format, ...)
{
    static const ngx_uint_t levels[] = {
        [KF_ERROR] = NGX_LOG_ERR, [KF_WARN] = NGX_LOG_WARN, [KF_NOTICE] = NGX_LOG_NOTICE};
    va_list arguments;

    va_start(arguments, format);
    ngx_kafka_log(levels[level], ngx_cycle->log, format, arguments);
    va_end(arguments);
}

void
kf_socket_report(kf_socket_t *socket, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    ngx_kafka_log(NGX_LOG_ERR, ((ngx_connection_t *) socket->host)->log, format,
                  arguments);
    va_end(arguments);
}

void
kf_socket_note(kf_socket_t *socket, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    ngx_kafka_log(NGX_LOG_INFO, ((ngx_connection_t *) socket->host)->log, format,
                  arguments);
    va_end(arguments);
}

int64_t
kf_now_ms(void)
{
    /* ngx_current_msec has only 32 bits on some platforms. */
    static int64_t    now_ms;
    static ngx_msec_t seen;

    now_ms += (int64_t) (ngx_msec_t) (ngx_current_msec - seen);
    seen = ngx_current_msec;

    return now_ms;
}

int64_t
kf_wall_ms(void)
{
    const ngx_time_t *now = ngx_timeofday();

    return (int64_t) now->sec * 1000 + (int64_t) now->msec;
}

static void
ngx_kafka_timer_handler(ngx_event_t *ev)
{
    kf_timer_t *timer = KF_OWNER(ev, kf_timer_t, host);

    kf_timer_stop(timer);
    timer->fire(timer);
}

/* Cancelable, since ngx_kafka_module.c alone decides when a worker may exit. */
static ngx_event_t *
ngx_kafka_timer_event(kf_timer_t *timer)
{
    ngx_event_t *ev = (ngx_event_t *) timer->host;

    if (ev->handler == NULL) {
        ev->handler = ngx_kafka_timer_handler;
        ev->data = &ngx_kafka_no_connection;
        ev->log = ngx_cycle->log;
        ev->cancelable = 1;
    }

    return ev;
}

void
kf_timer_start(kf_timer_t *timer, int64_t delay_ms)
{
    ngx_event_t *ev = ngx_kafka_timer_event(timer);

    /* ngx_add_timer() would pass over a change of under 300 ms. */
    if (ev->timer_set) {
        ngx_del_timer(ev);
    }

    ngx_add_timer(ev, (ngx_msec_t) ngx_min(delay_ms, INT32_MAX));
}

void
kf_timer_yield(kf_timer_t *timer)
{
    ngx_event_t *ev = ngx_kafka_timer_event(timer);

    ngx_post_event(ev, &ngx_posted_next_events);
}

void
kf_timer_post(kf_timer_t *timer)
{
    ngx_event_t *ev = ngx_kafka_timer_event(timer);

    ngx_post_event(ev, &ngx_posted_events);
}

void
kf_timer_stop(kf_timer_t *timer)
{
    ngx_event_t *ev = (ngx_event_t *) timer->host;

    if (ev->timer_set) {
        ngx_del_timer(ev);
    }

    if (ev->posted) {
        ngx_delete_posted_event(ev);
    }
}

static void
ngx_kafka_task_handler(void *data, ngx_log_t *log)
{
    kf_task_t *task = data;

    (void) log;
    task->run(task);
}

static void
ngx_kafka_task_done_handler(ngx_event_t *ev)
{
    kf_task_t *task = ev->data;

    task->done(task);
}

bool
kf_task_submit(kf_threads_t *threads, kf_task_t *task)
{
    ngx_thread_task_t *work = (ngx_thread_task_t *) task->host;

    work->ctx = task;
    work->handler = ngx_kafka_task_handler;
    work->event.data = task;
    work->event.handler = ngx_kafka_task_done_handler;

    return ngx_thread_task_post((ngx_thread_pool_t *) threads, work) == NGX_OK;
}

void
ngx_kafka_socket_attach(kf_socket_t *socket, ngx_connection_t *c,
                        ngx_event_handler_pt handler)
{
    socket->host = c;
    socket->low_water = 0;
    c->read->handler = handler;
    c->write->handler = handler;
}

static void
ngx_kafka_socket_handler(ngx_event_t *ev)
{
    kf_socket_t *socket = ((ngx_connection_t *) ev->data)->data;

    socket->ready(socket);
}

bool
kf_socket_adopt(kf_socket_t *socket, int fd)
{
    ngx_connection_t *c = fd >= 0 ? ngx_get_connection(fd, ngx_cycle->log) : NULL;

    if (c == NULL) {
        if (fd >= 0) {
            close(fd);
        }

        return false;
    }

    c->data = socket;
    c->recv = ngx_recv;
    c->send = ngx_send;
    c->log_error = NGX_ERROR_INFO;
    c->read->log = c->write->log = c->log;
    c->write->ready = 1;
    ngx_kafka_socket_attach(socket, c, ngx_kafka_socket_handler);

    if (ngx_handle_read_event(c->read, 0) != NGX_OK) {
        kf_socket_close(socket);
    }

    return socket->host != NULL;
}

void
kf_socket_close(kf_socket_t *socket)
{
    ngx_connection_t *c = socket->host;

    if (c == NULL) {
        return;
    }

    /* Other processes may share the open file, and epoll would go on reporting it. */
    if (c->read->active || c->write->active) {
        ngx_del_conn(c, 0);
    }

    ngx_close_connection(c);
    socket->host = NULL;
}

ssize_t
kf_socket_recv(kf_socket_t *socket, uint8_t *bytes, size_t len)
{
    ngx_connection_t *c = socket->host;
    ngx_buf_t        *preread = c->buffer;

    if (preread != NULL && preread->pos < preread->last) {
        len = ngx_min(len, (size_t) (preread->last - preread->pos));
        ngx_memcpy(bytes, preread->pos, len);
        preread->pos += len;
        return (ssize_t) len;
    }

    ssize_t n = c->read->ready ? c->recv(c, bytes, len) : NGX_AGAIN;

    /* That of kf_socket_expect(). */
    if (n > 0 && c->read->timer_set) {
        ngx_del_timer(c->read);
    }

    if (n == NGX_AGAIN && ngx_handle_read_event(c->read, 0) == NGX_OK) {
        return KF_SOCKET_AGAIN;
    }

    return n >= 0 ? n : KF_SOCKET_BROKEN;
}

/*
 * A wake-up for each packet of a large frame costs both ends more than the packet does.
 * A peer that takes too long is followed packet by packet, or it would seem silent.
 */
void
kf_socket_expect(kf_socket_t *socket, size_t len)
{
    ngx_connection_t *c = socket->host;
    bool              large = len >= NGX_KAFKA_MIN_EXPECTED;
    int               low_water = 0;

    if (large && !c->read->timedout) {
        low_water = (int) ngx_min(len - NGX_KAFKA_TLS_RECORD, NGX_KAFKA_MAX_LOW_WATER);
    }

    c->read->timedout &= large;

    if (low_water > 0 && !c->read->timer_set) {
        ngx_add_timer(c->read, NGX_KAFKA_EXPECT_MS);
    }

    if (low_water != socket->low_water) {
        socket->low_water = low_water;
        (void) setsockopt(c->fd, SOL_SOCKET, SO_RCVLOWAT, &low_water, sizeof(low_water));
    }
}

static ssize_t
ngx_kafka_sent(ngx_connection_t *c, ssize_t n)
{
    if (n > 0) {
        return n;
    }

    return n != NGX_ERROR && ngx_handle_write_event(c->write, 0) == NGX_OK
               ? KF_SOCKET_AGAIN
               : KF_SOCKET_BROKEN;
}

ssize_t
kf_socket_send(kf_socket_t *socket, const uint8_t *bytes, size_t len)
{
    ngx_connection_t *c = socket->host;

    return ngx_kafka_sent(c, c->write->ready
                                 ? ngx_kafka_send_in_bulk(socket, (u_char *) bytes, len)
                                 : NGX_AGAIN);
}

ssize_t
kf_socket_check_room(kf_socket_t *socket)
{
    ngx_connection_t *c = socket->host;

    return c->write->ready ? 0 : ngx_kafka_sent(c, NGX_AGAIN);
}

ssize_t
kf_socket_send_file(kf_socket_t *socket, int fd, int64_t position, size_t len)
{
    ngx_connection_t *c = socket->host;
    ngx_file_t  file = {.fd = fd, .name = ngx_string("a Kafka segment"), .log = c->log};
    ngx_buf_t   range = {.file = &file,
                         .file_pos = position,
                         .file_last = position + (off_t) len,
                         .in_file = 1};
    ngx_chain_t chain = {.buf = &range};

    return ngx_kafka_sent(c, c->send_chain(c, &chain, 0) == NGX_CHAIN_ERROR
                                 ? NGX_ERROR
                                 : range.file_pos - position);
}

void
kf_socket_shutdown(kf_socket_t *socket)
{
    ngx_connection_t *c = socket->host;

#if (NGX_SSL)
    if (c->ssl != NULL) {
        if (!c->ssl->no_send_shutdown) {
            SSL_shutdown(c->ssl->connection);
            ERR_clear_error();
        }

        c->ssl->no_send_shutdown = c->ssl->no_wait_shutdown = 1;
    }
#endif

    ngx_shutdown_socket(c->fd, NGX_WRITE_SHUTDOWN);
}
