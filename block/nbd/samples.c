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
static bool samples_are_valid(NbdClient *s)
{
    unsigned epoch = load_relaxed(&s->epoch);

    if (s->samples.epoch != epoch) {
        s->samples = (NbdSamples){ .epoch = epoch };
    }
    return epoch % 2;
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

void nbd_samples_sending(NbdClient *s, NbdCommand *cmd)
{
    NbdSamples *samples = &s->samples;
    NbdSample *slot = NULL;

    if (!samples_are_valid(s)) {
        return;
    }
    for (NbdSample *sample = samples->all; sample < samples->all + NBD_SAMPLES; sample++) {
        if (sample->cmd == cmd || (nbd_command_changes(cmd) && covers(cmd, sample->offset))) {
            sample->cmd = NULL;
            sample->known = false;
        }
        slot = sample->cmd || sample->known ? slot : sample;
    }
    /* Writes tell more, since another image may be a clone. */
    if (!slot && cmd->op == BLOCK_OP_WRITE &&
        (samples->commands < NBD_SAMPLES || samples->commands % COMMANDS_PER_SAMPLE == 0)) {
        slot = &samples->all[samples->next++ % NBD_SAMPLES];
    }
    samples->commands += cmd->op == BLOCK_OP_WRITE;
    /* A guest may change its own buffer, so only one of ours shows what was read. */
    if (slot && cmd->op <= BLOCK_OP_WRITE && cmd->bytes >= s->facts.align &&
        (cmd->owns_data || !cmd->data) && !is_changing(s, cmd->offset)) {
        *slot = (NbdSample){ cmd->offset, cmd };
        cmd->owns_data = true;
    }
}

void nbd_samples_ended(NbdClient *s, const NbdCommand *cmd, bool ok)
{
    for (size_t i = 0; i < NBD_SAMPLES; i++) {
        NbdSample *sample = &s->samples.all[i];

        if (sample->cmd == cmd) {
            sample->cmd = NULL;
            sample->known = ok;
            sample->serial = s->journal.serial;
            if (ok) {
                memcpy(sample->data, cmd->data, sizeof(sample->data));
            }
        }
    }
}

bool nbd_samples_check(NbdClient *s, Error **errp)
{
    const NbdCommand *unflushed = TAILQ_FIRST(&s->journal.entries);
    g_autofree void *block = g_malloc(s->facts.align);

    /* Without flushes, a crash of the server may have taken anything. */
    for (size_t i = 0; samples_are_valid(s) && !s->node->no_flush && i < NBD_SAMPLES; i++) {
        const NbdSample *sample = &s->samples.all[i];
        NbdCommand read = { .offset = sample->offset, .bytes = s->facts.align, .data = block };

        if (!sample->known || (unflushed && unflushed->serial <= sample->serial)) {
            continue;
        }
        if (!nbd_command_run_alone(&read, s->handles[0], "read", errp)) {
            nbd_client_disconnect(s); /* while libnbd may still have the command */
            return false;
        }
        if (memcmp(block, sample->data, sizeof(sample->data)) != 0) {
            return error_setg(errp,
                              "the export has other data at offset %" PRIu64
                              " than it had, so it is another image, or an older one; serve the "
                              "right one, or restart the guest",
                              sample->offset);
        }
    }
    return true;
}
