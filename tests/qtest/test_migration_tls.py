# SPDX-License-Identifier: GPL-2.0-or-later
"""Migration over TLS."""

import contextlib
import random
import socket

import pytest

from lib import migration
from lib.memory import MIB
from lib.migration import expect_completed, outcome, run_state
from lib.process import TIMEOUT
from lib.qtest import Machine
from lib.tls import EXPIRED, Authority, creds, key_directory

DEFER = ("-incoming", "defer")
NOISE = random.Random(1).randbytes(MIB)


@contextlib.contextmanager
def machine(directory, endpoint):
    """A source (the client) or a destination, with TLS if there is a `directory`."""
    options = [*(creds(directory, endpoint) if directory else []),
               *(DEFER if endpoint == "server" else [])]
    with Machine(*options, ram_mib=8) as vm:
        if directory:
            vm.qmp("migrate-set-parameters", {"tls-creds": "tls"})
        yield vm


def listen(vm):
    vm.qmp("migrate-incoming", uri="tcp:127.0.0.1:0")
    return int(vm.qmp("query-migrate")["socket-address"][0]["port"])


def failure(source, port):
    source.qmp("migrate", uri=f"tcp:127.0.0.1:{port}")
    error = outcome(source)["error-desc"]
    assert run_state(source) == "running"
    return error


def use(vm, directory):
    vm.qmp("object-del", id="tls")
    vm.qmp("object-add", {"qom-type": "tls-creds-x509", "id": "tls", "dir": str(directory),
                          "sanity-check": False})


@pytest.fixture
def ca():
    return Authority()


@pytest.fixture
def pki(tmp_path, ca):
    return ca.directory(tmp_path / "pki")


@pytest.mark.tsan
def test_a_destination_waits_on_for_the_real_source(tmp_path, ca, pki):
    with machine(pki, "client") as source, machine(pki, "server") as destination, \
            contextlib.ExitStack() as stack:
        source.memory.write(4 * MIB, NOISE)
        source.qtest.sync()
        port = listen(destination)
        for directory, word in [(ca.directory(tmp_path / "none", sides=()), "missing"),
                                (ca.directory(tmp_path / "old", days=EXPIRED), "expired"),
                                (Authority().directory(tmp_path / "far", trusts=ca), "foreign")]:
            use(source, directory)
            assert word in failure(source, port)
            destination.process.wait_for_log(f"refusing a peer.*{word}")
        use(source, pki)
        source.qmp("migrate-set-parameters", {"tls-hostname": "other.example"})
        assert "not for the host 'other.example'" in failure(source, port)
        source.qmp("migrate-set-parameters", {"tls-creds": "", "tls-hostname": None})
        assert "the source needs tls-creds" in failure(source, port)

        for number in range(140):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
            sock.sendall(b"\x16\3\1\2\0\1"[:number % 7])
        assert destination.qmp("query-migrate")["status"] == "setup"
        source.qmp("migrate-set-parameters", {"tls-creds": "tls"})
        source.qmp("migrate", uri=f"tcp:127.0.0.1:{port}")
        expect_completed(source)
        expect_completed(destination)
        assert destination.memory.read(4 * MIB, MIB) == NOISE
        with contextlib.suppress(ConnectionResetError):
            assert sock.recv(1) == b""


def test_a_shared_key_needs_no_host_name(tmp_path):
    keys = key_directory(tmp_path / "keys")
    with machine(keys, "client") as source, machine(keys, "server") as destination:
        migration.migrate(source, destination, f"unix:{tmp_path}/migration")


def test_connected_sockets_that_are_passed(pki):
    with machine(pki, "client") as source, machine(pki, "server") as destination:
        assert "tls-hostname has to" in source.qmp.error("migrate", uri="unix:/absent").desc
        source.qmp("migrate-set-parameters", {"tls-hostname": "localhost"})
        for vm, end in zip((source, destination), socket.socketpair()):
            with end:
                vm.qmp.send("getfd", {"fdname": "peer"}, fds=[end.fileno()])
                assert "return" in vm.qmp.reply()
        migration.migrate(source, destination, "fd:peer")


def test_nothing_falls_back_to_plain_text(tmp_path, pki):
    with machine(pki, "client") as source, machine(None, "server") as destination:
        assert "cannot carry TLS" in source.qmp.error("migrate", uri=f"file:{tmp_path}/saved").desc
        assert "tls-authz" in source.qmp.error("migrate-set-parameters", {"tls-authz": "a"}).desc
        port = listen(destination)
        assert "waiting already" in destination.qmp.error("migrate-set-parameters",
                                                          {"tls-creds": "tls"}).desc
        assert destination.qmp("query-migrate-parameters")["tls-creds"] == ""
        assert "the peer does not speak TLS" in failure(source, port)
        assert destination.process.wait() == 1
        assert "the source speaks TLS" in destination.process.stderr
        source.qmp("object-del", id="tls")
        assert "no TLS credentials 'tls'" in source.qmp.error("migrate", uri="tcp:127.0.0.1:1").desc


def test_a_stalled_handshake_ends_with_a_cancel_or_a_quit(pki):
    with machine(pki, "client") as source, socket.create_server(("127.0.0.1", 0)) as mute:
        source.qmp("migrate", uri=f"tcp:127.0.0.1:{mute.getsockname()[1]}")
        with mute.accept()[0] as sock:
            assert sock.recv(1) == b"\x16"
            source.qmp("migrate_cancel")
            assert outcome(source)["status"] == "cancelled"
    with machine(pki, "server") as destination, \
            socket.create_connection(("127.0.0.1", listen(destination)), TIMEOUT):
        destination.qmp("quit")
        assert destination.process.wait() == 0
