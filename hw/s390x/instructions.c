/*
 * The channel instructions, as qtest commands.
 *
 * Each takes what the instruction finds in its registers, and answers with the condition code. A
 * program exception fails the command.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/s390x/css.h"

enum {
    CC_DONE = 0,
    CC_STATUS_PENDING = 1,
    CC_NO_STATUS = 1,       /* of TEST SUBCHANNEL and STORE CHANNEL REPORT WORD */
    CC_NO_INTERRUPTION = 0, /* of TEST PENDING INTERRUPTION */
    CC_INTERRUPTION = 1,
    CC_NOT_OPERATIONAL = 3,
    CC_EXCEPTION = -1,
};

#define OPERAND_ALIGN 4
#define ORB_FORMAT_1 0x0080
#define ORB_TRANSPORT_MODE 0x0004
#define ORB_COPIED_TO_SCSW 0xf8f8
#define SCSW_EXTENDED_CONTROL 0x0402
#define ERW_CONCURRENT_SENSE 0x01000000
#define ERW_SENSE_COUNT_SHIFT 16
#define INTERRUPTION_ADAPTER 0x80000000
#define INTERRUPTION_ISC_SHIFT 27
#define DIAG_VIRTIO_CCW_NOTIFY 3

typedef struct SubchannelInformation {
    PathControlWord pmcw;
    StatusWord scsw;
    uint32_t model_dependent[3];
} SubchannelInformation;

typedef struct OperationRequest {
    uint32_t intparm;
    uint16_t flags;
    uint8_t lpm, extensions;
    uint32_t ccw_addr;
} OperationRequest;

typedef struct InterruptionResponse {
    StatusWord scsw;
    uint32_t extended_status[5];
    uint8_t extended_control[CSS_SENSE_SIZE];
} InterruptionResponse;

typedef struct InterruptionCode {
    uint32_t schid, intparm, identification;
} InterruptionCode;

/* An instruction's operand in storage. */
typedef struct Operand {
    Machine *machine;
    uint64_t addr;
    Error **errp;
} Operand;

static bool check_operand(const Operand *operand, size_t size)
{
    if (operand->addr % OPERAND_ALIGN) {
        return error_setg(operand->errp, "specification exception: the operand is not aligned");
    }
    return guest_memory_map(operand->machine->memory, operand->addr, size) ||
           error_setg(operand->errp, "addressing exception: the operand is outside RAM");
}

static bool load(const Operand *operand, void *block, size_t size)
{
    return check_operand(operand, size) &&
           guest_memory_read(operand->machine->memory, operand->addr, block, size);
}

static bool store(const Operand *operand, const void *block, size_t size)
{
    const Machine *machine = operand->machine;

    return check_operand(operand, size) &&
           guest_memory_write(machine->memory, machine->dirty_log, operand->addr, block, size);
}

static bool is_enabled(const Subchannel *sch)
{
    return be16toh(sch->pmcw.flags) & PMCW_ENABLED;
}

/* Also turns an alert into status, which an iothread could not do without a lock. */
static bool status_is_pending(Subchannel *sch)
{
    if (!sch->scsw.control && atomic_swap(&sch->alert, false) && is_enabled(sch)) {
        subchannel_post_status(sch, SCSW_ALERT);
    }
    return sch->scsw.control;
}

/* ---- On one subchannel. Each returns the condition code. ---- */

static int store_subchannel(Subchannel *sch, const Operand *operand)
{
    SubchannelInformation schib = { .pmcw = sch->pmcw };

    if (status_is_pending(sch)) {
        schib.scsw = sch->scsw;
    }
    return store(operand, &schib, sizeof(schib)) ? CC_DONE : CC_EXCEPTION;
}

