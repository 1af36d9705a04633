#include "proxy/scram.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "base/each.h"

#define MIN_ITERATIONS 4096
#define MAX_ITERATIONS 1000000
#define MAX_CHALLENGE  4096
#define GS2_HEADER     "n,,"

const EVP_MD *
kf_scram_digest(kf_str_t mechanism)
{
    for (kf_password_kind_t kind = KF_PASSWORD_SCRAM_256; kind <= KF_PASSWORD_SCRAM_512;
         kind++) {
        if (kf_str_is(mechanism, kf_password_mechanism(kind))) {
            return kf_password_digest(kind);
        }
    }

    return NULL;
}

/* Takes "name=value" and its comma off the front.  Null if that is not there. */
static kf_str_t
take(kf_str_t *text, char name)
{
    if (text->len < 2 || text->data[0] != name || text->data[1] != '=') {
        return KF_NULL_STR;
    }

    const char *comma = memchr(text->data, ',', text->len);
    kf_str_t    value = {text->data + 2,
                         (comma ? (size_t) (comma - text->data) : text->len) - 2};
    size_t      used = 2 + value.len + (comma != NULL);

    *text = (kf_str_t){text->data + used, text->len - used};

    return value;
}

static kf_str_t
escape(kf_arena_t *arena, kf_str_t name)
{
    char *escaped = kf_arena_reserve(arena, 3 * name.len + 1), *p = escaped;

    for (size_t i = 0; escaped != NULL && i < name.len; i++) {
        p = name.data[i] == ','   ? stpcpy(p, "=2C")
            : name.data[i] == '=' ? stpcpy(p, "=3D")
                                  : mempcpy(p, name.data + i, 1);
    }

    return (kf_str_t){escaped, p - escaped};
}

static kf_str_t
unescape(kf_arena_t *arena, kf_str_t name)
{
    char  *plain = kf_arena_reserve(arena, name.len + 1);
    size_t len = 0;

    for (size_t i = 0; plain != NULL && i < name.len; i++) {
        kf_str_t code = {name.data + i, MIN(name.len - i, 3)};

        if (name.data[i] != '=') {
            plain[len++] = name.data[i];

        } else if (kf_str_is(code, "=2C") || kf_str_is(code, "=3D")) {
            plain[len++] = code.data[1] == '2' ? ',' : '=';
            i += 2;

        } else {
            return KF_NULL_STR;
        }
    }

    return (kf_str_t){plain, len};
}

kf_str_t
kf_scram_user(kf_arena_t *arena, kf_str_t message)
{
    if (message.len < strlen(GS2_HEADER) || memcmp(message.data, "n,", 2) != 0) {
        return KF_NULL_STR;
    }

    bool     alone = message.data[2] == ',';
    kf_str_t rest = {message.data + 2 + alone, message.len - 2 - alone};
    kf_str_t identity = alone ? KF_NULL_STR : take(&rest, 'a');
    kf_str_t name = take(&rest, 'n');

    if (name.data == NULL || name.len == 0 || take(&rest, 'r').len == 0 || rest.len > 0
        || (!alone && (identity.data == NULL || kf_str_compare(identity, name) != 0))) {
        return KF_NULL_STR;
    }

    return unescape(arena, name);
}

kf_str_t
kf_scram_first(kf_scram_t *scram, kf_str_t user)
{
    uint8_t  random[KF_SCRAM_NONCE_LEN / 4 * 3];
    kf_str_t name = escape(scram->arena, user);

    if (name.data == NULL || RAND_bytes(random, sizeof(random)) != 1) {
        return KF_NULL_STR;
    }

    kf_password_encode(random, sizeof(random), scram->nonce);

    return scram->first = KF_JOIN(scram->arena, kf_str(GS2_HEADER "n="), name,
                                  kf_str(",r="), kf_str(scram->nonce));
}

