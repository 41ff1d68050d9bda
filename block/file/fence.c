/*
 * Tells storage of this host alone from storage that others may reach. There a lock is local, or
 * expires while nobody renews it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/file/file.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

/* For the real path in sysfs of a device that lies on no other. */
#define SAN_PATH "/(session[0-9]+|rport-[^/]+)/"
#define VIRTUAL_PATH "^/sys/devices/virtual/"
#define LOCAL_VIRTUAL_PATH VIRTUAL_PATH "block/(loop|ram|zram|zd)[0-9]"

static bool matches(const char *pattern, const char *path)
{
    return g_regex_match_simple(pattern, path, 0, 0);
}

static bool is_local_device(const char *link)
{
    g_autofree char *path = realpath(link, NULL);
    g_autofree char *slaves = path ? g_build_filename(path, "slaves", NULL) : NULL;
    g_autoptr(GDir) below = slaves ? g_dir_open(slaves, 0, NULL) : NULL;
    const char *name = below ? g_dir_read_name(below) : NULL;

    if (!name) {
        return path && !matches(SAN_PATH, path) &&
               (!matches(VIRTUAL_PATH, path) || matches(LOCAL_VIRTUAL_PATH, path));
    }
    for (; name; name = g_dir_read_name(below)) {
        g_autofree char *slave = g_build_filename(slaves, name, NULL);

        if (!is_local_device(slave)) {
            return false;
        }
    }
    return !strstr(path, "/drbd");
}

bool file_locks_fence(int fd)
{
    static const uint32_t shared[] = { NFS_SUPER_MAGIC,   FUSE_SUPER_MAGIC, CIFS_SUPER_MAGIC,
                                       SMB2_SUPER_MAGIC,  CEPH_SUPER_MAGIC, V9FS_MAGIC,
                                       OCFS2_SUPER_MAGIC, AFS_FS_MAGIC };
    struct statfs fs;
    struct stat st;
    bool fences = !fstat(fd, &st) && !fstatfs(fd, &fs);

    if (fences && S_ISBLK(st.st_mode)) {
        g_autofree char *link =
            g_strdup_printf("/sys/dev/block/%u:%u", major(st.st_rdev), minor(st.st_rdev));

        return is_local_device(link);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(shared); i++) {
        fences = fences && (uint32_t)fs.f_type != shared[i];
    }
    return fences;
}
