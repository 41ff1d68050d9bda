/*
 * NBD's fixed newstyle negotiation.
 *
 * Each option is answered into a buffer under the BQL, and the buffer is sent without it.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"

/* Room for an export's name and a fair number of queries. */
#define OPTION_MAX_BYTES (64 * KiB)
#define PREFERRED_BLOCK_SIZE 4096

typedef struct Negotiation {
    SocketStream *stream;
    TlsCreds *tls; /* NULL unless the server demands it */
    NbdTerms *terms;
    bool no_zeroes, done;
    char *chosen;        /* the export's name, once the client has settled on one */
    char *context_for;   /* the export for which it selected metadata contexts */
    GPtrArray *selected; /* their names, by their ids less one; NULL for the others */
    GByteArray *out;

    /* The present option, and what is left of its data. */
    uint32_t option;
    const uint8_t *data;
    size_t left;
    bool truncated;
} Negotiation;

/* ---- Reading and writing fields ---- */

static const void *take(Negotiation *n, size_t size)
{
    const uint8_t *at = n->data;

    n->truncated |= size > n->left;
    if (n->truncated) {
        return NULL;
    }
    n->data += size;
    n->left -= size;
    return at;
}

static uint32_t take_number(Negotiation *n, size_t size)
{
    const uint8_t *bytes = take(n, size);
    uint32_t value = 0;

    for (size_t i = 0; bytes && i < size; i++) {
        value = value << CHAR_BIT | bytes[i];
    }
    return value;
}

/* A string with its length before it. */
static const char *take_string(Negotiation *n, size_t *length)
{
    *length = take_number(n, sizeof(uint32_t));
    return take(n, *length);
}

static void put_number(Negotiation *n, uint64_t value, size_t size)
{
    uint64_t wire = htobe64(value);

    g_byte_array_append(n->out, (uint8_t *)(&wire + 1) - size, size);
}

static void put_text(Negotiation *n, const char *text)
{
    g_byte_array_append(n->out, (const uint8_t *)text, strlen(text));
}

static void put_reply(Negotiation *n, uint32_t type, size_t length)
{
    put_number(n, NBD_OPTION_REPLY_MAGIC, sizeof(uint64_t));
    put_number(n, n->option, sizeof(uint32_t));
    put_number(n, type, sizeof(uint32_t));
    put_number(n, length, sizeof(uint32_t));
}

static void put_error(Negotiation *n, uint32_t type, const char *why)
{
    put_reply(n, type, strlen(why));
    put_text(n, why);
}

/* Once the option has been read to its end. If this is false, it has been refused. */
static bool well_formed(Negotiation *n)
{
    if (n->truncated || n->left) {
        put_error(n, NBD_REP_ERR_INVALID, "the option's length does not match its contents");
    }
    return !n->truncated && !n->left;
}

static const NbdExport *find_or_refuse(Negotiation *n, const char *name, size_t length)
{
    if (!well_formed(n)) {
        return NULL;
    }
    const NbdExport *export = nbd_export_find(name, length);

    if (!export) {
        put_error(n, NBD_REP_ERR_UNKNOWN, "there is no export of that name");
    }
    return export;
}

/* Send what is buffered, then receive @size bytes. A client that has left is no error. */
static bool exchange(Negotiation *n, void *buf, size_t size, Error **errp)
{
    bql_unlock();
    bool ok = socket_stream_write(n->stream, n->out->data, n->out->len, NULL, NULL) &&
              socket_stream_read(n->stream, buf, size, NULL, errp) > 0;

    bql_lock();
    g_byte_array_set_size(n->out, 0);
    return ok;
}

/* ---- The options ---- */

static void put_size_and_flags(Negotiation *n, const NbdExport *export)
{
    /* A flush covers the writes of every connection, which is what multi-conn promises. */
    unsigned flags =
        NBD_FLAG_HAS_FLAGS | NBD_FLAG_SEND_FLUSH | NBD_FLAG_SEND_FUA | NBD_FLAG_CAN_MULTI_CONN;

    flags |= n->terms->structured ? NBD_FLAG_SEND_DF : 0;
    flags |= blk_read_only(export->blk) ? NBD_FLAG_READ_ONLY
                                        : NBD_FLAG_SEND_TRIM | NBD_FLAG_SEND_WRITE_ZEROES;
    put_number(n, blk_size(export->blk), sizeof(uint64_t));
    put_number(n, flags, sizeof(uint16_t));
}

static void choose(Negotiation *n, const NbdExport *export)
{
    n->chosen = g_strdup(export->name);
    n->done = true;
}

/* The old way in, which has no reply for an error. */
static bool option_export_name(Negotiation *n, Error **errp)
{
    const NbdExport *export = nbd_export_find((const char *)n->data, n->left);

    if (!export) {
        return error_setg(errp, "it asked for an export that does not exist");
    }
    put_size_and_flags(n, export);
    for (unsigned i = 0; !n->no_zeroes && i < NBD_EXPORT_NAME_PADDING; i++) {
        put_number(n, 0, 1);
    }
    choose(n, export);
    return true;
}

