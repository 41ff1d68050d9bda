/*
 * What the readers of domains and of command lines share.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/device.h"
#include "system/config.h"

/* Of a name, no more than this goes into each of the many messages that may quote it. */
#define QUOTED_NAME_MAX 127

typedef struct Import {
    Config *config;
    const Config *options; /* those of our own command line, which come after the input's */
    const char *file;      /* its name in messages */
    bool will_run;
} Import;

/* Give @import a new configuration, which the caller owns. */
Config *import_begin(Import *import);
/* Add the options to it. If it will not run, what has no bearing on disks goes first. */
void import_finish(const Import *import);

bool import_domain(const Import *import, const GByteArray *bytes, Error **errp);
bool import_cmdline(const Import *import, const GByteArray *bytes, Error **errp);

/* A word of QEMU's command line. */
typedef struct QemuWord {
    const char *text;   /* NULL ends a list */
    const char *source; /* the file, or the place in it */
    long line;          /* in a domain, or 0 */
} QemuWord;

/* Take what bears on disks from @words. They come after what @import has so far. */
bool import_words(const Import *import, const QemuWord *words, Error **errp);
/* The type that a guest gets if it names none. @arch is the end of "qemu-system-ARCH". */
const char *import_default_machine(const char *arch);

/* Note something that the guest would miss. */
void import_unsupported(const Import *import, const char *source, const char *fmt, ...)
    G_GNUC_PRINTF(3, 4);
/* Note something that may change the queues of any disk. @why quotes nothing of the input. */
void import_unknown(const Import *import, const char *source, const char *why);
/* The same for one device, which need not be in the configuration. */
void import_unknown_device(const Import *import, const char *source, const char *id,
                           const char *driver);
/* Say where a device is in a domain. @target and @alias may be NULL, and @line 0. */
void import_place(const Import *import, const char *id, const char *target, const char *alias,
                  long line);

/* Storage, and the bridges that lead to it. NULL for any other @driver. */
const DeviceType *import_device_type(const char *driver);
/* Add a device of a known type, less the properties that virtlane lacks. Takes @opts. */
void import_device(const Import *import, json_t *opts, const char *source);
/* Change a property of a device that was added so. Takes @value; NULL removes the property. */
void import_amend_device(const Import *import, json_t *opts, const char *name, json_t *value,
                         const char *source);
/* The options of the entries that have an id, by that id. */
json_t *import_index(const Config *config, Section section);

/* Move the entries of @section into the empty @holder, and return them. */
const GPtrArray *import_move_section(Config *config, Section section, Config *holder);
/* Drop what could only stop an audit. */
void import_reduce(Config *config);
