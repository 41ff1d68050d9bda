/*
 * One run of a tool against a server.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/session.h"

#include "block/encryption.h"
#include "tools/disk/progress.h"

#define LOOK_NS (100 * NS_PER_MS)

json_t *json_find(json_t *list, const char *key, const char *text)
{
    json_t *entry;
    size_t i;

    json_array_foreach (list, i, entry) {
        if (text && !g_strcmp0(opts_text(entry, key), text)) {
            return entry;
        }
    }
    return NULL;
}

char *random_id(void)
{
    return g_strdup_printf("%08x%08x", g_random_int(), g_random_int());
}

bool session_open(Session *s, Error **errp)
{
    Error *err = NULL;

    s->progress |= isatty(STDERR_FILENO);
    s->jobs = json_array();
    s->nodes = json_array();
    s->client = qmp_client_connect(s->qmp, &err);
    if (err && (err->code == ENOENT || err->code == ECONNREFUSED)) {
        error_append_hint(&err, "no server listens there: check the path, or start the server "
                                "with that --qmp; it needs no guest");
    }
    error_propagate(errp, err);
    return s->client;
}

bool session_lease(Session *s, const char *kind, const char *name, Error **errp)
{
    return qmp_client_run(s->client, "block-lease", json_pack("{s[s]}", kind, name), errp);
}

static const char *new_name(Session *s, const char *kind, json_t *names, Error **errp)
{
    g_autofree char *id = random_id();
    json_t *name = json_sprintf(SESSION_PREFIX "%s", id);

    if (!session_lease(s, kind, json_string_value(name), errp)) {
        json_decref(name);
        return NULL;
    }
    json_array_append_new(names, name);
    return json_string_value(name);
}

const char *session_new_job(Session *s, Error **errp)
{
    return new_name(s, "jobs", s->jobs, errp);
}

/* ---- Nodes ---- */

const char *session_add_node(Session *s, const char *format, const char *secret, int fd,
                             json_t *opts, Error **errp)
{
    g_autoptr(json_t) node = opts ?: json_object();
    const char *name = new_name(s, "nodes", s->nodes, errp);
    g_autoptr(json_t) set = name ? qmp_client_call_fd(s->client, "add-fd", NULL, fd, errp) : NULL;
    json_t *id = json_object_get(set, "fdset-id"), *file;
    bool ok;

    if (!set) {
        return NULL;
    }
    file = json_pack("{ss so}", "driver", "file", "filename",
                     json_sprintf("/dev/fdset/%" JSON_INTEGER_FORMAT, json_integer_value(id)));
    json_object_update_new(node, g_str_equal(format, "file")
                                     ? file
                                     : json_pack("{ss so}", "driver", format, "file", file));
    json_object_update_new(node, json_pack("{ss sb}", "node-name", name, "active", true));
    block_opts_set_secret(node, secret);
    if (g_str_equal(format, "qcow2")) {
        json_object_set_new(node, "backing", json_null());
    }
    ok = qmp_client_run(s->client, "blockdev-add", json_incref(node), errp);
    if (!ok) {
        qmp_client_set_deadline(s->client, deadline_in(SESSION_TIDY_TIMEOUT_S));
    }
    return qmp_client_run(s->client, "remove-fd", json_pack("{sO*}", "fdset-id", id), errp) && ok
               ? name
               : NULL;
}

bool session_del_node(Session *s, const char *name, Error **errp)
{
    return qmp_client_run(s->client, "blockdev-del", json_pack("{ss}", "node-name", name), errp);
}

/* ---- Jobs ---- */

static bool has_status(json_t *job, const char *status)
{
    return !g_strcmp0(opts_text(job, "status"), status);
}

