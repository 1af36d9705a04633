/*
 * One "kafka_plugin", from its configuration in the master to its stop in a worker, and
 * the table of functions that it gets.  exchange.h puts questions to it.
 */

#ifndef KF_PLUGIN_H
#define KF_PLUGIN_H

#include "kafka_plugin.h"
#include "protocol/schema.h"
#include "session/crew.h"
#include "session/verdict_cache.h"

typedef struct kafka_context kf_plugin_t;

/* The host zeroes it, sets the first four fields, and keeps it in place. */
struct kafka_context {
    const char *name;
    kf_str_t    prefix; /* of its principals */

    /* For the time of kf_plugin_configure(). */
    void (*complain)(kf_plugin_t *plugin, kafka_level_t level, const char *message);
    const char *(*full_path)(kf_plugin_t *plugin, const char *path);

    /* Longer prefixes of other plugins behind its authorizers, which it may not claim. */
    kf_string_array_t foreign_prefixes;

    kafka_plugin_t     calls;
    kafka_setup_t      setup;
    void              *self;
    bool               running;
    size_t             open_questions;
    kf_crew_t          crew;
    kf_verdict_cache_t cache;
};

/* NULL for a kind that is not built in. */
const kafka_plugin_t *kf_plugin_built_in(kf_str_t kind);

/* False after it has complained.  The options outlive the plugin. */
bool kf_plugin_configure(kf_plugin_t *plugin, const kafka_plugin_t *calls,
                         const kafka_option_t *options, size_t option_count);
void kf_plugin_release(kf_plugin_t *plugin);

/* The plugin's own spelling of a SASL mechanism that it offers, or NULL. */
const char *kf_plugin_mechanism(const kf_plugin_t *plugin, const char *name);

/* In a worker, after kf_exchanges_start().  A failure has been logged. */
void kf_plugin_start(kf_plugin_t *plugin);

/* False if work hangs: the plugin and this code must then stay loaded. */
bool kf_plugin_stop(kf_plugin_t *plugin);

const char *kf_operation_name(kafka_operation_t operation);
const char *kf_resource_name(kafka_resource_t resource);

static inline kafka_text_t
kf_text(kf_str_t text)
{
    return (kafka_text_t){text.data ? text.data : "", text.len};
}

#endif
