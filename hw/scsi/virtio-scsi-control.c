/*
 * The control queue of virtio-scsi: task management and asynchronous notifications.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/scsi/bus.h"

typedef struct TaskFunction {
    bool valid, by_tag, whole_target;
    uint8_t response;        /* of the commands that it aborts */
    SCSIAttention attention; /* raised if .response is VIRTIO_SCSI_S_RESET */
} TaskFunction;

/* CLEAR ACA is missing, because no command may set NACA. */
static const TaskFunction task_functions[] = {
    [VIRTIO_SCSI_T_TMF_ABORT_TASK] = { true, .by_tag = true, .response = VIRTIO_SCSI_S_ABORTED },
    [VIRTIO_SCSI_T_TMF_ABORT_TASK_SET] = { true, .response = VIRTIO_SCSI_S_ABORTED },
    [VIRTIO_SCSI_T_TMF_CLEAR_TASK_SET] = { true, .response = VIRTIO_SCSI_S_ABORTED },
    [VIRTIO_SCSI_T_TMF_I_T_NEXUS_RESET] = { true, .whole_target = true,
                                            .response = VIRTIO_SCSI_S_RESET,
                                            .attention = SCSI_ATTENTION_NEXUS_LOSS },
    [VIRTIO_SCSI_T_TMF_LOGICAL_UNIT_RESET] = { true, .response = VIRTIO_SCSI_S_RESET,
                                               .attention = SCSI_ATTENTION_LUN_RESET },
    [VIRTIO_SCSI_T_TMF_QUERY_TASK] = { true, .by_tag = true, .response = VIRTIO_SCSI_S_OK },
    [VIRTIO_SCSI_T_TMF_QUERY_TASK_SET] = { true, .response = VIRTIO_SCSI_S_OK },
};

typedef struct TaskRequest {
    const TaskFunction *function;
    SCSISweep sweep;
    Work answer;
} TaskRequest;

static_assert(sizeof(TaskRequest) <= VIRTQUEUE_PRIVATE_SIZE, "a function fits in its element");

static void respond(VirtQueueElement *elem, const void *response, size_t size)
{
    virtqueue_push(elem, iov_from_buf(elem->in, elem->in_num, 0, response, size));
}

static void respond_code(VirtQueueElement *elem, uint8_t code)
{
    respond(elem, &code, sizeof(code));
}

/* False, with the element dropped, unless there is room for both the request and its response. */
static bool read_request(VirtQueueElement *elem, void *request, size_t size, size_t response_size)
{
    if (iov_to_buf(elem->out, elem->out_num, 0, request, size) < size ||
        elem->in_len < response_size) {
        virtqueue_drop(elem, "a SCSI control request is too short");
        return false;
    }
    return true;
}

static uint8_t check_unit(const SCSIBus *bus, const uint8_t *lun, bool any_lun,
                          SCSIAddress *address)
{
    if (!scsi_address_parse(lun, address) || !scsi_bus_target(bus, address->target)) {
        return VIRTIO_SCSI_S_BAD_TARGET;
    }
    return any_lun || scsi_bus_disk(bus, *address) ? VIRTIO_SCSI_S_OK : VIRTIO_SCSI_S_INCORRECT_LUN;
}

static void raise_reset(const TaskRequest *task)
{
    const SCSISweep *sweep = &task->sweep;
    SCSIDisk *disk = scsi_bus_disk(sweep->bus, sweep->address);

    if (sweep->whole_target) {
        scsi_target_set_attention(sweep->bus, sweep->address.target, task->function->attention,
                                  true);
    } else if (disk) {
        scsi_disk_raise(disk, task->function->attention);
    }
}

static void answer_task(Work *work)
{
    TaskRequest *task = container_of(work, TaskRequest, answer);
    bool is_query = task->sweep.response == VIRTIO_SCSI_S_OK;

    if (task->sweep.response == VIRTIO_SCSI_S_RESET) {
        raise_reset(task);
    }
    /* VIRTIO_SCSI_S_OK is SAM's FUNCTION COMPLETE. */
    respond_code(VIRTQUEUE_ELEMENT(task), is_query && task->sweep.found
                                              ? VIRTIO_SCSI_S_FUNCTION_SUCCEEDED
                                              : VIRTIO_SCSI_S_OK);
}

static void task_swept(SCSISweep *sweep)
{
    TaskRequest *task = container_of(sweep, TaskRequest, sweep);

    iothread_post(VIRTQUEUE_ELEMENT(task)->vq->thread, &task->answer);
}

static void manage_tasks(VirtQueueElement *elem, SCSIBus *bus)
{
    TaskRequest *task = (TaskRequest *)elem->private;
    struct virtio_scsi_ctrl_tmf_req request;
    const TaskFunction *function;
    SCSIAddress address;
    uint8_t code;

    if (!read_request(elem, &request, sizeof(request), sizeof(struct virtio_scsi_ctrl_tmf_resp))) {
        return;
    }
    if (request.subtype >= G_N_ELEMENTS(task_functions) || !task_functions[request.subtype].valid) {
        respond_code(elem, VIRTIO_SCSI_S_FUNCTION_REJECTED);
        return;
    }
    function = &task_functions[request.subtype];
    code = check_unit(bus, request.lun, function->whole_target, &address);
    if (code != VIRTIO_SCSI_S_OK) {
        respond_code(elem, code);
        return;
    }
    *task = (TaskRequest){ .function = function, .answer.fn = answer_task };
    task->sweep = (SCSISweep){
        .bus = bus,
        .address = address,
        .whole_target = function->whole_target,
        .by_tag = function->by_tag,
        .tag = request.tag,
        .response = function->response,
        .done = task_swept,
    };
    scsi_sweep_start(&task->sweep);
}

/* The notifications are those of optical drives. A disk has none to offer. */
static void query_notifications(VirtQueueElement *elem, const SCSIBus *bus)
{
    struct virtio_scsi_ctrl_an_req request;
    struct virtio_scsi_ctrl_an_resp response = { .event_actual = 0 };
    SCSIAddress address;

    if (read_request(elem, &request, sizeof(request), sizeof(response))) {
        response.response = check_unit(bus, request.lun, false, &address);
        respond(elem, &response, sizeof(response));
    }
}

void virtio_scsi_handle_control(VirtQueueElement *elem)
{
    SCSIBus *bus = &VIRTIO_SCSI(elem->vq->vdev)->bus;
    uint32_t type;

    if (!read_request(elem, &type, sizeof(type), 0)) {
        return;
    }
    switch (type) {
    case VIRTIO_SCSI_T_TMF:
        manage_tasks(elem, bus);
        break;
    case VIRTIO_SCSI_T_AN_QUERY:
    case VIRTIO_SCSI_T_AN_SUBSCRIBE:
        query_notifications(elem, bus);
        break;
    default:
        virtqueue_push(elem, 0); /* where its response code would go is unknown */
        break;
    }
}
