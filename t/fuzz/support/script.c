#include "script.h"

#include "controller/controller.h"
#include "status/census.h"
#include "txn/machine.h"

const kf_api_t *
script_api(int16_t key)
{
    static const kf_api_t        entry = {"Entry", &kf_change_schema, &kf_change_schema,
                                          .key = API_ENTRY};
    static const kf_api_t *const own[] = {&kf_hello_api,  &kf_raft_api,   &kf_command_api,
                                          &kf_enlist_api, &kf_census_api, &entry};

    for (size_t i = 0; i < KF_COUNT(own); i++) {
        if (own[i]->key == key) {
            return own[i];
        }
    }

    return kf_api_find(key);
}

void
script_parse(kf_str_t input, script_t *script)
{
    script->mode = (uint8_t) fuzz_take(&input, 1);

    for (script->count = 0; input.len > 0 && script->count < MAX_STEPS;) {
        step_t *step = script_add(script, fuzz_take(&input, 1) % STEP_KINDS, 0, 0);

        step->client = (uint8_t) (fuzz_take(&input, 1) % MAX_CLIENTS);
        step->flags = (uint8_t) fuzz_take(&input, 1);
        step->detail = (uint16_t) fuzz_take(&input, 2);
        step->api = script_api((int16_t) fuzz_take(&input, 2)) ?: step->api;
        step->version = (int16_t) fuzz_take(&input, 1);
        step->body = fuzz_take_bytes(&input, fuzz_take(&input, 2));
    }
}

const kf_schema_t *
step_schema(const step_t *step)
{
    return step->kind == STEP_ANSWER ? step->api->response : step->api->request;
}

kf_str_t
script_format(const script_t *script)
{
    kf_str_t parts[1 + MAX_STEPS] = {fuzz_number(script->mode, 1)};

    for (size_t i = 0; i < script->count; i++) {
        const step_t *step = &script->items[i];
        kf_str_t      body = step->body;

        if (step->value != NULL) {
            body = sample_encode(kf_api_format(step->api, step->version),
                                 step_schema(step), step->value);
        }

        body.len = MIN(body.len, UINT16_MAX);
        parts[1 + i] =
            KF_JOIN(&fuzz_arena, fuzz_number(step->kind, 1), fuzz_number(step->client, 1),
                    fuzz_number(step->flags, 1), fuzz_number(step->detail, 2),
                    fuzz_number(step->api->key, 2), fuzz_number(step->version, 1),
                    fuzz_number(body.len, 2), body);
    }

    return kf_arena_join(&fuzz_arena, parts, 1 + script->count);
}

step_t *
script_add(script_t *script, step_kind_t kind, uint8_t client, uint16_t detail)
{
    CHECK(script->count < MAX_STEPS);
    *KF_PUSH(*script) = (step_t){.kind = kind,
                                 .client = client,
                                 .detail = detail,
                                 .api = kf_apis.items,
                                 .body = TEXT("")};
    return script_last(script);
}

static void *
add_message(script_t *script, step_kind_t kind, uint8_t client, int16_t key)
{
    step_t *step = script_add(script, kind, client, 0);

    step->api = script_api(key);
    step->version = step->api->max_version;
    return step->value = sample_new(step_schema(step));
}

void *
script_request(script_t *script, uint8_t client, int16_t key)
{
    return add_message(script, STEP_REQUEST, client, key);
}

void *
script_answer(script_t *script, int16_t key)
{
    return add_message(script, STEP_ANSWER, 0, key);
}

void
script_seed(const script_t *script)
{
    fuzz_seed(script_format(script));
}

void
script_seed_tags(const script_t *script)
{
    script_t           copy = *script;
    step_t            *step = script_last(&copy);
    const kf_schema_t *schema = step_schema(step);

    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        if (field->is_tagged) {
            step->value = sample_new(schema);
            sample_site((site_t){schema, field, (char *) step->value + field->offset,
                                 field->is_array});
            script_seed(&copy);
        }
    }
}

void *
step_decode(const step_t *step)
{
    kf_format_t        format = kf_api_format(step->api, step->version);
    const kf_schema_t *schema = step_schema(step);
    void              *value = sample_decode(format, schema, step->body);

    if (value != NULL) {
        kf_str_t written = sample_encode(format, schema, value);
        void    *again = sample_decode(format, schema, written);

        CHECK(again != NULL);
        CHECK(kf_str_compare(sample_encode(format, schema, again), written) == 0);
    }

    return value;
}
