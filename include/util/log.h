/*
 * Where messages go, and in what form. util/error.h has the calls that make them.
 *
 * Context: the main thread at start-up, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef enum LogLevel {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_NOTE,
} LogLevel;

/*
 * Print @text as one line, whatever it holds, and then each line of @hints, which may be NULL.
 * Context: any thread.
 */
void log_write(LogLevel level, const char *text, const char *hints);

/* A copy of @text that can neither end a line nor steer a terminal. Context: any thread. */
char *log_escape(const char *text);

/* What each message starts with. @guest_name is copied, and may be NULL. */
void log_set_prefix(bool timestamp, const char *guest_name);

/* Append messages to @path, in which "%d" is the process's id. */
bool log_open_file(const char *path, Error **errp);
/* That file's descriptor, or -1. */
int log_file_fd(void);
/* Instead of a file: send messages to syslog, once start-up is over. */
bool log_open_syslog(Error **errp);

/*
 * Until now standard error got every message; from now on only if there is no other log. What a log
 * has no room for is dropped and counted: a reader that has stopped must not stop the disks.
 */
void log_end_start(void);
