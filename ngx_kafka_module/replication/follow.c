#include "replication/follow.h"

kf_answer_t
kf_answer_of(const kf_position_t *asked, const kf_fetched_partition_t *result)
{
    return (kf_answer_t){
        result->error_code,
        {result->diverging_epoch.epoch, result->diverging_epoch.end_offset},
        {*asked, result->high_watermark, result->log_start_offset, result->records.data,
         .len = result->records.len}};
}

kf_log_status_t
kf_follow(const kf_log_t *log, const kf_log_rules_t *rules, kf_answer_t *answer)
{
    kf_fetched_t *fetched = &answer->fetched;

    /* With that error, a leader tells a follower where its log starts. */
    if (answer->error == KF_OFFSET_OUT_OF_RANGE && fetched->log_start_offset >= 0) {
        return kf_log_start_over(log, &fetched->asked, fetched->log_start_offset);
    }

    if (answer->error != KF_NONE) {
        return KF_LOG_NOT_LEADER;
    }

    return answer->divergence.end_offset >= 0
               ? kf_log_truncate(log, &fetched->asked, answer->divergence)
               : kf_log_replicate(log, rules, fetched);
}
