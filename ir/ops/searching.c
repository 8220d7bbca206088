/* Finding indices: those of the true elements of a mask, and those of numbers among sorted bounds. */
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

static bool infer_true_indices(Inference *inference) {
    const Type *mask = inference->inputs[0];
    Dims shape = inference->attrs->shape;
    if (!infer_dtype_is(inference, "the mask", mask, TJ_BOOL) ||
        !infer_rank(inference, "the mask", mask, 1, 1) || !infer_length(inference, "shape", shape.count, 1))
        return false;
    inference->results[0] = type_make(TJ_INT64, shape);
    return REQUIRE(inference, shape.at[0], AT_MOST, mask->dims[0], "the mask %s has fewer than %s elements",
                   SHAPE_TEXT(mask), dim_label(shape.at[0]).text);
}

/* Each true element goes to the slot of its rank among them, and all the rest to a spare slot. */
static bool decompose_true_indices(Builder *b, const Node *node, Value **results) {
    Value *mask = node->inputs[0], *ranks = build_unary(b, OP_CUMSUM, build_cast(b, mask, TJ_INT64));
    Dim count = node->attrs->shape.at[0];
    Value *is_listed =
        build_binary(b, OP_AND, mask, build_binary(b, OP_LESS_EQUAL, ranks, build_size(b, count)));
    Value *slots = build_masked(b, is_listed, ranks);
    Value *spare_first = build_full(b, TJ_INT64, DIMS(dim_offset(builder_arena(b), count, 1)), 0);
    Value *indices = build(b, OP_SCATTER, VALUES(spare_first, slots, build_iota(b, dim_of(mask, 0))), NULL);
    return give_results(b, node, VALUES(build_narrow(b, indices, 0, dim_const(1), count)), results);
}

const OpRules true_indices_rules = {infer_true_indices, decompose_true_indices};

static bool infer_search_sorted(Inference *inference) {
    const Type *bounds = inference->inputs[0], *x = inference->inputs[1];
    inference->results[0] = type_make(TJ_INT64, type_dims(x));
    if (!infer_one_dtype(inference, 0, DTYPE_COMPUTABLE) || !infer_mode(inference, MODES(MODE_AT_MOST)) ||
        !infer_rank(inference, "the tensor of bounds", bounds, 1, TJ_MAX_RANK))
        return false;
    if (bounds->rank == 1) return true;
    Type rows = *bounds;
    if (x->rank) rows.dims[rows.rank - 1] = x->dims[x->rank - 1];
    return infer_shape_is(inference, "the input", x, type_dims(&rows));
}

typedef struct Search {
    Value *bounds; /* with a spare at the end of each row, which a finished search may read */
    Value *x;
    Op stops; /* x against a bound */
} Search;

static void halve_range(Builder *b, void *user, Value *iteration, Value *const *range, Value **results) {
    (void)iteration;
    const Search *search = user;
    Value *start = range[0], *end = range[1];
    Value *middle = build_with(b, OP_SHIFT_RIGHT, build_add(b, start, end), 1);
    int axis = rank_of(search->bounds) - 1;
    Value *bound =
        build(b, axis ? OP_GATHER : OP_TAKE, VALUES(search->bounds, middle), &(Attrs){.axis = axis});
    Value *stops = build_binary(b, search->stops, search->x, bound);
    Value *next = build_binary(b, OP_MIN, build_with(b, OP_ADD, middle, 1), end);
    results[0] = build_select(b, stops, start, next);
    results[1] = build_select(b, stops, middle, end);
}

/* The number of binary digits of `count`. */
static Dim halvings(Builder *b, Dim count) {
    if (dim_is_const(count))
        return dim_const(count.constant ? 64 - __builtin_clzll((uint64_t)count.constant) : 0);
    Value *shifted = build_binary(b, OP_SHIFT_RIGHT, build_size(b, count), build_iota(b, dim_const(63)));
    return build_bind_size(b, build_reduce_all(b, OP_REDUCE_SUM, build_with(b, OP_MIN, shifted, 1)));
}

static bool decompose_search_sorted(Builder *b, const Node *node, Value **results) {
    Value *bounds = node->inputs[0], *x = node->inputs[1];
    Dim before[TJ_MAX_RANK] = {{0}}, after[TJ_MAX_RANK] = {{0}}, count = dim_of(bounds, -1);
    after[rank_of(bounds) - 1] = dim_const(1);
    Search search = {build_padded(b, bounds, before, after, NULL), x,
                     node->attrs->mode ? OP_LESS : OP_LESS_EQUAL};
    Value *range[] = {build_full(b, TJ_INT64, dims_of(x), 0),
                      build_broadcast(b, build_size(b, count), dims_of(x))};
    Dim steps = halvings(b, count);
    if (!dim_is_const(steps)) {
        Node *loop = build_repeat(b, steps, (Values){range, 2}, 2, halve_range, &search);
        return loop && give_results(b, node, VALUES(loop->results[0]), results);
    }
    for (int64_t step = 0; step < steps.constant && builder_ok(b); step++)
        halve_range(b, &search, NULL, range, range);
    return give_results(b, node, VALUES(range[0]), results);
}

const OpRules search_sorted_rules = {infer_search_sorted, decompose_search_sorted};
