/*
 * The process's one migration: its settings, its progress and its thread.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "channel.h"
#include "hw/core/machine.h"
#include "system/migration.h"

typedef enum MigrationStatus {
    MIGRATION_NONE,
    MIGRATION_SETUP,
    MIGRATION_ACTIVE,
    MIGRATION_CANCELLING,
    MIGRATION_COMPLETED,
    MIGRATION_FAILED,
    MIGRATION_CANCELLED,
} MigrationStatus;

/* Of a source. Its thread changes them with the BQL released, so use the relaxed accessors. */
typedef struct MigrationStats {
    uint64_t started_ns, active_ns, ended_ns; /* 0 until then */
    uint64_t downtime_ns;
    uint64_t transferred, data_pages, zero_pages, dirty_pages, syncs;
    uint64_t bytes_per_s;
} MigrationStats;

typedef struct Migration {
    /* The thread reads these two with load_relaxed(). */
    uint64_t downtime_limit_ms, max_bandwidth;
    bool events;

    MigrationStatus status;
    bool outgoing;
    bool committed; /* go is being sent, so it is too late to cancel */
    char *error;    /* why it failed */
    MigrationStats stats;

    Channel *channel; /* NULL unless the thread is at work */
    pthread_t thread;
    bool joinable;
} Migration;

extern Migration migration;

/* The whole of one migration. Called with the BQL held, which it releases while it waits. */
typedef bool MigrationFn(Machine *machine, Error **errp);

/* Run @fn in a thread, and set the final status from its result. Takes @channel. */
bool migration_start(Channel *channel, bool outgoing, MigrationFn *fn, Error **errp);
void migration_set_status(MigrationStatus status);
/* For a message that a peer had a hand in: valid UTF-8 on one line, and not too long. */
char *migration_clean_text(const char *text, size_t size);

/* What "migrate" and "migrate-incoming" do. */
bool migration_send(const char *uri, Error **errp);
bool migration_receive(const char *uri, Error **errp);

/* The BQL, and machine_turn with it. Context: the migration's thread. */
void migration_lock(void);
void migration_unlock(void);
