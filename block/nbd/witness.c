/*
 * Tells whether a server that has come back has the same disk.
 *
 * NBD gives an export no identity. So a few of the sectors that pass are remembered until they
 * change. Another image at the same address gets neither the journal's writes nor the guest's.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/nbd/client.h"

#define COMMANDS_PER_SAMPLE 1024

static bool covers(const NbdCommand *cmd, uint64_t offset)
{
    return offset - cmd->offset < cmd->bytes;
}

/* None counts from before another process may have written. */
static bool may_testify(NbdClient *s)
{
    unsigned tenure = load_relaxed(&s->tenure);

    if (s->witnesses.tenure != tenure) {
        s->witnesses = (NbdWitnesses){ .tenure = tenure };
    }
    return tenure % 2;
}

static bool is_changing(const NbdClient *s, uint64_t offset)
{
    const NbdCommand *cmd;

    TAILQ_FOREACH (cmd, &s->sent, link) {
        if (nbd_command_changes(cmd) && covers(cmd, offset)) {
            return true;
        }
    }
    return false;
}

void nbd_witnesses_sending(NbdClient *s, NbdCommand *cmd)
{
    NbdWitnesses *witnesses = &s->witnesses;
    NbdWitness *slot = NULL;

    if (!may_testify(s)) {
        return;
    }
    for (NbdWitness *witness = witnesses->all; witness < witnesses->all + NBD_WITNESSES;
         witness++) {
        if (witness->cmd == cmd || (nbd_command_changes(cmd) && covers(cmd, witness->offset))) {
            witness->cmd = NULL;
            witness->known = false;
        }
        slot = witness->cmd || witness->known ? slot : witness;
    }
    /* Writes tell more, since another image may be a clone. */
    if (!slot && cmd->op == BLOCK_OP_WRITE &&
        (witnesses->commands < NBD_WITNESSES || witnesses->commands % COMMANDS_PER_SAMPLE == 0)) {
        slot = &witnesses->all[witnesses->next++ % NBD_WITNESSES];
    }
    witnesses->commands += cmd->op == BLOCK_OP_WRITE;
    /* A guest may change its own buffer, so only one of ours shows what was read. */
    if (slot && cmd->op <= BLOCK_OP_WRITE && cmd->bytes >= s->facts.align &&
        (cmd->owns_data || !cmd->data) && !is_changing(s, cmd->offset)) {
        *slot = (NbdWitness){ cmd->offset, cmd };
        cmd->owns_data = true;
    }
}

void nbd_witnesses_ended(NbdClient *s, const NbdCommand *cmd, bool ok)
{
    for (size_t i = 0; i < NBD_WITNESSES; i++) {
        NbdWitness *witness = &s->witnesses.all[i];

        if (witness->cmd == cmd) {
            witness->cmd = NULL;
            witness->known = ok;
            witness->serial = s->journal.serial;
            if (ok) {
                memcpy(witness->data, cmd->data, sizeof(witness->data));
            }
        }
    }
}

bool nbd_witnesses_check(NbdClient *s, Error **errp)
{
    const NbdCommand *unflushed = TAILQ_FIRST(&s->journal.entries);
    g_autofree void *block = g_malloc(s->facts.align);

    /* Without flushes, a crash of the server may have taken anything. */
    for (size_t i = 0; may_testify(s) && !s->node->no_flush && i < NBD_WITNESSES; i++) {
        const NbdWitness *witness = &s->witnesses.all[i];
        NbdCommand read = { .offset = witness->offset, .bytes = s->facts.align, .data = block };

        if (!witness->known || (unflushed && unflushed->serial <= witness->serial)) {
            continue;
        }
        if (!nbd_command_run_alone(&read, s->handles[0], "read", errp)) {
            nbd_client_disconnect(s); /* while libnbd may still have the command */
            return false;
        }
        if (memcmp(block, witness->data, sizeof(witness->data)) != 0) {
            return error_setg(errp,
                              "the export has other data at offset %" PRIu64
                              " than it had, so it is another image, or an older one; serve the "
                              "right one, or restart the guest",
                              witness->offset);
        }
    }
    return true;
}
