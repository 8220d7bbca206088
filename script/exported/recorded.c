/* A program records the dtype, the shape and the strides of every tensor. The first two are held against
 * ours. The strides tell what PyTorch's views can rely on, and the dtypes what its autocast did. */
#include "script/aten/arguments.h"
#include "script/eval/ops.h"
#include "script/exported/replay.h"
#include "support/integers.h"
#include "support/span.h"
#include "tracer/core/views.h"

#include <string.h>

/* ---- Shapes */

/* NO_ITEM for a size that depends on data. */
static Item recorded_size(Replay *replay, ExportedSize size) {
    if (!size.formula) return int_item(size.value);
    Evaluation *eval = &replay->eval;
    const Item *known = map_get_pointer(&replay->formulas, size.formula);
    if (known) return *known;
    /* For the examples all symbols are constants, so this records nothing. */
    Map symbols = replay->symbols;
    replay->symbols = replay->example_symbols;
    Item value = formula_value(replay, size.formula);
    replay->symbols = symbols;
    if (value.kind != ITEM_INT) value = NO_ITEM;
    map_put_pointer(&eval->arena, &replay->formulas, size.formula, ARENA_KEEP(&eval->arena, value));
    return value;
}

static bool example_of(Replay *replay, Dim dim, int64_t *extent) {
    return bindings_cover(&replay->examples, dim) && bindings_evaluate(&replay->examples, dim, extent);
}

static void check_tensor(Replay *replay, const Type *own, const ExportedValue *value) {
    const ExportedType *recorded = value->type;
    Type theirs = {.dtype = recorded->dtype, .rank = recorded->rank}, ours = *own;
    for (int axis = 0; axis < theirs.rank; axis++) {
        Item size = recorded_size(replay, recorded->sizes[axis]);
        int64_t extent;
        bool comparable =
            is_constant(size) && axis < ours.rank && example_of(replay, ours.dims[axis], &extent);
        if (comparable) ours.dims[axis] = dim_const(extent);
        theirs.dims[axis] = comparable || axis >= ours.rank ? dim_const(int_of(size)) : ours.dims[axis];
    }
    if (replay->examples_are_tiny ? ours.dtype != theirs.dtype : !type_equal(&ours, &theirs))
        env_fail(eval_env(&replay->eval), TJ_ERROR_FORMAT,
                 "\"%.200s\" comes out as %s, but the program records %s", value->name,
                 type_label(&ours).text, type_label(&theirs).text);
}

/* ---- Strides */

