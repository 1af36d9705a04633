#include "session/tally.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define US(n) ((int64_t) (n) *1000)
#define MS(n) US((n) *1000)

const int64_t kf_latency_bounds_ns[KF_LATENCY_BOUNDS] = {
    US(100), US(250), US(500), MS(1),   US(2500), MS(5),    MS(10),
    MS(25),  MS(50),  MS(100), MS(250), MS(1000), MS(5000), MS(30000)};

typedef struct {
    _Alignas(64) _Atomic pid_t owner;
    _Atomic int64_t connections;
    kf_totals_t     totals;
} sheet_t;

typedef struct {
    _Atomic unsigned sheets_touched;

    /* Rare enough for all to share.  The first column is code -1. */
    _Atomic uint64_t errors[KF_API_COUNT][KF_TALLIED_CLOSED + 2];
    sheet_t          sheets[KF_TALLY_SHEETS];
} shared_t;

struct kf_tally {
    shared_t *shared;
    sheet_t  *own;
};

kf_tally_t *
kf_tally_create(void)
{
    kf_tally_t *tally = calloc(1, sizeof(*tally));

    if (tally != NULL
        && (tally->shared = mmap(NULL, sizeof(shared_t), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))
               == MAP_FAILED) {
        free(tally);
        return NULL;
    }

    return tally;
}

void
kf_tally_destroy(kf_tally_t *tally)
{
    munmap(tally->shared, sizeof(shared_t));
    free(tally);
}

void
kf_tally_take_sheet(kf_tally_t *tally, unsigned index)
{
    unsigned touched = tally->shared->sheets_touched;

    tally->own = &tally->shared->sheets[index];
    tally->own->connections = 0;
    tally->own->owner = getpid();

    while (touched <= index
           && !atomic_compare_exchange_weak(&tally->shared->sheets_touched, &touched,
                                            index + 1)) {
    }
}

/* A sheet has one writer, so no locked instruction is needed. */
static void
add(uint64_t *word, uint64_t amount)
{
    __atomic_store_n(word, *word + amount, __ATOMIC_RELAXED);
}

void
kf_tally_request(kf_tally_t *tally, const kf_served_t *served)
{
    if (tally == NULL) {
        return;
    }

    size_t           row = served->api - kf_apis.items, bound = 0;
    kf_api_totals_t *api = &tally->own->totals.apis[row];

    while (bound < KF_LATENCY_BOUNDS
           && served->nanoseconds > kf_latency_bounds_ns[bound]) {
        bound++;
    }

    add(&api->requests[bound], 1);
    add(&api->nanoseconds, served->nanoseconds);
    add(&api->request_bytes, served->request_bytes);
    add(&api->response_bytes, served->response_bytes);

    if (served->failed || served->error != KF_NONE) {
        int code = served->failed       ? KF_TALLIED_CLOSED
                   : served->error < -1 ? KF_TALLIED_OTHER
                                        : MIN(served->error, KF_TALLIED_OTHER);

        tally->shared->errors[row][code + 1]++;
    }
}

void
kf_tally_event(kf_tally_t *tally, kf_event_t event, uint64_t count)
{
    if (tally != NULL) {
        add(&tally->own->totals.events[event], count);
    }
}

void
kf_tally_connections(kf_tally_t *tally, int change)
{
    if (tally != NULL) {
        tally->own->connections += change;
    }
}

void
kf_tally_close(kf_tally_t *tally, kf_close_reason_t reason)
{
    if (tally != NULL) {
        add(&tally->own->totals.closed[kf_close_reason_shown(reason)], 1);
    }
}

void
kf_tally_sum(const kf_tally_t *tally, kf_totals_t *totals)
{
    uint64_t sums[sizeof(*totals) / sizeof(uint64_t)] = {0};

    for (unsigned i = 0; i < tally->shared->sheets_touched; i++) {
        const uint64_t *words = (const uint64_t *) &tally->shared->sheets[i].totals;

        for (size_t word = 0; word < KF_COUNT(sums); word++) {
            sums[word] += __atomic_load_n(&words[word], __ATOMIC_RELAXED);
        }
    }

    memcpy(totals, sums, sizeof(sums));
}

uint64_t
kf_tally_errors(const kf_tally_t *tally, const kf_api_t *api, int code)
{
    return tally->shared->errors[api - kf_apis.items][code + 1];
}

int64_t
kf_tally_open_connections(const kf_tally_t *tally)
{
    int64_t count = 0;

    for (unsigned i = 0; tally != NULL && i < tally->shared->sheets_touched; i++) {
        const sheet_t *sheet = &tally->shared->sheets[i];
        int64_t        connections = sheet->connections;

        count += connections > 0 && kill(sheet->owner, 0) == 0 ? connections : 0;
    }

    return count;
}
