/* The part of sort.c that depends on the width of an item. It is included once for each, after `Key`, `Item`
 * and WIDTH(name) have been defined. */

static inline Key WIDTH(key_in)(Item item) {
    return (Key)(item >> 8 * sizeof(Key));
}

static inline Item WIDTH(item_at)(const void *row, int64_t index, bool is_float, bool falling) {
    Key bits;
    __builtin_memcpy(&bits, (const Key *)row + index, sizeof bits);
    Key key = WIDTH(key)(bits, is_float) ^ (0 - (Key)falling);
    return (Item)key << 8 * sizeof(Key) | (uint32_t)index;
}

/* ---- Sorting. Each of these is given items whose equal keys are in order, and returns whichever of the two
 * buffers holds the result. */

static Item *WIDTH(rank_sort)(Item *items, Item *spare, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t rank = 0;
        for (int64_t j = 0; j < count; j++)
            rank += items[j] < items[i];
        spare[rank] = items[i];
    }
    return spare;
}

typedef struct WIDTH(Digit) {
    Key least, mask;
    int shift;
} WIDTH(Digit);

/* Counts a batch of items in `places`, or with `sorted` also moves them there. All are loaded before the
 * first store, since a processor that does not guess whether a load depends on a store would else take them
 * one by one. */
SPECIALIZED void WIDTH(tally)(const Item *items, int batch, WIDTH(Digit) digit, uint32_t *places,
                              Item *sorted) {
    Item loaded[RADIX_BATCH];
    uint32_t found[RADIX_BATCH];
    for (int i = 0; i < batch; i++)
        loaded[i] = items[i];
    for (int i = 0; i < batch; i++)
        found[i] = places[(WIDTH(key_in)(loaded[i]) - digit.least) >> digit.shift & digit.mask]++;
    for (int i = 0; sorted && i < batch; i++)
        sorted[found[i]] = loaded[i];
}

SPECIALIZED void WIDTH(tally_all)(const Item *items, int64_t count, WIDTH(Digit) digit, uint32_t *places,
                                  Item *sorted) {
    int64_t i = 0;
    for (; i + RADIX_BATCH <= count; i += RADIX_BATCH)
        WIDTH(tally)(items + i, RADIX_BATCH, digit, places, sorted);
    for (; i < count; i++)
        WIDTH(tally)(items + i, 1, digit, places, sorted);
}

/* Orders by one digit. It is not inlined, so that its table is no part of the frames of a recursion. */
static __attribute__((noinline, nonnull)) void WIDTH(distribute)(const Item *items, Item *sorted,
                                                                 int64_t count, WIDTH(Digit) digit) {
    uint32_t starts[1 << LONG_DIGIT_BITS];
    __builtin_memset(starts, 0, sizeof *starts * (digit.mask + 1));
    WIDTH(tally_all)(items, count, digit, starts, NULL);
    for (uint32_t value = 0, start = 0; value <= digit.mask; value++) {
        uint32_t size = starts[value];
        starts[value] = start;
        start += size;
    }
    WIDTH(tally_all)(items, count, digit, starts, sorted);
}

static void WIDTH(sort)(Item *items, Item *spare, int64_t count, int64_t kept);

/* The items are in order but for the bits below `shift`. Sorts each run that those bits put out of order. */
static void WIDTH(sort_runs)(Item *items, Item *spare, int64_t count, Key least, int shift) {
    for (int64_t end = 1; end < count; end++) {
        if (items[end - 1] < items[end]) continue;
        Key prefix = (WIDTH(key_in)(items[end]) - least) >> shift;
        int64_t first = end - 1;
        while (first > 0 && (WIDTH(key_in)(items[first - 1]) - least) >> shift == prefix)
            first--;
        while (end < count && (WIDTH(key_in)(items[end]) - least) >> shift == prefix)
            end++;
        WIDTH(sort)(items + first, spare + first, end - first, end - first);
    }
}

/* Only the bits in which the keys differ make digits, so small integers take few passes. Of those, only the
 * highest do, as many as tell most of the items apart. */
static Item *WIDTH(radix_sort)(Item *items, Item *spare, int64_t count) {
    Key least = WIDTH(key_in)(items[0]), most = least, differing = 0;
    for (int64_t i = 1; i < count; i++) {
        Key key = WIDTH(key_in)(items[i]);
        differing |= key ^ WIDTH(key_in)(items[0]);
        least = key < least ? key : least;
        most = key > most ? key : most;
    }
    if (!differing) return items;
    int lowest = __builtin_ctzll(differing), top = 64 - __builtin_clzll(most - least);
    int64_t widest = count > MOST_WITH_SHORT_DIGITS ? LONG_DIGIT_BITS : SHORT_DIGIT_BITS;
    int64_t telling = 64 - __builtin_clzll((uint64_t)count) + EXPONENT_BITS(Key);
    int64_t passes = ceil_div(min_int(top - lowest, telling), widest);
    int bits = (int)min_int(widest, ceil_div(top - lowest, passes));
    int first_shift = (int)max_int(lowest, top - passes * bits);
    for (int shift = first_shift; shift < top; shift += bits) {
        WIDTH(distribute)(items, spare, count, (WIDTH(Digit)){least, ((Key)1 << bits) - 1, shift});
        Item *sorted = spare;
        spare = items;
        items = sorted;
    }
    if (first_shift > lowest) WIDTH(sort_runs)(items, spare, count, least, first_shift);
    return items;
}

