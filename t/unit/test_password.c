/* The password plugin: its mechanisms, its two sources, its decoys and its file. */

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>

#include "password/account.h"
#include "support/fake_host.h"

#define SCRAM "SCRAM-SHA-256"

/* The password "pencil", with the salt of RFC 7677's example. */
#define SALT       "W22ZaJ0SNY7soEsUEjb6gQ=="
#define STORED_KEY "WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY="
#define SERVER_KEY "wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU="
#define KEYS       STORED_KEY ":" SERVER_KEY
#define PENCIL     SCRAM "$4096:" SALT "$" KEYS
#define SHA_PENCIL "{SHA}0vxRJJChUDZGC1SJQBQ51tpUB/o="

extern const kafka_plugin_t kafka_plugin_password;

static char text[8192];

#define FORMAT(...) ((void) snprintf(text, sizeof(text), __VA_ARGS__), text)

static bool
load(const char *file)
{
    return fake_configure(&kafka_plugin_password, fake_text(file), NULL, NULL);
}

static bool
plain(const char *name, const char *password)
{
    char message[4096];
    int  len = snprintf(message, sizeof(message), "%c%s%c%s", 0, name, 0, password);

    return fake_login("PLAIN", (kafka_text_t){message, (size_t) len}) == KAFKA_ALLOW;
}

static struct {
    char    bare[2048];
    char    challenge[sizeof(fake.reply)];
    char    nonce[600];
    uint8_t salt[KF_PASSWORD_MAX_SALT_LEN + 1];
    size_t  salt_len;
    int     iterations;
} client;

static void
begin(const char *header, const char *bare)
{
    char message[4096];

    memset(&client, 0, sizeof(client));
    (void) snprintf(client.bare, sizeof(client.bare), "%s", bare);
    (void) snprintf(message, sizeof(message), "%s%s", header, bare);

    fake_hang_up();
    assert_int_equal(fake_login(SCRAM, fake_text(message)), KAFKA_CONTINUE);
    assert_string_equal(fake.reason, "");
    memcpy(client.challenge, fake.reply, sizeof(fake.reply));

    char *rest = fake.reply;

    (void) snprintf(client.nonce, sizeof(client.nonce), "%s", strsep(&rest, ",") + 2);
    assert_true(kf_password_decode(fake_text(strsep(&rest, ",") + 2), client.salt,
                                   sizeof(client.salt), &client.salt_len));
    client.iterations = (int) strtol(rest + 2, NULL, 10);
}

static void
sign(const uint8_t *key, const char *message, uint8_t *out)
{
    HMAC(EVP_sha256(), key, 32, (const uint8_t *) message, strlen(message), out, NULL);
}

static bool
finish(const char *password, const char *before_nonce, const char *after_nonce)
{
    uint8_t salted[32], key[32], stored[32], signature[32];
    char    final[1024], message[8192], encoded[KF_BASE64_SIZE(32)];

    (void) snprintf(final, sizeof(final), "c=biws,r=%s%s%s", before_nonce, client.nonce,
                    after_nonce);
    (void) snprintf(message, sizeof(message), "%s,%s,%s", client.bare, client.challenge,
                    final);
    PKCS5_PBKDF2_HMAC(password, -1, client.salt, (int) client.salt_len, client.iterations,
                      EVP_sha256(), 32, salted);
    sign(salted, "Client Key", key);
    sign(SHA256(key, 32, stored), message, signature);

    for (size_t i = 0; i < 32; i++) {
        key[i] ^= signature[i];
    }

    kf_password_encode(key, 32, encoded);

    if (fake_login(SCRAM, fake_text(FORMAT("%s,p=%s", final, encoded))) != KAFKA_ALLOW) {
        assert_int_equal(fake.verdict, KAFKA_DENY);
        assert_string_equal(fake.reply, "");
        return false;
    }

    sign(salted, "Server Key", key);
    sign(key, message, signature);
    kf_password_encode(signature, 32, encoded);
    assert_string_equal(fake.reply, FORMAT("v=%s", encoded));
    return true;
}

static bool
scram(const char *name, const char *password)
{
    begin("n,,", FORMAT("n=%s,r=abc", name));
    return finish(password, "", "");
}

