/*
 * A blocking client of QMP, and of the guest agent.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/qmp-client.h"

#include "util/socket.h"

#include <sys/socket.h>

/* A monitor greets a client only once the one before has left. */
#define GREETING_TIMEOUT_S 10
#define MESSAGE_MAX_SIZE (64 * MiB)
#define AGENT_MESSAGE_MAX_SIZE MiB
/* No JSON has this byte. It resets the agent's parser, and precedes the reply to a sync. */
#define AGENT_DELIMITER 0xff

struct QmpClient {
    int sock;
    char *peer; /* for messages */
    uint64_t deadline, max_size;
    unsigned unanswered; /* commands */
    bool saw_event;
    bool broken;     /* a message was left half read */
    size_t received; /* of the present message */
    Error *problem;  /* of read_byte() */
    size_t next, end;
    uint8_t buffer[16 * KiB];
};

static bool fail(const QmpClient *client, int code, const char *what, Error **errp)
{
    if (errp && !*errp) {
        error_set(errp, 0, "%s %s", client->peer, what);
        (*errp)->code = code;
    }
    return false;
}

static bool closed(const QmpClient *client, Error **errp)
{
    return fail(client, ECONNRESET, "has closed the connection", errp);
}

/* Make sure that the buffer has a byte. */
static bool fill(QmpClient *client, Error **errp)
{
    int ready =
        client->next < client->end ? 1 : interrupt_wait(client->sock, client->deadline, errp);
    ssize_t got;

    if (ready <= 0 || client->next < client->end) {
        return ready > 0 || fail(client, ETIMEDOUT, "does not answer", errp);
    }
    got = TEMP_FAILURE_RETRY(read(client->sock, client->buffer, sizeof(client->buffer)));
    client->next = 0;
    client->end = MAX(got, 0);
    return got > 0 || closed(client, errp);
}

/* One at a time, since what follows a message belongs to the next. */
static size_t read_byte(void *buffer, size_t size, void *opaque)
{
    QmpClient *client = opaque;

    if (++client->received > client->max_size) {
        error_set(&client->problem, 0, "%s has sent a message of over %" PRIu64 " MiB",
                  client->peer, client->max_size / MiB);
        return 0;
    }
    if (!fill(client, &client->problem)) {
        return 0;
    }
    *(uint8_t *)buffer = client->buffer[client->next++];
    return 1;
}

/* Wait for the first byte of a message. Giving that up leaves the connection usable. */
static bool await_message(QmpClient *client, Error **errp)
{
    if (client->broken) {
        return fail(client, ECONNRESET, "has sent half a message", errp);
    }
    for (; fill(client, errp); client->next++) {
        if (!g_ascii_isspace(client->buffer[client->next])) {
            return true;
        }
    }
    return false;
}

static json_t *receive(QmpClient *client, Error **errp)
{
    json_t *message;

    if (!await_message(client, errp)) {
        return NULL;
    }
    client->received = 0;
    message = json_load_callback(read_byte, client, JSON_DISABLE_EOF_CHECK, NULL);
    if (!message) {
        client->broken = true;
        error_propagate(errp, g_steal_pointer(&client->problem));
        fail(client, ECONNRESET, "does not speak QMP", errp);
    } else if (json_object_get(message, "event")) {
        client->saw_event = true;
    } else if (client->unanswered) {
        client->unanswered--;
    }
    return message;
}

static bool send_command(QmpClient *client, const char *command, json_t *args, int fd, Error **errp)
{
    g_autoptr(json_t) request = json_pack("{ss so*}", "execute", command, "arguments", args);
    g_autofree char *json = json_dumps(request, JSON_COMPACT);
    g_autofree char *text = g_strconcat(json, "\n", NULL);

    client->unanswered++;
    return socket_send(client->sock, text, strlen(text), &fd, fd >= 0, NULL, NULL) ||
           closed(client, errp);
}

static json_t *take_result(const char *command, json_t *reply, Error **errp)
{
    json_t *result = json_object_get(reply, "return");
    const char *why = json_string_value(json_object_get(json_object_get(reply, "error"), "desc"));

    if (!result) {
        error_setg(errp, "%s: %s", command, why ?: "the reply has no result");
    }
    return json_incref(result);
}

