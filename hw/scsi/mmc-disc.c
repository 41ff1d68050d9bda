/*
 * The layout of a medium: a finished disc with one session, which has one track of data.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/mmc-internal.h"

enum {
    THE_SESSION = 1,
    THE_TRACK = 1,
    LEAD_OUT = 0xaa,
    TRACK_MODE_DATA = 0x04,
    ADR_AND_CONTROL = 0x10 | TRACK_MODE_DATA,
    PREGAP_FRAMES = 2 * MMC_FRAMES_PER_SECOND,
    FRAMES_PER_MINUTE = 60 * MMC_FRAMES_PER_SECOND,
    MSF_MAX_FRAMES = (UINT8_MAX + 1) * FRAMES_PER_MINUTE - 1,

    CAPACITY_SIZE = 8,

    CDB_MSF = 0x02,
    CDB_TOC_FORMAT = 0x0f,
    CDB_OLD_FORMAT_SHIFT = 6,
    TOC_TRACKS = 0,
    TOC_SESSIONS = 1,
    TOC_RAW = 2,
    TOC_HEADER_SIZE = 4,
    TOC_ENTRY_SIZE = 8,
    RAW_ENTRY_SIZE = 11,
    POINT_FIRST_TRACK = 0xa0,
    POINT_LAST_TRACK = 0xa1,
    POINT_LEAD_OUT = 0xa2,

    CDB_DISC_DATA_TYPE = 0x07,
    DISC_INFORMATION_SIZE = 34,
    DISC_AND_SESSION_COMPLETE = 0x0e,
    DISC_UNRESTRICTED_USE = 0x20,

    CDB_ADDRESS_TYPE = 0x03,
    ADDRESS_IS_BLOCK = 0,
    ADDRESS_IS_SESSION = 2,
    TRACK_INFORMATION_SIZE = 36,
    DATA_MODE_1 = 0x01,

    CDB_MEDIA_TYPE = 0x0f,
    STRUCTURE_PHYSICAL = 0x00,
    STRUCTURE_COPYRIGHT = 0x01,
    STRUCTURE_HEADER_SIZE = 4,
    COPYRIGHT_SIZE = 8,
    DVD_ROM_VERSION_1 = 0x01,
    DVD_ANY_RATE = 0x0f,
    DVD_ONE_EMBOSSED_LAYER = 0x01,
    DVD_FIRST_SECTOR = 0x030000,
    DVD_MAX_SECTOR = 0xffffff,
};

SCSISense mmc_read_capacity(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    put_be(result->reply, 4, drive->state.blocks - 1);
    put_be(result->reply + 4, 4, MMC_BLOCK_SIZE);
    return mmc_reply(result, CAPACITY_SIZE, CAPACITY_SIZE);
}

/* ---- READ TOC ---- */

/* Minute, second and frame, a byte each. */
static uint32_t to_msf(uint64_t lba)
{
    uint32_t frames = MIN(lba + PREGAP_FRAMES, MSF_MAX_FRAMES);

    return frames / FRAMES_PER_MINUTE << 16 |
           frames % FRAMES_PER_MINUTE / MMC_FRAMES_PER_SECOND << 8 | frames % MMC_FRAMES_PER_SECOND;
}

static size_t put_track(uint8_t *out, const uint8_t *cdb, uint8_t track, uint32_t lba)
{
    out[1] = ADR_AND_CONTROL;
    out[2] = track;
    put_be(out + 4, 4, cdb[1] & CDB_MSF ? to_msf(lba) : lba);
    return TOC_ENTRY_SIZE;
}

static size_t put_point(uint8_t *out, uint8_t point, uint32_t msf)
{
    out[0] = THE_SESSION;
    out[1] = ADR_AND_CONTROL;
    out[3] = point;
    put_be(out + 8, 3, msf);
    return RAW_ENTRY_SIZE;
}

