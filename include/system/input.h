/*
 * Guests that were described for libvirt or QEMU, read from files.
 *
 * Of the files that an input names, only those of -readconfig are opened, and only for the audit.
 * Context: control.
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
/* The same for the @bytes of the domain in @path, which will not run. */
Config *input_load_domain(const char *path, const GByteArray *bytes, const Config *options,
                          Error **errp);

/*
 * Spell out the -global options of @config for each type of disk that they reach in QEMU, in the
 * order in which QEMU applies them. input_load() has done so, unless the guest will run.
 */
void input_resolve_globals(Config *config);

/* "SOURCE: @text", or other words if @source is in a file whose text must not be shown. */
json_t *input_message(const Config *config, const char *source, const char *text);
/* The same for an error that starts with its source. Returns false. */
bool input_conceal(const Config *config, Error **errp);

/*
 * The configuration to run for the @options, which have an input. Says what was skipped, and fails
 * if the guest would miss something, unless -skip-unsupported is among them.
 */
Config *input_load_to_run(const Config *options, Error **errp);

/* The one note about the list @skipped of a configuration, or NULL if it is empty. */
char *input_skipped_note(json_t *skipped);
