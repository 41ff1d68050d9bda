/*
 * The exports of the process, and their common options.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "export/deferred.h"
#include "export/export-type.h"
#include "util/event.h"

#define GROUPS_MAX 6

static const PropType iothreads_type = PROP_TYPE(
    "BlockExportIothreads", PROP(STRING, "single", ExportThreads, single, NULL, "one id"),
    PROP_LIST(STRING, "multi", ExportThreads, multi, "the queues or the clients take turns"));

static const Prop export_props[] = {
    PROP(STRING, "type", ExportConf, type, NULL, "the kind of export", .required = true),
    PROP(STRING, "id", ExportConf, id, NULL, "its name", .required = true),
    PROP(STRING, "node-name", ExportConf, node_name, NULL, "the node that it serves"),
    PROP(BOOL, "writable", ExportConf, writable, "off", "let the client write"),
    PROP(BOOL, "writethrough", ExportConf, writethrough, "off", "make every write stable at once"),
    PROP(BOOL, "share-rw", ExportConf, share_rw, "off", "let others write to the image too"),
    PROP(ALTERNATE, "iothread", ExportConf, iothread, NULL,
         "an iothread's id, or a list of them, in place of the pool", .type = &iothreads_type),
    PROP(BOOL, "fixed-iothread", ExportConf, fixed_iothread, "off",
         "insist on that iothread, which an export always gets"),
    PROP(ENUM, "rerror", ExportConf, rerror, "auto", "what to do when a read fails",
         .choices = block_on_error_names),
    PROP(ENUM, "werror", ExportConf, werror, "auto",
         "what to do when a write fails; stop and enospc retry it",
         .choices = block_on_error_names),
    PROP_FIXED("allow-inactive", "on", "every export can hand its image over"),
    { 0 },
};

static const EventType events[] = {
    { "BLOCK_EXPORT_DELETED", PROP_TABLE(MEMBER(STRING, "id", "the export")),
      "An export is gone." },
    {},
};

EVENT_REGISTER(events)

static GSList *types;
static GList *exports;

static PropRegistry registry;

const Prop export_add_props[] = {
    MEMBER(REGISTRY, "type", "the kind of export", .registry = &registry),
    PROP_BASE(export_props + 1),
    {},
};

static int compare_types(const void *a, const void *b)
{
    return strcmp(((const ExportType *)a)->name, ((const ExportType *)b)->name);
}

void export_type_register(const ExportType *type)
{
    GArray *props = g_array_new(true, true, sizeof(Prop));

    for (const PropGroup *group = type->groups; group->props; group++) {
        for (const Prop *prop = group->props; prop->name; prop++) {
            g_array_append_val(props, *prop);
        }
    }
    prop_registry_add(&registry, &(PropVariant){ type->name, (Prop *)g_array_free(props, false) });
    types = g_slist_insert_sorted(types, (void *)type, compare_types);
}

static const ExportType *find_type(const char *name, Error **errp)
{
    g_autofree const char **names = g_new0(const char *, g_slist_length(types) + 1);
    unsigned count = 0;

    for (GSList *item = types; item; item = item->next) {
        const ExportType *type = item->data;

        if (!g_strcmp0(type->name, name)) {
            return type;
        }
        names[count++] = type->name;
    }
    g_autofree char *list = g_strjoinv(", ", (char **)names);

    if (name) {
        error_setg(errp, "there is no export type '%s'", name);
        error_suggest(errp, name, names);
    } else {
        error_setg(errp, "parameter 'type' is missing");
    }
    error_append_hint(errp, "the types are %s", list);
    return NULL;
}

void export_prepare(const char *name)
{
    for (GSList *item = types; item; item = item->next) {
        const ExportType *type = item->data;

        if (type->prepare && (!name || !strcmp(name, type->name))) {
            type->prepare();
        }
    }
}

static Export *find_export(const char *id)
{
    for (GList *item = exports; item; item = item->next) {
        Export *export = item->data;

        if (!strcmp(export->conf.id, id)) {
            return export;
        }
    }
    return NULL;
}

bool export_exists(const char *id)
{
    return find_export(id);
}

static bool parse(Export *export, json_t *opts, Error **errp)
{
    const PropGroup *groups = export->type->groups;
    const Prop *tables[GROUPS_MAX + 2] = { export_props };

    for (unsigned i = 0; groups[i].props; i++) {
        assert(i < GROUPS_MAX);
        tables[i + 1] = groups[i].props;
    }
    if (!props_check_known(tables, opts, errp) ||
        !props_apply(export_props, &export->conf, opts, errp)) {
        return false;
    }
    for (const PropGroup *group = groups; group->props; group++) {
        if (!props_apply(group->props, (char *)export + group->offset, opts, errp)) {
            return false;
        }
    }
    if (!*export->conf.id) {
        return error_setg(errp, "the id must not be empty");
    }
    return !find_export(export->conf.id) ||
           error_setg(errp, "there is already an export with the id '%s'", export->conf.id);
}

static void export_free(Export *export)
{
    for (const PropGroup *group = export->type->groups; group->props; group++) {
        props_free(group->props, (char *)export + group->offset);
    }
    props_free(export_props, &export->conf);
    g_free(export);
}

bool export_add(json_t *opts, Error **errp)
{
    const ExportType *type = find_type(json_string_value(json_object_get(opts, "type")), errp);

    if (!type) {
        return false;
    }
    Export *export = g_malloc0(type->size);

    export->type = type;
    if (parse(export, opts, errp)) {
        export->starting = true;
        exports = g_list_append(exports, export); /* which takes the id */
        if (type->start(export, errp)) {
            export->starting = false;
            return true;
        }
        type->stop(export);
        exports = g_list_remove(exports, export);
    }
    export_free(export);
    return false;
}

