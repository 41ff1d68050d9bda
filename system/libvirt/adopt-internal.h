/*
 * What the parts of "adopt" share.
 *
 * Rules say which options libvirt makes of each element. Those are tried on virtlane's own tables,
 * so a verdict follows what virtlane has. Whatever no rule names is an obstacle.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "hw/core/machine-type.h"
#include "system/adopt.h"
#include "system/libvirt/domain.h"

typedef struct Adopt {
    Domain dom;
    AdoptResult *result;
    const MachineType *type;
    bool is_ours;          /* its emulator is a virtlane already */
    bool is_uefi;          /* else it has SeaBIOS, or no firmware */
    bool boots_directly;   /* a <kernel>, and no firmware */
    bool has_scsi;         /* it has a <controller> for that */
    unsigned serial_ports; /* so far */
    GHashTable *tried;     /* options -> why they were refused, or NULL */
} Adopt;

/*
 * A value of an element is named by its path: "bus" is an attribute, "target/bus" that of a child,
 * "." the element's text and "*" its name.
 *
 * The first rule of a table that fits an element decides. Lists have spaces between their words.
 */
typedef struct AdoptRule AdoptRule;
struct AdoptRule {
    const char *names;
    /* Conditions such as "type=file|block". An empty choice means absent, and "*" present. */
    const char *when;
    /* The attributes, or "*", that need no verdict. Nor do those in .when and .options. */
    const char *attributes;
    /*
     * As libvirt writes them, with "{PATH}" for a value. A parameter whose value is absent is left
     * out. If they start with a comma, they continue those of the nearest parent.
     */
    const char *options;
    /* Why it is an obstacle: always, or if there are .options, when those are refused. */
    const char *lacks;
    /* For what the rest cannot say. It is called unless the rule has found an obstacle. */
    void (*check)(Adopt *adopt, xmlNode *node);
    const AdoptRule *children;
    bool is_opaque; /* all that is in it is libvirt's own business */
    bool goes_on;   /* it judges one aspect, and the search continues */
};

/* A table. It continues with the table @rest, which may be NULL. Only outside functions. */
#define ADOPT_RULES(rest, ...) ((const AdoptRule[]){ __VA_ARGS__, { .children = (rest) } })
/* Elements that have no children, and of which the emulator hears nothing that it could refuse. */
#define ADOPT_PLAIN(names) ADOPT_RULES(NULL, { names, .attributes = "*" })

/* For the <driver> of every virtio device. */
#define ADOPT_VIRTIO_OPTIONS                                                                       \
    ",iommu_platform={iommu},ats={ats},packed={packed},page-per-vq={page_per_vq}"

#define ADOPT_NO_DUMP "virtlane cannot dump a guest's memory"
#define ADOPT_NO_NETWORK_BOOT "a NIC has no option ROM, so SeaBIOS cannot boot from it"

/* ---- adopt-rules.c ---- */

/* NULL if it is absent or empty. */
const char *adopt_value(Adopt *adopt, xmlNode *node, const char *path);
bool adopt_holds(Adopt *adopt, xmlNode *node, const char *conditions);
/* Judge @node and all that is in it. */
void adopt_judge(Adopt *adopt, xmlNode *node, const AdoptRule *rules);
void adopt_obstacle(Adopt *adopt, const xmlNode *node, const char *fmt, ...) G_GNUC_PRINTF(3, 4);
void adopt_note(Adopt *adopt, const xmlNode *node, const char *fmt, ...) G_GNUC_PRINTF(3, 4);

/* ---- adopt-try.c ---- */

/* Between the words of adopt_try(). No XML has it. */
#define ADOPT_SEPARATOR "\x1f"

/* Why the domain's machine would refuse these @options, or NULL. Opens nothing. */
const char *adopt_try(Adopt *adopt, const char *options);

/* ---- The tables ---- */

/* For <domain>. */
extern const AdoptRule adopt_domain_rules[];
/* For the children of <devices>, and for those that any device may have. */
extern const AdoptRule adopt_device_rules[], adopt_common_rules[];
/* For <disk>, for the <source> of any image, and for the <iothreads> of a <driver>. */
extern const AdoptRule adopt_disk_rules[], adopt_source_rules[], adopt_mapping_rules[];
