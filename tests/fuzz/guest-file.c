/*
 * What the fuzzers of command lines and of domains share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tests/fuzz/guest-file.h"

#include "hw/core/machine-type.h"
#include "tools/audit/audit.h"

#include <sys/mman.h>

const char *guest_file(const void *data, size_t size)
{
    static char *path;
    static int fd;

    if (!path) {
        fd = memfd_create("guest", MFD_CLOEXEC);
        path = g_strdup_printf("/proc/self/fd/%d", fd);
    }
    g_assert(pwrite(fd, data, size, 0) == (ssize_t)size && !ftruncate(fd, (off_t)size));
    return path;
}

void check_outcome(bool succeeded, Error *err)
{
    g_assert(succeeded ? !err : err && *err->message);
    error_free(err);
}

static int discard(const char *text, size_t size, void *opaque)
{
    return 0;
}

static bool explain(const Audit *audit, const ConfigEntry *input)
{
    Error *err = NULL;
    g_autoptr(json_t) disks = NULL, changes = NULL;
    g_autoptr(json_t) report = audit_guest(audit, input, &disks, &err);

    check_outcome(report, err);
    if (report) {
        /* --json can print it, and --diff finds no difference between a guest and itself. */
        g_assert(!json_dump_callback(report, discard, NULL, 0));
        changes = audit_differences(disks, disks);
        g_assert(!json_array_size(changes));
    }
    return report;
}

void guest_explain(const ConfigEntry *input, const Config *options)
{
    if (explain(&(Audit){ options }, input)) {
        explain(&(Audit){ options, QEMU_NEWEST, "pc-q35-5.1" }, input);
    }
}
