// Parts of a product's operands in shared memory, and how they get there. A kernel says where elements come from
// with an *aim*: aim(line) does the index arithmetic of one row or column, and gives a function (to, k) that
// fetches a run of elements from there. Past the operand's ends it writes zeros.
#ifndef TRACEJIT_SLICES
#define TRACEJIT_SLICES

INLINE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// The pointer, which the compiler must then keep as it is. It would rather keep an index, and make the pointer of
// that again for each copy.
template <class T> INLINE const T *pinned(const T *pointer) {
    u64 address = (u64)pointer;
    asm("mov.b64 %0, %0;" : "+l"(address));
    return (const T *)address;
}

// Starts to copy 4, 8 or 16 aligned bytes to shared memory. Unless `present` it writes zeros, and reads nothing.
template <int BYTES> INLINE void copy_soon(void *to, const void *from, bool present) {
#if __CUDA_ARCH__ >= 800
    u32 address = shared_address(to), size = present ? BYTES : 0;
    u64 source = __cvta_generic_to_global(from);
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(address), "l"(source), "r"(size) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" : : "r"(address), "l"(source), "n"(BYTES), "r"(size) : "memory");
#else
    store_vector((u32 *)to, present ? load_vector<BYTES / 4>((const u32 *)from) : Vector<u32, BYTES / 4>{});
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

// LINES rows or columns of an operand, DEPTH deep. It runs the way that the operand runs in global memory, so that
// both sides of a copy are contiguous, and is padded so that reads meet no bank conflict. A fetch gives RUN
// elements. IS_ROUNDED says that they are TF32 numbers already.
template <class T, int LINES, int DEPTH, bool ALONG_DEPTH, int RUN, bool IS_ROUNDED> struct Slice {
    typedef T Element;
    static constexpr int lines = LINES, depth = DEPTH, run = RUN;
    static constexpr bool along_depth = ALONG_DEPTH, is_rounded = IS_ROUNDED;
    static constexpr int length = ALONG_DEPTH ? DEPTH : LINES, height = ALONG_DEPTH ? LINES : DEPTH;
    static constexpr int pitch = length + (ALONG_DEPTH ? 16 / (int)sizeof(T) : 8), size = height * pitch;

    static INLINE int place(int line, int k) { return ALONG_DEPTH ? line * pitch + k : k * pitch + line; }

    template <int THREADS, class Line, class Step, class Aim>
    static INLINE void fill(T *slice, Line first_line, Step first_k, const Aim &aim) {
        constexpr int RUNS = LINES * DEPTH / RUN, ABREAST = length / RUN;
        // Unrolling all of a fetch by single elements would take more registers than there are.
#pragma unroll(RUN > 1 ? 8 : 4)
        for (int done = 0; done < RUNS; done += THREADS) {
            // The first form shows the compiler what stays the same from pass to pass.
            int across = THREADS % ABREAST ? (done + threadIdx.x) / ABREAST : done / ABREAST + threadIdx.x / ABREAST;
            int along = (THREADS % ABREAST ? done + threadIdx.x : threadIdx.x) % ABREAST * RUN;
            if (RUNS % THREADS == 0 || across < height)
                aim(first_line + (ALONG_DEPTH ? across : along))(slice + across * pitch + along,
                                                                 first_k + (ALONG_DEPTH ? along : across));
        }
    }
};

// The same memory, with lines and depth exchanged.
template <class S> struct Transposed {
    typedef typename S::Element Element;
    static constexpr bool along_depth = !S::along_depth, is_rounded = S::is_rounded;
    static INLINE int place(int line, int k) { return S::place(k, line); }
};

// The fetches of COUNT lines that lie `apart`. It is a list, since lambdas cannot be assigned to an array.
template <class Fetch, int COUNT> struct Fetches {
    Fetch first;
    Fetches<Fetch, COUNT - 1> rest;

    template <class Aim, class Line>
    INLINE Fetches(const Aim &aim, Line line, int apart) : first(aim(line)), rest(aim, line + apart, apart) {}

    template <class T, class Step> INLINE void start(T *to, int apart, Step k) const {
        first(to, k);
        rest.start(to + apart, apart, k);
    }
};

template <class Fetch> struct Fetches<Fetch, 0> {
    template <class Aim, class Line> INLINE Fetches(const Aim &, Line, int) {}
    template <class T, class Step> INLINE void start(T *, int, Step) const {}
};

// Gives a function (slice, first_k) that fills one slice after another with the same lines. A thread aims at its
// lines once, here, if they are few enough for its registers.
template <class S, int THREADS, class Step, class Line, class Aim> INLINE auto feed_of(Line first_line, const Aim &aim) {
    typedef typename S::Element T;
    constexpr int ABREAST = S::length / S::run, APART = THREADS / ABREAST, PASSES = S::height / APART;
    int across = threadIdx.x / ABREAST, along = threadIdx.x % ABREAST * S::run, start = across * S::pitch + along;
    if constexpr (PASSES == 0 || (S::along_depth && PASSES > 4)) {
        return [=](T *slice, Step first_k) { S::template fill<THREADS>(slice, first_line, first_k, aim); };
    } else if constexpr (S::along_depth) {
        Fetches<decltype(aim(first_line)), PASSES> fetches(aim, first_line + across, APART);
        return [=](T *slice, Step first_k) { fetches.start(slice + start, APART * S::pitch, first_k + along); };
    } else {
        auto fetch = aim(first_line + along);
        return [=](T *slice, Step first_k) {
#pragma unroll 4
            for (int pass = 0; pass < PASSES; pass++)
                fetch(slice + start + pass * APART * S::pitch, first_k + across + pass * APART);
        };
    }
}

#endif
