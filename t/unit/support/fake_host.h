/* A host for one plugin at a time, with a store that the test fills in sorted order. */

#ifndef KF_TEST_FAKE_HOST_H
#define KF_TEST_FAKE_HOST_H

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "kafka_plugin.h"

#include <cmocka.h>

#define COUNT(array)        (sizeof(array) / sizeof((array)[0]))
#define FAKE_BYTES(literal) ((kafka_text_t){literal, sizeof(literal) - 1})

typedef struct {
    const kafka_credential_t *credentials;
    size_t                    credential_count;
    const kafka_acl_t        *acls;
    size_t                    acl_count;
    const char               *secret;
    const char               *address;

    size_t acl_reads;
    size_t offloads;
    char   log[1024]; /* the last line */

    /* The last answer. */
    kafka_verdict_t verdict;
    bool            is_cached;
    char            name[KAFKA_MAX_NAME_LEN];
    char            reply[2048];
    const char     *reason;
} fake_host_t;

extern fake_host_t fake;

static inline kafka_text_t
fake_text(const char *string)
{
    return (kafka_text_t){string, strlen(string)};
}

/* Replaces the plugin, but keeps the store.  `key` may be NULL. */
bool fake_configure(const kafka_plugin_t *plugin, kafka_text_t file, const char *key,
                    const char *value);

/* A teardown for cmocka. */
int fake_reset(void **unused);

/* One round.  Any verdict but KAFKA_CONTINUE ends the exchange. */
kafka_verdict_t fake_login(const char *mechanism, kafka_text_t message);
void            fake_hang_up(void);

bool fake_authorize(const kafka_access_t *access);

#endif
