/* The log's folder: what libraft needs of the system, and making it in one step. */

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/aio_abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "controller/quorum_layout.h"
#include "controller/quorum_private.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

typedef struct {
    uv_work_t     work;
    aio_context_t context;
} aio_probe_t;

static bool
cannot(kf_quorum_t *quorum, const char *verb, const char *name)
{
    return kf_quorum_fail(quorum, "cannot %s \"%s\" in the data directory: %m", verb,
                          name);
}

bool
kf_quorum_cannot(kf_quorum_t *quorum, const char *verb, const char *name)
{
    return kf_quorum_fail(quorum, "cannot %s \"" KF_QUORUM_FOLDER "/%s\": %m", verb,
                          name);
}

static void
destroy_aio_probe(uv_work_t *work)
{
    syscall(SYS_io_destroy, ((aio_probe_t *) work)->context);
}

static void
free_aio_probe(uv_work_t *work, int status)
{
    (void) status;
    free(work);
}

static bool
probe_aio(kf_quorum_t *quorum)
{
    aio_probe_t *probe = calloc(1, sizeof(*probe));

    if (probe == NULL) {
        return kf_quorum_fail(quorum, "cannot open the metadata log: out of memory");
    }

    if (syscall(SYS_io_setup, 1, &probe->context) != 0) {
        kf_quorum_fail(quorum,
                       "the metadata log needs kernel AIO, but io_setup() failed: %m; %s",
                       errno == EAGAIN ? "raise the sysctl fs.aio-max-nr"
                                       : "allow the io_ system calls in the sandbox, or "
                                         "use a kernel with CONFIG_AIO");
        free(probe);
        return false;
    }

    /* io_destroy() sleeps for tens of milliseconds, which the start need not wait for. */
    uv_queue_work(&quorum->loop, &probe->work, destroy_aio_probe, free_aio_probe);

    return true;
}

static bool
probe_folder(kf_quorum_t *quorum)
{
    struct stat status;

    if (stat(quorum->folder_path, &status) != 0) {
        return kf_quorum_fail(quorum, "the metadata log needs %s: %m; mount /proc",
                              quorum->folder_path);
    }

    int fd = openat(quorum->folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    if (fd >= 0) {
        close(fd);
        return true;
    }

    if (errno == EOPNOTSUPP || errno == EISDIR) {
        return kf_quorum_fail(
            quorum, "the metadata log needs O_TMPFILE, which the file system of "
                    "the data directory lacks; move it to ext4, XFS or tmpfs");
    }

    return cannot(quorum, "create a file in", KF_QUORUM_FOLDER);
}

bool
kf_quorum_folder_each(kf_quorum_t *quorum,
                      bool (*visit)(kf_quorum_t *, const char *name, void *data),
                      void *data)
{
    struct dirent **files;
    int             count = scandirat(quorum->folder_fd, ".", &files, NULL, NULL);
    bool            going = true;

    if (count < 0) {
        return cannot(quorum, "list", KF_QUORUM_FOLDER);
    }

    for (int i = 0; i < count; i++) {
        const char *name = files[i]->d_name;

        if (going && strcmp(name, ".") != 0 && strcmp(name, "..") != 0) {
            going = visit(quorum, name, data);
        }

        free(files[i]);
    }

    free(files);

    return going;
}

bool
kf_quorum_folder_flag(kf_quorum_t *quorum, const char *prefix, uint64_t number,
                      bool raised)
{
    char name[NAME_MAX];

    snprintf(name, sizeof(name), "%s%" PRIu64, prefix, number);

    int result = raised ? mknodat(quorum->folder_fd, name, S_IFREG | 0600, 0)
                        : unlinkat(quorum->folder_fd, name, 0);

    return (result == 0 && fsync(quorum->folder_fd) == 0)
           || kf_quorum_cannot(quorum, raised ? "create" : "remove", name);
}

bool
kf_quorum_folder_enrol(kf_quorum_t *quorum)
{
    quorum->clustered =
        quorum->clustered
        || kf_quorum_folder_flag(quorum, KF_QUORUM_MEMBER, quorum->id, true);

    return quorum->clustered;
}

static bool
remove_leftover(kf_quorum_t *quorum, const char *name, void *data)
{
    (void) data;

    return unlinkat(quorum->folder_fd, name, 0) == 0
           || cannot(quorum, "clear", KF_QUORUM_FOUNDING);
}

/* Whatever an interrupted founding left was never part of a cluster. */
static bool
begin_founding(kf_quorum_t *quorum)
{
    int directory_fd = quorum->options.directory_fd;

    if (mkdirat(directory_fd, KF_QUORUM_FOUNDING, 0700) != 0 && errno != EEXIST) {
        return cannot(quorum, "create", KF_QUORUM_FOUNDING);
    }

    quorum->founding = true;
    quorum->folder_fd =
        openat(directory_fd, KF_QUORUM_FOUNDING, FOLDER_FLAGS | O_NOFOLLOW);

    if (quorum->folder_fd < 0) {
        return cannot(quorum, "open", KF_QUORUM_FOUNDING);
    }

    return kf_quorum_folder_each(quorum, remove_leftover, NULL);
}

bool
kf_quorum_folder_open(kf_quorum_t *quorum, const kf_quorum_identity_t *identity)
{
    if (!probe_aio(quorum)) {
        return false;
    }

    quorum->folder_fd =
        openat(quorum->options.directory_fd, KF_QUORUM_FOLDER, FOLDER_FLAGS);

    if (quorum->folder_fd < 0) {
        if (errno != ENOENT) {
            return cannot(quorum, "open", KF_QUORUM_FOLDER);
        }

        if (!identity->may_found && !identity->may_join) {
            return kf_quorum_fail(
                quorum, "the data directory has been used, but its folder "
                        "\"" KF_QUORUM_FOLDER "\", which lists the topics, is "
                        "missing; restore it, or start with an empty directory");
        }

        if (!begin_founding(quorum)
            || (!identity->may_found && !kf_quorum_folder_enrol(quorum))) {
            return false;
        }
    }

    snprintf(quorum->folder_path, sizeof(quorum->folder_path), "/proc/self/fd/%d",
             quorum->folder_fd);

    return probe_folder(quorum);
}

bool
kf_quorum_folder_publish(kf_quorum_t *quorum)
{
    int directory_fd = quorum->options.directory_fd;

    if (quorum->founding) {
        if (fsync(quorum->folder_fd) != 0) {
            return cannot(quorum, "sync", KF_QUORUM_FOUNDING);
        }

        if (renameat(directory_fd, KF_QUORUM_FOUNDING, directory_fd, KF_QUORUM_FOLDER)
            != 0) {
            return cannot(quorum, "rename", KF_QUORUM_FOUNDING);
        }

        quorum->founding = false;
    }

    /* At every start, since the founder may have been killed just before this. */
    return fsync(directory_fd) == 0 || cannot(quorum, "sync", KF_QUORUM_FOLDER);
}
