#include "session/meters.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/each.h"

/* A lease is a name's fingerprint, above the last term in which it was used. */
#define TERM_MS     16000
#define TERM_BITS   28
#define TERM_MASK   ((UINT64_C(1) << TERM_BITS) - 1)
#define BUCKET_SIZE 16

/* A tally is an amount, above the number of the period that it belongs to. */
#define PERIOD_BITS 26
#define PERIOD_MASK ((UINT64_C(1) << PERIOD_BITS) - 1)
#define MAX_AMOUNT  (UINT64_MAX >> PERIOD_BITS)
#define MAX_LAG     64 /* periods by which one worker's clock may trail another's */

/* So a meter changes hands with nothing to clear. */
_Static_assert(TERM_MS > (KF_WINDOW_COUNT + 1) * KF_WINDOW_MS, "tallies end first");

typedef _Atomic uint64_t word_t;

struct kf_meter {
    _Alignas(64) word_t phase_ms; /* its windows begin with its first use */
    word_t windows[KF_WINDOW_COUNT];
    word_t leases[2]; /* of a user's spare meter: the chosen ids that it used, by term */
};

typedef struct {
    word_t     *leases;
    kf_meter_t *meters;
    uint32_t    count;
} table_t;

struct kf_meters {
    kf_meter_t  *common; /* one for each rate; the mapping begins here */
    size_t       mapped_bytes;
    table_t      named;
    table_t      chosen;
    uint32_t     share;
    EVP_MAC_CTX *siphash;
    uint8_t      secret[16];
};

typedef struct {
    uint64_t bucket;
    uint64_t fingerprint;
} hash_t;

kf_meters_t *
kf_meters_create(kf_meters_size_t size)
{
    size_t       count = (size_t) size.named + size.chosen;
    kf_meters_t *meters = calloc(1, sizeof(*meters));

    if (meters == NULL) {
        return NULL;
    }

    EVP_MAC *siphash = EVP_MAC_fetch(NULL, "SIPHASH", NULL);

    meters->siphash = siphash ? EVP_MAC_CTX_new(siphash) : NULL;
    EVP_MAC_free(siphash);
    meters->mapped_bytes =
        (KF_METERED_COUNT + count) * sizeof(kf_meter_t) + count * sizeof(word_t);

    void *memory = mmap(NULL, meters->mapped_bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    meters->common = memory == MAP_FAILED ? NULL : memory;

    if (meters->common == NULL || meters->siphash == NULL
        || getrandom(meters->secret, sizeof(meters->secret), 0) < 0) {
        int error = meters->siphash ? errno : ENOTSUP;

        kf_meters_destroy(meters);
        errno = error;
        return NULL;
    }

    kf_meter_t *first = meters->common + KF_METERED_COUNT;
    word_t     *leases = (word_t *) (first + count);

    meters->named = (table_t){leases, first, size.named};
    meters->chosen = (table_t){leases + size.named, first + size.named, size.chosen};
    meters->share = size.share;

    return meters;
}

void
kf_meters_destroy(kf_meters_t *meters)
{
    if (meters->common != NULL) {
        munmap(meters->common, meters->mapped_bytes);
    }

    EVP_MAC_CTX_free(meters->siphash);
    free(meters);
}

static bool
is_recent(uint64_t tally, uint64_t period, uint64_t periods)
{
    return ((period + MAX_LAG - tally) & PERIOD_MASK) < MAX_LAG + periods;
}

static void
tally_add(word_t *ring, size_t periods, uint64_t period, uint64_t amount)
{
    word_t  *word = &ring[period % periods];
    uint64_t old = *word, new;

    do {
        uint64_t base =
            old != 0 && is_recent(old, period, 1) ? old : period & PERIOD_MASK;

        new = base + (MIN(amount, MAX_AMOUNT - (base >> PERIOD_BITS)) << PERIOD_BITS);
    } while (!atomic_compare_exchange_weak(word, &old, new));
}

static uint64_t
tally_sum(const word_t *ring, size_t periods, uint64_t period)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < periods; i++) {
        uint64_t tally = ring[i];

        sum += is_recent(tally, period, periods) ? tally >> PERIOD_BITS : 0;
    }

    return sum;
}

/* It starts from 2, so that a lease of zero has run out. */
static uint64_t
term_of(int64_t now_ms)
{
    return now_ms / TERM_MS + 2;
}

