/*
 * Long fetches, from a link through its stream to an outbox.  The test is the host, and
 * its sockets take and give pieces of any size.
 */

#include "proxy/stream.h"
#include "session/inbox.h"
#include "storage/bytes.h"
#include "support/log_rig.h"
#include "support/messages.h"

#define INTERNAL    "broker.corp.internal"
#define HEADER_SIZE (KF_LENGTH_SIZE + sizeof(int32_t)) /* and a byte for tags */
#define MAX_RECORDS 100000

static unsigned   seed = 1;
static kf_arena_t arena = {.limit = SIZE_MAX};
static uint8_t    records[2 * MAX_RECORDS];

static kf_str_t coming; /* from the broker */
static uint8_t *passed; /* to the client */
static size_t   passed_len;
static bool     trickles, answered, failed;

int64_t
kf_now_ms(void)
{
    return 1;
}

#define UNUSED __attribute__((unused))

void
kf_timer_start(kf_timer_t *timer UNUSED, int64_t delay_ms UNUSED)
{
}

void
kf_timer_stop(kf_timer_t *timer UNUSED)
{
}

bool
kf_task_submit(kf_threads_t *threads UNUSED, kf_task_t *task UNUSED)
{
    return false;
}

void
kf_dial_start(kf_dial_t *dial UNUSED, const kf_address_t *address UNUSED)
{
}

void
kf_dial_next(kf_dial_t *dial UNUSED)
{
}

void
kf_dial_close(kf_dial_t *dial UNUSED)
{
}

void
kf_socket_shutdown(kf_socket_t *socket UNUSED)
{
}

ssize_t
kf_socket_send_file(kf_socket_t *socket UNUSED, int fd UNUSED, int64_t position UNUSED,
                    size_t len UNUSED)
{
    return KF_SOCKET_BROKEN;
}

ssize_t
kf_socket_check_room(kf_socket_t *socket UNUSED)
{
    return 0;
}

void
kf_socket_expect(kf_socket_t *socket UNUSED, size_t len UNUSED)
{
}

static size_t
piece(size_t len)
{
    size_t most = random_below(&seed, 1U << random_below(&seed, 18));

    return MIN(len, most);
}

/* The last bytes, with the ending among them, may come a few at a time. */
ssize_t
kf_socket_recv(kf_socket_t *socket UNUSED, uint8_t *bytes, size_t len)
{
    size_t ready = !trickles          ? coming.len
                   : coming.len > 600 ? coming.len - 600
                                      : MIN(coming.len, 3);
    size_t n = piece(MIN(len, ready));

    memcpy(bytes, coming.data, n);
    coming = (kf_str_t){coming.data + n, coming.len - n};

    return n > 0 ? (ssize_t) n : coming.len > 0 ? KF_SOCKET_AGAIN : 0;
}

/* Only the client's socket has a host. */
ssize_t
kf_socket_send(kf_socket_t *socket, const uint8_t *bytes, size_t len)
{
    if (socket->host != NULL) {
        len = piece(len);
        memcpy(passed + passed_len, bytes, len);
        passed_len += len;
    }

    return len > 0 ? (ssize_t) len : KF_SOCKET_AGAIN;
}

static void
wake(kf_link_t *link UNUSED)
{
}

static void
lost(kf_link_t *link UNUSED, kf_loss_t loss UNUSED, const char *why UNUSED)
{
    failed = true;
}

static void
done(kf_errand_t *errand UNUSED, bool ok)
{
    answered = ok;
}

static void
release(kf_parcel_t *parcel UNUSED)
{
}

