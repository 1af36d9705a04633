/*
 * What must hold after every step.  Each replica's records are read back from its files,
 * and whatever has once been below any high watermark goes into the partition's ledger.
 *
 * Always: two replicas with one leader epoch at an offset have the same record there.
 * While the faults keep within what the cluster promises to bear:
 *   - below its high watermark, each replica has just what the ledger has;
 *   - an acknowledged batch is in the ledger, has been on min.insync.replicas nodes, and
 *     is there once if its producer is idempotent;
 *   - whoever the controller could elect has the whole ledger.
 */

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "sim.h"

#define MAX_SERIALS 8192

typedef struct {
    int32_t serial; /* 0 in a gap */
    int32_t epoch;
} record_t;

/* A replica, as it was when it was last loaded. */
typedef struct {
    bool             current;
    const kf_head_t *head; /* NULL after a restart */
    uint32_t         incarnation;
    uint32_t         generation;
    int64_t          start;
    int64_t          end;
    int64_t          watermark;
    int64_t          matched; /* it agrees with the ledger before this */
    record_t         records[SIM_MAX_OFFSETS];
} mirror_t;

typedef struct {
    int64_t  end;
    int64_t  deleted; /* the most that DeleteRecords has been asked for */
    int64_t  last_of_key[SIM_KEYS];
    record_t records[SIM_MAX_OFFSETS];
    mirror_t mirrors[SIM_NODES];
} ledger_t;

static struct {
    ledger_t ledgers[SIM_PARTITIONS];

    struct {
        uint8_t holders; /* a bit for each node that has had it */
        bool    idempotent;
        int32_t offset; /* in the ledger, counted from 1 */
    } batches[MAX_SERIALS];
} known;

void
sim_checks_open(void)
{
    memset(&known, 0, sizeof(known));
}

void
sim_note_deletion(int32_t index, int64_t offset)
{
    known.ledgers[index].deleted = MAX(known.ledgers[index].deleted, offset);
}

static mirror_t *
mirror_of(const sim_node_t *node, int32_t index)
{
    return &known.ledgers[index].mirrors[node->id - 1];
}

void
sim_note_restart(const sim_node_t *node)
{
    for (int32_t index = 0; index < SIM_PARTITIONS; index++) {
        mirror_t *mirror = mirror_of(node, index);

        mirror->current = false;
        mirror->head = NULL;
        mirror->watermark = 0;
    }
}

static void
take_batch(const sim_node_t *node, int32_t index, const kf_batch_t *batch)
{
    mirror_t *mirror = mirror_of(node, index);
    record_t  record = {(int32_t) batch->max_timestamp, batch->leader_epoch};

    assert_in_range(batch->max_timestamp, 1, MAX_SERIALS - 1);
    assert_in_range(kf_batch_last_offset(batch), 0, SIM_MAX_OFFSETS - 1);
    known.batches[record.serial].holders |= 1 << node->id;
    known.batches[record.serial].idempotent = batch->producer_id > 0;

    for (; mirror->end <= kf_batch_last_offset(batch); mirror->end++) {
        mirror->records[mirror->end] =
            mirror->end >= batch->base_offset ? record : (record_t){0};
    }

    SIM_EACH (peer) {
        const mirror_t *other = mirror_of(peer, index);
        record_t        theirs = other->records[batch->base_offset];

        if (batch->base_offset >= other->start && batch->base_offset < other->end
            && theirs.serial != 0 && theirs.epoch == record.epoch
            && theirs.serial != record.serial) {
            sim_fail("t-%d has two records of epoch %d at offset %" PRId64, index,
                     record.epoch, batch->base_offset);
        }
    }
}

