/* Kafka's settings.  Run it from the top of the tree, where it finds docs/settings.md. */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>

#include "metadata/config_private.h"

static const kf_config_row_t topic_rows[] = {
#define STORED(field, ...) KF_CONFIG_ROW(0, __VA_ARGS__)
#define UNSTORED(...)      KF_CONFIG_ROW(KF_CONFIG_NO_FIELD, __VA_ARGS__)
#include "metadata/config_topic.def"
};

static const kf_config_row_t broker_rows[] = {
#define STORED(field, ...) KF_CONFIG_ROW(0, __VA_ARGS__)
#define UNSTORED(...)      KF_CONFIG_ROW(KF_CONFIG_NO_FIELD, __VA_ARGS__)
#include "metadata/config_broker.def"
};

#define END_OF(table) ((table) + KF_COUNT(table))

static kf_broker_config_t broker;
static kf_setting_t       overrides[8];
static size_t             override_count;
static char               message[KF_CONFIG_MESSAGE_SIZE];

static int
reset(void **unused)
{
    (void) unused;
    kf_broker_config_init(&broker);
    override_count = 0;

    return 0;
}

static kf_config_result_t
set(const char *key, const char *value)
{
    return kf_broker_config_set(&broker, kf_str(key), kf_str(value), message);
}

/* Adds an override, and checks all of them. */
static kf_config_result_t
add(const char *name, const char *value)
{
    overrides[override_count++] = (kf_setting_t){kf_str(name), kf_str(value)};

    return kf_topic_config_check(&broker, overrides, override_count, message);
}

static kf_topic_config_t
resolved(void)
{
    kf_topic_config_t config;

    kf_topic_config_resolve(&broker, overrides, override_count, &config);

    return config;
}

static void
assert_contains(const char *text, const char *words)
{
    if (strstr(text, words) == NULL) {
        fail_msg("\"%s\" is not in \"%.200s\"", words, text);
    }
}

static void
assert_described(const char *name, const char *value, kf_config_source_t source)
{
    kf_config_entry_t entry;
    size_t            index = 0;

    do {
        assert_true(kf_topic_config_describe(&broker, overrides, override_count, index++,
                                             &entry));
    } while (!kf_str_is(entry.name, name));

    if (!kf_str_is(entry.value, value) || entry.source != source) {
        fail_msg("%s is \"%.*s\" from %d", name, KF_STR_ARGS(entry.value), entry.source);
    }
}

static size_t
count_described(void)
{
    kf_config_entry_t entry;
    kf_str_t          previous = kf_str("");
    size_t            count = 0;

    while (kf_topic_config_describe(&broker, overrides, override_count, count, &entry)) {
        assert_true(kf_str_compare(previous, entry.name) < 0);
        previous = entry.name;
        count++;
    }

    return count;
}

static void
test_defaults_are_kafkas(void **unused __attribute__((unused)))
{
    kf_topic_config_t topic = resolved();

    assert_true(broker.auto_create_topics_enable);
    assert_int_equal(broker.num_partitions, 1);
    assert_int_equal(broker.fetch_max_bytes, 55 << 20);
    assert_int_equal(broker.producer_id_expiration_ms, 86400000);
    assert_int_equal(topic.compression_type, KF_COMPRESSION_PRODUCER);
    assert_int_equal(topic.cleanup_policy, KF_CLEANUP_DELETE);
    assert_int_equal(topic.max_message_bytes, 1048588);
    assert_int_equal(topic.segment_bytes, 1 << 30);
    assert_int_equal(topic.flush_ms, INT64_MAX);
    assert_int_equal(kf_broker_config_check(&broker, message), KF_CONFIG_ACCEPTED);
}

static void
test_every_default_is_accepted_and_changes_no_topic(void **unused __attribute__((unused)))
{
    for (const kf_config_row_t *row = broker_rows; row < END_OF(broker_rows); row++) {
        if (row->fallback != NULL && set(row->name, row->fallback) == KF_CONFIG_REFUSED) {
            fail_msg("%s", message);
        }
    }

    for (const kf_config_row_t *row = topic_rows; row < END_OF(topic_rows); row++) {
        assert_non_null(kf_topic_config_row(kf_str(row->name)));

        if (row->fallback != NULL) {
            const kf_config_row_t *real = kf_topic_config_row(kf_str(row->name));

            assert_described(row->name, row->fallback,
                             strcmp(row->name, "min.insync.replicas") == 0 ? 3
                             : kf_broker_config_synonym(real)              ? 4
                                                                           : 5);
        }
    }
}

