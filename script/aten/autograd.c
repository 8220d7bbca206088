/* Which tensors require a gradient, and torch.autograd.grad, which records the gradient's nodes where it is
 * called. Tensors that PyTorch keeps apart, such as one and its clone, may have one value here. So a gradient
 * is only given for a tensor that has been marked with a value of its own, and for inputs and weights. */
#include "ir/passes/autodiff.h"
#include "script/aten/arguments.h"
#include "script/aten/natives.h"
#include "script/eval/control.h"
#include "tracer/core/views.h"

#include <tracejit/ops.h>

typedef struct Leaf {
    Value *mark;       /* NULL if it could not be given one */
    bool was_computed; /* so PyTorch may have followed its uses before it was marked */
} Leaf;

/* ---- requires_grad */

void require_gradient(Evaluation *eval, tj_tensor *x) {
    if (!dtype_is(tj_dtype_of(x), DTYPE_DIFFERENTIABLE))
        eval_raise(eval, "RuntimeError: only a floating-point tensor can require a gradient");
    if (!eval_ok(eval) || map_get_pointer(&eval->requiring_gradient, x)) return;
    Leaf leaf = {.was_computed = tensor_may_have_gradient(x) && tensor_value(eval->context, x)->node};
    leaf.mark = tensor_mark(x);
    map_put_pointer(&eval->arena, &eval->requiring_gradient, x, ARENA_KEEP(&eval->arena, leaf));
}

NATIVE(sever) {
    tj_tensor *x = as_data(eval, at[0]);
    return bool_item(x && tensor_sever(x));
}

NATIVE(requires_gradient) {
    const Declared *declared = map_get_pointer(&eval->declared, at[0].tensor);
    return bool_item((declared && declared->kind == PORT_PARAMETER) ||
                     map_get_pointer(&eval->requiring_gradient, at[0].tensor));
}

/* Returns false where only detaching the tensor stops its gradient. */
NATIVE(set_requires_gradient) {
    tj_tensor *x = as_tensor(eval, at[0]);
    bool wanted = as_bool(eval, at[1]);
    Declared *declared = map_get_pointer(&eval->declared, x);
    if (wanted)
        require_gradient(eval, x);
    else
        map_put_pointer(&eval->arena, &eval->requiring_gradient, x, NULL);
    if (!declared)
        return bool_item(wanted || eval->constructing || !dtype_is(tj_dtype_of(x), DTYPE_DIFFERENTIABLE));
    PortKind kind = wanted ? PORT_PARAMETER : PORT_BUFFER;
    if (kind != declared->kind && !eval->constructing)
        return eval_refuse(eval, "only __init__ can change whether a weight requires a gradient");
    map_put_pointer(&eval->arena, &eval->requiring_gradient, x, NULL);
    declared->kind = kind;
    return bool_item(true);
}

/* ---- torch.autograd.grad */

static Leaf leaf_of(Evaluation *eval, Item item, int index) {
    tj_tensor *x = as_data(eval, item);
    if (!x) return (Leaf){0};
    const Leaf *leaf = map_get_pointer(&eval->requiring_gradient, x);
    if (!dtype_is(tj_dtype_of(x), DTYPE_FLOAT))
        eval_refuse(eval, "autograd.grad: input %d must be of real floats", index);
    if (leaf && leaf->mark && tensor_keeps_mark(x, leaf->mark)) return *leaf;
    Value *value = tensor_value(eval->context, x);
    if (value && (value->node || value->block->outer || !is_stored(eval, x)))
        eval_refuse(
            eval,
            "autograd.grad: input %d is no input or weight of the model, so call requires_grad_() on it "
            "where it is made, before it is used",
            index);
    return (Leaf){value};
}

/* Adds what the loops that are open around the call, and not around the leaf, carry. */
static void add_carried(Evaluation *eval, const Value *leaf, ValueVec *values) {
    const Block *block = tracer_builder(eval->context)->block;
    for (; block && block != value_block(leaf); block = block->outer)
        for (int i = 0; i < block->parameters.count; i++)
            VEC_PUSH(&eval->arena, values, block->parameters.at[i]);
    if (!block) eval_refuse(eval, "autograd.grad: an input was marked in a branch or a loop that has ended");
}

/* (outputs, their seeds, inputs): a tensor for each input, or None if no gradient reaches it. Gradients are
 * also taken for the values through which one would go astray, in order to refuse that. */
NATIVE(gradients) {
    Items inputs = items_of(at[2]), results = {0};
    if (!context_is_recording(eval->context))
        return eval_refuse(eval, "autograd.grad works only in a function, not in eager code");
    Values outputs = as_values(eval, at[0]), seeds = as_values(eval, at[1]);
    ValueVec wanted = {0}, unmarked = {0}, carried = {0};
    for (int i = 0; i < inputs.count && eval_spend(eval, 1); i++) {
        Leaf leaf = leaf_of(eval, inputs.at[i], i);
        if (!eval_ok(eval)) break;
        VEC_PUSH(&eval->arena, &wanted, leaf.mark);
        VEC_PUSH(&eval->arena, &unmarked, leaf.was_computed ? leaf.mark->node->inputs[0] : leaf.mark);
        add_carried(eval, leaf.mark, &carried);
    }
    for (int i = 0; i < unmarked.count + carried.count; i++)
        VEC_PUSH(&eval->arena, &wanted, i < unmarked.count ? unmarked.at[i] : carried.at[i - unmarked.count]);
    Value **found = ARENA_NEW(&eval->arena, Value *, wanted.count);
    Builder *b = tracer_builder(eval->context);
    if (!eval_spend(eval, b->graph->value_count) ||
        !build_gradients(b, outputs, seeds, values_of(&wanted), found))
        return NO_ITEM;
    for (int i = 0; i < inputs.count; i++) {
        if (found[inputs.count + i] != found[i])
            eval_refuse(eval, "autograd.grad: input %d is computed, and was used before requires_grad_()", i);
        items_add(eval, &results,
                  found[i] ? tensor_item(tensor_from_value(eval->context, found[i])) : NONE_ITEM);
    }
    for (int i = 2 * inputs.count; i < wanted.count; i++)
        if (found[i])
            eval_refuse(eval,
                        "autograd.grad cannot go back through earlier iterations of the loop that it is in");
    return collection_item(eval, ITEM_LIST, results);
}

const Native autograd_intrinsics[] = {
    {"_sever", sever, 1, 1},
    {"_requires_gradient", requires_gradient, 1, 1},
    {"_set_requires_gradient", set_requires_gradient, 2, 2},
    {"_differentiated", gradients, 3, 3},
    {0},
};
