/*
 * The properties of virtio-net, and what a guest is offered as a result.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-net-internal.h"

#define MIN_QUEUE_SIZE 256
#define FIRST_DEFAULT_MAC UINT64_C(0x525400123456)

#define SWITCH(name, bit, def, help)                                                               \
    PROP(BOOL, name, VirtIONetConf, offers[VIRTIO_NET_F_##bit], def, help)
#define NO_USO "UDP segmentation needs Linux 6.2 on every host that the guest may move to"
#define NO_HASHES "the tap chooses the queue of each flow"

const Prop virtio_net_props[] = {
    PROP(STRING, "netdev", VirtIONetConf, netdev, NULL, "the id of a -netdev"),
    PROP(STRING, "mac", VirtIONetConf, mac, NULL,
         "its address; the first free one from 52:54:00:12:34:56 if left out"),
    PROP(INT, "bootindex", VirtIONetConf, bootindex, "-1",
         "its place in the firmware's boot order; there is no option ROM"),
    PROP(UINT, "rx_queue_size", VirtIONetConf, rx_queue_size, "256", "entries of each receive ring",
         .min = MIN_QUEUE_SIZE, .max = VIRTQUEUE_MAX_SIZE),
    PROP(UINT, "tx_queue_size", VirtIONetConf, tx_queue_size, "256",
         "entries of each transmit ring", .min = MIN_QUEUE_SIZE, .max = VIRTQUEUE_MAX_SIZE),
    PROP(UINT, "host_mtu", VirtIONetConf, mtu, "0", "the MTU that the guest is told; 0 for none"),
    SWITCH("mq", MQ, "off", "offer a pair of queues for each queue of the tap"),
    SWITCH("mrg_rxbuf", MRG_RXBUF, "on", "offer to spread a frame over several buffers"),
    SWITCH("csum", CSUM, "on", "on a tap: take frames with a partial checksum"),
    SWITCH("host_tso4", HOST_TSO4, "on", "on a tap: take large TCP segments over IPv4"),
    SWITCH("host_tso6", HOST_TSO6, "on", "on a tap: the same over IPv6"),
    SWITCH("host_ecn", HOST_ECN, "on", "on a tap: the same with ECN"),
    SWITCH("host_ufo", HOST_UFO, "on", "on a tap: take large UDP datagrams"),
    SWITCH("guest_csum", GUEST_CSUM, "on", "on a tap: offer frames with a partial checksum"),
    SWITCH("guest_tso4", GUEST_TSO4, "on", "on a tap: offer large TCP segments over IPv4"),
    SWITCH("guest_tso6", GUEST_TSO6, "on", "on a tap: the same over IPv6"),
    SWITCH("guest_ecn", GUEST_ECN, "on", "on a tap: the same with ECN"),
    SWITCH("guest_ufo", GUEST_UFO, "on", "on a tap: offer large UDP datagrams"),
    SWITCH("status", STATUS, "on", "show the state of the link"),
    SWITCH("guest_announce", GUEST_ANNOUNCE, "on", "ask the guest to announce itself"),
    SWITCH("ctrl_vq", CTRL_VQ, "on", "offer the control queue"),
    SWITCH("ctrl_rx", CTRL_RX, "on", "offer to filter by address"),
    SWITCH("ctrl_rx_extra", CTRL_RX_EXTRA, "on", "offer further modes of that filter"),
    SWITCH("ctrl_vlan", CTRL_VLAN, "on", "offer to filter by VLAN"),
    SWITCH("ctrl_mac_addr", CTRL_MAC_ADDR, "on", "let the driver change the address"),
    SWITCH("ctrl_guest_offloads", CTRL_GUEST_OFFLOADS, "on",
           "on a tap: let the driver switch its receive offloads"),
    PROP_FIXED("tx", "bh", "frames are sent at once"),
    PROP_FIXED("gso", "off", "drivers use host_tso4 and the like"),
    PROP_FIXED("host_uso", "off", NO_USO),
    PROP_FIXED("guest_uso4", "off", NO_USO),
    PROP_FIXED("guest_uso6", "off", NO_USO),
    PROP_FIXED("guest_rsc_ext", "off", "only the host's kernel joins segments"),
    PROP_FIXED("rss", "off", NO_HASHES),
    PROP_FIXED("hash", "off", NO_HASHES),
    PROP_FIXED("failover", "off", "no host device can be passed through"),
    PROP_FIXED("speed", "-1", "the guest is told no speed"),
    PROP_FIXED("duplex", NULL, "the guest is told no speed"),
    {},
};

#define TAP_FEATURES                                                                               \
    (BIT(VIRTIO_NET_F_CSUM) | BIT(VIRTIO_NET_F_GUEST_CSUM) | BIT(VIRTIO_NET_F_CTRL_GUEST_OFFLOADS))

/* As the specification has them: .features need one of .any_of. Each row relies on those above. */
static const struct {
    uint64_t features, any_of;
} dependencies[] = {
    { BIT(VIRTIO_NET_F_HOST_TSO4) | BIT(VIRTIO_NET_F_HOST_TSO6) | BIT(VIRTIO_NET_F_HOST_UFO),
      BIT(VIRTIO_NET_F_CSUM) },
    { BIT(VIRTIO_NET_F_HOST_ECN), BIT(VIRTIO_NET_F_HOST_TSO4) | BIT(VIRTIO_NET_F_HOST_TSO6) },
    { GUEST_SEGMENT_OFFLOADS, BIT(VIRTIO_NET_F_GUEST_CSUM) },
    { BIT(VIRTIO_NET_F_GUEST_ECN), BIT(VIRTIO_NET_F_GUEST_TSO4) | BIT(VIRTIO_NET_F_GUEST_TSO6) },
    { BIT(VIRTIO_NET_F_CTRL_RX) | BIT(VIRTIO_NET_F_CTRL_VLAN) | BIT(VIRTIO_NET_F_CTRL_MAC_ADDR) |
          BIT(VIRTIO_NET_F_CTRL_GUEST_OFFLOADS) | BIT(VIRTIO_NET_F_GUEST_ANNOUNCE) |
          BIT(VIRTIO_NET_F_MQ),
      BIT(VIRTIO_NET_F_CTRL_VQ) },
    { BIT(VIRTIO_NET_F_CTRL_RX_EXTRA), BIT(VIRTIO_NET_F_CTRL_RX) },
    { BIT(VIRTIO_NET_F_GUEST_ANNOUNCE), BIT(VIRTIO_NET_F_STATUS) },
};

