/*
 * Memory for keys and passphrases.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/key.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>

static bool forbids_dumps;

Key *key_new(size_t length)
{
    static bool warned;
    size_t size = sizeof(Key) + length + 1;
    Key *key = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (key == MAP_FAILED) {
        g_error("out of memory"); /* as g_malloc() does */
    }
    madvise(key, size, MADV_DONTDUMP);
    if (mlock(key, size) && !atomic_swap(&warned, true)) {
        warn_report("cannot keep a key out of swap: %s; raise the limit on locked memory "
                    "(ulimit -l, or LimitMEMLOCK=)",
                    strerror(errno));
    }
    key->length = length;
    key->mapped = size;
    return key;
}

Key *key_from(const void *bytes, size_t length)
{
    Key *key = key_new(length);

    memcpy(key->bytes, bytes, length);
    return key;
}

Key *key_random(size_t length, Error **errp)
{
    Key *key = key_new(length);

    if (getentropy(key->bytes, length)) {
        error_set(errp, errno, "cannot make a random key");
        g_clear_pointer(&key, key_free);
    }
    return key;
}

void key_free(Key *key)
{
    size_t size = key->mapped;

    explicit_bzero(key, size);
    munmap(key, size);
}

void key_forbid_dumps(void)
{
    if (!atomic_swap(&forbids_dumps, true)) {
        key_forbid_dumps_again();
    }
}

void key_forbid_dumps_again(void)
{
    if (load_relaxed(&forbids_dumps)) {
        prctl(PR_SET_DUMPABLE, 0UL);
    }
}
