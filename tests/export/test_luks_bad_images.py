# SPDX-License-Identifier: GPL-2.0-or-later
"""Wrong passphrases, and damaged or hostile LUKS headers: each gets its cause, and costs little."""

import os

import pytest

from lib.blk_export import BlkServer, export_option
from lib.luks import (HEADER, LUKS2_METADATA, PASSPHRASE, QUICK, Encrypted, edit_metadata, key_file,
                      run_create, secret)
from lib.process import capped, refused
from lib.qcow2 import Qcow2
from lib.storage import new_image

HUGE = (1 << 31) - 1
SLOT = 208  # LUKS1's first
LUKS_EXTENSION = 104  # in a qcow2 header that virtlane has made


def refusal(image, node=None, key=None):
    before = image.path.read_bytes()
    stderr = refused(*secret(key or image.key), "--blockdev", f"{node or image.node()},node-name=d",
                     *export_option("d", image.path.with_name("s")), **capped())
    assert image.path.read_bytes() == before
    assert PASSPHRASE not in stderr and "/proc/" not in stderr and "\x1b" not in stderr
    return stderr


def patch(image, offset, value, size=4):
    with open(image.path, "r+b") as file:
        os.pwrite(file.fileno(), value if isinstance(value, bytes) else value.to_bytes(size, "big"),
                  offset)


@pytest.mark.parametrize("kind", ["luks1", "luks2", "qcow2"])
def test_a_wrong_or_missing_passphrase(tmp_path, kind):
    image = Encrypted(tmp_path, kind)
    stderr = refusal(image, key=key_file(tmp_path, PASSPHRASE + "\n", "echoed"))
    assert "passphrase is wrong" in stderr and "newline" in stderr
    assert "passphrase is wrong" in refusal(image, key=key_file(tmp_path, "", "empty"))
    assert "no secret 'other'" in refusal(image, image.node().replace("secret=key", "secret=other"))
    assert "needs its passphrase" in refusal(image, image.node().rpartition(",")[0])
    assert ("--format luks" if image.fmt == "luks" else "--key-file") in refused(
        "serve", "--socket", tmp_path / "s", image.path)


def test_a_passphrase_never_opens_plain_text(tmp_path):
    image = Encrypted(tmp_path, "qcow2")
    Qcow2(image.path).io("write 0 4k")
    assert "is not encrypted" in refusal(image)
    assert "only for an empty image" in refusal(
        image, image.node().replace("key-secret=key", "format=ephemeral"))
    assert "no other takes it" in refusal(image, image.node("encrypt.format=ephemeral"))
    image = Encrypted(tmp_path)
    for size in 0, 512, 4 * HEADER:
        new_image(image.path, size)
        assert "no LUKS header" in refusal(image)


def test_a_plain_overlay_on_an_encrypted_base(tmp_path):
    base = Encrypted(tmp_path)
    top = Qcow2(tmp_path / "top.qcow2", "-u", "-F", "luks", "-b", base.path)
    assert "is encrypted, and it is not" in refusal(base, top.node())


@pytest.mark.parametrize("offset, value, words", [
    (4, b"\xba\xbe\0\7", "damaged"),
    (8, b"twofish\0", "cipher twofish-xts-plain64 is not supported"),
    (8, b"\x1b[2J\0", "not supported"),
    (40, b"cbc-essiv:sha256\0", "cipher aes-cbc-essiv:sha256 is not supported"),
    (72, b"\x1b[2J\0", "damaged"),
    (104, 0, "detached"),
    (104, 1, "damaged"),
    (104, HUGE, "past its end"),
    (108, 48, "neither AES-128 nor AES-256"),
    (108, HUGE, "damaged"),
    (164, HUGE, "too long"),
    (SLOT, 0xdead, "no key slot"),
    (SLOT + 4, 2 * HUGE, "too long"),
    (SLOT + 40, HUGE, "damaged"),
    (SLOT + 44, HUGE, "damaged"),
    (4096, b"torn", "passphrase is wrong"),
])
def test_luks1(tmp_path, offset, value, words):
    image = Encrypted(tmp_path, size=512)
    patch(image, offset, value)
    assert words in refusal(image)


