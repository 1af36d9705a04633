#include "directory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "files.h"
#include "folder.h"

#define RESERVE_BYTES ((int64_t) 5 << 20) /* libraft keeps three 1 MiB segments open */
#define MAX_FILE_SIZE 4096

/* Finds "key=value" on a line of its own. */
static bool
find_value(const char *text, const char *key, char value[static 32])
{
    size_t key_len = strlen(key);

    for (const char *line = text; line != NULL; line = strchr(line, '\n')) {
        line += strspn(line, "\r\n");

        if (strncmp(line, key, key_len) == 0 && line[key_len] == '=') {
            return sscanf(line + key_len + 1, "%31[^\r\n]", value) == 1;
        }
    }

    return false;
}

static bool
find_number(const char *text, const char *key, int32_t *number)
{
    char  value[32];
    char *end;

    if (!find_value(text, key, value)) {
        return false;
    }

    long parsed = strtol(value, &end, 10);

    *number = (int32_t) parsed;

    return *end == '\0' && parsed >= 0 && parsed <= INT32_MAX;
}

static bool
find_uuid(const char *text, const char *key, kf_uuid_t *id)
{
    char value[32];

    return find_value(text, key, value) && kf_uuid_parse(value, id);
}

bool
kf_directory_identify(int directory, kf_identity_t *identity, char *message, size_t size)
{
    uint8_t *bytes;
    size_t   len;
    int32_t  format = KF_FORMAT_VERSION;
    int error = kf_file_load(directory, KF_IDENTITY_FILE, MAX_FILE_SIZE, &bytes, &len);

    if (error != 0) {
        snprintf(message, size, "cannot read " KF_IDENTITY_FILE ": %s",
                 strerrordesc_np(error));
        return false;
    }

    const char *text = (char *) bytes;
    bool        whole = find_number(text, "format.version", &format)
                 && find_number(text, "node.id", &identity->node_id)
                 && find_uuid(text, "cluster.id", &identity->cluster_id)
                 && find_uuid(text, "directory.id", &identity->directory_id);

    free(bytes);

    if (format != KF_FORMAT_VERSION) {
        snprintf(message, size,
                 "its data has format version %d, and this release reads version %d; "
                 "use the release that wrote it",
                 format, KF_FORMAT_VERSION);
        return false;
    }

    if (!whole) {
        snprintf(message, size, KF_IDENTITY_FILE " is damaged; restore it from a backup");
    }

    return whole;
}

typedef struct {
    bool identified;
    bool has_partitions;
    char stranger[NAME_MAX + 1]; /* a name that an empty directory would not have */
} survey_t;

static int
survey_entry(void *context, const char *name)
{
    survey_t *survey = context;
    size_t    topic_len;
    int32_t   partition;

    if (strcmp(name, KF_IDENTITY_FILE) == 0) {
        survey->identified = true;

    } else if (strcmp(name, "lost+found") != 0
               && strcmp(name, KF_IDENTITY_FILE KF_TEMPORARY_SUFFIX) != 0) {
        survey->has_partitions |= kf_folder_parse_name(name, &topic_len, &partition);
        snprintf(survey->stranger, sizeof(survey->stranger), "%s", name);
    }

    return 0;
}

static int
write_identity(int directory, kf_identity_t identity)
{
    char text[256];

    snprintf(text, sizeof(text),
             "format.version=%d\nnode.id=%d\ncluster.id=%s\ndirectory.id=%s\n",
             KF_FORMAT_VERSION, identity.node_id,
             kf_uuid_format(identity.cluster_id).text,
             kf_uuid_format(identity.directory_id).text);

    int error = kf_file_replace(directory, KF_IDENTITY_FILE, text, strlen(text));

    return error ? error : kf_file_sync(directory);
}

bool
kf_directory_claim(int directory, int32_t node_id, kf_uuid_t cluster_id,
                   kf_identity_t *identity, bool *unused, char *message, size_t size)
{
    survey_t survey = {0};
    int      error = kf_folder_list(directory, survey_entry, &survey);

    if (error == 0 && !survey.identified) {
        if (survey.stranger[0] != '\0') {
            snprintf(message, size,
                     "it holds \"%s\" but no " KF_IDENTITY_FILE ", so it is not ours and "
                     "is left untouched; give \"path\" an empty directory",
                     survey.stranger);
            return false;
        }

        error = write_identity(directory,
                               (kf_identity_t){node_id, cluster_id, kf_uuid_random()});
    }

    if (error != 0) {
        snprintf(message, size, "cannot set it up: %s", strerrordesc_np(error));
        return false;
    }

    if (!kf_directory_identify(directory, identity, message, size)) {
        return false;
    }

    if (identity->node_id != node_id) {
        snprintf(message, size, "it belongs to node %d, not %d; set \"node_id %d;\"",
                 identity->node_id, node_id, identity->node_id);
        return false;
    }

    *unused = !survey.has_partitions;

    return true;
}

