/*
 * A netdev that is a tap or a macvtap of the host, with a descriptor for each queue.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/netdev-type.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/vhost.h>
#include <linux/virtio_net.h>
#include <net/if.h>
#include <sys/ioctl.h>

#define TUN_PATH "/dev/net/tun"
#define VHOST_PATH "/dev/vhost-net"
#define NO_SCRIPTS "no program is run: set the tap up beforehand, as with 'ip tuntap add'"

typedef struct Tap {
    Netdev netdev;
    char *ifname, *fd, *fds, *vhostfd, *vhostfds;
    uint32_t queues;
    uint64_t sndbuf;
    bool vhost, has_vhost, has_sndbuf;
} Tap;

static const Prop props[] = {
    PROP(STRING, "ifname", Tap, ifname, NULL, "the tap's name; one is made if there is none"),
    PROP(STRING, "fd", Tap, fd, NULL, "its descriptor instead, inherited or from getfd"),
    PROP(STRING, "fds", Tap, fds, NULL, "a descriptor for each queue, with colons between them"),
    PROP(UINT, "queues", Tap, queues, NULL, "with ifname: how many, for a NIC with mq=on", .min = 1,
         .max = NETDEV_MAX_QUEUES),
    PROP(BOOL, "vhost", Tap, vhost, NULL, "let the kernel's vhost-net move the frames",
         PROP_GIVEN(Tap, has_vhost)),
    PROP(STRING, "vhostfd", Tap, vhostfd, NULL, "a descriptor of " VHOST_PATH),
    PROP(STRING, "vhostfds", Tap, vhostfds, NULL, "one for each queue, with colons between them"),
    PROP(SIZE, "sndbuf", Tap, sndbuf, NULL, "the most that sent frames may occupy; 0 for no limit",
         .max = INT_MAX, PROP_GIVEN(Tap, has_sndbuf)),
    PROP_FIXED("script", "no", NO_SCRIPTS),
    PROP_FIXED("downscript", "no", NO_SCRIPTS),
    PROP_FIXED("helper", NULL, NO_SCRIPTS),
    PROP_FIXED("br", NULL, "add the tap to the bridge beforehand, with 'ip link set master'"),
    PROP_FIXED("vnet_hdr", "on", "a tap always has offloads; the NIC's properties turn them off"),
    PROP_FIXED("vhostforce", "on", "vhost-net also serves a guest without MSI-X"),
    PROP_FIXED("poll-us", "0", "vhost-net does not poll"),
    {},
};

static Tap *tap_of(Netdev *netdev)
{
    return container_of(netdev, Tap, netdev);
}

/* ---- Options ---- */

/* The names of the descriptors in one of two options, or NULL if neither was given. */
static char **split_names(const char *one, const char *many)
{
    return one || many ? g_strsplit(one ?: many, ":", one ? 1 : -1) : NULL;
}

static bool check_source(const Tap *tap, Error **errp)
{
    if (!!tap->ifname + !!tap->fd + !!tap->fds != 1) {
        return error_setg(errp, "a tap needs exactly one of ifname, fd and fds");
    }
    if (tap->ifname && (!*tap->ifname || strlen(tap->ifname) >= IFNAMSIZ)) {
        return error_setg(errp, "ifname must have 1 to %d characters", IFNAMSIZ - 1);
    }
    return true;
}

static bool check_vhost(const Tap *tap, unsigned queues, Error **errp)
{
    g_auto(GStrv) names = split_names(tap->vhostfd, tap->vhostfds);

    if (tap->vhostfd && tap->vhostfds) {
        return error_setg(errp, "vhostfd and vhostfds cannot both be set");
    }
    if (names && tap->has_vhost && !tap->vhost) {
        return error_setg(errp, "vhost=off contradicts the descriptors of vhost-net");
    }
    if (names && g_strv_length(names) != queues) {
        return error_setg(errp, "vhostfds must have one descriptor for each of the %u queues",
                          queues);
    }
    return true;
}

