/* Three sites with a replica of one partition each.  The test plays the controller. */

#ifndef KF_TEST_TRIO_H
#define KF_TEST_TRIO_H

#include "site.h"

#define TRIO_FOLDER "orders-0"

/* Node ids, which also count the arrays. */
enum {
    A,
    B,
    C,
    TRIO_NODES
};

typedef struct {
    char      path[256];
    int       directory; /* has the sites' directories "a", "b" and "c" */
    site_t    sites[TRIO_NODES];
    kf_log_t  logs[TRIO_NODES];
    kf_uuid_t topic_id;
    int64_t   serial; /* of the last batch */
    uint64_t  seed;

    /* The image.  At first A leads all three in epoch 0, with a min_isr of 2. */
    int     leader;
    int32_t leader_epoch;
    int32_t partition_epoch;
    int32_t min_isr;
    bool    in_isr[TRIO_NODES];
    bool    fenced[TRIO_NODES];
    int64_t broker_epochs[TRIO_NODES];

    kf_appended_t appended; /* the last of each */
    site_answer_t answer;
} trio_t;

extern trio_t trio;

int  trio_setup(void **state);
int  trio_teardown(void **state);
void trio_start_over(void);

#define TRIO_TEST(name) cmocka_unit_test_setup_teardown(name, trio_setup, trio_teardown)
#define TRIO_CASE(name) static void name(void **state __attribute__((unused)))

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `node` is a declarator */
#define TRIO_EACH(node) for (int node = A; (node) < TRIO_NODES; (node)++)

uint32_t trio_random(uint32_t below);

/* Shows the image to one node, or to all. */
void trio_show(int node);
void trio_publish(void);

/* These change the image and publish it.  An ISR is spelt as in "ac". */
void trio_elect(int leader);
void trio_set_isr(const char *isr);

void trio_restart(int node);
void trio_pass_time(int64_t ms);
void trio_set_segment_bytes(int64_t bytes);

/* As after a worker died with the head locked. */
void trio_unload(int node);

/* On the leader.  Each gives the log's new end. */
int64_t trio_append(site_batch_t batch);
int64_t trio_fill(int batches);

/* A follower's request is served, into `trio.answer`. */
kf_log_status_t trio_ask(int node, size_t max_bytes);

/* That, and the follower applies the answer. */
void trio_fetch(int node);

/* Fetches until nothing is left, and the leader knows it. */
void trio_catch_up(int node);
void trio_catch_up_all(void);

void trio_checkpoint(int node);
void trio_compact(int node);

int64_t trio_end(int node);
int64_t trio_watermark(int node);

/* The node has exactly the leader's batches from its own log start on. */
void trio_expect_copy(int node);

/* The ISR that the leader proposes, or NULL for none. */
void trio_expect_proposal(const char *isr);

void trio_expect_report(int node, const char *text);

/* A segment's file in the node's directory; valid until the next call. */
const char *trio_file(int64_t segment, kf_segment_file_t file);

#endif
