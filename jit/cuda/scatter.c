/* Scatters that fill the GPU. The updates of one element must come in order, so a plain scatter has only a
 * thread for each column. After a stable sort by index each element's updates are neighbours, and a thread
 * can take them. The result is the same, bit for bit. */
#include "ir/compose.h"
#include "ir/rewrite.h"
#include "jit/cuda/schedule.h"
#include "jit/lower/lowering.h"

enum { LEAST_UPDATES = 64 /* along the axis; fewer cost less than a sort */, COLUMNS_PER_PROCESSOR = 1024 };

static bool gains_from_sorting(const CudaTarget *cuda, Arena *arena, const Node *node) {
    const Value *indices = node->inputs[1];
    double updates = typical_size(dim_of(indices, (int)node->attrs->axis));
    double columns = typical_size(dim_product(arena, dims_of(indices))) / updates;
    return updates >= LEAST_UPDATES && columns < (double)COLUMNS_PER_PROCESSOR * cuda->processors;
}

/* Columns that share their indices, as those of an embedding do, share one sort. */
static Value *distinct_indices(Builder *b, Value *indices, int axis) {
    if (!made_by(indices, OP_BROADCAST)) return indices;
    Value *few = indices->node->inputs[0];
    while (few && rank_of(few) < rank_of(indices))
        few = build_unsqueeze(b, few, 0);
    return few && dim_equal(dim_of(few, axis), dim_of(indices, axis)) ? few : indices;
}

void sort_scatter(void *cuda, Builder *b, Node *node) {
    if (node->op != OP_SCATTER || !gains_from_sorting(cuda, builder_arena(b), node)) return;
    Attrs attrs = *node->attrs;
    int axis = (int)attrs.axis, last = rank_of(node->inputs[1]) - 1;
    Dims shape = dims_of(node->inputs[1]);
    Value *keys = build_move_axis(b, distinct_indices(b, node->inputs[1], axis), axis, last);
    if (!attrs.no_wrap) {
        Value *wrapped = build_add(b, keys, build_size(b, dim_of(node->inputs[0], axis)));
        keys = build_select(b, build_with(b, OP_LESS, keys, 0), wrapped, keys);
    }
    attrs.no_wrap = true;
    Value *order = build(b, OP_ARGSORT, VALUES(keys), &(Attrs){.axis = last});
    Value *sorted = build(b, OP_GATHER, VALUES(keys, order), &(Attrs){.axis = last, .no_wrap = true});
    Value *sources = build_broadcast(b, build_move_axis(b, order, last, axis), shape);
    Value *updates =
        build(b, OP_GATHER, VALUES(node->inputs[2], sources), &(Attrs){.axis = axis, .no_wrap = true});
    Value *indices = build_broadcast(b, build_move_axis(b, sorted, last, axis), shape);
    Value *result = build(b, OP_SCATTER, VALUES(node->inputs[0], indices, updates), &attrs);
    if (result) value_replace(node->results[0], result);
}

/* The axis along which the value is known to be sorted, or -1. Short constant indices have been folded by
 * now.
 */
static int sorted_axis(const Value *value) {
    const Node *node = value->node;
    int axis = rank_of(value) - 1;
    if (made_by(value, OP_CONSTANT) && node->attrs->data->count <= MOST_FOLDED_ELEMENTS) {
        const Array *data = node->attrs->data;
        const int64_t *keys = data->data;
        while (axis > 0 && data->shape[axis] == 1)
            axis--;
        for (int64_t i = 1; i < data->count; i++)
            if (i % data->shape[axis] && keys[i] < keys[i - 1]) return -1;
        return axis;
    }
    if (!made_by(value, OP_GATHER) || !made_by(node->inputs[1], OP_ARGSORT)) return -1;
    const Node *sort = node->inputs[1]->node;
    return sort->inputs[0] == node->inputs[0] && sort->attrs->axis == axis && node->attrs->axis == axis ? axis
                                                                                                        : -1;
}

void cuda_plan_scatter(Lowering *l, const Node *node, Kernel *k, const Dim *index) {
    const Value *indices = node->inputs[1];
    const Axis *along = counted_axis(k, index[node->attrs->axis]);
    Dim place[TJ_MAX_RANK], source[TJ_MAX_RANK];
    for (int i = 0; i < rank_of(indices); i++)
        place[i] = index[i];
    for (; indices->node && is_view(indices->node); indices = indices->node->inputs[0]) {
        view_source(l, indices->node, place, source);
        for (int i = 0; i < rank_of(indices->node->inputs[0]); i++)
            place[i] = source[i];
    }
    int sorted = sorted_axis(indices);
    if (!along || !node->attrs->no_wrap || sorted < 0 || !index_is_contiguous(k, place[sorted], along))
        return;
    for (int i = 0; i < rank_of(indices); i++)
        if (i != sorted && (index_depends(k, place[i]) & axis_bit(along))) return;
    k->plan = arena_copy(l->arena, &(Schedule){SCHEDULE_SORTED_SCATTER}, 1, sizeof(Schedule));
}