static void
read_on(const sim_node_t *node, int32_t index, const kf_log_t *log,
        const kf_log_rules_t *rules, const kf_view_t *view)
{
    static uint8_t bytes[1 << 16];
    mirror_t      *mirror = mirror_of(node, index);
    kf_slice_t     slice;
    kf_handle_t   *handle;
    kf_batch_t     batch;
    int            fd;

    while (mirror->end < view->active.end_offset) {
        assert_int_equal(
            kf_log_locate(log, rules, view, mirror->end, sizeof(bytes), &slice),
            KF_LOG_OK);

        if (slice.available == 0) {
            mirror->records[mirror->end++] = (record_t){0};
            continue;
        }

        assert_true(slice.available <= sizeof(bytes));
        assert_int_equal(kf_log_open_slice(log, view, &slice, &handle, &fd), KF_LOG_OK);
        assert_int_equal(pread(fd, bytes, slice.available, slice.position),
                         slice.available);
        kf_handle_put(handle);

        for (size_t at = 0; at < slice.available; at += batch.size) {
            assert_true(kf_batch_parse(bytes + at, &batch));
            assert_true(batch.size <= slice.available - at);
            assert_true(kf_batch_intact(bytes + at, &batch));
            take_batch(node, index, &batch);
        }
    }
}

static bool
may_be_compacted(int32_t index, int64_t offset)
{
    const ledger_t *ledger = &known.ledgers[index];

    return index == SIM_COMPACTED && offset < ledger->end
           && ledger->last_of_key[sim_key(ledger->records[offset].serial)] > offset;
}

/* The replica has the ledger's records before `end`, less those that may be removed. */
static void
expect_ledger(const sim_node_t *node, int32_t index, int64_t end, const char *why)
{
    const ledger_t *ledger = &known.ledgers[index];
    mirror_t       *mirror = mirror_of(node, index);

    if (mirror->end < end) {
        sim_fail("node %d %s, but its t-%d ends at %" PRId64 " and %" PRId64
                 " is committed",
                 node->id, why, index, mirror->end, end);
    }

    if (mirror->start > ledger->deleted) {
        sim_fail("t-%d starts at %" PRId64 " on node %d, which nobody asked for", index,
                 mirror->start, node->id);
    }

    for (int64_t at = MAX(mirror->matched, mirror->start); at < end; at++) {
        record_t own = mirror->records[at], committed = ledger->records[at];

        if (own.serial == 0
                ? !may_be_compacted(index, at)
                : own.serial != committed.serial || own.epoch != committed.epoch) {
            sim_fail("node %d %s, but has batch %d of epoch %d at offset %" PRId64
                     " of t-%d, where batch %d of epoch %d is committed",
                     node->id, why, own.serial, own.epoch, at, index, committed.serial,
                     committed.epoch);
        }
    }

    mirror->matched = MAX(mirror->matched, end);
}

static void
extend_ledger(int32_t index, const mirror_t *mirror)
{
    ledger_t *ledger = &known.ledgers[index];

    for (int64_t at = ledger->end; at < mirror->watermark; at++) {
        record_t record = mirror->records[at];
        int32_t *first = &known.batches[record.serial].offset;

        if (at < mirror->start || record.serial == 0) {
            sim_fail("offset %" PRId64 " of t-%d was removed before it was committed", at,
                     index);
        }

        if (known.batches[record.serial].idempotent && *first != 0
            && ledger->records[at - 1].serial != record.serial) {
            sim_fail("an idempotent batch is at offsets %d and %" PRId64, *first - 1, at);
        }

        *first = *first ? *first : (int32_t) at + 1;
        ledger->records[at] = record;
        ledger->last_of_key[sim_key(record.serial)] = at;
        ledger->end = at + 1;
    }
}

static void
check_candidates(int32_t index)
{
    const kf_partition_record_t *partition = sim_partition(sim.image, index);

    SIM_EACH (node) {
        bool in_isr = partition != NULL && kf_ids_have(partition->isr, node->id);
        bool in_elr = partition != NULL && kf_ids_have(partition->elr, node->id);

        if (sim.promises && (in_isr || in_elr) && !node->forgetful
            && mirror_of(node, index)->current) {
            expect_ledger(node, index, known.ledgers[index].end,
                          in_isr ? "is in the ISR" : "is eligible to lead");
        }
    }
}

