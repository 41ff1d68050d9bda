/*
 * Sets properties of the disks in a libvirt domain, and its machine type, with the least change to
 * its text.
 *
 * Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/config.h"

typedef struct DomainEditor DomainEditor;

/* @path and @bytes have to outlive the editor. */
DomainEditor *domain_editor_new(const char *path, const GByteArray *bytes, const Config *options,
                                Error **errp);
void domain_editor_free(DomainEditor *editor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DomainEditor, domain_editor_free)

/* What input_load_domain() would give. It belongs to the editor, and no change reaches it. */
Config *domain_editor_config(DomainEditor *editor);
/* Whether it was dumped from a running guest. */
bool domain_editor_is_live(DomainEditor *editor);
/* Whether the device @id is one of the domain's own, which can be changed. */
bool domain_editor_has(DomainEditor *editor, const char *id);
/* Whether <qemu:commandline> names another machine type over that of <os>. */
bool domain_editor_machine_is_overridden(DomainEditor *editor);
/* Whether @id is a vhost-user disk that virtlane does not serve. */
bool domain_editor_has_other_backend(DomainEditor *editor, const char *id);
/* Why the queues of the device @id cannot be set, or NULL. */
const char *domain_editor_obstacle(DomainEditor *editor, const char *id);

/* Each of these once at most. @count_property is the device's name for its count of queues. */
void domain_editor_set_machine(DomainEditor *editor, const char *name);
/* Either number may be 0, to leave it alone. */
void domain_editor_set_queues(DomainEditor *editor, const char *id, const char *count_property,
                              unsigned queues, unsigned vectors);

/* The domain with the changes. Call it once. */
GByteArray *domain_editor_finish(DomainEditor *editor, Error **errp);
