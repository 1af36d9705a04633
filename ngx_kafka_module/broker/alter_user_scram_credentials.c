/* A salted password is as good as the password, so it never leaves this request. */

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "base/map.h"
#include "broker/catalog.h"
#include "broker/catch_up.h"
#include "kafka_plugin.h"
#include "metadata/sorted.h"

#define MIN_ITERATIONS 4096 /* both as in Kafka */
#define MAX_ITERATIONS 16384
#define MAX_SALT_LEN   256 /* the most with which the password plugin logs a user in */

typedef struct {
    kf_entry_t                  entry;
    int8_t                      mechanism;
    const kf_scram_upsertion_t *upsertion; /* NULL for a deletion */
    kf_verdict_t                verdict;
} user_t;

typedef struct {
    kf_map_t     users;
    user_t      *next; /* the first that has no result */
    kf_command_t command;
} state_t;

static void
answer(kf_call_t *call)
{
    kf_alter_user_scram_credentials_response_t *out = call->req->out;
    const kf_outcome_t                         *outcome = kf_call_outcome(call);

    if (outcome != NULL) {
        KF_REFUSE_REST(out->results, outcome->error_code, outcome->message);
        kf_call_reply(call);
    }
}

static kf_verdict_t
check_upsertion(const kf_scram_upsertion_t *upsertion)
{
    if (upsertion->iterations < MIN_ITERATIONS
        || upsertion->iterations > MAX_ITERATIONS) {
        return kf_refusal(KF_UNACCEPTABLE_CREDENTIAL,
                          "the iterations must be from 4096 to 16384");
    }

    if (!kf_is_catalog_text(upsertion->name)
        || MAX(upsertion->salt.len, upsertion->salted_password.len) > MAX_SALT_LEN) {
        return kf_refusal(KF_UNACCEPTABLE_CREDENTIAL,
                          "a name must be UTF-8 of 1024 bytes at most, and a salt or "
                          "salted password may have 256");
    }

    return upsertion->salted_password.len == 0
               ? kf_refusal(KF_UNKNOWN_SERVER_ERROR, "the salted password is empty")
               : (kf_verdict_t){0};
}

/* A deletion is judged here, since the controller may be asked for it twice. */
static kf_verdict_t
check(const kf_catalog_t *catalog, const user_t *user)
{
    kf_credential_t key = {user->entry.key, .mechanism = user->mechanism};

    if (key.user.len == 0) {
        return kf_refusal(KF_UNACCEPTABLE_CREDENTIAL, "the user's name is empty");
    }

    if (key.mechanism != KAFKA_SCRAM_SHA_256 && key.mechanism != KAFKA_SCRAM_SHA_512) {
        return kf_refusal(KF_UNSUPPORTED_SASL_MECHANISM,
                          "the mechanism is neither SCRAM-SHA-256 nor SCRAM-SHA-512");
    }

    if (user->upsertion != NULL) {
        return check_upsertion(user->upsertion);
    }

    return kf_sorted_find(KF_SORTED(catalog->credentials, kf_credential_order), &key)
               ? (kf_verdict_t){0}
               : kf_refusal(KF_RESOURCE_NOT_FOUND,
                            "the user has no stored credential of that mechanism");
}

/* A user's first error stands. */
static void
add_user(kf_call_t *call, user_t *user)
{
    state_t *state = call->state;
    user_t  *earlier = kf_map_find(&state->users, user->entry.key);

    if (earlier == NULL) {
        user->verdict = check(&call->image->catalog, user);
        kf_map_add(&state->users, &user->entry);

    } else if (earlier->verdict.error_code == KF_NONE) {
        earlier->verdict = kf_refusal(
            KF_DUPLICATE_RESOURCE,
            "a request may alter one credential of a user; send one for each mechanism");
    }
}

static bool
sign(const EVP_MD *hash, kf_str_t key, const char *text, uint8_t *out)
{
    return HMAC(hash, key.data, (int) key.len, (const uint8_t *) text, strlen(text), out,
                NULL)
           != NULL;
}

