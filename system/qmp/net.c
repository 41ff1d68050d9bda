/*
 * QMP commands for NICs and their netdevs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/net/virtio-net.h"
#include "system/qmp.h"
#include "system/qmp/device.h"
#include "system/vm.h"

#define ANNOUNCE_MAX_MS 100000
#define ANNOUNCE_MAX_ROUNDS 1000

typedef struct NetArgs {
    char *name;
    bool up;
    Announcements announcements;
    PROP_LIST_OF(char *) interfaces;
} NetArgs;

static json_t *qmp_netdev_add(void *opts, Error **errp)
{
    Machine *machine = vm_machine(errp);

    if (!machine || !netdev_add(opts, errp)) {
        return NULL;
    }
    json_object_set(machine->netdevs, opts_text(opts, "id"), opts);
    return qmp_ok(true);
}

static const Prop del_args[] = {
    PROP(STRING, "id", NetArgs, name, NULL, "a netdev that no NIC has", .required = true),
    {},
};

static json_t *qmp_netdev_del(void *opaque, Error **errp)
{
    const NetArgs *args = opaque;
    Machine *machine = vm_machine(errp);

    if (!machine || !netdev_del(args->name, errp)) {
        return NULL;
    }
    json_object_del(machine->netdevs, args->name);
    return qmp_ok(true);
}

/* By its own name, or else by its netdev's. */
static VirtIONet *find_nic(const char *name, Error **errp)
{
    VirtIONet *found = NULL;

    for (const GSList *item = virtio_net_list(); item; item = item->next) {
        VirtIONet *net = item->data;

        if (!strcmp(net->vhost.vdev.name, name)) {
            return net;
        }
        found = strcmp(net->conf.netdev, name) ? found : net;
    }
    if (!found) {
        error_set(errp, ENODEV, "there is no NIC '%s'", name);
    }
    return found;
}

static const Prop link_args[] = {
    PROP(STRING, "name", NetArgs, name, NULL, "a NIC, or its netdev", .required = true),
    PROP(BOOL, "up", NetArgs, up, NULL, "whether frames pass", .required = true),
    {},
};

static json_t *qmp_set_link(void *opaque, Error **errp)
{
    const NetArgs *args = opaque;
    VirtIONet *net;

    if (qmp_awaited_device(args->name)) {
        return qmp_postpone();
    }
    net = find_nic(args->name, errp);
    if (net) {
        TAKE_TURN(&net->vhost.vdev.dev->turn);

        virtio_net_set_link(net, args->up);
    }
    return qmp_ok(net);
}

static const Prop query_args[] = {
    PROP(STRING, "name", NetArgs, name, NULL, "only this NIC"),
    {},
};

static json_t *query(const NetArgs *args, json_t *(*describe)(VirtIONet *), Error **errp)
{
    const VirtIONet *only = args->name ? find_nic(args->name, errp) : NULL;
    json_t *list = args->name && !only ? NULL : json_array();

    for (const GSList *item = virtio_net_list(); list && item; item = item->next) {
        if (!only || item->data == only) {
            json_array_append_new(list, describe(item->data));
        }
    }
    return list;
}

static json_t *qmp_query_rx_filter(void *args, Error **errp)
{
    return query(args, virtio_net_query_filter, errp);
}

static json_t *qmp_query_nics(void *args, Error **errp)
{
    return query(args, virtio_net_query, errp);
}

static const Prop announce_args[] = {
    PROP(UINT, "rounds", NetArgs, announcements.rounds, NULL, "how often; 0 only ends earlier ones",
         .max = ANNOUNCE_MAX_ROUNDS, .required = true),
    PROP(UINT, "initial", NetArgs, announcements.initial_ms, NULL,
         "milliseconds between the first two rounds", .max = ANNOUNCE_MAX_MS, .required = true),
    PROP(UINT, "step", NetArgs, announcements.step_ms, NULL, "what each later pause adds",
         .max = ANNOUNCE_MAX_MS, .required = true),
    PROP(UINT, "max", NetArgs, announcements.max_ms, NULL, "the longest pause",
         .max = ANNOUNCE_MAX_MS, .required = true),
    PROP_LIST(STRING, "interfaces", NetArgs, interfaces, "only these NICs"),
    PROP_FIXED("id", NULL, "a NIC has one series of announcements, which the next replaces"),
    {},
};

static json_t *qmp_announce_self(void *opaque, Error **errp)
{
    const NetArgs *args = opaque;
    g_autoptr(GSList) chosen =
        args->interfaces.items ? NULL : g_slist_copy((GSList *)virtio_net_list());

    for (size_t i = 0; args->interfaces.items && i < args->interfaces.count; i++) {
        VirtIONet *net = find_nic(args->interfaces.items[i], errp);

        if (!net) {
            return NULL;
        }
        chosen = g_slist_prepend(chosen, net);
    }
    for (const GSList *item = chosen; item; item = item->next) {
        virtio_net_announce(item->data, args->announcements);
    }
    return qmp_ok(true);
}

static const QmpCommand net_commands[] = {
    { "netdev_add", netdev_props, .run = qmp_netdev_add, .help = "Add the backend of a NIC." },
    { "netdev_del", del_args, sizeof(NetArgs), .run = qmp_netdev_del,
      .help = "Remove the backend of a NIC that is gone." },
    { "set_link", link_args, sizeof(NetArgs), .run = qmp_set_link,
      .help = "Pull a NIC's cable, or plug it in." },
    { "query-rx-filter", query_args, sizeof(NetArgs), .run = qmp_query_rx_filter,
      .concurrent = true, .returns = QMP_LIST(rx_filter_info_type),
      .help = "List which frames each driver wants." },
    { "query-nics", query_args, sizeof(NetArgs), .run = qmp_query_nics, .concurrent = true,
      .returns = QMP_LIST(virtio_net_info_type),
      .help = "List the NICs, with their links and their dropped frames." },
    { "announce-self", announce_args, sizeof(NetArgs), .run = qmp_announce_self,
      .help = "Tell the switches where the guest is, as after a migration." },
    {},
};

QMP_REGISTER(net_commands)
