/*
 * What an administrator writes: the users, ACL and properties files, mapping rules, key
 * sets and kafka_advertise.  And two things that they are held against: a certificate's
 * subject, and a subscription's regex.  The first byte says which.
 */

#include <openssl/x509.h>

#include "jwt/keys.h"
#include "metadata/config_file.h"
#include "password/users.h"
#include "protocol/regex.h"
#include "session/exchange.h"
#include "session/session.h"
#include "support/listeners.h"

static kafka_setup_t setup; /* of a plugin that lends its host */

/* A SCRAM credential is written as it was read. */
static bool
read_users(kf_str_t text)
{
    kf_plugin_t plugin;
    kf_users_t  users = {0};

    if (!plugin_open(&plugin, kf_plugin_built_in(TEXT("password")), text)) {
        return false;
    }

    CHECK(kf_users_load(&users, &setup, fuzz_path("plugin")));

    for (size_t i = 0; i < users.count; i++) {
        const kf_user_entry_t   *user = &users.entries[i];
        kf_password_credential_t again;
        char                     line[KF_PASSWORD_TEXT_SIZE];

        CHECK(kf_users_check_name(user->name) == NULL);

        if (user->credential.kind == KF_PASSWORD_SCRAM_256
            || user->credential.kind == KF_PASSWORD_SCRAM_512) {
            kf_password_format(&user->credential, line);
            CHECK(kf_password_parse(kf_text(kf_str(line)), &again) == NULL);
            CHECK(again.iterations == user->credential.iterations
                  && again.salt_len == user->credential.salt_len
                  && memcmp(again.stored_key, user->credential.stored_key, 32) == 0);
        }
    }

    kf_users_free(&users);
    plugin_close(&plugin);
    return true;
}

static const kf_catalog_t *
no_catalog(kf_service_t *service)
{
    static const kf_catalog_t empty;

    (void) service;
    return &empty;
}

static void
note_verdict(void *verdicts, const kafka_answer_t *answer)
{
    *(uint32_t *) verdicts =
        *(uint32_t *) verdicts << 1 | (answer->verdict == KAFKA_ALLOW);
}

/* A bit for each of some questions. */
static bool
ask_rules(kf_str_t text, uint32_t *verdicts)
{
    kf_plugin_t  plugin;
    kf_session_t session = {.service = &(kf_service_t){.catalog = no_catalog},
                            .peer = "10.1.2.3"};

    if (!plugin_open(&plugin, kf_plugin_built_in(TEXT("acl")), text)) {
        return false;
    }

    for (unsigned i = 0; i < 32; i++) {
        kf_exchange_t *exchange = kf_exchange_open(&plugin, note_verdict, verdicts);

        kf_exchange_authorize(exchange, &(kf_request_t){.session = &session},
                              &(kafka_access_t){.size = sizeof(kafka_access_t),
                                                .principal = kf_text(TEXT("User:alice")),
                                                .operation = KAFKA_READ + i % 8,
                                                .resource = KAFKA_TOPIC + i / 8,
                                                .name = kf_text(TEXT("orders.eu")),
                                                .any = i == 1});
        kf_exchange_close(exchange);
    }

    plugin_close(&plugin);
    return true;
}

/* The order of the lines does not matter, and a deny beats them all. */
static bool
read_rules(kf_str_t text)
{
    uint32_t    verdicts = 0, swapped = 0, denied = 0;
    const char *newline = memrchr(text.data, '\n', text.len);
    kf_str_t    last = text;
    kf_str_t    rest = fuzz_take_bytes(&last, newline ? newline + 1 - text.data : 0);

    if (!ask_rules(text, &verdicts)) {
        return false;
    }

    /* A byte-order mark must stay in front. */
    CHECK(!ask_rules(KF_JOIN(&fuzz_arena, last, TEXT("\n"), rest), &swapped)
          || swapped == verdicts);
    CHECK(ask_rules(KF_JOIN(&fuzz_arena, text, TEXT("\ndeny User:* all topic=*")),
                    &denied));
    CHECK(denied == (verdicts & 0xffffff));
    return true;
}

static void
check_message(const char *message)
{
    for (; *message != '\0'; message++) {
        CHECK(*message >= ' ' && *message <= '~');
    }
}

