# A benchmark, which no test run collects: python3 -m pytest -s tests/benchmarks/completion_ipis.py
# SPDX-License-Identifier: GPL-2.0-or-later
"""How often a guest's vCPUs interrupt each other, with one queue and with one for each."""

from lib.guest import QemuGuest
from lib.guest.exported import ExportedDisk
from lib.storage import new_image

VCPUS, REQUESTS = 4, 500


def ipis(guest):
    """Function calls and wake-ups, on all vCPUs."""
    lines = guest.run("grep -E '^ *(CAL|RES):' /proc/interrupts").splitlines()
    return sum(int(word) for line in lines for word in line.split()[1:1 + VCPUS])


def test_count(tmp_path):
    with (ExportedDisk(new_image(tmp_path / "a.raw"), tmp_path / "a.sock") as one,
          ExportedDisk(new_image(tmp_path / "b.raw"), tmp_path / "b.sock") as auto,
          QemuGuest(*one.qemu_options("num-queues=1"), *auto.qemu_options(),
                    "-smp", f"sockets={VCPUS}", smp=VCPUS) as guest):
        for name, queues in (("vda", 1), ("vdb", VCPUS)):
            disk = guest.disk(name)
            assert len(disk.queues()) == queues
            before = ipis(guest)
            disk.verify(requests=REQUESTS, depth=1, flush=False)
            print(f"\n{queues} queues: {(ipis(guest) - before) / (VCPUS * REQUESTS):.2f} "
                  "IPIs for each request")
