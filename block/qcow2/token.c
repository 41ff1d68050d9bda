/*
 * When L2 entries may wait, and how they get from a killed server to the next.
 *
 * A machine's guest dies with the process, so its log is plain memory. An export's is in a record.
 * Meanwhile the header has a token that names the record, and an autoclear bit, which any other
 * writer clears. A token without that bit or without its record says that writes may be missing.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/qcow2/qcow2.h"

static bool can_have_record(const Qcow2 *s)
{
    /* A server on the network may lose unflushed data while this host and its record live on. */
    return s->header.version > 2 && block_descriptor(s->file) >= 0;
}

static void get_record(Qcow2 *s)
{
    Qcow2Waiting *waiting = &s->waiting;
    RecordPages *record = record_pages_new(sizeof(Qcow2Log));
    MUTEX_GUARD(&waiting->log_lock);

    waiting->refused = !record;
    if (record) {
        Qcow2Log *log = record_pages_data(record);

        log->head = log->tail = waiting->log ? waiting->log->head : 0;
        g_free(waiting->log);
        waiting->log = log;
        waiting->record = record;
    }
}

void qcow2_waiting_init(Qcow2 *s)
{
    if (block_writes_outlive_us() && !s->node->read_only && can_have_record(s) &&
        record_pages_are_ours()) {
        get_record(s);
    }
}

void qcow2_waiting_destroy(Qcow2 *s)
{
    if (s->waiting.record) {
        record_pages_free(s->waiting.record);
    } else {
        g_free(s->waiting.log);
    }
}

static void make_log(Qcow2 *s)
{
    MUTEX_GUARD(&s->waiting.log_lock);

    s->waiting.log = s->waiting.log ?: g_malloc0(sizeof(Qcow2Log));
}

static bool set_token(Qcow2 *s)
{
    Qcow2Waiting *waiting = &s->waiting;
    Qcow2Token token;
    int ret;

    if (!waiting->record && !waiting->refused && can_have_record(s)) {
        get_record(s);
    }
    if (waiting->has_token || waiting->refused || !waiting->record || !can_have_record(s)) {
        return waiting->has_token;
    }
    token = (Qcow2Token){ record_pages_id(waiting->record),
                          (uint64_t)g_random_int() << 32 | g_random_int() | 1 };
    waiting->log->serial = token.serial;
    ret = record_pages_need(waiting->record, s->node) ? qcow2_header_set_token(s, token) : -ENOENT;
    waiting->refused = ret == -ENOENT || ret == -ENAMETOOLONG;
    waiting->has_token = !ret;
    return !ret;
}

void qcow2_waiting_begin(Qcow2 *s)
{
    pthread_mutex_lock(&s->waiting.token_lock);
    if (!s->waiting.allowed && (!block_writes_outlive_us() || set_token(s))) {
        make_log(s);
        MUTEX_GUARD(&s->waiting.log_lock);

        store_relaxed(&s->waiting.allowed, true);
    }
    pthread_mutex_unlock(&s->waiting.token_lock);
}

static bool forbid_waiting(Qcow2 *s)
{
    MUTEX_GUARD(&s->waiting.log_lock);

    store_relaxed(&s->waiting.allowed, s->waiting.allowed && s->waiting.count);
    return !s->waiting.allowed;
}

/* A token that cannot be removed does no harm, since its record says that nothing waits. */
void qcow2_waiting_end(Qcow2 *s)
{
    MUTEX_GUARD(&s->waiting.token_lock);
    Qcow2Waiting *waiting = &s->waiting;

    if (forbid_waiting(s) && waiting->has_token && load_relaxed(&s->writable)) {
        waiting->has_token = qcow2_header_set_token(s, (Qcow2Token){ 0 });
    }
    if (waiting->record && !waiting->has_token && !qcow2_header_settle(s)) {
        record_pages_spare(waiting->record);
    }
}

void qcow2_waiting_drop(Qcow2 *s)
{
    Qcow2Waiting *waiting = &s->waiting;

    if (waiting->has_token) {
        g_clear_pointer(&waiting->record, record_pages_free);
        waiting->log = NULL;
    } else if (waiting->log) {
        waiting->log->head = waiting->log->tail;
    }
    waiting->allowed = waiting->has_token = waiting->refused = false;
    waiting->in_doubt = false;
    waiting->count = 0;
}

/* ---- After a kill ---- */

static bool fits_image(Qcow2 *s, const Qcow2Log *log)
{
    bool fits = log->tail - log->head <= QCOW2_MAX_WAITING;

    for (uint64_t at = log->head; fits && at != log->tail; at++) {
        const Qcow2Change *change = &log->changes[at % QCOW2_MAX_WAITING];

        fits = change->cluster >> s->l2_bits < s->header.l1_size &&
               (s->l1[change->cluster >> s->l2_bits] & QCOW2_COPIED) &&
               !qcow2_entry_fault(s, change->entry);
    }
    return fits;
}

static int replay(Qcow2 *s, const Qcow2Log *found)
{
    Qcow2Log *log;
    int ret;

    make_log(s);
    log = s->waiting.log;
    log->serial = found->serial;
    for (uint64_t at = found->head; at != found->tail; at++) {
        Qcow2Change *change = &log->changes[log->tail++ % QCOW2_MAX_WAITING];

        *change = found->changes[at % QCOW2_MAX_WAITING];
        change->needs_sync = true;
    }
    s->waiting.count = log->tail - log->head;
    qcow2_cache_reset(s);
    store_relaxed(&s->writable, true);
    ret = qcow2_write_out(s) ?: qcow2_sync(s);
    store_relaxed(&s->writable, false);
    if (!log->serial) {
        record_pages_discard(&s->header.token.record);
    }
    if (ret) {
        qcow2_waiting_drop(s);
        qcow2_cache_reset(s);
    }
    return ret;
}

bool qcow2_waiting_recover(Qcow2 *s, Error **errp)
{
    Qcow2Token token = s->header.token;
    g_autofree Qcow2Log *log = NULL;
    int ret;

    s->node->lacks_writes = token.serial && !s->waiting.has_token;
    if (!s->node->lacks_writes) {
        return true;
    }
    log = record_pages_recover(&token.record, s->node, sizeof(*log));
    if (!log) {
        return true;
    }
    if (log->serial != token.serial || !fits_image(s, log) ||
        (log->head != log->tail && !(s->header.autoclear & QCOW2_AUTOCLEAR_TOKEN))) {
        record_pages_discard(&token.record);
        return true;
    }
    ret = replay(s, log) ?: qcow2_header_set_token(s, (Qcow2Token){ 0 });
    if (!ret) {
        record_pages_discard(&token.record);
        s->node->lacks_writes = false;
    }
    return qcow2_succeeded(ret, "write the changes that its last server has left", errp);
}

bool qcow2_accept_loss(BlockNode *node, Error **errp)
{
    Qcow2 *s = node->state;
    WITHOUT_BQL();
    MUTEX_GUARD(&s->waiting.token_lock);
    bool removes = load_relaxed(&s->writable) && !s->waiting.has_token;

    node->lacks_writes = removes && !qcow2_succeeded(qcow2_header_set_token(s, (Qcow2Token){ 0 }),
                                                     "write the image's header", errp);
    return !node->lacks_writes;
}
