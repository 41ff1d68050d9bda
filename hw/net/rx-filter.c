/*
 * A NIC's receive filter.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/net/rx-filter.h"

#include <arpa/inet.h>

typedef struct __attribute__((packed)) TaggedHeader {
    MacAddress destination, source;
    uint16_t type, tag;
} TaggedHeader;

void rx_filter_reset(RxFilter *filter, MacAddress mac)
{
    *filter = (RxFilter){ mac, .modes[RX_PROMISCUOUS] = true };
}

static bool has_vlan(const RxFilter *filter, unsigned id)
{
    return filter->vlans[id / CHAR_BIT] & BIT(id % CHAR_BIT);
}

void rx_filter_set_vlan(RxFilter *filter, unsigned id, bool wanted)
{
    if (has_vlan(filter, id) != wanted) {
        filter->vlans[id / CHAR_BIT] ^= BIT(id % CHAR_BIT);
    }
}

static bool table_has(const MacTable *table, const MacAddress *mac)
{
    for (unsigned i = 0; i < table->count; i++) {
        if (mac_equal(&table->macs[i], mac)) {
            return true;
        }
    }
    return table->overflow;
}

static bool accepts_address(const RxFilter *filter, const MacAddress *to)
{
    const bool *modes = filter->modes;

    if (mac_equal(to, &mac_broadcast)) {
        return !modes[RX_NO_BROADCAST];
    }
    if (mac_is_multicast(to)) {
        return !modes[RX_NO_MULTICAST] &&
               (modes[RX_ALL_MULTICAST] || table_has(&filter->multicast, to));
    }
    return !modes[RX_NO_UNICAST] && (modes[RX_ALL_UNICAST] || mac_equal(to, &filter->mac) ||
                                     table_has(&filter->unicast, to));
}

bool rx_filter_accepts(const RxFilter *filter, const uint8_t frame[RX_FILTER_BYTES])
{
    TaggedHeader header;

    if (filter->modes[RX_PROMISCUOUS]) {
        return true;
    }
    memcpy(&header, frame, sizeof(header));
    if (filter->by_vlan && ntohs(header.type) == ETH_P_8021Q &&
        !has_vlan(filter, ntohs(header.tag) % VLAN_IDS)) {
        return false;
    }
    return accepts_address(filter, &header.destination);
}

static void table_state(MacTable *table, StateIO *s)
{
    STATE_FIELD(s, table->count);
    state_bool(s, &table->overflow);
    if (table->count > MAC_TABLE_SIZE) {
        state_fail(s, "the filter has %u addresses, but room for %d", table->count, MAC_TABLE_SIZE);
        table->count = 0;
    }
    state_bytes(s, table->macs, table->count * sizeof(MacAddress));
}

void rx_filter_state(RxFilter *filter, StateIO *s)
{
    STATE_FIELD(s, filter->mac.bytes);
    for (RxMode mode = 0; mode < RX_MODES; mode++) {
        state_bool(s, &filter->modes[mode]);
    }
    table_state(&filter->unicast, s);
    table_state(&filter->multicast, s);
    STATE_FIELD(s, filter->vlans);
}

/* ---- QMP ---- */

static const char *const rx_states[] = { "normal", "none", "all", NULL };

const PropType rx_filter_info_type = PROP_TYPE(
    "RxFilterInfo", MEMBER(STRING, "name", "the NIC"),
    MEMBER(BOOL, "promiscuous", "it takes every frame, whatever the rest says"),
    MEMBER(ENUM, "multicast", "which it takes; normal: those of the table", .choices = rx_states),
    MEMBER(ENUM, "unicast", "the same", .choices = rx_states),
    MEMBER(ENUM, "vlan", "the same", .choices = rx_states),
    MEMBER(BOOL, "broadcast-allowed", "it takes broadcasts"),
    MEMBER(BOOL, "multicast-overflow", "the driver has more addresses than the table holds"),
    MEMBER(BOOL, "unicast-overflow", "the same"),
    MEMBER(STRING, "main-mac", "its address, which the driver may have changed"),
    MEMBER(UINT, "vlan-table", "VLAN ids", .list = true),
    MEMBER(STRING, "unicast-table", "further addresses", .list = true),
    MEMBER(STRING, "multicast-table", "groups", .list = true));

static const char *rx_state(bool none, bool all)
{
    return none ? "none" : all ? "all" : "normal";
}

static json_t *table_info(const MacTable *table)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < table->count; i++) {
        json_array_append_new(list, mac_to_json(&table->macs[i]));
    }
    return list;
}

json_t *rx_filter_info(const RxFilter *filter, const char *name)
{
    const bool *modes = filter->modes;
    json_t *vlans = json_array();

    for (unsigned id = 0; filter->by_vlan && id < VLAN_IDS; id++) {
        if (has_vlan(filter, id)) {
            json_array_append_new(vlans, json_integer(id));
        }
    }
    return json_pack(
        "{ss sb ss ss ss sb sb sb so so so so}", "name", name, "promiscuous", modes[RX_PROMISCUOUS],
        "multicast", rx_state(modes[RX_NO_MULTICAST], modes[RX_ALL_MULTICAST]), "unicast",
        rx_state(modes[RX_NO_UNICAST], modes[RX_ALL_UNICAST]), "vlan",
        rx_state(false, !filter->by_vlan), "broadcast-allowed", !modes[RX_NO_BROADCAST],
        "multicast-overflow", filter->multicast.overflow, "unicast-overflow",
        filter->unicast.overflow, "main-mac", mac_to_json(&filter->mac), "vlan-table", vlans,
        "unicast-table", table_info(&filter->unicast), "multicast-table",
        table_info(&filter->multicast));
}
