#include "fake_host.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "session/plugin_text.h"

fake_host_t fake;

static const kafka_plugin_t *plugin;
static void                 *self;
static kafka_client_t        client = {.size = sizeof(client)};
static kafka_exchange_t      exchange = {.size = sizeof(exchange), .client = &client};
static int                   answers;

static void (*offloaded)(void *self, void *state, kafka_ticket_t ticket);

static void
log_line(kafka_context_t *context, kafka_level_t level, const char *format, ...)
{
    va_list arguments;

    (void) context;
    (void) level;
    va_start(arguments, format);
    (void) vsnprintf(fake.log, sizeof(fake.log), format, arguments);
    va_end(arguments);
}

static void
copy_text(char *out, size_t size, kafka_text_t text)
{
    assert_true(text.len < size);
    memcpy(out, text.len > 0 ? text.data : "", text.len);
    out[text.len] = '\0';
}

static void
complete(kafka_ticket_t ticket, const kafka_answer_t *answer)
{
    assert_int_equal(ticket, exchange.ticket);
    answers++;
    fake.is_cached = answer->cache_ms > 0;
    fake.verdict = answer->verdict;
    fake.reason = answer->reason != NULL ? answer->reason : "";
    copy_text(fake.name, sizeof(fake.name), answer->name);
    copy_text(fake.reply, sizeof(fake.reply), answer->reply);
}

static void
offload(kafka_exchange_t *asked, void (*work)(void *, void *, kafka_ticket_t))
{
    assert_ptr_equal(asked, &exchange);
    fake.offloads++;
    offloaded = work;
}

static size_t
credential_count(const kafka_store_t *store)
{
    (void) store;
    return fake.credential_count;
}

static void
credential(const kafka_store_t *store, size_t index, kafka_credential_t *out)
{
    assert_true(index < credential_count(store));
    *out = fake.credentials[index];
}

static size_t
acl_count(const kafka_store_t *store)
{
    (void) store;
    return fake.acl_count;
}

static void
acl(const kafka_store_t *store, size_t index, kafka_acl_t *out)
{
    assert_true(index < acl_count(store));
    fake.acl_reads++;
    *out = fake.acls[index];
}

static kafka_text_t
secret(const kafka_store_t *store)
{
    (void) store;
    return fake.secret != NULL ? fake_text(fake.secret) : (kafka_text_t){0};
}

static const char *
operation_name(kafka_operation_t operation)
{
    static const char *const names[] = {"All",
                                        "Read",
                                        "Write",
                                        "Create",
                                        "Delete",
                                        "Alter",
                                        "Describe",
                                        "ClusterAction",
                                        "DescribeConfigs",
                                        "AlterConfigs",
                                        "IdempotentWrite",
                                        "CreateTokens",
                                        "DescribeTokens",
                                        "TwoPhaseCommit"};

    return names[operation - KAFKA_ALL];
}

static const char *
resource_name(kafka_resource_t resource)
{
    static const char *const names[] = {"Topic",           "Group",           "Cluster",
                                        "TransactionalId", "DelegationToken", "User"};

    return names[resource - KAFKA_TOPIC];
}

static const char *
full_path(kafka_context_t *context, const char *path)
{
    (void) context;
    return path;
}

static const kafka_host_t host = {
    .size = sizeof(host),
    .log = log_line,
    .complete = complete,
    .offload = offload,
    .credential_count = credential_count,
    .credential = credential,
    .acl_count = acl_count,
    .acl = acl,
    .secret = secret,
    .operation_name = operation_name,
    .resource_name = resource_name,
    .full_path = full_path,
    .split_plain = kf_split_plain,
};

void
fake_hang_up(void)
{
    if (exchange.state != NULL) {
        plugin->end(self, exchange.state);
        exchange.state = NULL;
    }
}

static void
release(void)
{
    fake_hang_up();

    if (self != NULL) {
        plugin->release(self);
        self = NULL;
    }
}

bool
fake_configure(const kafka_plugin_t *wanted, kafka_text_t file, const char *key,
               const char *value)
{
    char           path[32];
    int            fd = memfd_create("plugin file", 0);
    kafka_option_t options[] = {{"file", path}, {key, value}};
    kafka_setup_t  setup = {.size = sizeof(setup),
                            .host = &host,
                            .options = options,
                            .option_count = key != NULL ? 2 : 1};

    assert_int_equal(write(fd, file.data, file.len), file.len);
    (void) snprintf(path, sizeof(path), "/dev/fd/%d", fd);

    release();
    fake.log[0] = '\0';
    plugin = wanted;
    self = plugin->configure(&setup);
    close(fd);
    return self != NULL;
}

int
fake_reset(void **unused)
{
    (void) unused;
    release();
    fake = (fake_host_t){0};
    return 0;
}

static void
begin_question(void)
{
    client.address = fake.address != NULL ? fake.address : "127.0.0.1";
    exchange.ticket++;
    answers = 0;
    offloaded = NULL;
}

kafka_verdict_t
fake_login(const char *mechanism, kafka_text_t message)
{
    /* It has no terminator and is gone before offloaded work, so that misuse shows. */
    char *copy = malloc(message.len + (message.len == 0));

    assert_non_null(copy);
    message.data = memcpy(copy, message.data, message.len);
    begin_question();
    plugin->login(self, &exchange, mechanism, message);
    free(copy);

    if (offloaded != NULL) {
        offloaded(self, exchange.state, exchange.ticket);
    }

    assert_int_equal(answers, 1);

    if (fake.verdict != KAFKA_CONTINUE) {
        fake_hang_up();
    }

    return fake.verdict;
}

bool
fake_authorize(const kafka_access_t *access)
{
    begin_question();
    plugin->authorize(self, &exchange, access);
    assert_int_equal(answers, 1);
    assert_int_equal(fake.is_cached, fake.verdict == KAFKA_ALLOW
                                         && (access->operation == KAFKA_READ
                                             || access->operation == KAFKA_WRITE));
    return fake.verdict == KAFKA_ALLOW;
}
