/* Changes scripts so that most of their messages still decode. */

#include "script.h"

#define MAX_SITES 512
#define GROWTH    32
#define MAX_ITEMS 40

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t len, size_t max_len);

typedef struct {
    size_t count;
    site_t items[MAX_SITES];
} sites_t;

static kf_str_t
mutate_bytes(kf_str_t text)
{
    char *bytes = fuzz_alloc(text.len + GROWTH, 1);

    memcpy(bytes, text.len ? text.data : "", text.len);
    return (kf_str_t){bytes,
                      LLVMFuzzerMutate((uint8_t *) bytes, text.len, text.len + GROWTH)};
}

/* Around the lengths at which names and other texts are cut or refused. */
static kf_str_t
long_text(void)
{
    static const size_t lens[] = {127, 249, 255, 512, 1024, 4096};
    size_t              len = lens[sample_choose(KF_COUNT(lens))] + sample_choose(2);

    return (kf_str_t){memset(fuzz_alloc(len, 1), sample_choose(4) ? 'a' : 0xc3, len),
                      len};
}

static void
mutate_array(site_t site)
{
    size_t     size = site.field->size;
    kf_array_t array = kf_array_at(site.value);

    char  *items = fuzz_alloc(array.count + MAX_ITEMS, size);
    size_t count = array.count, chosen = sample_choose(count);

    if (count > 0) {
        memcpy(items, array.items, count * size);
    }

    switch (count > 0 ? sample_choose(5) : 0) {
    case 0:
    case 1:
        sample_site((site_t){site.parent, site.field, items + count++ * size, false});
        break;
    case 2:
        memmove(items + chosen * size, items + --count * size, size);
        break;
    default:
        for (uint32_t n = sample_choose(8) ? 1 : sample_choose(MAX_ITEMS); n > 0; n--) {
            site_t copy = {site.parent, site.field, items + count++ * size, false};

            memcpy(copy.value, items + chosen * size, size);

            if (n > 1 && site_is_integer(copy)) {
                site_set_integer(copy, n);
            }
        }
    }

    array = (kf_array_t){.items = items, .count = (int32_t) count};
    memcpy(site.value, &array, sizeof(array));
}

static void
mutate_records(kf_payload_t *records)
{
    kf_str_t bytes = {(char *) records->data, records->len};

    bytes = sample_choose(4) ? mutate_bytes(bytes) : KF_JOIN(&fuzz_arena, bytes, bytes);
    *records = (kf_payload_t){.data = (uint8_t *) bytes.data, .len = bytes.len};
}

static void
mutate_site(site_t site)
{
    kf_kind_t kind = sample_choose(2) ? site.field->kind : KF_KIND_struct;

    if (site.is_array && sample_choose(4)) {
        mutate_array(site);

    } else if (site.is_array || kind == KF_KIND_struct) {
        sample_site(site);

    } else if (kind == KF_KIND_boolean) {
        *(bool *) site.value = !*(bool *) site.value;

    } else if (kind == KF_KIND_string || kind == KF_KIND_bytes) {
        *(kf_str_t *) site.value = sample_choose(8)
                                       ? mutate_bytes(*(kf_str_t *) site.value)
                                   : sample_choose(2) ? long_text()
                                                      : KF_NULL_STR;

    } else if (kind == KF_KIND_records) {
        mutate_records(site.value);

    } else if (site_is_integer(site) && sample_choose(4)) {
        uint64_t near = (uint64_t) site_integer(site) + sample_choose(5) - 2;

        site_set_integer(site, sample_choose(2) ? sample_extreme() : (int64_t) near);

    } else {
        LLVMFuzzerMutate(site.value, site.field->size, site.field->size);
    }
}

static void
gather(void *data, site_t site)
{
    sites_t *sites = data;

    if (sites->count < MAX_SITES) {
        *KF_PUSH(*sites) = site;
    }
}

static bool
is_message(const step_t *step)
{
    return step->kind == STEP_REQUEST || step->kind == STEP_ANSWER;
}

static void
choose_version(step_t *step)
{
    const kf_api_t *api = step->api;

    step->version = (int16_t) (api->max_version + (sample_choose(64) == 0)
                               - sample_choose(api->max_version - api->min_version + 1));
}

static void
mutate_message(step_t *step)
{
    sites_t sites = {0};

    if (step->value == NULL && is_message(step)) {
        step->value = step_decode(step);
    }

    if (step->value == NULL) {
        step->body = mutate_bytes(step->body);
        step->detail = (uint16_t) sample_choose(UINT16_MAX);
        return;
    }

    sites_visit(step_schema(step), step->version, step->value, gather, &sites);

    if (sites.count == 0 || sample_choose(8) == 0) {
        choose_version(step);
    } else {
        mutate_site(sites.items[sample_choose(sites.count)]);
    }
}

