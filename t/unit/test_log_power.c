/*
 * A power cut after each change to a log's files, and a fault at each call.
 * KAFKA_POWER_SEEDS=N tries each cut N times, with other survivors.  Above 1, every
 * fault is also tried as one that lasts, and EMFILE at every open.
 */

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/verify.h"
#include "support/seeds.h"
#include "support/story.h"

#define SITE (&trio.sites[A])

/* The records have the size of those that were lost, so stale bytes would fit in. */
#define SOLE_SEQUEL     "0x 4y 1z 0x 1- 0y roll 2z 2+ checkpoint"
#define FOLLOWER_SEQUEL "fetch checkpoint"

typedef struct {
    const char *name;
    const char *script;
} plot_t;

static const plot_t plots[] = {
    {"appends", "4a 0b 5c 4d 0e 4f flush 5g 0h 4i 4j 5k 0l checkpoint 4m 0n 5o 4p 0q 4r "
                "restart read 5s 4t flush"},
    {"flush.messages", "strict 4a 1b 1- 0c 2d 4e 2+ restart 4f 1g 1- 5h checkpoint 4i"},
    {"kill between a roll and its checkpoint",
     "0a 0b 0c 0d flush roll restart checkpoint 0e 0f 0g 0h 0i 0j"},
    {"transactions", "1a 2b 1c 1- 3d 2+ 1e flush 3- 1+ 2f 0g 2- 1h checkpoint 2i 1- 3j "
                     "2+ 1k 3- 1+ restart read 2l 2- checkpoint"},
    {"DeleteRecords", "4a 1b 0c 5d 0e 1- 2f delete:3 0g 4h 0i delete:8 retain:9999 2+ "
                      "0j delete:12 retain:9999 4k"},
    {"retention", "4a 1b 5c 2d 2- 0e 0f 3g 0h 0i 3- 0j retain:500 1+ 4k 0l restart "
                  "retain:0 5m 2n checkpoint"},
    {"compaction", "4a 1b 0a 2c 1- 0b 2+ 5a 1c 0c 3a 1- 4b roll compact 3+ 0a 2b 2- roll "
                   "compact restart read 0c roll compact 0b roll compact"},
    {"topic deletion", "4a 1b 1- 0c 0d 0e delete:1 checkpoint 0f recreate sweep 4g 0h "
                       "flush sweep"},
    {"topic deletion, swept late",
     "4a 1b 1- 0c 0d 0e checkpoint recreate 4g sweep 0h flush"},
    {"following", "follow 4a 1b 2c 1- 0d 4e 2+ fetch checkpoint share fetch 1f 5g 1- 0h "
                  "fetch flush checkpoint share fetch ^delete:6 fetch checkpoint "
                  "retain:9999 4i fetch restart read"},
    {"truncation",
     "follow 4a 1b 2c 2- 0d 4e 1f share fetch 1- 4g 2h 0i 2- 5j 0k 0l fetch "
     "checkpoint elect 1+ 0m 4n 2o 0p 2+ fetch checkpoint"},
    {"truncation of what was not synced",
     "follow 4a 1b share fetch flush 0c 1- 4d 0e 0f 0g 0h 0i fetch elect 0j 1+ 4k 0l 0m "
     "fetch strict 0n fetch"},
    {"unclean election",
     "follow 4a 1b 1- 0c fetch share 2a 0b 2- 4c 0a 1d 1+ 0b 0e fetch shun fetch roll "
     "compact checkpoint elect 0f 4g 2h fetch checkpoint"},
    {"starting over", "follow 4a 0b 0c 0d 0e 0f 4g fetch share checkpoint isolate 0h 0i "
                      "4j 0k share ^delete:9 fetch checkpoint"},
    {"starting over with nothing synced", "follow 4a 0b 0c 0d 0e 0f 4g 0h 0i fetch share "
                                          "isolate 0j 4k share ^delete:10 fetch"},
    {"copying gaps", "follow 0a 0b fetch isolate 0c 0a 0d 0a 0c 0e 0a 0f 0c 0a ^roll "
                     "share ^compact fetch checkpoint restart fetch read compact"},
};

static story_t stories[3];

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses the names */
#define FALLIBLE(name, parameters, arguments)                                            \
    void *__real_##name parameters;                                                      \
    void *__wrap_##name parameters                                                       \
    {                                                                                    \
        return disk_fails(DISK_LACKS_MEMORY) ? NULL : __real_##name arguments;           \
    }

