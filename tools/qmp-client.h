/*
 * A blocking QMP client, for the tools that manage a running server.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct QmpClient QmpClient;

/* Connect to the monitor at the Unix socket @path, and negotiate. */
QmpClient *qmp_client_connect(const char *path, Error **errp);
void qmp_client_free(QmpClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QmpClient, qmp_client_free)

/*
 * Run @command with @args (taken; may be NULL), and return its result as a new reference. Events
 * are skipped. The error's code is ECONNRESET if the connection is of no more use.
 */
json_t *qmp_client_call(QmpClient *client, const char *command, json_t *args, Error **errp);
/* The same, for a command whose result does not matter. */
bool qmp_client_run(QmpClient *client, const char *command, json_t *args, Error **errp);
/* The server's process, or 0 if it is in another PID namespace. */
pid_t qmp_client_pid(const QmpClient *client);
