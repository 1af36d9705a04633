#include "sample.h"

#include "controller/decide.h"

typedef struct {
    const kf_schema_t *parent;
    const char        *ending;
    const char        *values;
} row_t;

static const row_t rows[] = {
#define VALUES(ending, values)            {NULL, ending, values},
#define VALUES_IN(parent, ending, values) {&parent##_schema, ending, values},
#include "sample.def"
};

static const char *const topic_settings[] = {
    "segment.ms",
#define STORED(field, name, ...) name,
#define UNSTORED(name, ...)      name,
#include "metadata/config_topic.def"
};

static const char *const broker_settings[] = {
#define STORED(field, name, ...) name,
#include "metadata/config_broker.def"
};

uint64_t sample_luck;

uint32_t
sample_choose(uint32_t count)
{
    if (sample_luck != 0) {
        sample_luck = sample_luck * 6364136223846793005U + 1442695040888963407U ?: 1;
    }

    return (uint32_t) ((sample_luck >> 32) * count >> 32);
}

int64_t
sample_extreme(void)
{
    static const int64_t edges[] = {0,         INT8_MAX,  INT16_MAX, INT16_MIN, INT32_MAX,
                                    INT32_MIN, INT64_MAX, INT64_MIN, 1000,      1 << 20};

    return (int64_t) ((uint64_t) edges[sample_choose(KF_COUNT(edges))] + sample_choose(3)
                      - 1);
}

static void
visit_value(site_t site, int16_t version, void (*visit)(void *, site_t), void *data)
{
    CHECK(site.value != NULL);
    visit(data, site);

    void *value = site.field->is_pointer ? *(void **) site.value : site.value;

    if (site.field->kind == KF_KIND_struct && value != NULL) {
        sites_visit(site.field->schema, version, value, visit, data);
    }
}

void
sites_visit(const kf_schema_t *schema, int16_t version, void *value,
            void (*visit)(void *data, site_t site), void *data)
{
    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        site_t site = {schema, field, (char *) value + field->offset, field->is_array};

        if (!kf_field_in_version(field, version)) {
            continue;
        }

        if (!site.is_array) {
            visit_value(site, version, visit, data);
            continue;
        }

        visit(data, site);

        kf_array_t array = kf_array_at(site.value);

        for (size_t i = 0; i < (size_t) array.count; i++) {
            visit_value(
                (site_t){schema, field, (char *) array.items + i * field->size, false},
                version, visit, data);
        }
    }
}

bool
site_is_integer(site_t site)
{
    return !site.is_array && site.field->kind >= KF_KIND_int8
           && site.field->kind <= KF_KIND_int64;
}

int64_t
site_integer(site_t site)
{
    return site.field->size == 8   ? *(int64_t *) site.value
           : site.field->size == 4 ? *(int32_t *) site.value
           : site.field->size == 2 ? *(int16_t *) site.value
                                   : *(int8_t *) site.value;
}

void
site_set_integer(site_t site, int64_t value)
{
    switch (site.field->size) {
    case 8:
        *(int64_t *) site.value = value;
        break;
    case 4:
        *(int32_t *) site.value = (int32_t) value;
        break;
    case 2:
        *(int16_t *) site.value = (int16_t) value;
        break;
    default:
        *(int8_t *) site.value = (int8_t) value;
    }
}

static const char *
values_for(site_t site)
{
    for (const row_t *row = rows; row < rows + KF_COUNT(rows); row++) {
        if ((row->parent == NULL || row->parent == site.parent)
            && fuzz_ends_with(kf_str(site.field->name), row->ending)) {
            return row->values;
        }
    }

    return site.field->kind < KF_KIND_uuid ? "0|1|2|3|-1" : TOPICS;
}

/* It has a terminator. */
static kf_str_t
choose_text(const char *values)
{
    uint32_t count = 1;

    for (const char *at = values; *at != '\0'; at++) {
        count += *at == '|';
    }

    for (count = sample_choose(2) ? sample_choose(count) : sample_choose(MIN(count, 2));
         count > 0; count--) {
        values = strchr(values, '|') + 1;
    }

    size_t len = strcspn(values, "|");
    char  *text = fuzz_alloc(len + 1, 1);

    for (size_t i = 0; i < len; i++) {
        text[i] = (char) (values[i] == '`' ? 0 : values[i]);
    }

    if (strcmp(text, "@") == 0) {
        return kf_str(sample_choose(3) < 2
                          ? topic_settings[sample_choose(KF_COUNT(topic_settings))]
                          : broker_settings[sample_choose(KF_COUNT(broker_settings))]);
    }

    return (kf_str_t){text, len};
}

kf_uuid_t
sample_id(const char *name)
{
    kf_uuid_t id = {{0}};

    memcpy(id.bytes, name, strnlen(name, sizeof(id.bytes)));
    return id;
}

kf_payload_t
sample_batch(kf_batch_t shape, int records, size_t value_len)
{
    kf_builder_t builder;
    kf_batch_t   batch;
    uint8_t     *value = fuzz_alloc(value_len + 1, 1);

    kf_builder_init(&builder, shape.base_offset);
    builder.batch.attributes = (int16_t) (shape.attributes & ~KF_BATCH_CODEC_MASK);
    builder.batch.leader_epoch = shape.leader_epoch;
    builder.batch.producer_id = shape.producer_id;
    builder.batch.producer_epoch = shape.producer_epoch;
    builder.batch.base_sequence = shape.base_sequence;

    for (int i = 0; i < records; i++) {
        kf_record_t record = {
            .offset = shape.base_offset + i,
            .timestamp = FUZZ_START_MS + i,
            .key = {(const uint8_t *) "key", 1 + i % 2},
            .value = {i % 3 < 2 ? value : NULL, i % 3 < 2 ? value_len : 0},
            .header_count = i % 2,
            .headers = {(const uint8_t *) "\2h\2v", i % 2 ? 4 : 0}};

        if (kf_batch_is_control(&shape)) {
            record.key = (kf_blob_t){fuzz_alloc(4, 1), 4};
            record.value = (kf_blob_t){fuzz_alloc(6, 1), 6};
        }

        CHECK(kf_builder_add(&builder, &record));
    }

    uint8_t *bytes = kf_builder_finish(&builder, kf_batch_codec(&shape), NULL, &batch);

    CHECK(bytes != NULL);

    kf_payload_t payload = {.data = memcpy(fuzz_alloc(batch.size, 1), bytes, batch.size),
                            .len = batch.size};

    free(bytes);
    return payload;
}

