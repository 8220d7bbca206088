/* Choosing Winograd's tile, and what a task takes.
 *
 * The tile decides the mapped weights, which the variants of a program can only share if they agree on it. So
 * it is chosen for a picture that the weights alone suggest, and the real one has a say only where it gains
 * much. */
#include "jit/cpu/winograd.h"

#include "support/integers.h"

#include <math.h>

enum {
    MOST_FORMS = MOST_POINTS * MOST_POINTS / 2, /* of one axis */
    LONGEST_WINDOW = 1 << 10,
    LONGEST_DYNAMIC_SPAN = 64,
    LEAST_SIDE = 8,
    LEAST_LINE = 256,
    ENOUGH_TASKS = 16,
    LOW_TILE_ROWS = 4, /* the fewest that hide the latency of the usual panel's sums */
    FEW_BLOCKS = 4,    /* all that a picture of unknown size is counted on for */
    USUAL_PANEL_VECTORS = 2,
    MOST_PART_VECTORS = 16,
    ROOMY_BLOCK_TILES = 16, /* allowed even where they overflow the cache */
    MOST_BLOCK_TILES = 48,
    MOST_WEIGHT_CACHES = 8, /* larger weights may have to come from memory */
    LONGEST_LIMITED_DEPTH = 4096,
    /* A product's rounding grows as the root of its depth, counted up to this, and the maps add their own. */
    MOST_COUNTED_DEPTH = 256,
    MAPPING_DEPTH = 32,
};

/* That root times the tile's rounding gain. A deep product may have six points along each of two axes. */
#define MOST_ROUNDING 161.0
/* The share of its cycles that a tile is charged for each unit of gain, so that a coarser one has to earn it.
 */
#define GAIN_PRICE 0.015
/* Of the usual tile's cycles, what another has to save on the real picture. */
#define WORTH_OTHER_WEIGHTS 0.07
/* The same where other shapes would keep large weights of the usual tile beside them, or the picture is only
 * a typical one. */
#define WORTH_SECOND_COPY 0.3
/* Pixels times channels times filters. Networks halve the picture where they double the channels, so it is
 * much the same in every layer. */
#define USUAL_WORK 1.3e7
/* Of the second-level cache, for a block's points and sums. */
#define SCRATCH_SHARE 0.6

/* For each point of each vector: moving it, mapping it along one axis, and measuring an input's magnitude. */
#define MOVING_CYCLES 2.5
#define AXIS_CYCLES 0.8
#define MEASURING_CYCLES 1.0
/* For each point of each tile. */
#define HAZARD_CYCLES 4.0
/* For a whole convolution: the further launches that look for hazards, also where there are none. */
#define REPAIR_CYCLES 15000.0
/* In a product, for each multiply-add of vectors, and for each sum. */
#define TERM_CYCLES 0.64
#define SUM_CYCLES 4.0
/* For each point of each weight, if the weights change between calls. */
#define WEIGHT_MAPPING_CYCLES 0.6
/* Of the room that the last block leaves empty, what the threads do not even out by helping each other. */
#define SHORT_BLOCK_LOSS 0.3
#define LOW_TILE_LOSS 1.03
/* At which each block reads weights that are too large for the second-level cache. */
#define LEVEL3_BYTES_A_CYCLE 7.0

static bool has_adjacent_offsets(const Convolution *c) {
    return c->axes[c->spatial - 1].dilation == 1 && dim_is(c->groups, 1);
}

int64_t winograd_run(const Convolution *c, int last_offsets) {
    int64_t channels = c->channels.constant;
    return channels % convolution_lanes(c) && has_adjacent_offsets(c) ? channels * last_offsets : channels;
}

bool winograd_reads_past_run(const Convolution *c, int64_t run) {
    return run < convolution_lanes(c) && has_adjacent_offsets(c);
}

