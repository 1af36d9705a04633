#include "quorum_script.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "storage/batch.h"
#include "storage/bytes.h"

#define PREAMBLE_SIZE 16

/* Of any type of message.  libraft ignores it in those that have had fewer. */
#define LATEST_VERSION 2

typedef struct {
    uint8_t bytes[32768];
    size_t  len;
} text_t;

static text_t    unsent;
static member_t *sender, *receiver;

static void
put(text_t *text, const void *bytes, size_t len)
{
    assert_true(len <= sizeof(text->bytes) - text->len);
    memcpy(text->bytes + text->len, bytes, len);
    text->len += len;
}

static void
put_word(text_t *text, uint64_t word)
{
    word = htole64(word);
    put(text, &word, sizeof(word));
}

#define PUT_WORDS(text, ...)                                                             \
    put_words(text, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / 8)

static void
put_words(text_t *text, const uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        put_word(text, words[i]);
    }
}

static void
put_roles(text_t *text, const char *roles, size_t len)
{
    struct raft_configuration configuration;
    struct raft_buffer        encoded;

    raft_configuration_init(&configuration);

    for (size_t i = 0; i < len; i++) {
        char address[] = {(char) ('1' + i), '\0'};
        int  role = roles[i] == 'v' ? RAFT_VOTER : RAFT_STANDBY;

        if (roles[i] != '-') {
            assert_int_equal(raft_configuration_add(&configuration, i + 1, address, role),
                             0);
        }
    }

    assert_int_equal(raft_configuration_encode(&configuration, &encoded), 0);
    put(text, encoded.base, encoded.len);
    raft_free(encoded.base);
    raft_configuration_close(&configuration);
}

void
script_flush(void)
{
    size_t len = unsent.len;

    unsent.len = 0;

    ssize_t sent = len > 0 ? send(sender->outbox, unsent.bytes, len, MSG_NOSIGNAL) : 0;

    /* A quorum that fails may close its streams before the rig has seen its event. */
    if (sent < 0 && errno == EPIPE) {
        AWAIT(receiver->failed);
    } else {
        assert_int_equal(sent, len);
    }
}

static void
post(member_t *from, member_t *to, uint64_t type, const text_t *header,
     const text_t *payload)
{
    int ends[2];

    if (from != sender) {
        script_flush();
        sender = from;
    }

    from->scripted = true;
    receiver = to;

    if (from->outbox < 0) {
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
        assert_true(kf_quorum_knock(to->door[1], from->id, ends[0]));
        close(ends[0]);
        from->outbox = ends[1];
        unsent.len = 0; /* what a failed test may have left */
    }

    PUT_WORDS(&unsent, type | LATEST_VERSION << 16, header->len);
    put(&unsent, header->bytes, header->len);

    if (payload != NULL) {
        put(&unsent, payload->bytes, payload->len);
    }
}

/* Their count. */
static size_t
put_entries(text_t *headers, text_t *payload, const char *words)
{
    size_t count = 0;

    while (words != NULL && *words != '\0') {
        char    *end;
        uint64_t term = strtoull(words, &end, 10);
        char    *kind = end + 1;
        size_t   len = strcspn(kind, "* ");
        uint64_t times = 1;

        end = kind + len;

        if (*end == '*') {
            times = strtoull(end + 1, &end, 10);
        }

        for (count += times; times > 0; times--) {
            size_t  start = payload->len;
            uint8_t entry[8] = {0, 0, 0, 1, (uint8_t) term}; /* terms differ in effect */

            if (*kind == 'x') {
                put(payload, entry, sizeof(entry));
            } else {
                put_roles(payload, kind, len);
            }

            PUT_WORDS(headers, term,
                      (*kind == 'x' ? RAFT_COMMAND : RAFT_CHANGE)
                          | (payload->len - start) << 32);
        }

        words = end;
    }

    return count;
}

void
script_append(member_t *from, member_t *to, script_append_t append)
{
    text_t header = {0}, entries = {0}, payload = {0};
    size_t count = put_entries(&entries, &payload, append.entries);

    PUT_WORDS(&header, append.term, append.prev_index, append.prev_term, append.commit,
              count);
    put(&header, entries.bytes, entries.len);
    put_word(&header, 0);
    post(from, to, RAFT_APPEND_ENTRIES, &header, &payload);
}

/* The state's count is the snapshot's index. */
void
script_install(member_t *from, member_t *to, script_snapshot_t snapshot)
{
    text_t         header = {0}, roles = {0}, payload = {.len = 12};
    quorum_state_t state = {snapshot.last_index, snapshot.last_term};

    kf_put64(payload.bytes, sizeof(state));
    kf_put32(payload.bytes + 8, (int32_t) kf_crc32c(0, &state, sizeof(state)));
    put(&payload, &state, sizeof(state));
    put_roles(&roles, snapshot.roles, strlen(snapshot.roles));

    PUT_WORDS(&header, snapshot.term, snapshot.last_index, snapshot.last_term,
              snapshot.last_index, roles.len);
    put(&header, roles.bytes, roles.len);
    PUT_WORDS(&header, payload.len, 0);
    post(from, to, RAFT_INSTALL_SNAPSHOT, &header, &payload);
}

