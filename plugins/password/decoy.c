#include "decoy.h"

#include <openssl/hmac.h>

#include "text.h"

#define BASE36 TEXT_DIGITS TEXT_LOWER

void
kf_decoy_seed(kf_decoy_t *decoy, kafka_text_t secret, kafka_text_t name)
{
    static const uint8_t purpose[] = "password decoy";

    uint8_t key[SHA256_DIGEST_LENGTH] = {0};

    /* The secret has other uses, and a client chooses the name. */
    memset(decoy, 0, sizeof(*decoy));
    HMAC(EVP_sha256(), secret.data, (int) secret.len, purpose, sizeof(purpose), key,
         NULL);
    HMAC(EVP_sha256(), key, sizeof(key), (const uint8_t *) name.data, name.len,
         decoy->seed, NULL);
    OPENSSL_cleanse(key, sizeof(key));
}

size_t
kf_decoy_pick(const kf_decoy_t *decoy, size_t draw, size_t count)
{
    uint64_t fraction = 0;

    for (size_t i = 0; i < 4; i++) {
        fraction = fraction << 8 | decoy->seed[4 * draw + i];
    }

    return (size_t) (fraction * count >> 32);
}

static void
fill_salt(const kf_decoy_t *decoy, kf_password_credential_t *out)
{
    _Static_assert(sizeof(out->salt) % SHA512_DIGEST_LENGTH == 0, "whole blocks");

    for (size_t at = 0; at < out->salt_len; at += SHA512_DIGEST_LENGTH) {
        uint8_t block[] = {(uint8_t) out->kind, (uint8_t) (at / SHA512_DIGEST_LENGTH)};

        HMAC(EVP_sha512(), decoy->seed, sizeof(decoy->seed), block, sizeof(block),
             out->salt + at, NULL);
    }
}

/* Kafka's tools make a salt by writing a number of 130 bits in base 36. */
static void
spell_as_kafka(kf_password_credential_t *out)
{
    uint8_t number[17];
    char    digits[26];
    size_t  first = sizeof(digits);

    memcpy(number, out->salt, sizeof(number));
    number[0] &= 3;

    for (size_t place = sizeof(digits); place-- > 0;) {
        unsigned rest = 0;

        for (size_t i = 0; i < sizeof(number); i++) {
            rest = rest << 8 | number[i];
            number[i] = (uint8_t) (rest / 36);
            rest %= 36;
        }

        digits[place] = BASE36[rest];
        first = rest != 0 ? place : first;
    }

    out->salt_len = sizeof(digits) - first;
    memcpy(out->salt, digits + first, out->salt_len);
}

/* A salt that is text gets a decoy in the same alphabet. */
static void
spell_like(kafka_text_t model, kf_password_credential_t *out)
{
    static const char *const alphabets[] = {TEXT_DIGITS "abcdef", BASE36,
                                            BASE36 TEXT_UPPER, TEXT_BASE64};

    if (model.len >= 23 && model.len <= 26 && text_span(model, BASE36) == model.len
        && text_span(model, alphabets[0]) < model.len) {
        spell_as_kafka(out);
        return;
    }

    for (size_t i = 0; i < sizeof(alphabets) / sizeof(alphabets[0]); i++) {
        if (text_span(model, alphabets[i]) == model.len) {
            for (size_t at = 0; at < out->salt_len; at++) {
                out->salt[at] =
                    (uint8_t) alphabets[i][out->salt[at] % strlen(alphabets[i])];
            }

            return;
        }
    }
}

void
kf_decoy_make(const kf_decoy_t *decoy, const kf_password_credential_t *model,
              kf_password_kind_t kind, kf_password_credential_t *out)
{
    *out = (kf_password_credential_t){
        .kind = kind,
        .iterations = model != NULL ? model->iterations : KF_PASSWORD_ITERATIONS,
        .salt_len = model != NULL ? model->salt_len : KF_PASSWORD_SALT_LEN,
    };

    fill_salt(decoy, out);

    if (model != NULL) {
        spell_like((kafka_text_t){(const char *) model->salt, model->salt_len}, out);
    }
}
