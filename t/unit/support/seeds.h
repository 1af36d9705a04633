/* What seeded tests share: numbers from a seed, and the variables that choose seeds. */

#ifndef KF_TEST_SEEDS_H
#define KF_TEST_SEEDS_H

#include <stdint.h>
#include <stdlib.h>

/* Moves the seed on. */
static inline size_t
seed_draw(uint64_t *seed, size_t below)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;

    return (size_t) (*seed >> 33) % below;
}

/* The number in that environment variable, if it is set. */
static inline unsigned
seed_setting(const char *name, unsigned otherwise)
{
    const char *given = getenv(name);

    return given ? (unsigned) strtoul(given, NULL, 10) : otherwise;
}

#endif
