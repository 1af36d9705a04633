/*
 * The controller, on a consensus log that is simply an array.  Any running node may lead
 * it, with outages in between.  Nodes get its entries late, and commands reach it late,
 * twice or never.
 */

#include <inttypes.h>

#include "node/publish.h"
#include "sim.h"

#define MAX_ENTRIES         4096
#define HOUSEKEEPING_MS     50
#define QUESTION_TIMEOUT_MS 400

typedef struct {
    kf_registration_t registration;
    int64_t           applied_index;
    int64_t           sent_ms;
} card_t;

typedef struct {
    sim_node_t *asker; /* or NULL */
    int64_t     ticket;
    size_t      len;
    char        bytes[1024];
} letter_t;

typedef struct {
    int64_t    ticket;
    int64_t    index;
    kf_error_t error;
} reply_t;

static const kf_format_t format = {.flexible = true};

static struct {
    kf_arena_t   arena;
    kf_encoded_t entries[MAX_ENTRIES]; /* by index */
    sim_node_t  *leader;
    int64_t      leading_since_ms;
    int64_t      vacant_until_ms;
    int64_t      card_ms[SIM_NODES]; /* when the newest was sent */
    kf_pulse_t   pulses[SIM_NODES];
    int64_t      last_ticket;
} quorum;

static void
take_entries(sim_event_t *event)
{
    sim_node_t *node = event->node;
    int64_t     index = *(int64_t *) event->data;

    if (index <= node->image->index || index < node->zone.shared->image_index
        || sim.now_ms < node->stale_until_ms) {
        return;
    }

    for (int64_t next = node->image->index + 1; next <= index; next++) {
        assert_true(kf_image_apply(node->image, next, KF_IMAGE_ON_DISK,
                                   quorum.entries[next].bytes, quorum.entries[next].len));
    }

    sim_trace("node %d publishes entry %" PRId64, node->id, index);
    assert_null(kf_publish(&node->node, &node->image, index));
}

/* A node that is behind may stop at any entry on its way. */
static void
send_entries(sim_node_t *node)
{
    int64_t index = sim.image->index;

    if (node->running && node->image->index < index) {
        index -=
            sim.stormy && sim_chance(25) ? sim_random(index - node->image->index) : 0;
        sim_send(quorum.leader, node, take_entries, &index, sizeof(index));
    }
}

static void
commit(const kf_change_t *change)
{
    int64_t       index = sim.image->index + 1;
    kf_encoded_t *entry = &quorum.entries[index];

    assert_true(index < MAX_ENTRIES);
    assert_true(kf_change_encode(&quorum.arena, change, KF_IMAGE_ON_DISK, entry));
    sim_check_entry(change);
    assert_true(
        kf_image_apply(sim.image, index, KF_IMAGE_ON_DISK, entry->bytes, entry->len));
    assert_true(kf_image_resolve(sim.image, &sim.config));
    sim_check_image();

    SIM_EACH (node) {
        send_entries(node);
    }
}

static reply_t
consider(const kf_command_t *command)
{
    kf_arena_t     arena = {.limit = SIZE_MAX};
    kf_decision_t  decision;
    kf_situation_t situation = {.image = sim.image,
                                .config = sim.image->config,
                                .max_partitions = 100,
                                .max_image_bytes = 100000,
                                .configured = &sim.config,
                                .now_ms = sim.now_ms,
                                .leading_since_ms = quorum.leading_since_ms,
                                .peer_count = SIM_NODES,
                                .pulses = {quorum.pulses, .count = SIM_NODES},
                                .thorough = true,
                                .rebalance = sim.stormy && sim_chance(1)};

    assert_true(kf_decide(&situation, command, &arena, &decision));
    assert_false(decision.unfinished);

    KF_EACH (verdict, decision.outcome.verdicts) {
        if (verdict->error_code != KF_NONE) {
            sim_trace("the controller refuses with error %d %.*s", verdict->error_code,
                      KF_STR_ARGS(verdict->message));
        }
    }

    if (decision.changes) {
        commit(&decision.change);
    }

    kf_arena_free(&arena);

    return (reply_t){.index = sim.image->index, .error = decision.outcome.error_code};
}

static bool
is_awake(const sim_node_t *node)
{
    return node != NULL && node->running && node->paused_until_ms <= sim.now_ms;
}

static bool
reaches_leader(const sim_node_t *node)
{
    return is_awake(quorum.leader)
           && (node == NULL || node->cut_until_ms[quorum.leader->id] <= sim.now_ms);
}

void
sim_quorum_depose(int64_t outage_ms)
{
    quorum.leader = NULL;
    quorum.vacant_until_ms = sim.now_ms + outage_ms;
}

static void
keep_house(sim_event_t *event)
{
    sim_node_t *candidate = sim_any_node();

    sim_again(event, HOUSEKEEPING_MS, false);

    if (is_awake(quorum.leader)) {
        consider(&(kf_command_t){.housekeeping = true});

    } else if (quorum.leader != NULL) {
        sim_quorum_depose(sim_random(300));

    } else if (sim.now_ms >= quorum.vacant_until_ms && is_awake(candidate)) {
        sim_trace("node %d is the controller", candidate->id);
        quorum.leader = candidate;
        quorum.leading_since_ms = sim.now_ms;
        memset(quorum.pulses, 0, sizeof(quorum.pulses));
    }
}

