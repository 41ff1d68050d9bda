/*
 * "virtlane explain": realizes a machine without starting it, and reports on its queues.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options.h"
#include "tools/report.h"
#include "tools/tools.h"

int explain_main(int argc, char **argv)
{
    g_autoptr(Config) config = config_new();
    g_autoptr(Setup) setup = NULL;
    g_autoptr(json_t) report = NULL;
    Error *err = NULL;

    config->has_machine = true;
    if (options_parse(config, argv + 1 + !g_strcmp0(argv[1], "--json"), &err) == OPTIONS_ERROR ||
        !(setup = setup_new(config, NULL, false, &err)) || !setup_realize_devices(setup, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    report = report_new(setup);
    report_print(report);
    return EXIT_SUCCESS;
}
