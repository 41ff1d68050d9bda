/*
 * Which files an export's guest was given, so that it never gets others while it runs.
 *
 * A guest is a process during one boot of the host. So the record needs no stable storage.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/file.h"
#include "util/keeper.h"

#include <sys/mman.h>

#define RECORD_SUFFIX ".virtlane-guest"
#define RECORD_VERSION 1

struct GuestRecord {
    GPtrArray *disks;
    char *path, *boot;
    int fd;
    bool is_device; /* the guest is this host's kernel */
    /* The process that is connected, and the announcement that let it in. */
    pid_t pid;
    char *guest, *ticket;
    Turn turn;         /* at the file */
    unsigned visitors; /* other threads that have or want that turn */
};

static GSList *records;

/* ---- The file: { "guest", "ticket", "disks": [ { image's name: its id } or false ] } ---- */

static json_t *load(const GuestRecord *record)
{
    WITHOUT_BQL();
    json_t *content = lseek(record->fd, 0, SEEK_SET)
                          ? NULL
                          : json_loadfd(record->fd, JSON_DISABLE_EOF_CHECK, NULL);

    if (json_integer_value(json_object_get(content, "version")) != RECORD_VERSION) {
        json_decref(content);
        return json_pack("{si}", "version", RECORD_VERSION);
    }
    return content;
}

/* A guest is not kept from its disk for want of room here. */
static void store(const GuestRecord *record, const json_t *content)
{
    WITHOUT_BQL();
    g_autofree char *text = json_dumps(content, JSON_COMPACT);
    ssize_t length = (ssize_t)strlen(text);

    if (pwrite(record->fd, text, length, 0) != length || ftruncate(record->fd, length)) {
        warn_report("cannot write '%s': %s", record->path, strerror(errno));
    }
}

static bool has_guest(const GuestRecord *record, json_t *content)
{
    return !g_strcmp0(opts_text(content, "guest"), record->guest);
}

