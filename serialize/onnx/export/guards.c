/* Guards.
 *
 * ONNX cannot raise an error, but a Gather out of range is one. So a guard gathers element 0 of a vector with
 * one element if it holds and element 1 if not, and the first output is made to wait for all of them. */
#include "serialize/onnx/export/emitter.h"

const Type verdict_type = {.dtype = TJ_INT64};

void add_verdict(Emitter *emitter, const char *verdict) {
    const char *earlier = emitter->scope->verdict;
    emitter->scope->verdict =
        earlier ? compute(emitter, "Add", NAMES(earlier, verdict), verdict_type) : verdict;
}

static bool guard_fits(const Target *target, const Node *node) {
    (void)target;
    return rank_of(node->inputs[0]) == 0;
}

static Value *lower_guard(Builder *b, const Node *node) {
    const Attrs *attrs = node->attrs;
    Value *condition =
        node->op == OP_GUARD
            ? build_reduce_all(b, OP_REDUCE_MIN, node->inputs[0])
            : build_size_comparison(b, attrs->values.at[0], mode_relation(attrs->mode), attrs->values.at[1]);
    build_node(b, OP_GUARD, VALUES(condition), &(Attrs){.message = attrs->message});
    return condition;
}

static void emit_guard(Emitter *emitter, const Node *node) {
    const char *broken =
        compute(emitter, "Not", NAMES(tensor_of(emitter, node->inputs[0])), type_scalar(TJ_BOOL));
    const char *index = cast_tensor(emitter, broken, verdict_type);
    /* The runtime's error names the node, and so gives the message. */
    const char *verdict =
        new_tensor(emitter, arena_format(&emitter->arena, "guard: %s", onnx_string(node->attrs->message)),
                   &verdict_type);
    put_node(emitter, "Gather", NAMES(ints_tensor(emitter, INTS(0)), index), NAMES(verdict));
    add_verdict(emitter, verdict);
}

const char *after_guards(Emitter *emitter, const char *tensor, const Type *type) {
    Type extents = type_make(TJ_INT64, DIMS(dim_const(type->rank)));
    const char *shape = compute(emitter, "Shape", NAMES(tensor), extents);
    const char *same = compute(emitter, "Add", NAMES(shape, emitter->scope->verdict), extents);
    return compute(emitter, "Reshape", NAMES(tensor, same), *type);
}

bool node_has_guards(const Node *node) {
    for (int i = 0; i < node->block_count; i++)
        if (block_has_guards(node->blocks[i])) return true;
    return node->op == OP_GUARD;
}

bool block_has_guards(const Block *block) {
    for (const Node *node = block->first; node; node = node->next)
        if (node_has_guards(node)) return true;
    return false;
}

const Rule guard_export_rules[] = {
    {OP_GUARD, "Gather", .fits = guard_fits, .emit = emit_guard, .lower = lower_guard},
    {OP_GUARD_SIZE, .lower = lower_guard},
    {OP_COUNT},
};
