/* A frame on a link is its length, a ticket of eight bytes, and an encoded struct.  The
 * ticket is negative when a question is put again. */

#include "node/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "storage/bytes.h"

#define HEADROOM      (KF_LENGTH_SIZE + sizeof(int64_t))
#define RETRY_MS      10
#define DESK_RETRY_MS 1000
#define MAX_UNSENT    ((size_t) 4 << 20)

static const kf_format_t format = {.flexible = true};

struct kf_visitor {
    kf_pipe_t  link;
    kf_desk_t *desk;
    size_t     letters;
    LIST_ENTRY(kf_visitor) entry;
};

typedef union {
    struct cmsghdr header;
    char           space[CMSG_SPACE(sizeof(int))];
} control_t;

static void
close_link(kf_pipe_t *link)
{
    kf_socket_close(&link->socket);
    kf_inbox_free(&link->inbox);
    kf_outbox_clear(&link->outbox);
}

static bool
flush_link(kf_pipe_t *link)
{
    return kf_outbox_flush(&link->outbox, &(size_t){0}, SIZE_MAX) != KF_OUTBOX_BROKEN;
}

static void
pump_link(kf_socket_t *socket)
{
    kf_pipe_t *link = KF_OWNER(socket, kf_pipe_t, socket);
    ssize_t    n;
    size_t     len;

    flush_link(link);

    while ((n = kf_inbox_fill(&link->inbox, socket, SIZE_MAX)) > 0) {
        for (uint8_t *frame; (frame = kf_inbox_peek(&link->inbox, &len)) != NULL;) {
            kf_inbox_skip(&link->inbox, len);
            link->received(
                link, kf_get64(frame),
                (kf_str_t){(char *) frame + sizeof(int64_t), len - sizeof(int64_t)});
        }
    }

    kf_inbox_rest(&link->inbox);

    if (n != KF_SOCKET_AGAIN) {
        close_link(link);
        link->broken(link);
    }
}

static bool
open_link(kf_pipe_t *link, int fd)
{
    link->socket.ready = pump_link;
    kf_outbox_init(&link->outbox, &link->socket, NULL);

    return kf_socket_adopt(&link->socket, fd);
}

static void
free_parcel(kf_parcel_t *parcel)
{
    free(parcel);
}

/* Trouble shuts the link down, which both ends then see as its end. */
static void
send_frame(kf_pipe_t *link, int64_t ticket, const kf_encoded_t *encoded)
{
    if (link->socket.host == NULL) {
        return;
    }

    kf_parcel_t *parcel = encoded ? malloc(sizeof(*parcel) + encoded->len) : NULL;

    if (parcel != NULL) {
        *parcel = (kf_parcel_t){.encoded = {(uint8_t *) (parcel + 1), encoded->len},
                                .release = free_parcel};
        memcpy(parcel->encoded.bytes, encoded->bytes, encoded->len);
        kf_put64(parcel->encoded.bytes + KF_LENGTH_SIZE, ticket);
        kf_outbox_add(&link->outbox, parcel);
    }

    if (parcel == NULL || !flush_link(link)) {
        kf_socket_shutdown(&link->socket);
    }
}

static void *
decode_copy(kf_arena_t *arena, const kf_schema_t *schema, kf_str_t body)
{
    return kf_decode_new(arena, format, schema, kf_arena_copy(arena, body));
}

static bool
pass_through_door(int door, int fd)
{
    control_t     control = {.header = {CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));

    return sendmsg(door, &message, 0) == 1;
}

static void
put_question(kf_question_t *question)
{
    kf_pipe_t *link = &question->mailbox->link;

    send_frame(link, question->sent ? -question->ticket : question->ticket,
               &question->encoded);
    question->sent |= link->socket.host != NULL;
}

static void
connect_mailbox(kf_timer_t *retry)
{
    kf_mailbox_t  *mailbox = KF_OWNER(retry, kf_mailbox_t, retry);
    kf_question_t *question;
    int            ends[2];

    if (TAILQ_EMPTY(&mailbox->questions) || mailbox->link.socket.host != NULL) {
        return;
    }

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0) {
        if (open_link(&mailbox->link, ends[0])
            && !pass_through_door(mailbox->door, ends[1])) {
            close_link(&mailbox->link);
        }

        close(ends[1]);
    }

    if (mailbox->link.socket.host == NULL) {
        kf_timer_start(retry, RETRY_MS);
    }

    TAILQ_FOREACH (question, &mailbox->questions, link) {
        put_question(question);
    }
}

static void
receive_answer(kf_pipe_t *link, int64_t ticket, kf_str_t body)
{
    kf_mailbox_t  *mailbox = KF_OWNER(link, kf_mailbox_t, link);
    kf_question_t *question;

    TAILQ_FOREACH (question, &mailbox->questions, link) {
        if (question->ticket == ticket) {
            question->answer =
                decode_copy(question->arena, question->answer_schema, body);
            kf_mailbox_withdraw(question);
            kf_timer_post(question->wake);
            return;
        }
    }
}

static void
reconnect(kf_pipe_t *link)
{
    kf_timer_start(&KF_OWNER(link, kf_mailbox_t, link)->retry, RETRY_MS);
}

void
kf_mailbox_open(kf_mailbox_t *mailbox, int door)
{
    *mailbox = (kf_mailbox_t){.door = door,
                              .link = {.received = receive_answer, .broken = reconnect},
                              .retry.fire = connect_mailbox};
    TAILQ_INIT(&mailbox->questions);
}

