/* Rules that find padding. Core ATen has no op that reflects or repeats an edge, and looks up each axis
 * instead; a convolution gets its padded input from the kernel before it, but a lookup is a pass of its own.
 */
#include "ir/ops/formula.h"
#include "ir/passes/simplify.h"
#include "support/integers.h"

/* No pass may read a longer constant, since the name of a cached program leaves those out. */
enum { MOST_INDICES = 4096 };
enum { DEEPEST_FORMULA = 8, LARGEST_TERM = 1 << 20 };

/* Element `place` of an int64 vector, or a scalar, that is a short formula over constants and positions. */
static bool evaluate_at(const Value *value, int64_t place, int depth, int64_t *result) {
    const Node *node = value->node;
    if (!node || depth == DEEPEST_FORMULA || dtype_of(value) != TJ_INT64 || rank_of(value) > 1) return false;
    int64_t count = type_static_count(&value->type), terms[3] = {0};
    if (count == 1) place = 0;
    if (place >= count || count > MOST_INDICES) return false;
    for (int i = 0; i < node->input_count; i++)
        if (i == COUNT_OF(terms) || !evaluate_at(node->inputs[i], place, depth + 1, &terms[i])) return false;
    switch (node->op) {
    case OP_CONSTANT: *result = array_int(value_as_array(value), place); break;
    case OP_IOTA: *result = place; break;
    case OP_ADD: *result = terms[0] + terms[1]; break;
    case OP_SUB: *result = terms[0] - terms[1]; break;
    case OP_ABS: *result = max_int(terms[0], -terms[0]); break;
    case OP_CLAMP: *result = min_int(max_int(terms[0], terms[1]), terms[2]); break;
    default: return false;
    }
    return *result >= -LARGEST_TERM && *result <= LARGEST_TERM;
}

static bool indices_pad(const Value *indices, int64_t extent, int64_t before, Mode mode) {
    int64_t count = type_static_count(&indices->type), last = extent - 1, index;
    if (before < 0 || before > count - extent) return false;
    if (mode == MODE_REFLECT && max_int(before, count - extent - before) > last) return false;
    for (int64_t i = 0; i < count; i++) {
        int64_t from = i - before, nearest = min_int(max_int(from, 0), last);
        if (!evaluate_at(indices, i, 0, &index) ||
            index != (mode == MODE_EDGE ? nearest : 2 * nearest - from))
            return false;
    }
    return true;
}

/* take(x, [2, 1, 0, 1, 2, ...]) and take(x, [0, 0, 0, 1, 2, ...]) -> pad(x) */
static Value *take_by_padding(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    const Value *indices = node->inputs[1];
    int axis = (int)node->attrs->axis;
    int64_t count = type_static_count(&indices->type), extent = dim_of(x, axis).constant, first, index;
    if (rank_of(indices) != 1 || !dim_is_const(dim_of(x, axis)) || extent < 2 || count <= extent ||
        count > MOST_INDICES || !evaluate_at(indices, 0, 0, &first))
        return NULL;
    int64_t repeats = 0;
    while (evaluate_at(indices, repeats + 1, 0, &index) && index == 0)
        repeats++;
    Mode mode = indices_pad(indices, extent, first, MODE_REFLECT) ? MODE_REFLECT : MODE_EDGE;
    if (mode == MODE_EDGE && !indices_pad(indices, extent, repeats, MODE_EDGE)) return NULL;
    Dim before[TJ_MAX_RANK] = {{0}}, after[TJ_MAX_RANK] = {{0}};
    before[axis] = dim_const(mode == MODE_EDGE ? repeats : first);
    after[axis] = dim_const(count - extent - before[axis].constant);
    return build(b, OP_PAD, VALUES(x),
                 &(Attrs){.before = {before, rank_of(x)}, .after = {after, rank_of(x)}, .mode = mode});
}

/* pad(pad(x)) -> pad(x), where both take from x in one way, and along different axes */
static Value *merge_pads(Builder *b, const Node *node) {
    const Node *inner = node->attrs->mode ? fitting_source(b, node->inputs[0], OP_PAD) : NULL;
    if (!inner || inner->attrs->mode != node->attrs->mode || inner->attrs->no_wrap != node->attrs->no_wrap ||
        node->inputs[0]->uses > 1)
        return NULL;
    int rank = rank_of(node->inputs[0]);
    Dim before[TJ_MAX_RANK], after[TJ_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        bool inner_pads = !dim_equal(dim_of(inner->inputs[0], axis), dim_of(node->inputs[0], axis));
        if (inner_pads && !dim_equal(dim_of(node->inputs[0], axis), dim_of(node->results[0], axis)))
            return NULL;
        before[axis] = (inner_pads ? inner : node)->attrs->before.at[axis];
        after[axis] = (inner_pads ? inner : node)->attrs->after.at[axis];
    }
    Attrs attrs = *node->attrs;
    attrs.before = (Dims){before, rank};
    attrs.after = (Dims){after, rank};
    return build(b, OP_PAD, VALUES(inner->inputs[0]), &attrs);
}

const Rule padding_rules[] = {{OP_TAKE, take_by_padding}, {OP_PAD, merge_pads}, {OP_COUNT, NULL}};
