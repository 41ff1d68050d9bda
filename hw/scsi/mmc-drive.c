/*
 * The life of an MMC drive: its properties, its medium and its tray.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/mmc-internal.h"

const Prop mmc_props[] = {
    PROP(STRING, "drive", BlockConf, drive, NULL,
         "the id of a -drive, or the name of a node; without it there is no medium"),
    PROP(BOOL, "share-rw", BlockConf, share_rw, "off", "let others write to the image"),
    PROP(ENUM, "rerror", BlockConf, rerror, "auto", "what to do when a read fails",
         .choices = block_on_error_names),
    PROP(INT, "bootindex", BlockConf, bootindex, "-1", "its place in the firmware's boot order"),
    PROP_TUNING("werror", "auto", "a CD-ROM is never written"),
    PROP_TUNING("write-cache", "auto", "a CD-ROM is never written"),
    PROP_FIXED("logical_block_size", "2048", "that is the size of a CD-ROM's blocks"),
    PROP_FIXED("physical_block_size", "2048", "that is the size of a CD-ROM's blocks"),
    {},
};

static const char *drive_name(const BlockConf *conf)
{
    return conf->drive && *conf->drive ? conf->drive : NULL;
}

bool mmc_check_conf(const BlockConf *conf, const Machine *machine, Error **errp)
{
    return !drive_name(conf) ||
           machine_check_reference(machine->drives, conf->drive, "-drive or -blockdev", errp);
}

/* ---- The tray and the medium ---- */

static void note_change(MmcState *state, bool was_ready)
{
    if (mmc_is_ready(state)) {
        state->medium_event = MMC_EVENT_NEW_MEDIUM;
    } else if (was_ready) {
        state->medium_event = MMC_EVENT_MEDIUM_REMOVED;
    }
    state->changed = mmc_is_ready(state);
}

void mmc_move_tray(MmcState *state, bool open)
{
    bool was_ready = mmc_is_ready(state);

    if (state->open != open) {
        state->open = open;
        state->eject_requested = false;
        note_change(state, was_ready);
    }
}

static void update_size(void *opaque)
{
    MmcDrive *drive = opaque;
    uint32_t blocks = drive->blk ? MIN(blk_size(drive->blk) / MMC_BLOCK_SIZE, UINT32_MAX) : 0;
    MUTEX_GUARD(&drive->lock);
    bool was_ready = mmc_is_ready(&drive->state);

    if (drive->state.blocks != blocks) {
        drive->state.blocks = blocks;
        note_change(&drive->state, was_ready);
    }
}

static MmcState copy_state(MmcDrive *drive)
{
    MUTEX_GUARD(&drive->lock);

    return drive->state;
}

static BlockTrayStatus tray_status(void *drive)
{
    MmcState state = copy_state(drive);

    return (BlockTrayStatus){ state.open, state.locked };
}

static void tray_open(void *opaque, bool force)
{
    MmcDrive *drive = opaque;
    MUTEX_GUARD(&drive->lock);

    drive->state.locked &= !force;
    if (drive->state.locked) {
        drive->state.eject_requested = !drive->state.open;
    } else {
        mmc_move_tray(&drive->state, true);
    }
}

static void tray_close(void *opaque)
{
    MmcDrive *drive = opaque;
    MUTEX_GUARD(&drive->lock);

    mmc_move_tray(&drive->state, false);
}

/* No command looks at the channels until there are blocks to read. */
static bool tray_inserted(void *opaque, BlockBackend *blk, Error **errp)
{
    MmcDrive *drive = opaque;

    for (unsigned lane = 0; lane < drive->lanes; lane++) {
        IOThread *thread = drive->threads[lane] ?: iothread_pool_next(errp);

        drive->threads[lane] = thread;
        drive->channels[lane] = thread ? blk_channel(blk, thread, errp) : NULL;
        if (!drive->channels[lane]) {
            return false;
        }
    }
    drive->blk = blk;
    update_size(drive);
    return true;
}

static void tray_removing(void *opaque)
{
    MmcDrive *drive = opaque;

    drive->blk = NULL;
    update_size(drive);
}

static const BlockTrayOps tray_ops = {
    .status = tray_status,
    .open = tray_open,
    .close = tray_close,
    .inserted = tray_inserted,
    .removing = tray_removing,
};

/* ---- For the device's hooks ---- */

static void power_on(MmcDrive *drive)
{
    MUTEX_GUARD(&drive->lock);

    drive->state = (MmcState){ .blocks = drive->state.blocks };
}

bool mmc_start(MmcDrive *drive, const BlockConf *conf, const char *name, const void *owner,
               IOThread *const *threads, unsigned lanes, Error **errp)
{
    BlockUser user = {
        .name = name,
        .read_only = true,
        .share_rw = conf->share_rw,
        .rerror = conf->rerror,
        .opaque = drive,
        .resized = update_size,
        .owner = owner,
    };

    pthread_mutex_init(&drive->lock, NULL);
    drive->lanes = lanes;
    drive->threads = g_memdup2(threads, lanes * sizeof(IOThread *));
    drive->channels = g_new0(BlockChannel *, lanes);
    drive->tray = block_tray_new(drive_name(conf), &user, &tray_ops, errp);
    if (!drive->tray) {
        mmc_stop(drive);
        return false;
    }
    power_on(drive);
    return true;
}

void mmc_stop(MmcDrive *drive)
{
    if (drive->tray) {
        block_tray_free(drive->tray);
    }
    g_free(drive->channels);
    g_free(drive->threads);
    pthread_mutex_destroy(&drive->lock);
}

void mmc_reset(MmcDrive *drive)
{
    block_tray_close(drive->tray);
    block_tray_clear_error(drive->tray);
    power_on(drive);
}

void mmc_bus_reset(MmcDrive *drive)
{
    MUTEX_GUARD(&drive->lock);

    drive->state.locked = false;
    drive->state.sense = SENSE_NONE;
}

void mmc_set_sense(MmcDrive *drive, SCSISense sense)
{
    MUTEX_GUARD(&drive->lock);

    drive->state.sense = sense;
}

static char *describe_medium(uint32_t blocks)
{
    return blocks ? g_strdup_printf("a medium of %" PRIu32 " blocks", blocks)
                  : g_strdup("no medium");
}

static void load_state(MmcDrive *drive, const MmcState *state, StateIO *s)
{
    MUTEX_GUARD(&drive->lock);

    if (state->medium_event > MMC_EVENT_MEDIUM_REMOVED || state->sense > SENSE_MAX) {
        state_fail(s, "the event %u or the sense %#x is unknown", state->medium_event,
                   state->sense);
    } else if (state->blocks != drive->state.blocks) {
        g_autofree char *theirs = describe_medium(state->blocks);
        g_autofree char *ours = describe_medium(drive->state.blocks);

        state_fail(s, "the guest's drive has %s, but this one has %s", theirs, ours);
        error_append_hint(&s->error, "give the destination what is in the source's drive now");
    } else {
        drive->state = *state;
    }
}

void mmc_state(MmcDrive *drive, StateIO *s)
{
    MmcState state = copy_state(drive);

    STATE_FIELD(s, state.blocks);
    state_bool(s, &state.open);
    state_bool(s, &state.locked);
    state_bool(s, &state.changed);
    state_bool(s, &state.eject_requested);
    STATE_FIELD(s, state.medium_event);
    STATE_FIELD(s, state.sense);
    if (s->loading && state_ok(s)) {
        load_state(drive, &state, s);
        block_tray_loaded(drive->tray);
    }
}
