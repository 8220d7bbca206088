// Tiled matrix products. A block multiplies a ROWS by depth panel with a depth by COLUMNS one, a slice of the
// depth at a time, through a ring of slices in shared memory. Where the elements come from and what becomes of
// the sums is up to the kernel, which passes lambdas: that is how a convolution is a product too.
#ifndef TRACEJIT_TILES
#define TRACEJIT_TILES

INLINE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// Starts to copy 16 aligned bytes to shared memory, or zeros unless `present`.
INLINE void copy_soon(void *to, const void *from, bool present) {
#if __CUDA_ARCH__ >= 800
    u32 address = shared_address(to), size = present ? 16 : 0;
    u64 source = __cvta_generic_to_global(from);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(address), "l"(source), "r"(size) : "memory");
#else
    struct __align__(16) Piece {
        u64 low, high;
    };
    *(Piece *)to = present ? *(const Piece *)from : Piece{};
#endif
}

INLINE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" : : : "memory");
#endif
}

// Waits until at most the PENDING latest groups of this thread's copies are under way.
template <int PENDING> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
#endif
}

// LINES rows or columns of an operand, DEPTH deep, in shared memory. It runs the way that the operand runs in
// global memory, so that both sides of a copy are contiguous, and is padded so that reads meet no bank conflict.
// A fetch gives RUN elements.
template <class T, int LINES, int DEPTH, bool ALONG_DEPTH, int RUN> struct Slice {
    typedef T Element;
    static constexpr int lines = LINES, depth = DEPTH;
    static constexpr bool along_depth = ALONG_DEPTH;
    static constexpr int length = ALONG_DEPTH ? DEPTH : LINES;
    static constexpr int pitch = length + (ALONG_DEPTH ? 16 / (int)sizeof(T) : 8);
    static constexpr int size = (ALONG_DEPTH ? LINES : DEPTH) * pitch;

    static INLINE int place(int line, int k) { return ALONG_DEPTH ? line * pitch + k : k * pitch + line; }

    template <int THREADS, class Index, class Fetch> static INLINE void fill(T *slice, Index first, Fetch fetch) {
        constexpr int RUNS = LINES * DEPTH / RUN;
        // Unrolling all of a fetch by single elements would take more registers than there are.
#pragma unroll(RUN > 1 ? 8 : 4)
        for (int done = 0; done < RUNS; done += THREADS) {
            int run = done + threadIdx.x, across = run / (length / RUN), along = run % (length / RUN) * RUN;
            if (RUNS % THREADS == 0 || run < RUNS)
                fetch(slice + across * pitch + along, ALONG_DEPTH ? across : along, first + (ALONG_DEPTH ? along : across));
        }
    }
};

// Sums on the ordinary cores. The threads form a grid of 16 columns, which repeats over the tile.
template <class A, class B, int THREADS> struct PlainSums {
    typedef typename A::Element T;
    typedef decltype(widen(T())) Sum;
    static constexpr int HIGH = THREADS / 16, M = A::lines / HIGH, N = B::lines / 16;
    Sum sums[M][N] = {};

    INLINE void add(const T *a, const T *b) {
        int row = threadIdx.x / 16, column = threadIdx.x % 16;
#pragma unroll
        for (int k = 0; k < A::depth; k++) {
            Sum right[N];
#pragma unroll
            for (int j = 0; j < N; j++) right[j] = widen(b[B::place(column + 16 * j, k)]);
#pragma unroll
            for (int i = 0; i < M; i++) {
                Sum left = widen(a[A::place(row + HIGH * i, k)]);
#pragma unroll
                for (int j = 0; j < N; j++) sums[i][j] += left * right[j];
            }
        }
    }

    INLINE void spill(Sum *tile, int pitch) {
#pragma unroll
        for (int i = 0; i < M; i++)
#pragma unroll
            for (int j = 0; j < N; j++) tile[(threadIdx.x / 16 + HIGH * i) * pitch + threadIdx.x % 16 + 16 * j] = sums[i][j];
    }
};

#if __CUDA_ARCH__ >= 800

// Four registers that hold 16 lines by 32 bytes of depth, spread over a warp. Registers 0 and 2 hold the first
// eight lines, and 0 and 1 the first half of the depth. As it stands that is the left operand of an `mma`;
// (0, 2) and (1, 3) are two right operands.
struct Fragment {
    u32 words[4];
};

