/*
 * Guests that were described for libvirt or QEMU, read from files.
 *
 * Reading an input opens nothing that it names. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

/* The file of an entry of SECTION_INPUT; "-" is standard input. */
const char *input_path(const ConfigEntry *input);
/* What messages call that file. */
const char *input_name(const char *path);
/* All of it. It is an error if it is empty, or too long to describe a guest. */
GByteArray *input_read(const char *path, Error **errp);

/*
 * The configuration that @input describes, with @options added to it. If it @will_run, a disk whose
 * storage cannot be translated is left out; otherwise the disk stays, so that it can be explained.
 */
Config *input_load(const ConfigEntry *input, const Config *options, bool will_run, Error **errp);

/*
 * The configuration to run for the @options, which have an input. Says what was skipped, and fails
 * if the guest would miss something, unless -skip-unsupported is among them.
 */
Config *input_load_to_run(const Config *options, Error **errp);

/* The one note about the list @skipped of a configuration, or NULL if it is empty. */
char *input_skipped_note(json_t *skipped);
