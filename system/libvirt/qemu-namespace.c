/*
 * Applies what a domain hands straight to QEMU: <qemu:override> and <qemu:commandline>.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/domain.h"

#define DECIMAL 10

bool xml_is_qemu(const xmlNode *node, const char *name)
{
    return node->ns && !g_strcmp0((const char *)node->ns->href, QEMU_NAMESPACE) &&
           (!name || !strcmp((const char *)node->name, name));
}

xmlNode *xml_next_qemu(xmlNode *node, const char *name)
{
    node = xml_next(node, NULL);
    while (node && !xml_is_qemu(node, name)) {
        node = xml_next(node->next, NULL);
    }
    return node;
}

GHashTable *domain_index_overrides(Xml *xml)
{
    GHashTable *index =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref);

    XML_FOREACH_QEMU (override, xml->root, "override") {
        XML_FOREACH_QEMU (device, override, "device") {
            char *alias = (char *)(xml_text(xml, device, "alias") ?: "");

            if (!g_hash_table_contains(index, alias)) {
                g_hash_table_insert(index, alias, g_ptr_array_new());
            }
            g_ptr_array_add(g_hash_table_lookup(index, alias), device);
        }
    }
    return index;
}

/* NULL for "remove". */
static json_t *property_value(Xml *xml, xmlNode *property)
{
    enum {
        STRING,
        SIGNED,
        UNSIGNED,
        BOOL,
        REMOVE
    };
    static const char *const types[] = { "string", "signed", "unsigned", "bool", "remove", NULL };
    static const char *const truths[] = { "false", "true", NULL };
    const char *text = xml_text(xml, property, "value") ?: "";
    gint64 number;

    xml_required(xml, property, "type");
    switch (xml_choice(xml, property, "type", types, REMOVE)) {
    case REMOVE:
        return NULL;
    case BOOL:
        return json_boolean(xml_choice(xml, property, "value", truths, 0));
    case STRING:
        return json_string(text);
    default:
        /* One that is too large for JSON, such as a wwn, the property can take as text. */
        return g_ascii_string_to_signed(text, DECIMAL, INT64_MIN, INT64_MAX, &number, NULL)
                   ? json_integer(number)
                   : json_string(text);
    }
}

static void override_device(Xml *xml, json_t *opts, const xmlNode *device)
{
    XML_FOREACH_QEMU (frontend, device, "frontend") {
        XML_FOREACH_QEMU (property, frontend, "property") {
            const char *name = xml_required(xml, property, "name");

            if (!strcmp(name, "id")) {
                xml_fail(xml, property, "libvirt lets no id be overridden");
                return;
            }
            import_amend_device(xml->import, opts, name, property_value(xml, property),
                                xml_source(xml, property));
        }
    }
}

/* Whether the <qemu:override> is one such as retune writes. */
static bool sets_only_queues(Xml *xml, const xmlNode *override)
{
    static const char *const names[] = { "num-queues", "num_queues", "vectors", NULL };

    XML_FOREACH_QEMU (device, override, "device") {
        XML_FOREACH_QEMU (frontend, device, "frontend") {
            XML_FOREACH_QEMU (property, frontend, "property") {
                if (!g_strv_contains(names, xml_text(xml, property, "name") ?: "")) {
                    return false;
                }
            }
        }
    }
    return true;
}

bool domain_may_name_any_bus(Xml *xml)
{
    XML_FOREACH_QEMU (node, xml->root, NULL) {
        if (xml_is_qemu(node, "commandline") || !sets_only_queues(xml, node)) {
            return true;
        }
    }
    return false;
}

/* As in libvirt, an alias that no device has is passed over. */
static void apply_overrides(Xml *xml)
{
    g_autoptr(json_t) devices = NULL;

    XML_FOREACH_QEMU (override, xml->root, "override") {
        if (sets_only_queues(xml, override)) {
            xml_use_all(override);
        } else if (xml->import->will_run) {
            continue;
        }
        devices = devices ?: import_index(xml->import->config, SECTION_DEVICE);
        XML_FOREACH_QEMU (device, override, "device") {
            json_t *opts = json_object_get(devices, xml_text(xml, device, "alias"));

            if (opts) {
                override_device(xml, opts, device);
            }
        }
    }
}

static void apply_arguments(Xml *xml)
{
    g_autoptr(GArray) words = g_array_new(true, false, sizeof(QemuWord));

    XML_FOREACH_QEMU (commandline, xml->root, "commandline") {
        XML_FOREACH_QEMU (arg, commandline, "arg") {
            QemuWord word = { xml_text(xml, arg, "value") ?: "", xml_source(xml, arg),
                              xmlGetLineNo(arg) };

            g_array_append_val(words, word);
        }
    }
    if (words->len && !xml->error) {
        import_words(xml->import, &g_array_index(words, QemuWord, 0), &xml->error);
    }
}

void domain_apply_qemu_elements(Domain *dom)
{
    apply_overrides(&dom->xml);
    if (!dom->xml.import->will_run) {
        apply_arguments(&dom->xml);
    }
}
