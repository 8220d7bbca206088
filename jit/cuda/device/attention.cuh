// Attention and its gradient, whose scores never leave the registers. A block has some rows, 16 * M to a warp, and
// goes through the steps a tile at a time: the rows are queries and the steps keys, or the other way round. For each
// tile, one or two *pairings* give the dot products of rows and steps, the kernel makes a score of those, and a
// *fold* takes the scores in. Scores lie as the sums of a Patch do, on the ordinary cores too.
#if !defined(TRACEJIT_ATTENTION) && __CUDA_ARCH__ >= 800
#define TRACEJIT_ATTENTION

INLINE f32 minus_infinity() { return bit_cast<f32>(0xff800000u); }
template <int M> INLINE int first_row_of_warp() { return threadIdx.x / 32 * 16 * M; }

// Some lines of an operand, at their whole depth, in shared memory from byte START on.
template <class S, int START, int THREADS, class Aim> struct Panel {
    typedef S Shape;
    Aim aim;

    static INLINE typename S::Element *data() { return (typename S::Element *)(shared_memory + START); }
    template <class Line> INLINE void fill(Line first) const { S::template fill<THREADS>(data(), first, 0, aim); }
};

template <class S, int START, int THREADS, class Aim> INLINE Panel<S, START, THREADS, Aim> panel_of(Aim aim) { return {aim}; }

// ---- Pairings

template <int M, class Rows, class Steps> struct TensorPairing {
    typedef typename Rows::Shape A;
    typedef typename Steps::Shape B;
    static constexpr int STRIDE = 32 / sizeof(typename A::Element);
    Rows rows;
    Steps steps;
    Fragment held[A::depth / STRIDE][M];
    Patch<M, B::lines / 8> dots;

    INLINE void hold() {
        const auto *own = rows.data() + A::place(first_row_of_warp<M>(), 0);
        UNROLLED for (int k = 0; k < A::depth; k += STRIDE) {
            EACH(M) held[k / STRIDE][e] = load_fragment<A, LEFT>(own, 16 * e, k);
        }
    }

    INLINE void multiply() {
        dots = {};
        UNROLLED for (int k = 0; k < A::depth; k += STRIDE) dots.template add<B>(held[k / STRIDE], steps.data(), k);
    }
};

// A lane needs the whole of its rows, which is too much to hold.
template <int M, class Rows, class Steps> struct PlainPairing {
    typedef typename Rows::Shape A;
    typedef typename Steps::Shape B;
    Rows rows;
    Steps steps;
    Patch<M, B::lines / 8> dots;

    INLINE void hold() {}

    INLINE void multiply() {
        dots = {};
#pragma unroll 2
        for (int k = 0; k < A::depth; k += 4) {
            Vector<f32, 4> left[2 * M];
            EACH(2 * M) left[e] = load_vector<4>(rows.data() + A::place(first_row_of_warp<M>() + 8 * e + lane_group(), k));
            UNROLLED for (int j = 0; j < B::lines / 4; j++) {
                Vector<f32, 4> right = load_vector<4>(steps.data() + B::place(dots.column_of(j / 2, j), k));
                UNROLLED for (int i = 0; i < 2 * M; i++) {
                    EACH(4) dots.sums[i / 2][j / 2][i % 2 * 2 + j % 2] += left[i].at[e] * right.at[e];
                }
            }
        }
    }
};

// ---- Folds

// Of the scores of each row, with `join`. Until `finish`, each of a group's four lanes has its own part.
template <int M, class Join> struct RowFold {
    Join join;
    f32 totals[2 * M];

    INLINE RowFold(f32 identity, Join given) : join(given) { EACH(2 * M) totals[e] = identity; }

    template <class Step> INLINE void fill(Step) {}

    template <int N> INLINE void take(const Patch<M, N> &scores) {
        UNROLLED for (int i = 0; i < M; i++)
            UNROLLED for (int j = 0; j < N; j++) {
                EACH(4) totals[2 * i + e / 2] = join(totals[2 * i + e / 2], scores.sums[i][j][e]);
            }
    }

    template <class Finish> INLINE void finish(Finish finish) {
        UNROLLED for (int i = 0; i < 2 * M; i++) {
            Vector<f32, 1> total = {across_lanes<4, 1>(totals[i], join)};
            if (lane_place() == 0) finish(first_row_of_warp<M>() + 8 * i + lane_group(), 0, total);
        }
    }
};

