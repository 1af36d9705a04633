/*
 * Questions from any worker to the worker that holds a duty, on the event loop.
 *
 * An asker makes a socket pair and passes one end through the duty's door, a socket that
 * only nginx's own processes have.  Whoever holds the duty takes ends from the door, so
 * during a handover a question just waits there.  If the holder goes away before it
 * answers, the question is put to the next one: questions must be idempotent.  Answers
 * come in any order.
 */

#ifndef KF_MAILBOX_H
#define KF_MAILBOX_H

#include "node/node.h"
#include "session/inbox.h"
#include "session/outbox.h"

#define KF_MAX_LETTER_BYTES ((size_t) 12 << 20)

typedef struct kf_pipe kf_pipe_t;

struct kf_pipe {
    kf_socket_t socket;
    kf_inbox_t  inbox;
    kf_outbox_t outbox;
    void (*received)(kf_pipe_t *link, int64_t ticket, kf_str_t body);
    void (*broken)(kf_pipe_t *link); /* it has been closed */
};

typedef struct kf_question kf_question_t;
typedef struct kf_mailbox  kf_mailbox_t;

/* The asker sets the first three fields, and keeps it until it is answered or withdrawn.
 */
struct kf_question {
    kf_arena_t        *arena;
    const kf_schema_t *answer_schema;
    kf_timer_t        *wake; /* posted with the answer */

    void         *answer; /* in the arena; NULL if that had no room for it */
    int64_t       ticket; /* 0 unless it is outstanding */
    bool          sent;
    kf_mailbox_t *mailbox;
    kf_encoded_t  encoded;
    TAILQ_ENTRY(kf_question) link;
};

struct kf_mailbox {
    int        door;
    kf_pipe_t  link;
    kf_timer_t retry;
    int64_t    last_ticket;
    TAILQ_HEAD(, kf_question) questions;
};

void kf_mailbox_open(kf_mailbox_t *mailbox, int door);
void kf_mailbox_close(kf_mailbox_t *mailbox);

/* False if the question is above KF_MAX_LETTER_BYTES or memory runs out. */
bool kf_mailbox_ask(kf_mailbox_t *mailbox, kf_question_t *question,
                    const kf_schema_t *schema, const void *value);
void kf_mailbox_withdraw(kf_question_t *question);

typedef struct kf_desk    kf_desk_t;
typedef struct kf_visitor kf_visitor_t;

/* A question as the holder sees it.  The holder ends it with one answer or one drop. */
typedef struct kf_letter {
    kf_arena_t    arena;
    void         *question;
    kf_visitor_t *visitor;
    int64_t       ticket;
    bool          repeated; /* an earlier holder may have acted on it */
    unsigned      losses;   /* these two are the holder's own */
    STAILQ_ENTRY(kf_letter) link;
} kf_letter_t;

/* The holder's side.  It sets the first two fields. */
struct kf_desk {
    const kf_schema_t *question_schema;
    void (*deliver)(kf_desk_t *desk, kf_letter_t *letter);

    kf_node_t  *node;
    kf_duty_t   duty;
    int64_t     retry_ms;
    kf_socket_t door_watch;
    LIST_HEAD(, kf_visitor) visitors;
};

/* Takes the duty if it is free, and opens the desk. */
bool kf_desk_take_duty(kf_desk_t *desk, kf_node_t *node, kf_duty_t duty);
void kf_desk_drop_duty(kf_desk_t *desk);

void kf_letter_answer(kf_letter_t *letter, const kf_schema_t *schema, const void *answer);

/* Whether the asker's worker has much to read before it would get to this answer. */
bool kf_letter_is_behind(const kf_letter_t *letter);

/* Breaks the asker's link, so that it asks again. */
void kf_letter_drop(kf_letter_t *letter);

#endif
