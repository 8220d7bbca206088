/* Scripts often work a number out with small tensors, as in `int(torch.tensor(sizes).min() * 0.5)`. If only
 * constants go into it, it is known before the run. */
#include "runtime/interpreter/interpreter.h"
#include "script/eval/evaluation.h"

enum { MOST_FOLDED_ELEMENTS = 256, MOST_FOLDED_DEPTH = 256 };

static bool is_small(const Value *value) {
    return type_is_static(&value->type) && type_static_count(&value->type) <= MOST_FOLDED_ELEMENTS;
}

static bool attrs_have_symbols(const Attrs *attrs) {
    for (AttrKey key = 0; key < ATTR_KEY_COUNT; key++) {
        const Dims *dims = attr_table[key].kind == ATTR_DIMS ? attr_field(attrs, key) : NULL;
        for (int i = 0; dims && i < dims->count; i++)
            if (!dim_is_const(dims->at[i])) return true;
    }
    return false;
}

static Array *fold(Evaluation *eval, const Value *value, int depth);

/* An op that fails here may lie in a branch that no run takes, so that is left to the run. */
static Array *fold_node(Evaluation *eval, const Node *node, int result, int depth) {
    Array **inputs = ARENA_NEW(&eval->arena, Array *, node->input_count), *results[MAX_OP_RESULTS] = {0};
    for (int i = 0; i < node->input_count; i++)
        if (!inputs || !node->inputs[i] || !(inputs[i] = fold(eval, node->inputs[i], depth + 1))) return NULL;
    Env env = {.allocator = eval_env(eval)->allocator};
    if (!interpret_op(&env, node->op, node->attrs, inputs, node->input_count, results)) {
        if (env.error.status == TJ_ERROR_MEMORY) env_pass_on(eval_env(eval), &env.error);
        return NULL;
    }
    for (int i = 0; i < node->result_count; i++)
        results[i] = arena_adopt(&eval->arena, results[i]);
    return results[result];
}

static Array *fold(Evaluation *eval, const Value *value, int depth) {
    if (value_as_array(value)) return value_as_array(value);
    const Node *node = value->node;
    if (!node || node->block_count || node->op == OP_CUSTOM || !is_small(value) ||
        depth == MOST_FOLDED_DEPTH || attrs_have_symbols(node->attrs))
        return NULL;
    void *known = map_get_pointer(&eval->folded, value);
    if (known) return known == value ? NULL : known;
    Array *array = eval_spend(eval, 1) ? fold_node(eval, node, value->index, depth) : NULL;
    map_put_pointer(&eval->arena, &eval->folded, value, array ? (void *)array : (void *)value);
    return array;
}

Array *folded_constant(Evaluation *eval, const Value *value) {
    return value && eval_ok(eval) ? fold(eval, value, 0) : NULL;
}
