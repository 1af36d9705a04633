/* What `ngx-kafka verify` finds in the folders of a node that is down. */

#include <stdio.h>

#include "cli/verify.h"
#include "sim.h"

static const sim_node_t *checked;

void
kf_verify_report(kf_verify_t *verify, kf_verify_kind_t kind, const char *file,
                 const char *format, ...)
{
    char    text[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    /* What can be rebuilt is not always synced. */
    bool excused = strstr(text, KF_VERIFY_REBUILT);

    if (kind != KF_VERIFY_NOTE && !(checked->lost_power && excused)) {
        sim_fail("verify: %s/%s: %s", verify->folder_name, file ? file : "", text);
    }
}

void
kf_verify_unreadable(kf_verify_t *verify, const char *file, int error)
{
    kf_verify_report(verify, KF_VERIFY_UNREADABLE, file, "%s", strerror(error));
}

void
sim_verify(const sim_node_t *node)
{
    checked = node;

    for (int32_t index = 0; index < SIM_PARTITIONS; index++) {
        char        name[32];
        kf_verify_t verify = {.folder_name = name};

        snprintf(name, sizeof(name), "%d/" SIM_TOPIC "-%d", node->id, index);

        if (kf_file_open(sim.directory, name, O_RDONLY | O_DIRECTORY, &verify.folder)
            == 0) {
            kf_verify_partition(&verify);
            kf_file_close(&verify.folder);
        }
    }
}
