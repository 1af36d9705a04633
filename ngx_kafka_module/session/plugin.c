#include "session/plugin.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "base/report.h"
#include "session/catalog.h"
#include "session/exchange.h"
#include "session/plugin_text.h"

#define MESSAGE_SIZE 1024

extern const kafka_plugin_t kafka_plugin_acl, kafka_plugin_password;

const kafka_plugin_t *
kf_plugin_built_in(kf_str_t kind)
{
    return kf_str_is(kind, "acl")        ? &kafka_plugin_acl
           : kf_str_is(kind, "password") ? &kafka_plugin_password
                                         : NULL;
}

const char *
kf_operation_name(kafka_operation_t operation)
{
    static const char *const names[] = {[KAFKA_ALL] = "All",
                                        [KAFKA_READ] = "Read",
                                        [KAFKA_WRITE] = "Write",
                                        [KAFKA_CREATE] = "Create",
                                        [KAFKA_DELETE] = "Delete",
                                        [KAFKA_ALTER] = "Alter",
                                        [KAFKA_DESCRIBE] = "Describe",
                                        [KAFKA_CLUSTER_ACTION] = "ClusterAction",
                                        [KAFKA_DESCRIBE_CONFIGS] = "DescribeConfigs",
                                        [KAFKA_ALTER_CONFIGS] = "AlterConfigs",
                                        [KAFKA_IDEMPOTENT_WRITE] = "IdempotentWrite",
                                        [KAFKA_CREATE_TOKENS] = "CreateTokens",
                                        [KAFKA_DESCRIBE_TOKENS] = "DescribeTokens",
                                        [KAFKA_TWO_PHASE_COMMIT] = "TwoPhaseCommit"};

    return operation < KF_COUNT(names) && names[operation] ? names[operation] : "Unknown";
}

const char *
kf_resource_name(kafka_resource_t resource)
{
    static const char *const names[] = {[KAFKA_TOPIC] = "Topic",
                                        [KAFKA_GROUP] = "Group",
                                        [KAFKA_CLUSTER] = "Cluster",
                                        [KAFKA_TRANSACTIONAL_ID] = "TransactionalId",
                                        [KAFKA_DELEGATION_TOKEN] = "DelegationToken",
                                        [KAFKA_USER] = "User"};

    return resource < KF_COUNT(names) && names[resource] ? names[resource] : "Unknown";
}

