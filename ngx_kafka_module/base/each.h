/* Small macros for the containers that the whole engine uses. */

#ifndef KF_EACH_H
#define KF_EACH_H

#include <stddef.h>
#include <sys/param.h>
#include <sys/queue.h>

/* Walks anything that has `items` and `count`; `item` is a pointer. */
#define KF_EACH(item, array)                                                             \
    /* NOLINTNEXTLINE(bugprone-macro-parentheses): `item` is a declarator */             \
    for (__typeof__(&*(array).items) item = (array).items;                               \
         (item) != NULL && (item) < (array).items + (array).count; (item)++)

/* The next item of an array that has room for it. */
#define KF_PUSH(array) (&(array).items[(array).count++])

#define KF_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The struct of which `pointer` is the `member`. */
#define KF_OWNER(pointer, type, member)                                                  \
    ((type *) ((char *) (pointer) - (offsetof(type, member))))

#endif
