// What one warp does on the tensor cores. The layouts are those of the PTX manual's "Matrix Fragments for
// mma.m16n8k8" and "for mma.m16n8k16", in which a lane is known by its group, lane / 4, and its place, lane % 4.
#if !defined(TRACEJIT_WARPS) && __CUDA_ARCH__ >= 800
#define TRACEJIT_WARPS

INLINE int lane_group() { return threadIdx.x % 32 / 4; }
INLINE int lane_place() { return threadIdx.x % 4; }

// The tensor cores would cut the low bits off, which biases a sum.
INLINE u32 to_tf32(f32 x) {
    u32 bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
}

INLINE u32 to_pair(f16, f32 low, f32 high) {
    u32 bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

INLINE u32 to_pair(bf16, f32 low, f32 high) {
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Four registers that hold 16 lines by 32 bytes of depth, spread over a warp. Each holds 8 lines by 16 bytes.
struct Fragment {
    u32 words[4];
};

// A LEFT fragment is one operand of an `mma`, whose words go down the lines first. A RIGHT one is two, and goes
// along the depth first, since the words of an operand must be in neighbouring registers.
enum Side { LEFT, RIGHT };

template <class S, Side SIDE> INLINE Fragment load_fragment(const typename S::Element *slice, int line, int k) {
    constexpr int SIZE = sizeof(typename S::Element);
    auto line_of = [](u32 word) { return 8 * (SIDE == LEFT ? word % 2 : word / 2); };
    auto k_of = [](u32 word) { return 16 / SIZE * (SIDE == LEFT ? word / 2 : word % 2); };
    // A lane gives `ldmatrix` the address of one row of one word. Its constant part goes into the instruction.
    u32 word = threadIdx.x % 32 / 8, row = threadIdx.x % 8;
    int own = S::along_depth ? S::place(line_of(word) + row, k_of(word)) : S::place(line_of(word), k_of(word) + row);
    u32 address = shared_address(slice + own) + S::place(line, k) * SIZE;
    Fragment f;
    if constexpr (S::along_depth) {
        // It only moves bits, so a pair of its 16-bit elements serves as a float.
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.words[0]), "=r"(f.words[1]), "=r"(f.words[2]), "=r"(f.words[3])
                     : "r"(address)
                     : "memory");
    } else if constexpr (SIZE == 2) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.words[0]), "=r"(f.words[1]), "=r"(f.words[2]), "=r"(f.words[3])
                     : "r"(address)
                     : "memory");
    } else {
        const auto *corner = slice + S::place(lane_group(), lane_place());
        EACH(4) f.words[e] = bit_cast<u32>(corner[S::place(line + line_of(e), k + k_of(e))]);
    }
    if constexpr (SIZE == 4 && !S::is_rounded) {
        EACH(4) f.words[e] = to_tf32(bit_cast<f32>(f.words[e]));
    }
    return f;
}

// c += a * b, on 16 by 8 sums.
INLINE void mma(f32, f32 *c, const u32 *a, const u32 *b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

INLINE void mma(f16, f32 *c, const u32 *a, const u32 *b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

INLINE void mma(bf16, f32 *c, const u32 *a, const u32 *b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A warp's sums, in M by N pieces of 16 rows and 8 columns. Of each piece a lane has two neighbours in the row of
// its group, and the two that are eight rows below them.
template <int M, int N> struct Patch {
    f32 sums[M][N][4] = {};

    static INLINE int row_of(int i, int e) { return 16 * i + 8 * (e / 2) + lane_group(); }
    static INLINE int column_of(int j, int e) { return 8 * j + 2 * lane_place() + e % 2; }

    // Adds the products of 32 bytes of depth, from `k` on, with the slice's first lines.
    template <class B> INLINE void add(const Fragment (&left)[M], const typename B::Element *slice, int k) {
        UNROLLED for (int j = 0; j < N; j += 2) {
            Fragment right = load_fragment<B, RIGHT>(slice, 8 * j, k);
            UNROLLED for (int i = 0; i < M; i++) {
                EACH(2) mma(typename B::Element(), sums[i][j + e], left[i].words, right.words + 2 * e);
            }
        }
    }

    INLINE void spill(f32 *corner, int pitch) const {
        UNROLLED for (int i = 0; i < M; i++)
            UNROLLED for (int j = 0; j < N; j++) {
                EACH(2) store_vector(corner + row_of(i, 2 * e) * pitch + column_of(j, 0),
                                     Vector<f32, 2>{sums[i][j][2 * e], sums[i][j][2 * e + 1]});
            }
    }
};

#endif
