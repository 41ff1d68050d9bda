/*
 * Block jobs, and the actions that start them or change bitmaps and snapshots. See docs/jobs.md.
 *
 * Context: control. They wait for storage without the BQL.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "block/node.h"

/* ---- Actions ---- */

typedef struct Transaction Transaction;

typedef struct BlockAction {
    const char *name; /* QMP's */
    const Prop *args;
    size_t args_size;
    /* Look the nodes up, ask for their drain, and do what may take long. May be NULL. */
    bool (*reach)(Transaction *tx, void *args, Error **errp);
    /* Take effect, in a way that can be undone. */
    bool (*run)(Transaction *tx, void *args, Error **errp);
    const char *help;
    bool alone;          /* it cannot be part of a transaction */
    const char *feature; /* of its QMP command; may be NULL */
} BlockAction;

/* Ends with NULL. */
extern const BlockAction *const block_actions[];

bool block_action_run(const BlockAction *action, json_t *args, Error **errp);

extern const Prop block_transaction_props[];
/* All of the actions at one instant, or none. */
bool block_transaction(json_t *args, Error **errp);

/* ---- Jobs ---- */

typedef enum JobVerb {
    JOB_VERB_CANCEL,
    JOB_VERB_SOFT_CANCEL, /* a job that is ready ends with a whole copy, but without its pivot */
    JOB_VERB_PAUSE,
    JOB_VERB_RESUME,
    JOB_VERB_SET_SPEED,
    JOB_VERB_COMPLETE,
    JOB_VERB_FINALIZE,
    JOB_VERB_DISMISS,
    JOB_VERB_CHANGE, /* a mirror becomes write-blocking */
} JobVerb;

/* @speed is for JOB_VERB_SET_SPEED. The error's code is ESRCH if there is no such job. */
bool job_command(const char *id, JobVerb verb, uint64_t speed, Error **errp);
/* Cancel the job, if there is one, wait for its end, and forget it. */
void job_remove(const char *id);
/* The same for all, and until they have let go of every node. */
void job_remove_all(void);

extern const PropType job_info_type, block_job_info_type;
json_t *job_query(void);
json_t *job_query_block_jobs(void);

/* ---- Leases, for a client that may die ---- */

/* Take the image of the disk @id, and keep it until block_unlease_disk(). */
bool block_lease_disk(const char *id, Error **errp);
void block_unlease_disk(const char *id);
/* Close the node @name, if there is one, as soon as no disk or job has it. */
void block_disown_node(const char *name);
