/*
 * Which connections a worker keeps.  One counts from before its TLS handshake, and is a
 * stranger until it has logged in.  Strangers have a deadline, and when room runs out the
 * oldest goes: refusing the newest would let silent ones lock everybody out.
 *
 * A stranger may hold a frame of 64 KiB, though few logins need a quarter of that.  So
 * only a share of them may have sent more, which bounds the memory of all.
 *
 * All clients share one room.  Each broker's peers have their own, so that neither can
 * keep the other out.
 */

#include "ngx_kafka.h"

#define NGX_KAFKA_COMPLAINT_INTERVAL  1000 /* ms */
#define NGX_KAFKA_BULKY_BYTES         (16 << 10)
#define NGX_KAFKA_STRANGERS_PER_BULKY 8

static ngx_kafka_room_t ngx_kafka_client_room;
static LIST_HEAD(, ngx_kafka_room) ngx_kafka_rooms; /* that have been used */

static ngx_kafka_room_t *
ngx_kafka_room_of(const ngx_kafka_srv_conf_t *kscf)
{
    ngx_kafka_room_t *room =
        kscf->for_peers ? &kscf->broker->peer_room : &ngx_kafka_client_room;

    if (room->link.le_prev == NULL) {
        TAILQ_INIT(&room->strangers);
        TAILQ_INIT(&room->bulky);
        LIST_INSERT_HEAD(&ngx_kafka_rooms, room, link);
    }

    return room;
}

void
ngx_kafka_know(ngx_kafka_ctx_t *ctx)
{
    if (ctx->stranger) {
        ctx->stranger = false;
        ctx->room->stranger_count--;
        TAILQ_REMOVE(&ctx->room->strangers, ctx, link);
        kf_timer_stop(&ctx->deadline);
    }

    if (ctx->bulky) {
        ctx->bulky = false;
        ctx->room->bulky_count--;
        TAILQ_REMOVE(&ctx->room->bulky, ctx, bulky_link);
    }
}

static void
ngx_kafka_forget(ngx_kafka_ctx_t *ctx)
{
    ngx_kafka_know(ctx);
    ctx->room->count -= !ctx->expelled;
    ctx->expelled = true;
}

/* NULL for none. */
static void
ngx_kafka_count_in(ngx_kafka_ctx_t *ctx, kf_tally_t *tally)
{
    kf_tally_connections(ctx->tally, -1);
    kf_tally_connections(tally, 1);
    ctx->tally = tally;
}

static void
ngx_kafka_end(void *data)
{
    ngx_kafka_ctx_t *ctx = data;

    kf_tally_close(ctx->tally, ctx->session.close_reason);
    ngx_kafka_count_in(ctx, NULL);
    ngx_kafka_forget(ctx);
}

static void
ngx_kafka_expel(ngx_kafka_ctx_t *ctx, kf_close_reason_t reason)
{
    ngx_event_t *rev = ctx->s->connection->read;

    ngx_kafka_forget(ctx);

    if (ctx->session.listener != NULL) {
        kf_session_abort(&ctx->session, reason);
        return;
    }

    /* It is still in the hands of nginx, which ends it as it would a slow one. */
    ctx->session.close_reason = reason;
    rev->timedout = 1;
    ngx_post_event(rev, &ngx_posted_events);
}

static void
ngx_kafka_deadline_handler(kf_timer_t *deadline)
{
    ngx_kafka_ctx_t *ctx = KF_OWNER(deadline, ngx_kafka_ctx_t, deadline);

    ngx_log_error(NGX_LOG_INFO, ctx->s->connection->log, 0,
                  "kafka: client did not log in within kafka_auth_timeout");
    ngx_kafka_expel(ctx, KF_CLOSED_LOGIN_TIMEOUT);
}

void
ngx_kafka_expel_handshakes(void)
{
    ngx_kafka_room_t *room;

    LIST_FOREACH (room, &ngx_kafka_rooms, link) {
        for (ngx_kafka_ctx_t *ctx = TAILQ_FIRST(&room->strangers), *next; ctx != NULL;
             ctx = next) {
            next = TAILQ_NEXT(ctx, link);

            if (ctx->session.listener == NULL) {
                ngx_kafka_expel(ctx, KF_CLOSED_SHUTDOWN);
            }
        }
    }
}

static bool
ngx_kafka_may_complain(void)
{
    static int64_t quiet_until_ms;

    return kf_may_repeat(&quiet_until_ms, NGX_KAFKA_COMPLAINT_INTERVAL);
}

