#include "metadata/records.h"

#include <openssl/asn1.h>

#include "protocol/schema_tables.h"
#include "metadata/records.def"
#include "protocol/schema_end.h"

bool
kf_is_catalog_text(kf_str_t text)
{
    unsigned long character;
    int           len = text.len <= KF_MAX_CATALOG_TEXT;

    for (size_t i = 0; len > 0 && i < text.len; i += len) {
        len =
            UTF8_getc((const uint8_t *) text.data + i, (int) (text.len - i), &character);
    }

    return len > 0;
}