/* Gives the reply as the client has it, which is cut short if the link has `failed`. */
static kf_str_t
relay(const kf_api_t *api, int16_t version, kf_str_t frame)
{
    kf_link_t   link = {.wake = wake, .lost = lost};
    kf_errand_t errand = {api,
                          version,
                          &arena,
                          kf_schema_new(&arena, api->response, 1),
                          .may_stream = true,
                          .done = done};
    kf_socket_t client = {.host = &client};
    kf_format_t format = kf_api_format(api, version);
    kf_stream_t stream;
    kf_outbox_t outbox;
    size_t      spent = 0;

    coming = frame;
    trickles = !trickles;
    passed = kf_arena_reserve(&arena, frame.len);
    passed_len = answered = failed = false;
    kf_link_open(&link, NULL);
    link.dial.done(&link.dial, true);
    assert_true(kf_link_send(&link, &errand, KF_NULL_STR,
                             kf_schema_new(&arena, api->request, 1)));

    while (!answered && !failed) {
        kf_link_pump(&link, false, &spent);
    }

    assert_non_null(errand.streamed);
    kf_stream_start(&stream, &errand);

    kf_parcel_t parcel = {
        .flow = &stream.flow, .flow_len = link.body_left, .release = release};

    assert_true(kf_encode_head(&arena, format, api->response, errand.out,
                               HEADER_SIZE + format.flexible, errand.streamed_items,
                               &parcel.encoded));
    memcpy(parcel.encoded.bytes, frame.data, HEADER_SIZE + format.flexible);
    kf_outbox_init(&outbox, &client, NULL);
    kf_outbox_add(&outbox, &parcel);

    while (kf_outbox_flush(&outbox, &spent, SIZE_MAX) == KF_OUTBOX_WAITING) {
    }

    kf_outbox_clear(&outbox);
    kf_link_close(&link);

    return (kf_str_t){(char *) passed, passed_len};
}

static kf_str_t
frame_of(const kf_api_t *api, int16_t version, const void *out)
{
    kf_format_t  format = kf_api_format(api, version);
    kf_encoded_t encoded;

    assert_true(kf_encode(&arena, format, api->response, out,
                          HEADER_SIZE + format.flexible, &encoded));
    memset(encoded.bytes, 0, HEADER_SIZE + format.flexible);
    kf_put32(encoded.bytes,
             (int32_t) (encoded.len + encoded.spliced_len - KF_LENGTH_SIZE));
    kf_put32(encoded.bytes + KF_LENGTH_SIZE, 1);

    return flatten(&arena, &encoded);
}

static bool
furnish(void *total, const kf_field_t *field, void *value)
{
    kf_payload_t payload = {
        .data = records + random_below(&seed, MAX_RECORDS),
        .len = random_below(&seed, random_below(&seed, 2) ? 200 : MAX_RECORDS)};

    if (field->schema == &kf_node_endpoint_schema) {
        ((kf_node_endpoint_t *) value)->host = kf_str(INTERNAL);

    } else if (field->schema == &kf_fetched_partition_schema) {
        *(size_t *) total += (((kf_fetched_partition_t *) value)->records = payload).len;

    } else if (field->schema == &kf_share_fetched_partition_schema) {
        *(size_t *) total +=
            (((kf_share_fetched_partition_t *) value)->records = payload).len;
    }

    return true;
}

static bool
drop_nodes(void *count, const kf_field_t *field, void *value UNUSED)
{
    *(int *) count += field->schema == &kf_node_endpoint_schema;

    return field->schema != &kf_node_endpoint_schema;
}

static void *
long_reply(const kf_api_t *api)
{
    for (;;) {
        void  *out = kf_schema_new(&arena, api->response, 1);
        size_t total = 0;

        fill_struct(&arena, &seed, api->response, out);
        kf_walk(api->response, out, furnish, &total);

        if (total > KF_MAX_WHOLE_FETCH) {
            return out;
        }
    }
}

static bool
leaks(kf_str_t frame)
{
    return memmem(frame.data, frame.len, INTERNAL, strlen(INTERNAL)) != NULL;
}

/* Gives whether the broker's reply had an address. */
static bool
check_reply(const kf_api_t *api, int16_t version)
{
    kf_format_t format = kf_api_format(api, version);
    void       *out = long_reply(api), *read = kf_schema_new(&arena, api->response, 1);
    kf_str_t    sent = frame_of(api, version, out), got = relay(api, version, sent);
    int         nodes = 0;

    assert_false(failed || leaks(got));
    assert_int_equal(got.len, sent.len);

    kf_decoder_t d = {passed + HEADER_SIZE + format.flexible, passed + got.len, format,
                      .arena = &arena};

    assert_true(kf_decode(&d, api->response, read));
    assert_ptr_equal(d.next, d.end);
    kf_walk(api->response, out, drop_nodes, &nodes);
    assert_int_equal(
        kf_str_compare(frame_of(api, version, read), frame_of(api, version, out)), 0);

    bool had_address = leaks(sent);

    kf_arena_free(&arena);

    return had_address;
}

