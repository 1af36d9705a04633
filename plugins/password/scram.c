/*
 * SCRAM, RFC 5802, as Kafka speaks it.  The client does the hashing; a round costs the
 * server a few HMACs, so it is answered at once.
 */

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <strings.h>

#include "login.h"
#include "text.h"

#define MAX_MESSAGE_LEN 4096
#define MAX_NONCE_LEN   512
#define NONCE_BYTES     16

#define MAX_CHALLENGE_SIZE                                                               \
    (32 + MAX_NONCE_LEN + 2 * NONCE_BYTES + KF_BASE64_SIZE(KF_PASSWORD_MAX_SALT_LEN))

static const char malformed[] = "the SCRAM message is malformed";

typedef struct {
    char         name[KF_PASSWORD_MAX_NAME_LEN + 1];
    kafka_text_t bare; /* the message without its GS2 header */
    kafka_text_t nonce;
} first_t;

typedef struct {
    kafka_text_t signed_part;
    uint8_t      proof[EVP_MAX_MD_SIZE];
    size_t       proof_len;
} final_t;

/* Between the rounds.  It holds no key: the second round looks the user up again. */
typedef struct {
    kf_login_state_t head;
    kafka_text_t     name;
    kafka_text_t     transcript; /* the first two messages, each with a comma after it */
    kafka_text_t     nonce;      /* the client's and then ours */
    size_t           client_nonce_len;
    char             bytes[];
} scram_t;

static const char *
unescape(kafka_text_t text, char out[KF_PASSWORD_MAX_NAME_LEN + 1])
{
    size_t len = 0;

    while (text.len > 0 && len < KF_PASSWORD_MAX_NAME_LEN) {
        if (text_skip(&text, "=2C")) {
            out[len++] = ',';
        } else if (text_skip(&text, "=3D")) {
            out[len++] = '=';
        } else if (text.data[0] != '=') {
            out[len++] = text.data[0];
            text = text_after(text, 1);
        } else {
            return "the user's name has a \"=\" that is not =2C or =3D";
        }
    }

    out[len] = '\0';
    return len > 0 && text.len == 0
               ? NULL
               : "the user's name is empty, or longer than 1000 bytes";
}

/* Like Kafka, we ignore those that we do not know. */
static const char *
check_extensions(kafka_text_t list)
{
    while (list.len > 0) {
        kafka_text_t value = text_cut(&list, ',');
        kafka_text_t key = text_cut(&value, '=');

        if (key.len == 0 || text_span(key, TEXT_UPPER TEXT_LOWER) != key.len
            || value.len == 0) {
            return malformed;
        }

        if (text_compare(key, text_of("m")) == 0) {
            return "mandatory extensions are not supported";
        }

        if (text_compare(key, text_of("tokenauth")) == 0 && value.len == 4
            && strncasecmp(value.data, "true", 4) == 0) {
            return "delegation tokens are not supported";
        }
    }

    return NULL;
}

static const char *
check_nonce(kafka_text_t nonce)
{
    for (size_t i = 0; i < nonce.len; i++) {
        if (nonce.data[i] < '!' || nonce.data[i] > '~') {
            return malformed;
        }
    }

    return nonce.len > 0 && nonce.len <= MAX_NONCE_LEN
               ? NULL
               : "the client's nonce is empty, or longer than 512 bytes";
}

static const char *
check_authzid(kafka_text_t field, const char *name)
{
    char authzid[KF_PASSWORD_MAX_NAME_LEN + 1];

    if (field.len == 0) {
        return NULL;
    }

    if (!text_skip(&field, "a=") || unescape(field, authzid) != NULL) {
        return malformed;
    }

    return strcmp(authzid, name) == 0
               ? NULL
               : "the authorization id differs from the user's name";
}

static const char *
check_message(kafka_text_t message)
{
    if (message.len > MAX_MESSAGE_LEN) {
        return "the SCRAM message is longer than 4096 bytes";
    }

    return message.len == 0 || text_has(message, '\0')
                   || message.data[message.len - 1] == ','
               ? malformed
               : NULL;
}

