/* Stable sorting and top-k. An element becomes an *item*: an unsigned key in the wanted order, above the
 * element's index. So no two items are equal, and any way of sorting them gives the same order. */
#include "runtime/kernels/lanes.h"
#include "runtime/kernels/routines.h"

enum {
    /* Up to these, counting the lesser items beats clearing the tables of a radix sort. */
    MOST_RANKED_NARROW = 6,
    MOST_RANKED_WIDE = 24,
    MOST_RANKED_IN_LANES = 64,
    MOST_WITH_SHORT_DIGITS = 511,
    SHORT_DIGIT_BITS = 8,
    LONG_DIGIT_BITS = 11,
    RADIX_BATCH = 8,
    FILTER_LANES = 16,
};

/* The highest bits of a float's key tell few numbers apart. */
#define EXPONENT_BITS(Key) (sizeof(Key) == 4 ? 7 : 10)

/* ---- Keys. Both zeros are one key, and so are all NaNs, which is the greatest. */

static inline uint32_t narrow_key(uint32_t bits, bool is_float) {
    const uint32_t sign = 1U << 31, infinity = 0xffU << 23;
    uint32_t size = bits & ~sign;
    if (!is_float) return bits ^ sign;
    uint32_t negative = 0 - (bits >> 31);
    return size > infinity ? UINT32_MAX : sign + ((size ^ negative) - negative);
}

static inline uint64_t wide_key(uint64_t bits, bool is_float) {
    const uint64_t sign = (uint64_t)1 << 63, infinity = (uint64_t)0x7ff << 52;
    uint64_t size = bits & ~sign;
    if (!is_float) return bits ^ sign;
    uint64_t negative = 0 - (bits >> 63);
    return size > infinity ? UINT64_MAX : sign + ((size ^ negative) - negative);
}

/* ---- A filter for the top k of float32. It turns the elements so that the greater are the better, and
 * passes those above a bar. It passes every NaN, and leaves their place to the keys. */

typedef struct Filter {
    LaneMask turn;
    float bar; /* NaN passes everything */
} Filter;

static inline Floats turned(const Filter *filter, const float *x) {
    return (Floats)((LaneMask)(*(const Floats *)x) ^ filter->turn);
}

static inline unsigned passing_lanes(const Filter *filter, const float *x) {
    Floats bar = all_floats(filter->bar);
    unsigned stopped = 0;
    for (int i = 0; i < FILTER_LANES; i += FLOAT_LANES)
        stopped |= lane_bits(turned(filter, x + i) <= bar) << i;
    return stopped ^ ((1U << FILTER_LANES) - 1);
}

static int64_t key_of_float(float x) {
    uint32_t bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return narrow_key(bits, true);
}

