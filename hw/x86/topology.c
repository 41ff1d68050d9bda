/*
 * From a vCPU's number to its APIC id.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "hw/x86/x86.h"

static unsigned bits_for(unsigned count)
{
    return count > 1 ? g_bit_storage(count - 1) : 0;
}

X86ApicLayout x86_apic_layout(const CpuTopology *smp)
{
    X86ApicLayout layout;

    layout.core_shift = bits_for(smp->threads);
    layout.die_shift = layout.core_shift + bits_for(smp->cores);
    layout.socket_shift = layout.die_shift + bits_for(smp->dies);
    return layout;
}

unsigned x86_apic_id(const CpuTopology *smp, unsigned cpu)
{
    X86ApicLayout layout = x86_apic_layout(smp);
    unsigned core = cpu / smp->threads;
    unsigned die = core / smp->cores;
    unsigned socket = die / smp->dies;

    return cpu % smp->threads | core % smp->cores << layout.core_shift |
           die % smp->dies << layout.die_shift | socket << layout.socket_shift;
}
