#include "trio.h"

#include <stdio.h>

#include "seeds.h"

#define MAX_FETCHES 1000

trio_t trio;

uint32_t
trio_random(uint32_t below)
{
    return (uint32_t) seed_draw(&trio.seed, below);
}

void
trio_show(int node)
{
    kf_casting_t casting = {node == trio.leader ? KF_LOG_LEADER
                            : trio.leader < 0   ? KF_LOG_IDLE
                                                : KF_LOG_FOLLOWER,
                            trio.leader_epoch, trio.partition_epoch,
                            .min_isr = trio.min_isr};

    TRIO_EACH (other) {
        if (other != node) {
            casting.others[casting.count++] =
                (kf_other_replica_t){other, trio.broker_epochs[other], trio.in_isr[other],
                                     !trio.fenced[other]};
        }
    }

    kf_head_take_role(&trio.logs[node], &casting);
}

void
trio_publish(void)
{
    TRIO_EACH (node) {
        trio_show(node);
    }
}

void
trio_elect(int leader)
{
    trio.leader = leader;
    trio.leader_epoch++;
    trio.partition_epoch++;
    trio_publish();
}

void
trio_set_isr(const char *isr)
{
    TRIO_EACH (node) {
        trio.in_isr[node] = strchr(isr, 'a' + node) != NULL;
    }

    trio.partition_epoch++;
    trio_publish();
}

void
trio_restart(int node)
{
    site_restart(&trio.sites[node]);
    trio.logs[node] = site_assign(&trio.sites[node], 0, TRIO_FOLDER, trio.topic_id);
    trio_show(node);
}

int
trio_setup(void **state)
{
    (void) state;
    trio = (trio_t){.topic_id = kf_uuid_random(), .seed = 1, .min_isr = 2};
    trio.directory = outage_mount(trio.path);

    TRIO_EACH (node) {
        site_open(&trio.sites[node], trio.directory, (char[]){(char) ('a' + node), 0});
        trio.logs[node] = site_assign(&trio.sites[node], 0, TRIO_FOLDER, trio.topic_id);
        trio.broker_epochs[node] = 10;
    }

    trio_set_isr("abc");

    return 0;
}

int
trio_teardown(void **state)
{
    (void) state;

    TRIO_EACH (node) {
        site_close(&trio.sites[node]);
    }

    disk_unmount(trio.path, trio.directory);
    kf_codecs_release();

    return 0;
}

void
trio_start_over(void)
{
    trio_teardown(NULL);
    trio_setup(NULL);
}

void
trio_pass_time(int64_t ms)
{
    TRIO_EACH (node) {
        trio.sites[node].rules.now_ms += ms;
        trio.sites[node].lag.now_ms += ms;
    }
}

void
trio_set_segment_bytes(int64_t bytes)
{
    TRIO_EACH (node) {
        trio.sites[node].rules.segment_bytes = bytes;
    }
}

void
trio_unload(int node)
{
    kf_view_t view = site_view(&trio.logs[node]);

    view.state = KF_HEAD_UNLOADED;
    kf_log_publish(&trio.logs[node], &view);
}

int64_t
trio_append(site_batch_t batch)
{
    batch.serial = ++trio.serial;
    assert_int_equal(site_append(&trio.logs[trio.leader], batch, &trio.appended),
                     KF_LOG_OK);

    return trio.appended.end_offset;
}

int64_t
trio_fill(int batches)
{
    for (int i = 0; i < batches; i++) {
        trio_append((site_batch_t){.key = (int) trio.serial});
    }

    return trio.appended.end_offset;
}

kf_log_status_t
trio_ask(int node, size_t max_bytes)
{
    kf_replica_fetch_t fetch = {node, .broker_epoch = trio.broker_epochs[node]};

    assert_int_equal(site_position(&trio.logs[node], &fetch.position), KF_LOG_OK);
    site_serve(&trio.logs[trio.leader], &fetch, max_bytes, &trio.answer);

    return trio.answer.status;
}

