/*
 * The qtest accelerator: a machine without CPUs, whose client sends the accesses as lines of text.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "accel/accel.h"

#include "accel/qtest-memory.h"
#include "util/chardev-service.h"
#include "util/main-loop.h"
#include "util/props.h"

#define MAX_TRANSFER (32 * MiB)
#define MAX_LINE (2 * MAX_TRANSFER + KiB)
#define MAX_IRQS 256
/* A batch of commands ends at this much output, so that the service can hold input back. */
#define BATCH_OUTPUT (64 * KiB)
#define HEX_BITS 4

typedef struct Qtest {
    Machine *machine;
    ChardevService *service;
    FILE *log;
    bool stopping;
    bool intercepting;
    bool levels[MAX_IRQS];
    GString *output; /* replies and IRQ lines, in their order */

    /* The service's thread alone uses these. */
    GString *line, *reply;
    bool overlong;
} Qtest;

typedef struct Request {
    uint64_t args[BOARD_COMMAND_MAX_ARGS];
    char *text; /* the argument after the numbers, in a command that has one */
    unsigned width;
} Request;

typedef struct Command {
    const char *name;
    bool (*run)(Qtest *q, const Request *req, Error **errp);
    unsigned numbers, width;
    bool has_text;
} Command;

static void reply_number(Qtest *q, uint64_t value, int digits)
{
    char text[sizeof(" 0x0123456789abcdef")];

    snprintf(text, sizeof(text), " 0x%0*" PRIx64, digits, value);
    g_string_append(q->reply, text);
}

/* Between a value and its bytes in memory, in either direction. */
static uint64_t board_order(const Qtest *q, uint64_t value, unsigned width)
{
    if (!q->machine->board->big_endian) {
        return value;
    }
    return htobe64(value) >> (sizeof(value) - width) * CHAR_BIT;
}

static bool check_port(uint64_t port, Error **errp)
{
    return port <= UINT16_MAX || error_setg(errp, "ports end at 0xffff");
}

static bool cmd_in(Qtest *q, const Request *req, Error **errp)
{
    if (!check_port(req->args[0], errp)) {
        return false;
    }
    reply_number(q, iobus_read(q->machine->ports, req->args[0], req->width), 2 * sizeof(uint16_t));
    return true;
}

static bool cmd_out(Qtest *q, const Request *req, Error **errp)
{
    if (!check_port(req->args[0], errp)) {
        return false;
    }
    iobus_write(q->machine->ports, req->args[0], req->width, req->args[1]);
    return true;
}

static bool cmd_load(Qtest *q, const Request *req, Error **errp)
{
    uint64_t value = 0;

    qtest_memory_read(q->machine, req->args[0], &value, req->width);
    reply_number(q, board_order(q, value, req->width), 2 * sizeof(value));
    return true;
}

static bool cmd_store(Qtest *q, const Request *req, Error **errp)
{
    uint64_t value = board_order(q, req->args[1], req->width);

    qtest_memory_write(q->machine, req->args[0], &value, req->width);
    return true;
}

static bool check_range(const Request *req, uint64_t limit, Error **errp)
{
    if (req->args[1] > limit) {
        return error_setg(errp, "the size may be %#" PRIx64 " at most", limit);
    }
    if (req->args[1] && req->args[0] + req->args[1] - 1 < req->args[0]) {
        return error_setg(errp, "the range wraps around");
    }
    return true;
}

/* A zeroed buffer for the range in the first two arguments. */
static uint8_t *range_buffer(const Request *req, Error **errp)
{
    return check_range(req, MAX_TRANSFER, errp) ? g_malloc0(req->args[1] + 1) : NULL;
}

static bool cmd_read(Qtest *q, const Request *req, Error **errp)
{
    static const char digits[] = "0123456789abcdef";
    g_autofree uint8_t *data = range_buffer(req, errp);

    if (!data) {
        return false;
    }
    qtest_memory_read(q->machine, req->args[0], data, req->args[1]);
    g_string_append(q->reply, " 0x");
    for (uint64_t i = 0; i < req->args[1]; i++) {
        g_string_append_c(q->reply, digits[data[i] >> HEX_BITS]);
        g_string_append_c(q->reply, digits[data[i] % BIT(HEX_BITS)]);
    }
    return true;
}

