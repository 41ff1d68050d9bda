/*
 * The ACPI tables of the x86 boards. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "aml.h"
#include "parts.h"

#define ACPI_TABLES_FILE "etc/acpi/tables"
#define ACPI_RSDP_FILE "etc/acpi/rsdp"
#define ACPI_LOADER_FILE "etc/table-loader"

/* The tables for firmware, which places and links them as .loader says. */
typedef struct AcpiFiles {
    GByteArray *tables, *rsdp, *loader;
} AcpiFiles;

/* Both describe the devices that there are now, at the addresses that they have now. */
AcpiFiles acpi_files(const Machine *machine);
bool acpi_install(const Machine *machine, Error **errp);

void acpi_files_clear(AcpiFiles *files);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AcpiFiles, acpi_files_clear)

/* The body of the DSDT. */
void acpi_dsdt(Aml *aml, const Machine *machine);
