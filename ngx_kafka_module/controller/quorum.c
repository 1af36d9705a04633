/* The quorum's thread, and the mailbox through which the worker talks to it. */

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "controller/quorum_private.h"

#define ELECTION_TIMEOUT_MS 500
#define LOOP_DESCRIPTORS    8 /* more than a loop takes */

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

static void
remove_event(kf_quorum_mailbox_t *mailbox, size_t i)
{
    mailbox->event_count--;
    memmove(mailbox->events + i, mailbox->events + i + 1,
            (mailbox->event_count - i) * sizeof(kf_quorum_event_t));
}

/* It takes the place of the first, so that it stays ahead of a PROPOSAL_FAILED. */
static void
push_following(kf_quorum_mailbox_t *mailbox, kf_quorum_event_t event)
{
    bool placed = false;

    event.message = NULL;

    for (size_t i = 0; i < mailbox->event_count; i++) {
        kf_quorum_event_type_t type = mailbox->events[i].type;

        if (type != KF_QUORUM_LEADING && type != KF_QUORUM_FOLLOWING) {
            continue;
        }

        if (placed) {
            remove_event(mailbox, i--);
        } else {
            mailbox->events[i] = event;
            placed = true;
        }
    }

    if (!placed) {
        push(mailbox, event);
    }
}

static void
refuse_proposals(kf_quorum_mailbox_t *mailbox, const char *reason)
{
    if (mailbox->owed) {
        push(mailbox,
             (kf_quorum_event_t){.type = KF_QUORUM_PROPOSAL_FAILED, .message = reason});
    }

    raft_free(mailbox->proposal.entry.base);
    mailbox->proposal = (kf_quorum_proposal_t){0};
    mailbox->owed = false;
    mailbox->accepting = false;
}

void
kf_quorum_post(kf_quorum_t *quorum, kf_quorum_event_t event)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);

    switch (event.type) {
    case KF_QUORUM_FOLLOWING:
        push_following(mailbox, event);
        refuse_proposals(mailbox, event.message);
        break;
    case KF_QUORUM_FAILED:
    case KF_QUORUM_STOPPED:
        mailbox->stop = true;
        refuse_proposals(mailbox, event.message ? event.message : "the node is stopping");
        push(mailbox, event);
        break;
    case KF_QUORUM_COMMITTED:
    case KF_QUORUM_PROPOSAL_FAILED:
        mailbox->owed = false;
        push(mailbox, event);
        break;
    case KF_QUORUM_DIAL:
    case KF_QUORUM_LEADING:
        mailbox->dial_count += event.type == KF_QUORUM_DIAL;
        push(mailbox, event);
    }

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
    kf_quorum_post(quorum, (kf_quorum_event_t){.type = KF_QUORUM_FAILED,
                                               .message = quorum->message});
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

bool
kf_quorum_may_dial(kf_quorum_t *quorum)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    bool                 room = mailbox->dial_count < KF_QUORUM_MAX_MEMBERS;

    unlock(mailbox);

    return room;
}

kf_quorum_proposal_t
kf_quorum_take_proposal(kf_quorum_t *quorum)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    kf_quorum_proposal_t proposal = mailbox->proposal;

    mailbox->proposal = (kf_quorum_proposal_t){0};
    unlock(mailbox);

    return proposal;
}

static uint64_t
clock_ms(void)
{
    return uv_hrtime() / 1000000;
}

void
kf_quorum_share(kf_quorum_t *quorum, const kf_quorum_members_t *members)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);

    mailbox->members = *members;
    mailbox->members_ms = clock_ms();
    unlock(mailbox);
}

void
kf_quorum_members(kf_quorum_t *quorum, kf_quorum_members_t *members)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    int64_t              since_ms = (int64_t) (clock_ms() - mailbox->members_ms);

    *members = mailbox->members;
    unlock(mailbox);

    for (size_t i = 0; i < members->count; i++) {
        kf_quorum_member_t *member = &members->members[i];

        if (member->raft_id != members->leader) {
            member->heard_ago_ms += member->heard_ago_ms >= 0 ? since_ms : 0;
            member->caught_up_ago_ms += member->caught_up_ago_ms >= 0 ? since_ms : 0;
        }
    }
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
    kf_quorum_post(quorum, (kf_quorum_event_t){.type = KF_QUORUM_STOPPED});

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

/* In a process's first loop, libuv aborts if it gets one descriptor but not two more. */
static int
check_descriptors(void)
{
    int fds[LOOP_DESCRIPTORS], count = 0;

    while (count < LOOP_DESCRIPTORS && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0) {
        count++;
    }

    int error = count < LOOP_DESCRIPTORS ? errno : 0;

    while (count > 0) {
        close(fds[--count]);
    }

    return error;
}

static int
start_loop(kf_quorum_t *quorum)
{
    int error = check_descriptors();

    if (error != 0 || (error = -uv_loop_init(&quorum->loop)) != 0) {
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

    if (options->election_timeout_ms == 0) {
        quorum->options.election_timeout_ms = ELECTION_TIMEOUT_MS;
    }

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

static bool
offer(kf_quorum_t *quorum, kf_quorum_proposal_t proposal)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    int                  error = !mailbox->accepting ? EAGAIN : mailbox->busy ? EBUSY : 0;

    if (error == 0) {
        mailbox->proposal = proposal;
        mailbox->owed = true;
        mailbox->busy = true;

        if (mailbox->wakeable) {
            uv_async_send(&quorum->wake);
        }
    }

    unlock(mailbox);

    if (error != 0) {
        raft_free(proposal.entry.base);
        errno = error;
    }

    return error == 0;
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

    return offer(quorum, (kf_quorum_proposal_t){.entry = entry});
}

bool
kf_quorum_assign(kf_quorum_t *quorum, uint64_t raft_id, kf_quorum_role_t role)
{
    if (raft_id == 0) {
        errno = EINVAL;
        return false;
    }

    return offer(quorum, (kf_quorum_proposal_t){.member = raft_id, .role = role});
}

bool
kf_quorum_poll(kf_quorum_t *quorum, kf_quorum_event_t *event)
{
    kf_quorum_mailbox_t *mailbox = lock(quorum);
    bool                 found = mailbox->event_count > 0;

    if (found) {
        *event = mailbox->events[0];
        remove_event(mailbox, 0);

        if (event->type == KF_QUORUM_COMMITTED
            || event->type == KF_QUORUM_PROPOSAL_FAILED) {
            mailbox->busy = false;

        } else if (event->type == KF_QUORUM_LEADING) {
            mailbox->accepting = !mailbox->stop;

        } else if (event->type == KF_QUORUM_DIAL) {
            mailbox->dial_count--;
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

    for (kf_quorum_event_t event; kf_quorum_poll(quorum, &event);) {
        if (event.type == KF_QUORUM_DIAL) {
            close(event.fd);
        }
    }

    pthread_mutex_destroy(&quorum->mailbox.mutex);
    free(quorum);
}
