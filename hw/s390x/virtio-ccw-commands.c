/*
 * The channel commands of virtio-ccw, revisions 1 and 2. Their fields are big-endian, but for the
 * feature bits.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/virtio-ccw.h"

enum {
    CCW_WRITE_FEATURES = 0x11,
    CCW_READ_FEATURES = 0x12,
    CCW_SET_QUEUE = 0x13,
    CCW_WRITE_CONFIG = 0x21,
    CCW_READ_CONFIG = 0x22,
    CCW_WRITE_STATUS = 0x31,
    CCW_READ_QUEUE_CONFIG = 0x32,
    CCW_RESET = 0x33,
    CCW_SET_INDICATORS = 0x43,
    CCW_SET_CONFIG_INDICATORS = 0x53,
    CCW_READ_STATUS = 0x72,
    CCW_SET_ADAPTER_INDICATORS = 0x73,
    CCW_SET_REVISION = 0x83,
};

#define FEATURE_WORDS 2
#define FEATURE_WORD_BITS 32

/* A copy of a command's data, out of the guest's reach. */
typedef union Payload {
    uint8_t status;
    uint64_t address;
    struct {
        uint16_t revision, length;
    } revision;
    struct __attribute__((packed)) {
        uint32_t bits;
        uint8_t index;
    } features;
    struct {
        uint16_t index, size;
    } queue_config;
    struct {
        uint64_t desc;
        uint32_t reserved;
        uint16_t index, size;
        uint64_t driver, device;
    } queue;
    struct __attribute__((packed)) {
        uint64_t summary, indicators, first_bit;
        uint8_t isc;
    } adapter;
} Payload;

static ChannelResult set_revision(VirtIOCCWProxy *proxy, Payload *payload)
{
    uint16_t revision = be16toh(payload->revision.revision);

    if (proxy->revision || !revision || revision > proxy->conf.max_revision ||
        payload->revision.length) {
        return CHANNEL_REJECT;
    }
    proxy->revision = revision;
    return CHANNEL_OK;
}

static ChannelResult reset(VirtIOCCWProxy *proxy, Payload *payload)
{
    virtio_ccw_reset_device(proxy);
    return CHANNEL_OK;
}

static ChannelResult read_status(VirtIOCCWProxy *proxy, Payload *payload)
{
    payload->status = proxy->vdev->status;
    return CHANNEL_OK;
}

static ChannelResult write_status(VirtIOCCWProxy *proxy, Payload *payload)
{
    VirtIODevice *vdev = proxy->vdev;
    uint8_t features_ok = payload->status & VIRTIO_CONFIG_S_FEATURES_OK;

    if (!payload->status) {
        return reset(proxy, payload);
    }
    if (features_ok && !virtio_has_feature(vdev, VIRTIO_F_VERSION_1)) {
        return CHANNEL_REJECT;
    }
    virtio_set_status(vdev, payload->status);
    return features_ok & ~vdev->status ? CHANNEL_REJECT : CHANNEL_OK;
}

static ChannelResult read_features(VirtIOCCWProxy *proxy, Payload *payload)
{
    unsigned index = payload->features.index;

    payload->features.bits =
        index < FEATURE_WORDS ? proxy->vdev->host_features >> (index * FEATURE_WORD_BITS) : 0;
    return CHANNEL_OK;
}

static ChannelResult write_features(VirtIOCCWProxy *proxy, Payload *payload)
{
    unsigned shift = payload->features.index * FEATURE_WORD_BITS;

    if (payload->features.index < FEATURE_WORDS) {
        uint64_t others = proxy->vdev->guest_features & ~((uint64_t)UINT32_MAX << shift);

        virtio_set_features(proxy->vdev, others | (uint64_t)payload->features.bits << shift);
    }
    return CHANNEL_OK;
}

static VirtQueue *find_queue(const VirtIOCCWProxy *proxy, uint16_t be_index)
{
    unsigned index = be16toh(be_index);

    return index < proxy->vdev->num_queues ? &proxy->vdev->vqs[index] : NULL;
}

static ChannelResult read_queue_config(VirtIOCCWProxy *proxy, Payload *payload)
{
    const VirtQueue *vq = find_queue(proxy, payload->queue_config.index);

    payload->queue_config.size = vq ? htobe16(vq->max_size) : 0;
    return CHANNEL_OK;
}

/* The address 0 takes a queue away. */
static ChannelResult set_queue(VirtIOCCWProxy *proxy, Payload *payload)
{
    VirtQueue *vq = find_queue(proxy, payload->queue.index);
    unsigned size = be16toh(payload->queue.size);

    if (!vq || (payload->queue.desc && (!size || size > vq->max_size))) {
        return CHANNEL_PROGRAM_CHECK;
    }
    virtio_queue_reset(vq);
    if (payload->queue.desc) {
        vq->size = size;
        vq->desc_addr = be64toh(payload->queue.desc);
        vq->driver_addr = be64toh(payload->queue.driver);
        vq->device_addr = be64toh(payload->queue.device);
        virtio_queue_enable(vq);
    }
    return CHANNEL_OK;
}

