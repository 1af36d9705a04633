/*
 * The plugin ABI of nginx-kafka, version 1.  It has no nginx type, so one binary works on
 * every nginx.  A plugin is a shared object that exports one symbol:
 *
 *     KAFKA_PLUGIN_EXPORT const kafka_plugin_t kafka_plugin = {KAFKA_PLUGIN_HEAD, ...};
 *
 * Rules
 *
 *   - Zero means deny, or "not offered".  So does silence: the host owns the deadlines.
 *   - Structs begin with their size and grow only at the end.  Check it with KAFKA_HAS()
 *     before using a member that a later header added.  No such member lies in an earlier
 *     header's padding.  kafka_text_t and kafka_option_t have no size, and never grow.
 *   - Arguments are borrowed until the callback returns, and results are copied.
 *   - `configure` and `release` run in nginx's master, often as root and also for
 *     "nginx -t".  Read secrets there.  Start no thread and open no connection.
 *   - Each "kafka_plugin" line and each reload calls `configure`, while an earlier
 *     `self` may live on.  So keep settings in `self`, and not in static variables.
 *   - The other callbacks run on a worker's event loop, which may also serve a website.
 *     They must not block: use `offload`, or threads of your own made in `start`.
 *   - Each question has a ticket, which is never reused.  Answer it with `complete`, at
 *     once or later, from any thread.  A late or second answer is dropped.
 */

#ifndef KAFKA_PLUGIN_H
#define KAFKA_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KAFKA_PLUGIN_MAJOR  1
#define KAFKA_PLUGIN_HEAD   .size = sizeof(kafka_plugin_t), .major = KAFKA_PLUGIN_MAJOR
#define KAFKA_PLUGIN_EXPORT __attribute__((visibility("default")))

#define KAFKA_HAS(pointer, member)                                                       \
    ((pointer)->size >= offsetof(__typeof__(*(pointer)), member)                         \
                            + sizeof(__typeof__((pointer)->member)))

/* KAFKA_ANSWER(.verdict = KAFKA_ALLOW, .name = user) */
#define KAFKA_ANSWER(...) (&(kafka_answer_t){.size = sizeof(kafka_answer_t), __VA_ARGS__})

#define KAFKA_MAX_NAME_LEN  1024  /* of an answer's name, with the principal_prefix */
#define KAFKA_MAX_REPLY_LEN 65536 /* of a SASL message, either way */

/* Not terminated, and it may hold any byte.  `data` may be NULL if `len` is 0. */
typedef struct {
    const char *data;
    size_t      len;
} kafka_text_t;

/* These four have the numbers of Kafka's protocol. */
typedef enum {
    KAFKA_ALL = 2, /* only in an ACL */
    KAFKA_READ = 3,
    KAFKA_WRITE = 4,
    KAFKA_CREATE = 5,
    KAFKA_DELETE = 6,
    KAFKA_ALTER = 7,
    KAFKA_DESCRIBE = 8,
    KAFKA_CLUSTER_ACTION = 9,
    KAFKA_DESCRIBE_CONFIGS = 10,
    KAFKA_ALTER_CONFIGS = 11,
    KAFKA_IDEMPOTENT_WRITE = 12,
    KAFKA_CREATE_TOKENS = 13,
    KAFKA_DESCRIBE_TOKENS = 14,
    KAFKA_TWO_PHASE_COMMIT = 15
} kafka_operation_t;

typedef enum {
    KAFKA_TOPIC = 2,
    KAFKA_GROUP = 3,
    KAFKA_CLUSTER = 4, /* always named "kafka-cluster" */
    KAFKA_TRANSACTIONAL_ID = 5,
    KAFKA_DELEGATION_TOKEN = 6,
    KAFKA_USER = 7
} kafka_resource_t;

typedef enum {
    KAFKA_LITERAL = 3, /* the literal name "*" stands for every name */
    KAFKA_PREFIXED = 4
} kafka_pattern_t;

typedef enum {
    KAFKA_SCRAM_SHA_256 = 1,
    KAFKA_SCRAM_SHA_512 = 2
} kafka_scram_t;

typedef uint64_t             kafka_ticket_t;
typedef struct kafka_context kafka_context_t; /* the host's side of one "kafka_plugin" */
typedef struct kafka_store   kafka_store_t;   /* what Kafka's admin APIs have stored */

/* A client chooses its `server_name` and `client_id`, so they prove nothing. */
typedef struct {
    size_t               size;
    const char          *address;     /* as text, after any PROXY protocol header */
    kafka_text_t         server_name; /* from SNI, or else the local address */
    kafka_text_t         client_id;
    bool                 tls;
    const kafka_store_t *store; /* borrowed like the rest; empty on a proxy */
} kafka_client_t;

/*
 * Begins every question.  `state` is NULL at first, and stays through all the rounds of
 * a login.  If it is set, `end` gets it, exactly once.
 */
typedef struct {
    size_t                size;
    kafka_ticket_t        ticket;
    const kafka_client_t *client;
    void                 *state;
} kafka_exchange_t;

typedef struct {
    size_t       size;
    kafka_text_t der;
    kafka_text_t subject;  /* by RFC 2253, as Kafka spells it */
    bool         verified; /* false only under "ssl_verify_client optional_no_ca" */
} kafka_certificate_t;

typedef struct {
    size_t            size;
    kafka_text_t      principal; /* such as "User:alice" */
    kafka_operation_t operation;
    kafka_resource_t  resource;
    kafka_text_t      name;
    bool              any; /* on any resource of that type?  `name` is then empty */
} kafka_access_t;

