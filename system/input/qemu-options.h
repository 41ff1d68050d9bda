/*
 * Parses those of QEMU's options that can bear on disks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/input/import.h"

typedef struct QemuOptions {
    const Import *import;
    Config *parsed;
    json_t *changes;        /* each -set: its "source" and its "text" */
    json_t *json_ids;       /* the set of the devices that were given as JSON */
    size_t config_bytes;    /* of all files of -readconfig so far */
    const char *stray_word; /* the source of one that belongs to no option, or NULL */
} QemuOptions;

/* Fill .parsed, which the caller frees. -set also changes the devices that @options->import has. */
bool qemu_options_parse(QemuOptions *options, const QemuWord *words, Error **errp);

/* Add to .parsed. Takes @opts. */
void qemu_options_add(QemuOptions *options, Section section, json_t *opts, const char *source);
/* The section of a group of -readconfig and -set, or SECTION_COUNT if it has no bearing. */
Section qemu_options_group(const char *group);

/* What it cannot read, it notes as unknown. */
void readconfig_parse(QemuOptions *options, const char *path, const char *source);
