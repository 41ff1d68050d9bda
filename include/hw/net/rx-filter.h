/*
 * Which frames a NIC's driver wants. Context: any thread that has the filter to itself.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/state.h"
#include "net/eth.h"
#include "util/props.h"

#define MAC_TABLE_SIZE 64
/* The filter looks at so much of a frame. */
#define RX_FILTER_BYTES (ETH_HLEN + VLAN_TAG_SIZE)

/* In the order of VIRTIO_NET_CTRL_RX_*. */
typedef enum RxMode {
    RX_PROMISCUOUS,
    RX_ALL_MULTICAST,
    RX_ALL_UNICAST,
    RX_NO_MULTICAST,
    RX_NO_UNICAST,
    RX_NO_BROADCAST,
    RX_MODES,
} RxMode;

typedef struct MacTable {
    uint8_t count;
    bool overflow; /* the driver has given too many, and so gets every address */
    MacAddress macs[MAC_TABLE_SIZE];
} MacTable;

typedef struct RxFilter {
    MacAddress mac;
    bool modes[RX_MODES];
    MacTable unicast, multicast;
    bool by_vlan; /* follows from the features, and so is not saved */
    uint8_t vlans[VLAN_IDS / CHAR_BIT];
} RxFilter;

/* A driver that never sets the filter gets every frame. */
void rx_filter_reset(RxFilter *filter, MacAddress mac);
void rx_filter_set_vlan(RxFilter *filter, unsigned id, bool wanted);
bool rx_filter_accepts(const RxFilter *filter, const uint8_t frame[RX_FILTER_BYTES]);
void rx_filter_state(RxFilter *filter, StateIO *s);

/* An entry of query-rx-filter. */
extern const PropType rx_filter_info_type;
json_t *rx_filter_info(const RxFilter *filter, const char *name);
