/* Finding indices: those of the true elements of a mask, and those of numbers among sorted bounds. */
#include "runtime/kernels/lanes.h"
#include "runtime/kernels/routines.h"

enum { WORD_BITS = 64, SEARCHED_TOGETHER = 8 };

/* ---- Compaction. A mask is read as words of bits, so a loop ends once a word rather than branch on each
 * element. */

static inline uint64_t mask_word(const char *mask, int64_t at, int64_t end) {
    uint64_t word = 0;
    if (at + WORD_BITS <= end) {
        for (int i = 0; i < WORD_BITS; i += BYTE_LANES)
            word |= (uint64_t)nonzero_byte_bits(*(const Bytes *)(mask + at + i)) << i;
    } else {
        for (int i = 0; at + i < end; i++)
            word |= (uint64_t)(mask[at + i] != 0) << i;
    }
    return word;
}

/* The first level of x86-64 has no instruction for it. */
static inline int64_t count_bits(uint64_t word) {
    word -= word >> 1 & 0x5555555555555555U;
    word = (word & 0x3333333333333333U) + (word >> 2 & 0x3333333333333333U);
    return (int64_t)(((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0fU) * 0x0101010101010101U >> 56);
}

DEFINE_ROUTINE(count_true) {
    const Compaction *c = (const Compaction *)parameters;
    for (int64_t part = begin; part < end; part++) {
        int64_t count = 0, part_end = min_int((part + 1) * c->part_length, c->length);
        for (int64_t at = part * c->part_length; at < part_end; at += WORD_BITS)
            count += count_bits(mask_word(buffers[0], at, part_end));
        ((int64_t *)buffers[1])[part] = count;
    }
    return 0;
}

DEFINE_ROUTINE(list_true) {
    const Compaction c = *(const Compaction *)parameters;
    const int64_t *counts = buffers[1];
    int64_t *indices = buffers[2], next = 0, parts_end = min_int(end * c.part_length, c.length);
    for (int64_t part = 0; part < begin; part++)
        next += counts[part];
    for (int64_t at = begin * c.part_length; at < parts_end && next < c.room; at += WORD_BITS)
        for (uint64_t word = mask_word(buffers[0], at, parts_end); word && next < c.room; word &= word - 1)
            indices[next++] = at + __builtin_ctzll(word);
    if (parts_end == c.length && next < c.room)
        __builtin_memset(indices + next, 0, (size_t)(c.room - next) * sizeof *indices);
    return 0;
}

/* ---- Binary search, without a branch. A probe waits for the one before it, so several searches go together.
 */

SPECIALIZED bool search_passes(tj_dtype dtype, bool passes_equal, const void *bounds, int64_t bound,
                               const void *x, int64_t at) {
#define PASSES(Type)                                                         \
    (passes_equal ? !(((const Type *)x)[at] < ((const Type *)bounds)[bound]) \
                  : !(((const Type *)x)[at] <= ((const Type *)bounds)[bound]))
    if (dtype == TJ_FLOAT32) return PASSES(float);
    return dtype == TJ_FLOAT64 ? PASSES(double) : PASSES(int64_t);
#undef PASSES
}

/* For `count` elements of one row, from `at` on. */
SPECIALIZED void search_together(tj_dtype dtype, bool passes_equal, const Searching *s, void *const *buffers,
                                 int64_t at, int64_t count) {
    int64_t length = s->length, row = at / s->count * length, starts[SEARCHED_TOGETHER],
            ends[SEARCHED_TOGETHER];
    for (int64_t i = 0; i < count; i++) {
        starts[i] = 0;
        ends[i] = length;
    }
    for (int64_t left = length; left; left /= 2) {
        for (int64_t i = 0; i < count; i++) {
            int64_t middle = (starts[i] + ends[i]) >> 1;
            int64_t passed = -(int64_t)search_passes(dtype, passes_equal, buffers[0],
                                                     row + min_int(middle, length - 1), buffers[1], at + i);
            starts[i] += (min_int(middle + 1, ends[i]) - starts[i]) & passed;
            ends[i] = middle + ((ends[i] - middle) & passed);
        }
    }
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)buffers[2])[at + i] = starts[i];
}

SPECIALIZED void search_range(tj_dtype dtype, const Searching *s, void *const *buffers, int64_t at,
                              int64_t end) {
    for (int64_t count; at < end; at += count) {
        count = min_int(SEARCHED_TOGETHER, min_int(end - at, s->count - at % s->count));
        if (s->passes_equal)
            search_together(dtype, true, s, buffers, at, count);
        else
            search_together(dtype, false, s, buffers, at, count);
    }
}

DEFINE_ROUTINE(search_rows) {
    const Searching *s = (const Searching *)parameters;
    int64_t first = share_start(s->rows * s->count, s->tasks, begin),
            last = share_start(s->rows * s->count, s->tasks, end);
    if (s->dtype == TJ_FLOAT32)
        search_range(TJ_FLOAT32, s, buffers, first, last);
    else if (s->dtype == TJ_FLOAT64)
        search_range(TJ_FLOAT64, s, buffers, first, last);
    else
        search_range(TJ_INT64, s, buffers, first, last);
    return 0;
}
