/*
 * The firmware for "virtlane run": whether an image needs UEFI, and where OVMF is.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct Ovmf {
    const char *code, *vars; /* the second is a template */
} Ovmf;

/* Whether it has partitions, but no boot code for a BIOS. False if it cannot be read. */
bool image_needs_uefi(const char *path, const char *format, const char *allow_backing);

/* An installed build without Secure Boot; if the file @vars exists, one that it fits. */
const Ovmf *ovmf_find(const char *vars, Error **errp);
/* Copy the template to @vars. */
bool ovmf_create_vars(const Ovmf *ovmf, const char *vars, Error **errp);
/* After a start that failed, so that the file does not choose UEFI for the next one. */
void ovmf_remove_unused_vars(const Ovmf *ovmf, const char *vars);
