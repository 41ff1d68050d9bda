/*
 * "virtlane run": boot a disk image with good defaults. It only writes a command line.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/image-options.h"
#include "tools/run/firmware.h"
#include "tools/text.h"
#include "tools/tool-options.h"
#include "tools/tools.h"
#include "util/iothread.h"
#include "util/quote.h"

#define DEFAULT_MAX_CPUS 4
#define DEFAULT_MAX_RAM (2 * GiB)
#define DEFAULT_MIN_RAM (512 * MiB)
#define HOST_RAM_SHARE 4

typedef struct RunOptions {
    char *format, *cpus, *memory, *seed, *allow_backing, *key_file;
    char **forwards;
    gboolean uefi, bios, snapshot, offline, print;
    const char *image;
    const Ovmf *made_from; /* if this run has made .vars */
    char *vars;            /* NULL if the image is no regular file */
    char **more;           /* borrowed; the options after "--" */
} RunOptions;

static void run_options_clear(RunOptions *options)
{
    g_free(options->format);
    g_free(options->cpus);
    g_free(options->memory);
    g_free(options->seed);
    g_free(options->allow_backing);
    g_free(options->key_file);
    g_free(options->vars);
    g_strfreev(options->forwards);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RunOptions, run_options_clear)

static bool parse_options(RunOptions *o, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        { "cpus", 0, 0, G_OPTION_ARG_FILENAME, &o->cpus, "vCPUs [the host's, up to 4]", "N" },
        { "memory", 0, 0, G_OPTION_ARG_FILENAME, &o->memory,
          "RAM [a quarter of the host's, from 512M to 2G]", "SIZE" },
        { "uefi", 0, 0, G_OPTION_ARG_NONE, &o->uefi,
          "Boot with OVMF, and keep its variables in IMAGE.vars" },
        { "bios", 0, 0, G_OPTION_ARG_NONE, &o->bios,
          "Boot with SeaBIOS [unless IMAGE.vars exists, or the disk has no BIOS boot code]" },
        { "seed", 0, 0, G_OPTION_ARG_FILENAME, &o->seed, "cloud-init's seed, as a read-only disk",
          "ISO" },
        { "forward", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &o->forwards,
          "Forward a TCP port of the host, on loopback by default", "[ADDRESS:]PORT:GUEST-PORT" },
        { "offline", 0, 0, G_OPTION_ARG_NONE, &o->offline, "Let the guest connect to nothing" },
        { "snapshot", 0, 0, G_OPTION_ARG_NONE, &o->snapshot, "Throw the guest's writes away" },
        { "format", 0, 0, G_OPTION_ARG_FILENAME, &o->format,
          "The image's format [qcow2 if the name ends so, else raw; luks with --key-file]",
          "FORMAT" },
        { "key-file", 0, 0, G_OPTION_ARG_FILENAME, &o->key_file,
          "The image is encrypted, and all of this file is its passphrase", "FILE" },
        { "allow-backing", 0, 0, G_OPTION_ARG_FILENAME, &o->allow_backing,
          "A file or directory that a qcow2 header may name, beyond the usual", "PATH" },
        { "print", 0, 0, G_OPTION_ARG_NONE, &o->print, "Print the long form, and do not run it" },
        { 0 },
    };
    const ToolUsage usage = { "run", "IMAGE [-- OPTION...]",
                              "Boot a disk image, with a network and its console here.", entries };
    int own = 1;

    while (own < argc && strcmp(argv[own], "--") != 0) {
        own++;
    }
    o->more = argv + MIN(own + 1, argc);
    if (!tool_parse_options(&usage, &own, &argv, errp)) {
        return false;
    }
    if (own != 2) {
        error_setg(errp, own < 2 ? "run: no image is given" : "run: it takes one image");
        error_append_hint(errp, "usage: virtlane run IMAGE [-- OPTION...]; --help has more");
        return false;
    }
    o->image = argv[1];
    return !(o->uefi && o->bios) || error_setg(errp, "run: give --uefi or --bios, not both");
}