/* False if it is not loaded. */
static bool
refresh(sim_node_t *node, int32_t index)
{
    mirror_t      *mirror = mirror_of(node, index);
    kf_log_t       log;
    kf_log_rules_t rules;
    kf_view_t      view;

    if (!sim_log(node, index, &log, &rules) || kf_log_view(&log, &view) != KF_LOG_OK) {
        return mirror->current = false;
    }

    /* A swap of segments that is under way hides them. */
    if (log.head->preparer != 0 && view.generation != mirror->generation) {
        return mirror->current = false;
    }

    int64_t end = mirror->end, watermark = mirror->watermark;
    bool same_head = mirror->head == log.head && mirror->incarnation == log.incarnation;

    if (!mirror->current || !same_head || mirror->generation != view.generation) {
        mirror->end = view.log_start_offset;
        mirror->matched = 0;
    }

    sim.tally.losses += mirror->head == NULL && view.active.end_offset < end;
    mirror->current = true;
    mirror->head = log.head;
    mirror->incarnation = log.incarnation;
    mirror->generation = view.generation;
    mirror->start = view.log_start_offset;
    mirror->watermark = view.high_watermark.offset;
    view = kf_view_to_end(view);
    read_on(node, index, &log, &rules, &view);

    if (mirror->end != end || mirror->watermark != watermark) {
        sim_trace("node %d: t-%d is %" PRId64 "..%" PRId64 ", committed to %" PRId64
                  ", in epoch %d%s",
                  node->id, index, mirror->start, mirror->end, mirror->watermark,
                  view.leader_epoch, view.role == KF_LOG_LEADER ? " as leader" : "");
    }

    assert_int_equal(mirror->end, view.active.end_offset);
    assert_in_range(mirror->watermark, mirror->start, mirror->end);

    if (sim.promises && same_head && mirror->watermark < watermark
        && mirror->start < mirror->end) {
        sim_fail("the high watermark of t-%d falls on node %d", index, node->id);
    }

    return true;
}

void
sim_check_node(sim_node_t *node)
{
    for (int32_t index = 0; index < SIM_PARTITIONS; index++) {
        const mirror_t *mirror = mirror_of(node, index);

        if (refresh(node, index) && sim.promises) {
            extend_ledger(index, mirror);
            expect_ledger(node, index, mirror->watermark, "shows it to consumers");
            check_candidates(index);
        }
    }
}

void
sim_check_acknowledgement(int32_t index, const kf_appended_t *appended, int64_t serial)
{
    const ledger_t *ledger = &known.ledgers[index];
    int             copies = __builtin_popcount(known.batches[serial].holders);

    sim.tally.acknowledged++;
    sim.tally.repeats += appended->original_timestamp >= 0;
    sim_trace("batch %" PRId64 " is acknowledged at %" PRId64 " of t-%d", serial,
              appended->base_offset, index);

    for (int64_t at = appended->base_offset; sim.promises && at < appended->end_offset;
         at++) {
        if (at >= ledger->end || ledger->records[at].serial != serial) {
            sim_fail("batch %" PRId64 " is acknowledged at %" PRId64
                     " of t-%d, and is not committed there",
                     serial, at, index);
        }
    }

    if (sim.promises && copies < sim.least_min_isr) {
        sim_fail("batch %" PRId64 " is acknowledged with %d copies", serial, copies);
    }
}

static void
show_ids(FILE *out, const char *name, kf_int32_array_t ids)
{
    for (int32_t i = 0; i < ids.count; i++) {
        fprintf(out, "%s%d", i == 0 ? name : ",", ids.items[i]);
    }
}

static void
trace_partition(int32_t index, const kf_partition_record_t *p)
{
    char  text[256];
    FILE *out = fmemopen(text, sizeof(text), "w");

    assert_non_null(out);
    fprintf(out, "leader=%d epoch=%d min=%d", p->leader, p->leader_epoch,
            kf_partition_min_isr(p));
    show_ids(out, " replicas=", p->replicas);
    show_ids(out, " isr=", p->isr);
    show_ids(out, " elr=", p->elr);
    show_ids(out, " last=", p->last_known_elr);
    show_ids(out, " adding=", p->adding);
    show_ids(out, " removing=", p->removing);
    fclose(out);
    sim_trace("entry %" PRId64 ": t-%d has %s", sim.image->index + 1, index, text);
}

