#include "world.h"

#include <unistd.h>

#include "cli/verify.h"
#include "quorum.h"
#include "storage/directory.h"
#include "storage/folder.h"

#define STOP_MS 30000

kf_broker_t *world_broker;

static const kf_peer_t peers[] = {{.node_id = 1, .address = {"peer1", 9093}},
                                  {.node_id = 2, .address = {"peer2", 9093}},
                                  {.node_id = 3, .address = {"peer3", 9093}}};

static kf_broker_config_t config;
static kf_zone_t          zone;
static int32_t            peer_count;

static void world_restart(bool clean);

void
world_set_up(bool has_peers)
{
    static const char *const settings[][2] = {
        {"offsets.topic.num.partitions", "2"},
        {"transaction.state.log.num.partitions", "1"},
        {"transaction.state.log.min.isr", "1"},
        {"log.cleaner.dedupe.buffer.size", "100000"},
        {"log.retention.check.interval.ms", "10000"}};
    char message[KF_CONFIG_MESSAGE_SIZE];

    peer_count = has_peers ? KF_COUNT(peers) : 0;
    kf_broker_config_init(&config);

    for (size_t i = 0; i < KF_COUNT(settings); i++) {
        CHECK(kf_broker_config_set(&config, kf_str(settings[i][0]),
                                   kf_str(settings[i][1]), message)
              == KF_CONFIG_ACCEPTED);
    }

    kf_broker_config_identify(&config, 1, TEXT("1"), TEXT(WORLD_DIRECTORY), peer_count,
                              KF_NULL_STR);
    stage.restart = world_restart;
    stage.resolve = world_resolve;
    stage.inspect = world_inspect;
}

void
world_wipe(void)
{
    quorum_cut(0);
    fuzz_remove_tree(fuzz_path(WORLD_DIRECTORY));
    CHECK(kf_folder_make(AT_FDCWD, fuzz_path(WORLD_DIRECTORY)) == 0);
}

static int
open_directory(void)
{
    int directory = open(fuzz_path(WORLD_DIRECTORY), O_RDONLY | O_DIRECTORY);

    CHECK(directory >= 0);
    return directory;
}

void
world_start(void)
{
    CHECK(kf_zone_create(&zone, KF_MIN_ZONE_SIZE, 1) == 0);
    zone.directory = open_directory();
    world_broker = calloc(1, sizeof(*world_broker));
    CHECK(world_broker != NULL);
    kf_broker_start(world_broker,
                    &(kf_node_options_t){.name = "fuzzed",
                                         .path = WORLD_DIRECTORY,
                                         .user = "nobody",
                                         .node_id = 1,
                                         .config = &config,
                                         .zone = &zone,
                                         .coordinator_bytes = KF_DEFAULT_STATE_BYTES,
                                         .peers = {.items = peers, .count = peer_count},
                                         .peers_insecure = true});
    loop_run(peer_count > 0 ? 250 : 1);
}

void
world_stop(void)
{
    stage_dismiss();
    kf_broker_exit(world_broker);

    for (int64_t until_ms = kf_now_ms() + STOP_MS; !world_broker->gone; loop_run(10)) {
        CHECK(kf_now_ms() < until_ms);
    }

    /* nginx keeps a broker's memory, so a timer that was posted last may still fire. */
    loop_run(0);
    kf_broker_halt(world_broker);
    free(world_broker);
    world_broker = NULL;
    kf_zone_destroy(&zone);
}

/* -1 unless this node leads it and has loaded it. */
static int64_t
end_offset(const kf_topic_t *topic, int32_t index)
{
    const kf_partition_record_t *partition = kf_topic_partition(topic, index);
    kf_log_t                     log;
    kf_view_t                    view;

    return partition != NULL && partition->leader == 1
                   && kf_node_log(&world_broker->node, partition, &log)
                   && kf_log_view(&log, &view) == KF_LOG_OK
               ? view.active.end_offset
               : -1;
}

/* Afterwards no log may end earlier than it did. */
static void
world_restart(bool clean)
{
    kf_image_t *before = kf_image_hold(kf_node_image(&world_broker->node));
    int64_t    *ends = fuzz_alloc(before->partition_count, sizeof(*ends)), *end = ends;

    KF_EACH (topic, before->topics) {
        for (int32_t i = 0; i < topic->record->partitions.count; i++) {
            *end++ = end_offset(topic, i);
        }
    }

    world_stop();

    /* A deletion may have been under way. */
    bool may_change = (size_t) before->index < quorum_length();

    if (!clean) {
        unlink(fuzz_path(WORLD_DIRECTORY "/" KF_CLEAN_STOP_FILE));
    }

    world_start();

    KF_EACH (topic, before->topics) {
        const kf_topic_t *same =
            kf_image_topic_by_id(kf_node_image(&world_broker->node), topic->record->id);

        for (int32_t i = 0; i < topic->record->partitions.count; i++, ends++) {
            CHECK(peer_count > 0
                  || (same == NULL ? may_change : end_offset(same, i) >= *ends));
        }
    }

    kf_image_drop(before);
}

