/* The questions of match.h. */
#include "ir/passes/match.h"

#include <math.h>

static bool note_requirement(void *user, Dim left, Relation relation, Dim right, const char *message) {
    (void)left, (void)relation, (void)right, (void)message;
    *(bool *)user = false;
    return true;
}

bool node_always_fits(Builder *b, const Node *node) {
    bool fits = true;
    SCRATCH_ARENA(scratch, builder_env(b));
    bool inferred =
        node_infer(node, &(Inference){.arena = &scratch, .on_requirement = note_requirement, .user = &fits});
    return inferred && fits;
}

Node *fitting_source(Builder *b, const Value *value, Op op) {
    Node *node = made_by(value, op);
    return node && node_always_fits(b, node) ? node : NULL;
}

static Arithmetic plain_arithmetic(const Value *value) {
    const Node *node = value ? value->node : NULL;
    Op op = node ? node->op : OP_COUNT;
    if (op != OP_ADD && op != OP_MUL && op != OP_DIV && op != OP_POW) return (Arithmetic){0};
    return (Arithmetic){node, {node->inputs[0], node->inputs[1]}};
}

Arithmetic arithmetic_behind(const Value *value) {
    const Node *rounding = made_by(value, OP_CAST);
    if (!rounding) return plain_arithmetic(value);
    const Value *wide = rounding->inputs[0];
    if (wide->uses > 1 || dtype_of(wide) != dtype_widened(dtype_of(value))) return (Arithmetic){0};
    Arithmetic found = plain_arithmetic(wide);
    for (int side = 0; found.node && side < 2; side++) {
        const Node *widening = made_by(found.operands[side], OP_CAST);
        double number;
        if (widening && dtype_of(widening->inputs[0]) == dtype_of(value) &&
            value_as_number(found.operands[1 - side], &number)) {
            found.operands[side] = widening->inputs[0];
            return found;
        }
    }
    return (Arithmetic){0};
}

bool value_is_number(const Value *value, double number) {
    double found;
    return value_as_number(value, &found) && found == number &&
           (!holds_floats(value) || !signbit(found) == !signbit(number));
}

Value *unscaled(Builder *b, const Value *value, double *factor) {
    Arithmetic scaling = arithmetic_behind(value);
    const Node *node = scaling.node;
    if (!node || (node->op != OP_MUL && node->op != OP_DIV)) return NULL;
    for (int side = 1; side >= (node->op == OP_DIV); side--) {
        Value *other = scaling.operands[1 - side];
        double number;
        if (!value_as_number(scaling.operands[side], &number) || !(number > 0) || isinf(number)) continue;
        if (!type_equal(&other->type, &value->type) || !node_always_fits(b, node)) return NULL;
        *factor *= node->op == OP_DIV ? 1 / number : number;
        return other;
    }
    return NULL;
}

/* Two units in the last place, since a number may be the product of two rounded ones. */
bool number_is_near(double found, double number, tj_dtype dtype) {
    double slack = dtype == TJ_BFLOAT16  ? 0x1p-7
                   : dtype == TJ_FLOAT16 ? 0x1p-10
                   : dtype == TJ_FLOAT32 ? 0x1p-22
                                         : 1e-10;
    return fabs(found - number) <= slack * fabs(number);
}

void replace_keeping_uses(Value *old, Value *replacement) {
    if (replacement) replacement->uses = old->uses;
    value_replace(old, replacement);
}

bool run_recognizer(Graph *graph, const PassOptions *options, NodeRewriter recognizer) {
    if (options->exact) return true;
    graph_count_uses(graph);
    return graph_rewrite(graph, recognizer, (void *)options);
}
