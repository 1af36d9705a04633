#include "node/log_error.h"

kf_error_t
kf_log_error(kf_log_status_t status)
{
    switch (status) {
    case KF_LOG_OK:
        return KF_NONE;
    case KF_LOG_LOCKED:
    case KF_LOG_BUSY:
    case KF_LOG_UNPREPARED:
    case KF_LOG_COLD:
    case KF_LOG_NOT_LEADER:
    case KF_LOG_NOT_FOLLOWER:
    case KF_LOG_GONE: /* deleted, or moved away: Metadata tells which */
        return KF_NOT_LEADER_OR_FOLLOWER; /* which every client retries, in every API */
    case KF_LOG_TOO_FEW_REPLICAS:
        return KF_NOT_ENOUGH_REPLICAS;
    case KF_LOG_LOST_REPLICAS:
        return KF_NOT_ENOUGH_REPLICAS_AFTER_APPEND;
    case KF_LOG_UNSYNCED:
    case KF_LOG_UNREPLICATED:
        return KF_REQUEST_TIMED_OUT;
    case KF_LOG_FAILED:
        return KF_KAFKA_STORAGE_ERROR;
    case KF_LOG_DAMAGED:
        return KF_CORRUPT_MESSAGE;
    case KF_LOG_OUT_OF_RANGE:
        return KF_OFFSET_OUT_OF_RANGE;
    case KF_LOG_BATCH_TOO_LARGE:
        return KF_RECORD_LIST_TOO_LARGE;
    case KF_LOG_OUT_OF_ORDER:
        return KF_OUT_OF_ORDER_SEQUENCE_NUMBER;
    case KF_LOG_OLD_PRODUCER_EPOCH:
        return KF_INVALID_PRODUCER_EPOCH;
    case KF_LOG_OLD_COORDINATOR_EPOCH:
        return KF_TRANSACTION_COORDINATOR_FENCED;
    case KF_LOG_UNVERIFIED:
    case KF_LOG_WRONG_TRANSACTION:
        return KF_INVALID_TXN_STATE;
    }

    return KF_UNKNOWN_SERVER_ERROR;
}
