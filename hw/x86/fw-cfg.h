/*
 * fw_cfg: numbered items and named files, which firmware reads through ports or by DMA.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "loader.h"

#include <linux/qemu_fw_cfg.h>

#define FW_CFG_PORTS 12
#define FW_CFG_DMA_LOW 8 /* the register that starts a transfer */
#define FW_CFG_DMA_KEY_SHIFT 16

typedef struct FwCfg FwCfg;

/* Its contents are made anew at each reset, and migrate. */
extern const DeviceType fw_cfg_type;

/* ---- fw-cfg.c. Each copies @data. ---- */

void fw_cfg_add(FwCfg *cfg, uint16_t key, const void *data, size_t size);
/* The same, but takes @data, a piece of the -kernel, and keeps it only until it has been read. */
void fw_cfg_add_once(FwCfg *cfg, uint16_t key, GByteArray *data);
void fw_cfg_add_file(FwCfg *cfg, const char *name, const void *data, size_t size);
/* Firmware may have read the directory, so the file keeps its size. @data is cut or padded. */
void fw_cfg_update_file(FwCfg *cfg, const char *name, const GByteArray *data);

/* ---- fw-cfg-contents.c ---- */

/* @loader has the -kernel, or is NULL. */
bool fw_cfg_fill(FwCfg *cfg, const Machine *machine, const Loader *loader, bool first_boot,
                 Error **errp);
/* The guest wants such a piece again, as OVMF does. NULL if @key is none. */
GByteArray *fw_cfg_reread(const Loader *loader, uint16_t key, Error **errp);
/* The guest is about to read the file @name. */
void fw_cfg_selected(FwCfg *cfg, const Machine *machine, const char *name);

/* ---- linux-rom.c ---- */

#define LINUX_ROM_SIZE 512

typedef struct LinuxRomLoad {
    uint16_t key;
    uint32_t addr, size;
} LinuxRomLoad;

/* An option ROM that loads those items by DMA, and enters the kernel at BOOT_SETUP_ADDR. */
void linux_rom_build(uint8_t rom[LINUX_ROM_SIZE], const LinuxRomLoad loads[LINUX_PIECES]);
