# SPDX-License-Identifier: GPL-2.0-or-later
"""The objects tls-creds-x509 and tls-creds-psk: their files, and what is wrong with them."""

import os
import shutil
from pathlib import Path

import pytest

from lib.blk_export import BlkServer
from lib.process import refused
from lib.tls import EXPIRED, FUTURE, Authority, creds, key_directory

NOBODY = 65534


def x509(directory, **more):
    return {"qom-type": "tls-creds-x509", "id": "tls", "dir": str(directory), "endpoint": "server",
            **more}


@pytest.fixture
def server(tmp_path):
    with BlkServer(tmp_path, "null-co") as started:
        yield started


def test_a_flaw_in_the_own_certificate_is_named(tmp_path, server):
    ca = Authority()
    revoked = ca.directory(tmp_path / "revoked")
    ca.revoke(revoked / "server-cert.pem", revoked)
    for directory, words in [
            (ca.directory(tmp_path / "expired", days=EXPIRED), "has expired"),
            (ca.directory(tmp_path / "future", days=FUTURE), "is not valid yet"),
            (ca.directory(tmp_path / "foreign", trusts=Authority()), "is from a foreign CA"),
            (ca.directory(tmp_path / "purpose", purpose="client"), "has the wrong key purpose"),
            (revoked, "is revoked")]:
        assert f"'{directory}/server-cert.pem' {words}" in \
            server.qmp.error("object-add", x509(directory)).desc
        server.qmp("object-add", x509(directory), **{"sanity-check": False})
        server.qmp("object-del", id="tls")


def test_a_missing_or_damaged_file_is_named(tmp_path, server):
    ca = Authority()
    for name in "ca-cert.pem", "ca-crl.pem", "server-cert.pem", "server-key.pem":
        directory = ca.directory(tmp_path / name)
        ca.revoke(directory / "client-cert.pem", directory)
        file = directory / name
        whole = file.read_bytes()
        for damage, words in [(lambda: file.write_bytes(b""), "holds no valid"),
                              (lambda: file.write_bytes(whole[:100]), "holds no valid"),
                              (lambda: os.mkfifo(file), "not a regular file"),
                              (lambda: file.symlink_to("nowhere"), "No such file")]:
            file.unlink()
            damage()
            error = server.qmp.error("object-add", x509(directory)).desc
            assert str(file) in error and words in error
    mixed = ca.directory(tmp_path / "mixed")
    shutil.copy(mixed / "client-key.pem", mixed / "server-key.pem")
    assert "does not belong" in server.qmp.error("object-add", x509(mixed)).desc
    (mixed / "client-key.pem").unlink()
    assert "client-key.pem" in server.qmp.error("object-add", x509(mixed, endpoint="client")).desc
    assert "priority" in server.qmp.error("object-add", x509(mixed, priority="BEST")).desc


def test_an_encrypted_key(tmp_path, server):
    directory = Authority().directory(tmp_path / "pki", password="open sesame")
    for name, data in ("right", "open sesame"), ("wrong", "open barley"):
        server.qmp("object-add", {"qom-type": "secret", "id": name, "data": data})
    for more, words in [({}, "needs passwordid"), ({"passwordid": "wrong"}, "does not decrypt"),
                        ({"passwordid": "absent"}, "no secret 'absent'")]:
        error = server.qmp.error("object-add", x509(directory, **more)).desc
        assert words in error and "open " not in error
    server.qmp("object-add", x509(directory, passwordid="right"))


KEY = "5a" * 16


@pytest.mark.parametrize("text, options, words", [
    ("", "", "holds no key"),
    (f"{KEY}\n", "", "line 1 of"),
    (f"a:{KEY}\r\n\r\nqemu:{KEY[2:]}\r\n", "", "line 3 of"),
    (f"qemu:{KEY}0\n", "", "line 1 of"),
    (f"qemu:{KEY}zz\n", "", "line 1 of"),
    (f"qemu:{KEY}\nqemu:{KEY}\n", "", "line 2 of"),
    (f"other:{KEY}", "", "no key for username=qemu"),
    (f"qemu:{KEY}", "verify-peer=off", "always needs the key"),
    (f"qemu:{KEY}", "endpoint=server,username=qemu", "is for a client"),
])
def test_bad_keys_are_refused_and_not_shown(tmp_path, text, options, words):
    (tmp_path / "keys.psk").write_bytes(text.encode())
    error = refused("--object", f"tls-creds-psk,id=tls,dir={tmp_path},{options}".rstrip(","),
                    "--blockdev", "null-co,node-name=n")
    assert words in error and "5a5a" not in error


def test_users_need_the_right_side(tmp_path):
    keys = key_directory(tmp_path)
    listen = f"addr.type=unix,addr.path={tmp_path}/s,tls-creds=tls"
    node = f"nbd,node-name=d,server.type=unix,server.path={tmp_path}/s,tls-creds=tls"
    assert "needs endpoint=server" in refused(*creds(keys, "client"), "--nbd-server", listen)
    assert "needs endpoint=client" in refused(*creds(keys, "server"), "--blockdev", node)
    assert "tls-authz=a is not supported" in refused(*creds(keys, "server"), "--nbd-server",
                                                     f"{listen},tls-authz=a")
    assert "tls-hostname has to" in refused(
        *creds(Authority().directory(tmp_path / "pki"), "client"), "--blockdev", node)
    assert not (tmp_path / "s").exists()


def test_a_process_with_keys_dumps_no_core(tmp_path):
    def is_dumpable():
        """The kernel gives root the files of one that is not."""
        status = Path(f"/proc/{server.pid}/status").stat()
        return (status.st_uid, status.st_gid) != (0, 0)

    group = {} if os.geteuid() else {"group": NOBODY}
    with BlkServer(tmp_path, "null-co", **group) as server:
        assert is_dumpable()
        server.qmp("object-add", x509(Authority().directory(tmp_path / "pki")))
        assert not is_dumpable()
