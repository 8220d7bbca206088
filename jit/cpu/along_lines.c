/* A convolution with too few filters to fill a vector, such as one filter over a sound or a blur over a
 * picture. Here a vector holds neighbouring pixels of a line, and each weight is broadcast.
 *
 * Taps that lie a vector apart meet the same vectors of input, one place further on. So a tile takes several
 * such taps at once, and loads each vector once for all of them. */
#include "jit/cpu/convolution.h"

#include "support/integers.h"

#include <math.h>

enum {
    MOST_SLIDING_TAPS = 4,
    LATENCY = 4,
    BLOCK_TAPS = 1024, /* a longer sum drifts, and is taken in blocks */
};

/* Nearly every vector of input straddles two of the cache's. */
#define LOAD_CYCLES 1.0
#define BROADCAST_CYCLES 0.5
#define EXPOSED_LOADS 0.25 /* the share that does not hide behind the arithmetic */
#define TILE_CYCLES 20.0
/* For an element that is moved by itself: to lay the input out in lines, or to store beside other filters. */
#define ELEMENT_CYCLES 1.0

typedef struct Lines {
    const Convolution *c;
    Cut pixels;
    int sliding; /* taps at once */
    Operand input, weights;
    Dim image, group, filter, steps[MOST_SPATIAL_AXES];
    Dim pixel_copy, first_pixel; /* the second is that of the first copy */
} Lines;

static const ConvolutionAxis *line_axis(const Convolution *c) {
    return &c->axes[c->spatial - 1];
}

static int count_sliding_taps(const Convolution *c) {
    const ConvolutionAxis *a = line_axis(c);
    if (a->dilation != 1 || c->l->target->exact) return 1;
    return (int)max_int(1, min_int(MOST_SLIDING_TAPS, a->taps / convolution_lanes(c)));
}

static double count_terms(const Convolution *c) {
    double terms = typical_size(c->channels);
    for (int i = 0; i < c->spatial; i++)
        terms *= (double)c->axes[i].taps;
    return terms;
}

static bool is_suitable(const Convolution *c) {
    if (c->transposed || line_axis(c)->stride != 1 || !dim_is_const(c->groups) || !dim_is_const(c->filters) ||
        !dim_is_const(c->channels))
        return false;
    /* An exact target carries a long sum in float64. */
    if (c->l->target->exact && count_terms(c) > MOST_SERIAL_TERMS) return false;
    return c->filters.constant < convolution_lanes(c);
}

/* The tile that would take the fewest cycles for all pixels of a line. */
static double choose_tile(const Convolution *c, GemmTile *tile) {
    int lanes = convolution_lanes(c), filters = (int)c->filters.constant, sliding = count_sliding_taps(c);
    int registers = machine_of(c->l->target)->vector_registers - 1 - filters * sliding;
    double best = INFINITY;
    for (int copies = 1; copies * filters <= registers; copies++) {
        Cut cut = {line_axis(c)->steps, copies, lanes};
        if (dim_is_const(cut.extent) && cut.extent.constant < copies * lanes) break;
        cut.masked = !dim_is_const(cut.extent);
        double loads = (copies + sliding - 1) * LOAD_CYCLES / sliding + filters * BROADCAST_CYCLES;
        double step = fmax(fmax(copies * filters / 2.0, LATENCY), loads) + EXPOSED_LOADS * loads;
        double stores =
            copies * filters * (dim_is(c->groups, 1) && filters == 1 ? 1 : lanes) * ELEMENT_CYCLES;
        double cycles =
            typical_size(cut_tiles(c->l->arena, cut)) * (count_terms(c) * step + stores + TILE_CYCLES);
        if (cycles >= best) continue;
        best = cycles;
        *tile = (GemmTile){.rows = {c->filters, filters, 1}, .columns = cut};
    }
    return best;
}

static bool plan_along_lines(const Contraction *contraction, Choice *choice) {
    Convolution c;
    if (!convolution_describe(&c, contraction) || !is_suitable(&c)) return false;
    double lines = typical_size(c.images) * typical_size(c.groups);
    for (int i = 0; i < c.spatial - 1; i++)
        lines *= typical_size(c.axes[i].steps);
    choice->cycles = lines * choose_tile(&c, &choice->tile);
    if (!is_contiguous_axis(c.l, c.input, c.spatial + 1))
        choice->cycles += ELEMENT_CYCLES * typical_size(dim_product(c.l->arena, contraction->left_shape));
    return isfinite(choice->cycles);
}

/* Returns where the pixel exists. */
static Expr *add_axes(Lines *n, Kernel *k, Dim *output) {
    const Convolution *c = n->c;
    Arena *arena = k->arena;
    int last = c->spatial - 1;
    Dim extents[MOST_SPATIAL_AXES + 2] = {c->images}, index[MOST_SPATIAL_AXES + 2];
    for (int i = 0; i <= last; i++)
        extents[i + 1] = i == last ? cut_tiles(arena, n->pixels) : c->axes[i].steps;
    add_tasks(k, &k->nest, (Dims){extents, last + 2}, index);
    output[0] = n->image = index[0];
    n->group = nest_add(k, &k->nest, AXIS_LOOP, c->groups);
    /* In this order the registers hold the weights, and one vector of input at a time. */
    n->pixel_copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(n->pixels.copies));
    n->filter = nest_add(k, &k->nest, AXIS_UNROLLED, c->filters);
    Dim lane = nest_add(k, &k->nest, AXIS_VECTOR, dim_const(n->pixels.lanes));
    n->first_pixel = cut_place(arena, n->pixels, index[last + 1], dim_const(0), lane);
    output[1] = dim_add(arena, dim_mul(arena, n->group, c->filters), n->filter);
    for (int i = 0; i < last; i++)
        output[i + 2] = n->steps[i] = index[i + 1];
    output[last + 2] = dim_add(arena, n->first_pixel, dim_scale(arena, n->pixel_copy, n->pixels.lanes));
    return n->pixels.masked ? when_within(k, output[last + 2], n->pixels.extent) : NULL;
}

