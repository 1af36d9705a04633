/* From a log's status to Kafka's error. */

#ifndef KF_LOG_ERROR_H
#define KF_LOG_ERROR_H

#include "protocol/errors.h"
#include "storage/head.h"

/* For a final status. */
kf_error_t kf_log_error(kf_log_status_t status);

#endif