/* Takes @argument. */
static void add(GPtrArray *words, const char *option, char *argument)
{
    g_ptr_array_add(words, g_strdup(option));
    if (argument) {
        g_ptr_array_add(words, argument);
    }
}

/* A colon in a relative name would name a protocol. */
static void add_drive(GPtrArray *words, const char *parameters, const char *path)
{
    g_autofree char *file = quote_commas(path);

    add(words, "-drive",
        g_strdup_printf("%s,file=%s%s", parameters, file[strcspn(file, ":/")] == ':' ? "./" : "",
                        file));
}

static void add_machine(GPtrArray *words, const RunOptions *o)
{
    uint64_t host_ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    uint64_t ram = CLAMP(ALIGN_DOWN(host_ram / HOST_RAM_SHARE, DEFAULT_MIN_RAM), DEFAULT_MIN_RAM,
                         DEFAULT_MAX_RAM);

    add(words, "-machine", g_strdup("q35"));
    add(words, "-cpu", g_strdup("host"));
    add(words, "-smp",
        g_strdup(o->cpus) ?: g_strdup_printf("%u", MIN(iothread_pool_size(), DEFAULT_MAX_CPUS)));
    add(words, "-m", g_strdup(o->memory) ?: g_strdup_printf("%" PRIu64 "M", ram / MiB));
    add(words, "-nographic", NULL);
}

/* The variables belong to the image, by whichever link it is named. */
static char *vars_path(const char *image)
{
    g_autofree char *real =
        g_file_test(image, G_FILE_TEST_IS_SYMLINK) ? realpath(image, NULL) : NULL;

    return g_file_test(image, G_FILE_TEST_IS_REGULAR) ? g_strconcat(real ?: image, ".vars", NULL)
                                                      : NULL;
}

static bool has_vars(const RunOptions *o)
{
    return o->vars && g_file_test(o->vars, G_FILE_TEST_EXISTS);
}

/* An image that is thrown away gets no file of variables. */
static bool add_uefi(GPtrArray *words, RunOptions *o, Error **errp)
{
    const Ovmf *ovmf = ovmf_find(o->vars ?: "", errp);

    if (!ovmf) {
        return false;
    }
    if (!o->vars && !o->snapshot) {
        error_set(errp, 0, "run: '%s' is no file, so UEFI's variables have no place beside it",
                  o->image);
        error_append_hint(errp, "start from what --print --snapshot prints, with a copy of %s",
                          ovmf->vars);
        return false;
    }
    if (!has_vars(o) && !o->snapshot) {
        if (!ovmf_create_vars(ovmf, o->vars, errp)) {
            return false;
        }
        o->made_from = ovmf;
    }
    add_drive(words, "if=pflash,format=raw,readonly=on", ovmf->code);
    add_drive(words, "if=pflash,format=raw", has_vars(o) ? o->vars : ovmf->vars);
    return true;
}

static void add_image(GPtrArray *words, const RunOptions *o, const char *format)
{
    g_autofree char *escaped = quote_commas(format);
    g_autofree char *allowed = quote_commas(o->allow_backing ?: "");
    g_autofree char *key_file = quote_commas(o->key_file ?: "");
    g_autoptr(GString) disk = g_string_new(NULL);

    g_string_printf(disk, "if=none,id=disk0,discard=%s,format=%s%s%s", tool_usual_discard(format),
                    escaped, *allowed ? ",allow-backing=" : "", allowed);
    if (o->key_file) {
        add(words, "-object", g_strconcat("secret,id=" TOOL_SECRET_ID ",file=", key_file, NULL));
        g_string_append_printf(disk, ",%skey-secret=" TOOL_SECRET_ID,
                               g_str_equal(format, "qcow2") ? "encrypt." : "");
    }
    add_drive(words, disk->str, o->image);
}

/* The passphrase may come through a pipe, once. So an encrypted disk is not looked into. */
static bool needs_uefi(const RunOptions *o, const char *format)
{
    return o->uefi || has_vars(o) ||
           (!o->key_file && image_needs_uefi(o->image, format, o->allow_backing));
}

