/*
 * Writes the systemd units that serve an offloaded domain's disks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/offload/units.h"

#include "data/unit-sections.h"
#include "tools/text.h"
#include "util/quote.h"

#include <sys/stat.h>

#define UNIT_MODE 0644
#define DIRECTORY_MODE 0755

char *offload_unit_name(const OffloadResult *result)
{
    return g_strconcat("virtlane-", result->id, NULL);
}

/* Every setting expands %; a command also expands $, and reads C's escapes even inside quotes. */
static void append_escaped(GString *unit, const char *text, bool in_command)
{
    for (; *text; text++) {
        if (*text == '%' || (in_command && *text == '$')) {
            g_string_append_c(unit, *text);
        } else if (in_command && strchr("\\'", *text)) {
            g_string_append_c(unit, '\\');
        }
        g_string_append_c(unit, *text);
    }
}

static void append_option(GString *unit, const char *option, const char *argument)
{
    g_string_append_printf(unit, " \\\n    %s '", option);
    append_escaped(unit, argument, true);
    g_string_append_c(unit, '\'');
}

static void append_json_options(GString *unit, const char *option, json_t *list)
{
    json_t *opts;
    size_t i;

    json_array_foreach (list, i, opts) {
        char *text = json_dumps(opts, 0);

        append_option(unit, option, text);
        free(text);
    }
}

/*
 * The monitor is no socket of the socket unit: QEMU's user must not reach it. The "!" leaves it to
 * the server to become its user, once the images are open.
 */
static void append_command(GString *unit, const OffloadResult *result, const char *program)
{
    g_autofree char *path = quote_commas(result->monitor);
    g_autofree char *monitor = g_strconcat("socket,id=qmp,server=on,wait=off,path=", path, NULL);
    g_autofree char *name = quote_commas(text_is_plain(result->name) ? result->name : result->id);
    g_autofree char *guest = g_strconcat("guest=", name, NULL);

    g_string_append(unit, "ExecStart='!");
    append_escaped(unit, program, true);
    g_string_append_c(unit, '\'');
    g_string_append(unit,
                    " --keep-going \\\n    --run-with user=" UNIT_USER ",state=%S/virtlane/%N");
    append_option(unit, "--name", guest);
    append_json_options(unit, "--object", result->objects);
    append_json_options(unit, "--blockdev", result->blockdevs);
    append_json_options(unit, "--export", result->exports);
    append_option(unit, "--chardev", monitor);
    append_option(unit, "--monitor", "chardev=qmp");
    g_string_append_c(unit, '\n');
}

static GString *new_unit(const OffloadResult *result, const char *what)
{
    GString *unit = g_string_new(NULL);

    g_string_printf(unit,
                    "# Written by 'virtlane offload'.\n"
                    "[Unit]\n"
                    "Description=%s of the libvirt domain %s\n"
                    "Documentation=man:virtlane-offload(1)\n",
                    what, result->id);
    return unit;
}

static char *service_text(const OffloadResult *result, const char *name, const char *program)
{
    GString *unit = new_unit(result, "Disks");

    g_string_append_printf(unit,
                           "Requires=%s.socket\n"
                           "After=%s.socket\n"
                           "%s\n"
                           "[Service]\n",
                           name, name, UNIT_SECTION);
    append_command(unit, result, program);
    g_string_append(unit, SERVICE_SECTION);
    return g_string_free(unit, false);
}

static char *socket_text(const OffloadResult *result, const char *user)
{
    GString *unit = new_unit(result, "Disk sockets");

    g_string_append(unit, "\n[Socket]\n");
    for (unsigned i = 0; i < result->sockets->len; i++) {
        g_string_append(unit, "ListenStream=");
        append_escaped(unit, result->sockets->pdata[i], false);
        g_string_append_c(unit, '\n');
    }
    g_string_append_printf(unit,
                           "SocketUser=%s\n"
                           "SocketMode=0600\n"
                           "\n"
                           "[Install]\n"
                           "WantedBy=sockets.target\n",
                           user);
    return g_string_free(unit, false);
}

/* Sets *@old to the text of an earlier run that is to be replaced. */
static bool check_replaceable(const char *path, const char *text, bool again, char **old,
                              Error **errp)
{
    /* Up to the end of the description, which has the domain's id. */
    size_t heading = strstr(text, "Documentation=") - text;
    struct stat st;

    if (stat(path, &st)) {
        return true;
    }
    if (S_ISREG(st.st_mode) && g_file_get_contents(path, old, NULL, NULL) && !strcmp(*old, text)) {
        g_clear_pointer(old, g_free);
        return true;
    }
    if (!again || !*old || strncmp(*old, text, heading) != 0) {
        error_setg(errp, "'%s' exists, and says something else", path);
        error_append_hint(errp, "remove it, or give another --unit-dir");
        return false;
    }
    return true;
}

static bool write_unit(const char *path, const char *text, Error **errp)
{
    g_autoptr(GError) problem = NULL;

    return g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, UNIT_MODE,
                                    &problem) ||
           error_setg(errp, "--unit-dir: %s", problem->message);
}

static bool replace_unit(const char *path, const char *text, const char *old, Error **errp)
{
    g_autofree char *backup = g_strconcat(path, "~", NULL);

    return (!old || write_unit(backup, old, errp)) && write_unit(path, text, errp);
}

char *offload_own_path(Error **errp)
{
    g_autofree char *path = g_file_read_link("/proc/self/exe", NULL);

    if (!path || !text_is_plain(path) || strpbrk(path, "\"'\\$")) {
        error_setg(errp, "systemd cannot run this program from '%s'", path ?: "an unknown path");
        error_append_hint(errp, "install it where the path has no quote, backslash or dollar sign");
        return NULL;
    }
    return g_steal_pointer(&path);
}

bool offload_write_units(const OffloadResult *result, const char *directory, const char *user,
                         Error **errp)
{
    g_autofree char *program = offload_own_path(errp), *name = offload_unit_name(result);
    g_autofree char *service_path = g_strdup_printf("%s/%s.service", directory, name);
    g_autofree char *socket_path = g_strdup_printf("%s/%s.socket", directory, name);
    g_autofree char *service = program ? service_text(result, name, program) : NULL;
    g_autofree char *socket = socket_text(result, user);
    g_autofree char *old_service = NULL, *old_socket = NULL;

    if (!service || !check_replaceable(service_path, service, result->again, &old_service, errp) ||
        !check_replaceable(socket_path, socket, result->again, &old_socket, errp)) {
        return false;
    }
    if (g_mkdir_with_parents(directory, DIRECTORY_MODE)) {
        return error_setg_errno(errp, errno, "--unit-dir: cannot make '%s'", directory);
    }
    return replace_unit(service_path, service, old_service, errp) &&
           replace_unit(socket_path, socket, old_socket, errp);
}
