#include "users.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/asn1.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <unistd.h>

#include "htpasswd.h"
#include "text.h"

#define BLANKS         " \t\r"
#define MAX_FILE_BYTES ((size_t) 64 << 20)

/* Without stdio, which would leave copies behind. */
static int
read_all(int fd, char **text, size_t *len)
{
    for (size_t capacity = 0; *len <= MAX_FILE_BYTES;) {
        if (*len == capacity) {
            capacity = capacity * 2 + 4096;

            char *grown = OPENSSL_clear_realloc(*text, *len, capacity);

            if (grown == NULL) {
                return ENOMEM;
            }

            *text = grown;
        }

        ssize_t count = read(fd, *text + *len, capacity - *len);

        if (count <= 0) {
            return count < 0 ? errno : 0;
        }

        *len += (size_t) count;
    }

    return EFBIG;
}

char *
kf_users_read(const char *path, size_t *len)
{
    char *text = NULL;
    int   fd = open(path, O_RDONLY | O_CLOEXEC);

    *len = 0;

    if (fd < 0) {
        return NULL;
    }

    int error = read_all(fd, &text, len);

    close(fd);

    if (error != 0) {
        OPENSSL_clear_free(text, *len);
        errno = error;
        return NULL;
    }

    return text;
}

static kafka_text_t
trim(kafka_text_t text)
{
    text = text_after(text, text_span(text, BLANKS));

    while (text.len > 0 && text_span(text_after(text, text.len - 1), BLANKS) > 0) {
        text.len--;
    }

    return text;
}

/* Such a character would void a lock.  The acl plugin has the same list. */
static bool
is_invisible(unsigned long c)
{
    return c < ' ' || (c >= 0x7f && c <= 0xa0) || c == 0xad
           || (c >= 0x2000 && c <= 0x200f) || (c >= 0x2028 && c <= 0x202f)
           || (c >= 0x205f && c <= 0x206f) || c == 0x3000 || c == 0xfeff;
}

const char *
kf_users_check_name(kafka_text_t name)
{
    if (name.len == 0 || name.len > KF_PASSWORD_MAX_NAME_LEN) {
        return "a user's name must have 1 to 1000 bytes";
    }

    if (text_has(name, ':') || name.data[0] == '#' || trim(name).len != name.len) {
        return "a name in the file cannot have \":\", begin with \"#\" or have a space "
               "at one end; store such a user with kafka-configs";
    }

    if (name.data[0] == '"') {
        return "a name takes no quotes, even if it has spaces; remove them";
    }

    while (name.len > 0) {
        unsigned long c;
        int           len = UTF8_getc((const uint8_t *) name.data, (int) name.len, &c);

        if (len <= 0) {
            return "the name is not UTF-8; save it as UTF-8";
        }

        if (is_invisible(c)) {
            return "the name has an invisible character, such as a tab or a no-break "
                   "space; type it again";
        }

        name = text_after(name, (size_t) len);
    }

    return NULL;
}

/* No hash has a blank, so one before "#" begins a comment. */
static kafka_text_t
drop_comment(kafka_text_t text)
{
    for (size_t i = 1; i < text.len; i++) {
        if (text.data[i] == '#'
            && (text.data[i - 1] == ' ' || text.data[i - 1] == '\t')) {
            return (kafka_text_t){text.data, i};
        }
    }

    return text;
}

const char *
kf_users_split(kafka_text_t line, kafka_text_t *name, kafka_text_t *secret)
{
    *name = *secret = text_of("");

    (void) text_skip(&line, KF_USERS_BYTE_ORDER_MARK);
    line = trim(line);

    if (text_has(line, '\0')) {
        return "there is a NUL byte, as in UTF-16; save the file as UTF-8";
    }

    if (text_has(line, '\r')) {
        return "a line ends with CR alone; save the file with LF or CRLF";
    }

    if (line.len == 0 || line.data[0] == '#') {
        return NULL;
    }

    if (!text_has(line, ':')) {
        return "the line is not NAME:HASH; add users with \"ngx-kafka passwd\", and put "
               "\"#\" before a comment";
    }

    *name = trim(text_cut(&line, ':'));
    *secret = trim(drop_comment(line));
    return kf_users_check_name(*name);
}

