/*
 * Firmware in flash, with those of Intel's commands that OVMF uses for its variables.
 *
 * The guest reads a copy in ROM. What it programs goes to the image when it returns to reading, and
 * is stable before it goes on. A read-only image is plain ROM.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/backend.h"
#include "pc.h"

#define ERASE_BLOCK (4 * KiB)

enum {
    COMMAND_NONE = 0x00,
    COMMAND_PROGRAM = 0x10,
    COMMAND_ERASE = 0x20,
    COMMAND_PROGRAM_TOO = 0x40,
    COMMAND_CLEAR_STATUS = 0x50,
    COMMAND_READ_STATUS = 0x70,
    COMMAND_CONFIRM = 0xd0,
};

#define STATUS_READY 0x80
#define STATUS_PROGRAM_FAILED 0x10

typedef struct Flash {
    RegisterPart part;
    MemoryBlock block;
    MemoryWindow *window;
    BlockBackend *blk;
    BlockChannel *channel;
    IOThread *thread;
    uint8_t command; /* that waits for its second write, or COMMAND_READ_STATUS */
    uint8_t status;
    uint64_t dirty_start, dirty_end; /* what the image lacks */
    bool just_loaded;                /* from saved state, so it may lack nothing */
} Flash;

static Flash *flash_of(Device *dev)
{
    return container_of(dev, Flash, part.dev);
}

static uint8_t *bytes_of(const Flash *flash)
{
    return host_mapping_base(flash->block.mapping);
}

/* ---- The image ---- */

typedef struct Transfer {
    BlockRequest req;
    BlockChannel *channel;
    int ret;
    sem_t done;
} Transfer;

static void transfer_done(BlockRequest *req, int ret)
{
    Transfer *transfer = container_of(req, Transfer, req);

    if (ret) {
        blk_handle_error(transfer->channel, req, ret);
    }
    transfer->ret = ret;
    sem_post(&transfer->done);
}

static void transfer_submit(void *opaque)
{
    Transfer *transfer = opaque;

    blk_submit_later(transfer->channel, &transfer->req);
}

/* Releases the BQL while it waits. */
static int transfer(const Flash *flash, BlockOp op, uint8_t *content, uint64_t offset,
                    uint64_t size)
{
    const struct iovec iov = { content + offset, size };
    Transfer t = {
        { op, op == BLOCK_OP_WRITE ? BLOCK_FUA : 0, offset, size, &iov, 1, transfer_done },
        flash->channel,
    };

    sem_init(&t.done, 0, 0);
    iothread_call(flash->thread, transfer_submit, &t);
    bql_sem_wait(&t.done);
    sem_destroy(&t.done);
    return t.ret;
}

static void mark_dirty(Flash *flash, uint64_t offset, uint64_t size)
{
    uint64_t start = ALIGN_DOWN(offset, ERASE_BLOCK);

    flash->dirty_start = flash->dirty_end ? MIN(flash->dirty_start, start) : start;
    flash->dirty_end = MAX(flash->dirty_end, ALIGN_UP(offset + size, ERASE_BLOCK));
}

/* After a restore or a migration it usually is, and needs no write. */
static bool image_is_current(const Flash *flash)
{
    g_autofree uint8_t *stored = g_malloc(flash->block.size);

    return !transfer(flash, BLOCK_OP_READ, stored, 0, flash->block.size) &&
           !memcmp(stored, bytes_of(flash), flash->block.size);
}

/* What fails stays dirty, for the next time. */
static void write_back(Flash *flash)
{
    bool is_current;

    if (!flash->dirty_end || !blk_is_active(flash->blk)) {
        return;
    }
    is_current = flash->just_loaded && image_is_current(flash);
    flash->just_loaded = false;
    if (!is_current && transfer(flash, BLOCK_OP_WRITE, bytes_of(flash), flash->dirty_start,
                                flash->dirty_end - flash->dirty_start)) {
        flash->status |= STATUS_PROGRAM_FAILED;
    } else {
        flash->dirty_end = 0;
    }
}