static void open_file(GuestRecord *record)
{
    WITHOUT_BQL();

    record->boot = state_boot_id();
    g_mkdir_with_parents(record_directory(), RECORD_DIRECTORY_MODE);
    record->fd = open(record->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (record->fd >= 0) {
        keeper_adopt(record->path);
        return;
    }
    warn_report("cannot write to '%s': %s; so the next server cannot tell which files a guest has",
                record_directory(), strerror(errno));
    record->fd = memfd_create("guest", MFD_CLOEXEC);
}

GuestRecord *guest_record_open(const char *socket, GPtrArray *disks)
{
    GuestRecord *record = g_new0(GuestRecord, 1);

    record->disks = g_ptr_array_ref(disks);
    record->path = state_path(record_directory(), socket, RECORD_SUFFIX);
    open_file(record);
    records = g_slist_prepend(records, record);
    return record;
}

void guest_record_close(GuestRecord *record)
{
    g_autoptr(json_t) content = NULL;

    records = g_slist_remove(records, record);
    while (record->visitors) {
        turn_wait();
    }
    content = load(record);
    if (!json_object_get(content, "disks") && !json_object_get(content, "ticket")) {
        WITHOUT_BQL();

        keeper_remove(record->path);
    }
    close_fd(&record->fd);
    g_ptr_array_unref(record->disks);
    g_free(record->path);
    g_free(record->boot);
    g_free(record->guest);
    g_free(record->ticket);
    g_free(record);
}

static json_t *load_in_turn(GuestRecord *record)
{
    TAKE_TURN(&record->turn);

    return load(record);
}

/* ---- The files of a disk ---- */

/* Nothing but its address tells a network image from another, and that may change. */
static char *local_id(const BlockNode *node)
{
    return block_descriptor(node) < 0 || node->temporary ? NULL : image_id(node);
}

static const BlockNode *below(const BlockNode *node)
{
    return block_backing_child(block_skip_filters((BlockNode *)node));
}

static char *key_of(const BlockNode *node)
{
    return g_strescape(block_node_filename(node), NULL);
}

static json_t *add_chain(json_t *files, const BlockNode *node)
{
    for (; node; node = below(node)) {
        g_autofree char *id = local_id(node), *key = key_of(node);

        json_object_set_new(files, key, json_string(id ?: ""));
    }
    return files;
}

static bool is_among(json_t *files, const char *id)
{
    const char *name;
    json_t *value;

    json_object_foreach (files, name, value) {
        if (!g_strcmp0(json_string_value(value), id)) {
            return true;
        }
    }
    return false;
}

/* The first image of the chain that the guest cannot have had, or NULL. */
static const BlockNode *find_unlisted(json_t *files, const BlockNode *top)
{
    for (const BlockNode *node = top; files && node; node = below(node)) {
        g_autofree char *id = local_id(node), *key = key_of(node);
        const char *then = opts_text(files, key);

        if (id && (then ? !g_str_equal(then, id) : node == top && !is_among(files, id))) {
            return node;
        }
    }
    return NULL;
}

bool guest_accept_loss(BlockNode *node, Error **errp)
{
    if (node->lacks_writes && node->driver->accept_loss) {
        return node->driver->accept_loss(node, errp);
    }
    node->lacks_writes = false;
    return true;
}

static bool refuse_loss(const BlockNode *node, Error **errp)
{
    error_setg(errp,
               "'%s' may lack writes that the running guest has seen completed: its last server "
               "was killed, and the record of those writes is not here or no longer holds",
               block_node_filename(node));
    error_append_hint(errp, "end the guest's process and start it anew, as after a power "
                            "failure; all that it had flushed is there");
    return false;
}

/* Appends the files that @blk has to @now. */
static bool check_disk(const GuestRecord *record, BlockBackend *blk, json_t *files, bool resumes,
                       json_t *now, Error **errp)
{
    BLOCK_SCOPE();
    BlockNode *top = blk_claim(blk), *image = block_skip_filters(top);
    const BlockNode *unlisted = find_unlisted(files, top);
    g_autofree char *quoted = g_shell_quote(record->path);

    if (json_is_false(files)) {
        return refuse_loss(image, errp);
    }
    if (unlisted) {
        error_setg(errp, "'%s' is not the file that the running guest has had",
                   block_node_filename(unlisted));
        error_append_hint(errp,
                          "give that file its name back, or stop the guest and start it anew");
        error_append_hint(errp, "only if this is an exact copy of it, run: truncate -s 0 %s",
                          quoted);
        return false;
    }
    if (image->lacks_writes && (resumes || files)) {
        return refuse_loss(image, errp);
    }
    json_array_append_new(now, add_chain(json_object(), top));
    return guest_accept_loss(image, errp);
}

/* ---- A guest's comings and goings ---- */

static bool renew_disks(const GuestRecord *record, Error **errp)
{
    for (unsigned i = 0; i < record->disks->len; i++) {
        if (!renew_images(record->disks->pdata[i], errp)) {
            return false;
        }
    }
    return true;
}

static char *read_ticket(const char *announcement)
{
    WITHOUT_BQL();
    struct stat st;

    return stat(announcement, &st) ? NULL
                                   : g_strdup_printf("%ju@%jd.%09ld", (uintmax_t)st.st_ino,
                                                     (intmax_t)st.st_mtime, st.st_mtim.tv_nsec);
}

bool guest_record_greet(GuestRecord *record, pid_t pid, const char *announcement, Error **errp)
{
    g_autoptr(json_t) content = load_in_turn(record);

    g_free(record->guest);
    g_free(record->ticket);
    record->pid = pid;
    record->guest = g_strdup_printf("%s/%d", record->boot ?: "", pid);
    record->ticket = announcement ? read_ticket(announcement) : NULL;
    if (has_guest(record, content)) {
        return json_object_get(content, "disks") || renew_disks(record, errp);
    }
    if (announcement &&
        (!record->ticket || !g_strcmp0(record->ticket, opts_text(content, "ticket")))) {
        error_setg(errp, "libvirt's hook has not announced the process %d as this disk's guest",
                   pid);
        error_append_hint(errp,
                          "if it is, run 'virtlane hook --install', and restart libvirt's daemon");
        return false;
    }
    return renew_disks(record, errp);
}

bool guest_record_admit(GuestRecord *record, bool resumes, Error **errp)
{
    g_autoptr(json_t) content = load_in_turn(record), now = json_array();
    json_t *then = has_guest(record, content) ? json_object_get(content, "disks") : NULL;

    for (unsigned i = 0; i < record->disks->len; i++) {
        if (!check_disk(record, record->disks->pdata[i], json_array_get(then, i), resumes, now,
                        errp)) {
            return false;
        }
    }
    TAKE_TURN(&record->turn);
    g_autoptr(json_t) latest = load(record);

    /* A disk that has just gone on in another image is there already. */
    if (!json_equal(latest, content) && has_guest(record, latest)) {
        return true;
    }
    g_autoptr(json_t) admitted = json_pack("{si ss ss* sO}", "version", RECORD_VERSION, "guest",
                                           record->guest, "ticket", record->ticket, "disks", now);

    store(record, admitted);
    return true;
}

void guest_record_look_again(GuestRecord *record)
{
    renew_disks(record, NULL);
}

/* In another namespace a process has the id 0, as will the next. */
void guest_record_part(GuestRecord *record, bool tidily)
{
    TAKE_TURN(&record->turn);
    g_autoptr(json_t) content = load(record);

    if ((tidily || !record->pid) && has_guest(record, content) &&
        !json_object_del(content, "disks")) {
        store(record, content);
    }
}

GuestRecord *guest_record_of_device(const char *name, BlockBackend *blk, bool resumes, Error **errp)
{
    g_autoptr(GPtrArray) disks = g_ptr_array_new();
    GuestRecord *record;

    g_ptr_array_add(disks, blk);
    record = guest_record_open(name, disks);
    record->guest = g_strdup_printf("%s/device", record->boot ?: "");
    record->is_device = true;
    if (!resumes) {
        guest_record_part(record, true);
    }
    /* Only an active image has been led to its successor. */
    if (blk_is_active(blk) && !guest_record_admit(record, resumes, errp)) {
        g_clear_pointer(&record, guest_record_close);
    }
    return record;
}

static GuestRecord *find_record(const BlockBackend *blk, unsigned *index)
{
    for (const GSList *item = records; item; item = item->next) {
        GuestRecord *record = item->data;

        if (g_ptr_array_find(record->disks, blk, index)) {
            return record;
        }
    }
    return NULL;
}

bool guest_record_refresh(BlockBackend *blk, Error **errp)
{
    const GuestRecord *record = find_record(blk, NULL);

    return blk->has_guest || blk->leases || !record || record->is_device || renew_images(blk, errp);
}

void guest_record_succeed(const BlockNode *old, const BlockNode *successor)
{
    /* Nothing in the successor will tell the next server of a loss. */
    g_autoptr(json_t) files =
        old->lacks_writes ? json_false() : add_chain(add_chain(json_object(), old), successor);
    g_autoptr(GPtrArray) backends = block_backends_above(old);

    for (unsigned i = 0, index; i < backends->len; i++) {
        GuestRecord *record = find_record(backends->pdata[i], &index);

        if (record) {
            record->visitors++;
            TAKE_TURN(&record->turn);
            g_autoptr(json_t) content = load(record);
            json_t *disks = json_object_get(content, "disks");

            if (!json_is_false(json_array_get(disks, index)) &&
                !json_array_set(disks, index, files)) {
                store(record, content);
            }
            record->visitors--;
        }
    }
}