/* Makes this the one stored credential. */
static void
store(const char *name, const char *password, const char *salt, int32_t iterations)
{
    static kf_password_credential_t made;
    static kafka_credential_t       stored;

    made = (kf_password_credential_t){.kind = KF_PASSWORD_SCRAM_256,
                                      .iterations = iterations,
                                      .salt_len = strlen(salt)};
    memcpy(made.salt, salt, made.salt_len);
    assert_true(kf_password_derive(&made, password));

    stored = (kafka_credential_t){.size = sizeof(stored),
                                  .user = fake_text(name),
                                  .mechanism = KAFKA_SCRAM_SHA_256,
                                  .iterations = iterations,
                                  .salt = fake_text(salt),
                                  .stored_key = {(char *) made.stored_key, 32},
                                  .server_key = {(char *) made.server_key, 32}};
    fake.credentials = &stored;
    fake.credential_count = 1;
}

static void
test_keys_are_those_of_the_rfc(void **unused)
{
    kf_password_credential_t credential = {.kind = KF_PASSWORD_SCRAM_256,
                                           .iterations = 4096};

    (void) unused;
    assert_true(
        kf_password_decode(fake_text(SALT), credential.salt, 16, &credential.salt_len));
    assert_true(kf_password_derive(&credential, "pencil"));
    kf_password_format(&credential, text);
    assert_string_equal(text, PENCIL);
}

static void
test_scram_takes_the_right_password_only(void **unused)
{
    (void) unused;
    assert_true(load("user:" PENCIL "\na,b=c:" PENCIL));
    assert_true(scram("user", "pencil"));
    assert_string_equal(fake.name, "user");
    assert_non_null(strstr(client.challenge, ",s=" SALT ",i=4096"));
    assert_false(scram("user", "Pencil"));
    assert_false(scram("User", "pencil"));
    assert_true(scram("a=2Cb=3Dc", "pencil"));
    assert_string_equal(fake.name, "a,b=c");

    begin("n,a=user,", "n=user,r=abc,tokenauth=false,other=a=b");
    assert_true(finish("pencil", "", ",x=y"));
}

static void
test_scram_takes_exactly_two_nonces(void **unused)
{
    static const char *const wrong[][2] = {
        {"abd", ""}, {"ab", ""}, {"abcabc", ""}, {"", "abc"}, {"abc", "x"}};

    (void) unused;
    assert_true(load("user:" PENCIL));
    begin("n,,", "n=user,r=abc");
    assert_true(finish("pencil", "abc", ""));

    for (size_t i = 0; i < COUNT(wrong); i++) {
        begin("n,,", "n=user,r=abc");
        assert_false(finish("pencil", wrong[i][0], wrong[i][1]));
    }
}

static void
test_a_proof_cannot_be_replayed(void **unused)
{
    char earlier[sizeof(client.nonce)];

    (void) unused;
    assert_true(load("user:" PENCIL));
    begin("n,,", "n=user,r=abc");
    memcpy(earlier, client.nonce, sizeof(client.nonce));
    begin("n,,", "n=user,r=abc");
    assert_string_not_equal(earlier, client.nonce);
    memcpy(client.nonce, earlier, sizeof(client.nonce));
    assert_false(finish("pencil", "", ""));
}

static void
test_bad_first_messages_are_denied(void **unused)
{
    static const char *const messages[] = {"",
                                           "n,,",
                                           "n,,n=user",
                                           "n,,n=,r=a",
                                           "n,,n=user,r=",
                                           "n,,n=user,r=a b",
                                           "n,,n=user,r=a,",
                                           "n,,r=a,n=user",
                                           "y,,n=user,r=a",
                                           "p=tls-unique,,n=user,r=a",
                                           "n,a=other,n=user,r=a",
                                           "n,user,n=user,r=a",
                                           "n,,m=x,n=user,r=a",
                                           "n,,n=us=er,r=a",
                                           "n,,n=us=2cer,r=a",
                                           "n,,n=user,r=a,x",
                                           "n,,n=user,r=a,m=x",
                                           "n,,n=user,r=a,tokenauth=TRUE"};

    (void) unused;
    assert_true(load("user:" PENCIL));

    for (size_t i = 0; i < COUNT(messages); i++) {
        assert_int_equal(fake_login(SCRAM, fake_text(messages[i])), KAFKA_DENY);
    }

    assert_int_equal(fake_login(SCRAM, FAKE_BYTES("n,,n=user\0x,r=a")), KAFKA_DENY);
}

