/* Java's properties format, and what a server.properties comes to. */

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/each.h"
#include "metadata/config_file.h"
#include "metadata/properties.h"

#include <cmocka.h>

static kf_broker_config_t config;
static kf_config_file_t   file;
static char               text[8192];

/* As "line:key=value;" for each.  The copy has no terminator, so an overrun shows. */
static const char *
parsed(const char *input, size_t len)
{
    char         *copy = malloc(MAX(len, 1));
    FILE         *out = fmemopen(text, sizeof(text), "w");
    kf_property_t found;

    assert_non_null(copy);
    text[0] = '\0';

    kf_properties_t reader = kf_properties_open(memcpy(copy, input, len), len);

    while (kf_properties_next(&reader, &found)) {
        fprintf(out, "%u:%.*s=%.*s;", found.line, KF_STR_ARGS(found.key),
                KF_STR_ARGS(found.value));
    }

    if (reader.problem != NULL) {
        fprintf(out, "%u!", reader.line);
    }

    fclose(out);
    free(copy);

    return text;
}

static bool
load(const char *input)
{
    snprintf(text, sizeof(text), "%s", input);

    return kf_config_file_load(&config, text, strlen(text), &file);
}

static int
reset(void **unused)
{
    (void) unused;
    kf_broker_config_init(&config);

    return 0;
}

static void
test_lines_are_read_as_java_reads_them(void **unused __attribute__((unused)))
{
    static const char *const cases[][2] = {
        {"a=1\nb:2\nc 3\n  d \t = \f4  \t", "1:a=1;2:b=2;3:c=3;4:d=4;"},
        {"a==1\nb = :2\nc\nd=\n=5", "1:a==1;2:b=:2;3:c=;4:d=;5:=5;"},
        {"\xEF\xBB\xBF"
         "a=1\r\n\r\nb=2\rc=3",
         "1:a=1;3:b=2;4:c=3;"},
        {"# a=1 \\\nb=2 # two\n  ! c=3\n#", "2:b=2 # two;"},
        {"a=1,\\\r\n   2,\\\n\t#3\nb=4", "1:a=1,2,#3;4:b=4;"},
        {"lo\\\n ng\\\n =\\\n 1", "1:long=1;"},
        {"a=1\\\n\nb=2\\", "1:a=1;3:b=2;"},
        {"a=1\\\\\nb=2\\\\\\\n3", "1:a=1\\;2:b=2\\3;"},
        {"a\\ b\\:\\==\\t\\q\\n.", "1:a b:==\t"
                                   "q\n.;"},
        {"\\u0061=\\u00e9\\u20AC\\u00\\\n41", "1:a=\xC3\xA9\xE2\x82\xAC"
                                              "A;"},
        {"a=1\nb=\\u12", "1:a=1;2!"},
    };

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        assert_string_equal(parsed(cases[i][0], strlen(cases[i][0])), cases[i][1]);
    }

    assert_string_equal(parsed("\xFF\xFE"
                               "a\0=\0",
                               6),
                        "1!");
}

static void
test_random_text_reads_the_same_with_either_line_end(void **unused
                                                     __attribute__((unused)))
{
    static const char alphabet[] = "ab1u\\\\\n\n =:#";
    unsigned          seed = 1;

    for (int round = 0; round < 20000; round++) {
        char   unix_text[24], dos_text[48], expected[sizeof(text)];
        size_t len = 1 + (size_t) rand_r(&seed) % sizeof(unix_text), dos_len = 0;

        for (size_t i = 0; i < len; i++) {
            unix_text[i] = alphabet[rand_r(&seed) % (sizeof(alphabet) - 1)];
            dos_text[dos_len] = '\r';
            dos_len += unix_text[i] == '\n';
            dos_text[dos_len++] = unix_text[i];
        }

        snprintf(expected, sizeof(expected), "%s", parsed(unix_text, len));
        assert_string_equal(parsed(dos_text, dos_len), expected);
    }
}

static void
test_last_value_counts_and_other_keys_are_listed(void **unused __attribute__((unused)))
{
    assert_true(
        load("num.partitions=x\nlog.dirs=/a\nssl.key.password=secret\nnum.partitions=3\n"
             "log.cleaner.threads=2\nnum.partition=1\nlog.dirs=/b\nbroker.id=0"));
    assert_int_equal(config.num_partitions, 3);
    assert_int_equal(file.node_id, 0);
    assert_string_equal(file.ignored,
                        "log.cleaner.threads, log.dirs, num.partition, ssl.key.password");
}

