/*
 * Links ACPI tables, or writes the script by which SeaBIOS and OVMF do.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "acpi-linker.h"
#include "parts.h"

#define NAME_SIZE 56
#define ZONE_HIGH 1
#define ZONE_LOW 2

enum {
    COMMAND_ALLOCATE = 1,
    COMMAND_ADD_POINTER,
    COMMAND_ADD_CHECKSUM,
};

typedef struct Command {
    uint32_t command;
    char file[NAME_SIZE];
    union {
        struct {
            uint32_t align, zone;
        } allocate;
        struct {
            char target[NAME_SIZE];
            uint32_t offset, size;
        } pointer;
        struct {
            uint32_t offset, start, size;
        } checksum;
        uint8_t room[68];
    };
} Command;

static_assert(sizeof(Command) == 128, "a command of the table loader");

/* It is zeroed, and valid until the next one is added. */
static Command *add_command(const AcpiBlob *blob, uint32_t kind)
{
    Command command = { kind, .room = { 0 } };

    g_strlcpy(command.file, blob->name, NAME_SIZE);
    g_byte_array_append(blob->script, (uint8_t *)&command, sizeof(command));
    return (Command *)(blob->script->data + blob->script->len) - 1;
}

void acpi_blob_allocate(const AcpiBlob *blob, uint32_t align, bool low)
{
    if (blob->script) {
        Command *command = add_command(blob, COMMAND_ALLOCATE);

        command->allocate.align = align;
        command->allocate.zone = low ? ZONE_LOW : ZONE_HIGH;
    }
}

void acpi_blob_point(const AcpiBlob *blob, uint32_t offset, uint8_t size, const AcpiBlob *target)
{
    uint64_t pointer = 0;

    memcpy(&pointer, blob->bytes->data + offset, size);
    pointer += target->base;
    memcpy(blob->bytes->data + offset, &pointer, size);
    if (blob->script) {
        Command *command = add_command(blob, COMMAND_ADD_POINTER);

        g_strlcpy(command->pointer.target, target->name, NAME_SIZE);
        command->pointer.offset = offset;
        command->pointer.size = size;
    }
}

void acpi_blob_checksum(const AcpiBlob *blob, uint32_t offset, uint32_t start, uint32_t size)
{
    Command *command = blob->script ? add_command(blob, COMMAND_ADD_CHECKSUM) : NULL;

    if (command) {
        command->checksum.offset = offset;
        command->checksum.start = start;
        command->checksum.size = size;
    } else {
        blob->bytes->data[offset] = x86_checksum(blob->bytes->data + start, size);
    }
}