static void
test_lengths_are_bounded(void **unused)
{
    (void) unused;
    assert_true(load("user:" PENCIL));

    begin("n,,", FORMAT("n=%01000d,r=%0512d", 0, 0));
    assert_false(finish("pencil", "", ""));
    assert_string_equal(fake.reason, "unknown user");

    assert_int_equal(fake_login(SCRAM, fake_text(FORMAT("n,,n=%01001d,r=a", 0))),
                     KAFKA_DENY);
    assert_int_equal(fake_login(SCRAM, fake_text(FORMAT("n,,n=a,r=%0513d", 0))),
                     KAFKA_DENY);
    assert_int_equal(fake_login(SCRAM, fake_text(FORMAT("n,,n=a,r=a,x=%04096d", 0))),
                     KAFKA_DENY);

    assert_false(plain(FORMAT("%01001d", 0), "pencil"));
    assert_false(plain("user", FORMAT("%01025d", 0)));
    assert_int_equal(fake.offloads, 0);

    store("long", FORMAT("%01024d", 0), "salt", 4096);
    assert_true(plain("long", text));
}

static void
test_mangled_messages_never_pass(void **unused)
{
    static const char bytes[] = ",,,==nrpca2C\0\xff";

    unsigned seed = 1;

    (void) unused;
    assert_true(load("user:" PENCIL));

    for (int round = 0; round < 10000; round++) {
        fake_hang_up();

        if (round % 2) {
            begin("n,,", "n=user,r=abc");
            (void) FORMAT("c=biws,r=%s,x=y,p=" STORED_KEY, client.nonce);
        } else {
            (void) FORMAT("n,a=user,n=user,r=abc,x=y");
        }

        size_t len = strlen(text);

        for (int i = rand_r(&seed) % 3; i > 0; i--) {
            text[rand_r(&seed) % len] = bytes[rand_r(&seed) % (sizeof(bytes) - 1)];
        }

        len = rand_r(&seed) % 2 ? len : rand_r(&seed) % len;
        assert_int_not_equal(fake_login(SCRAM, (kafka_text_t){text, len}), KAFKA_ALLOW);
    }
}

static void
test_plain_needs_three_fitting_fields(void **unused)
{
    const kafka_text_t wrong[] = {
        FAKE_BYTES(""),           FAKE_BYTES("user\0pencil"),
        FAKE_BYTES("\0user\0"),   FAKE_BYTES("\0user\0pencil\0"),
        FAKE_BYTES("\0\0pencil"), FAKE_BYTES("other\0user\0pencil")};

    (void) unused;
    assert_true(load("user:" PENCIL));
    assert_int_equal(fake_login("PLAIN", FAKE_BYTES("user\0user\0pencil")), KAFKA_ALLOW);

    for (size_t i = 0; i < COUNT(wrong); i++) {
        assert_int_equal(fake_login("PLAIN", wrong[i]), KAFKA_DENY);
        assert_string_not_equal(fake.name, "pencil");
    }
}

static void
test_a_decoy_never_lets_in_its_models_password(void **unused)
{
    (void) unused;
    assert_true(load("user:" PENCIL));
    assert_false(plain("nobody", "pencil"));
    assert_string_equal(fake.reason, "unknown user");
    assert_int_equal(fake.offloads, 1);
    assert_false(scram("nobody", "pencil"));

    assert_true(load(""));
    assert_false(plain("nobody", "pencil"));
    assert_false(scram("nobody", "pencil"));
    assert_int_equal(fake.offloads, 2);
}

static void
test_the_file_hides_stored_credentials(void **unused)
{
    (void) unused;
    store("user", "stored", "salt", 4096);
    assert_true(load(""));
    assert_true(plain("user", "stored") && scram("user", "stored"));

    assert_true(load("user:" SHA_PENCIL));
    assert_true(plain("user", "pencil"));
    assert_false(plain("user", "stored") || scram("user", "stored"));

    assert_true(load("user:" PENCIL "\nuser:!"));
    assert_false(plain("user", "stored") || scram("user", "stored"));
    assert_false(plain("user", "pencil") || scram("user", "pencil"));
    assert_string_equal(fake.reason, "the user is locked");
}

