/*
 * The life of a job.
 *
 * One thread runs it, and another sees it through QEMU's states. So a job that has failed can end
 * even while its target does not answer.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"

/* How long a job that has failed waits for its target, before it ends without. */
#define GRACE_NS (2 * NS_PER_S)

const char *const job_on_error_names[] = { "report", "enospc", "stop", NULL };

const Prop job_option_props[] = {
    PROP(STRING, "device", JobOptions, device, NULL, "a drive or a node", .required = true),
    PROP(STRING, "job-id", JobOptions, id, NULL, "the job's name; default: the device's"),
    PROP(SIZE, "speed", JobOptions, speed, "0", "bytes per second; 0 for no limit",
         .max = INT64_MAX),
    PROP(BOOL, "auto-finalize", JobOptions, auto_finalize, "on",
         "take effect without job-finalize"),
    PROP(BOOL, "auto-dismiss", JobOptions, auto_dismiss, "on", "forget the job when it ends"),
    {},
};

#define POLICY(name, field, help)                                                                  \
    PROP(ENUM, name, JobOptions, field, "report", help, .choices = job_on_error_names)

const Prop job_two_policies_props[] = {
    PROP_BASE(job_option_props),
    POLICY("on-source-error", on_source_error, "whether a failed read pauses the job"),
    POLICY("on-target-error", on_target_error, "whether a failed write pauses the job"),
    {},
};

const Prop job_one_policy_props[] = {
    PROP_BASE(job_option_props),
    POLICY("on-error", on_source_error, "whether an error pauses the job"),
    {},
};

static unsigned supervisors;
/* With the BQL: a job has concluded, or a supervisor has ended. */
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;

static Job *find_job(const char *id)
{
    for (const GList *item = all_jobs; item; item = item->next) {
        if (g_str_equal(((Job *)item->data)->options.id, id)) {
            return item->data;
        }
    }
    return NULL;
}

static void job_unref(Job *job)
{
    if (!--job->refs) {
        g_ptr_array_unref(job->taps);
        g_free(job->options.id);
        g_free(job->label);
        g_free(job->error);
        g_free(job);
    }
}

static void set_flag(Job *job, bool *flag, bool value)
{
    MUTEX_GUARD(&job->lock);

    *flag = value;
    pthread_cond_broadcast(&job->changed);
}

/* ---- For the threads that do the work ---- */

static bool note_failure(Job *job, int ret, const char *why)
{
    MUTEX_GUARD(&job->lock);

    if (job->failure || !ret) {
        return false;
    }
    job->error = g_strdup(why ?: g_strerror(-ret));
    store_release(&job->failure, ret);
    pthread_cond_broadcast(&job->changed);
    return true;
}

void job_fail(Job *job, int ret, const char *why)
{
    if (note_failure(job, ret, why) && job->ops->failed) {
        job->ops->failed(job);
    }
}

int job_pause_point(Job *job)
{
    MUTEX_GUARD(&job->lock);

    while (!job->failure && (job->paused || clock_ns() < job->next_ns)) {
        cond_wait_until(&job->changed, &job->lock, job->paused ? NO_DEADLINE : job->next_ns);
    }
    return job->failure;
}

void job_charge(Job *job, uint64_t bytes)
{
    MUTEX_GUARD(&job->lock);

    if (job->options.speed) {
        job->next_ns = MAX(job->next_ns, clock_ns()) + bytes * NS_PER_S / job->options.speed;
    }
}

bool job_sleep(Job *job, uint64_t deadline)
{
    MUTEX_GUARD(&job->lock);

    while (!job->failure && !job->completing &&
           cond_wait_until(&job->changed, &job->lock, deadline)) {
    }
    return job->completing;
}

static bool is_working(const Job *job)
{
    return job->status >= JOB_CREATED && job->status <= JOB_STANDBY;
}

static void show_working(Job *job)
{
    job_set_status(job, job->was_ready ? job->paused ? JOB_STANDBY : JOB_READY
                        : job->paused  ? JOB_PAUSED
                                       : JOB_RUNNING);
}

static void set_paused(Job *job, bool paused)
{
    set_flag(job, &job->paused, paused);
    show_working(job);
}

