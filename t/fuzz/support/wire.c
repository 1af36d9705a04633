/* Sockets: connections in memory, and the engine's own socket pairs and eventfds. */

#include <errno.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "loop.h"
#include "storage/bytes.h"
#include "storage/files.h"

static int poller = -1;

static void
append(kf_buffer_t *buffer, const void *bytes, size_t len)
{
    if (len > 0) {
        CHECK(kf_buffer_reserve(buffer, len));
        memcpy(buffer->data + buffer->len, bytes, len);
        buffer->len += len;
    }
}

static void
tell_engine(kf_timer_t *timer)
{
    kf_socket_t *socket = KF_OWNER(timer, wire_t, ready)->socket;

    if (socket != NULL) {
        socket->ready(socket);
    }
}

static void
tell_owner(kf_timer_t *timer)
{
    wire_t *wire = KF_OWNER(timer, wire_t, delivery);

    wire->heard(wire);
}

void
wire_attach(wire_t *wire, kf_socket_t *socket)
{
    wire->fd = -1;
    wire->socket = socket;
    wire->ready.fire = tell_engine;
    wire->delivery.fire = tell_owner;
    socket->host = wire;
}

void
wire_write(wire_t *wire, kf_str_t bytes)
{
    if (!wire->ended) {
        append(&wire->in, bytes.data, bytes.len);
        kf_timer_post(&wire->ready);
    }
}

void
wire_end(wire_t *wire)
{
    wire->ended = true;
    kf_timer_post(&wire->ready);
}

void
wire_free(wire_t *wire)
{
    CHECK(wire->socket == NULL);
    kf_timer_stop(&wire->ready);
    kf_timer_stop(&wire->delivery);
    free(wire->in.data);
    free(wire->out.data);
}

kf_str_t
wire_frame(const kf_buffer_t *bytes, size_t *at)
{
    size_t left = bytes->len - *at;
    size_t len = left >= sizeof(int32_t) ? (uint32_t) kf_get32(bytes->data + *at) : left;

    if (sizeof(int32_t) + len > left) {
        return KF_NULL_STR;
    }

    *at += sizeof(int32_t) + len;
    return kf_arena_copy(&fuzz_arena, (kf_str_t){(char *) bytes->data + *at - len, len});
}

bool
kf_socket_adopt(kf_socket_t *socket, int fd)
{
    wire_t            *wire = calloc(1, sizeof(*wire));
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLET, {.ptr = socket}};

    poller = poller < 0 ? epoll_create1(0) : poller;
    CHECK(wire != NULL && epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event) == 0);
    wire->fd = fd;
    socket->host = wire;
    return true;
}

bool
wire_poll(void)
{
    struct epoll_event event;

    if (poller < 0 || epoll_wait(poller, &event, 1, 0) != 1) {
        return false;
    }

    ((kf_socket_t *) event.data.ptr)->ready(event.data.ptr);
    return true;
}

void
kf_socket_close(kf_socket_t *socket)
{
    wire_t *wire = socket->host;

    if (wire != NULL && wire->fd >= 0) {
        epoll_ctl(poller, EPOLL_CTL_DEL, wire->fd, NULL);
        close(wire->fd);
        free(wire);

    } else if (wire != NULL) {
        wire->socket = NULL;
    }

    socket->host = NULL;
}

static ssize_t
outcome(ssize_t n)
{
    return n >= 0 ? n : errno == EAGAIN ? KF_SOCKET_AGAIN : KF_SOCKET_BROKEN;
}

/* A wire that moves pieces moves nothing in every other call. */
static size_t
next_piece(wire_t *wire, bool *pausing, size_t len)
{
    if (wire->piece == 0 || len == 0) {
        return len;
    }

    kf_timer_post(&wire->ready);
    *pausing = !*pausing;
    return *pausing ? MIN(len, MAX(wire->piece, len / 3)) : 0;
}

ssize_t
kf_socket_recv(kf_socket_t *socket, uint8_t *bytes, size_t len)
{
    wire_t *wire = socket->host;
    size_t  left = wire->in.len - wire->taken;

    CHECK(len > 0);

    if (wire->fd >= 0) {
        return outcome(read(wire->fd, bytes, len));
    }

    if ((len = next_piece(wire, &wire->dry, MIN(len, left))) == 0) {
        return left == 0 && wire->ended ? 0 : KF_SOCKET_AGAIN;
    }

    memcpy(bytes, wire->in.data + wire->taken, len);
    wire->taken += len;
    return (ssize_t) len;
}

ssize_t
kf_socket_send(kf_socket_t *socket, const uint8_t *bytes, size_t len)
{
    wire_t *wire = socket->host;

    if (wire->fd >= 0) {
        return outcome(send(wire->fd, bytes, len, MSG_NOSIGNAL));
    }

    if (wire->broken || (len = next_piece(wire, &wire->full, len)) == 0) {
        return wire->broken ? KF_SOCKET_BROKEN : KF_SOCKET_AGAIN;
    }

    append(&wire->out, bytes, len);
    kf_timer_post(&wire->delivery);
    return (ssize_t) len;
}

ssize_t
kf_socket_send_file(kf_socket_t *socket, int fd, int64_t position, size_t len)
{
    uint8_t *bytes = fuzz_alloc(len, 1);

    return kf_file_read(fd, bytes, len, position, true) == 0
               ? kf_socket_send(socket, bytes, len)
               : KF_SOCKET_BROKEN;
}

ssize_t
kf_socket_check_room(kf_socket_t *socket)
{
    return ((wire_t *) socket->host)->broken ? KF_SOCKET_BROKEN : 0;
}

void
kf_socket_expect(kf_socket_t *socket, size_t len)
{
    (void) len;
    CHECK(socket->host != NULL);
}

/* The other side closes in turn. */
void
kf_socket_shutdown(kf_socket_t *socket)
{
    wire_t *wire = socket->host;

    if (wire->fd >= 0) {
        shutdown(wire->fd, SHUT_WR);
    } else {
        wire_end(wire);
    }
}

static void
log_line(const kf_socket_t *socket, const char *format, va_list arguments)
{
    char message[1024];

    CHECK(socket->host != NULL);
    vsnprintf(message, sizeof(message), format, arguments);
    fuzz_trace("log: %s", message);
}

void
kf_socket_report(kf_socket_t *socket, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log_line(socket, format, arguments);
    va_end(arguments);
}

void
kf_socket_note(kf_socket_t *socket, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log_line(socket, format, arguments);
    va_end(arguments);
}
