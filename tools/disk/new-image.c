/*
 * Empty images in a tool's new files.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "tools/disk/new-image.h"

#include "block/qcow2.h"

static json_t *create_options(const NewImage *image, const char *node)
{
    json_t *opts = json_pack("{ss ss sI}", "driver", image->format, "file", node, "size",
                             (json_int_t)image->size);
    json_t *recipe =
        json_pack("{sO sO*}", "key-secret", json_object_get(image->encryption, "key-secret"),
                  "iterations", json_object_get(image->encryption, "iterations"));

    if (g_str_equal(image->format, "luks")) {
        json_object_update_new(opts, recipe);
        return opts;
    }
    json_object_set_new(opts, "encrypt", recipe);
    opts_set_text(opts, "backing-file", image->backing);
    opts_set_text(opts, "backing-fmt", image->backing ? image->backing_format : NULL);
    return opts;
}

static bool make_on_server(Session *s, const NewFile *file, const NewImage *image, Error **errp)
{
    const char *node = session_add_node(s, "file", NULL, file->fd, NULL, errp);
    const char *job = node ? session_new_job(s, errp) : NULL;
    bool ok =
        job &&
        qmp_client_run(s->client, "blockdev-create",
                       json_pack("{ss so}", "job-id", job, "options", create_options(image, node)),
                       errp) &&
        session_wait(s, "concluded", NULL, errp);

    session_tidy(s);
    return ok;
}

bool new_image_make(Session *s, NewFile *file, const NewImage *image, Error **errp)
{
    if (g_str_equal(image->format, "raw")) {
        return !ftruncate(file->fd, (off_t)image->size) ||
               error_setg_errno(errp, errno, "cannot give '%s' the disk's %" PRIu64 " bytes",
                                file->label, image->size);
    }
    if (!(image->encryption
              ? make_on_server(s, file, image, errp)
              : qcow2_create(file->fd, image->size, image->backing, image->backing_format, errp))) {
        error_prepend(errp, "'%s': ", file->label);
        return false;
    }
    return true;
}
