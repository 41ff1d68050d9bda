/*
 * What an MMC drive says of itself: INQUIRY, GET CONFIGURATION and MODE SENSE.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/mmc-internal.h"

enum {
    INQUIRY_SIZE = 36,
    INQUIRY_REMOVABLE = 0x80,
    INQUIRY_FORMAT_2 = 0x02,

    /* The same bits in the feature for removable media and in the page of capabilities. */
    MECHANISM_LOCKS = 0x01,
    MECHANISM_EJECTS = 0x08,
    MECHANISM_IS_TRAY = 0x20,
    MECHANISM = MECHANISM_LOCKS | MECHANISM_EJECTS | MECHANISM_IS_TRAY,
};

SCSISense mmc_inquiry(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    const MmcIdentity *identity = &drive->identity;
    uint8_t *reply = result->reply;

    if ((cdb[1] & SCSI_INQUIRY_VPD) || cdb[2]) {
        return SENSE_INVALID_FIELD;
    }
    reply[0] = SCSI_TYPE_CDROM;
    reply[1] = INQUIRY_REMOVABLE;
    reply[2] = SCSI_VERSION_SPC_3;
    reply[3] = INQUIRY_FORMAT_2;
    reply[4] = INQUIRY_SIZE - 5;
    scsi_put_names(reply, identity->vendor, identity->product, identity->version);
    return mmc_reply(result, INQUIRY_SIZE, get_be(cdb + 3, 2));
}

/* ---- GET CONFIGURATION ---- */

enum {
    CDB_REQUEST_TYPE = 0x03,
    REQUEST_CURRENT = 1,
    REQUEST_ONE = 2,

    CONFIGURATION_HEADER_SIZE = 8,
    FEATURE_HEADER_SIZE = 4,
    FEATURE_CURRENT = 0x01,
    FEATURE_PERSISTENT = 0x02,
    FEATURE_DATA_MAX = 8,

    FEATURE_PROFILES = 0x0000,
    FEATURE_CORE = 0x0001,
    FEATURE_MORPHING = 0x0002,
    FEATURE_REMOVABLE = 0x0003,
    FEATURE_RANDOM_READABLE = 0x0010,
    FEATURE_CD_READ = 0x001e,
    FEATURE_DVD_READ = 0x001f,

    PROFILE_NONE = 0x00,
    PROFILE_CD_ROM = 0x08,
    PROFILE_DVD_ROM = 0x10,
    HAS_RECOVERY_PAGE = 0x01,
    DVD_BLOCKING = 16,
};

typedef struct Feature {
    uint16_t code;
    uint8_t flags, size;
    uint8_t data[FEATURE_DATA_MAX];
} Feature;

static bool is_wanted(const Feature *feature, const uint8_t *cdb)
{
    unsigned type = cdb[1] & CDB_REQUEST_TYPE, first = get_be(cdb + 2, 2);

    if (type == REQUEST_ONE) {
        return feature->code == first;
    }
    return feature->code >= first && (type != REQUEST_CURRENT || feature->flags & FEATURE_CURRENT);
}

static size_t put_feature(uint8_t *out, const Feature *feature)
{
    put_be(out, 2, feature->code);
    out[2] = feature->flags;
    out[3] = feature->size;
    memcpy(out + FEATURE_HEADER_SIZE, feature->data, feature->size);
    return FEATURE_HEADER_SIZE + feature->size;
}

SCSISense mmc_get_configuration(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    const uint8_t always = FEATURE_CURRENT | FEATURE_PERSISTENT;
    bool dvd = mmc_has_dvd(&drive->state), cd = mmc_is_ready(&drive->state) && !dvd;
    const Feature features[] = {
        { FEATURE_PROFILES, always, 8, { 0, PROFILE_DVD_ROM, dvd, 0, 0, PROFILE_CD_ROM, cd } },
        { FEATURE_CORE, always, 4, { [3] = drive->identity.interface } },
        { FEATURE_MORPHING, always, 4 },
        { FEATURE_REMOVABLE, always, 4, { MECHANISM } },
        { FEATURE_RANDOM_READABLE,
          cd || dvd,
          8,
          { [2] = MMC_BLOCK_SIZE >> 8, [5] = dvd ? DVD_BLOCKING : 1, HAS_RECOVERY_PAGE } },
        { FEATURE_CD_READ, cd, 4 },
        { FEATURE_DVD_READ, dvd, 0 },
    };
    size_t size = CONFIGURATION_HEADER_SIZE;

    if ((cdb[1] & CDB_REQUEST_TYPE) > REQUEST_ONE) {
        return SENSE_INVALID_FIELD;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(features); i++) {
        size += is_wanted(&features[i], cdb) ? put_feature(result->reply + size, &features[i]) : 0;
    }
    put_be(result->reply, 4, size - 4);
    put_be(result->reply + 6, 2, dvd ? PROFILE_DVD_ROM : cd ? PROFILE_CD_ROM : PROFILE_NONE);
    return mmc_reply(result, size, mmc_allocation(cdb));
}

/* ---- MODE SENSE. Nothing can be changed, so there is no MODE SELECT. ---- */

enum {
    PAGE_CAPABILITIES = 0x2a,
    READS_DVD_ROM = 0x08,
    MECHANISM_IS_LOCKED = 0x02,
    SPEED_KB_PER_S = 52 * 176,
};

static void fill_capabilities(const MmcState *state, uint8_t *page)
{
    page[2] = READS_DVD_ROM;
    page[6] = MECHANISM | (state->locked ? MECHANISM_IS_LOCKED : 0);
    put_be(page + 8, 2, SPEED_KB_PER_S);  /* the highest */
    put_be(page + 14, 2, SPEED_KB_PER_S); /* the present one */
}

static const struct {
    uint8_t code, size;
    void (*fill)(const MmcState *state, uint8_t *page); /* NULL: all zeroes */
} pages[] = {
    { PAGE_ERROR_RECOVERY, 12 },
    { PAGE_CAPABILITIES, 22, fill_capabilities },
};

SCSISense mmc_mode_sense(MmcDrive *drive, const uint8_t *cdb, MmcResult *result)
{
    bool is_short = cdb[0] == SCSI_MODE_SENSE_6;
    size_t header = is_short ? MODE_HEADER_6_SIZE : MODE_HEADER_10_SIZE, size = header;
    PageControl control = cdb[2] >> PAGE_CONTROL_SHIFT;
    uint8_t code = cdb[2] & PAGE_CODE_MASK;

    for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
        uint8_t *page = result->reply + size;

        if (code != PAGE_ALL && code != pages[i].code) {
            continue;
        }
        page[0] = pages[i].code;
        page[1] = pages[i].size - PAGE_HEADER_SIZE;
        if (pages[i].fill && control != VALUES_CHANGEABLE) {
            pages[i].fill(&drive->state, page);
        }
        size += pages[i].size;
    }
    if (size == header || (cdb[3] && cdb[3] != SUBPAGE_ALL)) {
        return SENSE_INVALID_FIELD;
    }
    if (control == VALUES_SAVED) {
        return SENSE_SAVING_NOT_SUPPORTED;
    }
    if (is_short) {
        result->reply[0] = size - 1;
        return mmc_reply(result, size, cdb[4]);
    }
    return mmc_reply_counted(result, size, mmc_allocation(cdb));
}
