/*
 * virtio-net: its life, its configuration space and its saved state.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/event.h"
#include "virtio-net-internal.h"

#define CONTROL_QUEUE_SIZE 64

#define CONFIG_END(field)                                                                          \
    (offsetof(struct virtio_net_config, field) + sizeof(((struct virtio_net_config *)NULL)->field))

static const EventType events[] = {
    { "NIC_RX_FILTER_CHANGED",
      PROP_TABLE(MEMBER(STRING, "name", "the NIC"), MEMBER(STRING, "path", "its path")),
      "A driver has changed its receive filter. It is sent once until the next query-rx-filter." },
    {},
};

EVENT_REGISTER(events)

static GSList *nics;

/* ---- What the driver has set ---- */

void net_apply(VirtIONet *net)
{
    VirtIODevice *vdev = &net->vhost.vdev;
    bool mergeable = net_has_feature(net, VIRTIO_NET_F_MRG_RXBUF);
    PairSettings settings = {
        .filter = net->filter,
        .offloads = vdev->guest_features & GUEST_OFFLOADS & ~net->declined_offloads,
        .header_size = mergeable || net_has_feature(net, VIRTIO_F_VERSION_1)
                           ? sizeof(struct virtio_net_hdr_v1)
                           : sizeof(struct virtio_net_hdr),
        .mergeable = mergeable,
        .link_down = net->link_down,
    };
    NetdevSettings host = { settings.header_size, settings.offloads, net->active_pairs };
    g_autoptr(Error) err = NULL;

    if (!netdev_configure(net->netdev, host, &err) && rate_limit_allow(&vdev->log_limit)) {
        warn_report("%s: %s", vdev->name, err->message);
    }
    for (unsigned i = 0; i < net->num_pairs; i++) {
        settings.receives = i < net->active_pairs;
        pair_configure(net->pairs[i], &settings);
    }
}

void net_filter_changed(VirtIONet *net)
{
    const Device *dev = net->vhost.vdev.dev;

    net_apply(net);
    if (!net->filter_reported) {
        g_autofree char *path = device_path(dev, DEVICE_PATH_BACKEND);

        net->filter_reported = true;
        event_emit("NIC_RX_FILTER_CHANGED", json_pack("{ss ss}", "name", dev->label, "path", path));
    }
}

static void set_features(VirtIODevice *vdev)
{
    VirtIONet *net = net_of(vdev);

    net->filter.by_vlan = net_has_feature(net, VIRTIO_NET_F_CTRL_VLAN);
    if (!net_has_feature(net, VIRTIO_NET_F_MQ)) {
        net->active_pairs = 1;
    }
    net_apply(net);
}

/* set_features() follows. */
static void reset(VirtIODevice *vdev)
{
    VirtIONet *net = net_of(vdev);

    rx_filter_reset(&net->filter, net->mac);
    net->declined_offloads = 0;
    net->active_pairs = 1;
    net->must_announce = false;
}

static void read_config(VirtIODevice *vdev, uint8_t *bytes)
{
    const VirtIONet *net = net_of(vdev);
    struct virtio_net_config config = {
        .status = (net->link_down ? 0 : VIRTIO_NET_S_LINK_UP) |
                  (net->must_announce ? VIRTIO_NET_S_ANNOUNCE : 0),
        .max_virtqueue_pairs = net->num_pairs,
        .mtu = net->conf.mtu,
    };

    memcpy(config.mac, &net->filter.mac, sizeof(config.mac));
    memcpy(bytes, &config, sizeof(config));
}

/* Only a legacy driver that has no command for it sets its address here. */
static void write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset, unsigned size)
{
    VirtIONet *net = net_of(vdev);

    if (offset < CONFIG_END(mac) && !net_has_feature(net, VIRTIO_F_VERSION_1) &&
        !net_has_feature(net, VIRTIO_NET_F_CTRL_MAC_ADDR)) {
        memcpy(&net->filter.mac, config, sizeof(net->filter.mac));
        net_filter_changed(net);
    }
}

