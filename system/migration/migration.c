/*
 * The life of a migration, and QMP's commands and events for it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "migration-internal.h"
#include "system/qmp.h"
#include "system/vm.h"
#include "util/event.h"
#include "util/trace.h"

#define MAX_TEXT 4096
#define BITS_PER_MEGABIT 1e6

Migration migration;

static const char *const status_names[] = {
    [MIGRATION_NONE] = "none",           [MIGRATION_SETUP] = "setup",
    [MIGRATION_ACTIVE] = "active",       [MIGRATION_CANCELLING] = "cancelling",
    [MIGRATION_COMPLETED] = "completed", [MIGRATION_FAILED] = "failed",
    [MIGRATION_CANCELLED] = "cancelled", [MIGRATION_PRE_SWITCHOVER] = "pre-switchover",
    [MIGRATION_DEVICE] = "device",
};

static pthread_cond_t status_changed = PTHREAD_COND_INITIALIZER;

static void wait_while(bool (*condition)(void))
{
    if (!condition()) {
        return;
    }
    turn_end(&machine_turn);
    while (condition()) {
        bql_wait(&status_changed);
    }
    turn_take(&machine_turn);
}

static bool is_before_switchover(void)
{
    return migration.status == MIGRATION_PRE_SWITCHOVER;
}

void migration_await_switchover(void)
{
    migration_set_status(MIGRATION_PRE_SWITCHOVER);
    wait_while(is_before_switchover);
}

static bool is_ending(void)
{
    return migration.channel && (migration.status == MIGRATION_CANCELLING ||
                                 (migration.committed && migration.channel->kind == CHANNEL_FILE));
}

void migration_await_end(void)
{
    wait_while(is_ending);
}

void migration_set_status(MigrationStatus status)
{
    TRACE(migration_status, status_names[status]);
    migration.status = status;
    pthread_cond_broadcast(&status_changed);
    if (migration_has(CAPABILITY_EVENTS)) {
        event_emit("MIGRATION", json_pack("{s:s}", "status", status_names[status]));
    }
}

char *migration_clean_text(const char *text, size_t size)
{
    char *clean = g_utf8_make_valid(size ? text : "", (gssize)MIN(size, MAX_TEXT));

    for (char *c = clean; *c; c++) {
        if (g_ascii_iscntrl(*c)) {
            *c = ' ';
        }
    }
    return clean;
}

static void record_failure(Error *err)
{
    migration.error = migration_clean_text(err->message, strlen(err->message));
    g_free(err->message);
    err->message = g_strconcat("migration failed: ", migration.error, NULL);
    error_report_err(err);
    migration_set_status(MIGRATION_FAILED);
}

void migration_lock(void)
{
    bql_lock();
    turn_take(&machine_turn);
}

void migration_unlock(void)
{
    turn_end(&machine_turn);
    bql_unlock();
}

static void *migration_thread(void *opaque)
{
    MigrationFn *fn = opaque;
    Error *err = NULL;
    bool ok;

    migration_lock();
    ok = fn(vm_machine(NULL), &err);
    migration.stats.ended_ns = clock_ns();
    g_clear_pointer(&migration.channel, channel_free);
    if (ok) {
        migration_set_status(MIGRATION_COMPLETED);
    } else if (migration.status == MIGRATION_CANCELLING) {
        error_free(err);
        migration_set_status(MIGRATION_CANCELLED);
    } else {
        record_failure(err);
    }
    migration_unlock();
    return NULL;
}

static void join_thread(void)
{
    if (migration.joinable) {
        migration.joinable = false;
        pthread_join(migration.thread, NULL);
    }
}

bool migration_start(Channel *channel, bool outgoing, MigrationFn *fn, Error **errp)
{
    join_thread(); /* the last one, which has released the BQL for good */
    migration.joinable = thread_start(&migration.thread, "migration", migration_thread, fn, errp);
    if (!migration.joinable) {
        channel_free(channel);
        return false;
    }
    migration.channel = channel;
    migration.outgoing = outgoing;
    migration.committed = false;
    migration.stats = (MigrationStats){ .started_ns = clock_ns() };
    g_clear_pointer(&migration.error, g_free);
    migration_set_status(MIGRATION_SETUP);
    return true;
}

