# Waiting for descriptors.
# SPDX-License-Identifier: GPL-2.0-or-later

import selectors


def readable(files, timeout):
    """Those of `files` that can be read. Unlike select(), it takes descriptors above 1023."""
    with selectors.PollSelector() as selector:
        for file in files:
            selector.register(file, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(timeout)]
