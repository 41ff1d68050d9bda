/*
 * One bit for each granule of a disk, in two levels.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#include "block/bits.h"

#include <sys/mman.h>
#include <sys/stat.h>

#define MAX_BITS BIT(32)
#define MODEST_BITS BIT(28)

static uint64_t bit_count(const Bits *bits)
{
    return DIV_ROUND_UP(bits->size, bits_granule(bits));
}

uint64_t bits_words(const Bits *bits)
{
    return DIV_ROUND_UP(bit_count(bits), BITS_PER_WORD);
}

static uint64_t summary_words(const Bits *bits)
{
    return bits_words(bits) / BITS_PER_WORD + 1;
}

static size_t memory_bytes(const Bits *bits)
{
    return (summary_words(bits) + bits_words(bits)) * sizeof(uint64_t);
}

bool bits_fit(uint64_t size, unsigned shift)
{
    return size >> shift <= MAX_BITS;
}

unsigned bits_modest_shift(uint64_t size, unsigned shift)
{
    while (size >> shift > MODEST_BITS) {
        shift++;
    }
    return shift;
}

/* ---- Memory ---- */

static Bits *place(Bits shape, void *memory)
{
    shape.summary = memory;
    shape.words = shape.summary + summary_words(&shape);
    return g_memdup2(&shape, sizeof(shape));
}

Bits *bits_new(uint64_t size, unsigned shift)
{
    Bits shape = { .size = size, .shift = shift, .fd = -1 };

    return place(shape, g_malloc0(memory_bytes(&shape)));
}

Bits *bits_map(int fd, uint64_t size, unsigned shift)
{
    Bits shape = { .size = size, .shift = shift, .fd = -1 };
    size_t bytes = BITS_HEADER_BYTES + memory_bytes(&shape);
    struct stat st;

    if (fstat(fd, &st) || (uint64_t)st.st_size != bytes) {
        return NULL;
    }
    shape.header = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return shape.header == MAP_FAILED ? NULL
                                      : place(shape, (char *)shape.header + BITS_HEADER_BYTES);
}

Bits *bits_new_shared(uint64_t size, unsigned shift)
{
    off_t bytes = BITS_HEADER_BYTES + (off_t)memory_bytes(&(Bits){ .size = size, .shift = shift });
    AUTO_CLOSE int fd = memfd_create("bitmap", MFD_CLOEXEC);
    Bits *bits = fd < 0 || ftruncate(fd, bytes) ? NULL : bits_map(fd, size, shift);

    if (bits) {
        bits->fd = g_steal_fd(&fd);
    }
    return bits;
}

void bits_revoke(Bits *bits)
{
    if (bits->header) {
        store_release((uint64_t *)bits->header, 0);
    }
}

void bits_free(Bits *bits)
{
    if (!bits->handed_over) {
        bits_revoke(bits);
    }
    if (bits->header) {
        munmap(bits->header, BITS_HEADER_BYTES + memory_bytes(bits));
    } else {
        g_free(bits->summary);
    }
    close_fd(&bits->fd);
    g_free(bits);
}

/* ---- Changing ---- */

/* Returns the bits that were clear. The summary comes first, for a process that is killed. */
static uint64_t set_word(Bits *bits, uint64_t index, uint64_t mask)
{
    uint64_t *summary = &bits->summary[index / BITS_PER_WORD];

    if (!(mask & ~load_relaxed(&bits->words[index]))) {
        return 0;
    }
    if (!(load_relaxed(summary) & BIT(index % BITS_PER_WORD))) {
        atomic_or(summary, BIT(index % BITS_PER_WORD));
    }
    return mask & ~atomic_or(&bits->words[index], mask);
}

static uint64_t clear_word(Bits *bits, uint64_t index, uint64_t mask)
{
    return load_relaxed(&bits->words[index]) & mask ? atomic_and(&bits->words[index], ~mask) & mask
                                                    : 0;
}

/* The bytes of the disk that the bits @mask of a word stand for. */
static uint64_t covered(const Bits *bits, uint64_t index, uint64_t mask)
{
    uint64_t last = bit_count(bits) - 1;
    bool has_last = index == last / BITS_PER_WORD && (mask & BIT(last % BITS_PER_WORD));

    return ((uint64_t)__builtin_popcountll(mask) << bits->shift) -
           (has_last ? ((last + 1) << bits->shift) - bits->size : 0);
}