static void
test_synonyms_rank_the_same_in_any_order(void **unused __attribute__((unused)))
{
    set("log.retention.hours", "2");
    assert_int_equal(resolved().retention_ms, 7200000);
    set("log.retention.ms", "5");
    set("log.retention.minutes", "3");
    assert_int_equal(resolved().retention_ms, 5);

    set("log.roll.hours", "2147483647");
    assert_int_equal(resolved().segment_ms, INT64_C(2147483647) * 3600000);

    set("log.flush.interval.ms", "10");
    set("log.flush.scheduler.interval.ms", "20");
    assert_int_equal(resolved().flush_ms, 10);

    add("flush.ms", "30");
    assert_int_equal(resolved().flush_ms, 30);
}

static void
test_negative_broker_retention_is_for_ever(void **unused __attribute__((unused)))
{
    set("log.retention.hours", "-1");
    assert_described("retention.ms", "-1", 4);
}

static void
test_broker_refusals_name_the_remedy_and_change_nothing(void **unused
                                                        __attribute__((unused)))
{
    static const char *const cases[][3] = {
        {"num.partition", "3", "check its spelling"},
        {"", "3", "check its spelling"},
        {"num.partitions", "0", "from 1 to 2147483647"},
        {"num.partitions", NULL, "give a value"},
        {"delete.topic.enable", "true", "set twice"},
        {"retention.ms", "1", "use \"log.retention.ms\""},
        {"remote.storage.enable", "true", "when creating a topic"},
        {"log.dirs", "/data", "path directive"},
        {"node.id", "1", "node_id directive"},
        {"listeners", "PLAINTEXT://:9092", "listen directive"},
        {"ssl.key.password", "secret", "ssl_ directives"},
        {"remote.log.storage.system.enable", "TRUE", "set it to false"},
        {"offsets.topic.replication.factor", "32768", "from 1 to 32767"},
    };
    kf_broker_config_t before;

    assert_int_equal(set("delete.topic.enable", "false"), KF_CONFIG_ACCEPTED);
    memcpy(&before, &broker, sizeof(broker));

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        assert_int_equal(set(cases[i][0], cases[i][1]), KF_CONFIG_REFUSED);
        assert_contains(message, cases[i][2]);
        assert_null(strstr(message, "secret"));
        assert_memory_equal(&before, &broker, sizeof(broker));
    }
}

static void
test_setting_without_effect_says_why_and_is_stored(void **unused __attribute__((unused)))
{
    assert_int_equal(set("log.segment.delete.delay.ms", "1000"), KF_CONFIG_NO_EFFECT);
    assert_contains(message, "deleted at once");
    assert_int_equal(resolved().file_delete_delay_ms, 1000);

    assert_int_equal(add("preallocate", "true"), KF_CONFIG_NO_EFFECT);
    assert_int_equal(add("retention.ms", "1"), KF_CONFIG_NO_EFFECT);
    assert_int_equal(add("flush.ms", "1"), KF_CONFIG_NO_EFFECT);
    assert_contains(message, "\"preallocate\" has no effect");
}

static void
test_contradictions_are_refused(void **unused __attribute__((unused)))
{
    set("log.cleaner.max.compaction.lag.ms", "10");
    assert_int_equal(add("min.compaction.lag.ms", "11"), KF_CONFIG_REFUSED);
    assert_int_equal(add("max.compaction.lag.ms", "11"), KF_CONFIG_ACCEPTED);

    set("log.cleaner.min.compaction.lag.ms", "11");
    assert_int_equal(kf_broker_config_check(&broker, message), KF_CONFIG_REFUSED);
    assert_int_equal(kf_topic_config_check(&broker, NULL, 0, message),
                     KF_CONFIG_ACCEPTED);

    reset(NULL);
    set("log.retention.minutes", "0");
    assert_int_equal(kf_broker_config_check(&broker, message), KF_CONFIG_REFUSED);
    assert_contains(message, "log.retention.minutes");
}

