/*
 * A writer of AML, the byte code of ACPI's definition blocks.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "aml.h"
#include "parts.h"

#define AML_ONE 0x01
#define AML_BYTE_PREFIX 0x0a
#define AML_WORD_PREFIX 0x0b
#define AML_DWORD_PREFIX 0x0c
#define AML_STRING_PREFIX 0x0d
#define AML_QWORD_PREFIX 0x0e
#define AML_DUAL_NAME_PREFIX 0x2e
#define AML_MULTI_NAME_PREFIX 0x2f
#define AML_SEGMENT_SIZE 4
#define AML_METHOD_SERIALIZED BIT(3)
#define AML_SPACE_SYSTEM_IO 1
#define AML_FIELD_DWORD_WRITE_AS_ZEROES 0x43
#define AML_SHORT_LENGTH_MAX 63

/* Resource descriptors: ACPI 6.5, section 6.4. */
#define RESOURCE_IO 0x47
#define RESOURCE_END 0x79
#define RESOURCE_MEMORY32_FIXED 0x86
#define RESOURCE_DWORD_SPACE 0x87
#define RESOURCE_WORD_SPACE 0x88
#define RESOURCE_INTERRUPT 0x89
#define RESOURCE_QWORD_SPACE 0x8a
#define IO_DECODE_16 1
#define IO_ENTIRE_RANGE 3
#define MEMORY_READ_WRITE 1
#define SPACE_FIXED_PRODUCER 0x0c
#define INTERRUPT_CONSUMER BIT(0)
#define INTERRUPT_EDGE BIT(1)

/* @size bytes of @value with no prefix, as tables and some operators have them. */
static void aml_raw(Aml *aml, uint64_t value, unsigned size)
{
    g_byte_array_append(aml->bytes, (uint8_t *)&value, size);
}

static void aml_insert(Aml *aml, unsigned offset, uint64_t value, unsigned size)
{
    unsigned tail = aml->bytes->len - offset;

    g_byte_array_set_size(aml->bytes, aml->bytes->len + size);
    memmove(aml->bytes->data + offset + size, aml->bytes->data + offset, tail);
    memcpy(aml->bytes->data + offset, &value, size);
}

void aml_op(Aml *aml, AmlOp op)
{
    if (op > UINT8_MAX) {
        aml_raw(aml, op >> 8, 1);
    }
    aml_raw(aml, op, 1);
}

static void aml_prefixed(Aml *aml, uint8_t prefix, uint64_t value, unsigned size)
{
    aml_raw(aml, prefix, 1);
    aml_raw(aml, value, size);
}

void aml_int(Aml *aml, uint64_t value)
{
    if (value <= AML_ONE) {
        aml_raw(aml, value, 1);
    } else if (value <= UINT8_MAX) {
        aml_prefixed(aml, AML_BYTE_PREFIX, value, sizeof(uint8_t));
    } else if (value <= UINT16_MAX) {
        aml_prefixed(aml, AML_WORD_PREFIX, value, sizeof(uint16_t));
    } else if (value <= UINT32_MAX) {
        aml_prefixed(aml, AML_DWORD_PREFIX, value, sizeof(uint32_t));
    } else {
        aml_prefixed(aml, AML_QWORD_PREFIX, value, sizeof(uint64_t));
    }
}

static void aml_string(Aml *aml, const char *text)
{
    aml_raw(aml, AML_STRING_PREFIX, 1);
    g_byte_array_append(aml->bytes, (const uint8_t *)text, strlen(text) + 1);
}

void aml_uuid(Aml *aml, const char *text)
{
    uint8_t guid[X86_GUID_SIZE];

    x86_guid_parse(guid, text);
    aml_begin(aml, AML_BUFFER);
    aml_int(aml, sizeof(guid));
    g_byte_array_append(aml->bytes, guid, sizeof(guid));
    aml_end(aml);
}

void aml_path(Aml *aml, const char *fmt, ...)
{
    g_autofree char *path = NULL;
    g_auto(GStrv) segments = NULL;
    unsigned prefix, count;
    va_list args;

    va_start(args, fmt);
    path = g_strdup_vprintf(fmt, args);
    va_end(args);

    prefix = strspn(path, "\\^");
    g_byte_array_append(aml->bytes, (uint8_t *)path, prefix);
    segments = g_strsplit(path + prefix, ".", 0);
    count = g_strv_length(segments);
    if (count == 2) {
        aml_raw(aml, AML_DUAL_NAME_PREFIX, 1);
    } else if (count > 2) {
        aml_prefixed(aml, AML_MULTI_NAME_PREFIX, count, 1);
    }
    for (unsigned i = 0; i < count; i++) {
        size_t length = strlen(segments[i]);

        assert(length <= AML_SEGMENT_SIZE);
        for (size_t j = 0; j < AML_SEGMENT_SIZE; j++) {
            aml_raw(aml, j < length ? segments[i][j] : '_', 1);
        }
    }
}

static void aml_op_path(Aml *aml, AmlOp op, const char *path)
{
    aml_op(aml, op);
    aml_path(aml, "%s", path);
}

void aml_name(Aml *aml, const char *name)
{
    aml_op_path(aml, AML_NAME, name);
}

void aml_name_int(Aml *aml, const char *name, uint64_t value)
{
    aml_name(aml, name);
    aml_int(aml, value);
}

void aml_name_string(Aml *aml, const char *name, const char *text)
{
    aml_name(aml, name);
    aml_string(aml, text);
}

void aml_notify(Aml *aml, const char *path, unsigned value)
{
    aml_op_path(aml, AML_NOTIFY, path);
    aml_int(aml, value);
}

