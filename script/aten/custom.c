/* Calls of torch.ops.NAMESPACE.NAME, as the custom ops that the embedding program has registered. Tensors are
 * the op's inputs, and the other arguments its attributes: by keyword, or else in the order of declaration.
 */
#include "ir/custom.h"
#include "script/eval/ops.h"
#include "support/span.h"

#include <string.h>

const CustomOp *custom_op_at(Evaluation *eval, const char *path) {
    const char *name = after_prefix(path, after_prefix(path, "torch.") ? "torch.ops." : "ops.");
    return name ? custom_ops_find(context_custom_ops(eval->context), name) : NULL;
}

static void read_list(Evaluation *eval, Item value, tj_attribute *attribute) {
    Items items = sequence_elements(eval, value);
    int64_t *integers = ARENA_NEW(&eval->arena, int64_t, (size_t)items.count);
    double *reals = ARENA_NEW(&eval->arena, double, (size_t)items.count);
    for (int i = 0; i < items.count && eval_ok(eval); i++) {
        if (attribute->kind == TJ_ATTRIBUTE_INTEGERS)
            integers[i] = as_int(eval, items.at[i]);
        else
            reals[i] = as_real(eval, items.at[i]);
    }
    *attribute =
        (tj_attribute){attribute->name, attribute->kind, items.count, .integers = integers, .reals = reals};
}

static void read_attribute(Evaluation *eval, Item value, tj_attribute *attribute) {
    if (value.kind == ITEM_NONE) return;
    switch (attribute->kind) {
    case TJ_ATTRIBUTE_INTEGER:
        attribute->integer = value.kind == ITEM_BOOL ? as_bool(eval, value) : as_int(eval, value);
        break;
    case TJ_ATTRIBUTE_REAL: attribute->real = as_real(eval, value); break;
    case TJ_ATTRIBUTE_TEXT: attribute->text = as_string(eval, value); break;
    case TJ_ATTRIBUTE_INTEGERS:
    case TJ_ATTRIBUTE_REALS: read_list(eval, value, attribute); break;
    }
}

Item call_custom_op(Evaluation *eval, const CustomOp *op, Arguments arguments) {
    const tj_op_options *options = &op->options;
    eval_set_origin(eval);
    CustomCallee *callee = callee_new(&eval->arena, op);
    tj_tensor *inputs = tj_empty_tuple(eval->context);
    for (int i = 0, absent = 0, next = 0; i < arguments.positional.count && eval_ok(eval); i++) {
        Item item = as_present(eval, arguments.positional.at[i]);
        bool may_be_input =
            next == 0 && tj_count(inputs) + absent < options->inputs + options->optional_inputs;
        if (item.kind == ITEM_TENSOR && absent)
            eval_fail(eval, "%s: only its last inputs can be None", op->name);
        else if (item.kind == ITEM_TENSOR)
            inputs = tj_tuple(inputs, item.tensor);
        else if (item.kind == ITEM_NONE && may_be_input)
            absent++;
        else if (next < options->attribute_count)
            read_attribute(eval, item, &callee->attributes[next++]);
        else
            eval_fail(eval, "%s: has no attribute for argument %d", op->name, i);
    }
    for (int i = 0; i < arguments.keywords.count && eval_ok(eval); i++) {
        tj_attribute *attribute = callee_attribute(eval_env(eval), callee, arguments.keywords.at[i].text);
        if (attribute) read_attribute(eval, arguments.values.at[i], attribute);
    }
    if (!eval_ok(eval)) return NO_ITEM;
    tj_tensor *outputs = tj_custom_at(NULL, op->name, inputs, callee->attributes, options->attribute_count);
    return items_of_tuple(eval, outputs);
}
