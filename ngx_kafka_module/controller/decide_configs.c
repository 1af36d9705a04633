/* What becomes of a topic's or a broker's settings after a client's edits. */

#include "controller/decide_private.h"
#include "metadata/sorted.h"

/* Bytes that one command may have compared in order to append and subtract. */
#define LIST_BUDGET ((size_t) 8 << 20)

typedef struct {
    const kf_situation_t *situation;
    kf_arena_t           *arena;
    kf_change_t          *change;
    int64_t               spare_bytes;
    size_t                list_work;
    bool                  no_memory;
} editor_t;

static kf_verdict_t
refuse(editor_t *e, kf_error_t error, const char *message)
{
    return (kf_verdict_t){error, .message = kf_arena_copy(e->arena, kf_str(message))};
}

static bool
has_item(kf_str_t list, kf_str_t wanted)
{
    kf_str_t item;

    while (list.len > 0 && kf_config_next_item(&list, &item)) {
        if (kf_str_compare(item, wanted) == 0) {
            return true;
        }
    }

    return false;
}

/* Adds those of `items` that are not in `except`.  Each ends with a comma. */
static size_t
copy_items(char *to, kf_str_t items, kf_str_t except)
{
    size_t   len = 0;
    kf_str_t item;

    while (items.len > 0 && kf_config_next_item(&items, &item)) {
        if (!has_item(except, item)) {
            memcpy(to + len, item.data, item.len);
            len += item.len;
            to[len++] = ',';
        }
    }

    return len;
}

static kf_verdict_t
edit_list(editor_t *e, kf_config_scope_t scope, const kf_config_edit_t *edit,
          kf_str_t *value)
{
    kf_str_t fallback = kf_config_list_default(scope, edit->name);
    kf_str_t old = value->data ? *value : fallback;
    bool     append = edit->config_operation == KF_EDIT_APPEND;

    if (fallback.data == NULL) {
        return refuse(e, KF_INVALID_CONFIG,
                      "only a list can be appended to or subtracted from");
    }

    /* An item has a byte or two at least. */
    e->list_work += (old.len + 1) * (edit->value.len + 1) / 2;

    if (e->list_work > LIST_BUDGET) {
        return refuse(e, KF_POLICY_VIOLATION,
                      "the request's lists are too long to merge; set them whole");
    }

    char *text = kf_arena_reserve(e->arena, old.len + edit->value.len + 2);

    if (text == NULL) {
        e->no_memory = true;
        return refuse(e, KF_UNKNOWN_SERVER_ERROR, "out of memory");
    }

    size_t len = copy_items(text, old, append ? KF_NULL_STR : edit->value);

    len += append ? copy_items(text + len, edit->value, old) : 0;
    *value = (kf_str_t){text, len > 0 ? len - 1 : 0};

    return (kf_verdict_t){0};
}

/* `pairs` has room for one more.  A value that is deleted stays, as null. */
static kf_verdict_t
apply_edit(editor_t *e, kf_config_scope_t scope, const kf_config_edit_t *edit,
           kf_config_pair_array_t *pairs, int32_t old_count)
{
    kf_config_pair_t *pair = NULL;

    for (int32_t i = 0; i < old_count; i++) {
        if (kf_str_compare(pairs->items[i].name, edit->name) == 0) {
            pair = &pairs->items[i];
        }
    }

    pair = pair ? pair : KF_PUSH(*pairs);
    pair->name = edit->name;

    switch (edit->config_operation) {
    case KF_EDIT_SET:
        pair->value = edit->value;
        return (kf_verdict_t){0};
    case KF_EDIT_DELETE:
        pair->value = KF_NULL_STR;
        return (kf_verdict_t){0};
    case KF_EDIT_APPEND:
    case KF_EDIT_SUBTRACT:
        return edit_list(e, scope, edit, &pair->value);
    default:
        return refuse(e, KF_INVALID_REQUEST,
                      "an operation is none of set, delete, append and subtract");
    }
}

