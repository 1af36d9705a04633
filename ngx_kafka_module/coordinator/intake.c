#include "coordinator/intake.h"

#include "coordinator/answers.h"
#include "storage/bytes.h"

#define TURN_STEPS 100000 /* of requests, before other connections have their turn */

#define MAX_ROUND_BYTES ((size_t) 32 << 20) /* past it, requests wait for the disk */
#define MAX_VISIT_BYTES                                                                  \
    ((size_t) 128 << 20) /* past it, only small ones that cannot park come in */
#define SMALL_VISIT_BYTES ((size_t) 16 << 10)

void
kf_intake_deliver(kf_desk_t *desk, kf_letter_t *letter)
{
    kf_coordinator_duty_t *duty = KF_OWNER(desk, kf_coordinator_duty_t, desk);
    const kf_envelope_t   *envelope = letter->question;
    const kf_api_t        *api = duty->kind->find_api(envelope->api_key);
    kf_format_t            format = kf_api_format(api, envelope->api_version);
    const void *in = kf_decode_new(&letter->arena, format, api->request, envelope->body);
    kf_duty_visit_t *visit =
        in ? kf_arena_alloc(&letter->arena, 1, sizeof(*visit)) : NULL;

    if (visit == NULL) {
        kf_letter_drop(letter);
        return;
    }

    visit->ask = (kf_ask_t){
        api, envelope->api_version,  envelope->client_id, envelope->client_host,
        in,  .arena = &letter->arena};
    visit->ask.principal = envelope->principal;
    visit->ask.owner = envelope->owner;
    visit->ask.permit = envelope->permit;
    visit->ask.guard = envelope->guard;
    visit->ask.spare_producer_id = envelope->spare_producer_id;
    visit->letter = letter;
    visit->bytes = letter->arena.used;
    visit->holder = kf_holder_of(
        envelope->owner, kf_get64(duty->node->options.zone->shared->run_id.bytes));
    duty->visit_bytes += visit->bytes;
    kf_hold_bytes(&duty->visit_holdings, visit->holder, 1, visit->bytes);

    /* As with the state, a principal may have as much as is left. */
    if (duty->visit_bytes + kf_bytes_held(&duty->visit_holdings, visit->holder)
            > MAX_VISIT_BYTES
        && (visit->bytes > SMALL_VISIT_BYTES || kf_ask_may_park(api))) {
        kf_answer_send(duty, visit);
        return;
    }

    TAILQ_INSERT_TAIL(&duty->early, visit, link);
    kf_timer_post(&duty->timer);
}

/* Answers would pile up for a worker that has yet to read those before. */
static kf_duty_visit_t *
take_next(kf_coordinator_duty_t *duty)
{
    kf_duty_visit_t *visit;

    TAILQ_FOREACH (visit, &duty->early, link) {
        if (!kf_letter_is_behind(visit->letter)) {
            TAILQ_REMOVE(&duty->early, visit, link);
            break;
        }
    }

    return visit;
}

static bool
takes_visits(const kf_coordinator_duty_t *duty)
{
    return !duty->stale && kf_now_ms() >= duty->hold_until_ms
           && duty->unwritten < MAX_ROUND_BYTES && !TAILQ_EMPTY(&duty->early);
}

bool
kf_intake_put(kf_coordinator_duty_t *duty)
{
    kf_duty_visit_t *visit;
    size_t           steps = 0;

    while (steps < TURN_STEPS && takes_visits(duty)
           && (visit = take_next(duty)) != NULL) {
        TAILQ_INSERT_TAIL(&duty->parked, visit, link);
        visit->ask.repeated = visit->letter->repeated;
        visit->letter->repeated = true;

        bool succeeded = kf_coordinator_ask(duty->machine, &visit->ask);

        steps += duty->machine->steps;
        kf_coordinator_duty_settle(duty, succeeded);
    }

    return takes_visits(duty);
}

void
kf_intake_drop(kf_coordinator_duty_t *duty)
{
    kf_duty_visit_t *visit;

    while ((visit = TAILQ_FIRST(&duty->early)) != NULL) {
        TAILQ_REMOVE(&duty->early, visit, link);
        kf_letter_drop(visit->letter);
    }
}
