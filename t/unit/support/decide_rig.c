#include "decide_rig.h"

#include <stdio.h>

#include "storage/batch.h"

decider_t decider;

static kf_uuid_t
uuid_of(unsigned first, unsigned second)
{
    kf_uuid_t id = {{1}};

    memcpy(id.bytes + 4, &first, sizeof(first));
    memcpy(id.bytes + 8, &second, sizeof(second));

    return id;
}

kf_uuid_t
decider_id(const char *topic)
{
    return uuid_of(kf_crc32c(0, topic, strlen(topic)), 0);
}

int
decider_set_up(void **state)
{
    (void) state;
    decider =
        (decider_t){.image = kf_image_new(), .arena.limit = SIZE_MAX, .repeats = true};
    kf_broker_config_init(&decider.config);
    decider.situation = (kf_situation_t){.configured = &decider.config,
                                         .max_partitions = 1 << 20,
                                         .max_image_bytes = 1 << 30,
                                         .pulses.items = decider.pulses};

    return 0;
}

int
decider_tear_down(void **state)
{
    (void) state;
    kf_image_drop(decider.image);
    kf_arena_free(&decider.arena);

    return 0;
}

static void
commit(const kf_change_t *change)
{
    kf_image_t  *copy = kf_image_new();
    int64_t      index = decider.image->index + 1;
    kf_encoded_t bytes;

    assert_true(kf_change_encode(&decider.arena, change, KF_IMAGE_ON_DISK, &bytes));
    decider.entries++;
    decider.largest_entry = MAX(decider.largest_entry, bytes.len);
    decider.reader_version = MAX(decider.reader_version, change->reader_version);

    for (int copies = decider.repeats ? 2 : 1; copies > 0; copies--) {
        assert_true(kf_image_apply(decider.image, index, KF_IMAGE_ON_DISK, bytes.bytes,
                                   bytes.len));
    }

    assert_true(kf_image_encode(decider.image, &decider.arena, KF_IMAGE_IN_ZONE, &bytes));
    assert_in_range(bytes.len, 0, decider.situation.max_image_bytes);
    assert_true(kf_image_apply(copy, index, KF_IMAGE_IN_ZONE, bytes.bytes, bytes.len));
    kf_image_drop(decider.image);
    decider.image = copy;
}

static kf_decision_t
decide(const kf_command_t *command)
{
    kf_decision_t decision;

    assert_true(kf_image_resolve(decider.image, &decider.config));
    decider.situation.image = decider.image;
    decider.situation.config = decider.image->config;
    assert_true(kf_decide(&decider.situation, command, &decider.arena, &decision));

    return decision;
}

kf_outcome_t
decider_put(kf_command_t command)
{
    kf_decision_t decision;

    do {
        kf_arena_free(&decider.arena);
        decider.arena = (kf_arena_t){.limit = SIZE_MAX};
        decision = decide(&command);

        if (decision.changes) {
            commit(&decision.change);
        }

        assert_true(decision.changes || !decision.unfinished);
    } while (decision.unfinished);

    if (decider.repeats && !command.housekeeping) {
        assert_false(decide(&command).changes);
    }

    return decision.outcome;
}

static kf_error_t
put_one(kf_command_t command)
{
    kf_outcome_t outcome = decider_put(command);

    return kf_outcome_verdict(&outcome, 0).error_code;
}

static kf_node_run_t
run_of(int32_t node)
{
    return (kf_node_run_t){node, uuid_of(node, decider.nodes[node].run)};
}

void
decider_wait(int64_t ms)
{
    kf_situation_t *s = &decider.situation;
    unsigned        entries, rounds = 0;

    s->now_ms += ms;
    s->thorough = true;

    do {
        for (int32_t node = 1; node <= DECIDER_NODES; node++) {
            if (decider.nodes[node].running) {
                decider.pulses[node - 1] = (kf_pulse_t){node, run_of(node).run_id,
                                                        decider.image->index, s->now_ms};
                s->pulses.count = MAX(s->pulses.count, node);
            }
        }

        entries = decider.entries;
        decider_put((kf_command_t){.housekeeping = true});
        assert_in_range(++rounds, 1, 5);
    } while (decider.entries > entries);
}

kf_error_t
decider_register(int32_t id, decider_past_t past)
{
    decider_node_t *node = &decider.nodes[id];
    kf_uuid_t       last_run = run_of(id).run_id;

    node->run++;
    node->directory += past == AFTER_WIPE;
    node->running = true;

    kf_registration_t registration = {
        .node_id = id,
        .cluster_id = uuid_of(0, 1),
        .directory_id = uuid_of(~(unsigned) id, node->directory),
        .run_id = run_of(id).run_id,
        .clean_run_id = past == AFTER_CLEAN_STOP ? last_run : (kf_uuid_t){{0}},
        .rack = kf_str(node->rack),
        .max_replicas = node->max_replicas};

    return decider_put(
               (kf_command_t){.registrations = {.items = &registration, .count = 1}})
        .error_code;
}

void
decider_start(int32_t node, decider_past_t past)
{
    assert_int_equal(decider_register(node, past), KF_NONE);
    decider_wait(0);
}

