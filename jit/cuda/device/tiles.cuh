// Tiled matrix products. A block multiplies a ROWS by depth panel with a depth by COLUMNS one, a slice of the
// depth at a time, through a ring of slices in shared memory. Where the elements come from and what becomes of
// the sums is up to the kernel, which passes lambdas: that is how a convolution is a product too.
#ifndef TRACEJIT_TILES
#define TRACEJIT_TILES

// Sums on the ordinary cores. The threads form a grid of 16 columns, which repeats over the tile.
template <class A, class B, int THREADS> struct PlainSums {
    typedef typename A::Element T;
    typedef decltype(widen(T())) Sum;
    static constexpr int HIGH = THREADS / 16, M = A::lines / HIGH, N = B::lines / 16;
    Sum sums[M][N] = {};

    INLINE void add(const T *a, const T *b) {
        int row = threadIdx.x / 16, column = threadIdx.x % 16;
        UNROLLED for (int k = 0; k < A::depth; k++) {
            Sum right[N];
            UNROLLED for (int j = 0; j < N; j++) right[j] = widen(b[B::place(column + 16 * j, k)]);
            UNROLLED for (int i = 0; i < M; i++) {
                Sum left = widen(a[A::place(row + HIGH * i, k)]);
                UNROLLED for (int j = 0; j < N; j++) sums[i][j] += left * right[j];
            }
        }
    }

    INLINE void spill(Sum *tile, int pitch) const {
        UNROLLED for (int i = 0; i < M; i++)
            UNROLLED for (int j = 0; j < N; j++)
                tile[(threadIdx.x / 16 + HIGH * i) * pitch + threadIdx.x % 16 + 16 * j] = sums[i][j];
    }
};

#if __CUDA_ARCH__ >= 800

// Sums on the tensor cores. Each warp has one patch of the tile, which is no higher than it is wide if that can be:
// the left operand is the one that it may have to round.
template <class A, class B, int THREADS> struct TensorSums {
    typedef typename A::Element T;
    typedef f32 Sum;
    static constexpr int ABREAST = A::lines > B::lines ? 1 : 2; // warps
    static constexpr int M = A::lines / (THREADS / 32 / ABREAST) / 16, N = B::lines / ABREAST / 8;
    Patch<M, N> patch;

    static INLINE int first_row() { return threadIdx.x / 32 / ABREAST * M * 16; }
    static INLINE int first_column() { return threadIdx.x / 32 % ABREAST * N * 8; }

    INLINE void add(const T *a, const T *b) {
        UNROLLED for (int k = 0; k < A::depth; k += 32 / sizeof(T)) {
            Fragment left[M];
            EACH(M) left[e] = load_fragment<A, LEFT>(a + A::place(first_row(), 0), 16 * e, k);
            patch.template add<B>(left, b + B::place(first_column(), 0), k);
        }
    }

    INLINE void spill(f32 *tile, int pitch) const { patch.spill(tile + first_row() * pitch + first_column(), pitch); }
};

#endif

// Gives the sums of one tile. Shared memory is free again when it returns.
template <template <class, class, int> class Sums, class A, class B, int THREADS, int STAGES, class Index, class Row,
          class AimA, class Column, class AimB>
INLINE Sums<A, B, THREADS> sum_tile(Index depth, Row first_row, AimA aim_a, Column first_column, AimB aim_b) {
    typedef typename A::Element T;
    constexpr int STAGE = A::size + B::size;
    Sums<A, B, THREADS> sums;
    if (depth == 0) return sums;
    T *ring = (T *)shared_memory;
    auto feed_a = feed_of<A, THREADS, Index>(first_row, aim_a);
    auto feed_b = feed_of<B, THREADS, Index>(first_column, aim_b);
    // The last slices lie past the end. Filling them with zeros keeps a branch out of the loop.
    auto start_slice = [&](int offset, Index first) {
        feed_a(ring + offset, first);
        feed_b(ring + offset + A::size, first);
        end_copy_group();
    };
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) start_slice(stage * STAGE, stage * A::depth);
    int newest = (STAGES - 1) * STAGE, oldest = 0;
#pragma unroll 1
    for (Index first = 0; first < depth; first += A::depth) {
        await_copies<STAGES - 2>();
        // Past this, everyone's copies of this slice have landed, and nobody still reads the slice before it.
        __syncthreads();
        start_slice(newest, first + (STAGES - 1) * A::depth);
        sums.add(ring + oldest, ring + oldest + A::size);
        newest = oldest;
        oldest = oldest == (STAGES - 1) * STAGE ? 0 : oldest + STAGE;
    }
    await_copies<0>();
    __syncthreads();
    return sums;
}

// For finish_tile, where a tile's sums need no mending.
struct AsSummed {};

// Calls finish(row, column, sums) for each WIDTH neighbouring sums of a tile. They go through shared memory, so that
// a warp's stores are contiguous and the code of `finish` is there only once. A sum that is not finite is first replaced by
// mend(row, column).
template <int ROWS, int COLUMNS, int WIDTH, int THREADS, class Sums, class Mend, class Finish>
INLINE void finish_tile(const Sums &sums, Mend mend, Finish finish) {
    constexpr int PITCH = COLUMNS + 8, ABREAST = COLUMNS / WIDTH;
    typename Sums::Sum *tile = (typename Sums::Sum *)shared_memory;
    sums.spill(tile, PITCH);
    __syncthreads();
    if constexpr (sizeof mend > sizeof(AsSummed)) {
#pragma unroll 1
        for (u32 i = threadIdx.x; i < ROWS * ABREAST; i += THREADS)
#pragma unroll 1
            for (int row = i / ABREAST, column = i % ABREAST * WIDTH, end = column + WIDTH; column < end; column++)
                if (tile[row * PITCH + column] * 0 != 0) tile[row * PITCH + column] = mend(row, column);
    }
#pragma unroll 2
    for (u32 i = threadIdx.x; i < ROWS * ABREAST; i += THREADS) {
        int row = i / ABREAST, column = i % ABREAST * WIDTH;
        finish(row, column, load_vector<WIDTH>(tile + row * PITCH + column));
    }
    __syncthreads();
}

#endif
