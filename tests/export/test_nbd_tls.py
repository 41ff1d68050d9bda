# SPDX-License-Identifier: GPL-2.0-or-later
"""NBD over TLS: the server against libnbd, QEMU and OpenSSL, and the client against qemu-nbd."""

import contextlib
import os
import random
import shutil
import socket
import ssl
import struct

import pytest

from lib.blk import SECTOR, Blk, pattern
from lib.blk_export import BlkServer
from lib.blk_model import Model
from lib.explain import domain
from lib.process import TIMEOUT, Process, capped, refused, run
from lib.qmp import Qmp
from lib.qtest import Machine
from lib.storage import MIB, new_image
from lib.tls import EXPIRED, Authority, creds, free_port, key_directory
from lib.virtio import virtio_pci

SIZE = 8 * MIB
EXPORT_NAME, LIST, STARTTLS, GO, STRUCTURED_REPLY = 1, 3, 5, 7, 8
ACK, ERR_INVALID, ERR_TLS_REQD = 1, 0x80000003, 0x80000005
UNCHECKED = "sanity-check=off"
TLS_1_2 = "priority=NORMAL:-VERS-TLS1.3"
NOISE = random.Random(1).randbytes(SIZE)


@pytest.fixture
def ca():
    return Authority()


@pytest.fixture
def pki(tmp_path, ca):
    return ca.directory(tmp_path / "pki")


@pytest.fixture(params=["x509", "psk"])
def either(request, tmp_path, pki):
    return pki if request.param == "x509" else key_directory(tmp_path / "keys")


@contextlib.contextmanager
def serving(directory, *options, listen="tls-creds=tls", port=None):
    """A server for the export "disk". `node` has the options of a client, less its credentials."""
    image, port = directory / "disk.raw", port or free_port()
    if not image.exists():
        new_image(image, SIZE)
    with Process(*options, "--blockdev", f"file,node-name=disk,filename={image}", "--nbd-server",
                 f"addr.type=inet,addr.host=127.0.0.1,addr.port={port},{listen}".rstrip(","),
                 "--export", "nbd,id=e,node-name=disk,writable=on",
                 "--qmp", f"unix:{directory}/server.qmp,server=on,wait=off", **capped()) as server:
        server.image, server.port = image, port
        server.node = f"nbd,server.type=inet,server.host=127.0.0.1,server.port={port},export=disk"
        with Qmp(server.connect(directory / "server.qmp")) as server.qmp:
            yield server


def uri(server, directory):
    if (directory / "keys.psk").exists():
        return f"nbds://qemu@127.0.0.1:{server.port}/disk?tls-psk-file={directory}/keys.psk"
    return f"nbds://127.0.0.1:{server.port}/disk?tls-certificates={directory}"


def check_serves(server, directory):
    assert run("--size", uri(server, directory), program="nbdinfo").stdout == f"{SIZE}\n"


def refusal(server, *options, node=""):
    return refused(*options, "--blockdev", f"{server.node},node-name=d,tls-creds=tls{node}")


def receive(sock, size):
    data = b""
    while len(data) < size:
        data += sock.recv(size - len(data)) or pytest.fail("the server hung up")
    return data


def option(number, data=b""):
    return b"IHAVEOPT" + struct.pack(">II", number, len(data)) + data


def ask(sock, number, data=b""):
    sock.sendall(option(number, data))
    kind, length = struct.unpack(">12xII", receive(sock, 20))
    receive(sock, length)
    return kind


def greeted(server):
    sock = socket.create_connection(("127.0.0.1", server.port), TIMEOUT)
    receive(sock, 18)
    sock.sendall(struct.pack(">I", 3))
    return sock


def encrypted(sock, pki):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(pki / "ca-cert.pem")
    context.load_cert_chain(pki / "client-cert.pem", pki / "client-key.pem")
    assert ask(sock, STARTTLS) == ACK
    return context.wrap_socket(sock, server_hostname="localhost")


def read_request(cookie, offset, length):
    return struct.pack(">IHHQQI", 0x25609513, 0, 0, cookie, offset, length)


