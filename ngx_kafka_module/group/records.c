#include "group/group.h"

#include "storage/bytes.h"

#include "protocol/schema_tables.h"
#include "group/records.def"
#include "protocol/schema_end.h"

#define VERSION_SIZE sizeof(int16_t)

/* Clients write these, and may write anything. */
#define MAX_EMBEDDED_BYTES ((size_t) 8 << 20)

static kf_str_t
encode(kf_coordinator_t *c, int16_t prefix, kf_format_t format, const kf_schema_t *schema,
       const void *value)
{
    kf_encoded_t encoded;

    if (!kf_encode(&c->scratch, format, schema, value, VERSION_SIZE, &encoded)) {
        longjmp(c->out_of_memory, 1);
    }

    kf_put16(encoded.bytes, prefix);

    return (kf_str_t){(char *) encoded.bytes, encoded.len};
}

kf_str_t
kf_versioned_encode(kf_coordinator_t *c, kf_format_t format, const kf_schema_t *schema,
                    const void *value)
{
    return encode(c, format.version, format, schema, value);
}

/* Later versions only add at the end, so they read as the last that we know. */
static void *
decode(kf_coordinator_t *c, int16_t flexible_since, const kf_schema_t *schema,
       kf_str_t bytes)
{
    if (bytes.len < VERSION_SIZE || kf_get16(bytes.data) < 0) {
        return NULL;
    }

    int16_t version = kf_get16(bytes.data);

    return kf_decode_new(&c->scratch, (kf_format_t){version, version >= flexible_since},
                         schema,
                         (kf_str_t){bytes.data + VERSION_SIZE, bytes.len - VERSION_SIZE});
}

static void *
decode_embedded(kf_coordinator_t *c, const kf_schema_t *schema, kf_str_t bytes)
{
    c->scratch.limit = c->scratch.used + MAX_EMBEDDED_BYTES;

    void *value = decode(c, INT16_MAX, schema, bytes);

    c->scratch.limit = SIZE_MAX;

    return value;
}

const kf_subscription_t *
kf_subscription_decode(kf_coordinator_t *c, kf_str_t bytes)
{
    return decode_embedded(c, &kf_subscription_schema, bytes);
}

const kf_member_assignment_t *
kf_assignment_decode(kf_coordinator_t *c, kf_str_t bytes)
{
    return decode_embedded(c, &kf_member_assignment_schema, bytes);
}

static const kf_write_t *
add_write(kf_coordinator_t *c, const kf_record_kind_t *kind, const void *key,
          const void *value)
{
    kf_write_t *write = kf_scratch(c, 1, sizeof(*write));
    kf_format_t format = {kind->version, kind->version >= kind->flexible_since};

    write->partition = kf_group_partition(*(const kf_str_t *) key, c->partition_count);
    write->key = encode(c, kind->type, (kf_format_t){0}, kind->key, key);
    write->value =
        value ? kf_versioned_encode(c, format, kind->value, value) : KF_NULL_STR;
    STAILQ_INSERT_TAIL(&c->writes, write, link);

    return write;
}

void
kf_record_write(kf_coordinator_t *c, const kf_record_kind_t *kind, const void *key,
                const void *value)
{
    add_write(c, kind, key, value);
}

static bool
apply(kf_coordinator_t *c, const kf_record_kind_t *kind, kf_str_t key, kf_str_t value)
{
    const void *decoded_key =
        kf_decode_new(&c->scratch, (kf_format_t){0}, kind->key,
                      (kf_str_t){key.data + VERSION_SIZE, key.len - VERSION_SIZE});
    const void *decoded = decode(c, kind->flexible_since, kind->value, value);
    bool        sound = decoded_key != NULL && (decoded != NULL || value.data == NULL);

    if (sound) {
        kind->apply(c, decoded_key, decoded);
    }

    return sound;
}

/* By way of the bytes, so that the state holds exactly what a replay will find. */
void
kf_record_commit(kf_coordinator_t *c, const kf_record_kind_t *kind, const void *key,
                 const void *value)
{
    const kf_write_t *write = add_write(c, kind, key, value);

    if (!apply(c, kind, write->key, write->value)) {
        longjmp(c->out_of_memory, 1);
    }
}

void
kf_record_replay(kf_coordinator_t *c, kf_str_t key, kf_str_t value)
{
    int32_t type = key.len >= VERSION_SIZE ? kf_get16(key.data) : -1;

    if (type == kf_offset_record.type || type == kf_classic_record.type) {
        apply(c, type == kf_offset_record.type ? &kf_offset_record : &kf_classic_record,
              key, value);
    }

    for (const kf_record_kind_t *const *kind = kf_consumer_records; *kind != NULL;
         kind++) {
        if ((*kind)->type == type) {
            apply(c, *kind, key, value);
        }
    }
}
