/*
 * Makes "error_log syslog:" safe for threads.  nginx's writer drops a line while another
 * is being sent, and after an error two threads could both close its socket.
 */

#include "ngx_kafka.h"

#include <stdatomic.h>

#define NGX_KAFKA_SYSLOG_PAUSE_US 50

/* No mutex, since a signal handler may log at any moment, and so may the writer. */
static _Atomic pthread_t ngx_kafka_syslog_user;

static void
ngx_kafka_syslog_writer(ngx_log_t *log, ngx_uint_t level, u_char *buf, size_t len)
{
    pthread_t self = pthread_self(), user = 0;

    while (!atomic_compare_exchange_strong(&ngx_kafka_syslog_user, &user, self)
           && user != self) {
        user = 0;
        usleep(NGX_KAFKA_SYSLOG_PAUSE_US);
    }

    ngx_syslog_writer(log, level, buf, len);
    atomic_store(&ngx_kafka_syslog_user, user);
}

static void
ngx_kafka_replace_writer(ngx_log_t *log, ngx_log_writer_pt from, ngx_log_writer_pt to)
{
    for (; log != NULL; log = log->next) {
        if (log->writer == from) {
            log->writer = to;
        }
    }
}

void
ngx_kafka_guard_syslog(ngx_cycle_t *cycle)
{
    ngx_kafka_replace_writer(cycle->log, ngx_syslog_writer, ngx_kafka_syslog_writer);

    /* Each has a copy of its log's head. */
    KF_EACH (ls, NGX_KAFKA_ITEMS(ngx_listening_t, &cycle->listening)) {
        if (ls->logp == cycle->log) {
            ls->log.writer = cycle->log->writer;
        }
    }
}

void
ngx_kafka_release_syslog(ngx_cycle_t *cycle)
{
    ngx_kafka_replace_writer(cycle->log, ngx_kafka_syslog_writer, ngx_syslog_writer);
}