/* Leaves the first `kept` of the order in `items`. */
static void WIDTH(sort)(Item *items, Item *spare, int64_t count, int64_t kept) {
    const Item *sorted;
    if (count <= (sizeof(Key) == 4 ? MOST_RANKED_NARROW : MOST_RANKED_WIDE))
        sorted = WIDTH(rank_sort)(items, spare, count);
    else if (sizeof(Key) == 4 && count <= MOST_RANKED_IN_LANES)
        sorted = rank_in_lanes(items, spare, count);
    else
        sorted = WIDTH(radix_sort)(items, spare, count);
    if (sorted != items) __builtin_memcpy(items, sorted, (size_t)min_int(count, kept) * sizeof *items);
}

/* Collects items among which the first `kept` are, and returns their number. Whenever the room is full, it
 * keeps only the best, and from then on takes nothing worse. That frees most of the room, so the time is
 * linear. */
static int64_t WIDTH(select)(const Sorting *s, const void *row, int64_t first, int64_t end, Item *items,
                             Item *spare) {
    bool falling = s->falling, is_float = s->dtype != TJ_INT32 && s->dtype != TJ_INT64;
    bool is_filtered = s->dtype == TJ_FLOAT32;
    const float *floats = row;
    Filter filter = {{0}};
    if (is_filtered) filter = first_filter(s, floats + first, end - first, (Floats *)spare);
    int64_t count = 0, nearly_full = s->capacity - FILTER_LANES;
    Item limit = ~(Item)0;
    for (int64_t at = first; at < end; at += FILTER_LANES) {
        unsigned lanes = is_filtered && at + FILTER_LANES <= end
                             ? passing_lanes(&filter, floats + at)
                             : (1U << min_int(FILTER_LANES, end - at)) - 1;
        for (; lanes; lanes &= lanes - 1) {
            Item item = WIDTH(item_at)(row, at + __builtin_ctz(lanes), is_float, falling);
            items[count] = item;
            count += item < limit;
        }
        if (count <= nearly_full) continue;
        WIDTH(sort)(items, spare, count, s->kept);
        count = s->kept;
        limit = items[count - 1];
        if (is_filtered) filter.bar = falling ? floats[(uint32_t)limit] : -floats[(uint32_t)limit];
    }
    return count;
}

static int64_t WIDTH(load)(const Sorting *s, const void *row, int64_t first, int64_t end, Item *items) {
    bool falling = s->falling, is_float = s->dtype != TJ_INT32 && s->dtype != TJ_INT64;
    for (int64_t i = first; i < end; i++)
        items[i - first] = WIDTH(item_at)(row, i, is_float, falling);
    return end - first;
}

static void WIDTH(write_order)(const Item *items, int64_t count, int64_t *order) {
    for (int64_t i = 0; i < count; i++)
        order[i] = (uint32_t)items[i];
}

static void WIDTH(sort_task)(const Sorting *s, void *const *buffers, int64_t task) {
    Item *items = (Item *)buffers[2] + task * s->capacity, *spare = (Item *)buffers[3] + task * s->capacity;
    int64_t units = s->rows * s->parts, first_unit = share_start(units, s->tasks, task),
            end_unit = share_start(units, s->tasks, task + 1);
    /* A task has whole rows, or else one part. */
    int64_t first_row = first_unit / s->parts, part = first_unit % s->parts;
    for (int64_t unit = first_unit; unit < end_unit; unit++) {
        int64_t first = part * s->part_length, end = min_int(first + s->part_length, s->length);
        const Key *row = (const Key *)buffers[0] + (first_row + unit - first_unit) * s->length;
        bool selects =
            end - first > s->capacity || (s->dtype == TJ_FLOAT32 && is_worth_filtering(s, end - first));
        int64_t count = selects ? WIDTH(select)(s, row, first, end, items, spare)
                                : WIDTH(load)(s, row, first, end, items);
        WIDTH(sort)(items, spare, count, s->kept);
        if (s->parts == 1) WIDTH(write_order)(items, s->kept, (int64_t *)buffers[1] + unit * s->kept);
    }
}

/* ---- Merging. Each task makes a stretch of the merged run, and finds by bisection where its items start. */

/* How many of the first `count` merged items come from the left run. */
static int64_t WIDTH(from_left)(const Item *left, int64_t left_count, const Item *right, int64_t right_count,
                                int64_t count) {
    int64_t low = max_int(0, count - right_count), high = min_int(count, left_count);
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (left[middle] < right[count - 1 - middle])
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void WIDTH(merge_task)(const Sorting *s, void *const *buffers, int64_t task) {
    int64_t row = task / s->parts, part = task % s->parts;
    int64_t first_part = part - part % (2 * s->span), middle_part = min_int(first_part + s->span, s->parts),
            end_part = min_int(first_part + 2 * s->span, s->parts);
    int64_t left_count = run_length(s, first_part, middle_part),
            right_count = run_length(s, middle_part, end_part), count = run_length(s, first_part, end_part);
    int64_t first = share_start(count, end_part - first_part, part - first_part),
            end = share_start(count, end_part - first_part, part - first_part + 1);

    int64_t offset = (row * s->parts + first_part) * s->capacity;
    const Item *left = (const Item *)buffers[0] + offset,
               *right = left + (middle_part - first_part) * s->capacity;
    Item *merged = (Item *)buffers[2] + offset;
    int64_t i = WIDTH(from_left)(left, left_count, right, right_count, first), j = first - i;
    while (i + j < end && i < left_count && j < right_count) {
        Item a = left[i], b = right[j];
        merged[i + j] = a < b ? a : b;
        i += a < b;
        j += a > b;
    }
    const Item *rest = i < left_count ? left + i : right + j;
    __builtin_memcpy(merged + i + j, rest, (size_t)(end - i - j) * sizeof *rest);
    if (2 * s->span >= s->parts)
        WIDTH(write_order)(merged + first, end - first, (int64_t *)buffers[1] + row * s->kept + first);
}

#undef Key
#undef Item
#undef WIDTH
