/*
 * The destination of a migration: make the devices, load the guest, and wait for go.
 *
 * Its functions are entered without the BQL, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record.h"
#include "hw/core/machine-type.h"
#include "migration-internal.h"
#include "ram.h"
#include "sections.h"

/* How long the source may take to read why it was refused. */
#define REFUSAL_TIMEOUT_MS 1000
/* Enough for a machine with all the devices that it can have. */
#define CONFIG_MAX_SIZE (64 * MiB)
#define CONFIG_MAX_VALUES 2000000

static struct {
    MigrationMakeDevices *make_devices;
    void *opaque;
    bool exit_on_error;
    bool deferred; /* migrate-incoming has yet to give the address */
} expected;

typedef struct Destination {
    Machine *machine;
    Channel *channel;
    bool has_replies, is_tunnel;
    GByteArray *buffer;
    SectionLoader loader;
    BitmapLoader bitmaps;
} Destination;

static bool reply(const Destination *dest, SectionType type, const char *text, Error **errp)
{
    return !dest->has_replies || stream_write(dest->channel, type, text, strlen(text), errp);
}

/* Context: control. */
static bool adopt_config(Machine *machine, json_t *config, Error **errp)
{
    json_t *saved = json_object_get(config, "machine");
    const AccelOps *accel = machine->accel;
    g_autoptr(json_t) own = NULL;
    bool made;

    if (!machine_adopt(machine, opts_text(saved, "type") ?: "", opts_text(saved, "board"), errp)) {
        return false;
    }
    machine->incoming_queues = sections_queue_counts(config);
    made = expected.make_devices(expected.opaque, errp);
    g_clear_pointer(&machine->incoming_queues, json_decref);
    if (!made) {
        return false;
    }
    own = sections_describe(machine);
    record_expect_images(json_object_get(config, "images"));
    return (!accel->check_features ||
            accel->check_features(machine, json_object_get(config, "cpu"), errp)) &&
           sections_compare(config, own, errp) && record_check_images(errp);
}

/* Parsed, a value takes a hundred times its size. */
static bool check_config_size(const GByteArray *text, Error **errp)
{
    size_t values = 0;

    if (text->len > CONFIG_MAX_SIZE) {
        return error_setg(errp, "section 'configuration': it is over %" PRIu64 " MiB",
                          CONFIG_MAX_SIZE / MiB);
    }
    for (size_t i = 0; i < text->len; i++) {
        values += text->data[i] == ',' || text->data[i] == '[' || text->data[i] == '{';
    }
    return values <= CONFIG_MAX_VALUES ||
           error_setg(errp, "section 'configuration': it has more than %d values",
                      CONFIG_MAX_VALUES);
}

static bool receive_config(Destination *dest, Error **errp)
{
    GByteArray *text = dest->buffer;
    g_autoptr(json_t) config = NULL;
    json_error_t syntax;
    bool ok;

    if (!stream_read_header(dest->channel, errp) ||
        !stream_expect(dest->channel, SECTION_TYPE_CONFIG, text, errp) ||
        !check_config_size(text, errp)) {
        return false;
    }
    config = json_loadb((char *)text->data, text->len, JSON_REJECT_DUPLICATES, &syntax);
    if (!config) {
        return error_setg(errp, "section 'configuration': %s", syntax.text);
    }
    dest->is_tunnel = json_is_true(json_object_get(config, CONFIG_KEY_TUNNEL));
    migration_lock();
    ok = adopt_config(dest->machine, config, errp);
    migration_unlock();
    return ok && reply(dest, SECTION_TYPE_ACCEPTED, "", errp);
}

static bool load_section(Destination *dest, SectionType type, Error **errp)
{
    SectionLoader *loader = &dest->loader;
    bool ok;

    if (type == SECTION_TYPE_RAM && loader->last <= SECTION_TYPE_RAM) {
        loader->last = type;
        return ram_load(dest->machine, dest->buffer, errp);
    }
    migration_lock();
    if (type == SECTION_TYPE_BITMAP && loader->last == SECTION_TYPE_RAM && dest->has_replies) {
        ok = bitmaps_load(&dest->bitmaps, dest->buffer, errp);
    } else {
        /* The source has flushed its images by now, and may have resized one. */
        ok = (type != SECTION_TYPE_CPUS || block_read_sizes(errp)) &&
             sections_load(loader, type, dest->buffer, errp);
    }
    migration_unlock();
    return ok;
}