template <class S> INLINE Fragment load_fragment(const typename S::Element *slice, int line, int k) {
    int lane = threadIdx.x % 32;
    Fragment f;
    if constexpr (sizeof(typename S::Element) == 4) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            f32 x = slice[S::place(line + lane / 4 + i % 2 * 8, k + lane % 4 + i / 2 * 4)];
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(f.words[i]) : "f"(x));
        }
    } else if constexpr (S::along_depth) {
        u32 address = shared_address(slice + S::place(line + lane % 16, k + lane / 16 * 8));
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.words[0]), "=r"(f.words[1]), "=r"(f.words[2]), "=r"(f.words[3])
                     : "r"(address)
                     : "memory");
    } else {
        u32 address = shared_address(slice + S::place(line + lane / 8 % 2 * 8, k + lane / 16 * 8 + lane % 8));
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.words[0]), "=r"(f.words[1]), "=r"(f.words[2]), "=r"(f.words[3])
                     : "r"(address)
                     : "memory");
    }
    return f;
}

// c += a * b, on 16 by 8 sums. A lane has two neighbours of row lane / 4, and the two below them by eight rows.
INLINE void mma(f32, f32 *c, const u32 *a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

INLINE void mma(f16, f32 *c, const u32 *a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

INLINE void mma(bf16, f32 *c, const u32 *a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Sums on the tensor cores. The warps form a grid of two columns, and each has one patch of the tile.
template <class A, class B, int THREADS> struct TensorSums {
    typedef typename A::Element T;
    typedef f32 Sum;
    static constexpr int M = A::lines / (THREADS / 64) / 16, N = B::lines / 2 / 16;
    f32 sums[M][2 * N][4] = {};

    static INLINE int first_row() { return threadIdx.x / 64 * M * 16; }
    static INLINE int first_column() { return threadIdx.x / 32 % 2 * N * 16; }

    INLINE void add(const T *a, const T *b) {
#pragma unroll
        for (int k = 0; k < A::depth; k += 32 / sizeof(T)) {
            Fragment left[M];
#pragma unroll
            for (int i = 0; i < M; i++) left[i] = load_fragment<A>(a, first_row() + 16 * i, k);
#pragma unroll
            for (int j = 0; j < N; j++) {
                Fragment right = load_fragment<B>(b, first_column() + 16 * j, k);
#pragma unroll
                for (int i = 0; i < M; i++) {
                    mma(T(), sums[i][2 * j], left[i].words, right.words[0], right.words[2]);
                    mma(T(), sums[i][2 * j + 1], left[i].words, right.words[1], right.words[3]);
                }
            }
        }
    }

    INLINE void spill(f32 *tile, int pitch) {
        int lane = threadIdx.x % 32;
        f32 *corner = tile + (first_row() + lane / 4) * pitch + first_column() + lane % 4 * 2;
#pragma unroll
        for (int i = 0; i < M; i++)
#pragma unroll
            for (int j = 0; j < 2 * N; j++)
#pragma unroll
                for (int e = 0; e < 4; e++) corner[(16 * i + e / 2 * 8) * pitch + 8 * j + e % 2] = sums[i][j][e];
    }
};

#endif

// Gives the sums of one tile. The fetches are (to, line, k), and write zeros past the operand's ends. Shared
// memory is free again when it returns.
template <template <class, class, int> class Sums, class A, class B, int THREADS, int STAGES, class Index,
          class FetchA, class FetchB>
INLINE Sums<A, B, THREADS> sum_tile(Index depth, FetchA fetch_a, FetchB fetch_b) {
    typedef typename A::Element T;
    constexpr int STAGE = A::size + B::size;
    T *ring = (T *)shared_memory;
    auto start_slice = [&](int stage, Index first) {
        if (first < depth) {
            A::template fill<THREADS>(ring + stage * STAGE, first, fetch_a);
            B::template fill<THREADS>(ring + stage * STAGE + A::size, first, fetch_b);
        }
        end_copy_group();
    };
    Sums<A, B, THREADS> sums;
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++) start_slice(stage, stage * A::depth);
    int stage = 0;
#pragma unroll 1
    for (Index first = 0; first < depth; first += A::depth, stage = (stage + 1) % STAGES) {
        await_copies<STAGES - 2>();
        // Past this, everyone's copies of this slice have landed, and nobody still reads the slice before it.
        __syncthreads();
        start_slice((stage + STAGES - 1) % STAGES, first + (STAGES - 1) * A::depth);
        sums.add(ring + stage * STAGE, ring + stage * STAGE + A::size);
    }
    __syncthreads();
    return sums;
}

// Calls finish(row, column, sum) for each sum of a tile. They go through shared memory, so that a warp's stores
// are contiguous and the code of `finish` is there only once.
template <int ROWS, int COLUMNS, int THREADS, class Sums, class Finish> INLINE void finish_tile(Sums &sums, Finish finish) {
    constexpr int PITCH = COLUMNS + 8;
    typename Sums::Sum *tile = (typename Sums::Sum *)shared_memory;
    sums.spill(tile, PITCH);
    __syncthreads();
#pragma unroll 4
    for (int row = threadIdx.x / COLUMNS; row < ROWS; row += THREADS / COLUMNS)
        finish(row, threadIdx.x % COLUMNS, tile[row * PITCH + threadIdx.x % COLUMNS]);
    __syncthreads();
}

#endif
