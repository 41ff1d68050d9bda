/*
 * All that a migration carries but RAM: the configuration, and the state of a paused machine.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "stream.h"
#include "system/vm.h"

/* What the guest sees, and the devices' queue counts. */
json_t *sections_describe(Machine *machine);
/* The queue counts of the source's description @config, for machine->incoming_queues. */
json_t *sections_queue_counts(json_t *config);
/* Fails with every difference that a guest would notice between the two descriptions. */
bool sections_compare(json_t *source, json_t *destination, Error **errp);

typedef struct SavedSection {
    SectionType type;
    GByteArray *data;
} SavedSection;

/* An empty array of them. */
GArray *sections_new(void);
/* Returns the data of the new section. */
GByteArray *sections_add(GArray *sections, SectionType type);
/* Returns the string that was loaded, or a copy of @text. */
char *sections_string_state(StateIO *s, const char *text);

/* Add the machine's, up to and with the end section, which holds @handover. */
bool sections_save(GArray *sections, Machine *machine, VmHandover handover, Error **errp);

/* Takes the sections one by one, and sees to it that each part of the machine comes once. */
typedef struct SectionLoader {
    Machine *machine;
    SectionType last;
    GHashTable *loaded;  /* a set of devices, and the machine itself for its CPUs */
    VmHandover handover; /* valid once .last is the end */
} SectionLoader;

bool sections_load(SectionLoader *loader, SectionType type, GByteArray *data, Error **errp);
