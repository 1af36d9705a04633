/*
 * A worker's current keys, and the thread that renews them: on a schedule, and early for
 * a login whose key is unknown.
 */

#ifndef JWT_KEYRING_H
#define JWT_KEYRING_H

#include "source.h"

#include <pthread.h>
#include <sys/queue.h>

#define JWT_MAX_WAITERS 1024

/* Zero at first. */
typedef struct jwt_waiter {
    STAILQ_ENTRY(jwt_waiter) link;
    uint64_t seen_read;
    unsigned patience_used;
} jwt_waiter_t;

typedef STAILQ_HEAD(jwt_waiters, jwt_waiter) jwt_waiters_t;

typedef struct {
    jwt_log_t        log;
    jwt_source_t     source;
    jwt_algorithms_t algorithms;
    int64_t          refresh_ms;
    int64_t          refetch_ms;

    /* Hands a waiter back, on the keyring's thread. */
    void (*resume)(void *owner, jwt_waiter_t *waiter);
    void *owner;

    /* The thread's own. */
    pthread_t   thread;
    jwt_bytes_t text; /* that `keys` came from */
    char        last_error[JWT_ERROR_LEN];

    pthread_mutex_t lock; /* of the rest */
    pthread_cond_t  wake;
    jwt_keys_t     *keys;
    jwt_waiters_t   waiters;
    size_t          waiter_count;
    uint64_t        reads;      /* finished in this worker, well or not */
    bool            is_reading; /* or about to */
    bool            is_running;
    int64_t         next_refetch_ms;
} jwt_keyring_t;

/* In the master: `init` comes first, and `load` reads a file or logs why not. */
void jwt_keyring_init(jwt_keyring_t *ring);
bool jwt_keyring_load(jwt_keyring_t *ring);
void jwt_keyring_free(jwt_keyring_t *ring);

/* In a worker.  Stopping resumes every waiter. */
bool jwt_keyring_start(jwt_keyring_t *ring);
void jwt_keyring_stop(jwt_keyring_t *ring);

/* Any thread.  Gives a reference to the keys, or NULL if there are none. */
jwt_keys_t *jwt_keyring_keys(jwt_keyring_t *ring, jwt_waiter_t *waiter);

typedef enum {
    JWT_WAITING,   /* the keyring has the waiter until it is resumed */
    JWT_TRY_AGAIN, /* the keys were read meanwhile */
    JWT_GIVE_UP
} jwt_wait_t;

/* Any thread.  For a waiter that did not find its key among those it was last given. */
jwt_wait_t jwt_keyring_wait(jwt_keyring_t *ring, jwt_waiter_t *waiter);

#endif
