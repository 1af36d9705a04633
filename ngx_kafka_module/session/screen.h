/*
 * What the screens and menders of access.def are written with.
 *
 * A screen takes what is denied out of `in`, and puts the refusals in `refused`.  Unless
 * the service fails the request as a whole, the items of the arrays at the top of
 * `refused` are added to its response, after the mender has run.
 *
 * Both run in passes (verdicts.h), on shallow copies of `in` and `out`.  So they may set
 * the copy's own fields, but never write to what it points at: KF_SIFT makes a new array.
 * They know the service only by service.h.  Nothing here reports a want of memory to its
 * caller: the request fails when the pass is over.
 */

#ifndef KF_SCREEN_H
#define KF_SCREEN_H

#include "protocol/names.h"
#include "base/map.h"
#include "session/guard.h"

#define KF_DENIED        kf_str("not authorized")
#define KF_HIDDEN_TOPICS kf_str("not authorized to describe all of the group's topics")
#define KF_NO_ID         ((kf_uuid_t){{0}})
#define KF_NOT_ASKED     INT32_MIN /* as authorized operations */

typedef struct kf_guard {
    kf_request_t *req;
    kf_service_t *service;
    const void   *asked;     /* the request as it came */
    void         *state;     /* from the screen to the mender; in the request's memory */
    kf_map_t      creatable; /* notes of the only topics that a Metadata may create */
    bool          refused_some;

    /* For guard.c and screen.c. */
    void   *in;
    void   *refused;
    int32_t spare_note;
    bool    out_of_memory;
    bool    answered;
    bool    detached;
} kf_guard_t;

#define KF_IF_YES(...) __VA_ARGS__
#define KF_IF_NO(...)

/* clang-format off */
#define ACCESS(kafka_name, name, screen, mender, change)                                 \
    KF_IF_##screen(kf_guard_status_t kf_screen_##name(                                   \
        kf_guard_t *guard, kf_##name##_request_t *in, kf_##name##_response_t *refused);) \
    KF_IF_##mender(void kf_mend_##name(kf_guard_t *guard, kf_##name##_response_t *out);)
#include "session/access.def"
#undef ACCESS
/* clang-format on */

/* KF_NONE, or the error with which Kafka denies that type of resource.  Audited. */
kf_error_t kf_check(kf_guard_t *guard, kafka_operation_t operation,
                    kafka_resource_t resource, kf_str_t name);
kf_error_t kf_check_cluster(kf_guard_t *guard, kafka_operation_t operation);

/* By id if `name` is null, and then it may give KF_UNKNOWN_TOPIC_ID. */
kf_error_t kf_check_topic(kf_guard_t *guard, kafka_operation_t operation, kf_str_t name,
                          kf_uuid_t id);

/* Read on the group, and then Describe on each topic. */
kf_error_t kf_check_subscriber(kf_guard_t *guard, kf_str_t group_id,
                               kf_string_array_t topics);

/* `visible` begins zeroed, and spares a question for each member with the same topic. */
bool kf_hides_assigned(kf_guard_t *guard, const kf_described_assignment_t *assignment,
                       kf_map_t *visible);

/* These two are not audited. */
bool kf_sees(kf_guard_t *guard, kafka_resource_t resource, kf_str_t name);
bool kf_cluster_grants(kf_guard_t *guard, kafka_operation_t operation);

/* Those of the service's authorized operations, a bit for each, that are the client's. */
int32_t kf_operations(kf_guard_t *guard, kafka_resource_t resource, kf_str_t name,
                      int32_t offered);

/* A copy in the request's memory. */
kf_str_t kf_keep(kf_guard_t *guard, kf_str_t text);

/* A number that goes with `key`, 0 at first.  `notes` begins zeroed. */
int32_t *kf_note(kf_guard_t *guard, kf_map_t *notes, kf_str_t key);

/* For a note on a topic: its name, or else its id. */
static inline kf_str_t
kf_topic_key(kf_str_t name, const kf_uuid_t *id)
{
    return name.data ? name : (kf_str_t){(const char *) id->bytes, sizeof(id->bytes)};
}

/* How a screen ends that judges the request as a whole. */
static inline kf_guard_status_t
kf_pass_unless(kf_error_t error)
{
    return error == KF_NONE ? KF_GUARD_PASS : KF_GUARD_ANSWER;
}

/* How one ends that has sifted it, and has `left` items for the service. */
static inline kf_guard_status_t
kf_pass_rest(const kf_guard_t *guard, int32_t left)
{
    return left == 0 && guard->refused_some ? KF_GUARD_ANSWER : KF_GUARD_PASS;
}

/* Adds an item, given by its initializers, to an array that only this has filled. */
#define KF_APPEND(guard, array, ...)                                                     \
    kf_append(guard, &(array), &(__typeof__(*(array).items)){__VA_ARGS__},               \
              sizeof(*(array).items))

void kf_append(kf_guard_t *guard, void *array, const void *item, size_t size);

/* Gives `array` a new place, with the items of `more` after its own. */
void kf_extend(kf_guard_t *guard, void *array, const void *more, size_t size);

/*
 * Walks an array.  `item` points at a copy, which the body may change, or take out with
 * KF_DROP(item).  At the end `array` is the outcome; it has moved only if it differs.  A
 * body that leaves the loop early leaves the array as it was.
 */
#define KF_SIFT(guard, item, array)                                                      \
    for (kf_sieve_t item##_sieve = {guard, &(array), .size = sizeof(*(array).items)};    \
         item##_sieve.size > 0; item##_sieve.size = 0)                                   \
        /* NOLINTNEXTLINE(bugprone-macro-parentheses): `item` is a declarator */         \
        for (__typeof__(*(array).items) item##_copy, *item = &item##_copy;               \
             kf_sieve_next(&item##_sieve, item);)

#define KF_DROP(item) (item##_sieve.dropped = true)

/* Drops `item`, and adds its refusal to `array`. */
#define KF_REFUSE(item, array, ...)                                                      \
    (KF_DROP(item), item##_sieve.guard->refused_some = true,                             \
     KF_APPEND(item##_sieve.guard, array, __VA_ARGS__))

/* For the APIs that describe groups, whose results are alike but of different types. */
#define KF_REFUSE_HIDDEN_GROUPS(guard, ids, results)                                     \
    do {                                                                                 \
        KF_SIFT (guard, id, ids) {                                                       \
            kf_error_t error = kf_check(guard, KAFKA_DESCRIBE, KAFKA_GROUP, *id);        \
                                                                                         \
            if (error != KF_NONE) {                                                      \
                KF_REFUSE(id, results, error, .group_id = *id,                           \
                          .authorized_operations = KF_NOT_ASKED);                        \
            }                                                                            \
        }                                                                                \
    } while (0)

typedef struct {
    kf_guard_t *guard;
    void       *array;
    size_t      size;
    int32_t     seen;
    int32_t     kept;
    uint8_t    *outcome; /* NULL while it would equal the array */
    bool        dropped;
} kf_sieve_t;

bool kf_sieve_next(kf_sieve_t *sieve, void *item);

#endif