void
sim_check_entry(const kf_change_t *change)
{
    KF_EACH (node, change->nodes) {
        sim_trace("entry %" PRId64 ": node %d %s%s", sim.image->index + 1, node->node_id,
                  node->broker_epoch == 0 ? "registers and " : "",
                  node->fenced ? "is fenced" : "is in service");
    }

    KF_EACH (changed, change->changed_partitions) {
        const kf_partition_record_t *old = sim_partition(sim.image, changed->index);
        const kf_partition_record_t *next = &changed->partition;

        trace_partition(changed->index, next);
        assert_true(next->leader == old->leader
                    || next->leader_epoch > old->leader_epoch);
        sim.tally.joins += next->isr.count > old->isr.count && old->isr.count > 0;
        sim.tally.moves += next->replicas.count < old->replicas.count;

        if (next->leader != old->leader && next->leader != KF_NO_LEADER) {
            sim.elected = sim_node(next->leader);
            sim.tally.elections++;
            sim.tally.from_elr += kf_ids_have(old->elr, next->leader);
            sim.tally.last_resorts += kf_ids_have(old->last_known_elr, next->leader);
        }
    }
}

void
sim_check_image(void)
{
    SIM_EACH (node) {
        node->forgetful &= !sim_is_registered(node, sim.image);
    }

    for (int32_t index = 0; index < SIM_PARTITIONS; index++) {
        check_candidates(index);
    }
}

static bool
is_copy(int32_t index, const mirror_t *mirror, const mirror_t *leader)
{
    for (int64_t at = leader->start; at < leader->end; at++) {
        record_t own = mirror->records[at], theirs = leader->records[at];

        if (at >= mirror->start
            && (own.serial != theirs.serial || own.epoch != theirs.epoch)
            && (index != SIM_COMPACTED || (own.serial != 0 && theirs.serial != 0))) {
            return false;
        }
    }

    return true;
}

static const char *
replica_unrest(const sim_node_t *node, int32_t index,
               const kf_partition_record_t *partition)
{
    const mirror_t *mirror = mirror_of(node, index);
    const mirror_t *leader = mirror_of(sim_node(partition->leader), index);
    char            folder[16];

    snprintf(folder, sizeof(folder), SIM_TOPIC "-%d", index);

    if (!kf_ids_have(partition->replicas, node->id)) {
        return disk_has(node->zone.directory, folder) ? "keeps its folder" : NULL;
    }

    return !kf_ids_have(partition->isr, node->id) ? "is out of sync"
           : !mirror->current || !leader->current ? "has not loaded it"
           : mirror->end != leader->end           ? "ends elsewhere than the leader"
           : mirror->watermark != mirror->end     ? "has not committed all"
           : mirror->start < leader->start        ? "keeps deleted records"
           : !is_copy(index, mirror, leader)      ? "differs from the leader"
                                                  : NULL;
}

const char *
sim_unrest(void)
{
    static char text[128];

    for (int32_t index = 0; index < SIM_PARTITIONS; index++) {
        const kf_partition_record_t *partition = sim_partition(sim.image, index);

        SIM_EACH (node) {
            const char *problem =
                partition == NULL || partition->leader == KF_NO_LEADER ? "sees no leader"
                : kf_partition_is_moving(partition) ? "sees it still moving"
                : !kf_image_is_unfenced(sim.image, node->id)
                        || !sim_is_registered(node, sim.image)
                    ? "is not in service"
                : node->zone.shared->image_index < sim.image->index
                    ? "lacks metadata"
                    : replica_unrest(node, index, partition);

            if (problem != NULL) {
                snprintf(text, sizeof(text), "for t-%d, node %d %s", index, node->id,
                         problem);
                return text;
            }
        }
    }

    return NULL;
}
