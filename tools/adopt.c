/*
 * "virtlane adopt": make virtlane the emulator of a libvirt domain.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/adopt.h"

#include "tools/text.h"
#include "tools/tool-options.h"
#include "tools/tools.h"

typedef struct AdoptOptions {
    char **files;
    char *emulator;
} AdoptOptions;

static void adopt_options_clear(AdoptOptions *options)
{
    g_strfreev(options->files);
    g_free(options->emulator);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AdoptOptions, adopt_options_clear)

static bool choose_emulator(char **path, Error **errp)
{
    *path = *path ?: g_file_read_link("/proc/self/exe", NULL);
    if (!*path || !g_path_is_absolute(*path) || !text_is_plain(*path)) {
        error_setg(errp, "the emulator needs an absolute path in UTF-8, with no control character");
        error_append_hint(errp, "give one, as in --emulator /usr/bin/virtlane");
        return false;
    }
    return true;
}

static bool parse_options(AdoptOptions *o, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        { "emulator", 0, 0, G_OPTION_ARG_FILENAME, &o->emulator,
          "Where libvirt's host has virtlane [this program]", "PATH" },
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->files, NULL, "DOMAIN.xml" },
        { 0 },
    };
    const ToolUsage usage = {
        "adopt", NULL,
        "Print the domain with virtlane as its emulator, or list what keeps it on QEMU.\n"
        "The input is never changed; - is standard input.",
        entries
    };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (o->files && !o->files[1]) {
        return choose_emulator(&o->emulator, errp);
    }
    error_setg(errp, "adopt: give one domain");
    error_append_hint(errp, "usage: virtlane adopt DOMAIN.xml >NEW.xml; --help has more");
    return false;
}

static void print_steps(const char *domain)
{
    g_autofree char *name = text_shell_word(domain);

    fprintf(stderr,
            "With the output saved as NEW.xml, run:\n"
            "\n"
            "  virsh define NEW.xml\n"
            "  virsh shutdown %s\n"
            "  virsh start %s    # once it is off\n"
            "\n"
            "It takes that cold start: a guest cannot reboot or migrate from QEMU to virtlane.\n"
            "\n"
            "  A managed save      resumes on QEMU. Start the guest, and then shut it down.\n"
            "  Internal snapshots  stay in the images. Reverting to one goes back to QEMU.\n"
            "  Checkpoints         carry on, if QEMU has ended cleanly.\n",
            name, name);
}

static bool list_obstacles(const GPtrArray *obstacles, Error **errp)
{
    for (unsigned i = 0; i < obstacles->len; i++) {
        error_report("%s", (char *)obstacles->pdata[i]);
    }
    if (obstacles->len) {
        error_set(errp, 0, "what is listed above keeps the domain on QEMU");
        error_append_hint(errp, "change or remove what the guest can do without; or keep QEMU, and "
                                "let 'virtlane offload' move its disks");
    }
    return !obstacles->len;
}

static bool adopt(const AdoptOptions *options, Error **errp)
{
    g_auto(AdoptResult) result = { 0 };

    if (!adopt_domain(options->files[0], options->emulator, &result, errp) ||
        !list_obstacles(result.obstacles, errp)) {
        return false;
    }
    for (unsigned i = 0; i < result.notes->len; i++) {
        note_report("%s", (char *)result.notes->pdata[i]);
    }
    if (result.name) {
        print_steps(result.name);
    } else {
        note_report("virtlane is the domain's emulator already, so it is left as it is");
    }
    fwrite(result.domain->str, 1, result.domain->len, stdout);
    return true;
}

int adopt_main(int argc, char **argv)
{
    g_auto(AdoptOptions) options = { 0 };
    Error *err = NULL;

    if (!parse_options(&options, argc, argv, &err) || !adopt(&options, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
