/*
 * A blocking client of QMP, and of the guest agent, which speaks a dialect of it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/interrupt.h"

typedef struct QmpClient QmpClient;

/* Connect to the monitor at the Unix socket @path, and negotiate. */
QmpClient *qmp_client_connect(const char *path, Error **errp);
/* An agent has no greeting. Call qmp_client_sync_agent() next. */
QmpClient *qmp_client_connect_agent(const char *path, Error **errp);
/* Get past whatever earlier clients have left in the agent's channel, in both directions. */
bool qmp_client_sync_agent(QmpClient *client, Error **errp);
void qmp_client_free(QmpClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QmpClient, qmp_client_free)

/* Calls fail once clock_ns() has passed @deadline. At first there is none. */
void qmp_client_set_deadline(QmpClient *client, uint64_t deadline);

/*
 * Run @command with @args (taken; may be NULL), and return its result as a new reference. Events
 * are skipped. The error's code is ECONNRESET if the connection is of no more use, and ETIMEDOUT
 * at the deadline. A command that was given up may still run; the next call skips its reply.
 */
json_t *qmp_client_call(QmpClient *client, const char *command, json_t *args, Error **errp);
/* The same, and pass the descriptor @fd. */
json_t *qmp_client_call_fd(QmpClient *client, const char *command, json_t *args, int fd,
                           Error **errp);
/* The same, for a command whose result does not matter. */
bool qmp_client_run(QmpClient *client, const char *command, json_t *args, Error **errp);
/* Return at @deadline, or as soon as any event has come since this last returned. */
bool qmp_client_wait_event(QmpClient *client, uint64_t deadline, Error **errp);
