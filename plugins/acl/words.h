/*
 * The words of one line of an ACL file.  Functions that can refuse give the cause and the
 * remedy, or NULL.  Neither quotes the line: the file may be the wrong one, with secrets.
 */

#ifndef KF_ACL_WORDS_H
#define KF_ACL_WORDS_H

#include "kafka_plugin.h"

typedef struct {
    char  *text; /* without its quotes and escapes; NULL after the last word */
    size_t len;
    bool   comma;      /* outside quotes */
    bool   inner_star; /* a "*" with no backslash, before the last character */
    bool   final_star; /* and as the last */
} kf_acl_word_t;

/* Takes the next word from the terminated line at `cursor`, which it rewrites. */
const char *kf_acl_next_word(char **cursor, kf_acl_word_t *word);

/* Refuses what is not UTF-8, and characters that only look like ASCII's or like none. */
const char *kf_acl_check_characters(const char *text);

/* Whatever the letter case, "-" and "_". */
bool kf_acl_is_keyword(kafka_text_t text, const char *keyword);

#endif
