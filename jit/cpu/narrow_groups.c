/* A convolution whose groups have no more filters than a vector has lanes, which leaves a matrix product
 * nothing to reuse. Here a tile is one vector of output channels at a few pixels of a line, whose windows
 * overlap. The vector holds the filters of one group; or, where each channel has its own filter, several
 * groups. */
#include "jit/cpu/chain.h"

#include "support/integers.h"

enum { MOST_UNROLLED_TAPS = 9, MOST_SLIDING_TAPS = 32, TALL_WINDOW = 5, BLOCK_LINES = 28 };

typedef struct Narrow {
    const Convolution *c;
    bool is_depthwise;
    Cut pixels, channels; /* the latter are the groups, or the filters of one */
    Dim vectors;          /* across all output channels */
    const Band *band;
    Dim image, vector, lane, pixel_copy;
    Dim phases[MOST_SPATIAL_AXES], steps[MOST_SPATIAL_AXES];
} Narrow;

static Dim group_of(const Narrow *n, Dim vector, Dim lane) {
    return n->is_depthwise ? cut_place(n->c->l->arena, n->channels, vector, dim_const(0), lane) : vector;
}

static Dim filter_of(const Narrow *n, Dim lane) {
    return n->is_depthwise ? dim_const(0) : lane;
}

/* The weights of one vector lie together, in the order of their use: the channel goes outside the last tap.
 */
static Dims packed_shape(const Narrow *n, Dim *shape) {
    const Convolution *c = n->c;
    shape[0] = n->vectors;
    for (int i = 0; i < c->spatial; i++)
        shape[i + 1 + (i == c->spatial - 1)] = dim_const(c->axes[i].window);
    shape[c->spatial] = c->channels;
    shape[c->spatial + 2] = dim_const(n->channels.lanes);
    return (Dims){shape, c->spatial + 3};
}

/* `taps` are the weight's own, not a phase's. */
static Dim packed_address(const Narrow *n, Dim channel, const Dim *taps) {
    int spatial = n->c->spatial;
    Dim shape[MOST_SPATIAL_AXES + 3], index[MOST_SPATIAL_AXES + 3] = {n->vector};
    for (int i = 0; i < spatial; i++)
        index[i + 1 + (i == spatial - 1)] = taps[i];
    index[spatial] = channel;
    index[spatial + 2] = n->lane;
    return index_flatten(n->c->l->arena, (Dims){index, spatial + 3}, packed_shape(n, shape));
}

static Buffer *pack_weights(Narrow *n, Fused *owner) {
    const Convolution *c = n->c;
    Lowering *l = c->l;
    Dim shape[MOST_SPATIAL_AXES + 3], index[TJ_MAX_RANK], zeros[MOST_SPATIAL_AXES] = {0};
    Buffer *packed = lower_new_buffer(l, dtype_of(c->weight), dim_product(l->arena, packed_shape(n, shape)));
    Fused *packer = add_packer(l, owner, c->weight, packed);
    if (!packer) return NULL;
    Kernel *k = packer->k;
    n->vector = nest_add(k, &k->nest, AXIS_LOOP, n->vectors);
    Dim channel = nest_add(k, &k->nest, AXIS_LOOP, c->channels), taps[MOST_SPATIAL_AXES];
    for (int i = 0; i < c->spatial; i++)
        taps[i] = nest_add(k, &k->nest, AXIS_LOOP, dim_const(c->axes[i].window));
    n->lane = nest_add(k, &k->nest, AXIS_LOOP, dim_const(n->channels.lanes));
    convolution_weight(c, group_of(n, n->vector, n->lane), channel, filter_of(n, n->lane), zeros, zeros,
                       index);
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = taps[i];
    kernel_store(k, packed, packed_address(n, channel, taps),
                 lower_read(l, (Site){.fused = packer, .open = nest_set(&k->nest)}, c->weight, index), NULL);
    return packed;
}

/* Opens the loops from `first` on over the image and, for each spatial axis, its steps and phases. */
static void add_loops(Kernel *k, Dims extents, int first, Dim *index) {
    for (int i = first; i < extents.count; i++)
        index[i] = nest_add(k, &k->nest, AXIS_LOOP, extents.at[i]);
}

/* A task is a line of one phase, with all its channels: it reads memory in order. Returns the vector.
 */
static Dim go_line_by_line(const Narrow *n, Kernel *k, Dims extents, Dim *index) {
    int shared = n->c->spatial == 1 ? extents.count : extents.count - 2;
    add_tasks(k, &k->nest, (Dims){extents.at, shared}, index);
    add_loops(k, extents, shared, index);
    return nest_add(k, &k->nest, AXIS_LOOP, n->vectors);
}

