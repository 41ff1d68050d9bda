/*
 * Errors, their hints, and messages.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/error.h"

#include "util/log.h"

#define RATE_LIMIT_BURST 10

static int explained_code;
static const char *explanation;

void error_explain(int code, const char *text)
{
    explanation = text;
    store_release(&explained_code, code);
}

void error_set(Error **errp, int code, const char *fmt, ...)
{
    va_list args;

    if (!errp || *errp) {
        return; /* the first cause is the one to report */
    }
    va_start(args, fmt);
    g_autofree char *text = g_strdup_vprintf(fmt, args);
    va_end(args);

    *errp = g_new0(Error, 1);
    (*errp)->code = code;
    (*errp)->message = code ? g_strdup_printf("%s: %s", text, strerror(code)) : g_strdup(text);
    if (code && code == load_acquire(&explained_code)) {
        g_autofree char *bare = (*errp)->message;

        (*errp)->message = g_strdup_printf("%s (%s)", bare, explanation);
    }
}

void error_prepend(Error **errp, const char *fmt, ...)
{
    va_list args;

    if (!errp || !*errp) {
        return;
    }
    va_start(args, fmt);
    g_autofree char *prefix = g_strdup_vprintf(fmt, args);
    va_end(args);

    g_autofree char *old = (*errp)->message;
    (*errp)->message = g_strconcat(prefix, old, NULL);
}

void error_append_hint(Error **errp, const char *fmt, ...)
{
    va_list args;

    if (!errp || !*errp) {
        return;
    }
    va_start(args, fmt);
    g_autofree char *text = g_strdup_vprintf(fmt, args);
    va_end(args);

    g_autofree char *line = log_escape(text); /* later, its newlines would part hints */
    g_autofree char *old = (*errp)->hint;
    (*errp)->hint = old ? g_strconcat(old, "\n", line, NULL) : g_strdup(line);
}

void error_propagate(Error **errp, Error *err)
{
    if (errp && !*errp) {
        *errp = err;
    } else {
        error_free(err);
    }
}

void error_free(Error *err)
{
    if (err) {
        g_free(err->message);
        g_free(err->hint);
        g_free(err);
    }
}

void error_report_err(Error *err)
{
    log_write(LOG_LEVEL_ERROR, err->message, err->hint);
    error_free(err);
}

G_GNUC_PRINTF(2, 0) static void report(LogLevel level, const char *fmt, va_list args)
{
    g_autofree char *text = g_strdup_vprintf(fmt, args);

    log_write(level, text, NULL);
}

#define DEFINE_REPORT(function, level)                                                             \
    void function(const char *fmt, ...)                                                            \
    {                                                                                              \
        va_list args;                                                                              \
                                                                                                   \
        va_start(args, fmt);                                                                       \
        report(level, fmt, args);                                                                  \
        va_end(args);                                                                              \
    }

DEFINE_REPORT(error_report, LOG_LEVEL_ERROR)
DEFINE_REPORT(warn_report, LOG_LEVEL_WARNING)
DEFINE_REPORT(note_report, LOG_LEVEL_NOTE)

bool rate_limit_allow(RateLimit *limit)
{
    uint64_t now = clock_ns();
    uint64_t next = MAX(load_relaxed(&limit->next_ns), now) + NS_PER_S;

    if (next > now + RATE_LIMIT_BURST * NS_PER_S) {
        return false;
    }
    store_relaxed(&limit->next_ns, next); /* a race lets one more message through, no worse */
    return true;
}
