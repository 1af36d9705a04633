/* A whole broker in one worker, as node 1, on a directory in the scratch folder. */

#ifndef KF_FUZZ_WORLD_H
#define KF_FUZZ_WORLD_H

#include "broker/broker.h"
#include "listeners.h"
#include "stage.h"

#define WORLD_DIRECTORY "data"

extern kf_broker_t *world_broker; /* NULL while it is stopped */

/* Once.  With peers, they are the nodes 2 and 3, and the target plays them. */
void world_set_up(bool has_peers);

/* Forgets the directory and the metadata log. */
void world_wipe(void);

void world_start(void);
void world_stop(void);

/* For the stage. */
void world_resolve(site_t site);
void world_inspect(void *unused, site_t site);

/* Makes the topics "a" and "b", which is compacted, and the two internal ones. */
void world_furnish(uint8_t client);

/* How much damage `ngx-kafka verify` finds in the partitions of the stopped broker. */
int64_t world_verify(void);

/* Each adds the steps of a typical client. */
void scene_records(script_t *script, uint8_t client);
void scene_classic_group(script_t *script, uint8_t client, uint8_t other);
void scene_consumer_group(script_t *script, uint8_t client, uint8_t other);
void scene_transaction(script_t *script, uint8_t client, bool classic, bool commits);

#endif
