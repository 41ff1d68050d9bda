/*
 * The firmware for "virtlane run": whether an image needs UEFI, and where OVMF is.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/run/firmware.h"

#include "block/backend.h"
#include "system/config.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define MBR_CODE_SIZE 440
#define MBR_SIGNATURE_AT 510
#define NEEDS_UEFI 42
#define VARS_MODE 0600

/* Debian and Ubuntu, Fedora, Arch, and SUSE. */
static const Ovmf builds[] = {
    { "/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd" },
    { "/usr/share/OVMF/OVMF_CODE.fd", "/usr/share/OVMF/OVMF_VARS.fd" },
    { "/usr/share/edk2/ovmf/OVMF_CODE.fd", "/usr/share/edk2/ovmf/OVMF_VARS.fd" },
    { "/usr/share/edk2/x64/OVMF_CODE.4m.fd", "/usr/share/edk2/x64/OVMF_VARS.4m.fd" },
    { "/usr/share/qemu/ovmf-x86_64-4m-code.bin", "/usr/share/qemu/ovmf-x86_64-4m-vars.bin" },
};

static bool lacks_boot_code(const char *path, const char *format, const char *allow_backing)
{
    uint8_t sector[BLOCK_SECTOR_SIZE];
    const struct iovec iov = { sector, sizeof(sector) }, code = { sector, MBR_CODE_SIZE };
    BlockRequest read = { BLOCK_OP_READ, .bytes = sizeof(sector), .iov = &iov, .niov = 1 };
    json_t *file = opts_with_text("filename", path);
    json_t *opts = json_pack("{ss sb so}", "node-name", "probe", "read-only", true, "file", file);
    BlockNode *node;

    opts_set_text(file, "driver",
                  g_file_test(path, G_FILE_TEST_IS_REGULAR) ? "file" : "host_device");
    opts_set_text(file, "locking", "off");
    opts_set_text(opts, "driver", format);
    opts_set_text(opts, "allow-backing", allow_backing);
    main_loop_init();
    node = block_node_add(opts, NULL);
    WITHOUT_BQL();

    return node && block_node_bytes(node) >= sizeof(sector) && !block_node_execute(node, &read) &&
           !memcmp(sector + MBR_SIGNATURE_AT, "\x55\xaa", 2) && iov_is_zero(&code, 1);
}

/* In a child, so that no thread or node exists before the machine's sandbox does. */
bool image_needs_uefi(const char *path, const char *format, const char *allow_backing)
{
    pid_t child = fork();
    int status = 0;

    if (!child) {
        /* The machine opens the image again, and says then whatever there is to say. */
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
        _exit(lacks_boot_code(path, format, allow_backing) ? NEEDS_UEFI : EXIT_SUCCESS);
    }
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) &&
           WEXITSTATUS(status) == NEEDS_UEFI;
}

const Ovmf *ovmf_find(const char *vars, Error **errp)
{
    struct stat own, template;
    bool exists = !stat(vars, &own), installed = false;

    for (const Ovmf *build = builds; build < builds + G_N_ELEMENTS(builds); build++) {
        if (!access(build->code, R_OK) && !stat(build->vars, &template)) {
            installed = true;
            if (!exists || own.st_size == template.st_size) {
                return build;
            }
        }
    }
    if (installed) {
        error_set(errp, 0, "'%s' fits no installed build of OVMF", vars);
        error_append_hint(errp, "move it away, and the guest starts with new UEFI variables");
    } else {
        error_set(errp, 0, "OVMF, the firmware for UEFI, is not installed");
        error_append_hint(errp, "install the package ovmf, or edk2-ovmf");
    }
    return NULL;
}

bool ovmf_create_vars(const Ovmf *ovmf, const char *vars, Error **errp)
{
    g_autoptr(GError) err = NULL;
    g_autofree char *bytes = NULL;
    size_t size;

    if (g_file_get_contents(ovmf->vars, &bytes, &size, &err) &&
        g_file_set_contents_full(vars, bytes, (gssize)size,
                                 G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                 VARS_MODE, &err)) {
        return true;
    }
    error_set(errp, 0, "cannot make the file of UEFI variables: %s", err->message);
    error_append_hint(errp, "with --snapshot, the guest needs none");
    return false;
}

void ovmf_remove_unused_vars(const Ovmf *ovmf, const char *vars)
{
    g_autofree char *template = NULL, *own = NULL;
    size_t template_size, own_size;

    if (g_file_get_contents(ovmf->vars, &template, &template_size, NULL) &&
        g_file_get_contents(vars, &own, &own_size, NULL) && own_size == template_size &&
        !memcmp(own, template, own_size)) {
        unlink(vars);
    }
}
