/*
 * What the parts of the MMC drive share. Context: the drive's lock is held.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/scsi/mmc.h"

/* An image that would not fit on a CD of 80 minutes is a DVD. */
#define MMC_FRAMES_PER_SECOND 75
#define MMC_CD_MAX_BLOCKS (80 * 60 * MMC_FRAMES_PER_SECOND)

/* @result is zeroed. A handler that fails leaves it so, or sets no size. */
typedef SCSISense MmcHandler(MmcDrive *drive, const uint8_t *cdb, MmcResult *result);

/* Whether the guest can read a medium. */
static inline bool mmc_is_ready(const MmcState *state)
{
    return state->blocks && !state->open;
}

static inline bool mmc_has_dvd(const MmcState *state)
{
    return mmc_is_ready(state) && state->blocks > MMC_CD_MAX_BLOCKS;
}

/* For "return mmc_reply(...)": the reply has @size bytes, of which @allocation are wanted. */
static inline SCSISense mmc_reply(MmcResult *result, size_t size, uint64_t allocation)
{
    result->size = MIN(size, allocation);
    return SENSE_NONE;
}

/* The same for a reply that starts with the length of its rest, in two bytes. */
static inline SCSISense mmc_reply_counted(MmcResult *result, size_t size, uint64_t allocation)
{
    put_be(result->reply, 2, size - 2);
    return mmc_reply(result, size, allocation);
}

/* The allocation length of a CDB of 10 bytes. */
static inline unsigned mmc_allocation(const uint8_t *cdb)
{
    return get_be(cdb + 7, 2);
}

/* mmc-drive.c */
void mmc_move_tray(MmcState *state, bool open);

/* mmc-disc.c: what is on the medium, which is ready. */
MmcHandler mmc_read_capacity, mmc_read_toc, mmc_read_disc_information;
MmcHandler mmc_read_track_information, mmc_read_disc_structure;

/* mmc-features.c: what the drive is, and what it can do. */
MmcHandler mmc_inquiry, mmc_get_configuration, mmc_mode_sense;
