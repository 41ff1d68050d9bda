/*
 * vhost-user-blk: the features and the configuration space of a disk that a backend serves.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/block/vhost-user-blk.h"

#include "hw/block/virtio-blk.h"

#include <linux/virtio_blk.h>

#define CONFIG_FIELD(field)                                                                        \
    {                                                                                              \
        offsetof(struct virtio_blk_config, field), sizeof(((struct virtio_blk_config *)0)->field)  \
    }

/* A request's header and status take a descriptor each. */
#define NON_DATA_DESCRIPTORS 2
#define MIN_QUEUE_SIZE 4

#define BASE_FEATURES                                                                              \
    (BIT(VIRTIO_BLK_F_SIZE_MAX) | BIT(VIRTIO_BLK_F_SEG_MAX) | BIT(VIRTIO_BLK_F_GEOMETRY) |         \
     BIT(VIRTIO_BLK_F_RO) | BIT(VIRTIO_BLK_F_BLK_SIZE) | BIT(VIRTIO_BLK_F_FLUSH) |                 \
     BIT(VIRTIO_BLK_F_TOPOLOGY))

const Prop vhost_user_blk_props[] = {
    PROP(UINT, "num-queues", VhostUserBlkConf, num_queues, "65535",
         "request queues; 65535 is one for each vCPU, if the backend has as many",
         .max = UINT16_MAX),
    PROP(UINT, "queue-size", VhostUserBlkConf, queue_size, "128", "entries of each ring",
         .min = MIN_QUEUE_SIZE, .max = VIRTQUEUE_MAX_SIZE),
    PROP(BOOL, "config-wce", VhostUserBlkConf, config_wce, "on",
         "let the guest switch the write cache, if the backend can"),
    PROP(BOOL, "discard", VhostUserBlkConf, discard, "on", "offer discard, if the backend does"),
    PROP(BOOL, "write-zeroes", VhostUserBlkConf, write_zeroes, "on",
         "offer write-zeroes, if the backend does"),
    PROP(BOOL, "seg-max-adjust", VhostUserBlkConf, seg_max_adjust, "off",
         "lower the backend's seg_max to what fits in a ring"),
    PROP(INT, "bootindex", VhostUserBlkConf, bootindex, "-1", "its place in the boot order"),
    PROP_FIXED("inflight-migration", "off", "requests are drained before a migration ends"),
    PROP_FIXED("skip-get-vring-base-on-force-shutdown", "off",
               "backend-timeout-ms bounds the wait for the backend"),
    {},
};

static VhostUserBlk *blk_of(VirtIODevice *vdev)
{
    return container_of(vhost_user_of(vdev), VhostUserBlk, vu);
}

/* As in QEMU, it ends with the last field of a feature that may be offered. */
static unsigned config_size(const VhostUserBlkConf *conf)
{
    if (conf->write_zeroes) {
        return offsetof(struct virtio_blk_config, unused1);
    }
    return conf->discard ? offsetof(struct virtio_blk_config, max_write_zeroes_sectors)
                         : offsetof(struct virtio_blk_config, max_discard_sectors);
}

static struct virtio_blk_config guest_config(VirtIODevice *vdev)
{
    const VhostUserBlk *blk = blk_of(vdev);
    struct virtio_blk_config config;

    memcpy(&config, blk->vu.config, sizeof(config));
    config.num_queues = vdev->plan.count;
    if (blk->conf.seg_max_adjust) {
        config.seg_max = MIN(config.seg_max, blk->conf.queue_size - NON_DATA_DESCRIPTORS);
    }
    return config;
}

static void vhost_user_blk_read_config(VirtIODevice *vdev, uint8_t *bytes)
{
    struct virtio_blk_config config = guest_config(vdev);

    memcpy(bytes, &config, vdev->config_size);
}

