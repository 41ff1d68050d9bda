/*
 * The configuration tree, which the command line, libvirt's XML and the tools all produce.
 *
 * Each section is a list of option objects in the order given. Every entry remembers where it came
 * from, so that an error can name the option or the line of XML.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

typedef enum Section {
    /* Later entries add to earlier ones. */
    SECTION_PROCESS, /* -pidfile, -S and the like, under the option's name */
    SECTION_MACHINE,
    SECTION_CPU,
    SECTION_SMP,
    SECTION_MEMORY,
    SECTION_SANDBOX,
    SECTION_RUN_WITH,
    SECTION_MSG,
    SECTION_ACTION,
    SECTION_BOOT,
    SECTION_RTC,
    /* Each entry is a thing of its own. */
    SECTION_ADD_FD,
    SECTION_NUMA,
    SECTION_GLOBAL,
    SECTION_OBJECT,
    SECTION_CHARDEV,
    SECTION_NETDEV,
    SECTION_SMBIOS,
    SECTION_DRIVE,
    SECTION_BLOCKDEV,
    SECTION_DEVICE,
    SECTION_NBD_SERVER,
    SECTION_EXPORT,
    SECTION_MONITOR,
    SECTION_INPUT, /* {"domain": FILE}, {"cmdline": FILE} or {"either": FILE}, not read yet */
    SECTION_COUNT,
} Section;

typedef struct ConfigEntry {
    json_t *opts;
    char *source;
    bool imported; /* it was written for QEMU, and may use storage that virtlane lacks */
} ConfigEntry;

typedef enum Emulator {
    EMULATOR_UNNAMED,
    EMULATOR_QEMU,
    EMULATOR_VIRTLANE,
} Emulator;

/* What the audit has to know of an input, besides its entries. */
typedef struct InputFacts {
    bool is_from_input; /* and not from options alone */
    Emulator emulator;
    /* What may change queues, and could not be applied: "message", maybe "device" and "driver". */
    json_t *unknown;
    json_t *refusals;     /* a list of text: what was applied, though a QEMU may refuse it */
    json_t *places;       /* by device id: libvirt's "target", "alias" and "line" */
    json_t *overridden;   /* by device id: the set of the properties that a domain overrides */
    json_t *confidential; /* the set of the sources whose text no message may quote */
} InputFacts;

typedef struct Config {
    GPtrArray *entries[SECTION_COUNT];
    bool has_machine; /* else the process only serves exports */
    bool imported;    /* marks the entries that are added */
    /* Lists of text: what an input has that the guest would miss, and what it would not. */
    json_t *unsupported, *skipped;
    /* By device id, the switches among those, such as {"ats": true}: guests can differ in them. */
    json_t *dropped;
    /* vCPUs that an input adds once the devices are made. */
    unsigned hotplugged_cpus;
    InputFacts facts;
} Config;

Config *config_new(void);
void config_free(Config *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_free)

/* Takes @opts, and copies @source. */
void config_add(Config *config, Section section, json_t *opts, const char *source);
/* Add the entries of @more but its inputs. Its vCPUs replace those of @config. */
void config_append(Config *config, const Config *more);

typedef bool ConfigFn(void *opaque, const ConfigEntry *entry, Error **errp);

/* Stops at the first error, and puts the entry's source before it. */
bool config_foreach(const Config *config, Section section, ConfigFn *fn, void *opaque,
                    Error **errp);
/* Parse all of a section into the zeroed @obj. Call props_free() after a failure too. */
bool config_merge(const Config *config, Section section, const Prop *props, void *obj,
                  Error **errp);
/* The last entry that has @key (NULL: any), or NULL. */
const ConfigEntry *config_last(const Config *config, Section section, const char *key);
/* The text of @key in that entry, or NULL. */
const char *config_text(const Config *config, Section section, const char *key);
/* Put the source of that entry, if there is one, before the error. Returns false. */
bool config_blame(const Config *config, Section section, const char *key, Error **errp);

/* Whether the member @key is true, in any spelling. */
bool opts_is_on(json_t *opts, const char *key);
/* Nothing is set if @text is NULL. It may be any bytes, as a path may. */
void opts_set_text(json_t *opts, const char *key, const char *text);
/* A new object with that one member. */
json_t *opts_with_text(const char *key, const char *text);
