/* The intrinsics that ask about memory, make views of it and write to it. */
#include "script/aten/arguments.h"
#include "script/aten/natives.h"
#include "script/aten/results.h"
#include "script/eval/control.h"
#include "tracer/core/views.h"

#include <tracejit/ops.h>

/* ---- Questions */

static Item refuse_question(Evaluation *eval, const tj_tensor *x) {
    return eval_refuse(
        eval, "the strides that PyTorch would give this %s are not known; clone it with a memory_format",
        type_label(tensor_type(x)).text);
}

/* (tensor, memory format) */
NATIVE(is_contiguous) {
    tj_tensor *x = at[0].tensor;
    MemoryFormat format = as_memory_format(eval, at[1], -1);
    if (format > FORMAT_PRESERVE && tj_rank(x) != (format == FORMAT_CHANNELS_LAST ? 4 : 5))
        return bool_item(false);
    Layout layout = tensor_layout(&eval->arena, x);
    Verdict verdict = layout_is_dense(&eval->arena, &layout, format_order(format));
    if (format <= FORMAT_PRESERVE && tensor_is_plain(x)) return bool_item(true);
    if (verdict.truth == TRUTH_UNKNOWN || !inequalities_assume(eval->context, verdict.provided))
        return refuse_question(eval, x);
    return bool_item(verdict.truth == TRUTH_ALWAYS);
}

/* The strides, and then the offset. Those of a symbolic shape would change where an extent is 1. */
NATIVE(get_strides) {
    Layout layout = tensor_layout(&eval->arena, at[0].tensor);
    if (layout.knowledge != LAYOUT_EXACT) return refuse_question(eval, at[0].tensor);
    Items numbers = {0};
    for (int axis = 0; axis < layout.type.rank; axis++) {
        if (!tensor_is_plain(at[0].tensor)) as_int(eval, dim_item(layout.type.dims[axis]));
        items_add(eval, &numbers, dim_item(dim_copy(&eval->arena, layout.strides[axis])));
    }
    items_add(eval, &numbers, dim_item(dim_copy(&eval->arena, layout.offset)));
    return collection_item(eval, ITEM_LIST, numbers);
}

NATIVE(is_conjugated) {
    return bool_item(tensor_is_conjugated(as_tensor(eval, at[0])));
}

NATIVE(is_dtype) {
    return bool_item(at[0].kind == ITEM_INT && at[0].is_dtype);
}

/* ---- Views */

NATIVE(reshape) {
    return tensor_item(tj_reshape_at(NULL, as_data(eval, at[0]), as_list(eval, at[1])));
}

NATIVE(diagonal) {
    tj_tensor *x = as_data(eval, at[0]);
    OpScope scope;
    if (!op_scope_begin(&scope, eval->context, NULL, "diagonal")) return NO_ITEM;
    return tensor_item(op_scope_end(&scope, tensor_diagonal(x)));
}

NATIVE(conjugate) {
    return tensor_item(tj_complex_view_at(NULL, "conj", as_data(eval, at[0])));
}

NATIVE(as_strided) {
    tj_tensor *x = as_data(eval, at[0]);
    Ints shape = as_ints(eval, at[1]), strides = as_ints(eval, at[2]);
    int64_t offset = as_int(eval, at[3]);
    OpScope scope;
    if (!op_scope_begin(&scope, eval->context, NULL, "as_strided")) return NO_ITEM;
    return tensor_item(op_scope_end(&scope, tensor_as_strided(x, shape, strides, offset)));
}

/* (tensor, view): from now on, whatever holds the tensor holds the view. Returns whether that can be done. */
NATIVE(retarget) {
    tj_tensor *x = as_tensor(eval, at[0]), *view = as_tensor(eval, at[1]);
    return bool_item(eval_ok(eval) &&
                     (x == view || (!is_held_elsewhere(eval, x) && tensor_retarget(x, view))));
}

/* ---- Writes */

void check_operand_overlap(Evaluation *eval, tj_tensor *target, tj_tensor *operand) {
    if (operand == target || tensor_root(operand) != tensor_root(target)) return;
    Layout written = tensor_layout(&eval->arena, target), read = tensor_layout(&eval->arena, operand);
    if (layouts_overlap(eval->context, &written, &read) == OVERLAP_PARTLY)
        eval_refuse(eval,
                    "an operand partly overlaps the tensor that is written to, so the result would depend on "
                    "the order of the writes; clone the operand");
}

/* Whether the source is a part of the target that broadcasting spreads over the rest, as in x[:] = x[0]. That
 * part gets its own elements again, so the order of the writes does not matter. */
static bool spreads_own_part(Evaluation *eval, tj_tensor *target, tj_tensor *source) {
    if (!source || tensor_root(source) != tensor_root(target)) return false;
    Layout across = tensor_layout(&eval->arena, target), start = tensor_layout(&eval->arena, source);
    int added = across.type.rank - start.type.rank;
    if (added < 0 || across.type.dtype != start.type.dtype) return false;
    for (int axis = 0; axis < start.type.rank; axis++) {
        if (dim_is(start.type.dims[axis], 1)) continue;
        if (!dim_equal(start.strides[axis], across.strides[added + axis])) return false;
        across.type.dims[added + axis] = dim_const(1);
    }
    start.type.rank = 0;
    return layouts_overlap(eval->context, &across, &start) != OVERLAP_NONE;
}

NATIVE(write_in_place) {
    tj_context *context = eval->context;
    tj_tensor *target = as_data(eval, at[0]);
    if (is_complex_number(at[1])) check_number_fits(eval, at[1], tj_dtype_of(target));
    tj_operand operand = plain_operand(eval, at[1]);
    if (at[1].kind == ITEM_TENSOR && !spreads_own_part(eval, target, at[1].tensor))
        check_operand_overlap(eval, target, at[1].tensor);
    check_stored_write(eval, target);
    OpScope scope;
    if (!op_scope_begin(&scope, context, NULL, "assign")) return NO_ITEM;
    Value *value = value_to_write(context, operand, tj_dtype_of(target));
    if (eval->no_grad)
        tensor_write_untracked(context, target, value);
    else
        tensor_write(context, target, value);
    op_scope_end(&scope, target);
    note_write(eval, tensor_item(target));
    return at[0];
}

const Native memory_intrinsics[] = {
    {"_is_contiguous", is_contiguous, 2, 2},
    {"_strides", get_strides, 1, 1},
    {"_is_dtype", is_dtype, 1, 1},
    {"_reshape", reshape, 2, 2},
    {"_diagonal", diagonal, 1, 1},
    {"_conjugate", conjugate, 1, 1},
    {"_is_conjugated", is_conjugated, 1, 1},
    {"_as_strided", as_strided, 4, 4},
    {"_retarget", retarget, 2, 2},
    {"_assign", write_in_place, 2, 2},
    {0},
};