void aml_begin(Aml *aml, AmlOp op)
{
    assert(aml->depth < AML_MAX_DEPTH);
    aml_op(aml, op);
    aml->starts[aml->depth++] = aml->bytes->len;
}

/* The length counts its own 1 to 4 bytes. A long one has the number of further bytes on top. */
void aml_end(Aml *aml)
{
    unsigned start = aml->starts[--aml->depth];
    uint64_t length = aml->bytes->len - start + 1;
    unsigned more = 0;

    if (length <= AML_SHORT_LENGTH_MAX) {
        aml_insert(aml, start, length, 1);
        return;
    }
    do {
        more++;
        length++;
    } while (length >> (4 + 8 * more));
    aml_insert(aml, start, more << 6 | (length & 0xf) | length >> 4 << 8, 1 + more);
}

static void aml_begin_named(Aml *aml, AmlOp op, const char *name)
{
    aml_begin(aml, op);
    aml_path(aml, "%s", name);
}

void aml_scope(Aml *aml, const char *path)
{
    aml_begin_named(aml, AML_SCOPE, path);
}

void aml_device(Aml *aml, const char *name)
{
    aml_begin_named(aml, AML_DEVICE, name);
}

void aml_method(Aml *aml, const char *name, unsigned args, bool serialized)
{
    aml_begin_named(aml, AML_METHOD, name);
    aml_raw(aml, args | (serialized ? AML_METHOD_SERIALIZED : 0), 1);
}

void aml_package(Aml *aml, uint8_t elements)
{
    aml_begin(aml, AML_PACKAGE);
    aml_raw(aml, elements, 1);
}

void aml_if_bits(Aml *aml, AmlOp operand, uint64_t mask)
{
    aml_begin(aml, AML_IF);
    aml_op(aml, AML_AND);
    aml_op(aml, operand);
    aml_int(aml, mask);
    aml_op(aml, AML_NO_TARGET);
}

void aml_port_fields(Aml *aml, const char *region, uint16_t port, const char *const *fields)
{
    unsigned count = g_strv_length((char **)fields);

    aml_op_path(aml, AML_OPERATION_REGION, region);
    aml_raw(aml, AML_SPACE_SYSTEM_IO, 1);
    aml_int(aml, port);
    aml_int(aml, count * sizeof(uint32_t));

    aml_begin_named(aml, AML_FIELD, region);
    aml_raw(aml, AML_FIELD_DWORD_WRITE_AS_ZEROES, 1);
    for (unsigned i = 0; i < count; i++) {
        aml_path(aml, "%s", fields[i]);
        aml_raw(aml, sizeof(uint32_t) * CHAR_BIT, 1);
    }
    aml_end(aml);
}

void aml_resources_begin(Aml *aml)
{
    aml_name(aml, "_CRS");
    aml_begin(aml, AML_BUFFER);
}

void aml_resources_end(Aml *aml)
{
    unsigned start = aml->starts[aml->depth - 1];
    uint64_t size;

    aml_prefixed(aml, RESOURCE_END, 0, 1); /* 0: no checksum */
    size = aml->bytes->len - start;
    aml_insert(aml, start, AML_WORD_PREFIX | size << 8, 1 + sizeof(uint16_t));
    aml_end(aml);
}

void aml_resource_ports(Aml *aml, uint16_t port, uint8_t count)
{
    aml_prefixed(aml, RESOURCE_IO, IO_DECODE_16, 1);
    aml_raw(aml, port, 2); /* the lowest base */
    aml_raw(aml, port, 2); /* the highest */
    aml_raw(aml, 1, 1);    /* the alignment */
    aml_raw(aml, count, 1);
}

void aml_resource_memory(Aml *aml, uint32_t base, uint32_t size)
{
    aml_prefixed(aml, RESOURCE_MEMORY32_FIXED, 1 + sizeof(base) + sizeof(size), 2);
    aml_raw(aml, MEMORY_READ_WRITE, 1);
    aml_raw(aml, base, sizeof(base));
    aml_raw(aml, size, sizeof(size));
}

void aml_resource_interrupt(Aml *aml, uint32_t gsi, bool edge)
{
    aml_prefixed(aml, RESOURCE_INTERRUPT, 2 + sizeof(gsi), 2);
    aml_raw(aml, INTERRUPT_CONSUMER | (edge ? INTERRUPT_EDGE : 0), 1);
    aml_raw(aml, 1, 1); /* how many follow */
    aml_raw(aml, gsi, sizeof(gsi));
}

void aml_resource_window(Aml *aml, AmlWindow kind, uint64_t base, uint64_t size)
{
    static const uint8_t kind_flags[] = {
        [AML_WINDOW_MEMORY] = MEMORY_READ_WRITE,
        [AML_WINDOW_IO] = IO_ENTIRE_RANGE,
        [AML_WINDOW_BUSES] = 0,
    };
    /* Granularity, first, last, translation, length. */
    const uint64_t range[] = { 0, base, base + size - 1, 0, size };
    const uint8_t head[] = { kind, SPACE_FIXED_PRODUCER, kind_flags[kind] };
    bool memory = kind == AML_WINDOW_MEMORY, high = base > UINT32_MAX;
    unsigned width = high ? sizeof(uint64_t) : memory ? sizeof(uint32_t) : sizeof(uint16_t);

    aml_prefixed(aml,
                 high     ? RESOURCE_QWORD_SPACE
                 : memory ? RESOURCE_DWORD_SPACE
                          : RESOURCE_WORD_SPACE,
                 sizeof(head) + G_N_ELEMENTS(range) * width, 2);
    g_byte_array_append(aml->bytes, head, sizeof(head));
    for (unsigned i = 0; i < G_N_ELEMENTS(range); i++) {
        aml_raw(aml, range[i], width);
    }
}