static bool receive_machine(Destination *dest, Error **errp)
{
    while (dest->loader.last != SECTION_TYPE_END) {
        SectionType type;

        if (!stream_read(dest->channel, &type, dest->buffer, errp)) {
            error_prepend(errp, "after section '%s': ", section_type_name(dest->loader.last));
            return false;
        }
        if (!load_section(dest, type, errp)) {
            error_prepend(errp, "section '%s': ", section_type_name(type));
            return false;
        }
    }
    return reply(dest, SECTION_TYPE_LOADED, "", errp);
}

/* Nobody can say go for a file, so the images stay untouched until "cont". */
static bool take_over(Destination *dest, Error **errp)
{
    bool ok;

    if (dest->has_replies && !stream_expect(dest->channel, SECTION_TYPE_GO, dest->buffer, errp)) {
        error_prepend(errp, "no 'go' from the source: ");
        return false;
    }
    migration_lock();
    block_set_start_inactive(false);
    /* Only whoever has run the mirrors knows whether the copies are whole. */
    if (block_end_receiving() && dest->loader.handover.state == RUN_STATE_RUNNING) {
        dest->loader.handover.state = RUN_STATE_PAUSED;
    }
    if (!dest->has_replies && !dest->is_tunnel) {
        machine_notify(dest->machine, MACHINE_EVENT_RESTORED);
    }
    ok = bitmaps_install(&dest->bitmaps, errp) &&
         vm_end_handover(dest->loader.handover, dest->has_replies, errp);
    migration_unlock();
    return ok;
}

static bool receive(Destination *dest, Error **errp)
{
    if (!channel_accept(dest->channel, errp)) {
        return false;
    }
    migration_lock();
    if (migration.status == MIGRATION_SETUP) {
        migration_set_status(MIGRATION_ACTIVE);
    }
    migration_unlock();
    if (!receive_config(dest, errp) || !receive_machine(dest, errp) || !take_over(dest, errp)) {
        dest->channel->timeout_ms = REFUSAL_TIMEOUT_MS;
        reply(dest, SECTION_TYPE_REFUSED, (*errp)->message, NULL);
        return false;
    }
    /* The guest is ours now, whether or not the source hears so. */
    reply(dest, SECTION_TYPE_STARTED, "", NULL);
    return true;
}

/* Context: control. */
static bool run_destination(Machine *machine, Error **errp)
{
    g_autoptr(GByteArray) buffer = g_byte_array_new();
    g_autoptr(GHashTable) loaded = g_hash_table_new(NULL, NULL);
    Destination dest = {
        .machine = machine,
        .channel = migration.channel,
        .has_replies = migration.channel->kind != CHANNEL_FILE,
        .buffer = buffer,
        .loader = { .machine = machine, .last = SECTION_TYPE_CONFIG, .loaded = loaded },
    };
    bool ok;

    migration_unlock();
    ok = receive(&dest, errp);
    bitmap_loader_clear(&dest.bitmaps);
    migration_lock();
    if (!ok && migration.status != MIGRATION_CANCELLING && expected.exit_on_error) {
        vm_request_exit(EXIT_FAILURE);
    }
    return ok;
}

bool migration_receive(const char *uri, bool exit_on_error, Error **errp)
{
    Channel *channel;

    if (!expected.deferred) {
        return error_setg(errp, "that works only once, and only after -incoming defer");
    }
    channel = channel_new(uri, errp);
    if (!channel) {
        return false;
    }
    if (!migration_tls_apply(channel, TLS_SERVER, errp) || !channel_listen(channel, errp)) {
        channel_free(channel);
        return false;
    }
    expected.exit_on_error = exit_on_error;
    expected.deferred = !migration_start(channel, false, run_destination, errp);
    return !expected.deferred;
}

bool migration_expect(const char *uri, MigrationMakeDevices *make_devices, void *opaque,
                      Error **errp)
{
    expected.make_devices = make_devices;
    expected.opaque = opaque;
    expected.deferred = true;
    vm_stop(RUN_STATE_INMIGRATE);
    return !strcmp(uri, "defer") || migration_receive(uri, true, errp);
}
