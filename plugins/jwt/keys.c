#include "keys.h"

#include <openssl/bn.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

#define MIN_RSA_BITS 2048
#define MAX_RSA_BITS 8192

#define BOM "\xef\xbb\xbf"

static const struct {
    const char *name;
    const char *type;
    const char *curve;
    size_t      hash_len;
} algorithms[] = {
    {"RS256", "RSA", NULL, 32},   {"RS384", "RSA", NULL, 48},
    {"RS512", "RSA", NULL, 64},   {"PS256", "RSA", NULL, 32},
    {"PS384", "RSA", NULL, 48},   {"PS512", "RSA", NULL, 64},
    {"ES256", "EC", "P-256", 32}, {"ES384", "EC", "P-384", 48},
    {"ES512", "EC", "P-521", 64}, {"HS256", "oct", NULL, 32},
    {"HS384", "oct", NULL, 48},   {"HS512", "oct", NULL, 64},
};

#define ALGORITHM_COUNT (sizeof(algorithms) / sizeof(algorithms[0]))

jwt_algorithms_t
jwt_algorithm(const char *name, size_t len)
{
    for (unsigned i = 0; i < ALGORITHM_COUNT; i++) {
        if (len == strlen(algorithms[i].name)
            && memcmp(name, algorithms[i].name, len) == 0) {
            return 1U << i;
        }
    }

    return 0;
}

jwt_algorithms_t
jwt_asymmetric_algorithms(void)
{
    jwt_algorithms_t set = 0;

    for (unsigned i = 0; i < ALGORITHM_COUNT; i++) {
        set |= strcmp(algorithms[i].type, "oct") != 0 ? 1U << i : 0;
    }

    return set;
}

size_t
jwt_signature_len(const jwt_key_t *key, jwt_algorithms_t algorithm)
{
    return key->signature_len ? key->signature_len
                              : algorithms[__builtin_ctz(algorithm)].hash_len;
}

bool
jwt_string_is(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

bool
jwt_lists(const json_t *value, const char *text)
{
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (jwt_string_is(json_array_get(value, i), text)) {
            return true;
        }
    }

    return jwt_string_is(value, text);
}

/* What the key says that it is for. */
static jwt_algorithms_t
declared_algorithms(const json_t *entry)
{
    const json_t    *use = json_object_get(entry, "use");
    const json_t    *operations = json_object_get(entry, "key_ops");
    const json_t    *name = json_object_get(entry, "alg");
    jwt_algorithms_t set = 0;

    if ((use && !jwt_string_is(use, "sig"))
        || (operations && !jwt_lists(operations, "verify"))) {
        return 0;
    }

    for (unsigned i = 0; i < ALGORITHM_COUNT; i++) {
        const char *curve = algorithms[i].curve;

        if (jwt_string_is(json_object_get(entry, "kty"), algorithms[i].type)
            && (curve == NULL || jwt_string_is(json_object_get(entry, "crv"), curve))
            && (name == NULL || jwt_string_is(name, algorithms[i].name))) {
            set |= 1U << i;
        }
    }

    return set;
}

/* The bits of a member that holds a number; 0 if it holds none. */
static int
bits_of(const json_t *entry, const char *member)
{
    const json_t *text = json_object_get(entry, member);
    uint8_t      *bytes;
    size_t        len;

    if (!json_is_string(text)
        || !cjose_base64url_decode(json_string_value(text), json_string_length(text),
                                   &bytes, &len, NULL)) {
        return 0;
    }

    BIGNUM *number = BN_bin2bn(bytes, (int) len, NULL);
    int     bits = number ? BN_num_bits(number) : 0;

    BN_free(number);
    free(bytes);

    return bits;
}

/* cjose aborts the process at padding that follows a lone digit. */
static bool
has_stray_padding(const json_t *entry)
{
    static const char *const members[] = {"n", "e", "x",  "y",  "k",
                                          "p", "q", "dp", "dq", "qi"};

    for (size_t i = 0; i < sizeof(members) / sizeof(members[0]); i++) {
        const char *text = json_string_value(json_object_get(entry, members[i]));

        if (text && strcspn(text, "=") % 4 == 1) {
            return true;
        }
    }

    return false;
}

