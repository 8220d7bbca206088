/* One row times a large matrix, which goes at the speed of memory. A task takes a slab of the depth, and adds
 * the matrix's rows to a partial result of its own, a few whole rows at a time. The epilogue's kernel sums
 * the slabs.
 *
 * That suits a matrix that cannot be packed ahead and lies row by row. It also suits constant weights where
 * the row comes from a ReLU: the task first lists the elements that are not zero, and never reads the others'
 * weights. */
#include "jit/cpu/narrow_weight.h"
#include "jit/cpu/templates.h"

#include "support/integers.h"

enum {
    LEAST_WEIGHT_CACHES = 16, /* smaller weights come from the last-level cache, and quickly */
    LEAST_COLUMNS = 512, /* a shorter row of weights is too short a stream for the processor's prefetcher */
    ROWS_TOGETHER = 8,
    VECTORS_TOGETHER = 2,
    LEAST_SLAB = 128,
    USUAL_SLABS = 32,
    MOST_PASSED_OPS = 12,
};

typedef struct OneRow {
    const Contraction *c;
    Lowering *l;
    tj_dtype dtype;
    int64_t depth, columns, slab, slabs;
    bool skips_zeros;
    Cut cut; /* of the columns, which are padded to whole tiles */
    Dim row_stride;
    Buffer *weights, *hazards; /* the second is NaN for a row of weights that zero times is not zero */
    Buffer *counts, *places, *values, *partials;
} OneRow;

static bool is_zero(const Value *value) {
    const Node *constant = made_by(value, OP_CONSTANT);
    if (!constant || constant->attrs->data->count != 1) return false;
    return element_to_double(dtype_of(value), constant->attrs->data->data, 0) == 0;
}

/* Only a guess at what pays: any row gives the right result. */
static bool is_rectified(const Value *value) {
    for (int passed = 0; value->node && passed < MOST_PASSED_OPS; passed++) {
        const Node *node = value->node;
        if (node->op == OP_MAX) return is_zero(node->inputs[0]) || is_zero(node->inputs[1]);
        bool keeps_zeros = is_view(node) || op_is(node->op, OP_REDUCTION) || node->op == OP_MIN ||
                           node->op == OP_MUL || node->op == OP_DIV || node->op == OP_CAST;
        if (!keeps_zeros) return false;
        value = node->inputs[0];
    }
    return false;
}

static bool describe(OneRow *s, const Contraction *c) {
    Lowering *l = c->l;
    int rank = c->right_shape.count;
    if (c->node->op != OP_MATMUL || !dims_are_const(c->right_shape) || lowered(l, c->left)->constant)
        return false;
    Dim depth = c->right_shape.at[rank - 2], columns = c->right_shape.at[rank - 1];
    if (!dim_is(dim_product(l->arena, (Dims){c->shape.at, c->shape.count - 1}), 1)) return false;
    *s = (OneRow){c, l, dtype_of(c->left), depth.constant, columns.constant};
    s->skips_zeros = lowered(l, c->right)->constant;
    s->slab = round_up(ceil_div(s->depth, USUAL_SLABS), ROWS_TOGETHER);
    s->slab = min_int(max_int(s->slab, LEAST_SLAB), MOST_SERIAL_TERMS);
    s->slabs = ceil_div(s->depth, s->slab);
    s->cut = (Cut){.copies = VECTORS_TOGETHER, .lanes = machine_lanes(machine_of(l->target), s->dtype)};
    s->cut.extent = dim_const(round_up(s->columns, (int64_t)s->cut.copies * s->cut.lanes));
    s->row_stride = spread_stride(l->arena, s->cut.extent);
    return true;
}

static bool plan_one_row(const Contraction *c, Choice *choice) {
    const LoweringTarget *target = c->l->target;
    const Machine *machine = machine_of(target);
    OneRow s;
    if (target->exact || !describe(&s, c) || !dtype_is(s.dtype, DTYPE_FLOAT)) return false;
    double bytes = (double)s.depth * (double)s.columns * (double)tj_dtype_size(s.dtype);
    if (bytes < LEAST_WEIGHT_CACHES * (double)machine->level2_bytes || s.columns < LEAST_COLUMNS ||
        s.depth < LEAST_SLAB * 4)
        return false;
    /* No other number of rows could use the packing. */
    if (s.skips_zeros && (target->shares_packings || !is_rectified(c->left))) return false;
    if (!s.skips_zeros && !is_contiguous_axis(c->l, c->right, c->right_shape.count - 1)) return false;
    choice->tile = (GemmTile){{dim_const(1), 1, 1}, s.cut};
    /* As in a matmul's plan, fetching the weights is not counted. */
    choice->cycles = (double)s.depth * (double)s.columns / s.cut.lanes / 4;
    return true;
}

