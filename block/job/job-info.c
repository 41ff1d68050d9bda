/*
 * What QMP is told of jobs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/job/job-internal.h"
#include "util/event.h"

GList *all_jobs;

const char *const job_status_names[] = {
    "undefined", "created", "running",  "paused",    "ready", "standby",
    "waiting",   "pending", "aborting", "concluded", "null",  NULL,
};
const char *const job_type_names[] = { "backup", "commit", "create", "mirror", "stream", NULL };

#define TYPE MEMBER(ENUM, "type", "the kind of job", .choices = job_type_names)
#define STATUS MEMBER(ENUM, "status", "its state", .choices = job_status_names)
#define ERROR MEMBER_OPT(STRING, "error", "why it has failed")

static const Prop progress_members[] = {
    TYPE,
    MEMBER(STRING, "device", "the job's id"),
    MEMBER(UINT, "len", "the bytes of work in all, so far"),
    MEMBER(UINT, "offset", "those that are done"),
    MEMBER(UINT, "speed", "its limit in bytes per second, or 0"),
    {},
};

static const EventType job_events[] = {
    { "JOB_STATUS_CHANGE", PROP_TABLE(MEMBER(STRING, "id", "the job"), STATUS),
      "A job has entered a state." },
    { "BLOCK_JOB_READY", progress_members, "A mirror or a commit waits for job-complete." },
    { "BLOCK_JOB_PENDING", PROP_TABLE(TYPE, MEMBER(STRING, "id", "the job")),
      "A job waits for job-finalize." },
    { "BLOCK_JOB_COMPLETED", PROP_TABLE(PROP_BASE(progress_members), ERROR),
      "A job has succeeded or failed." },
    { "BLOCK_JOB_CANCELLED", progress_members, "A job has been cancelled." },
    { "BLOCK_JOB_ERROR",
      PROP_TABLE(MEMBER(STRING, "device", "the job's id"),
                 MEMBER(ENUM, "operation", "what has failed",
                        .choices = (const char *const[]){ "read", "write", NULL }),
                 MEMBER(ENUM, "action", "whether the job fails or pauses",
                        .choices = (const char *const[]){ "report", "stop", NULL })),
      "A job's request has failed." },
    {},
};

EVENT_REGISTER(job_events)

static bool is_block_job(const Job *job)
{
    return job->ops->type != JOB_TYPE_CREATE;
}

void job_set_status(Job *job, JobStatus status)
{
    if (job->status != status) {
        job->status = status;
        event_emit("JOB_STATUS_CHANGE",
                   json_pack("{ss ss}", "id", job->options.id, "status", job_status_names[status]));
    }
}

static json_t *describe_progress(const Job *job, const char *error)
{
    uint64_t done = load_relaxed(&job->done);

    return json_pack("{ss ss sI sI sI so*}", "type", job_type_names[job->ops->type], "device",
                     job->options.id, "len", (json_int_t)MAX(load_relaxed(&job->total), done),
                     "offset", (json_int_t)done, "speed", (json_int_t)job->options.speed, "error",
                     error ? json_text(error) : NULL);
}

void job_emit(const Job *job, const char *event, const char *error)
{
    if (is_block_job(job)) {
        event_emit(event, describe_progress(job, error));
    }
}

void job_emit_pending(const Job *job)
{
    if (!job->options.auto_finalize) {
        event_emit("BLOCK_JOB_PENDING", json_pack("{ss ss}", "type", job_type_names[job->ops->type],
                                                  "id", job->options.id));
    }
}

void job_emit_error(const Job *job, bool of_source, bool stops)
{
    event_emit("BLOCK_JOB_ERROR",
               json_pack("{ss ss ss}", "device", job->options.id, "operation",
                         of_source ? "read" : "write", "action", stops ? "stop" : "report"));
}

static const char *error_of(const Job *job)
{
    return job->status >= JOB_ABORTING && !job->decided && job_failure(job) ? job->error : NULL;
}

const PropType job_info_type =
    PROP_TYPE("JobInfo", MEMBER(STRING, "id", "its name"), TYPE, STATUS,
              MEMBER(UINT, "current-progress", "the bytes of work that are done"),
              MEMBER(UINT, "total-progress", "those in all, so far"), ERROR);

json_t *job_query(void)
{
    json_t *list = json_array();

    for (const GList *item = all_jobs; item; item = item->next) {
        const Job *job = item->data;
        uint64_t done = load_relaxed(&job->done);

        if (job->status != JOB_UNDEFINED) {
            json_array_append_new(
                list, json_pack("{ss ss ss sI sI so*}", "id", job->options.id, "type",
                                job_type_names[job->ops->type], "status",
                                job_status_names[job->status], "current-progress", (json_int_t)done,
                                "total-progress", (json_int_t)MAX(load_relaxed(&job->total), done),
                                "error", error_of(job) ? json_text(error_of(job)) : NULL));
        }
    }
    return list;
}

const PropType block_job_info_type = PROP_TYPE(
    "BlockJobInfo", PROP_BASE(progress_members), STATUS, MEMBER(BOOL, "busy", "it is at work"),
    MEMBER(BOOL, "paused", "it waits for job-resume"),
    MEMBER(BOOL, "ready", "it waits for job-complete"),
    MEMBER(ENUM, "io-status", "the error that has paused it", .choices = block_io_status_names),
    MEMBER(BOOL, "auto-finalize", "as it was started"),
    MEMBER(BOOL, "auto-dismiss", "as it was started"),
    MEMBER_OPT(BOOL, "actively-synced", "a mirror's target has every write that has completed"),
    ERROR);

json_t *job_query_block_jobs(void)
{
    json_t *list = json_array();

    for (const GList *item = all_jobs; item; item = item->next) {
        const Job *job = item->data;
        json_t *info;

        if (job->status == JOB_UNDEFINED || !is_block_job(job)) {
            continue;
        }
        info = describe_progress(job, error_of(job));
        json_object_update_new(
            info, json_pack("{ss sb sb sb ss sb sb so*}", "status", job_status_names[job->status],
                            "busy", job->status == JOB_RUNNING, "paused",
                            job->status == JOB_PAUSED || job->status == JOB_STANDBY, "ready",
                            job->status == JOB_READY || job->status == JOB_STANDBY, "io-status",
                            block_io_status_names[job->io_status], "auto-finalize",
                            job->options.auto_finalize, "auto-dismiss", job->options.auto_dismiss,
                            "actively-synced",
                            job->ops->type == JOB_TYPE_MIRROR
                                ? json_boolean(load_relaxed(&job->synced) && !job_failure(job))
                                : NULL));
        json_array_append_new(list, info);
    }
    return list;
}