/* Returns whether the request is to be tried again. */
static bool report_error(Job *job, JobTry try, int ret, bool of_source)
{
    bool has_two = job->ops->type == JOB_TYPE_BACKUP || job->ops->type == JOB_TYPE_MIRROR;
    JobOnError policy =
        of_source || !has_two ? job->options.on_source_error : job->options.on_target_error;
    WITH_BQL();
    bool stops = is_working(job) &&
                 (policy == JOB_ON_ERROR_STOP || (policy == JOB_ON_ERROR_ENOSPC && ret == -ENOSPC));

    if (job_failure(job)) {
        return false;
    }
    /* Its cause may be the one that the user has mended before the resume. */
    if (stops && try.resumes != job->resumes) {
        return true;
    }
    job_emit_error(job, of_source, stops);
    if (stops) {
        job->io_status = ret == -ENOSPC ? BLOCK_IO_STATUS_NOSPACE : BLOCK_IO_STATUS_FAILED;
        set_paused(job, true);
    } else {
        job_fail(job, ret, NULL);
    }
    return stops;
}

JobTry job_begin_try(const Job *job)
{
    return (JobTry){ job ? load_acquire(&job->resumes) : 0 };
}

bool job_retries(Job *job, JobTry try, int ret, bool of_source)
{
    return ret < 0 && job && report_error(job, try, ret, of_source) && !job_pause_point(job);
}

void job_become_ready(Job *job)
{
    WITH_BQL();

    if (!job_failure(job)) {
        job->was_ready = true;
        show_working(job);
        job_emit(job, "BLOCK_JOB_READY", NULL);
    }
}

/* ---- Ending ---- */

/* False if the job fails first. */
static bool await_flag(Job *job, const bool *flag)
{
    WITHOUT_BQL();
    MUTEX_GUARD(&job->lock);

    while (!*flag && !job->failure) {
        pthread_cond_wait(&job->changed, &job->lock);
    }
    return !job->failure;
}

#define FOREACH_MEMBER(member, job)                                                                \
    for (unsigned at_ = 0; at_ < (job)->group->len && ((member) = (job)->group->pdata[at_]); at_++)

static void cancel_group(Job *job)
{
    Job *member;

    FOREACH_MEMBER (member, job) {
        if (!member->decided) {
            job_fail(member, -ECANCELED, NULL);
        }
    }
}

static bool group_has_reached(const Job *job, JobStatus status)
{
    const Job *member;

    FOREACH_MEMBER (member, job) {
        if (!member->decided && (member->status < status || job_failure(member))) {
            return false;
        }
    }
    return true;
}

/* Whether the job, and its whole group, is to take effect. From then on no command stops it. */
static bool await_decision(Job *job)
{
    Job *member;

    job_set_status(job, JOB_WAITING);
    if (group_has_reached(job, JOB_WAITING)) {
        FOREACH_MEMBER (member, job) {
            job_set_status(member, JOB_PENDING);
            job_emit_pending(member);
            set_flag(member, &member->all_waiting, true);
        }
    }
    if (!await_flag(job, &job->all_waiting) || !await_flag(job, &job->finalizing) ||
        !group_has_reached(job, JOB_PENDING)) {
        return job->decided;
    }
    FOREACH_MEMBER (member, job) {
        member->decided = true;
        set_flag(member, &member->finalizing, true);
    }
    return true;
}

static void take_out(Job *job, bool succeeded)
{
    g_clear_pointer(&job->filter, block_remove_filter);
    if (job->ops->end) {
        job->ops->end(job, succeeded);
    }
}

/* The latest first, since a node may go with the tap on its overlay. */
static void detach_idle_taps(Job *job)
{
    for (unsigned i = job->taps->len; i-- > 0;) {
        BlockTap *tap = job->taps->pdata[i];

        block_tap_cut(tap);
        if (block_tap_await(tap, 0)) {
            block_tap_detach(tap);
        }
    }
}

