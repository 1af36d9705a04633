/* The coordinator's handlers, one for each API.  Each answers its ask, at once or later.
 */

#ifndef KF_ASKS_H
#define KF_ASKS_H

#include "group/group.h"

#define GROUP_API(key, kafka_name, name, ...)                                            \
    void kf_ask_##name(kf_coordinator_t *c, kf_ask_t *ask);
#define API(...)
#include "protocol/apis.def"
#undef API

#endif
