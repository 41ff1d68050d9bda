/*
 * The virtio-blk device: its properties, features and configuration space.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-blk-request.h"
#include "hw/block/virtio-disk.h"

#define MAX_SECTORS (BLOCK_REQUEST_MAX_BYTES >> BLOCK_SECTOR_BITS)
/* A request needs a descriptor for its header and one for its status. */
#define REQUEST_OVERHEAD 2
#define LIBVIRT_NODE_PREFIX "libvirt-"
#define CONFIG_END(field)                                                                          \
    (offsetof(struct virtio_blk_config, field) + sizeof(((struct virtio_blk_config *)0)->field))

const Prop virtio_blk_props[] = {
    PROP(UINT, "num-queues", VirtIOBlockConf, num_queues, "65535",
         "request queues, 1..1024; 65535: as many as the vCPUs and the transport gain from"),
    PROP(UINT, "queue-size", VirtIOBlockConf, queue_size, "256",
         "entries of each ring: a power of 2, 4..1024"),
    PROP(BOOL, "seg-max-adjust", VirtIOBlockConf, seg_max_adjust, "on",
         "let the segments of a request follow queue-size; off: 126"),
    PROP(STRING, "serial", VirtIOBlockConf, serial, NULL, "the serial number; 20 bytes are shown"),
    PROP(BOOL, "config-wce", VirtIOBlockConf, config_wce, "on",
         "let the guest turn the write cache on and off"),
    PROP(BOOL, "x-enable-wce-if-config-wce", VirtIOBlockConf, wce_if_config_wce, "on",
         "offer flushes even if the write cache starts off"),
    PROP(BOOL, "discard", VirtIOBlockConf, discard, "on", "offer discard requests"),
    PROP(BOOL, "report-discard-granularity", VirtIOBlockConf, report_discard_granularity, "on",
         "show discard_granularity to the guest"),
    PROP(BOOL, "write-zeroes", VirtIOBlockConf, write_zeroes, "on", "offer write-zeroes requests"),
    PROP(UINT, "max-discard-sectors", VirtIOBlockConf, max_discard_sectors, "4194303",
         "the longest discard", .min = 1, .max = MAX_SECTORS),
    PROP(UINT, "max-write-zeroes-sectors", VirtIOBlockConf, max_write_zeroes_sectors, "4194303",
         "the longest write-zeroes", .min = 1, .max = MAX_SECTORS),
    PROP_FIXED("scsi", "off", "virtio-blk passes no SCSI commands through; use virtio-scsi"),
    PROP_TUNING("request-merging", "off", "requests reach the host kernel as they are, in batches"),
    { 0 },
};

/* The properties above that a guest sees as they are. */
static const char *const visible_props[] = {
    "queue-size",
    "seg-max-adjust",
    "serial",
    "config-wce",
    "x-enable-wce-if-config-wce",
    "discard",
    "report-discard-granularity",
    "write-zeroes",
    "max-discard-sectors",
    "max-write-zeroes-sectors",
};

/* A driver that cannot flush gets write-through, whatever the cache is set to. */
static void update_write_back(VirtIODevice *vdev)
{
    VirtIOBlock *vblk = virtio_blk_of(vdev);

    store_relaxed(&vblk->write_back,
                  vblk->write_cache && virtio_has_feature(vdev, VIRTIO_BLK_F_FLUSH));
}

/* A track is a whole number of logical blocks, unless the disk already divides evenly. */
static uint8_t sectors_per_track(const VirtIOBlock *vblk)
{
    const BlockGeometry *geometry = &vblk->geometry;
    uint32_t block = vblk->conf.block.logical_block_size;
    uint64_t bytes = vblk->sectors << BLOCK_SECTOR_BITS;

    if (geometry->secs && bytes / geometry->heads / geometry->secs % block) {
        return ALIGN_DOWN(geometry->secs, block >> BLOCK_SECTOR_BITS);
    }
    return geometry->secs;
}

static void virtio_blk_read_config(VirtIODevice *vdev, uint8_t *bytes)
{
    const VirtIOBlock *vblk = virtio_blk_of(vdev);
    const VirtIOBlockConf *conf = &vblk->conf;
    const BlockConf *block = &conf->block;
    bool negotiated = vdev->status & (VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
    bool own_granularity =
        conf->report_discard_granularity && block->discard_granularity != BLOCK_CONF_DISCARD_AUTO;
    struct virtio_blk_config config = {
        .capacity = vblk->sectors,
        .seg_max =
            conf->seg_max_adjust ? conf->queue_size - REQUEST_OVERHEAD : VIRTIO_BLK_FIXED_SEG_MAX,
        .geometry = { vblk->geometry.cyls, vblk->geometry.heads, sectors_per_track(vblk) },
        .blk_size = block->logical_block_size,
        .physical_block_exp = __builtin_ctz(block->physical_block_size / block->logical_block_size),
        .min_io_size = block->min_io_size / block->logical_block_size,
        .opt_io_size = block->opt_io_size / block->logical_block_size,
        .wce = negotiated ? vblk->write_back : vblk->write_cache,
        .num_queues = vdev->num_queues,
    };

    if (conf->discard) {
        config.max_discard_sectors = conf->max_discard_sectors;
        config.max_discard_seg = 1;
        config.discard_sector_alignment =
            (own_granularity ? block->discard_granularity : config.blk_size) >> BLOCK_SECTOR_BITS;
    }
    if (conf->write_zeroes) {
        config.max_write_zeroes_sectors = conf->max_write_zeroes_sectors;
        config.max_write_zeroes_seg = 1;
        config.write_zeroes_may_unmap = 1;
    }
    memcpy(bytes, &config, vdev->config_size);
}

static void virtio_blk_write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset,
                                    unsigned size)
{
    size_t wce = offsetof(struct virtio_blk_config, wce);

    if (vdev->host_features & BIT(VIRTIO_BLK_F_CONFIG_WCE) && offset <= wce &&
        wce < offset + size) {
        virtio_blk_of(vdev)->write_cache = config[wce];
        update_write_back(vdev);
    }
}

