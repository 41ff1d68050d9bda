/*
 * The virtio-serial controller: its queues, and the data that flows through them.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "virtio-serial-internal.h"

#define PORT_QUEUE_SIZE 128
#define CONTROL_QUEUE_SIZE 32
#define DISCARD_BYTES (64 * KiB)

const Prop virtio_serial_props[] = {
    PROP(UINT, "max_ports", VirtIOSerial, max_ports, "31", "how many ports it has room for",
         .min = 1, .max = VIRTIO_QUEUE_MAX / SERIAL_PAIR - 1),
    {},
};

static VirtIOSerial *serial_of(VirtIODevice *vdev)
{
    return container_of(vdev, VirtIOSerial, vdev);
}

static VirtQueue *slot_queue(const SerialSlot *slot, unsigned direction)
{
    unsigned pair = slot->nr + (slot->nr >= SERIAL_CONTROL_PAIR);

    return &slot->serial->vdev.vqs[pair * SERIAL_PAIR + direction];
}

/* Not for a control queue. */
static SerialSlot *queue_slot(const VirtQueue *vq)
{
    unsigned pair = vq->index / SERIAL_PAIR;

    return &serial_of(vq->vdev)->slots[pair - (pair > SERIAL_CONTROL_PAIR)];
}

/* ---- Data ---- */

void serial_slot_transmit(SerialSlot *slot)
{
    const SerialPort *port = slot->removal_due ? NULL : serial_slot_port(slot);
    size_t room = port ? char_frontend_room(port->frontend) : DISCARD_BYTES;
    g_autoptr(GByteArray) data = g_byte_array_new();

    if (room && serial_queue_read(slot_queue(slot, SERIAL_FROM_GUEST), &slot->taken, data, room)) {
        main_loop_post(&slot->work);
    }
    if (port && data->len) {
        char_frontend_write(port->frontend, data->data, data->len);
    }
}

/* A driver drops what comes while its end is closed. Without control queues, port 0 is open. */
static bool guest_listens(const SerialPort *port)
{
    return serial_is_multiport(port->slot->serial) ? port->guest_open : port->nr == 0;
}

static void slot_receive(SerialSlot *slot)
{
    const SerialPort *port = serial_slot_port(slot);
    const uint8_t *input;
    size_t size;

    if (!port || !guest_listens(port)) {
        return;
    }
    input = char_frontend_input(port->frontend, &size);
    if (size) {
        char_frontend_consume(port->frontend,
                              serial_queue_write(slot_queue(slot, SERIAL_TO_GUEST), input, size));
    }
}

/* The driver hears that a peer has come before its input, and that it has gone after that. */
static void serve_slot(Work *work)
{
    SerialSlot *slot = container_of(work, SerialSlot, work);

    serial_slot_transmit(slot);
    serial_control_send(slot->serial);
    slot_receive(slot);
    serial_control_send(slot->serial);
}

static void serve_control(Work *work)
{
    VirtIOSerial *serial = container_of(work, VirtIOSerial, control_work);

    if (serial_control_receive(serial)) {
        main_loop_post(work);
    }
    serial_control_send(serial);
}

/* Context of these three: the iothread. */

static void port_refilled(VirtQueue *vq)
{
    main_loop_post(&queue_slot(vq)->work);
}

static void control_refilled(VirtQueue *vq)
{
    main_loop_post(&serial_of(vq->vdev)->control_work);
}

/* Control waits meanwhile. A queue that the driver resets loses its buffers. */
static void port_stopping(VirtQueue *vq)
{
    if (!vq->enabled && vq->index % SERIAL_PAIR == SERIAL_FROM_GUEST) {
        queue_slot(vq)->taken = 0;
    }
}

/* ---- The device ---- */

static void read_config(VirtIODevice *vdev, uint8_t *config)
{
    const struct virtio_console_config ours = { .max_nr_ports = serial_of(vdev)->max_ports };

    memcpy(config, &ours, sizeof(ours));
}

/* An emergency write goes to the first console, and needs no queue. */
static void write_config(VirtIODevice *vdev, const uint8_t *config, unsigned offset, unsigned size)
{
    const VirtIOSerial *serial = serial_of(vdev);

    if (offset != offsetof(struct virtio_console_config, emerg_wr)) {
        return;
    }
    for (unsigned nr = 0; nr < serial->max_ports; nr++) {
        const SerialPort *port = serial_slot_port(&serial->slots[nr]);

        if (port && port->is_console) {
            char_frontend_write(port->frontend, config + offset, 1);
            return;
        }
    }
}

