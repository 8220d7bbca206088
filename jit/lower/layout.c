/* The forward walk before fusion. It chooses the order in memory of each value's axes, should the value be
 * stored: convolutions give channels last, and everything else keeps the order that it is given, so no op
 * ever has to transpose. It also notes the facts that fusion needs about where a value comes from. */
#include "ir/passes/pairwise.h"
#include "jit/lower/lowering.h"

/* Sorts axes by rising depth, where a greater depth lies further inside; ties keep their places. */
static Order order_by_depth(const double *depths, int rank) {
    Order order = order_row_major(rank);
    for (int i = 1; i < rank; i++)
        for (int j = i; j > 0 && depths[order.axes[j]] < depths[order.axes[j - 1]]; j--) {
            int axis = order.axes[j];
            order.axes[j] = order.axes[j - 1];
            order.axes[j - 1] = axis;
        }
    return order;
}

/* Each new axis lies where the old axis lies that holds its innermost step. */
static void reshape_depths(Dims from, const double *source, Dims to, double *depths) {
    double old_span = 1, new_span = 1;
    int old_axis = from.count;
    for (int axis = to.count - 1; axis >= 0; axis--) {
        while (old_axis > 0 && old_span < new_span * 1.0001)
            old_span *= typical_size(from.at[--old_axis]);
        depths[axis] = from.count ? source[old_axis] : 0;
        new_span *= typical_size(to.at[axis]);
    }
}

/* The input whose order the result keeps, or NULL. */
static const Value *leading_input(const Lowering *l, const Node *node) {
    bool any = op_is(node->op, OP_ELEMENTWISE) || node->op == OP_CONCAT || node->op == OP_SCATTER;
    const Value *best = NULL;
    for (int i = 0; i < (any ? node->input_count : node->input_count > 0); i++) {
        const Value *input = node->inputs[i];
        if (!lowered(l, input)->firm_order || (any && input->type.rank != rank_of(node->results[0])))
            continue;
        if (!best || typical_size(dim_product(l->arena, lowered_shape(l, input))) >
                         typical_size(dim_product(l->arena, lowered_shape(l, best))))
            best = input;
    }
    return best;
}

static bool find_depths(const Lowering *l, const Node *node, const Value *input, double *depths) {
    const Attrs *attrs = node->attrs;
    int rank = rank_of(node->results[0]), input_rank = input->type.rank;
    double source[TJ_MAX_RANK];
    for (int i = 0; i < input_rank; i++)
        source[lowered(l, input)->order.axes[i]] = i;
    switch (node->op) {
    case OP_RESHAPE:
        reshape_depths(lowered_shape(l, input), source, lowered_shape(l, node->results[0]), depths);
        return true;
    case OP_TRANSPOSE:
        for (int i = 0; i < rank; i++)
            depths[i] = source[attrs->axes.at[i]];
        return true;
    case OP_UNFOLD:
        /* Windows go just inside the last axis that they slide along. */
        for (int i = 0; i < rank; i++)
            depths[i] = i < input_rank ? source[i] : source[input_rank - 1] + 0.5;
        return true;
    case OP_FOLD: break;
    default:
        if (op_is(node->op, OP_CONTRACTION) || (rank != input_rank && !op_is(node->op, OP_REDUCTION)))
            return false;
    }
    bool drops_axes = op_is(node->op, OP_REDUCTION) && !attrs->keep_dims;
    for (int i = 0, kept = 0; i < input_rank && kept < rank; i++)
        if (!drops_axes || !ints_contain(attrs->axes, i)) depths[kept++] = source[i];
    return true;
}

static void choose_order(Lowering *l, const Node *node, Lowered *result) {
    int rank = rank_of(node->results[0]);
    const Value *input = node->op == OP_TRANSPOSE ? node->inputs[0] : leading_input(l, node);
    double depths[TJ_MAX_RANK];
    if (node->op == OP_CONV || node->op == OP_CONV_TRANSPOSE) {
        result->order = order_channels_last(rank);
        result->firm_order = true;
    } else if (input && find_depths(l, node, input, depths)) {
        result->order = order_by_depth(depths, rank);
        result->firm_order = true;
    }
}

/* A transposed table is worth a copy if most of its rows are looked up, since each is then read as vectors.
 */
