/*
 * Kernel files: a bzImage, or an ELF file with a PVH entry point. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#include <asm/bootparam.h>

/* A regular file, open for reading. */
typedef struct BootFile {
    int fd;
    uint64_t size;
} BootFile;

bool boot_file_open(BootFile *file, const char *path, Error **errp);
/* Fails if the file ends before; @what names the bytes. */
bool boot_file_read(const BootFile *file, uint64_t offset, void *buf, uint64_t size,
                    const char *what, Error **errp);

/* Bytes of the file to put at .addr, and zeroes after them up to .memory_size. */
typedef struct KernelSegment {
    uint64_t offset, file_size;
    uint64_t addr, memory_size;
} KernelSegment;

#define KERNEL_MAX_SEGMENTS 16

/* All its addresses are at or above 1 MiB and below .end, which is at most 4 GiB. */
typedef struct KernelImage {
    bool pvh;
    uint32_t entry;
    uint64_t end;               /* of the memory that it needs to start */
    uint64_t initrd_limit;      /* an initrd has to end at or below this */
    uint32_t cmdline_max;       /* without the NUL */
    struct setup_header header; /* a bzImage's */
    unsigned num_segments;
    KernelSegment segments[KERNEL_MAX_SEGMENTS];
} KernelImage;

/* Fill in the zeroed @image. */
bool kernel_image_parse(KernelImage *image, const BootFile *file, Error **errp);