/* A topic may have been created with a name twice; this leaves the value that counts. */
static void
copy_pairs(kf_config_pair_array_t *pairs, kf_config_pair_array_t old)
{
    KF_EACH (pair, old) {
        int32_t i = 0;

        while (i < pairs->count
               && kf_str_compare(pairs->items[i].name, pair->name) != 0) {
            i++;
        }

        pairs->items[i] = *pair;
        pairs->count = MAX(pairs->count, i + 1);
    }
}

static kf_verdict_t
apply_edits(editor_t *e, const kf_alteration_t *alteration, kf_config_pair_array_t old,
            kf_config_pair_array_t *pairs)
{
    *pairs = (kf_config_pair_array_t){
        .items = kf_arena_alloc(e->arena, (size_t) old.count + alteration->edits.count,
                                sizeof(*old.items))};

    if (pairs->items == NULL) {
        e->no_memory = true;
        return refuse(e, KF_UNKNOWN_SERVER_ERROR, "out of memory");
    }

    if (!alteration->replaces) {
        copy_pairs(pairs, old);
    }

    int32_t old_count = pairs->count;

    KF_EACH (edit, alteration->edits) {
        kf_verdict_t verdict = apply_edit(e, alteration->scope, edit, pairs, old_count);

        if (verdict.error_code != KF_NONE) {
            return verdict;
        }
    }

    kf_config_pair_array_t all = *pairs;

    pairs->count = 0;

    KF_EACH (pair, all) {
        if (pair->value.data != NULL) {
            *KF_PUSH(*pairs) = *pair;
        }
    }

    return (kf_verdict_t){0};
}

static kf_verdict_t
check(editor_t *e, const kf_alteration_t *alteration, kf_config_pair_array_t pairs)
{
    const kf_broker_config_t *config = e->situation->config;
    bool                      of_topic = alteration->scope == KF_SCOPE_TOPIC;
    char                      text[KF_CONFIG_MESSAGE_SIZE];

    if (alteration->scope == KF_SCOPE_NODE
        && kf_settings_find(KF_SETTINGS(pairs), "min.insync.replicas").data != NULL) {
        return refuse(e, KF_INVALID_CONFIG,
                      "\"min.insync.replicas\" is set for the cluster or a topic, not "
                      "for one broker");
    }

    kf_config_result_t result =
        of_topic ? kf_topic_config_check(config, KF_OVERRIDES(pairs), text)
                 : kf_broker_config_check_layer(e->situation->configured,
                                                alteration->scope == KF_SCOPE_NODE
                                                    ? config->of_cluster
                                                    : (kf_settings_t){0},
                                                KF_SETTINGS(pairs), text);

    if (result == KF_CONFIG_REFUSED) {
        return refuse(e, of_topic ? KF_INVALID_CONFIG : KF_INVALID_REQUEST, text);
    }

    return result == KF_CONFIG_NO_EFFECT ? refuse(e, KF_NONE, text) : (kf_verdict_t){0};
}

static bool
are_equal(kf_config_pair_array_t a, kf_config_pair_array_t b)
{
    for (int32_t i = 0; a.count == b.count && i < a.count; i++) {
        if (kf_str_compare(a.items[i].name, b.items[i].name) != 0
            || kf_str_compare(a.items[i].value, b.items[i].value) != 0) {
            return false;
        }
    }

    return a.count == b.count;
}

