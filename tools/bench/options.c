/*
 * The command line of "virtlane bench".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bench.h"
#include "hw/virtio/vhost-user-proto.h"
#include "tools/tool-options.h"
#include "util/props.h"

#define MAX_BLOCK_SIZE (16 * MiB)
#define MAX_SECONDS 1e9

static const BenchPattern patterns[] = {
    { "randread", .random = true, .reads = true },
    { "randwrite", .random = true, .writes = true },
    { "randrw", .random = true, .reads = true, .writes = true },
    { "read", .reads = true },
    { "write", .writes = true },
    { "idle" },
};

/* The options that GLib cannot convert. */
typedef struct RawOptions {
    char *pattern, *block_size, *span, *queues;
} RawOptions;

static bool parse_words(BenchOptions *opts, RawOptions *raw, int argc, char **argv, Error **errp)
{
    const GOptionEntry entries[] = {
        { "rw", 0, 0, G_OPTION_ARG_STRING, &raw->pattern,
          "randread (default), randwrite, randrw, read, write or idle", "PATTERN" },
        { "bs", 0, 0, G_OPTION_ARG_STRING, &raw->block_size, "bytes in a request (4k)", "SIZE" },
        { "queues", 0, 0, G_OPTION_ARG_STRING, &raw->queues,
          "request queues (4, or fewer if the backend has fewer)", "N" },
        { "depth", 0, 0, G_OPTION_ARG_INT, &opts->depth, "requests in flight on each queue (32)",
          "N" },
        { "threads", 0, 0, G_OPTION_ARG_INT, &opts->threads, "threads that share the queues (1)",
          "N" },
        { "span", 0, 0, G_OPTION_ARG_STRING, &raw->span,
          "use only the start of the disk (all of it; 64M with --verify)", "SIZE" },
        { "seconds", 0, 0, G_OPTION_ARG_DOUBLE, &opts->seconds, "how long to measure (5)", "S" },
        { "warmup", 0, 0, G_OPTION_ARG_DOUBLE, &opts->warmup, "how long to run before that (0.2)",
          "S" },
        { "timeout", 0, 0, G_OPTION_ARG_DOUBLE, &opts->timeout,
          "give up after this long without an answer (30)", "S" },
        { "overwrite", 0, 0, G_OPTION_ARG_NONE, &opts->overwrite,
          "allow writes, which DESTROY the data on the disk" },
        { "verify", 0, 0, G_OPTION_ARG_NONE, &opts->verify,
          "check that every block reads as it was last written" },
        { "scsi", 0, 0, G_OPTION_ARG_NONE, &opts->scsi,
          "the backend is vhost-user-scsi; use target 0, LUN 0" },
        { "packed", 0, 0, G_OPTION_ARG_NONE, &opts->packed, "use packed rings" },
        { "no-indirect", 0, 0, G_OPTION_ARG_NONE, &opts->no_indirect,
          "use no indirect descriptors" },
        { "poll", 0, 0, G_OPTION_ARG_NONE, &opts->poll, "spin instead of waiting for interrupts" },
        { "reconnect", 0, 0, G_OPTION_ARG_NONE, &opts->reconnect,
          "carry on when the backend is restarted" },
        { "file", 0, 0, G_OPTION_ARG_FILENAME, &opts->file,
          "measure plain system calls on a file instead of a backend", "PATH" },
        { "direct", 0, 0, G_OPTION_ARG_NONE, &opts->direct,
          "with --file: O_DIRECT, through io_uring" },
        { "json", 0, 0, G_OPTION_ARG_NONE, &opts->json, "print the result as JSON" },
        { "progress", 0, 0, G_OPTION_ARG_NONE, &opts->progress,
          "show progress even if standard error is no terminal" },
        G_OPTION_ENTRY_NULL,
    };
    const ToolUsage usage = { "bench", "SOCKET",
                              "Measure a vhost-user disk, without a virtual machine.", entries };

    if (!tool_parse_options(&usage, &argc, &argv, errp)) {
        return false;
    }
    if (argc != (opts->file ? 1 : 2)) {
        return error_setg(errp, "name one socket, or else --file");
    }
    opts->socket = opts->file ? NULL : g_strdup(argv[1]);
    return true;
}

