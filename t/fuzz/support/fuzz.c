/* libFuzzer's entry points. */

#include "fuzz.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

#include "storage/files.h"

#define MAX_DESCRIPTORS 64

fuzz_moment_t fuzz_moment = {FUZZ_START_MS, 0};
kf_arena_t    fuzz_arena = {.limit = SIZE_MAX};
bool          fuzz_tracing, fuzz_cold;

static char scratch[PATH_MAX];

void
fuzz_fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("FAILED: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

void
fuzz_trace(const char *format, ...)
{
    va_list arguments;

    if (fuzz_tracing) {
        va_start(arguments, format);
        fprintf(stderr, "%8lld ", (long long) (fuzz_moment.now_ms - FUZZ_START_MS));
        vfprintf(stderr, format, arguments);
        fputc('\n', stderr);
        va_end(arguments);
    }
}

void *
fuzz_alloc(size_t count, size_t size)
{
    void *items = kf_arena_alloc(&fuzz_arena, count, size);

    CHECK(items != NULL);
    return items;
}

kf_str_t
fuzz_take_bytes(kf_str_t *input, size_t len)
{
    kf_str_t taken = {input->data, MIN(len, input->len)};

    *input = (kf_str_t){input->data + taken.len, input->len - taken.len};
    return taken;
}

uint64_t
fuzz_take(kf_str_t *input, size_t width)
{
    kf_str_t taken = fuzz_take_bytes(input, width);
    uint64_t value = 0;

    for (size_t i = 0; i < taken.len; i++) {
        value |= (uint64_t) (uint8_t) taken.data[i] << 8 * i;
    }

    return value;
}

kf_str_t
fuzz_number(uint64_t value, size_t width)
{
    uint8_t *bytes = fuzz_alloc(width, 1);

    for (size_t i = 0; i < width; i++) {
        bytes[i] = (uint8_t) (value >> 8 * i);
    }

    return (kf_str_t){(char *) bytes, width};
}

const char *
fuzz_path(const char *name)
{
    return KF_JOIN(&fuzz_arena, kf_str(scratch), TEXT("/"), kf_str(name), {"", 1}).data;
}

static void
write_file(const char *path, kf_str_t contents)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

    CHECK(fd >= 0 && kf_file_write(fd, contents.data, contents.len, 0) == 0);
    close(fd);
}

const char *
fuzz_put_file(const char *name, kf_str_t contents)
{
    const char *path = fuzz_path(name);

    write_file(path, contents);
    return path;
}

static int
remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void) about;
    (void) place;
    return kind == FTW_DP ? rmdir(path) : unlink(path);
}

void
fuzz_remove_tree(const char *path)
{
    CHECK(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT);
}

static void
remove_scratch(void)
{
    fuzz_remove_tree(scratch);
}

void
fuzz_seed(kf_str_t input)
{
    static int count;
    char       path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%04d", getenv("KAFKA_FUZZ_SEEDS"), count++);
    write_file(path, input);
}

static ssize_t
read_at(int fd, const struct iovec *iov, int count, off_t at, int flags)
{
    if (fuzz_cold && flags != 0) {
        errno = EAGAIN;
        return -1;
    }

    return preadv(fd, iov, count, at);
}

static int
skip_sync(int fd)
{
    (void) fd;
    return 0;
}

int
LLVMFuzzerInitialize(int *count, char ***arguments)
{
    (void) count;
    (void) arguments;
    snprintf(scratch, sizeof(scratch), "%s/kafka-fuzz.XXXXXX",
             getenv("TMPDIR") ?: "/tmp");
    CHECK(mkdtemp(scratch) != NULL && atexit(remove_scratch) == 0);
    fuzz_tracing = getenv("KAFKA_FUZZ_TRACE") != NULL;
    kf_file_ops.preadv2 = read_at;
    kf_file_ops.fdatasync = skip_sync;
    fuzz_set_up();

    if (getenv("KAFKA_FUZZ_SEEDS") != NULL) {
        fuzz_make_seeds();
        exit(0);
    }

    return 0;
}

/* A descriptor that leaks takes a lower one's place, sooner or later. */
static void
check_descriptors(void)
{
    int fd = dup(STDERR_FILENO);

    CHECK(fd >= 0 && fd < MAX_DESCRIPTORS);
    close(fd);
}

int
LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
    fuzz_moment = (fuzz_moment_t){FUZZ_START_MS, 0};
    fuzz_cold = false;
    fuzz_one((kf_str_t){(const char *) bytes, len});
    kf_arena_free(&fuzz_arena);
    check_descriptors();
    return 0;
}