/* StoredKey and ServerKey, by RFC 5802.  False ends the call. */
static bool
derive(kf_call_t *call, const kf_scram_upsertion_t *in, kf_credential_t *out)
{
    const EVP_MD *hash =
        in->mechanism == KAFKA_SCRAM_SHA_256 ? EVP_sha256() : EVP_sha512();
    size_t  len = (size_t) EVP_MD_size(hash);
    uint8_t client_key[EVP_MAX_MD_SIZE], *keys = kf_call_alloc(call, 2, len);

    if (keys == NULL) {
        return false;
    }

    bool derived = sign(hash, in->salted_password, "Client Key", client_key)
                   && EVP_Digest(client_key, len, keys, NULL, hash, NULL) == 1
                   && sign(hash, in->salted_password, "Server Key", keys + len);

    OPENSSL_cleanse(client_key, sizeof(client_key));

    if (!derived) {
        kf_call_fail(call, "OpenSSL could not compute a credential's keys");
        return false;
    }

    *out = (kf_credential_t){in->name,
                             in->mechanism,
                             in->iterations,
                             in->salt,
                             .stored_key = {(const char *) keys, len},
                             .server_key = {(const char *) keys + len, len}};

    return true;
}

static void
build_command(kf_call_t *call)
{
    kf_alter_user_scram_credentials_response_t *out = call->req->out;
    state_t                                    *state = call->state;
    kf_command_t                               *command = &state->command;

    for (user_t *user; (user = state->next) != NULL; state->next = kf_map_next(user)) {
        if (kf_call_yield(call, KF_MAX_CATALOG_TEXT)) {
            return;
        }

        *KF_PUSH(out->results) = (kf_altered_user_t){
            user->entry.key, user->verdict.error_code, user->verdict.message};

        if (user->verdict.error_code != KF_NONE) {
            continue;
        }

        if (user->upsertion == NULL) {
            *KF_PUSH(command->doomed_credentials) =
                (kf_credential_t){user->entry.key, .mechanism = user->mechanism};

        } else if (!derive(call, user->upsertion, KF_PUSH(command->credentials))) {
            return;
        }
    }

    kf_call_command(call, command, KF_CATALOG_TIMEOUT_MS, answer);
}

static void
refuse_too_many(kf_call_t *call, const kf_alter_user_scram_credentials_request_t *in,
                kf_altered_user_array_t *results)
{
    KF_EACH (deletion, in->deletions) {
        KF_PUSH(*results)->user = deletion->name;
    }

    KF_EACH (upsertion, in->upsertions) {
        KF_PUSH(*results)->user = upsertion->name;
    }

    KF_REFUSE_REST(*results, KF_POLICY_VIOLATION, kf_str(KF_TOO_MANY_EDITS));
    kf_call_reply(call);
}

void
kf_alter_user_scram_credentials(kf_call_t                                       *call,
                                const kf_alter_user_scram_credentials_request_t *in,
                                kf_alter_user_scram_credentials_response_t      *out)
{
    if (!kf_call_catch_up(call)) {
        return;
    }

    int32_t  count = in->deletions.count + in->upsertions.count;
    state_t *state = call->state = kf_call_alloc(call, 1, sizeof(*state));
    user_t  *user;

    if (state == NULL || !KF_RESERVE(call, out->results, kf_altered_user, count)) {
        return;
    }

    if (count > KF_MAX_CATALOG_EDITS) {
        refuse_too_many(call, in, &out->results);
        return;
    }

    if ((user = kf_call_alloc(call, count, sizeof(*user))) == NULL
        || !KF_RESERVE(call, state->command.credentials, kf_credential, count)
        || !KF_RESERVE(call, state->command.doomed_credentials, kf_credential, count)) {
        return;
    }

    KF_EACH (deletion, in->deletions) {
        *user = (user_t){.entry.key = deletion->name, .mechanism = deletion->mechanism};
        add_user(call, user++);
    }

    KF_EACH (each, in->upsertions) {
        *user = (user_t){
            .entry.key = each->name, .mechanism = each->mechanism, .upsertion = each};
        add_user(call, user++);
    }

    state->next = kf_map_first(&state->users);
    call->step = build_command;
    build_command(call);
}
