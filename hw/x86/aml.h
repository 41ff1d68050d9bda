/*
 * A writer of AML, the byte code of ACPI's definition blocks.
 *
 * AML is in prefix order, so code is written as it is read: an operator, then its operands. "Store
 * (1, Local0)" is aml_op(AML_STORE), aml_int(1), aml_op(AML_LOCAL0). What has a body lasts until
 * its aml_end().
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

#define AML_MAX_DEPTH 128

typedef struct Aml {
    GByteArray *bytes;
    unsigned depth;
    unsigned starts[AML_MAX_DEPTH]; /* of the open bodies */
} Aml;

/* ACPI 6.5, section 20.3. Those above 0xff have the prefix 0x5b. */
typedef enum AmlOp {
    AML_NO_TARGET = 0x00,
    AML_NAME = 0x08,
    AML_SCOPE = 0x10,
    AML_BUFFER = 0x11,
    AML_PACKAGE = 0x12,
    AML_METHOD = 0x14,
    AML_LOCAL0 = 0x60,
    AML_ARG0 = 0x68,
    AML_ARG3 = 0x6b,
    AML_STORE = 0x70,
    AML_AND = 0x7b,
    AML_OR = 0x7d,
    AML_NOTIFY = 0x86,
    AML_CREATE_DWORD_FIELD = 0x8a,
    AML_LEQUAL = 0x93,
    AML_IF = 0xa0,
    AML_ELSE = 0xa1,
    AML_RETURN = 0xa4,
    AML_OPERATION_REGION = 0x5b80,
    AML_FIELD = 0x5b81,
    AML_DEVICE = 0x5b82,
} AmlOp;

void aml_op(Aml *aml, AmlOp op);
void aml_int(Aml *aml, uint64_t value);
void aml_uuid(Aml *aml, const char *text);
/* A reference or a call: "PCI0", "^S08" or "\\_SB.PCI0". */
void aml_path(Aml *aml, const char *fmt, ...) G_GNUC_PRINTF(2, 3);

/* "Name (@name, ...)". The value comes next, unless it is an argument here. */
void aml_name(Aml *aml, const char *name);
void aml_name_int(Aml *aml, const char *name, uint64_t value);
void aml_name_string(Aml *aml, const char *name, const char *text);
/* Both operands are "Notify"'s. */
void aml_notify(Aml *aml, const char *path, unsigned value);
/* "OperationRegion" and "Field": the 32-bit registers @fields (NULL-terminated), from @port up. */
void aml_port_fields(Aml *aml, const char *region, uint16_t port, const char *const *fields);

/* These open a body. After AML_IF, the first thing in it is the condition. */
void aml_begin(Aml *aml, AmlOp op);
void aml_scope(Aml *aml, const char *path);
void aml_device(Aml *aml, const char *name);
void aml_method(Aml *aml, const char *name, unsigned args, bool serialized);
void aml_package(Aml *aml, uint8_t elements);
/* "If (@operand & @mask)" */
void aml_if_bits(Aml *aml, AmlOp operand, uint64_t mask);
void aml_end(Aml *aml);

/* "Name (_CRS, ResourceTemplate () { ... })", with the descriptors below in between. */
void aml_resources_begin(Aml *aml);
void aml_resources_end(Aml *aml);

typedef enum AmlWindow {
    AML_WINDOW_MEMORY,
    AML_WINDOW_IO,
    AML_WINDOW_BUSES,
} AmlWindow;

void aml_resource_ports(Aml *aml, uint16_t port, uint8_t count);
void aml_resource_memory(Aml *aml, uint32_t base, uint32_t size);
/* Active high, and not shared. */
void aml_resource_interrupt(Aml *aml, uint32_t gsi, bool edge);
/* What a bridge passes on. */
void aml_resource_window(Aml *aml, AmlWindow kind, uint64_t base, uint64_t size);