/* Whatever a file sets, a topic could be given as its own. */
static bool
read_properties(kf_str_t text)
{
    static kf_broker_config_t config;
    kf_config_file_t          file;
    kf_config_entry_t         entry;
    char                      message[KF_CONFIG_MESSAGE_SIZE];

    kf_broker_config_init(&config);

    if (!kf_config_file_load(&config, (char *) text.data, text.len, &file)) {
        CHECK(file.line > 0 && file.message[0] != '\0');
        check_message(file.message);
        return false;
    }

    kf_broker_config_identify(&config, 1, TEXT("1"), TEXT("data"), 0, KF_NULL_STR);

    if (kf_broker_config_check(&config, message) == KF_CONFIG_REFUSED) {
        check_message(message);
        return false;
    }

    for (size_t i = 0; kf_topic_config_describe(&config, NULL, 0, i, &entry); i++) {
        CHECK(i < KF_TOPIC_CONFIG_KEYS && entry.name.len > 0);
    }

    return true;
}

/* The subject comes first, on a line of its own. */
static bool
read_mapping(kf_str_t text)
{
    const char   *newline = memchr(text.data, '\n', text.len);
    kf_str_t      subject = fuzz_take_bytes(&text, newline ? newline - text.data : 0);
    char          message[512] = "";
    kf_mapping_t *mapping = kf_mapping_parse(text, message, sizeof(message));

    if (mapping == NULL) {
        CHECK(message[0] != '\0');
        return false;
    }

    kf_str_t name = kf_mapping_apply(mapping, &fuzz_arena, subject);

    CHECK(name.len <= KF_MAX_MAPPED_LEN);
    kf_mapping_free(mapping);
    return name.data != NULL;
}

static bool
read_certificate(kf_str_t der)
{
    kf_str_t subject = kf_certificate_subject(&fuzz_arena, der);

    CHECK(!fuzz_contains(subject, (kf_str_t){"", 1}));
    return subject.data != NULL;
}

static bool
read_keys(kf_str_t text)
{
    char        error[JWT_ERROR_LEN] = "";
    jwt_keys_t *keys = jwt_keys_parse(
        kf_text(text), jwt_asymmetric_algorithms() | jwt_algorithm("HS256", 5),
        &(jwt_log_t){setup.host, setup.context}, error);

    CHECK(keys != NULL ? keys->count <= JWT_MAX_KEYS : error[0] != '\0');
    jwt_keys_drop(keys);
    return error[0] == '\0';
}

/* The proxy finds the node again from its address. */
static bool
read_pattern(kf_str_t text)
{
    kf_pattern_t       pattern;
    kf_pattern_array_t patterns = {.items = &pattern, .count = 1};
    kf_address_t       address;

    if (kf_pattern_parse(text, KF_ANY_NODE, &pattern) != NULL) {
        return false;
    }

    CHECK(!kf_patterns_address(patterns, 12, &address) || kf_pattern_is_fixed(&pattern)
          || kf_patterns_node(patterns, &address) == 12);
    return true;
}

static bool
read_regex(kf_str_t text)
{
    kf_matcher_t regex;

    if (kf_regex_open(&regex, text) != NULL) {
        return false;
    }

    kf_match_t match = kf_regex_match(&regex, TEXT("orders.aaaaaaaaaaaaaaaaaaaaaaaa-1"));

    kf_regex_close(&regex);
    return match == KF_MATCH_YES;
}

static bool (*const readers[])(kf_str_t text) = {
    read_users,       read_rules, read_properties, read_mapping,
    read_certificate, read_keys,  read_pattern,    read_regex};

void
fuzz_set_up(void)
{
    static kf_plugin_t lender;

    CHECK(plugin_open(&lender, kf_plugin_built_in(TEXT("password")), TEXT("")));
    setup = lender.setup;
}

void
fuzz_one(kf_str_t input)
{
    size_t kind = fuzz_take(&input, 1) % KF_COUNT(readers);

    readers[kind](kf_arena_copy(&fuzz_arena, input));
}

static void
seed(bool (*reader)(kf_str_t text), kf_str_t text)
{
    size_t kind = 0;

    while (readers[kind] != reader) {
        kind++;
    }

    CHECK(reader(kf_arena_copy(&fuzz_arena, text)));
    fuzz_seed(KF_JOIN(&fuzz_arena, fuzz_number(kind, 1), text));
}

