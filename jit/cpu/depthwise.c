/* A convolution in which each channel has its own filter: vectors run across channels, and a tile is a few
 * pixels of one line. */
#include "jit/cpu/convolution.h"

#include "support/integers.h"

enum { MOST_UNROLLED_TAPS = 9, TALL_WINDOW = 5, BLOCK_LINES = 28 };

typedef struct Depthwise {
    const Convolution *c;
    Cut pixels, channels;
    Dim image, channel_tile, lane, pixel_copy;
    Dim phases[MOST_SPATIAL_AXES], steps[MOST_SPATIAL_AXES];
} Depthwise;

static Dim channel_of(const Depthwise *d, Dim tile, Dim lane) {
    return cut_place(d->c->l->arena, d->channels, tile, dim_const(0), lane);
}

/* The filters of one vector of channels lie together. */
static Dim filter_address(const Depthwise *d, Dim tile, const Dim *taps, Dim lane) {
    const Convolution *c = d->c;
    Dim index[MOST_SPATIAL_AXES + 2] = {tile},
                                  shape[MOST_SPATIAL_AXES + 2] = {cut_tiles(c->l->arena, d->channels)};
    for (int i = 0; i < c->spatial; i++) {
        index[i + 1] = taps[i];
        shape[i + 1] = dim_const(c->axes[i].window);
    }
    index[c->spatial + 1] = lane;
    shape[c->spatial + 1] = dim_const(d->channels.lanes);
    return index_flatten(c->l->arena, (Dims){index, c->spatial + 2}, (Dims){shape, c->spatial + 2});
}

static Buffer *pack_filters(const Depthwise *d, Fused *owner) {
    const Convolution *c = d->c;
    Lowering *l = c->l;
    Dim tiles = cut_tiles(l->arena, d->channels), count = dim_scale(l->arena, tiles, d->channels.lanes);
    for (int i = 0; i < c->spatial; i++)
        count = dim_scale(l->arena, count, c->axes[i].window);
    Buffer *filters = lower_new_buffer(l, dtype_of(c->weight), count);
    Fused *packer = add_packer(l, owner, c->weight, filters);
    if (!packer) return NULL;
    Kernel *k = packer->k;
    Dim index[TJ_MAX_RANK] = {0}, tile = nest_add(k, &k->nest, AXIS_LOOP, tiles);
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = nest_add(k, &k->nest, AXIS_LOOP, dim_const(c->axes[i].window));
    Dim lane = nest_add(k, &k->nest, AXIS_LOOP, dim_const(d->channels.lanes));
    index[0] = channel_of(d, tile, lane);
    kernel_store(k, filters, filter_address(d, tile, index + 2, lane),
                 lower_read(l, (Site){.fused = packer, .open = nest_set(&k->nest)}, c->weight, index), NULL);
    return filters;
}

/* Opens the loops from `first` on over the image and, for each spatial axis, its steps and phases. */
static void add_loops(Kernel *k, Dims extents, int first, Dim *index) {
    for (int i = first; i < extents.count; i++)
        index[i] = nest_add(k, &k->nest, AXIS_LOOP, extents.at[i]);
}

/* A task is a line of one phase, with all its channels: it reads memory in order. Returns the channel tile.
 */
static Dim go_line_by_line(const Depthwise *d, Kernel *k, Dims extents, Dim *index) {
    int shared = d->c->spatial == 1 ? extents.count : extents.count - 2;
    add_tasks(k, &k->nest, (Dims){extents.at, shared}, index);
    add_loops(k, extents, shared, index);
    return nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(k->arena, d->channels));
}

static Dim add_block_loop(Kernel *k, Dim block, int64_t size, Dim extent) {
    Dim first = dim_scale(k->arena, block, size), left = dim_sub(k->arena, extent, first);
    return dim_add(k->arena, first,
                   nest_add_limited(k, &k->nest, dim_const(size), dim_min(k->arena, dim_const(size), left)));
}

/* A task is a cache line's channels in a block of lines. A tall window then finds all but one of its lines in
 * the first-level cache. */
static Dim go_by_channels(const Depthwise *d, Kernel *k, Dims extents, Dim *index) {
    Arena *arena = k->arena;
    int64_t together = max_int(1, CACHE_LINE / machine_of(d->c->l->target)->vector_bytes);
    int64_t lines = cut_axis(extents.at[1], BLOCK_LINES, 1, true).copies;
    Dim tiles = cut_tiles(arena, d->channels), task[3];
    add_tasks(k, &k->nest,
              DIMS(extents.at[0], dim_ceil_div(arena, extents.at[1], dim_const(lines)),
                   dim_ceil_div(arena, tiles, dim_const(together))),
              task);
    index[0] = task[0];
    index[1] = add_block_loop(k, task[1], lines, extents.at[1]);
    add_loops(k, extents, 2, index);
    return add_block_loop(k, task[2], together, tiles);
}

