/*
 * The features of an x86 CPU, as sets, with the names that QEMU and libvirt give them.
 *
 * Context: any thread.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#define X86_WORD_BITS 32

typedef enum CpuidRegister {
    CPUID_EAX,
    CPUID_EBX,
    CPUID_ECX,
    CPUID_EDX,
} CpuidRegister;

/* The registers that hold features. A migration sends them in this order, so add at the end. */
typedef enum X86Word {
    X86_WORD_1_ECX,
    X86_WORD_1_EDX,
    X86_WORD_6_EAX,
    X86_WORD_7_0_EBX,
    X86_WORD_7_0_ECX,
    X86_WORD_7_0_EDX,
    X86_WORD_7_1_EAX,
    X86_WORD_7_1_EDX,
    X86_WORD_7_2_EDX,
    X86_WORD_XSAVE,
    X86_WORD_KVM,
    X86_WORD_KVM_HINTS,
    X86_WORD_AMD_1_ECX,
    X86_WORD_AMD_1_EDX,
    X86_WORD_AMD_7_EDX,
    X86_WORD_AMD_8_EBX,
    X86_WORD_AMD_21_EAX,
    X86_WORD_AMD_22_EAX,
    X86_WORD_ARCH_CAPABILITIES, /* the lower half of that MSR, and so in no leaf */
    X86_WORDS,
} X86Word;

/* The bits of X86_WORD_1_EDX that an AMD CPU repeats in X86_WORD_AMD_1_EDX. */
#define X86_AMD_REPEATED 0x0183f3ff

typedef struct X86WordInfo {
    uint32_t leaf, index;
    CpuidRegister reg;
    const char *names[X86_WORD_BITS];
} X86WordInfo;

extern const X86WordInfo x86_words[X86_WORDS];

typedef struct X86Features {
    uint32_t words[X86_WORDS];
} X86Features;

X86Features x86_features_or(X86Features a, X86Features b);
X86Features x86_features_and(X86Features a, X86Features b);
X86Features x86_features_without(X86Features a, X86Features b);
bool x86_features_any(X86Features set);

/* Every feature that has a name. */
X86Features x86_features_all(void);
/* A user's @name, in any spelling. The set is empty if there is no such feature. */
X86Features x86_feature_find(const char *name);
/* @names are separated by spaces, and all exist. */
X86Features x86_features_named(const char *names);
bool x86_features_have(X86Features set, const char *name);

/* An object that has @value under each name. Bits without a name are left out. */
json_t *x86_features_json(X86Features set, bool value);
/* The same names, as a NULL-terminated array, and as text for a message. */
GStrv x86_features_list(X86Features set);
char *x86_features_text(X86Features set);
