#include "legacy.h"

#include <isa-l/crc.h>

#include "bytes.h"

#define CRC_AT         12 /* it covers everything from the magic on */
#define ATTRIBUTES_AT  17
#define FIELDS_AT      18
#define TIMESTAMP_SIZE 8
#define LENGTH_SIZE    4

bool
kf_legacy_intact(const uint8_t *entry, size_t size)
{
    return crc32_gzip_refl(0, entry + KF_BATCH_MAGIC_AT, size - KF_BATCH_MAGIC_AT)
           == (uint32_t) kf_get32(entry + CRC_AT);
}

static bool
read_blob(const uint8_t **at, const uint8_t *end, kf_blob_t *blob)
{
    if (end - *at < LENGTH_SIZE) {
        return false;
    }

    int32_t len = kf_get32(*at);

    *at += LENGTH_SIZE;

    if (len > end - *at) {
        return false;
    }

    *blob = len < 0 ? (kf_blob_t){NULL, 0} : (kf_blob_t){*at, (size_t) len};
    *at += blob->len;
    return true;
}

bool
kf_legacy_parse(const uint8_t *entry, size_t size, kf_legacy_message_t *message)
{
    const uint8_t *at = entry + FIELDS_AT;
    const uint8_t *end = entry + size;

    /* The attributes that format 2 inherited have the same bits. */
    *message = (kf_legacy_message_t){
        .magic = entry[KF_BATCH_MAGIC_AT],
        .codec = (kf_codec_t) (entry[ATTRIBUTES_AT] & KF_BATCH_CODEC_MASK),
        .record = {.offset = kf_get64(entry), .timestamp = KF_NO_TIMESTAMP},
    };

    if (message->magic > 0) {
        message->append_time = entry[ATTRIBUTES_AT] & KF_BATCH_APPEND_TIME;
        message->record.timestamp = kf_get64(at);
        at += TIMESTAMP_SIZE;
    }

    return read_blob(&at, end, &message->record.key)
           && read_blob(&at, end, &message->record.value) && at == end;
}
