/* The op table, and the checks that every op's shape rule is spared. */
#include "ir/op.h"

#include "ir/custom.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define MANY INT_MAX
#define A(name) ((uint64_t)1 << ATTR_KEY_##name)

const OpInfo op_table[OP_COUNT] = {
#define OP(ID, name, least, most, flags, attrs) {#name, least, most, flags, attrs, &name##_rules},
#include "ir/custom.h"
#include "ir/ops.def"
#undef OP
};

_Static_assert(MAX_OP_RESULTS >= TJ_MAX_OP_OUTPUTS, "a custom op's outputs are its node's results");

const char *op_shown_name(Op op, const Attrs *attrs) {
    return op == OP_CUSTOM && attrs->callee ? attrs->callee->op->name : op_name(op);
}

Op op_named(const char *name) {
    int op = 0;
    while (op < OP_COUNT && strcmp(op_table[op].name, name) != 0)
        op++;
    return (Op)op;
}

bool infer_require(Inference *inference, Dim left, Relation relation, Dim right, const char *format, ...) {
    Truth truth = dim_decide(inference->arena, left, relation, right);
    if (truth == TRUTH_ALWAYS || (truth == TRUTH_UNKNOWN && !inference->on_requirement)) return true;
    char message[600];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (truth == TRUTH_NEVER) return infer_fail(inference, "%s", message);
    return inference->on_requirement(inference->user, left, relation, right, message);
}

static bool check_operands(Inference *inference) {
    const OpInfo *info = &op_table[inference->op];
    int count = inference->input_count;
    if (count < info->least_inputs)
        return infer_fail(inference, "takes at least %d inputs, not %d", info->least_inputs, count);
    if (count > info->most_inputs)
        return infer_fail(inference, "takes at most %d inputs, not %d", info->most_inputs, count);
    for (AttrKey key = 0; inference->attrs != &no_attrs && key < ATTR_KEY_COUNT; key++)
        if (!(info->attrs >> key & 1) && attr_present(inference->attrs, key))
            return infer_fail(inference, "has no attribute `%s`", attr_table[key].name);
    for (int i = 0; i < count && !op_takes_complex(inference->op); i++)
        if (dtype_is(inference->inputs[i]->dtype, DTYPE_COMPLEX))
            return infer_fail(inference, "takes no complex operand, such as %s",
                              type_label(inference->inputs[i]).text);
    return info->rules->infer || infer_fail(inference, "needs its blocks");
}

static bool check_result(Inference *inference, const Type *type) {
    if (inference->op == OP_CUSTOM && dtype_is(type->dtype, DTYPE_COMPLEX))
        return infer_fail(inference, "a custom op gives no complex result, such as %s",
                          type_label(type).text);
    for (int i = 0; i < type->rank && i < TJ_MAX_RANK; i++) {
        Dim dim = type->dims[i];
        if (dim_interval(dim).low < 0 &&
            !infer_require(inference, dim_const(0), RELATION_AT_MOST, dim,
                           "the result %s has a negative extent", type_label(type).text))
            return false;
    }
    return check_type_extents(inference->arena->env, type);
}

bool op_infer(Inference *inference) {
    Env *env = inference->arena->env;
    if (env_failed(env)) return false;
    if (!inference->attrs) inference->attrs = &no_attrs;
    inference->result_count = 1;
    bool fine = check_operands(inference) && op_table[inference->op].rules->infer(inference);
    for (int i = 0; fine && i < inference->result_count; i++)
        fine = check_result(inference, &inference->results[i]);
    if (fine && !env_failed(env)) return true;
    env_fail(env, TJ_ERROR_INTERNAL, "the shape rule failed without saying why");
    return env_locate(env, "%s", op_shown_name(inference->op, inference->attrs));
}
