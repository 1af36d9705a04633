/*
 * Questions to a plugin, and the way back for answers from any thread.  An exchange has
 * one question, or the rounds of one login.  Its owner keeps the deadline, and closes it
 * when that passes.  Only the event loop calls, but for kf_exchange_complete().
 */

#ifndef KF_EXCHANGE_H
#define KF_EXCHANGE_H

#include "session/plugin.h"
#include "session/request.h"

#define KF_MAX_OPEN_QUESTIONS 4096 /* to one plugin, in one worker */

typedef struct kf_exchange kf_exchange_t;

/*
 * Comes once for each question unless the exchange is closed first, perhaps from inside
 * the call that asks.  It only takes note: it neither asks nor closes.  `answer` is NULL
 * if the plugin is overloaded.
 */
typedef void (*kf_answered_t)(void *owner, const kafka_answer_t *answer);

/* In a worker, before any plugin starts and after all have stopped. */
bool kf_exchanges_start(void);
void kf_exchanges_stop(void);

/* Takes in what other threads have sent.  It runs by itself when they do. */
void kf_exchanges_deliver(void);

/* NULL without memory, which is no exchange to close. */
kf_exchange_t *kf_exchange_open(kf_plugin_t *plugin, kf_answered_t answered, void *owner);
void           kf_exchange_close(kf_exchange_t *exchange);

/* The answer to the open question goes to another owner. */
void kf_exchange_hand_over(kf_exchange_t *exchange, void *owner);

void kf_exchange_login(kf_exchange_t *exchange, const kf_request_t *req,
                       const char *mechanism, kf_str_t message);
void kf_exchange_identify(kf_exchange_t *exchange, const kf_request_t *req,
                          const kafka_certificate_t *certificate);
void kf_exchange_authorize(kf_exchange_t *exchange, const kf_request_t *req,
                           const kafka_access_t *access);

/* The two that plugins call: see kafka_plugin.h. */
void kf_exchange_complete(kafka_ticket_t ticket, const kafka_answer_t *answer);
void kf_exchange_offload(kafka_exchange_t *shown,
                         void (*work)(void *self, void *state, kafka_ticket_t ticket));

#endif