void
ngx_kafka_weigh(ngx_kafka_ctx_t *ctx, int64_t bytes)
{
    if (!ctx->stranger || ctx->bulky || bytes <= NGX_KAFKA_BULKY_BYTES) {
        return;
    }

    ngx_kafka_room_t     *room = ctx->room;
    ngx_kafka_ctx_t      *oldest = TAILQ_FIRST(&room->bulky);
    ngx_kafka_srv_conf_t *kscf =
        ngx_stream_get_module_srv_conf(ctx->s, ngx_stream_kafka_module);

    if (room->bulky_count * NGX_KAFKA_STRANGERS_PER_BULKY >= kscf->max_pending_logins) {
        if (ngx_kafka_may_complain()) {
            ngx_log_error(NGX_LOG_WARN, oldest->s->connection->log, 0,
                          "kafka: %i clients have sent over 16k each without logging in, "
                          "which is an eighth of kafka_max_pending_logins, so the oldest "
                          "are being closed",
                          room->bulky_count);
        }

        ngx_kafka_expel(oldest, KF_CLOSED_CROWDED);
    }

    ctx->bulky = true;
    room->bulky_count++;
    TAILQ_INSERT_TAIL(&room->bulky, ctx, bulky_link);
}

/* Half of the worker's connections by default, and a proxied client takes two. */
static bool
ngx_kafka_make_room(ngx_connection_t *c, ngx_kafka_room_t *room,
                    const ngx_kafka_srv_conf_t *kscf, bool is_stranger)
{
    ngx_kafka_ctx_t *oldest = TAILQ_FIRST(&room->strangers);
    ngx_int_t        limit = kscf->max_connections == NGX_CONF_UNSET
                                 ? (ngx_int_t) ngx_cycle->connection_n / (kscf->proxy ? 4 : 2)
                                 : kscf->max_connections;

    bool full = room->count >= limit;

    if (!full && (!is_stranger || room->stranger_count < kscf->max_pending_logins)) {
        return true;
    }

    if (room->count - room->stranger_count >= limit) {
        ngx_log_error(NGX_LOG_ERR, c->log, 0,
                      "kafka: this worker has %i Kafka connections, which is the limit; "
                      "raise kafka_max_connections or worker_connections",
                      limit);
        return false;
    }

    if (ngx_kafka_may_complain()) {
        ngx_log_error(NGX_LOG_WARN, oldest->s->connection->log, 0,
                      "kafka: %i clients have not logged in and %s is reached, so the "
                      "oldest are being closed",
                      room->stranger_count,
                      full ? "kafka_max_connections" : "kafka_max_pending_logins");
    }

    ngx_kafka_expel(oldest, KF_CLOSED_CROWDED);

    return true;
}

ngx_int_t
ngx_kafka_admit(ngx_stream_session_t *s)
{
    ngx_connection_t     *c = s->connection;
    ngx_kafka_srv_conf_t *kscf =
        ngx_stream_get_module_srv_conf(s, ngx_stream_kafka_module);
    ngx_kafka_ctx_t *ctx = ngx_stream_get_module_ctx(s, ngx_stream_kafka_module);

    /* Its name may have chosen another server since. */
    if (ctx != NULL) {
        ngx_kafka_count_in(ctx, kscf->listener.tally);
    }

    if (kscf->file == NULL || ctx != NULL) {
        return NGX_DECLINED;
    }

    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(c->pool, 0);

    if (cleanup == NULL || (ctx = ngx_pcalloc(c->pool, sizeof(*ctx))) == NULL) {
        return NGX_ERROR;
    }

    ngx_stream_set_ctx(s, ctx, ngx_stream_kafka_module);
    ctx->s = s;
    ctx->room = ngx_kafka_room_of(kscf);

    bool is_stranger = s->ssl || kscf->for_peers || kscf->listener.mechanisms.count > 0
                       || kf_proxy_awaits_logins(kscf->proxy, &kscf->listener);

    if (!ngx_kafka_make_room(c, ctx->room, kscf, is_stranger)) {
        ctx->session.close_reason = KF_CLOSED_CROWDED;
        kf_tally_close(kscf->listener.tally, KF_CLOSED_CROWDED);
        return NGX_STREAM_SERVICE_UNAVAILABLE;
    }

    cleanup->handler = ngx_kafka_end;
    cleanup->data = ctx;
    ngx_kafka_count_in(ctx, kscf->listener.tally);
    ctx->room->count++;
    ctx->room->stranger_count++;
    TAILQ_INSERT_TAIL(&ctx->room->strangers, ctx, link);
    ctx->stranger = true;
    ctx->deadline.fire = ngx_kafka_deadline_handler;
    kf_timer_start(&ctx->deadline, kscf->listener.auth_timeout_ms);

    return NGX_DECLINED;
}
