/*
 * Fuzzes the PC boards: the chipset, fw_cfg, flash, the RTC, ACPI's registers and the watchdog.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "guest.h"

#define FLASH ",pflash0=d7,pflash1=d6"

static GuestMachine machines[] = {
    { "-M q35" FLASH " -smp 2 -boot order=cd,once=d -device pcie-root-port,id=port,chassis=1"
      " -device virtio-blk-pci,bus=port,drive=d0,bootindex=1,iothread=io0"
      " -global ICH9-LPC.noreboot=off",
      "-device virtio-blk-pci,drive=d1,bootindex=0,iothread=io0" },
    { "-M pc" FLASH " -smbios type=11,value=a -device pci-bridge,chassis_nr=1",
      "-device virtio-blk-pci,drive=d1,iothread=io0" },
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    guest_fuzz((Input){ data, size }, machines, G_N_ELEMENTS(machines), NULL);
    return 0;
}
