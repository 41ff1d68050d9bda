# The files that come with the program: the reference, man pages, completion, the backend script.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import os
import re
import socket

import pytest

from lib.blk import S_IOERR, S_OK, SECTOR, T_OUT
from lib.blk_export import connected_disk
from lib.process import ROOT, VIRTLANE, Process, refused, run

GENERATE = ROOT / "scripts/generate-docs"


def test_the_property_reference_is_current(tmp_path):
    run("properties", VIRTLANE, tmp_path / "new.md", program=GENERATE, timeout=120)
    committed = (ROOT / "docs/properties.md").read_text()
    if "type=ublk" not in run("--export", "help").stdout:
        committed = re.sub(r"## `--export ublk`.*?(?=## )", "", committed, flags=re.DOTALL)
    assert committed == (tmp_path / "new.md").read_text(), \
        "run: scripts/generate-docs properties build/virtlane docs/properties.md"


def test_the_qmp_reference_is_current(tmp_path):
    if "type=ublk" not in run("--export", "help").stdout:
        pytest.skip("this build lacks ublk, which the reference has")
    run("qmp", VIRTLANE, tmp_path / "new.md", program=GENERATE, timeout=120)
    assert (ROOT / "docs/qmp-reference.md").read_text() == (tmp_path / "new.md").read_text(), \
        "run: scripts/generate-docs qmp build/virtlane docs/qmp-reference.md"


def test_man_pages_have_an_entry_for_every_option(tmp_path):
    run("man1", VIRTLANE, tmp_path, program=GENERATE, timeout=120)
    assert {"virtlane.1", "virtlane-serve.1"} < set(os.listdir(tmp_path))
    for page in tmp_path.iterdir():
        usage = run(*page.stem.split("-")[1:], "--help").stdout
        text = page.read_text().replace("\\&", "").replace("\\-", "-")
        assert set(re.findall(r"^\.TP\n\\fB(-[\w-]+)", text, re.MULTILINE)) == \
            set(re.findall(r"^  (-[\w-]+)", usage, re.MULTILINE))


@pytest.mark.parametrize("line, expected", [
    ("se", ["serve"]),
    ("serve --stan", ["--standby"]),
    ("-ker", ["-kernel"]),
    ("--blockd", ["--blockdev"]),
    ("-M pc-q35-2.12", ["pc-q35-2.12"]),
    ("-smp 2 -device virtio-blk-c", ["virtio-blk-ccw"]),
    ("-device virtio-blk-pci,num-q", ["virtio-blk-pci,num-queues="]),
    ("-device virtio-blk-pci,drive=d,num-q", ["d,num-queues="]),
    ("--export vhost-user-b", ["vhost-user-blk"]),
    ("--export nbd,desc", ["nbd,description="]),
    ("-object ioth", ["iothread"]),
    ("serve di", []),
    ("disk.raw --", []),
])
def test_completion(line, expected):
    script = ('. "$0"; COMP_LINE="virtlane $2"; COMP_POINT=${#COMP_LINE}; '
              '_virtlane "$1" "${2##*[ =]}"; echo "${COMPREPLY[@]}"')
    done = run("-c", script, ROOT / "data/completion.bash", VIRTLANE, line, program="bash")
    assert (done.stdout.split(), done.stderr) == (expected, "")


@pytest.fixture
def backend(tmp_path):
    (tmp_path / "virtlane").symlink_to(VIRTLANE)
    script = tmp_path / "backend"
    script.write_text((ROOT / "data/virtlane-vhost-user-blk.in").read_text()
                      .replace("@bindir@", str(tmp_path)))
    script.chmod(0o755)
    return script


def test_backend_prints_its_capabilities_whatever_else_is_given(backend):
    assert json.loads(run("--what", "--print-capabilities", program=backend).stdout) == \
        {"type": "block", "features": ["read-only", "blk-file"]}


@pytest.mark.parametrize("inherited", [False, True])
def test_backend_serves_an_image(backend, tmp_path, inherited):
    image, path = tmp_path / "a,b='c' $d\n", tmp_path / "s,ock"
    image.write_bytes(b"x" * SECTOR)
    with socket.socket(socket.AF_UNIX) as listener:
        options = ["--socket-path", path]
        if inherited:
            listener.bind(str(path))
            listener.listen()
            options = [f"--fd={listener.fileno()}", "--read-only"]
        with Process(*options, f"--blk-file={image}", program=backend,
                     pass_fds=[listener.fileno()]) as server:
            server.wait_for_socket(path)
            with connected_disk(path) as disk:
                assert disk.start(1, size=16).read(0, SECTOR) == b"x" * SECTOR
                assert disk.status_of(T_OUT, 0, b"y" * SECTOR) == (S_IOERR if inherited else S_OK)
            assert server.stop() == 0


@pytest.mark.parametrize("options, message", [
    (["--fd=3", "--socket-path=s", "--blk-file=a"], "only one of"),
    (["--fd=3"], "--blk-file is missing"),
    (["--blk-file=a"], "--fd is missing"),
    (["--blk-file"], "needs a value"),
    (["--daemon"], "unknown option"),
])
def test_backend_refuses(backend, options, message):
    assert message in refused(*options, program=backend)
