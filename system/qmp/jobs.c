/*
 * The QMP commands of jobs, bitmaps, snapshots and leases.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job.h"
#include "system/qmp.h"
#include "util/main-loop.h"

/* ---- Actions ---- */

static QmpCommand *action_commands; /* by their index in block_actions */

static json_t *run_action(void *args, Error **errp)
{
    return qmp_ok(
        block_action_run(block_actions[qmp_running_command() - action_commands], args, errp));
}

static void register_actions(void)
{
    GArray *table = g_array_new(true, true, sizeof(QmpCommand));

    for (const BlockAction *const *action = block_actions; *action; action++) {
        QmpCommand command = { (*action)->name,         (*action)->args,
                               .run = run_action,       .concurrent = true,
                               .help = (*action)->help, .feature = (*action)->feature };

        g_array_append_val(table, command);
    }
    action_commands = (QmpCommand *)g_array_free(table, false);
    qmp_register(action_commands);
}

AT_STARTUP(action_commands, register_actions())

static json_t *qmp_transaction(void *args, Error **errp)
{
    return qmp_ok(block_transaction(args, errp));
}

/* ---- Verbs ---- */

typedef struct JobArgs {
    char *id;
    uint64_t speed;
    bool force;
} JobArgs;

static const Prop id_args[] = {
    PROP(STRING, "id", JobArgs, id, NULL, "the job", .required = true),
    {},
};

static const Prop device_args[] = {
    PROP(STRING, "device", JobArgs, id, NULL, "the job", .required = true),
    {},
};

static const Prop cancel_args[] = {
    PROP_BASE(device_args),
    PROP(BOOL, "force", JobArgs, force, "off", "end at once, even if it is ready or paused"),
    {},
};

static const Prop speed_args[] = {
    PROP_BASE(device_args),
    PROP(SIZE, "speed", JobArgs, speed, NULL, "bytes per second; 0 for no limit", .max = INT64_MAX,
         .required = true),
    {},
};

static const Prop change_args[] = {
    PROP_BASE(id_args),
    PROP_FIXED("type", "mirror", "no other job can be changed"),
    PROP_FIXED("copy-mode", "write-blocking", "there is no way back"),
    {},
};

static json_t *run_verb(const JobArgs *args, JobVerb verb, Error **errp)
{
    if (job_command(args->id, verb, args->speed, errp)) {
        return qmp_ok(true);
    }
    /* Only the older commands have a class of their own for that. */
    if (!g_str_has_prefix(qmp_running_command()->name, "block-")) {
        (*errp)->code = 0;
    }
    return NULL;
}

#define VERB(function, verb)                                                                       \
    static json_t *function(void *args, Error **errp)                                              \
    {                                                                                              \
        return run_verb(args, verb, errp);                                                         \
    }

VERB(cancel, JOB_VERB_CANCEL)
VERB(pause_job, JOB_VERB_PAUSE)
VERB(resume, JOB_VERB_RESUME)
VERB(set_speed, JOB_VERB_SET_SPEED)
VERB(complete, JOB_VERB_COMPLETE)
VERB(finalize, JOB_VERB_FINALIZE)
VERB(dismiss, JOB_VERB_DISMISS)
VERB(change, JOB_VERB_CHANGE)

static json_t *block_job_cancel(void *args, Error **errp)
{
    return run_verb(args, ((JobArgs *)args)->force ? JOB_VERB_CANCEL : JOB_VERB_SOFT_CANCEL, errp);
}

static json_t *query_jobs(void *args, Error **errp)
{
    return job_query();
}

static json_t *query_block_jobs(void *args, Error **errp)
{
    return job_query_block_jobs();
}

/* ---- Leases ---- */

#define MAX_LEASES 65536

typedef PROP_LIST_OF(char *) Names;

typedef struct LeaseArgs {
    Names disks, jobs, nodes;
} LeaseArgs;

/* Those of this thread's client. */
static __thread struct {
    GPtrArray *disks, *jobs, *nodes;
} leases;

static const Prop lease_args[] = {
    PROP_LIST(
        STRING, "disks", LeaseArgs, disks,
        "drives, devices or exports whose images the server holds meanwhile, even without a guest"),
    PROP_LIST(STRING, "jobs", LeaseArgs, jobs, "jobs to cancel and dismiss then, if they exist"),
    PROP_LIST(STRING, "nodes", LeaseArgs, nodes, "nodes to delete then, unless a disk has them"),
    {},
};

