/*
 * Brokers through the life of nginx's processes.  It is a core module, because a zone
 * depends on directives outside "stream".
 *
 * init_conf prepares: it may fail, and changes nothing that a running broker can see.
 * init_module commits, and cannot fail.  A broker that cannot run says why and stays
 * down; it never takes nginx with it.
 */

#include "ngx_kafka.h"

#define NGX_KAFKA_EXIT_CHECK           100 /* ms */
#define NGX_KAFKA_EXIT_CHECK_FAST      10
#define NGX_KAFKA_DEFAULT_MAX_BUFFERED ((size_t) 256 << 20)
#define NGX_KAFKA_SPARE_SEATS          14 /* beyond two generations of workers */

typedef KF_ARRAY_OF(ngx_kafka_broker_conf_t *) ngx_kafka_brokers_t;

static ngx_event_t ngx_kafka_exit_event;

static ngx_kafka_brokers_t
ngx_kafka_brokers(ngx_cycle_t *cycle)
{
    /* This module's own slot, which a cycle from before it was loaded does not have. */
    for (ngx_uint_t i = 0; cycle->conf_ctx != NULL && i < cycle->modules_n; i++) {
        if (cycle->modules[i] == &ngx_kafka_module) {
            return *(ngx_kafka_brokers_t *) ngx_get_conf(cycle->conf_ctx,
                                                         ngx_kafka_module);
        }
    }

    return (ngx_kafka_brokers_t){0};
}

static void
ngx_kafka_release_zone(void *data)
{
    ngx_kafka_zone_t *zone = data;

    if (--zone->references == 0) {
        kf_zone_destroy(&zone->zone);
        ngx_free(zone);
    }
}

