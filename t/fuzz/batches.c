/*
 * What a producer sends as records: batches and legacy message sets, in every codec.
 *
 * A refusal leaves the input as it was.  What is admitted is one intact batch, whose
 * records are those that were sent, and which is admitted again unchanged.
 *
 * An input is the rules, a way to wrap the rest, and the rest.  Wrapping gives it the
 * lengths, checksums and compression that it would hardly come by.
 */

#include <zlib.h>

#include "storage/admit.h"
#include "storage/bytes.h"
#include "storage/legacy.h"
#include "support/sample.h"

#define MAX_INFLATED ((size_t) 256 << 10)
#define CRC_AT       KF_BATCH_PREFIX_SIZE

enum {
    WRAP_NOTHING,
    WRAP_SEAL,          /* a batch gets its length and checksum */
    WRAP_PACK,          /* and its records are compressed, as its attributes say */
    WRAP_LEGACY,        /* each message gets its checksum */
    WRAP_LEGACY_PACKED, /* and they go into a compressed one */
    WRAP_LEGACY_VALUE,  /* the bytes are that one's value */
    WRAP_KINDS
};

void
fuzz_set_up(void)
{
}

static kf_admit_rules_t
take_rules(kf_str_t *input)
{
    uint64_t bits = fuzz_take(input, 1), codec = fuzz_take(input, 1) % 10;
    int64_t  span_ms = bits & 4 ? 1000 : INT64_MAX;

    return (kf_admit_rules_t){.produce_version = (int16_t) (fuzz_take(input, 1) % 14),
                              .force_codec = codec > KF_CODEC_ZSTD,
                              .codec = codec % 5,
                              .levels = {1, 1, 1},
                              .max_message_bytes = bits & 8 ? 200 : MAX_INFLATED,
                              .compacted = bits & 1,
                              .append_time = bits & 2,
                              .now_ms = FUZZ_START_MS,
                              .timestamp_before_max_ms = span_ms,
                              .timestamp_after_max_ms = span_ms,
                              .max_inflated_bytes = bits & 16 ? 300 : MAX_INFLATED,
                              .max_rebuilt_bytes = bits & 32 ? 100 : 0,
                              .max_record_bytes = bits & 64 ? 50 : 0};
}

static kf_str_t
deflate_text(kf_codec_t codec, kf_str_t plain)
{
    kf_buffer_t packed = {0};

    if (codec == KF_CODEC_NONE || codec > KF_CODEC_ZSTD) {
        return plain;
    }

    CHECK(kf_deflate(codec, &(kf_codec_levels_t){1, 1, 1}, (const uint8_t *) plain.data,
                     plain.len, &packed));
    plain = kf_arena_copy(&fuzz_arena, (kf_str_t){(char *) packed.data, packed.len});
    free(packed.data);
    return plain;
}

static kf_str_t
wrap_batch(kf_str_t bytes, bool packs)
{
    kf_batch_t batch;
    kf_str_t   header = fuzz_take_bytes(&bytes, KF_BATCH_HEADER_SIZE);

    if (header.len < KF_BATCH_HEADER_SIZE) {
        return header;
    }

    kf_batch_decode((const uint8_t *) header.data, &batch);
    bytes = KF_JOIN(&fuzz_arena, header,
                    packs ? deflate_text(kf_batch_codec(&batch), bytes) : bytes);
    batch.size = bytes.len;
    kf_batch_seal((uint8_t *) bytes.data, &batch);
    return bytes;
}

static kf_str_t
seal_messages(kf_str_t set)
{
    set = kf_arena_copy(&fuzz_arena, set);

    for (kf_str_t rest = set; rest.len >= KF_LEGACY_MIN_SIZE;) {
        uint8_t *entry = (uint8_t *) rest.data;
        size_t   size = KF_BATCH_PREFIX_SIZE
                      + (size_t) (uint32_t) kf_get32(entry + KF_BATCH_LENGTH_AT);

        if (size < KF_LEGACY_MIN_SIZE || fuzz_take_bytes(&rest, size).len < size) {
            break;
        }

        kf_put32(entry + CRC_AT,
                 (int32_t) crc32(0, entry + KF_BATCH_MAGIC_AT, size - KF_BATCH_MAGIC_AT));
    }

    return set;
}

