/*
 * The ublk export: its options, and the life of its device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/ublk/ublk.h"

#include "block/drive.h"
#include "block/record.h"
#include "util/fd-limit.h"

#include <fcntl.h>

/* The control device, the character device and the record. */
#define EXPORT_FDS 3

typedef struct UblkExport {
    Export export;
    ExportBlockSizes sizes;
    uint32_t dev_id, num_queues, queue_size;

    bool reserved;
    BlockBackend *blk;
    GuestRecord *record;
    UblkControl *control;
    struct ublksrv_ctrl_dev_info info;
    uint32_t block_size;
    bool recovering, started;
    char *path; /* of the block device; NULL until the kernel's device is ours */
    int fd;
    GPtrArray *queues;
} UblkExport;

static const Prop ublk_props[] = {
    PROP(UINT, "dev-id", UblkExport, dev_id, "4294967295",
         "the N of /dev/ublkbN; else the one that waits for this image, or a free one"),
    PROP(UINT, "num-queues", UblkExport, num_queues, NULL, "else one for each CPU of the host",
         .min = 1, .max = UINT16_MAX),
    PROP(UINT, "queue-size", UblkExport, queue_size, "128", "requests in flight on each queue",
         .min = 1, .max = UBLK_MAX_QUEUE_DEPTH),
    { 0 },
};

static UblkExport *ublk_of(Export *export)
{
    return container_of(export, UblkExport, export);
}

static int command(UblkExport *ublk, unsigned op)
{
    return ublk_command(ublk->control, UBLK_ENCODE(op), ublk->info.dev_id, NULL, 0, getpid());
}

/*
 * The kernel keeps this with the device, and so a successor knows which is its image's. It is of
 * the node that the options name: after a snapshot the one that is served is an overlay.
 */
static uint64_t image_tag(const ExportConf *conf)
{
    const char *name = block_node_filename(block_lookup(conf->node_name, NULL));
    char *real = realpath(name, NULL);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, real ?: name, -1);

    free(real);
    digest[2 * sizeof(uint64_t)] = '\0';
    return g_ascii_strtoull(digest, NULL, 16);
}

static uint64_t disk_sectors(const BlockBackend *blk, uint32_t block_size)
{
    return ALIGN_DOWN(blk_size(blk), block_size) >> BLOCK_SECTOR_BITS;
}

static struct ublk_params disk_params(const BlockBackend *blk, const BlockConf *conf)
{
    uint8_t logical = __builtin_ctz(conf->logical_block_size);
    uint8_t physical = __builtin_ctz(conf->physical_block_size);
    uint32_t most =
        ALIGN_DOWN(BLOCK_REQUEST_MAX_BYTES, conf->physical_block_size) >> BLOCK_SECTOR_BITS;

    return (struct ublk_params){
        .len = sizeof(struct ublk_params),
        .types = UBLK_PARAM_TYPE_BASIC | UBLK_PARAM_TYPE_DISCARD,
        .basic = {
            .attrs = (blk_read_only(blk) ? UBLK_ATTR_READ_ONLY : 0) |
                     (block_conf_write_cache(conf, blk) ? UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA : 0),
            .logical_bs_shift = logical,
            .physical_bs_shift = physical,
            .io_min_shift = physical,
            .io_opt_shift = physical,
            .max_sectors = UBLK_MAX_REQUEST_BYTES >> BLOCK_SECTOR_BITS,
            .dev_sectors = disk_sectors(blk, conf->logical_block_size),
        },
        .discard = {
            .discard_granularity = conf->physical_block_size,
            .max_discard_sectors = blk_can_discard(blk) ? most : 0,
            .max_write_zeroes_sectors = most,
            .max_discard_segments = 1,
        },
    };
}

static void resized(void *opaque)
{
    const UblkExport *ublk = opaque;

    if (ublk->started && !ublk->export.stopping &&
        ublk_set_size(ublk->control, ublk->info.dev_id,
                      disk_sectors(ublk->blk, ublk->block_size))) {
        warn_report("%s: %s keeps its size until the export is removed and added again; "
                    "a live resize needs Linux 6.16",
                    ublk->export.conf.id, ublk->path);
    }
}

static bool open_record(UblkExport *ublk, uint32_t id, bool resumes, Error **errp)
{
    g_autofree char *path = g_strdup_printf("/dev/ublkb%" PRIu32, id);

    g_clear_pointer(&ublk->record, guest_record_close);
    ublk->record = guest_record_of_device(path, ublk->blk, resumes, errp);
    return ublk->record;
}

static bool check_files(void *opaque, uint32_t id, Error **errp)
{
    return open_record(opaque, id, ublk_in_use(id), errp);
}

