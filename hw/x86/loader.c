/*
 * Direct kernel boot, by Linux's 32-bit boot protocol or by PVH.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "loader.h"
#include "kernel-image.h"

#define CMDLINE_ROOM (64 * KiB)
#define SETUP_MAX_SIZE (32 * KiB)
#define SETUP_STACK_SIZE 0x200
#define LOADER_TYPE_UNKNOWN 0xff
#define PVH_MAGIC 0x336ec578
#define PVH_VERSION 1

/* In PVH's layout. */
typedef struct MemoryRange {
    uint64_t addr, size;
    uint32_t type, reserved;
} MemoryRange;

#define MEMORY_MAP_MAX 6

/* Xen's hvm_start_info, and behind it what it points to. */
typedef struct PvhInfo {
    uint32_t magic, version, flags, num_modules;
    uint64_t modules_addr, cmdline_addr, rsdp_addr, map_addr;
    uint32_t map_entries, reserved;
    struct {
        uint64_t addr, size, cmdline_addr, reserved;
    } initrd;
    MemoryRange map[MEMORY_MAP_MAX];
} PvhInfo;

struct Loader {
    Machine *machine;
    BootFile kernel, initrd;
    KernelImage image;
    uint64_t initrd_addr;
    unsigned map_entries;
    MemoryRange map[MEMORY_MAP_MAX];
};

/* Flat 32-bit segments. */
static const uint64_t boot_gdt[] = {
    [X86_BOOT_CS / sizeof(uint64_t)] = 0x00cf9b000000ffff,
    [X86_BOOT_DS / sizeof(uint64_t)] = 0x00cf93000000ffff,
};

static const char *loader_cmdline(const Loader *loader)
{
    return loader->machine->cmdline ? loader->machine->cmdline : "";
}

static void add_range(Loader *loader, uint64_t addr, uint64_t end, MemoryType type)
{
    if (addr < end) {
        loader->map[loader->map_entries++] = (MemoryRange){ addr, end - addr, type };
    }
}

static void make_memory_map(Loader *loader, uint64_t low_ram, uint64_t high_ram)
{
    add_range(loader, 0, BASE_RAM_END, MEMORY_RAM);
    add_range(loader, ACPI_RSDP_ADDR, EXTENDED_RAM_BASE, MEMORY_RESERVED);
    add_range(loader, EXTENDED_RAM_BASE, low_ram - ACPI_TABLES_SIZE, MEMORY_RAM);
    add_range(loader, low_ram - ACPI_TABLES_SIZE, low_ram, MEMORY_ACPI);
    add_range(loader, PCI_ECAM_BASE, PCI_ECAM_BASE + PCI_ECAM_SIZE, MEMORY_RESERVED);
    add_range(loader, HOLE_END, HOLE_END + high_ram, MEMORY_RAM);
}

static bool open_files(Loader *loader, Error **errp)
{
    const Machine *machine = loader->machine;

    if (!boot_file_open(&loader->kernel, machine->kernel, errp) ||
        !kernel_image_parse(&loader->image, &loader->kernel, errp)) {
        error_prepend(errp, "-kernel %s: ", machine->kernel);
        return false;
    }
    if (machine->firmware.used &&
        (loader->image.pvh || loader->image.segments[0].offset > SETUP_MAX_SIZE)) {
        error_set(errp, 0, "-kernel %s: firmware boots only a bzImage", machine->kernel);
        error_append_hint(errp, "give no firmware, and the kernel is booted directly");
        return false;
    }
    if (machine->initrd && !boot_file_open(&loader->initrd, machine->initrd, errp)) {
        error_prepend(errp, "-initrd %s: ", machine->initrd);
        return false;
    }
    return true;
}

static bool check_cmdline(const Loader *loader, Error **errp)
{
    size_t limit = MIN(loader->image.cmdline_max, CMDLINE_ROOM - 1);
    size_t length = strlen(loader_cmdline(loader));

    if (length > limit) {
        return error_setg(errp, "-append: it has %zu bytes, and this kernel takes %zu at most",
                          length, limit);
    }
    return true;
}

