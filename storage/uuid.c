#include "uuid.h"

#include <openssl/evp.h>
#include <uuid/uuid.h>

#define TEXT_LEN 22

static void
replace(char *text, char from, char to)
{
    while ((text = strchr(text, from)) != NULL) {
        *text = to;
    }
}

kf_uuid_t
kf_uuid_random(void)
{
    kf_uuid_t id;

    /* Command lines would take an id with a leading dash for an option. */
    do {
        uuid_generate_random(id.bytes);
    } while (kf_uuid_format(id).text[0] == '-');

    return id;
}

kf_uuid_text_t
kf_uuid_format(kf_uuid_t id)
{
    unsigned char  padded[TEXT_LEN + sizeof("==")];
    kf_uuid_text_t out = {{0}};

    EVP_EncodeBlock(padded, id.bytes, sizeof(id.bytes));
    memcpy(out.text, padded, TEXT_LEN);
    replace(out.text, '+', '-');
    replace(out.text, '/', '_');

    return out;
}

bool
kf_uuid_parse(const char *text, kf_uuid_t *id)
{
    char          padded[TEXT_LEN + sizeof("==")] = {[TEXT_LEN] = '=', '='};
    unsigned char bytes[sizeof(padded)];

    if (strlen(text) != TEXT_LEN) {
        return false;
    }

    memcpy(padded, text, TEXT_LEN);
    replace(padded, '-', '+');
    replace(padded, '_', '/');

    if (EVP_DecodeBlock(bytes, (unsigned char *) padded, sizeof(padded) - 1) < 0) {
        return false;
    }

    memcpy(id->bytes, bytes, sizeof(id->bytes));

    return strcmp(kf_uuid_format(*id).text, text) == 0;
}
