/*
 * "virtlane serve": export images with good defaults, and say how to use them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/encryption.h"
#include "export/export.h"
#include "system/options.h"
#include "system/vm.h"
#include "tools/image-options.h"
#include "tools/serve/advice.h"
#include "tools/serve/nbd.h"
#include "tools/tool-options.h"
#include "tools/tools.h"
#include "util/service.h"

#include <sys/un.h>

typedef struct ServeOptions {
    char **images, **allow_backing;
    char *socket, *format, *owner, *group, *mode, *qmp, *sandbox, *user, *state;
    char *name, *log_file, *msg, *key_file;
    gboolean read_only, direct, standby, ublk, keep_going;
    ServeNbd nbd;
} ServeOptions;

static void serve_options_clear(ServeOptions *options)
{
    char *texts[] = { options->socket,  options->format, options->owner,    options->group,
                      options->mode,    options->qmp,    options->sandbox,  options->user,
                      options->state,   options->name,   options->log_file, options->msg,
                      options->key_file };

    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_free(texts[i]);
    }
    g_strfreev(options->images);
    g_strfreev(options->allow_backing);
    serve_nbd_clear(&options->nbd);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ServeOptions, serve_options_clear)

static bool parse_options(ServeOptions *o, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        { "socket", 0, 0, G_OPTION_ARG_FILENAME, &o->socket,
          "The socket (then PATH.1 and so on), or a directory for them [./IMAGE.sock]", "PATH" },
        { "ublk", 0, 0, G_OPTION_ARG_NONE, &o->ublk,
          "Make block devices of this host, not sockets" },
        { "nbd", 0, 0, G_OPTION_ARG_FILENAME, &o->nbd.address,
          "Serve NBD at unix:PATH, or with TLS at HOST:PORT", "ADDRESS" },
        { "tls-certificates", 0, 0, G_OPTION_ARG_FILENAME, &o->nbd.certificates,
          "With --nbd: demand TLS, and a certificate from the CA there", "DIR" },
        { "tls-psk", 0, 0, G_OPTION_ARG_FILENAME, &o->nbd.psk,
          "With --nbd: demand TLS, and one of the keys in DIR/keys.psk", "DIR" },
        { "format", 0, 0, G_OPTION_ARG_FILENAME, &o->format,
          "The images' format [qcow2 if the name ends so, else raw; luks with --key-file]",
          "FORMAT" },
        { "key-file", 0, 0, G_OPTION_ARG_FILENAME, &o->key_file,
          "The images are encrypted, and all of this file is their passphrase", "FILE" },
        { "allow-backing", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->allow_backing,
          "A file, or a directory of files, that qcow2 headers may name", "PATH" },
        { "read-only", 0, 0, G_OPTION_ARG_NONE, &o->read_only, "Refuse writes" },
        { "direct", 0, 0, G_OPTION_ARG_NONE, &o->direct, "Bypass the host's page cache" },
        { "standby", 0, 0, G_OPTION_ARG_NONE, &o->standby,
          "Hold the images only while a guest uses them, for live migration" },
        { "owner", 0, 0, G_OPTION_ARG_FILENAME, &o->owner, "The sockets' user", "USER" },
        { "group", 0, 0, G_OPTION_ARG_FILENAME, &o->group, "The sockets' group", "GROUP" },
        { "mode", 0, 0, G_OPTION_ARG_FILENAME, &o->mode, "Their mode [0600; 0660 with a group]",
          "MODE" },
        { "qmp", 0, 0, G_OPTION_ARG_FILENAME, &o->qmp, "Listen for QMP on a Unix socket", "PATH" },
        { "sandbox", 0, 0, G_OPTION_ARG_FILENAME, &o->sandbox,
          "off, or dirs=DIR[:DIR]... to limit what QMP reaches [on]", "OPTIONS" },
        { "user", 0, 0, G_OPTION_ARG_FILENAME, &o->user, "Give root up once everything is open",
          "USER" },
        { "state", 0, 0, G_OPTION_ARG_FILENAME, &o->state,
          "With --user: keep records there, and open no file but the images", "DIR" },
        { "keep-going", 0, 0, G_OPTION_ARG_NONE, &o->keep_going,
          "Serve the images that open, and try the others again" },
        { "name", 0, 0, G_OPTION_ARG_FILENAME, &o->name,
          "The guest's name, for messages and for 'top --prometheus'", "NAME" },
        { "log-file", 'D', 0, G_OPTION_ARG_FILENAME, &o->log_file, "Append messages there",
          "FILE" },
        { "msg", 0, 0, G_OPTION_ARG_FILENAME, &o->msg,
          "timestamp=on, guest-name=on or both: what messages start with", "OPTIONS" },
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->images, NULL, "IMAGE..." },
        { 0 },
    };
    const ToolUsage usage = {
        "serve", NULL,
        "Serve images to QEMU or libvirt over vhost-user-blk, to this host, or over NBD.", entries
    };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (o->nbd.address && (o->socket || o->ublk || o->standby)) {
        return error_setg(errp, "serve: --nbd takes none of --socket, --ublk and --standby");
    }
    if (o->images) {
        return !o->ublk || !(o->socket || o->owner || o->group || o->mode || o->standby) ||
               error_setg(
                   errp,
                   "serve: --ublk takes none of --socket, --owner, --group, --mode and --standby");
    }
    error_setg(errp, "serve: no image is given");
    error_append_hint(errp, "usage: virtlane serve [--socket PATH] IMAGE...; --help has more");
    return false;
}

/* Of the node and of the export. */
static char *disk_name(unsigned index)
{
    return g_strdup_printf("disk%u", index);
}

