/*
 * Fuzzes QMP: an input is all that one client sends to a running machine with null disks.
 *
 * The input is split here first, as the monitor will split it. It is sent only if none of its
 * commands can reach anything but the sockets in the fuzzer's own directory. The client then has to
 * get one reply for each value, and all that it has made has to be removable.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/drive.h"
#include "export/export.h"
#include "system/options.h"
#include "system/qmp/json-stream.h"
#include "system/vm.h"
#include "util/chardev.h"
#include "util/main-loop.h"
#include "util/object.h"
#include "util/socket.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/socket.h>

/* All of an input fits into the socket, so the replies can wait until it is written. */
#define INPUT_MAX (32 * KiB)
/* Sent before every input that does not start with a space. */
#define NEGOTIATE "{'execute': 'qmp_capabilities'}"
#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *directory, *monitor_path;

/* What names a path or a host of its own choice, or ends the process, is not here. */
static const char *const safe_commands[] = {
    "block-commit",
    "block-export-add",
    "block-export-del",
    "block_resize",
    "block_set_io_throttle",
    "blockdev-add",
    "blockdev-del",
    "blockdev-set-active",
    "blockdev-snapshot",
    "chardev-add",
    "chardev-remove",
    "cont",
    "device-list-properties",
    "device_add",
    "device_del",
    "job-cancel",
    "job-complete",
    "job-dismiss",
    "migrate-set-capabilities",
    "migrate-set-parameters",
    "migrate_cancel",
    "nbd-server-start",
    "nbd-server-stop",
    "object-add",
    "object-del",
    "qmp_capabilities",
    "qom-get",
    "stop",
    "system_powerdown",
    "system_reset",
    NULL,
};

static bool member_is_safe(const char *key, const char *text)
{
    if (g_str_equal(key, "execute")) {
        return g_str_has_prefix(text, "query-") || g_strv_contains(safe_commands, text);
    }
    if (g_str_equal(key, "driver")) {
        return g_str_has_prefix(text, "virtio-") || g_str_has_prefix(text, "pci") ||
               g_strv_contains(LIST("scsi-hd", "null-co", "null-aio", "raw", "throttle"), text);
    }
    if (g_str_equal(key, "type")) {
        return g_strv_contains(LIST("vhost-user-blk", "vhost-user-scsi", "nbd", "socket", "unix"),
                               text);
    }
    if (g_str_equal(key, "path")) {
        return g_strv_contains(LIST("s0", "s1", "s2"), text);
    }
    return true;
}

/* Adds each "id" to @ids. */
static bool is_safe(json_t *value, GPtrArray *ids)
{
    const char *key;
    json_t *member;
    size_t i;

    if (json_object_get(value, "fd") ||
        (json_object_get(value, "qom-type") && json_object_get(value, "file"))) {
        return false;
    }
    if (opts_text(value, "id")) {
        g_ptr_array_add(ids, g_strdup(opts_text(value, "id")));
    }
    json_object_foreach (value, key, member) {
        if (json_is_string(member) ? !member_is_safe(key, json_string_value(member))
                                   : !is_safe(member, ids)) {
            return false;
        }
    }
    json_array_foreach (value, i, member) {
        if (!is_safe(member, ids)) {
            return false;
        }
    }
    return true;
}

/* How many replies are due, or -1 if the input must not be sent. */
static int count_requests(const char *data, size_t size, GPtrArray *ids)
{
    JsonStream stream = { 0 };
    int count = 0;

    for (size_t at = 0; at < size && count >= 0;) {
        g_autoptr(json_t) request = NULL;
        g_autoptr(Error) err = NULL;

        at += json_stream_feed(&stream, data + at, size - at, &request, &err);
        count = is_safe(request, ids) ? count + (request || err) : -1;
    }
    json_stream_reset(&stream);
    return count;
}

