/*
 * Reads the text of a Java properties file, by the rules of java.util.Properties, and
 * passes over a UTF-8 byte-order mark.  It refuses a key that is not ASCII, and blanks
 * after a line's last backslash.  It unescapes in place and allocates nothing: keys
 * and values borrow from the text.  Any thread may call.
 */

#ifndef KF_PROPERTIES_H
#define KF_PROPERTIES_H

#include "base/str.h"

typedef struct {
    char       *next;
    char       *end;
    unsigned    line;    /* of `next`, from 1 */
    const char *problem; /* what is wrong in that line, or NULL */
} kf_properties_t;

typedef struct {
    kf_str_t key;
    kf_str_t value; /* without the blanks at its end, which Kafka ignores */
    unsigned line;  /* where it begins */
} kf_property_t;

kf_properties_t kf_properties_open(char *text, size_t len);

/* False at the end, and at a problem. */
bool kf_properties_next(kf_properties_t *reader, kf_property_t *property);

#endif
