# SPDX-License-Identifier: GPL-2.0-or-later
"""Seeds for net.c."""

import struct

import guest
from guest import request, start, step
from lib import net

RX, TX, CONTROL = range(3)
HEADER = bytes(12)
COMMANDS = [(net.PROMISC, b"\0"), (net.MAC_ADDR, net.PEER_MAC), (net.VLAN_ADD, b"\5\0"),
            (net.MAC_TABLE, b"\1\0\0\0" + net.GUEST_MAC + bytes(4)), (net.ANNOUNCE_ACK, b""),
            (net.SET_PAIRS, b"\1\0"), (net.SET_OFFLOADS, bytes(8))]
PACKETS = [net.udp(("0.0.0.0", 68), ("255.255.255.255", 67), b"\1\1\6" + bytes(545)),
           net.tcp(("10.0.2.15", 1), ("10.0.2.2", 2), net.TCP_SYN),
           net.udp(("fec0::15", 1), ("fec0::2", 2), b"data"), net.rarp(net.GUEST_MAC)]


def post(size, flags=0, piece=0):
    return request(RX, b"", size, flags, piece=piece)


def transmit(data, padding=0, flags=0):
    return request(TX, HEADER + data, 0, flags, padding, out_first=len(HEADER))


def peer_sends(data, padding=0):
    return step("i", "H", padding, rest=struct.pack(">I", len(data) + padding) + data)


def seeds():
    small = net.frame(b"small")
    for features in guest.LAYOUTS:
        for machine in range(2):
            yield (machine, start(features, 64), guest.LOG, post(200, guest.MANY),
                   peer_sends(small), peer_sends(small, 3000), transmit(small), guest.WAIT)
        yield (0, start(features), post(2000, guest.INDIRECT | guest.IN_ON_SEAM, 5),
               peer_sends(small, 5000), guest.SAVE_AND_LOAD, post(4000), guest.WAIT)
        for then in [guest.SAVE_AND_LOAD, guest.RESET + step("b"), step("r", "BH", TX, 4),
                     step("h", "B", 2), step("l", "B", 0), step("c", "BB", 0, 5, rest=b"\7")]:
            yield (0, start(features, 128), post(100), transmit(small, 3000, guest.MANY), then,
                   step("e", "H", 9000), peer_sends(small))
    for command, data in COMMANDS:
        yield (0, start(guest.SPLIT), request(CONTROL, bytes(command) + data, 1), guest.WAIT,
               post(100), peer_sends(small), guest.SAVE_AND_LOAD)
    for packet in PACKETS:
        yield 2, start(guest.SPLIT), post(2000), transmit(packet), guest.WAIT


guest.write_seeds(seeds())
