/*
 * "virtlane retune": its options, and the run over a fleet.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/retune/retune.h"

#include "system/input.h"
#include "tools/audit/guest-files.h"
#include "tools/audit/report.h"
#include "tools/retune/output.h"
#include "tools/tool-options.h"
#include "tools/tools.h"

typedef struct RetuneOptions {
    char **files;
    char *out, *machine, *qemu;
    gboolean dry_run, json;
} RetuneOptions;

static void retune_options_clear(RetuneOptions *options)
{
    g_strfreev(options->files);
    g_free(options->out);
    g_free(options->machine);
    g_free(options->qemu);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RetuneOptions, retune_options_clear)

static bool parse_options(RetuneOptions *o, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        { "out", 0, 0, G_OPTION_ARG_FILENAME, &o->out,
          "Write each domain there, under the name of its file", "DIR" },
        { "machine", 0, 0, G_OPTION_ARG_FILENAME, &o->machine,
          "Also move each guest to that version of its family", "latest|VERSION" },
        { "qemu", 0, 0, G_OPTION_ARG_FILENAME, &o->qemu,
          "The release that runs the guests, for 'latest' [the newest]", "VERSION" },
        { "dry-run", 0, 0, G_OPTION_ARG_NONE, &o->dry_run, "Only say what would change" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &o->json,
          "A list in place of the table; with --out or --dry-run" },
        { G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->files, NULL, "DOMAIN.xml..." },
        { 0 },
    };
    const ToolUsage usage = {
        "retune", NULL,
        "Print the domain with a queue and an interrupt for each vCPU on every virtio disk and\n"
        "SCSI controller, and say what changes. No input is ever changed; - is standard input,\n"
        "and a folder stands for its *.xml.",
        entries
    };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (!o->files) {
        error_set(errp, 0, "retune: give a domain");
        error_append_hint(errp, "usage: virtlane retune OLD.xml >NEW.xml; --help has more");
        return false;
    }
    return !o->json || o->out || o->dry_run ||
           error_setg(errp, "retune: --json needs --out or --dry-run, or the domain is printed");
}

/* Returns a list of the folders that have failed. The others go on. */
static json_t *find_files(const RetuneOptions *options, Config *files)
{
    json_t *failures = json_array();

    for (char **file = options->files; *file; file++) {
        g_autoptr(json_t) opts = opts_with_text("domain", *file);
        Error *err = NULL;

        if (!guest_files_add(files, &(ConfigEntry){ opts, *file }, &err)) {
            json_array_append_new(failures, report_failure(*file, err));
        }
    }
    return failures;
}

/* @output is NULL for a dry run. */
static json_t *retune_file(const Audit *audit, RetuneOutput *output, const char *path)
{
    Error *err = NULL;
    g_autoptr(json_t) summary = NULL;
    g_autoptr(GByteArray) bytes = input_read(path, &err);
    g_autoptr(GByteArray) domain = bytes ? retune_domain(audit, path, bytes, &summary, &err) : NULL;

    return domain && (!output || retune_output_write(output, path, domain, &err))
               ? g_steal_pointer(&summary)
               : report_failure(path, err);
}

static bool retune_files(const RetuneOptions *options, const Audit *audit, RetuneOutput *output,
                         const GPtrArray *inputs, json_t *bad_folders)
{
    g_autoptr(RetuneTable) table = retune_table_new(options->json);
    bool prints_domain = output && !options->out, failed = json_array_size(bad_folders),
         certain = true;

    for (size_t i = 0; i < json_array_size(bad_folders); i++) {
        retune_table_add(table, json_array_get(bad_folders, i));
    }
    for (unsigned i = 0; i < inputs->len; i++) {
        g_autoptr(json_t) summary = retune_file(audit, output, input_path(inputs->pdata[i]));

        failed |= opts_text(summary, "error") != NULL;
        certain &= report_is_certain(summary);
        retune_table_add(table, summary);
    }
    if (!prints_domain || !failed) {
        retune_table_print(table, prints_domain ? stderr : stdout);
    }
    return !failed && certain;
}

static bool retune(const RetuneOptions *options, Error **errp)
{
    g_autoptr(Config) no_options = config_new(), files = config_new();
    const GPtrArray *inputs = files->entries[SECTION_INPUT];
    Audit audit = { no_options, .assume_qemu = true };
    g_autoptr(RetuneOutput) output = NULL;
    g_autoptr(json_t) bad_folders = NULL;

    if (!audit_configure(&audit, options->qemu, options->machine, errp)) {
        return false;
    }
    bad_folders = find_files(options, files);
    if (inputs->len > 1 && !options->out && !options->dry_run) {
        error_set(errp, 0, "retune: only one domain can be printed, not %u", inputs->len);
        error_append_hint(errp, "--out DIR writes a file for each");
        return false;
    }
    if (!options->dry_run && !(output = retune_output_new(options->out, inputs, errp))) {
        return false;
    }
    return retune_files(options, &audit, output, inputs, bad_folders);
}

int retune_main(int argc, char **argv)
{
    g_auto(RetuneOptions) options = { 0 };
    Error *err = NULL;

    if (parse_options(&options, argc, argv, &err) && retune(&options, &err)) {
        return EXIT_SUCCESS;
    }
    if (err) {
        error_report_err(err);
    }
    return EXIT_FAILURE;
}
