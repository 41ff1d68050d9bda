/*
 * The QMP command behind "virtlane top".
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/virtio/virtio.h"
#include "system/qmp.h"

static json_t *query_queues(void *args, Error **errp)
{
    const GPtrArray *threads = iothread_list();
    json_t *iothreads = json_array();

    for (unsigned i = 0; i < threads->len; i++) {
        const IOThread *thread = threads->pdata[i];

        json_array_append_new(iothreads, json_pack("{s:o, s:i, s:I}", "id",
                                                   json_text(iothread_conf(thread)->id),
                                                   "thread-id", iothread_tid(thread), "cpu-ns",
                                                   (json_int_t)iothread_cpu_ns(thread)));
    }
    return json_pack("{s:I, s:o, s:o}", "time-ns", (json_int_t)clock_ns(), "devices",
                     virtio_query_queues(), "iothreads", iothreads);
}

static const PropType queue_type = PROP_TYPE(
    "QueueInfo", MEMBER(UINT, "index", "among the request queues"),
    MEMBER(STRING, "iothread", "that serves it"), MEMBER(UINT, "requests", "that are done"),
    MEMBER(UINT, "bytes", "of their data"), MEMBER(UINT, "kicks", "from the guest"),
    MEMBER(UINT, "interrupts", "to the guest"),
    MEMBER(UINT, "batches", "in which the requests were taken"),
    MEMBER(UINT, "depth-sum", "of the queue's depth at each batch"),
    MEMBER(UINT, "in-flight", "requests now"),
    MEMBER(UINT, "latency-sum-ns", "of the sampled requests"),
    MEMBER(ANY, "latency", "pairs of an upper bound in ns and a count of samples", .list = true));
static const PropType device_type = PROP_TYPE(
    "QueuesOfDevice", MEMBER(STRING, "name", "the device or the export"),
    MEMBER(STRUCT, "queues", "those that have been used", .type = &queue_type, .list = true));
static const PropType thread_type =
    PROP_TYPE("IOThreadLoad", MEMBER(STRING, "id", "its name"),
              MEMBER(INT, "thread-id", "the host's"), MEMBER(UINT, "cpu-ns", "its CPU time"));
static const PropType queues_type =
    PROP_TYPE("QueuesInfo", MEMBER(UINT, "time-ns", "on the monotonic clock"),
              MEMBER(STRUCT, "devices", "the virtio devices", .type = &device_type, .list = true),
              MEMBER(STRUCT, "iothreads", "the threads", .type = &thread_type, .list = true));

static const QmpCommand queue_commands[] = {
    { "query-queues", .run = query_queues, .concurrent = true, .returns = QMP_STRUCT(queues_type),
      .help = "Show each queue's counters. QEMU has no such command." },
    { 0 },
};

QMP_REGISTER(queue_commands)
