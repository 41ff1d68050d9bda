/*
 * Tells the switches where a guest is.
 *
 * The device knows only the NIC's own address, and sends RARP for it. The guest knows its VLANs and
 * the addresses behind it too, so it is asked as well.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-net-internal.h"

/* Several times, since a frame may be lost while a switch brings the port up. */
static const Announcements on_arrival = {
    .rounds = 5,
    .initial_ms = 50,
    .step_ms = 100,
    .max_ms = 550,
};

static void announce_once(VirtIONet *net)
{
    uint8_t frame[ETH_ZLEN];

    eth_make_rarp(frame, &net->filter.mac);
    pair_inject(net->pairs[0], frame, sizeof(frame));
    if (net_has_feature(net, VIRTIO_NET_F_GUEST_ANNOUNCE) &&
        net_has_feature(net, VIRTIO_NET_F_CTRL_VQ)) {
        net->must_announce = true;
        virtio_notify_config(&net->vhost.vdev);
    }
}

static gboolean next_round(void *opaque)
{
    VirtIONet *net = opaque;
    Announcements *left = &net->announcements;

    net->announce_timer = 0;
    if (net->vhost.vdev.paused) {
        return G_SOURCE_REMOVE; /* the guest may be running elsewhere by now */
    }
    announce_once(net);
    if (--left->rounds) {
        net->announce_timer = g_timeout_add(MIN(left->initial_ms, left->max_ms), next_round, net);
        left->initial_ms += left->step_ms;
    }
    return G_SOURCE_REMOVE;
}

void net_announce_resume(VirtIODevice *vdev)
{
    VirtIONet *net = net_of(vdev);

    if (net->announcements.rounds && !net->announce_timer) {
        net->announce_timer = g_timeout_add(0, next_round, net);
    }
}

void virtio_net_announce(VirtIONet *net, Announcements announcements)
{
    g_clear_handle_id(&net->announce_timer, g_source_remove);
    net->announcements = announcements;
    net_announce_resume(&net->vhost.vdev);
}

void net_announce_arrival(VirtIONet *net)
{
    virtio_net_announce(net, on_arrival);
}
