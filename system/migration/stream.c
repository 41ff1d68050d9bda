/*
 * The framing of a migration stream.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "stream.h"

/* Of the framing. The state inside has a version for each section. */
#define STREAM_FORMAT 1
#define QEMU_MAGIC "QEVM"
#define TLS_MAGIC "\x16\x03"
#define SECTION_MAX (256 * MiB)

typedef struct StreamHeader {
    char magic[8];
    uint32_t version;
} StreamHeader;

typedef struct Checksum {
    uint64_t sum, sum_of_sums;
} Checksum;

typedef struct SectionHeader {
    uint32_t type, size;
    /* The two above, inverted. Waiting for a damaged size to arrive could take for ever. */
    uint32_t not_type, not_size;
    Checksum checksum;
} SectionHeader;

static const char *const section_names[] = {
    [SECTION_TYPE_CONFIG] = "configuration",
    [SECTION_TYPE_RAM] = "ram",
    [SECTION_TYPE_CPUS] = "cpus",
    [SECTION_TYPE_BOARD] = "board",
    [SECTION_TYPE_DEVICE] = "device",
    [SECTION_TYPE_END] = "end",
    [SECTION_TYPE_GO] = "go",
    [SECTION_TYPE_ACCEPTED] = "accepted",
    [SECTION_TYPE_LOADED] = "loaded",
    [SECTION_TYPE_STARTED] = "started",
    [SECTION_TYPE_REFUSED] = "refused",
    [SECTION_TYPE_NAMED] = "named",
    [SECTION_TYPE_BITMAP] = "bitmap",
};

const char *section_type_name(SectionType type)
{
    return section_names[type];
}

static void checksum_add(Checksum *result, const uint8_t *data, size_t size)
{
    uint32_t word = 0;

    memcpy(&word, data, size);
    result->sum += word;
    result->sum_of_sums += result->sum;
}

/* Fletcher's, over 32-bit words and padded with zeroes. It is against damage, not forgery. */
static Checksum checksum(const uint8_t *data, size_t size)
{
    size_t whole = ALIGN_DOWN(size, sizeof(uint32_t));
    Checksum result = { 0 };

#pragma GCC unroll 16
    for (size_t at = 0; at < whole; at += sizeof(uint32_t)) {
        checksum_add(&result, data + at, sizeof(uint32_t));
    }
    if (whole < size) {
        checksum_add(&result, data + whole, size - whole);
    }
    return result;
}

bool stream_write_header(Channel *channel, Error **errp)
{
    const StreamHeader header = { STREAM_MAGIC, STREAM_FORMAT };

    return channel_write(channel, &header, sizeof(header), errp);
}

static bool check_header(const StreamHeader *header, Error **errp)
{
    if (!memcmp(header->magic, QEMU_MAGIC, strlen(QEMU_MAGIC))) {
        return error_setg(errp, "the stream is QEMU's, whose saved state virtlane cannot load");
    }
    if (!memcmp(header->magic, TLS_MAGIC, strlen(TLS_MAGIC))) {
        return error_setg(errp, "the source speaks TLS, and tls-creds is not set here");
    }
    if (memcmp(header->magic, STREAM_MAGIC, sizeof(header->magic)) != 0 || !header->version) {
        return error_setg(errp, "this is not a virtlane migration stream");
    }
    if (header->version > STREAM_FORMAT) {
        error_set(errp, 0, "the stream has format %u, and this release reads formats up to %u",
                  header->version, STREAM_FORMAT);
        error_append_hint(errp, "upgrade virtlane on the destination");
        return false;
    }
    return true;
}

bool stream_read_header(Channel *channel, Error **errp)
{
    StreamHeader header;

    if (!channel_read(channel, &header, sizeof(header), errp) || !check_header(&header, errp)) {
        error_prepend(errp, "the stream's header: ");
        return false;
    }
    return true;
}

static bool blame_section(SectionType type, Error **errp)
{
    error_prepend(errp, "section '%s': ", section_names[type]);
    return false;
}

static bool check_size(size_t size, Error **errp)
{
    return size <= SECTION_MAX || error_setg(errp, "it has %zu bytes, which is too many", size);
}

bool stream_write(Channel *channel, SectionType type, const void *data, size_t size, Error **errp)
{
    const SectionHeader header = { type, size, ~type, ~size, checksum(data, size) };

    return (check_size(size, errp) && channel_write(channel, &header, sizeof(header), errp) &&
            channel_write(channel, data, size, errp)) ||
           blame_section(type, errp);
}

static bool read_section_header(Channel *channel, SectionHeader *header, Error **errp)
{
    if (!channel_read(channel, header, sizeof(*header), errp)) {
        return false;
    }
    if (header->type != ~header->not_type || header->size != ~header->not_size) {
        return error_setg(errp, "its header is corrupt");
    }
    if (header->type >= G_N_ELEMENTS(section_names) || !section_names[header->type]) {
        return error_setg(errp, "its type, %u, is unknown", header->type);
    }
    return true;
}

static bool read_section_data(Channel *channel, const SectionHeader *header, GByteArray *data,
                              Error **errp)
{
    Checksum found;

    if (!check_size(header->size, errp)) {
        return false;
    }
    g_byte_array_set_size(data, header->size);
    if (!channel_read(channel, data->data, data->len, errp)) {
        return false;
    }
    found = checksum(data->data, data->len);
    return !memcmp(&found, &header->checksum, sizeof(found)) ||
           error_setg(errp, "it is corrupt: its checksum is wrong");
}

bool stream_read(Channel *channel, SectionType *type, GByteArray *data, Error **errp)
{
    SectionHeader header;

    if (!read_section_header(channel, &header, errp)) {
        error_prepend(errp, "the next section: ");
        return false;
    }
    *type = header.type;
    return read_section_data(channel, &header, data, errp) || blame_section(*type, errp);
}

bool stream_expect(Channel *channel, SectionType type, GByteArray *data, Error **errp)
{
    SectionType found;

    if (!stream_read(channel, &found, data, errp)) {
        return false;
    }
    return found == type || error_setg(errp, "section '%s' came in place of '%s'",
                                       section_names[found], section_names[type]);
}
