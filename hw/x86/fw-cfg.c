/*
 * The fw_cfg device, as QEMU's docs/specs/fw_cfg.rst specifies it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fw-cfg.h"
#include "hw/core/runstate.h"
#include "parts.h"

#define REG_SELECT 0
#define REG_DATA 1
#define REG_DMA_HIGH 4

#define MAX_ITEMS 256
/* Room for firmware's own tables and queues, at the top of low RAM. */
#define FIRMWARE_RAM (16 * MiB)

typedef struct Item {
    uint16_t key;
    char name[FW_CFG_MAX_FILE_PATH]; /* empty unless it is a file */
    bool once;
    GByteArray *data;
} Item;

struct FwCfg {
    RegisterPart part;
    Loader *loader;
    GArray *items;
    unsigned files;
    bool has_booted;
    uint16_t key;
    uint32_t offset, dma_high;
};

static FwCfg *cfg_of(Device *dev)
{
    return container_of(dev, FwCfg, part.dev);
}

/* ---- Items ---- */

static Item *item_at(const FwCfg *cfg, unsigned index)
{
    return &g_array_index(cfg->items, Item, index);
}

static void item_clear(void *item)
{
    g_byte_array_unref(((Item *)item)->data);
}

static Item *add_item(FwCfg *cfg, uint16_t key, GByteArray *data)
{
    g_array_append_vals(cfg->items, &(Item){ .key = key, .data = data }, 1);
    return item_at(cfg, cfg->items->len - 1);
}

void fw_cfg_add(FwCfg *cfg, uint16_t key, const void *data, size_t size)
{
    add_item(cfg, key, g_byte_array_append(g_byte_array_new(), data, size));
}

void fw_cfg_add_once(FwCfg *cfg, uint16_t key, GByteArray *data)
{
    add_item(cfg, key, data)->once = true;
}

void fw_cfg_add_file(FwCfg *cfg, const char *name, const void *data, size_t size)
{
    fw_cfg_add(cfg, FW_CFG_FILE_FIRST + cfg->files++, data, size);
    g_strlcpy(item_at(cfg, cfg->items->len - 1)->name, name, FW_CFG_MAX_FILE_PATH);
}

void fw_cfg_update_file(FwCfg *cfg, const char *name, const GByteArray *data)
{
    for (unsigned i = 0; i < cfg->items->len; i++) {
        GByteArray *file = item_at(cfg, i)->data;

        if (file->len && !strcmp(item_at(cfg, i)->name, name)) {
            memset(file->data, 0, file->len);
            memcpy(file->data, data->data, MIN(data->len, file->len));
        }
    }
}

static void add_directory(FwCfg *cfg)
{
    GByteArray *directory = g_byte_array_new();
    uint32_t count = htobe32(cfg->files);

    g_byte_array_append(directory, (uint8_t *)&count, sizeof(count));
    for (unsigned i = 0; i < cfg->items->len; i++) {
        const Item *item = item_at(cfg, i);
        struct fw_cfg_file entry = { htobe32(item->data->len), htobe16(item->key) };

        memcpy(entry.name, item->name, sizeof(entry.name));
        g_byte_array_append(directory, (uint8_t *)&entry, *item->name ? sizeof(entry) : 0);
    }
    add_item(cfg, FW_CFG_FILE_DIR, directory);
}

/* ---- What the guest does ---- */

static Item *selected_item(const FwCfg *cfg)
{
    for (unsigned i = 0; i < cfg->items->len; i++) {
        if (item_at(cfg, i)->key == cfg->key) {
            return item_at(cfg, i);
        }
    }
    return NULL;
}

static void select_item(FwCfg *cfg, uint16_t key)
{
    Error *err = NULL;
    Item *item;

    cfg->key = key & ~FW_CFG_WRITE_CHANNEL;
    cfg->offset = 0;
    item = selected_item(cfg);
    if (!item) {
        return;
    }
    if (item->once && !item->data->len && cfg->loader) {
        item_clear(item);
        item->data = fw_cfg_reread(cfg->loader, item->key, &err) ?: g_byte_array_new();
    }
    if (err) {
        error_report_err(err);
    }
    fw_cfg_selected(cfg, cfg->part.dev.machine, item->name);
}

/* Past its end, an item reads as zeroes. With no @buf the bytes are skipped. */
static void read_item(FwCfg *cfg, uint8_t *buf, uint32_t size)
{
    Item *item = selected_item(cfg);
    uint32_t left = item && cfg->offset < item->data->len ? item->data->len - cfg->offset : 0;
    uint32_t count = MIN(size, left);

    if (buf) {
        memset(buf + count, 0, size - count);
    }
    if (buf && count) {
        memcpy(buf, item->data->data + cfg->offset, count);
    }
    cfg->offset += count;
    if (count && count == left && item->once) {
        item_clear(item);
        item->data = g_byte_array_new();
    }
}

static bool carry_out(FwCfg *cfg, uint32_t control, uint64_t address, uint32_t length)
{
    const Machine *machine = cfg->part.dev.machine;

    if (control & FW_CFG_DMA_CTL_SELECT) {
        select_item(cfg, control >> FW_CFG_DMA_KEY_SHIFT);
    }
    if (control & FW_CFG_DMA_CTL_READ && length) {
        uint8_t *buf = guest_memory_map(machine->memory, address, length);

        if (!buf) {
            return false;
        }
        read_item(cfg, buf, length);
        dirty_log_mark(machine->dirty_log, address, length);
    } else if (control & FW_CFG_DMA_CTL_SKIP) {
        read_item(cfg, NULL, length);
    }
    return control & FW_CFG_DMA_CTL_READ || !(control & FW_CFG_DMA_CTL_WRITE);
}

