# What a broken or hostile driver can put in a ring.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Each fault takes a ring and the three good descriptors of a read, and spoils the request."""

import pytest

from lib import blk
from lib.ring import DESC_SIZE, INDIRECT, NEXT, WRITE, split_desc

NOT_RAM = 0x7_0000_0000
LARGE = 1 << 20


def _indirect(ring, table, size=None):
    ring.add_chain([(ring.memory.put(table), len(table) if size is None else size, INDIRECT)])


def no_header(ring, header, data, status):
    ring.add_chain([data, status])


def short_header(ring, header, data, status):
    ring.add_chain([(header[0], blk.HEADER_SIZE - 1, 0), data, status])


def no_status(ring, header, data, status):
    ring.add_chain([header])


def readable_after_writable(ring, header, data, status):
    ring.add_chain([header, data, header, status])


def buffer_outside_ram(ring, header, data, status):
    ring.add_chain([header, (NOT_RAM, LARGE, WRITE), status])


def buffer_leaves_ram(ring, header, data, status):
    ring.add_chain([header, (data[0], 1 << 30, WRITE), status])


def buffer_wraps_around(ring, header, data, status):
    ring.add_chain([header, ((1 << 64) - 512, LARGE, WRITE), status])


def empty_table(ring, *chain):
    _indirect(ring, ring.indirect_table(chain), 0)


def ragged_table(ring, *chain):
    _indirect(ring, ring.indirect_table(chain), 3 * DESC_SIZE + 1)


def table_outside_ram(ring, *_):
    ring.add_chain([(NOT_RAM, LARGE, INDIRECT)])


def nested_table(ring, *chain):
    inner = ring.memory.put(ring.indirect_table(chain))
    _indirect(ring, ring.indirect_table([(inner, 3 * DESC_SIZE, INDIRECT)]))


def head_out_of_range(ring, *_):
    ring.publish(ring.size)


def next_out_of_range(ring, header, *_):
    ring.set_desc(0, *header[:2], NEXT, ring.size)
    ring.publish(0)


def chain_loops(ring, header, data, _):
    ring.set_desc(0, *header[:2], NEXT, 1)
    ring.set_desc(1, *data[:2], WRITE | NEXT, 1)
    ring.publish(0)


def table_loops(ring, header, data, _):
    _indirect(ring, split_desc(*header[:2], NEXT, 1) + split_desc(*data[:2], WRITE | NEXT, 1))


def next_leaves_table(ring, *chain):
    _indirect(ring, ring.indirect_table(chain), 2 * DESC_SIZE)


def index_jumps(ring, *_):
    ring.memory.store16(ring.driver + 2, (ring.avail_idx + ring.size + 1) & 0xffff)


def chain_never_ends(ring, header, *_):
    ring.publish([(*header[:2], NEXT)] * ring.size, 0)


_COMMON = [no_header, short_header, no_status, readable_after_writable, buffer_outside_ram,
           buffer_leaves_ram, buffer_wraps_around, empty_table, ragged_table, table_outside_ram,
           nested_table]
_SPLIT = [head_out_of_range, next_out_of_range, chain_loops, table_loops, next_leaves_table,
          index_jumps]
_PACKED = [chain_never_ends]

every_fault = pytest.mark.parametrize("packed, fault", [
    pytest.param(packed, fault, id=f"{name}-{fault.__name__}")
    for name, packed, own in (("split", False, _SPLIT), ("packed", True, _PACKED))
    for fault in _COMMON + own])


def good_read(memory):
    """The descriptors of a read of sector 0, as (address, length, flags)."""
    return [(memory.put(blk.header(blk.T_IN)), blk.HEADER_SIZE, 0),
            (memory.alloc(blk.SECTOR), blk.SECTOR, WRITE), (memory.alloc(1), 1, WRITE)]


def inject(ring, fault):
    fault(ring, *good_read(ring.memory))
    ring.notify()