// The scores times a panel of values, which has a line for each step.
template <bool TENSOR, int M, class Values> struct ProductFold {
    typedef typename Values::Shape V;
    typedef typename V::Element T;
    typedef f32 Sum;
    static constexpr int N = V::depth / 8;
    typedef Patch<M, V::lines / 8> Scores;
    Values values;
    Patch<M, N> patch;

    INLINE ProductFold(Values given) : values(given) {}

    template <class Step> INLINE void fill(Step first) { values.fill(first); }

    // Two pieces of sums lie just as the left operand of an `mma` does.
    INLINE void take_in_half_precision(const Scores &scores) {
        UNROLLED for (int k = 0; k < V::lines; k += 16) {
            Fragment left[M];
            UNROLLED for (int i = 0; i < M; i++) {
                EACH(4) {
                    const f32 *pair = scores.sums[i][k / 8 + e / 2] + e % 2 * 2;
                    left[i].words[e] = to_pair(T(), pair[0], pair[1]);
                }
            }
            patch.template add<Transposed<V>>(left, values.data(), k);
        }
    }

    // A lane has the steps 2 * place and the next, where the `mma` wants place and place + 4. Any order of the
    // steps will do, so the values are read in that one too.
    INLINE void take_in_tf32(const Scores &scores) {
        UNROLLED for (int k = 0; k < V::lines / 8; k++) {
            u32 left[M][4], right[2];
            UNROLLED for (int i = 0; i < M; i++) {
                EACH(4) left[i][e] = to_tf32(scores.sums[i][k][e % 2 * 2 + e / 2]);
            }
            UNROLLED for (int j = 0; j < N; j++) {
                EACH(2) right[e] = to_tf32(values.data()[V::place(scores.column_of(k, e), 8 * j + lane_group())]);
                EACH(M) mma(T(), patch.sums[e][j], left[e], right);
            }
        }
    }

    // The lanes of a group have a row's scores between them, and pass them round.
    INLINE void take_plainly(const Scores &scores) {
        UNROLLED for (int step = 0; step < V::lines; step++) {
            int piece = step / 8, distance = step / 2 % 4, odd = step % 2;
            f32 left[2 * M];
            EACH(2 * M) {
                f32 own = scores.sums[e / 2][piece][e % 2 * 2 + odd];
                left[e] = distance ? exchange(own, distance) : own;
            }
            const f32 *line = values.data() + V::place(8 * piece + 2 * (lane_place() ^ distance) + odd, 0);
            UNROLLED for (int j = 0; j < N; j++) {
                Vector<f32, 2> right = load_vector<2>(line + patch.column_of(j, 0));
                EACH(4 * M) patch.sums[e / 4][j][e % 4] += left[e / 2] * right.at[e % 2];
            }
        }
    }

    INLINE void take(const Scores &scores) {
        if constexpr (sizeof(T) == 2)
            take_in_half_precision(scores);
        else if constexpr (TENSOR)
            take_in_tf32(scores);
        else
            take_plainly(scores);
    }

    INLINE void spill(f32 *tile, int pitch) const { patch.spill(tile + first_row_of_warp<M>() * pitch, pitch); }
};

// The same with the softmax of the scores. Each row keeps its greatest score so far, and its sums are scaled down
// when that rises.
template <bool TENSOR, int M, class Values> struct SoftmaxFold : ProductFold<TENSOR, M, Values> {
    typedef ProductFold<TENSOR, M, Values> Product;
    static constexpr int PIECES = Values::Shape::lines / 8;
    f32 most[2 * M], totals[2 * M] = {};

    INLINE SoftmaxFold(Values values) : Product(values) { EACH(2 * M) most[e] = minus_infinity(); }

    // For the tensor cores a weight is about to be rounded to 11 bits or fewer, so the hardware's 22 are enough.
    static INLINE f32 exponential(f32 x) {
        if constexpr (!TENSOR) return expf(x);
        f32 power, exponent = x * 1.442695041f;
        asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
        return power;
    }

    // One of the lane's elements of a row.
    template <int N> static INLINE f32 &own(Patch<M, N> &patch, int row, int i) {
        return patch.sums[row / 2][i / 2][row % 2 * 2 + i % 2];
    }

    // The maximum may pass over a NaN, since that comes out in its weight.
    INLINE void take(typename Product::Scores &scores) {
        UNROLLED for (int row = 0; row < 2 * M; row++) {
            f32 greatest = most[row];
            EACH(2 * PIECES) greatest = fmaxf(greatest, own(scores, row, e));
            greatest = fmaxf(greatest, exchange(greatest, 1));
            greatest = fmaxf(greatest, exchange(greatest, 2));
            // While every key so far is masked, the weights must be zero and not NaN.
            f32 shift = greatest == minus_infinity() ? 0 : greatest, scale = exponential(most[row] - shift), added = 0;
            EACH(2 * PIECES) added += own(scores, row, e) = exponential(own(scores, row, e) - shift);
            EACH(2 * Product::N) own(this->patch, row, e) *= scale;
            totals[row] = totals[row] * scale + added;
            most[row] = greatest;
        }
        Product::take(scores);
    }

    // A row without keys, or whose keys are all masked, has a total of zero. It gives zeros if `spares_empty_rows`.
    INLINE void normalize(bool spares_empty_rows) {
        UNROLLED for (int row = 0; row < 2 * M; row++) {
            f32 total = across_lanes<4, 1>(totals[row], [](f32 x, f32 y) { return x + y; });
            f32 scale = spares_empty_rows && total == 0 ? 1 : 1 / total;
            EACH(2 * Product::N) own(this->patch, row, e) *= scale;
        }
    }
};

// ---- The loop

INLINE void await_panels() {
    end_copy_group();
    await_copies<0>();
}

// Gives `fold` each score(row, step, dots...), up to `end` and on to the end of that tile. A panel is filled while
// the other product runs. Shared memory is free again when it returns.
template <int M, int TILE, class Row, class Step, class Fold, class Score, class... Pairings>
INLINE void fold_scores(Row first_row, Step end, Fold &fold, Score score, Pairings... pairings) {
    if (end == 0) return;
    (pairings.rows.fill(first_row), ...);
    (pairings.steps.fill(Step(0)), ...);
    await_panels();
    __syncthreads();
    (pairings.hold(), ...);
#pragma unroll 1
    for (Step first = 0; first < end; first += TILE) {
        fold.fill(first);
        (pairings.multiply(), ...);
        await_panels();
        __syncthreads();
        if (first + TILE < end) (pairings.steps.fill(first + TILE), ...);
        Patch<M, TILE / 8> scores;
        UNROLLED for (int i = 0; i < M; i++)
            UNROLLED for (int j = 0; j < TILE / 8; j++) {
                EACH(4) scores.sums[i][j][e] = score(first_row + first_row_of_warp<M>() + scores.row_of(i, e),
                                                     first + scores.column_of(j, e), pairings.dots.sums[i][j][e]...);
            }
        fold.take(scores);
        await_panels();
        __syncthreads();
    }
}

#endif
