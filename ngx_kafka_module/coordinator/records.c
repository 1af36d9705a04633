#include "coordinator/state.h"

#include "storage/bytes.h"

#define VERSION_SIZE sizeof(int16_t)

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
void *
kf_versioned_decode(kf_coordinator_t *c, int16_t flexible_since,
                    const kf_schema_t *schema, kf_str_t bytes)
{
    if (bytes.len < VERSION_SIZE || kf_get16(bytes.data) < 0) {
        return NULL;
    }

    int16_t version = kf_get16(bytes.data);

    return kf_decode_new(&c->scratch, (kf_format_t){version, version >= flexible_since},
                         schema,
                         (kf_str_t){bytes.data + VERSION_SIZE, bytes.len - VERSION_SIZE});
}

kf_write_t *
kf_record_write(kf_coordinator_t *c, const kf_record_kind_t *kind, const void *key,
                const void *value)
{
    kf_write_t *write = kf_scratch(c, 1, sizeof(*write));
    kf_format_t format = {kind->version, kind->version >= kind->flexible_since};

    write->partition = kf_partition_for(*(const kf_str_t *) key, c->partition_count);
    write->key = encode(c, kind->type, (kf_format_t){0}, kind->key, key);
    write->value =
        value ? kf_versioned_encode(c, format, kind->value, value) : KF_NULL_STR;
    STAILQ_INSERT_TAIL(&c->writes, write, link);

    return write;
}

void *
kf_key_decode(kf_coordinator_t *c, const kf_record_kind_t *kind, kf_str_t key)
{
    if (key.len < VERSION_SIZE || kf_get16(key.data) != kind->type) {
        return NULL;
    }

    return kf_decode_new(&c->scratch, (kf_format_t){0}, kind->key,
                         (kf_str_t){key.data + VERSION_SIZE, key.len - VERSION_SIZE});
}

bool
kf_record_apply(kf_coordinator_t *c, const kf_record_kind_t *kind, kf_str_t key,
                kf_str_t value)
{
    const void *decoded_key = kf_key_decode(c, kind, key);

    if (decoded_key == NULL) {
        return false;
    }

    const void *decoded =
        kf_versioned_decode(c, kind->flexible_since, kind->value, value);

    if (decoded == NULL && value.data != NULL) {
        return false;
    }

    kind->apply(c, decoded_key, decoded);

    return true;
}

/* By way of the bytes, so that the state holds exactly what a replay will find. */
void
kf_record_commit(kf_coordinator_t *c, const kf_record_kind_t *kind, const void *key,
                 const void *value)
{
    const kf_write_t *write = kf_record_write(c, kind, key, value);

    if (!kf_record_apply(c, kind, write->key, write->value)) {
        longjmp(c->out_of_memory, 1);
    }
}