static void
test_a_user_deleted_between_rounds_is_out(void **unused)
{
    (void) unused;
    store("user", "stored", "salt", 4096);
    assert_true(load(""));
    begin("n,,", "n=user,r=abc");
    fake.credential_count = 0;
    assert_false(finish("stored", "", ""));
}

static bool
salt_is(const char *name, const uint8_t *salt)
{
    begin("n,,", FORMAT("n=%s,r=abc", name));
    return memcmp(client.salt, salt, sizeof(client.salt)) == 0;
}

static void
test_decoys_follow_from_the_secret_and_the_name(void **unused)
{
    uint8_t salt[sizeof(client.salt)];

    (void) unused;
    assert_true(load("user:" SCRAM "$5000:" SALT "$" KEYS));
    begin("n,,", "n=nobody,r=abc");
    assert_int_equal(client.iterations, 5000);
    assert_int_equal(client.salt_len, 16);
    memcpy(salt, client.salt, sizeof(salt));
    assert_false(salt_is("user", salt) || salt_is("nobody2", salt));

    assert_true(load("user:" PENCIL "\nadded:" SCRAM "$4096:" SALT "$" SERVER_KEY
                     ":" STORED_KEY));
    assert_true(salt_is("nobody", salt));

    assert_true(load("user:" SCRAM "$4096:" SALT "$" SERVER_KEY ":" STORED_KEY));
    assert_false(salt_is("nobody", salt));

    fake.secret = "one";
    assert_false(salt_is("nobody", salt));
    memcpy(salt, client.salt, sizeof(salt));
    assert_true(load("other:" PENCIL));
    assert_true(salt_is("nobody", salt));
    fake.secret = "two";
    assert_false(salt_is("nobody", salt));
}

static void
test_decoys_imitate_each_kind_of_user(void **unused)
{
    int like_kafka = 0;

    (void) unused;
    fake.secret = "one";
    store("stored", "x", "1qz8w0d7k3m5n9p2r4t6v8x0yb", 8000);
    assert_true(load("user:" PENCIL "\nold:" SHA_PENCIL));

    for (int i = 0; i < 200; i++) {
        begin("n,,", FORMAT("n=nobody%d,r=abc", i));

        if (client.iterations == 4096) {
            assert_int_equal(client.salt_len, 16);
            continue;
        }

        like_kafka++;
        assert_int_equal(client.iterations, 8000);
        assert_in_range(client.salt_len, 23, 26);
        assert_int_equal(
            strspn((char *) client.salt, "0123456789abcdefghijklmnopqrstuvwxyz"),
            client.salt_len);
        assert_true(client.salt_len < 26 ? client.salt[0] != '0' : client.salt[0] == '1');
    }

    assert_in_range(like_kafka, 70, 130);
}

static int
iterations_of(const char *mechanism, const char *name)
{
    char message[64];

    (void) snprintf(message, sizeof(message), "n,,n=%s,r=abc", name);
    fake_hang_up();
    assert_int_equal(fake_login(mechanism, fake_text(message)), KAFKA_CONTINUE);
    return (int) strtol(strstr(fake.reply, ",i=") + 3, NULL, 10);
}

/* Or a name whose two challenges differ in shape would be a real user's. */
static void
test_both_mechanisms_show_one_shape_for_a_name(void **unused)
{
    char name[16];

    (void) unused;
    fake.secret = "one";
    assert_true(load("user:" PENCIL));

    for (int i = 0; i < 20; i++) {
        (void) snprintf(name, sizeof(name), "real%d", i);
        store(name, "x", "1qz8w0d7k3m5n9p2r4t6v8x0yb", 5000);
        assert_int_equal(iterations_of("SCRAM-SHA-512", name), 5000);

        name[0] = 'd';
        assert_int_equal(iterations_of("SCRAM-SHA-512", name),
                         iterations_of(SCRAM, name));
    }
}

static void *configured;

static void *
configure_and_keep(kafka_setup_t *setup)
{
    return configured = kafka_plugin_password.configure(setup);
}

