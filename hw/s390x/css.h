/*
 * A small channel subsystem: subchannels, channel programs and I/O interruptions.
 *
 * There is no CPU to interrupt, so an interruption waits until TEST PENDING INTERRUPTION asks for
 * it. A channel program has ended when START SUBCHANNEL returns. Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine.h"

#define CSS_DEFAULT_ID 0xfe
#define CSS_MAX_SSID 3
#define CSS_MAX_ISC 7
#define CSS_SENSE_SIZE 32
#define CSS_MAX_REPORTS 64

/* Control blocks of the z/Architecture, as they lie in the guest's memory: big-endian. */

typedef struct PathControlWord {
    uint32_t intparm;
    uint16_t flags, devno;
    uint8_t lpm, pnom, lpum, pim;
    uint16_t mbi;
    uint8_t pom, pam;
    uint8_t chpids[8];
    uint32_t characteristics;
} PathControlWord;

#define PMCW_ISC_SHIFT 11
#define PMCW_ISC 0x3800
#define PMCW_ENABLED 0x0080
#define PMCW_DEVNO_VALID 0x0001
#define PMCW_CONCURRENT_SENSE 0x00000001 /* in .characteristics */

typedef struct StatusWord {
    uint16_t flags, control;
    uint32_t ccw_addr;
    uint8_t device_status, subchannel_status;
    uint16_t count;
} StatusWord;

#define SCSW_START 0x4000
#define SCSW_HALT 0x2000
#define SCSW_CLEAR 0x1000
#define SCSW_ALERT 0x0010
#define SCSW_PRIMARY 0x0004
#define SCSW_SECONDARY 0x0002
#define SCSW_PENDING 0x0001
#define DEVICE_CHANNEL_END 0x08
#define DEVICE_END 0x04
#define DEVICE_UNIT_CHECK 0x02

typedef struct Subchannel Subchannel;

/* One command of a channel program. */
typedef struct ChannelCommand {
    uint8_t code;
    uint8_t *data; /* in the guest's RAM */
    uint16_t count;
    uint16_t used; /* the device sets it: how many bytes it has read or written */
} ChannelCommand;

typedef enum ChannelResult {
    CHANNEL_OK,
    CHANNEL_REJECT,        /* a unit check with "command reject" */
    CHANNEL_PROGRAM_CHECK, /* the data is too short, or makes no sense */
} ChannelResult;

typedef struct SubchannelOps {
    ChannelResult (*execute)(Subchannel *sch, ChannelCommand *command);
    void (*disabled)(Subchannel *sch);
    /* The virtio doorbell. False if there is no such queue. */
    bool (*kick)(Subchannel *sch, uint64_t queue);
} SubchannelOps;

typedef struct ChannelSubsystem {
    Device dev;
    Bus bus;
    GPtrArray *subchannels;
    uint8_t adapter_interrupts; /* atomic: a bit for each interruption subclass */
    /* The channel report words that tell of hotplug. */
    uint32_t reports[CSS_MAX_REPORTS];
    uint32_t num_reports;
} ChannelSubsystem;

struct Subchannel {
    const SubchannelOps *ops;
    Turn *turn;       /* its device's */
    uint16_t cu_type; /* for SENSE ID */
    uint8_t cu_model;

    ChannelSubsystem *css; /* NULL until it has its numbers */
    uint8_t cssid, ssid;
    uint16_t number, devno;

    PathControlWord pmcw;
    StatusWord scsw;
    uint8_t sense; /* the first byte; the others are always 0 */
    bool interrupt_pending;
    bool alert; /* atomic: becomes status as soon as none is pending */
};

/* A part of the board. */
extern const DeviceType css_type;

ChannelSubsystem *css_of(const Machine *machine);

/* Give @sch the address @devno ("fe.0.0001"), or with NULL the first that is free. */
bool css_add(ChannelSubsystem *css, Subchannel *sch, const char *devno, Error **errp);
void css_remove(Subchannel *sch);
/* Tell the guest that @sch has come, or is about to go. */
void css_report(const Subchannel *sch);
/* By a subsystem-identification word. NULL if there is none. */
Subchannel *css_find(const ChannelSubsystem *css, uint32_t schid);

uint32_t subchannel_id(const Subchannel *sch);
/* In the form of css_add(); the caller frees it. */
char *subchannel_devno(const Subchannel *sch);
void subchannel_reset(Subchannel *sch);
void subchannel_state(Subchannel *sch, StateIO *s);

/* Make status pending, with an interruption. @control has SCSW_* bits. */
void subchannel_post_status(Subchannel *sch, uint16_t control);
/* Run the channel program at @addr to its end, and post its status. */
void subchannel_run(Subchannel *sch, uint32_t addr, bool format_1);

/* Ask for the guest's attention. Context: any thread. */
void subchannel_alert(Subchannel *sch);
void css_adapter_interrupt(ChannelSubsystem *css, unsigned isc);

/* The channel instructions, as commands of qtest. */
extern const BoardCommand css_instructions[];
