/*
 * On top of the log rig: records with keys, a model of them, and a consumer that compares
 * what retention and compaction have left with that model.
 */

#ifndef KF_TEST_KEYED_RIG_H
#define KF_TEST_KEYED_RIG_H

#include "log_rig.h"
#include "storage/trim.h"

#define KEYED_MAX_RECORDS 4096
#define KEYED_MAX_KEYS    64
#define KEYED_NULL        (-1) /* as a key */

/* A value is its offset, and so is its one header. */
typedef struct {
    int     key;
    bool    tombstone;
    int64_t timestamp;
} keyed_record_t;

typedef struct {
    kf_compaction_t compaction;
    int64_t         end_offset;
    keyed_record_t  records[KEYED_MAX_RECORDS]; /* by offset */

    /* What keyed_read() found. */
    bool       present[KEYED_MAX_RECORDS];
    size_t     record_count;
    kf_batch_t batches[KEYED_MAX_RECORDS];
    size_t     batch_count;
} keyed_t;

extern keyed_t keyed;

int keyed_setup(void **state);

#define KEYED_TEST(name) cmocka_unit_test_setup_teardown(name, keyed_setup, rig_teardown)

void keyed_start_over(void);

/* The rig's log, as a thread sees it. */
const kf_log_t *keyed_log(void);

/*
 * One batch, with a record for each character: a letter is a key with a value, its
 * capital that key's tombstone, and '-' has no key.  Takes codec and producer from
 * `spec`, and gives the base offset.
 */
int64_t keyed_append(const char *keys, rig_spec_t spec);
void    keyed_fill(size_t batches, int keys); /* at random, in every codec */
void    keyed_roll(void);

/* Reads the log from its start.  Each record must be the model's at its offset. */
void keyed_read(void);

/* That, and the last record of each key is there, unless it is a tombstone. */
void keyed_expect_last_values(void);

/* The same, and no other sealed record is. */
void keyed_expect_compacted(void);

/* The keys that keyed_read() finds, spelt as for keyed_append(), with '.' for a gap. */
void keyed_expect(const char *keys);

/* One pass, if one is due. */
kf_log_status_t keyed_try_clean(bool *cleaned);
bool            keyed_clean(void);

/*
 * Runs `work` in a child that dies at its `count`th file operation, as a killed worker
 * does.  False if it was done before that.
 */
bool keyed_crash(void (*work)(void), int count);

#endif