static void stop_io(Job *job)
{
    uint64_t deadline = job->ops->needs_target ? NO_DEADLINE : clock_ns() + GRACE_NS;

    for (unsigned i = 0; i < job->taps->len; i++) {
        block_tap_cut(job->taps->pdata[i]);
    }
    for (unsigned i = 0; i < job->taps->len; i++) {
        block_tap_await(job->taps->pdata[i],
                        job->taps->pdata[i] == job->source ? NO_DEADLINE : deadline);
    }
}

static void begin_abort(Job *job)
{
    cancel_group(job);
    job_fail(job, -ECANCELED, NULL);
    job_set_status(job, JOB_ABORTING);
    stop_io(job);
}

static bool take_effect(Job *job)
{
    g_autoptr(Error) err = NULL;

    if (job->ops->finish && !job->ops->finish(job, &err)) {
        job_fail(job, -EIO, err->message);
        begin_abort(job);
    }
    return !err;
}

static void dismiss(Job *job)
{
    job_set_status(job, JOB_NULL);
    all_jobs = g_list_remove(all_jobs, job);
    job_unref(job);
}

static bool leave_graph(Job *job, bool succeeded)
{
    BLOCK_SCOPE();

    block_claim_at(&((BlockTap *)job->taps->pdata[0])->edge.node);
    succeeded = succeeded && take_effect(job);
    take_out(job, succeeded);
    detach_idle_taps(job);
    block_release_idle();
    return succeeded;
}

static bool an_earlier_cancel_is_pending(const Job *job)
{
    for (const GList *item = all_jobs; item; item = item->next) {
        const Job *other = item->data;

        if (other->cancelled_ns && other->cancelled_ns < job->cancelled_ns &&
            other->status < JOB_CONCLUDED) {
            return true;
        }
    }
    return false;
}

/*
 * Jobs end in the order in which they were cancelled, unless storage stalls. libvirt cancels a
 * migration's mirrors disk by disk. It misses the end of one, and waits for ever, if that comes
 * while it dismisses the job of a later disk.
 */
static void await_earlier_cancels(const Job *job)
{
    while (an_earlier_cancel_is_pending(job) &&
           bql_wait_until(&progressed, job->cancelled_ns + 2 * GRACE_NS)) {
    }
}

static void conclude(Job *job, bool succeeded)
{
    if (!succeeded) {
        begin_abort(job);
        await_earlier_cancels(job);
    }
    succeeded = leave_graph(job, succeeded);
    job->decided = succeeded;
    job_emit(job,
             !succeeded && job_failure(job) == -ECANCELED ? "BLOCK_JOB_CANCELLED"
                                                          : "BLOCK_JOB_COMPLETED",
             succeeded || job_failure(job) == -ECANCELED ? NULL : job->error);
    job_set_status(job, JOB_CONCLUDED);
    pthread_cond_broadcast(&progressed);
    if (job->options.auto_dismiss) {
        dismiss(job);
    }
}

static void *run_job(void *opaque)
{
    Job *job = opaque;

    job_fail(job, job->ops->run(job), NULL);
    set_flag(job, &job->has_run, true);
    return NULL;
}

/* What had to wait for a target that stalled. */
static void clean_up(Job *job, const pthread_t *runner)
{
    {
        WITHOUT_BQL();

        if (runner) {
            pthread_join(*runner, NULL);
        }
        if (job->ops->free) {
            job->ops->free(job);
        }
    }
    for (unsigned i = 0; i < job->taps->len; i++) {
        BLOCK_SCOPE();
        BlockTap *tap = job->taps->pdata[i];

        block_claim_at(&tap->edge.node);
        block_tap_detach(tap);
    }
    g_ptr_array_remove(job->group, job);
    g_clear_pointer(&job->group, g_ptr_array_unref);
}

static void await_start(Job *job)
{
    WITHOUT_BQL();
    MUTEX_GUARD(&job->lock);

    while (!job->started) {
        pthread_cond_wait(&job->changed, &job->lock);
    }
}

