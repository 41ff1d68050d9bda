/*
 * The ATA commands of a packet device.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/ide/atapi.h"

enum {
    ATA_DEVICE_RESET = 0x08,
    ATA_READ_SECTORS = 0x20,
    ATA_EXECUTE_DIAGNOSTIC = 0x90,
    ATA_PACKET = 0xa0,
    ATA_IDENTIFY_PACKET_DEVICE = 0xa1,
    ATA_STANDBY_IMMEDIATE = 0xe0,
    ATA_IDLE_IMMEDIATE = 0xe1,
    ATA_CHECK_POWER_MODE = 0xe5,
    ATA_SLEEP = 0xe6,
    ATA_FLUSH_CACHE = 0xe7,
    ATA_IDENTIFY_DEVICE = 0xec,
    ATA_SET_FEATURES = 0xef,

    POWER_MODE_ACTIVE = 0xff,

    FEATURE_TRANSFER_MODE = 0x03,
    MODE_NUMBER = 0x07,
    MODE_PIO_DEFAULT = 0x00,
    MODE_PIO = 0x08,
    MODE_MULTIWORD_DMA = 0x20,
    MODE_ULTRA_DMA = 0x40,
    /* A bit for each number. */
    PIO_DEFAULT_MODES = 0x03,
    PIO_MODES = 0x1f,
    MULTIWORD_DMA_MODES = 0x07,
    ULTRA_DMA_MODES = 0x3f,
};

static const AtaResult succeeded = { ATA_STATUS_READY };
static const AtaResult aborted = { ATA_STATUS_READY | ATA_STATUS_ERROR, ATA_ERROR_ABORTED };

static AtapiDrive *atapi_of(AtaDrive *ata)
{
    return container_of(ata, AtapiDrive, ata);
}

/* ---- Transfer modes. They change nothing, but a driver reads back what it has set. ---- */

/* The bit of @mode among the @numbers of its @kind, or 0. */
static unsigned mode_bit(uint8_t mode, uint8_t kind, unsigned numbers)
{
    return (mode & ~MODE_NUMBER) == kind ? numbers & BIT(mode & MODE_NUMBER) : 0;
}

bool atapi_is_dma_mode(uint8_t mode)
{
    return mode_bit(mode, MODE_MULTIWORD_DMA, MULTIWORD_DMA_MODES) ||
           mode_bit(mode, MODE_ULTRA_DMA, ULTRA_DMA_MODES);
}

static bool set_transfer_mode(AtapiDrive *drive, uint8_t mode)
{
    if (atapi_is_dma_mode(mode)) {
        drive->transfer_mode = mode;
        return true;
    }
    return mode_bit(mode, MODE_PIO_DEFAULT, PIO_DEFAULT_MODES) ||
           mode_bit(mode, MODE_PIO, PIO_MODES);
}

/* ---- IDENTIFY PACKET DEVICE ---- */

/* The numbers of the words. */
enum {
    ID_CONFIGURATION = 0,
    ID_SERIAL = 10,
    ID_VERSION = 23,
    ID_MODEL = 27,
    ID_CAPABILITIES = 49,
    ID_VALIDITY = 53,
    ID_MULTIWORD_DMA = 63,
    ID_PIO = 64,
    ID_CYCLE_TIMES = 65,
    ID_SATA = 76,
    ID_STANDARDS = 80,
    ID_SUPPORTED = 82,
    ID_ENABLED = 85,
    ID_ULTRA_DMA = 88,
    ID_WWN = 108,
    ID_INTEGRITY = 255,
    ID_WORDS = 256,
};

enum {
    REMOVABLE_PACKET_DEVICE = 0x80c0 | SCSI_TYPE_CDROM << 8, /* with packets of 12 bytes */
    HAS_DMA_LBA_AND_IORDY = 0x0b00,
    TIMES_AND_ULTRA_DMA_VALID = 0x0006,
    PIO_MODES_3_AND_4 = 0x0003,
    CYCLE_TIMES = 4,
    CYCLE_TIME_NS = 120,
    SATA_1_5_GBPS = 0x0002,
    ATA_4_TO_8 = 0x01f0,
    HAS_POWER_PACKET_AND_RESET = 0x0218,
    WORD_IS_VALID = 0x4000,
    HAS_WWN = 0x0100,
    WWN_WORDS = 4,
    INTEGRITY_SIGNATURE = 0xa5,
};

/* The first character of each pair is in the high byte. */
static void put_string(uint16_t *words, size_t size, const char *text)
{
    char padded[ATA_MODEL_MAX];

    scsi_put_text((uint8_t *)padded, size, text);
    swab(padded, words, (ssize_t)size);
}

static uint16_t modes_word(const AtapiDrive *drive, uint8_t kind, unsigned numbers)
{
    return mode_bit(drive->transfer_mode, kind, numbers) << CHAR_BIT | numbers;
}

