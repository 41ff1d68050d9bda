/*
 * The entry point: a subcommand, or else a machine or a daemon from QEMU's options.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/input.h"
#include "system/options.h"
#include "system/vm.h"
#include "tools/tools.h"

#include <fcntl.h>

typedef struct Command {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *help;
} Command;

static const Command commands[] = {
#ifdef CONFIG_LIBXML2
    { "adopt", adopt_main, "rewrite a libvirt domain, so that virtlane is its emulator" },
#endif
    { "backup", backup_main, "copy disks that are in use, in full or as increments" },
    { "bench", bench_main, "measure a vhost-user disk, without a virtual machine" },
    { "disk", disk_main, "resize, throttle, move, snapshot or commit a disk that is in use" },
    { "doctor", doctor_main, "say what this host can do, and how to mend what it cannot" },
    { "explain", explain_main, "say how many queues each disk gets, why, and at what cost" },
#ifdef CONFIG_LIBXML2
    { "hook", hook_main, "guard offloaded domains, as libvirt's hook" },
    { "offload", offload_main, "rewrite a libvirt domain, so that virtlane serves its disks" },
    { "retune", retune_main, "rewrite libvirt domains, so that each disk has a queue per vCPU" },
#endif
    { "run", run_main, "boot a disk image, with good defaults" },
    { "serve", serve_main, "serve images to QEMU or libvirt, and print what to paste there" },
    { "top", top_main, "watch the disks, queues and iothreads of a running virtlane" },
};

static void print_usage(FILE *out)
{
    fputs("Usage: virtlane OPTION...            run a machine, or serve disks\n"
          "       virtlane COMMAND [--help]\n"
          "\n"
          "The options are QEMU's and qemu-storage-daemon's, with one dash or two:\n"
          "  virtlane -M q35 -smp 4 -m 2G -nographic -nic user -drive if=virtio,file=disk.qcow2\n"
          "\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        fprintf(out, "  %-10s%s\n", commands[i].name, commands[i].help);
    }
}

/* True if --help or --version was there, and has been answered. */
static bool answer_request(char **words)
{
    for (; *words; words += 1 + (words[1] && options_takes_argument(*words))) {
        if (tool_is_flag(*words, "help") || tool_is_flag(*words, "h")) {
            print_usage(stdout);
            options_print_help(stdout);
            return true;
        }
        if (tool_is_flag(*words, "version") || tool_is_flag(*words, "V")) {
            puts("virtlane version " VIRTLANE_VERSION);
            return true;
        }
    }
    return false;
}

/* GLib would convert its help text to the C locale, and mangle it. */
static void print_as_is(const char *text)
{
    fputs(text, stdout);
}

static int run_command(int argc, char **argv)
{
    const char *names[G_N_ELEMENTS(commands) + 1] = { NULL };
    Error *err = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (!strcmp(argv[0], commands[i].name)) {
            g_set_print_handler(print_as_is);
            return commands[i].main(argc, argv);
        }
        names[i] = commands[i].name;
    }
    error_set(&err, 0, "there is no command '%s'", argv[0]);
    if (!error_suggest(&err, argv[0], names)) {
        error_append_hint(&err, "--help lists them; an image is given to 'run' or 'serve'");
    }
    error_report_err(err);
    return EXIT_FAILURE;
}

static int run_config(Config *options)
{
    g_autoptr(Config) guest = NULL;
    Error *err = NULL;

    if (options->entries[SECTION_INPUT]->len && !(guest = input_load_to_run(options, &err))) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    return vm_run(guest ?: options, NULL, NULL);
}

int tool_run_options(char **words)
{
    g_autoptr(Config) config = config_new();
    Error *err = NULL;

    if (answer_request(words)) {
        return EXIT_SUCCESS;
    }
    switch (options_parse(config, words, &err)) {
    case OPTIONS_OK:
        return run_config(config);
    case OPTIONS_ANSWERED:
        return EXIT_SUCCESS;
    default:
        error_report_err(err);
        return EXIT_FAILURE;
    }
}

/* Were one of these closed, an image could get its number, and with it our messages. */
static bool fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd) {
            return false;
        }
    }
    return true;
}

int main(int argc, char **argv)
{
    int status;

    /* Out of memory, Jansson would leave members out in silence. GLib ends the process. */
    json_set_alloc_funcs(g_malloc, g_free);
    if (!fill_standard_descriptors()) {
        return EXIT_FAILURE;
    }
    if (argc < 2) {
        print_usage(stderr);
        fputs("\n--help lists the options.\n", stderr);
        return EXIT_FAILURE;
    }
    status = argv[1][0] == '-' ? tool_run_options(argv + 1) : run_command(argc - 1, argv + 1);
    if (fflush(stdout) == EOF || ferror(stdout)) {
        error_report("cannot write to standard output");
        return status ?: EXIT_FAILURE;
    }
    return status;
}
