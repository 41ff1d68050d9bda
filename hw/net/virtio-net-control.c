/*
 * The control queue of virtio-net.
 *
 * A command may reconfigure the tap, which waits for a lock of the kernel's, and concerns every
 * iothread. So the main loop takes each one from the ring and completes it, with the BQL held in
 * between. No ring can stop meanwhile, so a drain never waits for the main loop.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-net-internal.h"

#define COMMAND_BATCH 16

typedef struct Command {
    VirtQueue *vq;
    VirtQueueElement *elem;
    struct virtio_net_ctrl_hdr header;
    uint64_t read; /* how many bytes have been taken */
    virtio_net_ctrl_ack ack;
} Command;

static uint64_t bytes_left(const Command *command)
{
    return command->elem->out_len - command->read;
}

static bool take(Command *command, void *field, size_t size)
{
    const VirtQueueElement *elem = command->elem;
    size_t got = iov_to_buf(elem->out, elem->out_num, command->read, field, size);

    command->read += got;
    return got == size;
}

#define TAKE(command, field) take(command, &(field), sizeof(field))

static bool set_rx_mode(RxFilter *filter, Command *command)
{
    uint8_t on;

    if (command->header.cmd >= RX_MODES || !TAKE(command, on)) {
        return false;
    }
    filter->modes[command->header.cmd] = on;
    return true;
}

static bool take_table(Command *command, MacTable *table)
{
    uint32_t entries;

    if (!TAKE(command, entries) || entries > bytes_left(command) / sizeof(MacAddress)) {
        return false;
    }
    table->overflow = entries > MAC_TABLE_SIZE;
    table->count = table->overflow ? 0 : entries;
    command->read += table->overflow ? entries * sizeof(MacAddress) : 0;
    return take(command, table->macs, table->count * sizeof(MacAddress));
}

static bool set_addresses(RxFilter *filter, Command *command)
{
    switch (command->header.cmd) {
    case VIRTIO_NET_CTRL_MAC_ADDR_SET:
        return TAKE(command, filter->mac) && !bytes_left(command);
    case VIRTIO_NET_CTRL_MAC_TABLE_SET:
        return take_table(command, &filter->unicast) && take_table(command, &filter->multicast) &&
               !bytes_left(command);
    default:
        return false;
    }
}

static bool set_vlan(RxFilter *filter, Command *command)
{
    uint16_t id;

    if (command->header.cmd > VIRTIO_NET_CTRL_VLAN_DEL || !TAKE(command, id) || id >= VLAN_IDS) {
        return false;
    }
    rx_filter_set_vlan(filter, id, command->header.cmd == VIRTIO_NET_CTRL_VLAN_ADD);
    return true;
}

/* On a copy, so that a command that fails changes nothing. */
static bool change_filter(VirtIONet *net, Command *command, bool (*change)(RxFilter *, Command *))
{
    RxFilter filter = net->filter;

    if (!change(&filter, command)) {
        return false;
    }
    net->filter = filter;
    net_filter_changed(net);
    return true;
}

/* Also when none was due: the driver answers each round, and they may overlap. */
static bool acknowledge(VirtIONet *net, const Command *command)
{
    if (command->header.cmd != VIRTIO_NET_CTRL_ANNOUNCE_ACK) {
        return false;
    }
    net->must_announce = false;
    return true;
}

static bool set_pairs(VirtIONet *net, Command *command)
{
    uint16_t pairs;

    if (command->header.cmd != VIRTIO_NET_CTRL_MQ_VQ_PAIRS_SET ||
        !net_has_feature(net, VIRTIO_NET_F_MQ) || !TAKE(command, pairs) || !pairs ||
        pairs > net->num_pairs) {
        return false;
    }
    net->active_pairs = pairs;
    net_apply(net);
    return true;
}

static bool set_offloads(VirtIONet *net, Command *command)
{
    uint64_t offloads;

    if (command->header.cmd != VIRTIO_NET_CTRL_GUEST_OFFLOADS_SET ||
        !net_has_feature(net, VIRTIO_NET_F_CTRL_GUEST_OFFLOADS) || !TAKE(command, offloads) ||
        offloads & ~(net->vhost.vdev.guest_features & GUEST_OFFLOADS)) {
        return false;
    }
    net->declined_offloads = GUEST_OFFLOADS & ~offloads;
    net_apply(net);
    return true;
}

/* Drivers set the filter without having taken each feature for it, and give up if that fails. */
static bool execute(VirtIONet *net, Command *command)
{
    switch (command->header.class) {
    case VIRTIO_NET_CTRL_RX:
        return change_filter(net, command, set_rx_mode);
    case VIRTIO_NET_CTRL_MAC:
        return change_filter(net, command, set_addresses);
    case VIRTIO_NET_CTRL_VLAN:
        return change_filter(net, command, set_vlan);
    case VIRTIO_NET_CTRL_ANNOUNCE:
        return acknowledge(net, command);
    case VIRTIO_NET_CTRL_MQ:
        return set_pairs(net, command);
    case VIRTIO_NET_CTRL_GUEST_OFFLOADS:
        return set_offloads(net, command);
    default:
        return false;
    }
}

/* Context: the queue's iothread, as for the next. */
static void pop_command(void *opaque)
{
    Command *command = opaque;
    const VirtQueueElement *elem = command->elem = virtqueue_pop(command->vq);

    if (elem && (elem->overlong || !elem->in_len || !TAKE(command, command->header))) {
        virtqueue_drop(g_steal_pointer(&command->elem),
                       "a control command has no header, or no room for its result");
    }
}

static void complete_command(void *opaque)
{
    Command *command = opaque;
    VirtQueueElement *elem = command->elem;

    virtqueue_push(elem,
                   iov_from_buf(elem->in, elem->in_num, 0, &command->ack, sizeof(command->ack)));
}

void net_serve_control(Work *work)
{
    VirtIONet *net = container_of(work, VirtIONet, control_work);
    VirtQueue *vq = &net->vhost.vdev.vqs[net_control_index(net)];

    for (unsigned i = 0; i < COMMAND_BATCH; i++) {
        Command command = { vq };

        iothread_call(vq->thread, pop_command, &command);
        if (!command.elem) {
            return;
        }
        command.ack = execute(net, &command) ? VIRTIO_NET_OK : VIRTIO_NET_ERR;
        iothread_call(vq->thread, complete_command, &command);
    }
    main_loop_post(work);
}
