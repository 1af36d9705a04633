#include <stdlib.h>

#include "broker/catalog.h"
#include "metadata/sorted.h"

static int
by_user(const void *a, const void *b)
{
    return kf_str_compare(((const kf_described_user_t *) a)->user,
                          ((const kf_described_user_t *) b)->user);
}

static void
list_all(kf_credential_array_t credentials, kf_described_user_array_t *results)
{
    for (int32_t i = 0; i < credentials.count; i++) {
        kf_str_t user = credentials.items[i].user;

        if (i == 0 || kf_str_compare(credentials.items[i - 1].user, user) != 0) {
            KF_PUSH(*results)->user = user;
        }
    }
}

static void
list_named(kf_scram_user_array_t users, kf_described_user_array_t *results)
{
    kf_described_user_t *items = results->items;

    for (int32_t i = 0; i < users.count; i++) {
        items[i].user = users.items[i].name;
    }

    qsort(items, users.count, sizeof(*items), by_user);

    for (int32_t i = 0; i < users.count; i++) {
        if (i + 1 < users.count && by_user(&items[i], &items[i + 1]) == 0) {
            items[i + 1].error_code = KF_DUPLICATE_RESOURCE;
            items[i + 1].error_message =
                kf_str("the request names this user more than once");
        } else {
            *KF_PUSH(*results) = items[i];
        }
    }
}

/* The result's own infos are the next ones of `infos`. */
static void
describe(kf_credential_array_t credentials, kf_described_user_t *result,
         kf_credential_info_array_t *infos)
{
    int32_t i = kf_sorted_rank(KF_SORTED(credentials, kf_credential_order),
                               &(kf_credential_t){.user = result->user});

    result->credential_infos.items = infos->items + infos->count;
    result->error_message = kf_str("");

    for (; i < credentials.count
           && kf_str_compare(credentials.items[i].user, result->user) == 0;
         i++) {
        *KF_PUSH(*infos) = (kf_credential_info_t){credentials.items[i].mechanism,
                                                  credentials.items[i].iterations};
        result->credential_infos.count++;
    }

    if (result->credential_infos.count == 0) {
        result->error_code = KF_RESOURCE_NOT_FOUND;
        result->error_message = kf_str("the user has no stored credential");
    }
}

void
kf_describe_user_scram_credentials(kf_call_t *call,
                                   const kf_describe_user_scram_credentials_request_t *in,
                                   kf_describe_user_scram_credentials_response_t *out)
{
    kf_credential_array_t      credentials = call->image->catalog.credentials;
    kf_credential_info_array_t infos = {0};

    if (in->users.count > KF_MAX_CATALOG_EDITS) {
        out->error_code = KF_POLICY_VIOLATION;
        out->error_message = kf_str(KF_TOO_MANY_EDITS);
        kf_call_reply(call);
        return;
    }

    if (!KF_RESERVE(call, infos, kf_credential_info, credentials.count)
        || !KF_RESERVE(call, out->results, kf_described_user,
                       in->users.count ?: credentials.count)) {
        return;
    }

    if (in->users.count > 0) {
        list_named(in->users, &out->results);
    } else {
        list_all(credentials, &out->results);
    }

    KF_EACH (result, out->results) {
        if (result->error_code == KF_NONE) {
            describe(credentials, result, &infos);
        }
    }

    out->error_message = kf_str("");
    call->spent += out->results.count * sizeof(kf_credential_t);
    kf_call_reply(call);
}
