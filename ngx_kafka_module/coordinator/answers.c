#include "coordinator/answers.h"

#include "protocol/schema_tables.h"
#include "coordinator/envelope.def"
#include "protocol/schema_end.h"

void
kf_answer_send(kf_coordinator_duty_t *duty, kf_duty_visit_t *visit)
{
    duty->visit_bytes -= visit->bytes;
    kf_hold_bytes(&duty->visit_holdings, visit->holder, -1, visit->bytes);
    kf_letter_answer(visit->letter, &kf_return_envelope_schema,
                     &(kf_return_envelope_t){visit->ask.answer, visit->ask.draft,
                                             visit->ask.unverified});
}

static bool
is_doubted(const kf_shard_t *shard)
{
    return shard->loaded && shard->doubted_ms != 0;
}

static bool
rests_on(const kf_coordinator_duty_t *duty, const kf_ask_t *ask, int32_t partition)
{
    const kf_shard_t *shard = &duty->shards.items[partition];

    return (shard->replicated_offset < shard->end_offset || is_doubted(shard))
           && (ask->partition == partition
               || duty->machine->consulted[partition] == duty->machine->events);
}

bool
kf_answer_list_needs(kf_coordinator_duty_t *duty, kf_duty_visit_t *visit)
{
    int32_t partition = visit->ask.partition;
    int32_t first = MAX(partition, 0);
    int32_t end = partition == KF_SEVERAL_PARTITIONS ? duty->shards.count : partition + 1;
    kf_arena_t *arena = &visit->letter->arena;

    visit->needs.count = 0;

    for (int32_t i = first; i < end; i++) {
        if (!rests_on(duty, &visit->ask, i)) {
            continue;
        }

        if (visit->needs.count == 0) {
            if ((visit->needs.items = kf_arena_alloc(arena, end - i, sizeof(kf_need_t)))
                == NULL) {
                return false;
            }
        }

        *KF_PUSH(visit->needs) =
            (kf_need_t){&duty->shards.items[i], duty->shards.items[i].end_offset};
    }

    return true;
}

/* For that shard, or with NULL for any. */
static bool
is_waiting(const kf_duty_visit_t *visit, const kf_shard_t *shard)
{
    KF_EACH (need, visit->needs) {
        if ((shard == NULL || need->shard == shard)
            && (need->shard->replicated_offset < need->offset
                || is_doubted(need->shard))) {
            return true;
        }
    }

    return false;
}

void
kf_answers_release(kf_coordinator_duty_t *duty)
{
    for (kf_duty_visit_t *visit = TAILQ_FIRST(&duty->held), *next; visit != NULL;
         visit = next) {
        next = TAILQ_NEXT(visit, link);

        if (!is_waiting(visit, NULL)) {
            TAILQ_REMOVE(&duty->held, visit, link);
            kf_answer_send(duty, visit);
        }
    }
}

void
kf_answers_recall(kf_coordinator_duty_t *duty, const kf_shard_t *shard)
{
    kf_answers_release(duty);

    for (kf_duty_visit_t *visit = TAILQ_FIRST(&duty->held), *next; visit != NULL;
         visit = next) {
        next = TAILQ_NEXT(visit, link);

        if (is_waiting(visit, shard)) {
            TAILQ_REMOVE(&duty->held, visit, link);
            TAILQ_INSERT_TAIL(&duty->early, visit, link);
            kf_timer_post(&duty->timer);
            continue;
        }

        KF_EACH (need, visit->needs) {
            need->offset = need->shard == shard ? 0 : need->offset;
        }
    }
}
