#include "listeners.h"

#include <fcntl.h>

#include "password/credential.h"
#include "session/budget.h"
#include "session/exchange.h"

#define RULES                                                                            \
    "allow User:* all topic=a*\n"                                                        \
    "allow User:* describe topic=b\n"                                                    \
    "allow User:* create topic=c\n"                                                      \
    "allow User:* all group=g\n"                                                         \
    "allow User:* all transactional_id=t\n"                                              \
    "allow User:* describe,describe_configs cluster host=127.0.0.0/8\n"

static kf_plugin_t  authorizers[GUARD_LATER + 1];
static kf_meters_t *meters;

static void
complain(kf_plugin_t *plugin, kafka_level_t level, const char *message)
{
    fuzz_trace("plugin %s, level %d: %s", plugin->name, level, message);
}

static const char *
full_path(kf_plugin_t *plugin, const char *path)
{
    (void) plugin;
    return path;
}

bool
plugin_open(kf_plugin_t *plugin, const kafka_plugin_t *calls, kf_str_t file)
{
    static bool    started;
    kafka_option_t option = {"file", fuzz_put_file("plugin", file)};

    CHECK(started || (started = kf_exchanges_start()));
    *plugin = (kf_plugin_t){.name = "fuzzed",
                            .prefix = TEXT("User:"),
                            .complain = complain,
                            .full_path = full_path};

    if (!kf_plugin_configure(plugin, calls, &option, 1)) {
        return false;
    }

    kf_plugin_start(plugin);
    return true;
}

void
plugin_close(kf_plugin_t *plugin)
{
    CHECK(plugin->open_questions == 0 && kf_plugin_stop(plugin));
    kf_plugin_release(plugin);
}

kf_str_t
users_line(const char *user, kafka_scram_t kind, const char *password)
{
    kf_password_credential_t credential = {.kind = (kf_password_kind_t) kind,
                                           .iterations = 4096,
                                           .salt_len = 4,
                                           .salt = "salt"};
    char                     text[KF_PASSWORD_TEXT_SIZE];

    CHECK(kf_password_derive(&credential, password));
    kf_password_format(&credential, text);
    return KF_JOIN(&fuzz_arena, kf_str(user), TEXT(":"), kf_str(text), TEXT("\n"));
}

static void *
configure_later(kafka_setup_t *setup)
{
    setup->authorizes = true;
    return setup;
}

static void
answer_later(void *self, void *state, kafka_ticket_t ticket)
{
    (void) self;
    kf_exchange_complete(ticket,
                         KAFKA_ANSWER(.verdict = state ? KAFKA_ALLOW : KAFKA_DENY));
}

static void
authorize_later(void *self, kafka_exchange_t *exchange, const kafka_access_t *access)
{
    bool denied = access->name.len == 1 && strchr("bhu", access->name.data[0]);

    exchange->state = denied ? NULL : self;
    kf_exchange_offload(exchange, answer_later);
}

static kf_plugin_t *
authorizer(guard_t guard)
{
    static const kafka_plugin_t later = {KAFKA_PLUGIN_HEAD, .configure = configure_later,
                                         .authorize = authorize_later};

    if (guard != GUARD_NONE && authorizers[guard].self == NULL) {
        CHECK(plugin_open(&authorizers[guard],
                          guard == GUARD_ACL ? kf_plugin_built_in(TEXT("acl")) : &later,
                          TEXT(RULES)));
    }

    return guard == GUARD_NONE ? NULL : &authorizers[guard];
}

kf_listener_t *
listener_new(guard_t guard)
{
    static int        audit_fd = -1;
    static kf_quota_t quota = {.user_part = KF_ENTITY_DEFAULT,
                               .producer_byte_rate = 5000,
                               .consumer_byte_rate = 5000,
                               .request_percentage = 100};
    kf_listener_t    *listener = fuzz_alloc(1, sizeof(*listener));
    kf_pattern_t     *pattern = fuzz_alloc(1, sizeof(*pattern));

    audit_fd = audit_fd < 0 ? open("/dev/null", O_WRONLY) : audit_fd;
    meters = meters ?: kf_meters_create((kf_meters_size_t){16, 16, 4});
    CHECK(meters != NULL && audit_fd >= 0);
    CHECK(kf_pattern_parse(TEXT("n$kafka_node_id.front:9092"), KF_ANY_NODE, pattern)
          == NULL);

    *listener = (kf_listener_t){
        .max_request_bytes = 1 << 20,
        .idle_timeout_ms = 600000,
        .advertise = {.items = pattern, .count = 1},
        .authorizer = authorizer(guard),
        .auth_timeout_ms = 10000,
        .serves_acls = true,
        .audit_fd = guard == GUARD_ACL ? &audit_fd : NULL,
        .quotas = {meters, {.items = &quota, .count = guard == GUARD_ACL}}};
    kf_budget_set((size_t) 1 << 20);
    return listener;
}

void
listeners_clear(void)
{
    for (guard_t guard = GUARD_ACL; guard <= GUARD_LATER; guard++) {
        CHECK(authorizers[guard].open_questions == 0);

        if (authorizers[guard].self != NULL) {
            kf_verdict_cache_clear(&authorizers[guard].cache);
        }
    }

    if (meters != NULL) {
        kf_meters_destroy(meters);
        meters = NULL;
    }
}
