# A host on which some system calls fail.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Give a process preexec_fn=failing(...), or forbid_io_uring."""

import ctypes
import errno
import struct

IO_SETUP, STATX, IO_URING_SETUP = 206, 332, 425


def failing(errors, unless_first=None):
    """`errors` maps calls to their errno. One whose first argument is `unless_first` works."""
    no_new_privs, set_seccomp, filter_mode = 38, 22, 2
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    fail, allow = 0x50000, 0x7fff0000
    number, first_argument = 0, 16
    program = []
    if unless_first is not None:
        program += [(load, 0, 0, first_argument), (jump_if_equal, 0, 1, unless_first),
                    (give, 0, 0, allow)]
    program.append((load, 0, 0, number))
    for call, code in errors.items():
        program += [(jump_if_equal, 0, 1, call), (give, 0, 0, fail | code)]
    program.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))

    def install():
        prctl = ctypes.CDLL(None).prctl
        assert prctl(no_new_privs, 1, 0, 0, 0) == 0
        assert prctl(set_seccomp, filter_mode,
                     struct.pack("HP", len(program), ctypes.addressof(code))) == 0
    return install


forbid_io_uring = failing({IO_URING_SETUP: errno.EPERM})  # as a container's seccomp profile does
