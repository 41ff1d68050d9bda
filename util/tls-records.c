/*
 * The data of a TLS session, between its user, GnuTLS and the socket.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "util/tls-internal.h"

#include <sys/socket.h>

/* ---- The socket's side ---- */

static ssize_t push(gnutls_transport_ptr_t opaque, const void *data, size_t size)
{
    TlsSession *session = opaque;

    g_byte_array_append(session->output, data, size);
    return size;
}

static ssize_t pull(gnutls_transport_ptr_t opaque, void *data, size_t size)
{
    TlsSession *session = opaque;

    if (!tls_records_wait(session)) {
        errno = EAGAIN;
        return -1;
    }
    size = MIN(size, session->input_end - session->input_start);
    memcpy(data, session->input + session->input_start, size);
    session->input_start += size;
    return size;
}

void tls_records_init(TlsSession *session)
{
    libgnutls.gnutls_transport_set_ptr(session->handle, session);
    libgnutls.gnutls_transport_set_push_function(session->handle, push);
    libgnutls.gnutls_transport_set_pull_function(session->handle, pull);
}

ssize_t tls_records_fill(TlsSession *session)
{
    ssize_t got = recv(session->fd, session->input, TLS_BATCH_BYTES, MSG_DONTWAIT);

    session->input_start = 0;
    session->input_end = MAX(got, 0);
    return got;
}

bool tls_records_flush(TlsSession *session)
{
    GByteArray *output = session->output;

    while (session->output_sent < output->len) {
        ssize_t sent = send(session->fd, output->data + session->output_sent,
                            output->len - session->output_sent, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent < 0) {
            return false;
        }
        session->output_sent += sent;
    }
    g_byte_array_set_size(output, 0);
    session->output_sent = 0;
    return true;
}

/* ---- The user's side ---- */

typedef struct Cursor {
    const struct iovec *iov;
    unsigned count;
    size_t offset; /* in .iov[0] */
} Cursor;

/* Move on by @bytes, and past empty entries. False at the end. */
static bool advance(Cursor *at, size_t bytes)
{
    for (at->offset += bytes; at->count && at->offset >= at->iov->iov_len; at->count--) {
        at->offset -= at->iov++->iov_len;
    }
    return at->count;
}

/* Small entries share a record. Returns how much it holds, or an error of GnuTLS. */
static ssize_t encrypt_record(TlsSession *session, const Cursor *at)
{
    const void *data = (char *)at->iov->iov_base + at->offset;
    size_t size = MIN(at->iov->iov_len - at->offset, TLS_RECORD_BYTES);

    if (size < TLS_RECORD_BYTES && at->count > 1) {
        data = session->gathered;
        size = iov_to_buf(at->iov, at->count, at->offset, session->gathered, TLS_RECORD_BYTES);
    }
    return libgnutls.gnutls_record_send(session->handle, data, size);
}

static void encrypt_batch(TlsSession *session, Cursor at)
{
    for (ssize_t taken = 0; session->ahead < TLS_BATCH_BYTES && advance(&at, taken);) {
        taken = encrypt_record(session, &at);
        if (taken < 0) {
            tls_session_fail_with(session, taken);
            return;
        }
        session->ahead += taken;
    }
}

ssize_t tls_send(TlsSession *session, const struct iovec *iov, unsigned count)
{
    size_t sent;

    if (!session->ahead && !session->fault) {
        assert(session->established);
        encrypt_batch(session, (Cursor){ iov, count });
    }
    if (session->fault) {
        errno = EPROTO;
        return -1;
    }
    if (!tls_records_flush(session)) {
        return -1;
    }
    sent = MIN(session->ahead, iov_size(iov, count));
    session->ahead -= sent;
    return sent;
}

bool tls_has_input(const TlsSession *session)
{
    return session->ended || tls_records_wait(session) ||
           libgnutls.gnutls_record_check_pending(session->handle);
}

/* GNUTLS_E_AGAIN follows a part of a record, and also a whole one that has no data. */
static size_t decrypt(TlsSession *session, Cursor at)
{
    size_t total = 0;

    for (ssize_t got = 0; advance(&at, MAX(got, 0)) && !session->ended && tls_has_input(session);) {
        got = libgnutls.gnutls_record_recv(session->handle, (char *)at.iov->iov_base + at.offset,
                                           at.iov->iov_len - at.offset);
        if (got > 0) {
            total += got;
        } else if (!got) {
            session->ended = true;
        } else if (got != GNUTLS_E_AGAIN) {
            tls_session_fail_with(session, got);
        }
    }
    return total;
}

/*
 * It reads the socket once, so that a peer cannot keep the thread with records that have no data.
 * An end without TLS's goodbye is no fault: many peers leave so, and their messages have lengths.
 */
ssize_t tls_recv(TlsSession *session, const struct iovec *iov, unsigned count)
{
    ssize_t got;

    assert(session->established || session->ended);
    got = decrypt(session, (Cursor){ iov, count });
    if (!got && !session->ended) {
        got = tls_records_fill(session);
        if (got <= 0) {
            return got;
        }
        got = decrypt(session, (Cursor){ iov, count });
    }
    if (got || (session->ended && !session->fault)) {
        return got;
    }
    errno = session->fault ? EPROTO : EINTR;
    return -1;
}