static Dim row_address(const OneRow *s, Dim row, Dim column) {
    return dim_add(s->l->arena, dim_mul(s->l->arena, row, s->row_stride), column);
}

static Expr *packed_weight(const OneRow *s, Kernel *k, Dim row, Dim column, Expr *when) {
    return expr_cast(k, expr_load(k, s->weights, row_address(s, row, column), when), s->dtype);
}

static Fused *add_constant_kernel(const OneRow *s, Fused *owner, const Buffer *result, Dims shape, Dim *index,
                                  Site *site) {
    Fused *packer = add_packer(s->l, owner, s->c->right, result);
    if (packer) *site = fused_span(packer, shape, order_row_major(shape.count), index);
    return packer;
}

static void pack_weights(OneRow *s, Fused *owner) {
    Lowering *l = s->l;
    Dim depth = dim_const(s->depth), columns = dim_const(s->columns), index[2], source[TJ_MAX_RANK] = {{0}};
    int rank = s->c->right_shape.count;
    NarrowWeight narrow;
    tj_dtype stored = narrow_weight_find(l, s->c->node, &narrow) && narrow.half ? narrow.half : s->dtype;
    s->weights = lower_new_buffer(l, stored, dim_mul(l->arena, depth, s->row_stride));
    s->hazards = lower_new_buffer(l, s->dtype, depth);
    Site site;
    Fused *packer = add_constant_kernel(s, owner, s->weights, DIMS(depth, s->cut.extent), index, &site);
    if (!packer) return;
    source[rank - 2] = index[0];
    source[rank - 1] = index[1];
    site.when = when_within(packer->k, index[1], columns);
    Expr *zero = expr_bits(packer->k, s->dtype, 0);
    Expr *element = expr_select(packer->k, site.when, lower_read(l, site, s->c->right, source), zero);
    kernel_store(packer->k, s->weights, row_address(s, index[0], index[1]),
                 expr_cast(packer->k, element, stored), NULL);

    Fused *prober = add_constant_kernel(s, owner, s->hazards, DIMS(depth), index, &site);
    if (!prober) return;
    Kernel *k = prober->k;
    Nest row = {0};
    Expr *weight = packed_weight(s, k, index[0], nest_add(k, &row, AXIS_LOOP, columns), NULL);
    kernel_store(k, s->hazards, index[0], expr_reduce(k, OP_ADD, &row, expr_with(k, OP_MUL, weight, 0)),
                 NULL);
}

/* Opens the task, and a loop whose steps follow one another. Returns the slab. */
static Dim open_slab(const OneRow *s, Kernel *k, Buffer *updated, int64_t steps, Dim *step) {
    Dim slab = nest_add(k, &k->nest, AXIS_TASK, dim_const(s->slabs));
    *step = nest_add(k, &k->nest, AXIS_LOOP, dim_const(steps));
    k->nest.at[k->nest.count - 1]->ordered = true;
    k->updated = updated;
    k->scheduled = true;
    return slab;
}

/* Each element is written at the end of the list, which grows only if the element counts. */
static void list_elements(const OneRow *s, Fused *fused) {
    Kernel *k = fused->k;
    Arena *arena = k->arena;
    Dim step, slab = open_slab(s, k, s->counts, s->slab, &step), source[TJ_MAX_RANK] = {{0}};
    Dim place = source[s->c->left_shape.count - 1] = dim_add(arena, dim_scale(arena, slab, s->slab), step);
    Expr *exists = when_within(k, place, dim_const(s->depth));
    Expr *value = operand_read(s->l, fused, &(Operand){s->c->left}, source, exists);
    Expr *probe = expr_binary(k, OP_ADD, value, expr_load(k, s->hazards, place, exists));
    Expr *counts = expr_cast(k, when_both(k, exists, expr_with(k, OP_NOT_EQUAL, probe, 0)), TJ_INT64);
    Expr *before = expr_load(k, s->counts, dim_const(0), when_holds(k, dim_offset(arena, step, -1)));
    Dim end = index_from_expr(k, before, dim_const(s->slab));
    kernel_store(k, s->places, end, expr_index(k, place), NULL);
    kernel_store(k, s->values, end, value, NULL);
    kernel_store(k, s->counts, dim_const(0), expr_binary(k, OP_ADD, before, counts), NULL);
}

