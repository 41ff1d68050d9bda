/*
 * Leaves USB controllers out, and refuses the devices that need one.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/usb.h"

const char *const option_usb_controllers[] = {
    "qemu-xhci",          "nec-usb-xhci",   "usb-ehci",       "pci-ohci",
    "piix3-usb-uhci",     "piix4-usb-uhci", "ich9-usb-ehci1", "ich9-usb-ehci2",
    "ich9-usb-uhci1",     "ich9-usb-uhci2", "ich9-usb-uhci3", "ich9-usb-uhci4",
    "vt82c686b-usb-uhci", "ich9-usb-uhci5", "ich9-usb-uhci6", NULL,
};

bool option_is_usb_device(json_t *opts)
{
    const char *driver = opts_text(opts, "driver") ?: "";

    return g_strv_contains(option_usb_controllers, driver) || g_str_has_prefix(driver, "usb-") ||
           g_str_has_prefix(driver, "u2f-");
}

bool option_add_usb(const OptionUse *use, Error **errp)
{
    note_report("%s: virtlane has no USB, so this controller is left out", use->source);
    return true;
}

bool option_add_usb_device(const OptionUse *use, json_t *opts, Error **errp)
{
    const char *driver = opts_text(opts, "driver");

    if (g_strv_contains(option_usb_controllers, driver)) {
        return option_add_usb(use, errp);
    }
    error_set(errp, 0, "%s is a USB device, and virtlane has no USB", driver);
    error_append_hint(errp, json_object_get(opts, "drive")
                                ? "attach the drive with -device virtio-blk-pci"
                                : "leave the device out");
    return false;
}
