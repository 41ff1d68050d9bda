/*
 * Constants and byte order of the SCSI standards: SAM-5, SPC-4, SBC-3 and MMC-5.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/base.h"

#define SCSI_CDB_MAX 16

enum {
    SCSI_TEST_UNIT_READY = 0x00,
    SCSI_REQUEST_SENSE = 0x03,
    SCSI_READ_6 = 0x08,
    SCSI_WRITE_6 = 0x0a,
    SCSI_INQUIRY = 0x12,
    SCSI_MODE_SELECT_6 = 0x15,
    SCSI_RESERVE_6 = 0x16,
    SCSI_RELEASE_6 = 0x17,
    SCSI_MODE_SENSE_6 = 0x1a,
    SCSI_START_STOP_UNIT = 0x1b,
    SCSI_PREVENT_ALLOW_REMOVAL = 0x1e,
    SCSI_READ_CAPACITY_10 = 0x25,
    SCSI_READ_10 = 0x28,
    SCSI_WRITE_10 = 0x2a,
    SCSI_SEEK_10 = 0x2b,
    SCSI_WRITE_AND_VERIFY_10 = 0x2e,
    SCSI_VERIFY_10 = 0x2f,
    SCSI_PRE_FETCH_10 = 0x34,
    SCSI_SYNCHRONIZE_CACHE_10 = 0x35,
    SCSI_WRITE_SAME_10 = 0x41,
    SCSI_UNMAP = 0x42,
    SCSI_READ_TOC = 0x43,
    SCSI_GET_CONFIGURATION = 0x46,
    SCSI_GET_EVENT_STATUS = 0x4a,
    SCSI_READ_DISC_INFORMATION = 0x51,
    SCSI_READ_TRACK_INFORMATION = 0x52,
    SCSI_MODE_SELECT_10 = 0x55,
    SCSI_RESERVE_10 = 0x56,
    SCSI_RELEASE_10 = 0x57,
    SCSI_MODE_SENSE_10 = 0x5a,
    SCSI_READ_16 = 0x88,
    SCSI_WRITE_16 = 0x8a,
    SCSI_WRITE_AND_VERIFY_16 = 0x8e,
    SCSI_VERIFY_16 = 0x8f,
    SCSI_PRE_FETCH_16 = 0x90,
    SCSI_SYNCHRONIZE_CACHE_16 = 0x91,
    SCSI_WRITE_SAME_16 = 0x93,
    SCSI_SERVICE_ACTION_IN_16 = 0x9e,
    SCSI_REPORT_LUNS = 0xa0,
    SCSI_MAINTENANCE_IN = 0xa3,
    SCSI_READ_12 = 0xa8,
    SCSI_WRITE_12 = 0xaa,
    SCSI_READ_DISC_STRUCTURE = 0xad,
    SCSI_WRITE_AND_VERIFY_12 = 0xae,
    SCSI_VERIFY_12 = 0xaf,
    SCSI_SET_CD_SPEED = 0xbb,
    SCSI_MECHANISM_STATUS = 0xbd,
    SCSI_READ_CD = 0xbe,
};

/* INQUIRY */
enum {
    SCSI_INQUIRY_VPD = 0x01, /* in byte 1 of the CDB */
    SCSI_TYPE_DISK = 0x00,
    SCSI_TYPE_CDROM = 0x05,
    SCSI_VERSION_SPC_3 = 5,
};

/* MODE SENSE */
typedef enum PageControl {
    VALUES_CURRENT,
    VALUES_CHANGEABLE,
    VALUES_DEFAULT,
    VALUES_SAVED,
} PageControl;

enum {
    MODE_HEADER_6_SIZE = 4,
    MODE_HEADER_10_SIZE = 8,
    PAGE_CONTROL_SHIFT = 6,
    PAGE_CODE_MASK = 0x3f,
    PAGE_HEADER_SIZE = 2,
    PAGE_ERROR_RECOVERY = 0x01,
    PAGE_ALL = 0x3f,
    SUBPAGE_ALL = 0xff,
};

/* Service actions, in the low bits of byte 1. */
#define SCSI_ACTION_MASK 0x1f
enum {
    SCSI_REPORT_SUPPORTED_OPCODES = 0x0c,
    SCSI_READ_CAPACITY_16 = 0x10,
    SCSI_GET_LBA_STATUS = 0x12,
};