static void virtio_blk_reset(VirtIODevice *vdev)
{
    VirtIOBlock *vblk = virtio_blk_of(vdev);

    vblk->write_cache = block_conf_write_cache(&vblk->conf.block, vblk->blk);
    blk_clear_error(vblk->blk);
}

static void virtio_blk_resume(VirtIODevice *vdev)
{
    VirtIOBlock *vblk = virtio_blk_of(vdev);

    blk_clear_error(vblk->blk);
    if (vblk->known_sectors && vblk->known_sectors != vblk->sectors) {
        virtio_notify_config(vdev);
    }
    vblk->known_sectors = 0;
}

static void virtio_blk_resized(void *opaque)
{
    VirtIOBlock *vblk = opaque;

    store_relaxed(&vblk->sectors, blk_size(vblk->blk) >> BLOCK_SECTOR_BITS);
    virtio_notify_config(&vblk->vdev);
}

static void virtio_blk_active_changed(void *opaque, bool active)
{
    virtio_disk_active_changed(&((VirtIOBlock *)opaque)->vdev, active);
}

static void virtio_blk_stop(VirtIODevice *vdev)
{
    VirtIOBlock *vblk = virtio_blk_of(vdev);

    g_clear_pointer(&vblk->blk, blk_detach);
    g_clear_pointer(&vblk->channels, g_free);
}

/* libvirt knows a disk only by QEMU's path for it. Other clients have been promised its id. */
static char *libvirt_path(const VirtIOBlock *vblk)
{
    const Device *dev = vblk->vdev.dev;

    return dev && dev->id && g_str_has_prefix(vblk->conf.block.drive, LIBVIRT_NODE_PREFIX)
               ? device_path(dev, DEVICE_PATH_BACKEND)
               : NULL;
}

static bool virtio_blk_start(VirtIODevice *vdev, Error **errp)
{
    VirtIOBlock *vblk = virtio_blk_of(vdev);
    const VirtIOBlockConf *conf = &vblk->conf;
    g_autofree char *path = libvirt_path(vblk);
    BlockUser user = {
        .name = vdev->name,
        .path = path,
        .read_only = conf->read_only,
        .opaque = vblk,
        .resized = virtio_blk_resized,
        .active_changed = virtio_blk_active_changed,
        .owner = vdev,
        .is_export = vdev->transport->remote_guest,
    };

    vblk->blk = block_conf_attach(&conf->block, user, errp);
    if (!vblk->blk) {
        return false;
    }
    vblk->channels = virtio_disk_channels(vdev, vblk->blk, errp);
    if (!vblk->channels) {
        virtio_blk_stop(vdev);
        return false;
    }

    vblk->sectors = blk_size(vblk->blk) >> BLOCK_SECTOR_BITS;
    vblk->read_only = blk_read_only(vblk->blk);
    if (vdev->host_features & BIT(VIRTIO_BLK_F_GEOMETRY)) {
        vblk->geometry = block_conf_geometry(&conf->block, vblk->blk);
    }
    virtio_blk_reset(vdev);
    if (vblk->read_only) {
        vdev->host_features |= BIT(VIRTIO_BLK_F_RO);
    }
    if (vblk->write_cache || (conf->config_wce && conf->wce_if_config_wce)) {
        vdev->host_features |= BIT(VIRTIO_BLK_F_FLUSH);
    }
    return true;
}

static void virtio_blk_describe(VirtIODevice *vdev, json_t *abi)
{
    const VirtIOBlock *vblk = virtio_blk_of(vdev);
    const VirtIOBlockConf *conf = &vblk->conf;

    if (vblk->blk) {
        json_object_set_new(abi, "read-only", json_boolean(vblk->read_only));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(visible_props); i++) {
        json_object_set_new(abi, visible_props[i],
                            prop_get(props_find(virtio_blk_props, visible_props[i]), conf));
    }
    block_conf_describe(&conf->block, abi);
}

