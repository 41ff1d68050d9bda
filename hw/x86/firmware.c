/*
 * Firmware in ROM, and what it has in common with firmware in flash.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kernel-image.h"
#include "pc.h"

#include <lzma.h>

#define SHADOW_SIZE (256 * KiB)
#define DEFAULT_BIOS "bios-256k.bin"

/* OVMF has its early modules at the start of one compressed section. */
#define EARLY_MODULES_SIZE MiB
#define SECTION_HEADER_REST 4
#define LZMA_MEMORY_LIMIT (64 * MiB)

#define LZMA_SECTION_GUID "ee4e5898-3914-4259-9d6e-dc7bd79403cf"
/* SmmAccessPei, which only builds for SMM have. */
#define SMM_MODULE_GUID "6c0e75b4-b0b9-44d1-8210-3377d7b4e066"

/* Where Debian, Ubuntu, Fedora, Arch and SUSE put SeaBIOS and OVMF. */
static const char *const bios_directories[] = {
    "/usr/share/seabios",
    "/usr/share/qemu",
    "/usr/share/ovmf",
    "/usr/share/edk2/ovmf",
};

MemoryWindow *firmware_map(Machine *machine, MemoryBlock *block, uint64_t size, uint64_t above,
                           Error **errp)
{
    if (!size || size % GUEST_PAGE_SIZE || size > FIRMWARE_MAX_SIZE - above) {
        error_set(errp, 0, "it has %" PRIu64 " bytes, so it is no firmware", size);
        error_append_hint(errp,
                          "firmware is a multiple of 4 KiB, and %" PRIu64 " MiB at most in all",
                          FIRMWARE_MAX_SIZE / MiB);
        return NULL;
    }
    *block = (MemoryBlock){ block->name, true, size, host_mapping_new(size, errp), -1 };
    return block->mapping ? memory_map(machine, block, HOLE_END - above - size, 0, size, errp)
                          : NULL;
}

static const uint8_t *find_guid(const uint8_t *data, size_t size, const char *text)
{
    uint8_t guid[X86_GUID_SIZE];

    x86_guid_parse(guid, text);
    return memmem(data, size, guid, sizeof(guid));
}

static bool needs_smm(const uint8_t *image, size_t size)
{
    const uint8_t *guid = find_guid(image, size, LZMA_SECTION_GUID);
    size_t start = guid ? (size_t)(guid - image) + X86_GUID_SIZE + SECTION_HEADER_REST : size;
    g_autofree uint8_t *modules = g_malloc(EARLY_MODULES_SIZE);
    lzma_stream stream = LZMA_STREAM_INIT;
    bool found = false;

    if (start < size && lzma_alone_decoder(&stream, LZMA_MEMORY_LIMIT) == LZMA_OK) {
        stream.next_in = image + start;
        stream.avail_in = size - start;
        stream.next_out = modules;
        stream.avail_out = EARLY_MODULES_SIZE;
        found = lzma_code(&stream, LZMA_RUN) <= LZMA_STREAM_END &&
                find_guid(modules, stream.total_out, SMM_MODULE_GUID);
    }
    lzma_end(&stream);
    return found;
}

bool firmware_check(const MemoryBlock *block, Error **errp)
{
    if (needs_smm(host_mapping_base(block->mapping), block->size)) {
        error_set(errp, 0,
                  "this is a Secure Boot build of OVMF, which needs SMM, and the board "
                  "has none");
        error_append_hint(errp, "use the plain build, such as OVMF_CODE_4M.fd; or keep QEMU, and "
                                "let 'virtlane offload' serve its disks");
        return false;
    }
    return true;
}

bool x86_firmware_needs_smm(const char *path, bool *needed, Error **errp)
{
    g_autofree uint8_t *image = NULL;
    BootFile file = { -1 };
    bool ok = boot_file_open(&file, path, errp);
    size_t size = MIN(file.size, FIRMWARE_MAX_SIZE);

    image = g_malloc(size + 1);
    ok = ok && boot_file_read(&file, 0, image, size, "the firmware", errp);
    *needed = ok && needs_smm(image, size);
    close_fd(&file.fd);
    return ok;
}

void firmware_shadow(const Machine *machine, const MemoryBlock *block)
{
    uint64_t size = MIN(block->size, SHADOW_SIZE);

    guest_memory_write(machine->memory, machine->dirty_log, EXTENDED_RAM_BASE - size,
                       (uint8_t *)host_mapping_base(block->mapping) + block->size - size, size);
}

/* ---- -bios ---- */

typedef struct Bios {
    Device dev;
    MemoryBlock block;
} Bios;

static MemoryBlock *block_of(Device *dev)
{
    return &container_of(dev, Bios, dev)->block;
}

/* A name that the user gave may be that of a file here. */
static char *find_bios(const char *name, Error **errp)
{
    if (name && (strchr(name, '/') || g_file_test(name, G_FILE_TEST_EXISTS))) {
        return g_strdup(name);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(bios_directories); i++) {
        g_autofree char *path = g_build_filename(bios_directories[i], name ?: DEFAULT_BIOS, NULL);

        if (g_file_test(path, G_FILE_TEST_EXISTS)) {
            return g_steal_pointer(&path);
        }
    }
    error_set(errp, 0, "the firmware '%s' is not installed", name ?: DEFAULT_BIOS);
    error_append_hint(errp, "install the package seabios, or give -bios FILE or -kernel FILE");
    return NULL;
}

static bool bios_start(Device *dev, Error **errp)
{
    g_autofree char *path = find_bios(dev->machine->firmware.bios, errp);
    MemoryBlock *block = block_of(dev);
    BootFile file = { -1 };
    bool ok;

    if (!path) {
        return false;
    }
    block->name = "bios";
    ok = boot_file_open(&file, path, errp) &&
         firmware_map(dev->machine, block, file.size, 0, errp) &&
         boot_file_read(&file, 0, host_mapping_base(block->mapping), file.size, "the firmware",
                        errp) &&
         firmware_check(block, errp);
    close_fd(&file.fd);
    if (!ok) {
        error_prepend(errp, "-bios %s: ", path);
    }
    return ok;
}

static void bios_finalize(Device *dev)
{
    g_clear_pointer(&block_of(dev)->mapping, host_mapping_unref);
}

static void bios_reset(Device *dev)
{
    firmware_shadow(dev->machine, block_of(dev));
}

const DeviceType bios_type = {
    .name = "bios",
    .size = sizeof(Bios),
    .start = bios_start,
    .finalize = bios_finalize,
    .reset = bios_reset,
};
