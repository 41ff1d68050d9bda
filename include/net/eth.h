/*
 * Ethernet addresses and frames. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#include <linux/if_ether.h>

#define VLAN_TAG_SIZE 4
#define VLAN_IDS 4096

typedef struct MacAddress {
    uint8_t bytes[ETH_ALEN];
} MacAddress;

static inline bool mac_equal(const MacAddress *a, const MacAddress *b)
{
    return !memcmp(a, b, sizeof(*a));
}

/* Broadcast is multicast too. */
static inline bool mac_is_multicast(const MacAddress *mac)
{
    return mac->bytes[0] & 1;
}

extern const MacAddress mac_broadcast;

/* From six pairs of hexadecimal digits, with colons or dashes between them. */
bool mac_parse(const char *text, MacAddress *mac);
/* A JSON string, with colons. */
json_t *mac_to_json(const MacAddress *mac);

/* A broadcast that nobody answers, and from which switches learn where @mac is. */
void eth_make_rarp(uint8_t frame[ETH_ZLEN], const MacAddress *mac);
