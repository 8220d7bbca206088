// The softmax of attention, taken a tile of keys at a time, so that the scores never leave shared memory. Each row
// keeps its greatest score so far, and its sums are scaled down when that rises.
#ifndef TRACEJIT_ATTENTION
#define TRACEJIT_ATTENTION

INLINE void narrow_to(f32 *to, f32 x) { *to = x; }
INLINE void narrow_to(f16 *to, f32 x) { *to = to_f16(x); }
INLINE void narrow_to(bf16 *to, f32 x) { *to = to_bf16(x); }

// It lies in shared memory from byte START on, past what the tiled products use.
template <int ROWS, int KEYS, int COLUMNS, int THREADS, int START> struct RunningSoftmax {
    static constexpr int LANES = THREADS / ROWS, PITCH = KEYS + LANES;
    f32 *scores = (f32 *)(shared_memory + START), *sums = scores + ROWS * PITCH;
    f32 *scales = sums + ROWS * COLUMNS, *totals = scales + ROWS;
    f32 most = lowest(), total = 0; // of the row that this thread is a lane of

    static INLINE f32 lowest() { return bit_cast<f32>(0xff800000u); }

    // A thread has the same sums here, in `add` and in `finish`.
    INLINE RunningSoftmax() {
        for (int i = threadIdx.x; i < ROWS * COLUMNS; i += THREADS) sums[i] = 0;
    }

    INLINE f32 &score(int row, int key) { return scores[row * PITCH + key]; }

    // Turns the tile's scores into weights.
    INLINE void weigh() {
        int row = threadIdx.x / LANES, lane = threadIdx.x % LANES;
        f32 greatest = most, added = 0;
        for (int key = lane; key < KEYS; key += LANES) greatest = maximum(greatest, score(row, key));
        greatest = across_lanes<LANES, 1>(greatest, [](f32 x, f32 y) { return maximum(x, y); });
        // While every key so far is masked, the weights must be zero and not NaN.
        f32 shift = greatest == lowest() ? 0 : greatest, scale = expf(most - shift);
        for (int key = lane; key < KEYS; key += LANES) added += score(row, key) = expf(score(row, key) - shift);
        total = total * scale + across_lanes<LANES, 1>(added, [](f32 x, f32 y) { return x + y; });
        most = greatest;
        if (lane == 0) {
            scales[row] = scale;
            totals[row] = total;
        }
        __syncthreads();
    }

    INLINE void add(int row, int column, f32 weighted) {
        sums[row * COLUMNS + column] = sums[row * COLUMNS + column] * scales[row] + weighted;
    }

    // A row whose keys are all masked has a total of zero, and sums of zero, which a safe softmax leaves as they are.
    template <class Finish> INLINE void finish(bool any_key, bool safe, Finish finish) {
        for (int i = threadIdx.x; i < ROWS * COLUMNS; i += THREADS) {
            f32 divisor = any_key ? totals[i / COLUMNS] : 1.0f;
            finish(i / COLUMNS, i % COLUMNS, sums[i] / (safe && divisor == 0 ? 1.0f : divisor));
        }
    }
};

#endif