/* Cards come in order, and a controller reads only those that it has asked for. */
static void
take_card(sim_event_t *event)
{
    card_t            *card = (card_t *) event->data;
    kf_registration_t *registration = &card->registration;
    sim_node_t        *node = sim_node(registration->node_id);

    if (!reaches_leader(node) || card->sent_ms < quorum.leading_since_ms
        || card->sent_ms <= quorum.card_ms[node->id - 1]) {
        return;
    }

    quorum.card_ms[node->id - 1] = card->sent_ms;
    quorum.pulses[node->id - 1] =
        (kf_pulse_t){node->id, registration->run_id, card->applied_index, sim.now_ms};
    registration->caught_up = node == quorum.leader;
    assert_int_equal(
        consider(&(kf_command_t){.registrations = {registration, .count = 1}}).error,
        KF_NONE);
    send_entries(node);
}

void
sim_quorum_greet(sim_node_t *node)
{
    const kf_shared_t *shared = node->zone.shared;
    card_t             card = {{.node_id = node->id,
                                .cluster_id = sim_topic_id,
                                .directory_id = shared->self.directory_id,
                                .run_id = kf_zone_run_id(&node->zone),
                                .clean_run_id = shared->self.clean_run_id},
                               shared->image_index,
                               sim.now_ms};

    sim_send(node, NULL, take_card, &card, sizeof(card));
}

static void
take_reply(sim_event_t *event)
{
    const reply_t *reply = (reply_t *) event->data;
    kf_question_t *question = &event->node->replicator.review.question;

    if (question->ticket == reply->ticket) {
        kf_outcome_t *outcome = kf_schema_new(question->arena, &kf_outcome_schema, 1);

        assert_non_null(outcome);
        outcome->index = reply->index;
        outcome->error_code = reply->error;
        question->answer = outcome;
        kf_mailbox_withdraw(question);
    }
}

static void
take_letter(sim_event_t *event)
{
    letter_t  *letter = (letter_t *) event->data;
    kf_arena_t arena = {.limit = SIZE_MAX};

    if (!reaches_leader(letter->asker)) {
        return;
    }

    if (letter->asker != NULL && sim.now_ms < letter->asker->slow_until_ms) {
        sim_again(event, letter->asker->slow_until_ms - sim.now_ms + sim_random(50),
                  false);
        return;
    }

    const kf_command_t *command = kf_decode_new(&arena, format, &kf_command_schema,
                                                (kf_str_t){letter->bytes, letter->len});

    assert_non_null(command);

    reply_t reply = consider(command);

    reply.ticket = letter->ticket;

    if (letter->asker != NULL) {
        sim_send(quorum.leader, letter->asker, take_reply, &reply, sizeof(reply));
    }

    kf_arena_free(&arena);
}

static void
post(sim_node_t *asker, int64_t ticket, const kf_command_t *command)
{
    kf_arena_t   arena = {.limit = SIZE_MAX};
    letter_t     letter = {asker, .ticket = ticket};
    kf_encoded_t encoded;

    assert_true(kf_encode(&arena, format, &kf_command_schema, command, 0, &encoded));
    assert_true(encoded.len <= sizeof(letter.bytes));
    memcpy(letter.bytes, encoded.bytes, letter.len = encoded.len);
    sim_send(asker, NULL, take_letter, &letter, sizeof(letter));
    kf_arena_free(&arena);
}

void
sim_command(const kf_command_t *command)
{
    post(NULL, 0, command);
}

static void
note_joiner(sim_node_t *proposer, const kf_command_t *command)
{
    KF_EACH (change, command->isr_changes) {
        KF_EACH (member, change->isr) {
            if (!kf_ids_have(sim_partition(sim.image, change->partition)->isr,
                             member->node_id)) {
                sim.proposer = proposer;
                sim.joiner = sim_node(member->node_id);
            }
        }
    }
}

bool
kf_mailbox_ask(kf_mailbox_t *mailbox, kf_question_t *question, const kf_schema_t *schema,
               const void *value)
{
    sim_node_t *node = KF_OWNER(mailbox, sim_node_t, mailbox);
    reply_t     timeout = {++quorum.last_ticket, .error = KF_REQUEST_TIMED_OUT};

    assert_ptr_equal(schema, &kf_command_schema);
    note_joiner(node, value);
    question->answer = NULL;
    question->ticket = timeout.ticket;
    post(node, question->ticket, value);
    sim_after(QUESTION_TIMEOUT_MS, node, take_reply, &timeout, sizeof(timeout));

    return true;
}

void
kf_mailbox_withdraw(kf_question_t *question)
{
    question->ticket = 0;
}

void
sim_quorum_open(void)
{
    memset(&quorum, 0, sizeof(quorum));
    quorum.arena.limit = SIZE_MAX;
    sim.image = kf_image_new();
    assert_true(kf_image_resolve(sim.image, &sim.config));
    sim_after(0, NULL, keep_house, NULL, 0);
}

void
sim_quorum_close(void)
{
    kf_image_drop(sim.image);
    kf_arena_free(&quorum.arena);
}