void
script_canvass(member_t *from, member_t *to, script_ballot_t ballot)
{
    text_t header = {0};

    PUT_WORDS(&header, ballot.term, from->id, ballot.last_index, ballot.last_term,
              ballot.pre_vote ? 2 : 0);
    post(from, to, RAFT_REQUEST_VOTE, &header, NULL);
}

void
script_answer(member_t *from, member_t *to, uint64_t rejected, uint64_t last_index)
{
    text_t header = {0};

    PUT_WORDS(&header, member_view(to).term, rejected, last_index, 0);
    post(from, to, RAFT_APPEND_ENTRIES_RESULT, &header, NULL);
}

static uint64_t
word_at(const uint8_t *bytes, size_t position)
{
    uint64_t word;

    memcpy(&word, bytes + position * sizeof(word), sizeof(word));

    return le64toh(word);
}

/* Returns the size of what follows the header. */
static size_t
decode(const uint8_t *at, struct raft_message *message)
{
    size_t size = 0;

    switch (message->type) {
    case RAFT_APPEND_ENTRIES:
        message->append_entries =
            (struct raft_append_entries){.term = word_at(at, 0),
                                         .prev_log_index = word_at(at, 1),
                                         .prev_log_term = word_at(at, 2),
                                         .leader_commit = word_at(at, 3),
                                         .n_entries = (unsigned) word_at(at, 4)};

        for (size_t i = 0; i < message->append_entries.n_entries; i++) {
            size += word_at(at, 6 + 2 * i) >> 32;
        }
        break;
    case RAFT_APPEND_ENTRIES_RESULT:
        message->append_entries_result =
            (struct raft_append_entries_result){.term = word_at(at, 0),
                                                .rejected = word_at(at, 1),
                                                .last_log_index = word_at(at, 2)};
        break;
    case RAFT_REQUEST_VOTE_RESULT:
        message->request_vote_result = (struct raft_request_vote_result){
            .term = word_at(at, 0), .vote_granted = word_at(at, 1) != 0};
        break;
    case RAFT_INSTALL_SNAPSHOT:
        message->install_snapshot =
            (struct raft_install_snapshot){.term = word_at(at, 0),
                                           .last_index = word_at(at, 1),
                                           .last_term = word_at(at, 2)};
        size = word_at(at + word_at(at, 4), 5);
        break;
    default:
        break;
    }

    return size;
}

/* Whether all `*left` bytes have come. */
static bool
skip_bytes(int fd, size_t *left)
{
    static uint8_t bytes[65536];

    for (ssize_t len;
         *left > 0 && (len = read(fd, bytes, MIN(*left, sizeof(bytes)))) > 0;) {
        *left -= (size_t) len;
    }

    return *left == 0;
}

bool
script_poll(member_t *member, struct raft_message *message)
{
    uint8_t bytes[4096];

    script_flush();

    ssize_t len = recv(member->inbox, bytes, sizeof(bytes), MSG_PEEK);

    if (len < PREAMBLE_SIZE || (size_t) len < PREAMBLE_SIZE + word_at(bytes, 1)) {
        return false;
    }

    *message = (struct raft_message){.type = bytes[0]};

    size_t left =
        PREAMBLE_SIZE + word_at(bytes, 1) + decode(bytes + PREAMBLE_SIZE, message);

    AWAIT(skip_bytes(member->inbox, &left));

    return true;
}

/* Waits for one of this type, and passes over others. */
static struct raft_message
script_hear(member_t *member, int type)
{
    struct raft_message message = {0};

    while ((int) message.type != type) {
        AWAIT(script_poll(member, &message));
    }

    return message;
}

struct raft_append_entries_result
script_hear_answer(member_t *member)
{
    return script_hear(member, RAFT_APPEND_ENTRIES_RESULT).append_entries_result;
}

void
script_await_stored(member_t *member, uint64_t index)
{
    struct raft_append_entries_result answer;

    do {
        answer = script_hear_answer(member);
        assert_int_equal(answer.rejected, 0);
    } while (answer.last_log_index < index);

    assert_int_equal(answer.last_log_index, index);
}

void
script_store(member_t *from, member_t *to, script_append_t append)
{
    text_t headers = {0}, payload = {0};

    script_append(from, to, append);
    script_await_stored(from, append.prev_index
                                  + put_entries(&headers, &payload, append.entries));
}

struct raft_request_vote_result
script_vote(member_t *from, member_t *to, script_ballot_t ballot)
{
    script_canvass(from, to, ballot);

    return script_hear(from, RAFT_REQUEST_VOTE_RESULT).request_vote_result;
}

void
script_restart(member_t *member)
{
    if (member->quorum != NULL) {
        member_stop(member);
    }

    for (member_t *other = members; other < members + MEMBERS; other++) {
        close(other->inbox);
        close(other->outbox);
        other->inbox = other->outbox = -1;
    }

    member_start(member);
}
