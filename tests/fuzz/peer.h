/*
 * What the fuzzers share that play a peer of the process, or bring it an image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/backend.h"
#include "tests/fuzz/input.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define MUST(call)                                                                                 \
    do {                                                                                           \
        Error *err = NULL;                                                                         \
        if (!(call)) {                                                                             \
            g_error("%s: %s", #call, err ? err->message : strerror(errno));                        \
        }                                                                                          \
    } while (0)

/* Take the BQL, and make a directory that lasts until the exit. Returns the iothread "io". */
IOThread *peer_init(void);
/* Of @name in that directory. */
const char *peer_path(const char *name);
/* Create that file, and open it as a node of the same name. Returns a descriptor for it. */
int peer_add_disk(const char *name, uint64_t size);
/* Make @fd @size bytes of zeroes. */
void peer_wipe(int fd, uint64_t size);
/* Call @add with @opts, which is taken. */
void peer_add(bool (*add)(json_t *opts, Error **errp), json_t *opts);
/* The option "addr", for a socket in the directory. */
json_t *peer_address(const char *name);

/* Run the main loop until @fd is ready. */
void peer_await(int fd, GIOCondition condition);
/* Let other threads have the BQL, and do what the main loop has to do now. */
void peer_run_pending(void);
/* How many descriptors the process has. */
unsigned peer_count_fds(void);
