/*
 * Parses the file names nbd:..., nbd://..., nbd+unix://... and rbd:...
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "system/options/network-name.h"

#include "system/config.h"
#include "util/socket-address.h"

#define EXPORT_MARK ":exportname="

bool network_name_known(const char *protocol)
{
    static const char *const protocols[] = { "nbd", "nbd+tcp", "nbd+unix", "rbd", NULL };

    return g_strv_contains(protocols, protocol);
}

/* With dotted keys, which the -drive's other options may join. */
static void set_server(json_t *opts, const SocketAddress *address)
{
    g_autoptr(json_t) server = socket_address_describe(address);
    const char *name;
    json_t *value;

    json_object_foreach (server, name, value) {
        g_autofree char *key = g_strconcat("server.", name, NULL);

        json_object_set(opts, key, value);
    }
}

static bool parse_nbd_uri(json_t *opts, const char *name)
{
    g_autoptr(GUri) uri = g_uri_parse(name, G_URI_FLAGS_ENCODED_QUERY, NULL);
    g_autoptr(GHashTable) query = NULL;
    const char *path, *host;

    if (!uri || g_uri_get_userinfo(uri) || g_uri_get_fragment(uri)) {
        return false;
    }
    query = g_uri_parse_params(g_uri_get_query(uri) ?: "", -1, "&", G_URI_PARAMS_NONE, NULL);
    host = g_uri_get_host(uri) ?: "";
    path = g_uri_get_path(uri);
    if (*path && path[1]) {
        opts_set_text(opts, "export", path + 1);
    }
    if (g_str_equal(g_uri_get_scheme(uri), "nbd+unix")) {
        path = query ? g_hash_table_lookup(query, "socket") : NULL;
        set_server(opts, &(SocketAddress){ SOCKET_ADDRESS_UNIX, .path = (char *)(path ?: "") });
        return path && g_hash_table_size(query) == 1 && !*host;
    }
    g_autofree char *port =
        g_uri_get_port(uri) < 0 ? NULL : g_strdup_printf("%d", g_uri_get_port(uri));

    set_server(opts, &(SocketAddress){ SOCKET_ADDRESS_INET, (char *)host, port });
    return *host && !g_uri_get_query(uri);
}

/* unix:PATH or HOST:PORT, and then perhaps the export. */
static bool parse_nbd_words(json_t *opts, const char *words)
{
    g_auto(GStrv) parts = g_strsplit(words, EXPORT_MARK, 2);
    g_auto(SocketAddress) address = { 0 };

    if (!parts[0] || !socket_address_parse(&address, parts[0], NULL) ||
        (address.host && !*address.host)) {
        return false;
    }
    if (parts[1]) {
        opts_set_text(opts, "export", parts[1]);
    }
    set_server(opts, &address);
    return true;
}

static bool parse_nbd(json_t *opts, const char *name, Error **errp)
{
    bool is_uri = g_str_has_prefix(name, "nbd://") || g_str_has_prefix(name, "nbd+tcp://") ||
                  g_str_has_prefix(name, "nbd+unix://");

    opts_set_text(opts, "driver", "nbd");
    if (is_uri ? parse_nbd_uri(opts, name)
               : g_str_has_prefix(name, "nbd:") && parse_nbd_words(opts, name + strlen("nbd:"))) {
        return true;
    }
    error_setg(errp, "file= is not a valid name of an NBD export");
    error_append_hint(errp, "write nbd://HOST[:PORT]/EXPORT or nbd+unix:///EXPORT?socket=PATH");
    return false;
}

/* Read up to one of @ends that no backslash escapes, and leave *@text there. */
static char *take_word(const char **text, const char *ends)
{
    GString *word = g_string_new(NULL);

    for (; **text && !strchr(ends, **text); ++*text) {
        *text += **text == '\\' && (*text)[1];
        g_string_append_c(word, **text);
    }
    return g_string_free(word, false);
}

/* If *@text starts with @mark, the word after that becomes the member @key. */
static bool take_member(json_t *object, const char *key, const char **text, char mark,
                        const char *ends)
{
    g_autofree char *word = NULL;

    if (**text != mark) {
        return false;
    }
    ++*text;
    word = take_word(text, ends);
    opts_set_text(object, key, word);
    return true;
}

static bool take_rbd_settings(json_t *opts, const char *text)
{
    json_t *settings = json_object();

    json_object_set_new(opts, "=keyvalue-pairs", settings);
    while (*text++) {
        g_autofree char *key = g_strdelimit(take_word(&text, "=:"), " -", '_');
        bool is_user = g_str_equal(key, "id"), is_option = is_user || g_str_equal(key, "conf");

        if (!*key || !g_str_is_ascii(key) ||
            !take_member(is_option ? opts : settings, is_user ? "user" : key, &text, '=', ":")) {
            return false;
        }
    }
    return true;
}

static bool parse_rbd(json_t *opts, const char *text, Error **errp)
{
    opts_set_text(opts, "driver", "rbd");
    take_member(opts, "pool", &text, ':', "/:");
    if (take_member(opts, "image", &text, '/', "/@:") && *text == '/') {
        json_object_set(opts, "namespace", json_object_get(opts, "image"));
        take_member(opts, "image", &text, '/', "@:");
    }
    take_member(opts, "snapshot", &text, '@', ":");
    if (!json_object_get(opts, "image") || !take_rbd_settings(opts, text)) {
        error_setg(errp, "file= is not a valid name of an RBD image");
        error_append_hint(errp, "write rbd:POOL[/NAMESPACE]/IMAGE[@SNAPSHOT][:SETTING=VALUE]...");
        return false;
    }
    return true;
}

json_t *network_name_parse(const char *name, Error **errp)
{
    g_autoptr(json_t) opts = json_object();
    bool ok = g_str_has_prefix(name, "rbd:") ? parse_rbd(opts, name + strlen("rbd"), errp)
                                             : parse_nbd(opts, name, errp);

    return ok ? g_steal_pointer(&opts) : NULL;
}
