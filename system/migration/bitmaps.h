/*
 * The dirty bitmaps that a migration carries. Context: control.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/props.h"

/* The parameter block-bitmap-mapping. */
typedef struct BitmapMapping {
    PROP_LIST_OF(struct NodeAlias) nodes;
} BitmapMapping;

extern const Prop bitmap_mapping_props[];

bool bitmap_mapping_check(const BitmapMapping *mapping, Error **errp);

/* ---- The source. Both do nothing without the capability dirty-bitmaps. ---- */

/* Whether the bitmaps could be sent, to a destination that @answers or not. */
bool bitmaps_check(bool answers, Error **errp);
/* Add them to the SavedSections. The machine is paused, and its images are still active. */
bool bitmaps_save(GArray *sections, Error **errp);

/* ---- The destination ---- */

typedef struct BitmapLoader {
    GPtrArray *arrivals; /* NULL before the first */
    uint64_t bytes;      /* that they will take */
} BitmapLoader;

bool bitmaps_load(BitmapLoader *loader, GByteArray *section, Error **errp);
/* The guest is ours, and does not run yet. */
bool bitmaps_install(const BitmapLoader *loader, Error **errp);
void bitmap_loader_clear(BitmapLoader *loader);
