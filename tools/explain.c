/*
 * "virtlane explain": realizes machines without starting them, and reports on their queues.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine-type.h"
#include "system/input.h"
#include "system/options.h"
#include "system/qemu-releases.h"
#include "tools/audit.h"
#include "tools/report.h"
#include "tools/tools.h"

/* The exit statuses of --diff, which are those of diff(1). */
enum {
    DIFF_SAME,
    DIFF_DIFFERENT,
    DIFF_TROUBLE
};

static const char usage[] =
    "Usage: virtlane explain [--json] OPTION...\n"
    "       virtlane explain [--json] -domain FILE... -cmdline FILE... [OPTION...]\n"
    "\n"
    "Says how many queues each disk gets, why, and at what cost. Starts nothing, and opens no\n"
    "image. The OPTIONs are those that run a machine, and apply to every guest.\n"
    "\n"
    "  -domain FILE...   libvirt's XML; - is standard input\n"
    "  -cmdline FILE...  a whole QEMU command line, as shell words or as in /proc/PID/cmdline\n"
    "  --json            an object, or for several guests a list of them\n"
    "  --qemu VERSION    answer as that release of QEMU would\n"
    "  --machine TYPE    show what moving each guest of a file to that type changes\n"
    "  --diff            compare two guests: exit 1 if their disks differ, 2 on trouble\n";

typedef struct Request {
    bool json, diff, help;
    const char *qemu, *machine;
    GPtrArray *words; /* the ordinary options */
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

static void split_arguments(Request *request, char **argv)
{
    char *input_option = NULL;

    for (int i = 1; argv[i]; i++) {
        char *word = argv[i];

        if (input_option && word[0] != '-') { /* as from "-domain *.xml" */
            g_ptr_array_add(request->words, input_option);
            g_ptr_array_add(request->words, word);
            continue;
        }
        input_option = tool_is_flag(word, "domain") || tool_is_flag(word, "cmdline") ? word : NULL;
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

    if (result != OPTIONS_OK) {
        return result;
    }
    if (request->qemu && !(audit->qemu = qemu_version_parse(request->qemu, errp))) {
        error_prepend(errp, "--qemu: ");
        return OPTIONS_ERROR;
    }
    if (request->machine && !options->entries[SECTION_INPUT]->len) {
        /* There is no guest to move, so it is QEMU's -machine, with two dashes. */
        return options_parse(
            options, (char *[]){ (char *)"--machine", (char *)request->machine, NULL }, errp);
    }
    if (request->machine && !machine_type_find(request->machine, errp)) {
        error_prepend(errp, "--machine: ");
        return OPTIONS_ERROR;
    }
    audit->move_to = request->machine;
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
    return EXIT_SUCCESS;
}

static int explain_fleet(const Audit *audit, const GPtrArray *inputs, bool json)
{
    g_autoptr(json_t) reports = json_array();
    int status = EXIT_SUCCESS;

    for (unsigned i = 0; i < inputs->len; i++) {
        Error *err = NULL;
        json_t *report = audit_guest(audit, inputs->pdata[i], NULL, &err);

        if (!report) {
            report = json_pack("{s:o, s:o}", "source", json_text(input_path(inputs->pdata[i])),
                               "error", json_text(err->message));
            error_report_err(err);
            status = EXIT_FAILURE;
        }
        json_array_append_new(reports, report);
    }
    (json ? report_print_json : report_print_fleet)(reports);
    return status;
}

static void print_not_compared(json_t *report)
{
    size_t count = json_array_size(json_object_get(report, "unsupported"));

    if (count) {
        printf("note: what virtlane does not support is not compared; explain lists %zu in %s\n",
               count, opts_text(report, "source"));
    }
}

static void print_diff(json_t *a, json_t *b, json_t *differences)
{
    const char *type_a = opts_text(a, "machine"), *type_b = opts_text(b, "machine");
    g_autofree char *in_a = g_strconcat("in ", opts_text(a, "source"), NULL);
    g_autofree char *in_b = g_strconcat("in ", opts_text(b, "source"), NULL);

    report_print_differences(differences, in_a, in_b, in_b);
    if (!json_array_size(differences)) {
        puts("The guest sees the same virtio disks in both.");
    }
    if (strcmp(type_a, type_b) != 0) {
        printf("note: the machine types differ: %s and %s\n", type_a, type_b);
    }
    print_not_compared(a);
    print_not_compared(b);
}

static int explain_diff(const Audit *audit, const GPtrArray *inputs, bool json)
{
    g_autoptr(json_t) a = NULL, b = NULL, disks_a = NULL, disks_b = NULL, differences = NULL;
    Error *err = NULL;

    if (inputs->len != 2) {
        error_set(&err, 0, "--diff compares two guests, not %u", inputs->len);
        error_append_hint(&err, "give two files, each with -domain or -cmdline");
    } else if ((a = audit_guest(audit, inputs->pdata[0], &disks_a, &err))) {
        b = audit_guest(audit, inputs->pdata[1], &disks_b, &err);
    }
    if (!b) {
        error_report_err(err);
        return DIFF_TROUBLE;
    }
    differences = audit_differences(disks_a, disks_b);
    if (json) {
        g_autoptr(json_t) all =
            json_pack("{s:O, s:O, s:O}", "a", a, "b", b, "differences", differences);

        report_print_json(all);
    } else {
        print_diff(a, b, differences);
    }
    return json_array_size(differences) ? DIFF_DIFFERENT : DIFF_SAME;
}

int explain_main(int argc, char **argv)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new();
    g_autoptr(Config) options = config_new();
    const GPtrArray *inputs = options->entries[SECTION_INPUT];
    Request request = { .words = words };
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
        return explain_diff(&audit, inputs, request.json);
    }
    return inputs->len > 1
               ? explain_fleet(&audit, inputs, request.json)
               : explain_one(&audit, inputs->len ? inputs->pdata[0] : NULL, request.json);
}
