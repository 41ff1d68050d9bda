# Verified I/O while servers come and go.
# SPDX-License-Identifier: GPL-2.0-or-later

import contextlib
import random
import time

from lib.backup import verified_load
from lib.blk_export import BlkServer


def writes_done(server):
    return sum(disk["stats"]["wr_operations"] for disk in server.qmp("query-blockstats"))


def survive_kills(directory, node, kills, *load_options, meanwhile=lambda server: None,
                  server_args=()):
    """The load never flushes. Each server is killed soon after it has served a write."""
    rng = random.Random(kills)
    with contextlib.ExitStack() as servers:
        server = servers.enter_context(BlkServer(directory, node, *server_args))
        with verified_load(server.socket, "--timeout", 120, *load_options, depth=32) as load:
            for _ in range(kills):
                load.wait_until(lambda: writes_done(server), "the load", timeout=120)
                meanwhile(server)
                time.sleep(rng.uniform(0, 0.02))
                server.kill()
                servers.close()
                server = servers.enter_context(BlkServer(directory, node, *server_args))
            load.wait_until(lambda: writes_done(server), "the load", timeout=120)
        assert server.stop() == 0, server.stderr