typedef enum {
    KAFKA_DENY,
    KAFKA_ALLOW,
    KAFKA_CONTINUE, /* a login needs another round */
    KAFKA_FAIL      /* denies, and logs `reason` as a fault of the server's.  A client can
                       tell it from a denial, so it must not depend on who exists */
} kafka_verdict_t;

typedef struct {
    size_t          size;
    kafka_verdict_t verdict;
    kafka_text_t    name;   /* who it is; with a denial, who the client claimed to be */
    kafka_text_t    reply;  /* the next SASL message to the client */
    const char     *reason; /* for logs, never for the client; keep secrets out of it.
                               With KAFKA_CONTINUE it says that the login has failed, and
                               that this round only tells the client so */
    int64_t expires_ms;     /* of the login, since 1970; 0 is never */
    int64_t cache_ms;       /* how long a worker may reuse an authorization */
} kafka_answer_t;

/* In the order of user and mechanism.  Texts compare by bytes, a prefix first. */
typedef struct {
    size_t        size;
    kafka_text_t  user;
    kafka_scram_t mechanism;
    int32_t       iterations;
    kafka_text_t  salt;
    kafka_text_t  stored_key;
    kafka_text_t  server_key;
} kafka_credential_t;

/* In the order of resource, pattern, name and principal. */
typedef struct {
    size_t            size;
    kafka_resource_t  resource;
    kafka_pattern_t   pattern;
    kafka_text_t      name;
    kafka_text_t      principal; /* "User:*" is everyone */
    kafka_text_t      host;      /* "*" is everywhere */
    kafka_operation_t operation;
    bool              allows;
} kafka_acl_t;

typedef enum {
    KAFKA_LOG_ERROR,
    KAFKA_LOG_WARN,
    KAFKA_LOG_NOTICE
} kafka_level_t;

/* It lasts as long as the process. */
typedef struct {
    size_t size;

    /* Any thread.  The host escapes the line, and in `configure` adds file and line. */
    void (*log)(kafka_context_t *context, kafka_level_t level, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

    /* Any thread. */
    void (*complete)(kafka_ticket_t ticket, const kafka_answer_t *answer);

    /*
     * From a question's callback, once: runs `work` with the exchange's `state` on one of
     * the plugin's threads, where it may block and should answer.  It is skipped if the
     * question is over by then, and `end` never runs before it has returned.  If too
     * much waits already, the host denies.
     */
    void (*offload)(kafka_exchange_t *exchange,
                    void (*work)(void *self, void *state, kafka_ticket_t ticket));

    /* From a question's callback.  Set `size` in what they are to fill. */
    size_t (*credential_count)(const kafka_store_t *store);
    void (*credential)(const kafka_store_t *store, size_t index, kafka_credential_t *out);
    size_t (*acl_count)(const kafka_store_t *store);
    void (*acl)(const kafka_store_t *store, size_t index, kafka_acl_t *out);

    /* Random bytes that no client sees and that outlast restarts; empty on a proxy. */
    kafka_text_t (*secret)(const kafka_store_t *store);

    /* Kafka's spelling, such as "DescribeConfigs" and "TransactionalId".  Any thread. */
    const char *(*operation_name)(kafka_operation_t operation);
    const char *(*resource_name)(kafka_resource_t resource);

    /* In `configure`: makes a path relative to nginx.conf's folder.  It lasts. */
    const char *(*full_path)(kafka_context_t *context, const char *path);

    /*
     * Any thread.  These split a client's first message, or give false if it is
     * malformed.  PLAIN's authzid must be empty or the user.  OAUTHBEARER's is for the
     * plugin to check, and its extensions are skipped.
     */
    bool (*split_plain)(kafka_text_t message, kafka_text_t *user, kafka_text_t *password);
    bool (*split_bearer)(kafka_text_t message, kafka_text_t *token,
                         kafka_text_t *authzid);

    /* Any thread.  "500ms", "30" or "30s", "5m", "1h", "1d", up to 24 days; else -1. */
    int64_t (*duration_ms)(const char *text);
} kafka_host_t;

/* The words after KIND, less principal_prefix.  They last until `release`. */
typedef struct {
    const char *key;
    const char *value;
} kafka_option_t;

typedef struct {
    size_t                size;
    const kafka_host_t   *host;
    kafka_context_t      *context; /* it lasts until `release` */
    const kafka_option_t *options;
    size_t                option_count;

    /* What the plugin says of itself, once it has read its options. */
    const char *const *mechanisms; /* of SASL, ending with NULL; it must last */
    bool               maps_certificates;
    bool               authorizes;
    bool               reads_stored_acls; /* serves their APIs; changes void the cache */
    unsigned           threads;           /* for `offload`, in each worker; 0 is 1 */
} kafka_setup_t;

typedef struct {
    size_t   size;
    unsigned major;

    /* Gives `self`, or logs why not and gives NULL.  Refuse unknown options. */
    void *(*configure)(kafka_setup_t *setup);
    void (*release)(void *self);

    /* After a false `start`, this worker denies whatever it would have asked. */
    bool (*start)(void *self);
    void (*stop)(void *self);

    void (*login)(void *self, kafka_exchange_t *exchange, const char *mechanism,
                  kafka_text_t message);
    void (*identify)(void *self, kafka_exchange_t *exchange,
                     const kafka_certificate_t *certificate);
    void (*authorize)(void *self, kafka_exchange_t *exchange,
                      const kafka_access_t *access);

    /* The exchange is over: answered, out of time, or its client is gone. */
    void (*end)(void *self, void *state);
} kafka_plugin_t;

#endif
