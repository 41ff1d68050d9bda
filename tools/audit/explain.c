/*
 * "virtlane explain": realizes machines without starting them, and reports on their queues.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"
#include "system/options.h"
#include "tools/audit/explain-diff.h"
#include "tools/audit/guest-files.h"
#include "tools/audit/report.h"
#include "tools/tools.h"

static const char usage[] =
    "Usage: virtlane explain [--json] OPTION...\n"
    "       virtlane explain [--json] FILE... [OPTION...]\n"
    "\n"
    "Says how many queues each disk gets, why, and at what cost. Starts nothing, and opens no\n"
    "image. A FILE is a libvirt domain, a QEMU command line, or a folder of them. The OPTIONs\n"
    "are those that run a machine, and apply to every guest.\n"
    "\n"
    "  -domain FILE...   libvirt's XML; - is standard input\n"
    "  -cmdline FILE...  a whole QEMU command line, as shell words or as in /proc/PID/cmdline\n"
    "  --json            an object, or for a folder or several guests a list of them\n"
    "  --qemu VERSION    answer as that release of QEMU would\n"
    "  --machine TYPE    show what a move to that type changes; or to 'latest' or a version\n"
    "  --diff            compare two guests or folders: exit 1 if disks differ, 2 on trouble\n";

typedef struct Request {
    bool json, diff, help;
    const char *qemu, *machine;
    GPtrArray *words; /* the ordinary options */
    Config *options;  /* gets the inputs */
} Request;

/* Take "@name VALUE" or "@name=VALUE" at argv[*@i]. */
static bool take_value(char **argv, int *i, const char *name, const char **value)
{
    const char *rest = g_str_has_prefix(argv[*i], name) ? argv[*i] + strlen(name) : NULL;

    if (rest && *rest == '=') {
        *value = rest + 1;
    } else if (rest && !*rest) {
        *value = argv[*i + 1] ? argv[++*i] : "";
    } else {
        return false;
    }
    return true;
}

/* Take a file, or -domain or -cmdline with its first. *@kind lasts, as for "-domain *.xml". */
static bool take_input(Request *request, char **argv, int *i, const char **kind)
{
    static const char *const kinds[] = { "domain", "cmdline" };
    const char *word = argv[*i], *path = word[0] != '-' || !word[1] ? word : NULL;

    for (size_t k = 0; !path && k < G_N_ELEMENTS(kinds); k++) {
        g_autofree char *name = g_strconcat("--", kinds[k], NULL);

        if ((argv[*i + 1] || strchr(word, '=')) &&
            (take_value(argv, i, name, &path) || take_value(argv, i, name + 1, &path))) {
            *kind = kinds[k];
        }
    }
    if (path) {
        config_add(request->options, SECTION_INPUT, opts_with_text(*kind, path), word);
    }
    return path;
}

static void split_arguments(Request *request, char **argv)
{
    const char *kind = "either";

    for (int i = 1; argv[i]; i++) {
        char *word = argv[i];

        if (take_input(request, argv, &i, &kind)) {
            continue;
        }
        kind = "either";
        if (tool_is_flag(word, "json")) {
            request->json = true;
        } else if (tool_is_flag(word, "diff")) {
            request->diff = true;
        } else if (tool_is_flag(word, "help") || tool_is_flag(word, "h")) {
            request->help = true;
        } else if (!take_value(argv, &i, "--qemu", &request->qemu) &&
                   !take_value(argv, &i, "-qemu", &request->qemu) &&
                   !take_value(argv, &i, "--machine", &request->machine)) {
            g_ptr_array_add(request->words, word);
            if (options_takes_argument(word) && argv[i + 1]) {
                g_ptr_array_add(request->words, argv[++i]);
            }
        }
    }
    g_ptr_array_add(request->words, NULL);
}

static OptionsResult prepare(const Request *request, Config *options, Audit *audit, Error **errp)
{
    OptionsResult result = options_parse(options, (char **)request->words->pdata, errp);
    bool has_inputs = options->entries[SECTION_INPUT]->len;

    if (result != OPTIONS_OK) {
        return result;
    }
    if (!audit_configure(audit, request->qemu, has_inputs ? request->machine : NULL, errp)) {
        return OPTIONS_ERROR;
    }
    if (request->machine && !has_inputs) {
        /* There is no guest to move, so it is QEMU's -machine, with two dashes. */
        return options_parse(
            options, (char *[]){ (char *)"--machine", (char *)request->machine, NULL }, errp);
    }
    return OPTIONS_OK;
}

static int explain_one(const Audit *audit, const ConfigEntry *input, bool json)
{
    Error *err = NULL;
    g_autoptr(json_t) report = audit_guest(audit, input, NULL, &err);

    if (!report) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    (json ? report_print_json : report_print)(report);
    return report_is_certain(report) ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Into @fleet, or with NULL into @list. Takes @report. Returns whether it is a full answer. */
static bool add_to_fleet(Fleet *fleet, JsonList *list, json_t *report)
{
    bool ok = report_is_certain(report) && !opts_text(report, "error");

    if (fleet) {
        fleet_add(fleet, report);
    } else {
        json_list_add(list, report);
    }
    json_decref(report);
    return ok;
}

static int explain_fleet(const Audit *audit, const GPtrArray *given, bool json)
{
    g_autoptr(Config) files = config_new();
    const GPtrArray *inputs = files->entries[SECTION_INPUT];
    Fleet *fleet = json ? NULL : fleet_new();
    JsonList list = { 0 };
    bool ok = true;

    for (unsigned i = 0; i < given->len; i++) {
        Error *err = NULL;

        if (!guest_files_add(files, given->pdata[i], &err)) {
            ok &= add_to_fleet(fleet, &list, report_failure(input_path(given->pdata[i]), err));
        }
    }
    for (unsigned i = 0; i < inputs->len; i++) {
        Error *err = NULL;
        json_t *report = audit_guest(audit, inputs->pdata[i], NULL, &err);

        ok &=
            add_to_fleet(fleet, &list, report ?: report_failure(input_path(inputs->pdata[i]), err));
    }
    if (fleet) {
        fleet_print(fleet);
    } else {
        json_list_end(&list);
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int explain_main(int argc, char **argv)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new();
    g_autoptr(Config) options = config_new();
    const GPtrArray *inputs = options->entries[SECTION_INPUT];
    Request request = { .words = words, .options = options };
    Audit audit = { options };
    Error *err = NULL;

    split_arguments(&request, argv);
    if (request.help || argc < 2) {
        fputs(usage, request.help ? stdout : stderr);
        return request.help ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    switch (prepare(&request, options, &audit, &err)) {
    case OPTIONS_ERROR:
        error_report_err(err);
        return request.diff ? DIFF_TROUBLE : EXIT_FAILURE;
    case OPTIONS_ANSWERED:
        return EXIT_SUCCESS;
    default:
        break;
    }
    if (request.diff) {
        return (int)explain_diff(&audit, inputs, request.json);
    }
    return inputs->len > 1 || (inputs->len && guest_files_is_folder(inputs->pdata[0]))
               ? explain_fleet(&audit, inputs, request.json)
               : explain_one(&audit, inputs->len ? inputs->pdata[0] : NULL, request.json);
}
