# Inspect and load a disk from inside a guest.
# SPDX-License-Identifier: GPL-2.0-or-later
"""A guest's view of one disk: its queues, its interrupts, and verified I/O on it."""

import itertools
import re

from lib.guest.verify import VerifiedIo

# Each run writes other data, so that it cannot pass on what an earlier one left.
_seeds = itertools.count(1)


class Disk:
    """A block device such as "vda" or "sda". All state is in the guest, so it migrates along."""

    def __init__(self, guest, name):
        self.name = name
        self._run = guest.run
        self._log = f"/tmp/{name}.log"
        self._pid = f"$pid_{name}"

    def _virtio_device(self):
        return re.search(r"virtio\d+", self._run(f"readlink /sys/block/{self.name}"))[0]

    def attribute(self, path):
        """A file below /sys/block/NAME, such as "size" or "queue/write_cache"."""
        return self._run(f"cat /sys/block/{self.name}/{path}").strip()

    def queues(self):
        """For each hardware queue, the vCPUs that submit to it: [[0], [1], [2], [3]]."""
        listing = self._run(f"grep -H . /sys/block/{self.name}/mq/*/cpu_list")
        rows = re.findall(r"/mq/(\d+)/cpu_list:(.*)", listing)
        queues = {int(number): [int(cpu) for cpu in cpus.split(",")] for number, cpus in rows}
        return [queues[number] for number in sorted(queues)]

    def features(self):
        """The numbers of the virtio feature bits that the driver accepted."""
        bits = self._run(f"cat /sys/bus/virtio/devices/{self._virtio_device()}/features")
        return {number for number, bit in enumerate(bits) if bit == "1"}

    def negotiated(self, mask):
        """Whether the driver accepted this feature, such as virtio.F_RING_PACKED."""
        return mask.bit_length() - 1 in self.features()

    def interrupts(self):
        """For each request queue that has a vector of its own, the count on each vCPU."""
        listing = self._run(f"grep {self._virtio_device()}-req /proc/interrupts", check=False)
        rows = re.findall(r"^ *\d+:((?: +\d+(?= ))+)", listing, re.MULTILINE)
        return [[int(count) for count in row.split()] for row in rows]

    def _verify_io(self, requests, reads, depth):
        return (f"verify-io --seed={next(_seeds)} --requests={requests} --reads={reads} "
                f"--depth={depth} /dev/{self.name}")

    def verify(self, requests=64, reads=50, depth=2, flush=True):
        """Do verified I/O: `depth` threads on each vCPU, each on 256 KiB of its own."""
        command = self._verify_io(requests, reads, depth)
        return VerifiedIo.parse(self._run(command if flush else f"{command} --no-flush"))

    def verify_queue_per_vcpu(self, vcpus=4):
        """Do verified I/O, and fail unless each vCPU has a queue and an interrupt to itself."""
        queues = self.queues()
        assert sorted(queues) == [[cpu] for cpu in range(vcpus)]
        before = self.interrupts()
        result = self.verify()
        interrupted = [[cpu for cpu in range(vcpus) if new[cpu] > old[cpu]]
                       for old, new in zip(before, self.interrupts())]
        assert interrupted == queues
        return result

    def start_load(self, reads=50, depth=2):
        """Start verified I/O that goes on until stop_load(); `reads` is a percentage."""
        self._run(f": >{self._log}; {self._verify_io(0, reads, depth)} >>{self._log} 2>&1 & "
                  f"pid_{self.name}=$!")
        self.wait_for_progress()

    def wait_for_progress(self):
        """Return once every thread of the load has completed another request."""
        lines = f"$(grep -c progress {self._log})"
        # The first new line may count requests that completed before this call.
        faults = self._run(f"goal=$(({lines} + 2)); "
                           f"until grep -v progress {self._log} || [ {lines} -ge $goal ]; "
                           f"do kill -0 {self._pid} || break; sleep 0.1; done")
        assert not faults, f"the load on {self.name} ended:\n{faults}"

    def stop_load(self):
        """End the load, and return its VerifiedIo."""
        return VerifiedIo.parse(
            self._run(f"kill {self._pid}; wait {self._pid}; grep -v progress {self._log}",
                      check=False))
