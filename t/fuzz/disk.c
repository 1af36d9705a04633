/*
 * A data directory with some of its files spoiled: `ngx-kafka verify` checks it, and a
 * whole broker starts on it, serves, compacts and stops.
 *
 * The directory is one that the broker has written, with every kind of file.  An input is
 * a list of edits, each of which may mend the file's checksums afterwards.  Unless one
 * does, or makes or copies a file, or changes the revision or an id, a directory in which
 * `verify` finds nothing is served without an error.
 */

#include <dirent.h>
#include <unistd.h>

#include "cli/commands.h"
#include "storage/bounds.h"
#include "storage/bytes.h"
#include "storage/directory.h"
#include "storage/files.h"
#include "storage/state.h"
#include "storage/swap.h"
#include "support/quorum.h"
#include "support/world.h"

#define MAX_FILES      128
#define MAX_EDITS      8
#define MAX_FILE_BYTES 65536
#define LIBRAFT_FILES  "t/unit/data/lone_voter"

enum {
    EDIT_WRITE,
    EDIT_ADD,
    EDIT_CUT,
    EDIT_APPEND,
    EDIT_REMOVE,
    EDIT_COPY,
    EDIT_EXTREME,
    EDIT_KINDS
};

typedef struct {
    const char *name;     /* in the directory */
    kf_str_t    contents; /* null if it is missing */
} file_t;

typedef struct {
    size_t count;
    file_t items[MAX_FILES];
} files_t;

static kf_arena_t     lasting = {.limit = SIZE_MAX};
static files_t        written;
static fuzz_moment_t  written_at;
static size_t         written_entries;
static kf_listener_t *listener;
static int            errors;

static void *
serve(kf_session_t *session, uint8_t client)
{
    (void) client;
    session->listener = listener;
    session->service = &world_broker->service;
    return NULL;
}

static void
count_error(const char *message)
{
    errors += message != NULL;
}

static const char *
path_of(const char *folder, const char *name)
{
    return KF_JOIN(&fuzz_arena, kf_str(folder), TEXT("/"), kf_str(name), {"", 1}).data;
}

static void
keep_file(const char *name, kf_str_t contents)
{
    CHECK(written.count < MAX_FILES);
    *KF_PUSH(written) = (file_t){KF_JOIN(&lasting, kf_str(name), {"", 1}).data,
                                 kf_arena_copy(&lasting, contents)};
}

static void
keep_folder(const char *path, const char *name)
{
    struct dirent **entries;
    int             count = scandir(path, &entries, NULL, alphasort);

    CHECK(count > 0);

    for (int i = 0; i < count; free(entries[i++])) {
        const char *entry = entries[i]->d_name;
        uint8_t    *bytes;
        size_t      len;

        if (entries[i]->d_type == DT_DIR && entry[0] != '.') {
            keep_folder(path_of(path, entry), path_of(name, entry));

        } else if (kf_file_load(AT_FDCWD, path_of(path, entry), MAX_FILE_BYTES, &bytes,
                                &len)
                   == 0) {
            /* libraft's open segments are kept without the zeros at their end. */
            kf_str_t zeros = {fuzz_alloc(64, 1), strstr(entry, "open-") ? 64 : 0};

            keep_file(path_of(name, entry),
                      KF_JOIN(&fuzz_arena, {(char *) bytes, len}, zeros));
            free(bytes);
        }
    }

    free(entries);
}

static void
write_directory(void)
{
    script_t script = {0};

    world_furnish(0);
    scene_records(&script, 0);
    script_add(&script, STEP_WAIT, 0, WAIT_MINUTE);
    scene_transaction(&script, 0, true, false);
    scene_transaction(&script, 0, false, true);
    ((kf_delete_records_request_t *) script_request(&script, 0, KF_API_DeleteRecords))
        ->topics.items->partitions.items->offset = 1;
    stage_play(&script);

    /* This transaction stays open. */
    script.count = 0;
    scene_transaction(&script, 0, true, true);
    script.count -= 2;
    scene_classic_group(&script, 0, 1);
    scene_consumer_group(&script, 2, 3);
    stage_play(&script);
}

