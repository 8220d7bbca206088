// Binary search, with a thread for each element. A row of bounds serves `count` elements.
#ifndef TRACEJIT_SEARCH
#define TRACEJIT_SEARCH

constexpr int SEARCH_THREADS = 256;

template <class T>
INLINE void search_rows(const T *bounds, const T *x, i64 *indices, i64 length, i64 count, i64 elements,
                        i64 passes_equal) {
    for (i64 at = (i64)blockIdx.x * SEARCH_THREADS + threadIdx.x; at < elements; at += (i64)gridDim.x * SEARCH_THREADS) {
        const T *row = bounds + at / count * length;
        T wanted = x[at];
        i64 start = 0, end = length;
        while (start < end) {
            i64 middle = (start + end) / 2;
            if (passes_equal ? wanted < row[middle] : wanted <= row[middle])
                end = middle;
            else
                start = middle + 1;
        }
        indices[at] = start;
    }
}

#endif
