/*
 * The framing of a migration stream, which docs/migration.md describes.
 *
 * Context: the migration's thread, without the BQL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "channel.h"

#define STREAM_MAGIC "VIRTLANE"

/* The numbers are part of the format. */
typedef enum SectionType {
    /* From the source, in this order. */
    SECTION_TYPE_CONFIG = 1,
    SECTION_TYPE_RAM = 2,
    SECTION_TYPE_CPUS = 3,
    SECTION_TYPE_BOARD = 4,
    SECTION_TYPE_DEVICE = 5,
    SECTION_TYPE_END = 6,
    SECTION_TYPE_GO = 7,
    /* From the destination: after CONFIG, END and GO, or else a refusal with its reason. */
    SECTION_TYPE_ACCEPTED = 8,
    SECTION_TYPE_LOADED = 9,
    SECTION_TYPE_STARTED = 10,
    SECTION_TYPE_REFUSED = 11,
    /* From the source, where a DEVICE can be. */
    SECTION_TYPE_NAMED = 12,
    /* From the source, between RAM and CPUS. */
    SECTION_TYPE_BITMAP = 13,
} SectionType;

const char *section_type_name(SectionType type);

bool stream_write_header(Channel *channel, Error **errp);
bool stream_read_header(Channel *channel, Error **errp);

bool stream_write(Channel *channel, SectionType type, const void *data, size_t size, Error **errp);
/* The next section, whose type is a known one and whose checksum is right. */
bool stream_read(Channel *channel, SectionType *type, GByteArray *data, Error **errp);
/* The same, but any type other than @type is an error. */
bool stream_expect(Channel *channel, SectionType type, GByteArray *data, Error **errp);