static const char *
parse_first(kafka_text_t message, first_t *out)
{
    const char *problem = check_message(message);

    if (problem != NULL) {
        return problem;
    }

    if (!text_skip(&message, "n,")) {
        return text_skip(&message, "y,") || text_skip(&message, "p=")
                   ? "channel binding is not supported"
                   : malformed;
    }

    kafka_text_t authzid = text_cut(&message, ',');

    out->bare = message;

    kafka_text_t name = text_cut(&message, ',');

    out->nonce = text_cut(&message, ',');

    if (!text_skip(&name, "n=") || !text_skip(&out->nonce, "r=")) {
        return malformed;
    }

    problem = unescape(name, out->name);
    problem = problem ? problem : check_nonce(out->nonce);
    problem = problem ? problem : check_extensions(message);
    return problem ? problem : check_authzid(authzid, out->name);
}

/* librdkafka before 2.6.1 puts its own nonce before the whole one. */
static bool
is_our_nonce(const scram_t *login, kafka_text_t nonce)
{
    size_t own = login->client_nonce_len;

    if (nonce.len == own + login->nonce.len
        && memcmp(nonce.data, login->nonce.data, own) == 0) {
        nonce = text_after(nonce, own);
    }

    return text_compare(nonce, login->nonce) == 0;
}

static const char *
parse_final(const scram_t *login, kafka_text_t message, final_t *out)
{
    const char *problem = check_message(message);

    if (problem != NULL) {
        return problem;
    }

    const char *comma = memrchr(message.data, ',', message.len);

    if (comma == NULL || comma == message.data || comma[-1] == ',') {
        return malformed;
    }

    out->signed_part = (kafka_text_t){message.data, (size_t) (comma - message.data)};

    kafka_text_t proof = text_after(message, out->signed_part.len);
    kafka_text_t rest = out->signed_part;
    kafka_text_t binding = text_cut(&rest, ',');
    kafka_text_t nonce = text_cut(&rest, ',');

    /* Kafka does not compare "c=" with the header, which here can say nothing new. */
    if (!text_skip(&binding, "c=") || text_span(binding, TEXT_BASE64 "=") != binding.len
        || !text_skip(&nonce, "r=") || !text_skip(&proof, ",p=")
        || !kf_password_decode(proof, out->proof, sizeof(out->proof), &out->proof_len)) {
        return malformed;
    }

    return is_our_nonce(login, nonce) ? check_extensions(rest)
                                      : "the nonce is not the one that the server sent";
}

static bool
write_challenge(const first_t *first, const kf_password_credential_t *credential,
                char out[MAX_CHALLENGE_SIZE])
{
    unsigned long long random[NONCE_BYTES / 8];
    char               salt[KF_BASE64_SIZE(KF_PASSWORD_MAX_SALT_LEN)];

    kf_password_encode(credential->salt, credential->salt_len, salt);

    return RAND_bytes((uint8_t *) random, sizeof(random)) == 1
           && snprintf(out, MAX_CHALLENGE_SIZE, "r=%.*s%016llx%016llx,s=%s,i=%d",
                       (int) first->nonce.len, first->nonce.data, random[0], random[1],
                       salt, credential->iterations)
                  > 0;
}

static scram_t *
remember(const first_t *first, const char *challenge)
{
    size_t   name_len = strlen(first->name);
    size_t   transcript_len = first->bare.len + strlen(challenge) + 2;
    size_t   size = sizeof(scram_t) + name_len + transcript_len + 1;
    scram_t *login = OPENSSL_zalloc(size);

    if (login == NULL) {
        return NULL;
    }

    (void) snprintf(login->bytes, size - sizeof(scram_t), "%s%.*s,%s,", first->name,
                    (int) first->bare.len, first->bare.data, challenge);

    login->head.size = size;
    login->name = (kafka_text_t){login->bytes, name_len};
    login->transcript = (kafka_text_t){login->bytes + name_len, transcript_len};
    login->nonce = text_after(login->transcript, first->bare.len + strlen(",r="));
    login->nonce.len = strcspn(login->nonce.data, ",");
    login->client_nonce_len = first->nonce.len;
    return login;
}