static bool
append(kf_users_t *users, kf_user_entry_t *entry)
{
    if (users->count == users->capacity) {
        size_t capacity = users->capacity * 2 + 8;
        void  *entries = OPENSSL_clear_realloc(
             users->entries, users->count * sizeof(*entry), capacity * sizeof(*entry));

        if (entries == NULL) {
            return false;
        }

        users->entries = entries;
        users->capacity = capacity;
    }

    entry->name.data = strndup(entry->name.data, entry->name.len);

    if (entry->name.data == NULL) {
        return false;
    }

    users->entries[users->count++] = *entry;
    return true;
}

static bool
load_line(kf_users_t *users, const kafka_setup_t *setup, const char *path,
          kafka_text_t line, size_t number)
{
    kf_user_entry_t entry = {.line = number};
    kafka_text_t    secret;
    const char     *problem = kf_users_split(line, &entry.name, &secret);

    if (problem == NULL && entry.name.len > 0) {
        problem = kf_password_parse(secret, &entry.credential);

        if (problem == NULL && !append(users, &entry)) {
            problem = "out of memory";
        }
    }

    if (problem != NULL) {
        setup->host->log(setup->context, KAFKA_LOG_ERROR, "%s:%zu: %s", path, number,
                         problem);

    } else if (kf_htpasswd_is_des(text_of(entry.credential.hash))) {
        setup->host->log(setup->context, KAFKA_LOG_WARN,
                         "%s:%zu: this is read as a DES crypt hash, which checks only 8 "
                         "characters; set the password again with \"ngx-kafka passwd\"",
                         path, number);
    }

    OPENSSL_cleanse(&entry, sizeof(entry));
    return problem == NULL;
}

static int
compare_entries(const void *left, const void *right)
{
    const kf_user_entry_t *a = left;
    const kf_user_entry_t *b = right;
    int                    order = text_compare(a->name, b->name);

    if (order == 0) {
        order = (int) a->credential.kind - (int) b->credential.kind;
    }

    return order != 0 ? order : (a->line > b->line) - (a->line < b->line);
}

/* An exact repeat is harmless, and is what htpasswd makes of a user's two SCRAM lines. */
static bool
check_repeats(const kf_users_t *users, const kafka_setup_t *setup, const char *path)
{
    for (size_t i = 1; i < users->count; i++) {
        const kf_user_entry_t *a = &users->entries[i - 1];
        const kf_user_entry_t *b = &users->entries[i];

        if (text_compare(a->name, b->name) == 0
            && a->credential.kind == b->credential.kind
            && CRYPTO_memcmp(&a->credential, &b->credential, sizeof(a->credential))
                   != 0) {
            setup->host->log(setup->context, KAFKA_LOG_ERROR,
                             "%s:%zu: the user has another credential of this kind on "
                             "line %zu; remove the one that is out of date",
                             path, b->line, a->line);
            return false;
        }
    }

    return true;
}

bool
kf_users_load(kf_users_t *users, const kafka_setup_t *setup, const char *path)
{
    size_t len;
    char  *text = kf_users_read(path, &len);
    bool   sound = true;

    if (text == NULL) {
        setup->host->log(setup->context, KAFKA_LOG_ERROR,
                         "cannot read the users file \"%s\": %s; check file=, or create "
                         "it with \"ngx-kafka passwd\"",
                         path, strerror(errno));
        return false;
    }

    kafka_text_t rest = {text, len};

    for (size_t number = 1; sound && rest.len > 0; number++) {
        sound = load_line(users, setup, path, text_cut(&rest, '\n'), number);
    }

    OPENSSL_clear_free(text, len);

    if (users->count > 0) {
        qsort(users->entries, users->count, sizeof(kf_user_entry_t), compare_entries);
    }

    return sound && check_repeats(users, setup, path);
}

void
kf_users_free(kf_users_t *users)
{
    for (size_t i = 0; i < users->count; i++) {
        free((void *) users->entries[i].name.data);
    }

    OPENSSL_clear_free(users->entries, users->count * sizeof(kf_user_entry_t));
}
