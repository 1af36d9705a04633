/* Listeners and plugins, as nginx's configuration would make them. */

#ifndef KF_FUZZ_LISTENERS_H
#define KF_FUZZ_LISTENERS_H

#include "fuzz.h"
#include "session/listener.h"

typedef enum {
    GUARD_NONE,
    GUARD_ACL,  /* with an audit log and quotas */
    GUARD_LATER /* it answers from a thread, and denies the names "b", "h" and "u" */
} guard_t;

/* In the arena, until listeners_clear(). */
kf_listener_t *listener_new(guard_t guard);
void           listeners_clear(void);

/* With that file.  False if it is refused; otherwise call plugin_close(). */
bool plugin_open(kf_plugin_t *plugin, const kafka_plugin_t *calls, kf_str_t file);
void plugin_close(kf_plugin_t *plugin);

/* A line of a users file. */
kf_str_t users_line(const char *user, kafka_scram_t kind, const char *password);

#endif