/* The initrd goes as high as it can, right below the ACPI tables. */
static bool place_initrd(Loader *loader, uint64_t low_ram, Error **errp)
{
    const KernelImage *image = &loader->image;
    uint64_t size = ALIGN_UP(loader->initrd.size, GUEST_PAGE_SIZE);
    uint64_t end = ALIGN_UP(image->end, GUEST_PAGE_SIZE) + size;
    uint64_t limit = MIN(HOLE_BASE - ACPI_TABLES_SIZE, size ? image->initrd_limit : HOLE_END);

    if (end > limit) {
        return error_setg(errp,
                          "-kernel and -initrd need memory up to %" PRIu64
                          " MiB, and have to lie below %" PRIu64 " MiB",
                          DIV_ROUND_UP(end, MiB), limit / MiB);
    }
    if (end + ACPI_TABLES_SIZE > low_ram) {
        error_set(errp, 0, "-m: the kernel and the initrd need %" PRIu64 " MiB just to be loaded",
                  DIV_ROUND_UP(end + ACPI_TABLES_SIZE, MiB));
        error_append_hint(errp, "give the guest more memory than that");
        return false;
    }
    if (size) {
        loader->initrd_addr =
            ALIGN_DOWN(MIN(limit, low_ram - ACPI_TABLES_SIZE) - size, GUEST_PAGE_SIZE);
    }
    return true;
}

Loader *loader_new(Machine *machine, uint64_t low_ram, uint64_t high_ram, Error **errp)
{
    Loader *loader = g_new0(Loader, 1);

    loader->machine = machine;
    loader->kernel.fd = loader->initrd.fd = -1;
    if (!open_files(loader, errp) || !check_cmdline(loader, errp) ||
        !place_initrd(loader, low_ram, errp)) {
        loader_free(loader);
        return NULL;
    }
    make_memory_map(loader, low_ram, high_ram);
    return loader;
}

void loader_free(Loader *loader)
{
    close_fd(&loader->kernel.fd);
    close_fd(&loader->initrd.fd);
    g_free(loader);
}

static void put(const Loader *loader, uint64_t addr, const void *data, size_t size)
{
    guest_memory_write(loader->machine->memory, loader->machine->dirty_log, addr, data, size);
}

static bool load_segment(const Loader *loader, const BootFile *file, const KernelSegment *segment,
                         const char *path, Error **errp)
{
    const Machine *machine = loader->machine;
    uint8_t *host = guest_memory_map(machine->memory, segment->addr, segment->memory_size);
    bool ok = boot_file_read(file, segment->offset, host, segment->file_size, path, errp);

    memset(host + segment->file_size, 0, segment->memory_size - segment->file_size);
    dirty_log_mark(machine->dirty_log, segment->addr, segment->memory_size);
    return ok;
}

static struct setup_header filled_header(const Loader *loader)
{
    struct setup_header header = loader->image.header;

    header.type_of_loader = LOADER_TYPE_UNKNOWN;
    header.code32_start = loader->image.entry;
    header.cmd_line_ptr = BOOT_CMDLINE_ADDR;
    header.ramdisk_image = loader->initrd_addr;
    header.ramdisk_size = loader->initrd.size;
    header.setup_data = 0;
    return header;
}

static void put_boot_params(const Loader *loader)
{
    struct boot_params params = {
        .acpi_rsdp_addr = ACPI_RSDP_ADDR,
        .e820_entries = loader->map_entries,
        .hdr = filled_header(loader),
    };

    for (unsigned i = 0; i < loader->map_entries; i++) {
        const MemoryRange *range = &loader->map[i];

        params.e820_table[i] = (struct boot_e820_entry){ range->addr, range->size, range->type };
    }
    put(loader, BOOT_INFO_ADDR, &params, sizeof(params));
}

