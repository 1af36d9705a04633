#include "session/inbox.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/param.h>

#include "storage/bytes.h"

#define READ_SIZE      ((size_t) 64 << 10)
#define LOOKAHEAD      ((size_t) 4 << 10)
#define STANDARD_SIZE  ((size_t) 1152 << 10) /* holds a default-sized batch's request */
#define MAX_SPARES     8
#define CACHE_LINE     64
#define MAX_IDLE_RATIO 16 /* of memory to unread bytes, in a connection that waits */

/* Reuse spares the page faults of a fresh buffer. */
static uint8_t *spares[MAX_SPARES];
static size_t   spare_count;

/* To malloc()'s own alignment, the kernel's copy can take three times as long on AMD. */
uint8_t *
kf_receive_buffer(size_t size)
{
    return memalign(CACHE_LINE, size);
}

bool
kf_inbox_declared(const kf_inbox_t *inbox, int32_t *len)
{
    if (kf_inbox_len(inbox) < KF_LENGTH_SIZE) {
        return false;
    }

    *len = kf_get32(inbox->bytes + inbox->start);

    return true;
}

uint8_t *
kf_inbox_peek(const kf_inbox_t *inbox, size_t *len)
{
    int32_t declared;

    if (!kf_inbox_declared(inbox, &declared) || declared < 0
        || (size_t) declared > kf_inbox_len(inbox) - KF_LENGTH_SIZE) {
        return NULL;
    }

    *len = declared;

    return inbox->bytes + inbox->start + KF_LENGTH_SIZE;
}

void
kf_inbox_skip(kf_inbox_t *inbox, size_t len)
{
    inbox->start += KF_LENGTH_SIZE + len;
}

/* Bytes that were moved or dropped may be part of a password, unless they are many. */
static void
wipe_from(kf_inbox_t *inbox, size_t from)
{
    if (from < inbox->end && kf_inbox_len(inbox) <= KF_LENGTH_SIZE + READ_SIZE) {
        explicit_bzero(inbox->bytes + from, inbox->end - from);
    }
}

void
kf_inbox_free(kf_inbox_t *inbox)
{
    wipe_from(inbox, inbox->start);

    if (inbox->capacity == STANDARD_SIZE && spare_count < MAX_SPARES) {
        spares[spare_count++] = inbox->bytes;
    } else {
        free(inbox->bytes);
    }

    *inbox = (kf_inbox_t){0};
}

static bool
move_to(kf_inbox_t *inbox, size_t capacity)
{
    size_t   len = kf_inbox_len(inbox);
    uint8_t *bytes = capacity == STANDARD_SIZE && spare_count > 0
                         ? spares[--spare_count]
                         : kf_receive_buffer(capacity);

    if (bytes == NULL) {
        return false;
    }

    if (len > 0) {
        memcpy(bytes, inbox->bytes + inbox->start, len);
    }

    kf_inbox_free(inbox);
    *inbox = (kf_inbox_t){bytes, capacity, 0, len};

    return true;
}

/* A spare buffer's pages are all in use, however few bytes it holds. */
size_t
kf_inbox_weight(const kf_inbox_t *inbox, size_t trifle)
{
    size_t len = kf_inbox_len(inbox);

    return len <= trifle ? 0 : MAX(len, MIN(inbox->capacity, STANDARD_SIZE));
}

ssize_t
kf_inbox_fill(kf_inbox_t *inbox, kf_socket_t *socket, size_t most)
{
    size_t  len = kf_inbox_len(inbox);
    size_t  missing = 0, wanted = READ_SIZE;
    int32_t declared;

    /* Stop just past a large frame, so that little of the next has to be moved. */
    if (kf_inbox_declared(inbox, &declared) && (size_t) declared > MAX(len, READ_SIZE)) {
        missing = KF_LENGTH_SIZE + declared - len;
        wanted = missing + LOOKAHEAD;
    }

    wanted = MIN(wanted, most - len);

    if (inbox->start > 0) {
        memmove(inbox->bytes, inbox->bytes + inbox->start, len);
        wipe_from(inbox, MAX(len, inbox->start));
        inbox->start = 0;
        inbox->end = len;
    }

    if ((inbox->capacity < STANDARD_SIZE || inbox->capacity == len)
        && !move_to(inbox, MAX(STANDARD_SIZE, MIN(len + wanted, 4 * len)))) {
        return KF_SOCKET_BROKEN;
    }

    ssize_t n =
        kf_socket_recv(socket, inbox->bytes + len, MIN(wanted, inbox->capacity - len));

    inbox->end += MAX(n, 0);

    if (n == KF_SOCKET_AGAIN) {
        kf_socket_expect(socket, missing);
    }

    return n;
}

void
kf_inbox_rest(kf_inbox_t *inbox)
{
    size_t len = kf_inbox_len(inbox);

    if (len == 0) {
        kf_inbox_free(inbox);

    } else if (len < inbox->capacity / MAX_IDLE_RATIO) {
        move_to(inbox, len);
    }
}
