/*
 * Check the headers of a kernel file, and say what to load where.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "kernel-image.h"
#include "layout.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

/* Linux's Documentation/arch/x86/boot.rst. */
#define SETUP_HEADER_OFFSET offsetof(struct boot_params, hdr)
#define SETUP_BOOT_FLAG 0xaa55
#define SETUP_MAGIC 0x53726448   /* "HdrS" */
#define SETUP_MIN_VERSION 0x020a /* the first with init_size */
#define SETUP_SECTOR 512
#define SETUP_DEFAULT_SECTORS 4
#define SETUP_PARAGRAPH 16

/* Xen's docs/misc/pvh.pandoc. */
#define PVH_NOTE_NAME "Xen"
#define PVH_NOTE_ENTRY 18
#define PVH_CMDLINE_MAX 2047 /* Linux would cut the rest off in silence */
#define ELF_NOTE_ALIGN 4
#define ELF_NOTES_MAX MiB

bool boot_file_open(BootFile *file, const char *path, Error **errp)
{
    struct stat st;

    /* O_NONBLOCK, or a FIFO would wait for a writer. */
    file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->fd < 0 || fstat(file->fd, &st)) {
        return error_setg_errno(errp, errno, "cannot open the file");
    }
    if (!S_ISREG(st.st_mode)) {
        return error_setg(errp, "it is not a regular file");
    }
    file->size = st.st_size;
    return true;
}

static bool check_inside(const BootFile *file, uint64_t offset, uint64_t size, const char *what,
                         Error **errp)
{
    if (offset > file->size || size > file->size - offset) {
        return error_setg(errp, "the file is truncated: it ends inside %s", what);
    }
    return true;
}

bool boot_file_read(const BootFile *file, uint64_t offset, void *buf, uint64_t size,
                    const char *what, Error **errp)
{
    if (!check_inside(file, offset, size, what, errp)) {
        return false;
    }
    for (uint64_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (uint8_t *)buf + done, size - done, (off_t)(offset + done));

        if (got < 0) {
            return error_setg_errno(errp, errno, "cannot read %s", what);
        }
        if (!got) {
            return error_setg(errp, "the file has shrunk: it ends inside %s", what);
        }
        done += got;
    }
    return true;
}

/* Count the @size bytes at @addr as the kernel's. */
static bool claim(KernelImage *image, uint64_t addr, uint64_t size, Error **errp)
{
    if (addr < EXTENDED_RAM_BASE || addr > HOLE_END || size > HOLE_END - addr) {
        return error_setg(
            errp, "it wants %" PRIu64 " bytes at 0x%" PRIx64 ", which is outside 1 MiB to 4 GiB",
            size, addr);
    }
    image->end = MAX(image->end, addr + size);
    return true;
}

static bool add_segment(KernelImage *image, const BootFile *file, KernelSegment segment,
                        Error **errp)
{
    if (image->num_segments == KERNEL_MAX_SEGMENTS) {
        return error_setg(errp, "it has more than %d segments", KERNEL_MAX_SEGMENTS);
    }
    if (segment.file_size > segment.memory_size) {
        return error_setg(errp, "a segment is larger in the file than in memory");
    }
    if (!check_inside(file, segment.offset, segment.file_size, "the kernel's code", errp) ||
        !claim(image, segment.addr, segment.memory_size, errp)) {
        return false;
    }
    image->segments[image->num_segments++] = segment;
    return true;
}

static bool check_setup_header(const struct setup_header *header, Error **errp)
{
    if (header->version < SETUP_MIN_VERSION) {
        return error_setg(errp, "its boot protocol is %u.%02u, and virtlane needs 2.10 or later",
                          header->version >> 8, header->version & UINT8_MAX);
    }
    if (!(header->loadflags & LOADED_HIGH)) {
        return error_setg(errp, "it is a zImage, and virtlane needs a bzImage");
    }
    if (!header->syssize) {
        return error_setg(errp, "its header says that it has no code");
    }
    if (header->relocatable_kernel && !is_power_of_2(header->kernel_alignment)) {
        return error_setg(errp, "its alignment, 0x%x, is no power of two",
                          header->kernel_alignment);
    }
    return true;
}

static bool parse_bzimage(KernelImage *image, const BootFile *file, Error **errp)
{
    const struct setup_header *header = &image->header;
    uint64_t sectors = header->setup_sects ? header->setup_sects : SETUP_DEFAULT_SECTORS;
    uint64_t size = (uint64_t)header->syssize * SETUP_PARAGRAPH;
    uint64_t runs_at = header->pref_address;
    KernelSegment code = {
        .offset = (1 + sectors) * SETUP_SECTOR,
        .file_size = size,
        .addr = EXTENDED_RAM_BASE,
        .memory_size = size,
    };

    if (!check_setup_header(header, errp)) {
        return false;
    }
    /* syssize is rounded up, so the last paragraph may be short. */
    if (code.offset + size > file->size && code.offset + size - file->size < SETUP_PARAGRAPH) {
        code.file_size = file->size - code.offset;
    }
    if (header->relocatable_kernel) {
        runs_at = MAX(runs_at, ALIGN_UP(code.addr, header->kernel_alignment));
    }
    image->entry = code.addr;
    image->initrd_limit = (uint64_t)header->initrd_addr_max + 1;
    image->cmdline_max = header->cmdline_size;
    return add_segment(image, file, code, errp) && claim(image, runs_at, header->init_size, errp);
}

