/*
 * Allocates the machine's RAM from a memory backend.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/memory-backend.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define RAM_FILE_MODE 0600

static bool set_size(int fd, uint64_t size, Error **errp)
{
    if (ftruncate(fd, (off_t)size) < 0) {
        error_set(errp, errno, "cannot make room for %" PRIu64 " bytes of RAM", size);
        error_append_hint(errp, "on huge pages, the size has to be a multiple of theirs");
        return false;
    }
    return true;
}

static bool open_memfd(MemoryBlock *ram, const MemoryConf *conf, Error **errp)
{
    unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING | (conf->hugetlb ? MFD_HUGETLB : 0);

    if (conf->huge_page_size) {
        if (!conf->hugetlb || !is_power_of_2(conf->huge_page_size)) {
            return error_setg(errp, "hugetlbsize must be a power of 2, and needs hugetlb=on");
        }
        flags |= (unsigned)__builtin_ctzll(conf->huge_page_size) << MFD_HUGE_SHIFT;
    }
    ram->fd = memfd_create("guest-ram", flags);
    if (ram->fd < 0) {
        return error_setg_errno(errp, errno, "cannot create a memfd");
    }
    if (!set_size(ram->fd, ram->size, errp)) {
        return false;
    }
    if (conf->seal && fcntl(ram->fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0) {
        return error_setg_errno(errp, errno, "cannot seal the memfd");
    }
    return true;
}

static bool open_file(MemoryBlock *ram, const MemoryConf *conf, Error **errp)
{
    int flags = g_file_test(conf->path, G_FILE_TEST_IS_DIR) ? O_TMPFILE : O_CREAT;
    struct stat st;

    ram->fd = open(conf->path, flags | O_RDWR | O_CLOEXEC, RAM_FILE_MODE);
    if (ram->fd < 0 || fstat(ram->fd, &st) < 0) {
        return error_setg_errno(errp, errno, "cannot open '%s'", conf->path);
    }
    if (!S_ISREG(st.st_mode)) {
        return error_setg(errp, "'%s' is neither a file nor a directory", conf->path);
    }
    if (st.st_size && (uint64_t)st.st_size < ram->size) {
        error_set(errp, 0, "'%s' has %jd bytes, which is less than size", conf->path,
                  (intmax_t)st.st_size);
        error_append_hint(errp, "name a new file, or a directory");
        return false;
    }
    return st.st_size || set_size(ram->fd, ram->size, errp);
}

static bool advise(const MemoryBlock *ram, const MemoryConf *conf, Error **errp)
{
    void *base = host_mapping_base(ram->mapping);

    /* These two are wishes, which a kernel may have no means to grant. */
    madvise(base, ram->size, MADV_HUGEPAGE);
    if (conf->merge) {
        madvise(base, ram->size, MADV_MERGEABLE);
    }
    if (!conf->dump && madvise(base, ram->size, MADV_DONTDUMP) < 0) {
        return error_setg_errno(errp, errno, "cannot keep the RAM out of core dumps");
    }
    if (conf->prealloc && madvise(base, ram->size, MADV_POPULATE_WRITE) < 0) {
        error_set(errp, errno, "cannot allocate %" PRIu64 " bytes of RAM ahead", ram->size);
        error_append_hint(errp, "free that much memory, or leave prealloc=on out");
        return false;
    }
    return true;
}

bool ram_allocate(MemoryBlock *ram, const Object *backend, Error **errp)
{
    const MemoryConf *conf = memory_conf(backend);

    if (backend->type == &memory_backend_ram && !conf->share) {
        ram->mapping = host_mapping_new(ram->size, errp);
    } else if (backend->type == &memory_backend_file ? open_file(ram, conf, errp)
                                                     : open_memfd(ram, conf, errp)) {
        ram->mapping = host_mapping_from_fd(ram->fd, 0, ram->size, conf->share, errp);
    }
    if (!conf->share) {
        close_fd(&ram->fd);
    }
    return ram->mapping && advise(ram, conf, errp);
}
