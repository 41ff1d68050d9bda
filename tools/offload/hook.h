/*
 * libvirt's hook for offloaded domains.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#define HOOK_PATH "/etc/libvirt/hooks/qemu.d/virtlane"
