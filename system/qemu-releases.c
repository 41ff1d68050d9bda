/*
 * QEMU's machine types as the audit knows them, and which release has which.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/qemu-releases.h"

#define V QEMU_VERSION

/* From 10.1 on, a release drops the types that are this many major versions old. */
#define FIRST_EXPIRY V(10, 1)
#define TYPE_LIFETIME V(6, 0)
#define LATEST "latest"

/*
 * A release gives the disks the same defaults on every architecture. The small board stands in for
 * these, since it has both PCI and virtio-mmio.
 */
static const MachineFamily other_families[] = {
    { "virt-", "virt", NULL, BOARD_SMALL, "pci" },
    { "pseries-", "pseries", NULL, BOARD_SMALL, "pci" },
    { NULL, "microvm", NULL, BOARD_SMALL, "pci" },
    { NULL, "sbsa-ref", NULL, BOARD_SMALL, "pci" },
    { NULL, "isapc", NULL, BOARD_SMALL, "pci" },
    { NULL, "x-remote", NULL, BOARD_SMALL, "pci" },
    { NULL, "none", NULL, BOARD_SMALL, "pci" },
    {},
};

/* Before types expired by rule: the oldest of a family, from the release .since on. */
static const struct {
    const char *alias;
    unsigned since, oldest;
} lifetimes[] = {
    { "pc", V(8, 2), V(2, 0) },
    { "pc", V(9, 1), V(2, 4) },
    { "q35", 0, V(2, 4) },
    { "s390-ccw-virtio", 0, V(2, 4) },
    { "s390-ccw-virtio", V(10, 0), V(2, 9) },
    { "virt", 0, V(2, 6) },
    { "pseries", 0, V(2, 1) },
};

/* Names that look like types, but which no QEMU has. */
/* clang-format off */
static const char *const never_made[] = {
    "pc-i440fx-rhel8.*", "pc-i440fx-rhel9.*", "pc-i440fx-rhel10.2.*", "pc-i440fx-4.0.1",
    "s390-ccw-virtio-4.0.1", "pseries-4.0.1", "virt-4.0.1", "*-0*", NULL,
};
/* clang-format on */

static bool is_release(unsigned version)
{
    const unsigned *release = qemu_releases;

    while (*release && *release != version) {
        release++;
    }
    return *release;
}

unsigned qemu_version_parse(const char *text, Error **errp)
{
    unsigned version = machine_version_parse(text);

    if (version >= QEMU_OLDEST && is_release(version)) {
        return version;
    }
    error_set(errp, 0, "'%s' is not a release of QEMU that virtlane knows", text);
    error_append_hint(errp, "name one from %u.%u to %u.%u, such as 7.2", VERSION_MAJOR(QEMU_OLDEST),
                      VERSION_MINOR(QEMU_OLDEST), VERSION_MAJOR(QEMU_NEWEST),
                      VERSION_MINOR(QEMU_NEWEST));
    return 0;
}

static const MachineFamily *find_family(const MachineFamily *family, const char *name)
{
    for (; family->alias; family++) {
        if (!strcmp(name, family->alias) ||
            (family->prefix && g_str_has_prefix(name, family->prefix))) {
            return family;
        }
    }
    return NULL;
}

const MachineFamily *qemu_family(const char *name)
{
    return machine_alias_family(name)
               ?: find_family(machine_families, name) ?: find_family(other_families, name);
}

/* Whether it stands for the newest type of its @family. */
static bool is_alias(const char *name, const MachineFamily *family)
{
    return family && (machine_alias_family(name) || !strcmp(name, family->alias));
}

bool qemu_name_is_unversioned(const char *name)
{
    const MachineFamily *family = qemu_family(name);

    return is_alias(name, family) && family->prefix;
}

bool qemu_name_is_downstream(const char *name, const MachineType *type)
{
    return name && strcmp(name, type->name) != 0 && strcmp(name, type->family->alias) != 0 &&
           strcmp(name, "pc-q35-4.0.1") != 0;
}

const MachineType *qemu_family_type(const MachineFamily *family, unsigned version)
{
    static GPtrArray *made;
    const MachineType *runnable = qemu_newest_type(version, family);
    MachineType *type;

    if (!is_release(version) || runnable) {
        return is_release(version) ? runnable : NULL;
    }
    made = made ?: g_ptr_array_new();
    for (unsigned i = 0; i < made->len; i++) {
        type = made->pdata[i];
        if (type->family == family && type->version == version) {
            return type;
        }
    }
    if (family->prefix) {
        type = qemu_type_new(family, version);
    } else {
        type = g_new(MachineType, 1);
        *type = (MachineType){ family->alias, family, family->board, version };
    }
    g_ptr_array_add(made, type);
    return type;
}

const MachineType *qemu_type_find(const char *name, unsigned version)
{
    const MachineFamily *family = qemu_family(name);
    const MachineType *runnable;

    if (is_alias(name, family)) {
        return qemu_family_type(family, version);
    }
    runnable = machine_type_find(name, NULL);
    if (runnable || !family) {
        return runnable;
    }
    return qemu_family_type(family, machine_ending_release(name + strlen(family->prefix)));
}

const MachineType *qemu_oldest_type(unsigned version, const MachineFamily *family)
{
    unsigned least = version < FIRST_EXPIRY ? 0 : version - TYPE_LIFETIME + 1;
    const unsigned *release = qemu_releases;

    for (size_t i = 0; i < G_N_ELEMENTS(lifetimes); i++) {
        if (!strcmp(lifetimes[i].alias, family->alias) && version >= lifetimes[i].since) {
            least = MAX(least, lifetimes[i].oldest);
        }
    }
    while (release[1] && release[1] >= least) {
        release++;
    }
    return qemu_family_type(family, *release);
}

const MachineType *qemu_nearest_type(unsigned version, const MachineType *type)
{
    unsigned oldest = qemu_oldest_type(version, type->family)->version;

    return qemu_family_type(type->family, CLAMP(type->version, oldest, version));
}

bool qemu_check_move(const char *wish, Error **errp)
{
    if (!strcmp(wish, LATEST) || is_release(machine_ending_release(wish)) ||
        qemu_type_find(wish, QEMU_NEWEST)) {
        return true;
    }
    machine_type_find(wish, errp);
    error_append_hint(errp, "'" LATEST "', or a version such as 7.2, keeps each guest's family");
    return false;
}

static bool was_never_made(const char *name)
{
    const char *const *pattern = never_made;

    while (*pattern && !g_pattern_match_simple(*pattern, name)) {
        pattern++;
    }
    return *pattern;
}

char *qemu_move_target(const char *wish, const char *name, unsigned version)
{
    const MachineFamily *family = qemu_family(name);
    bool latest = !strcmp(wish, LATEST);
    unsigned wanted = latest ? version : machine_ending_release(wish);
    g_autofree char *target = NULL;

    if (!wanted) {
        return g_strdup(wish);
    }
    if (!family || !family->prefix || wanted < qemu_oldest_type(QEMU_OLDEST, family)->version) {
        return NULL;
    }
    target = latest ? g_strdup(qemu_family_type(family, version)->name)
                    : g_strconcat(family->prefix, wish, NULL);
    return was_never_made(target) ? NULL : g_steal_pointer(&target);
}
