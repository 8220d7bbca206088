/* Reading and writing at indices that are data. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

static bool check_indices(Inference *inference) {
    const Type *x = inference->inputs[0], *indices = inference->inputs[1];
    if (!infer_axis(inference) || !infer_dtype_is(inference, "the indices", indices, TJ_INT64)) return false;
    /* A back end reads element 0 in place of a bad index and reports it afterwards, so there has to be one.
     */
    Dim needed = dim_min(inference->arena, dim_product(inference->arena, type_dims(indices)), dim_const(1));
    return infer_require_when_run(inference, needed, x->dims[inference->attrs->axis],
                                  "every index is out of range for an empty axis");
}

/* ---- take */

static bool infer_take(Inference *inference) {
    const Type *x = inference->inputs[0], *indices = inference->inputs[1];
    if (!check_indices(inference) || !infer_rank(inference, "indices", indices, 0, TJ_MAX_RANK + 1 - x->rank))
        return false;
    int axis = (int)inference->attrs->axis;
    Type *result = &inference->results[0];
    *result = type_make(x->dtype, (Dims){x->dims, axis});
    for (int i = 0; i < indices->rank; i++)
        result->dims[result->rank++] = indices->dims[i];
    for (int i = axis + 1; i < x->rank; i++)
        result->dims[result->rank++] = x->dims[i];
    return true;
}

static bool take_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *x = node->inputs[0], *indices = node->inputs[1];
    int axis = (int)node->attrs->axis;
    /* Where only the gradient is wanted, the take itself does not run, and cannot refuse a negative index. */
    if (node->attrs->no_wrap)
        indices =
            build(b, OP_TAKE, VALUES(build_iota(b, dim_of(x, axis)), indices), &(Attrs){.no_wrap = true});
    return give_gradients(backward,
                          VALUES(build_take_gradient(b, x, indices, axis, wide_gradient(backward))));
}

const OpRules take_rules = {infer_take, NULL, take_gradient};

/* ---- gather */

static bool infer_gather(Inference *inference) {
    const Type *x = inference->inputs[0], *indices = inference->inputs[1];
    if (!check_indices(inference) || !infer_rank(inference, "indices", indices, x->rank, x->rank))
        return false;
    for (int axis = 0; axis < x->rank; axis++)
        if (axis != inference->attrs->axis && !REQUIRE(inference, indices->dims[axis], AT_MOST, x->dims[axis],
                                                       "indices %s are larger than input %s on axis %d",
                                                       SHAPE_TEXT(indices), SHAPE_TEXT(x), axis))
            return false;
    inference->results[0] = type_make(x->dtype, type_dims(indices));
    return true;
}

/* These two use the indices and the axis of the node that is being differentiated. */
static Value *gathered(const Backward *backward, Value *x) {
    const Node *node = backward->node;
    return build(backward->b, OP_GATHER, VALUES(x, node->inputs[1]),
                 &(Attrs){.axis = node->attrs->axis, .no_wrap = node->attrs->no_wrap});
}

static Value *scattered(const Backward *backward, Mode mode, Value *x, Value *updates) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    x = build_broadcast(b, x, dims_of(node->inputs[0]));
    updates = build_broadcast(b, updates, dims_of(node->inputs[1]));
    return build(b, OP_SCATTER, VALUES(x, node->inputs[1], updates),
                 &(Attrs){.axis = node->attrs->axis, .mode = mode, .no_wrap = node->attrs->no_wrap});
}

static bool gather_gradient(Backward *backward) {
    Value *g = wide_gradient(backward);
    return give_gradients(backward, VALUES(scattered(backward, MODE_ADD, build_like(backward->b, g, 0), g)));
}

const OpRules gather_rules = {infer_gather, NULL, gather_gradient};

/* ---- scatter */

static bool infer_scatter(Inference *inference) {
    const Attrs *attrs = inference->attrs;
    const Type *x = inference->inputs[0], *indices = inference->inputs[1], *updates = inference->inputs[2];
    bool compares = attrs->mode == MODE_MIN || attrs->mode == MODE_MAX;
    unsigned classes = !attrs->mode ? DTYPE_ANY : compares ? DTYPE_COMPUTABLE : DTYPE_NUMBER;
    if (!infer_mode(inference, MODES(MODE_ADD, MODE_MUL, MODE_MIN, MODE_MAX)) || !infer_gather(inference))
        return false;
    inference->results[0] = *x;
    return infer_dtype_in(inference, "the input", x->dtype, classes) &&
           infer_dtype_is(inference, "the update", updates, x->dtype) &&
           infer_shape_is(inference, "the update", updates, type_dims(indices));
}

/* As in PyTorch, each of several updates to one place gets the gradient of that place. */
static bool replacing_gradient(Backward *backward, Value *g) {
    Value *for_updates = gathered(backward, g);
    Value *for_x = scattered(backward, MODE_NONE, g, build_like(backward->b, g, 0));
    return give_gradients(backward, VALUES(for_x, NULL, for_updates));
}

static bool multiplying_gradient(Backward *backward, Value *g) {
    Builder *b = backward->b;
    Value *x = wide_input(backward, 0), *updates = wide_input(backward, 2), *one = build_like(b, g, 1);
    Value *is_zero = build_with(b, OP_EQUAL, updates, 0);
    Value *zeros = scattered(backward, MODE_ADD, build_like(b, g, 0), build_cast(b, is_zero, dtype_of(g)));
    Value *product =
        scattered(backward, MODE_MUL, build_mul(b, g, x), build_select(b, is_zero, one, updates));
    Value *for_updates =
        build_product_without(b, updates, gathered(backward, zeros), gathered(backward, product));
    return give_gradients(backward, VALUES(scattered(backward, MODE_MUL, g, updates), NULL, for_updates));
}

/* Those that tie share the gradient evenly. */
static bool comparing_gradient(Backward *backward, Value *g) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *x_won = build_binary(b, OP_EQUAL, node->inputs[0], node->results[0]);
    Value *update_won = build_binary(b, OP_EQUAL, node->inputs[2], gathered(backward, node->results[0]));
    Value *winners = scattered(backward, MODE_ADD, build_cast(b, x_won, dtype_of(g)),
                               build_cast(b, update_won, dtype_of(g)));
    Value *shares = gathered(backward, g);
    shares = build_share(b, update_won, shares, gathered(backward, winners));
    return give_gradients(backward, VALUES(build_share(b, x_won, g, winners), NULL, shares));
}

static bool scatter_gradient(Backward *backward) {
    const Attrs *attrs = backward->node->attrs;
    Value *g = backward->result_gradients[0];
    if (!attrs->mode) return replacing_gradient(backward, g);
    if (attrs->mode == MODE_ADD) return give_gradients(backward, VALUES(g, NULL, gathered(backward, g)));
    return (attrs->mode == MODE_MUL ? multiplying_gradient : comparing_gradient)(backward,
                                                                                 wide_gradient(backward));
}

const OpRules scatter_rules = {infer_scatter, NULL, scatter_gradient};
