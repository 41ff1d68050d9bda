# ISO 9660 images, made with xorriso.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Data discs:

    make_iso(tmp_path / "seed.iso", {"user-data": "#cloud-config\n"}, label="cidata")
"""

import tempfile
from pathlib import Path

from lib.process import run


def make_iso(path, files, label="CDROM"):
    """Write an image with Rock Ridge and Joliet names, and return its path.

    files: {path on the disc: text or bytes}
    """
    with tempfile.TemporaryDirectory() as root:
        for name, content in files.items():
            file = Path(root, name.lstrip("/"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        run("-as", "mkisofs", "-quiet", "-r", "-J", "-V", label, "-o", path, root,
            program="xorriso")
    return Path(path)