@pytest.mark.tsan
def test_nbdcopy_and_qemu_img_copy_both_ways(tmp_path, either):
    source, copy = new_image(tmp_path / "source.raw", SIZE, NOISE), tmp_path / "copy.raw"
    with serving(tmp_path, *creds(either, "server")) as server:
        server.qmp("object-del", id="tls")
        run("--flush", source, uri(server, either), program="nbdcopy")
        assert server.image.read_bytes() == NOISE
        for size in 4096, 4 * MIB:
            run(f"--request-size={size}", uri(server, either), copy, program="nbdcopy")
            assert copy.read_bytes() == NOISE
            copy.unlink()
        run("convert", *creds(either, "client"), "--image-opts",
            f"driver={server.node},tls-creds=tls", copy, program="qemu-img")
        assert copy.read_bytes() == NOISE
        assert not server.stderr


@pytest.mark.tsan
@pytest.mark.parametrize("version", ["", TLS_1_2])
def test_the_client_against_qemu_nbd(tmp_path, either, version):
    image, path = new_image(tmp_path / "disk.raw", MIB), tmp_path / "nbd.sock"
    node = f"nbd,server.type=unix,server.path={path},tls-creds=tls,tls-hostname=localhost"
    with Process(*creds(either, "server"), "--tls-creds=tls", "-t", "-e", 8, "-f", "raw",
                 "-k", path, image, program="qemu-nbd") as peer:
        peer.wait_for_socket(path)
        with BlkServer(tmp_path, node, *creds(either, "client", version)) as client, \
                client.disk() as disk:
            model = Model(disk.start(queues=4, size=64), seed=1)
            model.run(30)
            assert model.content == image.read_bytes()
            assert any(item["file"].startswith("nbds+unix:")
                       for item in client.qmp("query-named-block-nodes"))
        assert "warning" not in client.stderr


def test_qemu_nbd_refuses_our_client_without_a_certificate(tmp_path, ca, pki):
    path = tmp_path / "nbd.sock"
    with Process(*creds(pki, "server"), "--tls-creds=tls", "-t", "-f", "raw", "-k", path,
                 new_image(tmp_path / "disk.raw"), program="qemu-nbd") as peer:
        peer.wait_for_socket(path)
        assert "certificate" in refused(
            *creds(ca.directory(tmp_path / "none", sides=()), "client"), "--blockdev",
            f"nbd,node-name=d,server.type=unix,server.path={path},tls-creds=tls,"
            "tls-hostname=localhost")


@pytest.mark.parametrize("version", ["", TLS_1_2])
def test_both_sides_say_why_a_client_is_refused(tmp_path, ca, pki, version):
    revoked = ca.directory(tmp_path / "revoked")
    ca.revoke(revoked / "client-cert.pem", pki)
    with serving(tmp_path, *creds(pki, "server", version)) as server:
        for directory, word in [(ca.directory(tmp_path / "none", sides=()), "missing"),
                                (ca.directory(tmp_path / "old", days=EXPIRED), "expired"),
                                (Authority().directory(tmp_path / "far", trusts=ca), "foreign"),
                                (revoked, "revoked")]:
            assert word in refusal(server, *creds(directory, "client", UNCHECKED)).split("TLS: ")[1]
            server.wait_for_log(f"dropping a client: TLS: the peer's certificate .*{word}")
        run("--size", uri(server, ca.directory(tmp_path / "other", purpose="server")),
            program="nbdinfo", status=1)
        server.wait_for_log("the peer's certificate has the wrong key purpose")
        assert "needs tls-creds" in refused("--blockdev", f"{server.node},node-name=d")
        assert "in common" in refusal(server, *creds(key_directory(tmp_path / "keys"), "client"))
        check_serves(server, Authority(parent=ca).directory(tmp_path / "deeper"))


