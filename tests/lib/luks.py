# Encrypted images for tests.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Images of each kind, with keys that are quick to derive; and what other programs read in them."""

import hashlib
import json
import random
import shutil
import tempfile
from pathlib import Path

from lib.blk_export import BlkServer
from lib.memory import MIB
from lib.process import run
from lib.qcow2 import qemu_img
from lib.storage import new_image

PASSPHRASE = "hunter2, and then some"
UUID = "0a81f5b2-8403-7b23-c8d6-21ccc2f80d6f"  # of libvirt's secret
ENCRYPTION = ("<encryption format='luks' engine='qemu'>"
              f"<secret type='passphrase' uuid='{UUID}'/></encryption>")
SIZE = 4 * MIB
HEADER = 2 * MIB  # of the images made here
# Every sector of telltale() has it.
TELLTALE = b"plain text here!"
QUICK = ["--pbkdf", "pbkdf2", "--pbkdf-force-iterations", 1000]
QUICK_ARGON2 = ["--pbkdf", "argon2id", "--pbkdf-force-iterations", 4, "--pbkdf-memory", 64]
LUKS2_METADATA, LUKS2_BINARY = 16384, 4096

# cryptsetup's options for each kind, or those of blockdev-create.
KINDS = {
    "luks1": ["--type", "luks1", *QUICK],
    "luks1-128": ["--type", "luks1", "--key-size", 256, "--hash", "sha1", *QUICK],
    "luks2": ["--type", "luks2", "--sector-size", 512, *QUICK_ARGON2],
    "luks2-4k": ["--type", "luks2", "--sector-size", 4096, *QUICK],
    "qcow2": {},
    "qcow2-small": {"cluster-size": 1024, "version": "v2"},
    "qcow2-extended": {"cluster-size": 128 << 10, "extended-l2": True},
}


def telltale(seed, size):
    rng = random.Random(seed)
    return b"".join(TELLTALE + rng.randbytes(512 - len(TELLTALE)) for _ in range(size // 512))


def is_plain(path):
    return TELLTALE in Path(path).read_bytes()


def cryptsetup(*args):
    program = shutil.which("cryptsetup", path="/usr/sbin:/sbin:/usr/bin")
    assert program, "install cryptsetup-bin"
    return run("--batch-mode", "--disable-locks", *args, program=program)


def key_file(directory, text=PASSPHRASE, name="key"):
    (directory / name).write_text(text)
    return directory / name


def secret(key):
    return ["--object", f"secret,id=key,file={key}"]


def run_create(qmp, options):
    """blockdev-create, to its end. Returns its error, or None."""
    qmp("blockdev-create", {"job-id": "create", "options": options})
    qmp.wait_event("JOB_STATUS_CHANGE", {"id": "create", "status": "concluded"})
    job, = qmp("query-jobs")
    qmp("job-dismiss", id="create")
    return job.get("error")


def create_qcow2(qmp, path, size=SIZE, options=(), key="key"):
    """As libvirt makes an encrypted image."""
    recipe = {"format": "luks", "key-secret": key, "iterations": 1000}
    assert not run_create(qmp, {"driver": "file", "filename": str(path), "size": 0})
    qmp("blockdev-add", {"driver": "file", "node-name": "new", "filename": str(path)})
    assert not run_create(qmp, {"driver": "qcow2", "file": "new", "size": size, "encrypt": recipe,
                                **dict(options)})
    qmp("blockdev-del", {"node-name": "new"})
    return path


def qemu_options(path, fmt, backed=()):
    """For --image-opts. `backed` has the formats of the encrypted backing files."""
    options = [f"driver={fmt},file.filename={path}"]
    for depth, name in enumerate([fmt, *backed]):
        options.append("backing." * depth + "encrypt." * (name == "qcow2") + "key-secret=key")
    return ",".join(options)


def decrypted(path, fmt, key, backed=()):
    """As QEMU reads it."""
    with tempfile.NamedTemporaryFile() as copy:
        qemu_img("convert", *secret(key), "-O", "raw", "--image-opts",
                 qemu_options(path, fmt, backed), copy.name)
        return Path(copy.name).read_bytes()


class Encrypted:
    """A new image of one of the KINDS, and the file `key` with its passphrase."""

    def __init__(self, directory, kind="luks1", size=SIZE, options=(), name="disk"):
        self.kind, self.fmt = kind, "qcow2" if kind.startswith("qcow2") else "luks"
        self.path, self.key = directory / f"{name}.{self.fmt}", key_file(directory)
        self.secret = secret(self.key)
        self.secret_option = "encrypt." * (self.fmt == "qcow2") + "key-secret=key"
        if self.fmt == "qcow2":
            with BlkServer(directory, "null-co", *self.secret) as server:
                create_qcow2(server.qmp, self.path, size, {**KINDS[kind], **dict(options)})
        else:
            self.format(new_image(self.path, HEADER + size), "--offset", HEADER // 512, *options)

    def format(self, path, *options):
        self.cryptsetup("luksFormat", *KINDS[self.kind], *options, path=path)

    def cryptsetup(self, *args, path=None):
        return cryptsetup(*args, "--key-file", self.key, path or self.path)

    def node(self, options="", path=None):
        """For --blockdev."""
        return (f"{self.fmt},file.driver=file,file.filename={path or self.path},"
                f"{self.secret_option},{options}").rstrip(",")

    def content(self, backed=()):
        """As QEMU reads it; or LUKS2, which that cannot, as cryptsetup decrypts a copy."""
        if not self.kind.startswith("luks2"):
            return decrypted(self.path, self.fmt, self.key, backed)
        with tempfile.TemporaryDirectory() as scratch:
            header, data = Path(scratch, "header"), Path(scratch, "data")
            whole = self.path.read_bytes()
            data.write_bytes(whole[HEADER:])
            header.write_bytes(whole[:HEADER])
            edit_metadata(header, lambda metadata: metadata["segments"]["0"].update(offset="0"))
            self.cryptsetup("reencrypt", "--decrypt", "--force-offline-reencrypt", "--resilience",
                            "none", "--header", header, path=data)
            return data.read_bytes()


def edit_metadata(path, change):
    """Call `change` on the JSON of a LUKS2 header, and store both copies with their checksums."""
    with open(path, "r+b") as file:
        copies = [bytearray(file.read(LUKS2_METADATA)) for _ in range(2)]
        metadata = json.loads(copies[0][LUKS2_BINARY:].rstrip(b"\0"))
        change(metadata)
        file.seek(0)
        for copy in copies:
            copy[LUKS2_BINARY:] = json.dumps(metadata).encode().ljust(LUKS2_METADATA - LUKS2_BINARY,
                                                                      b"\0")
            copy[448:512] = bytes(64)
            copy[448:480] = hashlib.sha256(copy).digest()
            file.write(copy)
