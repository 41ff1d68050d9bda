/*
 * Versioned machine types, and the defaults that each one pins.
 *
 * A type is never freed. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

/* One scale for all types: each of virtlane's own comes after every one of QEMU's. */
#define QEMU_VERSION(major, minor) ((major)*100 + (minor))
#define OWN_VERSION(major, minor) (100000 + QEMU_VERSION(major, minor))
#define VERSION_MAJOR(version) ((version) / 100)
#define VERSION_MINOR(version) ((version) % 100)
#define QEMU_OLDEST QEMU_VERSION(2, 7) /* that the machine runs; the audit knows older types */
#define QEMU_NEWEST QEMU_VERSION(11, 1)

enum {
    FAMILY_Q35,
    FAMILY_I440FX,
    FAMILY_S390
};

typedef struct MachineFamily {
    const char *prefix; /* of its types' names */
    const char *alias;  /* the name without a version, which means .own_type */
    const char *own_type;
    const char *board;
    /* The ends of the names of the devices that "virtio-blk" and the like stand for. */
    const char *transport;
} MachineFamily;

struct MachineType {
    const char *name;
    const MachineFamily *family;
    const char *board;
    unsigned version;
};

/* A default that differs on every type up to the version .until. */
typedef struct CompatProp {
    unsigned until;
    const char *driver, *property, *value;
} CompatProp;

/* From new to old, so that a later line overrides an earlier one. Ends with an empty entry. */
extern const CompatProp machine_compat_props[];

/* From new to old. Ends with 0. */
extern const unsigned qemu_releases[];
/* QEMU's type of that release, which no list has. */
MachineType *qemu_type_new(const MachineFamily *family, unsigned version);

/* Every MachineType that can run, each family from new to old. The first is the default. */
const GPtrArray *machine_types(void);
/* Every MachineFamily; ends with an empty entry. */
extern const MachineFamily machine_families[];

static inline bool machine_type_is_x86(const MachineType *type)
{
    return type->family != &machine_families[FAMILY_S390];
}

static inline bool machine_type_is_qemu(const MachineType *type)
{
    return type->version <= QEMU_NEWEST;
}

/* Under exactly that name, or NULL. */
const MachineType *machine_type_by_name(const char *name);
/* The newest type of @family that the release @version of QEMU has, or NULL. */
const MachineType *qemu_newest_type(unsigned version, const MachineFamily *family);
/* "7.2", or "7.2.22" less its last number; 0 if @text is neither. */
unsigned machine_version_parse(const char *text);
/* The release behind the end of a type's name, such as "5.1+pve0" or "xenial"; or 0. */
unsigned machine_ending_release(const char *ending);

/* Its family, if @name (NULL: none was given) means another type after an upgrade; else NULL. */
const MachineFamily *machine_alias_family(const char *name);
/*
 * A destination takes on the @type and the @board of the guest that arrives, as far as its options
 * leave them open. @board is NULL for a board that the first release had.
 */
bool machine_adopt(Machine *machine, const char *type, const char *board, Error **errp);
/* The small board, if machine_adopt() could change to it; else NULL. */
const Board *machine_other_board(const Machine *machine);
/* The type whose disks most likely match those of @name, which machine_type_find() refused. */
const MachineType *machine_type_guess(const char *name);