static void put_checksum(uint16_t *id)
{
    uint8_t sum = INTEGRITY_SIGNATURE;

    for (unsigned i = 0; i < ID_INTEGRITY; i++) {
        sum += id[i] + (id[i] >> CHAR_BIT);
    }
    id[ID_INTEGRITY] = (uint8_t)-sum << CHAR_BIT | INTEGRITY_SIGNATURE;
}

static void identify(AtapiDrive *drive)
{
    uint16_t extensions = WORD_IS_VALID | (drive->wwn ? HAS_WWN : 0);
    uint16_t id[ID_WORDS] = {
        [ID_CONFIGURATION] = REMOVABLE_PACKET_DEVICE,
        [ID_CAPABILITIES] = HAS_DMA_LBA_AND_IORDY,
        [ID_CAPABILITIES + 1] = WORD_IS_VALID,
        [ID_VALIDITY] = TIMES_AND_ULTRA_DMA_VALID,
        [ID_MULTIWORD_DMA] = modes_word(drive, MODE_MULTIWORD_DMA, MULTIWORD_DMA_MODES),
        [ID_PIO] = PIO_MODES_3_AND_4,
        [ID_SATA] = SATA_1_5_GBPS,
        [ID_STANDARDS] = ATA_4_TO_8,
        [ID_SUPPORTED] = HAS_POWER_PACKET_AND_RESET,
        [ID_SUPPORTED + 1] = WORD_IS_VALID,
        [ID_SUPPORTED + 2] = extensions,
        [ID_ENABLED] = HAS_POWER_PACKET_AND_RESET,
        [ID_ENABLED + 2] = extensions,
        [ID_ULTRA_DMA] = modes_word(drive, MODE_ULTRA_DMA, ULTRA_DMA_MODES),
    };

    put_string(id + ID_SERIAL, ATA_SERIAL_MAX, drive->serial);
    put_string(id + ID_VERSION, ATA_VERSION_MAX, drive->version);
    put_string(id + ID_MODEL, ATA_MODEL_MAX, drive->model);
    for (unsigned i = 0; i < CYCLE_TIMES; i++) {
        id[ID_CYCLE_TIMES + i] = CYCLE_TIME_NS;
    }
    for (unsigned i = 0; i < WWN_WORDS; i++) {
        id[ID_WWN + i] = drive->wwn >> 16 * (WWN_WORDS - 1 - i);
    }
    put_checksum(id);
    if (ahci_port_send(drive->ata.port, id, sizeof(id)) != AHCI_SENT_FAULT) {
        ahci_port_finish(drive->ata.port, (AtaResult){ ATA_STATUS_READY, .pio = true });
    }
}

/* ---- Dispatch ---- */

static AtaResult execute_without_data(AtapiDrive *drive, const AtaCommand *command)
{
    switch (command->code) {
    case ATA_DEVICE_RESET:
    case ATA_EXECUTE_DIAGNOSTIC:
        return ATAPI_SIGNATURE(0, ATA_DIAGNOSTIC_PASSED);
    case ATA_IDENTIFY_DEVICE:
    case ATA_READ_SECTORS:
        /* This is how a driver that expects a disk learns better. */
        return ATAPI_SIGNATURE(aborted.status, aborted.error);
    case ATA_SET_FEATURES:
        return command->features == FEATURE_TRANSFER_MODE &&
                       set_transfer_mode(drive, command->count)
                   ? succeeded
                   : aborted;
    case ATA_CHECK_POWER_MODE:
        return (AtaResult){ ATA_STATUS_READY, .count = POWER_MODE_ACTIVE };
    case ATA_STANDBY_IMMEDIATE:
    case ATA_IDLE_IMMEDIATE:
    case ATA_SLEEP:
    case ATA_FLUSH_CACHE:
        return succeeded;
    default:
        return aborted;
    }
}

static void execute(AtaDrive *ata, const AtaCommand *command)
{
    if (command->code == ATA_PACKET) {
        atapi_packet_execute(atapi_of(ata), command);
    } else if (command->code == ATA_IDENTIFY_PACKET_DEVICE) {
        identify(atapi_of(ata));
    } else {
        ahci_port_finish(ata->port, execute_without_data(atapi_of(ata), command));
    }
}

static void cancel(AtaDrive *ata)
{
    atapi_packet_cancel(atapi_of(ata));
}

static void reset(AtaDrive *ata)
{
    atapi_of(ata)->transfer_mode = 0;
    mmc_bus_reset(&atapi_of(ata)->mmc);
}

static void resume(AtaDrive *ata)
{
    block_tray_clear_error(atapi_of(ata)->mmc.tray);
}

const AtaDriveOps atapi_ops = { execute, cancel, reset, resume };
