/*
 * A netdev that needs no privilege: a private network behind a router, with DHCP and DNS.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/netdev-type.h"
#include "net/user-stack.h"

#include <sys/socket.h>

#define CONFIG_VERSION 4
/* Where the three addresses lie in a network of any size. In a /24 they end in .2, .3 and .15. */
#define DEFAULT_HOST 0x202
#define DEFAULT_DNS 0x203
#define DEFAULT_DHCP_START 0x20f
#define IPV4_BITS 32
#define PREFIX_MIN 4
#define PREFIX_MAX 29
#define PREFIX6_MAX 126
#define DOMAIN_NAME_MAX 255
#define HOSTNAME_MAX 32

typedef struct Text {
    char *str;
} Text;

typedef struct User {
    Netdev netdev;
    bool restricted, host_loopback;
    OnOffAuto ipv4, ipv6;
    char *net, *host, *dns, *dhcp_start;
    char *prefix6, *host6, *dns6;
    uint8_t prefix6_length;
    char *hostname, *domainname;
    PROP_LIST_OF(Text) dnssearch, hostfwd;

    SlirpConfig config;
    UserStack *stack;
} User;

static const PropType text_type =
    PROP_TYPE("String", PROP(STRING, "str", Text, str, NULL, "the text", .required = true));

static const Prop props[] = {
    PROP_LIST(STRUCT, "hostfwd", User, hostfwd,
              "[tcp|udp]:[HOST]:PORT-[GUEST]:PORT; HOST is 127.0.0.1 if left out; may be repeated",
              .type = &text_type),
    PROP(BOOL, "restrict", User, restricted, "off", "give the guest nothing but DHCP and hostfwd"),
    PROP(BOOL, "host-loopback", User, host_loopback, "off",
         "let the guest reach the host's loopback services, at the router's address"),
    PROP(ON_OFF_AUTO, "ipv4", User, ipv4, "auto", "route IPv4; auto: unless ipv6=on"),
    PROP(ON_OFF_AUTO, "ipv6", User, ipv6, "auto", "route IPv6; auto: unless ipv4=on"),
    PROP(STRING, "net", User, net, "10.0.2.0/24", "the guest's network, as ADDRESS/BITS"),
    PROP(STRING, "host", User, host, NULL, "the router's address; .2 if left out"),
    PROP(STRING, "dns", User, dns, NULL, "the name server's address; .3 if left out"),
    PROP(STRING, "dhcpstart", User, dhcp_start, NULL, "the first lease; .15 if left out"),
    PROP(STRING, "ipv6-prefix", User, prefix6, "fec0::", "the guest's IPv6 network"),
    PROP(UINT, "ipv6-prefixlen", User, prefix6_length, "64", "its bits", .max = PREFIX6_MAX),
    PROP(STRING, "ipv6-host", User, host6, NULL, "the router's address; ::2 if left out"),
    PROP(STRING, "ipv6-dns", User, dns6, NULL, "the name server's address; ::3 if left out"),
    PROP(STRING, "hostname", User, hostname, NULL, "the guest's name, for DHCP"),
    PROP(STRING, "domainname", User, domainname, NULL, "its domain, for DHCP"),
    PROP_LIST(STRUCT, "dnssearch", User, dnssearch, "a domain to search, for DHCP; may be repeated",
              .type = &text_type),
    PROP_FIXED("tftp", NULL, "the NIC has no option ROM to boot from the network"),
    PROP_FIXED("bootfile", NULL, "the NIC has no option ROM to boot from the network"),
    PROP_FIXED("smb", NULL, "no program is run"),
    PROP_FIXED("guestfwd", NULL, "use host-loopback=on, or a stream netdev with passt"),
    {},
};

static User *user_of(Netdev *netdev)
{
    return container_of(netdev, User, netdev);
}

/* ---- Addresses ---- */

/* Leaves @addr alone if @text is NULL. */
static bool parse_address(int family, const char *option, const char *text, void *addr,
                          Error **errp)
{
    return !text || inet_pton(family, text, addr) == 1 ||
           error_setg(errp, "%s: '%s' is not an IPv%d address", option, text,
                      family == AF_INET ? 4 : 6);
}

