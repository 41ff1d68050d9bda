/*
 * -nic and -netdev.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "net/netdev.h"
#include "system/options/keyval.h"
#include "system/options/table.h"

#define NIC_MODEL "virtio-net-pci"

static json_t *parse_netdev(const OptionUse *use, Error **errp)
{
    static const char *const repeatable[] = { "hostfwd", "dnssearch", NULL };

    return keyval_parse_lists(use->arg, use->option->key, repeatable, errp);
}

bool option_add_netdev(const OptionUse *use, Error **errp)
{
    return option_add_opts(use, parse_netdev(use, errp));
}

/* Move the NIC's own members out of @opts, into the options of a -device. */
static json_t *take_device(json_t *opts, Error **errp)
{
    typedef struct Nic {
        unsigned model;
        char *mac;
    } Nic;
    static const char *const models[] = {
        NIC_MODEL, NIC_MODEL "-transitional", NIC_MODEL "-non-transitional", "virtio", NULL,
    };
    static const Prop props[] = {
        PROP(ENUM, "model", Nic, model, NIC_MODEL, "the device", .choices = models),
        PROP(STRING, "mac", Nic, mac, NULL, "its address"),
        {},
    };
    json_t *device = NULL;
    Nic nic = { 0 };

    if (props_take(props, &nic, opts, errp)) {
        const char *model = models[nic.model];

        device = opts_with_text("driver", strcmp(model, "virtio") ? model : NIC_MODEL);
        opts_set_text(device, "mac", nic.mac);
        json_object_set(device, "netdev", json_object_get(opts, "id"));
    }
    props_free(props, &nic);
    return device;
}

bool option_add_nic(const OptionUse *use, Error **errp)
{
    g_autoptr(json_t) opts = parse_netdev(use, errp);
    json_t *device;

    if (!opts) {
        return false;
    }
    if (!g_strcmp0(opts_text(opts, "type"), "none")) {
        return json_object_size(opts) == 1 || error_setg(errp, "'none' takes no parameters");
    }
    g_autoptr(json_t) defaults =
        json_pack("{ss so}", "type", "user", "id",
                  json_sprintf("#net%u", use->config->entries[SECTION_NETDEV]->len));

    json_object_update_missing(opts, defaults);
    device = take_device(opts, errp);
    if (device) {
        config_add(use->config, SECTION_NETDEV, g_steal_pointer(&opts), use->source);
        config_add(use->config, SECTION_DEVICE, device, use->source);
    }
    return device;
}

bool help_netdevs(const char *topic, Error **errp)
{
    return netdev_print_help(topic, errp);
}