static void virtio_blk_state(VirtIODevice *vdev, StateIO *s)
{
    VirtIOBlock *vblk = virtio_blk_of(vdev);
    uint64_t sectors = vblk->known_sectors ?: vblk->sectors;
    bool read_only = vblk->read_only;
    BlockGeometry geometry = vblk->geometry; /* guessed from a size that may have changed since */

    STATE_FIELD(s, sectors);
    STATE_FIELD(s, geometry.cyls);
    STATE_FIELD(s, geometry.heads);
    STATE_FIELD(s, geometry.secs);
    state_bool(s, &read_only);
    state_bool(s, &vblk->write_cache);
    if (sectors > vblk->sectors) {
        state_fail(s, "the guest's disk has %" PRIu64 " sectors, but this image only %" PRIu64,
                   sectors, vblk->sectors);
    } else if (read_only != vblk->read_only) {
        state_fail(s, "the guest's disk is %s, but this one is not",
                   read_only ? "read-only" : "writable");
    } else if (geometry.secs && !geometry.heads) {
        state_fail(s, "the disk's geometry has no heads");
    } else {
        vblk->geometry = geometry;
        vblk->known_sectors = s->loading ? sectors : vblk->known_sectors;
    }
}

static const VirtIODeviceOps virtio_blk_ops = {
    .device_id = VIRTIO_ID_BLOCK,
    .has_statistics = true,
    .request_overhead = sizeof(struct virtio_blk_outhdr) + sizeof(uint8_t),
    .start = virtio_blk_start,
    .stop = virtio_blk_stop,
    .read_config = virtio_blk_read_config,
    .write_config = virtio_blk_write_config,
    .set_features = update_write_back,
    .reset = virtio_blk_reset,
    .quiesce = virtio_disk_quiesce,
    .held = virtio_disk_held,
    .resume = virtio_blk_resume,
    .fail = virtio_blk_fail,
    .describe = virtio_blk_describe,
    .state = virtio_blk_state,
};

QueuePlan *virtio_blk_plan(VirtIOBlock *vblk, Device *dev)
{
    vblk->vdev.dev = dev;
    queue_plan_init(&vblk->vdev.plan, dev, "num-queues", vblk->conf.num_queues,
                    VIRTIO_BLK_AUTO_NUM_QUEUES, 0);
    return &vblk->vdev.plan;
}

static bool validate(const VirtIOBlock *vblk, Error **errp)
{
    const VirtIOBlockConf *conf = &vblk->conf;
    const Device *dev = vblk->vdev.dev;

    if (!block_conf_validate(&conf->block, errp) ||
        (dev && !machine_check_reference(dev->machine->drives, conf->block.drive,
                                         "-drive or -blockdev", errp))) {
        return false;
    }
    if (conf->queue_size <= REQUEST_OVERHEAD || conf->queue_size > VIRTQUEUE_MAX_SIZE ||
        !is_power_of_2(conf->queue_size)) {
        return error_setg(errp, "queue-size must be a power of 2 from 4 to %d, not %" PRIu32,
                          VIRTQUEUE_MAX_SIZE, conf->queue_size);
    }
    if (conf->serial && strlen(conf->serial) > VIRTIO_BLK_ID_BYTES) {
        warn_report("serial '%s' is too long: the guest sees its first %d bytes", conf->serial,
                    VIRTIO_BLK_ID_BYTES);
    }
    return true;
}

bool virtio_blk_realize(VirtIOBlock *vblk, Error **errp)
{
    const VirtIOBlockConf *conf = &vblk->conf;
    VirtIODevice *vdev = &vblk->vdev;
    uint64_t features = BIT(VIRTIO_BLK_F_SEG_MAX) | BIT(VIRTIO_BLK_F_GEOMETRY) |
                        BIT(VIRTIO_BLK_F_BLK_SIZE) | BIT(VIRTIO_BLK_F_TOPOLOGY);
    unsigned config_size = CONFIG_END(num_queues);

    if (conf->config_wce) {
        features |= BIT(VIRTIO_BLK_F_CONFIG_WCE);
    }
    if (conf->discard) {
        features |= BIT(VIRTIO_BLK_F_DISCARD);
        config_size = CONFIG_END(discard_sector_alignment);
    }
    if (conf->write_zeroes) {
        features |= BIT(VIRTIO_BLK_F_WRITE_ZEROES);
        config_size = CONFIG_END(unused1);
    }
    if (!validate(vblk, errp) ||
        !queue_plan_validate(&vdev->plan, vdev->dev, VIRTIO_QUEUE_MAX, errp)) {
        return false;
    }
    if (vdev->plan.count > 1) {
        features |= BIT(VIRTIO_BLK_F_MQ);
    }
    vdev->plan.fds++; /* the image */
    virtio_add_queues(
        vdev, vdev->plan.count,
        (VirtQueueSpec){ VIRTQUEUE_REQUEST, conf->queue_size, .handle = virtio_blk_handle });
    return virtio_init(vdev, &virtio_blk_ops, features, config_size, errp);
}