/* As in QEMU, data that is shorter than the size is followed by zeroes. */
static bool cmd_write(Qtest *q, const Request *req, Error **errp)
{
    g_autofree uint8_t *data = range_buffer(req, errp);
    const char *hex;

    if (!data) {
        return false;
    }
    if (!g_str_has_prefix(req->text, "0x")) {
        return error_setg(errp, "the data must start with 0x");
    }
    hex = req->text + strlen("0x");
    for (uint64_t i = 0; i < req->args[1] && *hex; i++, hex += 2) {
        int high = g_ascii_xdigit_value(hex[0]), low = g_ascii_xdigit_value(hex[1]);

        if (high < 0 || low < 0) {
            return error_setg(errp, "the data must be pairs of hexadecimal digits");
        }
        data[i] = high << HEX_BITS | low;
    }
    qtest_memory_write(q->machine, req->args[0], data, req->args[1]);
    return true;
}

static bool cmd_b64read(Qtest *q, const Request *req, Error **errp)
{
    g_autofree uint8_t *data = range_buffer(req, errp);
    g_autofree char *text = NULL;

    if (!data) {
        return false;
    }
    qtest_memory_read(q->machine, req->args[0], data, req->args[1]);
    text = g_base64_encode(data, req->args[1]);
    g_string_append_printf(q->reply, " %s", text);
    return true;
}

static bool cmd_b64write(Qtest *q, const Request *req, Error **errp)
{
    gsize size;
    g_autofree uint8_t *data = g_base64_decode(req->text, &size);

    if (size != req->args[1]) {
        return error_setg(errp, "the data has %zu bytes, not %" PRIu64, size, req->args[1]);
    }
    if (!check_range(req, MAX_TRANSFER, errp)) {
        return false;
    }
    qtest_memory_write(q->machine, req->args[0], data, size);
    return true;
}

static bool cmd_memset(Qtest *q, const Request *req, Error **errp)
{
    uint8_t page[GUEST_PAGE_SIZE];
    uint64_t size = req->args[1];

    if (!check_range(req, MAX(q->machine->ram.size, MAX_TRANSFER), errp)) {
        return false;
    }
    memset(page, (uint8_t)req->args[2], MIN(size, sizeof(page)));
    for (uint64_t done = 0; done < size; done += sizeof(page)) {
        qtest_memory_write(q->machine, req->args[0] + done, page, MIN(size - done, sizeof(page)));
    }
    return true;
}

static bool cmd_endianness(Qtest *q, const Request *req, Error **errp)
{
    g_string_append(q->reply, q->machine->board->big_endian ? " big" : " little");
    return true;
}

/* A board has one interrupt controller, so its name in QEMU's object tree selects nothing. */
static bool cmd_irq_intercept_in(Qtest *q, const Request *req, Error **errp)
{
    q->intercepting = true;
    return true;
}

/* The most frequent come first. */
static const Command commands[] = {
    { "outl", cmd_out, 2, 4 },
    { "writew", cmd_store, 2, 2 },
    { "writel", cmd_store, 2, 4 },
    { "readw", cmd_load, 1, 2 },
    { "readl", cmd_load, 1, 4 },
    { "write", cmd_write, 2, .has_text = true },
    { "read", cmd_read, 2 },
    { "memset", cmd_memset, 3 },
    { "readb", cmd_load, 1, 1 },
    { "readq", cmd_load, 1, 8 },
    { "writeb", cmd_store, 2, 1 },
    { "writeq", cmd_store, 2, 8 },
    { "inb", cmd_in, 1, 1 },
    { "inw", cmd_in, 1, 2 },
    { "inl", cmd_in, 1, 4 },
    { "outb", cmd_out, 2, 1 },
    { "outw", cmd_out, 2, 2 },
    { "b64read", cmd_b64read, 2 },
    { "b64write", cmd_b64write, 2, .has_text = true },
    { "endianness", cmd_endianness },
    { "irq_intercept_in", cmd_irq_intercept_in, .has_text = true },
    {},
};

static char *next_word(char **rest)
{
    return strtok_r(NULL, " \t\r", rest);
}

static bool parse_arguments(char *rest, unsigned numbers, bool has_text, Request *req, Error **errp)
{
    for (unsigned i = 0; i < numbers; i++) {
        const char *word = next_word(&rest);

        if (!word || !parse_uint(word, &req->args[i])) {
            return error_setg(errp, "argument %u must be a number", i + 1);
        }
    }
    req->text = has_text ? next_word(&rest) : NULL;
    if ((has_text && !req->text) || next_word(&rest)) {
        return error_setg(errp, "the command takes %u arguments", numbers + has_text);
    }
    return true;
}

static bool run_line(Qtest *q, char *rest, Error **errp)
{
    const char *name = next_word(&rest);
    Request req;

    if (q->overlong) {
        return error_setg(errp, "the line is too long");
    }
    if (!name) {
        return error_setg(errp, "the line is empty");
    }
    for (const Command *c = commands; c->name; c++) {
        if (!strcmp(c->name, name)) {
            req.width = c->width;
            return parse_arguments(rest, c->numbers, c->has_text, &req, errp) &&
                   c->run(q, &req, errp);
        }
    }
    for (const BoardCommand *c = q->machine->board->commands; c && c->name; c++) {
        if (!strcmp(c->name, name)) {
            return parse_arguments(rest, c->nargs, false, &req, errp) &&
                   c->run(q->machine, req.args, q->reply, errp);
        }
    }
    return error_setg(errp, "Unknown command '%.64s'", name);
}

