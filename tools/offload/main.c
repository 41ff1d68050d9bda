/*
 * "virtlane offload": move the disks of a libvirt domain to virtlane, or back.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/offload/hook.h"
#include "tools/offload/units.h"
#include "tools/text.h"
#include "tools/tool-options.h"
#include "tools/tools.h"

#include <pwd.h>

#define USER_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.-"

typedef struct OffloadOptions {
    char **files, **images;
    char *unit_dir, *socket_dir, *user, *ceph_key, *nbd_tls, *key_dir;
    gboolean adopt, undo;
} OffloadOptions;

static void offload_options_clear(OffloadOptions *options)
{
    g_strfreev(options->files);
    g_strfreev(options->images);
    g_free(options->unit_dir);
    g_free(options->socket_dir);
    g_free(options->user);
    g_free(options->ceph_key);
    g_free(options->nbd_tls);
    g_free(options->key_dir);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(OffloadOptions, offload_options_clear)

/* The server starts in another directory. */
static bool make_absolute(const char *option, char **path, Error **errp)
{
    g_autofree char *given = g_steal_pointer(path);

    *path = given ? g_canonicalize_filename(given, NULL) : NULL;
    return !given || (*given && text_is_plain(*path)) ||
           error_setg(errp, "%s must be a path in UTF-8, without control characters", option);
}

static bool check_image(char **image, Error **errp)
{
    g_auto(GStrv) parts = g_strsplit(*image, "=", 2);

    if (g_strv_length(parts) != 2) {
        return error_setg(errp, "--image takes a disk and a path, as in vda=/srv/clone.qcow2");
    }
    if (!make_absolute("--image", &parts[1], errp)) {
        return false;
    }
    g_free(*image);
    *image = g_strjoinv("=", parts);
    return true;
}

static bool check_user(const char *user, Error **errp)
{
    return !user || (*user && !user[strspn(user, USER_CHARACTERS)]) ||
           error_setg(errp, "QEMU's user '%s' is neither a name nor a number", user);
}

static bool check_options(OffloadOptions *o, Error **errp)
{
    if (o->undo &&
        (o->unit_dir || o->socket_dir || o->user || o->ceph_key || o->nbd_tls || o->key_dir)) {
        return error_setg(errp, "offload: --undo takes no other option but --image and --adopt");
    }
    for (char **image = o->images; image && *image; image++) {
        if (!check_image(image, errp)) {
            return false;
        }
    }
    return check_user(o->user, errp) && make_absolute("--unit-dir", &o->unit_dir, errp) &&
           make_absolute("--socket-dir", &o->socket_dir, errp) &&
           make_absolute("--key-dir", &o->key_dir, errp) &&
           make_absolute("--ceph-key", &o->ceph_key, errp) &&
           make_absolute("--nbd-tls", &o->nbd_tls, errp);
}

static bool parse_options(OffloadOptions *o, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        { "unit-dir", 0, 0, G_OPTION_ARG_FILENAME, &o->unit_dir,
          "Where to write the systemd units [.]", "DIR" },
        { "socket-dir", 0, 0, G_OPTION_ARG_FILENAME, &o->socket_dir,
          "Where this domain's sockets will be [" OFFLOAD_SOCKET_ROOT "/NAME]", "DIR" },
        { "qemu-user", 0, 0, G_OPTION_ARG_FILENAME, &o->user,
          "Whom libvirt runs QEMU as [libvirt-qemu or qemu]", "USER" },
        { "ceph-key", 0, 0, G_OPTION_ARG_FILENAME, &o->ceph_key,
          "A file with the key, as 'ceph auth get-key' prints it", "FILE" },
        { "nbd-tls", 0, 0, G_OPTION_ARG_FILENAME, &o->nbd_tls,
          "The certificates for NBD disks that have tls='yes'", "DIR" },
        { "key-dir", 0, 0, G_OPTION_ARG_FILENAME, &o->key_dir,
          "Has the passphrases of encrypted disks in base64, each under its secret's UUID", "DIR" },
        { "image", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->images,
          "Give an offloaded disk another image, as a clone needs", "DISK=PATH" },
        { "adopt", 0, 0, G_OPTION_ARG_NONE, &o->adopt,
          "The domain is no clone, but has a new name or UUID" },
        { "undo", 0, 0, G_OPTION_ARG_NONE, &o->undo, "Give the disks back to QEMU" },
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->files, NULL, "DOMAIN.xml" },
        { 0 },
    };
    const ToolUsage usage = {
        "offload", NULL,
        "Print the domain with its virtio disks as vhostuser disks, and write the systemd\n"
        "units that serve them. The input is never changed; - is standard input.",
        entries
    };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (o->files && !o->files[1]) {
        return check_options(o, errp);
    }
    error_setg(errp, "offload: give one domain");
    error_append_hint(errp,
                      "usage: virtlane offload [--undo] DOMAIN.xml >NEW.xml; --help has more");
    return false;
}

static const char *qemu_user(const char *given, Error **errp)
{
    static const char *const usual[] = { "libvirt-qemu", "qemu" };

    if (!check_user(given, errp)) {
        return NULL;
    }
    for (size_t i = 0; !given && i < G_N_ELEMENTS(usual); i++) {
        given = getpwnam(usual[i]) ? usual[i] : NULL;
    }
    if (!given) {
        note_report("this host has no user of libvirt's, so the sockets are for Debian's %s; "
                    "--qemu-user names another",
                    usual[0]);
        return usual[0];
    }
    return given;
}