SCSISense mmc_read_toc(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    /* Linux still gives the format where the first ATAPI drives had it. */
    unsigned format = cdb[2] & CDB_TOC_FORMAT ?: cdb[9] >> CDB_OLD_FORMAT_SHIFT;
    uint8_t *out = result->reply + TOC_HEADER_SIZE, first = cdb[6];
    uint32_t end = drive->state.blocks;

    if (format == TOC_TRACKS && (first <= THE_TRACK || first == LEAD_OUT)) {
        out += first == LEAD_OUT ? 0 : put_track(out, cdb, THE_TRACK, 0);
        out += put_track(out, cdb, LEAD_OUT, end);
    } else if (format == TOC_SESSIONS) {
        out += put_track(out, cdb, THE_TRACK, 0);
    } else if (format == TOC_RAW && first <= THE_SESSION) {
        out += put_point(out, POINT_FIRST_TRACK, THE_TRACK << 16);
        out += put_point(out, POINT_LAST_TRACK, THE_TRACK << 16);
        out += put_point(out, POINT_LEAD_OUT, to_msf(end));
        out += put_point(out, THE_TRACK, to_msf(0));
    } else {
        return SENSE_INVALID_FIELD;
    }
    result->reply[2] = result->reply[3] = 1; /* the first and the last track, or session */
    return mmc_reply_counted(result, out - result->reply, mmc_allocation(cdb));
}

/* ---- The disc and its track ---- */

SCSISense mmc_read_disc_information(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    uint8_t *reply = result->reply;

    if (cdb[1] & CDB_DISC_DATA_TYPE) {
        return SENSE_INVALID_FIELD;
    }
    reply[2] = DISC_AND_SESSION_COMPLETE;
    reply[3] = THE_TRACK;
    reply[4] = THE_SESSION;
    reply[5] = reply[6] = THE_TRACK; /* the first and the last of the last session */
    reply[7] = DISC_UNRESTRICTED_USE;
    put_be(reply + 16, 8, UINT64_MAX); /* no further lead-in or lead-out can be written */
    return mmc_reply_counted(result, DISC_INFORMATION_SIZE, mmc_allocation(cdb));
}

SCSISense mmc_read_track_information(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    unsigned type = cdb[1] & CDB_ADDRESS_TYPE;
    uint32_t address = get_be(cdb + 2, 4);
    uint8_t *reply = result->reply;

    if (type == ADDRESS_IS_BLOCK && address >= drive->state.blocks) {
        return SENSE_LBA_OUT_OF_RANGE;
    }
    if (type > ADDRESS_IS_SESSION || (type != ADDRESS_IS_BLOCK && address != THE_TRACK)) {
        return SENSE_INVALID_FIELD;
    }
    reply[2] = THE_TRACK;
    reply[3] = THE_SESSION;
    reply[5] = TRACK_MODE_DATA;
    reply[6] = DATA_MODE_1;
    put_be(reply + 24, 4, drive->state.blocks);
    return mmc_reply_counted(result, TRACK_INFORMATION_SIZE, mmc_allocation(cdb));
}

SCSISense mmc_read_disc_structure(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    uint64_t last = (uint64_t)DVD_FIRST_SECTOR + drive->state.blocks - 1;
    uint8_t *out = result->reply + STRUCTURE_HEADER_SIZE, layer = cdb[6], format = cdb[7];
    unsigned allocation = get_be(cdb + 8, 2);

    if (!mmc_has_dvd(&drive->state)) {
        return SENSE_INCOMPATIBLE_FORMAT;
    }
    if ((cdb[1] & CDB_MEDIA_TYPE) || layer || format > STRUCTURE_COPYRIGHT) {
        return SENSE_INVALID_FIELD;
    }
    if (format == STRUCTURE_COPYRIGHT) {
        return mmc_reply_counted(result, COPYRIGHT_SIZE, allocation); /* no protection */
    }
    out[0] = DVD_ROM_VERSION_1;
    out[1] = DVD_ANY_RATE;
    out[2] = DVD_ONE_EMBOSSED_LAYER;
    put_be(out + 4, 4, DVD_FIRST_SECTOR);
    put_be(out + 8, 4, MIN(last, DVD_MAX_SECTOR));
    return mmc_reply_counted(result, MMC_REPLY_MAX, allocation);
}
