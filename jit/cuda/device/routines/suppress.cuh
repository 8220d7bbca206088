// Non-maximum suppression, a stage of each set's boxes at a time. All of the GPU strikes out those that overlap a
// box kept in an earlier stage. A block for each set then settles the rest among themselves.
#ifndef TRACEJIT_SUPPRESS
#define TRACEJIT_SUPPRESS

constexpr int BOX_THREADS = 256, BOX_WORDS = BOX_THREADS / 64;

template <class T> struct Box {
    T low[2], high[2];
};

// `boxes` is those of one set, [4, length].
template <class T> INLINE Box<T> box_at(const T *boxes, i64 length, i64 index) {
    return {{boxes[index], boxes[length + index]}, {boxes[2 * length + index], boxes[3 * length + index]}};
}

// The maximum keeps a NaN. It also keeps the product from being fused into a sum, which would move ties.
template <class T> INLINE T box_area(Box<T> box) {
    return maximum<T>(maximum<T>(box.high[0] - box.low[0], 0) * maximum<T>(box.high[1] - box.low[1], 0), 0);
}

template <class T> INLINE bool overlap_too_much(Box<T> a, Box<T> b, T most) {
    T shared = box_area<T>({{maximum(a.low[0], b.low[0]), maximum(a.low[1], b.low[1])},
                            {minimum(a.high[0], b.high[0]), minimum(a.high[1], b.high[1])}});
    return shared / (box_area(a) + box_area(b) - shared) > most;
}

// A warp for each box. `chosen` lists the boxes that each set has kept, and `counts` says how many.
template <class T, class Flag>
INLINE void strike_boxes(const T *boxes, const Flag *candidates, const T *most_overlap, const i64 *most_boxes,
                         Flag *kept, i64 *chosen, i64 *counts, i64 sets, i64 length, i64 first, i64 end) {
    for (i64 warp = ((i64)blockIdx.x * BOX_THREADS + threadIdx.x) / 32; warp < sets * (end - first);
         warp += (i64)gridDim.x * BOX_THREADS / 32) {
        i64 set = warp / (end - first), index = first + warp % (end - first), count = counts[set];
        const T *own = boxes + 4 * set * length;
        Box<T> box = box_at(own, length, index);
        int is_struck = !candidates[set * length + index] || count >= *most_boxes;
        for (i64 i = threadIdx.x % 32; i < count && !is_struck; i += 32)
            is_struck = overlap_too_much(box_at(own, length, chosen[set * length + i]), box, *most_overlap);
        is_struck = across_lanes<32, 1>(is_struck, [](int a, int b) { return a | b; });
        if (threadIdx.x % 32 == 0) kept[set * length + index] = !is_struck;
    }
}

// What a block knows of a tile of boxes, which has one for each thread.
struct BoxTile {
    u64 rivals[BOX_THREADS][BOX_WORDS]; // for each, a bit for the earlier ones that overlap it
    i64 slots[BOX_THREADS];             // negative once it is dropped, and in the end its place in `chosen`
    i64 count;
};

// The one part that has to go in order, by one thread.
INLINE void settle_tile(BoxTile *tile, int size, i64 count, i64 most) {
    u64 taken[BOX_WORDS] = {};
    for (int i = 0; i < size; i++) {
        if (tile->slots[i] < 0) continue;
        u64 beaten = count >= most;
        for (int word = 0; word < BOX_WORDS; word++) beaten |= tile->rivals[i][word] & taken[word];
        tile->slots[i] = beaten ? -1 : count++;
        for (int word = 0; word < BOX_WORDS; word++) taken[word] |= (u64)(!beaten && word == i / 64) << i % 64;
    }
    tile->count = count;
}

template <class T, class Flag>
INLINE void keep_boxes(const T *boxes, const Flag *candidates, const T *most_overlap, const i64 *most_boxes,
                       Flag *kept, i64 *chosen, i64 *counts, i64 sets, i64 length, i64 first, i64 end) {
    BoxTile *tile = (BoxTile *)shared_memory;
    for (i64 set = blockIdx.x; set < sets; set += gridDim.x) {
        const T *own = boxes + 4 * set * length;
        const Flag *left = (first ? kept : candidates) + set * length;
        i64 earlier = first ? counts[set] : 0, count = earlier;
        for (i64 start = first; start < end; start += BOX_THREADS) {
            i64 index = start + threadIdx.x;
            bool is_left = index < end && left[index] && count < *most_boxes;
            Box<T> box = box_at(own, length, minimum(index, end - 1));
            for (i64 i = earlier; i < count && is_left; i++)
                is_left = !overlap_too_much(box_at(own, length, chosen[set * length + i]), box, *most_overlap);
            for (int word = 0; word < BOX_WORDS && is_left; word++) {
                u64 rivals = 0;
                for (int i = 64 * word; i < minimum<int>(64 * word + 64, threadIdx.x); i++)
                    rivals |= (u64)overlap_too_much(box_at(own, length, start + i), box, *most_overlap) << i % 64;
                tile->rivals[threadIdx.x][word] = rivals;
            }
            tile->slots[threadIdx.x] = is_left ? 0 : -1;
            __syncthreads();
            if (threadIdx.x == 0) settle_tile(tile, (int)minimum<i64>(end - start, BOX_THREADS), count, *most_boxes);
            __syncthreads();
            i64 slot = tile->slots[threadIdx.x];
            count = tile->count;
            if (index < end) kept[set * length + index] = slot >= 0;
            if (slot >= 0) chosen[set * length + slot] = index;
            __syncthreads();
        }
        if (threadIdx.x == 0) counts[set] = count;
    }
}

#endif
