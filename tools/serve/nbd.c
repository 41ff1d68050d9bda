/*
 * "virtlane serve --nbd".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/serve/nbd.h"

#include "util/socket-address.h"

#define CREDS_ID "tls"
#define UNIX_PREFIX "unix:"

void serve_nbd_clear(ServeNbd *nbd)
{
    g_free(nbd->address);
    g_free(nbd->certificates);
    g_free(nbd->psk);
}

static bool has_tls(const ServeNbd *nbd)
{
    return nbd->certificates || nbd->psk;
}

static void add_creds(const ServeNbd *nbd, Config *config)
{
    json_t *creds =
        json_pack("{s:s, s:s, s:s}", "qom-type", nbd->psk ? "tls-creds-psk" : "tls-creds-x509",
                  "id", CREDS_ID, "endpoint", "server");

    opts_set_text(creds, "dir", nbd->psk ?: nbd->certificates);
    config_add(config, SECTION_OBJECT, creds, nbd->psk ? "--tls-psk" : "--tls-certificates");
}

bool serve_nbd_configure(const ServeNbd *nbd, json_t *access, Config *config, Error **errp)
{
    g_auto(SocketAddress) address = { 0 };
    json_t *server;

    if (!nbd->address) {
        return !has_tls(nbd) || error_setg(errp, "serve: TLS is for --nbd, which is not given");
    }
    if (nbd->certificates && nbd->psk) {
        return error_setg(errp, "serve: give either --tls-certificates or --tls-psk");
    }
    if (!socket_address_parse(&address, nbd->address, errp)) {
        error_prepend(errp, "--nbd: ");
        return false;
    }
    if (address.host && !has_tls(nbd)) {
        error_setg(errp, "serve: without TLS, anybody who reaches that port could use the images");
        error_append_hint(errp, "add --tls-certificates DIR or --tls-psk DIR, or use unix:PATH");
        return false;
    }
    server = json_pack("{s:o, s:s*}", "addr", socket_address_describe(&address), "tls-creds",
                       has_tls(nbd) ? CREDS_ID : NULL);
    json_object_update(server, access);
    config_add(config, SECTION_NBD_SERVER, server, "--nbd");
    if (has_tls(nbd)) {
        add_creds(nbd, config);
    }
    return true;
}

json_t *serve_nbd_export(const char *image)
{
    g_autofree char *name = g_path_get_basename(image);
    json_t *opts = opts_with_text("type", "nbd");

    opts_set_text(opts, "name", name);
    return opts;
}

void serve_nbd_print_uris(const ServeNbd *nbd, char **images)
{
    const char *scheme = has_tls(nbd) ? "nbds" : "nbd";

    for (char **image = images; *image; image++) {
        g_autofree char *base = g_path_get_basename(*image);
        g_autofree char *name = g_uri_escape_string(base, NULL, false);

        if (g_str_has_prefix(nbd->address, UNIX_PREFIX)) {
            g_autofree char *path =
                g_uri_escape_string(nbd->address + strlen(UNIX_PREFIX), "/", false);

            printf("%s+unix:///%s?socket=%s\n", scheme, name, path);
        } else {
            printf("%s://%s/%s\n", scheme, nbd->address, name);
        }
    }
    fflush(stdout);
}