/* An epoch is that of the node or the partition that was named last. */
static void
resolve_number(const kf_image_t *image, const kf_topic_t *topic, site_t site)
{
    static int32_t node_id, index;

    if (site_is(site, "node_id") || site_is(site, "leader")
        || site_is(site, "replica_id")) {
        node_id = (int32_t) site_integer(site);

    } else if (site_is(site, "partition")) {
        index = (int32_t) site_integer(site);

    } else if (site_integer(site) == ECHO) {
        const kf_node_record_t      *node = kf_image_node(image, node_id);
        const kf_partition_record_t *partition = kf_topic_partition(topic, index);

        site_set_integer(site, site_is(site, "partition_epoch") && partition
                                   ? partition->partition_epoch
                               : site_is(site, "leader_epoch") && partition
                                   ? partition->leader_epoch
                               : node ? node->broker_epoch
                                      : 0);
    }
}

void
world_resolve(site_t site)
{
    static kf_uuid_t  topic_id;
    const kf_image_t *image = kf_node_image(&world_broker->node);
    kf_uuid_t        *id = site.value;

    if (site_is_integer(site)) {
        resolve_number(image, kf_image_topic_by_id(image, topic_id), site);
    }

    if (site.is_array || site.field->kind != KF_KIND_uuid) {
        return;
    }

    kf_str_t          name = {(char *) id, strnlen((char *) id, sizeof(*id))};
    const kf_topic_t *topic = kf_image_topic(image, name);

    if (topic != NULL) {
        *id = topic_id = topic->record->id;

    } else if (kf_str_is(name, "cluster")) {
        *id = image->cluster_id;
    }
}

/* Only the last batch of a fetch may be cut short. */
void
world_inspect(void *unused, site_t site)
{
    const kf_payload_t *payload = site.value;
    int64_t             next_offset = 0;
    kf_batch_t          batch;

    (void) unused;

    for (size_t at = 0;
         site.field->kind == KF_KIND_records && at + KF_BATCH_HEADER_SIZE <= payload->len;
         at += batch.size) {
        CHECK(kf_batch_parse(payload->data + at, &batch)
              && batch.base_offset >= next_offset);
        CHECK(at + batch.size > payload->len
              || kf_batch_intact(payload->data + at, &batch));
        next_offset = kf_batch_last_offset(&batch) + 1;
    }
}

void
world_furnish(uint8_t client)
{
    static kf_config_pair_t compacted[] = {{TEXT("cleanup.policy"), TEXT("compact")},
                                           {TEXT("segment.ms"), TEXT("1000")},
                                           {TEXT("delete.retention.ms"), TEXT("1000")},
                                           {TEXT("index.interval.bytes"), TEXT("1")}};
    static int32_t          nodes[][3] = {{1, 2, 3}, {2, 1, 3}};
    static kf_assignment_t  places[] = {{0, {.items = nodes[0], .count = 3}},
                                        {1, {.items = nodes[1], .count = 3}}};

    script_t                    script = {0};
    kf_create_topics_request_t *create =
        script_request(&script, client, KF_API_CreateTopics);
    kf_creatable_topic_t topics[] = {
        {.name = TEXT("a"), .num_partitions = 2, .replication_factor = 1},
        {TEXT("b"), 1, 1, .configs = {.items = compacted, .count = KF_COUNT(compacted)}}};

    if (peer_count > 0) {
        topics[0] = (kf_creatable_topic_t){TEXT("a"), -1, -1,
                                           .assignments = {.items = places, .count = 2}};
    }

    create->topics = (kf_creatable_topic_array_t){.items = topics, .count = 2};

    for (int8_t type = 0; type < 2; type++) {
        kf_find_coordinator_request_t *find =
            script_request(&script, client, KF_API_FindCoordinator);

        find->key_type = type;
    }

    stage_play(&script);
    CHECK(kf_node_image(&world_broker->node)->topics.count == 4);
}

static int
verify_folder(void *context, const char *name)
{
    kf_verify_t *verify = context;

    if (kf_folder_parse_name(name, &(size_t){0}, &(int32_t){0})
        && kf_file_open(verify->directory, name, O_RDONLY | O_DIRECTORY, &verify->folder)
               == 0) {
        verify->folder_name = name;
        kf_verify_partition(verify);
        kf_file_close(&verify->folder);
    }

    return 0;
}

int64_t
world_verify(void)
{
    kf_verify_t verify = {.directory = open_directory()};

    CHECK(kf_folder_list(verify.directory, verify_folder, &verify) == 0);
    close(verify.directory);
    fflush(stdout);
    return verify.findings[KF_VERIFY_DAMAGE] + verify.findings[KF_VERIFY_UNREADABLE];
}