static void put_pvh_info(const Loader *loader)
{
    PvhInfo info = {
        .magic = PVH_MAGIC,
        .version = PVH_VERSION,
        .num_modules = loader->initrd.size ? 1 : 0,
        .modules_addr = BOOT_INFO_ADDR + offsetof(PvhInfo, initrd),
        .cmdline_addr = BOOT_CMDLINE_ADDR,
        .rsdp_addr = ACPI_RSDP_ADDR,
        .map_addr = BOOT_INFO_ADDR + offsetof(PvhInfo, map),
        .map_entries = loader->map_entries,
        .initrd = { .addr = loader->initrd_addr, .size = loader->initrd.size },
    };

    memcpy(info.map, loader->map, sizeof(info.map));
    put(loader, BOOT_INFO_ADDR, &info, sizeof(info));
}

bool loader_install(const Loader *loader, Error **errp)
{
    const Machine *machine = loader->machine;
    const KernelImage *image = &loader->image;
    const char *cmdline = loader_cmdline(loader);
    const KernelSegment initrd = {
        .file_size = loader->initrd.size,
        .addr = loader->initrd_addr,
        .memory_size = loader->initrd.size,
    };

    for (unsigned i = 0; i < image->num_segments; i++) {
        if (!load_segment(loader, &loader->kernel, &image->segments[i], machine->kernel, errp)) {
            return false;
        }
    }
    if (initrd.file_size &&
        !load_segment(loader, &loader->initrd, &initrd, machine->initrd, errp)) {
        return false;
    }
    put(loader, BOOT_GDT_ADDR, boot_gdt, sizeof(boot_gdt));
    put(loader, BOOT_CMDLINE_ADDR, cmdline, strlen(cmdline) + 1);
    if (image->pvh) {
        put_pvh_info(loader);
    } else {
        put_boot_params(loader);
    }
    return true;
}

X86BootRegs loader_boot_regs(const Loader *loader)
{
    return (X86BootRegs){
        .eip = loader->image.entry,
        .ebx = loader->image.pvh ? BOOT_INFO_ADDR : 0,
        .esi = loader->image.pvh ? 0 : BOOT_INFO_ADDR,
        .gdt_base = BOOT_GDT_ADDR,
        .gdt_limit = sizeof(boot_gdt) - 1,
    };
}

static GByteArray *read_bytes(const BootFile *file, uint64_t offset, uint64_t size,
                              const char *path, Error **errp)
{
    g_autoptr(GByteArray) bytes = g_byte_array_set_size(g_byte_array_new(), size);

    return boot_file_read(file, offset, bytes->data, size, path, errp) ? g_steal_pointer(&bytes)
                                                                       : NULL;
}

static GByteArray *read_setup(const Loader *loader, Error **errp)
{
    GByteArray *setup = read_bytes(&loader->kernel, 0, loader->image.segments[0].offset,
                                   loader->machine->kernel, errp);
    struct setup_header header = filled_header(loader);

    header.loadflags |= CAN_USE_HEAP;
    header.heap_end_ptr = LINUX_SETUP_STACK - SETUP_STACK_SIZE;
    if (setup) {
        memcpy(setup->data + offsetof(struct boot_params, hdr), &header, sizeof(header));
    }
    return setup;
}

GByteArray *loader_read_piece(const Loader *loader, LinuxPiece piece, uint32_t *addr, Error **errp)
{
    const Machine *machine = loader->machine;
    const KernelSegment *code = &loader->image.segments[0];
    const char *cmdline = loader_cmdline(loader);

    switch (piece) {
    case LINUX_SETUP:
        *addr = BOOT_SETUP_ADDR;
        return read_setup(loader, errp);
    case LINUX_KERNEL:
        *addr = code->addr;
        /* To the end of the file: UEFI checks that its signature is there. */
        return read_bytes(&loader->kernel, code->offset,
                          MIN(loader->kernel.size - code->offset, loader->image.end - code->addr),
                          machine->kernel, errp);
    case LINUX_INITRD:
        *addr = loader->initrd_addr;
        return read_bytes(&loader->initrd, 0, loader->initrd.size, machine->initrd, errp);
    default:
        *addr = BOOT_CMDLINE_ADDR;
        return g_byte_array_append(g_byte_array_new(), (const uint8_t *)cmdline,
                                   strlen(cmdline) + 1);
    }
}
