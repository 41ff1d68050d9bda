/*
 * What the fuzzers share that play a peer of the process, or bring it an image.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/peer.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>

static char *directory;

static void remove_directory(void)
{
    g_autoptr(GDir) dir = g_dir_open(directory, 0, NULL);

    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        unlink(peer_path(name));
    }
    rmdir(directory);
}

IOThread *peer_init(void)
{
    static char id[] = "io";
    IOThread *thread;

    /* In memory if possible, where a sync costs nothing. */
    directory = g_build_filename(access("/dev/shm", W_OK) ? g_get_tmp_dir() : "/dev/shm",
                                 "virtlane-fuzz-XXXXXX", NULL);
    MUST(g_mkdtemp(directory));
    atexit(remove_directory);
    main_loop_init();
    MUST(thread = iothread_new(&(IOThreadConf){ .id = id }, &err));
    return thread;
}

const char *peer_path(const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);

    return g_intern_string(path);
}

void peer_wipe(int fd, uint64_t size)
{
    MUST(ftruncate(fd, 0) == 0 && ftruncate(fd, (off_t)size) == 0);
}

int peer_add_disk(const char *name, uint64_t size)
{
    g_autoptr(json_t) opts = json_pack("{ss ss ss ss}", "driver", "file", "node-name", name,
                                       "filename", peer_path(name), "discard", "unmap");
    int fd = open(peer_path(name), O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    peer_wipe(fd, size);
    MUST(block_node_add(opts, &err));
    return fd;
}

void peer_add(bool (*add)(json_t *opts, Error **errp), json_t *opts)
{
    MUST(add(opts, &err));
    json_decref(opts);
}

json_t *peer_address(const char *name)
{
    return json_pack("{ss ss}", "type", "unix", "path", peer_path(name));
}

static gboolean set_ready(int fd, GIOCondition condition, void *ready)
{
    *(bool *)ready = true;
    return G_SOURCE_REMOVE;
}

void peer_await(int fd, GIOCondition condition)
{
    bool ready = poll(&(struct pollfd){ fd, condition }, 1, 0) > 0;

    if (!ready) {
        g_unix_fd_add(fd, condition | G_IO_HUP | G_IO_ERR, set_ready, &ready);
    }
    while (!ready) {
        main_loop_iterate();
    }
}

void peer_run_pending(void)
{
    g_main_context_iteration(NULL, false);
}

unsigned peer_count_fds(void)
{
    struct pollfd fds[256];
    unsigned count = 0;

    for (unsigned i = 0; i < G_N_ELEMENTS(fds); i++) {
        fds[i] = (struct pollfd){ (int)i };
    }
    MUST(TEMP_FAILURE_RETRY(poll(fds, G_N_ELEMENTS(fds), 0)) >= 0);
    for (unsigned i = 0; i < G_N_ELEMENTS(fds); i++) {
        count += !(fds[i].revents & POLLNVAL);
    }
    return count;
}
