/*
 * Turns bytes into a domain's XML tree, with no entity or DTD fetched or expanded.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/libvirt/xml.h"

#include <libxml/parser.h>

#define PARSE_OPTIONS (XML_PARSE_NONET | XML_PARSE_NOCDATA | XML_PARSE_BIG_LINES)
#define STRING_CHUNK_SIZE 4096

/* libxml2 2.12 made the handler's argument const. */
#if LIBXML_VERSION >= 21200
typedef const xmlError ParseError;
#else
typedef xmlError ParseError;
#endif

static void refuse_entity(void *context, const xmlChar *name, int type, const xmlChar *public_id,
                          const xmlChar *system_id, xmlChar *content)
{
    xmlParserCtxt *parser = context;
    Xml *xml = parser->_private;

    if (!xml->error) {
        error_set(&xml->error, 0, "%s:%d: <!ENTITY>: entities are never expanded",
                  xml->import->file, parser->input->line);
        error_append_hint(&xml->error, "write the text out, as 'virsh dumpxml' does");
    }
    xmlStopParser(parser);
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

    *xml = (Xml){ .import = import, .strings = g_string_chunk_new(STRING_CHUNK_SIZE) };
    if (parser) {
        parser->_private = xml;
        parser->sax->entityDecl = refuse_entity;
        parser->sax->serror = note_error;
        xml->doc = xmlCtxtReadMemory(parser, (const char *)bytes->data, (int)bytes->len, NULL, NULL,
                                     PARSE_OPTIONS);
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
