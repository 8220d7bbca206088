/* A product whose columns are gates: equal slices that meet in one elementwise kernel, as in a recurrent
 * cell. Such a product is over in microseconds, so handing it from core to core would take a good part of its
 * time. Instead each task computes all the gates of a few units into scratch, and finishes those units
 * itself. A thread gets the same tasks at every step, and so keeps its share of the weights in its own cache.
 */
#include "jit/cpu/narrow_weight.h"
#include "jit/cpu/templates.h"
#include "jit/lower/fusibility.h"
#include "support/integers.h"

enum {
    MOST_GATES = 8,
    MOST_ROWS = 16,
    /* A shorter product stays on one thread, and beside a longer one the handing over does not count. */
    LEAST_CYCLES = 8000,
    MOST_CYCLES = 1000000,
    /* Each task waits for lines from other cores, which long runs of units hide best. So there are few. */
    LEAST_TASKS = 4,
    MOST_TASK_CYCLES = 80000,
};

/* Of the second-level cache, for a task's weights. */
#define WEIGHTS_SHARE 0.8

typedef struct Gates {
    Gemm gemm; /* of one task; its last batch axis counts the blocks of units */
    Choice choice;
    const Node *product;
    const Value *addend; /* may be NULL */
    Fused *reader;
    Operand left;
    int rank;
    int64_t count, units;
    Cut blocks;
    Dim batch[TJ_MAX_RANK], task[TJ_MAX_RANK];
} Gates;

static int64_t block_units(const Gates *g) {
    return g->blocks.copies * g->blocks.lanes;
}

static Dim unit_at(const Gates *g, Dim block, Dim in_block) {
    return cut_place(g->gemm.l->arena, g->blocks, block, dim_const(0), in_block);
}

static Expr *read_left(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Gates *g = (const Gates *)gemm;
    Dim source[TJ_MAX_RANK];
    matmul_source(lowered_shape(gemm->l, g->left.value), (Dims){place->batch, g->rank - 2}, place->row,
                  place->depth[0], source);
    return operand_read(gemm->l, reader, &g->left, source, NULL);
}

static Expr *read_right(const Gemm *gemm, Site site, const GemmPlace *place) {
    const Gates *g = (const Gates *)gemm;
    Arena *arena = gemm->l->arena;
    Dim width = dim_const(block_units(g)), source[TJ_MAX_RANK];
    Dim unit = unit_at(g, place->batch[g->rank - 2], dim_mod(arena, place->column, width));
    Dim column = dim_add(arena, dim_scale(arena, dim_div(arena, place->column, width), g->units), unit);
    matmul_source(lowered_shape(gemm->l, gemm->right_value), (Dims){place->batch, g->rank - 2},
                  place->depth[0], column, source);
    return lower_read(gemm->l, site, gemm->right_value, source);
}

/* ---- Finding gates */

/* The node is the product, or adds something to it. */
static bool find_product(const Lowering *l, const Node *node, Gates *g) {
    g->product = node->op == OP_MATMUL ? node : NULL;
    for (int side = 0; node->op == OP_ADD && side < 2; side++) {
        const Value *term = node->inputs[side];
        if (!made_by(term, OP_MATMUL) || term->uses > 1 || term->node->parent != node->parent ||
            !type_equal(&term->type, &node->results[0]->type))
            continue;
        /* Of two products, the later is the one that waits for the state. */
        if (g->product && lower_position(l, g->product) > lower_position(l, term->node)) continue;
        g->product = term->node;
        g->addend = node->inputs[1 - side];
    }
    const Value *result = node->results[0];
    return g->product && dtype_of(result) == TJ_FLOAT32 && type_static_count(&result->type) > 0 &&
           !lowered(l, result)->constant && lowered(l, g->product->inputs[1])->constant;
}

/* The axis of the kernel that runs along one gate's units, or NULL. */
static const Axis *unit_axis(const Access *access, int rank) {
    return counted_axis(access->site.fused->k, (Dim){0, access->index[rank - 1].sum});
}