static bool find_pattern(BenchOptions *opts, const char *name, Error **errp)
{
    const char *names[G_N_ELEMENTS(patterns) + 1] = { NULL };

    for (unsigned i = 0; i < G_N_ELEMENTS(patterns); i++) {
        if (g_str_equal(name, patterns[i].name)) {
            opts->pattern = &patterns[i];
            return true;
        }
        names[i] = patterns[i].name;
    }
    error_set(errp, 0, "--rw: there is no pattern '%s'", name);
    error_suggest(errp, name, names);
    return false;
}

static bool convert(BenchOptions *opts, const RawOptions *raw, Error **errp)
{
    uint64_t queues = 0;

    if (raw->block_size &&
        (!parse_size(raw->block_size, 1, &opts->block_size) || !opts->block_size ||
         opts->block_size % BENCH_SECTOR || opts->block_size > MAX_BLOCK_SIZE)) {
        return error_setg(errp, "--bs must be a multiple of %d, up to %" PRIu64 "M", BENCH_SECTOR,
                          MAX_BLOCK_SIZE / MiB);
    }
    if (raw->span && (!parse_size(raw->span, 1, &opts->span) || !opts->span)) {
        return error_setg(errp, "--span must be a size, such as 1G");
    }
    if (raw->queues &&
        (!parse_uint(raw->queues, &queues) || !queues || queues > VHOST_USER_MAX_RINGS)) {
        return error_setg(errp, "--queues must be 1..%d", VHOST_USER_MAX_RINGS);
    }
    opts->queues = queues;
    return !raw->pattern || find_pattern(opts, raw->pattern, errp);
}

static bool check_ranges(const BenchOptions *opts, Error **errp)
{
    if (opts->depth < 1 || opts->depth > BENCH_MAX_DEPTH) {
        return error_setg(errp, "--depth must be 1..%d", BENCH_MAX_DEPTH);
    }
    if (opts->threads < 1) {
        return error_setg(errp, "--threads must be at least 1");
    }
    if (!(opts->seconds > 0 && opts->seconds <= MAX_SECONDS)) {
        return error_setg(errp, "--seconds must be above 0, up to %.0f", MAX_SECONDS);
    }
    if (!(opts->timeout > 0 && opts->timeout <= MAX_SECONDS)) {
        return error_setg(errp, "--timeout must be above 0, up to %.0f", MAX_SECONDS);
    }
    if (!(opts->warmup >= 0 && opts->warmup <= MAX_SECONDS)) {
        return error_setg(errp, "--warmup must be 0..%.0f", MAX_SECONDS);
    }
    return true;
}

static bool check_combination(const BenchOptions *opts, Error **errp)
{
    if (opts->pattern->writes && !opts->overwrite) {
        error_set(errp, 0, "--rw %s destroys the data on the disk", opts->pattern->name);
        error_append_hint(errp, "add --overwrite if that is what you want");
        return false;
    }
    if (opts->verify && !opts->pattern->writes) {
        return error_setg(errp, "--verify checks what it has written, so it needs a pattern that "
                                "writes, such as --rw randrw");
    }
    if (opts->file &&
        (opts->scsi || opts->packed || opts->no_indirect || opts->poll || opts->reconnect)) {
        return error_setg(errp, "--scsi, --packed, --no-indirect, --poll and --reconnect need a "
                                "socket, not --file");
    }
    if (opts->direct && !opts->file) {
        return error_setg(errp, "--direct needs --file; a backend has its own cache mode");
    }
    return true;
}

bool bench_options_parse(BenchOptions *opts, int argc, char **argv, Error **errp)
{
    RawOptions raw = { NULL };
    bool ok;

    *opts = (BenchOptions){
        .pattern = &patterns[0],
        .block_size = 4 * KiB,
        .depth = 32,
        .threads = 1,
        .seconds = 5,
        .warmup = 0.2,
        .timeout = 30,
        .progress = isatty(STDERR_FILENO),
    };
    ok = parse_words(opts, &raw, argc, argv, errp) && convert(opts, &raw, errp) &&
         check_ranges(opts, errp);
    if (!ok && !(*errp)->hint) {
        error_append_hint(errp, "see 'virtlane bench --help'");
    }
    g_free(raw.pattern);
    g_free(raw.block_size);
    g_free(raw.span);
    g_free(raw.queues);
    return ok && check_combination(opts, errp);
}

void bench_options_free(BenchOptions *opts)
{
    g_free(opts->socket);
    g_free(opts->file);
}
