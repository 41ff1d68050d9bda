/*
 * blockdev-create: makes a file, or an empty image in a node.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/crypt/luks.h"
#include "block/job/job-internal.h"
#include "block/qcow2.h"
#include "util/file.h"
#include "util/secret.h"

typedef enum Format {
    FORMAT_FILE,
    FORMAT_LUKS,
    FORMAT_QCOW2,
    FORMAT_RAW,
} Format;

typedef struct CreateOptions {
    Format format;
    char *filename, *node;
    Qcow2Layout layout; /* its size is every format's */
    int version, compression;
    LuksRecipe recipe; /* it has no secret unless the image is encrypted */
} CreateOptions;

typedef struct CreateArgs {
    char *id;
    CreateOptions options;
} CreateArgs;

typedef struct Create {
    Job job;
    GBytes *start; /* may be NULL */
    uint64_t size;
    uint64_t zeroed; /* how much of that has to read as zeroes */
    Key *passphrase; /* NULL unless it gets a LUKS header */
    LuksRecipe recipe;
    GBytes *luks;
    uint64_t luks_offset;
} Create;

static Create *create_of(Job *job)
{
    return container_of(job, Create, job);
}

static int zero_range(BlockNode *node, uint64_t end)
{
    int ret = 0;

    for (uint64_t at = 0; at < end && !ret; at += GiB) {
        ret = block_run(node, BLOCK_OP_WRITE_ZEROES, at, MIN(end - at, GiB), BLOCK_MAY_UNMAP);
    }
    return ret;
}

static int write_part(BlockNode *node, uint64_t offset, GBytes *bytes)
{
    return bytes
               ? block_pwrite(node, offset, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes))
               : 0;
}

/* What cannot be cut short, such as a device, is zeroed. */
static int fill(Create *create, BlockNode *node)
{
    g_autoptr(Error) err = NULL;
    bool is_empty = node->driver->resize(node, 0, NULL) && !block_node_size(node);
    int ret;

    if (block_node_size(node) < create->size && !node->driver->resize(node, create->size, &err)) {
        job_fail(&create->job, -EIO, err->message);
        return -EIO;
    }
    ret = is_empty ? 0 : zero_range(node, create->zeroed);
    ret = ret ?: write_part(node, create->luks_offset, create->luks);
    ret = ret ?: write_part(node, 0, create->start);
    return ret ?: block_run(node, BLOCK_OP_FLUSH, 0, 0, 0);
}

/* This takes seconds, so the job does it, and holds up no drain meanwhile. */
static bool make_luks_header(Create *create)
{
    g_autoptr(Error) err = NULL;

    if (create->passphrase &&
        !(create->luks = luks_new_header(&create->recipe, create->passphrase, &err))) {
        job_fail(&create->job, -EIO, err->message);
    }
    return !err;
}

static int create_run(Job *job)
{
    BlockNode *node = make_luks_header(create_of(job)) ? block_tap_enter(job->target) : NULL;
    int ret = node ? fill(create_of(job), node) : job_failure(job) ?: -ECANCELED;

    if (node) {
        block_tap_leave(job->target);
    }
    store_relaxed(&job->done, !ret);
    return ret;
}

static void create_free(Job *job)
{
    g_clear_pointer(&create_of(job)->start, g_bytes_unref);
    g_clear_pointer(&create_of(job)->luks, g_bytes_unref);
    g_clear_pointer(&create_of(job)->passphrase, key_free);
}

static const JobOps create_ops = { JOB_TYPE_CREATE, sizeof(Create), create_run,
                                   .free = create_free };

static bool touch(const char *path, Error **errp)
{
    WITHOUT_BQL();
    AUTO_FILE_CLOSE int fd = file_open(path, O_RDWR | O_CREAT | O_NONBLOCK, errp);

    return fd >= 0;
}

static BlockNode *open_file(const char *path, Error **errp)
{
    g_autoptr(json_t) opts = json_pack("{ss so sb}", "driver", "file", "filename",
                                       json_string_nocheck(path), "active", true);

    return touch(path, errp) ? block_node_open_options(opts, errp) : NULL;
}

static bool check_node(const BlockNode *node, Error **errp)
{
    if (block_node_users(node) || node->bitmaps || node->read_only || block_file_child(node)) {
        return error_setg(errp, "the node '%s' has to be a writable file that nobody uses",
                          node->name);
    }
    return check_active(node, errp);
}

static bool plan(Create *create, CreateOptions *options, Error **errp)
{
    const char *secret = options->recipe.secret;

    create->size = options->layout.size;
    create->recipe = options->recipe;
    create->recipe.secret = NULL; /* it goes with the arguments */
    options->layout.version_2 = options->version == 0;
    options->layout.zstd = options->compression;
    options->layout.encrypted = secret;
    if ((secret && !(create->passphrase = secret_get(secret, errp))) ||
        (options->format == FORMAT_QCOW2 &&
         !(create->start = qcow2_new_image(&options->layout, &create->size, errp)))) {
        return false;
    }
    create->size = ALIGN_UP(create->size, BLOCK_SECTOR_SIZE);
    if (options->format == FORMAT_LUKS) {
        create->size += LUKS_NEW_HEADER_BYTES;
    } else {
        create->zeroed = create->size;
        create->luks_offset = secret ? create->size - LUKS_NEW_HEADER_BYTES : 0;
    }
    return true;
}

