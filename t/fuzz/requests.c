/*
 * Requests from four clients to a whole broker, through its sessions, gate, guard,
 * handlers, controller, coordinators and storage.
 *
 * Besides what stage.h checks: fetched batches are intact, a restart loses no record,
 * the broker logs no error of its own and stops when asked, and `verify` finds no damage.
 */

#include "support/world.h"

const grammar_t fuzz_grammar = {0};

static kf_listener_t *listeners[MAX_CLIENTS];

static void *
serve(kf_session_t *session, uint8_t client)
{
    session->listener = listeners[client];
    session->service = &world_broker->service;
    return NULL;
}

/* A client may run into a limit. */
static void
fail_on_error(const char *message)
{
    if (!strstr(message, "; raise ") && !strstr(message, "refuses a change")) {
        fuzz_fail("the broker logs an error: %s", message);
    }
}

void
fuzz_set_up(void)
{
    world_set_up(false);
    stage.serve = serve;
    loop_on_error = fail_on_error;
}

void
fuzz_one(kf_str_t input)
{
    script_t script;

    script_parse(input, &script);

    /* The last client is never guarded. */
    for (int i = 0; i < MAX_CLIENTS; i++) {
        listeners[i] = listener_new(i < MAX_CLIENTS - 1 ? script.mode % 3 : GUARD_NONE);
    }

    world_wipe();
    world_start();
    world_furnish(MAX_CLIENTS - 1);
    stage_play(&script);
    world_stop();
    CHECK(world_verify() == 0);
    stage_clear();
    listeners_clear();
}

static void
add_scene(script_t *script, int scene)
{
    if (scene == 0) {
        scene_records(script, 0);

    } else if (scene < 3) {
        scene_transaction(script, 0, scene == 1, scene == 1);

    } else if (scene == 3) {
        scene_classic_group(script, 0, 1);

    } else if (scene == 4) {
        scene_consumer_group(script, 0, 1);

    } else {
        scene_classic_group(script, 0, 1);
        scene_consumer_group(script, 2, 3);
        script_request(script, 0, KF_API_JoinGroup);
    }
}

static void
seed_scenes(uint8_t mode)
{
    static const int16_t sequels[] = {
        KF_API_OffsetFetch,       KF_API_DescribeGroups,   KF_API_ConsumerGroupDescribe,
        KF_API_ListGroups,        KF_API_ListTransactions, KF_API_DescribeTransactions,
        KF_API_DescribeProducers, KF_API_LeaveGroup,       KF_API_OffsetDelete,
        KF_API_DeleteRecords,     KF_API_DeleteTopics};

    for (int scene = 0; scene < 6; scene++) {
        script_t script = {.mode = mode};

        add_scene(&script, scene);
        script_seed(&script);
        script_add(&script, STEP_RESTART, 0, scene);

        for (size_t i = 0; i < KF_COUNT(sequels); i++) {
            script_request(&script, 0, sequels[i]);
        }

        script_add(&script, STEP_WAIT, 0, WAIT_WEEK);
        script_seed(&script);
    }
}

static void
set(script_t *script, int8_t type, const char *resource, const char *name,
    int8_t operation, const char *value)
{
    kf_incremental_alter_configs_request_t *in =
        script_request(script, 0, KF_API_IncrementalAlterConfigs);

    in->resources.items->resource_type = type;
    in->resources.items->resource_name = kf_str(resource);
    *in->resources.items->configs.items =
        (kf_config_edit_t){kf_str(name), operation, kf_str(value)};
}

static void
seed_settings(void)
{
    script_t script = {0};

    set(&script, KF_RESOURCE_BROKER, "", "log.cleanup.policy", KF_EDIT_APPEND, "compact");
    set(&script, KF_RESOURCE_BROKER, "1", "log.retention.ms", KF_EDIT_SET, "1000");
    ((kf_describe_configs_request_t *) script_request(&script, 0, KF_API_DescribeConfigs))
        ->include_synonyms = true;
    script_seed(&script);

    /* A large batch is compressed anew in a thread, and then sent from its file. */
    script.count = 0;
    set(&script, KF_RESOURCE_TOPIC, "a", "flush.messages", KF_EDIT_SET, "1");
    set(&script, KF_RESOURCE_TOPIC, "a", "compression.type", KF_EDIT_SET, "uncompressed");
    script_request(&script, 0, KF_API_Produce);
    script_last(&script)->flags = STEP_BULKY;
    script_last(&script)->detail = KF_CODEC_LZ4;
    script_request(&script, 0, KF_API_Fetch);
    script_seed(&script);
}

static void
seed_catalog(void)
{
    static const int16_t keys[][3] = {
        {KF_API_CreateAcls, KF_API_DescribeAcls, KF_API_DeleteAcls},
        {KF_API_AlterClientQuotas, KF_API_DescribeClientQuotas, KF_API_Produce},
        {KF_API_AlterUserScramCredentials, KF_API_DescribeUserScramCredentials,
         KF_API_AlterUserScramCredentials}};

    for (size_t i = 0; i < KF_COUNT(keys); i++) {
        script_t script = {0};

        for (size_t j = 0; j < KF_COUNT(keys[i]); j++) {
            script_request(&script, 0, keys[i][j]);
        }

        script_seed(&script);
    }
}

void
fuzz_make_seeds(void)
{
    seed_settings();
    seed_catalog();

    for (uint8_t mode = 0; mode < 3; mode++) {
        seed_scenes(mode);
    }

    KF_EACH (api, kf_apis) {
        script_t script = {.mode = GUARD_ACL};

        for (int16_t version = 0; !api->relayed && version <= api->max_version;
             version++) {
            script_request(&script, version % 2 ? 0 : MAX_CLIENTS - 1, api->key);
            script_last(&script)->version = version;
        }

        if (script.count > 0) {
            script_request(&script, api->max_version % 2 ? MAX_CLIENTS - 1 : 0, api->key);
            script_seed(&script);
        }
    }
}
