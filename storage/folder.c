#include "folder.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#include "directory.h"
#include "files.h"

#define METADATA_PREFIX "version: 0\ntopic_id: "

#define MAX_DAMAGED_ID_BYTES 4 /* random ids are this close once in 2^79 */

bool
kf_folder_parse_name(const char *name, size_t *topic_len, int32_t *partition)
{
    const char *dash = strrchr(name, '-');
    char        canonical[24];

    if (dash == NULL || dash == name) {
        return false;
    }

    long number = strtol(dash + 1, NULL, 10);

    snprintf(canonical, sizeof(canonical), "%ld", number);
    *topic_len = dash - name;
    *partition = (int32_t) number;

    return number <= INT32_MAX && strcmp(canonical, dash + 1) == 0;
}

int
kf_folder_topic_id(int folder, kf_uuid_t *topic_id)
{
    uint8_t *text;
    size_t   len;
    char     id[32];
    int      error = kf_file_load(folder, KF_TOPIC_ID_FILE, 4096, &text, &len);

    if (error == 0
        && (sscanf((char *) text, METADATA_PREFIX "%31s", id) != 1
            || !kf_uuid_parse(id, topic_id))) {
        error = EBADMSG;
    }

    free(text);

    return error == EFBIG ? EBADMSG : error;
}

/*
 * Whether `found` is too like `expected` to be another topic's id.  The file has no
 * checksum, and one flipped bit must not send a folder to the trash.
 */
static bool
id_is_damaged(kf_uuid_t found, kf_uuid_t expected)
{
    size_t differing = 0;

    for (size_t i = 0; i < sizeof(found.bytes); i++) {
        differing += found.bytes[i] != expected.bytes[i];
    }

    return differing > 0 && differing <= MAX_DAMAGED_ID_BYTES;
}

/* Opens and locks the folder that has the name once the lock is held. */
static int
open_locked(int directory, const char *name, bool create, int *folder)
{
    for (;;) {
        struct stat held, named;
        int         error = kf_file_open(directory, name, O_RDONLY | O_DIRECTORY, folder);

        if (error == ENOENT && create && (error = kf_folder_make(directory, name)) == 0) {
            error = kf_file_open(directory, name, O_RDONLY | O_DIRECTORY, folder);
        }

        if (error != 0) {
            return error;
        }

        if (flock(*folder, LOCK_EX) != 0 || fstat(*folder, &held) != 0
            || fstatat(directory, name, &named, 0) != 0) {
            error = errno;

        } else if (held.st_ino == named.st_ino) {
            return 0;
        }

        kf_file_close(folder);

        if (error != 0 && error != ENOENT && error != EINTR) {
            return error;
        }
    }
}

/* Its count of folders would speak of a loss. */
static int
forget_clean_stop(int directory)
{
    if (kf_file_ops.unlinkat(directory, KF_CLEAN_STOP_FILE, 0) != 0) {
        return errno == ENOENT ? 0 : errno;
    }

    return kf_file_sync(directory);
}

static int
move_to_trash(int directory, const char *name)
{
    char target[sizeof(KF_TRASH_FOLDER "/") + sizeof(kf_uuid_text_t)];
    int  error = forget_clean_stop(directory);

    error = error ? error : kf_folder_make(directory, KF_TRASH_FOLDER);
    snprintf(target, sizeof(target), KF_TRASH_FOLDER "/%s",
             kf_uuid_format(kf_uuid_random()).text);

    if (error == 0 && kf_file_ops.renameat(directory, name, directory, target) != 0) {
        error = errno;
    }

    return error;
}

/* Takes a folder with no partition.metadata: a new one, or one left half made. */
static int
adopt(int folder, kf_uuid_t topic_id, bool create)
{
    char     text[sizeof(METADATA_PREFIX) + sizeof(kf_uuid_text_t)];
    int64_t *bases;
    size_t   count;
    int      error = kf_segment_list(folder, &bases, &count);

    free(bases);

    if (error != 0 || count > 0) {
        return error ? error : EBADMSG;
    }

    if (!create) {
        return ENOENT;
    }

    snprintf(text, sizeof(text), METADATA_PREFIX "%s", kf_uuid_format(topic_id).text);
    error = kf_file_replace(folder, KF_TOPIC_ID_FILE, text, strlen(text));

    /* No segment may outlive a power cut without it. */
    return error ? error : kf_file_sync(folder);
}

int
kf_folder_open(const kf_log_t *log, bool create, int *folder)
{
    const kf_head_t *head = log->head;
    int              directory = log->store->directory;
    int              error = EAGAIN;
    kf_uuid_t        found;

    while (error == EAGAIN) {
        bool make = create && kf_log_live(log);

        if ((error = open_locked(directory, head->name, make, folder)) != 0) {
            return error;
        }

        /* Before the look at the head, so that its successor cannot miss this. */
        fcntl(*folder, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
        error = kf_folder_topic_id(*folder, &found);

        /* A head is retired before a new topic can take the name. */
        if (!kf_log_live(log)) {
            error = ESTALE;

        } else if (error == ENOENT) {
            error = adopt(*folder, head->topic_id, create);

        } else if (error == 0 && id_is_damaged(found, head->topic_id)) {
            error = EBADMSG;

        } else if (error == 0 && !kf_uuid_equal(found, head->topic_id)) {
            error = move_to_trash(directory, head->name);
            error = error ? error : EAGAIN;
        }

        if (error != 0) {
            kf_file_close(folder);
        }
    }

    if (error == 0) {
        flock(*folder, LOCK_UN);
    }

    return error;
}

bool
kf_folder_is_shared(int folder)
{
    struct flock other = {.l_type = F_WRLCK};

    return fcntl(folder, F_OFD_GETLK, &other) == 0 && other.l_type != F_UNLCK;
}

int
kf_folder_discard(int directory, const char *name, kf_uuid_t topic_id,
                  bool (*is_stray)(void *context), void *context)
{
    kf_uuid_t found;
    int       folder;
    int       error = open_locked(directory, name, false, &folder);

    error = error ? error : kf_folder_topic_id(folder, &found);

    if (error == 0 && kf_uuid_equal(found, topic_id)
        && (is_stray == NULL || is_stray(context))) {
        error = move_to_trash(directory, name);
    }

    kf_file_close(&folder);

    return error == ENOENT ? 0 : error;
}

typedef struct {
    int directory;
    int folder;
} trash_t;

/* A power cut must not bring a folder back with some of its files gone. */
static int
remove_trashed(void *context, const char *name)
{
    const trash_t *trash = context;
    int            error = kf_file_sync(trash->directory);

    return error ? error : kf_folder_remove(trash->folder, name);
}

int
kf_folder_empty_trash(int directory)
{
    trash_t trash = {directory, -1};
    int     error =
        kf_file_open(directory, KF_TRASH_FOLDER, O_RDONLY | O_DIRECTORY, &trash.folder);

    error = error ? error : kf_folder_list(trash.folder, remove_trashed, &trash);
    kf_file_close(&trash.folder);

    return error == ENOENT ? 0 : error;
}