static WinogradAxis axis_of(const ConvolutionAxis *a, WinogradForm form) {
    int taps = (int)ceil_div(a->taps, form.offsets);
    return (WinogradAxis){form.outputs, taps, form.outputs + taps - 1, form.offsets,
                          form.outputs == 1 ? 1 : form.offsets * a->dilation / a->stride};
}

/* The last point of an axis takes only the last tap, which some offsets lack if they do not divide the
 * window. */
static int64_t missing_offsets(const ConvolutionAxis *a, const WinogradAxis *axis) {
    return axis->taps * axis->offsets - a->taps;
}

/* With few channels, the loop over them is too short to be left and entered again. */
static bool skips_missing_offsets(const Convolution *c, double depth) {
    return c->channels.constant >= 2 * convolution_lanes(c) && depth <= LONGEST_LIMITED_DEPTH;
}

static Dim limit_depth(const Gemm *gemm, const GemmPlace *place, int axis) {
    const Winograd *w = (const Winograd *)gemm;
    Arena *arena = gemm->l->arena;
    if (axis == w->c->spatial) return w->depth[axis];
    Grid grid = winograd_grid(w);
    int points = grid.extents[axis];
    Dim point = dim_mod(arena, dim_div(arena, place->batch[BATCH_POINT], dim_const(grid_stride(&grid, axis))),
                        dim_const(points));
    Dim is_last = dim_div(arena, dim_offset(arena, point, 1), dim_const(points));
    return dim_sub(arena, w->depth[axis],
                   dim_scale(arena, is_last, missing_offsets(&w->c->axes[axis], &w->axes[axis])));
}

void winograd_describe(Winograd *w, const Convolution *c, const Choice *choice) {
    Arena *arena = c->l->arena;
    *w = (Winograd){.c = c,
                    .points = 1,
                    .sets = c->groups.constant,
                    .tile_grid = {c->images},
                    .block_tiles = choice->block_tiles,
                    .part_panels = choice->part_panels,
                    .tile = choice->tile};
    bool lacks_taps = false;
    for (int i = 0; i < c->spatial; i++) {
        WinogradAxis a = w->axes[i] = axis_of(&c->axes[i], choice->forms[i]);
        Dim spans = dim_ceil_div(arena, c->axes[i].steps, dim_const(a.gap * a.outputs));
        w->tile_grid[i + 1] = dim_scale(arena, spans, a.gap);
        w->batch[BATCH_PHASES + i] = dim_const(c->axes[i].phases);
        w->depth[i] = dim_const(a.offsets);
        w->points *= a.points;
        w->sets *= c->axes[i].phases;
        lacks_taps |= missing_offsets(&c->axes[i], &a) > 0;
    }
    w->batch[BATCH_POINT] = dim_const(w->points);
    w->batch[BATCH_GROUP] = c->groups;
    w->depth[c->spatial] = c->channels;
    w->tiles = dim_product(arena, (Dims){w->tile_grid, c->spatial + 1});
    w->gemm = (Gemm){.l = c->l,
                     .dtype = TJ_FLOAT32,
                     .batch = {w->batch, BATCH_PHASES + c->spatial},
                     .depth = {w->depth, c->spatial + 1},
                     .rows = dim_const(w->block_tiles),
                     .run = dim_const(w->block_tiles),
                     .columns = c->filters,
                     .right_value = c->weight,
                     .right_is_filters = true};
    if (lacks_taps && skips_missing_offsets(c, typical_size(dim_product(arena, w->gemm.depth))))
        w->gemm.depth_limit = limit_depth;
}

/* ---- The tile */

typedef struct Candidate {
    WinogradAxis axis;
    double gain;
} Candidate;

typedef struct Candidates {
    Candidate at[MOST_FORMS];
    int count;
} Candidates;

typedef struct Picture {
    double images, steps[MOST_SPATIAL_AXES];
} Picture;