static void lay_out_table(Lowering *l, const Node *take) {
    enum { LEAST_ROW = 4, MOST_ROWS_A_LOOKUP = 8 };
    const Value *table = take->inputs[0];
    Lowered *info = lowered(l, table);
    if (take->attrs->axis != 0 || rank_of(table) != 2 || !table->node || !is_view(table->node) ||
        info->order.axes[0] == 0)
        return;
    double lookups = typical_size(dim_product(l->arena, lowered_shape(l, take->inputs[1])));
    if (typical_size(info->shape[1]) < LEAST_ROW ||
        typical_size(info->shape[0]) > MOST_ROWS_A_LOOKUP * lookups)
        return;
    info->order = order_row_major(2);
    info->is_table = true;
}

static bool keeps_extents(Dims from, Dims to) {
    for (int i = 0, j = 0;; i++, j++) {
        while (i < from.count && dim_is(from.at[i], 1))
            i++;
        while (j < to.count && dim_is(to.at[j], 1))
            j++;
        if (i == from.count || j == to.count) return i == from.count && j == to.count;
        if (!dim_equal(from.at[i], to.at[j])) return false;
    }
}

/* Each of these versions would be a constant of its own, with a kernel of its own. Updating one tensor in
 * place on each call costs far less. The gradient of a sum over unrolled writes is such a chain. */
static bool ends_chain_of_read_versions(const Node *node) {
    enum { LONG_CHAIN = 8 };
    for (int i = 0; i < LONG_CHAIN; i++) {
        if (!node || (node->op != OP_SLICE_UPDATE && node->op != OP_SCATTER) || node->inputs[0]->uses < 2)
            return false;
        node = beneath_rearrangements(node->inputs[0])->node;
    }
    return true;
}

static void note_ancestry(Lowering *l, const Node *node, Lowered *result) {
    const Value *value = node->results[0];
    result->constant =
        type_is_static(&value->type) && node->op != OP_SIZES && !ends_chain_of_read_versions(node);
    for (AttrKey key = 0; result->constant && key < ATTR_KEY_COUNT; key++) {
        const Dims *dims = attr_table[key].kind == ATTR_DIMS ? attr_field(node->attrs, key) : NULL;
        for (int i = 0; dims && i < dims->count; i++)
            result->constant &= dim_is_const(dims->at[i]);
    }
    result->after_contraction = op_is(node->op, OP_CONTRACTION);
    if (op_is(node->op, OP_REDUCTION)) result->split = choose_split(l, node);
    result->after_reduction = op_is(node->op, OP_REDUCTION) && !result->split.slabs;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        const Lowered *from = lowered(l, input);
        result->constant &= from->constant;
        bool one_to_one = (op_is(node->op, OP_ELEMENTWISE) || node->op == OP_RESHAPE) &&
                          keeps_extents(dims_of(input), dims_of(value));
        result->after_contraction |= one_to_one && from->after_contraction && input->uses == 1;
        result->after_reduction |= one_to_one && from->after_reduction;
    }
}

static void describe_value(Lowering *l, const Value *value) {
    Lowered *info = lowered(l, value);
    info->order = order_row_major(value->type.rank);
    info->shape = ARENA_NEW(l->arena, Dim, (size_t)value->type.rank);
    for (int axis = 0; info->shape && axis < value->type.rank; axis++)
        info->shape[axis] = lower_dim(l, value->type.dims[axis]);
}

static void analyze_block(Lowering *l, const Block *block) {
    for (int i = 0; i < block->parameters.count; i++)
        describe_value(l, block->parameters.at[i]);
    for (const Node *node = block->first; node && !env_failed(l->env); node = node->next) {
        int position = (int)l->positions.count;
        map_put_pointer(l->arena, &l->positions, node, arena_copy(l->arena, &position, 1, sizeof position));
        lower_bind_symbols(l, node);
        for (int i = 0; i < node->block_count; i++)
            analyze_block(l, node->blocks[i]);
        for (int i = 0; i < node->result_count; i++)
            describe_value(l, node->results[i]);
        if (node_is_step(node) || env_failed(l->env)) continue;
        if (node->op == OP_TAKE) lay_out_table(l, node);
        choose_order(l, node, lowered(l, node->results[0]));
        note_ancestry(l, node, lowered(l, node->results[0]));
    }
}

int lower_position(const Lowering *l, const Node *node) {
    return *(const int *)map_get_pointer(&l->positions, node);
}

bool lower_analyze(Lowering *l) {
    graph_count_uses(l->graph);
    l->generated = find_generated_values(l->arena, l->graph, l->target->block_elements, true);
    analyze_block(l, l->graph->body);
    return !env_failed(l->env);
}
