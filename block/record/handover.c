/*
 * What a machine's guest that was saved or handed over has to find in its images to go on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"

/* As record_list_images() makes it, or NULL. */
static json_t *expected;

/* The mtime of a file, or else the digest: a format may change its size and not the disk. */
static char *content_stamp(const BlockNode *node, StampTime time)
{
    g_autofree char *stamp = image_stamp(node, time);

    return stamp ? g_strdup(strpbrk(stamp, "@/")) : NULL;
}

static json_t *list_chain(const BlockBackend *blk, StampTime time)
{
    json_t *chain = json_array();

    for (BlockNode *node = blk_node(blk); node;
         node = block_backing_child(block_skip_filters(node))) {
        g_autofree char *id = image_id(node);
        /* Others may write to a shared disk. Only a file's stamp costs no read. */
        bool unstamped = (blk->user.share_rw && node == blk_node(blk)) || blk->user.saves_content ||
                         (time != STAMP_SETTLED && g_str_has_prefix(id ?: "", IMAGE_ID_OTHER));
        g_autofree char *stamp = !id || unstamped ? NULL : content_stamp(node, time);

        json_array_append_new(chain, json_pack("{ss* ss*}", "id", id, "stamp", stamp));
    }
    return chain;
}

json_t *record_list_images(bool for_file)
{
    BLOCK_SCOPE();
    json_t *disks = json_object();
    const BlockBackend *blk;

    block_claim_all();
    TAILQ_FOREACH (blk, &block_backends, link) {
        if (!blk->user.is_export && block_is_mine(blk_node(blk))) {
            json_object_set_new(disks, blk->user.name,
                                list_chain(blk, for_file ? STAMP_SETTLED : STAMP_NOW));
        }
    }
    return disks;
}

/* An image that one above it has been committed into has the stamp of that. */
static bool has_stamp(json_t *chain, size_t depth, const char *stamp)
{
    for (size_t i = 0; stamp && i <= depth; i++) {
        if (!g_strcmp0(opts_text(json_array_get(chain, i), "stamp"), stamp)) {
            return true;
        }
    }
    return false;
}

static bool check_unwritten(const BlockNode *node, json_t *chain, size_t depth, StampTime time,
                            Error **errp)
{
    const char *then = opts_text(json_array_get(chain, depth), "stamp");
    g_autofree char *now = then ? content_stamp(node, time) : NULL;
    g_autofree char *quoted = g_shell_quote(block_node_filename(node));

    if (!then || has_stamp(chain, depth, now)) {
        return true;
    }
    error_setg(errp, "%s has been written since the guest left it", quoted);
    error_append_hint(errp, "the guest's memory would ruin it: boot the guest afresh, or give it a "
                            "copy of the image as it was then");
    if (*then == '@' && !then[strspn(then, "@.0123456789")]) {
        error_append_hint(errp, "only if this is such a copy, run: touch -m -d %s %s", then,
                          quoted);
    }
    return false;
}

/* The name of a disk that had @id as its top image, or NULL. */
static const char *find_owner(const char *id)
{
    const char *name;
    json_t *chain;

    json_object_foreach (expected, name, chain) {
        if (id && !g_strcmp0(opts_text(json_array_get(chain, 0), "id"), id)) {
            return name;
        }
    }
    return NULL;
}

static bool check_image(const BlockNode *node, json_t *chain, StampTime time, Error **errp)
{
    g_autofree char *id = image_id(node);
    json_t *image;
    size_t i;

    json_array_foreach (chain, i, image) {
        if (id && !g_strcmp0(opts_text(image, "id"), id)) {
            return check_unwritten(node, chain, i, time, errp);
        }
    }
    if (find_owner(id)) {
        error_setg(errp, "'%s' was the guest's disk %s", block_node_filename(node), find_owner(id));
        error_append_hint(errp, "give each disk the image that it had, or a copy of that");
        return false;
    }
    return true;
}

bool handover_check(const BlockBackend *blk, StampTime time, Error **errp)
{
    json_t *chain = blk->user.is_export ? NULL : json_object_get(expected, blk->user.name);

    for (BlockNode *node = blk_node(blk); chain && node;
         node = block_backing_child(block_skip_filters(node))) {
        if (!check_image(node, chain, time, errp)) {
            error_prepend(errp, "%s: ", blk->user.name);
            return false;
        }
    }
    return true;
}

void record_expect_images(json_t *disks)
{
    json_decref(expected);
    expected = json_incref(disks);
}

bool record_check_images(Error **errp)
{
    BLOCK_SCOPE();
    const BlockBackend *blk;

    block_claim_all();
    TAILQ_FOREACH (blk, &block_backends, link) {
        if (block_is_mine(blk_node(blk)) && !handover_check(blk, STAMP_NOW, errp)) {
            return false;
        }
    }
    return true;
}

/* Markers have stamps of their own, and their images get no other mtime. */
static bool has_own_time(const BlockNode *node, struct stat *st)
{
    if (block_is_exported(node) || note_peek(node)->marked) {
        return false;
    }
    WITHOUT_BQL();

    return !fstat(block_descriptor(node), st) && S_ISREG(st->st_mode);
}

struct timespec record_content_time(const BlockNode *node)
{
    struct stat st;

    return has_own_time(node, &st) ? st.st_mtim : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

void record_set_content_time(const BlockNode *node, struct timespec time)
{
    if (node->read_only && has_own_time(node, &(struct stat){ 0 })) {
        WITHOUT_BQL();

        futimens(block_descriptor(node), (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, time });
    }
}