/* Whether the access goes once through all of one gate, at the same counters as `first`. */
static bool reads_a_gate(const Gates *g, const Access *access, const Access *first) {
    int64_t offset = access->index[g->rank - 1].constant;
    return access->site.fused == g->reader && !access->site.when && access->site.reuse == REUSE_NONE &&
           unit_axis(access, g->rank) == unit_axis(first, g->rank) && offset >= 0 && offset % g->units == 0 &&
           dims_equal((Dims){access->index, g->rank - 1}, (Dims){first->index, g->rank - 1});
}

static bool find_gates(const Lowering *l, const Value *value, Gates *g) {
    const Access *first = lowered(l, value)->accesses;
    const Dim *shape = lowered(l, value)->shape;
    g->rank = rank_of(value);
    g->reader = first->site.fused;
    const Axis *units = unit_axis(first, g->rank);
    if (!units || !dim_is_const(units->extent) || units->extent.constant == 0 ||
        g->reader->kind != FUSED_VALUE || g->reader->block != value->node->parent ||
        !is_elementwise_kernel(g->reader))
        return false;
    g->units = units->extent.constant;
    g->count = shape[g->rank - 1].constant / g->units;
    if (shape[g->rank - 1].constant % g->units || g->count > MOST_GATES) return false;
    AxisSet unused = nest_set(&g->reader->k->nest) ^ axis_bit(units);
    for (int axis = 0; axis < g->rank - 1; axis++) {
        const Axis *counted = counted_axis(g->reader->k, first->index[axis]);
        if (dim_is(shape[axis], 1)) continue;
        if (!counted || !(unused & axis_bit(counted)) || !dim_equal(counted->extent, shape[axis]))
            return false;
        unused &= ~axis_bit(counted);
    }
    for (const Access *access = first; access; access = access->next)
        if (!reads_a_gate(g, access, first)) return false;
    return !unused;
}

/* ---- The plan */

/* Returns whether the tasks are small enough. */
static bool cut_units(Gates *g, int64_t tasks) {
    Lowering *l = g->gemm.l;
    const Machine *machine = machine_of(l->target);
    int lanes = machine_lanes(machine, TJ_FLOAT32);
    int64_t blocks = ceil_div(tasks, dim_product(l->arena, (Dims){g->batch, g->rank - 2}).constant);
    g->blocks = cut_axis(dim_const(g->units), (int)ceil_div(g->units, blocks * lanes), lanes, true);
    g->batch[g->rank - 2] = cut_tiles(l->arena, g->blocks);
    g->gemm.columns = dim_const(g->count * block_units(g));
    g->choice.tile = gemm_choose_tile(&g->gemm);
    g->choice.cycles = g->choice.tile.cycles;
    double bytes = typical_size(g->gemm.depth.at[0]) * typical_size(g->gemm.columns) * sizeof(float);
    return bytes <= WEIGHTS_SHARE * (double)machine->level2_bytes &&
           g->choice.cycles <= (double)(MOST_TASK_CYCLES * tasks);
}

static bool plan_gates(Lowering *l, Gates *g) {
    Dims shape = lowered_shape(l, g->product->results[0]), left = lowered_shape(l, g->product->inputs[0]);
    Dim rows = shape.at[g->rank - 2];
    const Value *right = g->product->inputs[1];
    if (!dim_is_const(left.at[left.count - 1]) || rows.constant > MOST_ROWS ||
        g->units < LEAST_TASKS * (int64_t)machine_lanes(machine_of(l->target), TJ_FLOAT32) ||
        g->units > MOST_CYCLES)
        return false;
    for (int axis = 0; axis < g->rank - 2; axis++) {
        g->batch[axis] = shape.at[axis];
        if (!dim_equal(dim_of(right, axis - g->rank), shape.at[axis])) return false;
    }
    g->gemm = (Gemm){.l = l,
                     .dtype = TJ_FLOAT32,
                     .batch = {g->batch, g->rank - 1},
                     .task_batch = g->task,
                     .depth = {&left.at[left.count - 1], 1},
                     .rows = rows,
                     .run = rows,
                     .left = read_left,
                     .right = read_right,
                     .right_value = right};
    int64_t tasks = LEAST_TASKS;
    while (!cut_units(g, tasks) && g->choice.cycles <= MOST_CYCLES && g->blocks.copies > 1)
        tasks *= 2;
    return g->choice.cycles >= LEAST_CYCLES && g->choice.cycles <= MOST_CYCLES;
}

