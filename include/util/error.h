/*
 * Errors that travel up to whoever can show them, and messages for the log.
 *
 * A function that can fail takes Error **errp last and returns false, NULL or -1. errp may be
 * NULL. A message names the cause; its hint names the way out. Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

typedef struct Error {
    char *message;
    char *hint; /* may be NULL */
    int code;   /* the errno of error_setg_errno(), else 0 */
} Error;

void error_set(Error **errp, int code, const char *fmt, ...) G_GNUC_PRINTF(3, 4);

static inline bool error_false(void)
{
    return false;
}

/* Both evaluate to false, for "return error_setg(...)". @code is a positive errno. */
#define error_setg(errp, ...) (error_set(errp, 0, __VA_ARGS__), error_false())
#define error_setg_errno(errp, code, ...) (error_set(errp, code, __VA_ARGS__), error_false())

/* These add to the error in *@errp. Each hint is a line of its own. */
void error_prepend(Error **errp, const char *fmt, ...) G_GNUC_PRINTF(2, 3);
void error_append_hint(Error **errp, const char *fmt, ...) G_GNUC_PRINTF(2, 3);

/* From now on the message of every error with @code ends in the static @text. For one code only. */
void error_explain(int code, const char *text);

/* Hint at the entry of @names (NULL-terminated) that @wrong misspells. False if none is close. */
bool error_suggest(Error **errp, const char *wrong, const char *const *names);

/* The entry of @names (NULL-terminated, not empty) with the least edit distance to @wrong. */
const char *nearest_name(const char *wrong, const char *const *names, unsigned *distance);

/* Hand @err, which may be NULL, on to the caller. */
void error_propagate(Error **errp, Error *err);
void error_free(Error *err);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Error, error_free)

/* Print "virtlane: message" and "hint: ..." lines, and free @err. */
void error_report_err(Error *err);
void error_report(const char *fmt, ...) G_GNUC_PRINTF(1, 2);
void warn_report(const char *fmt, ...) G_GNUC_PRINTF(1, 2);
void note_report(const char *fmt, ...) G_GNUC_PRINTF(1, 2);

/* Guards a message that a guest or a peer can cause at will. Starts zeroed. */
typedef struct RateLimit {
    uint64_t next_ns;
} RateLimit;

/* True for a burst of 10 calls, then once a second. */
bool rate_limit_allow(RateLimit *limit);
