# The files that come with the program: the reference, man pages, completion, the backend script.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import os
import re
import shlex
import socket
from pathlib import Path

import pytest

from lib.blk import S_IOERR, S_OK, SECTOR, T_OUT
from lib.blk_export import connected_disk
from lib.process import ROOT, VIRTLANE, Process, refused, run

GENERATE = ROOT / "scripts/generate-docs"


def test_the_property_reference_is_current(tmp_path: Path) -> None:
    run("properties", VIRTLANE, tmp_path / "new.md", program=GENERATE, timeout=120)
    committed = (ROOT / "docs/properties.md").read_text()
    if "type=ublk" not in run("--export", "help").stdout:
        committed = re.sub(r"## `--export ublk`.*?(?=## )", "", committed, flags=re.DOTALL)
    assert committed == (tmp_path / "new.md").read_text(), \
        "run: scripts/generate-docs properties build/virtlane docs/properties.md"


def test_the_qmp_reference_is_current(tmp_path: Path) -> None:
    if "type=ublk" not in run("--export", "help").stdout:
        pytest.skip("this build lacks ublk, which the reference has")
    run("qmp", VIRTLANE, tmp_path / "new.md", program=GENERATE, timeout=120)
    assert (ROOT / "docs/qmp-reference.md").read_text() == (tmp_path / "new.md").read_text(), \
        "run: scripts/generate-docs qmp build/virtlane docs/qmp-reference.md"


@pytest.fixture(scope="module")
def man_pages(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """The text of each page of section 1, by its command. That of virtlane(1) is ""."""
    directory = tmp_path_factory.mktemp("man1")
    run("man1", VIRTLANE, directory, program=GENERATE, timeout=120)
    assert {"virtlane.1", "virtlane-serve.1"} < set(os.listdir(directory))
    return {page.stem.partition("-")[2]: unescaped(page) for page in directory.iterdir()}


def unescaped(page: Path) -> str:
    return (page.read_text().replace("\\&", "").replace("\\-", "-").replace("\\(aq", "'")
            .replace("\\e", "\\"))


def section(text: str, title: str) -> str:
    return text.split(f"\n.SH {title}\n")[1].split("\n.SH ")[0]


def examples(text: str) -> list[list[str]]:
    """The arguments of each virtlane command among a page's examples."""
    blocks = re.findall(r"^\.EX\n(.*?)\n\.EE", section(text, "EXAMPLES"), re.MULTILINE | re.DOTALL)
    script = "\n".join(blocks).replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"\bvirtlane (.*)", script)]


def exit_statuses(text: str) -> list[int]:
    return [int(status) for status in re.findall(r"\\fB(\d+)\\fR", section(text, "EXIT STATUS"))]


def options_in_help(command: str) -> set[str]:
    return set(re.findall(r"^  (-[\w-]+)", run(*command.split(), "--help").stdout, re.MULTILINE))


def test_man_pages_have_an_entry_for_every_option(man_pages: dict[str, str]) -> None:
    for command, text in man_pages.items():
        assert set(re.findall(r"^\.TP\n\\fB(-[\w-]+)", text, re.MULTILINE)) == \
            options_in_help(command)


def test_man_page_has_an_entry_for_every_disk_command(man_pages: dict[str, str]) -> None:
    commands = section(man_pages["disk"], "COMMANDS")
    assert re.findall(r"^\.TP\n\\fB(\w+)", commands, re.MULTILINE) == \
        ["resize", "throttle", "move", "snapshot", "commit", "forget", "trust"]


def test_man_pages_have_examples_with_real_options(man_pages: dict[str, str]) -> None:
    for command, text in man_pages.items():
        known = options_in_help(command)
        if command == "explain":
            known |= options_in_help("")
        assert examples(text), command
        for words in examples(text):
            assert not command or words[0] == command
            assert {word.lstrip("-") for word in words if re.match(r"--?\w", word)} <= \
                {option.lstrip("-") for option in known}, words


def test_man_pages_have_the_exit_statuses(man_pages: dict[str, str]) -> None:
    for command, text in man_pages.items():
        assert exit_statuses(text) == ([0, 1, 2] if command == "explain" else [0, 1]), command
        run(*command.split(), "--no-such-option", status=1)


@pytest.mark.parametrize("other, status", [("-smp 2", 0), ("-smp 4", 1), ("-smp many", 2)])
def test_diff_exits_as_its_man_page_says(tmp_path: Path, other: str, status: int) -> None:
    for name, options in (("a", "-smp 2"), ("b", other)):
        (tmp_path / name).write_text(f"qemu-system-x86_64 {options} -drive if=virtio,file=disk")
    run("explain", "--diff", "-cmdline", tmp_path / "a", tmp_path / "b", status=status)


def test_the_examples_of_the_properties_page_run(tmp_path: Path) -> None:
    run("man7", VIRTLANE, tmp_path, program=GENERATE, timeout=120)
    commands = examples(unescaped(tmp_path / "virtlane-properties.7"))
    assert commands
    for words in commands:
        assert "virtio-blk-pci" in run(*words).stdout


@pytest.mark.parametrize("line, expected", [
    ("se", ["serve"]),
    ("ad", ["adopt"]),
    ("adopt --e", ["--emulator"]),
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
def test_completion(line: str, expected: list[str]) -> None:
    script = ('. "$0"; COMP_LINE="virtlane $2"; COMP_POINT=${#COMP_LINE}; '
              '_virtlane "$1" "${2##*[ =]}"; echo "${COMPREPLY[@]}"')
    done = run("-c", script, ROOT / "data/completion.bash", VIRTLANE, line, program="bash")
    assert (done.stdout.split(), done.stderr) == (expected, "")


@pytest.fixture
def backend(tmp_path: Path) -> Path:
    (tmp_path / "virtlane").symlink_to(VIRTLANE)
    script = tmp_path / "backend"
    script.write_text((ROOT / "data/virtlane-vhost-user-blk.in").read_text()
                      .replace("@bindir@", str(tmp_path)))
    script.chmod(0o755)
    return script


def test_backend_prints_its_capabilities_whatever_else_is_given(backend: Path) -> None:
    assert json.loads(run("--what", "--print-capabilities", program=backend).stdout) == \
        {"type": "block", "features": ["read-only", "blk-file"]}


@pytest.mark.parametrize("inherited", [False, True])
def test_backend_serves_an_image(backend: Path, tmp_path: Path, inherited: bool) -> None:
    image, path = tmp_path / "a,b='c' $d\n", tmp_path / "s,ock"
    image.write_bytes(b"x" * SECTOR)
    with socket.socket(socket.AF_UNIX) as listener:
        options = ["--socket-path", str(path)]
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
def test_backend_refuses(backend: Path, options: list[str], message: str) -> None:
    assert message in refused(*options, program=backend)