static void run_dma(FwCfg *cfg, uint64_t at)
{
    const Machine *machine = cfg->part.dev.machine;
    struct fw_cfg_dma_access request;

    if (guest_memory_read(machine->memory, at, &request, sizeof(request))) {
        bool ok = carry_out(cfg, be32toh(request.control), be64toh(request.address),
                            be32toh(request.length));
        uint32_t result = htobe32(ok ? 0 : FW_CFG_DMA_CTL_ERROR);

        guest_memory_write(machine->memory, machine->dirty_log, at, &result, sizeof(result));
    }
}

static uint64_t cfg_read(IoRegion *region, uint64_t offset, unsigned size)
{
    static const char dma_signature[] = "QEMU CFG";
    uint64_t value = 0;

    if (offset >= REG_DMA_HIGH) {
        memcpy(&value, &dma_signature[offset - REG_DMA_HIGH], size);
    } else if (offset == REG_DATA && size == 1) {
        read_item(container_of(region, FwCfg, part.region), (uint8_t *)&value, 1);
    }
    return value;
}

static void cfg_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    FwCfg *cfg = container_of(region, FwCfg, part.region);

    if (offset == REG_SELECT && size == sizeof(uint16_t)) {
        select_item(cfg, value);
    } else if (offset == REG_DMA_HIGH && size == sizeof(uint32_t)) {
        cfg->dma_high = be32toh(value);
    } else if (offset == FW_CFG_DMA_LOW && size == sizeof(uint32_t)) {
        run_dma(cfg, (uint64_t)cfg->dma_high << 32 | be32toh(value));
        cfg->dma_high = 0;
    }
}

/* ---- The life of the part ---- */

static bool cfg_start(Device *dev, Error **errp)
{
    Machine *machine = dev->machine;
    uint64_t low = x86_low_ram(machine);
    FwCfg *cfg = cfg_of(dev);

    if (machine->kernel) {
        cfg->loader = loader_new(machine, low - MIN(low / 8, FIRMWARE_RAM), 0, errp);
        if (!cfg->loader) {
            return false;
        }
    }
    cfg->items = g_array_new(false, true, sizeof(Item));
    g_array_set_clear_func(cfg->items, item_clear);
    return register_part_map(dev, machine->ports, PC_FW_CFG_PORT,
                             (IoRegion){ FW_CFG_PORTS, cfg_read, cfg_write });
}

static void cfg_stop(Device *dev)
{
    register_part_unmap(dev);
    g_array_unref(cfg_of(dev)->items);
    g_clear_pointer(&cfg_of(dev)->loader, loader_free);
}

static void cfg_reset(Device *dev)
{
    const uint32_t features = FW_CFG_VERSION | FW_CFG_VERSION_DMA;
    FwCfg *cfg = cfg_of(dev);
    Error *err = NULL;

    g_array_set_size(cfg->items, 0);
    cfg->files = cfg->key = cfg->offset = cfg->dma_high = 0;
    fw_cfg_add(cfg, FW_CFG_SIGNATURE, "QEMU", strlen("QEMU"));
    fw_cfg_add(cfg, FW_CFG_ID, &features, sizeof(features));
    /* An incoming migration is about to replace it all. */
    if (!dev->machine->incoming_queues &&
        !fw_cfg_fill(cfg, dev->machine, cfg->loader, !cfg->has_booted, &err)) {
        error_report_err(err);
        runstate_request(RUN_REQUEST_INTERNAL_ERROR);
    }
    add_directory(cfg);
    cfg->has_booted = true;
}

/* The destination reads the pieces of its own -kernel, unless the guest has begun on one. */
static void item_state(const FwCfg *cfg, Item *item, StateIO *s)
{
    uint32_t size = item->once && item->key != cfg->key ? 0 : item->data->len;

    STATE_FIELD(s, item->key);
    STATE_FIELD(s, item->name);
    state_bool(s, &item->once);
    STATE_FIELD(s, size);
    if (s->loading && (size > s->data->len - s->pos || item->name[FW_CFG_MAX_FILE_PATH - 1])) {
        state_fail(s, "item %#x runs past its end", item->key);
        item->name[FW_CFG_MAX_FILE_PATH - 1] = '\0';
        return;
    }
    if (s->loading) {
        g_byte_array_set_size(item->data, size);
    }
    state_bytes(s, item->data->data, size);
}

static void cfg_state(Device *dev, StateIO *s)
{
    FwCfg *cfg = cfg_of(dev);
    uint32_t count = cfg->items->len;

    STATE_FIELD(s, cfg->key);
    STATE_FIELD(s, cfg->offset);
    STATE_FIELD(s, cfg->dma_high);
    STATE_FIELD(s, count);
    if (count > MAX_ITEMS) {
        state_fail(s, "%u items are too many", count);
    }
    if (s->loading) {
        g_array_set_size(cfg->items, 0);
    }
    for (unsigned i = 0; i < count && state_ok(s); i++) {
        item_state(cfg, s->loading ? add_item(cfg, 0, g_byte_array_new()) : item_at(cfg, i), s);
    }
}

const DeviceType fw_cfg_type = {
    .name = "fw-cfg",
    .size = sizeof(FwCfg),
    .start = cfg_start,
    .stop = cfg_stop,
    .reset = cfg_reset,
    .state = cfg_state,
};
