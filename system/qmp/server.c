/*
 * The QMP server: negotiation, dispatch, replies and events.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qmp.h"

#include "hw/core/device.h"
#include "system/qmp/fds.h"
#include "system/qmp/json-stream.h"
#include "util/chardev-service.h"
#include "util/event.h"
#include "util/main-loop.h"
#include "util/trace.h"

/* Clients choose their commands by this version: the QEMU whose interface virtlane follows. */
#define QEMU_MAJOR 11
#define QEMU_MINOR 1
#define PRETTY_INDENT 4
#define NEGOTIATE "qmp_capabilities"
/* The code of an error whose class is CommandNotFound. No system call fails with it. */
#define CODE_NO_COMMAND (-1)

typedef struct Monitor {
    ChardevService *service; /* the starter's */
    ChardevService *peer;    /* the same, as its thread knows it */
    bool pretty;
    bool negotiated;
    JsonStream stream;
} Monitor;

static GTree *commands; /* by name */

/* Under the BQL. */
static GSList *monitors;
static bool closing;

static pthread_mutex_t listeners_lock = PTHREAD_MUTEX_INITIALIZER;
static GSList *listeners; /* the monitors that have negotiated */

void qmp_register(const QmpCommand *table)
{
    if (!commands) {
        commands = g_tree_new((GCompareFunc)strcmp);
    }
    for (const QmpCommand *command = table; command->name; command++) {
        assert(!g_tree_lookup(commands, command->name));
        g_tree_insert(commands, (void *)command->name, (void *)command);
    }
}

static gboolean add_command(void *name, void *command, void *list)
{
    g_ptr_array_add(list, command);
    return false;
}

GPtrArray *qmp_commands(void)
{
    GPtrArray *list = g_ptr_array_new();

    g_tree_foreach(commands, add_command, list);
    return list;
}

static __thread const QmpCommand *running_command;
static __thread json_t *running_arguments;

const QmpCommand *qmp_running_command(void)
{
    return running_command;
}

static int append_text(const char *buffer, size_t size, void *text)
{
    g_string_append_len(text, buffer, (gssize)size);
    return 0;
}

static bool send_json(Monitor *mon, const json_t *message)
{
    g_autoptr(GString) text = g_string_new(NULL);
    size_t flags = JSON_ENSURE_ASCII | (mon->pretty ? JSON_INDENT(PRETTY_INDENT) : 0);

    if (json_dump_callback(message, append_text, text, flags)) {
        return false;
    }
    g_string_append(text, "\r\n");
    chardev_service_send(mon->peer, text->str, text->len);
    return true;
}

static void broadcast_event(const char *name, json_t *data)
{
    json_int_t now = g_get_real_time();
    g_autoptr(json_t) event =
        json_pack("{s{sIsI}sssO*}", "timestamp", "seconds", now / G_USEC_PER_SEC, "microseconds",
                  now % G_USEC_PER_SEC, "event", name, "data", data);

    pthread_mutex_lock(&listeners_lock);
    for (const GSList *item = listeners; item; item = item->next) {
        send_json(item->data, event);
    }
    pthread_mutex_unlock(&listeners_lock);
}

AT_STARTUP(qmp_events, event_set_sink(broadcast_event))

static json_t *error_reply(const Error *err)
{
    g_autofree char *text =
        err->hint ? g_strdup_printf("%s (%s)", err->message, err->hint) : g_strdup(err->message);
    g_autofree char *desc = g_utf8_make_valid(text, -1);
    const char *class = "GenericError";

    if (err->code == CODE_NO_COMMAND) {
        class = "CommandNotFound";
    } else if (err->code == ENODEV) {
        class = "DeviceNotFound";
    } else if (err->code == ESRCH) {
        class = "DeviceNotActive";
    }
    return json_pack("{s{ssss}}", "error", "class", class, "desc", desc);
}

/* Takes @result. */
static void send_reply(Monitor *mon, json_t *request, json_t *result, const Error *err)
{
    g_autoptr(json_t) reply = result ? json_pack("{so}", "return", result) : error_reply(err);
    json_t *id = json_object_get(request, "id");

    if (id) {
        json_object_set(reply, "id", id);
    }
    if (!send_json(mon, reply) && result) {
        char message[] = "the result holds a name that is not UTF-8";

        send_reply(mon, request, NULL, &(Error){ .message = message });
    }
}

