// Stable sorting and top-k. A block sorts a tile in shared memory, and runs are then merged in pairs. Each run
// keeps only its first `kept` items. An item is a key and an index, so no two are equal.
#ifndef TRACEJIT_SORT
#define TRACEJIT_SORT

constexpr int SORT_THREADS = 256, SORT_TILE = 1024, MERGED_A_THREAD = 8;

// Unsigned, in the order of the numbers. Both zeros are one key, and so are all NaNs, which is the greatest.
INLINE u32 sort_key(i32 x) { return (u32)x ^ 1u << 31; }
INLINE u64 sort_key(i64 x) { return (u64)x ^ 1ull << 63; }

template <class Key> INLINE Key float_key(Key bits, Key infinity) {
    Key sign = (Key)1 << (8 * sizeof(Key) - 1), size = bits & ~sign;
    return size > infinity ? ~(Key)0 : bits & sign ? sign - size : sign + size;
}

INLINE u32 sort_key(f32 x) { return float_key(bit_cast<u32>(x), 0xffu << 23); }
INLINE u64 sort_key(f64 x) { return float_key(bit_cast<u64>(x), 0x7ffull << 52); }

template <class T> struct alignas(2 * sizeof(T)) SortItem {
    using Key = decltype(sort_key(T()));
    Key key, index;
};

template <class T> INLINE bool comes_before(SortItem<T> a, SortItem<T> b) {
    return a.key < b.key || (a.key == b.key && a.index < b.index);
}

// A bitonic network on each stretch of `width` items. A merge starts by mirroring its run, so all comparisons
// point one way.
template <class T> INLINE void sort_stretches(SortItem<T> *tile, int width) {
    for (int run = 2; run <= width; run *= 2) {
        for (int distance = run / 2; distance > 0; distance /= 2) {
            for (int pair = threadIdx.x; pair < SORT_TILE / 2; pair += SORT_THREADS) {
                int low = 2 * pair - (pair & (distance - 1)), high = low ^ (2 * distance == run ? run - 1 : distance);
                SortItem<T> a = tile[low], b = tile[high];
                if (comes_before(b, a)) {
                    tile[low] = b;
                    tile[high] = a;
                }
            }
            __syncthreads();
        }
    }
}

// Short rows share a tile. A row of one tile gets its order, and a longer one a run for each tile.
template <class T>
INLINE void sort_tiles(const T *x, i64 *order, T *runs, i64 rows, i64 length, i64 kept, i64 falling) {
    using Key = typename SortItem<T>::Key;
    SortItem<T> *tile = (SortItem<T> *)shared_memory;
    int shift = 0;
    while (1 << shift < minimum<i64>(length, SORT_TILE)) shift++;
    int width = 1 << shift, together = SORT_TILE >> shift;
    i64 tiles = (length + SORT_TILE - 1) / SORT_TILE, slot = minimum<i64>(kept, SORT_TILE);
    for (i64 first = (i64)blockIdx.x * together; first < rows * tiles; first += (i64)gridDim.x * together) {
        i64 row = first / tiles, start = first % tiles * SORT_TILE;
        for (int i = threadIdx.x; i < SORT_TILE; i += SORT_THREADS) {
            i64 own_row = row + (i >> shift), index = start + (i & (width - 1));
            SortItem<T> item = {~(Key)0, ~(Key)0};
            if (own_row < rows && index < length)
                item = {sort_key(x[own_row * length + index]) ^ (falling ? ~(Key)0 : 0), (Key)index};
            tile[i] = item;
        }
        __syncthreads();
        sort_stretches(tile, width);
        for (int i = threadIdx.x; i < SORT_TILE; i += SORT_THREADS) {
            i64 unit = first + (i >> shift), rank = i & (width - 1);
            if (unit >= rows * tiles || rank >= slot) continue;
            if (tiles == 1)
                order[unit * kept + rank] = tile[i].index;
            else
                ((SortItem<T> *)runs)[unit * slot + rank] = tile[i];
        }
        __syncthreads();
    }
}

// Joins pairs of runs that each come from `span` elements. A thread makes a few items of the merged run, and finds
// by bisection where they start. The last pass writes the order.
template <class T>
INLINE void merge_runs(const T *runs, i64 *order, T *merged, i64 rows, i64 length, i64 kept, i64 span) {
    i64 tiles = (length + SORT_TILE - 1) / SORT_TILE, slot = minimum<i64>(kept, SORT_TILE);
    i64 pairs = (length + 2 * span - 1) / (2 * span);
    i64 threads = (minimum(kept, 2 * span) + MERGED_A_THREAD - 1) / MERGED_A_THREAD;
    for (i64 thread = (i64)blockIdx.x * SORT_THREADS + threadIdx.x; thread < rows * pairs * threads;
         thread += (i64)gridDim.x * SORT_THREADS) {
        i64 row = thread / threads / pairs, start = thread / threads % pairs * 2 * span;
        i64 left_count = minimum(kept, minimum(span, length - start));
        i64 right_count = minimum(kept, minimum(span, maximum<i64>(length - start - span, 0)));
        i64 first = thread % threads * MERGED_A_THREAD;
        i64 end = minimum(first + MERGED_A_THREAD, minimum(kept, left_count + right_count));
        if (first >= end) continue;
        i64 offset = (row * tiles + start / SORT_TILE) * slot;
        const SortItem<T> *left = (const SortItem<T> *)runs + offset, *right = left + span / SORT_TILE * slot;
        i64 i = maximum<i64>(first - right_count, 0), most = minimum(first, left_count);
        while (i < most) {
            i64 middle = (i + most) / 2;
            if (comes_before(left[middle], right[first - 1 - middle]))
                i = middle + 1;
            else
                most = middle;
        }
        for (i64 j = first - i, rank = first; rank < end; rank++) {
            bool from_left = j == right_count || (i < left_count && comes_before(left[i], right[j]));
            SortItem<T> item = from_left ? left[i++] : right[j++];
            if (pairs == 1)
                order[row * kept + rank] = item.index;
            else
                ((SortItem<T> *)merged)[offset + rank] = item;
        }
    }
}

#endif