void
fuzz_set_up(void)
{
    /* These are missing, but an edit may make them. */
    static const char *const absent[] = {
        "./b-0/" KF_SWAP_FILE,      "./a-0/" KF_GAPS_FILE,
        "./a-0/" KF_WATERMARK_FILE, "./a-0/" KF_NEXT_STATE_FILE,
        "./b-0/cleaned.log.tmp",    "./a-0/00000000000000000005.log"};

    world_set_up(false);
    stage.serve = serve;
    loop_on_error = count_error;
    listener = listener_new(GUARD_NONE);
    world_wipe();
    world_start();
    write_directory();
    world_stop();
    stage_clear();
    listeners_clear();
    CHECK(errors == 0);
    keep_folder(fuzz_path(WORLD_DIRECTORY), ".");
    keep_folder(LIBRAFT_FILES, "./metadata");

    for (size_t i = 0; i < KF_COUNT(absent); i++) {
        keep_file(absent[i], KF_NULL_STR);
    }

    written_at = fuzz_moment;
    written_entries = quorum_length();
}

/* A mark with no .txnindex has its checksum before eight zeros. */
static void
mend_checksums(const file_t *file)
{
    uint8_t *bytes = (uint8_t *) file->contents.data;
    size_t   len = file->contents.len;

    if (strstr(file->name, ".log") != NULL) {
        sample_reseal(bytes, len);
        return;
    }

    if (strstr(file->name, ".synced") != NULL && len == 84 && kf_get64(bytes + 76) == 0) {
        len = 76;
    }

    if (len >= sizeof(uint32_t)) {
        len -= sizeof(uint32_t);
        kf_put32(bytes + len, (int32_t) kf_crc32c(0, bytes, len));
    }
}

/* The largest or the smallest number of 8, 4 or 2 bytes, or -1, or 0. */
static kf_str_t
extreme(uint64_t choice)
{
    static const uint8_t fills[][2] = {{0x7f, 0xff}, {0x80, 0}, {0xff, 0xff}, {0, 0}};
    char                *bytes = memset(fuzz_alloc(8, 1), fills[choice % 4][1], 8);

    bytes[0] = (char) fills[choice % 4][0];
    return (kf_str_t){bytes, 8 >> choice / 4 % 3};
}

/* Gives whether it is a forgery, which no checksum could show. */
static bool
edit(files_t *files, kf_str_t *input)
{
    file_t  *file = &files->items[fuzz_take(input, 1) % files->count];
    uint64_t way = fuzz_take(input, 1);
    bool     was_missing = file->contents.data == NULL;
    kf_str_t old = file->contents.data ? file->contents : TEXT("");
    size_t   at = fuzz_take(input, 2) % MAX(old.len, 1);
    kf_str_t bytes = fuzz_take_bytes(input, fuzz_take(input, 1) % 41);
    char    *to = (char *) kf_arena_copy(&fuzz_arena, old).data;

    fuzz_trace("> edit %d of %s at %zu, with %zu bytes%s", (int) (way / 2 % EDIT_KINDS),
               file->name, at, bytes.len, way % 2 ? ", mended" : "");
    file->contents = (kf_str_t){to, old.len};

    bytes = way / 2 % EDIT_KINDS == EDIT_EXTREME ? extreme(fuzz_take(&bytes, 1)) : bytes;

    switch (way / 2 % EDIT_KINDS) {
    case EDIT_EXTREME:
    case EDIT_WRITE:
        memcpy(to + at, bytes.data, MIN(bytes.len, old.len - at));
        break;
    case EDIT_ADD:
        for (size_t i = 0; i < MIN(bytes.len, old.len - at); i++) {
            to[at + i] = (char) (to[at + i] + bytes.data[i]);
        }

        break;
    case EDIT_CUT:
        file->contents.len = at;
        break;
    case EDIT_APPEND:
        file->contents = KF_JOIN(&fuzz_arena, old, bytes);
        break;
    case EDIT_REMOVE:
        file->contents = KF_NULL_STR;
        break;
    default:
        file->contents = kf_arena_copy(
            &fuzz_arena, files->items[fuzz_take(&bytes, 1) % files->count].contents);
    }

    if (way % 2 && file->contents.data != NULL) {
        mend_checksums(file);
    }

    return way % 2 || way / 2 % EDIT_KINDS == EDIT_COPY || was_missing
           || strstr(file->name, KF_REVISION_FILE) != NULL
           || strstr(file->name, KF_IDENTITY_FILE) != NULL
           || strstr(file->name, "partition.metadata") != NULL;
}