static bool check_request(json_t *request, Error **errp)
{
    json_t *arguments = json_object_get(request, "arguments");
    const char *key;
    json_t *member;

    if (!json_is_object(request)) {
        return error_setg(errp, "QMP input must be a JSON object");
    }
    json_object_foreach (request, key, member) {
        if (!g_strv_contains((const char *[]){ "execute", "arguments", "id", NULL }, key)) {
            return error_setg(errp, "QMP input member '%s' is unexpected", key);
        }
    }
    if (!json_is_string(json_object_get(request, "execute"))) {
        return error_setg(errp, "QMP input needs a string as its member 'execute'");
    }
    if (arguments && !json_is_object(arguments)) {
        return error_setg(errp, "QMP input member 'arguments' must be an object");
    }
    return true;
}

/* NULL-terminated. */
static const char **command_names(void)
{
    GPtrArray *names = qmp_commands();

    for (unsigned i = 0; i < names->len; i++) {
        names->pdata[i] = (char *)((const QmpCommand *)names->pdata[i])->name;
    }
    g_ptr_array_add(names, NULL);
    return (const char **)g_ptr_array_free(names, false);
}

static const QmpCommand *find_command(const Monitor *mon, const char *name, Error **errp)
{
    const QmpCommand *command = g_tree_lookup(commands, name);

    if (mon->negotiated == g_str_equal(name, NEGOTIATE)) {
        error_set(errp, 0, "%s",
                  mon->negotiated ? "the capabilities are negotiated already"
                                  : "send '" NEGOTIATE "' first, to negotiate capabilities");
    } else if (!command) {
        g_autofree const char **names = command_names();

        error_set(errp, 0, "The command %s has not been found", name);
        error_suggest(errp, name, names);
    } else {
        return command;
    }
    (*errp)->code = CODE_NO_COMMAND;
    return NULL;
}

static json_t *run_command(const QmpCommand *command, json_t *arguments, Error **errp)
{
    static const Prop no_args[] = { {} };
    const Prop *props = command->args ? command->args : no_args;
    g_autofree void *args = g_malloc0(command->args_size);
    json_t *result = NULL;

    TRACE(qmp_command, command->name);
    running_command = command;
    running_arguments = arguments;
    if (command->args && !command->args_size) {
        g_autoptr(json_t) object = arguments ? json_incref(arguments) : json_object();

        return command->run(object, errp);
    }
    if (props_parse(props, args, arguments, errp)) {
        result = command->run(args, errp);
    }
    props_free(props, args);
    return result;
}

static json_t *run_locked(const QmpCommand *command, json_t *arguments, Error **errp)
{
    WITH_BQL();
    TAKE_TURN(command->concurrent ? NULL : &machine_turn);

    if (closing) {
        error_set(errp, 0, "the process is ending");
        return NULL;
    }
    return run_command(command, arguments, errp);
}

/* Pairs of a command's name and its arguments. */
static json_t *postponed;

json_t *qmp_postpone(void)
{
    postponed = postponed ?: json_array();
    json_array_append_new(postponed, json_pack("[sO*]", running_command->name, running_arguments));
    return qmp_ok(true);
}

bool qmp_run_postponed(Error **errp)
{
    g_autoptr(json_t) list = g_steal_pointer(&postponed);
    json_t *pair;
    size_t i;

    json_array_foreach (list, i, pair) {
        const char *name = json_string_value(json_array_get(pair, 0));
        g_autoptr(json_t) result =
            run_command(g_tree_lookup(commands, name), json_array_get(pair, 1), errp);

        if (!result) {
            error_prepend(errp, "%s: ", name);
            return false;
        }
    }
    return true;
}

static void handle_request(Monitor *mon, json_t *request)
{
    g_autoptr(Error) err = NULL;
    const QmpCommand *command = NULL;
    json_t *result = NULL;

    if (check_request(request, &err)) {
        command = find_command(mon, opts_text(request, "execute"), &err);
    }
    if (command) {
        json_t *arguments = json_object_get(request, "arguments");

        result = run_locked(command, arguments, &err);
    }
    if (!result || mon->negotiated) {
        send_reply(mon, request, result, err);
        return;
    }
    /* Under the lock, no event overtakes this reply, and none after it is missed. */
    pthread_mutex_lock(&listeners_lock);
    send_reply(mon, request, result, NULL);
    listeners = g_slist_prepend(listeners, mon);
    mon->negotiated = true;
    pthread_mutex_unlock(&listeners_lock);
}

static size_t monitor_input(void *opaque, const char *data, size_t size)
{
    Monitor *mon = opaque;
    g_autoptr(json_t) request = NULL;
    g_autoptr(Error) err = NULL;
    size_t taken = json_stream_feed(&mon->stream, data, size, &request, &err);

    if (request) {
        handle_request(mon, request);
    } else if (err) {
        send_reply(mon, NULL, NULL, err);
    }
    qmp_fds_advance(request || err, data + taken, size - taken);
    return taken;
}