static void
check_versions(int16_t key, int16_t first_with_hints)
{
    const kf_api_t *api = kf_api_find(key);

    for (int16_t version = api->min_version; version <= api->max_version; version++) {
        int hidden = 0;

        for (int round = 0; round < (version < first_with_hints ? 5 : 100); round++) {
            hidden += check_reply(api, version);
        }

        assert_int_equal(hidden > 0, version >= first_with_hints);
    }
}

TEST(test_a_fetch_keeps_its_length_and_all_but_its_addresses)
{
    check_versions(KF_API_Fetch, 16);
}

TEST(test_a_share_fetch_keeps_its_length_and_all_but_its_addresses)
{
    check_versions(KF_API_ShareFetch, 1);
}

/* The frame's length is true to what comes. */
TEST(test_a_reply_that_ends_within_its_partitions_never_arrives_whole)
{
    for (int round = 0; round < 100; round++) {
        const kf_api_t *api =
            kf_api_find(round % 4 < 2 ? KF_API_Fetch : KF_API_ShareFetch);
        void *out = long_reply(api);
        int   nodes = 0;

        kf_walk(api->response, out, drop_nodes, &nodes);

        kf_str_t sent = frame_of(api, api->max_version, out);

        sent.len -= 2 + random_below(&seed, 8);
        kf_put32((uint8_t *) sent.data, (int32_t) (sent.len - KF_LENGTH_SIZE));

        assert_true(relay(api, api->max_version, sent).len < sent.len);
        assert_true(failed);
        kf_arena_free(&arena);
    }
}

TEST(test_the_skimmer_finds_the_same_end_a_byte_at_a_time)
{
    const kf_api_t *api = kf_api_find(KF_API_ShareFetch);

    for (int round = 0; round < 20; round++) {
        kf_share_fetch_response_t *out = long_reply(api), head = {0};
        kf_skimmer_t               skimmer;
        int32_t                    count;

        out->node_endpoints.count = 0;

        kf_str_t     sent = frame_of(api, 1, out);
        uint8_t     *bytes = (uint8_t *) sent.data;
        kf_decoder_t d = {
            bytes + HEADER_SIZE + 1, bytes + sent.len, {1, true}, .arena = &arena};
        const kf_field_t *array = kf_decode_head(&d, api->response, &head, &count);

        kf_skim_start(&skimmer, array, 1, count);

        while (!skimmer.done && d.next < d.end) {
            assert_int_equal(kf_skim(&skimmer, d.next++, 1), 1);
        }

        assert_int_equal(d.end - d.next, 2);
        kf_arena_free(&arena);
    }
}

static void
check_filler(size_t len)
{
    static uint8_t section[(1 << 21) + 64];
    kf_decoder_t   d = {section, section + len, {.flexible = true}, .arena = &arena};

    assert_in_range(kf_filler_prefix(len, section), 1, MIN(len, KF_MAX_FILLER_PREFIX));
    assert_true(kf_decode_skip_tags(&d));
    assert_ptr_equal(d.next, d.end);
}

TEST(test_there_is_a_filler_for_every_length_that_tags_can_have)
{
    uint8_t prefix[KF_MAX_FILLER_PREFIX];

    assert_int_equal(kf_filler_prefix(0, prefix), 0);
    assert_int_equal(kf_filler_prefix(2, prefix), 0);
    check_filler(1);

    for (size_t len = 3; len < (1 << 21) + 64; len++) {
        check_filler(len);
    }

    for (size_t len = (1 << 28) - 16; len < (1 << 28) + 16; len++) {
        assert_int_not_equal(kf_filler_prefix(len, prefix), 0);
    }

    assert_int_not_equal(kf_filler_prefix(INT32_MAX, prefix), 0);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_fetch_keeps_its_length_and_all_but_its_addresses),
        cmocka_unit_test(test_a_share_fetch_keeps_its_length_and_all_but_its_addresses),
        cmocka_unit_test(
            test_a_reply_that_ends_within_its_partitions_never_arrives_whole),
        cmocka_unit_test(test_the_skimmer_finds_the_same_end_a_byte_at_a_time),
        cmocka_unit_test(test_there_is_a_filler_for_every_length_that_tags_can_have),
    };

    for (size_t i = 0; i < sizeof(records); i++) {
        records[i] = random_below(&seed, 256);
    }

    return cmocka_run_group_tests(tests, NULL, NULL);
}
