/* Plugins share no code, so two of them each have a list of invisible characters. */

#include <openssl/asn1.h>

#include "acl/words.h"
#include "password/users.h"
#include "support/fake_host.h"

#define LAST_CHARACTER 0x10ffff

static bool
says_invisible(const char *cause)
{
    return cause != NULL && strstr(cause, "invisible") != NULL;
}

static void
test_both_files_refuse_the_same_invisible_characters(void **unused)
{
    int refused = 0;

    (void) unused;

    for (unsigned long c = 1; c <= LAST_CHARACTER; c++) {
        char name[8] = "a";
        int  len = UTF8_putc((unsigned char *) name + 1, 4, c);

        if (len < 0) {
            continue; /* a surrogate */
        }

        name[len + 1] = 'b';

        bool in_acls = says_invisible(kf_acl_check_characters(name));

        if (in_acls != says_invisible(kf_users_check_name(fake_text(name)))) {
            fail_msg("only the %s plugin refuses U+%04lX", in_acls ? "acl" : "password",
                     c);
        }

        refused += in_acls;
    }

    assert_int_equal(refused, 109);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_both_files_refuse_the_same_invisible_characters),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