def test_the_client_verifies_its_server(tmp_path, ca, pki):
    for directory, words in [
            (ca.directory(tmp_path / "old", days=EXPIRED), "has expired"),
            (Authority().directory(tmp_path / "far", trusts=ca), "is from a foreign CA"),
            (ca.directory(tmp_path / "client", purpose="client"), "has the wrong key purpose"),
            (ca.directory(tmp_path / "host", hosts=["a.example"]),
             "is not for the host '127.0.0.1'")]:
        with serving(tmp_path, *creds(directory, "server", UNCHECKED)) as server:
            assert f"the peer's certificate {words}" in refusal(server, *creds(pki, "client"))
            server.wait_for_log("the peer refuses our certificate")
    with serving(tmp_path, *creds(directory, "server")) as server:
        assert "host 'b.example'" in refusal(server, *creds(pki, "client"),
                                             node=",tls-hostname=b.example")
        for node, options in (",tls-hostname=a.example", ""), ("", "verify-peer=off"):
            with BlkServer(tmp_path, f"{server.node},tls-creds=tls{node}",
                           *creds(pki, "client", options)) as client:
                client.check_disk_works()
    with serving(tmp_path, listen="") as server:
        assert "does not offer TLS" in refusal(server, *creds(pki, "client"))


def test_a_server_that_verifies_nobody(tmp_path, ca, pki):
    with serving(tmp_path, *creds(pki, "server", "verify-peer=off")) as server:
        check_serves(server, ca.directory(tmp_path / "none", sides=()))


@pytest.mark.parametrize("version", ["", TLS_1_2])
def test_a_wrong_key_or_user(tmp_path, version):
    keys = key_directory(tmp_path / "keys")
    with serving(tmp_path, *creds(keys, "server", version)) as server:
        for user, words in ("qemu", "key is not"), ("eve", "user name is not"):
            wrong = creds(key_directory(tmp_path / user, user), "client", f"username={user}")
            assert "refuses our user name or our key" in refusal(server, *wrong)
            server.wait_for_log(f"the peer's {words}")
        check_serves(server, keys)


def test_nothing_is_told_or_kept_before_tls(tmp_path, pki):
    with serving(tmp_path, *creds(pki, "server")) as server:
        with greeted(server) as sock:
            for number, data in (LIST, b""), (STRUCTURED_REPLY, b""), (GO, b"\0\0\0\4disk\0\0"):
                assert ask(sock, number, data) == ERR_TLS_REQD
            assert ask(sock, STARTTLS, b"x") == ERR_INVALID
            with encrypted(sock, pki) as tls:
                assert ask(tls, STARTTLS) == ERR_INVALID
                # In one record, so the request is no longer in the socket for the iothread to find.
                tls.sendall(option(EXPORT_NAME, b"disk") + read_request(7, 0, SECTOR))
                assert receive(tls, 26 + SECTOR)[10:26] == struct.pack(">IIQ", 0x67446698, 0, 7)
        with greeted(server) as sock:
            sock.sendall(option(EXPORT_NAME, b"disk"))
            assert sock.recv(1) == b""
        with greeted(server) as sock:
            sock.sendall(option(STARTTLS) + option(EXPORT_NAME, b"disk"))
            server.wait_for_log("the peer does not speak TLS")


def test_a_reader_that_lags_and_a_forged_record(tmp_path, pki):
    new_image(tmp_path / "disk.raw", SIZE, NOISE)
    with serving(tmp_path, *creds(pki, "server")) as server, encrypted(greeted(server), pki) as tls:
        tls.sendall(option(EXPORT_NAME, b"disk"))
        receive(tls, 10)
        length = 70001
        tls.sendall(b"".join(read_request(at, at, length) for at in range(300)))
        check_serves(server, pki)
        with tls.makefile("rb") as replies:
            for _ in range(300):
                error, at = struct.unpack(">4xIQ", replies.read(16))
                assert not error and replies.read(length) == NOISE[at:at + length]
        os.write(tls.fileno(), b"\x17\3\3\0\x40" + bytes(0x40))
        server.wait_for_log("dropping an NBD client: Decryption")
        check_serves(server, pki)


