/*
 * The changes that an NBD server has acknowledged but not flushed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

/* A flush starts at half of this, so that writes seldom have to wait for it. */
#define MAX_JOURNAL_BYTES (64 * MiB)
/* The longer entries wait, the likelier a replay meets another image. */
#define IDLE_NS NS_PER_S

void nbd_journal_add(NbdJournal *journal, NbdCommand *cmd)
{
    cmd->serial = ++journal->serial;
    journal->bytes += nbd_command_cost(cmd);
    journal->flush_ns = journal->error ? journal->flush_ns : clock_ns() + IDLE_NS;
    TAILQ_INSERT_TAIL(&journal->entries, cmd, link);
}

void nbd_journal_doubt(NbdJournal *journal, int error)
{
    journal->error = error;
    journal->flush_ns = clock_ns() + IDLE_NS;
}

void nbd_journal_drop(NbdJournal *journal, uint64_t serial)
{
    NbdCommand *cmd = TAILQ_FIRST(&journal->entries), *next;

    for (; cmd && cmd->serial <= serial; cmd = next) {
        next = TAILQ_NEXT(cmd, link);
        TAILQ_REMOVE(&journal->entries, cmd, link);
        journal->bytes -= nbd_command_cost(cmd);
        TAILQ_INSERT_HEAD(&journal->spare, cmd, link);
    }
}

/* Those that do not fit go, until they make up for it. So the two lists together stay in bounds. */
void nbd_journal_lend(NbdJournal *journal, NbdCommand *cmd)
{
    NbdCommand *spare = TAILQ_FIRST(&journal->spare), *next;

    for (uint64_t freed = 0; spare && nbd_command_changes(cmd) && freed < nbd_command_cost(cmd);
         spare = next) {
        next = TAILQ_NEXT(spare, link);
        TAILQ_REMOVE(&journal->spare, spare, link);
        freed += nbd_command_cost(spare);
        if (cmd->op == BLOCK_OP_WRITE && spare->op == cmd->op && spare->bytes == cmd->bytes) {
            nbd_command_fill(cmd, g_steal_pointer(&spare->data));
        }
        nbd_command_free(spare);
    }
}

void nbd_journal_free_spare(NbdJournal *journal)
{
    for (NbdCommand *spare = TAILQ_FIRST(&journal->spare), *next; spare; spare = next) {
        next = TAILQ_NEXT(spare, link);
        nbd_command_free(spare);
    }
    TAILQ_INIT(&journal->spare);
}

bool nbd_journal_wants_flush(const NbdJournal *journal)
{
    return !journal->flushing && journal->bytes &&
           ((journal->bytes >= MAX_JOURNAL_BYTES / 2 && !journal->error) ||
            clock_ns() >= journal->flush_ns);
}

bool nbd_journal_is_full(const NbdJournal *journal)
{
    return journal->bytes >= MAX_JOURNAL_BYTES;
}

bool nbd_journal_overlaps(const NbdJournal *journal, const NbdCommand *cmd)
{
    const NbdCommand *entry;

    TAILQ_FOREACH (entry, &journal->entries, link) {
        if (entry->offset < cmd->offset + cmd->bytes &&
            cmd->offset < entry->offset + entry->bytes) {
            return true;
        }
    }
    return false;
}

/* One at a time, since entries may overlap. */
bool nbd_journal_replay(NbdJournal *journal, struct nbd_handle *handle, Error **errp)
{
    NbdCommand *cmd;

    TAILQ_FOREACH (cmd, &journal->entries, link) {
        if (!nbd_command_run_alone(cmd, handle, "repeat an unflushed write", errp)) {
            return false;
        }
    }
    journal->error = 0;
    return true;
}
