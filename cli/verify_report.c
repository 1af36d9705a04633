#include <inttypes.h>
#include <stdarg.h>

#include "base/clock.h"
#include "verify.h"

#define SHOW_EVERY_MS 200
#define ERASE_LINE    "\r\033[K"

void
kf_verify_show_progress(kf_verify_t *verify)
{
    if (kf_clock_ms(CLOCK_MONOTONIC_COARSE) < verify->show_ms) {
        return;
    }

    fprintf(stderr,
            ERASE_LINE "partition %" PRId64 " of %" PRId64 ", %" PRId64 " MiB checked",
            verify->partitions, verify->all_partitions, verify->bytes >> 20);
    verify->show_ms = kf_clock_ms(CLOCK_MONOTONIC_COARSE) + SHOW_EVERY_MS;
    verify->shown = true;
}

void
kf_verify_hide_progress(kf_verify_t *verify)
{
    if (verify->shown) {
        fputs(ERASE_LINE, stderr);
        verify->shown = false;
    }
}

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

    kf_verify_hide_progress(verify);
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