static void *supervise(void *opaque)
{
    Job *job = opaque;
    g_autoptr(Error) err = NULL;
    bool runs = false;
    pthread_t runner;
    WITH_BQL();

    await_start(job);
    if (job->status != JOB_UNDEFINED) {
        runs = thread_start(&runner, "block-job", run_job, job, &err);
        job_fail(job, runs ? 0 : -EAGAIN, runs ? NULL : err->message);
        conclude(job, await_flag(job, &job->has_run) && await_decision(job));
    }
    clean_up(job, runs ? &runner : NULL);
    job_unref(job);
    supervisors--;
    pthread_cond_broadcast(&progressed);
    return NULL;
}

/* ---- Starting ---- */

static void undo_job(void *opaque, bool committed)
{
    if (!committed) {
        job_fail(opaque, -ECANCELED, NULL);
        take_out(opaque, false);
    }
}

static void start_job(void *opaque, bool committed)
{
    Job *job = opaque;

    if (committed) {
        job_set_status(job, JOB_CREATED);
        show_working(job);
    } else {
        detach_idle_taps(job);
        all_jobs = g_list_remove(all_jobs, job);
        job->refs--;
    }
    set_flag(job, &job->started, true);
}

Job *job_new(Transaction *tx, const JobOps *ops, const JobOptions *options, Error **errp)
{
    const char *id = options->id ?: options->device;
    pthread_t thread;
    Job *job;

    if (!block_name_check("job-id", id, errp) ||
        (find_job(id) && !error_setg(errp, "there is already a job '%s'", id))) {
        return NULL;
    }
    job = g_malloc0(ops->size);
    *job = (Job){
        .ops = ops,
        .options = *options,
        .label = g_strdup_printf("the job '%s'", id),
        .taps = g_ptr_array_new_with_free_func(g_free),
        .refs = 1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .finalizing = options->auto_finalize,
    };
    job->options.id = g_strdup(id);
    job->options.device = NULL;
    if (!thread_start(&thread, "block-job", supervise, job, errp)) {
        job_unref(job);
        return NULL;
    }
    pthread_detach(thread);
    supervisors++;
    job->refs++;
    job->group = tx_group(tx) ? g_ptr_array_ref(tx_group(tx)) : g_ptr_array_new();
    g_ptr_array_add(job->group, job);
    all_jobs = g_list_append(all_jobs, job);
    tx_on_outcome(tx, undo_job, job);
    tx_on_end(tx, start_job, job);
    return job;
}

bool job_filter_set_perm(BlockNode *node, BlockPerm perm, Error **errp)
{
    perm.forbid |= perm.use || (node->driver->is_implicit && node->active) ? BLOCK_PERM_WRITE : 0;
    return block_pass_perm(node, perm, errp);
}

bool job_add_filter(Job *job, BlockNode *node, const BlockDriver *driver, const char *name,
                    Error **errp)
{
    job->filter = block_insert_filter(node, driver, job, name, errp);
    if (job->filter && !block_node_apply_perm(job->filter, errp)) {
        error_prepend(errp, "a job needs to see every write to the disk, but: ");
        return false;
    }
    return job->filter;
}

static void tap_lost(BlockTap *tap)
{
    job_fail(tap->opaque, -ECANCELED, NULL);
}

BlockTap *job_add_tap(Job *job, BlockNode *node, bool exclusive)
{
    BlockTap *tap = g_new0(BlockTap, 1);

    *tap = (BlockTap){ .lost = tap_lost, .opaque = job, .exclusive = exclusive };
    block_tap_attach(tap, node, job->filter, job->label);
    g_ptr_array_add(job->taps, tap);
    return tap;
}

/* ---- Commands ---- */

#define WORKING (BIT(JOB_RUNNING) | BIT(JOB_PAUSED) | BIT(JOB_READY) | BIT(JOB_STANDBY))
#define UNDECIDED (WORKING | BIT(JOB_WAITING) | BIT(JOB_PENDING))

static const struct {
    const char *name;
    uint64_t states;
} verbs[] = {
    [JOB_VERB_CANCEL] = { "cancel", UNDECIDED },
    [JOB_VERB_SOFT_CANCEL] = { "cancel", UNDECIDED },
    [JOB_VERB_PAUSE] = { "pause", WORKING },
    [JOB_VERB_RESUME] = { "resume", WORKING },
    [JOB_VERB_SET_SPEED] = { "set-speed", WORKING },
    [JOB_VERB_COMPLETE] = { "complete", BIT(JOB_READY) | BIT(JOB_STANDBY) },
    [JOB_VERB_FINALIZE] = { "finalize", BIT(JOB_PENDING) },
    [JOB_VERB_DISMISS] = { "dismiss", BIT(JOB_CONCLUDED) },
    [JOB_VERB_CHANGE] = { "change", WORKING },
};

