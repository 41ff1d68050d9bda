/*
 * Which machine types each release of QEMU has, for the audit.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qemu-releases.h"

/* From 10.1 on, a release drops the types that are this many major versions old. */
#define FIRST_EXPIRY QEMU_VERSION(10, 1)
#define TYPE_LIFETIME QEMU_VERSION(6, 0)
/* s390x began one release earlier, and kept this type and the later ones. */
#define S390_FIRST_EXPIRY QEMU_VERSION(10, 0)
#define S390_FIRST_KEPT QEMU_VERSION(2, 9)

unsigned qemu_version_parse(const char *text, Error **errp)
{
    unsigned version = machine_version_parse(text);
    const MachineType *newest = qemu_newest_type(version, &machine_families[FAMILY_Q35]);

    if (newest && newest->version == version) {
        return version;
    }
    error_set(errp, 0, "'%s' is not a release of QEMU that virtlane knows", text);
    error_append_hint(errp, "name one from %u.%u to %u.%u, such as 7.2", VERSION_MAJOR(QEMU_OLDEST),
                      VERSION_MINOR(QEMU_OLDEST), VERSION_MAJOR(QEMU_NEWEST),
                      VERSION_MINOR(QEMU_NEWEST));
    return 0;
}

const MachineType *qemu_resolve_unversioned(unsigned version, const char *name)
{
    return qemu_newest_type(version, machine_alias_family(name));
}

const MachineType *qemu_oldest_type(unsigned version, const MachineFamily *family)
{
    unsigned least = version < FIRST_EXPIRY ? 0 : version - TYPE_LIFETIME + 1;
    const MachineType *oldest = NULL;

    if (family == &machine_families[FAMILY_S390] && version >= S390_FIRST_EXPIRY) {
        least = MAX(least, S390_FIRST_KEPT);
    }
    for (unsigned i = 0; i < machine_types()->len; i++) {
        const MachineType *type = machine_types()->pdata[i];

        if (type->family == family && type->version >= least) {
            oldest = type;
        }
    }
    return oldest;
}
