/*
 * What "virtlane serve" prints for its user to paste.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/serve/advice.h"

#include "tools/text.h"
#include "util/quote.h"

#define LETTERS 26

/* The path stays text twice over: for QEMU's option parser, and for the shell. */
static char *chardev_word(unsigned index, const char *path, const char *reconnect)
{
    g_autofree char *escaped = quote_commas(path);
    g_autofree char *word =
        g_strdup_printf("socket,id=disk%u,path=%s,%s", index, escaped, reconnect);

    return text_shell_word(word);
}

static void print_qemu(const GPtrArray *sockets, const char *versions, const char *reconnect)
{
    printf(
        "\nFor QEMU %s (put the guest's memory in place of both 4G):\n\n"
        "  -m 4G -object memory-backend-memfd,id=mem,size=4G,share=on -machine memory-backend=mem",
        versions);
    for (unsigned i = 0; i < sockets->len; i++) {
        g_autofree char *chardev = chardev_word(i, sockets->pdata[i], reconnect);

        printf(" \\\n  -chardev %s \\\n  -device vhost-user-blk-pci,chardev=disk%u", chardev, i);
    }
    putchar('\n');
}

/* vda to vdz, then vdaa. */
static char *target_name(unsigned index)
{
    GString *name = g_string_new(NULL);

    for (unsigned left = index + 1; left; left = (left - 1) / LETTERS) {
        g_string_prepend_c(name, (char)('a' + (left - 1) % LETTERS));
    }
    return g_string_free(g_string_prepend(name, "vd"), false);
}

static void print_libvirt(const GPtrArray *sockets)
{
    fputs("\nFor libvirt, the first in <domain> and the rest in <devices>:\n\n"
          "  <memoryBacking>\n"
          "    <source type='memfd'/>\n"
          "    <access mode='shared'/>\n"
          "  </memoryBacking>\n",
          stdout);
    for (unsigned i = 0; i < sockets->len; i++) {
        g_autofree char *path = g_markup_escape_text(sockets->pdata[i], -1);
        g_autofree char *target = target_name(i);

        printf("  <disk type='vhostuser' device='disk'>\n"
               "    <driver name='qemu' type='raw'/>\n"
               "    <source type='unix' path='%s'>\n"
               "      <reconnect enabled='yes' timeout='1'/>\n"
               "    </source>\n"
               "    <target dev='%s' bus='virtio'/>\n"
               "  </disk>\n",
               path, target);
    }
}

void serve_print_advice(char *const *images, const GPtrArray *sockets, bool private)
{
    for (unsigned i = 0; i < sockets->len; i++) {
        printf("Serving %s on %s\n", images[i], (char *)sockets->pdata[i]);
    }
    print_qemu(sockets, "before 9.2", "reconnect=1");
    print_qemu(sockets, "9.2 and later", "reconnect-ms=1000");
    print_libvirt(sockets);
    if (private) {
        puts("\nOnly this user can connect. If QEMU runs as another, as under libvirt, use --owner "
             "or --group.");
    }
    puts("\nCtrl-C flushes and stops. A guest waits, and goes on when the server is back.");
    fflush(stdout);
}
