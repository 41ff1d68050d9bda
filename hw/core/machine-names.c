/*
 * From a name to a machine type: aliases, the names that distributions give, and near misses.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/core/machine-type.h"

#define V QEMU_VERSION

/* clang-format off */
/* What stands in place of the version, and the release that the type was made from. */
static const struct {
    const char *name;
    unsigned base;
} other_names[] = {
    { "4.0.1", V(4, 0) },

    /* 7.2.0 and 7.3.0 were made from 2.3 and 2.6, but got the disks of later releases. */
    { "rhel7.0.0", V(1, 5) }, { "rhel7.1.0", V(2, 1) }, { "rhel7.2.0", V(2, 4) },
    { "rhel7.3.0", V(2, 8) }, { "rhel7.4.0", V(2, 9) }, { "rhel7.5.0", V(2, 10) },
    { "rhel7.6.0", V(2, 12) }, { "rhel8.0.0", V(3, 1) }, { "rhel8.1.0", V(4, 1) },
    { "rhel8.2.0", V(4, 2) }, { "rhel8.3.0", V(5, 1) }, { "rhel8.4.0", V(5, 2) },
    { "rhel8.5.0", V(6, 0) }, { "rhel8.6.0", V(6, 2) }, { "rhel9.0.0", V(6, 2) },
    { "rhel9.2.0", V(7, 2) }, { "rhel9.4.0", V(8, 2) }, { "rhel9.6.0", V(9, 1) },
    { "rhel9.8.0", V(10, 1) }, { "rhel10.0.0", V(9, 1) }, { "rhel10.2.0", V(10, 1) },

    { "trusty", V(2, 0) }, { "xenial", V(2, 5) }, { "yakkety", V(2, 6) }, { "zesty", V(2, 8) },
    { "artful", V(2, 10) }, { "bionic", V(2, 11) }, { "cosmic", V(2, 12) }, { "disco", V(3, 1) },
    { "eoan", V(4, 0) }, { "focal", V(4, 2) }, { "groovy", V(5, 0) }, { "hirsute", V(5, 2) },
    { "impish", V(6, 0) }, { "jammy", V(6, 2) }, { "kinetic", V(7, 0) }, { "lunar", V(7, 2) },
    { "mantic", V(8, 0) }, { "noble", V(8, 2) }, { "oracular", V(9, 0) }, { "plucky", V(9, 2) },
    { "questing", V(10, 1) }, { "resolute", V(10, 2) },
};
/* clang-format on */

/* Single types that were made from another release than the rest of their name. */
static const struct {
    const char *name, *type;
} odd_names[] = {
    { "pc-q35-cosmic", "pc-q35-2.11" },
    { "pc-i440fx-hirsute-hpb", "pc-i440fx-5.1" },
    { "pc-i440fx-questing", "pc-i440fx-10.0" },
};

/* The type that the unversioned @name means, or NULL. */
static const MachineType *type_by_alias(const char *name)
{
    /* Ubuntu's own unversioned names. */
    if (!name || !strcmp(name, "ubuntu")) {
        name = "pc";
    } else if (!strcmp(name, "ubuntu-q35")) {
        name = "q35";
    }
    for (const MachineFamily *family = machine_families; family->prefix; family++) {
        if (!strcmp(name, family->alias)) {
            return machine_type_by_name(family->own_type);
        }
    }
    return strcmp(name, "virtlane") ? NULL : machine_types()->pdata[0];
}

static const MachineFamily *family_by_prefix(const char *name)
{
    for (const MachineFamily *family = machine_families; family->prefix; family++) {
        if (g_str_has_prefix(name, family->prefix)) {
            return family;
        }
    }
    return NULL;
}

/* Cut off what Proxmox ("+pve1") and Ubuntu add for changes that do not reach the disks. */
static char *strip_revision(const char *name)
{
    static const char *const endings[] = { "-v2", "-maxcpus", "-hpb" };
    char *base = g_strdup(name);
    char *pve = strstr(base, "+pve");

    if (pve && g_ascii_string_to_unsigned(pve + strlen("+pve"), 10, 0, UINT_MAX, NULL, NULL)) {
        *pve = '\0';
    }
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++) {
        if (g_str_has_suffix(base, endings[i])) {
            base[strlen(base) - strlen(endings[i])] = '\0';
        }
    }
    return base;
}

/* The release behind the end of a distribution's name for a type, or 0. */
static unsigned base_release(const char *ending)
{
    for (size_t i = 0; i < G_N_ELEMENTS(other_names); i++) {
        if (!strcmp(ending, other_names[i].name)) {
            return other_names[i].base;
        }
    }
    return 0;
}

