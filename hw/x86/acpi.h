/*
 * The ACPI tables of the x86 board. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "aml.h"
#include "parts.h"

/* Write the tables for the devices that there are now into guest memory. */
bool acpi_install(const Machine *machine, Error **errp);

/* The body of the DSDT. */
void acpi_dsdt(Aml *aml, const Machine *machine);