static void option_list(Negotiation *n)
{
    if (!well_formed(n)) {
        return;
    }
    for (const GList *item = nbd_exports(); item; item = item->next) {
        const NbdExport *export = item->data;
        const char *description = export->description ?: "";

        put_reply(n, NBD_REP_SERVER, sizeof(uint32_t) + strlen(export->name) + strlen(description));
        put_number(n, strlen(export->name), sizeof(uint32_t));
        put_text(n, export->name);
        put_text(n, description);
    }
    put_reply(n, NBD_REP_ACK, 0);
}

static void put_info(Negotiation *n, unsigned type, size_t length)
{
    put_reply(n, NBD_REP_INFO, sizeof(uint16_t) + length);
    put_number(n, type, sizeof(uint16_t));
}

/* A server may send information that was not asked for, so every client gets all of it. */
static void option_info(Negotiation *n)
{
    size_t length;
    const char *name = take_string(n, &length);

    take(n, take_number(n, sizeof(uint16_t)) * sizeof(uint16_t));
    const NbdExport *export = find_or_refuse(n, name, length);

    if (!export) {
        return;
    }
    put_info(n, NBD_INFO_EXPORT, sizeof(uint64_t) + sizeof(uint16_t));
    put_size_and_flags(n, export);
    put_info(n, NBD_INFO_BLOCK_SIZE, 3 * sizeof(uint32_t));
    put_number(n, nbd_export_alignment(export), sizeof(uint32_t));
    put_number(n, PREFERRED_BLOCK_SIZE, sizeof(uint32_t));
    put_number(n, NBD_MAX_PAYLOAD, sizeof(uint32_t));
    if (export->description) {
        put_info(n, NBD_INFO_DESCRIPTION, strlen(export->description));
        put_text(n, export->description);
    }
    put_reply(n, NBD_REP_ACK, 0);
    if (n->option == NBD_OPT_GO) {
        choose(n, export);
    }
}

/* A list may ask for all that begin with a namespace, or with that of the bitmaps. */
static bool matches(const NbdContext *context, const char *query, size_t length, bool listing)
{
    return query && length && length <= strlen(context->name) &&
           !memcmp(query, context->name, length) &&
           (!context->name[length] ||
            (listing && query[length - 1] == ':' && length <= strlen(NBD_CONTEXT_BITMAP)));
}

static uint64_t take_queries(Negotiation *n, const NbdExport *export, bool listing)
{
    uint32_t queries = take_number(n, sizeof(uint32_t));
    uint64_t wanted = listing && !queries ? UINT64_MAX : 0;
    size_t length;

    while (queries-- && !n->truncated) {
        const char *query = take_string(n, &length);

        for (unsigned i = 0; export && i < export->contexts->len; i++) {
            wanted |=
                matches(&g_array_index(export->contexts, NbdContext, i), query, length, listing)
                    ? BIT(i)
                    : 0;
        }
    }
    return wanted;
}

static void option_meta_context(Negotiation *n)
{
    bool listing = n->option == NBD_OPT_LIST_META_CONTEXT;
    size_t name_length;
    const char *name = take_string(n, &name_length);
    uint64_t wanted = take_queries(n, name ? nbd_export_find(name, name_length) : NULL, listing);

    if (!listing) {
        g_clear_pointer(&n->context_for, g_free);
        g_ptr_array_set_size(n->selected, 0);
    }
    if (!listing && !n->terms->structured) {
        put_error(n, NBD_REP_ERR_INVALID, "metadata contexts need structured replies");
        return;
    }
    const NbdExport *export = find_or_refuse(n, name, name_length);

    if (!export) {
        return;
    }
    for (unsigned i = 0; i < export->contexts->len; i++) {
        const char *context = g_array_index(export->contexts, NbdContext, i).name;

        if (wanted & BIT(i)) {
            put_reply(n, NBD_REP_META_CONTEXT, sizeof(uint32_t) + strlen(context));
            put_number(n, listing ? 0 : i + 1, sizeof(uint32_t));
            put_text(n, context);
        }
        if (!listing) {
            g_ptr_array_add(n->selected, wanted & BIT(i) ? g_strdup(context) : NULL);
        }
    }
    if (!listing) {
        n->context_for = g_strdup(export->name);
    }
    put_reply(n, NBD_REP_ACK, 0);
}

/* Another export may have got the name meanwhile, and have other contexts under those ids. */
static uint64_t selected_contexts(const Negotiation *n, const NbdExport *export)
{
    uint64_t contexts = 0;

    for (unsigned i = 0;
         !g_strcmp0(n->chosen, n->context_for) && i < MIN(n->selected->len, export->contexts->len);
         i++) {
        contexts |=
            g_strcmp0(n->selected->pdata[i], g_array_index(export->contexts, NbdContext, i).name)
                ? 0
                : BIT(i);
    }
    return contexts;
}

