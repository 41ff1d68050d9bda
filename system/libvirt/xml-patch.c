/*
 * Adds to the text of a domain, and keeps every other byte of it.
 *
 * libxml2 does not say where in the text an element is. But it has found the text well-formed, so
 * a scan for tags meets the elements in the order of its tree.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/xml-patch.h"

#define BLANKS " \t"
#define SPACES " \t\r\n"
#define USUAL_INDENT "  "
/* Each added line has the indentation, so a longer one counts as none. */
#define INDENT_MAX 128

typedef struct Element {
    const xmlNode *node;
    const char *start;          /* its '<' */
    const char *attributes_end; /* after the last one, or after the name */
    const char *open_end;       /* after the '>' of its start tag */
    const char *close;          /* the '<' of its end tag; NULL if it has none */
    GString *added;             /* lines for its end, or NULL */
} Element;

typedef struct Edit {
    const char *at;
    size_t removed;
    char *text;
} Edit;

struct XmlPatch {
    char *text;
    const char *encoding; /* that .text was converted from, or NULL */
    GHashTable *elements; /* xmlNode -> Element */
    GPtrArray *parents;   /* the elements that get lines */
    GArray *edits;
    /* The file's style. */
    const char *newline;
    char *indent;
    char quote;
};

/* ---- The scan ---- */

static const char *after(const char *text, const char *mark)
{
    const char *found = strstr(text, mark);

    return found ? found + strlen(mark) : text + strlen(text);
}

/* The '>' of the tag or the declaration at @text, or the '[' of a document type. */
static const char *tag_end(const char *text)
{
    while (*(text += strcspn(text, ">['\"")) == '\'' || *text == '"') {
        text = after(text + 1, *text == '"' ? "\"" : "'");
    }
    return text;
}

/* The next start tag or end tag, or NULL. */
static const char *next_tag(const char *text)
{
    while ((text = strchr(text, '<')) && (text[1] == '!' || text[1] == '?')) {
        if (!strncmp(text, "<!--", strlen("<!--"))) {
            text = after(text + strlen("<!--"), "-->");
        } else if (!strncmp(text, "<![CDATA[", strlen("<![CDATA["))) {
            text = after(text, "]]>");
        } else {
            text = text[1] == '?' ? after(text, "?>") : tag_end(text);
        }
    }
    return text;
}

static const char *before_spaces(const char *text)
{
    while (strchr(SPACES, text[-1])) {
        text--;
    }
    return text;
}

/* Returns what follows @node, or NULL if the text is not that of the tree. */
static const char *scan(XmlPatch *patch, const xmlNode *node, const char *text)
{
    Element *element = g_new0(Element, 1);
    const char *end;

    g_hash_table_insert(patch->elements, (void *)node, element);
    element->node = node;
    element->start = next_tag(text);
    if (!element->start || element->start[1] == '/' || *(end = tag_end(element->start)) != '>') {
        return NULL;
    }
    element->attributes_end = before_spaces(end - (end[-1] == '/'));
    element->open_end = text = end + 1;
    if (end[-1] == '/') {
        return xml_peek(node, NULL) ? NULL : text;
    }
    XML_FOREACH (child, node, NULL) {
        text = text ? scan(patch, child, text) : NULL;
    }
    element->close = text ? next_tag(text) : NULL;
    return element->close && element->close[1] == '/' ? after(element->close, ">") : NULL;
}

static Element *element_of(const XmlPatch *patch, const xmlNode *node)
{
    return g_hash_table_lookup(patch->elements, node);
}

/* The blanks before @at, or NULL if more than that stands before it on its line. */
static char *indentation(const XmlPatch *patch, const char *at)
{
    const char *line = at;

    while (line > patch->text && at - line < INDENT_MAX && strchr(BLANKS, line[-1])) {
        line--;
    }
    return line == patch->text || strchr("\r\n", line[-1]) ? g_strndup(line, at - line) : NULL;
}

static void learn_style(XmlPatch *patch, const xmlNode *root)
{
    const char *start = element_of(patch, root)->start;
    const xmlNode *child = xml_peek(root, NULL);
    g_autofree char *outer = indentation(patch, start);
    g_autofree char *inner = child ? indentation(patch, element_of(patch, child)->start) : NULL;
    const char *line_end = strpbrk(start, "\r\n") ?: "\n", *quote = strpbrk(start, "'\"") ?: "'";
    size_t shared = outer ? strlen(outer) : 0;

    patch->newline = *line_end == '\n' ? "\n" : line_end[1] == '\n' ? "\r\n" : "\r";
    patch->indent = g_strdup(inner && strlen(inner) >= shared ? inner + shared : USUAL_INDENT);
    patch->quote = *quote;
}

/* Markup is ASCII in the other encodings that people use, so their bytes can stay as they are. */
static char *decode(XmlPatch *patch, const GByteArray *bytes)
{
    const uint8_t *data = bytes->data;

    if (bytes->len > 1 && (!data[1] || (data[0] == 0xff && data[1] == 0xfe))) {
        patch->encoding = "UTF-16LE";
    } else if (bytes->len > 1 && (!data[0] || (data[0] == 0xfe && data[1] == 0xff))) {
        patch->encoding = "UTF-16BE";
    }
    if (patch->encoding) {
        gsize size;
        g_autofree char *text =
            g_convert((const char *)data, bytes->len, "UTF-8", patch->encoding, NULL, &size, NULL);

        return text && strlen(text) == size ? g_steal_pointer(&text) : NULL;
    }
    return memchr(data, '\0', bytes->len) ? NULL : g_strndup((const char *)data, bytes->len);
}

