# SPDX-License-Identifier: GPL-2.0-or-later
"""Backups, snapshots and moves of encrypted disks: no file gets plain text unasked."""

import json
import os
from pathlib import Path

import pytest

from lib.backup import (MARKER, ToolServer, add_image, commit, complete_job, content, inserted,
                        job_error, read_all, served, snapshot, start_job)
from lib.blk import SECTOR
from lib.blk_export import BlkServer, export_option
from lib.luks import (QUICK, SIZE, Encrypted, create_qcow2, decrypted, is_plain, key_file, secret,
                      telltale)
from lib.memory import KIB
from lib.process import refused
from lib.qcow2 import Qcow2
from lib.storage import allocated_bytes, new_image

each_kind = pytest.mark.parametrize("kind", [
    "luks1", pytest.param("qcow2", marks=pytest.mark.full)])


def write(server, model, seed):
    data, at = telltale(seed, 100 * KIB), seed * 77 * KIB
    with server.disk() as disk:
        disk.start().write(at // SECTOR, data)
        disk.transport.pause()
    model[at:at + len(data)] = data


def check_served(directory, image, model, options=""):
    with BlkServer(directory, image.node(options), *image.secret) as server, server.disk() as disk:
        assert read_all(disk.start()) == model
        assert inserted(server.qmp)["encrypted"]


@each_kind
def test_a_chain_of_backups(tmp_path, kind, confined):
    image, chains = Encrypted(tmp_path, kind), tmp_path / "chains"
    model = bytearray(image.content())
    with ToolServer(tmp_path, image.node(), *image.secret, *confined) as server:
        for number in range(3):
            write(server, model, number)
            path, why = server.back_up(chains, "--overlay-dir", tmp_path)
            assert bool(why) == (number == 0) and not is_plain(path)
            assert decrypted(path, "qcow2", image.key, ["qcow2"] * number) == model
        assert json.loads(path.with_name("03.json").read_text())["disks"][0]["encrypted"]

        done = server.tool("backup", "--to", chains, "--plain")
        assert "its backup is plain text" in done.stderr and "last one is encrypted" in done.stderr
        assert content(done.stdout.rstrip()) == model
        assert "last one is plain text" in server.back_up(chains)[1]
        assert server.is_tidy()


def test_a_new_passphrase_starts_a_new_chain(tmp_path):
    image, second = Encrypted(tmp_path), key_file(tmp_path, "second", "second")
    image.cryptsetup("luksAddKey", *QUICK, image.path, path=second)
    for key, words in (image.key, "the first"), (second, "passphrase is wrong"):
        with ToolServer(tmp_path, image.node(), *secret(key)) as server:
            path, why = server.back_up(tmp_path / "chains")
        assert words in why and decrypted(path, "qcow2", key) == image.content()


@each_kind
def test_a_backup_into_one_file(tmp_path, kind):
    image = Encrypted(tmp_path, kind)
    model = bytearray(image.content())
    with ToolServer(tmp_path, image.node(), *image.secret) as server:
        write(server, model, 1)
        assert "backup is encrypted" in server.tool("backup", tmp_path / "copy").stderr
        server.tool("backup", "--plain", "--overlay-dir", tmp_path, tmp_path / "plain")
    assert decrypted(tmp_path / "copy", "luks", image.key) == model
    assert (tmp_path / "plain").read_bytes() == model
    image.cryptsetup("open", "--test-passphrase", path=tmp_path / "copy")


@each_kind
def test_snapshots_commits_and_moves_outlive_the_server(tmp_path, kind):
    image = Encrypted(tmp_path, kind)
    model = bytearray(image.content())
    steps = [("snapshot", tmp_path / "one.qcow2"), ("snapshot", tmp_path / "two.qcow2"),
             ("commit",), ("commit",), ("move", tmp_path / "moved.qcow2"),
             ("move", tmp_path / "moved.raw")]
    for number, step in enumerate(steps):
        with ToolServer(tmp_path, image.node(), *image.secret) as server:
            server.tool("disk", *step)
            write(server, model, number)
            assert "encrypted" in server.tool("disk", "move", "--format", "raw", tmp_path / "x",
                                              status=1).stderr
            server.kill()
        check_served(tmp_path, image, model)
    assert not any(is_plain(path) for path in tmp_path.iterdir() if path.is_file())
    image.path.unlink()
    (tmp_path / "moved.qcow2").unlink()
    check_served(tmp_path, image, model)
    assert decrypted(tmp_path / "moved.raw", "luks", image.key) == model


def test_the_server_makes_an_encrypted_overlay(tmp_path):
    image, overlay = Encrypted(tmp_path), tmp_path / "overlay.qcow2"
    model = bytearray(image.content())
    with BlkServer(tmp_path, image.node(), *image.secret) as server:
        snapshot(server.qmp, overlay)
        write(server, model, 1)
        top = inserted(server.qmp)["node-name"]
        server.qmp("block_resize", {"node-name": top, "size": 2 * SIZE})
        assert "smaller than its overlay" in server.qmp.error(
            "block-commit", {"device": top, "job-id": "j"}).desc
    assert decrypted(overlay, "qcow2", image.key, ["luks"]) == model + bytes(SIZE)


def test_plain_overlays_and_scratch_files_are_refused(tmp_path):
    image = Encrypted(tmp_path)
    with BlkServer(tmp_path, image.node(), *image.secret, "--object",
                   "secret,id=other,data=other") as server:
        def error(command, **arguments):
            job = {"job-id": "job", "device": "disk"} if "sync" in arguments else {}
            return server.qmp.error(command, {**job, **arguments}).desc

        add_image(server.qmp, "plain", tmp_path / "plain", "qcow2")
        add_image(server.qmp, "brief", tmp_path / "brief", "qcow2", encrypt={"format": "ephemeral"})
        add_image(server.qmp, "foreign", create_qcow2(server.qmp, tmp_path / "f", key="other"),
                  "qcow2", None, encrypt={"key-secret": "other"})
        assert "plain text" in error("blockdev-snapshot", node="disk", overlay="plain")
        assert "of its base" in error("blockdev-snapshot", node="disk", overlay="foreign")
        assert "plain text" in error("blockdev-backup", target="plain", sync="none")
        assert "plain text" in error("blockdev-backup", target="foreign", scratch="plain",
                                     sync="full")
        assert "plain text" in error("blockdev-add", driver="copy-before-write", file="disk",
                                     target="plain", **{"node-name": "cbw"})
        for command in "blockdev-backup", "blockdev-mirror":
            assert "ephemeral" in error(command, target="brief", sync="full")

        start_job(server.qmp, "blockdev-backup", target="plain", sync="full")
        assert job_error(server.qmp) is None
        assert "gets its plain text" in server.stderr

        write(server, bytearray(SIZE), 1)
        start_job(server.qmp, "blockdev-backup", target="brief", sync="none")
        write(server, bytearray(SIZE), 2)
        server.wait_until(lambda: allocated_bytes(tmp_path / "brief") > 200 * KIB, "the old data")
        assert not is_plain(tmp_path / "brief")


def refusal(directory, image):
    return refused(*image.secret, "--blockdev", image.node("node-name=disk"),
                   *export_option("disk", directory / "s"))


def on_a_plain_base(directory):
    base = new_image(directory / "base.raw", SIZE, telltale("base", SIZE // 2))
    return base, Encrypted(directory, "qcow2",
                           options={"backing-file": base.name, "backing-fmt": "raw"})


@pytest.mark.parametrize("forged", [False, True])
def test_no_marker_leads_to_plain_text(tmp_path, forged):
    image, plain = Encrypted(tmp_path), tmp_path / "plain"
    model = image.content()
    with BlkServer(tmp_path, image.node(), *image.secret) as server:
        add_image(server.qmp, "plain", plain)
        start_job(server.qmp, "blockdev-mirror", target="plain", sync="full")
        complete_job(server.qmp)
    if forged:
        text = os.getxattr(image.path, MARKER).replace(b" - /", b" raw /")
        os.setxattr(image.path, MARKER, text)
        for copy in Path(os.environ["VIRTLANE_STATE_DIR"]).glob("*.virtlane-name"):
            copy.write_bytes(text)
    words = "that is not encrypted" if forged else "a passphrase only if it is encrypted"
    assert words in refused("serve", "--key-file", image.key, "--socket", tmp_path / "s",
                            image.path)
    image.path.unlink()
    stderr = refusal(tmp_path, image)
    assert words in stderr and f"has moved to '{plain}'" in stderr
    assert served(tmp_path, f"file,filename={plain}") == model


def test_no_marker_leads_down_to_a_plain_base(tmp_path):
    _, top = on_a_plain_base(tmp_path)
    with BlkServer(tmp_path, top.node(), *top.secret) as server:
        commit(server.qmp)
    assert "that is not encrypted" in refusal(tmp_path, top)


def test_a_stream_into_a_plain_overlay_warns(tmp_path):
    base = Encrypted(tmp_path)
    top = Qcow2(tmp_path / "top.qcow2", "-u", "-F", "luks", "-b", base.path)
    with BlkServer(tmp_path, f"{top.node()},backing=base", *base.secret,
                   "--blockdev", base.node("node-name=base,read-only=on")) as server:
        start_job(server.qmp, "block-stream")
        assert job_error(server.qmp) is None
        assert f"'{base.path}' is encrypted, and '{top.path}' gets its plain text" in server.stderr


def test_a_commit_decrypts_only_if_asked(tmp_path):
    base, top = on_a_plain_base(tmp_path)
    before = base.read_bytes()
    model = bytearray(before)
    with ToolServer(tmp_path, top.node(), *top.secret) as server:
        write(server, model, 1)
        assert "give --plain" in server.tool("disk", "commit", "--force", status=1).stderr
        assert base.read_bytes() == before
        assert "takes no --plain" in server.tool("disk", "move", "--plain", tmp_path / "x",
                                                 status=1).stderr
        assert "plain text now" in server.tool("disk", "commit", "--force", "--plain").stderr
    assert base.read_bytes() == model


def test_raised_limits_go_with_the_passphrase(tmp_path):
    """Each pass of Argon2 counts as 16 MiB at least, so this slot is quick, and over the limit."""
    costly = Encrypted(tmp_path, "luks2", name="costly", options=[
        "--pbkdf-force-iterations", 8200, "--pbkdf-memory", 32, "--pbkdf-parallel", 1])
    raised = "kdf-max-work=256M"
    top = Encrypted(tmp_path, "qcow2",
                    options={"backing-file": costly.path.name, "backing-fmt": "luks"})
    assert "raise kdf-max-work" in refusal(tmp_path, top)
    with BlkServer(tmp_path, top.node(f"encrypt.{raised}"), *top.secret) as server:
        server.check_disk_works()

    old = Encrypted(tmp_path)
    model = old.content()
    with BlkServer(tmp_path, old.node(), *old.secret,
                   "--blockdev", costly.node(f"node-name=new,{raised}")) as server:
        start_job(server.qmp, "blockdev-mirror", target="new", sync="full")
        complete_job(server.qmp)
    check_served(tmp_path, old, model, raised)
    old.path.unlink()
    check_served(tmp_path, old, model, raised)


@pytest.mark.parametrize("command", ["blockdev-mirror", "blockdev-backup"])
def test_an_encrypted_target_gets_its_zeroes(tmp_path, command):
    source, target = new_image(tmp_path / "source", SIZE, telltale(1, KIB)), Encrypted(tmp_path)
    with BlkServer(tmp_path, f"file,filename={source}", *target.secret,
                   "--blockdev", target.node("node-name=target")) as server:
        start_job(server.qmp, command, target="target", sync="full", target_is_zero=True)
        if command == "blockdev-mirror":
            complete_job(server.qmp)
        else:
            assert job_error(server.qmp) is None
    assert target.content() == source.read_bytes()
