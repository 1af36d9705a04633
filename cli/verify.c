/* `ngx-kafka verify`: the data directory as a whole. */

#include "verify.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "commands.h"
#include "controller/quorum_layout.h"
#include "storage/directory.h"
#include "storage/folder.h"

static int
refuse(const char *path, const char *cause)
{
    fprintf(stderr, "ngx-kafka: cannot verify \"");
    kf_verify_print_escaped(stderr, path);
    fprintf(stderr, "\": %s\n", cause);

    return KF_EXIT_TROUBLE;
}

/* NULL, or why not.  The lock also keeps a broker from starting in the meantime. */
static const char *
admit(int directory, char *message, size_t size)
{
    kf_identity_t identity;
    struct stat   about;

    if (fstatat(directory, KF_IDENTITY_FILE, &about, 0) != 0 && errno == ENOENT) {
        return "it has no " KF_IDENTITY_FILE "; give the \"path\" of a kafka_broker";
    }

    if (flock(directory, LOCK_SH | LOCK_NB) != 0) {
        return errno == EWOULDBLOCK ? "a broker is running on it; stop nginx first"
                                    : strerror(errno);
    }

    return kf_directory_identify(directory, &identity, message, size) ? NULL : message;
}

static int
enter(kf_verify_t *verify, const char *name)
{
    verify->folder_name = name;

    return kf_file_open(verify->directory, name, O_RDONLY | O_DIRECTORY, &verify->folder);
}

static int
names_a_partition(const struct dirent *entry)
{
    size_t  topic_len;
    int32_t partition;

    return kf_folder_parse_name(entry->d_name, &topic_len, &partition);
}

static void
check_entry(kf_verify_t *verify, const char *name)
{
    int error = enter(verify, name);

    if (error == 0) {
        verify->partitions++;
        kf_verify_partition(verify);

    } else if (error == ENOTDIR) {
        kf_verify_report(verify, KF_VERIFY_NOTE, NULL,
                         "has the name of a partition but is no folder; move it away");
    } else {
        kf_verify_unreadable(verify, NULL, error);
    }

    kf_file_close(&verify->folder);
}

static void
check_metadata(kf_verify_t *verify)
{
    int error = enter(verify, KF_QUORUM_FOLDER);

    if (error == 0) {
        kf_verify_metadata(verify);

    } else if (error != ENOENT) {
        kf_verify_unreadable(verify, NULL, error);

    } else if (verify->partitions > 0) {
        kf_verify_report(verify, KF_VERIFY_DAMAGE, NULL,
                         "is missing, and it lists the topics; restore the data "
                         "directory from a backup");
    } else {
        kf_verify_report(
            verify, KF_VERIFY_NOTE, NULL,
            "is missing, and no partition has files; the next start makes it");
    }

    kf_file_close(&verify->folder);
}

static void
check_folder_count(kf_verify_t *verify)
{
    int32_t lost = kf_directory_lost_folders(verify->directory);

    verify->folder_name = KF_CLEAN_STOP_FILE;

    if (lost > 0) {
        kf_verify_report(verify, KF_VERIFY_DAMAGE, NULL,
                         "counts more partitions' folders than there are, by %" PRId32
                         "; restore the data directory from a backup, or delete this "
                         "file to accept the loss",
                         lost);
    }
}

static void
print_count(int64_t count, const char *noun, const char *then)
{
    printf("%" PRId64 " %s%s%s", count, noun, count == 1 ? "" : "s", then);
}

static int
summarize(const kf_verify_t *verify)
{
    static const char *const verdicts[] = {[KF_EXIT_OK] = "sound",
                                           [KF_EXIT_DAMAGED] = "damaged",
                                           [KF_EXIT_TROUBLE] = "not fully checked"};

    const int64_t *findings = verify->findings;
    int            status = findings[KF_VERIFY_UNREADABLE] > 0 ? KF_EXIT_TROUBLE
                            : findings[KF_VERIFY_DAMAGE] > 0   ? KF_EXIT_DAMAGED
                                                               : KF_EXIT_OK;

    printf("%s: ", verdicts[status]);
    print_count(verify->partitions, "partition", ", ");
    print_count(verify->segments, "segment", ", ");
    print_count(verify->records, "record", "; ");
    print_count(findings[KF_VERIFY_DAMAGE] + findings[KF_VERIFY_UNREADABLE], "problem",
                ", ");
    print_count(findings[KF_VERIFY_NOTE], "note", "\n");

    return status;
}

static int
check_directory(int directory, const char *path)
{
    kf_verify_t     verify = {.directory = directory};
    struct dirent **entries;
    struct stat     about;
    int count = scandirat(directory, ".", &entries, names_a_partition, versionsort);

    if (count < 0) {
        return refuse(path, strerror(errno));
    }

    if (fstatat(directory, KF_CLEAN_STOP_FILE, &about, 0) == 0) {
        verify.clean_stop = about.st_mtim;
    }

    verify.all_partitions = count;
    verify.advance = isatty(STDERR_FILENO) ? kf_verify_show_progress : NULL;

    for (int i = 0; i < count; i++) {
        check_entry(&verify, entries[i]->d_name);
        free(entries[i]);
    }

    free(entries);
    kf_verify_hide_progress(&verify);
    check_folder_count(&verify);
    check_metadata(&verify);

    return summarize(&verify);
}

int
kf_verify_command(char **arguments)
{
    const char *path = arguments[0];
    char        message[512];
    int         directory;
    int         error = kf_file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, &directory);
    const char *cause =
        error ? strerror(error) : admit(directory, message, sizeof(message));
    int status = cause ? refuse(path, cause) : check_directory(directory, path);

    kf_file_close(&directory);

    return status;
}