static bool add_disks(GPtrArray *words, RunOptions *o, Error **errp)
{
    const char *format;

    if (access(o->image, F_OK)) {
        return error_setg_errno(errp, errno, "run: cannot open '%s'", o->image);
    }
    format = tool_image_format(o->image, o->format, o->key_file, !o->snapshot, errp);
    if (!format) {
        return false;
    }
    o->vars = vars_path(o->image);
    if (!o->bios && !o->uefi && has_vars(o)) {
        note_report("booting with UEFI, since '%s' exists; --bios overrides that", o->vars);
    }
    if (!o->bios && needs_uefi(o, format) && !add_uefi(words, o, errp)) {
        return false;
    }
    add_image(words, o, format);
    add(words, "-device", g_strdup("virtio-blk-pci,drive=disk0,bootindex=0"));
    if (o->seed) {
        add_drive(words, "if=virtio,id=seed,format=raw,readonly=on", o->seed);
    }
    if (o->snapshot) {
        add(words, "-snapshot", NULL);
    }
    return true;
}

static bool is_port(const char *text)
{
    return g_ascii_string_to_unsigned(text, 10, 1, UINT16_MAX, NULL, NULL);
}

static bool append_forward(GString *nic, const char *forward, Error **errp)
{
    g_auto(GStrv) parts = g_strsplit(forward, ":", 0);
    unsigned count = g_strv_length(parts);

    if (count < 2 || count > 3 || !is_port(parts[count - 2]) || !is_port(parts[count - 1]) ||
        (count == 3 && !g_hostname_is_ip_address(parts[0]))) {
        error_set(errp, 0, "--forward %s: that is not [ADDRESS:]PORT:GUEST-PORT", forward);
        error_append_hint(errp, "for ssh, write --forward 2222:22");
        return false;
    }
    g_string_append_printf(nic, ",hostfwd=tcp:%s:%s-:%s", count == 3 ? parts[0] : "127.0.0.1",
                           parts[count - 2], parts[count - 1]);
    return true;
}

static bool add_network(GPtrArray *words, const RunOptions *o, Error **errp)
{
    g_autoptr(GString) nic = g_string_new("user,model=virtio-net-pci");

    g_string_append(nic, o->offline ? ",restrict=on" : "");
    for (char **forward = o->forwards; forward && *forward; forward++) {
        if (!append_forward(nic, *forward, errp)) {
            return false;
        }
    }
    add(words, "-nic", g_strdup(nic->str));
    return true;
}

static bool build_words(GPtrArray *words, RunOptions *o, Error **errp)
{
    add_machine(words, o);
    if (!add_network(words, o, errp) || !add_disks(words, o, errp)) {
        return false;
    }
    add(words, "-device", g_strdup("virtio-rng-pci"));
    add(words, "-device", g_strdup("virtio-balloon-pci,free-page-reporting=on"));
    add(words, "-device", g_strdup("pvpanic"));
    for (char **word = o->more; *word; word++) {
        add(words, *word, NULL);
    }
    g_ptr_array_add(words, NULL);
    return true;
}

static void print_words(char **words)
{
    fputs("virtlane", stdout);
    for (; *words; words++) {
        g_autofree char *word = text_shell_word(*words);

        printf("%s%s", **words == '-' ? " \\\n    " : " ", word);
    }
    putchar('\n');
}

int run_main(int argc, char **argv)
{
    g_auto(RunOptions) options = { 0 };
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    Error *err = NULL;
    int status;

    if (!parse_options(&options, argc, argv, &err) || !build_words(words, &options, &err)) {
        error_report_err(err);
        return EXIT_FAILURE;
    }
    if (options.print) {
        print_words((char **)words->pdata);
        return EXIT_SUCCESS;
    }
    status = tool_run_options((char **)words->pdata);
    if (status && options.made_from) {
        ovmf_remove_unused_vars(options.made_from, options.vars);
    }
    return status;
}
