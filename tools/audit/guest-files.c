/*
 * The files that describe a fleet.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/audit/guest-files.h"

#include "system/input.h"

#include <dirent.h>

/* By the key of an input, what a folder's files have to be called. */
static const struct {
    const char *kind, *patterns;
} names[] = {
    { "domain", "*.xml" },
    { "cmdline", "*" },
    { "either", "*.xml *.cmd *.cmdline *.args *.log" },
};

bool guest_files_is_folder(const ConfigEntry *input)
{
    return strcmp(input_path(input), "-") != 0 &&
           g_file_test(input_path(input), G_FILE_TEST_IS_DIR);
}

static bool matches_any(char *const *patterns, const char *name)
{
    g_autofree char *lower = g_ascii_strdown(name, -1);

    while (*patterns && !g_pattern_match_simple(*patterns, lower)) {
        patterns++;
    }
    return *patterns && *name != '.';
}

/* A link that leads nowhere stays, to be named as unreadable. A pipe would wait for ever. */
static bool may_be_read(const char *path)
{
    return g_file_test(path, G_FILE_TEST_IS_REGULAR) || !g_file_test(path, G_FILE_TEST_EXISTS);
}

static bool add_folder(Config *files, const ConfigEntry *input, const char *kind,
                       const char *wanted, Error **errp)
{
    const char *folder = input_path(input);
    g_auto(GStrv) patterns = g_strsplit(wanted, " ", 0);
    unsigned before = files->entries[SECTION_INPUT]->len;
    struct dirent **list;
    int count = scandir(folder, &list, NULL, alphasort);

    if (count < 0) {
        return error_setg_errno(errp, errno, "%s: cannot read it", folder);
    }
    for (int i = 0; i < count; i++) {
        g_autofree char *path = g_build_filename(folder, list[i]->d_name, NULL);

        if (matches_any(patterns, list[i]->d_name) &&
            (list[i]->d_type == DT_REG || may_be_read(path))) {
            config_add(files, SECTION_INPUT, opts_with_text(kind, path), input->source);
        }
        free(list[i]);
    }
    free(list);
    return files->entries[SECTION_INPUT]->len > before ||
           error_setg(errp, "%s: the folder has no file of the form %s", folder, wanted);
}

bool guest_files_add(Config *files, const ConfigEntry *input, Error **errp)
{
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (json_object_get(input->opts, names[i].kind) && guest_files_is_folder(input)) {
            return add_folder(files, input, names[i].kind, names[i].patterns, errp);
        }
    }
    config_add(files, SECTION_INPUT, json_incref(input->opts), input->source);
    return true;
}
