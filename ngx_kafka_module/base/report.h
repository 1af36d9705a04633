/*
 * The error log.  The host provides it, adds the "kafka: " prefix and escapes every byte
 * that is not printable ASCII, so a client's text may be passed as it is.  Any thread
 * may call.
 */

#ifndef KF_REPORT_H
#define KF_REPORT_H

typedef enum {
    KF_ERROR,
    KF_WARN,
    KF_NOTICE
} kf_level_t;

void kf_report(kf_level_t level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#endif
