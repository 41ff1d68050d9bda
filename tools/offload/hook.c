/*
 * "virtlane hook": what libvirt runs as a domain starts, arrives and ends.
 *
 * It runs for every domain of the host. Standard output would replace the domain's XML, and a
 * failure at "reconnect" would get a running guest killed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/offload/hook.h"

#include "tools/offload/units.h"
#include "tools/tool-options.h"
#include "tools/tools.h"
#include "util/file.h"

#include <linux/magic.h>
#include <mntent.h>
#include <sys/vfs.h>

#define SHARED_LIST "/etc/virtlane/shared-filesystems"
#define SCRIPT_MODE 0755
#define DIRECTORY_MODE 0755
#define ANNOUNCEMENT_MODE 0644

/* ---- A migration's destination ---- */

/* Those that libvirt takes for shared. */
static bool is_shared_kind(uint32_t magic)
{
    static const uint32_t kinds[] = {
        0x6969 /* NFS */,      0x01161970 /* GFS2 */,   0x7461636f /* OCFS2 */,
        0x6b414653 /* AFS */,  0x517b /* SMB */,        0xff534d42 /* CIFS */,
        0xfe534d42 /* SMB2 */, 0x00c36400 /* Ceph */,   0x47504653 /* GPFS */,
        0x61636673 /* ACFS */, 0x19830326 /* BeeGFS */, 0x0bd00bd0 /* Lustre */,
    };

    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (magic == kinds[i]) {
            return true;
        }
    }
    return false;
}

/* Of all that FUSE mounts, only Gluster and Quobyte. */
static bool is_shared_fuse(const char *real)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    size_t longest = 0;
    bool shared = false;

    for (const struct mntent *mount; mounts && (mount = getmntent(mounts));) {
        if (file_is_within(real, mount->mnt_dir) && strlen(mount->mnt_dir) >= longest) {
            longest = strlen(mount->mnt_dir);
            shared = g_str_equal(mount->mnt_type, "fuse.glusterfs") ||
                     g_str_has_prefix(mount->mnt_type, "fuse.quobyte");
        }
    }
    if (mounts) {
        endmntent(mounts);
    }
    return shared;
}

static bool is_declared_shared(const char *real)
{
    g_autofree char *text = NULL;
    g_auto(GStrv) lines = NULL;

    g_file_get_contents(SHARED_LIST, &text, NULL, NULL);
    lines =
        g_strsplit(text ? text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0) : "", "\n", -1);
    for (char **line = lines; *line; line++) {
        g_autofree char *place = *g_strstrip(*line) == '/' ? file_resolve(*line) : NULL;

        if (place && file_is_within(real, place)) {
            return true;
        }
    }
    return false;
}

static bool check_shared(const char *path, Error **errp)
{
    g_autofree char *real = file_resolve(path);
    struct statfs fs;
    struct stat st;

    if (stat(real, &st) || statfs(real, &fs)) {
        return error_setg_errno(errp, errno, "cannot find '%s' on this host", path);
    }
    if (S_ISBLK(st.st_mode) || is_shared_kind(fs.f_type) ||
        (fs.f_type == FUSE_SUPER_MAGIC && is_shared_fuse(real)) || is_declared_shared(real)) {
        return true;
    }
    error_setg(errp, "'%s' is not on shared storage here, so it is not the guest's current disk",
               path);
    error_append_hint(
        errp,
        "only if both hosts have the very same file, add its directory as a line to " SHARED_LIST
        " on this one");
    return false;
}

/* ---- Announcements ---- */

/* Each has the UUID of its domain. A server admits one new process for each that is made. */
static bool announce(const OffloadedDomain *domain, const char *operation, const char *directory,
                     Error **errp)
{
    g_autofree char *path = g_build_filename(directory, OFFLOAD_ANNOUNCEMENT, NULL), *owner = NULL;
    bool exists = g_file_get_contents(path, &owner, NULL, NULL);
    int code = 0;

    if (g_str_equal(operation, "release")) {
        code = exists && g_str_equal(owner, domain->uuid) && unlink(path) ? errno : 0;
    } else if (!exists || g_str_equal(operation, "prepare")) {
        g_mkdir_with_parents(directory, DIRECTORY_MODE);
        code = file_store(path, domain->uuid, ANNOUNCEMENT_MODE);
    }
    return !code || error_setg_errno(errp, code, "cannot write '%s'", path);
}

/* ---- The command ---- */

static bool act(const char *operation, Error **errp)
{
    g_auto(OffloadedDomain) domain = { .wants_files = g_str_equal(operation, "migrate") };

    if (!offload_inspect(&domain, errp)) {
        return false;
    }
    if (domain.is_copy && (g_str_equal(operation, "prepare") || domain.wants_files)) {
        error_propagate(errp, g_steal_pointer(&domain.is_copy));
        return false;
    }
    for (unsigned i = 0; i < domain.files->len; i++) {
        if (!check_shared(domain.files->pdata[i], errp)) {
            return false;
        }
    }
    for (unsigned i = 0; !domain.wants_files && i < domain.sockets->len; i++) {
        g_autofree char *directory = g_path_get_dirname(domain.sockets->pdata[i]);

        if (!announce(&domain, operation, directory, errp)) {
            return false;
        }
    }
    return true;
}

static bool respond(const char *operation, Error **errp)
{
    if (g_strv_contains((const char *const[]){ "prepare", "migrate", NULL }, operation)) {
        return act(operation, errp);
    }
    if (g_strv_contains((const char *const[]){ "reconnect", "release", NULL }, operation)) {
        Error *err = NULL;

        if (!act(operation, &err)) {
            error_report_err(err);
        }
    }
    return true;
}

static bool install(Error **errp)
{
    g_autofree char *program = offload_own_path(errp), *directory = g_path_get_dirname(HOOK_PATH);
    g_autofree char *script = program ? g_strdup_printf("#!/bin/sh\n"
                                                        "# Written by 'virtlane hook --install'.\n"
                                                        "[ -x '%s' ] || exit 0\n"
                                                        "exec '%s' hook -- \"$@\"\n",
                                                        program, program)
                                      : NULL;
    int code;

    if (!script) {
        return false;
    }
    g_mkdir_with_parents(directory, DIRECTORY_MODE);
    code = file_store(HOOK_PATH, script, SCRIPT_MODE);
    return !code || error_setg_errno(errp, code, "cannot write " HOOK_PATH);
}

static bool run(int argc, char **argv, Error **errp)
{
    g_auto(GStrv) words = NULL;
    gboolean installs = false;
    const GOptionEntry entries[] = {
        { "install", 0, 0, G_OPTION_ARG_NONE, &installs,
          "Write " HOOK_PATH ", which libvirt finds when it next starts" },
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &words, NULL,
          "DOMAIN OPERATION PHASE -" },
        { 0 },
    };
    const ToolUsage usage = {
        "hook", NULL,
        "libvirt runs this, with a domain on standard input. It announces an offloaded guest to\n"
        "its server, and refuses a clone, or a migration without shared storage.",
        entries
    };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (installs ? words != NULL : !words || !words[1]) {
        return error_setg(errp, "usage: virtlane hook --install; the rest is for libvirt");
    }
    return installs ? install(errp) : respond(words[1], errp);
}

int hook_main(int argc, char **argv)
{
    Error *err = NULL;

    if (!run(argc, argv, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
