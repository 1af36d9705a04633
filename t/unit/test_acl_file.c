/* The acl plugin's file and options. */

#include <stdio.h>

#include "support/fake_host.h"

extern const kafka_plugin_t kafka_plugin_acl;

static bool
load(const char *text)
{
    return fake_configure(&kafka_plugin_acl, fake_text(text), NULL, NULL);
}

static bool
may(const char *principal, kafka_operation_t operation, kafka_resource_t resource,
    const char *name)
{
    return fake_authorize(&(kafka_access_t){.size = sizeof(kafka_access_t),
                                            .principal = fake_text(principal),
                                            .operation = operation,
                                            .resource = resource,
                                            .name = fake_text(name)});
}

static bool
reads_group(const char *principal, const char *name)
{
    return may(principal, KAFKA_READ, KAFKA_GROUP, name);
}

static void
test_keywords_have_many_spellings(void **unused)
{
    (void) unused;
    assert_true(load("ALLOW User:a DescribeConfigs,idempotent-write Cluster\n"
                     "Allow User:a TWO_PHASE_COMMIT transactional-id=t HOST=127.0.0.1\n"
                     "allow User:a write TransactionalId=u host=*\n"
                     "allow User:a create_tokens user=User:b\n"
                     "allow User:a describe delegation_token=*\n"));
    assert_string_equal(fake.log, "");

    assert_true(may("User:a", KAFKA_DESCRIBE_CONFIGS, KAFKA_CLUSTER, "kafka-cluster"));
    assert_true(may("User:a", KAFKA_IDEMPOTENT_WRITE, KAFKA_CLUSTER, "kafka-cluster"));
    assert_false(may("User:a", KAFKA_DESCRIBE, KAFKA_CLUSTER, "kafka-cluster"));
    assert_true(may("User:a", KAFKA_TWO_PHASE_COMMIT, KAFKA_TRANSACTIONAL_ID, "t"));
    assert_true(may("User:a", KAFKA_WRITE, KAFKA_TRANSACTIONAL_ID, "u"));
    assert_false(may("User:a", KAFKA_WRITE, KAFKA_TRANSACTIONAL_ID, "U"));
    assert_true(may("User:a", KAFKA_CREATE_TOKENS, KAFKA_USER, "User:b"));
    assert_true(may("User:a", KAFKA_DESCRIBE, KAFKA_DELEGATION_TOKEN, "x"));
}

static void
test_quotes_and_escapes(void **unused)
{
    (void) unused;
    assert_true(load("allow \"User:CN=A B,O=C\\\\, D\" read group=\"x y\" # \"it's\n"
                     "allow User:\"a b\" read group=\"p q*\"\n"
                     "allow User:CN=e,O=f read \"group=r s\"*\n"
                     "allow \"User:CN=\\*.g\" read group=\"\\\"#;\\*\"\n"
                     "allow User:jos\xc3\xa9 read group=caf\xc3\xa9\n"));

    assert_true(reads_group("User:CN=A B,O=C\\, D", "x y"));
    assert_true(reads_group("User:a b", "p q2"));
    assert_true(reads_group("User:CN=e,O=f", "r s2"));
    assert_true(reads_group("User:CN=*.g", "\"#;*"));
    assert_false(reads_group("User:CN=*.g", "\"#;*2"));
    assert_true(reads_group("User:jos\xc3\xa9", "caf\xc3\xa9"));
}

