/*
 * A guest whose disks are realized for the audit, also those that virtlane's machine would refuse.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine-type.h"
#include "system/setup.h"

typedef struct Guest {
    Config *config;        /* borrowed */
    const char *type_name; /* as it was given, or NULL; borrowed */
    bool type_is_imported; /* an input has named the type, or left it out */
    bool type_is_unknown;  /* so the machine's type is a guess */
    bool as_qemu;          /* the answer is QEMU's, and not virtlane's */
    unsigned qemu;         /* the release that the user has named, or 0 */

    Setup *setup;
    GPtrArray *devices; /* in the order given */
    json_t *lacking;    /* a list of text: why virtlane's machine would refuse some of them */
    bool in_doubt;      /* something that could not be applied may change any device */

    /* The rest is private. */
    Setup *spare; /* NULL until a device finds no place on .setup */
    MachineType spare_type;
    json_t *as_given;      /* by label: the properties that a device had to do without */
    json_t *express_buses; /* a set */
    json_t *unknown_ids;   /* a set */
    json_t *anonymous;     /* by type: how many devices without an id there are */
} Guest;

/* Fill in the zeroed @guest from .setup on. With NULL for @type, virtlane chooses. */
bool guest_realize(Guest *guest, const MachineType *type, Error **errp);
void guest_free(Guest *guest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Guest, guest_free)

/* Whether all that the guest sees of @dev is certain; or at least the number of its queues. */
bool guest_knows(const Guest *guest, const Device *dev);
bool guest_knows_count(const Guest *guest, const Device *dev);

/* As abi_describe(), less the machine and its bridges, and with the input's "overridden". */
json_t *guest_describe_disks(const Guest *guest);
