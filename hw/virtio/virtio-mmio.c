/*
 * The virtio MMIO transport, version 2: a slot of registers and one interrupt line for each
 * device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/virtio-mmio.h"
#include "common-regs.h"
#include "doorbell.h"
#include "hw/core/interrupts.h"

#include <linux/virtio_mmio.h>

#define MMIO_MAGIC 0x74726976  /* "virt" */
#define MMIO_VENDOR 0x554d4551 /* "QEMU", as guests are used to */
#define MMIO_VERSION 2
#define MMIO_QUEUE_RESET 0x0c0 /* virtio 1.2 has it, and Linux's header does not */

typedef struct VirtIOMMIOBus {
    Device dev;
    Bus bus;
    VirtIOMMIOBusConf conf;
    unsigned used;
} VirtIOMMIOBus;

typedef struct VirtIOMMIO {
    VirtIODevice *vdev;
    VirtIOMMIOBus *bus;
    unsigned slot;
    IoRegion region;
    VirtQueueDoorbell *doorbells;

    CommonRegs regs;
    uint32_t interrupt_status; /* iothreads set bits */
    bool raised;
    Work irq_work;
} VirtIOMMIO;

typedef struct BoundType {
    DeviceType type;
    const VirtIOMMIOType *binding;
} BoundType;

static const CommonReg common_regs_at[VIRTIO_MMIO_CONFIG] = {
    [VIRTIO_MMIO_DEVICE_FEATURES] = COMMON_REG_DEVICE_FEATURE,
    [VIRTIO_MMIO_DEVICE_FEATURES_SEL] = COMMON_REG_DEVICE_FEATURE_SELECT,
    [VIRTIO_MMIO_DRIVER_FEATURES] = COMMON_REG_DRIVER_FEATURE,
    [VIRTIO_MMIO_DRIVER_FEATURES_SEL] = COMMON_REG_DRIVER_FEATURE_SELECT,
    [VIRTIO_MMIO_QUEUE_SEL] = COMMON_REG_QUEUE_SELECT,
    [VIRTIO_MMIO_QUEUE_NUM] = COMMON_REG_QUEUE_SIZE,
    [VIRTIO_MMIO_QUEUE_READY] = COMMON_REG_QUEUE_ENABLE,
    [VIRTIO_MMIO_QUEUE_DESC_LOW] = COMMON_REG_QUEUE_DESC_LOW,
    [VIRTIO_MMIO_QUEUE_DESC_HIGH] = COMMON_REG_QUEUE_DESC_HIGH,
    [VIRTIO_MMIO_QUEUE_AVAIL_LOW] = COMMON_REG_QUEUE_DRIVER_LOW,
    [VIRTIO_MMIO_QUEUE_AVAIL_HIGH] = COMMON_REG_QUEUE_DRIVER_HIGH,
    [VIRTIO_MMIO_QUEUE_USED_LOW] = COMMON_REG_QUEUE_DEVICE_LOW,
    [VIRTIO_MMIO_QUEUE_USED_HIGH] = COMMON_REG_QUEUE_DEVICE_HIGH,
    [MMIO_QUEUE_RESET] = COMMON_REG_QUEUE_RESET,
};

/* ---- The bus ---- */

static bool bus_realize(Device *dev, Error **errp)
{
    VirtIOMMIOBus *bus = container_of(dev, VirtIOMMIOBus, dev);

    bus->bus = (Bus){ .kind = BUS_MMIO, .name = g_strdup("virtio-mmio-bus") };
    bus->conf = *(const VirtIOMMIOBusConf *)dev->wiring;
    machine_add_bus(dev->machine, &bus->bus);
    return true;
}

static void bus_finalize(Device *dev)
{
    VirtIOMMIOBus *bus = container_of(dev, VirtIOMMIOBus, dev);

    machine_remove_bus(dev->machine, &bus->bus);
    g_free(bus->bus.name);
}

const DeviceType virtio_mmio_bus_type = {
    .name = "virtio-mmio-bus",
    .size = sizeof(VirtIOMMIOBus),
    .realize = bus_realize,
    .finalize = bus_finalize,
};

unsigned virtio_mmio_slots_used(const Machine *machine)
{
    return container_of(board_device(machine, &virtio_mmio_bus_type), VirtIOMMIOBus, dev)->used;
}

/* ---- The interrupt ---- */

static void update_irq(VirtIOMMIO *vm)
{
    bool raised = load_relaxed(&vm->interrupt_status);

    if (raised != vm->raised) {
        vm->raised = raised;
        machine_set_irq(vm->bus->dev.machine, vm->bus->conf.first_gsi + vm->slot, raised);
    }
}

static void irq_work_fn(Work *work)
{
    update_irq(container_of(work, VirtIOMMIO, irq_work));
}

