/* Rewriting a graph until each node is one that the chosen opset has, in a dtype that it takes. */
#include "serialize/onnx/export/rules.h"

#include "ir/rewrite.h"
#include "serialize/onnx/export.h"

enum { FIRST_BFLOAT16_OPSET = 13, MOST_ROUNDS = 32 };

typedef struct Fitter {
    Target target;
    bool changed;
} Fitter;

const Rule *export_rule(Op op) {
    static const Rule none;
    static const Rule *const families[] = {
        elementwise_export_rules, movement_export_rules, axis_export_rules,   window_export_rules,
        layer_export_rules,       draw_export_rules,     source_export_rules, guard_export_rules,
        control_export_rules,     custom_export_rules};
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const Rule *rule = families[i]; rule->op != OP_COUNT; rule++)
            if (rule->op == op) return rule;
    return &none;
}

Value *needs_opset(const Target *target, const char *what, int since) {
    return env_fail_null(builder_env(target->b), TJ_ERROR_UNSUPPORTED,
                         "%s cannot be exported in opset %d; opsets %d to %d have it", what, target->opset,
                         since, NEWEST_EXPORT_OPSET);
}

Value *not_in_onnx(Builder *b, const char *what) {
    return env_fail_null(builder_env(b), TJ_ERROR_UNSUPPORTED,
                         "%s cannot be exported: no opset from %d to %d has it", what, OLDEST_EXPORT_OPSET,
                         NEWEST_EXPORT_OPSET);
}

/* ---- Dtypes */

/* The first opset whose graphs, blocks included, can pass a dtype around. */
static int first_opset_with(tj_dtype dtype, bool through_blocks) {
    switch (dtype) {
    case TJ_BFLOAT16: return through_blocks ? 16 : FIRST_BFLOAT16_OPSET;
    case TJ_INT4:
    case TJ_UINT4: return 21;
    case TJ_FLOAT4_E2M1: return 23;
    case TJ_FLOAT8_E8M0:
    case TJ_INT2:
    case TJ_UINT2: return NEWEST_EXPORT_OPSET + 1;
    default: return dtype_is(dtype, DTYPE_STORAGE) ? 19 : 0;
    }
}

static bool check_dtypes(const Target *target, Values values, bool through_blocks) {
    for (int i = 0; i < values.count; i++) {
        tj_dtype dtype = dtype_of(values.at[i]);
        int since = first_opset_with(dtype, through_blocks);
        if (since > NEWEST_EXPORT_OPSET) return not_in_onnx(target->b, tj_dtype_name(dtype));
        if (since > target->opset) return needs_opset(target, tj_dtype_name(dtype), since);
    }
    return true;
}

static bool rule_takes(const Rule *rule, tj_dtype dtype, const Target *target) {
    if (!(rule->dtypes & DTYPE_BIT(dtype))) return false;
    if (dtype == TJ_BFLOAT16)
        return target->opset >= rule->bfloat16_since && (target->native_bfloat16 || rule->flags & RULE_MOVES);
    return dtype_is(dtype, DTYPE_FLOAT) || target->opset >= rule->integers_since;
}

static bool holds_exactly(const Rule *rule, tj_dtype wide, tj_dtype dtype) {
    if (dtype_is(dtype, DTYPE_FLOAT | DTYPE_STORAGE)) return wide == TJ_FLOAT32 && tj_dtype_size(dtype) < 4;
    if (dtype == TJ_UINT64) return wide == TJ_INT64 && rule->flags & (RULE_IGNORES_SIGN | RULE_ORDERS);
    return wide != TJ_FLOAT32 && tj_dtype_size(dtype) < tj_dtype_size(wide);
}

static bool is_data_input(const Rule *rule, int index) {
    return index >= 32 || !(rule->other_inputs >> index & 1);
}

/* The dtype that the operator will compute in, or TJ_DTYPE_DEFAULT if none will do. */
static tj_dtype working_dtype(const Rule *rule, const Node *node, const Target *target) {
    tj_dtype dtype = TJ_DTYPE_DEFAULT;
    for (int i = 0; i < node->input_count; i++)
        if (is_data_input(rule, i) && tj_dtype_size(dtype_of(node->inputs[i])) > tj_dtype_size(dtype))
            dtype = dtype_of(node->inputs[i]);
    static const tj_dtype wider[] = {TJ_INT32, TJ_INT64, TJ_FLOAT32};
    if (rule_takes(rule, dtype, target)) return dtype;
    for (int i = 0; i < COUNT_OF(wider); i++)
        if (holds_exactly(rule, wider[i], dtype) && rule_takes(rule, wider[i], target)) return wider[i];
    return TJ_DTYPE_DEFAULT;
}

static bool works_in(const Rule *rule, const Node *node, tj_dtype dtype) {
    for (int i = 0; i < node->input_count; i++)
        if (is_data_input(rule, i) && dtype_of(node->inputs[i]) != dtype) return false;
    return true;
}

/* ---- Rewriting */