static void element_free(void *opaque)
{
    Element *element = opaque;

    if (element->added) {
        g_string_free(element->added, true);
    }
    g_free(element);
}

static void edit_clear(void *edit)
{
    g_free(((Edit *)edit)->text);
}

XmlPatch *xml_patch_new(Xml *xml, const GByteArray *bytes)
{
    XmlPatch *patch = g_new0(XmlPatch, 1);

    patch->elements = g_hash_table_new_full(NULL, NULL, NULL, element_free);
    patch->parents = g_ptr_array_new();
    patch->edits = g_array_new(false, false, sizeof(Edit));
    g_array_set_clear_func(patch->edits, edit_clear);
    patch->text = decode(patch, bytes);
    if (!patch->text || !scan(patch, xmlDocGetRootElement(xml->doc), patch->text)) {
        xml_fail(xml, NULL, "it cannot be changed in this encoding; save it as UTF-8");
        xml_patch_free(patch);
        return NULL;
    }
    learn_style(patch, xml->root);
    return patch;
}

void xml_patch_free(XmlPatch *patch)
{
    g_hash_table_unref(patch->elements);
    g_ptr_array_unref(patch->parents);
    g_array_unref(patch->edits);
    g_free(patch->indent);
    g_free(patch->text);
    g_free(patch);
}

/* ---- Edits ---- */

/* Takes @text. */
static void replace(XmlPatch *patch, const char *from, const char *to, char *text)
{
    Edit edit = { from, to - from, text };

    g_array_append_val(patch->edits, edit);
}

void xml_patch_set(XmlPatch *patch, const xmlNode *node, const char *name, const char *value)
{
    const Element *element = element_of(patch, node);
    const char *next = element->start + strcspn(element->start, SPACES "/>");
    char *escaped = g_markup_escape_text(value, -1);

    while (next < element->attributes_end) {
        const char *key = next + strspn(next, SPACES), *open = strpbrk(key, "'\"");

        if (!open) {
            break;
        }
        next = after(open + 1, *open == '"' ? "\"" : "'");
        if (strcspn(key, SPACES "=") == strlen(name) && !strncmp(key, name, strlen(name))) {
            replace(patch, open + 1, MAX(next - 1, open + 1), escaped);
            return;
        }
    }
    replace(patch, element->attributes_end, element->attributes_end,
            g_strdup_printf(" %s=%c%s%c", name, patch->quote, escaped, patch->quote));
    g_free(escaped);
}

void xml_patch_append(XmlPatch *patch, const xmlNode *parent, const char *lines)
{
    Element *element = element_of(patch, parent);

    if (!element->added) {
        element->added = g_string_new(NULL);
        g_ptr_array_add(patch->parents, element);
    }
    g_string_append(element->added, lines);
}

/* Each line on one of its own after @margin, or with NULL all of them in a row. */
static void render(const XmlPatch *patch, GString *out, const char *lines, const char *margin)
{
    for (const char *c = lines; *c; c++) {
        if (margin && (c == lines || c[-1] == '\n')) {
            g_string_append(g_string_append(out, patch->newline), margin);
        }
        if (*c == '\t' && margin) {
            g_string_append(out, patch->indent);
        } else if (*c != '\t' && *c != '\n') {
            g_string_append_c(out, *c == '\'' ? patch->quote : *c);
        }
    }
}

static void add_lines(XmlPatch *patch, const Element *element)
{
    const xmlNode *child = xml_peek(element->node, NULL);
    g_autofree char *outer = indentation(patch, element->close ?: element->start);
    g_autofree char *inner = child ? indentation(patch, element_of(patch, child)->start) : NULL;
    g_autofree char *deeper = outer ? g_strconcat(outer, patch->indent, NULL) : NULL;
    const char *name = element->start + 1;
    GString *out = g_string_new(element->close ? "" : ">");

    render(patch, out, element->added->str, outer ? inner ?: deeper : NULL);
    if (element->close) {
        const char *at = before_spaces(element->close);

        replace(patch, at, at, g_string_free(out, false));
        return;
    }
    g_string_append_printf(out, "%s%s</%.*s>", outer ? patch->newline : "", outer ?: "",
                           (int)strcspn(name, SPACES "/"), name);
    replace(patch, element->open_end - strlen("/>"), element->open_end, g_string_free(out, false));
}

/* The sort is stable, so edits in one place keep their order. */
static int compare_edits(const void *opaque_a, const void *opaque_b)
{
    const Edit *a = opaque_a, *b = opaque_b;

    return (a->at > b->at) - (a->at < b->at);
}

GByteArray *xml_patch_apply(XmlPatch *patch)
{
    g_autoptr(GString) out = g_string_new(NULL);
    g_autofree char *encoded = NULL;
    const char *done = patch->text;
    gsize size;

    for (unsigned i = 0; i < patch->parents->len; i++) {
        add_lines(patch, patch->parents->pdata[i]);
    }
    g_array_sort(patch->edits, compare_edits);
    for (unsigned i = 0; i < patch->edits->len; i++) {
        const Edit *edit = &g_array_index(patch->edits, Edit, i);

        g_string_append_len(out, done, MAX(edit->at - done, 0));
        g_string_append(out, edit->text);
        done = MAX(done, edit->at + edit->removed);
    }
    size = g_string_append(out, done)->len;
    if (patch->encoding) {
        encoded =
            g_convert(out->str, (gssize)out->len, patch->encoding, "UTF-8", NULL, &size, NULL);
    }
    return g_byte_array_append(g_byte_array_new(), (uint8_t *)(encoded ?: out->str), size);
}
