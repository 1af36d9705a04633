#include "prompt.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "password/users.h"

static struct termios before;

/* By single bytes, so that no buffer keeps a copy, and to the end even if too long. */
static const char *
read_line(kf_typed_t out)
{
    size_t  len = 0;
    bool    cut = false;
    ssize_t count;
    char    c;

    while ((count = read(STDIN_FILENO, &c, 1)) > 0 && c != '\n') {
        if (c == '\0') {
            return "the password has a NUL byte, as in UTF-16; give it as UTF-8";
        }

        if (len < sizeof(kf_typed_t) - 1) {
            out[len++] = c;
        } else {
            cut = true;
        }

        if (len == 3 && memcmp(out, KF_USERS_BYTE_ORDER_MARK, len) == 0) {
            len = 0;
        }
    }

    len -= len > 0 && out[len - 1] == '\r';
    out[len] = '\0';

    if (count < 0) {
        return "cannot read the password from standard input";
    }

    if (len == 0) {
        return "the password is empty; type one, or give it as one line of input";
    }

    return cut || len > KF_PASSWORD_MAX_LEN
               ? "the password is longer than 1024 bytes; choose a shorter one"
               : NULL;
}

static void
restore_and_die(int number)
{
    tcsetattr(STDIN_FILENO, TCSANOW, &before);
    (void) raise(number);
}

static bool
hide_typing(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    struct sigaction action = {.sa_handler = restore_and_die, .sa_flags = SA_RESETHAND};
    struct termios   hidden = before;

    for (size_t i = 0; i < sizeof(signals) / sizeof(signals[0]); i++) {
        sigaction(signals[i], &action, NULL);
    }

    /* After a Ctrl-Z, the shell would turn the echo back on. */
    hidden.c_cc[VSUSP] = _POSIX_VDISABLE;
    hidden.c_lflag = (hidden.c_lflag & ~(tcflag_t) ECHO) | ECHONL;
    return tcsetattr(STDIN_FILENO, TCSANOW, &hidden) == 0;
}

static const char *
ask_twice(kf_typed_t password)
{
    kf_typed_t again;

    (void) fputs("New password: ", stderr);

    const char *problem = read_line(password);

    if (problem != NULL) {
        return problem;
    }

    (void) fputs("Re-type new password: ", stderr);

    if (read_line(again) != NULL || strcmp(password, again) != 0) {
        problem = "the two passwords differ; try again";
    }

    explicit_bzero(again, sizeof(again));
    return problem;
}

const char *
kf_prompt_password(kf_typed_t password)
{
    if (tcgetattr(STDIN_FILENO, &before) != 0) {
        return read_line(password);
    }

    if (!hide_typing()) {
        return "cannot turn off the terminal's echo; give the password through a pipe";
    }

    const char *problem = ask_twice(password);

    tcsetattr(STDIN_FILENO, TCSANOW, &before);
    return problem;
}
