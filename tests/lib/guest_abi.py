# Observe what a guest sees, and compare it with a record.
# SPDX-License-Identifier: GPL-2.0-or-later
"""What the tests of the guest ABI share."""

import difflib
import hashlib
import re

from lib import pci, virtio
from lib.blk_machine import null_node
from lib.ccw import READ_CONF, SLI, Ccw
from lib.mmio import CONFIG, Mmio

PREAMBLE = """\
# What a guest with 70 vCPUs sees of each device, with default properties. Lines here never change:
# see "Changing a default" in docs/migration.md. A machine type lists what differs from the one
# that it names, and a -transitional or -non-transitional device what differs from the plain one.
"""
VCPUS = 70  # above the soft cap
BRIDGES = ["pcie-root-port", "pci-bridge", "pcie-pci-bridge"]
ECAM, CONFIG_SIZE = 0xe0000000, 96


def short(data):
    return data.rstrip(b"\0").hex() or "00"


def digest(data):
    return f"{len(data)} bytes, sha256 {hashlib.sha256(data).hexdigest()[:16]}"


def device_options(driver, options=""):
    if "blk" not in driver:
        return ["-device", driver + options]
    node = re.sub(r"\W", "", driver + options)[-30:]
    return [*null_node(node), "-device", f"{driver},drive={node}{options}"]


def observe_virtio(device):
    yield "features", hex(device.offered_features())
    sizes = [device.max_queue_size(index) for index in (0, 2, 3, 4, 63, 64, 66, VCPUS - 1)]
    yield "sizes-of-queues-0,2,3,4,63,64,66,69", " ".join(map(str, sizes))
    if isinstance(device, Ccw):
        config = device.sch.command(READ_CONF, bytes(CONFIG_SIZE), SLI)
    else:
        window = (device.common.part(CONFIG, CONFIG_SIZE) if isinstance(device, Mmio)
                  else device.device_config)
        config = bytes.fromhex(window.qtest.command(f"read {window.base:#x} {CONFIG_SIZE}")[0][2:])
    yield "config", short(config.rstrip(b"\xff"))


def observe_function(vm, function, driver, has_ecam=True):
    bus, slot, number = function.address
    base = ECAM + (bus << 20 | slot << 15 | number << 12)
    config = vm.memory.read(base, 256) if has_ecam else function.config_space()
    subsystem = b"" if driver in BRIDGES else config[0x2c:0x30]
    yield "identity", " ".join(part.hex() for part in (
        config[:4], config[8:12], config[14:15], subsystem, config[0x3d:0x3e]) if part)
    yield "bars", " ".join(f"{n}:{config[pci.BAR0 + 4 * n] & 0xf:x}:{bar.size:#x}"
                           for n, bar in function.bars.items()) or "none"
    yield "capabilities", f"{config[pci.CAPABILITY_LIST]:x} {short(config[0x40:])}"
    if driver.startswith(("virtio-", "vhost-")):
        yield from observe_virtio(virtio.ModernPci(function, msix=False))
        if 0 in function.bars and function.bars[0].is_io:
            yield "legacy-features", hex(virtio.LegacyPci(function, msix=False).offered_features())


def label(name, facts):
    return {f"{name} {key}": value for key, value in facts}


def describe(observed):
    def differences(facts, base):
        return [f"{key} = {facts.get(key, 'gone')}" for key in {**facts, **base}
                if facts.get(key) != base.get(key)]

    lines, earlier = [], {}
    for name, facts in observed.items():
        base = min(earlier, key=lambda other: len(differences(facts, earlier[other])), default=None)
        if base and len(differences(facts, earlier[base])) < len(facts):
            lines += [f"[{name}] like {base}", *differences(facts, earlier[base])]
        else:
            lines += [f"[{name}]", *differences(facts, {})]
        earlier[name] = facts
    return PREAMBLE + "".join(f"{line}\n" for line in lines)


def expect_unchanged(record, now, directory):
    (directory / record.name).write_text(now)
    changes = "\n".join(difflib.unified_diff(record.read_text().splitlines(), now.splitlines(),
                                             str(record), str(directory / record.name), n=1,
                                             lineterm=""))
    assert not changes, f"a guest would notice this:\n{changes}"
