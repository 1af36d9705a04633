/* What every fuzz target has and gets.  There is one thread. */

#ifndef KF_FUZZ_H
#define KF_FUZZ_H

#include <stdio.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/each.h"

/* A target defines these three. */
void fuzz_set_up(void);
void fuzz_make_seeds(void);
void fuzz_one(kf_str_t input);

#define CHECK(condition)                                                                 \
    ((condition) ? (void) 0 : fuzz_fail("%s:%d: %s", __FILE__, __LINE__, #condition))

#define TEXT(literal) ((kf_str_t){literal, sizeof(literal) - 1})

#define FUZZ_START_MS 1700000000000

/* Each input starts with the same. */
typedef struct {
    int64_t  now_ms; /* both clocks */
    uint32_t ids;    /* that were made so far */
} fuzz_moment_t;

extern fuzz_moment_t fuzz_moment;
extern kf_arena_t    fuzz_arena;   /* freed after each input */
extern bool          fuzz_tracing; /* KAFKA_FUZZ_TRACE is set */
extern bool          fuzz_cold;    /* no page is in the cache */

_Noreturn void fuzz_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void           fuzz_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
void           fuzz_seed(kf_str_t input);

/* Zeroed, in the arena. */
void *fuzz_alloc(size_t count, size_t size);

/* These take from the front of the input.  Past its end, bytes are zeros or missing. */
uint64_t fuzz_take(kf_str_t *input, size_t width);
kf_str_t fuzz_take_bytes(kf_str_t *input, size_t len);

/* What fuzz_take() reads as `value`. */
kf_str_t fuzz_number(uint64_t value, size_t width);

static inline bool
fuzz_contains(kf_str_t text, kf_str_t part)
{
    return text.len > 0 && memmem(text.data, text.len, part.data, part.len) != NULL;
}

static inline bool
fuzz_ends_with(kf_str_t text, const char *end)
{
    size_t len = strlen(end);

    return text.data != NULL && text.len >= len
           && memcmp(text.data + text.len - len, end, len) == 0;
}

/* A path in this process's scratch folder, in the arena. */
const char *fuzz_path(const char *name);
const char *fuzz_put_file(const char *name, kf_str_t contents);
void        fuzz_remove_tree(const char *path);

#endif
