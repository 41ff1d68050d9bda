# Run "virtlane offload", and read its units as systemd does.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import re
import xml.etree.ElementTree as ElementTree

from lib.process import run


def canonical(text):
    """The XML without what does not matter to libvirt: quotes, order of attributes, indentation."""
    return ElementTree.canonicalize(text, with_comments=True, strip_text=True)


def undo(text):
    return run("offload", "--undo", "-", input=text).stdout


class Offloaded:
    """The result for the domain in `text`. Its units and sockets go into `directory`."""

    def __init__(self, directory, text, *options, user="daemon", sockets="run"):
        source = directory / "domain.xml"
        source.write_text(text)
        done = run("offload", source, "--qemu-user", user, "--unit-dir", directory / "units",
                   "--socket-dir", directory / sockets, *options)
        assert source.read_text() == text
        self.text, self.messages = done.stdout, done.stderr
        self.root = ElementTree.fromstring(self.text)
        self.service, self.socket = sorted((directory / "units").glob("*[!~]"))

    def disk(self, name):
        return self.root.find(f"devices/disk/target[@dev='{name}']/..")

    @property
    def sockets(self):
        found = re.findall(r"^ListenStream=(.*)", self.socket.read_text(), re.MULTILINE)
        return [path.replace("%%", "%") for path in found]

    @property
    def command(self):
        line = re.search(r"^ExecStart=(.*)", self.service.read_text().replace("\\\n", ""),
                         re.MULTILINE)[1]
        return [re.sub(r"\\(.)|%(%)|\$(\$)", r"\1\2\3", quoted or bare)
                for quoted, bare in re.findall(r"'((?:\\.|[^'\\])*)'|(\S+)", line)]

    @property
    def local_command(self):
        """The same without systemd, and for the present user."""
        program, *words = self.command
        at = words.index("--run-with")
        return [program.removeprefix("!"), *words[:at], *words[at + 2:]]

    def options(self, name):
        """The arguments of each --blockdev, --export or --object."""
        words = self.command
        return [json.loads(value) for option, value in zip(words, words[1:]) if option == name]
