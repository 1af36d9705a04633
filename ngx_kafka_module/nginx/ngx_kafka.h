/*
 * What the files of the nginx glue share.  Only they see nginx's headers.
 *
 *   ngx_kafka_module.c      brokers' zones and processes, through reloads and upgrades
 *   ngx_kafka_broker.c      the kafka_broker block
 *   ngx_kafka_config_file.c a broker's server.properties
 *   ngx_kafka_peer.c        peer, kafka_peer, and the checks of a cluster's directives
 *   ngx_kafka_listener.c    the stream module: the directives of a server
 *   ngx_kafka_proxy.c       kafka_pass, and the directives that go with it
 *   ngx_kafka_dial.c        session/dial.h
 *   ngx_kafka_resolve.c     the addresses of an upstream's broker
 *   ngx_kafka_plugin.c      kafka_plugin, and plugins in a worker
 *   ngx_kafka_security.c    a server's login, authorizer and audit log
 *   ngx_kafka_quota.c       kafka_quota, and the meters
 *   ngx_kafka_service.c     what kafka_status shows, and the tallies
 *   ngx_http_kafka_status.c kafka_status
 *   ngx_kafka_keep.c        what else outlives a reload
 *   ngx_kafka_checks.c      what shows only in the whole configuration
 *   ngx_kafka_admission.c   the limits on connections and strangers
 *   ngx_kafka_connection.c  a client's connection
 *   ngx_kafka_tls.c         what is asked of OpenSSL beyond nginx's own calls
 *   ngx_kafka_variables.c   $kafka_*
 *   ngx_kafka_syslog.c      the error log's syslog writer, among threads
 *   ngx_kafka_loop.c        base/loop.h and base/report.h
 */

#ifndef NGX_KAFKA_H
#define NGX_KAFKA_H

#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_event.h>
#include <ngx_stream.h>

#if !(NGX_THREADS)
#error the Kafka module needs thread pools; configure with --with-threads
#endif

#include <ngx_thread_pool.h>

#include "broker/visit.h"
#include "metadata/config_file.h"
#include "proxy/relay.h"

#if (NGX_STREAM_SSL && nginx_version < 1025005)
typedef ngx_stream_ssl_conf_t ngx_stream_ssl_srv_conf_t;
#endif

#define NGX_KAFKA_DEFAULT_MAX_PENDING_LOGINS 8192
#define NGX_KAFKA_DEFAULT_AUTH_TIMEOUT       10000

#define NGX_KAFKA_MAX_ADDRESSES 8 /* that are tried, of one name */

/* The strings are terminated. */
struct kf_dial_rules {
    ngx_msec_t timeout;
    ngx_flag_t tls;
    ngx_flag_t verify;
    ngx_str_t  trusted_certificate;
    ngx_str_t  certificate;
    ngx_str_t  certificate_key;
    ngx_str_t  name; /* to verify, in place of the host's */
#if (NGX_STREAM_SSL)
    ngx_ssl_t ssl;
#endif
    ngx_stream_core_srv_conf_t *core; /* has the resolver */
    ngx_thread_pool_t          *threads;
    const char                 *if_unverified; /* remedies */
    const char                 *if_slow;
};

/* The connections that count against one limit, in this worker. */
typedef struct ngx_kafka_room {
    ngx_int_t count;
    ngx_int_t stranger_count;
    ngx_int_t bulky_count;
    TAILQ_HEAD(, ngx_kafka_ctx) strangers; /* the oldest first */
    TAILQ_HEAD(, ngx_kafka_ctx) bulky;     /* those of them that have sent much */
    LIST_ENTRY(ngx_kafka_room) link;
} ngx_kafka_room_t;

/* A zone in the master.  Each cycle whose configuration uses it holds a reference. */
typedef struct {
    kf_zone_t  zone;
    ngx_uint_t references;
} ngx_kafka_zone_t;

