#include "quorum.h"

#include "controller/quorum.h"
#include "loop.h"
#include "storage/files.h"

#define MAX_ENTRIES 4096
#define MAX_EVENTS  8

struct kf_quorum {
    kf_quorum_options_t options;
    kf_quorum_members_t members;
    kf_timer_t          turn;
    size_t              applied;
    bool                begun;
    bool                stopped;
    kf_quorum_event_t   events[MAX_EVENTS];
    size_t              event_count;
    char                message[KF_QUORUM_MESSAGE_SIZE];
};

/* One without bytes stands for an election or a change of members. */
static kf_buffer_t entries[MAX_ENTRIES];
static size_t      length;

size_t
quorum_length(void)
{
    return length;
}

void
quorum_cut(size_t to)
{
    while (length > to) {
        free(entries[--length].data);
    }
}

static bool
append(kf_quorum_t *quorum, const void *bytes, size_t len)
{
    if (quorum->stopped) {
        return false;
    }

    CHECK(length < MAX_ENTRIES && quorum->applied <= length);
    entries[length] = (kf_buffer_t){0};
    CHECK(len == 0 || kf_deflate(KF_CODEC_NONE, NULL, bytes, len, &entries[length]));
    length++;
    kf_timer_post(&quorum->turn);
    return true;
}

static void
tell(kf_quorum_t *quorum, kf_quorum_event_type_t type)
{
    CHECK(quorum->event_count < MAX_EVENTS);
    quorum->events[quorum->event_count++] = (kf_quorum_event_t){
        .type = type, .index = length, .message = quorum->message, .term = 1};
    quorum->options.notify(quorum->options.data);
}

/* Whatever the controller has decided must apply, and survive a snapshot. */
static bool
catch_up(kf_quorum_t *quorum)
{
    const kf_quorum_options_t *o = &quorum->options;
    uint8_t                   *bytes;
    size_t                     len;

    while (quorum->applied < length) {
        const kf_buffer_t *entry = &entries[quorum->applied++];

        CHECK(entry->len == 0
              || o->apply(o->data, quorum->applied, entry->data, entry->len,
                          quorum->message));
    }

    if (!quorum->begun) {
        CHECK(o->snapshot(o->data, &bytes, &len, quorum->message));
        CHECK(o->restore(o->data, bytes, len, quorum->message));
        free(bytes);
    }

    return o->settled(o->data, length, true, quorum->message);
}

static bool
prepare(kf_quorum_t *quorum)
{
    kf_quorum_identity_t identity = {.raft_id = quorum->options.raft_id};

    if (!quorum->options.prepare(quorum->options.data, &identity, quorum->message)) {
        return false;
    }

    CHECK(kf_folder_make(quorum->options.directory_fd, KF_QUORUM_FOLDER) == 0);
    quorum->members.count = 1;
    quorum->members.members[0] =
        (kf_quorum_member_t){.raft_id = identity.raft_id, .role = KF_ROLE_VOTER};
    append(quorum, NULL, 0);
    kf_timer_stop(&quorum->turn);
    return true;
}

static void
take_turn(kf_timer_t *turn)
{
    kf_quorum_t *quorum = KF_OWNER(turn, kf_quorum_t, turn);

    if ((quorum->begun || prepare(quorum)) && catch_up(quorum)) {
        tell(quorum, quorum->begun ? KF_QUORUM_COMMITTED : KF_QUORUM_LEADING);
        quorum->begun = true;
        return;
    }

    if (quorum->begun) {
        tell(quorum, KF_QUORUM_PROPOSAL_FAILED);
    }

    quorum->applied = length;
    tell(quorum, KF_QUORUM_FAILED);
    kf_quorum_stop(quorum);
}

kf_quorum_t *
kf_quorum_start(const kf_quorum_options_t *options)
{
    kf_quorum_t *quorum = calloc(1, sizeof(*quorum));

    CHECK(quorum != NULL);
    quorum->options = *options;
    quorum->turn.fire = take_turn;
    kf_timer_post(&quorum->turn);
    return quorum;
}

bool
kf_quorum_propose(kf_quorum_t *quorum, const void *bytes, size_t len)
{
    return append(quorum, bytes, len);
}

bool
kf_quorum_assign(kf_quorum_t *quorum, uint64_t raft_id, kf_quorum_role_t role)
{
    kf_quorum_members_t *all = &quorum->members;
    size_t               i = 0;

    while (i < all->count && all->members[i].raft_id != raft_id) {
        i++;
    }

    CHECK(i < KF_QUORUM_MAX_MEMBERS);
    all->count = MAX(all->count, i + 1);
    all->members[i] = (kf_quorum_member_t){.raft_id = raft_id, .role = role};

    if (role == KF_ROLE_NONE) {
        all->members[i] = all->members[--all->count];
    }

    return append(quorum, NULL, 0);
}

void
kf_quorum_members(kf_quorum_t *quorum, kf_quorum_members_t *members)
{
    *members = quorum->members;
}

bool
kf_quorum_knock(int door, uint64_t raft_id, int fd)
{
    (void) raft_id;
    return door >= 0 && fd >= 0;
}

bool
kf_quorum_poll(kf_quorum_t *quorum, kf_quorum_event_t *event)
{
    if (quorum->event_count == 0) {
        return false;
    }

    *event = quorum->events[0];
    memmove(quorum->events, quorum->events + 1, --quorum->event_count * sizeof(*event));
    return true;
}

void
kf_quorum_stop(kf_quorum_t *quorum)
{
    if (quorum->stopped) {
        return;
    }

    quorum->stopped = true;
    kf_timer_stop(&quorum->turn);

    if (quorum->begun && quorum->applied < length) {
        tell(quorum, KF_QUORUM_PROPOSAL_FAILED);
    }

    tell(quorum, KF_QUORUM_STOPPED);
}

void
kf_quorum_free(kf_quorum_t *quorum)
{
    kf_timer_stop(&quorum->turn);
    free(quorum);
}
