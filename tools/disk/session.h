/*
 * One run of a tool against a server: the nodes and jobs that it adds there.
 *
 * Each is leased before it exists, so the server removes it if the tool is killed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"
#include "tools/qmp-client.h"

/* Starts the id of every job of a session. */
#define SESSION_PREFIX "virtlane-"
/* For what the server would do anyway, or what a later run can. */
#define SESSION_TIDY_TIMEOUT_S 10

typedef struct Session {
    char *qmp;         /* the option */
    gboolean progress; /* the option */
    QmpClient *client;
    json_t *jobs, *nodes; /* names, of those that may exist */
} Session;

/* The GOptionEntry of --qmp, and that of --progress. */
#define SESSION_OPTION_QMP(s)                                                                      \
    {                                                                                              \
        "qmp", 0, 0, G_OPTION_ARG_FILENAME, &(s)->qmp, "The server's QMP socket", "PATH"           \
    }
#define SESSION_OPTION_PROGRESS(s)                                                                 \
    {                                                                                              \
        "progress", 0, 0, G_OPTION_ARG_NONE, &(s)->progress,                                       \
            "Show progress even if standard error is no terminal"                                  \
    }

bool session_open(Session *s, Error **errp);
/* Cancel and dismiss the jobs, and delete the nodes that are unused. It gives up after a while. */
void session_tidy(Session *s);
/* Tidy, and disconnect. */
void session_close(Session *s);

/* Lease @name as one of "disks", "jobs" or "nodes". */
bool session_lease(Session *s, const char *kind, const char *name, Error **errp);

/* Both return a name that lasts until session_tidy(). */
const char *session_new_job(Session *s, Error **errp);
/* Add a node of the @format on the file @fd. @opts (taken) has more. It and @secret may be NULL. */
const char *session_add_node(Session *s, const char *format, const char *secret, int fd,
                             json_t *opts, Error **errp);
/* Flush and close the node. */
bool session_del_node(Session *s, const char *name, Error **errp);

/*
 * Wait until every job of the session has the @status, with a bar that is labelled @step (NULL:
 * none). Fails if one has failed. Jobs need auto-dismiss=false.
 */
bool session_wait(Session *s, const char *status, const char *step, Error **errp);

/* Let @job, which is ready, move its disk, and wait for that. */
bool session_complete(Session *s, const char *job, Error **errp);

/* The entry of @list whose @key is @text, or NULL. */
json_t *json_find(json_t *list, const char *key, const char *text);
/* 16 random hexadecimal digits. */
char *random_id(void);
