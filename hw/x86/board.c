/*
 * The x86 board: RAM around a hole, PCI, virtio-mmio, a serial port and hardware-reduced ACPI.
 *
 * There is no PIC, PIT, RTC or keyboard controller. The ACPI tables say so, and a guest takes its
 * time from kvmclock and the local APIC.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi.h"
#include "hw/core/runstate.h"

#include <sys/random.h>

#define I8042_PULSE_RESET 0xfe
#define GENERATION_ID_BYTES 16

/* "reboot=k" waits for an idle keyboard controller, and then has it pulse the reset line. */
static uint64_t i8042_read(IoRegion *region, uint64_t offset, unsigned size)
{
    return 0;
}

static void i8042_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    if (value == I8042_PULSE_RESET) {
        runstate_request(RUN_REQUEST_RESET);
    }
}

static bool x86_realize(Machine *machine, Error **errp)
{
    static const PCIHostConf pci = {
        .ecam_base = PCI_ECAM_BASE,
        .io = { PCI_PORTS_BASE, PCI_PORTS_END - PCI_PORTS_BASE },
        .mem32 = { PCI_MEM_BASE, PCI_ECAM_BASE - PCI_MEM_BASE },
        .gsi = { PCI_GSI, PCI_GSI + 1, PCI_GSI + 2, PCI_GSI + 3 },
    };
    static const VirtIOMMIOBusConf mmio = {
        .base = VIRTIO_MMIO_BASE,
        .first_gsi = VIRTIO_MMIO_GSI,
        .slots = VIRTIO_MMIO_SLOTS,
    };
    X86Board *board = g_new0(X86Board, 1);

    machine->board_state = board;
    board->machine = machine;
    board->pci = pci_host_new(machine, &pci);
    board->mmio_bus = virtio_mmio_bus_new(machine, &mmio);
    ged_init(&board->ged, machine);
    board->hotplug = acpi_hotplug_new(board->pci, &board->ged);
    board->i8042 = (IoRegion){ .size = 1, .read = i8042_read, .write = i8042_write };
    iobus_map(machine->ports, &board->i8042, I8042_COMMAND_PORT);
    return true;
}

static GuestRegion ram_region(const RamBlock *ram, uint64_t addr, uint64_t offset, uint64_t size)
{
    return (GuestRegion){
        .addr = addr,
        .size = size,
        .host = (uint8_t *)host_mapping_base(ram->mapping) + offset,
        .mapping = ram->mapping,
        .fd = ram->fd,
        .fd_offset = offset,
    };
}

static bool x86_map_ram(X86Board *board, Error **errp)
{
    const RamBlock *ram = &board->machine->ram;
    GuestRegion regions[2];

    board->low_ram = MIN(ram->size, HOLE_BASE);
    board->high_ram = ram->size - board->low_ram;
    regions[0] = ram_region(ram, 0, 0, board->low_ram);
    regions[1] = ram_region(ram, HOLE_END, board->low_ram, board->high_ram);
    board->machine->memory = guest_memory_new(regions, board->high_ram ? 2 : 1, errp);
    return board->machine->memory;
}

static bool x86_check_bootable(const Machine *machine, Error **errp)
{
    unsigned last_id = x86_apic_id(&machine->smp, machine->smp.cpus - 1);

    if (!machine->kernel) {
        error_set(errp, 0, "there is nothing to boot: virtlane's machine has no firmware");
        error_append_hint(errp, "give -kernel, and usually -initrd and -append");
        return false;
    }
    if (last_id > X86_MAX_APIC_ID) {
        error_set(errp, 0, "-smp: this topology needs APIC id %u, and the highest is %u", last_id,
                  X86_MAX_APIC_ID);
        error_append_hint(errp, "use one socket, or powers of two for threads, cores and dies");
        return false;
    }
    return true;
}

