/*
 * virtserialport and virtconsole: the devices on a virtio-serial controller's bus.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-serial-internal.h"

#define AUTO_NR UINT32_MAX

static const EventType events[] = {
    { "VSERPORT_CHANGE",
      PROP_TABLE(MEMBER(STRING, "id", "the port's device"),
                 MEMBER(BOOL, "open", "the guest has it open")),
      "The guest has opened or closed a virtio-serial port." },
    {},
};

EVENT_REGISTER(events)

static SerialPort *port_of(Device *dev)
{
    return container_of(dev, SerialPort, dev);
}

static void wake(void *opaque)
{
    const SerialPort *port = opaque;

    main_loop_post(&port->slot->work);
}

static void show_guest_open(const SerialPort *port)
{
    char_frontend_set_open(port->frontend, port->guest_open || port->is_console);
}

void serial_port_set_guest_open(SerialPort *port, bool open)
{
    if (port->guest_open == open) {
        return;
    }
    port->guest_open = open;
    show_guest_open(port);
    if (port->dev.id) {
        event_throttle_emit(&port->changes, "VSERPORT_CHANGE",
                            json_pack("{ss sb}", "id", port->dev.id, "open", open));
    }
    wake(port);
}

void serial_port_forget(SerialPort *port)
{
    port->stage = PORT_NEW;
    port->host_open = false;
    serial_port_set_guest_open(port, false);
}

/* ---- Realize ---- */

/* A guest finds its ports by name, whichever controller they are on. */
static bool check_name(const SerialPort *port, Error **errp)
{
    const GPtrArray *devices = port->dev.machine->devices;

    if (!*port->name || strlen(port->name) > SERIAL_MAX_NAME) {
        return error_setg(errp, "name must have 1 to %d bytes", SERIAL_MAX_NAME);
    }
    for (unsigned i = 0; i < devices->len; i++) {
        Device *other = devices->pdata[i];

        if (other->type->bus == BUS_VIRTIO_SERIAL && !g_strcmp0(port_of(other)->name, port->name)) {
            error_set(errp, 0, "%s has the name '%s' already", other->label, port->name);
            error_append_hint(errp, "give each port a name of its own");
            return false;
        }
    }
    return true;
}

/* A driver that knows of only one port takes number 0 for a console. */
static bool choose_number(SerialPort *port, const VirtIOSerial *serial, Error **errp)
{
    uint32_t first = port->is_console ? 0 : 1, nr = port->nr == AUTO_NR ? first : port->nr;

    while (port->nr == AUTO_NR && nr < serial->max_ports && serial->slots[nr].port) {
        nr++;
    }
    if (nr >= serial->max_ports) {
        error_set(errp, 0, "%s has no port number %" PRIu32, serial->bus.name, nr);
        error_append_hint(errp, "raise the controller's max_ports, or add another controller");
        return false;
    }
    if (nr < first || serial->slots[nr].port) {
        error_set(errp, 0, "nr=%" PRIu32 " is taken by %s", nr,
                  nr < first ? "the first virtconsole" : serial->slots[nr].port->dev.label);
        error_append_hint(errp, "leave nr out to get a free number");
        return false;
    }
    port->nr = nr;
    return true;
}

static bool port_realize(Device *dev, Error **errp)
{
    VirtIOSerial *serial = container_of(dev->bus, VirtIOSerial, bus);
    SerialPort *port = port_of(dev);

    if (dev->hotplugged && serial->max_ports == 1) {
        error_set(errp, 0, "%s cannot tell the guest of a new port", serial->bus.name);
        error_append_hint(errp, "that takes a controller with max_ports=2 or more");
        return false;
    }
    if (!machine_check_reference(dev->machine->chardevs, port->chardev, "-chardev", errp) ||
        (port->name && !check_name(port, errp)) || !choose_number(port, serial, errp)) {
        return false;
    }
    port->slot = &serial->slots[port->nr];
    port->slot->port = port;
    return true;
}

static bool console_realize(Device *dev, Error **errp)
{
    port_of(dev)->is_console = true;
    return port_realize(dev, errp);
}

static void port_finalize(Device *dev)
{
    if (port_of(dev)->slot) {
        port_of(dev)->slot->port = NULL;
    }
}

/* ---- The other hooks ---- */

static bool port_start(Device *dev, Error **errp)
{
    SerialPort *port = port_of(dev);
    const CharFrontendConf conf = {
        .chardev = port->chardev,
        .user = dev->label,
        /* Linux spins, with interrupts off, until a console's output has been taken. */
        .stall = port->is_console ? CHAR_STALL_DROP : CHAR_STALL_WAIT,
        .ready = wake,
        .opaque = port,
    };

    port->frontend = char_frontend_new(&conf, errp);
    if (!port->frontend) {
        return false;
    }
    show_guest_open(port);
    wake(port);
    return true;
}

static void port_stop(Device *dev)
{
    SerialPort *port = port_of(dev);
    bool machine_ends = !dev->machine->running && !port->unplugged;

    port->slot->removal_due |= port->stage != PORT_NEW;
    event_throttle_cancel(&port->changes);
    char_frontend_free(g_steal_pointer(&port->frontend), machine_ends);
    wake(port);
}

/* The protocol has no way to ask the guest first. */
static bool port_unplug_request(Device *dev, Error **errp)
{
    port_of(dev)->unplugged = true;
    machine_unplugged(dev);
    return true;
}

static void port_describe(Device *dev, json_t *abi)
{
    const SerialPort *port = port_of(dev);

    json_object_set_new(abi, "bus", json_string(dev->bus->name));
    json_object_set_new(abi, "nr", json_integer(port->nr));
    json_object_set_new(abi, "name", json_text(port->name ?: ""));
}

/* If the peer here differs from what the driver knows, it is told so once it runs. */
static void port_state(Device *dev, StateIO *s)
{
    SerialPort *port = port_of(dev);
    uint8_t stage = port->stage;

    STATE_FIELD(s, stage);
    state_bool(s, &port->guest_open);
    state_bool(s, &port->host_open);
    if (stage > PORT_UP) {
        state_fail(s, "a port has no stage %u", stage);
    }
    if (s->loading && state_ok(s)) {
        port->stage = stage;
        show_guest_open(port);
    }
}

static const Prop port_props[] = {
    PROP(STRING, "chardev", SerialPort, chardev, NULL, "where it leads", .required = true),
    PROP(STRING, "name", SerialPort, name, NULL, "what the guest finds it by"),
    PROP(UINT, "nr", SerialPort, nr, "4294967295", "its number; automatic: the first free one"),
    {},
};

static const PropGroup port_groups[] = { { "virtio-serial-port", port_props }, {} };

#define PORT_TYPE(name_, help_, realize_)                                                          \
    {                                                                                              \
        .name = (name_), .help = (help_), .size = sizeof(SerialPort), .bus = BUS_VIRTIO_SERIAL,    \
        .groups = port_groups, .realize = (realize_), .start = port_start, .stop = port_stop,      \
        .finalize = port_finalize, .unplug_request = port_unplug_request,                          \
        .describe = port_describe, .state = port_state,                                            \
    }

static const DeviceType virtserialport =
    PORT_TYPE("virtserialport", "a channel to a program in the guest", port_realize);
static const DeviceType virtconsole =
    PORT_TYPE("virtconsole", "a console on a virtio-serial controller", console_realize);

DEVICE_TYPE_REGISTER(virtserialport)
DEVICE_TYPE_REGISTER(virtconsole)
