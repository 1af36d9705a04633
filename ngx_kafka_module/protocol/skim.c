#include "protocol/skim.h"

#define UNKNOWN_TAG 127 /* the last that takes one byte */

enum {
    NOTHING,
    ITEM_COUNT,
    LENGTH,
    TAG_COUNT,
    TAG,
    TAG_LENGTH
};

static void
begin_value(kf_skimmer_t *s, const kf_field_t *field)
{
    switch (field->kind) {
    case KF_KIND_struct:
        s->malformed = field->is_pointer || s->depth + 1 == KF_SKIM_DEPTH;

        if (!s->malformed) {
            s->levels[++s->depth] = (kf_skim_level_t){.next = field->schema->fields()};
        }

        break;
    case KF_KIND_string:
    case KF_KIND_bytes:
    case KF_KIND_records:
        s->wanted = LENGTH;
        break;
    default:
        s->skip = field->size;
    }
}

static void
step(kf_skimmer_t *s)
{
    kf_skim_level_t *level = &s->levels[s->depth];

    if (level->items > 0) {
        level->items--;
        begin_value(s, level->field);

    } else if (s->depth == 0) {
        s->done = true;

    } else if (level->next->name == NULL) {
        s->depth--;
        s->wanted = TAG_COUNT;

    } else {
        const kf_field_t *field = level->field = level->next++;

        if (!field->is_tagged && kf_field_in_version(field, s->version)) {
            level->items = !field->is_array;
            s->wanted = field->is_array ? ITEM_COUNT : NOTHING;
        }
    }
}

/* Gives what the next varint means. */
static uint8_t
use_varint(kf_skimmer_t *s, uint32_t value)
{
    switch (s->wanted) {
    case ITEM_COUNT:
        s->levels[s->depth].items = value - (value > 0);
        return NOTHING;
    case LENGTH:
        s->skip = value - (value > 0);
        return NOTHING;
    case TAG_COUNT:
        s->tags = value;
        return value > 0 ? TAG : NOTHING;
    case TAG:
        return TAG_LENGTH;
    default:
        s->skip = value;
        return --s->tags > 0 ? TAG : NOTHING;
    }
}

static void
take_byte(kf_skimmer_t *s, uint8_t byte)
{
    s->varint |= (uint64_t) (byte & 0x7f) << s->shift;
    s->shift += 7;
    s->malformed = s->varint > UINT32_MAX || s->shift > 35;

    if (byte < 0x80) {
        s->wanted = use_varint(s, (uint32_t) s->varint);
        s->varint = s->shift = 0;
    }
}

void
kf_skim_start(kf_skimmer_t *s, const kf_field_t *array, int16_t version, int32_t count)
{
    *s = (kf_skimmer_t){.version = version, .levels = {{array, .items = count}}};
}

size_t
kf_skim(kf_skimmer_t *s, const uint8_t *bytes, size_t len)
{
    size_t used = 0;

    while (!s->done && !s->malformed) {
        size_t skipped = MIN(s->skip, len - used);

        s->skip -= skipped;
        used += skipped;

        if (s->skip == 0 && s->wanted == NOTHING) {
            step(s);
        } else if (used < len) {
            take_byte(s, bytes[used++]);
        } else {
            break;
        }
    }

    return used;
}

static size_t
put_varint(uint8_t *to, size_t value)
{
    size_t len = 0;

    for (; value >= 0x80; value >>= 7) {
        to[len++] = (uint8_t) (value | 0x80);
    }

    to[len] = (uint8_t) value;

    return len + 1;
}

size_t
kf_filler_prefix(size_t len, uint8_t prefix[KF_MAX_FILLER_PREFIX])
{
    if ((prefix[0] = len > 1) == 0) {
        return len;
    }

    /* Where the size takes one more byte, a length is left out; a longer tag makes it. */
    for (size_t tag = UNKNOWN_TAG; tag <= UNKNOWN_TAG + 1 && len <= INT32_MAX; tag++) {
        size_t at = 1 + put_varint(prefix + 1, tag);

        for (size_t width = 1; width <= 5 && at + width <= len; width++) {
            if (put_varint(prefix + at, len - at - width) == width) {
                return at + width;
            }
        }
    }

    return 0;
}
