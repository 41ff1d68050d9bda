/*
 * Exports that could not start, and are tried again while the others serve.
 *
 * Meanwhile the socket hangs up on whoever connects. QEMU would wait for an answer there with its
 * monitor locked.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/deferred.h"

#include "export/export.h"
#include "export/listener.h"
#include "util/main-loop.h"
#include "util/service.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define RETRY_MS 2000

typedef struct Deferred {
    json_t *opts;
    ExportPrepareFn *prepare;
    Listener listener;
    Error *why; /* NULL once it has started */
    int wake_fd;
    pthread_t thread;
    bool thread_started, stopping;
} Deferred;

static GList *deferred;

static const char *id_of(const Deferred *export)
{
    return opts_text(export->opts, "id") ?: "";
}

static void tell_status(void)
{
    g_autoptr(GString) status = g_string_new("STATUS=");

    for (const GList *item = deferred; item; item = item->next) {
        const Deferred *export = item->data;

        if (export->why && !export->stopping) {
            g_string_append_printf(status, "%s is not served: %s. ", id_of(export),
                                   export->why->message);
        }
    }
    g_autofree char *line = g_utf8_make_valid(g_strdelimit(status->str, "\n", ' '), -1);

    service_notify(line);
}

/* Takes @why. */
static void set_cause(Deferred *export, Error *why)
{
    bool is_news = !export->why || !why || strcmp(export->why->message, why->message) != 0;

    error_free(export->why);
    export->why = why;
    if (!is_news) {
        return;
    }
    if (why) {
        Error *copy = NULL;

        error_set(&copy, 0, "%s is not served, and will be tried again: %s", id_of(export),
                  why->message);
        copy->hint = g_strdup(why->hint);
        error_report_err(copy);
    } else {
        note_report("%s is served now", id_of(export));
    }
    tell_status();
}

void export_defer(json_t *opts, Error *why, ExportPrepareFn *prepare)
{
    Deferred *export = g_new0(Deferred, 1);

    export->opts = json_incref(opts);
    export->prepare = prepare;
    export->wake_fd = eventfd(0, EFD_CLOEXEC);
    /* Now, since the sandbox will allow no new socket. */
    if (props_apply(listener_props, &export->listener, opts, NULL) &&
        listener_open(&export->listener, NULL)) {
        listener_park(&export->listener);
    }
    deferred = g_list_append(deferred, export);
    set_cause(export, why);
}

static void hang_up(const Deferred *export)
{
    for (int sock; export->listener.open &&
                   (sock = accept4(export->listener.fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;) {
        close(sock);
    }
}

/* True if somebody has connected. */
static bool await_reason(const Deferred *export)
{
    struct pollfd fds[] = { { export->wake_fd, POLLIN },
                            { export->listener.open ? export->listener.fd : -1, POLLIN } };
    WITHOUT_BQL();

    return poll(fds, G_N_ELEMENTS(fds), RETRY_MS) > 0 && fds[1].revents;
}

static void *retry(void *opaque)
{
    Deferred *export = opaque;
    WITH_BQL();

    while (export->why && !export->stopping) {
        bool has_caller = await_reason(export);
        Error *err = NULL;

        /* Trying for a lock takes longer than a caller should wait. */
        if (export_exists(id_of(export))) {
            set_cause(export, NULL);
        } else if (!export->stopping && !(has_caller && export->why->code == EAGAIN)) {
            set_cause(export, export->prepare(export->opts, &err) && export_add(export->opts, &err)
                                  ? NULL
                                  : err);
        }
        hang_up(export);
    }
    return NULL;
}

bool export_retry_deferred(Error **errp)
{
    for (const GList *item = deferred; item; item = item->next) {
        Deferred *export = item->data;

        export->thread_started = thread_start(&export->thread, "export-retry", retry, export, errp);
        if (!export->thread_started) {
            return false;
        }
    }
    return true;
}

static void end(Deferred *export)
{
    export->stopping = true;
    eventfd_write(export->wake_fd, 1);
    if (export->thread_started) {
        WITHOUT_BQL();

        pthread_join(export->thread, NULL);
    }
    deferred = g_list_remove(deferred, export);
    listener_close(&export->listener);
    props_free(listener_props, &export->listener);
    close_fd(&export->wake_fd);
    error_free(export->why);
    json_decref(export->opts);
    g_free(export);
}

bool deferred_del(const char *id)
{
    for (const GList *item = deferred; item; item = item->next) {
        Deferred *export = item->data;

        if (export->why && !export->stopping && g_str_equal(id_of(export), id)) {
            end(export);
            tell_status();
            return true;
        }
    }
    return false;
}

void deferred_del_all(void)
{
    while (deferred) {
        end(deferred->data);
    }
}

void deferred_query(json_t *list)
{
    for (const GList *item = deferred; item; item = item->next) {
        const Deferred *export = item->data;

        if (export->why) {
            json_array_append_new(
                list,
                json_pack("{s:o, s:o, s:o, s:b, s:o}", "id", json_text(id_of(export)), "type",
                          json_text(opts_text(export->opts, "type") ?: ""), "node-name",
                          json_text(opts_text(export->opts, "node-name") ?: ""), "shutting-down",
                          export->stopping, "error", json_text(export->why->message)));
        }
    }
}