@pytest.mark.tsan
def test_clients_that_stall_give_up_their_places(tmp_path, pki):
    with serving(tmp_path, *creds(pki, "server"),
                 listen="tls-creds=tls,max-connections=2,handshake-max-seconds=0") as server:
        with greeted(server) as first, greeted(server) as second:
            for sock in first, second:
                assert ask(sock, STARTTLS) == ACK
                sock.sendall(b"\x16\3\1")
            check_serves(server, pki)
            assert first.recv(1) == b""
            server.qmp("nbd-server-stop")
            assert second.recv(1) == b""


@pytest.mark.tsan
def test_a_reconnect_needs_no_file_and_never_goes_plain(tmp_path, ca, pki):
    own, data = ca.directory(tmp_path / "own", password="word"), pattern("data", MIB)
    with contextlib.ExitStack() as stack:
        with serving(tmp_path, *creds(pki, "server")) as server:
            client = stack.enter_context(BlkServer(
                tmp_path, f"{server.node},tls-creds=tls,reconnect-delay=100", "--sandbox", "dirs=",
                "--object", "secret,id=word,data=word", *creds(own, "client", "passwordid=word")))
            disk = stack.enter_context(client.disk()).start()
            disk.write(0, data)
            shutil.rmtree(own)
            client.qmp("object-del", id="tls")
            server.kill()
        with serving(tmp_path, listen="", port=server.port):
            client.wait_for_log("cannot reconnect: the server does not offer TLS")
        with serving(tmp_path, *creds(Authority().directory(tmp_path / "far"), "server"),
                     port=server.port):
            client.wait_for_log("cannot reconnect: TLS: .* foreign CA")
        with serving(tmp_path, *creds(pki, "server"), port=server.port):
            assert disk.read(0, MIB) == data
            stack.close()


def test_a_domain(tmp_path, ca, pki):
    named = ca.directory(tmp_path / "named", hosts=["a.example"])
    with serving(tmp_path, *creds(named, "server")) as nbd:
        (tmp_path / "vm.xml").write_text(domain(
            f"""<disk type='network'><driver type='raw'/>
                <source protocol='nbd' name='disk' tls='yes' tlsHostname='a.example'>
                <host name='127.0.0.1' port='{nbd.port}'/></source><target dev='vda'/>
                <address type='pci' bus='0' slot='4'/></disk>""", boot=""))
        options = ["-skip-unsupported", "-domain", tmp_path / "vm.xml"]
        assert "add -object tls-creds-x509,id=nbd-tls" in refused("-accel", "qtest", *options)
        with Machine(*options, "-object", f"tls-creds-x509,id=nbd-tls,dir={pki}") as vm:
            Blk(virtio_pci(vm)).start().write(0, NOISE[:SECTOR])
        assert nbd.image.read_bytes().startswith(NOISE[:SECTOR])


def test_serve(tmp_path, either):
    image, address = new_image(tmp_path / "my disk.raw", SIZE), f"127.0.0.1:{free_port()}"
    is_psk = (either / "keys.psk").exists()
    flag = "--tls-psk" if is_psk else "--tls-certificates"
    assert "without TLS" in refused("serve", "--nbd", address, image)
    assert "is for --nbd" in refused("serve", flag, either, image)
    assert "none of" in refused("serve", "--nbd", address, flag, either, "--standby", image)
    with Process("serve", "--nbd", address, flag, either, image) as server:
        printed = server.wait_until(lambda: server.stdout).strip()
        assert printed == f"nbds://{address}/my%20disk.raw"
        target = (f"{printed.replace('//', '//qemu@')}?tls-psk-file={either}/keys.psk" if is_psk
                  else f"{printed}?tls-certificates={either}")
        run("--flush", new_image(tmp_path / "source", SIZE, NOISE), target, program="nbdcopy")
    assert image.read_bytes() == NOISE


def test_serve_on_a_unix_socket_needs_no_tls(tmp_path):
    path = tmp_path / "a b.sock"
    with Process("serve", "--nbd", f"unix:{path}", "--mode", "0640", "--keep-going",
                 new_image(tmp_path / "disk.raw", SIZE)) as server:
        printed = server.wait_until(lambda: server.stdout).strip()
        assert run("--size", printed, program="nbdinfo").stdout == f"{SIZE}\n"
        assert path.stat().st_mode & 0o777 == 0o640
