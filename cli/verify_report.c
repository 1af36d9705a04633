#include <stdarg.h>

#include "verify.h"

void
kf_verify_print_escaped(FILE *out, const char *text)
{
    for (const unsigned char *at = (const unsigned char *) text; *at != '\0'; at++) {
        if (*at >= ' ' && *at <= '~' && *at != '\\') {
            fputc(*at, out);
        } else {
            fprintf(out, "\\x%02x", *at);
        }
    }
}

void
kf_verify_report(kf_verify_t *verify, kf_verify_kind_t kind, const char *file,
                 const char *format, ...)
{
    static const char *const labels[] = {[KF_VERIFY_NOTE] = "note",
                                         [KF_VERIFY_DAMAGE] = "damage",
                                         [KF_VERIFY_UNREADABLE] = "unreadable"};

    va_list arguments;

    verify->findings[kind]++;
    printf("%s: ", labels[kind]);
    kf_verify_print_escaped(stdout, verify->folder_name);

    if (file != NULL) {
        putchar('/');
        kf_verify_print_escaped(stdout, file);
    }

    printf(": ");
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void
kf_verify_unreadable(kf_verify_t *verify, const char *file, int error)
{
    kf_verify_report(verify, KF_VERIFY_UNREADABLE, file, "%s%s", strerror(error),
                     error == EACCES ? "; run this as the user of nginx's workers" : "");
}