void
decider_found(int32_t node_count)
{
    for (int32_t node = 1; node <= node_count; node++) {
        decider_start(node, AFTER_CLEAN_STOP);
    }
}

void
decider_kill(int32_t node)
{
    decider.nodes[node].running = false;
    decider_wait(decider.config.broker_session_timeout_ms + 1);
}

void
decider_stop(int32_t node)
{
    kf_node_run_t run = run_of(node);

    decider_put((kf_command_t){.departures = {.items = &run, .count = 1}});
}

kf_error_t
decider_unregister(int32_t node)
{
    kf_node_run_t run = run_of(node);

    return put_one((kf_command_t){.doomed_nodes = {.items = &run, .count = 1}});
}

kf_error_t
decider_create(const char *topic, int32_t partitions, int16_t factor)
{
    kf_new_topic_t wanted = {decider_id(topic),
                             {kf_str(topic), partitions, .replication_factor = factor}};

    return put_one((kf_command_t){.new_topics = {.items = &wanted, .count = 1}});
}

kf_error_t
decider_create_on(const char *topic, kf_int32_array_t replicas)
{
    kf_new_topic_t                               wanted = {decider_id(topic),
                                                           {kf_str(topic), -1, .replication_factor = -1}};
    __typeof__(*wanted.wanted.assignments.items) assignment = {.broker_ids = replicas};

    wanted.wanted.assignments.items = &assignment;
    wanted.wanted.assignments.count = 1;

    return put_one((kf_command_t){.new_topics = {.items = &wanted, .count = 1}});
}

kf_error_t
decider_set(const char *topic, const char *name, const char *value)
{
    kf_config_edit_t edit = {kf_str(name), value ? KF_EDIT_SET : KF_EDIT_DELETE,
                             kf_str(value)};
    kf_alteration_t  alteration = {topic ? KF_SCOPE_TOPIC : KF_SCOPE_CLUSTER,
                                  decider_id(topic ? topic : ""),
                                  .edits = {.items = &edit, .count = 1}};

    return put_one((kf_command_t){.alterations = {.items = &alteration, .count = 1}});
}

const kf_partition_record_t *
decider_partition(const char *topic, int32_t index)
{
    const kf_partition_record_t *partition =
        kf_topic_partition(kf_image_topic(decider.image, kf_str(topic)), index);

    assert_non_null(partition);

    return partition;
}

static int64_t
broker_epoch(int32_t node_id)
{
    const kf_node_record_t *node = kf_image_node(decider.image, node_id);

    return node ? node->broker_epoch : -1;
}

kf_isr_change_t
decider_proposal(const char *topic, int32_t index, kf_int32_array_t isr,
                 kf_isr_member_t *members)
{
    const kf_partition_record_t *p = decider_partition(topic, index);
    kf_isr_change_t              change = {decider_id(topic),   index,
                                           p->leader,           broker_epoch(p->leader),
                                           p->leader_epoch,     p->partition_epoch,
                                           .isr.items = members};

    KF_EACH (id, isr) {
        *KF_PUSH(change.isr) = (kf_isr_member_t){*id, broker_epoch(*id)};
    }

    return change;
}

kf_error_t
decider_propose(kf_isr_change_t change)
{
    return put_one((kf_command_t){.isr_changes = {.items = &change, .count = 1}});
}

kf_error_t
decider_set_isr(const char *topic, int32_t index, kf_int32_array_t isr)
{
    kf_isr_member_t members[KF_MAX_REPLICAS];

    return decider_propose(decider_proposal(topic, index, isr, members));
}

kf_error_t
decider_elect(const char *topic, int32_t index, bool unclean)
{
    kf_election_t election = {decider_id(topic), index, unclean};

    return put_one((kf_command_t){.elections = {.items = &election, .count = 1}});
}

kf_error_t
decider_move(const char *topic, int32_t index, kf_int32_array_t replicas)
{
    kf_move_t move = {decider_id(topic), index, .replicas = replicas};

    return put_one((kf_command_t){.reassignments = {.items = &move, .count = 1}});
}

static void
show_list(FILE *out, const char *name, kf_int32_array_t ids)
{
    for (int32_t i = 0; i < ids.count; i++) {
        fprintf(out, "%s%d", i == 0 ? name : ",", ids.items[i]);
    }
}

const char *
decider_show(const char *topic, int32_t index)
{
    static char                  text[512];
    const kf_partition_record_t *p = decider_partition(topic, index);
    FILE                        *out = fmemopen(text, sizeof(text), "w");

    assert_non_null(out);
    fprintf(out, "leader=%d", p->leader);
    show_list(out, " replicas=", p->replicas);
    show_list(out, " isr=", p->isr);
    show_list(out, " elr=", p->elr);
    show_list(out, " last=", p->last_known_elr);
    show_list(out, " blank=", p->blank);
    show_list(out, " adding=", p->adding);
    show_list(out, " removing=", p->removing);

    if (kf_partition_min_isr(p) > 1) {
        fprintf(out, " min=%d", kf_partition_min_isr(p));
    }

    fclose(out);

    return text;
}
