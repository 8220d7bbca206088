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
    Arena scratch = {.env = builder_env(b)};
    bool inferred =
        node_infer(node, &(Inference){.arena = &scratch, .on_requirement = note_requirement, .user = &fits});
    arena_free(&scratch);
    return inferred && fits;
}

Node *fitting_source(Builder *b, const Value *value, Op op) {
    Node *node = made_by(value, op);
    return node && node_always_fits(b, node) ? node : NULL;
}

bool value_is_number(const Value *value, double number) {
    double found;
    return value_as_number(value, &found) && found == number &&
           (!dtype_is(dtype_of(value), DTYPE_FLOAT) || !signbit(found) == !signbit(number));
}

Value *unscaled(Builder *b, const Value *value, double *factor) {
    const Node *node = made_by(value, OP_MUL) ? value->node : made_by(value, OP_DIV);
    for (int side = 1; node && side >= (node->op == OP_DIV); side--) {
        Value *other = node->inputs[1 - side];
        double number;
        if (!value_as_number(node->inputs[side], &number) || !(number > 0) || isinf(number)) continue;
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
