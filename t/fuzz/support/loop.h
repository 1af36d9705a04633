/*
 * The engine's host (base/loop.h, base/report.h, session/crew.h) with a clock that moves
 * only when it is told to.  What would run in a thread runs between two events.
 */

#ifndef KF_FUZZ_LOOP_H
#define KF_FUZZ_LOOP_H

#include "base/loop.h"
#include "fuzz.h"
#include "storage/compress.h"

typedef struct wire wire_t;

/* A connection in memory.  Its owner zeroes it and keeps it until the input ends. */
struct wire {
    void (*heard)(wire_t *wire); /* `out` has grown */
    size_t       piece;          /* one call moves so much, or a third; 0 for all */
    bool         ended;          /* nothing follows `in` */
    bool         broken;         /* a send fails */
    kf_buffer_t  in;
    kf_buffer_t  out;
    kf_socket_t *socket; /* NULL once the engine has closed it */
    int          fd;     /* of an adopted socket, or -1 */
    size_t       taken;  /* of `in` */
    bool         dry;    /* the next recv finds nothing */
    bool         full;   /* nor the next send room */
    kf_timer_t   ready;
    kf_timer_t   delivery;
};

void wire_attach(wire_t *wire, kf_socket_t *socket);
void wire_write(wire_t *wire, kf_str_t bytes);
void wire_end(wire_t *wire);
void wire_free(wire_t *wire);

/* The whole frame at `*at`, less its length, which it passes.  Or else null. */
kf_str_t wire_frame(const kf_buffer_t *bytes, size_t *at);

extern bool loop_threads_stall; /* tasks and chores wait */

/* Gets each line of the level "error" that is not about one connection. */
extern void (*loop_on_error)(const char *message);

/* Runs until nothing is left to do within so much time. */
void loop_run(int64_t ms);

/* Lets a long time pass in a few strides, as for a process that is often paused. */
void loop_leap(int64_t ms);

/* As another thread would.  False if no task waits. */
bool loop_run_task(void);

/* Fails if a timer or a task is left. */
void loop_check_idle(void);

/* For loop.c: tells one adopted socket that it is ready, if any is. */
bool wire_poll(void);

#endif