/* Nothing of the netdev is saved: the destination has its own. */
static void state(VirtIODevice *vdev, StateIO *s)
{
    VirtIONet *net = net_of(vdev);

    state_bool(s, &net->link_down);
    state_bool(s, &net->must_announce);
    STATE_FIELD(s, net->active_pairs);
    STATE_FIELD(s, net->declined_offloads);
    rx_filter_state(&net->filter, s);
    if (!net->active_pairs || net->active_pairs > net->num_pairs) {
        state_fail(s, "the guest uses %u pairs of queues, but the device has %u", net->active_pairs,
                   net->num_pairs);
        net->active_pairs = 1;
    }
    if (net->declined_offloads & ~GUEST_OFFLOADS) {
        state_fail(s, "the offloads %#" PRIx64 " are unknown", net->declined_offloads);
    }
    if (s->loading && state_ok(s)) {
        net_announce_arrival(net);
    }
}

/* ---- The queues. Context: their iothreads. ---- */

static VirtIONetPair *pair_of(const VirtQueue *vq)
{
    return net_of(vq->vdev)->pairs[vq->index / QUEUES_PER_PAIR];
}

static void control_refilled(VirtQueue *vq)
{
    main_loop_post(&net_of(vq->vdev)->control_work);
}

static void rx_refilled(VirtQueue *vq)
{
    if (vq->index == net_control_index(net_of(vq->vdev))) {
        control_refilled(vq);
    } else {
        pair_refilled(pair_of(vq));
    }
}

static void rx_stopping(VirtQueue *vq)
{
    pair_stopping(pair_of(vq));
}

static void transmit(VirtQueueElement *elem)
{
    pair_transmit(pair_of(elem->vq), elem);
}

static void add_queues(VirtIONet *net, bool has_control)
{
    VirtIODevice *vdev = &net->vhost.vdev;

    for (unsigned i = 0; i < net->num_pairs; i++) {
        virtio_add_queues(vdev, 1,
                          (VirtQueueSpec){ VIRTQUEUE_RECEIVE, net->conf.rx_queue_size, i,
                                           .refilled = rx_refilled, .stopping = rx_stopping,
                                           .ordered = true });
        virtio_add_queues(vdev, 1,
                          (VirtQueueSpec){ VIRTQUEUE_REQUEST, net->conf.tx_queue_size, i,
                                           .handle = transmit, .ordered = true });
    }
    vdev->busy_queues = vdev->num_queues;
    /* Its role is that of a receive queue, since the device pops each command itself. */
    virtio_add_queues(vdev, has_control,
                      (VirtQueueSpec){ VIRTQUEUE_RECEIVE, CONTROL_QUEUE_SIZE,
                                       .refilled = control_refilled, .ordered = true });
}

/* ---- Life ---- */

static void stop(VirtIODevice *vdev)
{
    VirtIONet *net = net_of(vdev);

    nics = g_slist_remove(nics, net);
    g_clear_handle_id(&net->announce_timer, g_source_remove);
    main_loop_cancel(&net->control_work);
    if (net->backend.vhost) {
        net_vhost_detach(net);
    }
    netdev_release(net->netdev);
    for (unsigned i = 0; i < net->num_pairs; i++) {
        pair_free(net->pairs[i]);
    }
    g_clear_pointer(&net->pairs, g_free);
}

static bool start(VirtIODevice *vdev, Error **errp)
{
    VirtIONet *net = net_of(vdev);

    net->netdev = netdev_claim(net->conf.netdev, vdev->name, errp);
    if (!net->netdev) {
        return false;
    }
    net->control_work.fn = net_serve_control;
    net->pairs = g_new(VirtIONetPair *, net->num_pairs);
    for (unsigned i = 0; i < net->num_pairs; i++) {
        net->pairs[i] = pair_new(&vdev->vqs[i * QUEUES_PER_PAIR], netdev_queue(net->netdev, i));
    }
    if (net->backend.vhost && !net_vhost_attach(net, errp)) {
        stop(vdev);
        return false;
    }
    reset(vdev);
    net_apply(net);
    nics = g_slist_append(nics, net);
    return true;
}

