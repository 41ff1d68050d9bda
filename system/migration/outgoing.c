/*
 * The source of a migration: agree on the configuration, copy RAM, pause, and hand the guest over.
 *
 * Its functions are entered with the BQL held, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record.h"
#include "migration-internal.h"
#include "ram.h"
#include "sections.h"
#include "util/event.h"

/* How long a paused guest waits for a destination that has gone silent. */
#define HANDOVER_TIMEOUT_MS 30000
/* Bandwidth is measured and limited over windows of this length, or a little more. */
#define WINDOW_NS (100 * NS_PER_MS)
#define THROTTLE_STEP_MS 5

typedef struct Source {
    Machine *machine;
    Channel *channel;
    MigrationStats *stats;
    bool has_replies;
    bool is_live; /* else the guest is paused first, and RAM is sent in one pass */
    json_t *config, *images;
    GByteArray *buffer;
    bool paused;
    uint64_t window_ns, window_bytes; /* the time and .transferred at the window's start */
    bool refused;                     /* the destination has said that it will not run the guest */
} Source;

/* ---- Talking to the destination, without the BQL ---- */

static bool await_reply(Source *source, SectionType wanted, Error **errp)
{
    GByteArray *data = source->buffer;
    g_autofree char *reason = NULL;
    SectionType type;

    if (!source->has_replies) {
        return true;
    }
    if (!stream_read(source->channel, &type, data, errp)) {
        error_prepend(errp, "no '%s' from the destination: ", section_type_name(wanted));
        return false;
    }
    if (type != SECTION_TYPE_REFUSED) {
        return type == wanted || error_setg(errp, "the destination sent '%s' in place of '%s'",
                                            section_type_name(type), section_type_name(wanted));
    }
    source->refused = true;
    reason = migration_clean_text((char *)data->data, data->len);
    return error_setg(errp, "the destination refused: %s", reason);
}

static bool send_section(Source *source, SectionType type, const void *data, size_t size,
                         Error **errp)
{
    g_autoptr(Error) write_error = NULL, refusal = NULL;
    bool sent = stream_write(source->channel, type, data, size, &write_error);

    store_relaxed(&source->stats->transferred, source->channel->transferred);
    if (sent) {
        return true;
    }
    /* A destination that has hung up may have said why. */
    source->channel->timeout_ms = 0;
    await_reply(source, SECTION_TYPE_LOADED, &refusal);
    error_propagate(errp,
                    source->refused ? g_steal_pointer(&refusal) : g_steal_pointer(&write_error));
    return false;
}

static bool send_config(Source *source, Error **errp)
{
    g_autofree char *text = json_dumps(source->config, JSON_COMPACT);

    return stream_write_header(source->channel, errp) &&
           send_section(source, SECTION_TYPE_CONFIG, text, strlen(text), errp) &&
           await_reply(source, SECTION_TYPE_ACCEPTED, errp);
}

/* ---- RAM, without the BQL ---- */

static void open_window(Source *source)
{
    source->window_ns = clock_ns();
    source->window_bytes = source->stats->transferred;
}

static double window_rate(const Source *source)
{
    return (double)(source->stats->transferred - source->window_bytes) * NS_PER_S /
           (double)MAX(clock_ns() - source->window_ns, 1);
}

/* Keep to max-bandwidth, which may change meanwhile, and note what the link has carried. */
static bool pace(Source *source, Error **errp)
{
    uint64_t limit;
    bool window_full;

    while (!source->paused && (limit = load_relaxed(&migration_parameters.max_bandwidth)) &&
           window_rate(source) > (double)limit) {
        if (!channel_sleep(source->channel, THROTTLE_STEP_MS, errp)) {
            return false;
        }
    }
    window_full = clock_ns() - source->window_ns >= WINDOW_NS;
    if (window_full || source->window_ns <= source->stats->active_ns) {
        store_relaxed(&source->stats->bytes_per_s, (uint64_t)window_rate(source));
    }
    if (window_full) {
        open_window(source);
    }
    return true;
}