static int modify_subchannel(Subchannel *sch, const Operand *operand)
{
    bool was_enabled = is_enabled(sch);
    SubchannelInformation schib;

    if (!load(operand, &schib, sizeof(schib))) {
        return CC_EXCEPTION;
    }
    if (status_is_pending(sch)) {
        return CC_STATUS_PENDING;
    }
    sch->pmcw.intparm = schib.pmcw.intparm;
    sch->pmcw.flags =
        (schib.pmcw.flags & htobe16(PMCW_ISC | PMCW_ENABLED)) | htobe16(PMCW_DEVNO_VALID);
    sch->pmcw.lpm = schib.pmcw.lpm;
    sch->pmcw.characteristics = schib.pmcw.characteristics & htobe32(PMCW_CONCURRENT_SENSE);
    if (was_enabled && !is_enabled(sch)) {
        sch->ops->disabled(sch);
    }
    return CC_DONE;
}

static int start_subchannel(Subchannel *sch, const Operand *operand)
{
    OperationRequest orb;

    if (!load(operand, &orb, sizeof(orb))) {
        return CC_EXCEPTION;
    }
    if ((be16toh(orb.flags) & ORB_TRANSPORT_MODE) || be32toh(orb.ccw_addr) > INT32_MAX) {
        error_set(operand->errp, 0, "operand exception: the operation request block is invalid");
        return CC_EXCEPTION;
    }
    if (status_is_pending(sch)) {
        return CC_STATUS_PENDING;
    }
    sch->pmcw.intparm = orb.intparm;
    sch->scsw.flags = orb.flags & htobe16(ORB_COPIED_TO_SCSW);
    subchannel_run(sch, be32toh(orb.ccw_addr), be16toh(orb.flags) & ORB_FORMAT_1);
    return CC_DONE;
}

static int test_subchannel(Subchannel *sch, const Operand *operand)
{
    bool pending = status_is_pending(sch);
    bool with_sense = (sch->scsw.device_status & DEVICE_UNIT_CHECK) &&
                      (be32toh(sch->pmcw.characteristics) & PMCW_CONCURRENT_SENSE);
    InterruptionResponse irb = { .scsw = sch->scsw };

    if (with_sense) {
        irb.scsw.flags |= htobe16(SCSW_EXTENDED_CONTROL);
        irb.extended_status[1] =
            htobe32(ERW_CONCURRENT_SENSE | CSS_SENSE_SIZE << ERW_SENSE_COUNT_SHIFT);
        irb.extended_control[0] = sch->sense;
    }
    if (!store(operand, &irb, sizeof(irb))) {
        return CC_EXCEPTION;
    }
    if (with_sense) {
        sch->sense = 0;
    }
    sch->scsw = (StatusWord){ 0 };
    sch->interrupt_pending = false;
    return pending ? CC_DONE : CC_NO_STATUS;
}

static int halt_subchannel(Subchannel *sch, const Operand *operand)
{
    if (status_is_pending(sch)) {
        return CC_STATUS_PENDING;
    }
    subchannel_post_status(sch, SCSW_HALT);
    return CC_DONE;
}

static int clear_subchannel(Subchannel *sch, const Operand *operand)
{
    sch->scsw = (StatusWord){ 0 };
    subchannel_post_status(sch, SCSW_CLEAR);
    return CC_DONE;
}

static bool answer(GString *reply, int cc)
{
    g_string_append_printf(reply, " %d", cc);
    return cc != CC_EXCEPTION;
}

/* Only the low half of the register counts. */
static Subchannel *find_subchannel(const Machine *machine, uint64_t schid, bool must_be_enabled)
{
    Subchannel *sch;

    while ((sch = css_find(css_of(machine), schid)) && !turn_is_free(sch->turn)) {
        turn_wait();
    }
    return sch && (!must_be_enabled || is_enabled(sch)) ? sch : NULL;
}

#define SUBCHANNEL_INSTRUCTION(name, function, must_be_enabled)                                    \
    static bool name(Machine *machine, const uint64_t *args, GString *reply, Error **errp)         \
    {                                                                                              \
        Subchannel *sch = find_subchannel(machine, args[0], must_be_enabled);                      \
        Operand operand = { machine, args[1], errp };                                              \
        TAKE_TURN(sch ? sch->turn : NULL);                                                         \
                                                                                                   \
        return answer(reply, sch ? function(sch, &operand) : CC_NOT_OPERATIONAL);                  \
    }

