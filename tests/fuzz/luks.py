# Seeds for the LUKS fuzzer: a valid header of each version, and one with Argon2.
# SPDX-License-Identifier: GPL-2.0-or-later

import json
import sys
from pathlib import Path

CIPHER = "aes-xts-plain64"
PBKDF2 = {"type": "pbkdf2", "hash": "sha256", "iterations": 1000}
ARGON2 = {"type": "argon2id", "time": 4, "memory": 64, "cpus": 1}


def luks2(kdf, sector_size):
    return json.dumps({
        "keyslots": {"0": {
            "type": "luks2", "key_size": 64, "kdf": {**kdf, "salt": "@SALT"},
            "af": {"type": "luks1", "stripes": 4000, "hash": "sha256"},
            "area": {"type": "raw", "offset": "32768", "size": "258048", "encryption": CIPHER,
                     "key_size": 64}}},
        "tokens": {},
        "segments": {"0": {"type": "crypt", "offset": "2097152", "size": "dynamic", "iv_tweak": "0",
                           "encryption": CIPHER, "sector_size": sector_size}},
        "digests": {"0": {**PBKDF2, "keyslots": ["0"], "segments": ["0"], "salt": "@PEPPER",
                          "digest": "@DIGEST"}},
        "config": {"json_size": "12288", "keyslots_size": "2064384"},
    })


seeds = Path(sys.argv[1])
(seeds / "luks1").write_bytes(bytes(592))
(seeds / "luks2").write_text(luks2(PBKDF2, 4096))
(seeds / "argon2").write_text(luks2(ARGON2, 512))