static bool x86_start(Machine *machine, Error **errp)
{
    X86Board *board = machine->board_state;

    if (!x86_map_ram(board, errp)) {
        return false;
    }
    if ((machine->accel->has_cpus || machine->kernel) && !x86_check_bootable(machine, errp)) {
        return false;
    }
    if (machine->kernel) {
        board->loader = loader_new(machine, board->low_ram, board->high_ram, errp);
        if (!board->loader) {
            return false;
        }
    }
    if (machine->serial) {
        board->serial = serial_new(machine, errp);
        return board->serial;
    }
    return true;
}

/* Linux reboots a hardware-reduced machine that has no EFI by jumping to the reset vector. */
static void x86_install_reset_vector(Machine *machine)
{
    static const uint8_t code[] = {
        0xb0, I8042_PULSE_RESET,  /* mov $I8042_PULSE_RESET, %al */
        0xe6, I8042_COMMAND_PORT, /* out %al, $I8042_COMMAND_PORT */
        0xf4,                     /* 1: hlt */
        0xeb, 0xfd,               /* jmp 1b */
    };

    guest_memory_write(machine->memory, machine->dirty_log, RESET_VECTOR_ADDR, code, sizeof(code));
}

/* False if the guest has none. */
static bool x86_new_generation(const X86Board *board)
{
    const Machine *machine = board->machine;
    uint8_t id[GENERATION_ID_BYTES];

    return board->loader && x86_has_generation_id(board) && !getentropy(id, sizeof(id)) &&
           guest_memory_write(machine->memory, machine->dirty_log, GENERATION_ID_ADDR, id,
                              sizeof(id));
}

static void x86_restored(Machine *machine)
{
    X86Board *board = machine->board_state;

    if (x86_new_generation(board)) {
        ged_raise(&board->ged, GED_EVENT_GENERATION);
    }
}

static void x86_reset(Machine *machine)
{
    X86Board *board = machine->board_state;
    Error *err = NULL;

    ged_reset(&board->ged);
    if (board->serial) {
        serial_reset(board->serial);
    }
    acpi_hotplug_reset(board->hotplug);
    pci_host_assign_resources(board->pci);
    /* An incoming migration is about to replace all of RAM. */
    if (!board->loader || machine->incoming_queues) {
        return;
    }
    x86_install_reset_vector(machine);
    x86_new_generation(board);
    if (!loader_install(board->loader, &err) || !acpi_install(board, &err)) {
        error_report_err(err);
        runstate_request(RUN_REQUEST_INTERNAL_ERROR);
    }
}

static void x86_finalize(Machine *machine)
{
    X86Board *board = machine->board_state;

    if (!board) {
        return;
    }
    g_clear_pointer(&board->serial, serial_free);
    g_clear_pointer(&board->loader, loader_free);
    g_clear_pointer(&machine->memory, guest_memory_unref);
    iobus_unmap(&board->i8042);
    acpi_hotplug_free(board->hotplug);
    ged_finalize(&board->ged);
    virtio_mmio_bus_free(board->mmio_bus);
    pci_host_free(board->pci);
    g_clear_pointer(&machine->board_state, g_free);
}

static void x86_power_button(Machine *machine)
{
    X86Board *board = machine->board_state;

    ged_raise(&board->ged, GED_EVENT_POWER_BUTTON);
}

static void x86_describe(Machine *machine, json_t *abi)
{
    json_object_set_new(abi, "serial", json_boolean(machine->serial));
}

static void x86_state(Machine *machine, StateIO *s)
{
    X86Board *board = machine->board_state;

    pci_host_state(board->pci, s);
    ged_state(&board->ged, s);
    acpi_hotplug_state(board->hotplug, s);
    if (board->serial) {
        serial_state(board->serial, s);
    }
}

X86BootRegs x86_boot_regs(const Machine *machine)
{
    const X86Board *board = machine->board_state;

    return loader_boot_regs(board->loader);
}

static const Board x86_board = {
    .name = "x86",
    .realize = x86_realize,
    .start = x86_start,
    .reset = x86_reset,
    .finalize = x86_finalize,
    .power_button = x86_power_button,
    .restored = x86_restored,
    .describe = x86_describe,
    .state = x86_state,
};

BOARD_REGISTER(x86_board)
