/*
 * Answers for one guest: under a given QEMU, on another machine type, or against another guest.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "tools/audit/guest.h"

typedef struct Audit {
    const Config *options; /* for every guest */
    unsigned qemu;         /* the release to answer for, or 0 for what each guest names */
    const char *move_to;   /* as qemu_check_move() takes it, or NULL */
    bool assume_qemu;      /* for a guest that names no emulator, as libvirt does */
} Audit;

/* Set .qemu and .move_to from the values of --qemu and --machine. Either may be NULL. */
bool audit_configure(Audit *audit, const char *qemu, const char *machine, Error **errp);

/* The guest of @config on the machine type @name, or with NULL on its own. */
Guest *audit_realize(const Audit *audit, Config *config, const char *name, Error **errp);
/* The type that .move_to means for @guest. Else NULL, and *@why_not may say why it stays. */
char *audit_move_target(const Audit *audit, const Guest *guest, const char **why_not);

/*
 * The report on the guest of @input, or with NULL on the one that the options describe. If @disks
 * is not NULL, it gets what the guest sees of its disks, for audit_differences().
 */
json_t *audit_guest(const Audit *audit, const ConfigEntry *input, json_t **disks, Error **errp);

/* The list of abi_compare(), with a "remedy" and a "fix" that would make @b as @a is. */
json_t *audit_differences(json_t *a, json_t *b);