static void
test_values_parse_as_in_kafka(void **unused __attribute__((unused)))
{
    static const struct {
        const char *name, *good[6], *bad[8];
    } cases[] = {
        {"max.message.bytes",
         {"0", "+5", " 007\t", "2147483647"},
         {"", "-1", "2147483648", "1.0", "1k", "+", "0x10"}},
        {"retention.bytes",
         {"-9223372036854775808", "9223372036854775807"},
         {"-9223372036854775809", "9223372036854775808", "- 1"}},
        {"segment.bytes", {"1048576"}, {"1048575"}},
        {"compression.gzip.level", {"-1", "1", "9"}, {"0", "-2", "10"}},
        {"compression.type", {" zstd ", "uncompressed"}, {"GZIP", "none", ""}},
        {"message.timestamp.type", {"LogAppendTime"}, {"createtime"}},
        {"remote.storage.enable", {"False "}, {"TRUE", "0", ""}},
        {"cleanup.policy",
         {"", "compact , delete", "compact,compact"},
         {"Compact", "delete,", ",", "compact delete"}},
        {"min.cleanable.dirty.ratio",
         {"1", ".5", "0.25f", "1e-4", "0x1p-1"},
         {"1.01", "-0.1", "0x1", "1e", "inf", "NaN", "f"}},
        {"leader.replication.throttled.replicas",
         {"", "*", "*,", "0:1, 2:3", "0:1,,0:1"},
         {"*,*", "*,0:1", "0:", ":1", "0 :1", "1"}},
    };

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        for (const char *const *value = cases[i].good; *value != NULL; value++) {
            override_count = 0;
            assert_int_not_equal(add(cases[i].name, *value), KF_CONFIG_REFUSED);
        }

        for (const char *const *value = cases[i].bad; *value != NULL; value++) {
            override_count = 0;
            assert_int_equal(add(cases[i].name, *value), KF_CONFIG_REFUSED);
            assert_contains(message, cases[i].name);
        }
    }
}

static void
test_last_of_a_repeated_name_counts_but_never_hides_a_null(void **unused
                                                           __attribute__((unused)))
{
    assert_int_equal(add("flush.ms", "soon"), KF_CONFIG_REFUSED);
    assert_int_equal(add("flush.ms", "4"), KF_CONFIG_ACCEPTED);
    assert_string_equal(message, "");
    assert_int_equal(resolved().flush_ms, 4);

    assert_int_equal(add("segment.ms", NULL), KF_CONFIG_REFUSED);
    assert_int_equal(add("segment.ms", "4"), KF_CONFIG_REFUSED);
    assert_contains(message, "null");
}

static void
test_overrides_resolve_to_typed_values(void **unused __attribute__((unused)))
{
    add("compression.type", "lz4");
    add("cleanup.policy", "delete, compact");
    add("message.timestamp.type", "LogAppendTime");
    add("internal.segment.bytes", "100");
    add("segment.bytes", "2000000");
    add("remote.storage.enable", "true");
    assert_int_equal(add("Flush.ms", "1"), KF_CONFIG_REFUSED);

    kf_topic_config_t topic = resolved();

    assert_int_equal(topic.compression_type, KF_CODEC_LZ4);
    assert_int_equal(topic.cleanup_policy, KF_CLEANUP_DELETE | KF_CLEANUP_COMPACT);
    assert_int_equal(topic.message_timestamp_type, KF_TIMESTAMP_LOG_APPEND_TIME);
    assert_int_equal(topic.segment_bytes, 100);
    assert_false(topic.remote_storage_enable);
    assert_described("segment.bytes", "2000000", 1);
}

static void
test_replication_factors_follow_the_peers_unless_set(void **unused
                                                     __attribute__((unused)))
{
    const kf_config_row_t *row =
        kf_broker_config_row(kf_str("default.replication.factor"));

    set("offsets.topic.replication.factor", "1");

    for (int32_t peers = 0; peers < 6; peers++) {
        kf_broker_config_identify(&broker, 1, kf_str("1"), kf_str("/"), peers,
                                  KF_NULL_STR);
        assert_int_equal(broker.default_replication_factor, "112333"[peers] - '0');
        assert_int_equal(
            *kf_broker_config_text(&broker, row, KF_CONFIG_SOURCE_DEFAULT).data,
            "112333"[peers]);
        assert_int_equal(broker.offsets_topic_replication_factor, 1);
    }
}

static void
test_throttles_name_replicas_and_take_a_layer(void **unused __attribute__((unused)))
{
    kf_setting_t rate = {kf_str("leader.replication.throttled.rate"), kf_str("7")};

    add("leader.replication.throttled.replicas", " 0:1,, 12:03 ,99999999999999999999:1");
    add("follower.replication.throttled.replicas", " * ");

    kf_str_t list = resolved().leader_replication_throttled_replicas;

    assert_true(kf_config_throttles(list, 0, 1) && kf_config_throttles(list, 12, 3));
    assert_false(kf_config_throttles(list, 1, 0) || kf_config_throttles(list, 12, 1));
    assert_true(
        kf_config_throttles(resolved().follower_replication_throttled_replicas, 5, 5));
    assert_false(kf_config_throttles(
        broker.topic_defaults.leader_replication_throttled_replicas, 0, 0));

    kf_broker_config_overlay(&broker, (kf_settings_t){0}, (kf_settings_t){&rate, 1});
    assert_int_equal(broker.leader_replication_throttled_rate, 7);
    assert_int_equal(broker.follower_replication_throttled_rate, INT64_MAX);
}

