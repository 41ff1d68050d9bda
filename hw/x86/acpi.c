/*
 * The fixed ACPI tables, as chapter 5.2 of ACPI 6.5 lays them out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi.h"
#include "ged.h"

#define OEM_ID "VRTLNE"
#define OEM_TABLE_ID "VIRTLANE"
#define CREATOR_ID "VRTL"
#define TABLE_ALIGN 16

#define RSDP_REVISION 2
#define XSDT_REVISION 1
#define DSDT_REVISION 2 /* integers have 64 bits */
#define FADT_REVISION 6
#define MADT_REVISION 5
#define MCFG_REVISION 1

#define FADT_BOOT_NO_VGA BIT(2)
#define FADT_BOOT_NO_CMOS_RTC BIT(5)
#define FADT_POWER_BUTTON_IS_A_DEVICE BIT(4)
#define FADT_SLEEP_BUTTON_IS_A_DEVICE BIT(5)
#define FADT_RESET_REGISTER BIT(10)
#define FADT_HARDWARE_REDUCED BIT(20)
#define ADDRESS_SPACE_IO 1
#define ADDRESS_ACCESS_BYTE 1

#define MADT_LOCAL_APIC 0
#define MADT_IO_APIC 1
#define MADT_CPU_ENABLED BIT(0)

typedef struct __attribute__((packed)) Rsdp {
    char signature[8];
    uint8_t checksum;
    char oem_id[6];
    uint8_t revision;
    uint32_t rsdt;
    uint32_t length; /* the first checksum ends before this */
    uint64_t xsdt;
    uint8_t extended_checksum;
    uint8_t reserved[3];
} Rsdp;

typedef struct __attribute__((packed)) TableHeader {
    char signature[4];
    uint32_t length;
    uint8_t revision, checksum;
    char oem_id[6], oem_table_id[8];
    uint32_t oem_revision;
    char creator_id[4];
    uint32_t creator_revision;
} TableHeader;

typedef struct __attribute__((packed)) GenericAddress {
    uint8_t space, bits, bit_offset, access;
    uint64_t address;
} GenericAddress;

typedef struct __attribute__((packed)) FadtBody {
    uint8_t fixed_hardware[73];
    uint16_t boot_flags;
    uint8_t reserved;
    uint32_t flags;
    GenericAddress reset_register;
    uint8_t reset_value;
    uint16_t arm_boot_flags;
    uint8_t minor_version;
    uint64_t facs, dsdt;
    GenericAddress fixed_blocks[8];
    GenericAddress sleep_control, sleep_status;
    uint64_t hypervisor;
} FadtBody;

static_assert(sizeof(TableHeader) + sizeof(FadtBody) == 276, "the FADT of ACPI 6");

typedef struct __attribute__((packed)) MadtLocalApic {
    uint8_t type, length, uid, apic_id;
    uint32_t flags;
} MadtLocalApic;

typedef struct __attribute__((packed)) MadtIoApic {
    uint8_t type, length, id, reserved;
    uint32_t address, first_gsi;
} MadtIoApic;

typedef struct __attribute__((packed)) McfgBody {
    uint64_t reserved;
    uint64_t base;
    uint16_t segment;
    uint8_t first_bus, last_bus;
    uint32_t reserved2;
} McfgBody;

/* The tables one after the other, as they will lie in the guest from .base on. */
typedef struct Tables {
    GByteArray *bytes;
    uint64_t base;
} Tables;

/* The byte that makes the sum of all bytes 0. */
static uint8_t checksum(const void *data, size_t size)
{
    uint8_t sum = 0;

    for (size_t i = 0; i < size; i++) {
        sum -= ((const uint8_t *)data)[i];
    }
    return sum;
}

/* Returns the table's address. */
static uint64_t add_table(Tables *tables, const char *signature, uint8_t revision, const void *body,
                          size_t size)
{
    static const uint8_t padding[TABLE_ALIGN];
    uint64_t addr = tables->base + tables->bytes->len;
    TableHeader header = {
        .length = sizeof(header) + size,
        .revision = revision,
        .oem_id = OEM_ID,
        .oem_table_id = OEM_TABLE_ID,
        .oem_revision = 1,
        .creator_id = CREATOR_ID,
        .creator_revision = 1,
    };

    memcpy(header.signature, signature, sizeof(header.signature));
    header.checksum = checksum(&header, sizeof(header)) + checksum(body, size);
    g_byte_array_append(tables->bytes, (uint8_t *)&header, sizeof(header));
    g_byte_array_append(tables->bytes, body, size);
    g_byte_array_append(tables->bytes, padding, -header.length % TABLE_ALIGN);
    return addr;
}

