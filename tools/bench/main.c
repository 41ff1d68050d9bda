/*
 * "virtlane bench": a load generator for vhost-user disks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "bench.h"
#include "tools/tools.h"
#include "util/fd-limit.h"

static bool prepare(Bench *bench, Error **errp)
{
    if (!bench->target->open(bench, errp)) {
        error_prepend(errp, "%s: ", bench->opts.file ? bench->opts.file : bench->opts.socket);
        return false;
    }
    if (bench->opts.threads > bench->opts.queues) {
        return error_setg(errp, "--threads cannot be more than the %d queues", bench->opts.queues);
    }
    return bench_plan_workload(bench, errp);
}

static bool measure(Bench *bench, Error **errp)
{
    bool ok = prepare(bench, errp);

    if (ok) {
        ok = bench_run(bench, errp);
        ok &= bench_report(bench) == 0;
    }
    bench->target->close(bench);
    bench_free_workload(bench);
    g_aligned_free(bench->workers);
    return ok;
}

int bench_main(int argc, char **argv)
{
    Bench bench = { .watch_fd = -1, .server_cpu_ns = -1 };
    Error *err = NULL;
    bool ok = bench_options_parse(&bench.opts, argc, argv, &err);

    if (ok) {
        fd_limit_raise();
        bench.target = bench.opts.file ? &bench_file_target : &bench_vhost_user_target;
        ok = measure(&bench, &err);
    }
    if (err) {
        error_report_err(err);
    }
    bench_options_free(&bench.opts);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
