#include "account.h"

#include <openssl/crypto.h>
#include <stdlib.h>

#include "decoy.h"
#include "text.h"

static bool
is_scram(kf_password_kind_t kind)
{
    return kind == KF_PASSWORD_SCRAM_256 || kind == KF_PASSWORD_SCRAM_512;
}

bool
kf_accounts_index(kf_accounts_t *accounts)
{
    const kf_users_t *users = &accounts->users;
    size_t            first_line = SIZE_MAX;

    accounts->scram = calloc(users->count + 1, sizeof(size_t));
    accounts->secret = text_of("");

    if (accounts->scram == NULL) {
        return false;
    }

    for (size_t i = 0; i < users->count; i++) {
        const kf_user_entry_t *entry = &users->entries[i];

        if (!is_scram(entry->credential.kind)) {
            continue;
        }

        accounts->scram[accounts->scram_count++] = i;

        /* New users go at the end of a file, so its first key changes least. */
        if (entry->line < first_line) {
            first_line = entry->line;
            accounts->secret = (kafka_text_t){(const char *) entry->credential.server_key,
                                              sizeof(entry->credential.server_key)};
        }
    }

    return true;
}

void
kf_accounts_free(kf_accounts_t *accounts)
{
    kf_users_free(&accounts->users);
    free(accounts->scram);
}

/* The file's credentials, or the store's.  Both are in the order of names. */
typedef struct {
    const kf_accounts_t *accounts;
    const kafka_store_t *store;
    bool                 stored;
    size_t               count;
} source_t;

static source_t
file_source(const kf_accounts_t *accounts)
{
    return (source_t){accounts, NULL, false, accounts->users.count};
}

static source_t
store_source(const kf_accounts_t *accounts, const kafka_store_t *store)
{
    return (source_t){accounts, store, true, accounts->host->credential_count(store)};
}

static kafka_credential_t
stored_at(const source_t *source, size_t index)
{
    kafka_credential_t stored = {.size = sizeof(stored)};

    source->accounts->host->credential(source->store, index, &stored);
    return stored;
}

static kafka_text_t
name_at(const source_t *source, size_t index)
{
    return source->stored ? stored_at(source, index).user
                          : source->accounts->users.entries[index].name;
}

static void
add_stored(const kafka_credential_t *stored, kf_account_t *out)
{
    kf_password_kind_t kind = (kf_password_kind_t) stored->mechanism;
    size_t             key_len = (size_t) EVP_MD_size(kf_password_digest(kind));

    if (!is_scram(kind) || stored->salt.len > KF_PASSWORD_MAX_SALT_LEN
        || stored->stored_key.len != key_len || stored->server_key.len != key_len) {
        return;
    }

    kf_password_credential_t *credential = &out->credentials[kind];

    out->has[kind] = true;
    credential->kind = kind;
    credential->iterations = stored->iterations;
    credential->salt_len = stored->salt.len;

    if (stored->salt.len > 0) {
        memcpy(credential->salt, stored->salt.data, stored->salt.len);
    }

    memcpy(credential->stored_key, stored->stored_key.data, key_len);
    memcpy(credential->server_key, stored->server_key.data, key_len);
}

/* Gives whether the source knows the name. */
static bool
collect(const source_t *source, kafka_text_t name, kf_account_t *out)
{
    size_t first = 0;

    memset(out, 0, sizeof(*out));

    for (size_t end = source->count; first < end;) {
        size_t middle = first + (end - first) / 2;

        if (text_compare(name_at(source, middle), name) < 0) {
            first = middle + 1;
        } else {
            end = middle;
        }
    }

    size_t i = first;

    for (; i < source->count && text_compare(name_at(source, i), name) == 0; i++) {
        if (source->stored) {
            kafka_credential_t stored = stored_at(source, i);

            add_stored(&stored, out);
        } else {
            const kf_user_entry_t *entry = &source->accounts->users.entries[i];

            out->has[entry->credential.kind] = true;
            out->credentials[entry->credential.kind] = entry->credential;
        }
    }

    return i > first;
}

static bool
has_scram(const kf_account_t *account)
{
    return account->has[KF_PASSWORD_SCRAM_256] || account->has[KF_PASSWORD_SCRAM_512];
}

static bool
has_password(const kf_account_t *account)
{
    return has_scram(account) || account->has[KF_PASSWORD_HTPASSWD];
}

