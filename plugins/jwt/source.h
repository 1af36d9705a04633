/* Where the key set comes from: a file or a URL. */

#ifndef JWT_SOURCE_H
#define JWT_SOURCE_H

#include "keys.h"

#include <curl/curl.h>

#define JWT_MAX_SOURCE_LEN (1 << 20)

/* `data` is from malloc(). */
typedef struct {
    char  *data;
    size_t len;
} jwt_bytes_t;

typedef struct {
    const char *location;
    bool        is_url;
    jwt_bytes_t authorities; /* PEM; if empty, the system's */
    int64_t     timeout_ms;

    CURLM      *multi;
    atomic_bool is_interrupted;
} jwt_source_t;

/* In the master.  `ca_file` may be NULL.  It logs why not. */
bool jwt_source_configure(jwt_source_t *source, const char *jwks, const char *ca_file,
                          const jwt_log_t *log);

/* In a worker, around its reads. */
bool jwt_source_open(jwt_source_t *source);
void jwt_source_close(jwt_source_t *source);

/* It blocks.  One thread at a time; a file can also be read in the master. */
bool jwt_source_read(jwt_source_t *source, jwt_bytes_t *out, char error[JWT_ERROR_LEN]);

/* Any thread.  Makes this read of a URL, and every later one, fail at once. */
void jwt_source_interrupt(jwt_source_t *source);

void jwt_bytes_free(jwt_bytes_t *bytes);

#endif