static void reset(VirtIODevice *vdev)
{
    VirtIOSerial *serial = serial_of(vdev);

    serial->driver_ready = false;
    for (unsigned nr = 0; nr < serial->max_ports; nr++) {
        SerialSlot *slot = &serial->slots[nr];

        slot->removal_due = false;
        slot->taken = 0;
        if (serial_slot_port(slot)) {
            serial_port_forget(slot->port);
        }
    }
}

static void describe(VirtIODevice *vdev, json_t *abi)
{
    json_object_set_new(abi, "max_ports", json_integer(serial_of(vdev)->max_ports));
}

/* Any value of .taken is safe: a buffer that is no longer than that counts as done. */
static void state(VirtIODevice *vdev, StateIO *s)
{
    VirtIOSerial *serial = serial_of(vdev);

    state_bool(s, &serial->driver_ready);
    for (unsigned nr = 0; nr < serial->max_ports; nr++) {
        state_bool(s, &serial->slots[nr].removal_due);
        STATE_FIELD(s, serial->slots[nr].taken);
    }
}

static void stop(VirtIODevice *vdev)
{
    VirtIOSerial *serial = serial_of(vdev);

    main_loop_cancel(&serial->control_work);
    for (unsigned nr = 0; nr < serial->max_ports; nr++) {
        main_loop_cancel(&serial->slots[nr].work);
    }
}

static void finalize(VirtIODevice *vdev)
{
    VirtIOSerial *serial = serial_of(vdev);

    machine_remove_bus(serial->bus.parent->machine, &serial->bus);
    g_free(serial->bus.name);
    g_free(serial->slots);
}

static char *bus_name(const Device *dev)
{
    if (dev->id) {
        return g_strconcat(dev->id, ".0", NULL);
    }
    for (unsigned n = 0;; n++) {
        g_autofree char *name = g_strdup_printf("virtio-serial-bus.%u", n);

        if (!machine_find_bus(dev->machine, BUS_VIRTIO_SERIAL, name)) {
            return g_steal_pointer(&name);
        }
    }
}

/* All are in one group. */
static void add_queues(VirtIOSerial *serial)
{
    static const VirtQueueSpec port = { VIRTQUEUE_RECEIVE, PORT_QUEUE_SIZE,
                                        .refilled = port_refilled, .stopping = port_stopping };
    static const VirtQueueSpec control = { VIRTQUEUE_RECEIVE, CONTROL_QUEUE_SIZE,
                                           .refilled = control_refilled };

    for (unsigned i = 0; i < (serial->max_ports + 1) * SERIAL_PAIR; i++) {
        virtio_add_queues(&serial->vdev, 1,
                          i / SERIAL_PAIR == SERIAL_CONTROL_PAIR ? control : port);
    }
}

bool virtio_serial_realize(VirtIOSerial *serial, Device *dev, Error **errp)
{
    static const VirtIODeviceOps ops = {
        .device_id = VIRTIO_ID_CONSOLE,
        .stop = stop,
        .finalize = finalize,
        .read_config = read_config,
        .write_config = write_config,
        .reset = reset,
        .describe = describe,
        .state = state,
    };
    uint64_t features = BIT(VIRTIO_CONSOLE_F_EMERG_WRITE) |
                        (serial->max_ports > 1 ? BIT(VIRTIO_CONSOLE_F_MULTIPORT) : 0);

    serial->control_work.fn = serve_control;
    serial->slots = g_new(SerialSlot, serial->max_ports);
    for (unsigned nr = 0; nr < serial->max_ports; nr++) {
        serial->slots[nr] = (SerialSlot){ serial, nr, .work.fn = serve_slot };
    }
    serial->bus = (Bus){ .kind = BUS_VIRTIO_SERIAL, .name = bus_name(dev), .parent = dev };
    machine_add_bus(dev->machine, &serial->bus);
    add_queues(serial);
    return virtio_init(&serial->vdev, &ops, features, sizeof(struct virtio_console_config), errp);
}