enum {
    SCSI_STATUS_GOOD = 0x00,
    SCSI_STATUS_CHECK_CONDITION = 0x02,
};

/* The sense key, the additional sense code and its qualifier, a byte each. */
typedef enum SCSISense {
    SENSE_NONE = 0x000000,
    SENSE_NO_MEDIUM = 0x023a01,
    SENSE_TRAY_OPEN = 0x023a02,
    SENSE_EMPTY_AND_LOCKED = 0x025302,
    SENSE_READ_ERROR = 0x031100,
    SENSE_TARGET_FAILURE = 0x044400,
    SENSE_PARAMETER_LIST_LENGTH = 0x051a00,
    SENSE_INVALID_OPCODE = 0x052000,
    SENSE_LBA_OUT_OF_RANGE = 0x052100,
    SENSE_INVALID_FIELD = 0x052400,
    SENSE_LUN_NOT_SUPPORTED = 0x052500,
    SENSE_INVALID_PARAMETER = 0x052600,
    SENSE_INCOMPATIBLE_FORMAT = 0x053002,
    SENSE_SAVING_NOT_SUPPORTED = 0x053900,
    SENSE_REMOVAL_PREVENTED = 0x055302,
    SENSE_ILLEGAL_MODE_FOR_TRACK = 0x056400,
    SENSE_MEDIUM_CHANGED = 0x062800,
    SENSE_POWER_ON_OR_RESET = 0x062900,
    SENSE_LUN_RESET = 0x062903,
    SENSE_NEXUS_LOSS = 0x062907,
    SENSE_CAPACITY_CHANGED = 0x062a09,
    SENSE_LUNS_CHANGED = 0x063f0e,
    SENSE_WRITE_PROTECTED = 0x072700,
    SENSE_SPACE_ALLOCATION_FAILED = 0x072707,
    SENSE_IO_TERMINATED = 0x0b0006,
    SENSE_DATA_PHASE_ERROR = 0x0b4b00,
    SENSE_MISCOMPARE = 0x0e1d00,
} SCSISense;

#define SENSE_KEY(sense) ((uint8_t)((sense) >> 16))
#define SENSE_ASC(sense) ((uint8_t)((sense) >> 8))
#define SENSE_ASCQ(sense) ((uint8_t)(sense))
#define SENSE_MAX 0x0fffff
#define SENSE_FIXED_SIZE 18

/* Fixed-format sense data. */
void scsi_sense_build(uint8_t data[SENSE_FIXED_SIZE], SCSISense sense);

/* In the first two bytes of a LUN: flat space addressing. */
#define SCSI_LUN_FLAT 0x4000

/* The first two bytes of @lun as a target reports it. Linux takes them for the LUN's number. */
static inline uint16_t scsi_lun_encode(unsigned lun)
{
    return lun > UINT8_MAX ? SCSI_LUN_FLAT | lun : lun;
}

/* The top three bits of an operation code give the length of its CDB. */
static inline unsigned scsi_cdb_length(uint8_t opcode)
{
    static const uint8_t by_group[] = { 6, 10, 10, 0, 16, 12, 0, 0 };

    return by_group[opcode >> 5];
}

/* Big-endian fields of 1 to 8 bytes. With a constant @size each is one access and one swap. */
static ALWAYS_INLINE uint64_t get_be(const uint8_t *field, unsigned size)
{
    uint64_t value = 0;

    memcpy(&value, field, size);
    return be64toh(value) >> (64 - 8 * size);
}

static inline void put_be(uint8_t *field, unsigned size, uint64_t value)
{
    value = htobe64(value << (64 - 8 * size));
    memcpy(field, &value, size);
}

/* As much of @text as fits, padded with spaces. */
static inline void scsi_put_text(uint8_t *field, size_t size, const char *text)
{
    for (size_t i = 0; i < size; i++) {
        field[i] = *text ? *text++ : ' ';
    }
}

/* Into the standard INQUIRY @data. */
static inline void scsi_put_names(uint8_t *data, const char *vendor, const char *product,
                                  const char *version)
{
    scsi_put_text(data + 8, 8, vendor);
    scsi_put_text(data + 16, 16, product);
    scsi_put_text(data + 32, 4, version);
}
