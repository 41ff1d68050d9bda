/*
 * One bit for each granule of a disk, in two levels, so that a search costs what is set.
 *
 * Offsets and lengths are in bytes. Any thread may set, clear and search at the same time.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#pragma once

#include "util/error.h"

#define BITS_PER_WORD 64
/* Of memory that another process may get, the first bytes are left to the owner. */
#define BITS_HEADER_BYTES 4096

typedef struct Bits {
    uint64_t *words;
    uint64_t *summary; /* a bit for each word that has ever been set */
    uint64_t size;
    unsigned shift;
    int fd;           /* a memfd, or -1 */
    void *header;     /* the start of its mapping */
    bool handed_over; /* to the next process, so bits_free() leaves the header as it is */
} Bits;

/* Whether it would take 512 MiB at most. */
bool bits_fit(uint64_t size, unsigned shift);
/* The least shift from @shift on at which it takes 32 MiB at most. */
unsigned bits_modest_shift(uint64_t size, unsigned shift);

/* All clear. Memory is used only where bits have been set. */
Bits *bits_new(uint64_t size, unsigned shift);
/* The same in a memfd. NULL if there is none to be had. */
Bits *bits_new_shared(uint64_t size, unsigned shift);
/* What such a memfd holds, or NULL. It borrows @fd. */
Bits *bits_map(int fd, uint64_t size, unsigned shift);
/* Zero the first word of the header, if there is one. */
void bits_revoke(Bits *bits);
void bits_free(Bits *bits);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Bits, bits_free)

static inline uint64_t bits_granule(const Bits *bits)
{
    return BIT(bits->shift);
}

/* These work on every granule that the range touches, and return the bytes of those that changed.
 */
uint64_t bits_set(Bits *bits, uint64_t offset, uint64_t bytes);
uint64_t bits_clear(Bits *bits, uint64_t offset, uint64_t bytes);
/* Set what is set in @from, whose granule and size may be others. */
void bits_merge(Bits *bits, const Bits *from);

/* The first offset from @offset on that is set, or clear; else @end. */
uint64_t bits_next_set(const Bits *bits, uint64_t offset, uint64_t end);
uint64_t bits_next_clear(const Bits *bits, uint64_t offset, uint64_t end);
uint64_t bits_count(const Bits *bits);

/* For storing: the index of the first word from @index on that is not 0, or else bits_words(). */
uint64_t bits_next_word(const Bits *bits, uint64_t index);
uint64_t bits_words(const Bits *bits);
/* For loading. What lies past the end is dropped. */
void bits_or_word(Bits *bits, uint64_t index, uint64_t word);

static inline bool bits_any(const Bits *bits, uint64_t offset, uint64_t bytes)
{
    return bits_next_set(bits, offset, offset + bytes) < offset + bytes;
}

static inline bool bits_get(const Bits *bits, uint64_t offset)
{
    uint64_t bit = offset >> bits->shift;

    return load_acquire(&bits->words[bit / BITS_PER_WORD]) >> bit % BITS_PER_WORD & 1;
}
