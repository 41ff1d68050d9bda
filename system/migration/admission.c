/*
 * A destination's wait for a source that can prove itself with TLS.
 *
 * All who connect shake hands side by side, so one that stalls or fails holds up no other.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "stream.h"

#include <poll.h>
#include <sys/socket.h>

/* One more takes the place of the oldest. */
#define MAX_CALLERS 128
#define PLAIN_REFUSAL "it demands TLS, so the source needs tls-creds too"

typedef struct Caller {
    SocketStream stream;
    short events;
} Caller;

typedef struct Admission {
    Channel *channel;
    Caller callers[MAX_CALLERS]; /* the oldest first */
    unsigned count;
    RateLimit log_limit;
} Admission;

static void dismiss(Admission *admission, unsigned index)
{
    Caller *caller = &admission->callers[index];

    socket_stream_close(&caller->stream);
    memmove(caller, caller + 1, (--admission->count - index) * sizeof(*caller));
}

static void refuse(Admission *admission, unsigned index, const Error *why)
{
    const SocketStream *stream = &admission->callers[index].stream;

    if (rate_limit_allow(&admission->log_limit)) {
        warn_report("migration: refusing a peer, and waiting on: %s", why->message);
    }
    if (tls_peer_is_plain(stream)) {
        Channel plain = { .kind = CHANNEL_FD, .peer.fd = stream->fd, .cancel_fd = -1 };

        stream_write(&plain, SECTION_TYPE_REFUSED, PLAIN_REFUSAL, strlen(PLAIN_REFUSAL), NULL);
    }
    dismiss(admission, index);
}

static void hear(Admission *admission, unsigned index)
{
    Caller *caller = &admission->callers[index];
    g_autoptr(Error) err = NULL;

    caller->events = tls_continue(&caller->stream, &err);
    if (err) {
        refuse(admission, index, err);
    } else if (!caller->events) {
        admission->channel->peer = socket_stream_steal(&caller->stream);
    }
}

static bool take_call(Admission *admission, Error **errp)
{
    g_autoptr(Error) err = NULL;
    int sock = -1;

    if (!channel_take_call(admission->channel, &sock, &err)) {
        if (!admission->count) {
            error_propagate(errp, g_steal_pointer(&err));
            return false;
        }
        dismiss(admission, 0); /* its descriptor may be what is lacking */
    }
    if (sock < 0) {
        return true;
    }
    if (admission->count == MAX_CALLERS) {
        dismiss(admission, 0);
    }
    Caller *caller = &admission->callers[admission->count++];

    *caller = (Caller){ { sock }, POLLIN };
    return tls_start(&caller->stream, admission->channel->tls, NULL, errp);
}

static bool serve_callers(Admission *admission, Error **errp)
{
    const Channel *channel = admission->channel;
    struct pollfd fds[MAX_CALLERS + 2];
    unsigned count = admission->count;

    for (unsigned i = 0; i < count; i++) {
        fds[i] = (struct pollfd){ admission->callers[i].stream.fd, admission->callers[i].events };
    }
    fds[count] = (struct pollfd){ channel->listen_fd, POLLIN };
    fds[count + 1] = (struct pollfd){ channel->cancel_fd, POLLIN };
    if (TEMP_FAILURE_RETRY(poll(fds, count + 2, -1)) < 0) {
        return error_setg_errno(errp, errno, "cannot wait for the source");
    }
    if (!channel_sleep(channel, 0, errp)) { /* notice a cancel */
        return false;
    }
    for (unsigned i = count; i-- && channel->peer.fd < 0;) {
        if (fds[i].revents) {
            hear(admission, i);
        }
    }
    return channel->peer.fd >= 0 || !fds[count].revents || take_call(admission, errp);
}

bool channel_admit_source(Channel *channel, Error **errp)
{
    Admission admission = { channel };
    bool ok = true;

    while (ok && channel->peer.fd < 0) {
        ok = serve_callers(&admission, errp);
    }
    while (admission.count) {
        dismiss(&admission, admission.count - 1);
    }
    return ok;
}