int
kf_directory_join(int directory, kf_identity_t *identity, kf_uuid_t cluster_id)
{
    kf_identity_t joined = {identity->node_id, cluster_id, identity->directory_id};
    int           error = write_identity(directory, joined);

    *identity = error ? *identity : joined;

    return error;
}

static int
count_partition(void *count, const char *name)
{
    *(int32_t *) count += kf_folder_parse_name(name, &(size_t){0}, &(int32_t){0});

    return 0;
}

int32_t
kf_directory_lost_folders(int directory)
{
    uint8_t *text;
    size_t   len;
    int32_t  then, now = 0;
    bool     counted =
        kf_file_load(directory, KF_CLEAN_STOP_FILE, MAX_FILE_SIZE, &text, &len) == 0
        && find_number((char *) text, "partitions", &then);

    free(text);

    if (!counted) {
        return 0;
    }

    return kf_folder_list(directory, count_partition, &now) != 0 ? -1
                                                                 : MAX(then - now, 0);
}

/* A log whose folder is gone gives its offsets out again, which needs a new leader epoch.
 */
kf_uuid_t
kf_directory_clean_run(int directory)
{
    kf_uuid_t run_id;
    uint8_t  *text;
    size_t    len;
    bool      clean =
        kf_file_load(directory, KF_CLEAN_STOP_FILE, MAX_FILE_SIZE, &text, &len) == 0
        && find_uuid((char *) text, "run.id", &run_id)
        && kf_directory_lost_folders(directory) == 0;

    free(text);

    return clean ? run_id : (kf_uuid_t){{0}};
}

int
kf_directory_note_clean_run(int directory, kf_uuid_t run_id)
{
    char    text[64];
    int32_t count = 0;
    int     error = kf_folder_list(directory, count_partition, &count);

    snprintf(text, sizeof(text), "run.id=%s\npartitions=%d\n",
             kf_uuid_format(run_id).text, count);

    return error ? error
                 : kf_file_replace(directory, KF_CLEAN_STOP_FILE, text, strlen(text));
}

int64_t
kf_directory_revision(int directory)
{
    uint8_t *text;
    size_t   len;
    char     value[32];
    bool     noted =
        kf_file_load(directory, KF_REVISION_FILE, MAX_FILE_SIZE, &text, &len) == 0
        && find_value((char *) text, "revision", value);

    free(text);

    return noted && value[strspn(value, "0123456789")] == '\0' ? strtoll(value, NULL, 10)
                                                               : 0;
}

/* In place, so that a full disk allows it, and unsynced, since too low a value is safe.
 */
int
kf_directory_note_revision(int directory, int64_t revision)
{
    char text[32];
    int  fd;
    int  len = snprintf(text, sizeof(text), "revision=%019" PRId64 "\n", revision);
    int  error = kf_file_open(directory, KF_REVISION_FILE, O_WRONLY | O_CREAT, &fd);

    error = error ? error : kf_file_write(fd, text, len, 0);
    kf_file_close(&fd);

    return error;
}

static bool
has_room(int directory, int64_t bytes)
{
    struct statvfs about;

    return fstatvfs(directory, &about) != 0 || about.f_blocks == 0
           || about.f_bavail >= bytes / about.f_frsize;
}

bool
kf_directory_spend_reserve(int directory)
{
    return !has_room(directory, RESERVE_BYTES)
           && kf_file_remove(directory, KF_RESERVE_FILE) == 0;
}

bool
kf_directory_keep_reserve(int directory)
{
    struct stat about;
    int         fd;

    if (fstatat(directory, KF_RESERVE_FILE, &about, 0) == 0
        && about.st_size == RESERVE_BYTES) {
        return true;
    }

    bool made = has_room(directory, RESERVE_BYTES)
                && kf_file_open(directory, KF_RESERVE_FILE, O_WRONLY | O_CREAT, &fd) == 0;

    if (made) {
        made = posix_fallocate(fd, 0, RESERVE_BYTES) == 0;
        kf_file_close(&fd);
    }

    return made;
}
