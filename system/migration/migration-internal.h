/*
 * The process's one migration: its settings, its progress and its thread.
 *
 * Context: control, unless said.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "bitmaps.h"
#include "channel.h"
#include "hw/core/machine.h"
#include "system/migration.h"

/* In the configuration: the stream gets no replies, but is no saved state either. */
#define CONFIG_KEY_TUNNEL "tunnel"

typedef enum MigrationStatus {
    MIGRATION_NONE,
    MIGRATION_SETUP,
    MIGRATION_ACTIVE,
    MIGRATION_PRE_SWITCHOVER,
    MIGRATION_DEVICE,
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
    uint64_t bytes_per_s, dirty_pages_per_s;
    unsigned throttle_percent;
} MigrationStats;

typedef struct Migration {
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

/* ---- tls.c ---- */

typedef struct MigrationTlsName {
    char *text;
    bool is_null;
} MigrationTlsName;

typedef struct MigrationTls {
    MigrationTlsName creds, hostname;
} MigrationTls;

extern const Prop migration_tls_props[];

/* @wanted has only what migrate-set-parameters was given. The second takes its texts. */
bool migration_tls_check(const MigrationTls *wanted, Error **errp);
void migration_tls_take(const MigrationTls *wanted);
/* Make the new @channel demand TLS, if the parameters say so. */
bool migration_tls_apply(Channel *channel, TlsEndpoint endpoint, Error **errp);

/* ---- settings.c ---- */

typedef struct MigrationParameters {
    /* The thread reads these two with load_relaxed(). */
    uint64_t downtime_limit_ms, max_bandwidth;
    uint8_t throttle_initial, throttle_increment, throttle_max; /* percentages */
    BitmapMapping bitmap_mapping;
    MigrationTls tls;
} MigrationParameters;

extern MigrationParameters migration_parameters;

typedef enum MigrationCapability {
    CAPABILITY_EVENTS,
    CAPABILITY_RETURN_PATH,
    CAPABILITY_AUTO_CONVERGE,
    CAPABILITY_PAUSE_BEFORE_SWITCHOVER,
    CAPABILITY_DIRTY_BITMAPS,
} MigrationCapability;

bool migration_has(MigrationCapability capability);

/* ---- converge.c ---- */

/* The passes over RAM since the guest's rate of writes was last judged. It starts zeroed. */
typedef struct Converge {
    uint64_t started_ns, transferred, dirtied_pages;
    unsigned losses;
} Converge;

/* A pass has ended, and the next has its dirty pages. Slows the vCPUs down if it has to. */
void converge_after_pass(Converge *converge, Machine *machine, MigrationStats *stats);
/* Give the vCPUs their time back. */
void converge_end(Machine *machine, MigrationStats *stats);

/* ---- The rest ---- */

/* The whole of one migration. Called with the BQL held, which it releases while it waits. */
typedef bool MigrationFn(Machine *machine, Error **errp);

/* Run @fn in a thread, and set the final status from its result. Takes @channel. */
bool migration_start(Channel *channel, bool outgoing, MigrationFn *fn, Error **errp);
void migration_set_status(MigrationStatus status);
/* Until migrate-continue or a cancel. Releases the BQL and machine_turn while it waits. */
void migration_await_switchover(void);
/* For a message that a peer had a hand in: valid UTF-8 on one line, and not too long. */
char *migration_clean_text(const char *text, size_t size);

/* What "migrate" and "migrate-incoming" do. */
bool migration_send(const char *uri, Error **errp);
bool migration_receive(const char *uri, bool exit_on_error, Error **errp);

/* The BQL, and machine_turn with it. Context: the migration's thread. */
void migration_lock(void);
void migration_unlock(void);
