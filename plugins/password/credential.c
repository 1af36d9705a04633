#include "credential.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>

#include "htpasswd.h"
#include "text.h"

#define MIN_ITERATIONS 4096    /* Java's client refuses fewer */
#define MAX_ITERATIONS 1000000 /* and librdkafka more */

const char *
kf_password_mechanism(kf_password_kind_t kind)
{
    return kind == KF_PASSWORD_SCRAM_256 ? "SCRAM-SHA-256" : "SCRAM-SHA-512";
}

const EVP_MD *
kf_password_digest(kf_password_kind_t kind)
{
    return kind == KF_PASSWORD_SCRAM_256 ? EVP_sha256() : EVP_sha512();
}

static size_t
key_length(const kf_password_credential_t *credential)
{
    return (size_t) EVP_MD_size(kf_password_digest(credential->kind));
}

void
kf_password_encode(const uint8_t *bytes, size_t len, char *out)
{
    EVP_EncodeBlock((uint8_t *) out, bytes, (int) len);
}

bool
kf_password_decode(kafka_text_t text, uint8_t *out, size_t room, size_t *len)
{
    uint8_t bytes[KF_PASSWORD_MAX_SALT_LEN + 2];
    size_t  digits = text_span(text, TEXT_BASE64);
    size_t  padding = text.len - digits;

    *len = digits * 3 / 4;

    if (text.len == 0 || text.len % 4 != 0 || padding > 2
        || text_span(text_after(text, digits), "=") != padding || *len > room
        || *len > KF_PASSWORD_MAX_SALT_LEN
        || EVP_DecodeBlock(bytes, (const uint8_t *) text.data, (int) text.len) < 0) {
        return false;
    }

    memcpy(out, bytes, *len);
    OPENSSL_cleanse(bytes, sizeof(bytes));
    return true;
}

static bool
decode_key(kafka_text_t text, uint8_t *key, size_t wanted)
{
    size_t len;

    return kf_password_decode(text, key, wanted, &len) && len == wanted;
}

static const char *
parse_scram(kafka_text_t text, kf_password_credential_t *out)
{
    out->iterations = text_number(text_cut(&text, ':'));

    kafka_text_t salt = text_cut(&text, '$');
    kafka_text_t stored_key = text_cut(&text, ':');

    if (out->iterations < 0
        || !kf_password_decode(salt, out->salt, sizeof(out->salt), &out->salt_len)
        || !decode_key(stored_key, out->stored_key, key_length(out))
        || !decode_key(text, out->server_key, key_length(out))) {
        return "the SCRAM credential is not "
               "MECHANISM$iterations:salt$StoredKey:ServerKey "
               "in base64, with a salt of at most 256 bytes and whole keys; write it "
               "again with \"ngx-kafka passwd\"";
    }

    if (out->iterations < MIN_ITERATIONS || out->iterations > MAX_ITERATIONS) {
        return "clients take only 4096 to 1000000 iterations; write the credential again "
               "with \"ngx-kafka passwd\"";
    }

    return NULL;
}

const char *
kf_password_parse(kafka_text_t text, kf_password_credential_t *out)
{
    memset(out, 0, sizeof(*out));

    if (text_span(text, "!*") > 0) {
        out->kind = KF_PASSWORD_LOCKED;
        return NULL;
    }

    for (out->kind = KF_PASSWORD_SCRAM_256; out->kind <= KF_PASSWORD_SCRAM_512;
         out->kind++) {
        kafka_text_t rest = text;

        if (text_skip(&rest, kf_password_mechanism(out->kind)) && text_skip(&rest, "$")) {
            return parse_scram(rest, out);
        }
    }

    /* As in auth_basic_user_file, a third field is a comment. */
    kafka_text_t hash = text_cut(&text, ':');
    const char  *problem = kf_htpasswd_check(hash);

    if (problem == NULL) {
        out->kind = KF_PASSWORD_HTPASSWD;
        memcpy(out->hash, hash.data, hash.len);
    }

    return problem;
}

void
kf_password_format(const kf_password_credential_t *credential,
                   char                            out[KF_PASSWORD_TEXT_SIZE])
{
    char salt[KF_BASE64_SIZE(KF_PASSWORD_MAX_SALT_LEN)];
    char stored_key[KF_BASE64_SIZE(EVP_MAX_MD_SIZE)];
    char server_key[KF_BASE64_SIZE(EVP_MAX_MD_SIZE)];

    kf_password_encode(credential->salt, credential->salt_len, salt);
    kf_password_encode(credential->stored_key, key_length(credential), stored_key);
    kf_password_encode(credential->server_key, key_length(credential), server_key);

    (void) snprintf(out, KF_PASSWORD_TEXT_SIZE, "%s$%d:%s$%s:%s",
                    kf_password_mechanism(credential->kind), credential->iterations, salt,
                    stored_key, server_key);
}

bool
kf_password_derive(kf_password_credential_t *credential, const char *password)
{
    static const uint8_t client[] = "Client Key";
    static const uint8_t server[] = "Server Key";

    const EVP_MD *digest = kf_password_digest(credential->kind);
    int           len = EVP_MD_size(digest);
    uint8_t       salted[EVP_MAX_MD_SIZE];
    uint8_t       client_key[EVP_MAX_MD_SIZE];

    bool done = PKCS5_PBKDF2_HMAC(password, (int) strlen(password), credential->salt,
                                  (int) credential->salt_len, credential->iterations,
                                  digest, len, salted)
                && HMAC(digest, salted, len, client, sizeof(client) - 1, client_key, NULL)
                && HMAC(digest, salted, len, server, sizeof(server) - 1,
                        credential->server_key, NULL)
                && EVP_Digest(client_key, (size_t) len, credential->stored_key, NULL,
                              digest, NULL);

    OPENSSL_cleanse(salted, sizeof(salted));
    OPENSSL_cleanse(client_key, sizeof(client_key));
    return done;
}

bool
kf_password_matches(const kf_password_credential_t *credential, const char *password)
{
    if (credential->kind == KF_PASSWORD_LOCKED) {
        return false;
    }

    if (credential->kind == KF_PASSWORD_HTPASSWD) {
        return kf_htpasswd_matches(credential->hash, password);
    }

    kf_password_credential_t tried = *credential;

    bool matches =
        kf_password_derive(&tried, password)
        && CRYPTO_memcmp(tried.stored_key, credential->stored_key, key_length(&tried))
               == 0;

    OPENSSL_cleanse(&tried, sizeof(tried));
    return matches;
}