/* ---- Commands ---- */

static void change(Flash *flash, uint64_t offset, const void *data, uint64_t size)
{
    flash->status |= STATUS_READY;
    if (memcmp(bytes_of(flash) + offset, data, size) != 0) {
        memcpy(bytes_of(flash) + offset, data, size);
        dirty_log_mark(flash->part.dev.machine->dirty_log, flash->part.region.addr + offset, size);
        mark_dirty(flash, offset, size);
    }
}

/* Trapping costs a change of KVM's slots, so only an explicit read of the status does it. */
static void set_command(Flash *flash, uint8_t command)
{
    Error *err = NULL;

    flash->command = command;
    if (!memory_set_trapped(flash->part.dev.machine, flash->window, command == COMMAND_READ_STATUS,
                            &err)) {
        error_report_err(err);
    }
}

static void begin_command(Flash *flash, uint8_t command)
{
    switch (command) {
    case COMMAND_PROGRAM:
    case COMMAND_PROGRAM_TOO:
        set_command(flash, COMMAND_PROGRAM);
        return;
    case COMMAND_ERASE:
    case COMMAND_READ_STATUS:
        set_command(flash, command);
        break;
    case COMMAND_CLEAR_STATUS:
        flash->status = 0; /* OVMF knows flash by a status without STATUS_READY */
        /* fall through */
    default:
        set_command(flash, COMMAND_NONE);
    }
    write_back(flash);
}

static void flash_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    Flash *flash = container_of(region, Flash, part.region);

    if (flash->command == COMMAND_PROGRAM) {
        change(flash, offset, &value, size);
        set_command(flash, COMMAND_NONE);
    } else if (flash->command == COMMAND_ERASE && (uint8_t)value == COMMAND_CONFIRM) {
        uint8_t erased[ERASE_BLOCK];

        memset(erased, UINT8_MAX, sizeof(erased));
        change(flash, ALIGN_DOWN(offset, ERASE_BLOCK), erased, sizeof(erased));
        begin_command(flash, COMMAND_NONE);
    } else {
        begin_command(flash, value);
    }
}

/* Another vCPU may have ended the command since this read took its exit. */
static uint64_t flash_read(IoRegion *region, uint64_t offset, unsigned size)
{
    const Flash *flash = container_of(region, Flash, part.region);
    uint64_t value = 0;

    if (flash->command == COMMAND_READ_STATUS) {
        return flash->status;
    }
    memcpy(&value, bytes_of(flash) + offset, size);
    return value;
}

/* ---- The life of the part ---- */

static unsigned unit_of(const Device *dev)
{
    return dev->type == &flash_vars_type;
}

static bool flash_realize(Device *dev, Error **errp)
{
    const Machine *machine = dev->machine;

    return machine_check_reference(machine->drives, machine->firmware.flash[unit_of(dev)],
                                   "-drive or -blockdev", errp);
}

/* OVMF would boot with the variables of another build, and keep none. */
static void check_pair(const Flash *code, const Flash *vars)
{
    if (!is_power_of_2(code->block.size + vars->block.size)) {
        warn_report("'%s' and '%s' are not of one build of the firmware: their sizes, %" PRIu64
                    " and %" PRIu64 " KiB, do not add up to a power of 2, so variables may be lost",
                    block_node_filename(blk_node(code->blk)),
                    block_node_filename(blk_node(vars->blk)), code->block.size / KiB,
                    vars->block.size / KiB);
    }
}

static void flash_resized(void *opaque)
{
    warn_report("%s: flash keeps the size that it had at the start", ((Flash *)opaque)->block.name);
}

/* On a migration's destination the image is not to be read, and the content comes with RAM. */
static bool load(Flash *flash, Error **errp)
{
    int ret = blk_is_active(flash->blk)
                  ? transfer(flash, BLOCK_OP_READ, bytes_of(flash), 0, flash->block.size)
                  : 0;

    return ret ? error_setg_errno(errp, -ret, "cannot read it")
               : firmware_check(&flash->block, errp);
}

