# Start-up, the run state, memory backends and shut-down.
# SPDX-License-Identifier: GPL-2.0-or-later

import os
import signal
from pathlib import Path

import pytest

from lib.explain import BLK, NULL
from lib.process import Process, refused, run, wait_until
from lib.qmp import Qmp
from lib.qtest import Machine
from lib.storage import MIB, is_locked, new_image


def monitor(path):
    return ["--chardev", f"socket,id=m,path={path},server=on,wait=off", "--monitor", "chardev=m"]


def status(vm):
    reply = vm.qmp("query-status")
    assert reply["running"] == (reply["status"] == "running")
    return reply["status"]


def test_stop_cont_and_reset():
    with Machine("-S", *BLK) as vm:
        for command, state in [("stop", "prelaunch"), ("cont", "running"), ("cont", "running"),
                               ("system_reset", "running"), ("stop", "paused"), ("stop", "paused"),
                               ("system_reset", "prelaunch"), ("system_powerdown", "prelaunch")]:
            vm.qmp(command)
            assert status(vm) == state, command
        assert vm.qmp.event_names() == ["RESUME", "RESET", "STOP", "RESET", "POWERDOWN"]
        vm.qmp("quit")
        assert vm.qmp.wait_event("SHUTDOWN") == {"guest": False, "reason": "host-qmp-quit"}
        assert vm.process.wait() == 0


def test_no_reboot_ends_and_no_shutdown_pauses():
    with Machine("-no-reboot") as vm:
        vm.qmp("system_reset")
        assert vm.process.wait() == 0
    with Machine("-no-reboot", "-no-shutdown") as vm:
        vm.qmp("system_reset")
        assert vm.qmp.event_names() == ["SHUTDOWN", "STOP"]
        assert status(vm) == "shutdown"
        assert "system_reset" in vm.qmp.error("cont").desc


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_ends_it_cleanly(tmp_path, number):
    image, pidfile = new_image(tmp_path / "disk.raw"), tmp_path / "pid"
    with Machine("-drive", f"if=virtio,format=raw,file={image}", "-pidfile", pidfile,
                 preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as vm:
        assert is_locked(image) and pidfile.read_text() == f"{vm.process.pid}\n"
        vm.process.send_signal(number)
        assert vm.qmp.wait_event("SHUTDOWN")["reason"] == "host-signal"
        assert vm.process.wait() == 0
    assert not pidfile.exists()


def test_a_signal_ends_the_wait_for_a_client(tmp_path):
    with Process("-qmp", f"unix:{tmp_path}/qmp,server") as process:
        process.wait_for_log("waits for a client")
        process.wait_until(lambda: "(virtlane) S" in Path(f"/proc/{process.pid}/stat").read_text())
        assert process.stop() == 0
    assert not (tmp_path / "qmp").exists()


def test_without_a_machine_option_there_is_no_machine(tmp_path):
    with Process(*NULL, "--object", "iothread,id=io,poll-max-ns=5",
                 *monitor(tmp_path / "qmp")) as p:
        with Qmp(p.connect(tmp_path / "qmp")) as qmp:
            assert "no machine" in qmp.error("stop").desc
            [thread] = qmp("query-iothreads")
            assert (thread["id"], thread["poll-max-ns"]) == ("io", 5)
            assert Path(f"/proc/{p.pid}/task/{thread['thread-id']}").exists()
            qmp("quit")
        assert p.wait() == 0


def test_daemonize_returns_once_it_is_ready(tmp_path):
    pidfile = tmp_path / "pid"
    run("--daemonize", "--pidfile", pidfile, *monitor(tmp_path / "qmp"))
    pid = int(pidfile.read_text())
    try:
        assert os.getsid(pid) == pid
        assert "still running" in refused("--daemonize", "--pidfile", pidfile)
        assert int(pidfile.read_text()) == pid
        with Qmp(tmp_path / "qmp") as qmp:
            assert qmp("query-status")["running"]
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not pidfile.exists(), "the daemon's end")


def test_a_failed_start_leaves_nothing_behind(tmp_path):
    stderr = refused("-accel", "qtest", "-daemonize", "-pidfile", tmp_path / "pid",
                     *monitor(tmp_path / "qmp"), "-drive", f"if=virtio,file={tmp_path}/absent")
    assert stderr.startswith("virtlane: -drive if=virtio,") and "No such file" in stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("share, attach", [("on", ["-M", "memory-backend=m"]),
                                           ("off", ["-numa", "node,memdev=m"])])
def test_ram_in_a_file(tmp_path, share, attach):
    path = tmp_path / "ram"
    with Machine("-object", f"memory-backend-file,id=m,size=16M,mem-path={path},share={share}",
                 *attach, ram_mib=16) as vm:
        vm.memory.write(2 * MIB, b"seen")
        assert vm.memory.read(2 * MIB, 4) == b"seen"
    assert path.stat().st_size == 16 * MIB
    assert path.read_bytes()[2 * MIB:][:4] == (b"seen" if share == "on" else bytes(4))


def test_a_file_that_is_too_small_for_ram_is_left_alone(tmp_path):
    path = new_image(tmp_path / "ram", MIB)
    assert "less than size" in refused("-accel", "qtest", "-M", "memory-backend=m", "-object",
                                       f"memory-backend-file,id=m,size=16M,mem-path={path}")
    assert path.stat().st_size == MIB


def test_prealloc_allocates_a_memfd():
    with Machine("-object", "memory-backend-memfd,id=m,size=16M,prealloc=on",
                 "-M", "memory-backend=m", ram_mib=16) as vm:
        [memfd] = [fd for fd in Path(f"/proc/{vm.process.pid}/fd").iterdir()
                   if "memfd:guest-ram" in os.readlink(fd)]
        assert memfd.stat().st_blocks * 512 == 16 * MIB


def test_introspection():
    with Machine("-smp", "3", *BLK) as vm:
        for path in ("disk", "/machine/peripheral/disk", "/machine/peripheral/disk/virtio-backend"):
            assert vm.qmp("qom-get", path=path, property="num-queues") == 3
        assert vm.qmp("qom-get", path="disk", property="vectors") == 4
        assert vm.qmp.error("qom-get", path="other", property="type").kind == "DeviceNotFound"
        assert "no property" in vm.qmp.error("qom-get", path="disk", property="lanes").desc
        defaults = {prop["name"]: prop.get("default-value")
                    for prop in vm.qmp("device-list-properties", typename="virtio-blk-pci")}
        assert (defaults["queue-size"], defaults["packed"]) == (256, False)
        assert vm.qmp.error("device-list-properties", typename="e1000").kind == "DeviceNotFound"
        machines = vm.qmp("query-machines")
        assert [m["name"] for m in machines if m.get("is-default")] == ["virtlane-1.1"]
        assert "pc-q35-5.1" in [m["name"] for m in machines]


def test_serve_prints_an_empty_line_for_a_ublk_disk_that_is_tried_again(tmp_path):
    with Process("serve", "--ublk", "--keep-going", tmp_path / "a.qcow2",
                 tmp_path / "b.qcow2") as server:
        server.wait_until(lambda: server.stdout)
        assert server.stdout == "\n\n" and "disk1 is not served" in server.stderr
