# SPDX-License-Identifier: GPL-2.0-or-later
"""The QMP server, and the chardevs that it is served on."""

import contextlib
import json
import re
import socket
import time

import pytest

from lib.process import TIMEOUT, Process, refused, run
from lib.qmp import Qmp

MACHINE = ["-nodefaults", "-display", "none", "-accel", "qtest"]
NEGOTIATE = '{"execute": "qmp_capabilities"}'


class Server(Process):
    """A machine with two monitors."""

    def __init__(self, directory):
        self.paths = [directory / "a", directory / "b"]
        super().__init__(*MACHINE, *(word for path in self.paths
                                     for word in ("-qmp", f"unix:{path},server=on,wait=off")))

    def monitor(self, number=0, **options):
        return Qmp(self.connect(self.paths[number]), **options)

    def resident_kib(self):
        with open(f"/proc/{self.pid}/status") as status:
            return int(re.search(r"VmRSS:\s+(\d+)", status.read())[1])


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as process:
        yield process


def test_negotiation(server):
    with server.monitor(negotiate=False) as qmp:
        assert qmp.greeting["capabilities"] == []
        assert qmp.error("query-version").kind == "CommandNotFound"
        assert qmp.error("qmp_capabilities", enable=["oob"]).kind == "GenericError"
        assert qmp("qmp_capabilities", enable=[]) == {}
        assert qmp.error("qmp_capabilities").kind == "CommandNotFound"
        version = qmp("query-version")
        assert version == qmp.greeting["version"]
        assert set(version["qemu"]) == {"major", "minor", "micro"}
        assert version["package"].startswith("virtlane ")
        assert {"name": "quit"} in qmp("query-commands")
    with server.monitor(negotiate=False) as qmp:
        assert qmp.error("query-version").kind == "CommandNotFound"


def test_the_schema_has_every_command_and_no_loose_end(server):
    with server.monitor() as qmp:
        entries = {entry["name"]: entry for entry in qmp("query-qmp-schema")}
        assert {command["name"] for command in qmp("query-commands")} == \
            {name for name, entry in entries.items() if entry["meta-type"] == "command"}
    used = re.findall(r'"(?:type|arg-type|ret-type|element-type)": "(.*?)"', json.dumps(entries))
    assert used and set(used) <= set(entries)


def test_bad_requests_get_errors_with_their_ids(server):
    with server.monitor() as qmp:
        for request, kind, text in [
                ({"execute": "query-verison"}, "CommandNotFound", "query-version"),
                ({"execute": "query-version", "arguments": {"x": 1}}, "GenericError", "'x'"),
                ({"execute": "query-version", "arguments": []}, "GenericError", "'arguments'"),
                ({"execute": 1}, "GenericError", "'execute'"),
                ({"exec-oob": "query-version"}, "GenericError", "'exec-oob'"),
                ({}, "GenericError", "'execute'")]:
            qmp.sock.sendall(json.dumps({**request, "id": [text, None]}).encode())
            reply = qmp.reply()
            assert (reply["id"], reply["error"]["class"]) == ([text, None], kind)
            assert text in reply["error"]["desc"]
        for junk in [b"[]", b"junk\n", b'{"a": "\xc3\x28"}', b'{"a": [\xff',
                     b"[" * 5000 + b"]" * 5000, b'{"a": "' + b"x" * (3 << 20) + b'"}']:
            qmp.sock.sendall(junk)
            assert qmp.reply()["error"]["class"] == "GenericError"
            assert qmp("query-status")["running"]


def test_commands_are_split_and_joined_at_will(server):
    with server.monitor() as qmp:
        text = "".join(f'{{"execute":"query-status","id":{n}}}' for n in range(2000)).encode()
        for byte in text[:100]:
            qmp.sock.sendall(bytes([byte]))
        qmp.sock.sendall(text[100:])
        qmp.sock.shutdown(socket.SHUT_WR)
        assert [qmp.reply()["id"] for _ in range(2000)] == list(range(2000))