/* That of an image whose name an earlier one has too is numbered. */
static char *socket_name(const ServeOptions *options, unsigned index)
{
    g_autofree char *base = g_path_get_basename(options->images[index]);

    for (unsigned i = 0; i < index; i++) {
        g_autofree char *other = g_path_get_basename(options->images[i]);

        if (g_str_equal(base, other)) {
            return g_strdup_printf("%s.sock.%u", base, index);
        }
    }
    return g_strconcat(base, ".sock", NULL);
}

static char *socket_path(const ServeOptions *options, unsigned index)
{
    const char *given = options->socket ?: ".";
    g_autofree char *name = socket_name(options, index);
    g_autofree char *path = g_file_test(given, G_FILE_TEST_IS_DIR)
                                ? g_build_filename(given, name, NULL)
                            : index ? g_strdup_printf("%s.%u", given, index)
                                    : g_strdup(given);
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);

    /* QEMU takes no longer one, but may be started in this directory. */
    return strlen(absolute) < sizeof(((struct sockaddr_un *)NULL)->sun_path)
               ? g_steal_pointer(&absolute)
               : g_steal_pointer(&path);
}

static json_t *node_options(const ServeOptions *options, const char *image, const char *format,
                            const char *name)
{
    json_t *opts = json_pack("{s:s, s:{s:s}, s:b, s:b, s:{s:b}}", "node-name", name, "file",
                             "driver", "file", "read-only", options->read_only, "active",
                             !options->standby, "cache", "direct", options->direct);

    opts_set_text(opts, "driver", format);
    opts_set_text(opts, "discard", tool_usual_discard(format));
    block_opts_set_secret(opts, options->key_file ? TOOL_SECRET_ID : NULL);
    if (options->allow_backing && g_str_equal(format, "qcow2")) {
        json_t *paths = json_array();

        for (char **path = options->allow_backing; *path; path++) {
            json_array_append_new(paths, json_string_nocheck(*path));
        }
        json_object_set_new(opts, "allow-backing", paths);
    }
    opts_set_text(json_object_get(opts, "file"), "filename", image);
    return opts;
}

static json_t *access_options(const ServeOptions *options)
{
    json_t *opts = json_object();

    opts_set_text(opts, "owner", options->owner);
    opts_set_text(opts, "group", options->group);
    opts_set_text(opts, "mode", options->mode);
    return opts;
}

static json_t *export_options(const ServeOptions *options, const char *image, const char *name,
                              json_t *addr)
{
    json_t *opts =
        json_pack("{s:s, s:s, s:s, s:b, s:o*}", "type", options->ublk ? "ublk" : "vhost-user-blk",
                  "id", name, "node-name", name, "writable", !options->read_only, "addr", addr);

    json_object_update_new(opts, options->nbd.address ? serve_nbd_export(image)
                                                      : access_options(options));
    return opts;
}

static void add_monitor(Config *config, const char *path)
{
    json_t *chardev = json_pack("{s:s, s:s, s:b, s:b}", "backend", "socket", "id", "qmp", "server",
                                true, "wait", false);

    opts_set_text(chardev, "path", path);
    config_add(config, SECTION_CHARDEV, chardev, "--qmp");
    config_add(config, SECTION_MONITOR, opts_with_text("chardev", "qmp"), "--qmp");
}

