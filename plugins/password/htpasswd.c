#include "htpasswd.h"

#include <crypt.h>
#include <openssl/crypto.h>
#include <openssl/md5.h>
#include <openssl/sha.h>

#include "credential.h"
#include "text.h"

#define DIGITS "./" TEXT_DIGITS TEXT_UPPER TEXT_LOWER
#define APR1   "$apr1$"
#define SHA_1  "{SHA}"
#define AGAIN  "set the password again with \"ngx-kafka passwd\" or \"htpasswd -B\""

#define MAX_BCRYPT_COST 15
#define MAX_SHA_ROUNDS  1000000

static const char damaged[] = "the hash is cut short or damaged; " AGAIN;

static bool
is_digits(kafka_text_t text, size_t len)
{
    return text.len == len && text_span(text, DIGITS) == len;
}

/* SALT$DIGEST */
static const char *
check_salted(kafka_text_t text, size_t max_salt_len, size_t digest_len)
{
    kafka_text_t salt = text_cut(&text, '$');

    return salt.len <= max_salt_len && is_digits(text, digest_len) ? NULL : damaged;
}

static const char *
check_bcrypt(kafka_text_t text)
{
    kafka_text_t field = text_cut(&text, '$');
    int32_t      cost = text_number(field);

    if (field.len != 2 || cost < 4 || !is_digits(text, 53)) {
        return damaged;
    }

    return cost <= MAX_BCRYPT_COST
               ? NULL
               : "a bcrypt cost above 15 makes each login take many seconds; " AGAIN;
}

static const char *
check_sha_crypt(kafka_text_t text, size_t digest_len)
{
    if (text_skip(&text, "rounds=")) {
        int32_t rounds = text_number(text_cut(&text, '$'));

        if (rounds < 1000 || rounds > MAX_SHA_ROUNDS) {
            return "the hash must have 1000 to 1000000 rounds; " AGAIN;
        }
    }

    return check_salted(text, 16, digest_len);
}

static const char *
check_sha1(kafka_text_t text)
{
    uint8_t digest[SHA_DIGEST_LENGTH];
    size_t  len;

    return kf_password_decode(text, digest, sizeof(digest), &len) && len == sizeof(digest)
               ? NULL
               : damaged;
}

bool
kf_htpasswd_is_des(kafka_text_t hash)
{
    /* The last digit holds only four bits. */
    return is_digits(hash, 13) && strchr(".26AEIMQUYcgkosw", hash.data[12]) != NULL;
}

const char *
kf_htpasswd_check(kafka_text_t hash)
{
    if (hash.len == 0) {
        return "the user has no password; " AGAIN ", or write \"!\" to lock the user";
    }

    if (kf_htpasswd_is_des(hash)) {
        return NULL;
    }

    if (text_skip(&hash, "$2y$") || text_skip(&hash, "$2b$")
        || text_skip(&hash, "$2a$")) {
        return check_bcrypt(hash);
    }

    if (text_skip(&hash, APR1) || text_skip(&hash, "$1$")) {
        return check_salted(hash, 8, 22);
    }

    if (text_skip(&hash, "$5$")) {
        return check_sha_crypt(hash, 43);
    }

    if (text_skip(&hash, "$6$")) {
        return check_sha_crypt(hash, 86);
    }

    if (text_skip(&hash, SHA_1)) {
        return check_sha1(hash);
    }

    if (!text_skip(&hash, "{PLAIN}")
        && (text_span(hash, "${") > 0 || text_skip(&hash, "SCRAM-"))) {
        return "the hash is of an unknown kind, not SCRAM-SHA-256, SCRAM-SHA-512, "
               "bcrypt, "
               "apr1, SHA-crypt, {SHA} or crypt; " AGAIN;
    }

    return "the password seems to be plain text, which is not accepted; " AGAIN;
}

/* Apache's MD5 crypt differs from libcrypt's by its prefix, which is hashed too. */

typedef struct {
    EVP_MD_CTX *context;
    bool        sound;
    uint8_t     sum[MD5_DIGEST_LENGTH];
} md5_t;

