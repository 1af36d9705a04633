/* Changes to the ACLs, credentials and quotas.  Each is taken whole, or not at all. */

#include "controller/decide_private.h"
#include "metadata/sorted.h"

/* At least what one takes in the zone's image, besides its texts. */
#define ACL_BYTES        12
#define CREDENTIAL_BYTES 16
#define QUOTA_BYTES      32

typedef struct {
    const kf_catalog_t *catalog;
    kf_arena_t         *arena;
    kf_change_t        *change;
    int64_t             more_bytes;
    int32_t             more_items;
} editor_t;

#define SORT(array, order) ((array).count = kf_sorted_make(KF_SORTED(array, order)))

static bool
edit_acls(editor_t *e, const kf_command_t *command)
{
    kf_sorted_t  stored = KF_SORTED(e->catalog->acls, kf_acl_order);
    kf_change_t *change = e->change;

    if (!KF_ALLOT(e->arena, change->acls, command->acls.count)
        || !KF_ALLOT(e->arena, change->removed_acls, command->doomed_acls.count)) {
        return false;
    }

    KF_EACH (acl, command->acls) {
        if (kf_sorted_find(stored, acl) == NULL) {
            *KF_PUSH(change->acls) = *acl;
        }
    }

    KF_EACH (acl, command->doomed_acls) {
        if (kf_sorted_find(stored, acl) != NULL) {
            *KF_PUSH(change->removed_acls) = *acl;
        }
    }

    SORT(change->acls, kf_acl_order);
    SORT(change->removed_acls, kf_acl_order);

    KF_EACH (acl, change->acls) {
        e->more_items++;
        e->more_bytes +=
            (int64_t) (ACL_BYTES + acl->name.len + acl->principal.len + acl->host.len);
    }

    return true;
}

static void
count_credential(editor_t *e, const kf_credential_t *credential, int sign)
{
    if (credential != NULL) {
        e->more_items += sign;
        e->more_bytes +=
            sign
            * (int64_t) (credential->user.len + credential->salt.len
                         + credential->stored_key.len + credential->server_key.len);
    }
}

static bool
edit_credentials(editor_t *e, const kf_command_t *command)
{
    kf_sorted_t  stored = KF_SORTED(e->catalog->credentials, kf_credential_order);
    kf_change_t *change = e->change;

    if (!KF_ALLOT(e->arena, change->credentials, command->credentials.count)
        || !KF_ALLOT(e->arena, change->removed_credentials,
                     command->doomed_credentials.count)) {
        return false;
    }

    KF_EACH (credential, command->credentials) {
        const kf_credential_t *old = kf_sorted_find(stored, credential);

        *KF_PUSH(change->credentials) = *credential;
        count_credential(e, old, -1);
        count_credential(e, credential, 1);
        e->more_bytes += old ? credential->salt.len > old->salt.len : CREDENTIAL_BYTES;
    }

    KF_EACH (credential, command->doomed_credentials) {
        const kf_credential_t *old = kf_sorted_find(stored, credential);

        if (old != NULL) {
            *KF_PUSH(change->removed_credentials) = *credential;
            count_credential(e, old, -1);
        }
    }

    SORT(change->credentials, kf_credential_order);
    SORT(change->removed_credentials, kf_credential_order);

    return true;
}

/* True if the rate ends up other than it was. */
static bool
settle_rate(double *rate, double old)
{
    *rate = *rate == KF_RATE_KEPT ? old : *rate;

    return *rate != old;
}

static void
edit_quota(editor_t *e, kf_quota_t quota)
{
    static const kf_quota_t none;
    const kf_quota_t       *old =
        kf_sorted_find(KF_SORTED(e->catalog->quotas, kf_quota_order), &quota) ?: &none;
    bool differs = settle_rate(&quota.producer_byte_rate, old->producer_byte_rate);

    differs |= settle_rate(&quota.consumer_byte_rate, old->consumer_byte_rate);
    differs |= settle_rate(&quota.request_percentage, old->request_percentage);

    if (!differs) {
        return;
    }

    if (quota.producer_byte_rate == 0 && quota.consumer_byte_rate == 0
        && quota.request_percentage == 0) {
        *KF_PUSH(e->change->removed_quotas) = quota;
        e->more_items--;
        return;
    }

    *KF_PUSH(e->change->quotas) = quota;

    if (old == &none) {
        e->more_items++;
        e->more_bytes += (int64_t) (QUOTA_BYTES + quota.user.len + quota.client_id.len);
    }
}

static bool
edit_quotas(editor_t *e, const kf_command_t *command)
{
    kf_change_t *change = e->change;

    if (!KF_ALLOT(e->arena, change->quotas, command->quota_edits.count)
        || !KF_ALLOT(e->arena, change->removed_quotas, command->quota_edits.count)) {
        return false;
    }

    KF_EACH (edit, command->quota_edits) {
        edit_quota(e, *edit);
    }

    SORT(change->quotas, kf_quota_order);
    SORT(change->removed_quotas, kf_quota_order);

    return true;
}

/* What does not add to a full zone is let through, or nothing could be mended. */
static const char *
lack_of_room(const kf_situation_t *situation, const editor_t *e, int32_t count)
{
    if (count + e->more_items > KF_MAX_CATALOG_ITEMS) {
        return "a cluster stores at most 100,000 each of ACLs, credentials and quota "
               "entities; delete some";
    }

    return e->more_bytes > 0 && e->more_bytes > kf_spare_image_bytes(situation)
               ? KF_IMAGE_IS_FULL
               : NULL;
}

void
kf_decide_catalog(kf_ruling_t *ruling, const kf_command_t *command)
{
    kf_decision_t *decision = ruling->decision;
    editor_t e = {&ruling->image->catalog, ruling->arena, .change = &decision->change};
    int32_t  count;
    bool     edited;

    if (command->acls.count + command->doomed_acls.count > 0) {
        count = e.catalog->acls.count;
        edited = edit_acls(&e, command);

    } else if (command->quota_edits.count > 0) {
        count = e.catalog->quotas.count;
        edited = edit_quotas(&e, command);

    } else {
        count = e.catalog->credentials.count;
        edited = edit_credentials(&e, command);
    }

    const char *problem = lack_of_room(ruling->situation, &e, count);

    decision->outcome.error_code = problem ? KF_POLICY_VIOLATION : KF_NONE;
    decision->outcome.message = kf_str(problem);
    decision->changes = problem == NULL && kf_change_has_catalog(e.change);
    ruling->no_memory |= !edited;
}
