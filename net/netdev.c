/*
 * The list of netdevs, and what all of their types share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/netdev-type.h"
#include "util/socket.h"

#define TYPE_NAME_WIDTH 8

typedef struct NetdevOptions {
    PropChoice type;
    char *id;
} NetdevOptions;

static PropRegistry types;
static GSList *netdevs;

const Prop netdev_props[] = {
    PROP(REGISTRY, "type", NetdevOptions, type, NULL, "the kind of backend", .registry = &types,
         .required = true),
    PROP(STRING, "id", NetdevOptions, id, NULL, "its name, for a NIC's netdev=", .required = true),
    {},
};

void netdev_type_register(const NetdevType *type)
{
    prop_registry_add(&types, &(PropVariant){ type->name, type->props, type->size, type });
}

bool netdev_print_help(const char *type, Error **errp)
{
    for (const PropVariant *variant = types.variants; variant->name; variant++) {
        if (!type) {
            printf("%-*s %s\n", TYPE_NAME_WIDTH, variant->name,
                   ((const NetdevType *)variant->opaque)->help);
        } else if (!strcmp(type, variant->name)) {
            printf("%s options:\n", type);
            props_print_help(variant->props, stdout);
            return true;
        }
    }
    if (type) {
        error_set(errp, 0, "there is no netdev type '%s'", type);
        error_append_hint(errp, "-netdev help lists the types");
    }
    return !type;
}

/* ---- Options ---- */

static void netdev_free(Netdev *netdev)
{
    props_free(netdev->type->props, netdev);
    g_free(netdev->queues);
    g_free(netdev->id);
    g_free(netdev);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Netdev, netdev_free)

static Netdev *netdev_new(json_t *opts, Error **errp)
{
    NetdevOptions options = { 0 };
    g_autoptr(Netdev) netdev = NULL;

    if (!props_parse(netdev_props, &options, opts, errp)) {
        props_free(netdev_props, &options);
        return NULL;
    }
    netdev = options.type.data;
    netdev->type = options.type.variant->opaque;
    netdev->id = options.id;
    netdev->traits.queues = 1;
    return netdev->type->check(netdev, errp) ? g_steal_pointer(&netdev) : NULL;
}

bool netdev_check(json_t *opts, Error **errp)
{
    g_autoptr(Netdev) netdev = netdev_new(opts, errp);

    return netdev;
}

NetdevTraits netdev_traits(json_t *opts)
{
    g_autoptr(Netdev) netdev = netdev_new(opts, NULL);

    return netdev->traits;
}

/* ---- The list ---- */

int netdev_take_fd(const char *name, Error **errp)
{
    int fd = fd_inherited(name, errp);
    uint64_t number;

    /* No name from getfd is a number. */
    if (fd >= 0 && parse_uint(name, &number) && number > STDERR_FILENO) {
        close((int)number);
    }
    return fd;
}

static Netdev *find(const char *id, Error **errp)
{
    for (GSList *item = netdevs; item; item = item->next) {
        if (!strcmp(((Netdev *)item->data)->id, id)) {
            return item->data;
        }
    }
    error_set(errp, ENODEV, "there is no netdev '%s'", id);
    return NULL;
}

static Netdev *find_unused(const char *id, Error **errp)
{
    Netdev *netdev = find(id, errp);

    if (netdev && netdev->user) {
        error_set(errp, 0, "the netdev '%s' is in use by %s", id, netdev->user);
        return NULL;
    }
    return netdev;
}

static void netdev_close(Netdev *netdev)
{
    if (netdev->type->close) {
        netdev->type->close(netdev);
    }
    for (unsigned i = 0; i < netdev->traits.queues; i++) {
        close_fd(&netdev->queues[i].fd);
        close_fd(&netdev->queues[i].vhost_fd);
    }
    netdevs = g_slist_remove(netdevs, netdev);
    netdev_free(netdev);
}

static void queue_changed(IOWatch *watch)
{
    NetQueue *queue = container_of(watch, NetQueue, watch);

    if (queue->netdev->type->changed) {
        queue->netdev->type->changed(queue);
    }
    queue->ready(queue->opaque);
}

bool netdev_add(json_t *opts, Error **errp)
{
    Netdev *netdev = netdev_new(opts, errp);

    if (!netdev) {
        return false;
    }
    if (find(netdev->id, NULL)) {
        error_set(errp, 0, "there is already a netdev with the id '%s'", netdev->id);
        netdev_free(netdev);
        return false;
    }
    netdev->queues = g_new(NetQueue, netdev->traits.queues);
    for (unsigned i = 0; i < netdev->traits.queues; i++) {
        netdev->queues[i] = (NetQueue){ netdev, -1, -1, .watch.fn = queue_changed };
    }
    if (!netdev->type->open(netdev, errp)) {
        netdev_close(netdev);
        return false;
    }
    netdevs = g_slist_prepend(netdevs, netdev);
    return true;
}

bool netdev_del(const char *id, Error **errp)
{
    Netdev *netdev = find_unused(id, errp);

    if (netdev) {
        netdev_close(netdev);
    }
    return netdev;
}

void netdev_close_all(void)
{
    while (netdevs) {
        netdev_close(netdevs->data);
    }
}

/* ---- For NICs ---- */

Netdev *netdev_claim(const char *id, const char *user, Error **errp)
{
    Netdev *netdev = find_unused(id, errp);

    if (netdev) {
        netdev->user = g_strdup(user);
    }
    return netdev;
}

static void unwatch(void *queue)
{
    net_queue_unwatch(queue);
}

void netdev_release(Netdev *netdev)
{
    for (unsigned i = 0; i < netdev->traits.queues; i++) {
        NetQueue *queue = &netdev->queues[i];

        if (queue->thread) {
            iothread_call(queue->thread, unwatch, queue);
            queue->thread = NULL;
        }
    }
    g_clear_pointer(&netdev->user, g_free);
}

NetQueue *netdev_queue(Netdev *netdev, unsigned index)
{
    assert(index < netdev->traits.queues);
    return &netdev->queues[index];
}

bool netdev_configure(Netdev *netdev, NetdevSettings settings, Error **errp)
{
    bool ok = !netdev->type->configure || netdev->type->configure(netdev, settings, errp);

    netdev->settings = ok ? settings : (NetdevSettings){ 0 };
    return ok;
}

NetSendResult net_queue_send(NetQueue *queue, struct iovec *iov, unsigned count)
{
    return queue->netdev->type->send(queue, iov, count);
}

ssize_t net_queue_receive(NetQueue *queue, struct iovec *iov, unsigned count)
{
    return queue->netdev->type->receive(queue, iov, count);
}

void net_queue_watch(NetQueue *queue)
{
    if (!queue->watched && queue->fd >= 0) {
        queue->watched = !iothread_watch_socket(queue->thread, &queue->watch, queue->fd);
    }
}

void net_queue_unwatch(NetQueue *queue)
{
    if (queue->watched) {
        iothread_unwatch(queue->thread, queue->fd);
        queue->watched = false;
    }
}