__attribute__((format(printf, 3, 4))) static void
log_line(kf_plugin_t *plugin, kafka_level_t level, const char *format, ...)
{
    char    message[MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    if (plugin->complain != NULL) {
        plugin->complain(plugin, level, message);
        return;
    }

    kf_report(level == KAFKA_LOG_ERROR  ? KF_ERROR
              : level == KAFKA_LOG_WARN ? KF_WARN
                                        : KF_NOTICE,
              "plugin \"%s\": %s", plugin->name, message);
}

static const char *
full_path(kf_plugin_t *plugin, const char *path)
{
    return plugin->full_path ? plugin->full_path(plugin, path) : NULL;
}

/* As much of a struct as the plugin's header knew, by the size that begins it. */
static void
fill(void *out, const void *value, size_t size)
{
    size = MIN(size, *(size_t *) out);

    if (size > sizeof(size_t)) {
        memcpy((size_t *) out + 1, (const size_t *) value + 1, size - sizeof(size_t));
    }
}

static size_t
credential_count(const kafka_store_t *store)
{
    return ((const kf_catalog_t *) store)->credentials.count;
}

static void
credential(const kafka_store_t *store, size_t index, kafka_credential_t *out)
{
    kafka_credential_t value = {0};

    if (index < credential_count(store)) {
        const kf_credential_t *stored =
            &((const kf_catalog_t *) store)->credentials.items[index];

        value = (kafka_credential_t){.user = kf_text(stored->user),
                                     .mechanism = (kafka_scram_t) stored->mechanism,
                                     .iterations = stored->iterations,
                                     .salt = kf_text(stored->salt),
                                     .stored_key = kf_text(stored->stored_key),
                                     .server_key = kf_text(stored->server_key)};
    }

    fill(out, &value, sizeof(value));
}

static size_t
acl_count(const kafka_store_t *store)
{
    return ((const kf_catalog_t *) store)->acls.count;
}

static void
acl(const kafka_store_t *store, size_t index, kafka_acl_t *out)
{
    kafka_acl_t value = {0};

    if (index < acl_count(store)) {
        const kf_acl_t *stored = &((const kf_catalog_t *) store)->acls.items[index];

        value = (kafka_acl_t){.resource = (kafka_resource_t) stored->resource_type,
                              .pattern = (kafka_pattern_t) stored->pattern_type,
                              .name = kf_text(stored->name),
                              .principal = kf_text(stored->principal),
                              .host = kf_text(stored->host),
                              .operation = (kafka_operation_t) stored->operation,
                              .allows = stored->permission_type == KF_ACL_ALLOW};
    }

    fill(out, &value, sizeof(value));
}

static kafka_text_t
secret(const kafka_store_t *store)
{
    const kf_uuid_t *bytes = &((const kf_catalog_t *) store)->secret;

    return (kafka_text_t){(const char *) bytes,
                          kf_uuid_is_zero(*bytes) ? 0 : sizeof(*bytes)};
}

static const kafka_host_t host = {.size = sizeof(host),
                                  .log = log_line,
                                  .complete = kf_exchange_complete,
                                  .offload = kf_exchange_offload,
                                  .credential_count = credential_count,
                                  .credential = credential,
                                  .acl_count = acl_count,
                                  .acl = acl,
                                  .secret = secret,
                                  .operation_name = kf_operation_name,
                                  .resource_name = kf_resource_name,
                                  .full_path = full_path,
                                  .split_plain = kf_split_plain,
                                  .split_bearer = kf_split_bearer,
                                  .duration_ms = kf_duration_ms};

static bool
keeps_its_word(const kf_plugin_t *plugin)
{
    const kafka_setup_t *setup = &plugin->setup;

    return (setup->mechanisms == NULL || setup->mechanisms[0] == NULL
            || plugin->calls.login != NULL)
           && (!setup->maps_certificates || plugin->calls.identify != NULL)
           && (!setup->authorizes || plugin->calls.authorize != NULL);
}

bool
kf_plugin_configure(kf_plugin_t *plugin, const kafka_plugin_t *calls,
                    const kafka_option_t *options, size_t option_count)
{
    memcpy(&plugin->calls, calls, MIN(calls->size, sizeof(*calls)));
    plugin->setup = (kafka_setup_t){.size = sizeof(kafka_setup_t),
                                    .host = &host,
                                    .context = plugin,
                                    .options = options,
                                    .option_count = option_count};

    if (plugin->calls.major != KAFKA_PLUGIN_MAJOR) {
        log_line(plugin, KAFKA_LOG_ERROR,
                 "it is built for version %u of the plugin ABI, and this module has %d",
                 plugin->calls.major, KAFKA_PLUGIN_MAJOR);

    } else if (plugin->calls.configure == NULL) {
        log_line(plugin, KAFKA_LOG_ERROR, "it has no \"configure\" function");

    } else if ((plugin->self = plugin->calls.configure(&plugin->setup)) != NULL
               && !keeps_its_word(plugin)) {
        log_line(plugin, KAFKA_LOG_ERROR, "it offers what it has no function for");
        kf_plugin_release(plugin);
    }

    plugin->complain = NULL;
    plugin->full_path = NULL;

    return plugin->self != NULL;
}

void
kf_plugin_release(kf_plugin_t *plugin)
{
    if (plugin->self != NULL && plugin->calls.release != NULL && !plugin->running) {
        plugin->calls.release(plugin->self);
    }

    plugin->self = NULL;
}

const char *
kf_plugin_mechanism(const kf_plugin_t *plugin, const char *name)
{
    for (const char *const *offered = plugin->setup.mechanisms; offered && *offered;
         offered++) {
        if (strcasecmp(*offered, name) == 0) {
            return *offered;
        }
    }

    return NULL;
}

void
kf_plugin_start(kf_plugin_t *plugin)
{
    sigset_t all, before;

    kf_crew_init(&plugin->crew, MIN(MAX(plugin->setup.threads, 1), KF_MAX_CREW_THREADS));

    /* Its threads inherit the mask, and so take none of nginx's signals. */
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    plugin->running = plugin->calls.start == NULL || plugin->calls.start(plugin->self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (!plugin->running) {
        log_line(plugin, KAFKA_LOG_ERROR,
                 "it did not start, so this worker denies all that it would ask it");
    }
}

bool
kf_plugin_stop(kf_plugin_t *plugin)
{
    /* Work that hangs may still use `self`, which is then left to the process's end. */
    if (plugin->running && kf_crew_stop(&plugin->crew)) {
        kf_exchanges_deliver();
        plugin->running = false;

        if (plugin->calls.stop != NULL) {
            plugin->calls.stop(plugin->self);
        }
    }

    kf_verdict_cache_clear(&plugin->cache);

    return !plugin->running;
}