static uint64_t change(Bits *bits, uint64_t offset, uint64_t bytes, bool set)
{
    uint64_t end = MIN(offset + bytes, bits->size), total = 0;
    uint64_t last = (end - 1) >> bits->shift;

    for (uint64_t bit = offset >> bits->shift; offset < end && bit <= last;) {
        uint64_t index = bit / BITS_PER_WORD;
        uint64_t count = MIN(BITS_PER_WORD - bit % BITS_PER_WORD, last + 1 - bit);
        uint64_t mask = UINT64_MAX >> (BITS_PER_WORD - count) << bit % BITS_PER_WORD;

        mask = set ? set_word(bits, index, mask) : clear_word(bits, index, mask);
        total += mask ? covered(bits, index, mask) : 0;
        bit += count;
    }
    return total;
}

uint64_t bits_set(Bits *bits, uint64_t offset, uint64_t bytes)
{
    return change(bits, offset, bytes, true);
}

uint64_t bits_clear(Bits *bits, uint64_t offset, uint64_t bytes)
{
    return change(bits, offset, bytes, false);
}

void bits_or_word(Bits *bits, uint64_t index, uint64_t word)
{
    if (index < bits_words(bits)) {
        uint64_t left = bit_count(bits) - index * BITS_PER_WORD;

        set_word(bits, index, left < BITS_PER_WORD ? word & (BIT(left) - 1) : word);
    }
}

void bits_merge(Bits *bits, const Bits *from)
{
    if (bits->shift == from->shift) {
        for (uint64_t i = 0; (i = bits_next_word(from, i)) < bits_words(from); i++) {
            bits_or_word(bits, i, load_relaxed(&from->words[i]));
        }
        return;
    }
    for (uint64_t at = 0, end; (at = bits_next_set(from, at, from->size)) < from->size; at = end) {
        end = bits_next_clear(from, at, from->size);
        bits_set(bits, at, end - at);
    }
}

/* ---- Searching ---- */

static uint64_t next_word_before(const Bits *bits, uint64_t index, uint64_t limit)
{
    while (index < limit) {
        uint64_t rest =
            load_relaxed(&bits->summary[index / BITS_PER_WORD]) >> index % BITS_PER_WORD;

        if (!rest) {
            index = ALIGN_UP(index + 1, BITS_PER_WORD);
            continue;
        }
        index += __builtin_ctzll(rest);
        if (index >= limit || load_relaxed(&bits->words[index])) {
            break;
        }
        index++;
    }
    return MIN(index, limit);
}

uint64_t bits_next_word(const Bits *bits, uint64_t index)
{
    return next_word_before(bits, index, bits_words(bits));
}

static uint64_t search(const Bits *bits, uint64_t offset, uint64_t end, bool set)
{
    uint64_t stop = DIV_ROUND_UP(MIN(end, bits->size), bits_granule(bits));

    for (uint64_t bit = offset >> bits->shift; offset < end && bit < stop;) {
        uint64_t index = bit / BITS_PER_WORD, word = load_acquire(&bits->words[index]);
        uint64_t rest = (set ? word : ~word) >> bit % BITS_PER_WORD;

        if (rest) {
            bit += __builtin_ctzll(rest);
            return bit < stop ? MAX(offset, bit << bits->shift) : end;
        }
        index =
            set ? next_word_before(bits, index + 1, DIV_ROUND_UP(stop, BITS_PER_WORD)) : index + 1;
        bit = index * BITS_PER_WORD;
    }
    return end;
}

uint64_t bits_next_set(const Bits *bits, uint64_t offset, uint64_t end)
{
    return search(bits, offset, end, true);
}

uint64_t bits_next_clear(const Bits *bits, uint64_t offset, uint64_t end)
{
    return search(bits, offset, end, false);
}

uint64_t bits_count(const Bits *bits)
{
    uint64_t total = 0;

    for (uint64_t i = 0; (i = bits_next_word(bits, i)) < bits_words(bits); i++) {
        total += covered(bits, i, load_relaxed(&bits->words[i]));
    }
    return total;
}