void
kf_mailbox_close(kf_mailbox_t *mailbox)
{
    kf_timer_stop(&mailbox->retry);
    close_link(&mailbox->link);
}

bool
kf_mailbox_ask(kf_mailbox_t *mailbox, kf_question_t *question, const kf_schema_t *schema,
               const void *value)
{
    if (!kf_encode(question->arena, format, schema, value, HEADROOM, &question->encoded)
        || question->encoded.len > KF_MAX_LETTER_BYTES) {
        return false;
    }

    question->answer = NULL;
    question->mailbox = mailbox;
    question->sent = false;
    question->ticket = ++mailbox->last_ticket;
    TAILQ_INSERT_TAIL(&mailbox->questions, question, link);
    put_question(question);
    connect_mailbox(&mailbox->retry);

    return true;
}

void
kf_mailbox_withdraw(kf_question_t *question)
{
    if (question->ticket != 0) {
        TAILQ_REMOVE(&question->mailbox->questions, question, link);
        question->ticket = 0;
    }
}

static void
forget_visitor(kf_pipe_t *link)
{
    kf_visitor_t *visitor = KF_OWNER(link, kf_visitor_t, link);

    LIST_REMOVE(visitor, entry);
    visitor->desk = NULL;

    if (visitor->letters == 0) {
        free(visitor);
    }
}

static void
end_letter(kf_letter_t *letter, const kf_encoded_t *answer)
{
    kf_visitor_t *visitor = letter->visitor;

    send_frame(&visitor->link, letter->ticket, answer);
    kf_arena_free(&letter->arena);

    if (--visitor->letters == 0 && visitor->desk == NULL) {
        free(visitor);
    }
}

void
kf_letter_answer(kf_letter_t *letter, const kf_schema_t *schema, const void *answer)
{
    kf_encoded_t encoded;

    end_letter(letter,
               kf_encode(&letter->arena, format, schema, answer, HEADROOM, &encoded)
                   ? &encoded
                   : NULL);
}

bool
kf_letter_is_behind(const kf_letter_t *letter)
{
    return letter->visitor->link.outbox.unsent > MAX_UNSENT;
}

void
kf_letter_drop(kf_letter_t *letter)
{
    end_letter(letter, NULL);
}

static void
receive_question(kf_pipe_t *link, int64_t ticket, kf_str_t body)
{
    kf_visitor_t *visitor = KF_OWNER(link, kf_visitor_t, link);
    kf_arena_t    arena = {.limit = SIZE_MAX};
    kf_letter_t  *letter = kf_arena_alloc(&arena, 1, sizeof(*letter));

    if (letter == NULL) {
        kf_socket_shutdown(&link->socket);
        return;
    }

    *letter = (kf_letter_t){.arena = arena,
                            .visitor = visitor,
                            .ticket = llabs(ticket),
                            .repeated = ticket < 0};
    letter->question = decode_copy(&letter->arena, visitor->desk->question_schema, body);
    visitor->letters++;

    if (letter->question == NULL) {
        kf_letter_drop(letter);
    } else {
        visitor->desk->deliver(visitor->desk, letter);
    }
}

static void
admit_visitor(kf_desk_t *desk, int fd)
{
    kf_visitor_t *visitor = malloc(sizeof(*visitor));

    if (visitor == NULL) {
        close(fd);
        return;
    }

    *visitor = (kf_visitor_t){
        .link = {.received = receive_question, .broken = forget_visitor}, .desk = desk};

    if (open_link(&visitor->link, fd)) {
        LIST_INSERT_HEAD(&desk->visitors, visitor, entry);
    } else {
        free(visitor);
    }
}

static void
answer_door(kf_socket_t *door_watch)
{
    kf_desk_t *desk = KF_OWNER(door_watch, kf_desk_t, door_watch);

    for (;;) {
        control_t     control = {0};
        struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof(control)};
        int           fd;

        if (recvmsg(desk->node->options.zone->doors[desk->duty][1], &message,
                    MSG_CMSG_CLOEXEC)
            < 0) {
            return;
        }

        /* With no descriptor to spare, the kernel closes the end, and the asker retries.
         */
        if (control.header.cmsg_len == CMSG_LEN(sizeof(fd))) {
            memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
            admit_visitor(desk, fd);
        }
    }
}

bool
kf_desk_take_duty(kf_desk_t *desk, kf_node_t *node, kf_duty_t duty)
{
    if (kf_now_ms() < desk->retry_ms || !kf_node_take_duty(node, duty)) {
        return false;
    }

    desk->node = node;
    desk->duty = duty;
    desk->door_watch.ready = answer_door;

    if (kf_socket_adopt(&desk->door_watch,
                        fcntl(node->options.zone->doors[duty][1], F_DUPFD_CLOEXEC, 0))) {
        return true;
    }

    /* Another worker may have a connection to spare. */
    desk->retry_ms = kf_now_ms() + DESK_RETRY_MS;
    kf_node_drop_duty(node, duty);

    return false;
}

void
kf_desk_drop_duty(kf_desk_t *desk)
{
    kf_socket_close(&desk->door_watch);

    for (kf_visitor_t *visitor = LIST_FIRST(&desk->visitors), *next; visitor;
         visitor = next) {
        next = LIST_NEXT(visitor, entry);
        close_link(&visitor->link);
        forget_visitor(&visitor->link);
    }

    kf_node_drop_duty(desk->node, desk->duty);
}