static Picture usual_picture(const Convolution *c) {
    double pixels =
        USUAL_WORK / ((double)c->channels.constant * (double)(c->groups.constant * c->filters.constant));
    double side = exp2(round(log2(pixels) / c->spatial));
    Picture picture = {1};
    for (int i = 0; i < c->spatial; i++)
        picture.steps[i] = fmax(side, c->spatial == 1 ? LEAST_LINE : LEAST_SIDE);
    return picture;
}

/* No span is longer than `steps`. */
static void list_candidates(const ConvolutionAxis *a, double steps, Candidates *list) {
    *list = (Candidates){{{axis_of(a, (WinogradForm){1, (int)a->taps}), 1}}, 1};
    int last_taps = 0;
    for (int offsets = 1; offsets < a->taps; offsets++) {
        int taps = (int)ceil_div(a->taps, offsets);
        if (offsets * a->dilation % a->stride != 0 || taps == last_taps) continue;
        last_taps = taps;
        for (int outputs = 2; outputs + taps - 1 <= MOST_POINTS; outputs++) {
            WinogradAxis axis = axis_of(a, (WinogradForm){outputs, offsets});
            if ((double)axis.gap * outputs > steps) break;
            ToomCook maps = toom_cook(outputs, taps);
            list->at[list->count++] = (Candidate){axis, rounding_gain(&maps)};
        }
    }
}

/* What a tile of some form takes. */
typedef struct Effort {
    double points, depth;  /* the points of all groups and phases */
    double used_share;     /* of the depth */
    double vectors;        /* that one tile's maps move */
    double mapping_cycles; /* for one tile */
    double input_cycles;   /* the part of those that is for its inputs */
    double weight_bytes;
} Effort;

static Effort effort_of(const Convolution *c, const WinogradAxis *axes) {
    Effort e = {.points = (double)c->groups.constant, .depth = (double)c->channels.constant, .used_share = 1};
    double moving = MOVING_CYCLES;
    for (int i = 0; i < c->spatial; i++) {
        e.points *= axes[i].points * (double)c->axes[i].phases;
        e.depth *= axes[i].offsets;
        e.used_share *=
            1 - (double)missing_offsets(&c->axes[i], &axes[i]) / (axes[i].points * axes[i].offsets);
        moving += axes[i].outputs > 1 ? AXIS_CYCLES : 0;
    }
    if (!skips_missing_offsets(c, e.depth)) e.used_share = 1;
    int64_t run = winograd_run(c, axes[c->spatial - 1].offsets);
    double inputs = e.depth / (double)run * (double)ceil_div(run, convolution_lanes(c));
    e.vectors = e.points * (inputs + (double)ceil_div(c->filters.constant, convolution_lanes(c)));
    e.mapping_cycles = e.vectors * moving + e.points * (inputs * MEASURING_CYCLES + HAZARD_CYCLES);
    e.input_cycles = e.points * inputs * (moving + MEASURING_CYCLES);
    e.weight_bytes = e.points * e.depth * (double)c->filters.constant * sizeof(float);
    return e;
}

/* The weights come from memory `readings` times. */
static double total_cycles(const Convolution *c, const Effort *e, double tiles, double product_cycles,
                           double readings) {
    double weights = lowered(c->l, c->weight)->constant ? 0 : e->weight_bytes / sizeof(float);
    return cycles_with_weights(product_cycles * e->used_share, readings * e->weight_bytes * e->used_share) +
           tiles * e->mapping_cycles + weights * WEIGHT_MAPPING_CYCLES;
}

