/*
 * Preloaded beside LeakSanitizer, it has a worker look for leaks at SIGRTMIN.  A look at
 * exit would blame all that hung from nginx's pools, which are freed by then.
 */

#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

static volatile sig_atomic_t wanted;

static void
note(int number)
{
    wanted = number;
}

/* Between two turns of the event loop, the worker holds no lock. */
int
epoll_wait(int poller, struct epoll_event *events, int count, int timeout_ms)
{
    static _Thread_local bool listens;

    /* Not in a constructor, which would run before the sanitizer's own. */
    if (!listens) {
        listens = true;
        sigaction(SIGRTMIN,
                  &(struct sigaction){.sa_handler = note, .sa_flags = SA_RESTART}, NULL);
    }

    if (wanted && gettid() == getpid()) {
        wanted = 0;
        fprintf(stderr, "leak check of %d: %s\n", getpid(),
                __lsan_do_recoverable_leak_check() ? "leaks" : "clean");
    }

    return epoll_pwait(poller, events, count, timeout_ms, NULL);
}
