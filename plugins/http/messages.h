/* What the service is asked, and what its replies mean. */

#ifndef HTTP_MESSAGES_H
#define HTTP_MESSAGES_H

#include "client.h"

/* They fill in a call.  They give NULL, or why the client is denied without asking. */
const char *http_ask_login(http_call_t *call, const kafka_host_t *host,
                           const kafka_client_t *client, const char *mechanism,
                           kafka_text_t message);
const char *http_ask_access(http_call_t *call, const kafka_host_t *host,
                            const kafka_client_t *client, const kafka_access_t *access);

/* Sets the verdict, the reason and the name, which last as long as the transfer. */
void http_read_reply(http_call_t *call, const http_options_t *options,
                     kafka_answer_t *answer);

/* Whether the reply says that the service is down, and so nothing about the client. */
bool http_is_outage(const http_call_t *call);

#endif
