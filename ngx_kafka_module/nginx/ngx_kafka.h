/*
 * What the files of the nginx glue share.  Only they see nginx's headers.
 *
 *   ngx_kafka_module.c      brokers' zones and processes, through reloads and upgrades
 *   ngx_kafka_broker.c      the kafka_broker block
 *   ngx_kafka_config_file.c a broker's server.properties
 *   ngx_kafka_listener.c    the stream module: the directives of a server
 *   ngx_kafka_connection.c  a client's connection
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

#include "broker/broker.h"
#include "metadata/config_file.h"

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
    ngx_thread_pool_t *threads;
    kf_broker_config_t config;
    u_char            *file; /* where the block begins */
    ngx_uint_t         line;

    ngx_str_t        config_file;
    ngx_str_t        config_text;
    kf_config_file_t loaded; /* zeroed without a file */

    ngx_kafka_zone_t *zone;
    uint32_t          generation;
    kf_broker_t      *broker; /* in a worker, unless it cannot run */
} ngx_kafka_broker_conf_t;

typedef struct {
    ngx_array_t brokers; /* of ngx_kafka_broker_conf_t * */
} ngx_kafka_main_conf_t;

typedef struct {
    ngx_str_t    broker_name;
    ngx_array_t *patterns; /* of kf_pattern_t */
    size_t       max_request_size;
    ngx_msec_t   idle_timeout;
    ngx_int_t    max_connections;
    u_char      *file; /* where the "kafka" directive stands */
    ngx_uint_t   line;

    ngx_kafka_broker_conf_t *broker;
    kf_listener_t            listener;
    bool                     checked; /* it is the default server of some address */
} ngx_kafka_srv_conf_t;

extern ngx_module_t ngx_kafka_module;
extern ngx_module_t ngx_stream_kafka_module;

char *ngx_kafka_broker_block(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);

/* The directive reads the file, and the end of the block applies it. */
char *ngx_kafka_config_file(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
char *ngx_kafka_apply_config_file(ngx_conf_t *cf, ngx_kafka_broker_conf_t *kbcf);

/* Whether a listener gives all that its broker's file asks for. */
ngx_int_t ngx_kafka_check_needs(ngx_listening_t *ls, ngx_stream_addr_conf_t *addr,
                                ngx_stream_conf_ctx_t *ctx, ngx_log_t *log);

ngx_kafka_broker_conf_t *ngx_kafka_find_broker(ngx_kafka_main_conf_t *kmcf,
                                               ngx_str_t             *name);

/* Once the whole configuration is read: whether each "listen" suits its Kafka server. */
ngx_int_t ngx_kafka_check_listeners(ngx_cycle_t *cycle);

void ngx_kafka_connection_handler(ngx_stream_session_t *s);

/* Points a connection's events at the socket's `ready`, by way of `handler`. */
void ngx_kafka_socket_attach(kf_socket_t *socket, ngx_connection_t *c,
                             ngx_event_handler_pt handler);

#define ngx_kafka_str(s) ((kf_str_t){(const char *) (s).data, (s).len})

/* A mistake that shows only once the whole configuration is read. */
#define ngx_kafka_conf_error(log, conf, format, ...)                                     \
    ngx_log_error(NGX_LOG_EMERG, log, 0, format " in %s:%ui", __VA_ARGS__, (conf)->file, \
                  (conf)->line)

#endif
