/*
 * "virtlane retune": the options, and the table of what changes.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/retune.h"

#include "system/input.h"
#include "system/qemu-releases.h"
#include "tools/guest-files.h"
#include "tools/report.h"
#include "tools/retune-output.h"
#include "tools/text-table.h"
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

static bool prepare_audit(const RetuneOptions *options, Audit *audit, Error **errp)
{
    if (options->qemu && !(audit->qemu = qemu_version_parse(options->qemu, errp))) {
        error_prepend(errp, "--qemu: ");
        return false;
    }
    if (options->machine && !qemu_check_move(options->machine, errp)) {
        error_prepend(errp, "--machine: ");
        return false;
    }
    audit->move_to = options->machine;
    return true;
}

/* False if a folder could not be read. The others go on. */
static bool find_files(const RetuneOptions *options, Config *files)
{
    bool ok = true;

    for (char **file = options->files; *file; file++) {
        g_autoptr(json_t) opts = opts_with_text("domain", *file);
        Error *err = NULL;

        if (!guest_files_add(files, &(ConfigEntry){ opts, *file }, &err)) {
            error_report_err(err);
            ok = false;
        }
    }
    return ok;
}

/* ---- The table ---- */

typedef struct Summaries {
    bool json;
    JsonList list;
    TextTable *table;
    GString *findings;
    unsigned changed;
} Summaries;

static char *value_text(json_t *value)
{
    if (json_is_integer(value)) {
        return g_strdup_printf("%d", (int)json_integer_value(value));
    }
    return g_strdup(json_string_value(value) ?: "unknown");
}

/* "4", or "1 -> 4". */
static void add_change(TextTable *table, json_t *change)
{
    g_autofree char *from = value_text(json_object_get(change, "from"));
    g_autofree char *to = value_text(json_object_get(change, "to"));
    g_autofree char *both = g_strconcat(from, " -> ", to, NULL);

    text_table_add(table, !change ? NULL : strcmp(from, to) ? both : to);
}

/* @device is NULL for a guest that has none. */
static void add_row(TextTable *table, json_t *summary, json_t *device)
{
    const char *why_none = opts_text(summary, "error")  ? "it has failed"
                           : report_is_certain(summary) ? "it has no virtio disk or SCSI controller"
                                                        : "its disks are unknown";

    text_table_add(table, opts_text(summary, "source"));
    add_change(table, json_object_get(summary, "machine"));
    text_table_add(table, opts_text(device, "id"));
    text_table_add(table, opts_text(device, "target"));
    add_change(table, json_object_get(device, "num-queues"));
    add_change(table, json_object_get(device, "vectors"));
    text_table_add(table, device ? opts_text(device, "note") ?: "" : why_none);
}

static void add_findings(GString *out, json_t *summary)
{
    const char *source = opts_text(summary, "source");
    const char *note = opts_text(json_object_get(summary, "machine"), "note");
    g_autofree char *prefix = g_strconcat(source, ": ", NULL);

    if (note) {
        text_line(out, "%s: note: the machine type: %s", source, note);
    }
    report_add_findings(out, summary, prefix);
}

static void add_summary(Summaries *summaries, json_t *summary)
{
    json_t *devices = json_object_get(summary, "devices");

    summaries->changed += opts_is_on(summary, "changed");
    if (summaries->json) {
        json_list_add(&summaries->list, summary);
        return;
    }
    for (size_t i = 0; i < MAX(json_array_size(devices), 1); i++) {
        add_row(summaries->table, summary, json_array_get(devices, i));
    }
    add_findings(summaries->findings, summary);
}

static void print_summaries(Summaries *summaries, unsigned total, FILE *out)
{
    if (summaries->json) {
        json_list_end(&summaries->list);
        return;
    }
    text_table_print(summaries->table, out);
    fprintf(out, "%sGuests that change: %u of %u.%s\n", summaries->findings->str,
            summaries->changed, total,
            summaries->changed ? " Each takes 'virsh define' and a cold start, not a reboot." : "");
}

/* ---- The fleet ---- */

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
                         const GPtrArray *inputs)
{
    static const char *const heads[] = { "SOURCE", "MACHINE", "DEVICE", "TARGET",
                                         "QUEUES", "VECTORS", "NOTE",   NULL };
    g_autoptr(TextTable) table = text_table_new(heads);
    g_autoptr(GString) findings = g_string_new(NULL);
    Summaries summaries = { .json = options->json, .table = table, .findings = findings };
    bool prints_domain = output && !options->out, failed = false, certain = true;

    for (unsigned i = 0; i < inputs->len; i++) {
        g_autoptr(json_t) summary = retune_file(audit, output, input_path(inputs->pdata[i]));

        failed |= opts_text(summary, "error") != NULL;
        certain &= report_is_certain(summary);
        add_summary(&summaries, summary);
    }
    if (!prints_domain || !failed) {
        print_summaries(&summaries, inputs->len, prints_domain ? stderr : stdout);
    }
    return !failed && certain;
}

static bool retune(const RetuneOptions *options, Error **errp)
{
    g_autoptr(Config) no_options = config_new(), files = config_new();
    const GPtrArray *inputs = files->entries[SECTION_INPUT];
    Audit audit = { no_options, .assume_qemu = true };
    g_autoptr(RetuneOutput) output = NULL;
    bool found_all;

    if (!prepare_audit(options, &audit, errp)) {
        return false;
    }
    found_all = find_files(options, files);
    if (inputs->len > 1 && !options->out && !options->dry_run) {
        error_set(errp, 0, "retune: only one domain can be printed, not %u", inputs->len);
        error_append_hint(errp, "--out DIR writes a file for each");
        return false;
    }
    if (!inputs->len ||
        (!options->dry_run && !(output = retune_output_new(options->out, inputs, errp)))) {
        return false;
    }
    return retune_files(options, &audit, output, inputs) && found_all;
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
