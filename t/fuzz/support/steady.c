/* In the engine, these replace what is random, slow, or depends on the time. */

#include <errno.h>
#include <openssl/evp.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "loop.h"
#include "storage/bytes.h"

int
fuzz_clock_gettime(clockid_t clock, struct timespec *now)
{
    (void) clock;
    *now = (struct timespec){kf_now_ms() / 1000, kf_now_ms() % 1000 * 1000000};
    return 0;
}

/* A thread that sleeps waits for another. */
int
fuzz_usleep(useconds_t us)
{
    (void) us;
    loop_run_task();
    return 0;
}

ssize_t
fuzz_getrandom(void *bytes, size_t len, unsigned flags)
{
    (void) flags;
    memset(bytes, 0, len);
    return (ssize_t) len;
}

int
fuzz_RAND_bytes(unsigned char *bytes, int len)
{
    memset(bytes, 0, len);
    return 1;
}

uint32_t
fuzz_arc4random_uniform(uint32_t below)
{
    return below / 2;
}

/* No two are alike in any quarter, or storage would take one for a damaged other. */
void
fuzz_uuid_generate_random(unsigned char *bytes)
{
    uint32_t value = ++fuzz_moment.ids;

    for (size_t at = 0; at < 16; at += sizeof(value)) {
        value = (value ^ value >> 15) * 0x9E3779B1U;
        kf_put32(bytes + at, (int32_t) value);
    }
}

int
fuzz_PKCS5_PBKDF2_HMAC(const char *password, int len, const unsigned char *salt,
                       int salt_len, int iterations, const EVP_MD *digest, int key_len,
                       unsigned char *key)
{
    return PKCS5_PBKDF2_HMAC(password, len, salt, salt_len, MIN(iterations, 1), digest,
                             key_len, key);
}

int
fuzz_fstat(int fd, struct stat *about)
{
    int result = fstat(fd, about);

    about->st_mtim = (struct timespec){FUZZ_START_MS / 1000, 0};
    return result;
}

/* The addresses of a zone's heads are keys in a hash table. */
void *
fuzz_mmap(void *hint, size_t len, int protection, int flags, int fd, off_t at)
{
    hint = fd >= 0 && protection & PROT_WRITE ? (void *) ((uintptr_t) 1 << 45) : hint;
    return mmap(hint, len, protection, flags, fd, at);
}

int
fuzz_syncfs(int fd)
{
    (void) fd;
    return 0;
}

int
fuzz_posix_fallocate(int fd, off_t at, off_t len)
{
    return ftruncate(fd, at + len) == 0 ? 0 : errno;
}
