#include "ledger.h"

#include <search.h>
#include <stdlib.h>

struct kf_ledger_line {
    int64_t           producer_id; /* first, as the key */
    int64_t           first_offset;
    kf_ledger_line_t *older;
    kf_ledger_line_t *newer;
};

static int
open_line(kf_ledger_t *ledger, const kf_batch_t *batch)
{
    kf_ledger_line_t *line = malloc(sizeof(*line));

    if (line == NULL) {
        return ENOMEM;
    }

    *line = (kf_ledger_line_t){batch->producer_id, batch->base_offset,
                               .older = ledger->newest};

    if (tsearch(line, &ledger->by_producer, kf_compare_offsets) == NULL) {
        free(line);
        return ENOMEM;
    }

    *(line->older ? &line->older->newer : &ledger->oldest) = line;
    ledger->newest = line;

    return 0;
}

static void
close_line(kf_ledger_t *ledger, kf_ledger_line_t *line)
{
    *(line->older ? &line->older->newer : &ledger->oldest) = line->newer;
    *(line->newer ? &line->newer->older : &ledger->newest) = line->older;
    tdelete(line, &ledger->by_producer, kf_compare_offsets);
    free(line);
}

int
kf_ledger_note(kf_ledger_t *ledger, const uint8_t *bytes, const kf_batch_t *batch,
               kf_ledger_news_t *news)
{
    kf_marker_t marker;

    *news = (kf_ledger_news_t){.is_marker = kf_marker_parse(bytes, batch, &marker)};

    if (!news->is_marker && !kf_batch_is_transactional_data(batch)) {
        return 0;
    }

    kf_ledger_line_t **found =
        tfind(&batch->producer_id, &ledger->by_producer, kf_compare_offsets);

    if (!news->is_marker) {
        return found ? 0 : open_line(ledger, batch);
    }

    news->aborts = !marker.commit;
    news->has_records = found != NULL;
    news->entry.aborted = (kf_aborted_t){
        batch->producer_id, found ? (*found)->first_offset : batch->base_offset,
        batch->base_offset};

    if (found != NULL) {
        close_line(ledger, *found);
    }

    news->entry.stable_offset =
        ledger->oldest ? ledger->oldest->first_offset : batch->base_offset + 1;

    return 0;
}

void
kf_ledger_clear(kf_ledger_t *ledger)
{
    tdestroy(ledger->by_producer, free);
    *ledger = (kf_ledger_t){0};
}