static bool open_image(Flash *flash, const Flash *above, Error **errp)
{
    Device *dev = &flash->part.dev;
    const BlockUser user = {
        .name = dev->type->name,
        .saves_content = true,
        .rerror = BLOCK_ON_ERROR_REPORT,
        .werror = BLOCK_ON_ERROR_REPORT,
        .opaque = flash,
        .resized = flash_resized,
    };

    flash->block.name = dev->type->name;
    return (flash->blk = blk_attach(dev->machine->firmware.flash[unit_of(dev)], &user, errp)) &&
           (flash->thread = iothread_pool_next(errp)) &&
           (flash->channel = blk_channel(flash->blk, flash->thread, errp)) &&
           (flash->window = firmware_map(dev->machine, &flash->block, blk_size(flash->blk),
                                         above ? above->block.size : 0, errp)) &&
           load(flash, errp);
}

static bool flash_start(Device *dev, Error **errp)
{
    const Flash *code =
        unit_of(dev) ? flash_of(board_device(dev->machine, &flash_code_type)) : NULL;
    Flash *flash = flash_of(dev);

    if (!open_image(flash, code, errp)) {
        error_prepend(errp, "%s '%s': ", dev->type->name,
                      flash->blk ? block_node_filename(blk_node(flash->blk))
                                 : dev->machine->firmware.flash[unit_of(dev)]);
        g_clear_pointer(&flash->blk, blk_detach);
        return false;
    }
    if (code) {
        check_pair(code, flash);
    }
    return blk_read_only(flash->blk) ||
           register_part_map(dev, dev->machine->mmio, flash->window->region.addr,
                             (IoRegion){ flash->block.size, flash_read, flash_write, &dev->turn });
}

static void flash_stop(Device *dev)
{
    Flash *flash = flash_of(dev);

    register_part_unmap(dev);
    write_back(flash);
    if (flash->dirty_end && blk_is_active(flash->blk)) {
        error_report("%s: the last changes to the firmware's variables are lost", dev->type->name);
        dev->machine->lost_data = true;
    }
    blk_detach(flash->blk);
}

static void flash_finalize(Device *dev)
{
    g_clear_pointer(&flash_of(dev)->block.mapping, host_mapping_unref);
}

static void flash_reset(Device *dev)
{
    begin_command(flash_of(dev), COMMAND_CLEAR_STATUS);
    if (!unit_of(dev)) {
        firmware_shadow(dev->machine, &flash_of(dev)->block);
    }
}

static void flash_set_running(Device *dev, bool running)
{
    write_back(flash_of(dev));
}

static void flash_describe(Device *dev, json_t *abi)
{
    if (flash_of(dev)->blk) {
        json_object_set_new(abi, "read-only", json_boolean(blk_read_only(flash_of(dev)->blk)));
    }
}

/* The destination's image may be a file of its own, so it gets all of the content. */
static void flash_state(Device *dev, StateIO *s)
{
    Flash *flash = flash_of(dev);
    uint8_t command = flash->command;

    STATE_FIELD(s, command);
    STATE_FIELD(s, flash->status);
    if (s->loading && state_ok(s) && !blk_read_only(flash->blk)) {
        set_command(flash, command);
        mark_dirty(flash, 0, flash->block.size);
        flash->just_loaded = true;
    }
}

#define FLASH_TYPE(name_)                                                                          \
    {                                                                                              \
        .name = (name_), .size = sizeof(Flash), .realize = flash_realize, .start = flash_start,    \
        .stop = flash_stop, .finalize = flash_finalize, .reset = flash_reset,                      \
        .set_running = flash_set_running, .describe = flash_describe, .state = flash_state         \
    }

const DeviceType flash_code_type = FLASH_TYPE("pflash0");
const DeviceType flash_vars_type = FLASH_TYPE("pflash1");
