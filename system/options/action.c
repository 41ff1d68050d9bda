/*
 * -action: what follows when the guest reboots, powers off or panics.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/keyval.h"
#include "system/options/table.h"
#include "system/vm.h"

/* Two actions are kept as their other spellings, so that the last option wins, whichever it is. */
static void add_flag(const OptionUse *use, const char *flag, bool on)
{
    config_add(use->config, SECTION_PROCESS, opts_with_text(flag, on ? "on" : "off"), use->source);
}

bool option_add_action(const OptionUse *use, Error **errp)
{
    g_autoptr(json_t) opts = keyval_parse(use->arg, use->option->key, errp);
    VmActions actions = { 0 };

    if (!opts || !props_parse(vm_action_props, &actions, opts, errp)) {
        return false;
    }
    if (json_object_get(opts, "reboot")) {
        add_flag(use, "no-reboot", actions.reboot == REBOOT_ACTION_SHUTDOWN);
    }
    if (json_object_get(opts, "shutdown")) {
        add_flag(use, "no-shutdown", actions.shutdown == SHUTDOWN_ACTION_PAUSE);
    }
    config_add(use->config, SECTION_ACTION, g_steal_pointer(&opts), use->source);
    return true;
}
