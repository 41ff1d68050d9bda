/*
 * The fixed ACPI tables, as chapter 5.2 of ACPI 6.5 lays them out.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi-linker.h"
#include "acpi.h"
#include "ged.h"
#include "hw/pci/host.h"
#include "pc.h"

#define OEM_ID "VRTLNE"
#define OEM_TABLE_ID "VIRTLANE"
#define CREATOR_ID "VRTL"
#define TABLE_ALIGN 16
#define FACS_SIZE 64 /* and its alignment */

#define RSDP_REVISION 2
#define XSDT_REVISION 1
#define DSDT_REVISION 2 /* integers have 64 bits */
#define FADT_REVISION 6
#define MADT_REVISION 5
#define MCFG_REVISION 1

#define FADT_BOOT_NO_VGA BIT(2)
#define FADT_BOOT_NO_CMOS_RTC BIT(5)
#define FADT_WBINVD BIT(0)
#define FADT_C1 BIT(2)
#define FADT_NO_C2_OR_C3 0xfff
#define FADT_POWER_BUTTON_IS_A_DEVICE BIT(4)
#define FADT_SLEEP_BUTTON_IS_A_DEVICE BIT(5)
#define FADT_RESET_REGISTER BIT(10)
#define FADT_HARDWARE_REDUCED BIT(20)
#define ADDRESS_SPACE_IO 1
#define ADDRESS_ACCESS_BYTE 1

#define MADT_LOCAL_APIC 0
#define MADT_IO_APIC 1
#define MADT_OVERRIDE 2
#define MADT_LOCAL_NMI 4
#define MADT_CPU_ENABLED BIT(0)
#define MADT_HAS_PIC BIT(0)
#define MADT_LEVEL_HIGH 0x0d
#define MADT_ALL_CPUS 0xff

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
    uint32_t facs32, dsdt32;
    uint8_t reserved0, profile;
    uint16_t sci;
    uint8_t smi[8];
    uint32_t event, event_b, control, control_b, control2, timer, gpe, gpe1;
    uint8_t event_size, control_size, control2_size, timer_size, gpe_size, gpe1_and_cst[3];
    uint16_t c2_latency, c3_latency;
    uint8_t flush_duty_and_alarm[8], century;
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

typedef struct __attribute__((packed)) MadtOverride {
    uint8_t type, length, bus, irq;
    uint32_t gsi;
    uint16_t flags;
} MadtOverride;

typedef struct __attribute__((packed)) MadtLocalNmi {
    uint8_t type, length, uid;
    uint16_t flags;
    uint8_t pin;
} MadtLocalNmi;

typedef struct __attribute__((packed)) McfgBody {
    uint64_t reserved;
    uint64_t base;
    uint16_t segment;
    uint8_t first_bus, last_bus;
    uint32_t reserved2;
} McfgBody;

/* Returns the table's offset. end_table() follows, once its pointers are linked. */
static uint32_t begin_table(const AcpiBlob *tables, const char *signature, uint8_t revision,
                            const void *body, size_t size)
{
    static const uint8_t padding[TABLE_ALIGN];
    uint32_t offset = tables->bytes->len;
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
    g_byte_array_append(tables->bytes, (uint8_t *)&header, sizeof(header));
    g_byte_array_append(tables->bytes, body, size);
    g_byte_array_append(tables->bytes, padding, -header.length % TABLE_ALIGN);
    return offset;
}

static uint32_t end_table(const AcpiBlob *tables, uint32_t table)
{
    acpi_blob_checksum(tables, table + offsetof(TableHeader, checksum), table,
                       ((TableHeader *)(tables->bytes->data + table))->length);
    return table;
}

static uint32_t add_table(const AcpiBlob *tables, const char *signature, uint8_t revision,
                          const void *body, size_t size)
{
    return end_table(tables, begin_table(tables, signature, revision, body, size));
}

/* The field at @offset of the table's body points to another table. */
static void link_field(const AcpiBlob *tables, uint32_t table, size_t offset, uint8_t size)
{
    acpi_blob_point(tables, table + sizeof(TableHeader) + offset, size, tables);
}