static bool send_dirty_pages(Source *source, Error **errp)
{
    MigrationStats *stats = source->stats;
    GByteArray *section = source->buffer;

    for (uint64_t cursor = 0;;) {
        RamCounts counts = ram_save(source->machine, &cursor, section);
        uint64_t pages = counts.data_pages + counts.zero_pages;

        store_relaxed(&stats->dirty_pages,
                      pages ? stats->dirty_pages - MIN(pages, stats->dirty_pages) : 0);
        if (!pages) {
            return channel_sleep(source->channel, 0, errp); /* notice a cancel */
        }
        counter_add(&stats->data_pages, counts.data_pages);
        counter_add(&stats->zero_pages, counts.zero_pages);
        if (!send_section(source, SECTION_TYPE_RAM, section->data, section->len, errp) ||
            !pace(source, errp)) {
            return false;
        }
    }
}

static bool send_rest(Source *source, const GArray *sections, Error **errp)
{
    if (!send_dirty_pages(source, errp)) {
        return false;
    }
    for (unsigned i = 0; i < sections->len; i++) {
        const SavedSection *section = &g_array_index(sections, SavedSection, i);

        if (!send_section(source, section->type, section->data->data, section->data->len, errp)) {
            return false;
        }
    }
    return await_reply(source, SECTION_TYPE_LOADED, errp);
}

/* ---- The steps ---- */

static bool check_not_cancelled(Error **errp)
{
    return migration.status != MIGRATION_CANCELLING || error_setg(errp, "it was cancelled");
}

static bool sync_dirty(Source *source, Error **errp)
{
    MigrationStats *stats = source->stats;

    if (!ram_log_sync(source->machine, &stats->dirty_pages, errp)) {
        return false;
    }
    stats->syncs++;
    if (migration_has(CAPABILITY_EVENTS)) {
        event_emit("MIGRATION_PASS", json_pack("{s:I}", "pass", (json_int_t)stats->syncs));
    }
    return true;
}

static bool open_channel(Source *source, Error **errp)
{
    bool ok;

    migration_unlock();
    ok = channel_connect(source->channel, errp);
    migration_lock();
    return ok;
}

static bool negotiate(Source *source, Error **errp)
{
    bool ok;

    migration_unlock();
    ok = send_config(source, errp);
    migration_lock();
    if (!ok || !check_not_cancelled(errp)) {
        return false;
    }
    open_window(source);
    source->stats->active_ns = clock_ns();
    migration_set_status(MIGRATION_ACTIVE);
    return true;
}

static bool rest_fits_downtime(const MigrationStats *stats)
{
    return (double)(stats->dirty_pages * GUEST_PAGE_SIZE) * NS_PER_S <=
           (double)stats->bytes_per_s *
               (double)(migration_parameters.downtime_limit_ms * NS_PER_MS);
}

static bool precopy(Source *source, Error **errp)
{
    Converge converge = { 0 };
    bool ok = sync_dirty(source, errp);

    for (bool done = !ok; !done; done = !ok || rest_fits_downtime(source->stats)) {
        migration_unlock();
        ok = send_dirty_pages(source, errp);
        migration_lock();
        ok = ok && sync_dirty(source, errp);
        if (ok) {
            converge_after_pass(&converge, source->machine, source->stats);
        }
    }
    return ok && check_not_cancelled(errp);
}

/* A guest can complete an unplug. */
static bool check_config_unchanged(const Source *source, Error **errp)
{
    g_autoptr(json_t) now = sections_describe(source->machine);

    if (!sections_compare(now, source->config, errp)) {
        error_prepend(errp, "the machine changed during the migration: ");
        return false;
    }
    return true;
}

/* The machine is paused. Afterwards nothing is left but to say go. */
static bool send_paused_machine(Source *source, VmHandover handover, Error **errp)
{
    g_autoptr(GArray) sections = sections_new();
    bool ok;

    if (migration_has(CAPABILITY_PAUSE_BEFORE_SWITCHOVER) && check_not_cancelled(NULL)) {
        migration_await_switchover();
    }
    if (!check_not_cancelled(errp) || !check_config_unchanged(source, errp) ||
        !bitmaps_save(sections, errp) || !block_set_all_active(false, errp)) {
        return false;
    }
    source->images = record_list_images(!source->is_live);
    if (!source->is_live) {
        json_object_set(source->config, "images", source->images);
        if (!negotiate(source, errp)) {
            return false;
        }
    }
    if (!sections_save(sections, source->machine, handover, errp) || !sync_dirty(source, errp)) {
        return false;
    }
    migration_unlock();
    ok = send_rest(source, sections, errp);
    migration_lock();
    return ok && check_not_cancelled(errp);
}

