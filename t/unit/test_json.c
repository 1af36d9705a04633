/* The JSON of the audit log: any bytes stay inside their string, and secrets stay out. */

#include <math.h>
#include <stdlib.h>

#include "protocol/apis.h"
#include "session/json.h"
#include "support/log_rig.h"

#define TEXT(literal) ((kf_str_t){literal, sizeof(literal) - 1})
#define BAD           "\\ufffd"

static char written[4096];

static const char *
text_of(kf_str_t text)
{
    FILE *out = fmemopen(written, sizeof(written), "w");

    kf_json_text(out, text);
    assert_int_equal(fclose(out), 0);

    return written;
}

static bool
is_key_of_secret(const kf_schema_t *schema, const kf_field_t *field, const void *value)
{
    return schema == &kf_quota_op_schema && strcmp(field->name, "key") == 0
           && kf_str_is(((const kf_quota_op_t *) value)->key, "secret");
}

/* With ' for ", which the cases below do not hold otherwise. */
static const char *
message_of(const kf_schema_t *schema, const void *value, int16_t version)
{
    FILE *out = fmemopen(written, sizeof(written), "w");

    kf_json_message(out, schema, value, version, 4L << 20, is_key_of_secret);
    assert_int_equal(fclose(out), 0);

    for (char *quote = written; (quote = strchr(quote, '"')) != NULL;) {
        *quote = '\'';
    }

    return written;
}

TEST(test_text_is_escaped)
{
    assert_string_equal(text_of(KF_NULL_STR), "null");
    assert_string_equal(text_of(TEXT("")), "\"\"");
    assert_string_equal(text_of(TEXT(" a\"b\\c%n~")), "\" a\\\"b\\\\c%n~\"");
    assert_string_equal(text_of(TEXT("\0\n\x1f\x7f")),
                        "\"\\u0000\\u000a\\u001f\\u007f\"");
    assert_string_equal(text_of(TEXT("\u00e9\u2028\uffff")), "\"\\u00e9\\u2028\\uffff\"");
    assert_string_equal(text_of(TEXT("\U00010000\U0001f600\U0010ffff")),
                        "\"\\ud800\\udc00\\ud83d\\ude00\\udbff\\udfff\"");
}

TEST(test_each_byte_that_is_not_utf_8_is_replaced)
{
    static const char *const cases[][2] = {
        {"\x80", BAD},
        {"\xff", BAD},
        {"\xe2\x82", BAD BAD},                         /* cut short */
        {"\xc3\"", BAD "\\\""},                        /* must not swallow the quote */
        {"\xc0\xa2", BAD BAD},                         /* an overlong quote */
        {"\xed\xa0\x80", BAD BAD BAD},                 /* a surrogate */
        {"\xf4\x90\x80\x80", BAD BAD BAD BAD},         /* beyond U+10FFFF */
        {"\xf8\x88\x80\x80\x80", BAD BAD BAD BAD BAD}, /* five bytes */
    };
    char expected[64];

    for (size_t i = 0; i < KF_COUNT(cases); i++) {
        snprintf(expected, sizeof(expected), "\"%s\"", cases[i][1]);
        assert_string_equal(text_of(kf_str(cases[i][0])), expected);
    }

    assert_string_equal(text_of((kf_str_t){"\u00e9", 1}), "\"" BAD "\"");
}

TEST(test_random_bytes_give_one_printable_string)
{
    char bytes[64];

    rig.seed = 1;

    for (int round = 0; round < 20000; round++) {
        kf_str_t text = {bytes, rig_random(sizeof(bytes))};

        for (size_t i = 0; i < text.len; i++) {
            bytes[i] = (char) rig_random(256);
        }

        const char *next = text_of(text);

        assert_int_equal(*next++, '"');

        while (*next != '"') {
            assert_in_range(*next, ' ', '~');

            if (*next++ == '\\') {
                assert_true(
                    *next == '"' || *next == '\\'
                    || (*next == 'u' && strspn(next + 1, "0123456789abcdef") >= 4));
                next++;
            }
        }

        assert_string_equal(next, "\"");
    }
}

TEST(test_bytes_and_records_are_never_written)
{
    kf_scram_upsertion_t user = {TEXT("alice"), -1, 4096, TEXT("salt"), TEXT("password")};
    kf_alter_user_scram_credentials_request_t request = {.upsertions = {&user, 1}};
    kf_produce_partition_t partition = {7, {.data = (uint8_t *) "records", .len = 7}};

    assert_string_equal(
        message_of(&kf_alter_user_scram_credentials_request_schema, &request, 0),
        "{'deletions':[],'upsertions':[{'name':'alice','mechanism':-1,'iterations':4096}]"
        "}");
    assert_string_equal(message_of(&kf_produce_partition_schema, &partition, 9),
                        "{'index':7}");
}

TEST(test_hidden_field_and_numbers_that_json_lacks_leave_it_valid)
{
    kf_quota_op_t    ops[] = {{TEXT("secret"), 0.5, true},
                              {TEXT("a"), NAN, false},
                              {TEXT("b"), -INFINITY, false}};
    kf_quota_entry_t entry = {.entity.is_null = true, .ops = {ops, KF_COUNT(ops)}};

    assert_string_equal(message_of(&kf_quota_entry_schema, &entry, 0),
                        "{'entity':null,'ops':[{'value':0.5,'remove':true},"
                        "{'key':'a','value':'nan','remove':false},"
                        "{'key':'b','value':'-inf','remove':false}]}");
}

TEST(test_only_fields_of_the_version_are_written)
{
    kf_str_t                   names[] = {TEXT("a"), TEXT("b")};
    kf_delete_topics_request_t request = {.topic_names = {names, 2},
                                          .timeout_ms = INT32_MIN};

    assert_string_equal(message_of(&kf_delete_topics_request_schema, &request, 5),
                        "{'topic_names':['a','b'],'timeout_ms':-2147483648}");
    assert_string_equal(message_of(&kf_delete_topics_request_schema, &request, 6),
                        "{'topics':[],'timeout_ms':-2147483648}");
}

TEST(test_absent_struct_is_null)
{
    kf_describe_topic_partitions_request_t request = {0};
    const kf_schema_t *schema = &kf_describe_topic_partitions_request_schema;

    assert_string_equal(message_of(schema, NULL, 0), "null");
    assert_non_null(strstr(message_of(schema, &request, 0), "'cursor':null}"));

    request.cursor = &(kf_page_cursor_t){TEXT("a"), 3};
    assert_non_null(strstr(message_of(schema, &request, 0),
                           "'cursor':{'topic_name':'a','partition_index':3}}"));
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_text_is_escaped),
        cmocka_unit_test(test_each_byte_that_is_not_utf_8_is_replaced),
        cmocka_unit_test(test_random_bytes_give_one_printable_string),
        cmocka_unit_test(test_bytes_and_records_are_never_written),
        cmocka_unit_test(test_hidden_field_and_numbers_that_json_lacks_leave_it_valid),
        cmocka_unit_test(test_only_fields_of_the_version_are_written),
        cmocka_unit_test(test_absent_struct_is_null),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
