/*
 * What the engine needs of an event loop: time, timers, threads and sockets.  The host
 * (nginx/ngx_kafka_loop.c) provides it.  Only the loop's own thread may call, and every
 * callback but a task's `run` comes on that thread, never from inside one of these calls.
 * The caller owns each struct, zeroes it first, and keeps it in place while it is in use.
 */

#ifndef KF_LOOP_H
#define KF_LOOP_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Both are read once per turn of the loop. */
int64_t kf_now_ms(void);  /* monotonic */
int64_t kf_wall_ms(void); /* since 1970 */

/* For a complaint that may repeat: true once in each interval.  The time starts at 0. */
static inline bool
kf_may_repeat(int64_t *quiet_until_ms, int64_t interval_ms)
{
    if (kf_now_ms() < *quiet_until_ms) {
        return false;
    }

    *quiet_until_ms = kf_now_ms() + interval_ms;

    return true;
}

typedef struct kf_timer kf_timer_t;

struct kf_timer {
    void (*fire)(kf_timer_t *timer);
    uint64_t host[14];
};

/* A timer fires once, at the earliest of these that is asked for, and forgets them all.
 */
void kf_timer_start(kf_timer_t *timer, int64_t delay_ms); /* replaces an earlier delay */
void kf_timer_yield(kf_timer_t *timer); /* after the other connections' turns */
void kf_timer_post(kf_timer_t *timer);  /* before the loop sleeps again */
void kf_timer_stop(kf_timer_t *timer);

typedef struct kf_threads kf_threads_t;
typedef struct kf_task    kf_task_t;

struct kf_task {
    void (*run)(kf_task_t *task); /* in a thread */
    void (*done)(kf_task_t *task);
    uint64_t host[20];
};

/* False if the pool's queue is full; neither callback comes then. */
bool kf_task_submit(kf_threads_t *threads, kf_task_t *task);

#define KF_SOCKET_AGAIN  (-1) /* `ready` comes when it is worth another try */
#define KF_SOCKET_BROKEN (-2)

/* The best size for a send: with TLS's overhead, just two of the kernel's largest
 * packets. */
#define KF_SOCKET_BULK ((size_t) 127 << 10)

typedef struct kf_socket kf_socket_t;

struct kf_socket {
    void (*ready)(kf_socket_t *socket);
    bool   sends_files; /* false under TLS */
    void  *host;        /* NULL when closed */
    size_t encrypted;   /* the host's: bytes of a send that still waits for the socket */
    int    low_water;   /* the host's: bytes that must arrive before `ready` */
};

/* Watches a non-blocking descriptor, and owns it even if that fails. */
bool kf_socket_adopt(kf_socket_t *socket, int fd);
void kf_socket_close(kf_socket_t *socket);

/* Each gives a count of bytes, or one of the two values above; recv gives 0 at the end.
 */
ssize_t kf_socket_recv(kf_socket_t *socket, uint8_t *bytes, size_t len);
ssize_t kf_socket_send_file(kf_socket_t *socket, int fd, int64_t position, size_t len);

/* After KF_SOCKET_AGAIN, TLS needs the same bytes at the same address again. */
ssize_t kf_socket_send(kf_socket_t *socket, const uint8_t *bytes, size_t len);

/* What a send would give if the socket is known to be full; otherwise 0. */
ssize_t kf_socket_check_room(kf_socket_t *socket);

/*
 * How many bytes the reader lacks, or 0 if it cannot tell, so that `ready` may come less
 * often.  Who calls it once must do so after every recv that gives KF_SOCKET_AGAIN.
 */
void kf_socket_expect(kf_socket_t *socket, size_t len);

/* Tells the peer that nothing more will be sent. */
void kf_socket_shutdown(kf_socket_t *socket);

/* An error line, as kf_report() writes it, that also names the peer. */
void kf_socket_report(kf_socket_t *socket, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The same at the level "info". */
void kf_socket_note(kf_socket_t *socket, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
