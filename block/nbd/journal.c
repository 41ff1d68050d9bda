/*
 * The changes that an NBD server has acknowledged but not flushed.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

/* A flush starts at half of this, so that writes seldom have to wait for it. */
#define MAX_JOURNAL_BYTES (64 * MiB)
#define REPLAY_TIMEOUT_MS 30000

void nbd_journal_add(NbdJournal *journal, NbdCommand *cmd)
{
    cmd->serial = ++journal->serial;
    journal->bytes += nbd_command_cost(cmd);
    TAILQ_INSERT_TAIL(&journal->entries, cmd, link);
}

void nbd_journal_drop(NbdJournal *journal, uint64_t serial)
{
    NbdCommand *cmd = TAILQ_FIRST(&journal->entries), *next;

    for (; cmd && cmd->serial <= serial; cmd = next) {
        next = TAILQ_NEXT(cmd, link);
        TAILQ_REMOVE(&journal->entries, cmd, link);
        journal->bytes -= nbd_command_cost(cmd);
        nbd_command_free(cmd);
    }
}

bool nbd_journal_wants_flush(const NbdJournal *journal)
{
    return !journal->flushing && journal->bytes >= MAX_JOURNAL_BYTES / 2;
}

bool nbd_journal_is_full(const NbdJournal *journal)
{
    return journal->bytes >= MAX_JOURNAL_BYTES;
}

/* One at a time, since entries may overlap. */
bool nbd_journal_replay(NbdJournal *journal, struct nbd_handle *handle, Error **errp)
{
    NbdCommand *cmd;

    TAILQ_FOREACH (cmd, &journal->entries, link) {
        nbd_command_send(cmd, handle, false);
        while (!cmd->answered) {
            if (libnbd.nbd_poll(handle, REPLAY_TIMEOUT_MS) <= 0) {
                return error_setg(errp, "the server does not answer a repeated write");
            }
        }
        if (cmd->error) {
            return error_setg_errno(errp, cmd->error, "cannot repeat an unflushed write");
        }
    }
    return true;
}
