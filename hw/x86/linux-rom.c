/*
 * The option ROM through which a BIOS boots -kernel.
 *
 * It has a boot entry vector, as section 3.4 of the BIOS Boot Specification describes. That copies
 * the pieces from fw_cfg, and enters Linux by its 16-bit protocol.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "fw-cfg.h"
#include "parts.h"

#define NAME_AT 0x60
#define CODE_AT 0x80
#define REQUESTS_AT 0x100
#define PNP_AT 0x20
#define PNP_SIZE 32
#define PNP_CHECKSUM 9
#define PNP_NAME 0x10
#define PNP_BOOT_VECTOR 0x1a
#define ROM_PNP_POINTER 0x1a

#define WORD(value) (value) & 0xff, (value) >> 8
#define SETUP_SEGMENT (BOOT_SETUP_ADDR >> 4)
#define SETUP_ENTRY_SEGMENT (SETUP_SEGMENT + 0x20)

static const uint8_t rom_header[] = { 0x55, 0xaa, LINUX_ROM_SIZE / 512, 0xcb /* lret */ };
static const uint8_t pnp_header[] = { '$', 'P', 'n', 'P', 1, PNP_SIZE / 16 };

/* clang-format off */
static const uint8_t code[] = {
    0xfa,                                           /* cli */
    0x66, 0x31, 0xdb,                               /* xor %ebx, %ebx */
    0x8c, 0xcb,                                     /* mov %cs, %bx */
    0x66, 0xc1, 0xe3, 4,                            /* shl $4, %ebx */
    0x66, 0x81, 0xc3, WORD(REQUESTS_AT), 0, 0,      /* add $REQUESTS_AT, %ebx */
    0xb9, WORD(LINUX_PIECES),                       /* mov $LINUX_PIECES, %cx */
    0xba, WORD(PC_FW_CFG_PORT + FW_CFG_DMA_LOW),    /* mov $port, %dx */
    0x66, 0x89, 0xd8,                               /* 1: mov %ebx, %eax */
    0x66, 0x0f, 0xc8,                               /* bswap %eax */
    0x66, 0xef,                                     /* out %eax, %dx */
    0x66, 0x83, 0xc3, 16,                           /* add $16, %ebx */
    0xe2, 0xf2,                                     /* loop 1b */
    0xb8, WORD(SETUP_SEGMENT),                      /* mov $SETUP_SEGMENT, %ax */
    0x8e, 0xd8, 0x8e, 0xc0, 0x8e, 0xe0, 0x8e, 0xe8, /* mov %ax to %ds, %es, %fs and %gs */
    0x8e, 0xd0,                                     /* mov %ax, %ss */
    0xbc, WORD(LINUX_SETUP_STACK),                  /* mov $LINUX_SETUP_STACK, %sp */
    0xea, 0, 0, WORD(SETUP_ENTRY_SEGMENT),          /* ljmp $SETUP_ENTRY_SEGMENT, $0 */
};
/* clang-format on */

void linux_rom_build(uint8_t rom[LINUX_ROM_SIZE], const LinuxRomLoad loads[LINUX_PIECES])
{
    memset(rom, 0, LINUX_ROM_SIZE);
    memcpy(rom, rom_header, sizeof(rom_header));
    rom[ROM_PNP_POINTER] = PNP_AT;
    memcpy(rom + PNP_AT, pnp_header, sizeof(pnp_header));
    rom[PNP_AT + PNP_NAME] = NAME_AT;
    rom[PNP_AT + PNP_BOOT_VECTOR] = CODE_AT;
    rom[PNP_AT + PNP_CHECKSUM] = x86_checksum(rom + PNP_AT, PNP_SIZE);
    memcpy(rom + NAME_AT, "-kernel", sizeof("-kernel"));
    memcpy(rom + CODE_AT, code, sizeof(code));
    for (size_t i = 0; i < LINUX_PIECES; i++) {
        const struct fw_cfg_dma_access request = {
            htobe32(loads[i].key << FW_CFG_DMA_KEY_SHIFT | FW_CFG_DMA_CTL_SELECT |
                    FW_CFG_DMA_CTL_READ),
            htobe32(loads[i].size),
            htobe64(loads[i].addr),
        };

        memcpy(rom + REQUESTS_AT + i * sizeof(request), &request, sizeof(request));
    }
    rom[LINUX_ROM_SIZE - 1] = x86_checksum(rom, LINUX_ROM_SIZE);
}
