/*
 * Fuzzes the CD-ROM drives: AHCI's registers and command lists, MMC on both buses, and the tray.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#include "block/tray.h"

#define SATA "-device ich9-ahci,addr=1,id=hba -device ide-cd,id=cd,"
#define SCSI "-device virtio-scsi-device,packed=on,iothread=io0 -device scsi-cd,id=cd,"
#define SPARE "-device scsi-cd,drive=d2,scsi-id=0,lun=1"

static GuestMachine machines[] = {
    { SATA "drive=d7 -device ide-cd,bus=hba.5", "-device ich9-ahci,id=spare", true },
    { SATA "drive=d0,rerror=stop,wwn=5" },
    { SATA "drive=d0,rerror=ignore" },
    { SCSI "drive=d7,serial=abc", SPARE, true },
    { SCSI "drive=d0,rerror=stop", SPARE },
};

static void step_tray(Guest *guest, Input *args)
{
    g_autoptr(BlockTray) tray = block_tray_take("cd", false, NULL);
    uint8_t action = input_take(args, 1), choice = input_take(args, 1);
    g_autofree char *node = g_strdup_printf("d%u", choice % GUEST_DISKS);

    if (!tray) {
        return;
    }
    switch (action % 4) {
    case 0:
        block_tray_open(tray, choice, NULL);
        break;
    case 1:
        block_tray_remove(tray, NULL);
        break;
    case 2:
        block_tray_insert(tray, node, NULL);
        break;
    default:
        block_tray_close(tray);
    }
}

static const Step steps[] = { { 'T', step_tray }, { .more = guest_driver_steps } };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    guest_fuzz((Input){ data, size }, machines, G_N_ELEMENTS(machines), steps);
    return 0;
}