static void
test_long_list_of_other_keys_is_cut(void **unused __attribute__((unused)))
{
    char many[sizeof(text)];

    for (int i = 0, len = 0; i < 500; i++) {
        len += snprintf(many + len, sizeof(many) - len, "key.%d=\n", i);
    }

    assert_true(load(many));
    assert_string_equal(strrchr(file.ignored, ','), ", and more");
}

#define AUTHORIZER "authorizer.class.name=a.B\n"

static void
test_security_that_would_be_lost_is_an_error(void **unused __attribute__((unused)))
{
    static const char *const lost[] = {
        "\nlistener.name.out.plain.connections.max.reauth.ms=1000",
        "connections.max.reauth.ms=9\nlistener.name.out.connections.max.reauth.ms=1",
        AUTHORIZER "listener.name.out.ssl.principal.mapping.rules=RULE:a/b/",
        AUTHORIZER "principal.builder.class=a.B",
        AUTHORIZER "listener.name.out.principal.builder.class=a.B"};
    static const char *const kept[] = {
        "connections.max.reauth.ms=9\nlistener.name.out.connections.max.reauth.ms=9",
        "controller.listener.names=C\nlistener.name.c.connections.max.reauth.ms=1",
        "principal.builder.class=a.B",
        AUTHORIZER "principal.builder.class=org.apache.kafka.common.security."
                   "authenticator.DefaultKafkaPrincipalBuilder",
        AUTHORIZER "ssl.principal.mapping.rules= RULE:a/b/ "};

    for (size_t i = 0; i < KF_COUNT(lost); i++) {
        assert_false(load(lost[i]));
        assert_int_equal(file.line, 2);
    }

    for (size_t i = 0; i < KF_COUNT(kept); i++) {
        assert_true(load(kept[i]));
    }

    assert_true(kf_str_is(config.ssl_principal_mapping_rules, "RULE:a/b/"));
}

static void
test_mistakes_name_their_line(void **unused __attribute__((unused)))
{
    static const char *const cases[] = {
        "\nnum.partitions=0", "\nnode.id=one", "node.id=1\nbroker.id=2",
        "\nremote.log.storage.system.enable=true", "\nlisteners=OUTSIDE://:1"};

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        assert_false(load(cases[i]));
        assert_int_equal(file.line, 2);
    }

    assert_true(load("broker.id=-1"));
    assert_int_equal(file.node_id, -1);
}

static void
test_listeners_say_what_the_file_asks_for(void **unused __attribute__((unused)))
{
    static const struct {
        const char *text;
        unsigned    needs[KF_NEED_COUNT];
    } cases[] = {
        {"listeners=PLAINTEXT://"
         ":1\nssl.keystore.location=k\nsasl.enabled.mechanisms=PLAIN",
         {0}},
        {"listener.security.protocol.map=SSL:SSL,A:SASL_SSL\nauthorizer.class.name=",
         {0}},
        {"listeners=PLAINTEXT://:1,C://"
         ":2\ncontroller.listener.names=C\nlistener.security.protocol.map=C:SSL",
         {0}},
        {"listeners=PLAINTEXT://:1, ssl://:2", {1}},
        {"listeners=SASL_SSL://:1\nssl.client.auth=required", {1, 0, 1}},
        {"listeners=SASL_SSL://:1\nlistener.name.sasl_ssl.ssl.client.auth=required",
         {1, 2, 1}},
        {"advertised.listeners=SASL_PLAINTEXT://a:1", {0, 0, 1}},
        {"listener.security.protocol.map=IN:PLAINTEXT, OUT : "
         "SASL_SSL\nlisteners=out://:1",
         {2, 0, 2}},
        {"listeners=SSL://"
         ":1\nlistener.name.ssl.ssl.client.auth=required\nssl.client.auth=none",
         {1, 2}},
        {"listeners=SSL://:1\nssl.client.auth=${env:AUTH}", {1, 2}},
        {"listeners=SSL://:1\nssl.client.auth=requested", {1}},
        {"ssl.keystore.location=k\nsasl.enabled.mechanisms=PLAIN\nauthorizer.class.name="
         "A",
         {1, 0, 2, 3}},
    };

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        assert_true(load(cases[i].text));
        assert_memory_equal(file.needs, cases[i].needs, sizeof(file.needs));
    }
}

#define CASE(name) cmocka_unit_test_setup(name, reset)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(test_lines_are_read_as_java_reads_them),
        CASE(test_random_text_reads_the_same_with_either_line_end),
        CASE(test_last_value_counts_and_other_keys_are_listed),
        CASE(test_long_list_of_other_keys_is_cut),
        CASE(test_security_that_would_be_lost_is_an_error),
        CASE(test_mistakes_name_their_line),
        CASE(test_listeners_say_what_the_file_asks_for),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