/* Sets *@released unless the guest is certainly still ours. */
static bool say_go(Source *source, bool *released, Error **errp)
{
    bool ok;

    migration.committed = true;
    migration_unlock();
    *released = source->has_replies ? send_section(source, SECTION_TYPE_GO, NULL, 0, errp)
                                    : channel_commit_file(source->channel, errp);
    ok = *released && await_reply(source, SECTION_TYPE_STARTED, errp);
    migration_lock();
    if (*released && !ok) {
        error_prepend(errp, "the source stays paused, since go was sent: ");
        error_append_hint(errp, "the guest may be running there; use 'cont' only if it never has");
    }
    return ok;
}

static bool hand_over(Source *source, Error **errp)
{
    uint64_t paused_ns = clock_ns();
    VmHandover handover = vm_begin_handover();
    bool released = false, ok;

    source->paused = true;
    source->channel->timeout_ms = source->has_replies ? HANDOVER_TIMEOUT_MS : CHANNEL_NO_TIMEOUT;
    ok = send_paused_machine(source, handover, errp) && say_go(source, &released, errp);
    source->stats->downtime_ns = clock_ns() - paused_ns;
    memory_log_stop(source->machine);
    if (released) {
        record_expect_images(source->images);
        vm_stop(RUN_STATE_POSTMIGRATE);
    } else {
        Error *err = NULL;

        if (!vm_end_handover(handover, true, &err)) {
            error_prepend(&err, "the guest stays paused: ");
            error_report_err(err);
        }
    }
    return ok;
}

/* A pipe may lead to a file, or be libvirt's tunnel. Only a tunnel has a switchover to wait at. */
static bool is_live(const Channel *channel)
{
    return channel->kind != CHANNEL_FILE ||
           (channel->is_pipe && migration_has(CAPABILITY_PAUSE_BEFORE_SWITCHOVER));
}

static bool run_source(Machine *machine, Error **errp)
{
    g_autoptr(GByteArray) buffer = g_byte_array_new();
    g_autoptr(json_t) config = sections_describe(machine);
    Source source = {
        .machine = machine,
        .channel = migration.channel,
        .stats = &migration.stats,
        .has_replies = migration.channel->kind != CHANNEL_FILE,
        .is_live = is_live(migration.channel),
        .config = config,
        .buffer = buffer,
    };
    bool ok;

    if (source.is_live && !source.has_replies) {
        json_object_set_new(config, CONFIG_KEY_TUNNEL, json_true());
    }
    ok = open_channel(&source, errp) &&
         (!source.is_live || (negotiate(&source, errp) && precopy(&source, errp))) &&
         hand_over(&source, errp);

    converge_end(machine, source.stats);
    json_decref(source.images);
    memory_log_stop(machine);
    return ok;
}

static bool check_can_send(Error **errp)
{
    if (vm_run_state() == RUN_STATE_INMIGRATE) {
        return error_setg(errp, "the guest has not arrived here yet");
    }
    if (migration.channel) {
        return error_setg(errp, "a migration is under way; wait for it, or cancel it");
    }
    if (vm_run_state() == RUN_STATE_POSTMIGRATE) {
        return error_setg(errp, "the guest has been handed over");
    }
    return true;
}

/* Over a socket the destination always answers. */
static bool check_return_path(const Channel *channel, Error **errp)
{
    return channel->kind != CHANNEL_FILE || !migration_has(CAPABILITY_RETURN_PATH) ||
           error_setg(errp, "return-path is on, and a file or a pipe cannot answer");
}

bool migration_send(const char *uri, Error **errp)
{
    Machine *machine = vm_machine(errp);
    Channel *channel;

    if (!machine || !check_can_send(errp)) {
        return false;
    }
    channel = channel_new(uri, errp);
    if (!channel) {
        return false;
    }
    /* Here, so that a device that cannot migrate fails the command itself. */
    if (!check_return_path(channel, errp) || !bitmaps_check(channel->kind != CHANNEL_FILE, errp) ||
        !migration_tls_apply(channel, TLS_CLIENT, errp) || !memory_log_start(machine, errp)) {
        channel_free(channel);
    } else if (migration_start(channel, true, run_source, errp)) {
        return true;
    }
    memory_log_stop(machine);
    return false;
}
