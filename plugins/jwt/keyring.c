#include "keyring.h"

#include <string.h>
#include <time.h>

#define RETRY_MS 30000

/* A read that is under way may have begun before the key was published. */
#define PATIENCE 2

static int64_t
monotonic_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);

    return (int64_t) now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void
jwt_keyring_init(jwt_keyring_t *ring)
{
    pthread_mutex_init(&ring->lock, NULL);
    pthread_cond_init(&ring->wake, NULL);
    STAILQ_INIT(&ring->waiters);
}

void
jwt_keyring_free(jwt_keyring_t *ring)
{
    jwt_keys_drop(ring->keys);
    jwt_bytes_free(&ring->text);
    jwt_bytes_free(&ring->source.authorities);
}

/* On failure the old keys stay. */
static bool
renew(jwt_keyring_t *ring, char error[JWT_ERROR_LEN])
{
    jwt_bytes_t text = {0};
    jwt_keys_t *keys = NULL;
    bool        is_read = jwt_source_read(&ring->source, &text, error);
    bool        is_same = is_read && ring->keys && text.len == ring->text.len
                   && memcmp(text.data, ring->text.data, text.len) == 0;

    if (is_read && !is_same) {
        keys = jwt_keys_parse((kafka_text_t){text.data, text.len}, ring->algorithms,
                              &ring->log, error);
    }

    if (keys == NULL) {
        jwt_bytes_free(&text);
        return is_same;
    }

    jwt_bytes_free(&ring->text);
    ring->text = text;

    pthread_mutex_lock(&ring->lock);
    jwt_keys_drop(ring->keys);
    ring->keys = keys;
    pthread_mutex_unlock(&ring->lock);

    return true;
}

bool
jwt_keyring_load(jwt_keyring_t *ring)
{
    char error[JWT_ERROR_LEN];

    if (!renew(ring, error)) {
        return JWT_REFUSE(&ring->log, "cannot load keys from \"%s\": %s",
                          ring->source.location, error);
    }

    return ring->keys->count > 0
           || JWT_REFUSE(&ring->log, "\"%s\" has no signing key that suits algorithms=",
                         ring->source.location);
}

/* A lasting fault, such as a file that only root can read, is logged once. */
static bool
renew_and_report(jwt_keyring_t *ring)
{
    const char *location = ring->source.location;
    char        error[JWT_ERROR_LEN];

    if (renew(ring, error)) {
        const char *news =
            ring->keys->count ? "" : "it has no signing key that suits algorithms=";

        if (strcmp(news, ring->last_error) != 0) {
            JWT_LOG(&ring->log, news[0] ? KAFKA_LOG_WARN : KAFKA_LOG_NOTICE,
                    "renewed the keys from \"%s\"%s%s", location, news[0] ? ", but " : "",
                    news);
        }

        snprintf(ring->last_error, JWT_ERROR_LEN, "%s", news);
        return true;
    }

    if (strcmp(error, ring->last_error) != 0
        && !atomic_load(&ring->source.is_interrupted)) {
        JWT_LOG(&ring->log, ring->keys ? KAFKA_LOG_WARN : KAFKA_LOG_ERROR,
                "cannot renew the keys from \"%s\": %s; %s", location, error,
                ring->keys ? "the last good ones stay" : "logins fail until it works");
    }

    snprintf(ring->last_error, JWT_ERROR_LEN, "%s", error);

    return false;
}

/* Called with the lock, which it lets go of meanwhile. */
static void
resume_waiters(jwt_keyring_t *ring)
{
    jwt_waiters_t waiters = STAILQ_HEAD_INITIALIZER(waiters);
    jwt_waiter_t *waiter;

    STAILQ_CONCAT(&waiters, &ring->waiters);
    ring->waiter_count = 0;
    pthread_mutex_unlock(&ring->lock);

    while ((waiter = STAILQ_FIRST(&waiters)) != NULL) {
        STAILQ_REMOVE_HEAD(&waiters, link);
        ring->resume(ring->owner, waiter);
    }

    pthread_mutex_lock(&ring->lock);
}

