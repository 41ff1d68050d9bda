/*
 * The virtio-net device, whatever its transport. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/net/rx-filter.h"
#include "hw/virtio/vhost.h"
#include "net/netdev.h"

#include <linux/virtio_net.h>

/* The device's own feature bits that have a property are below this. */
#define VIRTIO_NET_SWITCHES (VIRTIO_NET_F_CTRL_MAC_ADDR + 1)

typedef struct VirtIONetConf {
    char *netdev, *mac;
    int32_t bootindex;
    uint16_t rx_queue_size, tx_queue_size, mtu;
    bool offers[VIRTIO_NET_SWITCHES];
} VirtIONetConf;

/* The first round is at once, the second after .initial_ms, and each pause is .step_ms longer. */
typedef struct Announcements {
    uint32_t rounds, initial_ms, step_ms, max_ms;
} Announcements;

typedef struct VirtIONetPair VirtIONetPair;

typedef struct VirtIONet {
    VhostDev vhost; /* without vhost-net, only its .vdev is used */
    VirtIONetConf conf;
    MacAddress mac; /* after a reset */
    NetdevTraits backend;
    unsigned num_pairs;

    /* From the start on. */
    Netdev *netdev;
    VirtIONetPair **pairs;
    Work control_work;
    bool link_down;
    bool filter_reported; /* and not queried since */
    Announcements announcements;
    guint announce_timer;

    /* What the driver has set, or has to do. */
    RxFilter filter;
    uint64_t declined_offloads;
    uint16_t active_pairs;
    bool must_announce;
} VirtIONet;

extern const Prop virtio_net_props[];

/* The property groups of a VirtIONet at offset @at of a device. */
#define VIRTIO_NET_PROP_GROUPS(at)                                                                 \
    { "virtio-device", virtio_props, (at) + offsetof(VirtIONet, vhost.vdev.conf) },                \
        { NULL, virtio_thread_props, (at) + offsetof(VirtIONet, vhost.vdev.threads) },             \
    {                                                                                              \
        "virtio-net-device", virtio_net_props, (at) + offsetof(VirtIONet, conf)                    \
    }

bool virtio_net_realize(VirtIONet *net, Device *dev, Error **errp);

/* ---- For QMP ---- */

/* Each VirtIONet that has started, the oldest first. */
const GSList *virtio_net_list(void);
void virtio_net_set_link(VirtIONet *net, bool up);
/* In place of any that are under way. They wait while the machine is paused. */
void virtio_net_announce(VirtIONet *net, Announcements announcements);
/* An rx_filter_info_type. The next change of the filter is an event again. */
json_t *virtio_net_query_filter(VirtIONet *net);
extern const PropType virtio_net_info_type;
json_t *virtio_net_query(VirtIONet *net);