static void
test_mistakes_are_refused_by_line(void **unused)
{
    static const char *const mistakes[][2] = {
        {"permit User:a read topic=t", "allow or deny"},
        {"a:hunter2", "allow or deny"},
        {"deny User:a read", "incomplete"},
        {"deny a read topic=t", "no type"},
        {"deny * read topic=t", "no type"},
        {"deny user:a read topic=t", "letter case"},
        {"deny User: read topic=t", "missing"},
        {"deny \"User: a\" read topic=t", "space"},
        {"deny User:a* read topic=t", "User:*"},
        {"deny Group:* read topic=t", "User:*"},
        {"deny User:\"\\*\" read topic=t", "User:*"},
        {"deny User:a,User:b read topic=t", "several"},
        {"deny User:a,b read topic=t", "one principal"},
        {"deny User:a hunter2 topic=t", "unknown operation"},
        {"deny User:a read, write topic=t", "no spaces"},
        {"deny User:a write group=g", "no effect"},
        {"deny User:a read cluster", "no effect"},
        {"deny User:a read topics=t", "not a resource"},
        {"deny User:a read topic", "no name"},
        {"deny User:a read topic = t", "no name"},
        {"deny User:a read group=\"\"", "no name"},
        {"deny User:a alter cluster=main", "takes no name"},
        {"deny User:a read topic=a*b", "only at the end"},
        {"deny User:a read topic=**", "only at the end"},
        {"deny User:a read topic=\"\\*\"", "every name"},
        {"deny User:a read topic=a,b", "one resource"},
        {"deny User:a read topic=a?", "no topic"},
        {"deny User:a read topic=a group=b", "only host="},
        {"deny User:a read topic=t;", "\";\""},
        {"deny User:a read group=g#old", "inside a word"},
        {"deny User:a read group='g'", "single quotes"},
        {"deny User:a read group=a\\ b", "only inside"},
        {"deny User:a read group=\"a\\n\"", "backslash"},
        {"deny User:a read group=\"a\\", "backslash"},
        {"deny User:a read group=\"a", "not closed"},
        {"deny User:a read group=\xe2\x80\x9cg\xe2\x80\x9d", "typographic"},
        {"deny User:a read group=g\xc2\xa0", "invisible"},
        {"deny User:jos\xe9 read group=g", "not UTF-8"},
        {"# old\rdeny User:a read topic=t", "CR alone"},
        {"deny User:a read topic=t host=localhost", "no host name"},
        {"deny User:a read topic=t host=", "no host name"},
        {"deny User:a read topic=t host=10.0.0.*", "no host name"},
        {"deny User:a read topic=t host=010.0.0.1", "no host name"},
        {"deny User:a read topic=t host=10.0.0.0/33", "no host name"},
        {"deny User:a read topic=t host=10.0.0.0/", "no host name"},
        {"allow User:a read topic=t host=10.1.2.3/8", "bits set"},
        {"deny User:a read topic=t host=::1 host=::2", "nothing may follow"},
    };

    (void) unused;

    for (size_t i = 0; i < COUNT(mistakes); i++) {
        char text[256];

        (void) snprintf(text, sizeof(text), "# rules\r\n\n%s\n", mistakes[i][0]);

        if (load(text) || !strstr(fake.log, ":3: ") || !strstr(fake.log, mistakes[i][1])
            || strstr(fake.log, "hunter2")) {
            fail_msg("%s gave: %s", mistakes[i][0], fake.log);
        }
    }

    assert_false(
        fake_configure(&kafka_plugin_acl, FAKE_BYTES("\xff\xfe#\0"), NULL, NULL));
    assert_non_null(strstr(fake.log, "UTF-16"));
}

static void
test_an_idle_allow_is_a_warning(void **unused)
{
    (void) unused;
    assert_true(load("allow User:a read,write group=g"));
    assert_non_null(strstr(fake.log, ":1: an operation has no effect on a group"));
    assert_true(reads_group("User:a", "g"));
}

static void
test_hosts_are_compared_as_addresses(void **unused)
{
    static const struct {
        const char *host;
        const char *address;
        bool        matches;
    } cases[] = {
        {"10.0.0.0/8", "10.255.255.255", true},
        {"10.0.0.0/8", "11.0.0.0", false},
        {"10.0.0.0/8", "::ffff:10.1.2.3", true},
        {"10.0.0.128/25", "10.0.0.127", false},
        {"10.0.0.128/25", "10.0.0.128", true},
        {"::ffff:10.0.0.0/104", "10.1.2.3", true},
        {"::FFFF:a00:1", "10.0.0.1", true},
        {"10.0.0.1", "10.0.0.10", false},
        {"0:0:0:0:0:0:0:1", "::1", true},
        {"2001:DB8::/33", "2001:db8:7fff::1", true},
        {"2001:DB8::/33", "2001:db8:8000::1", false},
        {"0.0.0.0/0", "192.0.2.1", true},
        {"0.0.0.0/0", "::1", false},
        {"::/0", "192.0.2.1", false},
        {"0.0.0.0/0", "unix:", false},
        {"*", "unix:", true},
    };

    (void) unused;

    for (size_t i = 0; i < COUNT(cases); i++) {
        char text[128];

        (void) snprintf(text, sizeof(text), "allow User:a read group=g host=%s",
                        cases[i].host);
        assert_true(load(text));
        fake.address = cases[i].address;

        if (reads_group("User:a", "g") != cases[i].matches) {
            fail_msg("%s from %s", cases[i].host, cases[i].address);
        }
    }
}

static bool
load_with(const char *key, const char *value)
{
    return fake_configure(&kafka_plugin_acl, fake_text("deny User:* all group=*"), key,
                          value);
}

static void
test_super_users_pass_every_deny(void **unused)
{
    (void) unused;
    assert_true(load_with("super_users", "User:a ; User:CN=b,O=c;"));
    assert_true(reads_group("User:a", "g"));
    assert_true(reads_group("User:CN=b,O=c", "g"));
    assert_false(reads_group("User:ab", "g"));
    assert_false(reads_group("User:", "g"));
}

static void
test_wrong_options_are_refused(void **unused)
{
    (void) unused;
    assert_false(load_with("super_users", ""));
    assert_false(load_with("super_users", "admin"));
    assert_false(load_with("super_users", "User:*"));
    assert_false(load_with("super_users", "User:a,User:b"));
    assert_false(load_with("allow_everyone_if_no_acl_found", "maybe"));
    assert_false(load_with("file", "other"));
    assert_false(load_with("superusers", "User:a"));
}

#define TEST(name) cmocka_unit_test_teardown(name, fake_reset)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_keywords_have_many_spellings),
        TEST(test_quotes_and_escapes),
        TEST(test_mistakes_are_refused_by_line),
        TEST(test_an_idle_allow_is_a_warning),
        TEST(test_hosts_are_compared_as_addresses),
        TEST(test_super_users_pass_every_deny),
        TEST(test_wrong_options_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
