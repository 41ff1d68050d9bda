/*
 * --keep-going: a disk that cannot be opened keeps no other from being served.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/keep-going.h"

#include "block/record.h"
#include "export/export.h"

/* The options of the nodes that are not open yet, and why not, by their names. */
static json_t *unopened;
static GHashTable *causes;

static bool open_unopened(const char *name, Error **errp);

/* The nodes that @opts, or a node that is nested in it, refers to. */
static bool open_children(json_t *opts, Error **errp)
{
    static const char *const keys[] = { "file", "backing" };

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        json_t *child = json_object_get(opts, keys[i]);

        if (json_is_string(child) ? !open_unopened(json_string_value(child), errp)
                                  : child && !open_children(child, errp)) {
            return false;
        }
    }
    return true;
}

static bool open_unopened(const char *name, Error **errp)
{
    g_autoptr(json_t) opts = json_incref(json_object_get(unopened, name));

    /* Off the list meanwhile, since another export may need it too. */
    json_object_del(unopened, name);
    if (opts && !(open_children(opts, errp) && record_add_node(opts, errp))) {
        json_object_set(unopened, name, opts);
        return false;
    }
    return true;
}

static bool prepare_export(json_t *opts, Error **errp)
{
    return open_unopened(opts_text(opts, "node-name") ?: "", errp);
}

bool keep_going_add_node(json_t *opts, Error **errp)
{
    const char *name = opts_text(opts, "node-name");
    Error *err = NULL;

    if (!block_node_check(opts, errp)) {
        return false;
    }
    if (!record_add_node(opts, &err)) {
        unopened = unopened ?: json_object();
        causes = causes ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        json_object_set(unopened, name, opts);
        error_free(g_hash_table_lookup(causes, name));
        g_hash_table_insert(causes, g_strdup(name), err);
    }
    return true;
}

void keep_going_add_export(json_t *opts)
{
    const char *name = opts_text(opts, "node-name") ?: "";
    Error *err = causes ? g_hash_table_lookup(causes, name) : NULL;

    if (err) {
        g_hash_table_remove(causes, name);
    }
    if (err || !export_add(opts, &err)) {
        export_defer(opts, err, prepare_export);
    }
}

static gboolean report_cause(void *name, void *cause, void *opaque)
{
    error_report_err(cause);
    return true;
}

bool keep_going_retry(Error **errp)
{
    /* Of the nodes that no export names. */
    if (causes) {
        g_hash_table_foreach_remove(causes, report_cause, NULL);
    }
    return export_retry_deferred(errp);
}