static uint64_t add_dsdt(Tables *tables, const Machine *machine)
{
    g_autoptr(GByteArray) body = g_byte_array_new();
    Aml aml = { .bytes = body };

    acpi_dsdt(&aml, machine);
    assert(!aml.depth);
    return add_table(tables, "DSDT", DSDT_REVISION, body->data, body->len);
}

static GenericAddress ged_register(unsigned offset)
{
    return (GenericAddress){
        .space = ADDRESS_SPACE_IO,
        .bits = CHAR_BIT,
        .access = ADDRESS_ACCESS_BYTE,
        .address = GED_PORT + offset,
    };
}

static uint64_t add_fadt(Tables *tables, uint64_t dsdt)
{
    FadtBody body = {
        .boot_flags = FADT_BOOT_NO_VGA | FADT_BOOT_NO_CMOS_RTC,
        .flags = FADT_POWER_BUTTON_IS_A_DEVICE | FADT_SLEEP_BUTTON_IS_A_DEVICE |
                 FADT_RESET_REGISTER | FADT_HARDWARE_REDUCED,
        .reset_register = ged_register(GED_RESET),
        .reset_value = GED_RESET_VALUE,
        .dsdt = dsdt,
        .sleep_control = ged_register(GED_SLEEP_CONTROL),
        .sleep_status = ged_register(GED_SLEEP_STATUS),
    };

    return add_table(tables, "FACP", FADT_REVISION, &body, sizeof(body));
}

static uint64_t add_madt(Tables *tables, const CpuTopology *smp)
{
    g_autoptr(GByteArray) body = g_byte_array_new();
    const uint32_t head[] = { X86_LAPIC_BASE, 0 /* no PIC */ };
    const MadtIoApic ioapic = {
        .type = MADT_IO_APIC,
        .length = sizeof(ioapic),
        .address = X86_IOAPIC_BASE,
    };

    g_byte_array_append(body, (const uint8_t *)head, sizeof(head));
    for (unsigned cpu = 0; cpu < smp->cpus; cpu++) {
        const MadtLocalApic lapic = {
            .type = MADT_LOCAL_APIC,
            .length = sizeof(lapic),
            .uid = cpu,
            .apic_id = x86_apic_id(smp, cpu),
            .flags = MADT_CPU_ENABLED,
        };

        g_byte_array_append(body, (const uint8_t *)&lapic, sizeof(lapic));
    }
    g_byte_array_append(body, (const uint8_t *)&ioapic, sizeof(ioapic));
    return add_table(tables, "APIC", MADT_REVISION, body->data, body->len);
}

static uint64_t add_mcfg(Tables *tables)
{
    const McfgBody body = { .base = PCI_ECAM_BASE, .last_bus = UINT8_MAX };

    return add_table(tables, "MCFG", MCFG_REVISION, &body, sizeof(body));
}

static uint64_t add_all(Tables *tables, const Machine *machine)
{
    uint64_t entries[3];

    entries[0] = add_fadt(tables, add_dsdt(tables, machine));
    entries[1] = add_madt(tables, &machine->smp);
    entries[2] = add_mcfg(tables);
    return add_table(tables, "XSDT", XSDT_REVISION, entries, sizeof(entries));
}

bool acpi_install(const Machine *machine, Error **errp)
{
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    Tables tables = { .bytes = bytes, .base = x86_low_ram(machine) - ACPI_TABLES_SIZE };
    Rsdp rsdp = {
        .signature = "RSD PTR ",
        .oem_id = OEM_ID,
        .revision = RSDP_REVISION,
        .length = sizeof(rsdp),
        .xsdt = add_all(&tables, machine),
    };

    if (bytes->len > ACPI_TABLES_SIZE) {
        error_set(errp, 0, "the ACPI tables need %u bytes, and have room for %" PRIu64, bytes->len,
                  ACPI_TABLES_SIZE);
        error_append_hint(errp, "use fewer PCI bridges");
        return false;
    }
    rsdp.checksum = checksum(&rsdp, offsetof(Rsdp, length));
    rsdp.extended_checksum = checksum(&rsdp, sizeof(rsdp));
    guest_memory_write(machine->memory, machine->dirty_log, tables.base, bytes->data, bytes->len);
    guest_memory_write(machine->memory, machine->dirty_log, ACPI_RSDP_ADDR, &rsdp, sizeof(rsdp));
    return true;
}