#define COMMON_OPS                                                                                 \
    .device_id = VIRTIO_ID_NET, .start = start, .stop = stop, .read_config = read_config,          \
    .write_config = write_config, .set_features = set_features, .reset = reset,                    \
    .resume = net_announce_resume, .describe = net_conf_describe, .state = state

static const VirtIODeviceOps plain_ops = { COMMON_OPS };

static const VirtIODeviceOps vhost_ops = {
    COMMON_OPS,
    .backend_takes = net_vhost_backend_takes,
    .start_rings = net_vhost_start_rings,
    .stop_rings = net_vhost_stop_rings,
    .set_dirty_logging = net_vhost_set_dirty_logging,
};

/* It ends with the last field that is in use, which keeps a legacy BAR small. */
static unsigned config_size(uint64_t features)
{
    if (features & BIT(VIRTIO_NET_F_MTU)) {
        return CONFIG_END(mtu);
    }
    return features & BIT(VIRTIO_NET_F_MQ) ? CONFIG_END(max_virtqueue_pairs) : CONFIG_END(status);
}

bool virtio_net_realize(VirtIONet *net, Device *dev, Error **errp)
{
    VirtIODevice *vdev = &net->vhost.vdev;
    uint64_t features;

    if (!net_conf_resolve(net, dev, &features, errp)) {
        return false;
    }
    add_queues(net, features & BIT(VIRTIO_NET_F_CTRL_VQ));
    vdev->plan.fds += net->backend.vhost ? vdev->busy_queues : 0; /* for the kernel's calls */
    return virtio_init(vdev, net->backend.vhost ? &vhost_ops : &plain_ops, features,
                       config_size(features), errp);
}

/* ---- For QMP ---- */

const GSList *virtio_net_list(void)
{
    return nics;
}

void virtio_net_set_link(VirtIONet *net, bool up)
{
    if (net->link_down == up) {
        net->link_down = !up;
        net_apply(net);
        virtio_restart_vhost(&net->vhost.vdev);
        virtio_notify_config(&net->vhost.vdev);
    }
}

json_t *virtio_net_query_filter(VirtIONet *net)
{
    net->filter_reported = false;
    return rx_filter_info(&net->filter, net->vhost.vdev.name);
}

const PropType virtio_net_info_type = PROP_TYPE(
    "NicInfo", MEMBER(STRING, "name", "the NIC"), MEMBER(STRING, "netdev", "its backend"),
    MEMBER(BOOL, "up", "the link, as set_link has left it"),
    MEMBER(UINT, "queues", "the pairs of queues that receive"),
    MEMBER(BOOL, "vhost", "the kernel moves the frames at present, and counts no drops here"),
    MEMBER(UINT, "rx-dropped", "frames that the guest could not take; not those that it filters"),
    MEMBER(UINT, "tx-dropped", "frames of the guest's that were not sent"));

json_t *virtio_net_query(VirtIONet *net)
{
    const VirtIODevice *vdev = &net->vhost.vdev;
    uint64_t received = 0, sent = 0;

    for (unsigned i = 0; i < net->num_pairs; i++) {
        pair_add_drops(net->pairs[i], &received, &sent);
    }
    return json_pack("{ss so sb si sb sI sI}", "name", vdev->name, "netdev",
                     json_text(net->conf.netdev), "up", !net->link_down, "queues",
                     net->active_pairs, "vhost",
                     vdev->vhost_started && virtqueue_is_vhost(vdev->vqs), "rx-dropped",
                     (json_int_t)received, "tx-dropped", (json_int_t)sent);
}
