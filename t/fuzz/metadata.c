/*
 * Entries of the metadata log, as another node's controller might send them, and commands
 * decided on the image that they build.
 *
 * Whatever is decided can be applied, each topic is found by name and by id, and a
 * snapshot gives the same image back.
 */

#include "controller/controller.h"
#include "node/role.h"
#include "support/script.h"

#define MAX_COUNTER 1000000
#define MAX_ROUNDS  100

static const int16_t keys[] = {API_ENTRY, KF_API_Command};

const grammar_t fuzz_grammar = {keys, KF_COUNT(keys), .has_answers = false};

static const kf_format_t format = {KF_IMAGE_ON_DISK, true};

static kf_broker_config_t config;
static kf_image_t        *image;

void
fuzz_set_up(void)
{
    kf_broker_config_init(&config);
    kf_broker_config_identify(&config, 1, TEXT("1"), TEXT("data"), 3, KF_NULL_STR);
}

static kf_str_t
snapshot(const kf_image_t *of)
{
    kf_encoded_t encoded;

    CHECK(kf_image_encode(of, &fuzz_arena, KF_IMAGE_ON_DISK, &encoded));
    return (kf_str_t){(char *) encoded.bytes, encoded.len};
}

static bool
apply_to(kf_image_t *to, int64_t index, kf_str_t entry)
{
    return kf_image_apply(to, index, KF_IMAGE_ON_DISK, (const uint8_t *) entry.data,
                          entry.len);
}

static bool
apply(kf_str_t entry)
{
    size_t partitions = 0;

    if (!apply_to(image, image->index + 1, entry)) {
        return false;
    }

    CHECK(kf_image_resolve(image, &config));

    KF_EACH (topic, image->topics) {
        CHECK(kf_image_topic(image, topic->record->name) == topic);
        CHECK(kf_image_topic_by_id(image, topic->record->id)->record == topic->record);

        KF_EACH (partition, topic->record->partitions) {
            CHECK(kf_role_in(image, partition, 1, true).count <= KF_MAX_FOLLOWERS);
            partitions++;
        }
    }

    CHECK(partitions == image->partition_count);
    return true;
}

static void
decide(const kf_command_t *command, int64_t silent_ms)
{
    kf_pulse_t    pulses[] = {{1, sample_id("run"), INT32_MAX, FUZZ_START_MS},
                              {2, sample_id("run2"), INT32_MAX, FUZZ_START_MS - silent_ms},
                              {3, sample_id("run3"), INT32_MAX, FUZZ_START_MS}};
    kf_decision_t decision = {.unfinished = true};

    for (int round = 0; decision.unfinished; round++) {
        kf_situation_t situation = {
            .image = image,
            .config = image->config,
            .max_partitions = 256,
            .max_image_bytes = 100000,
            .configured = &config,
            .wall_ms = FUZZ_START_MS,
            .now_ms = FUZZ_START_MS,
            .peer_count = KF_COUNT(pulses),
            .pulses = {.items = pulses, .count = KF_COUNT(pulses)},
            .thorough = true,
            .rebalance = silent_ms > 0};

        CHECK(round < MAX_ROUNDS
              && kf_decide(&situation, command, &fuzz_arena, &decision));
        sample_encode(format, &kf_outcome_schema, &decision.outcome);
        CHECK(!decision.changes
              || apply(sample_encode(format, &kf_change_schema, &decision.change)));
    }
}

/* The controller counts these up from 0, and no cluster lives to see one overflow. */
static void
resolve(void *data, site_t site)
{
    const step_t *step = data;

    if (site_is_integer(site) && site_integer(site) == ECHO) {
        site_set_integer(site, site_is(site, "broker_epoch"));
    }

    if (step->api->key == API_ENTRY
        && (site_is(site, "_epoch") || site_is(site, "revision")
            || site_is(site, "producer_id") || site_is(site, "wall_ms"))) {
        site_set_integer(site, llabs(site_integer(site) % MAX_COUNTER));
    }
}

/* False if the node would stop following the log. */
static bool
take_step(const step_t *step)
{
    void *value = kf_decode_new(&fuzz_arena, format, step->api->request, step->body);

    if (step->kind == STEP_WAIT) {
        decide(&(kf_command_t){.housekeeping = true}, step->detail % 2 ? 60000 : 0);
    }

    if (step->kind != STEP_REQUEST
        || (step->api->key != API_ENTRY && step->api->key != KF_API_Command)) {
        return true;
    }

    fuzz_trace("> %s", step->api->name);

    if (value == NULL) {
        CHECK(step->api->key != API_ENTRY || !apply(step->body));
        return true;
    }

    sites_visit(step->api->request, 0, value, resolve, (void *) step);

    if (step->api->key == API_ENTRY) {
        return apply(sample_encode(format, &kf_change_schema, value));
    }

    decide(value, 0);
    return true;
}

static void
found_cluster(void)
{
    kf_node_record_t nodes[] = {
        {1, 1, sample_id("run"), .directory_id = sample_id("1")},
        {2, 1, sample_id("run2"), .directory_id = sample_id("2")},
        {3, 1, sample_id("run3"), .directory_id = sample_id("3")}};
    kf_new_topic_t topics[] = {
        {sample_id("a"), {TEXT("a"), .num_partitions = 3, .replication_factor = 3}},
        {sample_id("b"), {TEXT("b"), .num_partitions = 1, .replication_factor = 2}}};

    CHECK(apply(sample_encode(format, &kf_change_schema,
                              &(kf_change_t){.cluster_id = sample_id("cluster"),
                                             .nodes = {.items = nodes, .count = 3}})));
    decide(&(kf_command_t){.new_topics = {.items = topics, .count = 2}}, 0);
    CHECK(image->partition_count == 4);
}

void
fuzz_one(kf_str_t input)
{
    script_t    script;
    kf_image_t *copy = kf_image_new();
    bool        follows = true;

    script_parse(input, &script);
    image = kf_image_new();
    CHECK(image != NULL && copy != NULL);
    found_cluster();

    for (size_t i = 0; follows && i < script.count; i++) {
        follows = take_step(&script.items[i]);
    }

    if (follows) {
        kf_str_t whole = snapshot(image);

        CHECK(apply_to(copy, image->index, whole));
        CHECK(kf_str_compare(snapshot(copy), whole) == 0);
    }

    kf_image_drop(copy);
    kf_image_drop(image);
}

void
fuzz_make_seeds(void)
{
    for (size_t i = 0; i < 2 * KF_COUNT(keys); i++) {
        script_t script = {0};

        script_add(&script, STEP_WAIT, 0, i / 2);
        script_request(&script, 0, keys[i % 2]);
        script_seed_tags(&script);
    }
}