SUBCHANNEL_INSTRUCTION(stsch, store_subchannel, false)
SUBCHANNEL_INSTRUCTION(msch, modify_subchannel, false)
SUBCHANNEL_INSTRUCTION(ssch, start_subchannel, true)
SUBCHANNEL_INSTRUCTION(tsch, test_subchannel, true)
SUBCHANNEL_INSTRUCTION(hsch, halt_subchannel, true)
SUBCHANNEL_INSTRUCTION(csch, clear_subchannel, true)

/* ---- On the whole subsystem ---- */

static bool take_interruption(ChannelSubsystem *css, unsigned isc, InterruptionCode *code)
{
    uint32_t identification = isc << INTERRUPTION_ISC_SHIFT;

    if (atomic_and(&css->adapter_interrupts, ~(1U << isc)) & (1U << isc)) {
        code->identification = htobe32(identification | INTERRUPTION_ADAPTER);
        return true;
    }
    for (unsigned i = 0; i < css->subchannels->len; i++) {
        Subchannel *sch = css->subchannels->pdata[i];

        if ((be16toh(sch->pmcw.flags) & PMCW_ISC) == isc << PMCW_ISC_SHIFT &&
            status_is_pending(sch) && sch->interrupt_pending) {
            sch->interrupt_pending = false;
            *code = (InterruptionCode){ htobe32(subchannel_id(sch)), sch->pmcw.intparm,
                                        htobe32(identification) };
            return true;
        }
    }
    return false;
}

/* Stores all three words, as an interruption does in the CPU's low memory. */
static bool tpi(Machine *machine, const uint64_t *args, GString *reply, Error **errp)
{
    Operand operand = { machine, args[0], errp };
    InterruptionCode code = { 0 };

    if (!check_operand(&operand, sizeof(code))) {
        return false;
    }
    for (unsigned isc = 0; isc <= CSS_MAX_ISC; isc++) {
        if (take_interruption(css_of(machine), isc, &code)) {
            return store(&operand, &code, sizeof(code)) && answer(reply, CC_INTERRUPTION);
        }
    }
    return answer(reply, CC_NO_INTERRUPTION);
}

static bool stcrw(Machine *machine, const uint64_t *args, GString *reply, Error **errp)
{
    ChannelSubsystem *css = css_of(machine);
    uint32_t word = css->num_reports ? htobe32(css->reports[0]) : 0;

    if (!store(&(Operand){ machine, args[0], errp }, &word, sizeof(word))) {
        return false;
    }
    if (word) {
        memmove(css->reports, css->reports + 1, --css->num_reports * sizeof(word));
    }
    return answer(reply, word ? CC_DONE : CC_NO_STATUS);
}

/* DIAGNOSE 0x500 with a function code, a subchannel and a queue. Answers with 0 or -errno. */
static bool diag500(Machine *machine, const uint64_t *args, GString *reply, Error **errp)
{
    Subchannel *sch = find_subchannel(machine, args[1], true);

    if (args[0] != DIAG_VIRTIO_CCW_NOTIFY) {
        return error_setg(errp, "specification exception: function %" PRIu64 " is unknown",
                          args[0]);
    }
    g_string_append_printf(reply, " %d", sch && sch->ops->kick(sch, args[2]) ? 0 : -EINVAL);
    return true;
}

const BoardCommand css_instructions[] = {
    { "stsch", 2, stsch },     { "msch", 2, msch },
    { "ssch", 2, ssch },       { "tsch", 2, tsch },
    { "hsch", 1, hsch },       { "csch", 1, csch },
    { "tpi", 1, tpi },         { "stcrw", 1, stcrw },
    { "diag500", 3, diag500 }, { 0 },
};