FALLIBLE(malloc, (size_t size), (size))
FALLIBLE(calloc, (size_t count, size_t size), (count, size))
FALLIBLE(realloc, (void *old, size_t size), (old, size))
FALLIBLE(reallocarray, (void *old, size_t count, size_t size), (old, count, size))
/* NOLINTEND(bugprone-reserved-identifier) */

void
kf_verify_report(kf_verify_t *verify, kf_verify_kind_t kind, const char *file,
                 const char *format, ...)
{
    char    text[256];
    va_list arguments;

    (void) verify;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    if (kind != KF_VERIFY_NOTE) {
        fail_msg("%s: verify finds damage: %s: %s", story_context, file, text);
    }
}

void
kf_verify_unreadable(kf_verify_t *verify, const char *file, int error)
{
    kf_verify_report(verify, KF_VERIFY_UNREADABLE, file, "error %d", error);
}

static void
expect_no_damage(void)
{
    kf_verify_t verify = {SITE->store.directory, .folder_name = TRIO_FOLDER};

    if (kf_file_open(verify.directory, TRIO_FOLDER, O_RDONLY, &verify.folder) == 0) {
        kf_verify_partition(&verify);
        kf_file_close(&verify.folder);
    }
}

static void
cut_and_check(const story_t *story, size_t count, platter_fate_t fate, story_t *sequel)
{
    size_t len = strlen(story_context);

    snprintf(story_context + len, sizeof(story_context) - len,
             ", cut after %zu with fate %d", count, fate);
    story_cut(story, count, fate, sequel);

    /* An index whose sync failed is truly damaged, and is rebuilt. */
    if (disk.fault != DISK_SYNC_FAILS) {
        expect_no_damage();
    }

    story_check(sequel);
}

static void
go_on(story_t *sequel, const story_t *story)
{
    if (story->now.follows) {
        story_rejoin(sequel, story);
    }

    assert_true(story_play(sequel, story->now.follows ? FOLLOWER_SEQUEL : SOLE_SEQUEL));
    sequel->now.least_end = sequel->now.history.end;
    story_check(sequel);
}

/* The second cut comes in the recovery from the first, or in the work that follows it. */
static void
cut_again(bool everywhere)
{
    story_t *sequel = &stories[1];

    size_t recovered = platter_changes(sequel->platter), len = strlen(story_context);

    go_on(sequel, &stories[0]);

    size_t first = sequel->promises[0].since, last = platter_changes(sequel->platter);

    if (!everywhere) {
        first = last =
            first + trio_random((trio_random(2) ? recovered : last) - first + 1);
    }

    for (size_t second = first; second <= last; second++) {
        story_context[len] = '\0';
        cut_and_check(sequel, second, trio_random(PLATTER_ALL), &stories[2]);
        story_end(&stories[2]);
    }
}