/* With one time for all, `verify` takes none for written after the clean stop. */
static void
lay_out(const files_t *files)
{
    static const struct timespec times[] = {{FUZZ_START_MS / 1000, 0},
                                            {FUZZ_START_MS / 1000, 0}};

    fuzz_remove_tree(fuzz_path(WORLD_DIRECTORY));
    CHECK(kf_folder_make(AT_FDCWD, fuzz_path(WORLD_DIRECTORY)) == 0);

    for (const file_t *file = files->items; file < files->items + files->count; file++) {
        const char *name = path_of(WORLD_DIRECTORY, file->name);
        char       *folder = (char *) fuzz_path(name);

        *strrchr(folder, '/') = '\0';
        CHECK(kf_folder_make(AT_FDCWD, folder) == 0);

        if (file->contents.data != NULL) {
            CHECK(utimensat(AT_FDCWD, fuzz_put_file(name, file->contents), times, 0)
                  == 0);
        }
    }
}

static void
visit(void)
{
    static const int16_t keys[] = {KF_API_ListOffsets,    KF_API_DescribeProducers,
                                   KF_API_OffsetFetch,    KF_API_ConsumerGroupDescribe,
                                   KF_API_DescribeGroups, KF_API_DescribeTransactions};
    script_t             script = {0};

    for (int i = 0; i < 6; i++) {
        kf_fetch_request_t *fetch = script_request(&script, i % 2, KF_API_Fetch);

        fetch->isolation_level = (int8_t) (i % 2);
        fetch->topics.items->topic_id = sample_id(i < 3 ? "a" : "b");
        fetch->topics.items->partitions.items->fetch_offset = 1 + 5 * (i % 3);
    }

    for (size_t i = 0; i < KF_COUNT(keys); i++) {
        script_request(&script, 2, keys[i]);
    }

    for (int i = 0; i < 2; i++) {
        kf_produce_request_t *produce = script_request(&script, 3, KF_API_Produce);

        produce->topic_data.items->topic_id = sample_id(i ? "a" : "b");
    }

    script_add(&script, STEP_WAIT, 0, WAIT_MINUTE);
    stage_play(&script);
}

void
fuzz_one(kf_str_t input)
{
    files_t files = written;
    bool    forged = false;
    int     edits = 0;

    for (; edits < MAX_EDITS && input.len > 0; edits++) {
        forged |= edit(&files, &input);
    }

    lay_out(&files);

    int verdict = kf_verify_command((char *[]){(char *) fuzz_path(WORLD_DIRECTORY)});

    fflush(stdout);
    CHECK(edits > 0 || verdict == KF_EXIT_OK);
    fuzz_moment = written_at;
    errors = 0;
    stage.inspect = forged ? NULL : world_inspect;
    listener = listener_new(GUARD_NONE);
    quorum_cut(written_entries);
    world_start();
    visit();
    world_stop();
    stage_clear();
    listeners_clear();
    CHECK(edits > 0 || (errors == 0 && world_verify() == 0));
    CHECK(forged || verdict != KF_EXIT_OK || errors == 0);
}

void
fuzz_make_seeds(void)
{
    fuzz_seed(TEXT(""));

    for (size_t i = 0; i < written.count; i++) {
        size_t len = written.items[i].contents.len;

        fuzz_seed(
            KF_JOIN(&fuzz_arena, fuzz_number(i, 1),
                    fuzz_number(2 * (len ? EDIT_ADD : EDIT_APPEND) + 1, 1),
                    fuzz_number(len * 7 / 8, 2), fuzz_number(len ? 1 : 20, 1),
                    len ? TEXT("\1") : TEXT("\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\6\0\0\0\0")));
    }
}