static kf_str_t
legacy_message(int magic, kf_codec_t codec, int64_t offset, kf_str_t value)
{
    uint8_t header[64], *at = header + KF_BATCH_MAGIC_AT;

    *at++ = (uint8_t) magic;
    *at++ = (uint8_t) codec;

    if (magic > 0) {
        kf_give64(&at, FUZZ_START_MS);
    }

    kf_give32(&at, -1);
    kf_give32(&at, (int32_t) value.len);
    kf_put64(header, offset);
    kf_put32(header + KF_BATCH_LENGTH_AT,
             (int32_t) (at - header - KF_BATCH_PREFIX_SIZE + value.len));
    return seal_messages(KF_JOIN(&fuzz_arena, {(char *) header, at - header}, value));
}

static kf_str_t
wrap(uint64_t way, kf_str_t bytes)
{
    int        magic = (int) (way / WRAP_KINDS % 2);
    kf_codec_t codec = way / WRAP_KINDS / 2 % 5;

    switch (way % WRAP_KINDS) {
    case WRAP_SEAL:
    case WRAP_PACK:
        return wrap_batch(bytes, way % WRAP_KINDS == WRAP_PACK);
    case WRAP_LEGACY:
        return seal_messages(bytes);
    case WRAP_LEGACY_PACKED:
        return legacy_message(magic, codec, 1, deflate_text(codec, seal_messages(bytes)));
    case WRAP_LEGACY_VALUE:
        return legacy_message(magic, codec, 1, bytes);
    default:
        return bytes;
    }
}

static uint32_t
sum_blob(uint32_t sum, kf_blob_t blob)
{
    size_t len = blob.data ? blob.len : SIZE_MAX;

    sum = kf_crc32c(sum, &len, sizeof(len));
    return blob.data ? kf_crc32c(sum, blob.data, blob.len) : sum;
}

/* A checksum of its keys, values and headers.  False if it cannot be read to its end. */
static bool
read_batch(const uint8_t *bytes, const kf_batch_t *batch, bool admitted, uint32_t *sum)
{
    kf_records_t        records;
    kf_record_t         record;
    kf_records_status_t status =
        kf_records_open(&records, bytes, batch, 2 * MAX_INFLATED);
    int64_t count = 0, latest = KF_NO_TIMESTAMP;

    records.from_producer = !admitted;
    *sum = 0;

    while (status == KF_RECORDS_OK
           && (status = kf_records_next(&records, &record)) == KF_RECORDS_OK) {
        CHECK(!admitted || record.offset == count);
        *sum = sum_blob(sum_blob(*sum, record.key), record.value);
        *sum = record.header_count ? sum_blob(*sum, record.headers) : *sum;
        latest = MAX(latest, record.timestamp);
        count++;
    }

    kf_records_close(&records);
    CHECK(!admitted
          || (count == batch->last_offset_delta + 1
              && latest <= MAX(batch->max_timestamp, -1)));
    return status == KF_RECORDS_END;
}

static void
check_admitted(const kf_admit_rules_t *rules, const kf_admitted_t *admitted,
               const uint32_t *sent_sum)
{
    kf_admit_rules_t lax = {.produce_version = 13,
                            .max_message_bytes = 2 * MAX_INFLATED,
                            .timestamp_before_max_ms = INT64_MAX,
                            .timestamp_after_max_ms = INT64_MAX,
                            .max_inflated_bytes = 2 * MAX_INFLATED};
    kf_batch_t       batch;
    kf_admitted_t    again;
    uint32_t         sum;

    CHECK(kf_batch_parse(admitted->bytes, &batch) && batch.size == admitted->batch.size);
    CHECK(batch.base_offset == 0 && batch.crc == admitted->batch.crc);
    CHECK(kf_batch_intact(admitted->bytes, &batch) && !kf_batch_is_control(&batch));
    CHECK(batch.size <= rules->max_message_bytes);
    CHECK(!rules->force_codec || kf_batch_codec(&batch) == rules->codec);
    CHECK(read_batch(admitted->bytes, &batch, true, &sum));
    CHECK(sent_sum == NULL || sum == *sent_sum);

    if (!rules->append_time) {
        CHECK(kf_admit(&lax, admitted->bytes, batch.size, &again) == KF_ADMIT_OK);
        CHECK(!again.owned && again.batch.crc == batch.crc);
    }
}