/* One of the main command line, unless @arg is NULL. */
static bool add_option(Config *config, const char *option, char *arg, Error **errp)
{
    return !arg ||
           options_parse(config, (char *[]){ (char *)option, arg, NULL }, errp) == OPTIONS_OK;
}

/* Under socket activation the images take systemd's sockets, in order, and @sockets stays empty. */
static bool build_config(Config *config, const ServeOptions *options, GPtrArray *sockets,
                         Error **errp)
{
    unsigned count = g_strv_length(options->images);
    bool has_sockets = !options->ublk && !options->nbd.address;
    unsigned activated = options->socket || !has_sockets ? 0 : service_socket_count();
    g_autoptr(json_t) access = access_options(options);

    if (activated && activated != count) {
        return error_setg(errp, "systemd passed %u sockets for %u images", activated, count);
    }
    for (unsigned i = 0; i < count; i++) {
        const char *image = options->images[i];
        g_autofree char *name = disk_name(i);
        const char *format =
            tool_image_format(image, options->format, options->key_file, !options->read_only, errp);
        json_t *addr = NULL;

        if (!format) {
            return false;
        }
        if (activated) {
            addr = json_pack("{s:s, s:o}", "type", "fd", "str",
                             json_sprintf("%u", LISTEN_FDS_START + i));
        } else if (has_sockets) {
            g_ptr_array_add(sockets, socket_path(options, i));
            addr = opts_with_text("type", "unix");
            opts_set_text(addr, "path", sockets->pdata[i]);
        }
        config_add(config, SECTION_BLOCKDEV, node_options(options, image, format, name), image);
        config_add(config, SECTION_EXPORT, export_options(options, image, name, addr), image);
    }
    if (options->key_file) {
        json_t *secret = json_pack("{s:s, s:s}", "qom-type", "secret", "id", TOOL_SECRET_ID);

        opts_set_text(secret, "file", options->key_file);
        config_add(config, SECTION_OBJECT, secret, "--key-file");
    }
    if (options->qmp) {
        add_monitor(config, options->qmp);
    }
    if (options->user) {
        config_add(config, SECTION_RUN_WITH, opts_with_text("user", options->user), "--user");
    }
    if (options->state) {
        config_add(config, SECTION_RUN_WITH, opts_with_text("state", options->state), "--state");
    }
    if (options->keep_going) {
        config_add(config, SECTION_PROCESS, opts_with_text("keep-going", "on"), "--keep-going");
    }
    if (options->name) {
        config_add(config, SECTION_PROCESS, opts_with_text("name", options->name), "--name");
    }
    return serve_nbd_configure(&options->nbd, access, config, errp) &&
           add_option(config, "--sandbox", options->sandbox, errp) &&
           add_option(config, "-D", options->log_file, errp) &&
           add_option(config, "--msg", options->msg, errp);
}

typedef struct Served {
    const ServeOptions *options;
    const GPtrArray *sockets;
} Served;

/* For scripts: a line for each image, with its device, or empty if it is not served yet. */
static void print_devices(char *const *images)
{
    g_autoptr(json_t) exports = export_query(), devices = json_object();
    json_t *export;
    size_t i;

    json_array_foreach (exports, i, export) {
        opts_set_text(devices, opts_text(export, "id"), opts_text(export, "device"));
    }
    for (unsigned index = 0; images[index]; index++) {
        g_autofree char *name = disk_name(index);

        puts(opts_text(devices, name) ?: "");
    }
    fflush(stdout);
}

static void announce(void *opaque)
{
    const Served *served = opaque;
    const ServeOptions *options = served->options;

    if (options->ublk) {
        print_devices(options->images);
    } else if (options->nbd.address) {
        serve_nbd_print_uris(&options->nbd, options->images);
    } else if (served->sockets->len) {
        serve_print_advice(options->images, served->sockets,
                           !options->owner && !options->group && !options->mode);
    }
}

int serve_main(int argc, char **argv)
{
    g_auto(ServeOptions) options = { 0 };
    g_autoptr(GPtrArray) sockets = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(Config) config = config_new();
    Error *err = NULL;

    if (!parse_options(&options, argc, argv, &err) ||
        !build_config(config, &options, sockets, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    return vm_run(config, announce, &(Served){ &options, sockets });
}