/* ---- The two kernels */

static Dim sum_address(const Gates *g, Dim row, Dim column) {
    return dim_add(g->gemm.l->arena, dim_mul(g->gemm.l->arena, row, g->gemm.columns), column);
}

static Buffer *build_sums(Gates *g) {
    Lowering *l = g->gemm.l;
    const Value *left = g->product->inputs[0];
    g->left = operand_laid_out(l, g->reader, left, order_row_major(rank_of(left)), NULL);
    Buffer *panels = gemm_pack_right(&g->gemm, &g->choice.tile, g->reader);
    Buffer *sums = lower_new_scratch(l, TJ_FLOAT32, dim_mul(l->arena, g->gemm.rows, g->gemm.columns));
    Fused *stage = add_feeder(l, g->reader, "gates");
    if (env_failed(l->env)) return NULL;
    stage->shares_tasks = true;
    stage->elements = g->reader->elements;
    add_tasks(stage->k, &stage->k->nest, g->gemm.batch, g->task);
    GemmResult result = gemm_build(&g->gemm, &g->choice.tile, stage, panels);
    kernel_store(stage->k, sums, sum_address(g, result.place.row, result.place.column), result.sum,
                 result.guard);
    note_choice(stage->k, "gates of a block of units", &g->choice);
    return sums;
}

static Expr *read_sum(const Gates *g, const Access *access, Buffer *sums, Dim row, Dim in_block) {
    Lowering *l = g->gemm.l;
    Kernel *k = g->reader->k;
    int64_t gate = access->index[g->rank - 1].constant / g->units;
    Expr *sum =
        expr_load(k, sums, sum_address(g, row, dim_offset(l->arena, in_block, gate * block_units(g))), NULL);
    if (!g->addend) return sum;
    Dim source[TJ_MAX_RANK];
    broadcast_source(lowered_shape(l, g->addend), (Dims){access->index, g->rank}, source);
    return expr_binary(k, OP_ADD, sum, lower_read(l, access->site, g->addend, source));
}

/* The reader takes the same tasks, and the usual schedule vectorises each. */
static void serve_reader(Gates *g, const Node *node, Buffer *sums) {
    Lowering *l = g->gemm.l;
    const Access *first = lowered(l, node->results[0])->accesses;
    Kernel *k = g->reader->k;
    Transform *tiling = begin_tiling(l, first);
    if (!tiling) return;
    k->scheduled = false;
    Dim index[TJ_MAX_RANK];
    add_tasks(k, &k->nest, g->gemm.batch, index);
    Dim block = index[g->rank - 2], row = index[g->rank - 2] = nest_add(k, &k->nest, AXIS_LOOP, g->gemm.rows);
    Dim in_block = nest_add(k, &k->nest, AXIS_LOOP, dim_const(block_units(g)));
    end_tiling(first, (Dims){index, g->rank - 1}, NULL);
    transform_define(tiling, unit_axis(first, g->rank), unit_at(g, block, in_block));
    for (const Access *access = first; access; access = access->next)
        access->pending->resolved = read_sum(g, access, sums, row, in_block);
    g->reader->has_contraction = true;
    if (g->addend) VEC_PUSH(l->arena, &g->reader->nodes, node);
    VEC_PUSH(l->arena, &g->reader->nodes, g->product);
}

bool cpu_fuse_gates(const LoweringTarget *target, Lowering *l, const Node *node) {
    (void)target;
    Gates g = {0};
    NarrowWeight narrow;
    if (!find_product(l, node, &g) || narrow_weight_find(l, g.product, &narrow) ||
        !find_gates(l, node->results[0], &g) || !plan_gates(l, &g))
        return false;
    Buffer *sums = build_sums(&g);
    if (sums) serve_reader(&g, node, sums);
    return true;
}