typedef struct {
    ngx_str_t          name; /* the strings are terminated */
    ngx_str_t          path;
    ngx_int_t          node_id;
    size_t             zone_size;
    size_t             coordinator_size;
    ngx_thread_pool_t *threads;
    kf_broker_config_t config;
    u_char            *file; /* where the block begins */
    ngx_uint_t         line;

    ngx_array_t      peers; /* of kf_peer_t */
    ngx_flag_t       peers_insecure;
    kf_dial_rules_t  dial;
    ngx_kafka_room_t peer_room;

    ngx_str_t        config_file;
    ngx_str_t        config_text;
    kf_config_file_t loaded; /* zeroed without a file */

    ngx_kafka_zone_t *zone;
    uint32_t          generation;
    kf_tally_t       *tally;
    kf_broker_t      *broker; /* in a worker, unless it cannot run */
} ngx_kafka_broker_conf_t;

typedef struct {
    kf_plugin_t plugin;
    bool        prefix_stated;
    bool        used;
    ngx_conf_t *cf; /* while it is being configured */
    bool        complained;
    u_char     *file;
    ngx_uint_t  line;
} ngx_kafka_plugin_t;

/* Where a directive names a plugin, which may be declared further down. */
typedef struct {
    ngx_str_t  name;
    ngx_str_t  mechanism;
    u_char    *file;
    ngx_uint_t line;
} ngx_kafka_use_t;

/* A broker, or all servers that pass to one upstream. */
typedef struct {
    ngx_kafka_broker_conf_t *broker; /* one of these two */
    kf_proxy_t              *proxy;
    ngx_thread_pool_t       *threads;
    const char              *name;
    kf_tally_t              *tally;
} ngx_kafka_service_t;

typedef struct {
    ngx_array_t brokers;  /* of ngx_kafka_broker_conf_t * */
    ngx_array_t plugins;  /* of ngx_kafka_plugin_t * */
    ngx_array_t servers;  /* of ngx_kafka_srv_conf_t *; those for Kafka's clients */
    ngx_array_t services; /* of ngx_kafka_service_t */
    size_t      max_buffered;
} ngx_kafka_main_conf_t;

typedef struct {
    ngx_str_t                       name; /* the strings are terminated */
    ngx_stream_upstream_srv_conf_t *upstream;
    ngx_msec_t                      timeout;
    kf_login_as_t                  *login;
    kf_dial_rules_t                 dial;
} ngx_kafka_pass_conf_t;

typedef struct {
    ngx_str_t             broker_name;
    ngx_kafka_pass_conf_t pass;
    ngx_array_t          *patterns; /* of kf_pattern_t */
    size_t                max_request_size;
    ngx_msec_t            idle_timeout;
    ngx_int_t             max_connections;
    ngx_int_t             max_pending_logins;
    ngx_array_t          *sasl; /* of ngx_kafka_use_t */
    ngx_kafka_use_t       authorizer;
    ngx_kafka_use_t       identifier;
    ngx_kafka_use_t       rules; /* its name is their text */
    ngx_msec_t            auth_timeout;
    ngx_msec_t            auth_lifetime;
    ngx_msec_t            auth_delay;
    ngx_open_file_t      *audit_log;
    ngx_array_t          *quotas; /* of kf_quota_t */
    u_char               *file;   /* where "kafka" or "kafka_pass" stands, or NULL */
    ngx_uint_t            line;

    ngx_kafka_broker_conf_t *broker; /* a Kafka server has one of these two */
    kf_proxy_t              *proxy;
    bool                     has_tls;
    bool                     for_peers;
    kf_listener_t            listener;
    bool                     checked; /* it is the default server of some address */
    bool                     asks_for_certificates; /* on one of those */
} ngx_kafka_srv_conf_t;

typedef struct ngx_kafka_ctx {
    kf_session_t          session; /* started once it has a listener */
    ngx_stream_session_t *s;
    ngx_kafka_room_t     *room;
    kf_tally_t           *tally;    /* that counts it as open */
    kf_timer_t            deadline; /* of its login */
    ngx_recv_pt           recv;     /* nginx's own */
    bool                  stranger;
    bool                  bulky;
    bool                  expelled;
    TAILQ_ENTRY(ngx_kafka_ctx) link;
    TAILQ_ENTRY(ngx_kafka_ctx) bulky_link;
} ngx_kafka_ctx_t;

