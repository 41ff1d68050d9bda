/*
 * The virtio-ccw transport: its queue policy, its indicators and the life of its devices.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/virtio-ccw.h"

#define VIRTIO_CCW_CU_TYPE 0x3832

const Prop virtio_ccw_props[] = {
    PROP(STRING, "devno", VirtIOCCWConf, devno, NULL,
         "the device's address, as in fe.0.0001; the default is the first free one"),
    PROP(UINT, QUEUE_SOFT_CAP_PROPERTY, VirtIOCCWConf, max_auto_queues, "4",
         "the most request queues that an automatic count gives", .min = 1,
         .max = VIRTIO_QUEUE_MAX),
    PROP(UINT, "max_revision", VirtIOCCWConf, max_revision, "2",
         "the newest revision of the transport that a driver may choose", .min = 1,
         .max = VIRTIO_CCW_MAX_REVISION),
    PROP(BOOL, "ioeventfd", VirtIOCCWConf, ioeventfd, "on",
         "no effect: it concerns the exits of a CPU, and this machine has none"),
    { 0 },
};

static VirtIOCCWProxy *proxy_of(Device *dev)
{
    return container_of(dev, VirtIOCCWProxy, dev);
}

/* ---- Indicators ---- */

static bool is_unset_or_ram(const VirtIOCCWProxy *proxy, uint64_t addr, uint64_t size)
{
    return !addr || guest_memory_map(proxy->dev.machine->memory, addr, size);
}

bool virtio_ccw_set_indicators(VirtIOCCWProxy *proxy, VirtIOCCWIndicators indicators)
{
    unsigned queues = proxy->vdev->num_queues;
    uint64_t bits = indicators.adapter ? indicators.first_bit + queues : VIRTIO_CCW_CLASSIC_BITS;

    if (indicators.first_bit > UINT32_MAX || indicators.isc > CSS_MAX_ISC ||
        (indicators.queues && (bits < queues || (indicators.adapter && !indicators.summary))) ||
        !is_unset_or_ram(proxy, indicators.queues, DIV_ROUND_UP(bits, 8)) ||
        !is_unset_or_ram(proxy, indicators.config, VIRTIO_CCW_CLASSIC_BITS / 8) ||
        !is_unset_or_ram(proxy, indicators.summary, 1)) {
        return false;
    }
    pthread_mutex_lock(&proxy->lock);
    proxy->indicators = indicators;
    pthread_mutex_unlock(&proxy->lock);
    return true;
}

/* Returns the byte as it was. The driver clears bits at the same time. */
static uint8_t set_bits(const VirtIOCCWProxy *proxy, uint64_t addr, uint8_t bits)
{
    const Machine *machine = proxy->dev.machine;
    uint8_t old = atomic_or((uint8_t *)guest_memory_map(machine->memory, addr, 1), bits);

    dirty_log_mark(load_acquire(&machine->dirty_log), addr, 1);
    return old;
}

/* Classic indicators are a big-endian word, and count from its least significant bit. */
static void notify_classic(VirtIOCCWProxy *proxy, uint64_t addr, unsigned bit)
{
    if (addr) {
        set_bits(proxy, addr + (VIRTIO_CCW_CLASSIC_BITS - 1 - bit) / 8, 1U << (bit % 8));
        subchannel_alert(&proxy->sch);
    }
}

/* Adapter indicators count from the left. While the summary is set, the driver is still looking. */
static void notify_adapter(VirtIOCCWProxy *proxy, unsigned queue)
{
    const VirtIOCCWIndicators *indicators = &proxy->indicators;
    uint64_t bit = indicators->first_bit + queue;

    set_bits(proxy, indicators->queues + bit / 8, 1U << (7 - bit % 8));
    if (!set_bits(proxy, indicators->summary, 1)) {
        css_adapter_interrupt(proxy->sch.css, indicators->isc);
    }
}

static void notify(VirtQueue *vq)
{
    VirtIOCCWProxy *proxy = vq->vdev->transport_state;

    pthread_mutex_lock(&proxy->lock);
    if (proxy->indicators.adapter && proxy->indicators.queues) {
        notify_adapter(proxy, vq->index);
    } else {
        notify_classic(proxy, proxy->indicators.queues, vq->index);
    }
    pthread_mutex_unlock(&proxy->lock);
}

static void notify_config(VirtIODevice *vdev)
{
    VirtIOCCWProxy *proxy = vdev->transport_state;

    notify_classic(proxy, proxy->indicators.config, 0);
}

static const VirtIOTransportOps transport_ops = {
    .notify = notify,
    .notify_config = notify_config,
};

/* ---- The subchannel ---- */

void virtio_ccw_reset_device(VirtIOCCWProxy *proxy)
{
    virtio_reset(proxy->vdev);
    virtio_ccw_set_indicators(proxy, (VirtIOCCWIndicators){ 0 });
}

static void subchannel_disabled(Subchannel *sch)
{
    container_of(sch, VirtIOCCWProxy, sch)->revision = 0;
}

static bool kick(Subchannel *sch, uint64_t queue)
{
    VirtIODevice *vdev = container_of(sch, VirtIOCCWProxy, sch)->vdev;

    if (queue >= vdev->num_queues) {
        return false;
    }
    virtqueue_kick(&vdev->vqs[queue]);
    return true;
}