/* Or a name whose PLAIN takes longer than its challenge suggests would be unknown. */
static void
test_plain_and_scram_imitate_the_same_user(void **unused)
{
    static kafka_plugin_t plugin;

    kf_account_t plain_decoy, scram_decoy;
    int          compared = 0;

    (void) unused;
    fake.secret = "one";
    store("stored", "x", "salt", 5000);
    plugin = kafka_plugin_password;
    plugin.configure = configure_and_keep;
    assert_true(fake_configure(
        &plugin, fake_text("a:" SHA_PENCIL "\nb:" SHA_PENCIL "\nuser:" PENCIL), NULL,
        NULL));

    for (int i = 0; i < 100; i++) {
        kafka_text_t name = fake_text(FORMAT("nobody%d", i));

        kf_account_for_plain(configured, NULL, name, &plain_decoy);
        kf_account_for_scram(configured, NULL, name, KF_PASSWORD_SCRAM_256, &scram_decoy);

        if (plain_decoy.has[KF_PASSWORD_SCRAM_256]) {
            compared++;
            assert_int_equal(plain_decoy.credentials[KF_PASSWORD_SCRAM_256].iterations,
                             scram_decoy.credentials[KF_PASSWORD_SCRAM_256].iterations);
        }
    }

    assert_in_range(compared, 30, 70);
}

static void
test_mistakes_are_refused_by_line(void **unused)
{
    static const char *const mistakes[][2] = {
        {"hunter2", "not NAME:HASH"},
        {"a:hunter2", "plain text"},
        {"a:{PLAIN}hunter2", "plain text"},
        {"a:b:" PENCIL, "plain text"},
        {"a:", "no password"},
        {":" PENCIL, "1 to 1000 bytes"},
        {"jos\xe9:" PENCIL, "not UTF-8"},
        {"a\xc2\xa0:" PENCIL, "invisible"},
        {"a\xe2\x80\x8e:!", "invisible"},
        {"a\xe3\x80\x80:!", "invisible"},
        {"\"a\":!", "quotes"},
        {"a:$argon2id$hunter2", "unknown kind"},
        {"a:SCRAM-SHA-1$4096:" SALT "$" KEYS, "unknown kind"},
        {"a:SCRAM-SHA-512$4096:" SALT "$" KEYS, "whole keys"},
        {"a:" SCRAM "$4096:$" KEYS, "base64"},
        {"a:" PENCIL "x", "base64"},
        {"a:" SCRAM "$4095:" SALT "$" KEYS, "4096 to 1000000"},
        {"a:" SCRAM "$1000001:" SALT "$" KEYS, "4096 to 1000000"},
        {"a:$apr1$hunter2", "damaged"},
        {"a:{SHA}hunter2", "damaged"},
        {"a:$6$rounds=99999999$hunter2", "rounds"},
        {"a:$2y$16$.....................................................", "cost"},
        {"user:" SCRAM "$4097:" SALT "$" KEYS, "on line 1"},
        {"# old\ra:!", "CR alone"},
    };

    (void) unused;

    for (size_t i = 0; i < COUNT(mistakes); i++) {
        if (load(FORMAT("user:" PENCIL "\r\n\n%s\n", mistakes[i][0]))
            || !strstr(fake.log, ":3: ") || !strstr(fake.log, mistakes[i][1])
            || strstr(fake.log, "hunter2") || strstr(fake.log, STORED_KEY)) {
            fail_msg("%s gave: %s", mistakes[i][0], fake.log);
        }
    }
}

#define TEST(name) cmocka_unit_test_teardown(name, fake_reset)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_keys_are_those_of_the_rfc),
        TEST(test_scram_takes_the_right_password_only),
        TEST(test_scram_takes_exactly_two_nonces),
        TEST(test_a_proof_cannot_be_replayed),
        TEST(test_bad_first_messages_are_denied),
        TEST(test_lengths_are_bounded),
        TEST(test_mangled_messages_never_pass),
        TEST(test_plain_needs_three_fitting_fields),
        TEST(test_a_decoy_never_lets_in_its_models_password),
        TEST(test_the_file_hides_stored_credentials),
        TEST(test_a_user_deleted_between_rounds_is_out),
        TEST(test_decoys_follow_from_the_secret_and_the_name),
        TEST(test_decoys_imitate_each_kind_of_user),
        TEST(test_both_mechanisms_show_one_shape_for_a_name),
        TEST(test_plain_and_scram_imitate_the_same_user),
        TEST(test_mistakes_are_refused_by_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
