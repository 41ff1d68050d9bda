/*
 * Fuzzes the command line through to realize, which opens nothing.
 *
 * An input is read three times: as virtlane's own words, with white space between them, as a file
 * that is given to -cmdline, and as the file of a -readconfig.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options.h"
#include "system/setup.h"
#include "tests/fuzz/guest-file.h"

#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The files that -domain and -cmdline name among the words are never read. */
static void run_as_words(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_auto(GStrv) words = g_strsplit_set(g_strstrip(text), " \n", -1);
    g_autoptr(Config) config = config_new();
    g_autoptr(Setup) setup = NULL;
    Error *err = NULL;
    OptionsResult result = options_parse(config, words, &err);

    check_outcome(result != OPTIONS_ERROR, g_steal_pointer(&err));
    if (result == OPTIONS_OK && config->has_machine) {
        guest_explain(NULL, config);
    } else if (result == OPTIONS_OK) {
        setup = setup_new(config, NULL, false, &err);
        check_outcome(setup, err);
    }
}

static void run_as_config_file(const char *path, const Config *options)
{
    g_autofree char *command = g_strconcat("qemu-kvm -readconfig ", path, NULL);
    AUTO_CLOSE int fd = memfd_create("command", MFD_CLOEXEC);
    g_autofree char *name = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autoptr(json_t) file = opts_with_text("either", name);

    g_assert(write(fd, command, strlen(command)) > 0);
    guest_explain(&(ConfigEntry){ file }, options);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(json_t) file = opts_with_text("cmdline", guest_file(data, size));
    g_autoptr(Config) no_options = config_new();

    run_as_words(data, size);
    guest_explain(&(ConfigEntry){ file }, no_options);
    run_as_config_file(opts_text(file, "cmdline"), no_options);
    return 0;
}