static bool tap_check(Netdev *netdev, Error **errp)
{
    Tap *tap = tap_of(netdev);
    g_auto(GStrv) names = split_names(tap->fd, tap->fds);
    unsigned queues = names ? g_strv_length(names) : tap->queues ?: 1;

    if (!check_source(tap, errp)) {
        return false;
    }
    if (!queues || queues > NETDEV_MAX_QUEUES) {
        return error_setg(errp, "there must be 1 to %d descriptors", NETDEV_MAX_QUEUES);
    }
    if (tap->queues && tap->queues != queues) {
        return error_setg(errp, "queues is %u, but the number of descriptors is %u", tap->queues,
                          queues);
    }
    netdev->traits = (NetdevTraits){
        .queues = queues,
        .offloads = true,
        .vhost = tap->vhost || tap->vhostfd || tap->vhostfds,
        .reach = NETDEV_REACHES_TAP,
    };
    return check_vhost(tap, queues, errp);
}

/* ---- Opening ---- */

static void hint_at_refusal(const Tap *tap, int code, Error **errp)
{
    if (code == EPERM) {
        error_append_hint(errp, "have root make it: ip tuntap add %s mode tap user USER%s",
                          tap->ifname, tap->queues > 1 ? " multi_queue" : "");
    } else if (code == EINVAL) {
        error_append_hint(errp, "it must be a tap, with multi_queue if and only if queues > 1");
    }
}

static bool open_by_name(Tap *tap, Error **errp)
{
    struct ifreq request = { 0 };

    g_strlcpy(request.ifr_name, tap->ifname, sizeof(request.ifr_name));
    request.ifr_flags =
        IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | (tap->queues > 1 ? IFF_MULTI_QUEUE : 0);
    for (unsigned i = 0; i < tap->netdev.traits.queues; i++) {
        int fd = tap->netdev.queues[i].fd = open(TUN_PATH, O_RDWR | O_CLOEXEC);

        if (fd < 0) {
            return error_setg_errno(errp, errno, "cannot open " TUN_PATH);
        }
        if (ioctl(fd, TUNSETIFF, &request)) {
            int code = errno;

            error_set(errp, code, "cannot attach to the tap '%s'", tap->ifname);
            hint_at_refusal(tap, code, errp);
            return false;
        }
    }
    return true;
}

/* IFF_NO_PI cannot be checked, since TUNGETIFF uses its bit for something else too. */
static bool open_passed(Netdev *netdev, char **names, Error **errp)
{
    int needed = IFF_TAP | IFF_VNET_HDR | (netdev->traits.queues > 1 ? IFF_MULTI_QUEUE : 0);

    for (unsigned i = 0; names[i]; i++) {
        int fd = netdev->queues[i].fd = netdev_take_fd(names[i], errp);
        struct ifreq request = { 0 };

        if (fd < 0) {
            return false;
        }
        if (ioctl(fd, TUNGETIFF, &request) || (request.ifr_flags & needed) != needed) {
            error_set(errp, 0, "descriptor '%s' is not a tap that can be used", names[i]);
            error_append_hint(errp, "it needs IFF_TAP, IFF_NO_PI and IFF_VNET_HDR, and as one of "
                                    "several IFF_MULTI_QUEUE");
            return false;
        }
    }
    return true;
}

/* @name may be NULL. */
static bool open_vhost(NetQueue *queue, const char *name, Error **errp)
{
    uint64_t features = 0;

    queue->vhost_fd = name ? netdev_take_fd(name, errp) : open(VHOST_PATH, O_RDWR | O_CLOEXEC);
    if (queue->vhost_fd < 0 && !name) {
        error_set(errp, errno, "cannot open " VHOST_PATH);
        error_append_hint(errp, "run 'modprobe vhost_net', and give this user access to it; or "
                                "set vhost=off");
    }
    if (queue->vhost_fd < 0) {
        return false;
    }
    ioctl(queue->vhost_fd, VHOST_GET_FEATURES, &features);
    return features & BIT(VIRTIO_NET_F_MRG_RXBUF) ||
           error_setg(errp, "'%s' is not a vhost-net device", name ?: VHOST_PATH);
}

