/*
 * Plays a script against real sessions: as their clients (stage.c), and as whatever the
 * engine dials (far.c).  Each reply must be to the next request that wants one, and must
 * decode to its last byte; so must each request that the engine sends.
 */

#ifndef KF_FUZZ_STAGE_H
#define KF_FUZZ_STAGE_H

#include "loop.h"
#include "script.h"
#include "session/link.h"
#include "session/session.h"

/* The target sets these.  Only the first is needed. */
typedef struct {
    /* Gives the session its listener and service, and what to free() with it, or NULL. */
    void *(*serve)(kf_session_t *session, uint8_t client);

    void (*restart)(bool clean);
    void (*resolve)(site_t site);               /* see sample.h */
    void (*inspect)(void *unused, site_t site); /* of each reply */

    /* The response to a request that no step has answered.  NULL has it wait for one. */
    void *(*answer)(kf_dial_t *dial, const kf_api_t *api, const void *in);
} stage_t;

extern stage_t stage;

void stage_play(const script_t *script);

/* Closes the clients, whose sessions must then end. */
void stage_dismiss(void);

/* After the engine has stopped. */
void stage_clear(void);

/* A step's body in that version, with the values that it stands for. */
kf_str_t stage_body(const step_t *step, int16_t version);

/* Sends bytes from a client, and gives the frames that have come for it since. */
kf_str_t      stage_converse(uint8_t client, kf_str_t bytes);
kf_session_t *stage_session(uint8_t client); /* or NULL */

kf_str_t stage_frame(kf_str_t header, kf_str_t body);
kf_str_t stage_request(const kf_api_t *api, int16_t version, kf_str_t body);

typedef struct {
    const kf_api_t *api; /* NULL if the header is malformed or names none */
    int16_t         version;
    int32_t         correlation_id;
    void           *in; /* NULL if it is malformed */
    bool            wants_reply;
} asked_t;

asked_t stage_read_request(kf_str_t frame);

/* far.c */
extern bool far_spoiled; /* it has sent a malformed reply */

void far_stock(const step_t *step);
void far_hang_up(void);
void far_clear(void);

#endif