/* The spare meter of a user is named as by neither part, but with the user all the same.
 */
static hash_t
hash_name(kf_meters_t *meters, const kf_meter_name_t *name, bool spare)
{
    kf_str_t parts[] = {name->service, name->by_user || spare ? name->user : KF_NULL_STR,
                        name->by_client_id && !spare ? name->client_id : KF_NULL_STR};
    uint32_t head[] = {name->rate, spare ? 0 : name->by_user + 2 * name->by_client_id,
                       parts[0].len, parts[1].len};
    hash_t   hash = {0};
    size_t   len;

    EVP_MAC_init(meters->siphash, meters->secret, sizeof(meters->secret), NULL);
    EVP_MAC_update(meters->siphash, (const uint8_t *) head, sizeof(head));

    for (size_t i = 0; i < KF_COUNT(parts); i++) {
        EVP_MAC_update(meters->siphash, (const uint8_t *) parts[i].data, parts[i].len);
    }

    EVP_MAC_final(meters->siphash, (uint8_t *) &hash, &len, sizeof(hash));

    return hash;
}

/*
 * Finds a name's meter and renews its lease, or else takes one whose lease has run out.
 * `leased` says that this call was the first to use it in this term.  Two workers that
 * race over the end of a term may take one each; both use the earlier from then on.
 */
static kf_meter_t *
lease(const table_t *table, hash_t hash, int64_t now_ms, bool may_take, bool *leased)
{
    size_t   first = hash.bucket % (table->count / BUCKET_SIZE) * BUCKET_SIZE;
    uint64_t term = term_of(now_ms), wanted = (hash.fingerprint & ~TERM_MASK) | term;

    for (;;) {
        size_t   at = SIZE_MAX;
        uint64_t old = 0;
        bool     found = false;

        for (size_t i = first; i < first + BUCKET_SIZE && !found; i++) {
            uint64_t seen = table->leases[i];
            bool     held = (seen & TERM_MASK) + 1 >= term;

            found = held && (seen ^ wanted) <= TERM_MASK;

            if (found || (!held && may_take && at == SIZE_MAX)) {
                at = i;
                old = seen;
            }
        }

        *leased = at != SIZE_MAX && (old & TERM_MASK) < term;

        if (*leased
            && !atomic_compare_exchange_strong(&table->leases[at], &old, wanted)) {
            continue;
        }

        if (*leased && !found) {
            table->meters[at].phase_ms = now_ms % KF_WINDOW_MS;
        }

        return at == SIZE_MAX ? NULL : &table->meters[at];
    }
}

kf_meter_t *
kf_meters_find(kf_meters_t *meters, const kf_meter_name_t *name, int64_t now_ms,
               bool *crowded)
{
    bool        leased;
    uint64_t    term = term_of(now_ms);
    kf_meter_t *named = lease(&meters->named, hash_name(meters, name, name->chosen),
                              now_ms, true, &leased);
    kf_meter_t *fallback = named ? named : &meters->common[name->rate];
    kf_meter_t *own = named;

    if (name->chosen) {
        /* Each lease that is held was counted in this term or the last. */
        size_t terms = KF_COUNT(fallback->leases);
        bool   may_take = tally_sum(fallback->leases, terms, term) < meters->share;

        own = lease(&meters->chosen, hash_name(meters, name, false), now_ms, may_take,
                    &leased);

        if (leased) {
            tally_add(fallback->leases, terms, term, 1);
        }
    }

    *crowded = own == NULL;

    return own ? own : fallback;
}

static uint64_t
own_time_ms(const kf_meter_t *meter, int64_t now_ms)
{
    return now_ms + KF_WINDOW_MS - meter->phase_ms;
}

void
kf_meter_add(kf_meter_t *meter, uint64_t amount, int64_t now_ms)
{
    tally_add(meter->windows, KF_WINDOW_COUNT, own_time_ms(meter, now_ms) / KF_WINDOW_MS,
              amount);
}

kf_reading_t
kf_meter_read(const kf_meter_t *meter, int64_t now_ms)
{
    uint64_t time_ms = own_time_ms(meter, now_ms);

    return (kf_reading_t){
        tally_sum(meter->windows, KF_WINDOW_COUNT, time_ms / KF_WINDOW_MS),
        KF_FULL_WINDOWS_MS + (int64_t) (time_ms % KF_WINDOW_MS)};
}
