# A benchmark, which no test run collects: run it with PYTHONPATH=tests
# SPDX-License-Identifier: GPL-2.0-or-later
"""One TCP connection between a guest and its host over a tap, on virtlane and on QEMU.

The contenders take turns in each round, and the table has the medians. It needs root. Where there
is no KVM, all run in the emulated host, and only the ratios mean anything.
"""

import argparse
import collections
import contextlib
import itertools
import socket
import statistics
import time

from kvm_figures import BOOT_TIMEOUT, CONTENDERS
from lib import net
from lib.guest import Initramfs
from lib.guest.host import run_with_kvm

PORT = 7000
BLOCK = 128 << 10
# What the guest runs on the connection.
DIRECTIONS = {"guest sends": f"dd if=/dev/zero bs={BLOCK}",
              "guest receives": f"dd of=/dev/null bs={BLOCK}"}


def start(stack, kind, vhost, number):
    """Returns the guest, and the host's address on its network."""
    host = f"192.168.{number}.1"
    tap = net.Tap(f"tap{number}", address=f"{host}/24")
    guest = stack.enter_context(kind(
        *net.nic(f"tap,ifname={tap.name},script=no,downscript=no,vhost={vhost}", "romfile="),
        smp=1, timeout=BOOT_TIMEOUT, initramfs=Initramfs(modules=["virtio_net"])))
    tap.up()
    guest.run(f"ip link set eth0 up; ip address add 192.168.{number}.2/24 dev eth0")
    guest.qmp("stop")
    return guest, host


def transfer(sock, direction, seconds):
    """Bytes a second."""
    buffer, moved, begun = bytearray(8 * BLOCK), 0, time.monotonic()
    move = sock.recv_into if direction == "guest sends" else sock.send
    while (elapsed := time.monotonic() - begun) < seconds:
        moved += move(buffer)
    return moved / elapsed


def megabits(guest, host, direction, seconds):
    with socket.create_server((host, PORT)) as listener:
        listener.settimeout(BOOT_TIMEOUT)
        guest.qmp("cont")
        guest.send(f"nc {host} {PORT} -e {DIRECTIONS[direction]} 2>/dev/null")
        with listener.accept()[0] as sock:
            transfer(sock, direction, seconds / 4)  # the windows grow, and the buffers fill
            rate = transfer(sock, direction, seconds)
    guest.finish(check=False)
    guest.qmp("stop")
    return rate * 8 / 1e6


def measure(options):
    net.need_vhost_net()
    print("| vhost | Direction | virtlane, Mbit/s | QEMU, Mbit/s | Ratio |")
    print("|---|---|---:|---:|---:|")
    numbers = itertools.count()
    for vhost in ("off", "on"):
        with net.private_network(), contextlib.ExitStack() as stack:
            guests = {name: start(stack, kind, vhost, next(numbers))
                      for name, kind in CONTENDERS.items()}
            rates = collections.defaultdict(list)
            for _, direction, name in itertools.product(range(options.rounds), DIRECTIONS, guests):
                rates[direction, name].append(megabits(*guests[name], direction, options.seconds))
        for direction in DIRECTIONS:
            own, qemu = (statistics.median(rates[direction, name]) for name in CONTENDERS)
            print(f"| {vhost} | {direction} | {own:.0f} | {qemu:.0f} | {own / qemu:.2f} |",
                  flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each transfer (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="(%(default)s)")
    options = parser.parse_args()
    run_with_kvm(lambda: measure(options))


if __name__ == "__main__":
    main()