/* Quicker than choosing a register tile. Infinite for a tile that is not allowed. */
static double rough_cycles(const Convolution *c, const Picture *picture, const Candidate *const *chosen) {
    WinogradAxis axes[MOST_SPATIAL_AXES] = {0};
    double tiles = picture->images, gain = 1;
    int points = 1;
    for (int i = 0; i < c->spatial; i++) {
        WinogradAxis a = axes[i] = chosen[i]->axis;
        tiles *= ceil(picture->steps[i] / (double)(a.gap * a.outputs)) * (double)a.gap;
        gain *= chosen[i]->gain;
        points *= a.points;
    }
    Effort e = effort_of(c, axes);
    if (points == 1 || points > MOST_GRID_ELEMENTS ||
        gain * sqrt(fmin(e.depth, MOST_COUNTED_DEPTH) + MAPPING_DEPTH) > MOST_ROUNDING)
        return INFINITY;
    double sums = tiles * e.points * (double)ceil_div(c->filters.constant, convolution_lanes(c));
    return total_cycles(c, &e, tiles, sums * (e.depth * TERM_CYCLES + SUM_CYCLES), 1) *
           (1 + GAIN_PRICE * gain);
}

/* Tries every combination of the axes' candidates. */
static double find_cheapest(const Convolution *c, const Candidates *lists, const Picture *picture,
                            const Candidate **best) {
    int combinations = 1;
    for (int i = 0; i < c->spatial; i++)
        combinations *= lists[i].count;
    double least = INFINITY;
    for (int number = 0; number < combinations; number++) {
        const Candidate *chosen[MOST_SPATIAL_AXES];
        for (int i = 0, rest = number; i < c->spatial; rest /= lists[i++].count)
            chosen[i] = &lists[i].at[rest % lists[i].count];
        double cycles = rough_cycles(c, picture, chosen);
        if (cycles >= least) continue;
        least = cycles;
        for (int i = 0; i < c->spatial; i++)
            best[i] = chosen[i];
    }
    return least;
}

static double saving_needed(const Convolution *c, const Candidate *const *other) {
    WinogradAxis axes[MOST_SPATIAL_AXES] = {0};
    for (int i = 0; i < c->spatial; i++) {
        if (!dim_is_const(c->axes[i].steps)) return WORTH_SECOND_COPY;
        axes[i] = other[i]->axis;
    }
    bool is_large =
        effort_of(c, axes).weight_bytes > MOST_WEIGHT_CACHES * (double)machine_of(c->l->target)->level2_bytes;
    return is_large && c->l->target->shares_packings && lowered(c->l, c->weight)->constant
               ? WORTH_SECOND_COPY
               : WORTH_OTHER_WEIGHTS;
}

static bool note_guess(void *is_guessed, const Atom *symbol, Dim *value) {
    (void)value;
    if (!symbol->typical) *(bool *)is_guessed = true;
    return false;
}

/* Returns false if nothing is known of some extent. */
static bool find_real_picture(const Convolution *c, Picture *real) {
    bool is_guessed = false;
    real->images = typical_size(dim_replace(c->l->arena, c->images, note_guess, &is_guessed));
    for (int i = 0; i < c->spatial; i++)
        real->steps[i] =
            floor(typical_size(dim_replace(c->l->arena, c->axes[i].steps, note_guess, &is_guessed)));
    return !is_guessed;
}

static bool choose_forms(const Convolution *c, WinogradForm *forms) {
    Picture usual = usual_picture(c), real;
    Candidates lists[MOST_SPATIAL_AXES];
    bool is_known = find_real_picture(c, &real);
    for (int i = 0; i < c->spatial; i++) {
        /* A span that hangs over the picture has windows of zeros, and so is convolved twice. */
        double longest = fmin(is_known ? real.steps[i] : usual.steps[i], LONGEST_DYNAMIC_SPAN);
        list_candidates(&c->axes[i], dim_is_const(c->axes[i].steps) ? real.steps[i] : longest, &lists[i]);
    }
    const Candidate *chosen[MOST_SPATIAL_AXES] = {0}, *fitting[MOST_SPATIAL_AXES] = {0}, **taken = chosen;
    if (isinf(find_cheapest(c, lists, &usual, chosen))) return false;
    double least = is_known ? find_cheapest(c, lists, &real, fitting) : INFINITY;
    if (!isinf(least) && least < (1 - saving_needed(c, fitting)) * rough_cycles(c, &real, chosen))
        taken = fitting;
    for (int i = 0; i < c->spatial; i++)
        forms[i] = (WinogradForm){taken[i]->axis.outputs, taken[i]->axis.offsets};
    return true;
}

