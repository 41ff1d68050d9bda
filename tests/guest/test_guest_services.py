# SPDX-License-Identifier: GPL-2.0-or-later
"""Linux's drivers for virtio-serial, the balloon and pvpanic; and the balloon on huge pages."""

import hashlib
import random
from pathlib import Path

import pytest

from lib import services
from lib.agent import CHANNEL, Agent, agent_channel
from lib.guest import Initramfs, VirtlaneGuest
from lib.memory import KIB, MIB, PAGE
from lib.migration import run_state
from lib.process import wait_until
from lib.qtest import Machine
from lib.services import Balloon, open_pty, resident
from lib.wait import read_exactly

MEMORY_MIB = 320  # Linux reports free pages only while it has over 128 MiB of them
SCRIPT = r"""
port() {
    until found=$(grep -lx "$1" /sys/class/virtio-ports/*/name); do sleep 0.1; done
    echo "/dev/$(basename "$(dirname "$found")")"
}
agent() {
    exec <>"$1" >&0
    while :; do
        read -r line || { sleep 0.1; continue; }
        case $line in
        *guest-sync-delimited*) printf '\377{"return": %s}\n' "$(echo "$line" | tr -dc 0-9)" ;;
        *) echo '{"return": {}}' ;;
        esac
    done
}
"""


def start(directory, initramfs, **options):
    directory.mkdir()
    return VirtlaneGuest(
        *agent_channel(directory / "agent"), "-chardev", "pty,id=hvc",
        "-device", "virtconsole,chardev=hvc", "-device", "pvpanic-pci",
        "-device", "virtio-balloon,id=balloon,free-page-reporting=on,deflate-on-oom=on",
        smp=1, memory_mib=MEMORY_MIB, initramfs=initramfs, **options)


def check_agent(guest, directory):
    for _ in range(2):
        with Agent(guest.process.connect(directory / "agent"), guest.timeout) as agent:
            assert agent("guest-ping") == {}


def check_console(guest):
    """It goes on with no reader and with a stalled one, and works for the next."""
    flood = "dd if=/dev/zero of=/dev/hvc0 bs=2k count=60"
    guest.run(flood)
    with open_pty(guest, "hvc"):
        guest.run(flood)
    guest.run("exec 3<>/dev/hvc0; stty raw -echo <&3")
    with open_pty(guest, "hvc") as terminal:
        terminal.write(b"typed\n")
        guest.run('read -r line <&3; echo "was $line" >&3')
        assert read_exactly(terminal, 10) == b"was typed\n"


def check_hot_added_port(guest, path):
    data = random.Random(0).randbytes(400 * KIB)
    guest.qmp("chardev-add", id="bulk", backend={
        "type": "socket", "data": {"addr": {"type": "unix", "data": {"path": str(path)}}}})
    guest.qmp("device_add", driver="virtserialport", id="bulk", chardev="bulk", name="bulk")
    with guest.process.connect(path) as peer:
        guest.run("node=$(port bulk); exec 4<>$node; echo >&4")
        assert read_exactly(peer, 1) == b"\n"
        guest.send(f"head -c {len(data)} <&4 >/tmp/data; cat /tmp/data >&4; md5sum </tmp/data")
        peer.sendall(data)
        assert read_exactly(peer, len(data)) == data
        assert guest.finish().split()[0] == hashlib.md5(data).hexdigest()
    guest.qmp("device_del", id="bulk")
    guest.run("exec 4>&-; while [ -e $node ]; do sleep 0.1; done")


def resize(guest, mib):
    guest.qmp("balloon", value=mib * MIB)
    guest.qmp.wait_event("BALLOON_CHANGE", {"actual": mib * MIB})


def check_statistics(guest):
    def total():
        reply = guest.qmp("qom-get", path="balloon", property="guest-stats")
        return reply["stats"]["stat-total-memory"]

    guest.qmp("qom-set", path="balloon", property="guest-stats-polling-interval", value=1)
    expected = int(guest.run("grep MemTotal /proc/meminfo").split()[1]) * KIB
    wait_until(lambda: total() == expected, "the guest's total")


def check_free_page_reporting(guest):
    guest.run("mount -t tmpfs tmpfs /mnt; dd if=/dev/zero of=/mnt/fill bs=1M count=64")
    full = resident(guest.process)
    guest.run("umount /mnt")
    wait_until(lambda: resident(guest.process) < full - 16 * MIB, "free pages to go back")


@pytest.mark.kvm
def test_services_before_and_after_a_migration(tmp_path):
    initramfs = Initramfs(modules=["virtio_console", "virtio_balloon", "pvpanic_pci"],
                          script=SCRIPT)
    uri = f"unix:{tmp_path / 'migration'}"
    with start(tmp_path / "a", initramfs) as source, \
            start(tmp_path / "b", initramfs, incoming=uri) as destination:
        source.qmp("query-status")
        source.run(f"agent $(port {CHANNEL}) &")
        source.qmp.wait_event("VSERPORT_CHANGE", {"id": "agent-port", "open": True})
        check_agent(source, tmp_path / "a")
        check_console(source)
        check_free_page_reporting(source)
        resize(source, MEMORY_MIB - 16)

        destination.qmp("set-action", panic="pause")
        source.qmp("migrate", uri=uri)
        assert source.wait_for_migration()["status"] == "completed"
        assert destination.wait_for_migration()["status"] == "completed"
        check_agent(destination, tmp_path / "b")
        check_hot_added_port(destination, tmp_path / "bulk")
        check_statistics(destination)
        resize(destination, MEMORY_MIB)

        destination.send("echo c >/proc/sysrq-trigger")
        destination.qmp.wait_event("GUEST_PANICKED", {"action": "pause"})
        wait_until(lambda: run_state(destination) == "guest-panicked")


@pytest.fixture
def huge_pages_in_use():
    pool = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
    (pool / "nr_hugepages").write_text("4")
    yield lambda: 4 - int((pool / "free_hugepages").read_text())
    (pool / "nr_hugepages").write_text("0")


@pytest.mark.emulated_host
def test_a_huge_page_goes_when_all_of_it_is_given_up(huge_pages_in_use):
    huge, half = 4 * MIB, MIB
    with Machine("-object", "memory-backend-memfd,id=ram,size=8M,hugetlb=on,prealloc=on",
                 "-M", "memory-backend=ram", "-device", "virtio-balloon,free-page-reporting=on",
                 ram_mib=8) as vm:
        balloon = Balloon(vm)  # it may reuse a page before it says so
        balloon.inflate(huge, half)
        balloon.inflate(huge + half, half)
        assert huge_pages_in_use() == 4

        balloon = Balloon(vm, services.F_MUST_TELL_HOST | services.F_STATS | services.F_REPORTING)
        balloon.inflate(huge, half)
        balloon.deflate(huge, PAGE)
        balloon.inflate(huge + half, half)
        balloon.report(huge + PAGE, 2 * MIB)
        assert huge_pages_in_use() == 4
        balloon.inflate(huge, PAGE)
        assert huge_pages_in_use() == 3
        balloon.report(huge + 2 * MIB, 2 * MIB)
        assert huge_pages_in_use() == 2