static bool parse_network(const char *text, SlirpConfig *config, Error **errp)
{
    g_auto(GStrv) parts = g_strsplit(text, "/", 2);
    uint64_t bits;

    if (g_strv_length(parts) != 2 || inet_pton(AF_INET, parts[0], &config->vnetwork) != 1 ||
        !parse_uint(parts[1], &bits) || bits < PREFIX_MIN || bits > PREFIX_MAX) {
        error_set(errp, 0, "net must be ADDRESS/BITS, with %d to %d bits, not '%s'", PREFIX_MIN,
                  PREFIX_MAX, text);
        error_append_hint(errp, "write it as in net=192.168.76.0/24");
        return false;
    }
    config->vnetmask.s_addr = htonl(UINT32_MAX << (IPV4_BITS - bits));
    config->vnetwork.s_addr &= config->vnetmask.s_addr;
    return true;
}

/* An address in the network: @text, or else the one that ends like @usual. */
static bool parse_member(const SlirpConfig *config, const char *option, const char *text,
                         uint32_t usual, struct in_addr *addr, Error **errp)
{
    in_addr_t mask = config->vnetmask.s_addr;

    addr->s_addr = config->vnetwork.s_addr | (htonl(usual) & ~mask);
    return parse_address(AF_INET, option, text, addr, errp) &&
           ((addr->s_addr & mask) == config->vnetwork.s_addr ||
            error_setg(errp, "%s: %s is outside net", option, text));
}

static bool configure_ipv4(const User *user, SlirpConfig *config, Error **errp)
{
    if (!parse_network(user->net, config, errp) ||
        !parse_member(config, "host", user->host, DEFAULT_HOST, &config->vhost, errp) ||
        !parse_member(config, "dns", user->dns, DEFAULT_DNS, &config->vnameserver, errp) ||
        !parse_member(config, "dhcpstart", user->dhcp_start, DEFAULT_DHCP_START,
                      &config->vdhcp_start, errp)) {
        return false;
    }
    in_addr_t host = config->vhost.s_addr, dns = config->vnameserver.s_addr;
    in_addr_t guest = config->vdhcp_start.s_addr;

    if (!guest) {
        return error_setg(errp, "dhcpstart cannot be 0.0.0.0");
    }
    return (host != dns && host != guest && dns != guest) ||
           error_setg(errp, "host, dns and dhcpstart must be three different addresses");
}

static bool configure_ipv6(const User *user, SlirpConfig *config, Error **errp)
{
    const size_t last = sizeof(struct in6_addr) - 1;

    if (!parse_address(AF_INET6, "ipv6-prefix", user->prefix6, &config->vprefix_addr6, errp)) {
        return false;
    }
    config->vprefix_len = user->prefix6_length;
    config->vhost6 = config->vnameserver6 = config->vprefix_addr6;
    config->vhost6.s6_addr[last] |= (uint8_t)DEFAULT_HOST;
    config->vnameserver6.s6_addr[last] |= (uint8_t)DEFAULT_DNS;
    return parse_address(AF_INET6, "ipv6-host", user->host6, &config->vhost6, errp) &&
           parse_address(AF_INET6, "ipv6-dns", user->dns6, &config->vnameserver6, errp);
}

/* ---- hostfwd ---- */

/* Leaves @addr alone if @host is empty. */
static bool parse_end(const char *host, const char *port, struct in_addr *addr, uint16_t *number)
{
    guint64 value = 0;
    bool ok = g_ascii_string_to_unsigned(port, 10, 1, UINT16_MAX, &value, NULL);

    *number = value;
    return ok && (!*host || inet_pton(AF_INET, host, addr) == 1);
}

static bool parse_forward(const User *user, const char *text, UserForward *forward, Error **errp)
{
    g_auto(GStrv) ends = g_strsplit(text, "-", 2);
    g_auto(GStrv) host = g_strsplit(ends[0] ?: "", ":", -1);
    g_auto(GStrv) guest = g_strsplit(ends[0] && ends[1] ? ends[1] : "", ":", -1);

    *forward = (UserForward){
        .udp = !g_strcmp0(host[0], "udp"),
        .host.s_addr = htonl(INADDR_LOOPBACK),
        .guest = user->config.vdhcp_start,
    };
    if (g_strv_length(host) != 3 || g_strv_length(guest) != 2 ||
        (*host[0] && !forward->udp && strcmp(host[0], "tcp") != 0) ||
        !parse_end(host[1], host[2], &forward->host, &forward->host_port) ||
        !parse_end(guest[0], guest[1], &forward->guest, &forward->guest_port)) {
        error_set(errp, 0, "hostfwd must be [tcp|udp]:[HOST]:PORT-[GUEST]:PORT, not '%s'", text);
        error_append_hint(errp, "write it as in hostfwd=tcp::2222-:22; addresses are IPv4");
        return false;
    }
    forward->guest.s_addr = forward->guest.s_addr ?: user->config.vdhcp_start.s_addr;
    return true;
}

