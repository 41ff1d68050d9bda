/*
 * What the parts of virtio-net share. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/net/virtio-net.h"

/* Each pair is a receive queue and then a transmit queue. */
#define QUEUES_PER_PAIR 2

#define GUEST_SEGMENT_OFFLOADS                                                                     \
    (BIT(VIRTIO_NET_F_GUEST_TSO4) | BIT(VIRTIO_NET_F_GUEST_TSO6) | BIT(VIRTIO_NET_F_GUEST_UFO))
#define GUEST_OFFLOADS                                                                             \
    (GUEST_SEGMENT_OFFLOADS | BIT(VIRTIO_NET_F_GUEST_CSUM) | BIT(VIRTIO_NET_F_GUEST_ECN))

static inline VirtIONet *net_of(const VirtIODevice *vdev)
{
    return container_of(vdev, VirtIONet, vhost.vdev);
}

static inline bool net_has_feature(const VirtIONet *net, unsigned bit)
{
    return virtio_has_feature(&net->vhost.vdev, bit);
}

/*
 * The control queue follows the pairs that the driver knows of. Without VIRTIO_NET_F_MQ that is
 * one, whatever the device has. Context: also an iothread, while one of its rings runs.
 */
static inline unsigned net_control_index(const VirtIONet *net)
{
    return QUEUES_PER_PAIR * (net_has_feature(net, VIRTIO_NET_F_MQ) ? net->num_pairs : 1);
}

/* ---- virtio-net.c ---- */

/* Bring the netdev and the iothreads in line with what the driver and the user have set. */
void net_apply(VirtIONet *net);
/* The same, and tell the monitors. */
void net_filter_changed(VirtIONet *net);

/* ---- virtio-net-conf.c ---- */

/* Check the properties, and settle the address, the pairs and *@features. */
bool net_conf_resolve(VirtIONet *net, Device *dev, uint64_t *features, Error **errp);
void net_conf_describe(VirtIODevice *vdev, json_t *abi);

/* ---- virtio-net-pair.c ---- */

/* An iothread has its own copy, so that a frame needs no lock. */
typedef struct PairSettings {
    RxFilter filter;
    uint64_t offloads; /* that received frames may use */
    unsigned header_size;
    bool mergeable, link_down, receives;
} PairSettings;

/* @rx is followed by the transmit queue. */
VirtIONetPair *pair_new(VirtQueue *rx, NetQueue *host);
/* After netdev_release(). */
void pair_free(VirtIONetPair *pair);
void pair_configure(VirtIONetPair *pair, const PairSettings *settings);
/* Its rings are stopped: let no frame wake its thread until they run again. */
void pair_rest(VirtIONetPair *pair);
/* Send a frame of the device's own, unless the link is down or the netdev is busy. */
void pair_inject(VirtIONetPair *pair, void *frame, size_t size);
void pair_add_drops(const VirtIONetPair *pair, uint64_t *received, uint64_t *sent);

/* Context: the pair's iothread. */
void pair_refilled(VirtIONetPair *pair);
void pair_stopping(VirtIONetPair *pair);
void pair_transmit(VirtIONetPair *pair, VirtQueueElement *elem);

/* ---- virtio-net-control.c ---- */

/* The function of .control_work. */
void net_serve_control(Work *work);

/* ---- virtio-net-announce.c ---- */

/* The guest has come from another host. */
void net_announce_arrival(VirtIONet *net);
/* The machine goes on. */
void net_announce_resume(VirtIODevice *vdev);

/* ---- virtio-net-vhost.c ---- */

bool net_vhost_attach(VirtIONet *net, Error **errp);
/* Also after an attach that failed. */
void net_vhost_detach(VirtIONet *net);
/* The hooks of the same names. */
bool net_vhost_backend_takes(const VirtQueue *vq);
bool net_vhost_start_rings(VirtIODevice *vdev, Error **errp);
void net_vhost_stop_rings(VirtIODevice *vdev);
bool net_vhost_set_dirty_logging(VirtIODevice *vdev, bool on, Error **errp);