/* ---- Tasks */

/* Each block reads the weights again, so the farther away they are, the larger it is. */
static int64_t most_block_tiles(const Winograd *w, const Effort *e) {
    const Machine *machine = machine_of(w->c->l->target);
    double cache = (double)machine->level2_bytes,
           tile_bytes = e->vectors / (double)w->sets * machine->vector_bytes;
    if (e->weight_bytes > MOST_WEIGHT_CACHES * cache) return MOST_BLOCK_TILES;
    return min_int(MOST_BLOCK_TILES,
                   max_int(ROOMY_BLOCK_TILES, (int64_t)(SCRATCH_SHARE * cache / tile_bytes)));
}

/* As many as leave enough tasks. Vectors that run along the depth are for few filters, which make one part.
 */
static int64_t choose_part_panels(const Convolution *c, const GemmTile *tile, double tasks) {
    int64_t panels = cut_tiles(c->l->arena, tile->columns).constant;
    if (tile->depth_lanes > 1) return panels;
    int64_t parts = max_int((int64_t)ceil(ENOUGH_TASKS / tasks),
                            ceil_div(panels * tile->columns.copies, MOST_PART_VECTORS));
    return ceil_div(panels, min_int(parts, panels));
}

static double count_tiles(const Winograd *w) {
    return floor(typical_size(w->tiles));
}

/* Two threads share the tasks. They wait for the slower, and both map a block that they have a part of. */
static double task_cycles(const Winograd *w, const Effort *e, const Choice *choice,
                          double register_tile_cycles) {
    const Convolution *c = w->c;
    int64_t panels = cut_tiles(c->l->arena, choice->tile.columns).constant,
            parts = ceil_div(panels, choice->part_panels);
    double tiles = count_tiles(w), rows = fmin(tiles, (double)choice->block_tiles),
           blocks = ceil(tiles / rows);
    double tasks = blocks * (double)(w->sets * parts);
    double unevenness = 2 * ceil(tasks / 2) / tasks * (1 + SHORT_BLOCK_LOSS * (blocks * rows / tiles - 1));
    double product =
        register_tile_cycles * ceil(tiles / choice->tile.rows.copies) * (double)panels * unevenness;
    double caches = e->weight_bytes / (double)machine_of(c->l->target)->level2_bytes;
    if (caches > 1) product = fmax(product, blocks * e->weight_bytes / LEVEL3_BYTES_A_CYCLE);
    double readings = caches > MOST_WEIGHT_CACHES ? blocks : 1;
    bool splits_a_block = parts > 1 && fmod(blocks * (double)w->sets, 2) != 0;
    /* A picture of dynamic size may be far larger than the typical one. */
    double fixed = dim_is_const(w->tiles) ? REPAIR_CYCLES : 0;
    return fixed + total_cycles(c, e, tiles, product, readings) +
           (splits_a_block ? rows * e->input_cycles / (double)w->sets : 0);
}

/* A product would rather repeat rows than wait for a deep panel with few, but here panels are fetched in
 * time. */
static bool wastes_rows(const GemmTile *tile, int64_t rows) {
    return tile->depth_lanes == 1 && tile->columns.copies == USUAL_PANEL_VECTORS &&
           rows <= ROOMY_BLOCK_TILES && rows % LOW_TILE_ROWS == 0 && rows % tile->rows.copies != 0;
}

/* Completes a choice that has its forms, for about `blocks` blocks and a register tile that suits `columns`
 * filters. */
