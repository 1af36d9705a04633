/*
 * A handler that looks names up before it asks the controller must see what the same
 * client has just done through another node.
 */

#ifndef KF_CATCH_UP_H
#define KF_CATCH_UP_H

#include "broker/call.h"

/*
 * A handler's first act.  After false it returns, and is run again from its start.  True
 * once the image has all that was committed, or if the controller does not answer soon.
 */
bool kf_call_catch_up(kf_call_t *call);

#endif
