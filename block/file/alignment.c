/*
 * What O_DIRECT needs of offsets, lengths and buffers.
 *
 * Too small an answer fails requests. Too large a one makes each small write rewrite its
 * neighbours, which is slow, and loses data on a disk that two hosts share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/file/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* Where nothing tells. A file system that reports more may only mean what it prefers, as ZFS does.
 */
#define USUAL_MAX_ALIGN 4096

static uint32_t fs_type(int fd)
{
    struct statfs fs;

    return fstatfs(fd, &fs) ? 0 : fs.f_type;
}

bool file_in_memory(const FileState *s)
{
    uint32_t type = fs_type(s->fd);

    /* A device node in /dev is on tmpfs, but its data are not. */
    return !s->is_device && (type == TMPFS_MAGIC || type == RAMFS_MAGIC);
}

static bool ask_kernel(FileState *s)
{
#ifdef STATX_DIOALIGN
    struct statx st;

    if (statx(s->fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &st) == 0 &&
        (st.stx_mask & STATX_DIOALIGN) && st.stx_dio_offset_align) {
        s->align = st.stx_dio_offset_align;
        s->memory_align = MAX(st.stx_dio_mem_align, BLOCK_SECTOR_SIZE);
        return MAX(s->align, s->memory_align) <= USUAL_MAX_ALIGN;
    }
#endif
    return false;
}

static bool reads(int fd, char *buf, size_t bytes, off_t offset)
{
    return TEMP_FAILURE_RETRY(pread(fd, buf, bytes, offset)) >= 0 || errno != EINVAL;
}

/* A hole can often be read at any alignment, so only data tell. */
static bool probe(FileState *s, Error **errp)
{
    off_t data = lseek(s->fd, 0, SEEK_DATA);
    char *buf = g_aligned_alloc(2, FILE_MAX_ALIGN, FILE_MAX_ALIGN);

    s->align = data < 0 ? USUAL_MAX_ALIGN : BLOCK_SECTOR_SIZE;
    s->memory_align = s->align;
    data = MAX(data, 0);
    while (s->align <= FILE_MAX_ALIGN && !reads(s->fd, buf, s->align, data)) {
        s->align *= 2;
    }
    while (s->align <= FILE_MAX_ALIGN && s->memory_align < FILE_MAX_ALIGN &&
           !reads(s->fd, buf + s->memory_align, s->align, data)) {
        s->memory_align *= 2;
    }
    g_aligned_free(buf);
    if (s->align > FILE_MAX_ALIGN) {
        error_setg(errp, "no block size up to 1 MiB works for '%s' with O_DIRECT", s->filename);
        error_append_hint(errp, "use cache.direct=off");
        return false;
    }
    return true;
}

bool file_read_alignment(BlockNode *node, Error **errp)
{
    FileState *s = node->state;
    int sector_size = BLOCK_SECTOR_SIZE;

    s->align = s->memory_align = 1;
    if (s->is_device && ioctl(s->fd, BLKSSZGET, &sector_size) < 0) {
        return error_setg_errno(errp, errno, "cannot read the sector size of '%s'", s->filename);
    }
    if (node->direct && s->is_device) {
        s->align = s->memory_align = sector_size;
    } else if (node->direct && !file_in_memory(s) && fs_type(s->fd) != NFS_SUPER_MAGIC &&
               !ask_kernel(s) && !probe(s, errp)) {
        return false;
    }
    s->zero_align = MAX(s->align, (uint32_t)sector_size);
    node->write_align = s->align;
    return true;
}
