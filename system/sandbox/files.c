/*
 * The files that a confined thread may open, with Landlock.
 *
 * Landlock judges an open(), so a file that is open already needs no rule.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/sandbox/internal.h"

#include "block/record.h"
#include "util/linux-compat.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define ABI_WITH_REFER 2
#define ABI_WITH_TRUNCATE 3

#define RIGHTS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define RIGHTS_WRITE (RIGHTS_READ | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_TRUNCATE)
#define RIGHTS_MANAGE                                                                              \
    (RIGHTS_WRITE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK |                   \
     LANDLOCK_ACCESS_FS_REMOVE_FILE)
/* The others can be given only to a directory. */
#define RIGHTS_OF_A_FILE (RIGHTS_WRITE & ~LANDLOCK_ACCESS_FS_READ_DIR)

static int ruleset = -1;
static uint64_t handled;

static long abi_version(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool sandbox_probe_landlock(Error **errp)
{
    if (abi_version() < 0) {
        error_setg_errno(errp, errno, "this kernel has no Landlock, so files cannot be restricted");
        error_append_hint(errp, "boot Linux 5.13 or later, with landlock in its lsm= list");
        return false;
    }
    return true;
}

bool files_allow(const char *path, FileAccess access, Error **errp)
{
    static const uint64_t rights[] = { RIGHTS_READ, RIGHTS_WRITE, RIGHTS_MANAGE };
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = { rights[access] & handled, fd };
    struct stat st;

    if (fd < 0 || fstat(fd, &st)) {
        return error_setg_errno(errp, errno, "cannot find '%s'", path);
    }
    if (!S_ISDIR(st.st_mode)) {
        rule.allowed_access &= RIGHTS_OF_A_FILE;
    }
    return !syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) ||
           error_setg_errno(errp, errno, "cannot allow '%s'", path);
}

/* Those that this host has. */
static void allow_reading(const char *const *paths)
{
    for (; *paths; paths++) {
        files_allow(*paths, FILES_READ, NULL);
    }
}

#define ALLOW_READING(...) allow_reading((const char *const[]){ __VA_ARGS__, NULL })

static void allow_system(SandboxNeeds needs, bool writes_markers)
{
    files_allow("/dev/null", FILES_WRITE, NULL);
    /* An image that is taken over is searched for its marker, a device by its identity. */
    ALLOW_READING("/sys/devices", "/proc/sys/kernel/random/boot_id");
    if (needs & NEED_MANAGE) {
        g_mkdir_with_parents(record_directory(), RECORD_DIRECTORY_MODE);
    }
    files_allow(record_pages_directory(), needs & NEED_MANAGE ? FILES_MANAGE : FILES_READ, NULL);
    files_allow(record_marker_directory(), writes_markers ? FILES_MANAGE : FILES_READ, NULL);
    files_allow(record_directory(), needs & NEED_MANAGE ? FILES_MANAGE : FILES_READ, NULL);

    if (needs & (NEED_RESOLVE | NEED_MANAGE | NEED_LUKS) || SANDBOX_INSTRUMENTED) {
        /* Many libraries, and glibc's name services, are loaded on first use. */
        ALLOW_READING("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib",
                      "/etc/ld.so.cache");
    }
    if (needs & (NEED_MANAGE | NEED_LUKS)) {
        ALLOW_READING("/dev/random", "/dev/urandom"); /* libcryptsetup insists on both */
    }
    if (needs & NEED_MANAGE) {
        ALLOW_READING("/etc/nsswitch.conf", "/etc/passwd", "/etc/group", "/etc/hosts",
                      "/etc/host.conf", "/etc/resolv.conf", "/etc/gai.conf", "/etc/services",
                      "/etc/ceph", "/etc/gnutls", "/sys/class/ublk-char");
    }
    if (needs & NEED_RESOLVE) {
        /* A rule for a file would end when that is replaced, and the disk with it. */
        g_autofree char *resolver = realpath("/etc/resolv.conf", NULL);
        g_autofree char *directory = g_path_get_dirname(resolver ?: "/etc/resolv.conf");

        ALLOW_READING("/etc", directory);
    }
#ifdef CONFIG_SANITIZER
    ALLOW_READING("/proc", "/proc/self/exe");
#endif
#ifdef CONFIG_COVERAGE_DIR
    files_allow(CONFIG_COVERAGE_DIR, FILES_MANAGE, NULL);
#endif
}

bool files_begin(SandboxNeeds needs, bool writes_markers, Error **errp)
{
    long abi = abi_version();
    /* The rights are consecutive bits, and each version has added to them. */
    uint64_t last = abi >= ABI_WITH_TRUNCATE ? LANDLOCK_ACCESS_FS_TRUNCATE
                    : abi >= ABI_WITH_REFER  ? LANDLOCK_ACCESS_FS_REFER
                                             : LANDLOCK_ACCESS_FS_MAKE_SYM;
    struct landlock_ruleset_attr attr = { .handled_access_fs = last | (last - 1) };

    handled = attr.handled_access_fs;
    ruleset = (int)syscall(SYS_landlock_create_ruleset, &attr, sizeof(attr), 0);
    if (ruleset < 0) {
        return error_setg_errno(errp, errno, "cannot create a Landlock ruleset");
    }
    allow_system(needs, writes_markers);
    return true;
}

int files_confine_thread(void)
{
    return syscall(SYS_landlock_restrict_self, ruleset, 0) ? errno : 0;
}

void files_end(void)
{
    close_fd(&ruleset);
}