unsigned machine_version_parse(const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, ".", 3);
    guint64 numbers[3] = { 0 };

    for (unsigned i = 0; parts[i]; i++) {
        if (!g_ascii_string_to_unsigned(parts[i], 10, 0, V(1, 0) - 1, &numbers[i], NULL)) {
            return 0;
        }
    }
    return g_strv_length(parts) < 2 ? 0 : V(numbers[0], numbers[1]);
}

unsigned machine_ending_release(const char *ending)
{
    g_autofree char *base = strip_revision(ending);
    const char *dot = strchr(base, '.');

    return base_release(base) ?: dot && !strchr(dot + 1, '.') ? machine_version_parse(base) : 0;
}

static void suggest_type(const char *name, Error **errp)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_auto(GStrv) names = NULL;
    const MachineFamily *family = family_by_prefix(name);
    unsigned release = family ? machine_ending_release(name + strlen(family->prefix)) : 0;
    unsigned distance;

    for (unsigned i = 0; i < machine_types()->len; i++) {
        g_strv_builder_add(builder, machine_type_name(machine_types()->pdata[i]));
    }
    g_strv_builder_add_many(builder, "virtlane", "q35", "pc", NULL);
    for (size_t i = 0; family && i < G_N_ELEMENTS(other_names); i++) {
        g_autofree char *other = g_strconcat(family->prefix, other_names[i].name, NULL);

        if (other_names[i].base >= QEMU_OLDEST) {
            g_strv_builder_add(builder, other);
        }
    }
    names = g_strv_builder_end(builder);
    if (release && release < QEMU_OLDEST) {
        error_append_hint(errp, "types before 2.7 cannot run here; 'virtlane explain' knows them");
    }
    error_append_hint(errp, "the nearest is '%s'; -machine help lists them all",
                      release ? machine_type_guess(name)->name
                              : nearest_name(name, (const char *const *)names, &distance));
}

static const MachineType *find_by_rule(const char *name, Error **errp)
{
    g_autofree char *base = strip_revision(name);
    const MachineType *type = machine_type_by_name(base) ?: type_by_alias(base);
    const MachineFamily *family = family_by_prefix(base);

    if (!type && family) {
        type = qemu_newest_type(base_release(base + strlen(family->prefix)), family);
    }
    if (!type && errp) {
        error_set(errp, 0, "there is no machine type '%s'", name);
        suggest_type(base, errp);
    }
    return type;
}

const MachineType *machine_type_find(const char *name, Error **errp)
{
    for (size_t i = 0; i < G_N_ELEMENTS(odd_names); i++) {
        if (!strcmp(name, odd_names[i].name)) {
            return machine_type_by_name(odd_names[i].type);
        }
    }
    return find_by_rule(name, errp);
}

const Board *machine_other_board(const Machine *machine)
{
    const Board *small = board_find(BOARD_SMALL);

    return machine_type_is_x86(machine->type) && !machine->board_is_given &&
                   machine->board != small && small->check(machine, NULL)
               ? small
               : NULL;
}

bool machine_adopt(Machine *machine, const char *type, const char *board, Error **errp)
{
    const MachineType *saved = machine_type_by_name(type);
    const char *name = machine->type_name;

    /* Release 1.0.0 knew no odd name, and saved the type that the rule gives. */
    if (saved && machine_type_is_x86(saved) == machine_type_is_x86(machine->type) &&
        (machine_alias_family(name) || saved == find_by_rule(name, NULL))) {
        machine->type = saved;
    }
    board = board ?: BOARD_SMALL;
    if (!saved || saved != machine->type || !machine_type_is_x86(machine->type) ||
        !strcmp(board, machine->board->name)) {
        return true;
    }
    if (!machine->board_is_given && (!strcmp(board, saved->board) || !strcmp(board, BOARD_SMALL)) &&
        board_change(machine, board_find(board), errp)) {
        return true;
    }
    error_set(errp, 0, "the options do not fit it");
    error_prepend(errp, "machine: board is %.20s on the source, but %s on the destination: ", board,
                  machine->board->name);
    return false;
}

const MachineFamily *machine_alias_family(const char *name)
{
    g_autofree char *base = name ? strip_revision(name) : NULL;
    const MachineType *type = type_by_alias(base);

    return type ? type->family : NULL;
}

const MachineType *machine_type_guess(const char *name)
{
    g_autofree char *base = strip_revision(name);
    const MachineFamily *family = family_by_prefix(base);
    const char *dash = strrchr(base, '-');
    const char *ending = dash ? dash + 1 : base;
    unsigned version = base_release(ending) ?: machine_version_parse(ending) ?: QEMU_NEWEST;

    if (!family) {
        family = &machine_families[g_str_has_prefix(base, "pc-") ? FAMILY_I440FX : FAMILY_Q35];
    }
    return qemu_newest_type(MAX(version, QEMU_OLDEST), family);
}
