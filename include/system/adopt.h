/*
 * Makes virtlane the emulator of a libvirt domain, or finds what keeps that on QEMU.
 *
 * Of what the domain names, only the firmware and the headers of images are read. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

typedef struct AdoptResult {
    GPtrArray *obstacles; /* "FILE:LINE: <NAME>: WHAT", in the order of the document */
    /* The rest is set only if there is no obstacle. */
    GString *domain;  /* the XML */
    GPtrArray *notes; /* what will be different, or could not be checked */
    char *name;       /* the domain's; NULL if nothing had to change */
} AdoptResult;

/* @path may be "-". @emulator is absolute. Call adopt_result_clear() after a failure too. */
bool adopt_domain(const char *path, const char *emulator, AdoptResult *result, Error **errp);
void adopt_result_clear(AdoptResult *result);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AdoptResult, adopt_result_clear)
