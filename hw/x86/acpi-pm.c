/*
 * ACPI's fixed hardware on the PC boards: the power button, power-off, the timer and GPEs.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/interrupts.h"
#include "hw/core/runstate.h"
#include "pc.h"

#define PM_ENABLE (PM_EVENT + 2)
#define GPE_ENABLE (PM_GPE + 1)
#define EVENT_POWER_BUTTON BIT(8)
#define CONTROL_SCI_ENABLED BIT(0)
#define CONTROL_SLEEP_TYPE(value) ((value) >> 10 & 7)
#define CONTROL_SLEEP_ENABLE BIT(13)
#define TIMER_HZ 3579545
#define TIMER_MASK 0xffffff
/* ICH9's. With this bit SeaBIOS takes SMM for set up already, and waits for no SMI. */
#define SMI_ENABLE 0x30
#define SMI_ENABLE_APMC BIT(5)

typedef struct AcpiPm {
    Device dev;
    IoRegion region;
    uint16_t events, enabled;
    uint8_t gpes, gpes_enabled;
    uint64_t run_ns;     /* how long the machine had run at its last pause */
    uint64_t resumed_ns; /* 0 while it is paused */
} AcpiPm;

static AcpiPm *pm_of(Device *dev)
{
    return container_of(dev, AcpiPm, dev);
}

static AcpiPm *find_pm(const Machine *machine)
{
    return pm_of(board_device(machine, &acpi_pm_type));
}

static void update_sci(AcpiPm *pm)
{
    machine_set_irq(pm->dev.machine, PC_SCI_GSI,
                    (pm->events & pm->enabled) || (pm->gpes & pm->gpes_enabled));
}

static uint64_t time_run_ns(const AcpiPm *pm)
{
    return pm->run_ns + (pm->resumed_ns ? clock_ns() - pm->resumed_ns : 0);
}

static uint64_t pm_read(IoRegion *region, uint64_t offset, unsigned size)
{
    const AcpiPm *pm = container_of(region, AcpiPm, region);
    uint64_t ns = time_run_ns(pm), value = 0;
    uint32_t words[PM_SIZE / sizeof(uint32_t)] = {
        [PM_EVENT / 4] = pm->events | (uint32_t)pm->enabled << 16,
        [PM_CONTROL / 4] = CONTROL_SCI_ENABLED,
        [PM_TIMER / 4] =
            (ns / NS_PER_S * TIMER_HZ + ns % NS_PER_S * TIMER_HZ / NS_PER_S) & TIMER_MASK,
        [PM_GPE / 4] = pm->gpes | pm->gpes_enabled << 8,
        [SMI_ENABLE / 4] = SMI_ENABLE_APMC,
    };

    memcpy(&value, (uint8_t *)words + offset, size);
    return value;
}

static void write_byte(AcpiPm *pm, unsigned offset, uint8_t byte)
{
    uint16_t value = byte << offset % 2 * CHAR_BIT, mask = UINT8_MAX << offset % 2 * CHAR_BIT;

    if (ALIGN_DOWN(offset, 2) == PM_EVENT) {
        pm->events &= ~value;
    } else if (ALIGN_DOWN(offset, 2) == PM_ENABLE) {
        pm->enabled = (pm->enabled & ~mask) | value;
    } else if (ALIGN_DOWN(offset, 2) == PM_CONTROL) {
        if ((value & CONTROL_SLEEP_ENABLE) && CONTROL_SLEEP_TYPE(value) == PM_SLEEP_TYPE_OFF) {
            runstate_request(RUN_REQUEST_POWER_OFF);
        }
    } else if (offset == PM_GPE) {
        pm->gpes &= ~byte;
    } else if (offset == GPE_ENABLE) {
        pm->gpes_enabled = byte;
    }
}

static void pm_write(IoRegion *region, uint64_t offset, unsigned size, uint64_t value)
{
    AcpiPm *pm = container_of(region, AcpiPm, region);

    for (unsigned i = 0; i < size; i++) {
        write_byte(pm, offset + i, value >> i * CHAR_BIT);
    }
    update_sci(pm);
}

void acpi_pm_set_port(const Machine *machine, uint16_t port)
{
    AcpiPm *pm = find_pm(machine);

    iobus_unmap(&pm->region);
    if (port) {
        iobus_map(machine->ports, &pm->region, port);
    }
}

uint16_t acpi_pm_port(const Machine *machine)
{
    const IoRegion *region = &find_pm(machine)->region;

    return region->bus ? region->addr : 0;
}

void acpi_pm_raise(const Machine *machine, Gpe gpe)
{
    AcpiPm *pm = find_pm(machine);

    pm->gpes |= BIT(gpe);
    update_sci(pm);
}

static bool pm_realize(Device *dev, Error **errp)
{
    pm_of(dev)->region = (IoRegion){ PM_SIZE, pm_read, pm_write };
    return true;
}

static void pm_finalize(Device *dev)
{
    iobus_unmap(&pm_of(dev)->region);
}

static void pm_reset(Device *dev)
{
    AcpiPm *pm = pm_of(dev);

    pm->events = pm->enabled = pm->gpes = pm->gpes_enabled = 0;
    update_sci(pm);
}

/* The timer stands still in a pause, as kvmclock does, which a guest checks against it. */
static void pm_set_running(Device *dev, bool running)
{
    AcpiPm *pm = pm_of(dev);

    pm->run_ns = time_run_ns(pm);
    pm->resumed_ns = running ? clock_ns() : 0;
}

static void pm_state(Device *dev, StateIO *s)
{
    AcpiPm *pm = pm_of(dev);

    STATE_FIELD(s, pm->events);
    STATE_FIELD(s, pm->enabled);
    STATE_FIELD(s, pm->gpes);
    STATE_FIELD(s, pm->gpes_enabled);
    STATE_FIELD(s, pm->run_ns);
    if (s->loading) {
        update_sci(pm);
    }
}

static bool pm_notify(Device *dev, MachineEvent event)
{
    if (event != MACHINE_EVENT_POWER_BUTTON) {
        return false;
    }
    pm_of(dev)->events |= EVENT_POWER_BUTTON;
    update_sci(pm_of(dev));
    return true;
}

const DeviceType acpi_pm_type = {
    .name = "acpi-pm",
    .size = sizeof(AcpiPm),
    .realize = pm_realize,
    .finalize = pm_finalize,
    .reset = pm_reset,
    .set_running = pm_set_running,
    .state = pm_state,
    .notify = pm_notify,
};