/* The axes from the outermost. Returns false unless the example's strides leave no gaps. */
static bool recorded_order(const ExportedType *type, int *order) {
    if (!type->strides) return false;
    for (int axis = 0; axis < type->rank; axis++) {
        int place = axis;
        for (; place && type->strides[order[place - 1]].value < type->strides[axis].value; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    int64_t step = 1;
    for (int i = type->rank - 1; i >= 0; i--) {
        int64_t extent = type->sizes[order[i]].value;
        if (extent < 1 || (extent > 1 && type->strides[order[i]].value != step) ||
            !checked_mul(step, extent, &step))
            return false;
    }
    return true;
}

void take_recorded_order(Evaluation *eval, tj_tensor *root, const ExportedType *type) {
    int order[TJ_MAX_RANK];
    if (!root || !recorded_order(type, order)) return;
    Layout layout = dense_layout(&eval->arena, tensor_type(root), order);
    tensor_set_layout(root, &layout);
}

/* The rules of results.def follow PyTorch's CPU kernels where those are known. The program's views were
 * chosen for the recorded strides, which may be another device's. */
static tj_tensor *with_recorded_order(Evaluation *eval, tj_tensor *tensor, const ExportedType *type) {
    int order[TJ_MAX_RANK];
    if (type->rank != tj_rank(tensor) || !recorded_order(type, order)) return tensor;
    bool is_row_major = true;
    for (int axis = 0; axis < type->rank; axis++)
        is_row_major &= order[axis] == axis;
    if (is_row_major && tensor_is_plain(tensor)) return tensor;
    Layout own = tensor_layout(&eval->arena, tensor);
    /* Such a tensor may be a view in PyTorch, and a new root would forget that. */
    if (own.knowledge == LAYOUT_UNKNOWN) return tensor;
    if (own.knowledge == LAYOUT_EXACT && layout_is_dense(&eval->arena, &own, order).truth == TRUTH_ALWAYS)
        return tensor;
    tj_tensor *root = tensor_snapshot(tensor);
    take_recorded_order(eval, root, type);
    return tensor_handle(root);
}

static bool has_gaps(const ExportedType *type) {
    int order[TJ_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        if (type->sizes[axis].value < 1) return false;
    return type->strides && !recorded_order(type, order);
}

void check_storage_reads(Replay *replay, const ExportedNode *node, Items operands) {
    if (!after_prefix(node->target, "torch.ops.aten.as_strided") || !operands.count ||
        operands.at[0].kind != ITEM_TENSOR)
        return;
    const tj_tensor *root = tensor_root(operands.at[0].tensor);
    bool has_offset = node->inputs.at[node->inputs.count - 1].kind == ARGUMENT_INT;
    for (int i = 0; i < replay->inputs.count && eval_spend(&replay->eval, 1); i++) {
        Item input = replay->inputs.at[i];
        if (replay->program->inputs[i].role != ROLE_USER || input.kind != ITEM_TENSOR || input.tensor != root)
            continue;
        const ExportedValue *example = replay->program->graph->inputs.at[i].value;
        if (has_gaps(example->type) || (has_offset && example->type->offset))
            eval_refuse(
                &replay->eval,
                "it reads the storage of input \"%.200s\", whose example was a part of a larger tensor; "
                "export the model with a clone of that",
                example->name);
    }
}

Item as_recorded(Replay *replay, Item item, const ExportedValue *value, uint64_t first_serial) {
    static const ItemKind kinds[] = {
        [EXPORTED_INT] = ITEM_INT, [EXPORTED_BOOL] = ITEM_BOOL, [EXPORTED_FLOAT] = ITEM_FLOAT};
    Evaluation *eval = &replay->eval;
    if (value->kind != EXPORTED_TENSOR) return number_convert(eval, item, kinds[value->kind]);
    /* PyTorch wraps numbers that are given for tensors, where the op table computes with them as they are. */
    if (is_number(item) && value->type)
        item = call_op(
            eval, "_as",
            POSITIONAL(call_op(eval, "NumToTensor", POSITIONAL(item)), dtype_item(eval, value->type->dtype)));
    if (item.kind != ITEM_TENSOR)
        return no_item(env_fail(eval_env(eval), TJ_ERROR_FORMAT,
                                "\"%.200s\" comes out as %s, not as a tensor", value->name,
                                item_type_name(item)));
    if (!value->type) return item;
    check_tensor(replay, tensor_type(item.tensor), value);
    if (!eval_ok(eval) || tensor_serial(tensor_root(item.tensor)) < first_serial) return item;
    return tensor_item(with_recorded_order(eval, item.tensor, value->type));
}

/* ---- Autocast */

static bool is_autocast_dtype(tj_dtype dtype) {
    return dtype == TJ_FLOAT32 || dtype == TJ_FLOAT16 || dtype == TJ_BFLOAT16;
}

/* Ops in place cast nothing, nor does a view as another dtype, which reads the bits. A norm may keep its
 * input's dtype while its weights have another. */
static bool takes_mixed_dtypes(const ExportedNode *node, Item first, tj_dtype result) {
    if (after_prefix(node->target, "torch.ops.aten.view")) return true;
    bool keeps_dtype = first.kind == ITEM_TENSOR && tj_dtype_of(first.tensor) == result;
    return keeps_dtype && (strstr(node->target, "_.") || strstr(node->target, "_norm"));
}

static void cast_operands(Evaluation *eval, Items operands, tj_dtype dtype) {
    for (int i = 0; i < operands.count && eval_ok(eval); i++) {
        Item operand = operands.at[i];
        cast_operands(eval, items_of(operand), dtype);
        if (operand.kind != ITEM_TENSOR || !is_autocast_dtype(tj_dtype_of(operand.tensor))) continue;
        /* A tensor without axes counts as a number, which is not rounded first. */
        if (tj_rank(operand.tensor) || dtype == TJ_FLOAT32)
            operands.at[i] = call_op(eval, "to", POSITIONAL(operand, dtype_item(eval, dtype)));
    }
}

void cast_as_recorded(Replay *replay, const ExportedNode *node, Items operands) {
    const ExportedArgument *result = node->outputs.count ? node->outputs.at : NULL;
    if (!result || result->kind != ARGUMENT_VALUE || !result->value->type || !operands.count) return;
    tj_dtype dtype = result->value->type->dtype;
    if (is_autocast_dtype(dtype) && !takes_mixed_dtypes(node, operands.at[0], dtype))
        cast_operands(&replay->eval, operands, dtype);
}
