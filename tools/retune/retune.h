/*
 * Gives each disk of a libvirt domain a queue and an interrupt for each vCPU.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "system/domain-editor.h"
#include "tools/audit/audit.h"

/* ---- plan.c ---- */

/* What becomes of one device. */
typedef struct RetuneStep {
    const Device *dev;
    unsigned queues, vectors; /* to set; 0 leaves it as it is */
    unsigned least;           /* the queues that it keeps, whatever the limits */
    const char *note;         /* why it stays, or gets less than it might; or NULL */
} RetuneStep;

/* A RetuneStep for each device of @guest that has queues. @old is on its old machine type. */
GArray *retune_plan(const Guest *old, const Guest *guest, DomainEditor *editor);

/* ---- domain.c ---- */

/*
 * The domain in the @bytes of @path, retuned. *@summary gets "source", "name", "changed",
 * "machine", "devices", "unknown" and "warnings".
 */
GByteArray *retune_domain(const Audit *audit, const char *path, const GByteArray *bytes,
                          json_t **summary, Error **errp);

/* ---- table.c ---- */

typedef struct RetuneTable RetuneTable;

/* With @json, each entry goes to standard output at once. */
RetuneTable *retune_table_new(bool json);
void retune_table_free(RetuneTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RetuneTable, retune_table_free)

/* A summary of retune_domain(), or an entry of report_failure(). */
void retune_table_add(RetuneTable *table, json_t *summary);
void retune_table_print(RetuneTable *table, FILE *out);