static uint32_t add_dsdt(const AcpiBlob *tables, const Machine *machine)
{
    g_autoptr(GByteArray) body = g_byte_array_new();
    Aml aml = { .bytes = body };

    acpi_dsdt(&aml, machine);
    assert(!aml.depth);
    return add_table(tables, "DSDT", DSDT_REVISION, body->data, body->len);
}

static GenericAddress byte_port(uint16_t port)
{
    return (GenericAddress){ ADDRESS_SPACE_IO, CHAR_BIT, 0, ADDRESS_ACCESS_BYTE, port };
}

static FadtBody small_fadt(void)
{
    return (FadtBody){
        .boot_flags = FADT_BOOT_NO_VGA | FADT_BOOT_NO_CMOS_RTC,
        .flags = FADT_POWER_BUTTON_IS_A_DEVICE | FADT_SLEEP_BUTTON_IS_A_DEVICE |
                 FADT_RESET_REGISTER | FADT_HARDWARE_REDUCED,
        .reset_register = byte_port(GED_PORT + GED_RESET),
        .reset_value = GED_RESET_VALUE,
        .sleep_control = byte_port(GED_PORT + GED_SLEEP_CONTROL),
        .sleep_status = byte_port(GED_PORT + GED_SLEEP_STATUS),
    };
}

static FadtBody pc_fadt(uint16_t pm)
{
    return (FadtBody){
        .sci = PC_SCI_GSI,
        .event = pm + PM_EVENT,
        .control = pm + PM_CONTROL,
        .timer = pm + PM_TIMER,
        .gpe = pm + PM_GPE,
        .event_size = PM_EVENT_SIZE,
        .control_size = PM_CONTROL_SIZE,
        .timer_size = PM_TIMER_SIZE,
        .gpe_size = PM_GPE_SIZE,
        .c2_latency = FADT_NO_C2_OR_C3,
        .c3_latency = FADT_NO_C2_OR_C3,
        .century = RTC_CENTURY,
        .boot_flags = FADT_BOOT_NO_VGA,
        .flags = FADT_WBINVD | FADT_C1 | FADT_SLEEP_BUTTON_IS_A_DEVICE | FADT_RESET_REGISTER,
        .reset_register = byte_port(PC_RESET_PORT),
        .reset_value = PC_RESET_VALUE,
    };
}

/* Comes first, for the sake of the FACS's alignment. */
static uint32_t add_fadt(const AcpiBlob *tables, const Machine *machine)
{
    static const uint8_t facs[FACS_SIZE] = { 'F', 'A', 'C', 'S', FACS_SIZE };
    bool pc = x86_is_pc(machine);
    FadtBody body = pc ? pc_fadt(acpi_pm_port(machine)) : small_fadt();
    uint32_t fadt;

    g_byte_array_append(tables->bytes, facs, pc ? sizeof(facs) : 0);
    body.dsdt = add_dsdt(tables, machine);
    body.dsdt32 = pc ? body.dsdt : 0;
    fadt = begin_table(tables, "FACP", FADT_REVISION, &body, sizeof(body));
    if (pc) {
        link_field(tables, fadt, offsetof(FadtBody, facs32), sizeof(body.facs32));
        link_field(tables, fadt, offsetof(FadtBody, dsdt32), sizeof(body.dsdt32));
    }
    link_field(tables, fadt, offsetof(FadtBody, dsdt), sizeof(body.dsdt));
    return end_table(tables, fadt);
}

static void append_pc_wiring(GByteArray *madt)
{
    static const MadtOverride overrides[] = {
        { MADT_OVERRIDE, sizeof(*overrides), .irq = 0, X86_TIMER_PIN },
        { MADT_OVERRIDE, sizeof(*overrides), .irq = PC_SCI_GSI, PC_SCI_GSI, MADT_LEVEL_HIGH },
    };
    static const MadtLocalNmi nmi = { MADT_LOCAL_NMI, sizeof(nmi), MADT_ALL_CPUS, .pin = 1 };

    g_byte_array_append(madt, (const uint8_t *)overrides, sizeof(overrides));
    g_byte_array_append(madt, (const uint8_t *)&nmi, sizeof(nmi));
}

