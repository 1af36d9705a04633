/*
 * What the other two nodes of a cluster say to a whole broker, which is the controller:
 * greetings, commands, markers and fetches on its peer port, and their answers to its
 * own.  Clients 0 and 1 are on the peer port, and the others on a Kafka listener.
 *
 * Besides what stage.h checks: whatever the controller decides can be applied, and the
 * broker stops when asked.
 */

#include "broker/visit.h"
#include "node/standing.h"
#include "support/world.h"

static const int16_t keys[] = {KF_API_Hello,
                               KF_API_Raft,
                               KF_API_Command,
                               KF_API_Command,
                               KF_API_Command,
                               KF_API_Enlist,
                               KF_API_Census,
                               KF_API_Fetch,
                               KF_API_WriteTxnMarkers,
                               KF_API_Produce,
                               KF_API_Metadata,
                               KF_API_ElectLeaders,
                               KF_API_DescribeQuorum,
                               KF_API_UnregisterBroker,
                               KF_API_AlterPartitionReassignments};
static const int16_t answer_keys[] = {KF_API_Hello, KF_API_Fetch, KF_API_Fetch,
                                      KF_API_Enlist, KF_API_WriteTxnMarkers};

const grammar_t fuzz_grammar = {keys, KF_COUNT(keys), answer_keys, KF_COUNT(answer_keys),
                                .has_answers = true};

static kf_listener_t *listener;

static void *
serve(kf_session_t *session, uint8_t client)
{
    kf_peer_visit_t *visit = client < 2 ? calloc(1, sizeof(*visit)) : NULL;

    session->listener = listener;
    session->service = &world_broker->service;

    if (visit != NULL) {
        kf_peer_visit_init(visit, world_broker, session);
    }

    return visit;
}

static kf_card_t *
card_of(int32_t node_id, kf_uuid_t cluster_id)
{
    kf_card_t *card = fuzz_alloc(1, sizeof(*card));

    *card = (kf_card_t){
        .node_id = node_id,
        .cluster_id = cluster_id,
        .directory_id = sample_id(node_id == 2 ? "2" : "3"),
        .run_id = sample_id(node_id == 2 ? "run2" : "run3"),
        .applied_index =
            world_broker ? world_broker->node.options.zone->shared->image_index : 0,
        .is_empty = kf_uuid_is_zero(cluster_id),
        .is_awake = !kf_uuid_is_zero(cluster_id)};
    return card;
}

/* A fetch waits for a step, as it would for records. */
static void *
answer(kf_dial_t *dial, const kf_api_t *api, const void *in)
{
    void *out =
        api->key == KF_API_Fetch ? NULL : kf_schema_new(&fuzz_arena, api->response, 1);

    if (api->key == KF_API_Hello) {
        int32_t node_id = dial->peer.host[strlen("peer")] - '0';

        /* As if it greeted the broker just as often. */
        kf_bearing_of(&world_broker->node, node_id)->greeted_ms = kf_now_ms();
        ((kf_hello_response_t *) out)->card =
            card_of(node_id, ((const kf_hello_request_t *) in)->cluster_id);
    }

    return out;
}

static void
resolve(site_t site)
{
    if (site_is(site, "receiver") && site_integer(site) == 0) {
        site_set_integer(
            site, (int64_t) kf_raft_id(kf_own_card(&world_broker->node).directory_id));
    }

    world_resolve(site);
}

void
fuzz_set_up(void)
{
    world_set_up(true);
    stage.serve = serve;
    stage.answer = answer;
    stage.resolve = resolve;
}

void
fuzz_one(kf_str_t input)
{
    script_t script, greetings = {0};

    script_parse(input, &script);
    listener = listener_new(GUARD_NONE);
    world_wipe();
    world_start();
    world_furnish(MAX_CLIENTS - 1);
    script_request(&greetings, 0, KF_API_Hello);
    script_add(&greetings, STEP_WAIT, 0, WAIT_SECOND);
    stage_play(&greetings);
    CHECK(kf_lost_peers(&world_broker->node) == 0);
    stage_play(&script);
    world_stop();

    /* A leader can send records that do not decode, so findings are no fault. */
    world_verify();
    stage_clear();
    listeners_clear();
}

/* Node 2 leads partition 1 of "a". */
static kf_fetched_partition_t *
lead(script_t *script, int64_t offset, int16_t attributes)
{
    kf_fetch_response_t    *out = script_answer(script, KF_API_Fetch);
    kf_fetched_partition_t *partition = out->responses.items->partitions.items;

    script_last(script)->client = 2;
    out->session_id = 1;
    partition->partition_index = 1;
    partition->high_watermark = offset;
    partition->records = sample_batch((kf_batch_t){.base_offset = offset,
                                                   .attributes = attributes,
                                                   .producer_id = 7,
                                                   .base_sequence = (int32_t) offset},
                                      attributes & KF_BATCH_CONTROL ? 1 : 3, 5);
    script_add(script, STEP_WAIT, 0, 0);
    return partition;
}

static void
seed_following(void)
{
    for (int ending = 0; ending < 4; ending++) {
        script_t script = {0};

        lead(&script, 0, KF_CODEC_LZ4);
        lead(&script, 3, KF_BATCH_TRANSACTIONAL);

        kf_fetched_partition_t *last =
            lead(&script, 6, KF_BATCH_TRANSACTIONAL | KF_BATCH_CONTROL);

        if (ending == 1) {
            last->diverging_epoch = (kf_diverging_epoch_t){0, 3};

        } else if (ending == 2) {
            last->error_code = KF_OFFSET_OUT_OF_RANGE;
            last->log_start_offset = 20;

        } else if (ending == 3) {
            kf_command_t *command = script_request(&script, 0, KF_API_Command);

            command->departures.items = sample_new(&kf_node_run_schema);
            command->departures.count = 1;
            script_request(&script, 2, KF_API_Fetch);
        }

        script_add(&script, STEP_RESTART, 0, ending);
        script_seed(&script);
    }
}

static void
seed_leading(void)
{
    script_t script = {0};

    script_request(&script, 2, KF_API_Produce);
    ((kf_hello_request_t *) script_request(&script, 1, KF_API_Hello))->node_id = 3;

    for (uint8_t i = 0; i < 4; i++) {
        kf_fetch_request_t   *in = script_request(&script, i % 2, KF_API_Fetch);
        kf_fetch_partition_t *partition = in->topics.items->partitions.items;

        in->replica_state = (kf_replica_state_t){2 + i % 2, ECHO};
        partition->current_leader_epoch = ECHO;
        partition->fetch_offset = i < 2 ? 0 : 3;
        partition->last_fetched_epoch = i < 2 ? -1 : 0;
    }

    script_add(&script, STEP_WAIT, 0, WAIT_MINUTE);
    script_seed(&script);
    script.count = 0;
    scene_transaction(&script, 2, false, true);
    script_seed(&script);
}

void
fuzz_make_seeds(void)
{
    for (size_t i = 0; i < KF_COUNT(keys); i++) {
        script_t script = {0};

        script_request(&script, i < 9 ? 0 : 2, keys[i]);
        script_seed(&script);

        if (i == 2) {
            script_seed_tags(&script);
        }
    }

    script_t script = {0};

    ((kf_hello_response_t *) script_answer(&script, KF_API_Hello))->card =
        card_of(2, sample_id("cluster"));
    script_add(&script, STEP_WAIT, 0, WAIT_SECOND);
    script_seed(&script);
    seed_following();
    seed_leading();
}
