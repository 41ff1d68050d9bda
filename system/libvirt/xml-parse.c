/*
 * Turns bytes into a domain's XML tree, with no entity or DTD fetched or expanded.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/xml.h"

#include <libxml/SAX2.h>
#include <libxml/parser.h>

#define PARSE_OPTIONS (XML_PARSE_NONET | XML_PARSE_NOCDATA | XML_PARSE_BIG_LINES)
/* An audit never changes the tree or writes it out. */
#define AUDIT_OPTIONS (PARSE_OPTIONS | XML_PARSE_NOBLANKS | XML_PARSE_COMPACT)
#define STRING_CHUNK_SIZE 4096
#define MARKUP_MAX 500000
#define ATTRIBUTES_MAX 256
/* The parser's table has five slots for each attribute, and may be twice the size that it needs. */
#define ATTRIBUTE_SLOTS_MAX (4 * 5 * ATTRIBUTES_MAX)

typedef struct Reader {
    xmlParserCtxt *parser;
    const GByteArray *bytes;
    size_t done, markup;
} Reader;

/* libxml2 2.12 made the handler's argument const. */
#if LIBXML_VERSION >= 21200
typedef const xmlError ParseError;
#else
typedef xmlError ParseError;
#endif

static void refuse_declaration(xmlParserCtxt *parser, const char *what)
{
    Xml *xml = parser->_private;

    if (!xml->error) {
        error_set(&xml->error, 0, "%s:%d: %s", xml->import->file, parser->input->line, what);
        error_append_hint(&xml->error, "write the text out, as 'virsh dumpxml' does");
    }
    xmlStopParser(parser);
}

static void refuse_entity(void *parser, const xmlChar *name, int type, const xmlChar *public_id,
                          const xmlChar *system_id, xmlChar *content)
{
    refuse_declaration(parser, "<!ENTITY>: entities are never expanded");
}

static void refuse_attribute_list(void *parser, const xmlChar *element, const xmlChar *name,
                                  int type, int kind, const xmlChar *value, xmlEnumeration *choices)
{
    xmlFreeEnumeration(choices);
    refuse_declaration(parser, "<!ATTLIST>: attributes get no defaults");
}

/* libxml2 compares each attribute with all before it, and each name with all the namespaces. */
static bool check_attributes(xmlParserCtxt *parser, bool too_many)
{
    Xml *xml = parser->_private;

    if (too_many || parser->nsNr > 2 * ATTRIBUTES_MAX) {
        error_set(&xml->error, 0, "%s:%d: an element has more than %d attributes or namespaces",
                  xml->import->file, parser->input ? parser->input->line : 1, ATTRIBUTES_MAX);
    }
    return !xml->error;
}

static void start_element(void *parser, const xmlChar *name, const xmlChar *prefix,
                          const xmlChar *uri, int namespace_count, const xmlChar **namespaces,
                          int count, int defaulted, const xmlChar **attributes)
{
    if (check_attributes(parser, count > ATTRIBUTES_MAX)) {
        xmlSAX2StartElementNs(parser, name, prefix, uri, namespace_count, namespaces, count,
                              defaulted, attributes);
    } else {
        xmlStopParser(parser);
    }
}

/* The parser gets a piece at a time, so that it can be stopped in the middle of a tag. */
static int read_piece(void *opaque, char *piece, int room)
{
    Reader *reader = opaque;
    Xml *xml = reader->parser->_private;
    size_t size = MIN((size_t)room, reader->bytes->len - reader->done);

    memcpy(piece, reader->bytes->data + reader->done, size);
    reader->done += size;
    for (size_t i = 0; reader->bytes->len > MARKUP_MAX && i < size; i++) {
        reader->markup += piece[i] == '<' || piece[i] == '=';
    }
    if (reader->markup > MARKUP_MAX) {
        error_set(&xml->error, 0, "%s: it has more than %d tags and attributes", xml->import->file,
                  MARKUP_MAX);
    }
    return check_attributes(reader->parser, reader->parser->maxatts > ATTRIBUTE_SLOTS_MAX)
               ? (int)size
               : 0;
}

static void note_error(void *context, ParseError *error)
{
    xmlParserCtxt *parser = context;
    Xml *xml = parser->_private;
    bool past_root = !parser->node && xmlDocGetRootElement(parser->myDoc);
    const char *message = error->message ?: "";

    /* Other tools' metadata need not have tidy namespaces. */
    if (xml->error || error->domain == XML_FROM_NAMESPACE ||
        (error->level == XML_ERR_WARNING && error->code != XML_WAR_UNDECLARED_ENTITY)) {
        return;
    }
    if (past_root &&
        (error->code == XML_ERR_DOCUMENT_END || error->code == XML_ERR_RESERVED_XML_NAME)) {
        error_set(&xml->error, 0,
                  "%s:%d: more follows </domain>, as with two documents in one file",
                  xml->import->file, error->line);
        error_append_hint(&xml->error, "keep one; virt-install prints one with --print-xml=1 "
                                       "or --print-xml=2");
    } else if (error->code == XML_ERR_DOCUMENT_EMPTY) {
        error_set(&xml->error, 0, "%s:%d: this is not XML", xml->import->file, error->line);
        error_append_hint(&xml->error, "-domain takes what 'virsh dumpxml' prints; a command line "
                                       "goes to -cmdline");
    } else {
        /* Later lines of the message quote the document. */
        error_set(&xml->error, 0, "%s:%d: <%s>: malformed XML: %.*s", xml->import->file,
                  error->line, parser->name ? (const char *)parser->name : "domain",
                  (int)strcspn(message, "\n"), message);
    }
}

bool xml_open(Xml *xml, const Import *import, const GByteArray *bytes)
{
    xmlParserCtxt *parser = xmlNewParserCtxt();
    Reader reader = { parser, bytes };

    *xml = (Xml){ .import = import, .strings = g_string_chunk_new(STRING_CHUNK_SIZE) };
    if (parser) {
        parser->_private = xml;
        parser->sax->entityDecl = refuse_entity;
        parser->sax->attributeDecl = refuse_attribute_list;
        parser->sax->startElementNs = start_element;
        parser->sax->serror = note_error;
        xml->doc = xmlCtxtReadIO(parser, read_piece, NULL, &reader, NULL, NULL,
                                 import->will_run ? PARSE_OPTIONS : AUDIT_OPTIONS);
        xmlFreeParserCtxt(parser);
    }
    xml->root = xmlDocGetRootElement(xml->doc);
    if (xml->error || !xml->root) {
        return xml->error ? false : error_setg(&xml->error, "%s: this is not XML", import->file);
    }
    /* libvirt's status files and snapshots wrap the domain. */
    if (!xml_is(xml->root, "domain") && xml_peek(xml->root, "domain")) {
        xml->root = xml_peek(xml->root, "domain");
    }
    if (!xml_is(xml->root, "domain")) {
        xml_fail(xml, xml->root, "this is not a libvirt <domain>");
        error_append_hint(&xml->error, "-domain takes what 'virsh dumpxml' prints");
    }
    return !xml->error;
}

bool xml_close(Xml *xml, Error **errp)
{
    bool ok = !xml->error;

    xmlFreeDoc(xml->doc);
    g_string_chunk_free(xml->strings);
    error_propagate(errp, xml->error);
    return ok;
}
