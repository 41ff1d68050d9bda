/*
 * Loads libcryptsetup, and gives it a file in memory to work on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/cryptsetup.h"

#include "util/file.h"

#include <sys/mman.h>

Libcryptsetup libcryptsetup;

/* The library has state of its own. This also bounds the memory that key slots take. */
static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

/* A message may quote the header. */
static void note_fault(int level, const char *message, void *opaque)
{
    Cryptsetup *setup = opaque;

    if (setup && level == CRYPT_LOG_ERROR && !setup->fault) {
        g_autoptr(GString) text = g_string_new(message);

        g_string_replace(text, setup->path, "IMAGE", 0);
        setup->fault = g_strescape(g_strchomp(text->str), "\"");
    }
}

static bool start(Cryptsetup *setup, uint64_t bytes, Error **errp)
{
    static const char *const names[] = { CRYPTSETUP_FUNCTIONS(LIBRARY_NAME) NULL };

    if (!library_load("libcryptsetup.so.12", names, &libcryptsetup, errp)) {
        return false;
    }
    setup->fd = memfd_create("luks-header", MFD_CLOEXEC);
    if (setup->fd < 0 || ftruncate(setup->fd, (off_t)bytes)) {
        return error_setg_errno(errp, errno, "cannot keep a LUKS header in memory");
    }
    setup->path = file_proc_path(setup->fd);
    libcryptsetup.crypt_set_log_callback(NULL, note_fault, NULL);
    libcryptsetup.crypt_metadata_locking(NULL, false);
    if (!cryptsetup_succeeded(setup, libcryptsetup.crypt_init(&setup->device, setup->path),
                              "cannot start libcryptsetup", errp)) {
        return false;
    }
    libcryptsetup.crypt_set_log_callback(setup->device, note_fault, setup);
    return true;
}

Cryptsetup *cryptsetup_open(uint64_t bytes, Error **errp)
{
    g_autoptr(Cryptsetup) setup = g_new0(Cryptsetup, 1);

    ASSERT_MAY_BLOCK();
    key_forbid_dumps();
    pthread_mutex_lock(&one_at_a_time);
    setup->fd = -1;
    return start(setup, bytes, errp) ? g_steal_pointer(&setup) : NULL;
}

void cryptsetup_close(Cryptsetup *setup)
{
    g_clear_pointer(&setup->device, libcryptsetup.crypt_free);
    pthread_mutex_unlock(&one_at_a_time);
    close_fd(&setup->fd);
    g_free(setup->path);
    g_free(setup->fault);
    g_free(setup);
}

int cryptsetup_copy_in(Cryptsetup *setup, LuksPlace place, uint64_t offset, size_t bytes)
{
    g_autofree void *buf = g_malloc0(bytes);
    int ret;

    pthread_mutex_unlock(&one_at_a_time);
    ret = bytes ? block_pread(place.file, place.offset + offset, buf, bytes) : 0;
    pthread_mutex_lock(&one_at_a_time);
    return ret ?: pwrite(setup->fd, buf, bytes, (off_t)offset) == (ssize_t)bytes ? 0 : -ENOMEM;
}

bool cryptsetup_succeeded(Cryptsetup *setup, int ret, const char *what, Error **errp)
{
    g_autofree char *fault = g_steal_pointer(&setup->fault);

    return ret >= 0 || error_setg(errp, "%s: %s", what, fault ?: g_strerror(-ret));
}
