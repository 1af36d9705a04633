/* The quorum's thread, and the mailbox through which the worker talks to it. */

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "controller/quorum_private.h"

static kf_quorum_mailbox_t *
lock(kf_quorum_t *quorum)
{
    pthread_mutex_lock(&quorum->mailbox.mutex);

    return &quorum->mailbox;
}

static void
unlock(kf_quorum_mailbox_t *mailbox)
{
    pthread_mutex_unlock(&mailbox->mutex);
}

static void
push(kf_quorum_mailbox_t *mailbox, kf_quorum_event_t event)
{
    assert(mailbox->event_count < KF_QUORUM_MAX_EVENTS);
    mailbox->events[mailbox->event_count++] = event;
}

void
kf_quorum_post(kf_quorum_t *quorum, kf_quorum_event_type_t type, uint64_t index)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    bool                 ending = type == KF_QUORUM_FAILED || type == KF_QUORUM_STOPPED;

    if (ending && mailbox->owed) {
        push(mailbox, (kf_quorum_event_t){.type = KF_QUORUM_PROPOSAL_FAILED});
    }

    mailbox->owed = false;
    mailbox->accepting = !ending && !mailbox->stop;

    push(mailbox,
         (kf_quorum_event_t){
             .type = type,
             .index = index,
             .message = type == KF_QUORUM_FAILED ? quorum->message : NULL,
             .term = type == KF_QUORUM_LEADING ? raft_current_term(&quorum->raft) : 0});
    unlock(mailbox);

    quorum->options.notify(quorum->options.data);
}

bool
kf_quorum_fail(kf_quorum_t *quorum, const char *format, ...)
{
    va_list args;

    if (quorum->failed) {
        return false;
    }

    va_start(args, format);
    vsnprintf(quorum->message, sizeof(quorum->message), format, args);
    va_end(args);

    quorum->failed = true;
    kf_quorum_post(quorum, KF_QUORUM_FAILED, 0);
    uv_stop(&quorum->loop);

    return false;
}

bool
kf_quorum_stop_asked(kf_quorum_t *quorum)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    bool                 stop = mailbox->stop;

    unlock(mailbox);

    return stop;
}

struct raft_buffer
kf_quorum_take_proposal(kf_quorum_t *quorum)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    struct raft_buffer   proposal = mailbox->proposal;

    mailbox->proposal = (struct raft_buffer){NULL, 0};
    unlock(mailbox);

    return proposal;
}

static void
close_loop(kf_quorum_t *quorum)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);

    mailbox->wakeable = false;
    unlock(mailbox);

    uv_close((uv_handle_t *) &quorum->wake, NULL);

    while (uv_run(&quorum->loop, UV_RUN_DEFAULT) != 0) {
    }

    uv_loop_close(&quorum->loop);
}

static void *
thread_main(void *data)
{
    kf_quorum_t *quorum = data;

    pthread_setname_np(pthread_self(), "kafka-quorum");

    kf_quorum_run(quorum);
    close_loop(quorum);
    kf_quorum_post(quorum, KF_QUORUM_STOPPED, 0);

    return NULL;
}

/* The thread inherits the mask, and passes it on to the threads that libuv starts. */
static int
start_thread(kf_quorum_t *quorum)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int error = pthread_create(&quorum->thread, NULL, thread_main, quorum);

    pthread_sigmask(SIG_SETMASK, &before, NULL);

    return error;
}

static int
start_loop(kf_quorum_t *quorum)
{
    int error = -uv_loop_init(&quorum->loop);

    if (error != 0) {
        return error;
    }

    /* No callback: the host reads the mailbox after every turn of the loop. */
    error = -uv_async_init(&quorum->loop, &quorum->wake, NULL);
    if (error != 0) {
        uv_loop_close(&quorum->loop);
        return error;
    }

    error = start_thread(quorum);
    if (error != 0) {
        close_loop(quorum);
    }

    return error;
}

kf_quorum_t *
kf_quorum_start(const kf_quorum_options_t *options)
{
    kf_quorum_t *quorum = calloc(1, sizeof(*quorum));

    assert(options->commit_timeout_ms > 0);

    if (quorum == NULL) {
        return NULL;
    }

    quorum->options = *options;
    quorum->mailbox.wakeable = true;
    pthread_mutex_init(&quorum->mailbox.mutex, NULL);

    int error = start_loop(quorum);

    if (error != 0) {
        pthread_mutex_destroy(&quorum->mailbox.mutex);
        free(quorum);
        errno = error;
        return NULL;
    }

    return quorum;
}

bool
kf_quorum_propose(kf_quorum_t *quorum, const void *bytes, size_t len)
{
    if (len > KF_QUORUM_MAX_ENTRY_SIZE) {
        errno = EMSGSIZE;
        return false;
    }

    struct raft_buffer entry = kf_quorum_frame_entry(bytes, len);

    if (entry.base == NULL) {
        errno = ENOMEM;
        return false;
    }

    kf_quorum_mailbox_t *mailbox = lock(quorum);
    int                  error = !mailbox->accepting ? EAGAIN : mailbox->busy ? EBUSY : 0;

    if (error == 0) {
        mailbox->proposal = entry;
        mailbox->owed = true;
        mailbox->busy = true;

        if (mailbox->wakeable) {
            uv_async_send(&quorum->wake);
        }
    }

    unlock(mailbox);

    if (error != 0) {
        raft_free(entry.base);
        errno = error;
    }

    return error == 0;
}

bool
kf_quorum_poll(kf_quorum_t *quorum, kf_quorum_event_t *event)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    bool                 found = mailbox->event_count > 0;

    if (found) {
        *event = mailbox->events[0];
        mailbox->event_count--;
        memmove(mailbox->events, mailbox->events + 1,
                mailbox->event_count * sizeof(*event));

        if (event->type == KF_QUORUM_COMMITTED
            || event->type == KF_QUORUM_PROPOSAL_FAILED) {
            mailbox->busy = false;
        }
    }

    unlock(mailbox);

    return found;
}

void
kf_quorum_stop(kf_quorum_t *quorum)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);

    mailbox->stop = true;
    mailbox->accepting = false;

    if (mailbox->wakeable) {
        uv_async_send(&quorum->wake);
    }

    unlock(mailbox);
}

void
kf_quorum_free(kf_quorum_t *quorum)
{
    kf_quorum_stop(quorum);
    pthread_join(quorum->thread, NULL);

    raft_free(quorum->mailbox.proposal.base);
    pthread_mutex_destroy(&quorum->mailbox.mutex);
    free(quorum);
}