static float float_of_key(int64_t key) {
    const int64_t sign = (int64_t)1 << 31;
    uint32_t bits = (uint32_t)(key < sign ? 2 * sign - key : key - sign);
    float x;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

static int64_t count_above(const Floats *numbers, int64_t vectors, float bar) {
    LaneMask counts = {0};
    for (int64_t i = 0; i < vectors; i++)
        counts -= numbers[i] > all_floats(bar);
    return (int64_t)counts[0] + counts[1] + counts[2] + counts[3];
}

/* By bisection, a bar that at least `wanted` of the numbers are above, and few more. NaN if there is none. */
static float bar_below(const Floats *numbers, int64_t vectors, int64_t wanted) {
    Floats least = numbers[0], most = numbers[0];
    for (int64_t i = 1; i < vectors; i++) {
        least = LESSER_FLOATS(least, numbers[i]);
        most = GREATER_FLOATS(most, numbers[i]);
    }
    int64_t low = key_of_float(-__builtin_inff()) - 1, high = low, probe = INT64_MAX;
    for (int lane = 0; lane < FLOAT_LANES; lane++) {
        high = max_int(high, key_of_float(most[lane]));
        probe = min_int(probe, key_of_float(least[lane]));
    }
    for (; low < probe; probe = (low + high) / 2) {
        int64_t above = count_above(numbers, vectors, float_of_key(probe));
        low = above >= wanted ? probe : low;
        high = above >= wanted ? high : probe;
        if ((uint64_t)(above - wanted) <= (uint64_t)wanted / 4) break;
    }
    return float_of_key(low);
}

static int64_t filter_groups(const Sorting *s) {
    return round_up(2 * s->kept, FILTER_LANES) + FILTER_LANES;
}

static bool is_worth_filtering(const Sorting *s, int64_t length) {
    return length >= 2 * filter_groups(s);
}

/* If the greatest elements of k groups are above a bar, so are the top k. With twice as many groups, few
 * other elements are. `maxima` has room for the capacity. */
static Filter first_filter(const Sorting *s, const float *x, int64_t length, Floats *maxima) {
    int32_t turn = s->falling ? 0 : INT32_MIN;
    Filter filter = {{turn, turn, turn, turn}, __builtin_nanf("")};
    if (!is_worth_filtering(s, length)) return filter;
    int64_t groups = filter_groups(s);
    for (int64_t group = 0; group < groups; group += FILTER_LANES) {
        Floats most[FILTER_LANES / FLOAT_LANES];
        for (int i = 0; i < FILTER_LANES / FLOAT_LANES; i++)
            most[i] = all_floats(-__builtin_inff());
        for (int64_t at = group; at + FILTER_LANES <= length; at += groups)
            for (int i = 0; i < FILTER_LANES / FLOAT_LANES; i++)
                most[i] = GREATER_FLOATS(turned(&filter, x + at + (int64_t)i * FLOAT_LANES), most[i]);
        __builtin_memcpy(maxima + group / FLOAT_LANES, most, sizeof most);
    }
    filter.bar = bar_below(maxima, groups / FLOAT_LANES, s->kept);
    return filter;
}

/* ---- Items of each width */

/* Sorts a few narrow items into `spare`, by counting the lesser keys of a vector of them at a time. Equal
 * keys then take the places from that count on, in their order. */
static void *rank_in_lanes(const void *narrow_items, void *spare, int64_t count) {
    const uint64_t *items = narrow_items;
    int32_t keys[MOST_RANKED_IN_LANES], ranks[MOST_RANKED_IN_LANES];
    uint8_t taken[MOST_RANKED_IN_LANES] = {0};
    for (int64_t i = 0; i < round_up(count, 2 * (int64_t)FLOAT_LANES); i++)
        keys[i] = i < count ? (int32_t)(items[i] >> 32 ^ 1U << 31) : 0;
    for (int64_t i = 0; i < count; i += 2 * (int64_t)FLOAT_LANES) {
        LaneMask own[2], lesser[2] = {{0}};
        __builtin_memcpy(own, keys + i, sizeof own);
        for (int64_t j = 0; j < count; j++) {
            lesser[0] -= own[0] > keys[j];
            lesser[1] -= own[1] > keys[j];
        }
        __builtin_memcpy(ranks + i, lesser, sizeof lesser);
    }
    for (int64_t i = 0; i < count; i++)
        ((uint64_t *)spare)[ranks[i] + taken[ranks[i]]++] = items[i];
    return spare;
}

/* The number of items in the run of the parts from `first` up to `end`. */
static int64_t run_length(const Sorting *s, int64_t first, int64_t end) {
    int64_t elements = min_int(end * s->part_length, s->length) - first * s->part_length;
    return max_int(0, min_int(elements, s->kept));
}

#define Key uint32_t
#define Item uint64_t
#define WIDTH(name) narrow_##name
#include "runtime/kernels/sort_items.h"

__extension__ typedef unsigned __int128 WideItem;

#define Key uint64_t
#define Item WideItem
#define WIDTH(name) wide_##name
#include "runtime/kernels/sort_items.h"

static bool has_wide_items(const Sorting *s) {
    return s->dtype == TJ_FLOAT64 || s->dtype == TJ_INT64;
}

DEFINE_ROUTINE(sort_parts) {
    const Sorting *s = (const Sorting *)parameters;
    for (int64_t task = begin; task < end; task++) {
        if (has_wide_items(s))
            wide_sort_task(s, buffers, task);
        else
            narrow_sort_task(s, buffers, task);
    }
    return 0;
}

DEFINE_ROUTINE(merge_parts) {
    const Sorting *s = (const Sorting *)parameters;
    for (int64_t task = begin; task < end; task++) {
        if (has_wide_items(s))
            wide_merge_task(s, buffers, task);
        else
            narrow_merge_task(s, buffers, task);
    }
    return 0;
}
