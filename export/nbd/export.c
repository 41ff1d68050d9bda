/*
 * The nbd type of export.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/nbd/nbd.h"

static const Prop nbd_props[] = {
    PROP(STRING, "name", NbdExport, name, NULL, "what clients ask for; else the node's name"),
    PROP(STRING, "description", NbdExport, description, NULL, "text for clients that list exports"),
    PROP(BOOL, "allocation-depth", NbdExport, allocation_depth, "off", "offer " NBD_CONTEXT_DEPTH),
    PROP_LIST(ALTERNATE, "bitmaps", NbdExport, bitmap_names,
              "offer each as " NBD_CONTEXT_BITMAP "NAME", .type = &block_bitmap_ref_type),
    { 0 },
};

static GList *exports;

static NbdExport *nbd_of(Export *export)
{
    return container_of(export, NbdExport, export);
}

const GList *nbd_exports(void)
{
    return exports;
}

NbdExport *nbd_export_find(const char *name, size_t length)
{
    for (GList *item = exports; item; item = item->next) {
        NbdExport *nbd = item->data;

        if (strlen(nbd->name) == length && !memcmp(nbd->name, name, length)) {
            return nbd;
        }
    }
    return NULL;
}

static bool check_options(NbdExport *nbd, Error **errp)
{
    const ExportConf *conf = &nbd->export.conf;

    if (!nbd_server_is_running()) {
        error_setg(errp, "there is no NBD server");
        error_append_hint(errp, "add --nbd-server, or run nbd-server-start first");
        return false;
    }
    if (!conf->node_name) {
        return error_setg(errp, "parameter 'node-name' is missing");
    }
    if (conf->rerror > BLOCK_ON_ERROR_REPORT || conf->werror > BLOCK_ON_ERROR_REPORT) {
        return error_setg(errp,
                          "rerror and werror must be report: an NBD client hears of every error");
    }
    if (!nbd->name) {
        nbd->name = g_strdup(conf->node_name);
    }
    if (strlen(nbd->name) > NBD_MAX_STRING || strlen(nbd->description ?: "") > NBD_MAX_STRING) {
        return error_setg(errp, "name and description can have %d bytes each", NBD_MAX_STRING);
    }
    return !nbd_export_find(nbd->name, strlen(nbd->name)) ||
           error_setg(errp, "the NBD server already has an export named '%s'", nbd->name);
}

static void resized(void *opaque)
{
    const NbdExport *nbd = opaque;

    if (nbd->clients) {
        note_report("%s: NBD clients see the new size when they connect again",
                    nbd->export.conf.id);
    }
}

static void clear_context(void *opaque)
{
    NbdContext *context = opaque;

    g_free(context->name);
    g_clear_pointer(&context->bitmap, block_bitmap_return);
}

static bool add_context(NbdExport *nbd, NbdContextKind kind, const char *prefix,
                        BlockBitmap *bitmap, Error **errp)
{
    NbdContext context = { kind, g_strconcat(prefix, bitmap ? block_bitmap_name(bitmap) : "", NULL),
                           bitmap };

    g_array_append_val(nbd->contexts, context);
    for (unsigned i = 0; i + 1 < nbd->contexts->len; i++) {
        if (g_str_equal(g_array_index(nbd->contexts, NbdContext, i).name, context.name)) {
            return error_setg(errp, "two bitmaps would be '%s'", context.name);
        }
    }
    return nbd->contexts->len <= NBD_MAX_CONTEXTS ||
           error_setg(errp, "an export has %d metadata contexts at most", NBD_MAX_CONTEXTS);
}

static bool add_contexts(NbdExport *nbd, Error **errp)
{
    nbd->contexts = g_array_new(false, false, sizeof(NbdContext));
    g_array_set_clear_func(nbd->contexts, clear_context);
    add_context(nbd, NBD_CONTEXT_KIND_ALLOCATION, NBD_CONTEXT_ALLOCATION, NULL, NULL);
    if (nbd->allocation_depth) {
        add_context(nbd, NBD_CONTEXT_KIND_DEPTH, NBD_CONTEXT_DEPTH, NULL, NULL);
    }
    for (size_t i = 0; i < nbd->bitmap_names.count; i++) {
        BlockBitmap *bitmap = block_bitmap_borrow(nbd->blk, &nbd->bitmap_names.items[i], errp);

        if (!bitmap ||
            !add_context(nbd, NBD_CONTEXT_KIND_BITMAP, NBD_CONTEXT_BITMAP, bitmap, errp)) {
            return false;
        }
    }
    return true;
}

static bool nbd_start(Export *export, Error **errp)
{
    NbdExport *nbd = nbd_of(export);
    const ExportConf *conf = &export->conf;
    BlockUser user = {
        .name = conf->id,
        .read_only = !conf->writable,
        .share_rw = conf->share_rw,
        .owner = export,
        .is_export = true,
        .rerror = BLOCK_ON_ERROR_REPORT,
        .werror = BLOCK_ON_ERROR_REPORT,
        .opaque = nbd,
        .resized = resized,
    };

    if (!check_options(nbd, errp) || !export_check_iothreads(conf, errp)) {
        return false;
    }
    nbd->blk = blk_attach(conf->node_name, &user, errp);
    if (!nbd->blk || !export_check_writable(nbd->blk, conf->writable, errp) ||
        !add_contexts(nbd, errp)) {
        return false;
    }
    /* The BQL was released meanwhile. */
    if (!check_options(nbd, errp)) {
        return false;
    }
    range_lock_init(&nbd->writes);
    exports = g_list_append(exports, nbd);
    return true;
}

static bool nbd_has_client(Export *export)
{
    return nbd_of(export)->clients;
}

static void nbd_stop(Export *export)
{
    NbdExport *nbd = nbd_of(export);

    exports = g_list_remove(exports, nbd);
    while (nbd->clients) {
        nbd_client_remove(nbd->clients->data);
    }
    g_clear_pointer(&nbd->contexts, g_array_unref);
    g_clear_pointer(&nbd->blk, blk_detach);
}

static const PropGroup nbd_groups[] = {
    { NULL, nbd_props, 0 },
    { 0 },
};

static const ExportType nbd_export = {
    .name = "nbd",
    .help = "a disk for the clients of --nbd-server",
    .size = sizeof(NbdExport),
    .groups = nbd_groups,
    .start = nbd_start,
    .has_client = nbd_has_client,
    .stop = nbd_stop,
};

EXPORT_TYPE_REGISTER(nbd_export)