static void
test_three_replicas_need_two_in_sync_unless_set(void **unused __attribute__((unused)))
{
    kf_topic_config_t topic = resolved();

    assert_int_equal(kf_topic_min_insync_replicas(&topic, 2), 1);
    assert_int_equal(kf_topic_min_insync_replicas(&topic, 3), 2);

    add("min.insync.replicas", "1");
    topic = resolved();
    assert_int_equal(kf_topic_min_insync_replicas(&topic, 3), 1);

    reset(NULL);
    set("min.insync.replicas", "1");
    topic = resolved();
    assert_int_equal(kf_topic_min_insync_replicas(&topic, 3), 1);
}

static void
test_description_has_value_and_source(void **unused __attribute__((unused)))
{
    set("log.cleanup.policy", "delete, compact");
    set("log.cleaner.min.cleanable.ratio", "0.0001");
    set("log.roll.hours", "1");
    add("max.message.bytes", "1048588");
    add("preallocate", " TRUE");

    assert_described("cleanup.policy", "delete,compact", 4);
    assert_described("min.cleanable.dirty.ratio", "1.0E-4", 4);
    assert_described("segment.ms", "3600000", 4);
    assert_described("max.message.bytes", "1048588", 1);
    assert_described("preallocate", " TRUE", 1);
    assert_described("compression.type", "producer", 5);
}

static void
test_internal_setting_is_listed_only_where_it_is_set(void **unused
                                                     __attribute__((unused)))
{
    assert_int_equal(count_described(), 37);
    add("internal.segment.bytes", "100");
    assert_int_equal(count_described(), 38);
}

static void
test_overlong_value_is_refused(void **unused __attribute__((unused)))
{
    static char zeros[KF_CONFIG_MAX_VALUE_SIZE + 2];

    memset(zeros, '0', KF_CONFIG_MAX_VALUE_SIZE + 1);
    assert_int_equal(add("flush.ms", zeros), KF_CONFIG_REFUSED);
    assert_contains(message, "the limit is 32767");
    assert_int_equal(add("flush.ms", zeros + 1), KF_CONFIG_ACCEPTED);
}

static void
test_random_values_give_clean_messages_and_consistent_answers(void **unused
                                                              __attribute__((unused)))
{
    static const char alphabet[] = "0011259-+.,:* eExpf\0\n\xff";
    unsigned          seed = 1, accepted = 0;

    for (int round = 0; round < 20000; round++) {
        const char *name = topic_rows[rand_r(&seed) % KF_TOPIC_CONFIG_KEYS].name;
        size_t      len = 1 + (size_t) rand_r(&seed) % 6;
        char       *value = malloc(len); /* no terminator, so an overrun shows */

        assert_non_null(value);

        for (size_t i = 0; i < len; i++) {
            value[i] = alphabet[rand_r(&seed) % (sizeof(alphabet) - 1)];
        }

        overrides[0] = (kf_setting_t){kf_str(name), {value, len}};

        bool ok =
            kf_topic_config_check(&broker, overrides, 1, message) != KF_CONFIG_REFUSED;
        bool              listed = false;
        kf_config_entry_t entry;

        for (const char *c = message; *c != '\0'; c++) {
            assert_in_range(*c, ' ', '~');
        }

        for (size_t i = 0; kf_topic_config_describe(&broker, overrides, 1, i, &entry);
             i++) {
            listed |= entry.source == KF_CONFIG_SOURCE_TOPIC;
        }

        assert_int_equal(listed, ok);
        accepted += ok;
        free(value);
    }

    assert_in_range(accepted, 1000, 19000);
}

/* The manual */

static char manual[32768];

static void
read_manual(void)
{
    FILE *file = fopen("docs/settings.md", "r");

    assert_non_null(file);
    assert_in_range(fread(manual, 1, sizeof(manual), file), 1, sizeof(manual) - 1);
    fclose(file);
}

