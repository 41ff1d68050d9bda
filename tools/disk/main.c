/*
 * "virtlane disk": the daily changes to a disk that is in use.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record.h"
#include "tools/disk/commands.h"
#include "tools/tool-options.h"
#include "tools/tools.h"

enum {
    TAKES_FORMAT = 1 << 0, /* and --speed */
    TAKES_FORCE = 1 << 1,
    TAKES_PLAIN = 1 << 2,
};

typedef struct Verb {
    const char *name, *operands, *help;
    unsigned least, most, takes;
    DiskCommand *on_server;
    bool (*on_image)(const char *path, Error **errp);
} Verb;

static bool forget(const char *path, Error **errp)
{
    bool found;

    if (!record_forget(path, &found, errp)) {
        return false;
    }
    if (!found) {
        note_report("'%s' had no successor", path);
    }
    return true;
}

static const Verb verbs[] = {
    { "resize", "[+]SIZE", "change its size, and tell the guest", 1, 1, TAKES_FORCE,
      disk_resize_command },
    { "throttle", "[LIMIT=N]...", "change or show its limits, such as iops-total; off lifts all", 0,
      UINT_MAX, 0, disk_throttle_command },
    { "move", "FILE", "copy it to a new image, and go on there", 1, 1, TAKES_FORMAT,
      disk_move_command },
    { "snapshot", "FILE", "freeze its image, and go on in a new qcow2 overlay", 1, 1, 0,
      disk_snapshot_command },
    { "commit", "", "merge its top image into the one below, and go on there", 0, 0,
      TAKES_FORCE | TAKES_PLAIN, disk_commit_command },
    { "forget", "IMAGE", "let the name stand for that file again, without what came later", 1, 1,
      .on_image = forget },
    { "trust", "IMAGE", "vouch that it and its successor are as their server left them", 1, 1,
      .on_image = record_trust },
};

static void options_clear(DiskOptions *options)
{
    session_close(&options->session);
    g_free(options->disk_id);
    g_free(options->format);
    g_free(options->speed);
    g_strfreev(options->operands);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DiskOptions, options_clear)

static char *summary(void)
{
    GString *text = g_string_new("Change a disk while its guest runs. On an export, the change "
                                 "outlives a restart.\n\nCommands:");

    for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++) {
        g_autofree char *usage = g_strjoin(" ", verbs[i].name, verbs[i].operands, NULL);

        g_string_append_printf(text, "\n  %-23s%s", usage, verbs[i].help);
    }
    return g_string_free(text, false);
}

static const Verb *find_verb(const char *name, Error **errp)
{
    const char *names[G_N_ELEMENTS(verbs) + 1] = { NULL };

    for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++) {
        if (!g_strcmp0(name, verbs[i].name)) {
            return &verbs[i];
        }
        names[i] = verbs[i].name;
    }
    error_set(errp, 0, name ? "disk: there is no command '%s'" : "disk: no command is given", name);
    if (!name || !error_suggest(errp, name, names)) {
        error_append_hint(errp, "--help lists them");
    }
    return NULL;
}

static bool check_usage(const Verb *verb, const DiskOptions *o, Error **errp)
{
    unsigned count = o->operands ? g_strv_length(o->operands) : 0;
    const char *unwanted = (o->format || o->speed) && !(verb->takes & TAKES_FORMAT)
                               ? "--format or --speed"
                           : o->force && !(verb->takes & TAKES_FORCE)         ? "--force"
                           : o->plain && !(verb->takes & TAKES_PLAIN)         ? "--plain"
                           : verb->on_image && (o->session.qmp || o->disk_id) ? "--qmp or --disk"
                                                                              : NULL;

    if (unwanted) {
        return error_setg(errp, "disk %s takes no %s", verb->name, unwanted);
    }
    if (count < verb->least || count > verb->most || (verb->on_server && !o->session.qmp)) {
        error_setg(errp, "usage: virtlane disk %s%s %s", verb->name,
                   verb->on_server ? " --qmp PATH [--disk ID]" : "", verb->operands);
        return false;
    }
    return true;
}

static const Verb *parse_options(DiskOptions *o, int argc, char **argv, Error **errp)
{
    g_auto(GStrv) words = NULL;
    g_autofree char *text = summary();
    const GOptionEntry entries[] = {
        SESSION_OPTION_QMP(&o->session),
        { "disk", 0, 0, G_OPTION_ARG_FILENAME, &o->disk_id,
          "The id of a drive, a device or an export [the only disk]", "ID" },
        { "format", 0, 0, G_OPTION_ARG_FILENAME, &o->format,
          "For move: raw, luks or qcow2 [by the name's ending, or else the disk's]", "FORMAT" },
        { "speed", 0, 0, G_OPTION_ARG_FILENAME, &o->speed, "For move: bytes per second [no limit]",
          "BYTES" },
        { "force", 0, 0, G_OPTION_ARG_NONE, &o->force,
          "Shrink a disk, or commit into an image that may be shared" },
        { "plain", 0, 0, G_OPTION_ARG_NONE, &o->plain,
          "Commit an encrypted image into one that is not" },
        SESSION_OPTION_PROGRESS(&o->session),
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &words, NULL,
          "COMMAND [OPERAND]..." },
        { 0 },
    };
    const Verb *verb =
        tool_parse_options(&(ToolUsage){ "disk", NULL, text, entries }, &argc, &argv, errp)
            ? find_verb(words ? *words : NULL, errp)
            : NULL;

    o->operands = verb && words && words[1] ? g_strdupv(words + 1) : NULL;
    return verb && check_usage(verb, o, errp) ? verb : NULL;
}

static bool run(const Verb *verb, DiskOptions *options, Error **errp)
{
    g_autoptr(Disk) disk = NULL;

    if (verb->on_image) {
        WITH_BQL();

        g_assert(options->operands);
        return verb->on_image(*options->operands, errp);
    }
    interrupt_catch();
    return session_open(&options->session, errp) &&
           (disk = disk_find(&options->session, options->disk_id, errp)) &&
           disk_hold(&options->session, disk, errp) && verb->on_server(options, disk, errp);
}

int disk_main(int argc, char **argv)
{
    g_auto(DiskOptions) options = { 0 };
    Error *err = NULL;
    const Verb *verb = parse_options(&options, argc, argv, &err);

    if (!verb || !run(verb, &options, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