static void cancel(void)
{
    if (migration.channel && migration.status != MIGRATION_CANCELLING) {
        channel_cancel(migration.channel);
        migration_set_status(MIGRATION_CANCELLING);
    }
}

bool migration_in_progress(void)
{
    return migration.channel;
}

void migration_shutdown(void)
{
    cancel();
    bql_unlock();
    join_thread();
    bql_lock();
    g_clear_pointer(&migration.error, g_free);
}

/* ---- Starting and cancelling ---- */

typedef struct MigrateArgs {
    char *uri;
    bool detach, exit_on_error;
} MigrateArgs;

#define URI_ARGS                                                                                   \
    PROP(STRING, "uri", MigrateArgs, uri, NULL, "unix:PATH, tcp:HOST:PORT, file:PATH or fd:NAME",  \
         .required = true),                                                                        \
        PROP_FIXED("channels", NULL, "give the address as 'uri'")

static const Prop migrate_args[] = {
    URI_ARGS,
    PROP(BOOL, "detach", MigrateArgs, detach, NULL, "as in QEMU, the command never waits"),
    PROP_FIXED("blk", "off", "both sides have to reach the same storage"),
    PROP_FIXED("inc", "off", "both sides have to reach the same storage"),
    PROP_FIXED("resume", "off", "there is no post-copy migration"),
    {},
};

static const Prop migrate_incoming_args[] = {
    URI_ARGS,
    PROP(BOOL, "exit-on-error", MigrateArgs, exit_on_error, "on",
         "off: after a failure, stay to tell why; the guest can never run here"),
    {},
};

static json_t *qmp_migrate(void *args, Error **errp)
{
    return qmp_ok(migration_send(((MigrateArgs *)args)->uri, errp));
}

static json_t *qmp_migrate_incoming(void *opaque, Error **errp)
{
    const MigrateArgs *args = opaque;

    return qmp_ok(migration_receive(args->uri, args->exit_on_error, errp));
}

static const Prop continue_args[] = {
    PROP_FIXED("state", "pre-switchover", "the status that the migration has"),
    {},
};

static json_t *qmp_migrate_continue(void *args, Error **errp)
{
    if (migration.status != MIGRATION_PRE_SWITCHOVER) {
        return qmp_ok(error_setg(errp, "the migration's status is '%s', so it waits for nothing",
                                 status_names[migration.status]));
    }
    migration_set_status(MIGRATION_DEVICE);
    return qmp_ok(true);
}

static json_t *qmp_migrate_cancel(void *args, Error **errp)
{
    if (migration.outgoing && !migration.committed) {
        cancel();
    }
    return qmp_ok(true);
}

/* ---- Progress ---- */

static void put(json_t *object, const char *name, uint64_t value)
{
    json_object_set_new(object, name, json_integer((json_int_t)value));
}

static json_t *describe_ram(const MigrationStats *stats)
{
    json_t *ram = json_object();
    uint64_t data_pages = load_relaxed(&stats->data_pages);

    put(ram, "total", vm_machine(NULL)->ram.size);
    put(ram, "transferred", load_relaxed(&stats->transferred));
    put(ram, "remaining", load_relaxed(&stats->dirty_pages) * GUEST_PAGE_SIZE);
    put(ram, "duplicate", load_relaxed(&stats->zero_pages));
    put(ram, "normal", data_pages);
    put(ram, "normal-bytes", data_pages * GUEST_PAGE_SIZE);
    put(ram, "dirty-sync-count", stats->syncs);
    put(ram, "dirty-pages-rate", stats->dirty_pages_per_s);
    put(ram, "page-size", GUEST_PAGE_SIZE);
    json_object_set_new(
        ram, "mbps",
        json_real((double)load_relaxed(&stats->bytes_per_s) * CHAR_BIT / BITS_PER_MEGABIT));
    return ram;
}