void
trio_fetch(int node)
{
    trio_ask(node, SITE_ANSWER_BYTES);
    assert_int_equal(site_apply(&trio.logs[node], &trio.answer), KF_LOG_OK);
}

void
trio_catch_up(int node)
{
    int fetches = 0;

    do {
        assert_true(++fetches < MAX_FETCHES);
        trio_fetch(node);
    } while (trio.answer.status != KF_LOG_OK || trio.answer.divergence.epoch >= 0
             || trio.answer.len > 0);
}

void
trio_catch_up_all(void)
{
    for (int round = 0; round < 2; round++) {
        TRIO_EACH (node) {
            if (node != trio.leader) {
                trio_catch_up(node);
            }
        }
    }
}

void
trio_checkpoint(int node)
{
    site_view(&trio.logs[node]);
    assert_int_equal(site_job(&trio.logs[node], KF_JOB_CHECKPOINT), KF_LOG_OK);
}

void
trio_compact(int node)
{
    kf_cleaning_t *cleaning = site_start_cleaning(&trio.logs[node]);

    assert_non_null(cleaning);

    for (bool done = false; !done;) {
        assert_int_equal(kf_cleaning_step(cleaning, 1 << 20, &done), KF_LOG_OK);
    }

    kf_cleaning_free(cleaning);
}

int64_t
trio_end(int node)
{
    return site_view(&trio.logs[node]).active.end_offset;
}

int64_t
trio_watermark(int node)
{
    return site_view(&trio.logs[node]).high_watermark.offset;
}

void
trio_expect_copy(int node)
{
    const kf_log_t *leader = &trio.logs[trio.leader], *copy = &trio.logs[node];
    kf_view_t       original = kf_view_to_end(site_view(leader));
    kf_view_t       view = kf_view_to_end(site_view(copy));
    kf_batch_t      expected, found;
    int64_t         offset = view.log_start_offset > original.log_start_offset
                                 ? view.log_start_offset
                                 : original.log_start_offset;

    assert_int_equal(view.active.end_offset, original.active.end_offset);

    while (site_read(leader, &original, offset, &expected)) {
        assert_true(site_read(copy, &view, offset, &found));
        assert_int_equal(found.base_offset, expected.base_offset);
        assert_int_equal(found.leader_epoch, expected.leader_epoch);
        assert_int_equal(found.crc, expected.crc);
        offset = kf_batch_last_offset(&expected) + 1;
    }

    assert_int_equal(offset, view.active.end_offset);
}

void
trio_expect_proposal(const char *isr)
{
    const site_t     *site = &trio.sites[trio.leader];
    kf_isr_proposal_t proposal;

    site_view(&trio.logs[trio.leader]);
    assert_int_equal(
        kf_log_review_isr(&trio.logs[trio.leader], &site->rules, site->lag, &proposal),
        KF_LOG_OK);
    assert_int_equal(proposal.wanted, isr != NULL);

    if (isr == NULL) {
        return;
    }

    assert_int_equal(proposal.leader_epoch, trio.leader_epoch);
    assert_int_equal(proposal.partition_epoch, trio.partition_epoch);
    assert_int_equal(proposal.count + 1, strlen(isr));

    for (int i = 0; i < proposal.count; i++) {
        int32_t node = proposal.followers[i].node_id;

        assert_non_null(strchr(isr, 'a' + node));
        assert_int_equal(proposal.followers[i].broker_epoch, trio.broker_epochs[node]);
    }
}

void
trio_expect_report(int node, const char *text)
{
    if (strstr(trio.sites[node].reports, text) == NULL) {
        fail_msg("no \"%s\" among the reports:\n%s", text, trio.sites[node].reports);
    }
}

const char *
trio_file(int64_t segment, kf_segment_file_t file)
{
    static char path[64];

    snprintf(path, sizeof(path), TRIO_FOLDER "/%s", kf_segment_name(segment, file).text);

    return path;
}