json_t *qmp_client_call_fd(QmpClient *client, const char *command, json_t *args, int fd,
                           Error **errp)
{
    if (!send_command(client, command, args, fd, errp)) {
        return NULL;
    }
    for (;;) {
        g_autoptr(json_t) message = receive(client, errp);

        if (!message) {
            return NULL;
        }
        if (!client->unanswered) {
            return take_result(command, message, errp);
        }
    }
}

json_t *qmp_client_call(QmpClient *client, const char *command, json_t *args, Error **errp)
{
    return qmp_client_call_fd(client, command, args, -1, errp);
}

bool qmp_client_run(QmpClient *client, const char *command, json_t *args, Error **errp)
{
    g_autoptr(json_t) result = qmp_client_call(client, command, args, errp);

    return result;
}

bool qmp_client_wait_event(QmpClient *client, uint64_t deadline, Error **errp)
{
    while (!client->saw_event) {
        uint64_t usual = client->deadline;
        Error *err = NULL;

        client->deadline = MIN(deadline, usual);
        await_message(client, &err);
        client->deadline = usual;
        if (err && err->code == ETIMEDOUT && deadline < usual) {
            error_free(err);
            return true;
        }
        if (!err) {
            json_decref(receive(client, &err));
        }
        if (err) {
            error_propagate(errp, err);
            return false;
        }
    }
    client->saw_event = false;
    return true;
}

void qmp_client_set_deadline(QmpClient *client, uint64_t deadline)
{
    client->deadline = deadline;
}

static QmpClient *client_new(const char *kind, const char *path, uint64_t max_size, Error **errp)
{
    int sock = unix_connect(path, errp);
    QmpClient *client = sock < 0 ? NULL : g_new0(QmpClient, 1);

    if (client) {
        client->sock = sock;
        client->peer = g_strdup_printf("the %s '%s'", kind, path);
        client->deadline = NO_DEADLINE;
        client->max_size = max_size;
    }
    return client;
}

QmpClient *qmp_client_connect(const char *path, Error **errp)
{
    g_autoptr(QmpClient) client = client_new("monitor", path, MESSAGE_MAX_SIZE, errp);
    g_autoptr(json_t) greeting = NULL;

    if (!client) {
        return NULL;
    }
    client->deadline = deadline_in(GREETING_TIMEOUT_S);
    greeting = receive(client, errp);
    if (clock_ns() >= client->deadline) {
        error_append_hint(errp, "a monitor serves one client at a time: wait for the other one, "
                                "or give the server a second -qmp");
    }
    client->deadline = NO_DEADLINE;
    return greeting &&
                   (json_object_get(greeting, "QMP") ||
                    fail(client, ECONNRESET, "does not speak QMP", errp)) &&
                   qmp_client_run(client, "qmp_capabilities", NULL, errp)
               ? g_steal_pointer(&client)
               : NULL;
}

QmpClient *qmp_client_connect_agent(const char *path, Error **errp)
{
    QmpClient *client = client_new("guest agent", path, AGENT_MESSAGE_MAX_SIZE, errp);
    /* A guest need not read what it is sent. */
    struct timeval limit = { .tv_sec = SOCKET_CONNECT_TIMEOUT_S };

    if (client) {
        setsockopt(client->sock, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    }
    return client;
}

bool qmp_client_sync_agent(QmpClient *client, Error **errp)
{
    json_int_t id = g_random_int_range(1, INT32_MAX);

    if (!socket_send(client->sock, &(uint8_t){ AGENT_DELIMITER }, 1, NULL, 0, NULL, NULL) ||
        !send_command(client, "guest-sync-delimited", json_pack("{sI}", "id", id), -1, errp)) {
        return closed(client, errp);
    }
    while (fill(client, errp)) {
        if (client->buffer[client->next++] == AGENT_DELIMITER) {
            client->broken = false;
            g_autoptr(json_t) reply = receive(client, NULL);

            if (json_integer_value(json_object_get(reply, "return")) == id) {
                client->unanswered = 0;
                return true;
            }
        }
    }
    return false;
}

void qmp_client_free(QmpClient *client)
{
    close(client->sock);
    error_free(client->problem);
    g_free(client->peer);
    g_free(client);
}
