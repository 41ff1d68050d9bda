# Build a Debian system that firmware can boot.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Debian's own kernel, GRUB, shim, systemd, cloud-init, sshd and guest agent, in a qcow2 image.

It is for tests alone: root has no password on the console. Building it needs root, and takes
about two minutes, once."""

import os
import platform
import shutil
from pathlib import Path

import pytest

from lib.guest.apt import DOWNLOAD_TIMEOUT, mirror_of
from lib.guest.cache import cached, static_program
from lib.guest.installed import DATA_START, bootable_image, grub_image
from lib.guest.machine import KERNEL_ARGUMENTS, inside_emulated_host
from lib.memory import MIB
from lib.process import run

_SIZE = 3072 * MIB
_LABEL = "test-root"
# The cloud kernel has no driver for AHCI, and so would miss a seed on q35's CD-ROM drive.
_PACKAGES = """linux-image-amd64 initramfs-tools zstd grub-pc-bin grub-efi-amd64-signed shim-signed
    systemd-sysv udev dbus iproute2 efibootmgr cloud-init qemu-guest-agent openssh-server""".split()
_FIND_ROOT = f"search.fs_label {_LABEL} root\nset prefix=($root)/boot/grub\n"

# These are read while the kernel is installed.
_EARLY_FILES = {
    "etc/initramfs-tools/conf.d/small": "MODULES=list\nRESUME=none\n",
    "usr/share/initramfs-tools/modules.d/disks":
        "virtio_pci\nvirtio_blk\nvirtio_scsi\nsd_mod\ncrc32c_generic\next4\n",
}
_FILES = {
    "etc/hostname": "debian\n",
    "etc/hosts": "127.0.0.1 localhost debian\n",
    "etc/fstab": f"LABEL={_LABEL} / ext4 defaults 0 0\n",
    # Nothing of the machine that built it stays.
    "etc/apt/sources.list": "",
    "etc/resolv.conf": "",
    "etc/machine-id": "",
    # cloud-init runs only with a seed, and never asks the network for one.
    "etc/cloud/cloud.cfg.d/99-test.cfg":
        "datasource_list: [NoCloud]\nnetwork: {config: disabled}\nssh_genkeytypes: [ed25519]\n"
        "locale: false\n",
    "etc/systemd/network/dhcp.network": "[Match]\nType=ether\n[Network]\nDHCP=ipv4\n",
    # Under emulation, a device can take longer to appear than systemd waits by default.
    "etc/systemd/system.conf.d/slow.conf":
        "[Manager]\nDefaultTimeoutStartSec=600\nDefaultDeviceTimeoutSec=600\n",
    # The menu's second makes GRUB depend on the firmware's timer.
    "boot/grub/grub.cfg": f"""serial --unit=0 --speed=115200
terminal_input serial
terminal_output serial
set timeout=1
menuentry Debian {{
    linux /vmlinuz root=LABEL={_LABEL} rw {KERNEL_ARGUMENTS}
    initrd /initrd.img
}}
""",
}


def _write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).unlink(missing_ok=True)
        (root / name).write_text(text)


def _install(root):
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    _write(root, _EARLY_FILES)
    run("--mode=root", "--variant=minbase", "--skip=check/empty", "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")),
        f"--include={','.join(_PACKAGES)}", suite, root, f"deb {mirror_of(suite)} {suite} main",
        program="mmdebstrap", timeout=DOWNLOAD_TIMEOUT)
    _write(root, _FILES)
    shutil.copytree("/usr/lib/grub/i386-pc", root / "boot/grub/i386-pc")
    shutil.copy(static_program("verify-io"), root / "usr/bin")
    for command in ("passwd -qd root", "systemctl -q enable systemd-networkd",
                    "systemctl -q mask systemd-networkd-wait-online.service apt-daily.timer "
                    "apt-daily-upgrade.timer e2scrub_reap.service"):
        run(root, *command.split(), program="/usr/sbin/chroot")


def _build(directory):
    work = directory / "work"
    root = work / "root"
    directory.parent.chmod(0o755)
    _install(root)
    _write(work, {"efi.cfg": _FIND_ROOT + "configfile $prefix/grub.cfg\n"})
    raw = bootable_image(
        work / "disk", _SIZE,
        grub_image(work, "i386-pc", _FIND_ROOT, ["part_msdos", "ext2", "search_label"]),
        {"EFI/BOOT/BOOTX64.EFI": root / "usr/lib/shim/shimx64.efi.signed",
         "EFI/BOOT/grubx64.efi": root / "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed",
         "EFI/debian/grub.cfg": work / "efi.cfg"})
    run("-qF", "-L", _LABEL, "-d", root, "-E", f"offset={DATA_START},nodiscard", raw,
        f"{(_SIZE - DATA_START) // MIB}M", program="/sbin/mkfs.ext4", timeout=DOWNLOAD_TIMEOUT)
    run("convert", "-f", "raw", "-O", "qcow2", raw, directory / "debian.qcow2", program="qemu-img",
        timeout=DOWNLOAD_TIMEOUT)
    run("-rf", "--one-file-system", work, program="rm", timeout=DOWNLOAD_TIMEOUT)


def debian_base() -> Path:
    """The image in the cache. It is never written: boot an overlay."""
    def build(directory):
        if (os.geteuid() or inside_emulated_host()
                or platform.freedesktop_os_release()["ID"] != "debian"):
            pytest.skip("building Debian's image needs root, on Debian")
        print("Building a Debian system (once)", flush=True)
        _build(directory)

    return cached("debian-1", build) / "debian.qcow2"