/* The feature that @prop switches, as a mask; 0 if it is another kind of property. */
static uint64_t feature_of(const Prop *prop)
{
    return prop->kind == PROP_KIND_BOOL ? BIT(prop->offset - offsetof(VirtIONetConf, offers)) : 0;
}

static void warn_of_missing(const Device *dev, uint64_t missing, const char *why)
{
    for (const Prop *prop = virtio_net_props; prop->name; prop++) {
        if (missing & feature_of(prop) &&
            device_prop_origin(dev, prop->name) == PROP_ORIGIN_EXPLICIT) {
            warn_report("%s: %s=on has no effect, since %s", dev->label, prop->name, why);
        }
    }
}

static uint64_t choose_features(const VirtIONet *net, const Device *dev)
{
    uint64_t wanted = BIT(VIRTIO_NET_F_MAC) | (net->conf.mtu ? BIT(VIRTIO_NET_F_MTU) : 0);
    uint64_t features;

    for (unsigned bit = 0; bit < VIRTIO_NET_SWITCHES; bit++) {
        wanted |= net->conf.offers[bit] ? BIT(bit) : 0;
    }
    features = net->backend.offloads ? wanted : wanted & ~TAP_FEATURES;
    for (size_t i = 0; i < G_N_ELEMENTS(dependencies); i++) {
        features &= features & dependencies[i].any_of ? UINT64_MAX : ~dependencies[i].features;
    }
    warn_of_missing(dev, wanted & ~features,
                    net->backend.offloads ? "it builds on a feature that is off"
                                          : "it needs a tap, or a feature that is off");
    return features;
}