static void
md5_add(md5_t *md5, kafka_text_t text)
{
    md5->sound = md5->sound && EVP_DigestUpdate(md5->context, text.data, text.len);
}

/* Sets `sum`, and begins the next digest. */
static void
md5_finish(md5_t *md5)
{
    md5->sound = md5->sound && EVP_DigestFinal_ex(md5->context, md5->sum, NULL)
                 && EVP_DigestInit_ex(md5->context, NULL, NULL);
}

static void
apr1_sum(md5_t *md5, kafka_text_t password, kafka_text_t salt)
{
    const kafka_text_t sum = {(const char *) md5->sum, sizeof(md5->sum)};

    md5_add(md5, password);
    md5_add(md5, salt);
    md5_add(md5, password);
    md5_finish(md5);

    md5_add(md5, password);
    md5_add(md5, text_of(APR1));
    md5_add(md5, salt);

    for (size_t i = 0; i < password.len; i++) {
        md5_add(md5, (kafka_text_t){sum.data + i % sum.len, 1});
    }

    for (size_t bits = password.len; bits != 0; bits >>= 1) {
        md5_add(md5, (kafka_text_t){bits & 1 ? "" : password.data, 1});
    }

    md5_finish(md5);

    for (unsigned round = 0; round < 1000; round++) {
        md5_add(md5, round % 2 ? password : sum);
        md5_add(md5, round % 3 ? salt : text_of(""));
        md5_add(md5, round % 7 ? password : text_of(""));
        md5_add(md5, round % 2 ? sum : password);
        md5_finish(md5);
    }
}

static bool
hash_apr1(const char *hash, const char *password, char *out)
{
    /* The bytes of the sum as they are written, six bits at a time from the lowest. */
    static const uint8_t order[] = {12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11};

    kafka_text_t rest = text_of(hash + strlen(APR1));
    kafka_text_t salt = text_cut(&rest, '$');
    md5_t        md5 = {.context = EVP_MD_CTX_new()};

    md5.sound = md5.context != NULL && EVP_DigestInit_ex(md5.context, EVP_md5(), NULL);
    apr1_sum(&md5, text_of(password), salt);
    EVP_MD_CTX_free(md5.context);

    out = mempcpy(out, hash, (size_t) (rest.data - hash));

    for (size_t bit = 0; bit < sizeof(order) * 8; bit += 6) {
        size_t   byte = bit / 8;
        unsigned next = byte + 1 < sizeof(order) ? md5.sum[order[byte + 1]] : 0;

        *out++ = DIGITS[((md5.sum[order[byte]] | next << 8) >> bit % 8) & 63];
    }

    OPENSSL_cleanse(md5.sum, sizeof(md5.sum));
    return md5.sound;
}

static bool
hash_sha1(const char *password, char *out)
{
    uint8_t digest[SHA_DIGEST_LENGTH];

    if (!EVP_Digest(password, strlen(password), digest, NULL, EVP_sha1(), NULL)) {
        return false;
    }

    kf_password_encode(digest, sizeof(digest), stpcpy(out, SHA_1));
    OPENSSL_cleanse(digest, sizeof(digest));
    return true;
}

static bool
hash_crypt(const char *hash, const char *password, char *out)
{
    struct crypt_data *data = OPENSSL_zalloc(sizeof(*data));
    const char        *made = data ? crypt_rn(password, hash, data, sizeof(*data)) : NULL;
    bool done = made != NULL && memccpy(out, made, 0, KF_PASSWORD_MAX_HASH_LEN + 1);

    OPENSSL_clear_free(data, sizeof(*data));
    return done;
}

bool
kf_htpasswd_matches(const char *hash, const char *password)
{
    char         made[KF_PASSWORD_MAX_HASH_LEN + 1] = "";
    kafka_text_t text = text_of(hash);

    bool done = text_skip(&text, APR1)    ? hash_apr1(hash, password, made)
                : text_skip(&text, SHA_1) ? hash_sha1(password, made)
                                          : hash_crypt(hash, password, made);
    bool matches = done && CRYPTO_memcmp(made, hash, strlen(hash) + 1) == 0;

    OPENSSL_cleanse(made, sizeof(made));
    return matches;
}