/* libFuzzer's timer interrupts reads, which stdio would take for the end. */
static int count_replies(int sock)
{
    g_autoptr(GString) text = g_string_new(NULL);
    char chunk[4 * KiB];
    ssize_t size;
    int count = 0;

    while ((size = TEMP_FAILURE_RETRY(read(sock, chunk, sizeof(chunk)))) > 0) {
        g_string_append_len(text, chunk, size);
    }
    for (const char *line = text->str, *end; *line; line = end + 1) {
        bool is_reply =
            g_str_has_prefix(line, "{\"return\": ") || g_str_has_prefix(line, "{\"error\": ");

        end = strchr(line, '\n');
        g_assert(is_reply || g_str_has_prefix(line, "{\"timestamp\": ") ||
                 g_str_has_prefix(line, "{\"QMP\": "));
        g_assert(end && end[-2] == '}' && end[-1] == '\r');
        count += is_reply;
    }
    close(sock);
    return count;
}

/* Remove what the last client has made, and give the next one a drive. */
static void start_afresh(const GPtrArray *ids)
{
    g_autoptr(json_t) null = json_pack("{ss ss}", "driver", "null-co", "node-name", "n0");
    const GPtrArray *devices;

    bql_lock();
    nbd_server_stop(NULL);
    export_del_all();
    turn_take(&machine_turn);
    devices = vm_machine(NULL)->devices;
    while (((Device *)devices->pdata[devices->len - 1])->hotplugged) {
        device_free(devices->pdata[devices->len - 1]);
    }
    turn_end(&machine_turn);
    for (unsigned i = 0; i < ids->len; i++) {
        chardev_close(ids->pdata[i], NULL);
        object_del(ids->pdata[i], NULL);
    }
    g_assert(block_close_all(NULL) && block_drive_add("d0", null, &(BlockDriveConf){ 0 }, NULL) &&
             vm_resume(NULL));
    bql_unlock();
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

/* A bridge stays for good; the devices that a client may delete are its own. */
static void *machine_thread(void *ready)
{
    g_auto(GStrv) words = g_strsplit("-accel qtest -smp 2 -m 2 -object iothread,id=t0 "
                                     "-object throttle-group,id=g0 -device pci-bridge,chassis_nr=1 "
                                     "-qmp unix:qmp,server=on,wait=off",
                                     " ", -1);
    Config *config = config_new();

    g_assert(options_parse(config, words, NULL) == OPTIONS_OK);
    vm_run(config, post, ready);
    abort();
}

static void remove_directory(void)
{
    unlink(monitor_path);
    rmdir(directory);
}

/* libFuzzer keeps its own working directory and its signal handlers. */
static void *start_machine(void *unused)
{
    struct sigaction on_interrupt, on_terminate;
    pthread_t thread;
    sem_t ready;

    g_assert(!unshare(CLONE_FS) && !chdir(directory));
    sigaction(SIGINT, NULL, &on_interrupt);
    sigaction(SIGTERM, NULL, &on_terminate);
    sem_init(&ready, false, 0);
    pthread_create(&thread, NULL, machine_thread, &ready);
    g_assert(!TEMP_FAILURE_RETRY(sem_wait(&ready)));
    sigaction(SIGINT, &on_interrupt, NULL);
    sigaction(SIGTERM, &on_terminate, NULL);
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GPtrArray) ids = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GString) input = g_string_new(size && *data == ' ' ? "" : NEGOTIATE);
    int requests, sock;

    if (!directory) {
        pthread_t thread;

        directory = g_dir_make_tmp("fuzz-qmp-XXXXXX", NULL);
        monitor_path = g_build_filename(directory, "qmp", NULL);
        atexit(remove_directory);
        pthread_create(&thread, NULL, start_machine, NULL);
        pthread_join(thread, NULL);
        start_afresh(ids);
    }
    g_string_append_len(input, (const char *)data, (gssize)MIN(size, INPUT_MAX));
    requests = count_requests(input->str, input->len, ids);
    if (requests < 0) {
        return -1;
    }
    sock = unix_connect(monitor_path, NULL);
    g_assert(write(sock, input->str, input->len) == (ssize_t)input->len &&
             !shutdown(sock, SHUT_WR));
    g_assert(count_replies(sock) == requests);
    start_afresh(ids);
    return 0;
}