/* A task is a cache line's channels in a block of lines. A tall window then finds all but one of its lines in
 * the first-level cache. */
static Dim go_by_channels(const Narrow *n, Kernel *k, Dims extents, Dim *index) {
    Arena *arena = k->arena;
    int64_t together = max_int(1, CACHE_LINE / machine_of(n->c->l->target)->vector_bytes);
    int64_t lines = cut_axis(extents.at[1], BLOCK_LINES, 1, true).copies;
    Dim task[3];
    add_tasks(k, &k->nest,
              DIMS(extents.at[0], dim_ceil_div(arena, extents.at[1], dim_const(lines)),
                   dim_ceil_div(arena, n->vectors, dim_const(together))),
              task);
    index[0] = task[0];
    index[1] = add_block_loop(k, &k->nest, task[1], lines, extents.at[1]);
    add_loops(k, extents, 2, index);
    return add_block_loop(k, &k->nest, task[2], together, n->vectors);
}

/* The task is the band's. */
static Dim go_through_band(const Narrow *n, Kernel *k, Dims extents, Dim *index) {
    Arena *arena = k->arena;
    const Band *band = n->band;
    index[0] = band->image;
    index[1] =
        dim_add(arena, band->top, nest_add_limited(k, &k->nest, dim_const(band->most_lines), band->lines));
    add_loops(k, extents, 2, index);
    Dim vectors = dim_div(arena, n->vectors, dim_const(band->chain.slabs));
    return dim_add(arena, dim_mul(arena, band->slab, vectors), nest_add(k, &k->nest, AXIS_LOOP, vectors));
}

static void add_axes(Narrow *n, Kernel *k) {
    const Convolution *c = n->c;
    Arena *arena = k->arena;
    int last = c->spatial - 1, count = 1;
    Dim extents[2 * MOST_SPATIAL_AXES + 1] = {c->images}, index[2 * MOST_SPATIAL_AXES + 1];
    for (int i = 0; i <= last; i++) {
        extents[count++] = i == last ? cut_tiles(arena, n->pixels) : c->axes[i].steps;
        extents[count++] = dim_const(c->axes[i].phases);
    }
    bool is_tall = last > 0 && c->axes[0].taps >= TALL_WINDOW;
    if (n->band)
        n->vector = go_through_band(n, k, (Dims){extents, count}, index);
    else if (is_tall)
        n->vector = go_by_channels(n, k, (Dims){extents, count}, index);
    else
        n->vector = go_line_by_line(n, k, (Dims){extents, count}, index);
    n->pixel_copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(n->pixels.copies));
    n->lane = nest_add(k, &k->nest, AXIS_VECTOR, dim_const(n->channels.lanes));
    n->image = index[0];
    for (int i = 0; i <= last; i++) {
        Dim step = index[2 * i + 1];
        n->phases[i] = index[2 * i + 2];
        if (i == last) step = cut_place(arena, n->pixels, step, n->pixel_copy, dim_const(0));
        n->steps[i] = convolution_existing_step(c, i, n->phases[i], step);
    }
}

/* Along the line, the sum goes input by input rather than tap by tap: each is loaded once, and added to the
 * pixels whose windows hold it. Returns the tap, which exists where *exists holds. */
static Dim slide_along_line(const Narrow *n, Kernel *k, Nest *window, Expr **exists) {
    const ConvolutionAxis *a = &n->c->axes[n->c->spatial - 1];
    Dim input = nest_add(k, window, AXIS_UNROLLED, dim_const((n->pixels.copies - 1) * a->stride + a->taps));
    Dim tap = dim_sub(k->arena, input, dim_scale(k->arena, n->pixel_copy, a->stride));
    *exists = when_within(k, tap, dim_const(a->taps));
    return tap;
}

static Dim add_taps(const Narrow *n, Kernel *k, Nest *window, int axis, Expr **exists) {
    const Convolution *c = n->c;
    const ConvolutionAxis *a = &c->axes[axis];
    int64_t from_here = axis == c->spatial - 1 ? 1 : c->channels.constant;
    for (int i = axis; i < c->spatial; i++)
        from_here *= c->axes[i].taps;
    Dim limit = convolution_taps(c, axis, n->phases[axis]);
    bool slides = axis == c->spatial - 1 && a->dilation == 1 && a->stride < a->taps;
    if (!dim_is_const(limit) || from_here > (slides ? MOST_SLIDING_TAPS : MOST_UNROLLED_TAPS))
        return nest_add_limited(k, window, dim_const(a->taps), limit);
    return slides ? slide_along_line(n, k, window, exists) : nest_add(k, window, AXIS_UNROLLED, limit);
}

