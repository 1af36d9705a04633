/* ngx-kafka passwd: adds, changes or deletes one user of a users file. */

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/limits.h>
#include <openssl/rand.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "commands.h"
#include "password/decoy.h"
#include "password/text.h"
#include "password/users.h"
#include "prompt.h"

#define SCRAM_KINDS 2
#define POSIX_ACL   "system.posix_acl_access"

typedef struct {
    const char  *user;
    bool         deletes;
    char         credentials[SCRAM_KINDS][KF_PASSWORD_TEXT_SIZE];
    char         path[PATH_MAX]; /* with links followed */
    bool         exists;
    struct stat  status;
    kafka_text_t text;
    const char  *newline;
    bool         found;
} edit_t;

__attribute__((format(printf, 1, 2))) static bool
fail(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void) fputs("ngx-kafka: ", stderr);
    (void) vfprintf(stderr, format, arguments);
    (void) fputc('\n', stderr);
    va_end(arguments);
    return false;
}

static bool
cannot(const char *verb, const char *path)
{
    return fail("cannot %s \"%s\": %s", verb, path, strerror(errno));
}

static bool
make_credentials(edit_t *edit)
{
    kf_typed_t  password;
    const char *problem = kf_prompt_password(password);

    for (int i = 0; i < SCRAM_KINDS && problem == NULL; i++) {
        kf_password_credential_t credential = {.kind = KF_PASSWORD_SCRAM_256 + i,
                                               .iterations = KF_PASSWORD_ITERATIONS,
                                               .salt_len = KF_PASSWORD_SALT_LEN};

        if (RAND_bytes(credential.salt, KF_PASSWORD_SALT_LEN) == 1
            && kf_password_derive(&credential, password)) {
            kf_password_format(&credential, edit->credentials[i]);
        } else {
            problem = "OpenSSL cannot hash the password; check its configuration";
        }
    }

    explicit_bzero(password, sizeof(password));
    return problem == NULL || fail("%s", problem);
}

static void
write_credentials(const edit_t *edit, FILE *out)
{
    for (int i = 0; i < SCRAM_KINDS && !edit->deletes; i++) {
        (void) fprintf(out, "%s:%s%s", edit->user, edit->credentials[i], edit->newline);
    }
}

/* A comment at the end of a replaced line gets a line of its own. */
static void
keep_comment(const edit_t *edit, kafka_text_t line, kafka_text_t secret, FILE *out)
{
    kafka_text_t tail = text_after(line, (size_t) (secret.data - line.data) + secret.len);

    (void) text_cut(&tail, '#');
    tail = text_cut(&tail, '\r');

    if (tail.len > 0 && !edit->deletes) {
        (void) fprintf(out, "#%.*s%s", (int) tail.len, tail.data, edit->newline);
    }
}

/* Others' hashes are not checked, so that several bad ones can be mended in turn. */
static bool
write_lines(edit_t *edit, FILE *out)
{
    kafka_text_t rest = edit->text;

    edit->newline = text_has(rest, '\r') ? "\r\n" : "\n";

    if (text_skip(&rest, KF_USERS_BYTE_ORDER_MARK)) {
        (void) fputs(KF_USERS_BYTE_ORDER_MARK, out);
    }

    for (size_t number = 1; rest.len > 0; number++) {
        bool         ended = text_has(rest, '\n');
        kafka_text_t line = text_cut(&rest, '\n');
        kafka_text_t name;
        kafka_text_t secret;
        const char  *problem = kf_users_split(line, &name, &secret);

        if (problem != NULL) {
            return fail("%s:%zu: %s", edit->path, number, problem);
        }

        if (text_compare(name, text_of(edit->user)) != 0) {
            (void) fprintf(out, "%.*s%s", (int) line.len, line.data,
                           ended ? "\n" : edit->newline);
            continue;
        }

        keep_comment(edit, line, secret, out);

        if (!edit->found) {
            write_credentials(edit, out);
            edit->found = true;
        }
    }

    if (!edit->found) {
        write_credentials(edit, out);
    }

    return edit->found || !edit->deletes
           || fail("\"%s\" has no user \"%s\"; check the name and its letter case",
                   edit->path, edit->user);
}

