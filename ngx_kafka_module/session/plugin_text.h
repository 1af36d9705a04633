/* The texts that many plugins read, parsed once for all.  kafka_plugin.h has the rules.
 */

#ifndef KF_PLUGIN_TEXT_H
#define KF_PLUGIN_TEXT_H

#include "kafka_plugin.h"

bool kf_split_plain(kafka_text_t message, kafka_text_t *user, kafka_text_t *password);
bool kf_split_bearer(kafka_text_t message, kafka_text_t *token, kafka_text_t *authzid);

int64_t kf_duration_ms(const char *text);

#endif