static void
find(const source_t *file, const source_t *store, kafka_text_t name, kf_account_t *out)
{
    kf_account_t stored;
    bool         in_store = collect(store, name, &stored);
    bool         in_file = collect(file, name, out);

    if (!in_file) {
        *out = stored;
    }

    OPENSSL_cleanse(&stored, sizeof(stored));
    out->decoy = out->has[KF_PASSWORD_LOCKED] || !has_password(out);

    if (out->has[KF_PASSWORD_LOCKED]) {
        out->reason = "the user is locked";
    } else if (out->decoy) {
        out->reason =
            in_store ? "the stored salt is longer than 256 bytes" : "unknown user";
    } else if (in_file && in_store) {
        out->reason =
            "wrong password; the users file hides this user's stored credentials";
    } else {
        out->reason = "wrong password";
    }
}

static void
seed_decoy(const source_t *store, kafka_text_t name, kf_decoy_t *decoy)
{
    kafka_text_t secret = store->accounts->host->secret(store->store);

    kf_decoy_seed(decoy, secret.len > 0 ? secret : store->accounts->secret, name);
}

/* The real user whom a decoy imitates, from among all or from among SCRAM's. */
static void
pick_model(const source_t *file, const source_t *store, const kf_decoy_t *decoy,
           bool scram, kf_account_t *out)
{
    size_t in_file = scram ? file->accounts->scram_count : file->count;
    size_t index = kf_decoy_pick(decoy, scram ? 1 : 0, in_file + store->count);

    if (index < in_file) {
        collect(file, name_at(file, scram ? file->accounts->scram[index] : index), out);
    } else if (store->count > 0) {
        collect(store, name_at(store, index - in_file), out);
    } else {
        memset(out, 0, sizeof(*out));
    }
}

/* Real users pay for a decoy too, so that the time taken does not tell them apart. */

void
kf_account_for_plain(const kf_accounts_t *accounts, const kafka_store_t *store,
                     kafka_text_t name, kf_account_t *out)
{
    source_t     file = file_source(accounts);
    source_t     stored = store_source(accounts, store);
    kf_account_t model;
    kf_decoy_t   decoy;

    find(&file, &stored, name, out);
    seed_decoy(&stored, name, &decoy);
    pick_model(&file, &stored, &decoy, false, &model);

    if (!has_password(&model)) {
        model.has[KF_PASSWORD_SCRAM_512] = true;
        kf_decoy_make(&decoy, NULL, KF_PASSWORD_SCRAM_512,
                      &model.credentials[KF_PASSWORD_SCRAM_512]);
    }

    if (out->decoy) {
        memcpy(out->credentials, model.credentials, sizeof(out->credentials));
        memcpy(out->has, model.has, sizeof(out->has));
    }

    OPENSSL_cleanse(&model, sizeof(model));
}

void
kf_account_for_scram(const kf_accounts_t *accounts, const kafka_store_t *store,
                     kafka_text_t name, kf_password_kind_t kind, kf_account_t *out)
{
    source_t     file = file_source(accounts);
    source_t     stored = store_source(accounts, store);
    kf_account_t picked[2];
    kf_decoy_t   decoy;

    find(&file, &stored, name, out);
    seed_decoy(&stored, name, &decoy);
    pick_model(&file, &stored, &decoy, false, &picked[0]);
    pick_model(&file, &stored, &decoy, true, &picked[1]);

    /* In every mechanism a name looks like one user: itself, or PLAIN's model. */
    const kf_account_t *first = out->decoy ? &picked[0] : out;
    const kf_account_t *model = has_scram(first) ? first : &picked[1];

    kf_password_kind_t other =
        kind == KF_PASSWORD_SCRAM_256 ? KF_PASSWORD_SCRAM_512 : KF_PASSWORD_SCRAM_256;
    kf_password_kind_t       shape = model->has[kind] ? kind : other;
    kf_password_credential_t made;

    kf_decoy_make(&decoy, model->has[shape] ? &model->credentials[shape] : NULL, kind,
                  &made);
    OPENSSL_cleanse(picked, sizeof(picked));

    if (!out->decoy && !out->has[kind]) {
        out->decoy = true;
        out->reason = "the user has no credential for this mechanism";
    }

    if (out->decoy) {
        out->has[kind] = true;
        out->credentials[kind] = made;
    }
}
