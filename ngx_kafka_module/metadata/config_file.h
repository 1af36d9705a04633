/*
 * Kafka's own server.properties, as a source of broker settings.  The text is changed in
 * place, and the settings borrow from it.  Any thread may call.
 */

#ifndef KF_CONFIG_FILE_H
#define KF_CONFIG_FILE_H

#include "metadata/config.h"

#define KF_CONFIG_FILE_MAX_BYTES    (1 << 20)
#define KF_CONFIG_FILE_IGNORED_SIZE 1400 /* so that it fits a line of the error log */

typedef enum {
    KF_NEEDS_TLS,
    KF_NEEDS_CLIENT_CERTIFICATES,
    KF_NEEDS_SASL,
    KF_NEEDS_AUTHORIZER,
    KF_NEED_COUNT
} kf_need_t;

typedef struct {
    int32_t  node_id;              /* or -1 */
    unsigned needs[KF_NEED_COUNT]; /* the line that asks it of listeners, or 0 */

    /* The keys that mean nothing here, with commas between them. */
    char ignored[KF_CONFIG_FILE_IGNORED_SIZE];

    unsigned line; /* after a failure */
    char     message[KF_CONFIG_MESSAGE_SIZE];
} kf_config_file_t;

/*
 * Adds the file's settings to `config`, but none that would outrank or repeat one that is
 * there.  Of a key that the file repeats, the last value counts.
 */
bool kf_config_file_load(kf_broker_config_t *config, char *text, size_t len,
                         kf_config_file_t *file);

#endif