/* The term of the line's `tap`, which meets the input at `place`. `taps` has those of the other axes. */
static Expr *line_term(const Lines *n, Fused *fused, Dim channel, Dim *taps, Dim tap, Dim place) {
    const Convolution *c = n->c;
    Arena *arena = c->l->arena;
    int last = c->spatial - 1;
    Dim source[TJ_MAX_RANK] = {n->image, dim_add(arena, dim_mul(arena, n->group, c->channels), channel)};
    Dim which[TJ_MAX_RANK], zeros[MOST_SPATIAL_AXES] = {0};
    for (int i = 0; i < last; i++)
        source[i + 2] = convolution_place(c, i, dim_const(0), n->steps[i], taps[i]);
    source[last + 2] = place;
    taps[last] = tap;
    convolution_weight(c, n->group, channel, n->filter, zeros, taps, which);
    return expr_binary(fused->k, OP_MUL, operand_read(c->l, fused, &n->input, source, NULL),
                       operand_read(c->l, fused, &n->weights, which, NULL));
}

/* The sum over `count` runs of `sliding` vectors' worth of the line's taps, from `first` on; with `sliding`
 * zero, over `count` single taps. */
static Expr *sum_taps(const Lines *n, Fused *fused, int64_t first, int64_t count, int sliding) {
    const Convolution *c = n->c;
    Kernel *k = fused->k;
    Arena *arena = k->arena;
    int last = c->spatial - 1, lanes = n->pixels.lanes;
    int64_t run = max_int(1, sliding * lanes), block = min_int(count, BLOCK_TAPS / run);
    Nest outer = {0}, inner = {0};
    /* Each level of the sum stays short. */
    Nest *others = count_terms(c) > MOST_SERIAL_TERMS ? &outer : &inner;
    Dim channel = nest_add(k, others, AXIS_LOOP, c->channels), taps[MOST_SPATIAL_AXES];
    for (int i = 0; i < last; i++)
        taps[i] = nest_add(k, others, AXIS_LOOP, dim_const(c->axes[i].taps));
    if (c->l->target->exact) block = count;
    Dim which_block = nest_add(k, &outer, AXIS_LOOP, dim_const(ceil_div(count, block)));
    Dim tap = dim_scale(arena, add_block_loop(k, &inner, which_block, block, dim_const(count)), run);
    tap = dim_offset(arena, tap, first);
    Dim vector = n->pixel_copy, ahead = dim_const(0);
    if (sliding) {
        tap = dim_add(arena, tap, nest_add(k, &inner, AXIS_LOOP, dim_const(lanes)));
        vector = nest_add(k, &inner, AXIS_UNROLLED, dim_const(n->pixels.copies + sliding - 1));
        ahead = dim_sub(arena, vector, n->pixel_copy);
    }
    Dim pixel = dim_add(arena, n->first_pixel, dim_scale(arena, vector, lanes));
    Expr *term = line_term(n, fused, channel, taps, dim_add(arena, tap, dim_scale(arena, ahead, lanes)),
                           convolution_place(c, last, dim_const(0), pixel, tap));
    Expr *exists = sliding ? when_within(k, ahead, dim_const(sliding)) : NULL;
    term = expr_select(k, exists, term, expr_number(k, dtype_of(c->input), 0));
    return expr_reduce(k, OP_ADD, &outer, expr_reduce(k, OP_ADD, &inner, term));
}

static Expr *build_sum(const Lines *n, Fused *fused) {
    int64_t taps = line_axis(n->c)->taps, run = (int64_t)n->sliding * n->pixels.lanes;
    if (n->sliding == 1) return sum_taps(n, fused, 0, taps, 0);
    Expr *sum = sum_taps(n, fused, 0, taps / run, n->sliding);
    if (taps % run == 0) return sum;
    return expr_binary(fused->k, OP_ADD, sum, sum_taps(n, fused, taps - taps % run, taps % run, 0));
}

static Expr *build_along_lines(const Contraction *contraction, const Choice *choice, const Access *access) {
    Lowering *l = contraction->l;
    Fused *fused = access->site.fused;
    Convolution c;
    if (!convolution_describe(&c, contraction)) return NULL;
    Lines n = {&c, choice->tile.columns, count_sliding_taps(&c), .weights = {c.weight}};
    /* A masked tile reads on past the end of the line. */
    Halo halo = c.halo;
    if (n.pixels.masked) halo.after[c.spatial + 1] += n.pixels.copies * n.pixels.lanes - 1;
    n.input = operand_laid_out(l, fused, c.input, order_row_major(c.spatial + 2), &halo);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    Dim output[TJ_MAX_RANK];
    Expr *guard = add_axes(&n, fused->k, output);
    end_tiling(access, (Dims){output, c.spatial + 2}, guard);
    return build_sum(&n, fused);
}

/* The estimates are rough, and the other forms need no copy of an input that lies channels last. */
const Template along_lines_template = {"vectors along lines", plan_along_lines, build_along_lines,
                                       .margin = 0.2};