static const char *
dotted(const char *field)
{
    static char name[80];

    snprintf(name, sizeof(name), "%s", field);

    for (char *c = name; (c = strchr(c, '_')) != NULL;) {
        *c = '.';
    }

    return name;
}

static const struct {
    const char *topic, *broker;
} synonyms[] = {
#define SYNONYM(field, broker_field, factor) {#field, #broker_field},
#include "metadata/config_topic.def"
};

static void
print_facts(FILE *line, const kf_config_row_t *row)
{
    char takes[96];

    kf_config_expectation(row, takes, sizeof(takes));

    const char *range = strstr(takes, "from ");
    const char *fallback = row->fallback == NULL ? "unset" : row->fallback;
    char       *end = strstr(takes, " to " LONG_MAX_TEXT);

    if (end != NULL) {
        memcpy(end, " to max", sizeof(" to max"));
    }

    fprintf(line, "| `%s` | %s | %s |", row->name,
            strcmp(fallback, LONG_MAX_TEXT) == 0 ? "max" : fallback,
            range ? range + strlen("from ") : takes);
}

static void
assert_in_section(const char *heading, const kf_config_row_t *row, bool of_topic)
{
    char        text[512], title[64];
    FILE       *line = fmemopen(text, sizeof(text), "w");
    const char *separator = "";

    print_facts(line, row);

    for (size_t i = 0; of_topic && i < KF_COUNT(synonyms); i++) {
        if (strcmp(dotted(synonyms[i].topic), row->name) == 0) {
            fprintf(line, "%s `%s`", separator, dotted(synonyms[i].broker));
            separator = ",";
        }
    }

    fputs(of_topic ? " |\n" : "\n", line);
    fclose(line);
    snprintf(title, sizeof(title), "\n## %s\n", heading);

    const char *section = strstr(manual, title);
    const char *found = section ? strstr(section, text) : NULL;

    if (found == NULL || found > strstr(section + 1, "\n## ")) {
        fail_msg("docs/settings.md lacks, under \"%s\": %s", heading, text);
    }
}

static bool
is_synonym(const char *name)
{
    for (size_t i = 0; i < KF_COUNT(synonyms); i++) {
        if (strcmp(dotted(synonyms[i].broker), name) == 0) {
            return true;
        }
    }

    return false;
}

static void
test_manual_has_the_tables_facts(void **unused __attribute__((unused)))
{
    size_t expected = KF_COUNT(topic_rows), listed = 0;

    read_manual();

    for (const kf_config_row_t *row = topic_rows; row < END_OF(topic_rows); row++) {
        bool acts = row->effect == KF_EFFECT_HONOURED;

        assert_in_section(acts ? "Topic settings" : "Topic settings without effect", row,
                          true);
    }

    for (const kf_config_row_t *row = broker_rows; row < END_OF(broker_rows); row++) {
        if (row->effect == KF_EFFECT_HONOURED && !is_synonym(row->name)) {
            assert_in_section("Broker settings", row, false);
            expected++;
        }
    }

    const char *end = strstr(manual, "\n## Broker settings without effect\n");

    for (const char *at = manual; (at = strstr(at + 1, "\n| `")) != NULL && at < end;) {
        listed++;
    }

    assert_int_equal(listed, expected);

#define REFUSED(name, effect) assert_contains(manual, "`" name "`");
#include "metadata/config_broker.def"
}

#define CASE(name) cmocka_unit_test_setup(name, reset)

int
main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(test_defaults_are_kafkas),
        CASE(test_every_default_is_accepted_and_changes_no_topic),
        CASE(test_synonyms_rank_the_same_in_any_order),
        CASE(test_negative_broker_retention_is_for_ever),
        CASE(test_broker_refusals_name_the_remedy_and_change_nothing),
        CASE(test_setting_without_effect_says_why_and_is_stored),
        CASE(test_contradictions_are_refused),
        CASE(test_values_parse_as_in_kafka),
        CASE(test_last_of_a_repeated_name_counts_but_never_hides_a_null),
        CASE(test_overrides_resolve_to_typed_values),
        CASE(test_replication_factors_follow_the_peers_unless_set),
        CASE(test_throttles_name_replicas_and_take_a_layer),
        CASE(test_three_replicas_need_two_in_sync_unless_set),
        CASE(test_description_has_value_and_source),
        CASE(test_internal_setting_is_listed_only_where_it_is_set),
        CASE(test_overlong_value_is_refused),
        CASE(test_random_values_give_clean_messages_and_consistent_answers),
        CASE(test_manual_has_the_tables_facts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