static bool mac_is_taken(const Machine *machine, const MacAddress *mac)
{
    for (unsigned i = 0; i < machine->devices->len; i++) {
        Device *dev = machine->devices->pdata[i];
        g_autoptr(json_t) text = dev->type->category == DEVICE_CATEGORY_NETWORK
                                     ? device_prop_get(dev, "mac", NULL)
                                     : NULL;
        MacAddress other;

        if (text && mac_parse(json_string_value(text), &other) && mac_equal(mac, &other)) {
            return true;
        }
    }
    return false;
}

static MacAddress first_free_mac(const Machine *machine)
{
    for (uint64_t number = FIRST_DEFAULT_MAC;; number++) {
        uint64_t bytes = htobe64(number << (sizeof(number) - ETH_ALEN) * CHAR_BIT);
        MacAddress mac;

        memcpy(&mac, &bytes, sizeof(mac));
        if (!mac_is_taken(machine, &mac)) {
            return mac;
        }
    }
}

static bool resolve_mac(VirtIONet *net, const Machine *machine, Error **errp)
{
    if (!net->conf.mac) {
        net->mac = first_free_mac(machine);
        g_autoptr(json_t) text = mac_to_json(&net->mac);

        net->conf.mac = g_strdup(json_string_value(text));
        return true;
    }
    if (!mac_parse(net->conf.mac, &net->mac) || mac_is_multicast(&net->mac) ||
        mac_equal(&net->mac, &(MacAddress){ 0 })) {
        error_set(errp, 0, "mac must be a unicast Ethernet address, not '%s'", net->conf.mac);
        error_append_hint(errp, "write it as in mac=52:54:00:12:34:56");
        return false;
    }
    return true;
}

static bool resolve_netdev(VirtIONet *net, const Machine *machine, Error **errp)
{
    const char *id = net->conf.netdev;

    if (!id) {
        error_set(errp, 0, "netdev is required");
        error_append_hint(errp, "add -netdev user,id=net0 and netdev=net0, or use -nic");
        return false;
    }
    if (!machine_check_reference(machine->netdevs, id, "-netdev", errp)) {
        return false;
    }
    net->backend = netdev_traits(json_object_get(machine->netdevs, id));
    return true;
}

static bool check_sizes(const VirtIONetConf *conf, Error **errp)
{
    if (!is_power_of_2(conf->rx_queue_size) || !is_power_of_2(conf->tx_queue_size)) {
        return error_setg(errp, "rx_queue_size and tx_queue_size must be 256, 512 or 1024");
    }
    return !conf->mtu || conf->mtu >= ETH_MIN_MTU ||
           error_setg(errp, "host_mtu must be 0, or at least %d", ETH_MIN_MTU);
}

bool net_conf_resolve(VirtIONet *net, Device *dev, uint64_t *features, Error **errp)
{
    if (!check_sizes(&net->conf, errp) || !resolve_netdev(net, dev->machine, errp) ||
        !resolve_mac(net, dev->machine, errp)) {
        return false;
    }
    *features = choose_features(net, dev);
    net->num_pairs = *features & BIT(VIRTIO_NET_F_MQ) ? net->backend.queues : 1;
    if (net->num_pairs < net->backend.queues) {
        warn_report("%s: it uses one of the tap's %u queues; set mq=on for all", dev->label,
                    net->backend.queues);
    }
    if (net->backend.vhost && net->vhost.vdev.conf.packed) {
        warn_report("%s: vhost-net has only split rings, and is not used if the driver takes "
                    "packed ones",
                    dev->label);
    }
    return true;
}

void net_conf_describe(VirtIODevice *vdev, json_t *abi)
{
    const VirtIONet *net = net_of(vdev);

    json_object_update_new(abi, json_pack("{so si si si si}", "mac", mac_to_json(&net->mac),
                                          "queues", net->num_pairs, "rx_queue_size",
                                          net->conf.rx_queue_size, "tx_queue_size",
                                          net->conf.tx_queue_size, "host_mtu", net->conf.mtu));
    for (const Prop *prop = virtio_net_props; prop->name; prop++) {
        if (feature_of(prop)) {
            json_object_set_new(abi, prop->name,
                                json_boolean(vdev->host_features & feature_of(prop)));
        }
    }
}