static void acknowledge(VirtIOMMIO *vm, uint32_t bits)
{
    /* The driver's look at the rings comes after this; pairs with notify_queue(). */
    atomic_and(&vm->interrupt_status, ~bits);
    update_irq(vm);
}

static void notify_queue(VirtQueue *vq)
{
    VirtIOMMIO *vm = vq->vdev->transport_state;

    atomic_or(&vm->interrupt_status, VIRTIO_MMIO_INT_VRING); /* pairs with acknowledge() */
    main_loop_post(&vm->irq_work);
}

static void notify_config(VirtIODevice *vdev)
{
    VirtIOMMIO *vm = vdev->transport_state;

    atomic_or(&vm->interrupt_status, VIRTIO_MMIO_INT_CONFIG);
    update_irq(vm);
}

static const VirtIOTransportOps transport_ops = {
    .notify = notify_queue,
    .notify_config = notify_config,
};

/* ---- The registers ---- */

static void reset_virtio(VirtIOMMIO *vm)
{
    virtio_reset(vm->vdev);
    vm->regs = (CommonRegs){};
    acknowledge(vm, UINT32_MAX);
}

static uint32_t read_register(VirtIOMMIO *vm, unsigned offset)
{
    VirtQueue *vq = common_regs_queue(&vm->regs, vm->vdev);

    switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
        return MMIO_MAGIC;
    case VIRTIO_MMIO_VERSION:
        return MMIO_VERSION;
    case VIRTIO_MMIO_DEVICE_ID:
        return vm->vdev->ops->device_id;
    case VIRTIO_MMIO_VENDOR_ID:
        return MMIO_VENDOR;
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
        return vq ? vq->max_size : 0;
    case VIRTIO_MMIO_INTERRUPT_STATUS:
        return load_acquire(&vm->interrupt_status); /* pairs with notify_queue() */
    case VIRTIO_MMIO_STATUS:
        return vm->vdev->status;
    case VIRTIO_MMIO_SHM_LEN_LOW:
    case VIRTIO_MMIO_SHM_LEN_HIGH:
    case VIRTIO_MMIO_SHM_BASE_LOW:
    case VIRTIO_MMIO_SHM_BASE_HIGH:
        return UINT32_MAX; /* there is no such region */
    case VIRTIO_MMIO_CONFIG_GENERATION:
        return vm->vdev->config_generation;
    default:
        return common_regs_read(&vm->regs, vm->vdev, common_regs_at[offset]);
    }
}

static void kick(VirtIOMMIO *vm, uint32_t index)
{
    Doorbell where = {
        .addr = vm->region.addr + VIRTIO_MMIO_QUEUE_NOTIFY,
        .size = sizeof(index),
        .match = true,
        .value = index,
    };

    if (index < vm->vdev->num_queues) {
        virtqueue_kick(&vm->vdev->vqs[index]);
        doorbell_register(&vm->doorbells[index], &vm->vdev->vqs[index], where);
    }
}

static void write_register(VirtIOMMIO *vm, unsigned offset, uint32_t value)
{
    VirtQueue *vq = common_regs_queue(&vm->regs, vm->vdev);

    if (offset == VIRTIO_MMIO_QUEUE_NOTIFY) {
        kick(vm, value);
    } else if (offset == VIRTIO_MMIO_INTERRUPT_ACK) {
        acknowledge(vm, value);
    } else if (offset == VIRTIO_MMIO_STATUS && (uint8_t)value) {
        virtio_set_status(vm->vdev, value);
    } else if (offset == VIRTIO_MMIO_STATUS && virtio_prepare_reset(vm->vdev)) {
        reset_virtio(vm);
    } else if (offset == VIRTIO_MMIO_STATUS) {
        iobus_repeat_write();
    } else if (offset == VIRTIO_MMIO_QUEUE_READY && !value && vq && vq->enabled) {
        virtio_queue_reset(vq);
    } else {
        common_regs_write(&vm->regs, vm->vdev, common_regs_at[offset], value);
    }
}

/* Only the device's configuration takes accesses of other sizes than 4 bytes. */
static uint64_t mmio_read(IoRegion *region, uint64_t offset, unsigned size)
{
    VirtIOMMIO *vm = container_of(region, VirtIOMMIO, region);
    uint64_t value = 0;

    if (offset >= VIRTIO_MMIO_CONFIG) {
        virtio_config_read(vm->vdev, offset - VIRTIO_MMIO_CONFIG, &value, size);
    } else if (size == sizeof(uint32_t)) {
        value = read_register(vm, offset);
    }
    return value;
}

static void mmio_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    VirtIOMMIO *vm = container_of(region, VirtIOMMIO, region);

    if (offset >= VIRTIO_MMIO_CONFIG) {
        virtio_config_write(vm->vdev, offset - VIRTIO_MMIO_CONFIG, &value, size);
    } else if (size == sizeof(uint32_t)) {
        write_register(vm, offset, value);
    }
}

