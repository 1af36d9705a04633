/*
 * Reads lines of "CERTIFICATE RULES" and prints "SUBJECT NAME", all in hex after an "x".
 * "-" is a denial, and "!" stands for rules that are refused.  Principals.java does the
 * same.
 */

#include <openssl/crypto.h>
#include <stdio.h>

#include "session/subject.h"

static kf_str_t
read_hex(kf_arena_t *arena)
{
    static char          hex[32768];
    static unsigned char bytes[sizeof(hex) / 2];
    size_t               len = 0;

    if (scanf("%32767s", hex) != 1
        || !OPENSSL_hexstr2buf_ex(bytes, sizeof(bytes), &len, hex + 1, '\0')) {
        return KF_NULL_STR;
    }

    return kf_arena_copy(arena, (kf_str_t){(char *) bytes, len});
}

static void
print_hex(kf_str_t text)
{
    putchar(text.data != NULL ? 'x' : '-');

    for (size_t i = 0; text.data != NULL && i < text.len; i++) {
        printf("%02x", (unsigned char) text.data[i]);
    }
}

int
main(void)
{
    kf_arena_t arena = {.limit = SIZE_MAX};
    char       message[1];

    for (kf_str_t der; (der = read_hex(&arena)).data != NULL; kf_arena_free(&arena)) {
        kf_str_t      subject = kf_certificate_subject(&arena, der);
        kf_mapping_t *mapping =
            kf_mapping_parse(read_hex(&arena), message, sizeof(message));

        print_hex(subject);
        putchar(' ');

        if (mapping != NULL) {
            print_hex(kf_mapping_apply(mapping, &arena, subject));
        } else {
            putchar('!');
        }

        putchar('\n');
        kf_mapping_free(mapping);
    }

    return 0;
}