static bool parse_notes(KernelImage *image, const BootFile *file, const Elf64_Phdr *phdr,
                        Error **errp)
{
    uint64_t size = phdr->p_filesz;
    g_autofree uint8_t *notes = NULL;

    if (size > ELF_NOTES_MAX) {
        return error_setg(errp, "its ELF notes take %" PRIu64 " bytes, which is too many", size);
    }
    notes = g_malloc(size);
    if (!boot_file_read(file, phdr->p_offset, notes, size, "its ELF notes", errp)) {
        return false;
    }
    for (uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= size;) {
        uint64_t name = at + sizeof(Elf64_Nhdr), value;
        Elf64_Nhdr note;

        memcpy(&note, notes + at, sizeof(note));
        value = name + ALIGN_UP((uint64_t)note.n_namesz, ELF_NOTE_ALIGN);
        if (value + note.n_descsz > size) {
            return error_setg(errp, "an ELF note runs past the end of its segment");
        }
        if (note.n_type == PVH_NOTE_ENTRY && note.n_namesz == sizeof(PVH_NOTE_NAME) &&
            !memcmp(notes + name, PVH_NOTE_NAME, sizeof(PVH_NOTE_NAME)) &&
            note.n_descsz >= sizeof(image->entry)) {
            memcpy(&image->entry, notes + value, sizeof(image->entry));
            image->pvh = true;
        }
        at = value + ALIGN_UP((uint64_t)note.n_descsz, ELF_NOTE_ALIGN);
    }
    return true;
}

static bool parse_program_header(KernelImage *image, const BootFile *file, const Elf64_Phdr *phdr,
                                 Error **errp)
{
    KernelSegment segment = {
        .offset = phdr->p_offset,
        .file_size = phdr->p_filesz,
        .addr = phdr->p_paddr,
        .memory_size = phdr->p_memsz,
    };

    if (phdr->p_type == PT_NOTE) {
        return parse_notes(image, file, phdr, errp);
    }
    return phdr->p_type != PT_LOAD || !phdr->p_memsz || add_segment(image, file, segment, errp);
}

static bool check_pvh_entry(const KernelImage *image, Error **errp)
{
    if (!image->pvh) {
        error_set(errp, 0, "it is an ELF file with no PVH entry point");
        error_append_hint(errp, "give the bzImage (vmlinuz), or build Linux with CONFIG_PVH");
        return false;
    }
    for (unsigned i = 0; i < image->num_segments; i++) {
        if (image->entry - image->segments[i].addr < image->segments[i].file_size) {
            return true;
        }
    }
    return error_setg(errp, "its PVH entry point, 0x%x, is outside its code", image->entry);
}

static bool parse_elf(KernelImage *image, const BootFile *file, Error **errp)
{
    const char *table = "its program headers";
    Elf64_Ehdr ehdr;

    if (!boot_file_read(file, 0, &ehdr, sizeof(ehdr), "its ELF header", errp)) {
        return false;
    }
    if (ehdr.e_ident[EI_CLASS] != ELFCLASS64 || ehdr.e_ident[EI_DATA] != ELFDATA2LSB ||
        ehdr.e_machine != EM_X86_64) {
        return error_setg(errp, "it is an ELF file, but not one for x86-64");
    }
    if (ehdr.e_phentsize != sizeof(Elf64_Phdr)) {
        return error_setg(errp, "its program headers have the wrong size, %u", ehdr.e_phentsize);
    }
    if (!check_inside(file, ehdr.e_phoff, ehdr.e_phnum * sizeof(Elf64_Phdr), table, errp)) {
        return false;
    }
    for (unsigned i = 0; i < ehdr.e_phnum; i++) {
        uint64_t offset = ehdr.e_phoff + i * sizeof(Elf64_Phdr);
        Elf64_Phdr phdr;

        if (!boot_file_read(file, offset, &phdr, sizeof(phdr), table, errp) ||
            !parse_program_header(image, file, &phdr, errp)) {
            return false;
        }
    }
    image->initrd_limit = HOLE_END;
    image->cmdline_max = PVH_CMDLINE_MAX;
    return check_pvh_entry(image, errp);
}

bool kernel_image_parse(KernelImage *image, const BootFile *file, Error **errp)
{
    uint8_t head[SETUP_HEADER_OFFSET + sizeof(image->header)] = { 0 };

    if (!boot_file_read(file, 0, head, MIN(sizeof(head), file->size), "its header", errp)) {
        return false;
    }
    if (!memcmp(head, ELFMAG, SELFMAG)) {
        return parse_elf(image, file, errp);
    }
    memcpy(&image->header, head + SETUP_HEADER_OFFSET, sizeof(image->header));
    if (image->header.boot_flag == SETUP_BOOT_FLAG && image->header.header == SETUP_MAGIC) {
        return parse_bzimage(image, file, errp);
    }
    error_set(errp, 0, "it is not a kernel: neither a bzImage nor an ELF file");
    error_append_hint(errp, "give an x86-64 Linux kernel, such as /boot/vmlinuz-*");
    return false;
}