/* ---- The hooks of the device type ---- */

static VirtIOMMIOProxy *proxy_of(Device *dev)
{
    return container_of(dev, VirtIOMMIOProxy, dev);
}

static const VirtIOMMIOType *binding_of(const Device *dev)
{
    return container_of(dev->type, BoundType, type)->binding;
}

static VirtIODevice *vdev_of(Device *dev)
{
    return (VirtIODevice *)((char *)dev + binding_of(dev)->vdev_offset);
}

static bool check_room(const VirtIOMMIOBus *bus, Error **errp)
{
    if (bus->used == bus->conf.slots) {
        error_set(errp, 0, "all %u slots of bus '%s' are in use", bus->used, bus->bus.name);
        error_append_hint(errp, "use the PCI form of the device");
        return false;
    }
    return true;
}

static bool mmio_realize(Device *dev, Error **errp)
{
    VirtIOMMIOBus *bus = container_of(dev->bus, VirtIOMMIOBus, bus);
    VirtIODevice *vdev = vdev_of(dev);
    VirtIOMMIO *vm;

    if (!check_room(bus, errp) || !binding_of(dev)->realize(proxy_of(dev), errp)) {
        return false;
    }
    vm = proxy_of(dev)->transport = g_new(VirtIOMMIO, 1);
    *vm = (VirtIOMMIO){
        .vdev = vdev,
        .bus = bus,
        .slot = bus->used,
        .region = { VIRTIO_MMIO_SLOT_SIZE, mmio_read, mmio_write },
        .doorbells = g_new0(VirtQueueDoorbell, vdev->num_queues),
        .irq_work.fn = irq_work_fn,
    };
    vdev->plan.fds += vdev->num_queues; /* the ioeventfds */
    if (!virtio_machine_plug(vdev, dev, &transport_ops, vm, errp)) {
        return false;
    }
    bus->used++;
    return true;
}

static bool mmio_start(Device *dev, Error **errp)
{
    VirtIOMMIO *vm = proxy_of(dev)->transport;

    if (!virtio_machine_start(vm->vdev, errp)) {
        return false;
    }
    vm->region.turn = &dev->turn;
    iobus_map(dev->machine->mmio, &vm->region,
              vm->bus->conf.base + (uint64_t)vm->slot * VIRTIO_MMIO_SLOT_SIZE);
    return true;
}

static void mmio_stop(Device *dev)
{
    VirtIOMMIO *vm = proxy_of(dev)->transport;

    iobus_unmap(&vm->region);
    for (unsigned i = 0; i < vm->vdev->num_queues; i++) {
        doorbell_release(&vm->doorbells[i], &vm->vdev->vqs[i]);
    }
    virtio_machine_stop(vm->vdev);
    main_loop_cancel(&vm->irq_work);
}

static void mmio_finalize(Device *dev)
{
    VirtIOMMIO *vm = proxy_of(dev)->transport;

    virtio_finalize(vdev_of(dev));
    if (vm) {
        g_free(vm->doorbells);
        g_free(vm);
    }
}

static void mmio_reset(Device *dev)
{
    reset_virtio(proxy_of(dev)->transport);
}

static void mmio_set_running(Device *dev, bool running)
{
    virtio_set_running(vdev_of(dev), running);
    /* The interrupt controller may be saved before the main loop gets to the posted work. */
    update_irq(proxy_of(dev)->transport);
}

static void mmio_describe(Device *dev, json_t *abi)
{
    json_object_set_new(abi, "mmio-slot", json_integer(proxy_of(dev)->transport->slot));
    virtio_describe(vdev_of(dev), abi);
}

static void mmio_state(Device *dev, StateIO *s)
{
    VirtIOMMIO *vm = proxy_of(dev)->transport;

    common_regs_state(&vm->regs, s);
    STATE_FIELD(s, vm->interrupt_status);
    if (vm->interrupt_status & ~(VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG)) {
        state_fail(s, "the interrupt status has unknown bits: 0x%x", vm->interrupt_status);
    }
    virtio_state(vm->vdev, s);
    if (vm->vdev->dma_off) {
        state_fail(s, "an MMIO device has no way to turn its access to memory off");
    }
    if (state_ok(s)) {
        update_irq(vm);
    }
}

void virtio_mmio_type_register(const VirtIOMMIOType *type)
{
    BoundType *registered = g_new(BoundType, 1);

    registered->binding = type;
    registered->type = (DeviceType){
        .name = type->name,
        .help = type->help,
        .size = type->size,
        .category = type->category,
        .bus = BUS_MMIO,
        .groups = type->groups,
        .realize = mmio_realize,
        .start = mmio_start,
        .stop = mmio_stop,
        .finalize = mmio_finalize,
        .reset = mmio_reset,
        .set_running = mmio_set_running,
        .describe = mmio_describe,
        .state = mmio_state,
    };
    device_type_register(&registered->type);
}
