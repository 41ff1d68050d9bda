/*
 * Freezes a guest's file systems. A guard talks to the agent, and tells the tool how each step
 * went.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/agent.h"

#include "tools/qmp-client.h"

#include <sys/socket.h>

#define ANSWER_TIMEOUT_S 10
/* A freeze first writes back all that the guest has cached. */
#define FREEZE_TIMEOUT_S 120
#define FROZEN_MAX_S 60
#define THAW_ATTEMPTS 6
#define REPORT_MAX 1024

/* ---- The guard ---- */

static void report(int sock, const Error *err)
{
    g_autofree char *text = g_strconcat(err ? "-" : "+", err ? err->message : "", NULL);

    send(sock, text, MIN(strlen(text), REPORT_MAX), MSG_NOSIGNAL);
}

static QmpClient *reach_agent(const char *path, unsigned timeout_s, Error **errp)
{
    g_autoptr(QmpClient) agent = qmp_client_connect_agent(path, errp);

    if (agent) {
        qmp_client_set_deadline(agent, deadline_in(timeout_s));
    }
    return agent && qmp_client_sync_agent(agent, errp) ? g_steal_pointer(&agent) : NULL;
}

/* Whoever froze them will thaw them, maybe too early for us. */
static bool check_thawed(QmpClient *agent, Error **errp)
{
    g_autoptr(json_t) status = qmp_client_call(agent, "guest-fsfreeze-status", NULL, errp);

    return status && (!g_strcmp0(json_string_value(status), "thawed") ||
                      error_setg(errp, "somebody else has frozen the guest's file systems"));
}

/* On a new connection each time, since the agent may still be busy with the freeze. */
static void thaw(const char *path, Error **errp)
{
    for (unsigned left = THAW_ATTEMPTS; left--; g_usleep(G_USEC_PER_SEC)) {
        g_autoptr(QmpClient) agent = reach_agent(path, FREEZE_TIMEOUT_S, left ? NULL : errp);

        if (agent && qmp_client_run(agent, "guest-fsfreeze-thaw", NULL, left ? NULL : errp)) {
            return;
        }
    }
}

static void guard_main(int sock, void *path)
{
    g_autoptr(Error) err = NULL, late = NULL;
    QmpClient *agent = reach_agent(path, ANSWER_TIMEOUT_S, &err);
    bool asked = agent && check_thawed(agent, &err), in_time;

    if (asked) {
        qmp_client_set_deadline(agent, deadline_in(FREEZE_TIMEOUT_S));
        qmp_client_run(agent, "guest-fsfreeze-freeze", NULL, &err);
    }
    report(sock, err);
    in_time = err || interrupt_wait(sock, deadline_in(FROZEN_MAX_S), NULL) > 0;
    g_clear_pointer(&agent, qmp_client_free);
    if (asked) {
        thaw(path, &late);
        error_prepend(late ? &late : NULL, "the guest's file systems may still be frozen: ");
    }
    if (!late && !in_time) {
        error_set(&late, 0, "the guest's file systems were thawed after %d s", FROZEN_MAX_S);
    }
    report(sock, late);
}

/* ---- The tool ---- */

static bool receive_report(Freeze *freeze, Error **errp)
{
    char text[REPORT_MAX + 1] = "";

    if (interrupt_wait(freeze->guard.sock, NO_DEADLINE, errp) < 0) {
        guard_stop(&freeze->guard, false); /* it thaws them by itself */
        return false;
    }
    recv(freeze->guard.sock, text, REPORT_MAX, 0);
    return *text == '+' ||
           error_setg(errp, "--agent: %s", *text ? text + 1 : "its helper has died");
}

bool freeze_begin(Freeze *freeze, const char *path, Error **errp)
{
    return guard_start(&freeze->guard, guard_main, (void *)path, -1, errp) &&
           receive_report(freeze, errp);
}

bool freeze_end(Freeze *freeze, Error **errp)
{
    bool ok = true;

    if (freeze->guard.pid) {
        shutdown(freeze->guard.sock, SHUT_WR);
        ok = receive_report(freeze, errp);
        guard_stop(&freeze->guard, true);
    }
    return ok;
}
