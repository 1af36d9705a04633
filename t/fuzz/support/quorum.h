/*
 * controller/quorum.h on a log in memory, which outlasts a restart.  This node always
 * leads it, and what peers stream to it is thrown away: libraft is not ours to fuzz.
 */

#ifndef KF_FUZZ_QUORUM_H
#define KF_FUZZ_QUORUM_H

#include <stddef.h>

size_t quorum_length(void);
void   quorum_cut(size_t length);

#endif
