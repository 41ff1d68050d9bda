/*
 * Images that are opened as raw although nobody has said so.
 *
 * One that starts like another format is refused. But its guest may write such a header, so the
 * first look settles it: that is noted on the file, or else in the state directory.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/file.h"

#include <sys/xattr.h>

#define ATTRIBUTE "user.virtlane.format"
#define RECORD_SUFFIX ".virtlane-raw"
#define RAW "raw"

/* @fd is -1 unless the image is a regular file. @option is how the user would give a format. */
static bool settle(const char *name, const char *key, int fd, const char *claimed, bool writable,
                   const char *option, Error **errp)
{
    g_autofree char *record = state_path(record_directory(), key, RECORD_SUFFIX);
    g_autofree char *remedy = block_probe_remedy(claimed, name);
    int code;

    /* Only a warning, since a raw disk may well have an archive on it. */
    if (block_probe_is_archive(claimed)) {
        warn_report("'%s' is packed with %s, and the guest gets it as it is; to unpack it: %s",
                    name, claimed, remedy);
        claimed = NULL;
    } else if (!claimed && block_probe_vhd_footer(fd)) {
        remedy = block_probe_remedy("vpc", name);
        warn_report("'%s' is a VHD, and the guest can overwrite its footer; to convert it: %s",
                    name, remedy);
    }
    if (fgetxattr(fd, ATTRIBUTE, NULL, 0) > 0 || g_file_test(record, G_FILE_TEST_EXISTS)) {
        return true;
    }
    if (claimed) {
        error_setg(errp, "'%s' looks like a %s image, but no format is given", name, claimed);
        error_append_hint(errp,
                          "if any guest has had it as a raw disk, add %sraw: a guest can write "
                          "such a header, to get at the host's files",
                          option);
        if (remedy) {
            error_append_hint(errp, "if it was made as %s, which virtlane does not read, run: %s",
                              claimed, remedy);
        } else {
            error_append_hint(errp, "only if it was made as %s, add %s%s", claimed, option,
                              claimed);
        }
        return false;
    }
    code = !writable || !fsetxattr(fd, ATTRIBUTE, RAW, strlen(RAW), 0)
               ? 0
               : state_store(record, RAW, S_IRUSR | S_IWUSR);
    if (code) {
        error_setg_errno(errp, code, "cannot note in '%s' that '%s' is raw", record_directory(),
                         name);
        error_append_hint(errp, "add %sraw", option);
    }
    return !code;
}

bool record_settle_raw_file(const char *path, bool writable, const char *option, Error **errp)
{
    WITHOUT_BQL();
    AUTO_FILE_CLOSE int fd = file_open(path, O_RDONLY | O_NONBLOCK, NULL);
    g_autofree char *key = NULL;
    struct stat st;

    /* Whoever opens it will say what is wrong. */
    if (fstat(fd, &st) || !(S_ISREG(st.st_mode) || S_ISBLK(st.st_mode))) {
        return true;
    }
    key = S_ISREG(st.st_mode) ? file_identity(fd) : g_canonicalize_filename(path, NULL);
    return settle(path, key, S_ISREG(st.st_mode) ? fd : -1, block_probe_fd(fd), writable, option,
                  errp);
}

bool record_settle_raw_node(BlockNode *node, const char *option, Error **errp)
{
    const char *claimed = block_probe_node(node);
    g_auto(Image) image = image_find(node);
    WITHOUT_BQL();

    return settle(block_node_filename(node), image.name, -1, claimed, !node->read_only, option,
                  errp);
}