typedef struct ngx_kafka_lookup {
    kf_timer_t *done; /* posted when it is over */
    struct {
        ngx_sockaddr_t sockaddr;
        socklen_t      socklen;
    } items[NGX_KAFKA_MAX_ADDRESSES];
    size_t      count;
    const char *problem;

    ngx_resolver_ctx_t *resolving;
    bool                queued;
    LIST_ENTRY(ngx_kafka_lookup) link;
} ngx_kafka_lookup_t;

typedef struct {
    const char *what;
    void *(*create)(void); /* NULL, with errno, if it fails */
    void (*destroy)(void *thing);
} ngx_kafka_keeper_t;

/* The data of a timer that has no connection: nginx's debug log takes it for one. */
extern ngx_connection_t ngx_kafka_no_connection;

extern ngx_module_t ngx_kafka_module;
extern ngx_module_t ngx_stream_kafka_module;

char *ngx_kafka_broker_block(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

/* The directive reads the file, and the end of the block applies it. */
char *ngx_kafka_config_file(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_apply_config_file(ngx_conf_t *cf, ngx_kafka_broker_conf_t *kbcf);

ngx_kafka_broker_conf_t *ngx_kafka_find_broker(ngx_kafka_main_conf_t *kmcf,
                                               ngx_str_t             *name);

/* Makes `name` absolute, and reads 1 MiB at most. */
char *ngx_kafka_read_file(ngx_conf_t *cf, ngx_str_t *name, ngx_str_t *text);

char     *ngx_kafka_peer_line(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char     *ngx_kafka_finish_peers(ngx_conf_t *cf, ngx_kafka_broker_conf_t *kbcf);
char     *ngx_kafka_peer_port(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char     *ngx_kafka_merge_peer_port(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf);
ngx_int_t ngx_kafka_check_clusters(ngx_cycle_t *cycle, ngx_kafka_main_conf_t *kmcf);

/* NULL without "peer" lines. */
const kf_peer_t *ngx_kafka_own_peer(const ngx_kafka_broker_conf_t *kbcf);

/* For "kafka", "kafka_peer" and "kafka_pass". */
char *ngx_kafka_take_server(ngx_conf_t *cf, ngx_kafka_srv_conf_t *kscf);

char *ngx_kafka_pass(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_proxy_sasl(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
void  ngx_kafka_create_pass_conf(ngx_kafka_pass_conf_t *pass);
char *ngx_kafka_merge_pass(ngx_conf_t *cf, ngx_kafka_srv_conf_t *prev,
                           ngx_kafka_srv_conf_t *conf);
void  ngx_kafka_warn_of_idle_pass(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf);

/* Makes the TLS context.  What is wrong with a file has been logged. */
bool ngx_kafka_prepare_tls(ngx_conf_t *cf, kf_dial_rules_t *rules);

/* For the relay's link.  False without memory. */
bool ngx_kafka_dial_for(ngx_stream_session_t *s, kf_link_t *link,
                        const kf_dial_rules_t *rules);

/* `host` stays in place until the lookup is over or cancelled. */
void ngx_kafka_look_up(ngx_kafka_lookup_t *lookup, const kf_dial_rules_t *rules,
                       ngx_pool_t *pool, char *host);
void ngx_kafka_cancel_lookup(ngx_kafka_lookup_t *lookup);

char               *ngx_kafka_plugin(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
ngx_kafka_plugin_t *ngx_kafka_find_plugin(ngx_kafka_main_conf_t *kmcf, ngx_str_t *name);
void                ngx_kafka_start_plugins(ngx_kafka_main_conf_t *kmcf);
void                ngx_kafka_stop_plugins(ngx_kafka_main_conf_t *kmcf);

char *ngx_kafka_sasl(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_use_plugin(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_principal_rules(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_audit_log(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_merge_security(ngx_conf_t *cf, ngx_kafka_srv_conf_t *prev,
                               ngx_kafka_srv_conf_t *conf);

char *ngx_kafka_quota(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_merge_quotas(ngx_conf_t *cf, ngx_kafka_srv_conf_t *conf);

/* The keeper's thing of that key, old or new, held for this cycle.  A NULL is logged. */
void *ngx_kafka_keep(ngx_conf_t *cf, const ngx_kafka_keeper_t *keeper, uint64_t key);

/* Takes the first three fields of `service`.  NULL if it fails. */
kf_tally_t *ngx_kafka_add_service(ngx_conf_t *cf, const ngx_str_t *name,
                                  ngx_kafka_service_t service);

/* In a worker. */
void ngx_kafka_take_sheets(ngx_kafka_main_conf_t *kmcf);
void ngx_kafka_watch_service(const ngx_kafka_service_t *service, kf_watched_t *watched);

ngx_int_t ngx_kafka_add_variables(ngx_conf_t *cf);
ngx_int_t ngx_kafka_check_servers(ngx_cycle_t *cycle, ngx_kafka_main_conf_t *kmcf);

/* A phase handler, before TLS.  It gives a Kafka server's connection its context. */
ngx_int_t ngx_kafka_admit(ngx_stream_session_t *s);
void      ngx_kafka_know(ngx_kafka_ctx_t *ctx);

/* After each read, with the bytes that the client has sent in all. */
void ngx_kafka_weigh(ngx_kafka_ctx_t *ctx, int64_t bytes);

/* For an exiting worker: closes the connections that are not yet sessions. */
void ngx_kafka_expel_handshakes(void);

void ngx_kafka_connection_handler(ngx_stream_session_t *s);

/* Points a connection's events at the socket's `ready`, by way of `handler`. */
void ngx_kafka_socket_attach(kf_socket_t *socket, ngx_connection_t *c,
                             ngx_event_handler_pt handler);

#if (NGX_SSL)

/* In place of c->send(), with or without TLS. */
ssize_t ngx_kafka_send_in_bulk(kf_socket_t *socket, u_char *bytes, size_t len);

/* A server that verifies clients is to resume only the sessions that it has verified. */
bool ngx_kafka_confine_sessions(ngx_conf_t *cf);

/* False, and logged, if the client has resumed a session past its certificate's end. */
bool ngx_kafka_check_resumption(ngx_connection_t *c, X509 *certificate);

#else

#define ngx_kafka_confine_sessions(cf) true

#define ngx_kafka_send_in_bulk(socket, bytes, len) ngx_send((socket)->host, bytes, len)

#endif

/* Writes all but printable ASCII as \xFF, as far as there is room; gives the length. */
size_t ngx_kafka_escape(u_char *to, size_t size, const char *text);

/* Before a worker starts threads; and before it unloads us, since it logs after that. */
void ngx_kafka_guard_syslog(ngx_cycle_t *cycle);
void ngx_kafka_release_syslog(ngx_cycle_t *cycle);

/* An ngx_array_t for KF_EACH(). */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type */
#define NGX_KAFKA_ITEMS(type, array)                                                     \
    ((KF_ARRAY_OF(type)){.items = (array)->elts, .count = (int32_t) (array)->nelts})
/* NOLINTEND(bugprone-macro-parentheses) */

/* nginx takes quotes only around a whole word, and leaves those of key="value" in it. */
#define ngx_kafka_is_quoted(value) (*(value) == '"' || *(value) == '\'')
#define NGX_KAFKA_QUOTING          "put the quotes around the whole of \"key=value\""

#define ngx_kafka_str(s) ((kf_str_t){(const char *) (s).data, (s).len})

/* A mistake that shows only once the whole configuration is read. */
#define ngx_kafka_conf_error(log, conf, format, ...)                                     \
    ngx_log_error(NGX_LOG_EMERG, log, 0, format " in %s:%ui", __VA_ARGS__, (conf)->file, \
                  (conf)->line)

#define ngx_kafka_conf_warn(log, conf, format, ...)                                      \
    ngx_log_error(NGX_LOG_WARN, log, 0, format " in %s:%ui", __VA_ARGS__, (conf)->file,  \
                  (conf)->line)

#endif
