# Verified I/O while servers come and go.
# SPDX-License-Identifier: GPL-2.0-or-later

import contextlib
import json
import random
import time

from lib.blk_export import BlkServer
from lib.process import Process


def writes_done(server):
    return sum(disk["stats"]["wr_operations"] for disk in server.qmp("query-blockstats"))


def survive_kills(directory, node, kills, *load_options, meanwhile=lambda server: None,
                  server_args=()):
    """The load never flushes. Each server is killed soon after it has served a write."""
    rng = random.Random(kills)
    with contextlib.ExitStack() as servers:
        server = servers.enter_context(BlkServer(directory, node, *server_args))
        with Process("bench", "--rw", "randrw", "--overwrite", "--verify", "--reconnect", "--json",
                     "--warmup", 0, "--seconds", 3600, "--timeout", 120, *load_options,
                     server.socket) as load:
            for _ in range(kills):
                load.wait_until(lambda: writes_done(server), "the load", timeout=120)
                meanwhile(server)
                time.sleep(rng.uniform(0, 0.02))
                server.kill()
                servers.close()
                server = servers.enter_context(BlkServer(directory, node, *server_args))
            load.wait_until(lambda: writes_done(server), "the load", timeout=120)
            assert load.stop() == 0, load.stdout + load.stderr
        assert server.stop() == 0, server.stderr
    result = json.loads(load.stdout)
    assert result["verified"] and not any(result["faults"].values())