static void replace_result(Builder *b, Value *old, Value *value) {
    /* Saturating, as build_cast does, would turn an infinity that was only moved into a number. */
    if (dtype_is(dtype_of(old), DTYPE_STORAGE) && dtype_of(value) != dtype_of(old))
        value = build(b, OP_RECODE, VALUES(value), &(Attrs){.dtype = dtype_of(old)});
    value = build_as_type(b, value, type_of(old));
    if (value) value_replace(old, value);
}

/* Turns the order of uint64 bits into that of int64, and back. */
static Value *flip_top_bit(Builder *b, const Rule *rule, const Value *original, Value *x) {
    if (!(rule->flags & RULE_ORDERS) || dtype_of(original) != TJ_UINT64) return x;
    return build_add(b, x, build_int(b, TJ_INT64, INT64_MIN));
}

static void rebuild_in(Builder *b, const Rule *rule, const Node *node, tj_dtype dtype) {
    Value **inputs = ARENA_NEW(builder_arena(b), Value *, (size_t)node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = is_data_input(rule, i)
                        ? flip_top_bit(b, rule, node->inputs[i], build_cast(b, node->inputs[i], dtype))
                        : node->inputs[i];
    Node *wide = inputs ? build_node(b, node->op, (Values){inputs, node->input_count}, node->attrs) : NULL;
    for (int i = 0; wide && i < node->result_count; i++)
        replace_result(b, node->results[i], flip_top_bit(b, rule, node->results[i], wide->results[i]));
}

static void refuse(const Target *target, const Rule *rule, const Node *node) {
    Label what = {""};
    tj_dtype dtype = dtype_of(node_input(node, 0));
    label_append(&what, "%s of %s", op_name(node->op), tj_dtype_name(dtype));
    int since = dtype_is(dtype, DTYPE_FLOAT) || rule->since > rule->integers_since ? rule->since
                                                                                   : rule->integers_since;
    if (rule->name && target->opset < since)
        needs_opset(target, what.text, since);
    else
        not_in_onnx(target->b, what.text);
}

static void lower(const Target *target, const Rule *rule, Node *node) {
    Builder *b = target->b;
    Value *results[MAX_OP_RESULTS] = {rule->lower ? rule->lower(b, node) : NULL};
    if (rule->lower_for_opset) results[0] = rule->lower_for_opset(target, node);
    if (!builder_ok(b)) return;
    if (!results[0]) {
        const OpRules *rules = op_table[node->op].rules;
        if (!rules->decompose)
            refuse(target, rule, node);
        else
            rules->decompose(b, node, results);
    }
    for (int i = 0; builder_ok(b) && i < node->result_count; i++)
        replace_result(b, node->results[i], results[i]);
    if (node->result_count == 0) node_remove(node);
}

/* Runtimes disagree about tensors without elements, and a zero in Reshape's shape means something else. So
 * one that is known to be empty is made from its shape alone. */
static bool is_computed_in_vain(const Node *node) {
    bool from_shape = node->op == OP_CONSTANT || node->op == OP_CAST || node->op == OP_RECODE ||
                      (node->op == OP_BROADCAST && rank_of(node->inputs[0]) == 0);
    return node->result_count == 1 && !node->block_count && !from_shape &&
           dims_have_zero(dims_of(node->results[0]));
}

static void fit_node(void *user, Builder *b, Node *node) {
    Fitter *fitter = user;
    Target *target = &fitter->target;
    target->b = b;
    const Rule *rule = export_rule(node->op);
    if (!check_dtypes(target, node_results(node), node->block_count > 0)) return;
    if (is_computed_in_vain(node)) {
        replace_result(b, node->results[0], build_full(b, TJ_FLOAT32, dims_of(node->results[0]), 0));
        fitter->changed = true;
        return;
    }
    bool fits = rule->name && target->opset >= rule->since && (!rule->fits || rule->fits(target, node));
    if (fits && !rule->dtypes) return;
    tj_dtype dtype = fits ? working_dtype(rule, node, target) : TJ_DTYPE_DEFAULT;
    if (dtype && works_in(rule, node, dtype)) return;

    fitter->changed = true;
    if (dtype) {
        rebuild_in(b, rule, node, dtype);
        return;
    }
    /* An error in what this becomes should still name the op that the model has. */
    const char *place = node->origin.place;
    b->origin.place =
        arena_format(builder_arena(b), "%s%s%s", place ? place : "", place ? ": " : "", op_name(node->op));
    lower(target, rule, node);
}

bool fit_to_opset(Graph *graph, int opset, bool native_bfloat16) {
    Builder b = builder_at_end(graph, graph->body);
    Target target = {&b, opset, native_bfloat16};
    if (!check_dtypes(&target, values_of(&graph->body->parameters), false)) return false;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        Fitter fitter = {target};
        if (!graph_rewrite(graph, fit_node, &fitter)) return false;
        if (!fitter.changed) return true;
    }
    return env_fail(graph_env(graph), TJ_ERROR_INTERNAL, "the rewrites for opset %d do not end", opset);
}