static bool claim_device(UblkExport *ublk, const BlockConf *conf, Error **errp)
{
    UblkDisk disk = { disk_params(ublk->blk, conf), check_files, ublk };

    ublk->block_size = conf->logical_block_size;
    ublk->info = (struct ublksrv_ctrl_dev_info){
        .nr_hw_queues = ublk->num_queues ?: export_host_queues(),
        .queue_depth = ublk->queue_size,
        .max_io_buf_bytes = UBLK_MAX_REQUEST_BYTES,
        .dev_id = ublk->dev_id,
        .flags = UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE | UBLK_F_UPDATE_SIZE,
        .ublksrv_flags = image_tag(&ublk->export.conf),
    };
    if (!ublk_claim(ublk->control, &ublk->info, &disk, &ublk->recovering, errp)) {
        return false;
    }
    g_autofree char *path = g_strdup_printf("/dev/ublkc%" PRIu32, ublk->info.dev_id);

    ublk->path = g_strdup_printf("/dev/ublkb%" PRIu32, ublk->info.dev_id);
    if (ublk->num_queues && ublk->num_queues != ublk->info.nr_hw_queues) {
        note_report("%s: %s has %u queues, as %s", ublk->export.conf.id, ublk->path,
                    ublk->info.nr_hw_queues,
                    ublk->recovering ? "before" : "the host has no more CPUs");
    }
    if (!ublk->recovering && !open_record(ublk, ublk->info.dev_id, false, errp)) {
        return false;
    }
    ublk->fd = open(path, O_RDWR | O_CLOEXEC);
    return ublk->fd >= 0 || error_setg_errno(errp, errno, "cannot open %s", path);
}

static bool start_queues(UblkExport *ublk, Error **errp)
{
    for (unsigned i = 0; i < ublk->info.nr_hw_queues; i++) {
        IOThread *thread = export_iothread(&ublk->export.conf, i, errp);
        UblkQueue *queue = thread ? ublk_queue_new(ublk->fd, i, ublk->info.queue_depth, ublk->blk,
                                                   thread, ublk->export.conf.writethrough, errp)
                                  : NULL;

        if (!queue) {
            return false;
        }
        g_ptr_array_add(ublk->queues, queue);
    }
    return true;
}

static bool ublk_start(Export *export, Error **errp)
{
    UblkExport *ublk = ublk_of(export);
    BlockUser user = { export->conf.id, .read_only = !export->conf.writable,
                       .opaque = ublk,  .resized = resized,
                       .owner = export, .is_export = true };
    BlockConf conf = { 0 };

    ublk->fd = -1;
    ublk->queues = g_ptr_array_new();
    ublk->reserved = export_check_iothreads(&export->conf, errp) &&
                     export_configure_disk(&conf, &export->conf, &ublk->sizes, errp) &&
                     fd_limit_reserve(EXPORT_FDS, errp);
    ublk->blk = ublk->reserved ? block_conf_attach(&conf, user, errp) : NULL;
    if (!ublk->blk || !export_check_writable(ublk->blk, export->conf.writable, errp)) {
        return false;
    }
    if (!blk_is_active(ublk->blk)) {
        return error_setg(errp,
                          "the node '%s' is inactive, and the kernel reads a new disk at once",
                          export->conf.node_name);
    }
    ublk->control = ublk_control_open(errp);
    if (!ublk->control || !claim_device(ublk, &conf, errp) || !start_queues(ublk, errp)) {
        return false;
    }
    int ret = command(ublk, ublk->recovering ? UBLK_CMD_END_USER_RECOVERY : UBLK_CMD_START_DEV);

    ublk->started = !ret;
    resized(ublk); /* the image may have grown while the device waited for a server */
    return !ret || error_setg_errno(errp, -ret, "cannot start %s", ublk->path);
}

static bool ublk_has_client(Export *export)
{
    return ublk_in_use(ublk_of(export)->info.dev_id);
}

static void remove_device(UblkExport *ublk)
{
    for (unsigned i = 0; i < ublk->queues->len; i++) {
        ublk_queue_give_up(ublk->queues->pdata[i]);
    }
    bql_unlock();
    command(ublk, UBLK_CMD_STOP_DEV); /* writes back what the kernel has cached */
    bql_lock();
    for (unsigned i = 0; i < ublk->queues->len; i++) {
        ublk_queue_free(ublk->queues->pdata[i]);
    }
    close_fd(&ublk->fd);
    ublk_delete(ublk->control, ublk->info.dev_id);
}

static void leave_device(UblkExport *ublk)
{
    for (unsigned i = 0; i < ublk->queues->len; i++) {
        ublk_queue_abandon(ublk->queues->pdata[i]);
    }
    close_fd(&ublk->fd);
    note_report("%s: %s is in use, and its I/O waits for the next server", ublk->export.conf.id,
                ublk->path);
}

static void ublk_stop(Export *export)
{
    UblkExport *ublk = ublk_of(export);

    if (ublk->path) {
        bool wanted =
            ublk->started ? export->exiting && ublk_in_use(ublk->info.dev_id) : ublk->recovering;

        (wanted ? leave_device : remove_device)(ublk);
    }
    g_clear_pointer(&ublk->record, guest_record_close);
    g_clear_pointer(&ublk->control, ublk_control_close);
    g_clear_pointer(&ublk->blk, blk_detach);
    fd_limit_release(ublk->reserved ? EXPORT_FDS : 0);
    g_ptr_array_unref(ublk->queues);
    g_free(ublk->path);
}

static void ublk_describe(Export *export, json_t *info)
{
    json_object_set_new(info, "device", json_string(ublk_of(export)->path));
}

static const PropGroup ublk_groups[] = {
    { NULL, ublk_props, 0 },
    { NULL, export_block_size_props, offsetof(UblkExport, sizes) },
    { 0 },
};

static const ExportType ublk_export = {
    .name = "ublk",
    .help = "a block device of this host, /dev/ublkbN",
    .size = sizeof(UblkExport),
    .groups = ublk_groups,
    .prepare = ublk_prepare,
    .start = ublk_start,
    .has_client = ublk_has_client,
    .stop = ublk_stop,
    .describe = ublk_describe,
};

EXPORT_TYPE_REGISTER(ublk_export)
