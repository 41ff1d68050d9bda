/*
 * Memory that outlives a killed server, but not its host.
 *
 * Each record is a mapped file with a random name, which its image repeats while it is needed. Its
 * server holds a lock on it, so that others can tell a leftover.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/record/record-internal.h"
#include "util/file.h"
#include "util/keeper.h"

#include <sys/mman.h>
#include <sys/random.h>

#define SUFFIX ".virtlane-pages"
#define VERSION 1
#define RUN_DIRECTORY "/run/virtlane-pages"
#define TEXT_BYTES 256

typedef struct Head {
    uint64_t version;
    uint64_t needed;
    char boot[TEXT_BYTES], image[TEXT_BYTES];
} Head;

struct RecordPages {
    RecordPagesId id;
    char *path;
    int fd;
    size_t size;
    Head *head; /* the data follow */
};

/* In memory where possible, since an iothread must not wait for a page that is being written. */
const char *record_pages_directory(void)
{
    bool is_roots = !g_getenv("VIRTLANE_STATE_DIR") &&
                    g_str_equal(record_directory(), record_marker_directory());

    return g_getenv("VIRTLANE_RUN_DIR") ?: is_roots ? RUN_DIRECTORY : record_directory();
}

bool record_pages_are_ours(void)
{
    struct stat st;

    return stat(record_pages_directory(), &st) || st.st_uid == geteuid();
}

static char *path_of(const RecordPagesId *id)
{
    return g_strdup_printf("%s/%016" PRIx64 "%016" PRIx64 SUFFIX, record_pages_directory(),
                           id->words[0], id->words[1]);
}

static bool lock(int fd)
{
    return !fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK });
}

static bool read_head(int fd, Head *head)
{
    g_autofree char *boot = state_boot_id();

    return pread(fd, head, sizeof(*head), 0) == sizeof(*head) && head->needed && boot &&
           !strncmp(head->boot, boot, TEXT_BYTES);
}

/* Remove those of killed servers that no image can ask for. */
static void sweep(void)
{
    g_autoptr(GDir) dir = g_dir_open(record_pages_directory(), 0, NULL);

    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *path = g_build_filename(record_pages_directory(), name, NULL);
        AUTO_CLOSE int fd = g_str_has_suffix(name, SUFFIX)
                                ? open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                                : -1;
        Head head = { 0 };

        if (fd >= 0 && lock(fd) && !read_head(fd, &head) && head.version) {
            unlink(path);
        }
    }
}

static bool create(RecordPages *pages)
{
    void *map;

    pages->fd = open(pages->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (pages->fd < 0 || !lock(pages->fd) ||
        (errno = posix_fallocate(pages->fd, 0, (off_t)pages->size))) {
        return false;
    }
    map = mmap(NULL, pages->size, PROT_READ | PROT_WRITE, MAP_SHARED, pages->fd, 0);
    pages->head = map == MAP_FAILED ? NULL : map;
    return pages->head;
}

RecordPages *record_pages_new(size_t size)
{
    static pthread_once_t swept = PTHREAD_ONCE_INIT;
    static RateLimit failures;
    RecordPages *pages = g_new0(RecordPages, 1);
    WITHOUT_BQL();

    g_mkdir_with_parents(record_pages_directory(), RECORD_DIRECTORY_MODE);
    pthread_once(&swept, sweep);
    TEMP_FAILURE_RETRY(getrandom(&pages->id, sizeof(pages->id), 0));
    pages->path = path_of(&pages->id);
    pages->size = sizeof(Head) + size;
    if (!create(pages)) {
        if (rate_limit_allow(&failures)) {
            warn_report("cannot write to '%s': %s; so qcow2 allocates more slowly",
                        record_pages_directory(), strerror(errno));
        }
        record_pages_free(pages);
        return NULL;
    }
    pages->head->version = VERSION;
    keeper_adopt(pages->path);
    return pages;
}

void record_pages_free(RecordPages *pages)
{
    WITHOUT_BQL();

    if (pages->fd >= 0 && !(pages->head && pages->head->needed)) {
        keeper_remove(pages->path);
    }
    if (pages->head) {
        munmap(pages->head, pages->size);
    }
    close_fd(&pages->fd);
    g_free(pages->path);
    g_free(pages);
}

void *record_pages_data(const RecordPages *pages)
{
    return pages->head + 1;
}

RecordPagesId record_pages_id(const RecordPages *pages)
{
    return pages->id;
}

bool record_pages_need(RecordPages *pages, const BlockNode *node)
{
    g_autofree char *boot = state_boot_id(), *image = image_id(node);
    struct stat st;

    if (!boot || !image || fstat(pages->fd, &st) || !st.st_nlink) {
        return false;
    }
    g_strlcpy(pages->head->boot, boot, TEXT_BYTES);
    g_strlcpy(pages->head->image, image, TEXT_BYTES);
    pages->head->needed = true;
    return true;
}

void record_pages_spare(RecordPages *pages)
{
    pages->head->needed = false;
}

void *record_pages_recover(const RecordPagesId *id, const BlockNode *node, size_t size)
{
    g_autofree char *path = path_of(id), *image = image_id(node);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    g_autofree void *data = g_malloc(size);
    Head head;

    return image && read_head(fd, &head) && head.version == VERSION &&
                   !strncmp(head.image, image, TEXT_BYTES - 1) &&
                   pread(fd, data, size, sizeof(head)) == (ssize_t)size
               ? g_steal_pointer(&data)
               : NULL;
}

void record_pages_discard(const RecordPagesId *id)
{
    g_autofree char *path = path_of(id);

    unlink(path);
}
