/* For the built-in plugins' files, where such a character would void a lock or a deny. */

#ifndef KF_INVISIBLE_H
#define KF_INVISIBLE_H

#include <stdbool.h>

/* Takes a code point.  The plain space does not count. */
static inline bool
kf_is_invisible(unsigned long c)
{
    return c < ' ' || (c >= 0x7f && c <= 0xa0) || c == 0xad
           || (c >= 0x2000 && c <= 0x200f) || (c >= 0x2028 && c <= 0x202f)
           || (c >= 0x205f && c <= 0x206f) || c == 0x3000 || c == 0xfeff;
}

#endif
