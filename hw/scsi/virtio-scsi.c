/*
 * The virtio-scsi controller: its properties, its configuration space and its life.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/virtio-disk.h"
#include "hw/scsi/bus.h"

/* The descriptors of a command's two headers. */
#define HEADER_SEGS 2
/* What seg_max was before it followed the size of the ring. */
#define FIXED_SEG_MAX 126
#define MAX_CDB_SIZE UINT8_MAX
#define MAX_SENSE_SIZE UINT16_MAX

const Prop virtio_scsi_props[] = {
    PROP(UINT, "num_queues", VirtIOSCSIConf, num_queues, "4294967295",
         "request queues; the default chooses them from the vCPUs"),
    PROP(UINT, "virtqueue_size", VirtIOSCSIConf, virtqueue_size, "256", "entries of each ring",
         .min = HEADER_SEGS + 1, .max = VIRTQUEUE_MAX_SIZE),
    PROP(BOOL, "seg_max_adjust", VirtIOSCSIConf, seg_max_adjust, "on",
         "let a command have as many segments as fit in the ring, in place of 126"),
    PROP(UINT, "max_sectors", VirtIOSCSIConf, max_sectors, "65535",
         "the largest transfer that the driver should send, in sectors"),
    PROP(UINT, "cmd_per_lun", VirtIOSCSIConf, cmd_per_lun, "128",
         "how many commands the driver should queue for each disk"),
    PROP(BOOL, "hotplug", VirtIOSCSIConf, hotplug, "on", "report disks that come and go"),
    PROP(BOOL, "param_change", VirtIOSCSIConf, param_change, "on",
         "report disks that change their size"),
    { 0 },
};

static uint32_t seg_max(const VirtIOSCSIConf *conf)
{
    return conf->seg_max_adjust ? conf->virtqueue_size - HEADER_SEGS : FIXED_SEG_MAX;
}

void virtio_scsi_conf_fill(const VirtIOSCSIConf *conf, unsigned queues, uint8_t *config)
{
    *(struct virtio_scsi_config *)config = (struct virtio_scsi_config){
        .num_queues = queues,
        .seg_max = seg_max(conf),
        .max_sectors = conf->max_sectors,
        .cmd_per_lun = conf->cmd_per_lun,
        .event_info_size = sizeof(struct virtio_scsi_event),
        .sense_size = VIRTIO_SCSI_SENSE_DEFAULT_SIZE,
        .cdb_size = VIRTIO_SCSI_CDB_DEFAULT_SIZE,
        .max_target = SCSI_MAX_TARGET,
        .max_lun = SCSI_MAX_LUN,
    };
}

static void read_config(VirtIODevice *vdev, uint8_t *config)
{
    const VirtIOSCSI *scsi = VIRTIO_SCSI(vdev);
    struct virtio_scsi_config *fields = (struct virtio_scsi_config *)config;

    virtio_scsi_conf_fill(&scsi->conf, vdev->plan.count, config);
    fields->sense_size = scsi->sense_size;
    fields->cdb_size = scsi->cdb_size;
}

static bool set_sizes(VirtIOSCSI *scsi, uint32_t cdb_size, uint32_t sense_size)
{
    if (cdb_size > MAX_CDB_SIZE || sense_size > MAX_SENSE_SIZE) {
        return false;
    }
    store_relaxed(&scsi->cdb_size, cdb_size);
    store_relaxed(&scsi->sense_size, sense_size);
    store_relaxed(&scsi->default_sizes, cdb_size == VIRTIO_SCSI_CDB_DEFAULT_SIZE &&
                                            sense_size == VIRTIO_SCSI_SENSE_DEFAULT_SIZE);
    return true;
}

static void write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset, unsigned size)
{
    const struct virtio_scsi_config *written = (const struct virtio_scsi_config *)config;

    if (!set_sizes(VIRTIO_SCSI(vdev), written->cdb_size, written->sense_size)) {
        virtio_error(vdev, "the driver set a cdb_size above 255 or a sense_size above 65535");
    }
}

static void clear_error(void *address, void *opaque, void *unused)
{
    const SCSIDisk *disk = opaque;

    if (disk->blk) {
        blk_clear_error(disk->blk);
    }
}

static void clear_errors(VirtIODevice *vdev)
{
    g_hash_table_foreach(VIRTIO_SCSI(vdev)->bus.addresses, clear_error, NULL);
}

static void reset(VirtIODevice *vdev)
{
    VirtIOSCSI *scsi = VIRTIO_SCSI(vdev);

    set_sizes(scsi, VIRTIO_SCSI_CDB_DEFAULT_SIZE, VIRTIO_SCSI_SENSE_DEFAULT_SIZE);
    store_relaxed(&scsi->events_missed, false);
    clear_errors(vdev);
    for (unsigned id = 0; id <= SCSI_MAX_TARGET && !scsi->conf.stateless; id++) {
        for (SCSIAttention attention = 0; attention < SCSI_ATTENTION_COUNT; attention++) {
            scsi_target_set_attention(&scsi->bus, id, attention,
                                      attention == SCSI_ATTENTION_POWER_ON);
        }
    }
}

