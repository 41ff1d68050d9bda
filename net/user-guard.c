/*
 * Which of a guest's frames reach libslirp.
 *
 * Its own disable_host_loopback covers the addresses that it translates, such as 10.0.2.2. But a
 * guest can also write 127.0.0.1 into a packet, and libslirp would connect there.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/user-stack.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>

#define IP_HEADER_UNIT 4

/* Linux takes 0.0.0.0 as a destination for the host itself. */
static bool ipv4_is_loopback(in_addr_t addr)
{
    uint32_t network = ntohl(addr) >> IN_CLASSA_NSHIFT;

    return network == IN_LOOPBACKNET || network == 0;
}

/* The last two hold an IPv4 address, and no packet on a wire has them. */
static bool ipv6_is_loopback(const struct in6_addr *addr)
{
    return IN6_IS_ADDR_LOOPBACK(addr) || IN6_IS_ADDR_UNSPECIFIED(addr) ||
           IN6_IS_ADDR_V4MAPPED(addr) || IN6_IS_ADDR_V4COMPAT(addr);
}

/* Only such a packet is sure to need no new socket. */
static bool continues_tcp(uint8_t protocol, const uint8_t *packet, size_t size, size_t header)
{
    size_t flags = header + offsetof(struct tcphdr, th_flags);

    return protocol == IPPROTO_TCP && flags < size && !(packet[flags] & TH_SYN);
}

static UserVerdict judge_ipv4(UserGuard guard, const uint8_t *packet, size_t size)
{
    struct ip ip;

    if (size < sizeof(ip)) {
        return USER_DROP;
    }
    memcpy(&ip, packet, sizeof(ip));
    if (guard.no_loopback && ipv4_is_loopback(ip.ip_dst.s_addr)) {
        return USER_DROP;
    }
    if (ntohs(ip.ip_off) & ~IP_DF) {
        return guard.no_new_sockets ? USER_DROP : USER_FRAGMENT;
    }
    return !guard.no_new_sockets || continues_tcp(ip.ip_p, packet, size, ip.ip_hl * IP_HEADER_UNIT)
               ? USER_PASS
               : USER_DROP;
}

static bool admits_ipv6(UserGuard guard, const uint8_t *packet, size_t size)
{
    struct ip6_hdr ip;

    if (size < sizeof(ip)) {
        return false;
    }
    memcpy(&ip, packet, sizeof(ip));
    if (guard.no_loopback && ipv6_is_loopback(&ip.ip6_dst)) {
        return false;
    }
    return !guard.no_new_sockets || ip.ip6_nxt == IPPROTO_ICMPV6 ||
           continues_tcp(ip.ip6_nxt, packet, size, sizeof(ip));
}

UserVerdict user_guard_judge(UserGuard guard, const uint8_t *frame, size_t size)
{
    struct ether_header header;

    if (size < sizeof(header)) {
        return USER_DROP;
    }
    memcpy(&header, frame, sizeof(header));
    switch (ntohs(header.ether_type)) {
    case ETHERTYPE_ARP:
        return USER_PASS;
    case ETHERTYPE_IP:
        return judge_ipv4(guard, frame + sizeof(header), size - sizeof(header));
    case ETHERTYPE_IPV6:
        return admits_ipv6(guard, frame + sizeof(header), size - sizeof(header)) ? USER_PASS
                                                                                 : USER_DROP;
    default:
        return USER_DROP; /* libslirp also plays a management controller, which no guest needs */
    }
}