static int16_t
choose_key(const int16_t *keys, size_t count)
{
    const kf_api_t *api;

    if (keys != NULL) {
        return keys[sample_choose(count)];
    }

    do {
        api = &kf_apis.items[sample_choose(kf_apis.count)];
    } while (api->relayed && !fuzz_grammar.has_relayed);

    return api->key;
}

static void
add_step(script_t *script)
{
    const grammar_t *g = &fuzz_grammar;
    const step_t    *other = &script->items[sample_choose(script->count)];
    bool             related = script->count > 0 && sample_choose(3) == 0;
    uint8_t          client = sample_choose(2) && script->count > 0
                                  ? other->client
                                  : (uint8_t) sample_choose(MAX_CLIENTS);
    uint64_t         luck = sample_luck;

    if (sample_choose(5) == 0) {
        script_add(script, STEP_BYTES + sample_choose(STEP_KINDS - STEP_BYTES), client,
                   (uint16_t) sample_choose(WAIT_WEEK + 1));
        return;
    }

    bool    answers = g->has_answers && sample_choose(3) == 0;
    int16_t key = (int16_t) (related || (answers && !g->answer_keys && script->count > 0)
                                 ? other->api->key
                             : answers ? choose_key(g->answer_keys, g->answer_key_count)
                                       : choose_key(g->keys, g->key_count));

    sample_luck = sample_choose(2) ? sample_luck : 0;
    (void) (answers ? script_answer(script, key) : script_request(script, client, key));
    sample_luck = sample_luck ?: luck + 1;

    if (sample_choose(2)) {
        choose_version(script_last(script));
    }
}

static void
move_step(script_t *script, size_t from, size_t to)
{
    step_t step = script->items[from];

    memmove(script->items + from, script->items + from + 1,
            (script->count - from - 1) * sizeof(step));
    memmove(script->items + to + 1, script->items + to,
            (script->count - to - 1) * sizeof(step));
    script->items[to] = step;
}

static void
mutate(script_t *script)
{
    size_t   chosen = sample_choose(script->count);
    step_t  *step = &script->items[chosen];
    uint32_t way = script->count > 0 ? sample_choose(24) : 0;

    if (way < 6 && script->count < MAX_STEPS) {
        if (way < 5) {
            add_step(script);
        } else {
            *KF_PUSH(*script) = *step;
        }

        if (sample_choose(2)) {
            move_step(script, script->count - 1, sample_choose(script->count));
        }

    } else if (way < 9) {
        move_step(script, chosen, script->count - 1);
        script->count--;

    } else if (way == 9) {
        move_step(script, chosen, sample_choose(script->count));

    } else if (way == 10) {
        step->flags ^= 1U << sample_choose(6);
        step->detail = (uint16_t) (sample_choose(2) ? sample_choose(UINT16_MAX) : 0);

    } else if (way == 11) {
        step->client = (uint8_t) sample_choose(MAX_CLIENTS);

    } else if (way == 12) {
        script->mode = (uint8_t) sample_choose(UINT8_MAX + 1);

    } else if (way < 15 && step->value == NULL) {
        step->body = mutate_bytes(step->body);

    } else {
        mutate_message(step);
    }
}

static size_t
finish(const script_t *script, uint8_t *to, size_t max_len)
{
    kf_str_t bytes = script_format(script);

    bytes.len = MIN(bytes.len, max_len);
    memcpy(to, bytes.data, bytes.len);
    kf_arena_free(&fuzz_arena);
    sample_luck = 0;
    return bytes.len;
}

size_t
LLVMFuzzerCustomMutator(uint8_t *bytes, size_t len, size_t max_len, unsigned seed)
{
    script_t script;

    sample_luck = (uint64_t) seed << 1 | 1;
    script_parse((kf_str_t){(char *) bytes, len}, &script);

    for (uint32_t n = 1 + sample_choose(3); n > 0; n--) {
        mutate(&script);
    }

    return finish(&script, bytes, max_len);
}

/* The beginning of one, and the end of the other. */
size_t
LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_len, const uint8_t *second,
                          size_t second_len, uint8_t *to, size_t max_len, unsigned seed)
{
    script_t script, other;

    if (seed % 3 != 0) {
        return 0; /* libFuzzer would give it every other turn */
    }

    sample_luck = (uint64_t) seed << 1 | 1;
    script_parse((kf_str_t){(const char *) first, first_len}, &script);
    script_parse((kf_str_t){(const char *) second, second_len}, &other);
    script.count = sample_choose(script.count + 1);

    for (size_t i = sample_choose(other.count);
         i < other.count && script.count < MAX_STEPS; i++) {
        *KF_PUSH(script) = other.items[i];
    }

    return finish(&script, to, max_len);
}