/* libslirp takes a reply over UDP for a datagram like any other. */
static void warn_of_lost_replies(const User *user, const char *text, const UserForward *forward)
{
    bool on_loopback = ntohl(forward->host.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;

    if (forward->udp && (user->restricted || (on_loopback && !user->host_loopback))) {
        warn_report("hostfwd=%s: the guest's replies are dropped %s", text,
                    user->restricted ? "with restrict=on" : "without host-loopback=on");
    }
}

/* ---- The netdev ---- */

static bool check_name(const char *option, const char *name, size_t limit, Error **errp)
{
    return !name || (*name && strlen(name) <= limit) ||
           error_setg(errp, "%s must have 1 to %zu characters", option, limit);
}

static bool check_lists(const User *user, Error **errp)
{
    for (size_t i = 0; i < user->hostfwd.count; i++) {
        if (!parse_forward(user, user->hostfwd.items[i].str, &(UserForward){ 0 }, errp)) {
            return false;
        }
    }
    for (size_t i = 0; i < user->dnssearch.count; i++) {
        if (!check_name("dnssearch", user->dnssearch.items[i].str, DOMAIN_NAME_MAX, errp)) {
            return false;
        }
    }
    return true;
}

static bool family_is_on(OnOffAuto own, OnOffAuto other)
{
    return own == ON_OFF_AUTO_AUTO ? other != ON_OFF_AUTO_ON : own == ON_OFF_AUTO_ON;
}

static bool user_check(Netdev *netdev, Error **errp)
{
    User *user = user_of(netdev);
    SlirpConfig *config = &user->config;

    *config = (SlirpConfig){
        .version = CONFIG_VERSION,
        .restricted = user->restricted,
        .disable_host_loopback = !user->host_loopback,
        .in_enabled = family_is_on(user->ipv4, user->ipv6),
        .in6_enabled = family_is_on(user->ipv6, user->ipv4),
        .vhostname = user->hostname,
        .vdomainname = user->domainname,
    };
    netdev->traits.reach = user->restricted ? NETDEV_REACHES_NOTHING : NETDEV_REACHES_INTERNET;
    if (!config->in_enabled && !config->in6_enabled) {
        return error_setg(errp, "ipv4 and ipv6 cannot both be off");
    }
    if (!config->in_enabled && user->hostfwd.count) {
        return error_setg(errp, "hostfwd needs ipv4=on");
    }
    if (user->restricted && user->host_loopback) {
        return error_setg(errp, "host-loopback=on contradicts restrict=on");
    }
    return configure_ipv4(user, config, errp) && configure_ipv6(user, config, errp) &&
           check_name("hostname", user->hostname, HOSTNAME_MAX, errp) &&
           check_name("domainname", user->domainname, DOMAIN_NAME_MAX, errp) &&
           check_lists(user, errp);
}

static bool add_forwards(const User *user, Error **errp)
{
    for (size_t i = 0; i < user->hostfwd.count; i++) {
        const char *text = user->hostfwd.items[i].str;
        UserForward forward;

        if (!parse_forward(user, text, &forward, errp) ||
            !user_stack_forward(user->stack, &forward, errp)) {
            return false;
        }
        warn_of_lost_replies(user, text, &forward);
    }
    return true;
}

static bool user_open(Netdev *netdev, Error **errp)
{
    User *user = user_of(netdev);
    g_autofree const char **search = g_new0(const char *, user->dnssearch.count + 1);
    SlirpConfig config = user->config;

    for (size_t i = 0; i < user->dnssearch.count; i++) {
        search[i] = user->dnssearch.items[i].str;
        config.vdnssearch = search;
    }
    user->stack = user_stack_new(netdev->id, &config, &netdev->queues->fd, errp);
    return user->stack && add_forwards(user, errp) && user_stack_start(user->stack, errp);
}

static void user_close(Netdev *netdev)
{
    g_clear_pointer(&user_of(netdev)->stack, user_stack_free);
}

static NetSendResult user_send(NetQueue *queue, struct iovec *iov, unsigned count)
{
    return net_send_result(writev(queue->fd, iov + 1, (int)count - 1));
}

static ssize_t user_receive(NetQueue *queue, struct iovec *iov, unsigned count)
{
    return readv(queue->fd, iov + 1, (int)count - 1);
}

static const NetdevType user_type = {
    .name = "user",
    .help = "a private network behind a router, which needs no privilege",
    .size = sizeof(User),
    .props = props,
    .check = user_check,
    .open = user_open,
    .close = user_close,
    .send = user_send,
    .receive = user_receive,
};
NETDEV_TYPE_REGISTER(user_type)