static Choice plan_tasks(const Winograd *w, const Effort *e, Choice choice, double blocks, int64_t columns) {
    const Convolution *c = w->c;
    int64_t rows = (int64_t)ceil(count_tiles(w) / blocks);
    Gemm gemm = w->gemm;
    gemm.rows = gemm.run = dim_const(rows);
    gemm.columns = dim_const(columns);
    GemmTile *tile = &choice.tile;
    *tile = gemm_choose_tile(&gemm);
    int64_t register_tiles =
        ceil_div(rows, tile->rows.copies) * cut_tiles(c->l->arena, tile->columns).constant;
    double cycles = tile->cycles / (double)register_tiles;
    tile->columns.extent = c->filters;
    if (wastes_rows(tile, rows)) {
        cycles *= LOW_TILE_LOSS * LOW_TILE_ROWS / tile->rows.copies;
        tile->rows.copies = LOW_TILE_ROWS;
    }
    /* A picture that is larger than the typical one would otherwise read the weights too often. */
    if (!dim_is_const(w->tiles) && blocks == 1) rows = max_int(rows, most_block_tiles(w, e));
    choice.block_tiles = round_up(rows, tile->rows.copies);
    double sure_blocks = dim_is_const(w->tiles) ? blocks : fmin(blocks, FEW_BLOCKS);
    choice.part_panels = choose_part_panels(c, tile, sure_blocks * (double)w->sets);
    choice.cycles = task_cycles(w, e, &choice, cycles);
    return choice;
}

/* Tries the even numbers of blocks on either side of the one that fills them, where one stands for zero. The
 * best register tile for all filters may leave an odd number of tasks, so the usual one is tried too. */
static Choice cheapest_tasks(const Convolution *c, Choice draft) {
    Winograd w;
    winograd_describe(&w, c, &draft);
    Effort e = effort_of(c, w.axes);
    double most = (double)most_block_tiles(&w, &e), tiles = count_tiles(&w),
           more = 2 * ceil(tiles / most / 2);
    const double blocks[] = {fmin(more, tiles), fmax(1, more - 2)};
    int64_t usual = USUAL_PANEL_VECTORS * convolution_lanes(c);
    Choice best = {.cycles = INFINITY};
    for (int i = 0; i < COUNT_OF(blocks) && tiles <= 2 * most * blocks[i]; i++) {
        Choice choice = plan_tasks(&w, &e, draft, blocks[i], c->filters.constant);
        if (choice.cycles < best.cycles) best = choice;
        if (c->filters.constant % usual || choice.tile.depth_lanes > 1 ||
            choice.tile.columns.copies == USUAL_PANEL_VECTORS)
            continue;
        choice = plan_tasks(&w, &e, draft, blocks[i], usual);
        if (choice.tile.depth_lanes == 1 && choice.cycles < best.cycles) best = choice;
    }
    return best;
}

static bool is_suitable(const Convolution *c) {
    if (c->l->target->exact || dtype_of(c->input) != TJ_FLOAT32 || !dim_is_const(c->groups) ||
        has_narrow_groups(c) || !dim_is_const(c->channels) || !dim_is_const(c->filters) ||
        dim_is(c->channels, 0) || dim_is(c->filters, 0))
        return false;
    /* Only a step of one kernel is moved ahead of the first call. */
    if (lowered(c->l, c->input)->constant && lowered(c->l, c->weight)->constant) return false;
    int64_t phases = 1;
    for (int i = 0; i < c->spatial; i++) {
        const ConvolutionAxis *a = &c->axes[i];
        if (a->window < 1 || a->window > LONGEST_WINDOW || a->dilation > LONGEST_WINDOW || a->phases < 1 ||
            a->window % a->phases != 0 || !dim_is(dim_mod(c->l->arena, a->outputs, dim_const(a->phases)), 0))
            return false;
        phases *= a->phases;
    }
    return phases <= LONGEST_WINDOW;
}

bool winograd_plan(const Contraction *contraction, Choice *choice) {
    Convolution c;
    Choice draft = {0};
    if (!convolution_describe(&c, contraction) || !is_suitable(&c) || !choose_forms(&c, draft.forms))
        return false;
    *choice = cheapest_tasks(&c, draft);
    return true;
}