static bool create_start(Transaction *tx, void *opaque, Error **errp)
{
    const unsigned changes = BLOCK_PERM_WRITE | BLOCK_PERM_RESIZE;
    CreateArgs *args = opaque;
    CreateOptions *options = &args->options;
    Job *job = job_new(tx, &create_ops, &(JobOptions){ args->id, .auto_finalize = true }, errp);
    BlockNode *node;

    if (!job || !plan(create_of(job), options, errp)) {
        return false;
    }
    job->total = 1;
    node = options->filename ? open_file(options->filename, errp)
                             : block_node_find(options->node, errp);
    if (!node || !check_node(node, errp)) {
        return false;
    }
    job->target = job_add_tap(job, node, true);
    return block_edge_set_perm(&job->target->edge,
                               (BlockPerm){ changes, changes | BLOCK_PERM_READ }, errp);
}

#define SIZE_OPTION                                                                                \
    PROP(SIZE, "size", CreateOptions, layout.size, NULL, "in bytes", .max = BIT(62),               \
         .required = true)
#define FILE_OPTION                                                                                \
    PROP(STRING, "file", CreateOptions, node, NULL, "the node to write it to", .required = true)
#define NO_PREALLOCATION                                                                           \
    PROP_FIXED("preallocation", "off", "new images are sparse; 'qemu-img create' has more")

static const Prop file_options[] = {
    PROP(STRING, "filename", CreateOptions, filename, NULL,
         "the file, which is emptied if it exists", .required = true),
    SIZE_OPTION,
    NO_PREALLOCATION,
    PROP_FIXED("nocow", "off", "run 'chattr +C' on its directory"),
    {},
};

static const Prop luks_options[] = {
    FILE_OPTION,
    SIZE_OPTION,
    PROP_INCLUDE(luks_recipe_props, CreateOptions, recipe),
    NO_PREALLOCATION,
    PROP_FIXED("header", NULL, "a detached header is not supported"),
    {},
};

static const PropType encrypt_type =
    PROP_TYPE("QCryptoBlockCreateOptions", PROP_FIXED("format", "luks", "no other is safe"),
              PROP_BASE(luks_recipe_props));

static const Prop qcow2_options[] = {
    FILE_OPTION,
    SIZE_OPTION,
    PROP(STRING, "backing-file", CreateOptions, layout.backing, NULL, "what its header names"),
    PROP(STRING, "backing-fmt", CreateOptions, layout.backing_format, NULL, "the format of that"),
    PROP(SIZE, "cluster-size", CreateOptions, layout.cluster_size, "64k", "from 512 to 2M"),
    PROP(BOOL, "extended-l2", CreateOptions, layout.extended_l2, "off", "with subclusters"),
    PROP(ENUM, "version", CreateOptions, version, "v3", "of the format",
         .choices = (const char *const[]){ "v2", "v3", NULL }),
    PROP(ENUM, "compression-type", CreateOptions, compression, "zlib", "for compressed clusters",
         .choices = (const char *const[]){ "zlib", "zstd", NULL }),
    NO_PREALLOCATION,
    PROP_FIXED("lazy-refcounts", "off", "clusters are counted ahead, which is as fast"),
    PROP_FIXED("refcount-bits", "16", "'qemu-img create' makes other widths"),
    PROP(STRUCT, "encrypt", CreateOptions, recipe, NULL, "how to encrypt it",
         .type = &encrypt_type),
    PROP_FIXED("data-file", NULL, "external data files are not supported"),
    {},
};

/* By Format. */
static const PropVariant formats[] = {
    { "file", file_options },
    { "luks", luks_options },
    { "qcow2", qcow2_options },
    { "raw", PROP_TABLE(FILE_OPTION, SIZE_OPTION) },
    {},
};

static const PropType options_type =
    PROP_TYPE("BlockdevCreateOptions", PROP(UNION, "driver", CreateOptions, format, NULL,
                                            "what to make", .variants = formats, .required = true));

static const Prop create_args[] = {
    PROP(STRING, "job-id", CreateArgs, id, NULL, "the job's name", .required = true),
    PROP(STRUCT, "options", CreateArgs, options, NULL, "the image", .type = &options_type,
         .required = true),
    {},
};

const BlockAction action_create = {
    "blockdev-create",  create_args,
    sizeof(CreateArgs), NULL,
    create_start,       "Start a job that makes a file or an empty image. It has to be dismissed.",
    .alone = true,
};