static Expr *build_sum(const Narrow *n, const Access *access, const BandInput *input, Buffer *weights) {
    const Convolution *c = n->c;
    Fused *fused = access->site.fused;
    Kernel *k = fused->k;
    Dim group = group_of(n, n->vector, n->lane), filter = filter_of(n, n->lane), channel = {0};
    Dim output[TJ_MAX_RANK] = {n->image}, source[TJ_MAX_RANK] = {n->image}, taps[MOST_SPATIAL_AXES],
        which[TJ_MAX_RANK];
    Nest window = {0};
    Expr *exists = NULL;
    for (int i = 0; i < c->spatial; i++) {
        if (i == c->spatial - 1) channel = nest_add(k, &window, AXIS_LOOP, c->channels);
        taps[i] = add_taps(n, k, &window, i, &exists);
        source[i + 2] = convolution_place(c, i, n->phases[i], n->steps[i], taps[i]);
        output[i + 2] = convolution_output(c, i, n->phases[i], n->steps[i]);
    }
    source[1] = dim_add(k->arena, dim_mul(k->arena, group, c->channels), channel);
    output[1] = dim_add(k->arena, dim_mul(k->arena, group, c->filters), filter);
    convolution_weight(c, group, channel, filter, n->phases, taps, which);
    band_end_tiling(access, n->band, (Dims){output, c->spatial + 2}, NULL);
    Expr *term = expr_binary(k, OP_MUL, band_read(c, fused, input, source),
                             expr_load(k, weights, packed_address(n, channel, which + 2), NULL));
    return expr_reduce(k, OP_ADD, &window,
                       expr_select(k, exists, term, expr_number(k, dtype_of(c->input), 0)));
}

bool has_narrow_groups(const Convolution *c) {
    return !dim_is(c->groups, 1) && dim_is_const(c->channels) && dim_is_const(c->filters) &&
           c->filters.constant <= convolution_lanes(c);
}

static bool is_depthwise(const Convolution *c) {
    return dim_is(c->channels, 1) && dim_is(c->filters, 1);
}

static bool plan_narrow_groups(const Contraction *contraction, Choice *choice) {
    Convolution c;
    if (!convolution_describe(&c, contraction) || !has_narrow_groups(&c)) return false;
    const Machine *machine = machine_of(c.l->target);
    GemmTile *tile = &choice->tile;
    /* Sliding along a long line of taps, each pixel holds a weight in a register, as well as its sum. */
    const ConvolutionAxis *line = &c.axes[c.spatial - 1];
    int pixels = machine->vector_registers / 2;
    tile->rows = cut_axis(line->steps, line->taps < pixels ? pixels : pixels - 1, 1, true);
    tile->columns =
        cut_axis(is_depthwise(&c) ? c.groups : c.filters, 1, machine_lanes(machine, dtype_of(c.input)), true);
    /* Two vectors of multiply-adds start in a cycle, but a short window has a load for nearly every one. */
    double cycles_each = line->taps < pixels || line->taps > MOST_SLIDING_TAPS ? 1 : 0.6;
    choice->cycles = cycles_each * contraction_flops(contraction) / 2 / tile->columns.lanes;
    return true;
}

static Expr *build_narrow_groups(const Contraction *contraction, const Choice *choice, const Access *access) {
    Lowering *l = contraction->l;
    Fused *fused = access->site.fused;
    Convolution c;
    if (!convolution_describe(&c, contraction)) return NULL;
    Narrow n = {&c, is_depthwise(&c), choice->tile.rows, choice->tile.columns};
    n.vectors = n.is_depthwise ? cut_tiles(l->arena, n.channels) : c.groups;
    n.band = band_of(&c, access);
    if (n.band) note_choice(fused->k, "narrow groups of a band", choice);
    BandInput input = band_input(&c, access, n.band);
    Buffer *weights = pack_weights(&n, fused);
    if (!band_begin_tiling(l, access, n.band)) return NULL;
    add_axes(&n, fused->k);
    return with_repaired_borders(&c, access, &input.operand, build_sum(&n, access, &input, weights));
}

const Template narrow_groups_template = {"narrow groups", plan_narrow_groups, build_narrow_groups};