static void
rest(jwt_keyring_t *ring, int64_t duration_ms)
{
    int64_t         end_ms = monotonic_ms() + duration_ms;
    struct timespec end = {end_ms / 1000, end_ms % 1000 * 1000000};

    while (ring->is_running && !ring->is_reading) {
        if (pthread_cond_clockwait(&ring->wake, &ring->lock, CLOCK_MONOTONIC, &end)
            != 0) {
            ring->is_reading = true;
        }
    }
}

static void *
run(void *data)
{
    jwt_keyring_t *ring = data;

    pthread_mutex_lock(&ring->lock);

    while (ring->is_running) {
        pthread_mutex_unlock(&ring->lock);

        bool is_fresh = renew_and_report(ring);

        pthread_mutex_lock(&ring->lock);
        ring->reads++;
        ring->is_reading = false;

        resume_waiters(ring);
        rest(ring, is_fresh || ring->refresh_ms < RETRY_MS ? ring->refresh_ms : RETRY_MS);
    }

    resume_waiters(ring);
    pthread_mutex_unlock(&ring->lock);

    return NULL;
}

bool
jwt_keyring_start(jwt_keyring_t *ring)
{
    ring->is_running = ring->is_reading = true;

    if (!jwt_source_open(&ring->source)
        || pthread_create(&ring->thread, NULL, run, ring) != 0) {
        ring->is_running = false;
        jwt_source_close(&ring->source);

        return JWT_REFUSE(&ring->log, "cannot start the thread that renews keys");
    }

    return true;
}

void
jwt_keyring_stop(jwt_keyring_t *ring)
{
    pthread_mutex_lock(&ring->lock);

    bool was_running = ring->is_running;

    ring->is_running = false;
    pthread_cond_signal(&ring->wake);
    pthread_mutex_unlock(&ring->lock);

    if (was_running) {
        jwt_source_interrupt(&ring->source);
        pthread_join(ring->thread, NULL);
        jwt_source_close(&ring->source);
    }
}

jwt_keys_t *
jwt_keyring_keys(jwt_keyring_t *ring, jwt_waiter_t *waiter)
{
    pthread_mutex_lock(&ring->lock);

    /* The master's copy may be months old, so a worker first tries for a newer one. */
    jwt_keys_t *keys = ring->reads > 0 ? jwt_keys_hold(ring->keys) : NULL;

    waiter->seen_read = ring->reads;
    pthread_mutex_unlock(&ring->lock);

    return keys;
}

static jwt_wait_t
enlist(jwt_keyring_t *ring, jwt_waiter_t *waiter)
{
    if (waiter->seen_read != ring->reads) {
        return JWT_TRY_AGAIN;
    }

    if (!ring->is_running || waiter->patience_used >= PATIENCE
        || ring->waiter_count == JWT_MAX_WAITERS) {
        return JWT_GIVE_UP;
    }

    if (ring->is_reading) {
        waiter->patience_used++;
    } else if (monotonic_ms() >= ring->next_refetch_ms) {
        waiter->patience_used = PATIENCE;
        ring->next_refetch_ms = monotonic_ms() + ring->refetch_ms;
        ring->is_reading = true;
        pthread_cond_signal(&ring->wake);
    } else {
        return JWT_GIVE_UP;
    }

    STAILQ_INSERT_TAIL(&ring->waiters, waiter, link);
    ring->waiter_count++;

    return JWT_WAITING;
}

jwt_wait_t
jwt_keyring_wait(jwt_keyring_t *ring, jwt_waiter_t *waiter)
{
    pthread_mutex_lock(&ring->lock);

    jwt_wait_t outcome = enlist(ring, waiter);

    pthread_mutex_unlock(&ring->lock);

    return outcome;
}