const char *
kf_scram_take_challenge(kf_scram_t *scram, kf_str_t message)
{
    if (message.len > MAX_CHALLENGE) {
        return "its challenge is too long";
    }

    kf_str_t rest = scram->challenge = kf_arena_copy(scram->arena, message);
    kf_str_t nonce = scram->joint_nonce = take(&rest, 'r');
    kf_str_t salt = take(&rest, 's'), digits = take(&rest, 'i');
    int64_t  iterations = 0;

    for (size_t i = 0; i < digits.len && iterations <= MAX_ITERATIONS; i++) {
        iterations = digits.data[i] >= '0' && digits.data[i] <= '9'
                         ? iterations * 10 + (digits.data[i] - '0')
                         : INT32_MAX;
    }

    if (nonce.len <= KF_SCRAM_NONCE_LEN || salt.len == 0
        || memcmp(nonce.data, scram->nonce, KF_SCRAM_NONCE_LEN) != 0
        || !kf_password_decode((kafka_text_t){salt.data, salt.len}, scram->salt.bytes,
                               sizeof(scram->salt.bytes), &scram->salt.len)) {
        return "its challenge is malformed, or not for our nonce";
    }

    scram->salt.iterations = (int32_t) iterations;

    return iterations < MIN_ITERATIONS || iterations > MAX_ITERATIONS
               ? "its challenge does not ask for 4096 to 1000000 iterations"
               : NULL;
}

static void
derive(kf_task_t *task)
{
    kf_scram_secret_t *s = KF_OWNER(task, kf_scram_secret_t, task);

    s->derived = PKCS5_PBKDF2_HMAC(s->password.data, (int) s->password.len, s->salt.bytes,
                                   (int) s->salt.len, s->salt.iterations, s->digest,
                                   EVP_MD_get_size(s->digest), s->key);
}

static void
derived(kf_task_t *task)
{
    kf_scram_secret_t *secret = KF_OWNER(task, kf_scram_secret_t, task);

    secret->working = false;
    secret->ready = secret->derived;
}

bool
kf_scram_derive(const kf_scram_t *scram, kf_scram_secret_t *secret, kf_str_t password,
                kf_threads_t *threads)
{
    const kf_salt_t *salt = &scram->salt;

    if (secret->ready && secret->salt.iterations == salt->iterations
        && secret->salt.len == salt->len
        && memcmp(secret->salt.bytes, salt->bytes, salt->len) == 0) {
        return true;
    }

    if (!secret->working) {
        *secret =
            (kf_scram_secret_t){*salt, .digest = scram->digest, .password = password,
                                .task = {.run = derive, .done = derived}};
        secret->working = kf_task_submit(threads, &secret->task);
    }

    return false;
}

static bool
mac(const kf_scram_t *scram, const uint8_t *key, kf_str_t text, uint8_t *out)
{
    return text.data != NULL
           && HMAC(scram->digest, key, EVP_MD_get_size(scram->digest),
                   (const uint8_t *) text.data, text.len, out, NULL);
}

kf_str_t
kf_scram_final(kf_scram_t *scram, const kf_scram_secret_t *secret)
{
    size_t   len = EVP_MD_get_size(scram->digest);
    uint8_t  client_key[EVP_MAX_MD_SIZE], key[EVP_MAX_MD_SIZE];
    uint8_t  proof[EVP_MAX_MD_SIZE], signature[EVP_MAX_MD_SIZE];
    char     text[KF_BASE64_SIZE(EVP_MAX_MD_SIZE)];
    size_t   header = strlen(GS2_HEADER);
    kf_str_t transcript =
        KF_JOIN(scram->arena, {scram->first.data + header, scram->first.len - header},
                kf_str(","), scram->challenge, kf_str(",c=biws,r="), scram->joint_nonce);

    if (!mac(scram, secret->key, kf_str("Client Key"), client_key)
        || !EVP_Digest(client_key, len, key, NULL, scram->digest, NULL)
        || !mac(scram, key, transcript, proof)
        || !mac(scram, secret->key, kf_str("Server Key"), key)
        || !mac(scram, key, transcript, signature)) {
        return KF_NULL_STR;
    }

    for (size_t i = 0; i < len; i++) {
        proof[i] ^= client_key[i];
    }

    kf_password_encode(signature, len, scram->signature);
    kf_password_encode(proof, len, text);

    return KF_JOIN(scram->arena, kf_str("c=biws,r="), scram->joint_nonce, kf_str(",p="),
                   kf_str(text));
}

const char *
kf_scram_take_signature(const kf_scram_t *scram, kf_str_t message)
{
    kf_str_t signature = take(&message, 'v');

    return signature.data != NULL && signature.len == strlen(scram->signature)
                   && CRYPTO_memcmp(signature.data, scram->signature, signature.len) == 0
               ? NULL
               : "it could not prove that it knows the password";
}