static kf_verdict_t
alter(editor_t *e, const kf_alteration_t *alteration)
{
    const kf_image_t *image = e->situation->image;
    bool              of_topic = alteration->scope == KF_SCOPE_TOPIC;
    int32_t           node_id =
        alteration->scope == KF_SCOPE_NODE ? alteration->node_id : KF_ALL_NODES;
    const kf_topic_t      *topic = kf_image_topic_by_id(image, alteration->topic_id);
    kf_config_pair_array_t old = {0}, pairs;

    if (!of_topic || topic != NULL) {
        old = of_topic ? topic->record->configs : kf_image_node_settings(image, node_id);
    }

    kf_verdict_t verdict = apply_edits(e, alteration, old, &pairs);

    verdict = verdict.error_code ? verdict : check(e, alteration, pairs);

    if (verdict.error_code != KF_NONE) {
        return verdict;
    }

    if (of_topic && topic == NULL) {
        return refuse(e, KF_UNKNOWN_TOPIC_OR_PARTITION, "there is no such topic");
    }

    if (are_equal(pairs, old)) {
        return (kf_verdict_t){0};
    }

    size_t  had = kf_settings_bytes(old), has = kf_settings_bytes(pairs);
    int64_t more = (int64_t) (MAX(has, had) - had);

    if (more > 0 && more > e->spare_bytes) {
        return refuse(e, KF_POLICY_VIOLATION, KF_IMAGE_IS_FULL);
    }

    e->spare_bytes -= more;

    if (of_topic) {
        *KF_PUSH(e->change->topic_settings) =
            (kf_topic_settings_t){alteration->topic_id, pairs};
    } else {
        *KF_PUSH(e->change->node_settings) = (kf_node_settings_t){node_id, pairs};
    }

    return verdict;
}

static int
by_topic_id(const void *a, const void *b)
{
    return kf_uuid_compare(((const kf_topic_settings_t *) a)->topic_id,
                           ((const kf_topic_settings_t *) b)->topic_id);
}

static kf_settings_t
layer_after(const kf_ruling_t *ruling, int32_t node_id)
{
    KF_EACH (settings, ruling->decision->change.node_settings) {
        if (settings->node_id == node_id) {
            return KF_SETTINGS(settings->configs);
        }
    }

    return KF_SETTINGS(kf_image_node_settings(ruling->image, node_id));
}

/* A partition's min_isr changes with the setting, and an election may have been allowed.
 */
static void
settle_partitions(kf_ruling_t *ruling)
{
    kf_change_t       *change = &ruling->decision->change;
    kf_broker_config_t broker = *ruling->situation->configured;
    kf_topic_config_t  config;

    kf_broker_config_overlay(&broker, layer_after(ruling, KF_ALL_NODES),
                             layer_after(ruling, broker.node_id));
    change->topic_settings.count =
        kf_sorted_make(KF_SORTED(change->topic_settings, by_topic_id));

    KF_EACH (topic, ruling->image->topics) {
        const kf_topic_settings_t *altered =
            kf_sorted_find(KF_SORTED(change->topic_settings, by_topic_id),
                           &(kf_topic_settings_t){.topic_id = topic->record->id});
        kf_config_pair_array_t pairs =
            altered ? altered->configs : topic->record->configs;

        if (altered != NULL || change->node_settings.count > 0) {
            kf_topic_config_resolve(&broker, KF_OVERRIDES(pairs), &config);
            kf_settle_topic(ruling, &(kf_topic_t){topic->record, &config}, false);
        }
    }
}

void
kf_decide_alterations(kf_ruling_t *ruling, kf_alteration_array_t alterations)
{
    kf_decision_t *decision = ruling->decision;
    kf_change_t   *change = &decision->change;
    editor_t       e = {ruling->situation, ruling->arena, change,
                        .spare_bytes = kf_spare_image_bytes(ruling->situation)};

    if (!KF_RULING_RESERVE(ruling, decision->outcome.verdicts, alterations.count)
        || !KF_RULING_RESERVE(ruling, change->topic_settings, alterations.count)
        || !KF_RULING_RESERVE(ruling, change->node_settings, alterations.count)) {
        return;
    }

    KF_EACH (alteration, alterations) {
        *KF_PUSH(decision->outcome.verdicts) = alter(&e, alteration);
    }

    ruling->no_memory |= e.no_memory;
    decision->changes = change->topic_settings.count + change->node_settings.count > 0;

    /* The settings fill the same entry. */
    KF_EACH (settings, change->topic_settings) {
        ruling->entry_bytes += sizeof(*settings) + kf_settings_bytes(settings->configs);
    }

    if (decision->changes) {
        settle_partitions(ruling);
    }
}