/* cjose takes a key whose public members are missing, or that is private. */
static const char *
flaw_of(const json_t *entry)
{
    const json_t *type = json_object_get(entry, "kty");

    if (json_object_get(entry, "d")) {
        return "it is a private key";
    }

    if (has_stray_padding(entry)) {
        return "it is malformed";
    }

    if (jwt_string_is(type, "RSA")) {
        int bits = bits_of(entry, "n");

        if (bits < MIN_RSA_BITS || bits > MAX_RSA_BITS) {
            return "an RSA key needs 2048 to 8192 bits";
        }

        bits = bits_of(entry, "e");

        return bits < 2 || bits > 64 ? "its exponent is unsound" : NULL;
    }

    if (jwt_string_is(type, "EC")) {
        return bits_of(entry, "x") && bits_of(entry, "y") ? NULL : "it is malformed";
    }

    return bits_of(entry, "k") ? NULL : "it is malformed";
}

/* Gives why not, or NULL. */
static const char *
import(jwt_key_t *key, json_t *entry)
{
    const char *id = json_string_value(json_object_get(entry, "kid"));
    const char *flaw = flaw_of(entry);

    if (flaw) {
        return flaw;
    }

    key->jwk = cjose_jwk_import_json(entry, NULL);

    if (key->jwk == NULL) {
        return "it is malformed";
    }

    size_t len = (cjose_jwk_get_keysize(key->jwk, NULL) + 7) / 8;

    switch (cjose_jwk_get_kty(key->jwk, NULL)) {
    case CJOSE_JWK_KTY_RSA:
        key->signature_len = len;
        break;
    case CJOSE_JWK_KTY_EC:
        key->signature_len = 2 * len;
        break;
    default:
        for (unsigned i = 0; i < ALGORITHM_COUNT; i++) {
            key->algorithms &= len < algorithms[i].hash_len ? ~(1U << i) : ~0U;
        }
    }

    if (key->algorithms == 0) {
        return "a secret must be as long as the hash";
    }

    key->id = id ? strdup(id) : NULL;

    return id && key->id == NULL ? "out of memory" : NULL;
}

static void
add_key(jwt_keys_t *keys, json_t *entry, jwt_algorithms_t wanted, const jwt_log_t *log)
{
    jwt_key_t key = {.algorithms = declared_algorithms(entry) & wanted};

    if (key.algorithms == 0) {
        return;
    }

    const char *flaw = import(&key, entry);

    if (flaw == NULL) {
        keys->keys[keys->count++] = key;
        return;
    }

    const char *id = json_string_value(json_object_get(entry, "kid"));

    JWT_LOG(log, KAFKA_LOG_WARN, "key \"%.64s\" is not used: %s", id ? id : "", flaw);

    if (key.jwk) {
        cjose_jwk_release(key.jwk);
    }
}

jwt_keys_t *
jwt_keys_parse(kafka_text_t text, jwt_algorithms_t wanted, const jwt_log_t *log,
               char error[JWT_ERROR_LEN])
{
    size_t       skip = text.len >= 3 && memcmp(text.data, BOM, 3) == 0 ? 3 : 0;
    json_error_t where;
    json_t      *set =
        json_loadb(text.data + skip, text.len - skip, JSON_REJECT_DUPLICATES, &where);
    json_t     *entries = json_object_get(set, "keys");
    jwt_keys_t *keys = NULL;

    /* jansson's own message quotes the text, which may be a secret. */
    if (set == NULL) {
        snprintf(error, JWT_ERROR_LEN, "line %d is not valid JSON, or repeats a name",
                 where.line);
    } else if (!json_is_array(entries)) {
        snprintf(error, JWT_ERROR_LEN,
                 "it is not a key set, which has an array \"keys\"");
    } else if (json_array_size(entries) > JWT_MAX_KEYS) {
        snprintf(error, JWT_ERROR_LEN, "it has more than %d keys", JWT_MAX_KEYS);
    } else if ((keys = calloc(1, sizeof(*keys))) == NULL) {
        snprintf(error, JWT_ERROR_LEN, "out of memory");
    }

    for (size_t i = 0; keys && i < json_array_size(entries); i++) {
        add_key(keys, json_array_get(entries, i), wanted, log);
    }

    json_decref(set);
    ERR_clear_error(); /* or nginx would report it as its own */

    return jwt_keys_hold(keys);
}

jwt_keys_t *
jwt_keys_hold(jwt_keys_t *keys)
{
    if (keys) {
        atomic_fetch_add(&keys->references, 1);
    }

    return keys;
}

void
jwt_keys_drop(jwt_keys_t *keys)
{
    if (keys == NULL || atomic_fetch_sub(&keys->references, 1) > 1) {
        return;
    }

    for (size_t i = 0; i < keys->count; i++) {
        cjose_jwk_release(keys->keys[i].jwk);
        free(keys->keys[i].id);
    }

    free(keys);
}