static void vhost_user_blk_write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset,
                                        unsigned size)
{
    if (vdev->host_features & BIT(VIRTIO_BLK_F_CONFIG_WCE)) {
        vhost_user_write_config(vdev, config, offset, size);
    }
}

static json_t *describe_backend(VirtIODevice *vdev)
{
    struct virtio_blk_config c = guest_config(vdev);

    return json_pack("{sI sI sI sI si sI sI sI sI}", "capacity", (json_int_t)c.capacity, "size_max",
                     (json_int_t)c.size_max, "seg_max", (json_int_t)c.seg_max, "blk_size",
                     (json_int_t)c.blk_size, "physical_block_exp", c.physical_block_exp,
                     "max_discard_sectors", (json_int_t)c.max_discard_sectors, "max_discard_seg",
                     (json_int_t)c.max_discard_seg, "max_write_zeroes_sectors",
                     (json_int_t)c.max_write_zeroes_sectors, "max_write_zeroes_seg",
                     (json_int_t)c.max_write_zeroes_seg);
}

static void vhost_user_blk_describe(VirtIODevice *vdev, json_t *abi)
{
    const VhostUserBlk *blk = blk_of(vdev);
    const VhostUserBlkConf *conf = &blk->conf;

    json_object_update_new(abi, json_pack("{si sb sb sb sb}", "queue-size", conf->queue_size,
                                          "config-wce", conf->config_wce, "discard", conf->discard,
                                          "write-zeroes", conf->write_zeroes, "seg-max-adjust",
                                          conf->seg_max_adjust));
    vhost_describe(&blk->vu.vhost, abi);
    if (blk->vu.vhost.probed) {
        json_object_update_new(abi, describe_backend(vdev));
    }
}

static const VirtIODeviceOps vhost_user_blk_ops = {
    .device_id = VIRTIO_ID_BLOCK,
    .read_config = vhost_user_blk_read_config,
    .write_config = vhost_user_blk_write_config,
    .describe = vhost_user_blk_describe,
    VHOST_USER_DEVICE_OPS,
};

bool vhost_user_blk_probe(VhostUserBlk *blk, Device *dev, Error **errp)
{
    const VhostUserLayout layout = {
        .config_size = config_size(&blk->conf),
        .writable = CONFIG_FIELD(wce),
        .stable = CONFIG_FIELD(blk_size),
    };

    return vhost_user_probe(&blk->vu, dev, &layout, errp);
}

QueuePlan *vhost_user_blk_plan(VhostUserBlk *blk, Device *dev)
{
    VirtIODevice *vdev = &blk->vu.vhost.vdev;

    vdev->dev = dev;
    queue_plan_init(&vdev->plan, dev, "num-queues", blk->conf.num_queues,
                    VIRTIO_BLK_AUTO_NUM_QUEUES, 0);
    return &vdev->plan;
}

bool vhost_user_blk_realize(VhostUserBlk *blk, Error **errp)
{
    const VhostUserBlkConf *conf = &blk->conf;
    VirtIODevice *vdev = &blk->vu.vhost.vdev;
    uint64_t features = BASE_FEATURES | BIT(VIRTIO_BLK_F_MQ) |
                        (conf->config_wce ? BIT(VIRTIO_BLK_F_CONFIG_WCE) : 0) |
                        (conf->discard ? BIT(VIRTIO_BLK_F_DISCARD) : 0) |
                        (conf->write_zeroes ? BIT(VIRTIO_BLK_F_WRITE_ZEROES) : 0);

    if (!is_power_of_2(conf->queue_size)) {
        return error_setg(errp, "queue-size must be a power of 2, not %u", conf->queue_size);
    }
    if (!vhost_user_init(&blk->vu, &vhost_user_blk_ops, features, config_size(conf),
                         conf->queue_size, errp)) {
        return false;
    }
    if (vdev->plan.count == 1) {
        vdev->host_features &= ~BIT(VIRTIO_BLK_F_MQ);
    }
    return true;
}