/* In a group, the job that has failed gets the others cancelled. Its error is the one to show. */
static bool check_jobs(const Session *s, json_t *jobs, const char *status, Error **errp)
{
    const char *why = NULL;
    json_t *id;
    size_t i;

    json_array_foreach (s->jobs, i, id) {
        json_t *job = json_find(jobs, "id", json_string_value(id));

        if (!why || strcasestr(why, "cancel")) {
            why = !job ? "somebody else has dismissed it" : opts_text(job, "error") ?: why;
        }
        if (!why && has_status(job, "concluded") && !has_status(job, status)) {
            why = "it was cancelled";
        }
    }
    return !why || error_setg(errp, "the job has failed: %s", why);
}

/* Returns how many jobs have yet to reach @status. */
static size_t measure(const Session *s, json_t *jobs, const char *status, Progress *bar)
{
    size_t waiting = 0, i;
    json_t *id;

    bar->done = bar->total = 0;
    json_array_foreach (s->jobs, i, id) {
        json_t *job = json_find(jobs, "id", json_string_value(id));

        bar->done += json_integer_value(json_object_get(job, "current-progress"));
        bar->total += json_integer_value(json_object_get(job, "total-progress"));
        waiting += job && !has_status(job, status);
    }
    return waiting;
}

bool session_wait(Session *s, const char *status, const char *step, Error **errp)
{
    g_auto(Progress) bar = { .step = s->progress ? step : NULL };

    do {
        g_autoptr(json_t) jobs = qmp_client_call(s->client, "query-jobs", NULL, errp);
        bool failing = jobs && !check_jobs(s, jobs, status, NULL);

        if (!jobs) {
            return false;
        }
        if (!measure(s, jobs, failing ? "concluded" : status, &bar)) {
            progress_draw(&bar, !failing);
            return check_jobs(s, jobs, status, errp);
        }
        progress_draw(&bar, false);
    } while (qmp_client_wait_event(s->client, clock_ns() + LOOK_NS, errp));
    return false;
}

bool session_complete(Session *s, const char *job, Error **errp)
{
    g_autoptr(Error) err = NULL;

    /* If the job has failed meanwhile, its own error says more. */
    qmp_client_run(s->client, "job-complete", json_pack("{ss}", "id", job), &err);
    if (err && err->code) {
        error_propagate(errp, g_steal_pointer(&err));
        return false;
    }
    return session_wait(s, "concluded", NULL, errp);
}

/* ---- The end ---- */

/* Run @command on each of @names. False if the server no longer answers. */
static bool run_on_each(Session *s, const char *command, const char *key, json_t *names)
{
    json_t *name;
    size_t i;

    json_array_foreach (names, i, name) {
        g_autoptr(Error) err = NULL;

        if (!qmp_client_run(s->client, command, json_pack("{sO}", key, name), &err) && err->code) {
            return false;
        }
    }
    return true;
}

static bool wait_for_the_end(Session *s)
{
    do {
        g_autoptr(json_t) jobs = qmp_client_call(s->client, "query-jobs", NULL, NULL);

        if (!jobs || !measure(s, jobs, "concluded", &(Progress){ 0 })) {
            return jobs;
        }
    } while (qmp_client_wait_event(s->client, NO_DEADLINE, NULL));
    return false;
}

/* The lease would do all this, but only after the tool has ended. */
void session_tidy(Session *s)
{
    if (!s->client || (!json_array_size(s->jobs) && !json_array_size(s->nodes))) {
        return;
    }
    qmp_client_set_deadline(s->client, deadline_in(SESSION_TIDY_TIMEOUT_S));
    if (run_on_each(s, "job-cancel", "id", s->jobs) && wait_for_the_end(s) &&
        run_on_each(s, "job-dismiss", "id", s->jobs)) {
        run_on_each(s, "blockdev-del", "node-name", s->nodes);
    }
    json_array_clear(s->jobs);
    json_array_clear(s->nodes);
    qmp_client_set_deadline(s->client, NO_DEADLINE);
}

void session_close(Session *s)
{
    session_tidy(s);
    g_clear_pointer(&s->client, qmp_client_free);
    g_clear_pointer(&s->jobs, json_decref);
    g_clear_pointer(&s->nodes, json_decref);
    g_clear_pointer(&s->qmp, g_free);
}