static void request_stop(Export *export)
{
    export->stopping = true;
    block_pace(export, BLOCK_PACE_BYPASS);
    if (export->type->request_stop) {
        export->type->request_stop(export);
    }
}

static void finish_stop(Export *export)
{
    export->type->stop(export);
    exports = g_list_remove(exports, export);
    event_emit("BLOCK_EXPORT_DELETED", json_pack("{s:o}", "id", json_text(export->conf.id)));
    export_free(export);
}

bool export_del(const char *id, bool hard, Error **errp)
{
    bool was_deferred = deferred_del(id); /* and may have started meanwhile */
    Export *export = find_export(id);

    if (!export && was_deferred) {
        event_emit("BLOCK_EXPORT_DELETED", json_pack("{s:o}", "id", json_text(id)));
        return true;
    }
    if (!export || export->starting) {
        return error_setg(errp, "there is no export '%s'", id);
    }
    if (export->stopping) {
        return error_setg(errp, "the export '%s' is already shutting down", id);
    }
    if (!hard && export->type->has_client(export)) {
        error_setg(errp, "the export '%s' is in use", id);
        error_append_hint(errp, "use mode=hard to drop its client");
        return false;
    }
    request_stop(export);
    finish_stop(export);
    return true;
}

void export_del_all(void)
{
    deferred_del_all();
    for (GList *item = exports; item; item = item->next) {
        ((Export *)item->data)->exiting = true;
        request_stop(item->data);
    }
    while (exports) {
        finish_stop(exports->data);
    }
}

json_t *export_query(void)
{
    json_t *list = json_array();

    for (GList *item = exports; item; item = item->next) {
        Export *export = item->data;

        if (export->starting) {
            continue;
        }
        json_t *info = json_pack("{s:o, s:s, s:s, s:b}", "id", json_text(export->conf.id), "type",
                                 export->type->name, "node-name", export->conf.node_name ?: "",
                                 "shutting-down", export->stopping);

        if (export->type->describe) {
            export->type->describe(export, info);
        }
        json_array_append_new(list, info);
    }
    deferred_query(list);
    return list;
}

void export_print_help(FILE *out)
{
    fputs("Options of every export:\n", out);
    props_print_help(export_props, out);
    for (GSList *item = types; item; item = item->next) {
        const ExportType *type = item->data;

        fprintf(out, "\ntype=%s: %s\n", type->name, type->help);
        for (const PropGroup *group = type->groups; group->props; group++) {
            props_print_help(group->props, out);
        }
    }
}