static void log_line(const Qtest *q, char direction, const char *line)
{
    if (q->log) {
        fprintf(q->log, "[%c] %s\n", direction, line);
    }
}

static void put_line(Qtest *q, const char *line)
{
    log_line(q, 'S', line);
    g_string_append(q->output, line);
    g_string_append_c(q->output, '\n');
}

static void send_output(Qtest *q)
{
    chardev_service_send(q->service, q->output->str, q->output->len);
    g_string_truncate(q->output, 0);
}

static void forget_line(Qtest *q)
{
    g_string_truncate(q->line, 0);
    q->overlong = false;
}

static void answer_line(Qtest *q)
{
    g_autoptr(Error) err = NULL;

    log_line(q, 'R', q->line->str);
    g_string_assign(q->reply, "OK");
    if (!run_line(q, q->line->str, &err)) {
        g_string_printf(q->reply, "FAIL %s", err->message);
    }
    put_line(q, q->reply->str);
    forget_line(q);
}

static size_t qtest_input(void *opaque, const char *data, size_t size)
{
    Qtest *q = opaque;
    size_t pos = 0;

    bql_lock();
    while (pos < size && q->output->len < BATCH_OUTPUT) {
        const char *newline = memchr(data + pos, '\n', size - pos);
        size_t length = (newline ? (size_t)(newline - data) : size) - pos;

        q->overlong |= q->line->len + length > MAX_LINE;
        if (!q->overlong) {
            g_string_append_len(q->line, data + pos, (gssize)length);
        }
        pos += length + (newline != NULL);
        if (newline && !q->stopping) {
            answer_line(q);
        }
    }
    send_output(q);
    bql_unlock();
    return pos;
}

static void qtest_connection(ChardevService *service, void *opaque, bool up)
{
    forget_line(opaque);
}

bool qtest_serve(Machine *machine, const char *chardev, const char *log, Error **errp)
{
    static const ChardevServiceOps ops = { "qtest", qtest_connection, qtest_input };
    Qtest *q = machine->accel_state;

    if (machine->accel != &qtest_accel) {
        return error_setg(errp, "-qtest needs -accel qtest");
    }
    if (log) {
        q->log = fopen(log, "we");
        if (!q->log) {
            return error_setg_errno(errp, errno, "-qtest-log: cannot open '%s'", log);
        }
        setlinebuf(q->log);
    }
    q->service = chardev_service_start(chardev, &ops, q, errp);
    return q->service;
}

static bool qtest_start(Machine *machine, Error **errp)
{
    Qtest *q = g_new0(Qtest, 1);

    q->machine = machine;
    q->output = g_string_new(NULL);
    q->line = g_string_new(NULL);
    q->reply = g_string_new(NULL);
    machine->accel_state = q;
    return true;
}

static void qtest_stop(Machine *machine)
{
    Qtest *q = machine->accel_state;

    if (!q) {
        return;
    }
    if (q->service) {
        q->stopping = true;
        chardev_service_stop(q->service);
    }
    g_clear_pointer(&q->log, fclose);
    g_string_free(q->output, true);
    g_string_free(q->line, true);
    g_string_free(q->reply, true);
    g_clear_pointer(&machine->accel_state, g_free);
}

static void qtest_set_irq(Machine *machine, unsigned gsi, bool level)
{
    Qtest *q = machine->accel_state;

    if (!q || gsi >= MAX_IRQS || q->levels[gsi] == level) {
        return;
    }
    q->levels[gsi] = level;
    if (q->intercepting) {
        g_autofree char *line = g_strdup_printf("IRQ %s %u", level ? "raise" : "lower", gsi);

        put_line(q, line);
        send_output(q);
    }
}

/* There is no APIC, so a message that is not aimed at RAM goes nowhere. */
static void qtest_signal_msi(Machine *machine, MsiMessage msg)
{
    qtest_ram_write(machine, msg.addr, &msg.data, sizeof(msg.data));
}

/* There are no vCPUs to pause, and the client's accesses go on. */
static void qtest_set_running(Machine *machine, bool running)
{
}

const AccelOps qtest_accel = {
    .name = "qtest",
    .start = qtest_start,
    .stop = qtest_stop,
    .set_running = qtest_set_running,
    .set_irq = qtest_set_irq,
    .signal_msi = qtest_signal_msi,
};