/* Without its ACL, a file would give its group what was meant for a few. */
static bool
keep_access(const edit_t *edit, int fd)
{
    static char acl[XATTR_SIZE_MAX];

    if (!edit->exists) {
        return fchmod(fd, 0600) == 0 || cannot("set the mode of", edit->path);
    }

    ssize_t len = getxattr(edit->path, POSIX_ACL, acl, sizeof(acl));

    (void) fremovexattr(fd, POSIX_ACL); /* the folder's default */

    return (fchown(fd, edit->status.st_uid, edit->status.st_gid) == 0
            && fchmod(fd, edit->status.st_mode & ALLPERMS) == 0
            && (len <= 0 || fsetxattr(fd, POSIX_ACL, acl, (size_t) len, 0) == 0))
           || fail("cannot keep the owner and mode of \"%s\": %s; run this as its owner "
                   "or as root",
                   edit->path, strerror(errno));
}

static bool
replace(edit_t *edit)
{
    char temporary[PATH_MAX + sizeof(".XXXXXX")];

    (void) snprintf(temporary, sizeof(temporary), "%s.XXXXXX", edit->path);

    int fd = mkstemp(temporary);

    if (fd < 0) {
        return cannot("create a file beside", edit->path);
    }

    FILE *out = fdopen(fd, "w");
    bool  done = (out != NULL || cannot("write", edit->path)) && keep_access(edit, fd)
                && write_lines(edit, out);

    if (done
        && (fflush(out) != 0 || ferror(out) || fsync(fd) != 0
            || rename(temporary, edit->path) != 0)) {
        done = cannot("write", edit->path);
    }

    if (!done) {
        unlink(temporary);
    }

    (void) (out != NULL ? fclose(out) : close(fd));
    return done;
}

static bool
rewrite(edit_t *edit)
{
    edit->text = text_of("");
    edit->exists = lstat(edit->path, &edit->status) == 0;

    if (!edit->exists) {
        return errno == ENOENT && !edit->deletes ? replace(edit)
                                                 : cannot("read", edit->path);
    }

    if (!S_ISREG(edit->status.st_mode)) {
        return fail("\"%s\" is not a regular file; name the users file", edit->path);
    }

    if (access(edit->path, W_OK) != 0) {
        return cannot("write", edit->path);
    }

    char *text = kf_users_read(edit->path, &edit->text.len);

    if (text == NULL) {
        return cannot("read", edit->path);
    }

    edit->text.data = text;

    bool done = replace(edit);

    OPENSSL_clear_free(text, edit->text.len);
    return done;
}

/* The lock is the folder's, since the file is replaced, or is not there yet. */
static bool
rewrite_locked(edit_t *edit)
{
    char copy[PATH_MAX];

    const char *name = dirname(memcpy(copy, edit->path, sizeof(copy)));
    int         folder = open(name, O_RDONLY | O_DIRECTORY);

    if (folder < 0) {
        return cannot("open the folder", name);
    }

    bool done = (flock(folder, LOCK_EX) == 0 || cannot("lock the folder", name))
                && rewrite(edit) && (fsync(folder) == 0 || cannot("sync", name));

    close(folder);
    return done;
}

static bool
prepare(edit_t *edit, const char *file)
{
    const char *problem = kf_users_check_name(text_of(edit->user));

    if (file[0] == '-' || edit->user[0] == '-') {
        return fail("the only option is -D, which goes first: ngx-kafka passwd [-D] FILE "
                    "USER");
    }

    if (problem != NULL) {
        return fail("%s", problem);
    }

    if (realpath(file, edit->path) == NULL
        && (errno != ENOENT || *file == '\0'
            || memccpy(edit->path, file, 0, sizeof(edit->path)) == NULL)) {
        return cannot("find", file);
    }

    return edit->deletes || make_credentials(edit);
}

int
kf_passwd_command(char **arguments)
{
    edit_t edit = {.deletes = strcmp(arguments[0], "-D") == 0};

    arguments += edit.deletes;
    edit.user = arguments[1];

    if (!prepare(&edit, arguments[0]) || !rewrite_locked(&edit)) {
        return KF_EXIT_TROUBLE;
    }

    printf("%s user \"%s\"; reload nginx for it to take effect.\n",
           edit.deletes ? "Deleted"
           : edit.found ? "Changed the password of"
                        : "Added",
           edit.user);

    if (edit.deletes) {
        printf(
            "If kafka-configs has stored credentials for that name, delete them too.\n");
    }

    return KF_EXIT_OK;
}
