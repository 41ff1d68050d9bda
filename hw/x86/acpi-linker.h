/*
 * A file of ACPI tables whose pointers and checksums depend on where it lies. Context: control.
 *
 * With a script, those are left to firmware, by the commands of its table loader.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

typedef struct AcpiBlob {
    const char *name;
    GByteArray *bytes;
    uint64_t base;      /* its address; 0 if there is a script */
    GByteArray *script; /* or NULL */
} AcpiBlob;

/* Have firmware load it: below 1 MiB if @low. */
void acpi_blob_allocate(const AcpiBlob *blob, uint32_t align, bool low);
/* The @size bytes at @offset have an offset in @target. Make that an address. */
void acpi_blob_point(const AcpiBlob *blob, uint32_t offset, uint8_t size, const AcpiBlob *target);
/* The zero at @offset becomes the checksum of @size bytes from @start. After their pointers. */
void acpi_blob_checksum(const AcpiBlob *blob, uint32_t offset, uint32_t start, uint32_t size);
