/*
 * The table of options, and the ways in which they enter the configuration.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

typedef struct Option Option;

/* One option as it was given. */
typedef struct OptionUse {
    Config *config;
    const Option *option;
    const char *arg; /* NULL for a flag */
    const char *source;
} OptionUse;

/* What -cmdline does with an option that it finds in QEMU's command line. */
typedef enum OptionImport {
    IMPORT_NOTHING,  /* it has no bearing on disks */
    IMPORT_AS_USUAL, /* parsed by .add */
    IMPORT_AS_LIST,  /* parsed as a plain list, since .add would refuse what QEMU takes */
    IMPORT_NAME,     /* only the guest's name */
    IMPORT_IMAGE,    /* a -drive with the board's default interface */
    IMPORT_CONFIG_FILE,
    IMPORT_SET,
    IMPORT_UNSUPPORTED, /* the guest would miss what .value says */
} OptionImport;

struct Option {
    const char *name;
    const char *arg;  /* its form, for help; NULL for a flag */
    const char *help; /* NULL for another spelling, which help leaves out */
    bool (*add)(const OptionUse *use, Error **errp); /* NULL if only QEMU has the option */
    Section section;
    const char *key;   /* the implied key of a list, or the key that takes the whole argument */
    const char *value; /* what a flag sets .key to */
    const Prop *fixed; /* for option_check_fixed() */
    bool daemon_too;   /* it does not by itself ask for a machine */
    OptionImport import;
    /* Answers "-NAME help" (@topic is NULL) and "-NAME TOPIC,help". */
    bool (*print_help)(const char *topic, Error **errp);
};

/* Ends with an empty entry. An entry with no name is a heading. */
extern const Option option_table[];

/* @word has its dashes. NULL if there is no such option. */
const Option *option_find(const char *word);
/* The same, and also those that only QEMU has. */
const Option *option_find_in_qemu(const char *word);

/* Takes @opts, for the section of the option. False if it is NULL, as after an error. */
bool option_add_opts(const OptionUse *use, json_t *opts);

bool option_add_list(const OptionUse *use, Error **errp);
bool option_add_value(const OptionUse *use, Error **errp);
bool option_add_machine(const OptionUse *use, Error **errp);
bool option_add_accel(const OptionUse *use, Error **errp);
bool option_add_cpu(const OptionUse *use, Error **errp);
bool option_add_name(const OptionUse *use, Error **errp);
bool option_add_msg(const OptionUse *use, Error **errp);
bool option_add_global(const OptionUse *use, Error **errp);
bool option_add_drive(const OptionUse *use, Error **errp);
bool option_add_smbios(const OptionUse *use, Error **errp);
bool option_add_cdrom(const OptionUse *use, Error **errp);
bool option_add_nic(const OptionUse *use, Error **errp);
bool option_add_netdev(const OptionUse *use, Error **errp);
bool option_add_action(const OptionUse *use, Error **errp);
bool option_add_device(const OptionUse *use, Error **errp);
bool option_add_port(const OptionUse *use, Error **errp);
bool option_add_qmp(const OptionUse *use, Error **errp);
bool option_add_monitor(const OptionUse *use, Error **errp);
bool option_add_audiodev(const OptionUse *use, Error **errp);
bool option_check_fixed(const OptionUse *use, Error **errp);
bool option_check_none(const OptionUse *use, Error **errp);

bool help_machines(const char *topic, Error **errp);
bool help_accels(const char *topic, Error **errp);
bool help_cpus(const char *topic, Error **errp);
bool help_devices(const char *topic, Error **errp);
bool help_objects(const char *topic, Error **errp);
bool help_exports(const char *topic, Error **errp);
bool help_netdevs(const char *topic, Error **errp);
