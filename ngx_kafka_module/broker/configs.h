/* What the handlers for settings share: naming a resource, and altering its settings. */

#ifndef KF_CONFIGS_H
#define KF_CONFIGS_H

#include "broker/call.h"

#define KF_MAX_CONFIG_RESOURCES 10000  /* that one request may alter */
#define KF_MAX_CONFIG_EDITS     100000 /* in all of them */

/* Sets `scope` for a legal topic name, this broker or the cluster; refuses the rest. */
kf_verdict_t kf_resource_scope(const kf_call_t *call, int8_t type, kf_str_t name,
                               kf_config_scope_t *scope);

/* Serves the rest of the call.  With `replace`, the edits start from no settings. */
void kf_alter_resources(kf_call_t *call, kf_edited_resource_array_t resources,
                        bool replace, bool validate_only,
                        kf_altered_resource_array_t *results);

#endif