static void end_each(GPtrArray **names, void (*end)(const char *name))
{
    for (unsigned i = 0; i < (*names)->len; i++) {
        end((*names)->pdata[i]);
    }
    g_clear_pointer(names, g_ptr_array_unref);
}

static void end_leases(void *unused)
{
    end_each(&leases.jobs, job_remove);
    end_each(&leases.nodes, block_disown_node);
    end_each(&leases.disks, block_unlease_disk);
}

static json_t *block_lease(void *opaque, Error **errp)
{
    LeaseArgs *args = opaque;

    if (!leases.disks) {
        leases.disks = g_ptr_array_new_with_free_func(g_free);
        leases.jobs = g_ptr_array_new_with_free_func(g_free);
        leases.nodes = g_ptr_array_new_with_free_func(g_free);
        qmp_on_disconnect(end_leases, NULL);
    }
    if (leases.disks->len + leases.jobs->len + leases.nodes->len > MAX_LEASES) {
        return qmp_ok(error_setg(errp, "this client has %d leases already", MAX_LEASES));
    }
    for (size_t i = 0; i < args->disks.count; i++) {
        if (!block_lease_disk(args->disks.items[i], errp)) {
            return NULL;
        }
        g_ptr_array_add(leases.disks, g_steal_pointer(&args->disks.items[i]));
    }
    for (size_t i = 0; i < args->jobs.count; i++) {
        g_ptr_array_add(leases.jobs, g_steal_pointer(&args->jobs.items[i]));
    }
    for (size_t i = 0; i < args->nodes.count; i++) {
        g_ptr_array_add(leases.nodes, g_steal_pointer(&args->nodes.items[i]));
    }
    return qmp_ok(true);
}

#define JOB_COMMAND(name, args, run, help_)                                                        \
    {                                                                                              \
        name, args, sizeof(JobArgs), run, .concurrent = true, .help = (help_)                      \
    }

static const QmpCommand job_commands[] = {
    { "transaction", block_transaction_props, .run = qmp_transaction, .concurrent = true,
      .help = "Carry out several actions at one instant: all of them, or none." },
    { "query-jobs", .run = query_jobs, .concurrent = true, .returns = QMP_LIST(job_info_type),
      .help = "List the jobs." },
    { "query-block-jobs", .run = query_block_jobs, .concurrent = true,
      .returns = QMP_LIST(block_job_info_type),
      .help = "List the jobs that copy, in more detail." },
    JOB_COMMAND("job-cancel", id_args, cancel, "End a job without effect."),
    JOB_COMMAND("job-pause", id_args, pause_job, "Pause a job. The guest goes on."),
    JOB_COMMAND("job-resume", id_args, resume,
                "Let a paused job go on, and retry what has failed."),
    JOB_COMMAND("job-complete", id_args, complete, "Let a job that is ready move the disk."),
    JOB_COMMAND("job-finalize", id_args, finalize,
                "Let a pending job take effect, and wait for that."),
    JOB_COMMAND("job-dismiss", id_args, dismiss, "Forget a job that has concluded."),
    JOB_COMMAND(
        "block-job-cancel", cancel_args, block_job_cancel,
        "As job-cancel, but a job that is ready leaves a whole copy, and does not move the disk."),
    JOB_COMMAND("block-job-pause", device_args, pause_job, "As job-pause."),
    JOB_COMMAND("block-job-resume", device_args, resume, "As job-resume."),
    JOB_COMMAND("block-job-complete", device_args, complete, "As job-complete."),
    JOB_COMMAND("block-job-finalize", id_args, finalize, "As job-finalize."),
    JOB_COMMAND("block-job-dismiss", id_args, dismiss, "As job-dismiss."),
    JOB_COMMAND("block-job-set-speed", speed_args, set_speed, "Change a job's speed limit."),
    JOB_COMMAND("block-job-change", change_args, change, "Make a mirror write-blocking."),
    { "block-lease", lease_args, sizeof(LeaseArgs), block_lease, .concurrent = true,
      .help = "Have the server tidy up when this client disconnects. QEMU has no such command." },
    {},
};

QMP_REGISTER(job_commands)