static void add_axes(Depthwise *d, Kernel *k) {
    const Convolution *c = d->c;
    Arena *arena = k->arena;
    int last = c->spatial - 1, count = 1;
    Dim extents[2 * MOST_SPATIAL_AXES + 1] = {c->images}, index[2 * MOST_SPATIAL_AXES + 1];
    for (int i = 0; i <= last; i++) {
        extents[count++] = i == last ? cut_tiles(arena, d->pixels) : c->axes[i].steps;
        extents[count++] = dim_const(c->axes[i].phases);
    }
    bool is_tall = last > 0 && c->axes[0].taps >= TALL_WINDOW;
    d->channel_tile = (is_tall ? go_by_channels : go_line_by_line)(d, k, (Dims){extents, count}, index);
    d->pixel_copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(d->pixels.copies));
    d->lane = nest_add(k, &k->nest, AXIS_VECTOR, dim_const(d->channels.lanes));
    d->image = index[0];
    for (int i = 0; i <= last; i++) {
        Dim step = index[2 * i + 1];
        d->phases[i] = index[2 * i + 2];
        if (i == last) step = cut_place(arena, d->pixels, step, d->pixel_copy, dim_const(0));
        d->steps[i] = convolution_existing_step(c, i, d->phases[i], step);
    }
}

/* Along the line, the sum goes input by input rather than tap by tap: each is loaded once, and added to the
 * pixels whose windows hold it. Returns the tap, which exists where *exists holds. */
static Dim slide_along_line(const Depthwise *d, Kernel *k, Nest *window, Expr **exists) {
    const ConvolutionAxis *a = &d->c->axes[d->c->spatial - 1];
    Dim input = nest_add(k, window, AXIS_UNROLLED, dim_const((d->pixels.copies - 1) * a->stride + a->taps));
    Dim tap = dim_sub(k->arena, input, dim_scale(k->arena, d->pixel_copy, a->stride));
    *exists = when_within(k, tap, dim_const(a->taps));
    return tap;
}

Expr *depthwise_template(const Convolution *c) {
    Lowering *l = c->l;
    Fused *fused = c->access->site.fused;
    Kernel *k = fused->k;
    const Machine *machine = machine_of(l->target);
    int rank = c->spatial + 2, last = c->spatial - 1;
    Depthwise d = {c, cut_axis(c->axes[last].steps, machine->vector_registers / 2, 1, true),
                   cut_axis(c->groups, 1, machine_lanes(machine, dtype_of(c->input)), true)};
    Operand input = operand_laid_out(l, fused, c->input, order_channels_last(rank), &c->halo);
    Buffer *filters = pack_filters(&d, fused);
    if (env_failed(l->env) || !begin_tiling(l, c->access)) return NULL;

    add_axes(&d, k);
    Dim channel = channel_of(&d, d.channel_tile, d.lane), taps[MOST_SPATIAL_AXES], which[TJ_MAX_RANK];
    Dim output[TJ_MAX_RANK] = {d.image, channel}, source[TJ_MAX_RANK] = {d.image, channel};
    Nest window = {0};
    Expr *exists = NULL;
    for (int i = 0; i <= last; i++) {
        int64_t from_here = 1;
        for (int j = i; j <= last; j++)
            from_here *= c->axes[j].taps;
        Dim limit = convolution_taps(c, i, d.phases[i]);
        if (!dim_is_const(limit) || from_here > MOST_UNROLLED_TAPS)
            taps[i] = nest_add_limited(k, &window, dim_const(c->axes[i].taps), limit);
        else if (i == last && c->axes[i].dilation == 1 && c->axes[i].stride < c->axes[i].taps)
            taps[i] = slide_along_line(&d, k, &window, &exists);
        else
            taps[i] = nest_add(k, &window, AXIS_UNROLLED, limit);
        source[i + 2] = convolution_place(c, i, d.phases[i], d.steps[i], taps[i]);
        output[i + 2] = convolution_output(c, i, d.phases[i], d.steps[i]);
    }
    convolution_weight(c, channel, dim_const(0), dim_const(0), d.phases, taps, which);
    end_tiling(c->access, (Dims){output, rank}, NULL);
    Expr *weight = expr_load(k, filters, filter_address(&d, d.channel_tile, which + 2, d.lane), NULL);
    Expr *term = expr_binary(k, OP_MUL, operand_read(l, fused, &input, source, NULL), weight);
    return expr_reduce(k, OP_ADD, &window,
                       expr_select(k, exists, term, expr_number(k, dtype_of(c->input), 0)));
}