void
sample_reseal(uint8_t *bytes, size_t len)
{
    kf_batch_t batch;

    for (; len >= KF_BATCH_HEADER_SIZE && kf_batch_parse(bytes, &batch)
           && batch.size <= len;
         bytes += batch.size, len -= batch.size) {
        kf_batch_seal(bytes, &batch);
    }
}

static kf_payload_t
choose_batch(void)
{
    static const int16_t kinds[] = {0, 0, KF_BATCH_TRANSACTIONAL,
                                    KF_BATCH_TRANSACTIONAL | KF_BATCH_CONTROL};
    static const size_t  sizes[] = {5, 0, 5, 300};
    uint32_t             kind = sample_choose(KF_COUNT(kinds));
    int16_t              producer = kind ? ECHO : -1;

    return sample_batch(
        (kf_batch_t){.base_offset = sample_choose(2) ? sample_choose(7) : 0,
                     .leader_epoch = (int32_t) sample_choose(2),
                     .attributes = (int16_t) (kinds[kind] | sample_choose(5)),
                     .producer_id = producer,
                     .producer_epoch = producer,
                     .base_sequence = producer},
        3 - (int) sample_choose(3), sizes[sample_choose(KF_COUNT(sizes))]);
}

static void
sample_array(site_t site, kf_str_t text)
{
    static const int32_t counts[] = {1, 1, 1, 2, 2, 3, 0};
    bool                 none = kf_str_is(text, "-") || kf_str_is(text, "~");
    kf_array_t           array = {.count = none && sample_choose(3) < 2
                                               ? 0
                                               : counts[sample_choose(KF_COUNT(counts))]};

    array.is_null = array.count == 0 && (kf_str_is(text, "~") || sample_choose(2));
    array.items = fuzz_alloc(array.count, site.field->size);
    memcpy(site.value, &array, sizeof(array));

    for (size_t i = 0; i < (size_t) array.count; i++) {
        sample_site((site_t){site.parent, site.field,
                             (char *) array.items + i * site.field->size, false});
    }
}

void
sample_site(site_t site)
{
    const kf_field_t *field = site.field;
    kf_str_t          text = choose_text(values_for(site));

    if (site.is_array) {
        sample_array(site, text);

    } else if (field->is_pointer) {
        *(void **) site.value = sample_choose(2) ? sample_new(field->schema) : NULL;

    } else if (field->kind == KF_KIND_struct) {
        memcpy(site.value, sample_new(field->schema), field->size);

    } else if (field->kind == KF_KIND_records) {
        *(kf_payload_t *) site.value = choose_batch();

    } else if (field->kind == KF_KIND_string || field->kind == KF_KIND_bytes) {
        *(kf_str_t *) site.value = kf_str_is(text, "~") ? KF_NULL_STR : text;

    } else if (field->kind == KF_KIND_uuid) {
        *(kf_uuid_t *) site.value = sample_id(text.data);

    } else if (field->kind == KF_KIND_float64) {
        *(double *) site.value = strtod(text.data, NULL);

    } else if (field->kind == KF_KIND_boolean) {
        *(bool *) site.value = field->default_value ^ (sample_choose(3) == 2);

    } else {
        site_set_integer(site,
                         kf_str_is(text, "$") ? ECHO : strtoll(text.data, NULL, 10));
    }
}

void *
sample_new(const kf_schema_t *schema)
{
    char *value = kf_schema_new(&fuzz_arena, schema, 1);

    CHECK(value != NULL);

    for (const kf_field_t *field = schema->fields(); field->name; field++) {
        if (!field->is_tagged || sample_choose(8) == 7) {
            sample_site((site_t){schema, field, value + field->offset, field->is_array});
        }
    }

    return value;
}

kf_str_t
sample_encode(kf_format_t format, const kf_schema_t *schema, const void *value)
{
    kf_encoded_t encoded;
    size_t       from = 0;

    CHECK(kf_encode(&fuzz_arena, format, schema, value, 0, &encoded));

    char *bytes = fuzz_alloc(encoded.len + encoded.spliced_len, 1), *at = bytes;

    KF_EACH (splice, encoded.splices) {
        at = mempcpy(at, encoded.bytes + from, splice->at - from);
        at = mempcpy(at, splice->records.data, splice->records.len);
        from = splice->at;
    }

    memcpy(at, encoded.bytes + from, encoded.len - from);
    return (kf_str_t){bytes, encoded.len + encoded.spliced_len};
}

void *
sample_decode(kf_format_t format, const kf_schema_t *schema, kf_str_t bytes)
{
    uint8_t     *copy = (uint8_t *) kf_arena_copy(&fuzz_arena, bytes).data;
    void        *value = kf_schema_new(&fuzz_arena, schema, 1);
    kf_decoder_t decoder = {copy, copy + bytes.len, format, .arena = &fuzz_arena};

    return kf_decode(&decoder, schema, value) && decoder.next == decoder.end ? value
                                                                             : NULL;
}