static bool
admit(kf_str_t input)
{
    kf_admit_rules_t rules = take_rules(&input);
    uint64_t         way = fuzz_take(&input, 1);
    kf_str_t         sent = wrap(way, input);
    uint8_t         *bytes = (uint8_t *) kf_arena_copy(&fuzz_arena, sent).data;
    kf_admitted_t    admitted;
    kf_batch_t       batch;
    uint32_t         sum;
    bool             readable = false;

    /* A follower and compaction read batches that no producer's rules have judged. */
    if (sent.len >= KF_BATCH_HEADER_SIZE && kf_batch_parse(bytes, &batch)
        && batch.size <= sent.len) {
        readable = read_batch(bytes, &batch, false, &sum);
        kf_batch_find_timestamp(bytes, &batch, FUZZ_START_MS + 2, 0, MAX_INFLATED,
                                &(int64_t){0}, &(int64_t){0});
    }

    if (kf_admit(&rules, bytes, sent.len, &admitted) != KF_ADMIT_OK) {
        fuzz_trace("refused: %s", admitted.message);
        CHECK(admitted.bytes == NULL && memcmp(bytes, sent.data, sent.len) == 0);
        return false;
    }

    check_admitted(&rules, &admitted, readable ? &sum : NULL);
    kf_admitted_free(&admitted);
    return true;
}

void
fuzz_one(kf_str_t input)
{
    admit(input);
}

static void
seed(int version, unsigned way, kf_str_t bytes)
{
    for (unsigned codec = 0; codec < 10; codec += version < 7 ? 8 : 9) {
        kf_str_t input = KF_JOIN(&fuzz_arena, fuzz_number(0, 1), fuzz_number(codec, 1),
                                 fuzz_number(version, 1), fuzz_number(way, 1), bytes);

        CHECK(admit(input));
        fuzz_seed(input);
    }
}

void
fuzz_make_seeds(void)
{
    for (kf_codec_t codec = KF_CODEC_NONE; codec <= KF_CODEC_ZSTD; codec++) {
        kf_payload_t packed =
            sample_batch((kf_batch_t){.attributes = (int16_t) codec}, 3, 20);
        kf_payload_t plain = sample_batch((kf_batch_t){.producer_id = -1}, 3, 20);
        kf_batch_t   batch;

        kf_batch_decode(plain.data, &batch);
        batch.attributes = (int16_t) codec;
        kf_batch_seal(plain.data, &batch);
        seed(13, WRAP_SEAL, (kf_str_t){(char *) packed.data, packed.len});
        seed(13, WRAP_PACK, (kf_str_t){(char *) plain.data, plain.len});
    }

    for (int magic = 0; magic < 2; magic++) {
        kf_str_t set = KF_JOIN(&fuzz_arena, legacy_message(magic, 0, 0, TEXT("one")),
                               legacy_message(magic, 0, 1, TEXT("two")));

        seed(2, WRAP_LEGACY, set);

        for (kf_codec_t codec = KF_CODEC_GZIP; codec < KF_CODEC_ZSTD; codec++) {
            unsigned way = WRAP_KINDS * (magic + 2 * codec);

            seed(2, way + WRAP_LEGACY_PACKED, set);
            seed(2, way + WRAP_LEGACY_VALUE, deflate_text(codec, set));
        }
    }
}
