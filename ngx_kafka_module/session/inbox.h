/*
 * Reads length-prefixed frames from a socket, on the event loop.  A declared length
 * reserves nothing: memory follows the bytes that have arrived, and an inbox at rest with
 * nothing in it holds none.
 */

#ifndef KF_INBOX_H
#define KF_INBOX_H

#include "base/loop.h"

#define KF_LENGTH_SIZE 4

/* Zeroed, it is empty. */
typedef struct {
    uint8_t *bytes;
    size_t   capacity;
    size_t   start;
    size_t   end;
} kf_inbox_t;

static inline size_t
kf_inbox_len(const kf_inbox_t *inbox)
{
    return inbox->end - inbox->start;
}

/* Memory to read a socket into, for free().  NULL if there is none. */
uint8_t *kf_receive_buffer(size_t size);

/* The length that the next frame declares, once that much is there. */
bool kf_inbox_declared(const kf_inbox_t *inbox, int32_t *len);

/* The next frame if it is whole.  It stays in place until the next fill or rest. */
uint8_t *kf_inbox_peek(const kf_inbox_t *inbox, size_t *len);
void     kf_inbox_skip(kf_inbox_t *inbox, size_t len);

/* The memory that it may keep in use, or 0 if it holds no more than `trifle` bytes. */
size_t kf_inbox_weight(const kf_inbox_t *inbox, size_t trifle);

/*
 * Reads once, as kf_socket_recv() does, to hold `most` bytes at most.  The caller has
 * checked the declared length, and that the next frame is not whole.
 */
ssize_t kf_inbox_fill(kf_inbox_t *inbox, kf_socket_t *socket, size_t most);

/* Before the connection waits: gives back memory that it is not using. */
void kf_inbox_rest(kf_inbox_t *inbox);
void kf_inbox_free(kf_inbox_t *inbox);

#endif