static const SubchannelOps subchannel_ops = {
    .execute = virtio_ccw_execute,
    .disabled = subchannel_disabled,
    .kick = kick,
};

/* ---- The device ---- */

void virtio_ccw_auto_queues(VirtIOCCWProxy *proxy, QueuePlan *plan)
{
    proxy->vdev = container_of(plan, VirtIODevice, plan);
    pthread_mutex_init(&proxy->lock, NULL);
    /* An interrupt goes to whichever CPU is free, so a queue for each of many gains little. */
    queue_plan_per_vcpu(plan, &proxy->dev, proxy->conf.max_auto_queues, QUEUE_ORIGIN_SOFT_CAP);
}

bool virtio_ccw_plug(VirtIOCCWProxy *proxy, Error **errp)
{
    VirtIODevice *vdev = proxy->vdev;

    if (!virtio_machine_plug(vdev, &proxy->dev, &transport_ops, proxy, errp)) {
        return false;
    }
    /* The legacy interface would have big-endian rings, and no command resets a single ring. */
    vdev->host_features &= ~(VIRTIO_LEGACY_FEATURES | BIT(VIRTIO_F_RING_RESET));
    vdev->host_features |= BIT(VIRTIO_F_VERSION_1);
    proxy->sch.turn = &proxy->dev.turn;
    proxy->sch.ops = &subchannel_ops;
    proxy->sch.cu_type = VIRTIO_CCW_CU_TYPE;
    proxy->sch.cu_model = vdev->ops->device_id;
    return css_add(container_of(proxy->dev.bus, ChannelSubsystem, bus), &proxy->sch,
                   proxy->conf.devno, errp);
}

static bool ccw_start(Device *dev, Error **errp)
{
    if (!virtio_machine_start(proxy_of(dev)->vdev, errp)) {
        return false;
    }
    if (proxy_of(dev)->conf.ioeventfd &&
        device_prop_origin(dev, "ioeventfd") >= PROP_ORIGIN_GLOBAL) {
        note_report("%s: ioeventfd=on has no effect, as this machine has no CPU", dev->label);
    }
    if (dev->hotplugged) {
        css_report(&proxy_of(dev)->sch);
    }
    return true;
}

static void ccw_stop(Device *dev)
{
    virtio_machine_stop(proxy_of(dev)->vdev);
    css_report(&proxy_of(dev)->sch);
}

static void ccw_finalize(Device *dev)
{
    VirtIOCCWProxy *proxy = proxy_of(dev);

    if (proxy->sch.css) {
        css_remove(&proxy->sch);
    }
    if (proxy->vdev) {
        virtio_finalize(proxy->vdev);
        pthread_mutex_destroy(&proxy->lock);
    }
}

static void ccw_reset(Device *dev)
{
    VirtIOCCWProxy *proxy = proxy_of(dev);

    virtio_ccw_reset_device(proxy);
    proxy->revision = 0;
    subchannel_reset(&proxy->sch);
}

static void ccw_set_running(Device *dev, bool running)
{
    virtio_set_running(proxy_of(dev)->vdev, running);
}

/* A channel device goes without asking; the guest reads of it in a channel report. */
static bool ccw_unplug_request(Device *dev, Error **errp)
{
    machine_unplugged(dev);
    return true;
}

static void ccw_describe(Device *dev, json_t *abi)
{
    VirtIOCCWProxy *proxy = proxy_of(dev);
    g_autofree char *devno = subchannel_devno(&proxy->sch);

    virtio_describe(proxy->vdev, abi);
    json_object_set_new(abi, "devno", json_string(devno));
    json_object_set_new(abi, "subchannel", json_integer(proxy->sch.number));
    json_object_set_new(abi, "max_revision", json_integer(proxy->conf.max_revision));
}

static void ccw_state(Device *dev, StateIO *s)
{
    VirtIOCCWProxy *proxy = proxy_of(dev);
    VirtIOCCWIndicators indicators = proxy->indicators;

    subchannel_state(&proxy->sch, s);
    STATE_FIELD(s, proxy->revision);
    STATE_FIELD(s, indicators.queues);
    STATE_FIELD(s, indicators.config);
    STATE_FIELD(s, indicators.summary);
    STATE_FIELD(s, indicators.first_bit);
    STATE_FIELD(s, indicators.isc);
    state_bool(s, &indicators.adapter);
    if (proxy->revision > proxy->conf.max_revision ||
        !virtio_ccw_set_indicators(proxy, indicators)) {
        state_fail(s, "the revision or the indicators of virtio-ccw are invalid");
    }
    virtio_state(proxy->vdev, s);
}

void virtio_ccw_type_register(DeviceType *type)
{
    type->bus = BUS_CCW;
    type->start = ccw_start;
    type->stop = ccw_stop;
    type->finalize = ccw_finalize;
    type->reset = ccw_reset;
    type->set_running = ccw_set_running;
    type->unplug_request = ccw_unplug_request;
    type->describe = ccw_describe;
    type->state = ccw_state;
    device_type_register(type);
}