static void await_conclusion(Job *job)
{
    while (job->status < JOB_CONCLUDED) {
        bql_wait(&progressed);
    }
}

static void set_speed(Job *job, uint64_t speed)
{
    MUTEX_GUARD(&job->lock);

    job->options.speed = speed;
    job->next_ns = 0;
    pthread_cond_broadcast(&job->changed);
}

static void cancel(Job *job)
{
    if (!job->decided) {
        job->cancelled_ns = job->cancelled_ns ?: clock_ns();
        job_fail(job, -ECANCELED, NULL);
    }
}

static bool soft_cancel(Job *job, Error **errp)
{
    if (job->paused) {
        return error_setg(errp, "The block job for device '%s' is currently paused",
                          job->options.id);
    }
    if (job->status == JOB_READY && !job->completing) {
        job->no_pivot = true;
        set_flag(job, &job->completing, true);
    } else {
        cancel(job);
    }
    return true;
}

static bool finalize(Job *job, Error **errp)
{
    bool ok;

    job->refs++;
    set_flag(job, &job->finalizing, true);
    await_conclusion(job);
    ok = job->decided || error_setg(errp, "%s has failed: %s", job->label, job->error);
    job_unref(job);
    return ok;
}

static bool carry_out(Job *job, JobVerb verb, uint64_t speed, Error **errp)
{
    switch (verb) {
    case JOB_VERB_CANCEL:
        cancel(job);
        return true;
    case JOB_VERB_SOFT_CANCEL:
        return soft_cancel(job, errp);
    case JOB_VERB_PAUSE:
    case JOB_VERB_RESUME:
        if (job->paused == (verb == JOB_VERB_PAUSE)) {
            return error_setg(errp, job->paused ? "Job is already paused"
                                                : "Can't resume a job that was not paused");
        }
        job->io_status = BLOCK_IO_STATUS_OK;
        store_release(&job->resumes, job->resumes + (verb == JOB_VERB_RESUME));
        set_paused(job, verb == JOB_VERB_PAUSE);
        return true;
    case JOB_VERB_SET_SPEED:
        set_speed(job, speed);
        return true;
    case JOB_VERB_COMPLETE:
        set_flag(job, &job->completing, true);
        return true;
    case JOB_VERB_FINALIZE:
        return finalize(job, errp);
    case JOB_VERB_DISMISS:
        dismiss(job);
        return true;
    default:
        store_relaxed(&job->write_blocking, job->ops->type == JOB_TYPE_MIRROR);
        return job->ops->type == JOB_TYPE_MIRROR || error_setg(errp, "%s is no mirror", job->label);
    }
}

bool job_command(const char *id, JobVerb verb, uint64_t speed, Error **errp)
{
    Job *job = find_job(id);

    if (!job || job->status == JOB_UNDEFINED) {
        error_set(errp, 0, "there is no job '%s'", id);
        if (errp) {
            (*errp)->code = ESRCH;
        }
        return false;
    }
    if (!(verbs[verb].states & BIT(job->status))) {
        return error_setg(errp, "cannot %s the job '%s' while it is %s", verbs[verb].name, id,
                          job_status_names[job->status]);
    }
    return carry_out(job, verb, speed, errp);
}

static void remove_job(Job *job)
{
    job->refs++;
    cancel(job);
    await_conclusion(job);
    if (job->status == JOB_CONCLUDED) {
        dismiss(job);
    }
    job_unref(job);
}

void job_remove(const char *id)
{
    Job *job = find_job(id);

    if (job && job->status != JOB_UNDEFINED) {
        remove_job(job);
    }
}

void job_remove_all(void)
{
    while (all_jobs) {
        remove_job(all_jobs->data);
    }
    while (supervisors) {
        bql_wait(&progressed);
    }
}
