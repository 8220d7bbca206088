/* The rules of `custom`, which are the embedding program's, and the arithmetic that its shape rules use. */
#include "ir/custom.h"

#include "ir/build.h"

typedef struct ShapeCall {
    tj_shape_call public;
    Inference *inference;
} ShapeCall;

static Inference *inference_of(const tj_shape_call *call) {
    return ((const ShapeCall *)call)->inference;
}

tj_extent tj_fixed_extent(int64_t value) {
    return (tj_extent){value, NULL};
}

static tj_extent extent_of_dim(Arena *arena, Dim dim) {
    return dim_is_const(dim) ? tj_fixed_extent(dim.constant)
                             : (tj_extent){-1, arena_copy(arena, &dim, 1, sizeof dim)};
}

static Dim dim_of_extent(tj_extent extent) {
    return extent.formula ? *(const Dim *)extent.formula : dim_const(extent.value);
}

static tj_extent combine(const tj_shape_call *call, Dim (*operation)(Arena *, Dim, Dim), tj_extent a,
                         tj_extent b) {
    Arena *arena = inference_of(call)->arena;
    if (env_failed(arena->env)) return tj_fixed_extent(0);
    return extent_of_dim(arena, operation(arena, dim_of_extent(a), dim_of_extent(b)));
}

tj_extent tj_extent_add(const tj_shape_call *call, tj_extent a, tj_extent b) {
    return combine(call, dim_add, a, b);
}

tj_extent tj_extent_sub(const tj_shape_call *call, tj_extent a, tj_extent b) {
    return combine(call, dim_sub, a, b);
}

tj_extent tj_extent_mul(const tj_shape_call *call, tj_extent a, tj_extent b) {
    return combine(call, dim_mul, a, b);
}

tj_extent tj_extent_div(const tj_shape_call *call, tj_extent a, tj_extent b) {
    tj_require_at_most(call, tj_fixed_extent(1), b, "its shape rule divides by less than 1");
    return combine(call, dim_div, a, b);
}

tj_extent tj_extent_min(const tj_shape_call *call, tj_extent a, tj_extent b) {
    return combine(call, dim_min, a, b);
}

tj_extent tj_extent_max(const tj_shape_call *call, tj_extent a, tj_extent b) {
    return combine(call, dim_max, a, b);
}

static bool require(const tj_shape_call *call, tj_extent a, Relation relation, tj_extent b,
                    const char *message) {
    Inference *inference = inference_of(call);
    return !env_failed(inference->arena->env) &&
           infer_require(inference, dim_of_extent(a), relation, dim_of_extent(b), "%s",
                         message ? message : "the extents do not fit");
}

bool tj_require_equal(const tj_shape_call *call, tj_extent a, tj_extent b, const char *message) {
    return require(call, a, RELATION_EQUAL, b, message);
}

bool tj_require_at_most(const tj_shape_call *call, tj_extent a, tj_extent b, const char *message) {
    return require(call, a, RELATION_AT_MOST, b, message);
}

static bool check_input_count(Inference *inference, const tj_op_options *options) {
    int count = inference->input_count, least = options->inputs, most = least + options->optional_inputs;
    if (count >= least && count <= most) return true;
    if (least < most) return infer_fail(inference, "takes from %d to %d inputs, not %d", least, most, count);
    return infer_fail(inference, "takes %d input%s, not %d", least, least == 1 ? "" : "s", count);
}

static bool take_result(Inference *inference, int index, const tj_type *given) {
    if (!tj_dtype_size(given->dtype))
        return infer_fail(inference, "its shape rule gave output %d no dtype", index);
    if (given->rank < 0 || given->rank > TJ_MAX_RANK)
        return infer_fail(inference, "its shape rule gave output %d the rank %d", index, given->rank);
    Type *type = &inference->results[index];
    *type = (Type){given->dtype, given->rank};
    for (int axis = 0; axis < given->rank; axis++)
        type->dims[axis] = dim_of_extent(given->shape[axis]);
    return true;
}

static bool infer_custom(Inference *inference) {
    const CustomCallee *callee = inference->attrs->callee;
    if (!callee) return infer_fail(inference, "needs a callee");
    const tj_op_options *options = &callee->op->options;
    if (!check_input_count(inference, options)) return false;
    tj_type inputs[TJ_MAX_OP_INPUTS], outputs[TJ_MAX_OP_OUTPUTS] = {{0}};
    for (int i = 0; i < inference->input_count; i++) {
        const Type *type = inference->inputs[i];
        inputs[i] = (tj_type){type->dtype, type->rank};
        for (int axis = 0; axis < type->rank; axis++)
            inputs[i].shape[axis] = extent_of_dim(inference->arena, type->dims[axis]);
    }
    Env *env = inference->arena->env;
    ShapeCall call = {{options->user, callee->attributes, &env->error, inputs, inference->input_count,
                       outputs, options->outputs},
                      inference};
    if (env_failed(env) || !callback_succeeded(env, options->shape(&call.public), "shape rule")) return false;
    inference->result_count = options->outputs;
    for (int i = 0; i < options->outputs; i++)
        if (!take_result(inference, i, &outputs[i])) return false;
    return true;
}

static bool custom_gradient(Backward *backward) {
    const CustomOp *op = backward->node->attrs->callee->op;
    if (op->options.gradient) return op->differentiate(op->context, backward);
    return env_fail(builder_env(backward->b), TJ_ERROR_UNSUPPORTED,
                    "none is registered: give the op one, or tj_detach its inputs");
}

const OpRules custom_rules = {infer_custom, .gradient = custom_gradient};
