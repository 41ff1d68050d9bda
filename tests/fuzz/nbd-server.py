# Seeds for the NBD server's fuzzer: each way in, followed by each command.
# SPDX-License-Identifier: GPL-2.0-or-later

import contextlib
import ssl
import struct
import sys
from pathlib import Path

OPTION, REQUEST, FLOOD, RAW, VANISH = range(5)
EXPORT_NAME, ABORT, LIST, INFO, GO, STRUCTURED, LIST_CONTEXT, SET_CONTEXT = 1, 2, 3, 6, 7, 8, 9, 10
STARTTLS, STRANGER = 5, b"\xff"
READ, WRITE, DISC, FLUSH, TRIM, ZERO, STATUS = 0, 1, 2, 3, 4, 6, 7


def string(text):
    return struct.pack(">I", len(text)) + text


def option(number, data=b""):
    return bytes([OPTION, number, len(data)]) + data


def request(command, sector=0, sectors=2, flags=0, times=None):
    step = bytes([FLOOD, times] if times else [REQUEST])
    return step + struct.pack("<BBHxHx", command, flags, sector, sectors)


def negotiate(name):
    context = string(name) + struct.pack(">I", 1) + string(b"base:allocation")
    return (option(STRUCTURED) + option(LIST_CONTEXT, context) + option(SET_CONTEXT, context)
            + option(GO, string(name) + bytes(2)))


def client_hello():
    sent = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
    return sent.read()


ENTRIES = {
    "old": option(EXPORT_NAME),
    "listed": option(LIST) + option(INFO, string(b"r") + b"\0\1\0\3") + option(GO, bytes(6)),
    "structured": negotiate(b""),
    "read-only": negotiate(b"r"),
    "huge": negotiate(b"huge"),
}
SEQUELS = {
    "each": b"".join([request(WRITE, 1, 8, flags=1), request(ZERO, 2), request(TRIM, 4, flags=1),
                      request(FLUSH), request(READ, 0, 10), request(STATUS), request(DISC)]),
    "flood": request(READ, times=200) + bytes([VANISH]),
    "raw": bytes([RAW, 28]) + struct.pack(">IHHQQI", 0x25609513, 0, READ, 1, 0, 512),
}

for entry, start in ENTRIES.items():
    for sequel, rest in SEQUELS.items():
        Path(sys.argv[1], f"{entry}-{sequel}").write_bytes(b"\3" + start + rest)
Path(sys.argv[1], "abort").write_bytes(b"\1" + option(ABORT))
Path(sys.argv[1], "stranger").write_bytes(
    STRANGER + struct.pack(">I8sII8sII", 3, b"IHAVEOPT", LIST, 0, b"IHAVEOPT", STARTTLS, 0)
    + client_hello())