static size_t
play(const plot_t *plot)
{
    snprintf(story_context, sizeof(story_context), "%s", plot->name);
    story_begin(&stories[0]);
    assert_true(story_play(&stories[0], plot->script));

    return platter_changes(stories[0].platter);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `plot` is a declarator */
#define EACH_PLOT(plot)                                                                  \
    for (const plot_t *plot = plots; (plot) < plots + sizeof(plots) / sizeof(*plots);    \
         (plot)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static uint32_t
seed_count(void)
{
    return seed_setting("KAFKA_POWER_SEEDS", 1);
}

static void
cut_at(size_t count, platter_fate_t fate, bool again)
{
    cut_and_check(&stories[0], count, fate, &stories[1]);

    if (strstr(SITE->reports, "cutting") && trio_random(30) == 0) {
        cut_again(true);
        again = false;
    }

    if (again) {
        cut_again(trio_random(300) == 0);
    }

    story_end(&stories[1]);
}

TRIO_CASE(test_power_cut_after_every_change_keeps_the_promise)
{
    size_t cuts = 0;

    EACH_PLOT(plot)
    {
        size_t changes = play(plot);

        for (uint32_t seed = 1; seed <= seed_count(); seed++) {
            for (size_t count = 0; count <= changes; count++) {
                for (size_t fate = 0; fate < PLATTER_FATES; fate++, cuts++) {
                    snprintf(story_context, sizeof(story_context), "%s, seed %u",
                             plot->name, seed);
                    trio.seed = (seed * changes + count) * PLATTER_FATES + fate;
                    cut_at(count, fate, (count + seed) % PLATTER_FATES == fate);
                }
            }
        }

        story_end(&stories[0]);
    }

    print_message("%zu first cuts\n", cuts);
}

/* The next load sees a cut that the disk does not have yet. */
TRIO_CASE(test_kill_in_a_followers_cut_and_then_a_power_cut_keep_the_promise)
{
    size_t kills = 0;

    EACH_PLOT(plot)
    {
        size_t changes = play(plot);

        for (size_t count = 0; count < changes; count++) {
            if (!strstr(plot->script, "elect")
                || !platter_syncs_after(stories[0].platter, count)) {
                continue;
            }

            snprintf(story_context, sizeof(story_context), "%s", plot->name);
            trio.seed = count;
            cut_and_check(&stories[0], count, PLATTER_ALL, &stories[1]);

            if (stories[1].promises[0].former.end > 0) {
                cut_again(true);
                kills++;
            }

            story_end(&stories[1]);
        }

        story_end(&stories[0]);
    }

    assert_true(kills > 10);
}

/* Those of the handle caches aside. */
static int
lasting_descriptors(void)
{
    TRIO_EACH (node) {
        site_restart(&trio.sites[node]);
    }

    return disk_open_descriptors();
}

/* False once the plot has fewer calls than that. */
static bool
fail_call(const plot_t *plot, disk_fault_t fault, int call, bool lasts)
{
    story_t *story = &stories[0];

    snprintf(story_context, sizeof(story_context), "%s, fault %d %s call %d", plot->name,
             fault, lasts ? "from" : "at", call);
    story_begin(story);
    disk.fault = fault;
    disk.fail_after = call;
    disk.fault_lasts = lasts;

    bool online = story_play(story, plot->script);

    disk.fail_after = 0;

    /* An index that lacks an entry is mended by a reader, and its mark by a checkpoint.
     */
    online =
        online && story_play(story, "read")
        && story_play(story, strstr(SITE->reports, "rebuilding") ? "checkpoint" : "");
    STORY_EXPECT(!strstr(SITE->reports, "damaged")
                 && !strstr(SITE->reports, "no segment"));
    SITE->errors = 0;

    if (online) {
        story->now.least_end = story->now.history.end;
        story_check(story);
    }

    trio.seed = call;
    cut_and_check(story, platter_changes(story->platter), trio_random(PLATTER_ALL),
                  &stories[1]);
    story_end(&stories[1]);
    story_end(story);

    return disk.failures > 0;
}

static void
fail_every_call(disk_fault_t fault)
{
    int calls = 0, descriptors = lasting_descriptors();

    /* DISK_BREAKS fails each of the same calls. */
    int step = fault == DISK_LACKS_DESCRIPTORS && seed_count() == 1 ? 7 : 1;

    EACH_PLOT(plot)
    {
        for (int call = 1; fail_call(plot, fault, call, false); call += step, calls++) {
            if (seed_count() > 1 || call % 10 == 0) {
                fail_call(plot, fault, call, true);
            }
        }

        STORY_EXPECT(lasting_descriptors() == descriptors);
    }

    print_message("%d calls\n", calls);
    assert_true(calls > 100);
}

TRIO_CASE(test_io_error_at_every_call_loses_nothing)
{
    fail_every_call(DISK_BREAKS);
}

TRIO_CASE(test_failure_of_every_sync_loses_nothing_that_was_promised)
{
    fail_every_call(DISK_SYNC_FAILS);
}

TRIO_CASE(test_short_write_and_full_disk_at_every_call_lose_nothing)
{
    fail_every_call(DISK_FILLS);
}

TRIO_CASE(test_lack_of_descriptors_at_every_open_loses_nothing)
{
    fail_every_call(DISK_LACKS_DESCRIPTORS);
}

TRIO_CASE(test_failure_of_every_allocation_loses_nothing)
{
    fail_every_call(DISK_LACKS_MEMORY);
}

int
main(void)
{
    const struct CMUnitTest tests[] = {
        TRIO_TEST(test_power_cut_after_every_change_keeps_the_promise),
        TRIO_TEST(test_kill_in_a_followers_cut_and_then_a_power_cut_keep_the_promise),
        TRIO_TEST(test_io_error_at_every_call_loses_nothing),
        TRIO_TEST(test_failure_of_every_sync_loses_nothing_that_was_promised),
        TRIO_TEST(test_short_write_and_full_disk_at_every_call_lose_nothing),
        TRIO_TEST(test_lack_of_descriptors_at_every_open_loses_nothing),
        TRIO_TEST(test_failure_of_every_allocation_loses_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