static uint32_t add_madt(const AcpiBlob *tables, const Machine *machine)
{
    g_autoptr(GByteArray) body = g_byte_array_new();
    const CpuTopology *smp = &machine->smp;
    const uint32_t head[] = { X86_LAPIC_BASE, x86_is_pc(machine) ? MADT_HAS_PIC : 0 };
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
    if (x86_is_pc(machine)) {
        append_pc_wiring(body);
    }
    return add_table(tables, "APIC", MADT_REVISION, body->data, body->len);
}

static uint32_t add_mcfg(const AcpiBlob *tables, uint64_t ecam)
{
    const McfgBody body = { .base = ecam, .last_bus = UINT8_MAX };

    return add_table(tables, "MCFG", MCFG_REVISION, &body, sizeof(body));
}

/* On q35 there is an MCFG even while ECAM is off, since the script must not grow later. */
static uint32_t add_xsdt(const AcpiBlob *tables, const Machine *machine)
{
    uint64_t entries[3];
    size_t count = 0;
    uint32_t xsdt;

    entries[count++] = add_fadt(tables, machine);
    entries[count++] = add_madt(tables, machine);
    if (x86_has_ecam(machine)) {
        entries[count++] = add_mcfg(tables, pci_host_ecam(pci_host_of(machine)));
    }
    xsdt = begin_table(tables, "XSDT", XSDT_REVISION, entries, count * sizeof(*entries));
    for (size_t i = 0; i < count; i++) {
        link_field(tables, xsdt, i * sizeof(*entries), sizeof(*entries));
    }
    return end_table(tables, xsdt);
}

/* With no @script, they are linked for @base. */
static AcpiFiles build(const Machine *machine, uint64_t base, GByteArray *script)
{
    const AcpiBlob tables = { ACPI_TABLES_FILE, g_byte_array_new(), base, script };
    const AcpiBlob root = { ACPI_RSDP_FILE, g_byte_array_new(), 0, script };
    Rsdp rsdp = {
        .signature = "RSD PTR ",
        .oem_id = OEM_ID,
        .revision = RSDP_REVISION,
        .length = sizeof(rsdp),
    };

    acpi_blob_allocate(&root, TABLE_ALIGN, true);
    acpi_blob_allocate(&tables, FACS_SIZE, false);
    rsdp.xsdt = add_xsdt(&tables, machine);
    g_byte_array_append(root.bytes, (uint8_t *)&rsdp, sizeof(rsdp));
    acpi_blob_point(&root, offsetof(Rsdp, xsdt), sizeof(rsdp.xsdt), &tables);
    acpi_blob_checksum(&root, offsetof(Rsdp, checksum), 0, offsetof(Rsdp, length));
    acpi_blob_checksum(&root, offsetof(Rsdp, extended_checksum), 0, sizeof(rsdp));
    return (AcpiFiles){ tables.bytes, root.bytes, script };
}

AcpiFiles acpi_files(const Machine *machine)
{
    return build(machine, 0, g_byte_array_new());
}

void acpi_files_clear(AcpiFiles *files)
{
    g_byte_array_unref(files->tables);
    g_byte_array_unref(files->rsdp);
    g_clear_pointer(&files->loader, g_byte_array_unref);
}

bool acpi_install(const Machine *machine, Error **errp)
{
    uint64_t base = x86_low_ram(machine) - ACPI_TABLES_SIZE;
    g_auto(AcpiFiles) acpi = build(machine, base, NULL);

    if (acpi.tables->len > ACPI_TABLES_SIZE) {
        error_set(errp, 0, "the ACPI tables need %u bytes, and have room for %" PRIu64,
                  acpi.tables->len, ACPI_TABLES_SIZE);
        error_append_hint(errp, "use fewer PCI bridges");
        return false;
    }
    guest_memory_write(machine->memory, machine->dirty_log, base, acpi.tables->data,
                       acpi.tables->len);
    guest_memory_write(machine->memory, machine->dirty_log, ACPI_RSDP_ADDR, acpi.rsdp->data,
                       acpi.rsdp->len);
    return true;
}
