/*
 * What a coordinator's machine is written with: memory, records and answers.
 *
 * No allocation here returns NULL: without memory it leaves the event by longjmp, and the
 * host frees the coordinator, whose blocks are all on one list.  So hold nothing else
 * that needs freeing across such a call.
 */

#ifndef KF_COORDINATOR_STATE_H
#define KF_COORDINATOR_STATE_H

#include "coordinator/coordinator.h"

/* memory.c.  State lives until it is freed, and scratch until the end of the event. */

void    *kf_state_alloc(kf_coordinator_t *c, size_t count, size_t size); /* zeroed */
void     kf_state_free(kf_coordinator_t *c, const void *memory);         /* may be NULL */
kf_str_t kf_state_copy(kf_coordinator_t *c, kf_str_t text); /* null stays null */

/* Also counts what its tombstones will repeat, so that no deletion outgrows the limit. */
void kf_state_charge(kf_coordinator_t *c, void *memory, size_t bytes);

void kf_state_free_all(kf_coordinator_t *c);

/* Replaces an owned text by a copy of `text`, which may be the same one. */
void kf_state_set(kf_coordinator_t *c, kf_str_t *owned, kf_str_t text);

/* A deep copy of a decoded struct, as one block for kf_state_free(). */
void  *kf_state_clone(kf_coordinator_t *c, const kf_schema_t *schema, const void *value);
size_t kf_clone_bytes(const kf_schema_t *schema, const void *value);

/* New state counts as the asker's.  After this, as that of whoever holds `memory`. */
void kf_state_act_for(kf_coordinator_t *c, const void *memory);

void *kf_scratch(kf_coordinator_t *c, size_t count, size_t size); /* zeroed */
void *kf_scratch_items(kf_coordinator_t *c, const kf_schema_t *schema, size_t count);

/* Gives an empty array room for `n` structs with their defaults, for KF_PUSH(). */
#define KF_SCRATCH(c, array, type, n)                                                    \
    ((array).items = kf_scratch_items(c, &type##_schema, n))

/* An answer that lists things stops here: it could not be sent anyway. */
bool kf_scratch_is_full(const kf_coordinator_t *c);

/* room.c */

/* What memory is wanted for.  Each may take a quarter of `max_bytes` more than the last.
 */
typedef enum {
    KF_FOR_NEWCOMER, /* a group, an offset or a transactional id */
    KF_FOR_GROWTH,   /* a member of a group that is there, or an offset's metadata */
    KF_FOR_WORK      /* a rebalance or a transaction */
} kf_purpose_t;

/* Clients give up on these at once.  The first is for a request that joins a group. */
#define KF_FULL_JOIN_ERROR KF_GROUP_MAX_SIZE_REACHED
#define KF_FULL_ERROR      KF_POLICY_VIOLATION

/* The second is for a caller that then refuses something, and has the host log why. */
bool kf_state_has_room(const kf_coordinator_t *c, kf_purpose_t purpose);
bool kf_state_is_full(kf_coordinator_t *c, kf_purpose_t purpose);

/*
 * Costly regexes of requests share a part of the time.  Between two names, the first says
 * whether one that has taken `steps` must give up with KF_BUSY_ERROR.  The second comes
 * at its end.
 */
bool kf_matching_must_wait(const kf_coordinator_t *c, int32_t steps);
void kf_matching_charge(kf_coordinator_t *c, int32_t steps);
#define KF_BUSY_ERROR KF_COORDINATOR_LOAD_IN_PROGRESS

/* coordinator.c */

/* KF_NONE, or why this coordinator cannot answer for it.  These note it in the ask. */
kf_error_t kf_status_for(kf_coordinator_t *c, kf_ask_t *ask, kf_str_t id);
kf_error_t kf_partition_status(kf_coordinator_t *c, kf_ask_t *ask, int32_t partition);

/* The same for a list, which would look complete if it lacked some of this node's. */
kf_error_t kf_status_of_all(kf_coordinator_t *c, kf_ask_t *ask);

/* Encodes at once, so `out` may borrow from state and scratch.  NULL is too large. */
void kf_answer(kf_coordinator_t *c, kf_ask_t *ask, const void *out);

/* records.c.  Every key begins with the id that decides its partition. */

typedef struct {
    int16_t            type; /* the key's first two bytes */
    const kf_schema_t *key;
    const kf_schema_t *value;
    int16_t            version; /* of the values that we write; older ones are read */
    int16_t            flexible_since;

    /* Copies what it keeps.  `value` is NULL for a tombstone. */
    void (*apply)(kf_coordinator_t *c, const void *key, const void *value);
} kf_record_kind_t;

/* Writes a record and applies it, as a replay will.  It may borrow from what it replaces.
 */
void kf_record_commit(kf_coordinator_t *c, const kf_record_kind_t *kind, const void *key,
                      const void *value);

/* Only writes it: the state is there already. */
kf_write_t *kf_record_write(kf_coordinator_t *c, const kf_record_kind_t *kind,
                            const void *key, const void *value);

/* False if it is of another kind, or malformed. */
bool kf_record_apply(kf_coordinator_t *c, const kf_record_kind_t *kind, kf_str_t key,
                     kf_str_t value);

/* A struct after two bytes of its version.  Both use scratch; decoding may give NULL. */
kf_str_t kf_versioned_encode(kf_coordinator_t *c, kf_format_t format,
                             const kf_schema_t *schema, const void *value);
void    *kf_versioned_decode(kf_coordinator_t *c, int16_t flexible_since,
                             const kf_schema_t *schema, kf_str_t bytes);

/* The same for a key, whose first two bytes are its kind's type.  NULL if they are not.
 */
void *kf_key_decode(kf_coordinator_t *c, const kf_record_kind_t *kind, kf_str_t key);

#endif