def test_events_come_before_the_reply_and_after_negotiation(server):
    with server.monitor() as qmp, server.monitor(1, negotiate=False) as other:
        qmp.send("stop")
        event = qmp.receive()
        assert event["event"] == "STOP" and qmp.receive() == {"return": {}}
        assert abs(event["timestamp"]["seconds"] - time.time()) < TIMEOUT
        other("qmp_capabilities")
        qmp("cont")
        assert other.event_names() == ["RESUME"]


def test_a_peer_that_does_not_read_costs_little(server):
    with server.monitor() as deaf, server.monitor(1) as qmp:
        before = server.resident_kib()
        deaf.sock.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                deaf.sock.sendall(b'{"execute":"query-commands"}' * 1000)
        assert server.resident_kib() - before < 64 << 10
        assert qmp("quit") == {}
        assert server.wait() == 0


@pytest.mark.full
def test_a_peer_that_misses_too_many_events_is_dropped(server):
    with server.monitor(), server.monitor(1) as qmp:
        for _ in range(60):
            qmp.sock.sendall(b'{"execute":"stop"}{"execute":"cont"}' * 500)
            assert all("return" in qmp.reply() for _ in range(1000))
        server.wait_for_log("does not read")
        with server.monitor() as successor:
            assert successor("query-status")["running"]


def test_quit_from_a_peer_that_has_left(server):
    with server.connect(server.paths[0]) as sock:
        sock.sendall(NEGOTIATE.encode() + b'{"execute": "quit"}')
    assert server.wait() == 0
    assert not server.paths[0].exists()


def test_stdio():
    output = run(*MACHINE, "-qmp", "stdio", input=NEGOTIATE + "{'execute': 'quit', 'id': 7}").stdout
    assert {"return": {}, "id": 7} in map(json.loads, output.splitlines())


@contextlib.contextmanager
def listening(path):
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.settimeout(TIMEOUT)
        yield listener


def monitor_on(chardev):
    return [*MACHINE, "-chardev", f"{chardev},id=c", "-mon", "chardev=c,mode=control"]


def test_a_client_reconnects(tmp_path):
    with Process(*monitor_on(f"socket,path={tmp_path}/s,reconnect-ms=10")), \
            listening(tmp_path / "s") as listener:
        for _ in range(2):
            with Qmp(listener.accept()[0]) as qmp:
                assert qmp("query-status")["running"]


def test_an_inherited_socket(tmp_path):
    with listening(tmp_path / "s") as listener, \
            Process(*monitor_on(f"socket,fd={listener.fileno()},server=on,wait=off"),
                    pass_fds=[listener.fileno()]), Qmp(tmp_path / "s") as qmp:
        assert qmp("query-status")["running"]


@pytest.mark.parametrize("client", [True, False])
def test_a_server_waits_for_its_client_or_a_signal(tmp_path, client):
    with Process(*monitor_on(f"socket,path={tmp_path}/s,server=on")) as process:
        process.wait_for_log("waits for a client")
        if client:
            with Qmp(tmp_path / "s") as qmp:
                assert qmp("query-status")["running"]


@pytest.mark.parametrize("append", ["on", "off"])
def test_a_file(tmp_path, append):
    path = tmp_path / "out"
    path.write_text("old\n")
    with Process(*monitor_on(f"file,path={path},append={append}")) as process:
        process.wait_until(lambda: "QMP" in path.read_text())
    assert path.read_text().startswith("old") == (append == "on")


@pytest.mark.parametrize("chardev, text", [
    ("socket", "path= or fd="),
    ("socket,path=s", "cannot connect to 's'"),
    ("socket,path=s,server=on,reconnect=1", "only a client"),
    ("socket,path=s,reconnect=1,reconnect-ms=1", "not both"),
    ("socket,port=1", "Unix sockets"),
    ("socket,fd=99", "server=on"),
    ("socket,fd=99,server=on", "inherited no descriptor"),
    ("file", "path"),
    ("file,path=no/such", "cannot open 'no/such'"),
    ("null,path=s", "path"),
    ("pty", "pty"),
])
def test_a_bad_chardev(tmp_path, chardev, text):
    assert text in refused(*monitor_on(chardev), cwd=tmp_path)


def test_a_chardev_has_one_user():
    assert "in use" in refused(*monitor_on("null"), "-mon", "chardev=c,mode=control")
    assert "stdio" in refused(*monitor_on("stdio"), "-qmp", "stdio")