static json_t *qmp_query_version(void *args, Error **errp)
{
    return json_pack("{s{sisisi}ss}", "qemu", "micro", 0, "minor", QEMU_MINOR, "major", QEMU_MAJOR,
                     "package", "virtlane " VIRTLANE_VERSION);
}

typedef struct DisconnectHook {
    void (*fn)(void *opaque);
    void *opaque;
} DisconnectHook;

static __thread GSList *disconnect_hooks;

void qmp_on_disconnect(void (*fn)(void *opaque), void *opaque)
{
    DisconnectHook hook = { fn, opaque };

    disconnect_hooks = g_slist_prepend(disconnect_hooks, g_memdup2(&hook, sizeof(hook)));
}

static void run_disconnect_hooks(void)
{
    while (disconnect_hooks) {
        g_autofree DisconnectHook *hook = disconnect_hooks->data;
        WITH_BQL();

        disconnect_hooks = g_slist_remove(disconnect_hooks, hook);
        hook->fn(hook->opaque);
    }
}

static void monitor_connection(ChardevService *service, void *opaque, bool up)
{
    Monitor *mon = opaque;

    if (up) {
        g_autoptr(json_t) greeting = json_pack("{s{sos[]}}", "QMP", "version",
                                               qmp_query_version(NULL, NULL), "capabilities");

        mon->peer = service;
        send_json(mon, greeting);
        return;
    }
    pthread_mutex_lock(&listeners_lock);
    listeners = g_slist_remove(listeners, mon);
    pthread_mutex_unlock(&listeners_lock);
    mon->negotiated = false;
    json_stream_reset(&mon->stream);
    run_disconnect_hooks();
    qmp_fds_disconnected();
}

bool qmp_monitor_add(const char *chardev, bool pretty, Error **errp)
{
    static const ChardevServiceOps ops = { "qmp", monitor_connection, monitor_input,
                                           qmp_fds_received };
    Monitor *mon = g_new0(Monitor, 1);

    mon->pretty = pretty;
    mon->service = chardev_service_start(chardev, &ops, mon, errp);
    if (!mon->service) {
        g_free(mon);
        return false;
    }
    monitors = g_slist_prepend(monitors, mon);
    return true;
}

static void monitor_close(void *opaque)
{
    Monitor *mon = opaque;

    chardev_service_stop(mon->service);
    g_free(mon);
}

void qmp_monitor_close_all(void)
{
    closing = true;
    g_slist_free_full(g_steal_pointer(&monitors), monitor_close);
}

typedef struct CapabilitiesArgs {
    PROP_LIST_OF(char *) enable;
} CapabilitiesArgs;

static const Prop capabilities_args[] = {
    PROP_LIST(STRING, "enable", CapabilitiesArgs, enable, "capabilities from the greeting"),
    {},
};

static json_t *qmp_capabilities(void *opaque, Error **errp)
{
    const CapabilitiesArgs *args = opaque;

    if (args->enable.count) {
        error_set(errp, 0, "'enable' must be an empty list: the greeting offers no capability");
        return NULL;
    }
    return qmp_ok(true);
}

static json_t *qmp_query_commands(void *args, Error **errp)
{
    g_autofree const char **names = command_names();
    json_t *list = json_array();

    for (const char **name = names; *name; name++) {
        json_array_append_new(list, json_pack("{ss}", "name", *name));
    }
    return list;
}

static const PropType command_info_type =
    PROP_TYPE("CommandInfo", MEMBER(STRING, "name", "the command"));
static const PropType version_triple_type =
    PROP_TYPE("VersionTriple", MEMBER(UINT, "major", "its first number"),
              MEMBER(UINT, "minor", "its second"), MEMBER(UINT, "micro", "its third"));
static const PropType version_info_type =
    PROP_TYPE("VersionInfo",
              MEMBER(STRUCT, "qemu", "the QEMU whose interface virtlane follows",
                     .type = &version_triple_type),
              MEMBER(STRING, "package", "virtlane's name and version"));

static const QmpCommand monitor_commands[] = {
    { NEGOTIATE, capabilities_args, sizeof(CapabilitiesArgs), qmp_capabilities, .concurrent = true,
      .help = "Begin a session. It has to be the first command." },
    { "query-commands", .run = qmp_query_commands, .concurrent = true,
      .returns = QMP_LIST(command_info_type), .help = "List the commands." },
    { "query-version", .run = qmp_query_version, .concurrent = true,
      .returns = QMP_STRUCT(version_info_type), .help = "Show the version." },
    {},
};

QMP_REGISTER(monitor_commands)
