/*
 * Accounts for the parts of a domain that were not translated.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/domain.h"

typedef enum Verdict {
    REMARK,      /* it describes the domain, or asks for what is so anyway */
    SKIPPED,     /* the guest does without it */
    UNSUPPORTED, /* the guest would miss it; so is all that no rule names */
} Verdict;

/* For the child .name (NULL: any) of .parent, if its .attribute (NULL: whatever) has .value. */
typedef struct Rule {
    const char *parent, *name;
    Verdict verdict;
    const char *what; /* NULL: the element's name */
    const char *attribute, *value;
} Rule;

/* The first that fits decides. */
static const Rule rules[] = {
    { "domain", "title", REMARK },
    { "domain", "description", REMARK },
    { "domain", "metadata", REMARK },
    { "domain", "currentMemory", REMARK }, /* the balloon's target */
    { "domain", "on_crash", REMARK },      /* no device reports a crash */
    { "domain", "on_lockfailure", SKIPPED },
    { "domain", "resource", SKIPPED },
    { "domain", "seclabel", SKIPPED },
    { "domain", "cputune", SKIPPED },
    { "domain", "memtune", SKIPPED },
    { "domain", "numatune", SKIPPED },
    { "domain", "blkiotune", SKIPPED },
    { "domain", "defaultiothread", SKIPPED },
    { "domain", "perf", SKIPPED },
    { "domain", "pm", SKIPPED },
    { "domain", "maxMemory", UNSUPPORTED, "memory hotplug" },
    { "domain", "sysinfo", UNSUPPORTED, "SMBIOS data" },
    { "os", "boot", REMARK, NULL, "dev", "hd" },
    { "os", "bootmenu", REMARK, NULL, "enable", "no" },
    { "os", "boot", SKIPPED, "boot order" },
    { "os", "bootmenu", SKIPPED, "boot menu" },
    { "os", "smbios", UNSUPPORTED, "SMBIOS data" },
    { "features", "acpi", REMARK },
    { "features", "apic", REMARK },
    { "features", "pae", REMARK },
    { "features", NULL, REMARK, NULL, "state", "off" },
    { "features", NULL, SKIPPED },
    { "clock", "timer", REMARK, NULL, "present", "no" },
    { "clock", "timer", SKIPPED, "timer tuning" },
    { "cpu", "feature", UNSUPPORTED, "a choice of CPU features" },
    { "cpu", "cache", SKIPPED },
    { "memoryBacking", "discard", SKIPPED },
    { "memoryBacking", "locked", UNSUPPORTED, "locked memory" },

    { "devices", "emulator", REMARK },
    { "devices", "controller", REMARK, NULL, "model", "none" },
    { "devices", "controller", SKIPPED, "USB controller", "type", "usb" },
    { "devices", "controller", SKIPPED, "SATA controller", "type", "sata" },
    { "devices", "controller", SKIPPED, "IDE controller", "type", "ide" },
    { "devices", "controller", SKIPPED, "floppy controller", "type", "fdc" },
    { "devices", "controller", SKIPPED, "virtio-serial controller", "type", "virtio-serial" },
    { "devices", "controller", UNSUPPORTED, "this kind of controller" },
    { "devices", "input", SKIPPED, "PS/2 input", "bus", "ps2" },
    { "devices", "input", UNSUPPORTED, "an input device" },
    { "devices", "memballoon", REMARK, NULL, "model", "none" },
    { "devices", "memballoon", SKIPPED, "balloon" },
    { "devices", "audio", REMARK, NULL, "type", "none" },
    { "devices", "audio", UNSUPPORTED, "sound" },
    { "devices", "sound", UNSUPPORTED, "a sound card" },
    { "devices", "watchdog", SKIPPED, "chipset watchdog", "model", "itco" },
    { "devices", "watchdog", UNSUPPORTED, "a watchdog" },
    { "devices", "panic", SKIPPED, "panic notifier", "model", "s390" },
    { "devices", "interface", UNSUPPORTED, "a network interface" },
    { "devices", "rng", UNSUPPORTED, "a random number generator (rng)" },
    { "devices", "channel", UNSUPPORTED, "a channel" },
    { "devices", "graphics", UNSUPPORTED, "a graphics display" },
    { "devices", "video", UNSUPPORTED, "a video card" },
    { "devices", "filesystem", UNSUPPORTED, "a shared file system" },
    { "devices", "hostdev", UNSUPPORTED, "a host device other than vhost-scsi" },
    { "devices", "redirdev", UNSUPPORTED, "USB redirection" },
    { "devices", "tpm", UNSUPPORTED, "a TPM" },

    { "disk", "boot", SKIPPED, "boot order" },
    { "hostdev", "boot", SKIPPED, "boot order" },
    { "disk", "privateData", REMARK },
    { "source", "privateData", REMARK },
    { "disk", "mirror", UNSUPPORTED, "a block job" },
    { "source", "seclabel", SKIPPED },
    { "driver", "metadata_cache", SKIPPED },
    { "format", "metadata_cache", SKIPPED },
};

/* Attributes that change nothing for the guest, as "element@attribute". */
static const char *const remarks[] = {
    "domain@id",     "vcpu@placement",  "vcpu@order",
    "cpu@check",     "cpu@match",       "cpu@migratable",
    "driver@name",   "source@index",    "backingStore@index",
    "disk@snapshot", "hostdev@managed", "source@startupPolicy",
    "target@tray",   "target@busNr",    NULL,
};

static const Rule *find_rule(Xml *xml, xmlNode *node)
{
    static const Rule otherwise = { .verdict = UNSUPPORTED, .what = "this element" };

    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++) {
        const Rule *rule = &rules[i];

        if (xml_is(node->parent, rule->parent) && (!rule->name || xml_is(node, rule->name)) &&
            (!rule->attribute || xml_has(xml, node, rule->attribute, rule->value))) {
            return rule;
        }
    }
    return &otherwise;
}

static void judge_element(Xml *xml, xmlNode *node)
{
    const Rule *rule = find_rule(xml, node);

    if (xml_is_qemu(node, "override") || xml_is_qemu(node, "commandline")) {
        xml_unsupported(xml, node, "options for QEMU itself, which only 'explain' applies");
    } else if (rule->verdict == SKIPPED) {
        xml_skip(xml, node, rule->what ?: xml_printf(xml, "<%s>", node->name));
    } else if (rule->verdict == UNSUPPORTED) {
        xml_unsupported(xml, node, rule->what);
    }
}

static void judge_attribute(Xml *xml, xmlNode *node, const xmlAttr *attr)
{
    const char *name = xml_printf(xml, "%s@%s", node->name, attr->name);

    if (attr->ns || g_strv_contains(remarks, name)) {
        return;
    }
    if (!strcmp(name, "vcpu@cpuset") || g_str_has_prefix(name, "iothread@thread_pool_")) {
        xml_skip(xml, node, (const char *)attr->name);
    } else {
        import_unsupported(xml->import, xml_source(xml, node), "the attribute %s", attr->name);
    }
}

void xml_list_unused(Xml *xml, xmlNode *node)
{
    for (const xmlAttr *attr = node->properties; attr; attr = attr->next) {
        if (!attr->_private) {
            judge_attribute(xml, node, attr);
        }
    }
    XML_FOREACH (child, node, NULL) {
        if (child->_private) {
            xml_list_unused(xml, child);
        } else {
            judge_element(xml, child);
        }
    }
}