static bool start(VirtIODevice *vdev, Error **errp)
{
    VIRTIO_SCSI(vdev)->bus.lanes = g_aligned_alloc0(vdev->num_lanes, sizeof(SCSILane), CACHE_LINE);
    return true;
}

static void stop_disk(void *address, void *opaque, void *unused)
{
    SCSIDisk *disk = opaque;

    if (disk->blk) {
        scsi_disk_stop(disk);
    }
}

static void stop(VirtIODevice *vdev)
{
    g_hash_table_foreach(VIRTIO_SCSI(vdev)->bus.addresses, stop_disk, NULL);
    g_clear_pointer(&VIRTIO_SCSI(vdev)->bus.lanes, g_aligned_free);
}

static void finalize(VirtIODevice *vdev)
{
    scsi_bus_finalize(&VIRTIO_SCSI(vdev)->bus);
}

void virtio_scsi_conf_describe(const VirtIOSCSIConf *conf, json_t *abi)
{
    json_object_update_new(
        abi, json_pack("{sI sb sI sI sb sb}", "virtqueue_size", (json_int_t)conf->virtqueue_size,
                       "seg_max_adjust", conf->seg_max_adjust, "max_sectors",
                       (json_int_t)conf->max_sectors, "cmd_per_lun", (json_int_t)conf->cmd_per_lun,
                       "hotplug", conf->hotplug, "param_change", conf->param_change));
}

static void describe(VirtIODevice *vdev, json_t *abi)
{
    virtio_scsi_conf_describe(&VIRTIO_SCSI(vdev)->conf, abi);
}

static void state(VirtIODevice *vdev, StateIO *s)
{
    VirtIOSCSI *scsi = VIRTIO_SCSI(vdev);
    uint32_t cdb_size = scsi->cdb_size;
    uint32_t sense_size = scsi->sense_size;

    STATE_FIELD(s, cdb_size);
    STATE_FIELD(s, sense_size);
    state_bool(s, &scsi->events_missed);
    if (s->loading && state_ok(s) && !set_sizes(scsi, cdb_size, sense_size)) {
        state_fail(s, "cdb_size %u or sense_size %u is too large", cdb_size, sense_size);
    }
}

static const VirtIODeviceOps virtio_scsi_ops = {
    .device_id = VIRTIO_ID_SCSI,
    .has_statistics = true,
    .request_overhead = sizeof(struct virtio_scsi_cmd_req) + sizeof(struct virtio_scsi_cmd_resp),
    .start = start,
    .stop = stop,
    .finalize = finalize,
    .read_config = read_config,
    .write_config = write_config,
    .reset = reset,
    .quiesce = virtio_disk_quiesce,
    .held = virtio_disk_held,
    .resume = clear_errors,
    .fail = virtio_scsi_fail_command,
    .describe = describe,
    .state = state,
};

QueuePlan *virtio_scsi_plan(VirtIOSCSI *scsi, Device *dev)
{
    scsi->vdev.dev = dev;
    queue_plan_init(&scsi->vdev.plan, dev, "num_queues", scsi->conf.num_queues,
                    VIRTIO_SCSI_AUTO_NUM_QUEUES, VIRTIO_SCSI_FIXED_QUEUES);
    return &scsi->vdev.plan;
}

uint64_t virtio_scsi_conf_features(const VirtIOSCSIConf *conf)
{
    return (conf->hotplug ? BIT(VIRTIO_SCSI_F_HOTPLUG) : 0) |
           (conf->param_change ? BIT(VIRTIO_SCSI_F_CHANGE) : 0);
}

bool virtio_scsi_realize(VirtIOSCSI *scsi, Error **errp)
{
    VirtIODevice *vdev = &scsi->vdev;
    uint16_t size = scsi->conf.virtqueue_size;
    VirtQueueSpec control = { VIRTQUEUE_CONTROL, size, .handle = virtio_scsi_handle_control };
    VirtQueueSpec event = { VIRTQUEUE_RECEIVE, size, .refilled = virtio_scsi_events_refilled };
    VirtQueueSpec request = { VIRTQUEUE_REQUEST, size, .handle = virtio_scsi_handle_command };

    if (!queue_plan_validate(&vdev->plan, vdev->dev, VIRTIO_QUEUE_MAX, errp)) {
        return false;
    }
    virtio_add_queues(vdev, 1, control);
    virtio_add_queues(vdev, 1, event);
    virtio_add_queues(vdev, vdev->plan.count, request);
    set_sizes(scsi, VIRTIO_SCSI_CDB_DEFAULT_SIZE, VIRTIO_SCSI_SENSE_DEFAULT_SIZE);
    scsi_bus_init(&scsi->bus, vdev->dev);
    return virtio_init(vdev, &virtio_scsi_ops, virtio_scsi_conf_features(&scsi->conf),
                       sizeof(struct virtio_scsi_config), errp);
}