static bool shake_hands(const Negotiation *n, Error **errp)
{
    WITHOUT_BQL();

    return tls_handshake(n->stream, n->tls, NULL, NULL, errp);
}

static bool option_starttls(Negotiation *n, Error **errp)
{
    if (!n->tls) {
        put_error(n, NBD_REP_ERR_UNSUP, "this server has no credentials for TLS");
    } else if (n->terms->encrypted) {
        put_error(n, NBD_REP_ERR_INVALID, "TLS is on already");
    } else if (well_formed(n)) {
        put_reply(n, NBD_REP_ACK, 0);
        n->terms->encrypted = exchange(n, NULL, 0, errp) && shake_hands(n, errp);
        return n->terms->encrypted;
    }
    return true;
}

/* So nothing that was said in plain text, and may be forged, counts afterwards. */
static bool demand_tls(Negotiation *n, Error **errp)
{
    if (n->option == NBD_OPT_EXPORT_NAME) {
        return error_setg(errp, "it asked for an export without TLS");
    }
    put_error(n, NBD_REP_ERR_TLS_REQD, "this server demands TLS");
    return true;
}

static bool answer_option(Negotiation *n, Error **errp)
{
    if (n->tls && !n->terms->encrypted && n->option != NBD_OPT_STARTTLS &&
        n->option != NBD_OPT_ABORT) {
        return demand_tls(n, errp);
    }
    switch (n->option) {
    case NBD_OPT_STARTTLS:
        return option_starttls(n, errp);
    case NBD_OPT_EXPORT_NAME:
        return option_export_name(n, errp);
    case NBD_OPT_ABORT:
        put_reply(n, NBD_REP_ACK, 0);
        n->done = true;
        break;
    case NBD_OPT_LIST:
        option_list(n);
        break;
    case NBD_OPT_INFO:
    case NBD_OPT_GO:
        option_info(n);
        break;
    case NBD_OPT_STRUCTURED_REPLY:
        if (well_formed(n)) {
            n->terms->structured = true;
            put_reply(n, NBD_REP_ACK, 0);
        }
        break;
    case NBD_OPT_LIST_META_CONTEXT:
    case NBD_OPT_SET_META_CONTEXT:
        option_meta_context(n);
        break;
    default:
        put_error(n, NBD_REP_ERR_UNSUP, "this server lacks that option");
    }
    return true;
}

/* ---- The conversation ---- */

static bool greet(Negotiation *n, Error **errp)
{
    const uint32_t known = NBD_FLAG_FIXED_NEWSTYLE | NBD_FLAG_NO_ZEROES;
    uint32_t flags;

    put_number(n, NBD_MAGIC, sizeof(uint64_t));
    put_number(n, NBD_OPTION_MAGIC, sizeof(uint64_t));
    put_number(n, known, sizeof(uint16_t));
    if (!exchange(n, &flags, sizeof(flags), errp)) {
        return false;
    }
    n->no_zeroes = be32toh(flags) & NBD_FLAG_NO_ZEROES;
    return !(be32toh(flags) & ~known) ||
           error_setg(errp, "its flags %#x are not NBD's", be32toh(flags));
}

static bool serve_option(Negotiation *n, Error **errp)
{
    NbdOptionHeader header;

    if (!exchange(n, &header, sizeof(header), errp)) {
        return false;
    }
    n->option = be32toh(header.option);
    n->left = be32toh(header.length);
    n->truncated = false;
    if (be64toh(header.magic) != NBD_OPTION_MAGIC) {
        return error_setg(errp, "an option does not start with NBD's magic number");
    }
    if (n->left > OPTION_MAX_BYTES) {
        return error_setg(errp, "an option has %zu bytes, of %" PRIu64 " at most", n->left,
                          OPTION_MAX_BYTES);
    }
    g_autofree uint8_t *data = g_malloc(n->left + 1);

    n->data = data;
    return exchange(n, data, n->left, errp) && answer_option(n, errp);
}

bool nbd_handshake(SocketStream *stream, TlsCreds *tls, NbdTerms *terms, Error **errp)
{
    Negotiation n = { .stream = stream,
                      .tls = tls,
                      .terms = terms,
                      .out = g_byte_array_new(),
                      .selected = g_ptr_array_new_with_free_func(g_free) };
    bool ok = greet(&n, errp);

    while (ok && !n.done) {
        ok = serve_option(&n, errp);
    }
    /* The export may be removed while the last reply is on its way, so look it up once more. */
    if (ok && exchange(&n, NULL, 0, errp) && n.chosen) {
        terms->export = nbd_export_find(n.chosen, strlen(n.chosen));
        terms->contexts = terms->export ? selected_contexts(&n, terms->export) : 0;
    }
    g_byte_array_unref(n.out);
    g_free(n.chosen);
    g_free(n.context_for);
    g_ptr_array_unref(n.selected);
    return terms->export;
}