static Expr *listed_term(const OneRow *s, Kernel *k, Dim entry, Dim column) {
    Expr *listed = expr_binary(k, OP_LESS, expr_index(k, entry), expr_load(k, s->counts, dim_const(0), NULL));
    Dim row = index_from_expr(k, expr_load(k, s->places, entry, listed), dim_const(s->depth));
    return expr_binary(k, OP_MUL, expr_load(k, s->values, entry, listed),
                       packed_weight(s, k, row, column, listed));
}

static Expr *plain_term(const OneRow *s, Fused *fused, Dim row, Dim column) {
    const Contraction *c = s->c;
    Kernel *k = fused->k;
    Dim left[TJ_MAX_RANK] = {{0}}, right[TJ_MAX_RANK] = {{0}};
    left[c->left_shape.count - 1] = right[c->right_shape.count - 2] = row;
    right[c->right_shape.count - 1] = column;
    Expr *has_row = when_within(k, row, dim_const(s->depth)), *zero = expr_bits(k, s->dtype, 0);
    Expr *exists = when_both(k, has_row, when_within(k, column, dim_const(s->columns)));
    return expr_binary(
        k, OP_MUL,
        expr_select(k, has_row, operand_read(s->l, fused, &(Operand){c->left}, left, has_row), zero),
        expr_select(k, exists, operand_read(s->l, fused, &(Operand){c->right}, right, exists), zero));
}

static void add_rows(const OneRow *s, Fused *fused) {
    Kernel *k = fused->k;
    Arena *arena = k->arena;
    Dim group, slab = open_slab(s, k, s->partials, s->slab / ROWS_TOGETHER, &group);
    Dim first = dim_scale(arena, group, ROWS_TOGETHER);
    if (s->skips_zeros) {
        /* The first group always runs, since it starts the partial result. */
        Expr *count = expr_with(k, OP_MAX, expr_load(k, s->counts, dim_const(0), NULL), 1);
        kernel_gate(k, expr_binary(k, OP_LESS, expr_index(k, first), count), NULL);
        k->gates_are_often_open = true;
    }
    Dim tile = nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(arena, s->cut));
    Dim copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(s->cut.copies));
    Dim column =
        cut_place(arena, s->cut, tile, copy, nest_add(k, &k->nest, AXIS_VECTOR, dim_const(s->cut.lanes)));
    Nest rows = {0};
    Dim entry = dim_add(arena, first, nest_add(k, &rows, AXIS_UNROLLED, dim_const(ROWS_TOGETHER)));
    Expr *term = s->skips_zeros
                     ? listed_term(s, k, entry, column)
                     : plain_term(s, fused, dim_add(arena, dim_scale(arena, slab, s->slab), entry), column);
    Dim address = row_address(s, slab, column);
    Expr *so_far = expr_load(k, s->partials, address, when_holds(k, dim_offset(arena, group, -1)));
    kernel_store(k, s->partials, address, expr_binary(k, OP_ADD, so_far, expr_reduce(k, OP_ADD, &rows, term)),
                 NULL);
}

static void add_lister(OneRow *s, Fused *owner) {
    Lowering *l = s->l;
    pack_weights(s, owner);
    s->counts = lower_new_scratch(l, TJ_INT64, dim_const(1));
    s->places = lower_new_scratch(l, TJ_INT64, dim_const(s->slab));
    s->values = lower_new_scratch(l, s->dtype, dim_const(s->slab));
    Fused *lister = add_feeder(l, owner, "nonzeros");
    if (env_failed(l->env)) return;
    lister->shares_tasks = true;
    list_elements(s, lister);
}

static Expr *build_one_row(const Contraction *c, const Choice *choice, const Access *access) {
    (void)choice;
    Lowering *l = c->l;
    Fused *owner = access->site.fused;
    OneRow s;
    if (!describe(&s, c)) return NULL;
    if (s.skips_zeros) add_lister(&s, owner);
    s.partials = lower_new_buffer(l, s.dtype, dim_scale(l->arena, s.row_stride, s.slabs));
    Fused *multiplier = owner->multiplier = add_feeder(l, owner, "products of slabs");
    if (env_failed(l->env)) return NULL;
    add_rows(&s, multiplier);
    Kernel *k = owner->k;
    Nest slabs = {0};
    Dim slab = nest_add(k, &slabs, AXIS_LOOP, dim_const(s.slabs));
    return expr_reduce(
        k, OP_ADD, &slabs,
        expr_load(k, s.partials, row_address(&s, slab, access->index[c->shape.count - 1]), NULL));
}

const Template one_row_template = {"one row", plan_one_row, build_one_row};
