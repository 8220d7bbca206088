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

Value *other_operand(const Node *node, const Value *known) {
    return node->inputs[0] == known ? node->inputs[1] : node->inputs[1] == known ? node->inputs[0] : NULL;
}