static void print_cold_start(const OffloadResult *result)
{
    g_autofree char *name = text_shell_word(result->name);

    fprintf(stderr,
            "  virsh define NEW.xml\n"
            "  virsh shutdown %s\n"
            "  virsh start %s    # once it is off\n"
            "\n"
            "It takes that cold start: a reboot keeps the old disks, and a managed save restores "
            "them.\n",
            name, name);
}

/* What the package would have done. */
static void print_host_steps(void)
{
    if (!getpwnam(UNIT_USER)) {
        fputs("  useradd --system --home-dir /nonexistent --shell /usr/sbin/nologin " UNIT_USER
              "\n",
              stderr);
    }
    if (access(HOOK_PATH, X_OK)) {
        fputs("  virtlane hook --install\n  systemctl restart libvirtd    # or virtqemud\n",
              stderr);
    }
}

static void print_changes(const OffloadResult *result, const char *unit)
{
    g_autofree char *name = text_shell_word(result->name);

    fprintf(
        stderr,
        "  systemctl restart %s.socket %s.service    # once the guest has let go of removed disks\n"
        "  virsh define NEW.xml\n",
        unit, unit);
    if (result->added->len) {
        fputs(
            "\nA guest that runs gets the new disks, unless it has their images already, with:\n\n",
            stderr);
    }
    for (unsigned i = 0; i < result->added->len; i++) {
        fprintf(
            stderr,
            "  virsh dumpxml --inactive --xpath '/domain/devices/disk[target/@dev=\"%s\"]' %s |\n"
            "      virsh attach-device --live %s /dev/stdin\n",
            (char *)result->added->pdata[i], name, name);
    }
}

static void print_offloaded(const OffloadResult *result, const char *directory)
{
    g_autofree char *unit = offload_unit_name(result), *monitor = text_shell_word(result->monitor);
    g_autofree char *path = g_strdup_printf("%s/%s", directory, unit),
                    *files = text_shell_word(path);
    json_t *export;
    size_t i;

    json_array_foreach (result->exports, i, export) {
        fprintf(stderr, "%s moves to %s\n", opts_text(export, "id"),
                (char *)result->sockets->pdata[i]);
    }
    fputs("\nWith the output saved as NEW.xml, run as root:\n\n", stderr);
    print_host_steps();
    if (strcmp(directory, "/etc/systemd/system") != 0) {
        fprintf(stderr, "  cp %s.service %s.socket /etc/systemd/system/\n", files, files);
    }
    fputs("  systemctl daemon-reload\n", stderr);
    if (result->again) {
        print_changes(result, unit);
        return;
    }
    fprintf(stderr, "  systemctl enable --now %s.socket\n", unit);
    print_cold_start(result);
    fprintf(stderr,
            "\n"
            "libvirt no longer manages these disks. With QMP=%s:\n"
            "\n"
            "  domblkstat    virtlane top $QMP\n"
            "  blockresize   virtlane disk resize --qmp $QMP --disk NAME SIZE\n"
            "  blkdeviotune  virtlane disk throttle ...\n"
            "  block jobs    virtlane backup --qmp $QMP --to DIR; virtlane disk move ...\n"
            "  snapshots     virtlane disk snapshot ...; virtlane disk commit ...\n",
            monitor);
}

static void print_undone(const OffloadResult *result)
{
    g_autofree char *unit = offload_unit_name(result);

    fputs("With the output saved as NEW.xml, run as root:\n\n", stderr);
    print_cold_start(result);
    if (!result->id) {
        return;
    }
    fprintf(stderr,
            "Only then stop the server, and remove its two units:\n\n"
            "  systemctl disable --now %s.socket %s.service\n",
            unit, unit);
}

static bool finish(const OffloadOptions *options, const OffloadResult *result, Error **errp)
{
    const char *directory = options->unit_dir ?: ".", *user;

    if (result->name && options->undo) {
        print_undone(result);
    } else if (result->name) {
        user = qemu_user(result->user, errp);
        if (!user || !offload_write_units(result, directory, user, errp)) {
            return false;
        }
        print_offloaded(result, directory);
    }
    fwrite(result->domain->str, 1, result->domain->len, stdout);
    return true;
}

static bool offload(const OffloadOptions *options, Error **errp)
{
    OffloadRequest request = { options->files[0], options->socket_dir, options->ceph_key,
                               options->user,     options->images,     options->adopt,
                               options->undo,     options->nbd_tls,    options->key_dir };
    g_auto(OffloadResult) result = { 0 };
    bool ok = offload_domain(&request, &result, errp);

    for (unsigned i = 0; i < result.notes->len; i++) {
        note_report("%s", (char *)result.notes->pdata[i]);
    }
    return ok && finish(options, &result, errp);
}

int offload_main(int argc, char **argv)
{
    g_auto(OffloadOptions) options = { 0 };
    Error *err = NULL;

    if (!parse_options(&options, argc, argv, &err) || !offload(&options, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