static ChannelResult apply_indicators(VirtIOCCWProxy *proxy, VirtIOCCWIndicators indicators)
{
    return virtio_ccw_set_indicators(proxy, indicators) ? CHANNEL_OK : CHANNEL_PROGRAM_CHECK;
}

/* The two kinds of queue indicators exclude each other. */
static ChannelResult set_indicators(VirtIOCCWProxy *proxy, Payload *payload)
{
    if ((proxy->indicators.queues && proxy->indicators.adapter) ||
        proxy->vdev->num_queues > VIRTIO_CCW_CLASSIC_BITS) {
        return CHANNEL_REJECT;
    }
    return apply_indicators(proxy, (VirtIOCCWIndicators){ .queues = be64toh(payload->address),
                                                          .config = proxy->indicators.config });
}

static ChannelResult set_adapter_indicators(VirtIOCCWProxy *proxy, Payload *payload)
{
    VirtIOCCWIndicators indicators = {
        .queues = be64toh(payload->adapter.indicators),
        .config = proxy->indicators.config,
        .summary = be64toh(payload->adapter.summary),
        .first_bit = be64toh(payload->adapter.first_bit),
        .isc = payload->adapter.isc,
        .adapter = true,
    };

    if (proxy->indicators.queues && !proxy->indicators.adapter) {
        return CHANNEL_REJECT;
    }
    return apply_indicators(proxy, indicators);
}

static ChannelResult set_config_indicators(VirtIOCCWProxy *proxy, Payload *payload)
{
    VirtIOCCWIndicators indicators = proxy->indicators;

    indicators.config = be64toh(payload->address);
    return apply_indicators(proxy, indicators);
}

typedef struct Command {
    uint8_t code;
    uint8_t revision; /* the first that has it */
    uint8_t size;
    bool answers; /* the payload goes back to the guest */
    ChannelResult (*run)(VirtIOCCWProxy *proxy, Payload *payload);
} Command;

#define PAYLOAD(member) sizeof(((Payload *)NULL)->member)

static const Command commands[] = {
    { CCW_SET_REVISION, 0, PAYLOAD(revision), false, set_revision },
    { CCW_RESET, 1, 0, false, reset },
    { CCW_READ_STATUS, 2, PAYLOAD(status), true, read_status },
    { CCW_WRITE_STATUS, 1, PAYLOAD(status), false, write_status },
    { CCW_READ_FEATURES, 1, PAYLOAD(features), true, read_features },
    { CCW_WRITE_FEATURES, 1, PAYLOAD(features), false, write_features },
    { CCW_READ_QUEUE_CONFIG, 1, PAYLOAD(queue_config), true, read_queue_config },
    { CCW_SET_QUEUE, 1, PAYLOAD(queue), false, set_queue },
    { CCW_SET_INDICATORS, 1, PAYLOAD(address), false, set_indicators },
    { CCW_SET_ADAPTER_INDICATORS, 1, PAYLOAD(adapter), false, set_adapter_indicators },
    { CCW_SET_CONFIG_INDICATORS, 1, PAYLOAD(address), false, set_config_indicators },
};

static ChannelResult run_command(VirtIOCCWProxy *proxy, const Command *known, ChannelCommand *ccw)
{
    Payload payload;
    ChannelResult result;

    if (ccw->count < known->size) {
        return CHANNEL_PROGRAM_CHECK;
    }
    ccw->used = known->size;
    memcpy(&payload, ccw->data, known->size);
    result = known->run(proxy, &payload);
    if (known->answers) {
        memcpy(ccw->data, &payload, known->size);
    }
    return result;
}

/* A driver always transfers the space from its start, so a write has to find what has changed. */
static ChannelResult access_config(VirtIODevice *vdev, ChannelCommand *ccw)
{
    uint8_t config[VIRTIO_CONFIG_MAX];
    unsigned first = 0;

    ccw->used = MIN(ccw->count, vdev->config_size);
    virtio_config_read(vdev, 0, config, ccw->used);
    if (ccw->code == CCW_READ_CONFIG) {
        memcpy(ccw->data, config, ccw->used);
        return CHANNEL_OK;
    }
    while (first < ccw->used && config[first] == ccw->data[first]) {
        first++;
    }
    if (first < ccw->used) {
        virtio_config_write(vdev, first, ccw->data + first, ccw->used - first);
    }
    return CHANNEL_OK;
}

ChannelResult virtio_ccw_execute(Subchannel *sch, ChannelCommand *command)
{
    VirtIOCCWProxy *proxy = container_of(sch, VirtIOCCWProxy, sch);

    if (proxy->revision &&
        (command->code == CCW_READ_CONFIG || command->code == CCW_WRITE_CONFIG)) {
        return access_config(proxy->vdev, command);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (commands[i].code == command->code && commands[i].revision <= proxy->revision) {
            return run_command(proxy, &commands[i], command);
        }
    }
    return CHANNEL_REJECT;
}
