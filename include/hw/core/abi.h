/*
 * What a guest sees of its machine, as JSON, and the comparison that migration and "explain
 * --diff" share.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

/* A flat object: "driver", and what the type's describe hook adds. Needs realize only. */
json_t *abi_describe_device(Device *dev);

/*
 * {"machine": {...}, "devices": {LABEL: {...}, ...}}, with flat objects inside. "machine" has the
 * type, the vCPUs, the size of RAM, and what the board and the accelerator (if any) add.
 */
json_t *abi_describe(Machine *machine);

/*
 * A list of {"device", "property", "a", "b"}, empty if a guest cannot tell the two apart. "device"
 * is null for the machine itself, and a value is null where that side has none. A device that one
 * side lacks is one difference, in "driver". Either description may be any JSON at all.
 */
json_t *abi_compare(json_t *a, json_t *b);

/* A value as the command line spells it; "absent" for null. */
char *abi_format_value(json_t *value);
/* "disk0: num-queues is 4 @where_a, but 2 @where_b", for an entry of that list. */
char *abi_format_difference(json_t *difference, const char *where_a, const char *where_b);