static void
first_round(const kf_accounts_t *accounts, kafka_exchange_t *exchange,
            kf_password_kind_t kind, kafka_text_t message)
{
    first_t        first = {0};
    kafka_answer_t answer = {.size = sizeof(answer)};
    char           challenge[MAX_CHALLENGE_SIZE];

    answer.reason = parse_first(message, &first);
    answer.name = text_of(first.name);

    if (answer.reason == NULL) {
        kf_account_t account;

        kf_account_for_scram(accounts, exchange->client->store, answer.name, kind,
                             &account);

        if (write_challenge(&first, &account.credentials[kind], challenge)) {
            exchange->state = remember(&first, challenge);
        }

        OPENSSL_cleanse(&account, sizeof(account));

        if (exchange->state != NULL) {
            answer.verdict = KAFKA_CONTINUE;
            answer.reply = text_of(challenge);
        } else {
            answer.verdict = KAFKA_FAIL;
            answer.reason = "out of memory or of random bytes";
        }
    }

    accounts->host->complete(exchange->ticket, &answer);
}

/* Gives whether the proof is right, and the server's own in base64. */
static bool
verify(const scram_t *login, const final_t *final,
       const kf_password_credential_t *credential, char *signature)
{
    uint8_t       text[2 * MAX_MESSAGE_LEN + MAX_CHALLENGE_SIZE + 2];
    size_t        text_len = login->transcript.len + final->signed_part.len;
    const EVP_MD *digest = kf_password_digest(credential->kind);
    size_t        len = (size_t) EVP_MD_size(digest);
    uint8_t       key[EVP_MAX_MD_SIZE] = {0};
    uint8_t       sum[EVP_MAX_MD_SIZE] = {0};

    memcpy(mempcpy(text, login->transcript.data, login->transcript.len),
           final->signed_part.data, final->signed_part.len);

    bool right =
        final->proof_len == len
        && HMAC(digest, credential->stored_key, (int) len, text, text_len, key, NULL);

    for (size_t i = 0; i < final->proof_len; i++) {
        key[i] ^= final->proof[i];
    }

    right = right && EVP_Digest(key, len, sum, NULL, digest, NULL)
            && CRYPTO_memcmp(sum, credential->stored_key, len) == 0
            && HMAC(digest, credential->server_key, (int) len, text, text_len, sum, NULL);

    if (right) {
        kf_password_encode(sum, len, signature);
    }

    OPENSSL_cleanse(key, sizeof(key));
    return right;
}

static void
final_round(const kf_accounts_t *accounts, kafka_exchange_t *exchange,
            kf_password_kind_t kind, kafka_text_t message)
{
    const scram_t *login = exchange->state;
    final_t        final = {0};
    kafka_answer_t answer = {.size = sizeof(answer), .name = login->name};
    char           reply[2 + KF_BASE64_SIZE(EVP_MAX_MD_SIZE)] = "v=";

    answer.reason = parse_final(login, message, &final);

    if (answer.reason == NULL) {
        kf_account_t account;

        kf_account_for_scram(accounts, exchange->client->store, login->name, kind,
                             &account);

        if (verify(login, &final, &account.credentials[kind], reply + 2)
            && !account.decoy) {
            answer.verdict = KAFKA_ALLOW;
            answer.reply = text_of(reply);
        } else {
            answer.reason = account.reason;
        }

        OPENSSL_cleanse(&account, sizeof(account));
    }

    accounts->host->complete(exchange->ticket, &answer);
}

void
kf_password_scram(const kf_accounts_t *accounts, kafka_exchange_t *exchange,
                  kf_password_kind_t kind, kafka_text_t message)
{
    if (exchange->state == NULL) {
        first_round(accounts, exchange, kind, message);
    } else {
        final_round(accounts, exchange, kind, message);
    }
}
