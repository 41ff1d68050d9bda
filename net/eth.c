/*
 * Ethernet addresses and frames.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/eth.h"

#include <arpa/inet.h>
#include <net/if_arp.h>

const MacAddress mac_broadcast = { { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };

bool mac_parse(const char *text, MacAddress *mac)
{
    for (unsigned i = 0; i < ETH_ALEN; i++, text += strlen("00:")) {
        if (!g_ascii_isxdigit(text[0]) || !g_ascii_isxdigit(text[1]) ||
            (i == ETH_ALEN - 1 ? text[2] != '\0' : text[2] != ':' && text[2] != '-')) {
            return false;
        }
        mac->bytes[i] = g_ascii_xdigit_value(text[0]) << 4 | g_ascii_xdigit_value(text[1]);
    }
    return true;
}

json_t *mac_to_json(const MacAddress *mac)
{
    const uint8_t *b = mac->bytes;

    return json_sprintf("%02x:%02x:%02x:%02x:%02x:%02x", b[0], b[1], b[2], b[3], b[4], b[5]);
}

void eth_make_rarp(uint8_t frame[ETH_ZLEN], const MacAddress *mac)
{
    const struct __attribute__((packed)) {
        MacAddress destination, source;
        uint16_t type;
        struct arphdr arp;
        MacAddress sender;
        in_addr_t sender_ip;
        MacAddress target;
        in_addr_t target_ip;
    } request = {
        mac_broadcast,
        *mac,
        htons(ETH_P_RARP),
        { htons(ARPHRD_ETHER), htons(ETH_P_IP), ETH_ALEN, sizeof(in_addr_t),
          htons(ARPOP_RREQUEST) },
        .sender = *mac,
        .target = *mac,
    };

    memset(frame, 0, ETH_ZLEN);
    memcpy(frame, &request, sizeof(request));
}
