/*
 * An iothread that talks to the NBD server itself, while the node's thread has nothing to do.
 *
 * It gives the duty back when something would have to wait or take long, and after a short while
 * in any case, since the timeouts are the node's thread's to keep.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#define HANDBACK_NS (20 * NS_PER_MS)

static void stand_down(NbdChannel *channel)
{
    NbdClient *s = channel->base.node->state;

    channel->stands_in = false;
    iothread_unwatch(channel->base.thread, s->events_fd);
    pthread_mutex_unlock(&s->duty);
    eventfd_write(s->wake_fd, 1);
}

static void handback_due(IOTimer *timer)
{
    stand_down(container_of(timer, NbdChannel, handback));
}

static void stand_down_early(void *opaque)
{
    NbdChannel *channel = opaque;

    if (channel->stands_in) {
        iothread_timer_cancel(channel->base.thread, &channel->handback);
        stand_down(channel);
    }
}

/* The event may be from before it stood down. */
static void events_ready(IOWatch *watch)
{
    NbdChannel *channel = container_of(watch, NbdChannel, watch);

    if (channel->stands_in && !nbd_client_receive(channel->base.node->state)) {
        stand_down_early(channel);
    }
}

/* A socket leaves the set when it is closed. */
static bool gather_sockets(NbdClient *s)
{
    for (unsigned i = 0; i < s->connections; i++) {
        if (epoll_ctl(s->events_fd, EPOLL_CTL_ADD, libnbd.nbd_aio_get_fd(s->handles[i]),
                      &(struct epoll_event){ .events = EPOLLIN }) &&
            errno != EEXIST) {
            return false;
        }
    }
    return true;
}

static bool stand_in(NbdClient *s, NbdChannel *channel)
{
    IOThread *thread = channel->base.thread;

    if (pthread_mutex_trylock(&s->duty)) {
        return false;
    }
    channel->watch.fn = events_ready;
    channel->handback.fn = handback_due;
    /* The last stand-in may have left work that the node's thread has not seen yet. */
    channel->stands_in = TAILQ_EMPTY(&s->sent) && TAILQ_EMPTY(&s->waiting) && gather_sockets(s) &&
                         !iothread_watch(thread, &channel->watch, s->events_fd);
    if (channel->stands_in) {
        iothread_timer_start(thread, &channel->handback, iothread_turn_ns(thread) + HANDBACK_NS);
    } else {
        pthread_mutex_unlock(&s->duty);
    }
    return channel->stands_in;
}

void nbd_channel_submit(NodeChannel *base, BlockRequest *req)
{
    NbdChannel *channel = container_of(base, NbdChannel, base);
    NbdClient *s = base->node->state;

    block_begin_remote(base, req);
    if (req->bytes > IOTHREAD_TURN_BYTES / 2) {
        stand_down_early(channel);
        nbd_client_enqueue(s, req);
    } else if (!channel->stands_in && !stand_in(s, channel)) {
        nbd_client_enqueue(s, req);
    } else if (!nbd_client_send(s, req)) {
        stand_down_early(channel);
    }
}

void nbd_channel_close(NodeChannel *base)
{
    NbdChannel *channel = container_of(base, NbdChannel, base);

    if (gettid() == iothread_tid(base->thread)) {
        stand_down_early(channel);
    } else {
        iothread_call(base->thread, stand_down_early, channel);
    }
}
