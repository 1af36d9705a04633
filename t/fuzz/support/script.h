/*
 * An input that is a sequence of messages and events: a byte for the target's mode, and
 * then steps.  Any bytes are a script.  mutate.c changes scripts field by field.
 */

#ifndef KF_FUZZ_SCRIPT_H
#define KF_FUZZ_SCRIPT_H

#include "sample.h"

#define MAX_STEPS   40
#define MAX_CLIENTS 4

typedef enum {
    STEP_REQUEST, /* a client sends it */
    STEP_ANSWER,  /* for the next request of that API that the engine sends */
    STEP_BYTES,   /* a client sends them with no frame around them */
    STEP_WAIT,    /* for the time that `detail` picks */
    STEP_CLOSE,   /* a client; or by `detail`, all that the engine has dialled */
    STEP_RESTART,
    STEP_KINDS
} step_kind_t;

enum {
    STEP_HASTY = 1,   /* the next step follows before the loop runs */
    STEP_STALLED = 2, /* no thread runs meanwhile */
    STEP_PIECES = 4,  /* the connection moves a few bytes at a time */
    STEP_COLD = 8,    /* nothing is in the page cache */
    STEP_BULKY = 16,  /* its first records become large; `detail` may then spoil a byte */
    STEP_LITERAL = 32 /* nothing in it is replaced or mended */
};

enum {
    WAIT_TICK = 1,
    WAIT_SECOND,
    WAIT_SESSION,
    WAIT_MINUTE,
    WAIT_HOUR,
    WAIT_WEEK
};

#define BULK_BYTES 70000
#define BULK_BYTE  0x5a

typedef struct {
    step_kind_t     kind;
    uint8_t         client;
    uint8_t         flags;
    uint16_t        detail;
    const kf_api_t *api;
    int16_t         version;
    kf_str_t        body;
    void           *value; /* if set, it replaces `body` */
} step_t;

typedef struct {
    uint8_t mode;
    size_t  count;
    step_t  items[MAX_STEPS];
} script_t;

/* What a target's scripts are made of. */
typedef struct {
    const int16_t *keys; /* of requests; NULL for all of Kafka's */
    size_t         key_count;
    const int16_t *answer_keys; /* NULL: answers are for the requests before them */
    size_t         answer_key_count;
    bool           has_answers;
    bool           has_relayed;
} grammar_t;

extern const grammar_t fuzz_grammar; /* only mutate.c needs it */

/* An entry of the metadata log. */
#define API_ENTRY 21000

/* Kafka's, the peers' or that one; or NULL. */
const kf_api_t *script_api(int16_t key);

void     script_parse(kf_str_t input, script_t *script);
kf_str_t script_format(const script_t *script);

/* Each adds a step.  A message is the typical one of its highest version. */
step_t *script_add(script_t *script, step_kind_t kind, uint8_t client, uint16_t detail);
void   *script_request(script_t *script, uint8_t client, int16_t key);
void   *script_answer(script_t *script, int16_t key);

static inline step_t *
script_last(script_t *script)
{
    return &script->items[script->count - 1];
}

/* Saves it as a seed.  The second saves it once for each tagged field of its last
 * request, with that field set. */
void script_seed(const script_t *script);
void script_seed_tags(const script_t *script);

const kf_schema_t *step_schema(const step_t *step);

/* NULL if its body is malformed.  It checks that the codec reads what it writes. */
void *step_decode(const step_t *step);

#endif