static void describe_progress(json_t *info, const MigrationStats *stats)
{
    uint64_t bytes_per_ms = load_relaxed(&stats->bytes_per_s) / (NS_PER_S / NS_PER_MS);

    put(info, "total-time", ((stats->ended_ns ?: clock_ns()) - stats->started_ns) / NS_PER_MS);
    json_object_set_new(info, "ram", describe_ram(stats));
    if (stats->active_ns) {
        put(info, "setup-time", (stats->active_ns - stats->started_ns) / NS_PER_MS);
    }
    if (stats->throttle_percent) {
        put(info, "cpu-throttle-percentage", stats->throttle_percent);
    }
    if (migration.status == MIGRATION_COMPLETED) {
        put(info, "downtime", DIV_ROUND_UP(stats->downtime_ns, NS_PER_MS));
    } else if (migration.status == MIGRATION_ACTIVE && bytes_per_ms) {
        put(info, "expected-downtime",
            load_relaxed(&stats->dirty_pages) * GUEST_PAGE_SIZE / bytes_per_ms);
    }
}

static json_t *describe_address(const Channel *channel)
{
    return json_pack("[o]", socket_address_describe(&channel->address));
}

static json_t *qmp_query_migrate(void *args, Error **errp)
{
    json_t *info;

    if (migration.status == MIGRATION_NONE) {
        return qmp_ok(true);
    }
    info = json_pack("{s:s, s:s*}", "status", status_names[migration.status], "error-desc",
                     migration.error);
    if (migration.outgoing) {
        describe_progress(info, &migration.stats);
    } else if (migration.channel && migration.channel->kind == CHANNEL_SOCKET) {
        json_object_set_new(info, "socket-address", describe_address(migration.channel));
    }
    return info;
}

static const PropType ram_type =
    PROP_TYPE("MigrationStats", MEMBER(UINT, "total", "the bytes of RAM"),
              MEMBER(UINT, "transferred", "the bytes sent"),
              MEMBER(UINT, "remaining", "the bytes that are dirty"),
              MEMBER(UINT, "duplicate", "the pages sent as zeroes"),
              MEMBER(UINT, "normal", "the pages sent as data"),
              MEMBER(UINT, "normal-bytes", "the bytes of those"),
              MEMBER(UINT, "dirty-sync-count", "the passes"), MEMBER(UINT, "page-size", "in bytes"),
              MEMBER(UINT, "dirty-pages-rate", "the pages that the guest writes in a second"),
              MEMBER(NUMBER, "mbps", "the speed"));
static const PropType info_type =
    PROP_TYPE("MigrationInfo", MEMBER_OPT(STRING, "status", "unless there has been none"),
              MEMBER_OPT(STRING, "error-desc", "why it has failed"),
              MEMBER_OPT(UINT, "total-time", "in milliseconds, as are the next three"),
              MEMBER_OPT(UINT, "setup-time", "until RAM began to flow"),
              MEMBER_OPT(UINT, "downtime", "for which the guest stood still"),
              MEMBER_OPT(UINT, "expected-downtime", "if it ended now"),
              MEMBER_OPT(UINT, "cpu-throttle-percentage", "the vCPUs' rest, under auto-converge"),
              MEMBER_OPT(STRUCT, "ram", "on the source", .type = &ram_type),
              MEMBER_OPT(STRUCT, "socket-address", "where the destination listens",
                         .type = &socket_address_type, .list = true));

static const EventType events[] = {
    { "MIGRATION", PROP_TABLE(MEMBER(STRING, "status", "as in query-migrate")),
      "A migration has a new status. It needs the capability events." },
    { "MIGRATION_PASS", PROP_TABLE(MEMBER(UINT, "pass", "its number")),
      "A pass over RAM begins. It needs the capability events." },
    {},
};

EVENT_REGISTER(events)

static const QmpCommand migration_commands[] = {
    { "migrate", migrate_args, sizeof(MigrateArgs), .run = qmp_migrate,
      .help = "Start sending the machine to another process, or to a file." },
    { "migrate-incoming", migrate_incoming_args, sizeof(MigrateArgs), .run = qmp_migrate_incoming,
      .help = "After -incoming defer, say where the machine comes from." },
    { "migrate-continue", continue_args, sizeof(MigrateArgs), .run = qmp_migrate_continue,
      .help = "Hand the guest over, after the wait that pause-before-switchover asks for." },
    { "migrate_cancel", .run = qmp_migrate_cancel, .concurrent = true,
      .help = "End a migration, and keep the guest." },
    { "query-migrate", .run = qmp_query_migrate, .concurrent = true,
      .returns = QMP_STRUCT(info_type), .help = "Show how far the last migration has come." },
    {},
};
QMP_REGISTER(migration_commands)