static bool prepare_queue(const Tap *tap, int fd, Error **errp)
{
    int sndbuf = tap->sndbuf ? (int)tap->sndbuf : INT_MAX;

    if (fcntl(fd, F_SETFL, O_NONBLOCK) || (tap->has_sndbuf && ioctl(fd, TUNSETSNDBUF, &sndbuf))) {
        return error_setg_errno(errp, errno, "cannot set the tap up");
    }
    return true;
}

static bool tap_open(Netdev *netdev, Error **errp)
{
    Tap *tap = tap_of(netdev);
    g_auto(GStrv) names = split_names(tap->fd, tap->fds);
    g_auto(GStrv) vhost_names = split_names(tap->vhostfd, tap->vhostfds);

    if (!(names ? open_passed(netdev, names, errp) : open_by_name(tap, errp))) {
        return false;
    }
    for (unsigned i = 0; i < netdev->traits.queues; i++) {
        NetQueue *queue = &netdev->queues[i];

        if (!prepare_queue(tap, queue->fd, errp) ||
            (netdev->traits.vhost &&
             !open_vhost(queue, vhost_names ? vhost_names[i] : NULL, errp))) {
            return false;
        }
    }
    return true;
}

/* ---- Following the guest's driver ---- */

/* The kernel refuses a flag without those that it builds on, and a driver may ask for any. */
static unsigned long offload_flags(uint64_t offloads)
{
    unsigned long tso = (offloads & BIT(VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0) |
                        (offloads & BIT(VIRTIO_NET_F_GUEST_TSO6) ? TUN_F_TSO6 : 0);

    if (!(offloads & BIT(VIRTIO_NET_F_GUEST_CSUM))) {
        return 0;
    }
    return TUN_F_CSUM | tso | (tso && offloads & BIT(VIRTIO_NET_F_GUEST_ECN) ? TUN_F_TSO_ECN : 0) |
           (offloads & BIT(VIRTIO_NET_F_GUEST_UFO) ? TUN_F_UFO : 0);
}

/* EINVAL says that the queue is so already, or is the only one that the tap can have. */
static bool attach_queue(int fd, bool attached)
{
    struct ifreq request = { .ifr_flags = attached ? IFF_ATTACH_QUEUE : IFF_DETACH_QUEUE };

    return !ioctl(fd, TUNSETQUEUE, &request) || errno == EINVAL;
}

static bool tap_configure(Netdev *netdev, NetdevSettings settings, Error **errp)
{
    const NetdevSettings *old = &netdev->settings;
    int header_size = settings.header_size;

    for (unsigned i = 0; i < netdev->traits.queues; i++) {
        int fd = netdev->queues[i].fd;

        if (settings.header_size != old->header_size && ioctl(fd, TUNSETVNETHDRSZ, &header_size)) {
            return error_setg_errno(errp, errno, "cannot set the size of the tap's header");
        }
        if (settings.queues != old->queues && !attach_queue(fd, i < settings.queues)) {
            return error_setg_errno(errp, errno, "cannot switch the tap's queue %u", i);
        }
    }
    if ((!old->queues || settings.offloads != old->offloads) &&
        ioctl(netdev->queues->fd, TUNSETOFFLOAD, offload_flags(settings.offloads))) {
        return error_setg_errno(errp, errno, "cannot set the tap's offloads");
    }
    return true;
}

/* ---- Frames ---- */

static NetSendResult tap_send(NetQueue *queue, struct iovec *iov, unsigned count)
{
    return net_send_result(writev(queue->fd, iov, (int)count));
}

static ssize_t tap_receive(NetQueue *queue, struct iovec *iov, unsigned count)
{
    ssize_t size = readv(queue->fd, iov, (int)count);

    if (size < 0) {
        /* These two have used a frame up, and others may wait behind it. */
        return errno == EINVAL || errno == EFAULT ? 0 : -1;
    }
    return MAX(size - (ssize_t)iov->iov_len, 0);
}

static const NetdevType tap_type = {
    .name = "tap",
    .help = "a tap of the host, with offloads, several queues and vhost-net",
    .size = sizeof(Tap),
    .props = props,
    .check = tap_check,
    .open = tap_open,
    .configure = tap_configure,
    .send = tap_send,
    .receive = tap_receive,
};
NETDEV_TYPE_REGISTER(tap_type)
