/*
 * A cluster in one thread, driven by a seed.
 *
 * Each node has a real zone and directory, and runs the product's publisher, fetchers,
 * ISR review and storage; the controller runs kf_decide().  These files stand in for the
 * event loop, the network and the consensus log, by defining the functions of
 * base/loop.h, peer/channel.h and node/mailbox.h.  They also make the calls into storage
 * that the handlers of Fetch and Produce and the janitor make.
 */

#ifndef KF_TEST_SIM_H
#define KF_TEST_SIM_H

#include "../support/outage.h"
#include "controller/decide.h"
#include "replication/duty.h"
#include "storage/trim.h"

#define SIM_NODES       4
#define SIM_TOPIC       "t"
#define SIM_MAX_OFFSETS 4096
#define SIM_KEYS        24

/* The topic's partitions. */
enum {
    SIM_WHOLE,     /* keeps all, and has an idempotent producer too */
    SIM_TRIMMED,   /* by DeleteRecords and retention */
    SIM_COMPACTED, /* and trimmed */
    SIM_PARTITIONS
};

typedef struct {
    int32_t id;
    char    path[300];

    /* The machine. */
    bool      running;
    bool      forgetful;  /* it may have lost records, and no later run has registered */
    bool      lost_power; /* ever */
    int64_t   paused_until_ms;
    int64_t   stale_until_ms;              /* it gets no entries of the metadata log */
    int64_t   slow_until_ms;               /* its commands are late */
    int64_t   cut_until_ms[SIM_NODES + 1]; /* what it sends there is lost */
    kf_zone_t zone;

    /* The worker. */
    kf_node_t       node;
    kf_replicator_t replicator;
    kf_mailbox_t    mailbox;
    kf_image_t     *image; /* that the entries are applied to */
    kf_cleaning_t  *cleaning;
    bool            changed; /* a log has, so parked requests look again */
} sim_node_t;

typedef struct sim_event sim_event_t;
typedef void             sim_handler_t(sim_event_t *event);

struct sim_event {
    int64_t        at_ms;
    sim_node_t    *node; /* it waits while that is paused, and dies with its worker */
    sim_handler_t *run;
    void          *subject; /* by which it can be cancelled */
    bool           parked;  /* it also runs when a log of the node changes */
    size_t         size;
    TAILQ_ENTRY(sim_event) link;
    _Alignas(max_align_t) uint8_t data[];
};

/* What the runs so far have come across. */
typedef struct {
    int64_t steps;
    int64_t acknowledged;
    int64_t repeats; /* retries that a leader knew */
    int64_t elections;
    int64_t from_elr;
    int64_t last_resorts;
    int64_t joins;
    int64_t moves;
    int64_t cuts;
    int64_t fresh_starts;
    int64_t compactions;
    int64_t torn_jobs;
    int64_t losses; /* of records that a node had, to a power cut or a wipe */
} sim_tally_t;

typedef struct {
    uint64_t random;
    int64_t  now_ms;
    bool     tracing;
    uint32_t digest;   /* of the trace, printed or not */
    bool     stormy;   /* messages are lost, late and repeated */
    bool     promises; /* the faults are such that nothing committed may be lost */
    int32_t  least_min_isr;
    char     path[256];
    int      directory;
    kf_broker_config_t config;
    kf_peer_t          peers[SIM_NODES];
    sim_node_t         nodes[SIM_NODES];
    sim_node_t        *current;
    sim_node_t        *proposer; /* of the last ISR that would grow */
    sim_node_t        *joiner;
    sim_node_t        *elected; /* last */
    kf_image_t        *image;   /* all that is committed */
    sim_tally_t        tally;
} sim_t;

extern sim_t           sim;
extern const kf_uuid_t sim_topic_id;

#define SIM_EACH(node)                                                                   \
    /* NOLINTNEXTLINE(bugprone-macro-parentheses): `node` is a declarator */             \
    for (sim_node_t *node = sim.nodes; (node) < sim.nodes + SIM_NODES; (node)++)

static inline sim_node_t *
sim_node(int32_t id)
{
    return &sim.nodes[id - 1];
}

/* loop.c */

uint32_t    sim_random(uint32_t below);
bool        sim_chance(uint32_t percent);
sim_node_t *sim_any_node(void);

void           sim_trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void sim_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Each copies `data`.  A node may be NULL, for the world outside them. */
sim_event_t *sim_after(int64_t delay_ms, sim_node_t *node, sim_handler_t *run,
                       const void *data, size_t size);
void         sim_send(const sim_node_t *from, sim_node_t *to, sim_handler_t *run,
                      const void *data, size_t size);

void sim_again(const sim_event_t *event, int64_t delay_ms, bool parked);
void sim_cancel(const void *subject);

/* A task of the node that has not run yet is cut short by the death of its worker. */
void sim_tear_task(sim_node_t *node);
bool sim_has_task(const sim_node_t *node);
void sim_drop_events(const sim_node_t *node);

/* Runs events for that long, and checks after each. */
void sim_run(int64_t ms);

/* nodes.c */

void sim_start(sim_node_t *node);
void sim_replace_worker(sim_node_t *node);
void sim_kill(sim_node_t *node);
void sim_stop(sim_node_t *node); /* cleanly, if it is registered */
void sim_cut_power(sim_node_t *node);
void sim_wipe(sim_node_t *node);

bool sim_is_registered(sim_node_t *node, const kf_image_t *image);

/* The partition in an image, or NULL before the topic is there. */
const kf_partition_record_t *sim_partition(const kf_image_t *image, int32_t index);

/* False if the node has no such replica. */
bool sim_log(sim_node_t *node, int32_t index, kf_log_t *log, kf_log_rules_t *rules);

/* Starts the job that `status` asks for.  True if the call should be made again later. */
bool sim_awaits(const kf_log_t *log, const kf_log_rules_t *rules, kf_log_status_t status);

/* quorum.c */

void sim_quorum_open(void);
void sim_quorum_close(void);
void sim_quorum_depose(int64_t outage_ms);

/* A node's regular word with the controller. */
void sim_quorum_greet(sim_node_t *node);

/* Sends it as a client would, who waits for no answer. */
void sim_command(const kf_command_t *command);

/* clients.c */

void sim_clients_open(void);
void sim_clients_stop(void);
void sim_produce(int32_t index); /* one batch, with acks=all */

/* checks.c */

void sim_checks_open(void);
void sim_check_node(sim_node_t *node);
void sim_check_entry(const kf_change_t *change); /* before it is applied */
void sim_check_image(void);                      /* after that */
void sim_note_restart(const sim_node_t *node);
void sim_note_deletion(int32_t index, int64_t offset);
void sim_check_acknowledgement(int32_t index, const kf_appended_t *appended,
                               int64_t serial);

/* Batches are known by their serial, which is their timestamp and decides their key. */
static inline int32_t
sim_key(int64_t serial)
{
    return (int32_t) (((uint64_t) serial * 2654435761U >> 8) % SIM_KEYS);
}

/* NULL once all is in sync and every replica is the same, or else what is missing. */
const char *sim_unrest(void);

/* verify.c */

void sim_verify(const sim_node_t *node);

#endif
