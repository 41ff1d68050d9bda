# SPDX-License-Identifier: GPL-2.0-or-later
"""The bpftrace example, on a kernel that allows it."""

import re
import signal
import subprocess

import pytest

from lib.blk import Blk
from lib.process import ROOT, run
from lib.qtest import Machine
from lib.storage import new_image
from lib.virtio import virtio_pci


@pytest.mark.full
@pytest.mark.emulated_host
def test_the_example_counts_every_request(tmp_path):
    run("-t", "tracefs", "tracefs", "/sys/kernel/tracing", program="mount")
    with Machine("-blockdev", f"file,node-name=image,filename={new_image(tmp_path / 'disk')}",
                 "-device", "virtio-blk-pci,id=disk0,drive=image", ram_mib=8) as vm:
        disk = Blk(virtio_pci(vm)).start(1)
        script = (ROOT / "data/disk-time.bt").read_text() + 'interval:s:1 { printf("on\\n"); }'
        with subprocess.Popen(["bpftrace", "-B", "none", "-p", str(vm.process.pid), "-e", script],
                              stdout=subprocess.PIPE, text=True) as tracer:
            assert "on\n" in iter(tracer.stdout.readline, "")
            for sector in range(20):
                disk.write(sector, bytes(512))
            disk.flush()
            tracer.send_signal(signal.SIGINT)
            output = tracer.stdout.read()
    run("/sys/kernel/tracing", program="umount")
    print(output)
    counts = {name: sum(map(int, re.findall(r"(\d+) \|", rows)))
              for name, rows in re.findall(r"^@(\S+): *\n((?:.+\n)+)", output, re.MULTILINE)}
    assert counts.pop("d_on_a_worker[image]") >= 1
    assert counts == {"a_whole_request[disk0]": 21, "b_block_layer[disk0]": 21,
                      "c_host_kernel[image]": 20}