@pytest.mark.parametrize("place, values, words", [
    ("keyslots 0 kdf", {"memory": 4 << 20}, "raise kdf-max-memory"),
    ("keyslots 0 kdf", {"memory": -1}, "raise kdf-max-memory"),
    ("keyslots 0 kdf", {"time": 1 << 20}, "raise kdf-max-work"),
    ("keyslots 0 kdf", {"cpus": 1000}, "threads"),
    ("keyslots 0 area", {"encryption": "serpent-xts-plain64"}, "neither AES"),
    ("keyslots 0 area", {"key_size": 1 << 30}, "neither AES"),
    ("keyslots 0 area", {"offset": str(1 << 62)}, "damaged"),
    ("keyslots 0", {"key_size": 1 << 28}, "neither AES"),
    ("digests 0", {"iterations": HUGE}, "too long"),
    ("digests 0", {"iterations": -1}, "too long"),
    ("digests 0", {"keyslots": []}, "damaged"),
    ("segments 0", {"encryption": "cipher_null-ecb"}, "not supported"),
    ("segments 0", {"sector_size": 1 << 20}, "sector size"),
    ("segments 0", {"iv_tweak": "8"}, "not supported"),
    ("segments 0", {"size": "4096"}, "fixed size"),
    ("segments 0", {"offset": "0"}, "detached"),
    ("segments 0", {"offset": "16384"}, "damaged"),
    ("segments 0", {"integrity": {"type": "hmac(sha256)", "journal_encryption": "none",
                                  "journal_integrity": "none"}}, "integrity"),
    ("config", {"requirements": {"mandatory": ["from-the-future"]}}, "unknown feature"),
])
def test_luks2(tmp_path, place, values, words):
    def change(metadata):
        for key in place.split():
            metadata = metadata[key]
        metadata.update(values)

    image = Encrypted(tmp_path, "luks2", size=4096)
    edit_metadata(image.path, change)
    assert words in refusal(image)


def test_an_unfinished_reencryption(tmp_path):
    image = Encrypted(tmp_path, "luks2-4k")
    image.cryptsetup("reencrypt", "--init-only", "--force-offline-reencrypt", *QUICK)
    assert "being reencrypted" in refusal(image)


def test_the_second_copy_stands_in_for_the_first(tmp_path):
    image = Encrypted(tmp_path, "luks2")
    patch(image, 5000, b"torn")
    with BlkServer(tmp_path, image.node(), *image.secret) as server:
        server.check_disk_works()
    patch(image, LUKS2_METADATA + 5000, b"torn")
    assert "damaged" in refusal(image)


def test_the_slots_share_one_limit(tmp_path):
    """A slot and its digest take 1,000 iterations each."""
    image, second = Encrypted(tmp_path), key_file(tmp_path, "second", "second")
    image.cryptsetup("luksAddKey", *QUICK, image.path, path=second)
    assert "opens no other, and key slot 1 would take too long" in refusal(
        image, image.node("kdf-max-work=3999"), second)
    with BlkServer(tmp_path, image.node("kdf-max-work=4000"), *secret(second)) as server:
        server.check_disk_works()


def test_the_limit_holds_for_a_key_that_is_in_use(tmp_path):
    image = Encrypted(tmp_path)
    with BlkServer(tmp_path, image.node("active=off"), *image.secret, **capped()) as server:
        patch(image, 164, HUGE)  # the iterations of the key's digest
        assert "too long" in server.qmp.error("blockdev-set-active",
                                              {"node-name": "disk", "active": True}).desc


@pytest.mark.parametrize("offset, value, size, words", [
    (32, 0, 4, "out of place"),
    (32, 1, 4, "old AES"),
    (32, 3, 4, "unknown kind"),
    (LUKS_EXTENSION, 0x1234, 4, "missing"),
    (LUKS_EXTENSION + 4, 8, 4, "malformed"),
    (LUKS_EXTENSION + 8, 0, 8, "no LUKS header"),
    (LUKS_EXTENSION + 8, 1 << 63, 8, "outside the file"),
    (LUKS_EXTENSION + 16, 1 << 60, 8, "too large"),
    (LUKS_EXTENSION + 16, 4096, 8, "damaged"),
    (40, 4 << 16, 8, "overlaps"),
])
def test_qcow2(tmp_path, offset, value, size, words):
    image = Encrypted(tmp_path, "qcow2")
    patch(image, offset, value, size)
    assert words in refusal(image)


def test_what_cannot_be_made(tmp_path):
    with BlkServer(tmp_path, "null-co", *secret(key_file(tmp_path, ""))) as server:
        server.qmp("blockdev-add", {"driver": "file", "node-name": "new",
                                    "filename": str(new_image(tmp_path / "new"))})
        options = {"driver": "luks", "file": "new", "size": 4096, "key-secret": "key"}
        assert "passphrase is empty" in run_create(server.qmp, options)
        for name, value in ("cipher-alg", "twofish-256"), ("cipher-mode", "cbc"), \
                           ("iterations", 1), ("key-secret", "absent"):
            error = server.qmp.error("blockdev-create",
                                     {"job-id": "j", "options": {**options, name: value}})
            assert name in error.desc or value in error.desc