static bool
ngx_kafka_same_directory(const ngx_str_t *a, const ngx_str_t *b)
{
    ngx_file_info_t first, second;

    return ngx_strcmp(a->data, b->data) == 0
           || (ngx_file_info(a->data, &first) == 0 && ngx_file_info(b->data, &second) == 0
               && first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

static bool
ngx_kafka_still_there(const kf_zone_t *zone, const ngx_str_t *path)
{
    ngx_file_info_t opened, named;

    return ngx_fd_info(zone->directory, &opened) == 0
           && ngx_file_info(path->data, &named) == 0 && opened.st_dev == named.st_dev
           && opened.st_ino == named.st_ino;
}

/* Finds the running zone that the broker keeps, if it can keep one. */
static ngx_int_t
ngx_kafka_inherit_zone(ngx_cycle_t *cycle, ngx_kafka_broker_conf_t *kbcf, uint32_t seats)
{
    ngx_kafka_brokers_t running = ngx_kafka_brokers(cycle->old_cycle);

    KF_EACH (entry, running) {
        ngx_kafka_broker_conf_t *old = *entry;
        bool same_path = ngx_kafka_same_directory(&old->path, &kbcf->path);

        if (!same_path && ngx_strcmp(old->name.data, kbcf->name.data) != 0) {
            continue;
        }

        if (ngx_process == NGX_PROCESS_SINGLE) {
            ngx_kafka_conf_error(
                cycle->log, kbcf,
                "broker \"%V\" cannot be reloaded with \"master_process off\"",
                &kbcf->name);
            return NGX_ERROR;
        }

        /* One that never opened its directory has nothing to lose. */
        if (old->zone->zone.directory < 0
            || old->zone->zone.shared->image_sequence == 0) {
            continue;
        }

        if (!same_path || old->node_id != kbcf->node_id) {
            ngx_kafka_conf_error(
                cycle->log, kbcf,
                "broker \"%V\" runs on \"%V\" as node %i; its \"path\" and "
                "\"node_id\" cannot change in a reload",
                &old->name, &old->path, old->node_id);
            return NGX_ERROR;
        }

        if (!ngx_kafka_still_there(&old->zone->zone, &kbcf->path)) {
            ngx_kafka_conf_error(cycle->log, kbcf,
                                 "broker \"%V\" runs on a directory that is no longer at "
                                 "\"%V\"; move it back, or stop and start nginx",
                                 &old->name, &kbcf->path);
            return NGX_ERROR;
        }

        if (old->zone_size == kbcf->zone_size && old->zone->zone.seat_count >= seats) {
            kbcf->zone = old->zone;

        } else if (!kf_zone_fits(&old->zone->zone, kbcf->zone_size)) {
            ngx_kafka_conf_error(cycle->log, kbcf,
                                 "the partitions and producers of broker \"%V\" do not "
                                 "fit its new zone; raise zone_size",
                                 &kbcf->name);
            return NGX_ERROR;
        }
    }

    return NGX_OK;
}

static ngx_int_t
ngx_kafka_prepare_zone(ngx_cycle_t *cycle, ngx_kafka_broker_conf_t *kbcf)
{
    ngx_core_conf_t *ccf =
        (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);
    ngx_pool_cleanup_t *cleanup = ngx_pool_cleanup_add(cycle->pool, 0);
    uint32_t            seats = 2 * ccf->worker_processes;
    ngx_err_t           err = 0;

    if (cleanup == NULL || ngx_kafka_inherit_zone(cycle, kbcf, seats) != NGX_OK) {
        return NGX_ERROR;
    }

    if (kbcf->zone == NULL) {
        if ((kbcf->zone = ngx_calloc(sizeof(ngx_kafka_zone_t), cycle->log)) == NULL) {
            return NGX_ERROR;
        }

        err = kf_zone_create(&kbcf->zone->zone, kbcf->zone_size,
                             seats + NGX_KAFKA_SPARE_SEATS);
    }

    kbcf->zone->references++;
    cleanup->handler = ngx_kafka_release_zone;
    cleanup->data = kbcf->zone;

    if (err != 0) {
        ngx_kafka_conf_error(cycle->log, kbcf,
                             "cannot make the zone of broker \"%V\": %s", &kbcf->name,
                             err == ENOBUFS ? "raise zone_size for so many workers"
                                            : strerrordesc_np(err));
    }

    return err ? NGX_ERROR : NGX_OK;
}

static void *
ngx_kafka_create_conf(ngx_cycle_t *cycle)
{
    return ngx_pcalloc(cycle->pool, sizeof(ngx_kafka_brokers_t));
}

static char *
ngx_kafka_init_conf(ngx_cycle_t *cycle, void *conf)
{
    ngx_kafka_brokers_t   *brokers = conf;
    ngx_kafka_main_conf_t *kmcf =
        ngx_stream_cycle_get_module_main_conf(cycle, ngx_stream_kafka_module);

    if (kmcf == NULL) {
        return NGX_CONF_OK;
    }

    ngx_conf_init_size_value(kmcf->max_buffered, NGX_KAFKA_DEFAULT_MAX_BUFFERED);
    brokers->items = kmcf->brokers.elts;
    brokers->count = (int32_t) kmcf->brokers.nelts;

    KF_EACH (kbcf, *brokers) {
        for (ngx_kafka_broker_conf_t **other = brokers->items; other < kbcf; other++) {
            if (ngx_kafka_same_directory(&(*other)->path, &(*kbcf)->path)) {
                ngx_kafka_conf_error(
                    cycle->log, *kbcf,
                    "brokers \"%V\" and \"%V\" cannot share the path \"%V\"",
                    &(*other)->name, &(*kbcf)->name, &(*kbcf)->path);
                return NGX_CONF_ERROR;
            }
        }

        if (ngx_process != NGX_PROCESS_SIGNALLER
            && ngx_kafka_prepare_zone(cycle, *kbcf) != NGX_OK) {
            return NGX_CONF_ERROR;
        }
    }

    return ngx_kafka_check_clusters(cycle, kmcf) == NGX_OK
                   && ngx_kafka_check_servers(cycle, kmcf) == NGX_OK
               ? NGX_CONF_OK
               : NGX_CONF_ERROR;
}

/* Workers reach the data through this descriptor, so its parents may be closed to them.
 */
static ngx_err_t
ngx_kafka_open_directory(ngx_core_conf_t *ccf, ngx_kafka_broker_conf_t *kbcf)
{
    int *directory = &kbcf->zone->zone.directory;

    u_char scratch[NGX_MAX_PATH];

    /* If the parents cannot be made, the next two calls say why. */
    ngx_cpystrn(scratch, kbcf->path.data, sizeof(scratch));
    ngx_create_full_path(scratch, 0755);

    bool      created = ngx_create_dir(kbcf->path.data, 0750) == 0;
    ngx_err_t err = created || ngx_errno == NGX_EEXIST ? 0 : ngx_errno;

    *directory = open((char *) kbcf->path.data,
                      O_RDONLY | O_DIRECTORY | O_CLOEXEC | (created ? O_NOFOLLOW : 0));

    if (*directory < 0) {
        return err ? err : ngx_errno;
    }

    /* If this fails, the workers name the command that mends it. */
    return created && geteuid() == 0 && fchown(*directory, ccf->user, ccf->group) != 0
               ? ngx_errno
               : 0;
}

static ngx_int_t
ngx_kafka_init_module(ngx_cycle_t *cycle)
{
    ngx_core_conf_t *ccf =
        (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);
    ngx_kafka_brokers_t brokers = ngx_kafka_brokers(cycle);

    if (ngx_test_config) {
        return NGX_OK;
    }

    KF_EACH (entry, brokers) {
        ngx_kafka_broker_conf_t *kbcf = *entry;
        kf_zone_t               *zone = &kbcf->zone->zone;
        ngx_err_t err = zone->directory < 0 ? ngx_kafka_open_directory(ccf, kbcf) : 0;

        if (zone->directory < 0) {
            ngx_log_error(
                NGX_LOG_ERR, cycle->log, 0,
                "kafka: broker \"%V\" cannot use \"%V\": %s; make that directory "
                "for nginx's user, and reload",
                &kbcf->name, &kbcf->path, strerrordesc_np(err));
        }

        kbcf->generation = ++zone->shared->generation;
    }

    return NGX_OK;
}

/*
 * Its timer is not cancelable: it holds an exiting worker until its brokers and its
 * proxied sessions have gone.
 */
static void
ngx_kafka_exit_handler(ngx_event_t *ev)
{
    ngx_kafka_brokers_t brokers = ngx_kafka_brokers((ngx_cycle_t *) ngx_cycle);
    bool                running = !ngx_exiting || kf_relay_count() > 0;

    if (ngx_exiting) {
        ngx_kafka_expel_handshakes();
    }

    KF_EACH (kbcf, brokers) {
        kf_broker_t *broker = (*kbcf)->broker;

        if (broker != NULL && ngx_exiting) {
            kf_broker_exit(broker);
        }

        running |= broker != NULL && !broker->gone;
    }

    if (running) {
        ngx_add_timer(ev, ngx_exiting ? NGX_KAFKA_EXIT_CHECK_FAST : NGX_KAFKA_EXIT_CHECK);
    }
}

static void
ngx_kafka_start_broker(ngx_cycle_t *cycle, ngx_kafka_broker_conf_t *kbcf)
{
    ngx_core_conf_t *ccf =
        (ngx_core_conf_t *) ngx_get_conf(cycle->conf_ctx, ngx_core_module);

    if (!(ngx_event_flags & NGX_USE_EPOLL_EVENT)) {
        ngx_log_error(NGX_LOG_ERR, cycle->log, 0,
                      "kafka: broker \"%V\" needs epoll; remove \"use\" from \"events\"",
                      &kbcf->name);
        return;
    }

    kbcf->broker = ngx_pcalloc(cycle->pool, sizeof(kf_broker_t));

    if (kbcf->broker != NULL) {
        kf_broker_start(
            kbcf->broker,
            &(kf_node_options_t){
                .name = (char *) kbcf->name.data,
                .path = (char *) kbcf->path.data,
                .user = ccf->username ? ccf->username : "\"$USER\"",
                .node_id = (int32_t) kbcf->node_id,
                .generation = kbcf->generation,
                .config = &kbcf->config,
                .zone = &kbcf->zone->zone,
                .threads = (kf_threads_t *) kbcf->threads,
                .coordinator_bytes = kbcf->coordinator_size,
                .tally = kbcf->tally,
                .peers = {kbcf->peers.elts, .count = (int32_t) kbcf->peers.nelts},
                .peers_insecure = kbcf->peers_insecure,
                .dialling = &kbcf->dial});
    }
}

static ngx_int_t
ngx_kafka_init_process(ngx_cycle_t *cycle)
{
    ngx_kafka_brokers_t    brokers = ngx_kafka_brokers(cycle);
    ngx_kafka_main_conf_t *kmcf =
        ngx_stream_cycle_get_module_main_conf(cycle, ngx_stream_kafka_module);

    if (kmcf != NULL && ngx_process != NGX_PROCESS_HELPER) {
        ngx_kafka_guard_syslog(cycle);
        kf_budget_set(kmcf->max_buffered);
        ngx_kafka_take_sheets(kmcf);
        ngx_kafka_start_plugins(kmcf);
    }

    KF_EACH (kbcf, brokers) {
        /* A cache manager must not keep the directory locked. */
        if (ngx_process != NGX_PROCESS_HELPER && (*kbcf)->zone->zone.directory >= 0) {
            ngx_kafka_start_broker(cycle, *kbcf);
        }

        if ((*kbcf)->broker == NULL) {
            kf_zone_leave(&(*kbcf)->zone->zone);
        }
    }

    ngx_kafka_exit_event = (ngx_event_t){.handler = ngx_kafka_exit_handler,
                                         .data = &ngx_kafka_no_connection,
                                         .log = cycle->log};

    if (kmcf != NULL && ngx_process != NGX_PROCESS_HELPER
        && kmcf->brokers.nelts + kmcf->servers.nelts > 0) {
        ngx_add_timer(&ngx_kafka_exit_event, NGX_KAFKA_EXIT_CHECK);
    }

    return NGX_OK;
}

static void
ngx_kafka_exit_process(ngx_cycle_t *cycle)
{
    ngx_kafka_brokers_t    brokers = ngx_kafka_brokers(cycle);
    ngx_kafka_main_conf_t *kmcf =
        ngx_stream_cycle_get_module_main_conf(cycle, ngx_stream_kafka_module);

    if (kmcf != NULL) {
        ngx_kafka_stop_plugins(kmcf);
    }

    KF_EACH (kbcf, brokers) {
        if ((*kbcf)->broker != NULL) {
            kf_broker_halt((*kbcf)->broker);
        }
    }

    ngx_kafka_release_syslog(cycle);
}

static ngx_core_module_t ngx_kafka_module_ctx = {
    ngx_string("kafka"), ngx_kafka_create_conf, ngx_kafka_init_conf};

ngx_module_t ngx_kafka_module = {
    NGX_MODULE_V1,
    .ctx = &ngx_kafka_module_ctx,
    .type = NGX_CORE_MODULE,
    .init_module = ngx_kafka_init_module,
    .init_process = ngx_kafka_init_process,
    .exit_process = ngx_kafka_exit_process,
};