static void
seed_certificate(void)
{
    static const char *const parts[][2] = {
        {"C", "DE"}, {"O", "A, \"Co\""}, {"emailAddress", "a@b"}, {"CN", "#\xc3\xa9 "}};
    static const uint8_t secret[32];

    X509      *certificate = X509_new();
    EVP_PKEY  *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, secret, 32);
    uint8_t   *der = NULL;
    X509_NAME *name = X509_get_subject_name(certificate);

    for (size_t i = 0; i < KF_COUNT(parts); i++) {
        CHECK(X509_NAME_add_entry_by_txt(name, parts[i][0], MBSTRING_UTF8,
                                         (const uint8_t *) parts[i][1], -1, -1,
                                         -(i == 3)));
    }

    CHECK(ASN1_TIME_set(X509_getm_notBefore(certificate), 0)
          && ASN1_TIME_set(X509_getm_notAfter(certificate), 0)
          && X509_set_pubkey(certificate, key) && X509_sign(certificate, key, NULL));

    int len = i2d_X509(certificate, &der);

    seed(read_certificate, (kf_str_t){(char *) der, len});
    OPENSSL_free(der);
    EVP_PKEY_free(key);
    X509_free(certificate);
}

static void
seed_settings(void)
{
    static const char *const lines[] = {
#define STORED(field, name, type, text, ...) name "=",
#include "metadata/config_broker.def"
    };

    for (size_t i = 0; i < KF_COUNT(lines); i++) {
        fuzz_seed(KF_JOIN(&fuzz_arena, fuzz_number(2, 1), kf_str(lines[i]), TEXT("1\n")));
    }
}

void
fuzz_make_seeds(void)
{
    seed(read_users, KF_JOIN(&fuzz_arena, TEXT("\xef\xbb\xbf# users\r\n"),
                             users_line("alice", KAFKA_SCRAM_SHA_256, "a"),
                             users_line("alice", KAFKA_SCRAM_SHA_512, "a")));
    seed(read_users, TEXT("a:!\nb:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\nc:saAAAAAAAAAAA\n"
                          "d:$apr1$salt$AAAAAAAAAAAAAAAAAAAAA.\n"));
    seed(read_users,
         TEXT("e:$2y$05$AAAAAAAAAAAAAAAAAAAAA.AAAAAAAAAAAAAAAAAAAAAAAAAAAAAA.\n"
              "f:$5$rounds=1000$s$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA.\n"));
    seed(read_rules,
         TEXT("allow User:alice read,DescribeConfigs topic=orders.* # note\n"
              "deny User:* all group=\"a \\\"b\\*\" host=10.0.0.0/8\n"
              "allow \"User:CN=a,O=b\" alter cluster host=::ffff:10.1.2.0/120\n"
              "allow User:* write transactional_id=*"));
    seed(read_properties,
         TEXT("# a\nnode.id : 1\nlog.cleanup.policy=compact,\\\n  delete\n\\u0061=\\t\n"
              "log.cleaner.min.cleanable.ratio=0.5\ncompression.type=lz4\n"));
    seed(read_properties,
         TEXT("listeners=OUT://:1,C://:2\ncontroller.listener.names=C\n"
              "listener.security.protocol.map=OUT:SASL_SSL,C:SSL\n"
              "listener.name.out.ssl.client.auth=required\nauthorizer.class.name=a.B\n"
              "connections.max.reauth.ms=9\nsasl.enabled.mechanisms=PLAIN\n"));
    seed(read_mapping,
         TEXT("CN=a,O=b\nRULE:CN=(\\w+)/$1/U,RULE:^CN=(.*?),O=([a-z]{1,3})$/"
              "$1\\@$2/L , DEFAULT"));
    seed(read_keys,
         TEXT("{\"keys\":[{\"kty\":\"oct\",\"kid\":\"k\",\"alg\":\"HS256\",\"use\":"
              "\"sig\",\"k\":\"MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY\"},"
              "{\"kty\":\"RSA\",\"n\":\"AQAB\",\"e\":\"AQAB\",\"key_ops\":[\"verify\"]},"
              "{\"kty\":\"EC\",\"crv\":\"P-256\",\"x\":\"AA\",\"y\":\"AA\"}]}"));
    seed(read_pattern, TEXT("b$kafka_node_id.example:9092"));
    seed(read_pattern, TEXT("[::1]:9092+$kafka_node_id"));
    seed(read_regex, TEXT("(?i)orders\\.(a+|[[:alpha:]]{2,3})*-\\d"));
    seed_certificate();
    seed_settings();
}
