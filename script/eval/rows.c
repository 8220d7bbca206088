/* The stretches of a list whose number of elements only the run decides. Each is one tensor. An element that
 * is appended under a condition gets a row either way, and a mask says whether it counts: shapes then stay
 * the same from iteration to iteration, so the loop can stack the rows and be differentiated. */
#include "script/eval/control.h"
#include "script/eval/ops.h"

#include <tracejit/ops.h>

bool has_rows(Evaluation *eval, Items items) {
    if (!eval->has_made_rows) return false;
    eval_spend(eval, items.count / 64);
    for (int i = 0; i < items.count; i++)
        if (items.at[i].kind == ITEM_ROWS) return true;
    return false;
}

Item rows_item(Evaluation *eval, Rows rows) {
    eval->has_made_rows = true;
    Rows *kept = eval_ok(eval) ? ARENA_KEEP(&eval->arena, rows) : NULL;
    return kept ? (Item){ITEM_ROWS, .rows = kept} : NO_ITEM;
}

static tj_tensor *all_values(Evaluation *eval, const Rows *rows) {
    if (rows->growing && !rows->values) carried_demand(eval, rows->growing, GROWTH_CARRIED);
    return rows->values && check_fresh(eval, tensor_item(rows->values)) ? rows->values : NULL;
}

tj_tensor *rows_values(Evaluation *eval, const Rows *rows) {
    tj_tensor *values = all_values(eval, rows);
    if (!values || !rows->present) return values;
    tj_context *context = eval->context;
    Value *places = build_true_places(tracer_builder(context), tensor_value(context, rows->present));
    tj_tensor *chosen = tj_index_select_at(NULL, values, 0, tensor_from_value(context, places));
    if (!is_row_major(eval, tensor_item(values))) tensor_forget_layout(chosen);
    may_alias(eval, tensor_item(chosen), tensor_item(values));
    return chosen;
}

Type type_of_no_rows(const tj_tensor *values) {
    Type none = *tensor_type(values);
    none.dims[0] = dim_const(0);
    return none;
}

tj_tensor *rows_present(Evaluation *eval, const Rows *rows) {
    if (rows->present) return rows->present;
    Dims count = {tensor_type(rows->values)->dims, 1};
    return tensor_from_value(eval->context, build_full(tracer_builder(eval->context), TJ_BOOL, count, 1));
}

static Rows rows_of(Evaluation *eval, Item item) {
    if (item.kind == ITEM_ROWS)
        return (Rows){item.rows->kind, all_values(eval, item.rows), item.rows->present};
    if (!is_leaf(item))
        eval_refuse(eval,
                    "a list whose length or index only the run decides can hold tensors or numbers, not %s",
                    item_type_name(item));
    return (Rows){item.kind, tj_unsqueeze_at(NULL, to_tensor(eval, item), 0)};
}

static bool check_alike(Evaluation *eval, const Rows *first, const Rows *other) {
    const Type *a = tensor_type(first->values), *b = tensor_type(other->values);
    bool alike = first->kind == other->kind && a->dtype == b->dtype && a->rank == b->rank;
    for (int axis = 1; alike && axis < a->rank; axis++)
        alike = dim_decide(&eval->arena, a->dims[axis], RELATION_EQUAL, b->dims[axis]) != TRUTH_NEVER;
    if (alike) return true;
    Type one = type_make(a->dtype, (Dims){a->dims + 1, a->rank - 1}),
         two = type_make(b->dtype, (Dims){b->dims + 1, b->rank - 1});
    return eval_refuse(
               eval,
               "a list whose length or index only the run decides needs elements of one type, not %s and %s",
               type_label(&one).text, type_label(&two).text)
        .kind;
}

Rows rows_pack(Evaluation *eval, Items items, int first) {
    int count = items.count - first;
    Rows *parts = count > 0 ? ARENA_NEW(&eval->arena, Rows, count) : NULL;
    tj_tensor **tensors = parts ? ARENA_NEW(&eval->arena, tj_tensor *, count) : NULL;
    if (!tensors) return (Rows){0};
    bool masked = false;
    for (int i = 0; i < count; i++) {
        parts[i] = rows_of(eval, items.at[first + i]);
        if (!eval_ok(eval) || !check_alike(eval, parts, &parts[i])) return (Rows){0};
        tensors[i] = parts[i].values;
        masked |= parts[i].present != NULL;
    }
    if (count == 1) return parts[0];
    Rows rows = {parts[0].kind, tj_cat_at(NULL, tj_tuple_of(tensors, count), 0)};
    for (int i = 0; i < count; i++) {
        if (!is_row_major(eval, tensor_item(tensors[i]))) tensor_forget_layout(rows.values);
        may_alias(eval, tensor_item(rows.values), tensor_item(tensors[i]));
        if (masked) tensors[i] = rows_present(eval, &parts[i]);
    }
    if (masked) rows.present = tj_cat_at(NULL, tj_tuple_of(tensors, count), 0);
    return rows;
}

Item rows_length(Evaluation *eval, Items items) {
    Item length = int_item(items.count);
    if (!has_rows(eval, items)) return eval_ok(eval) ? length : NO_ITEM;
    for (int i = 0; i < items.count; i++) {
        const Rows *rows = items.at[i].kind == ITEM_ROWS ? items.at[i].rows : NULL;
        if (!rows) continue;
        Item count = rows->present
                         ? number_from_tensor(eval, ITEM_INT, tj_reduce_at(NULL, "sum", rows->present, NULL))
                         : sequence_length(eval, tensor_item(all_values(eval, rows)));
        length = number_op(eval, "add", length, number_op(eval, "sub", count, int_item(1)));
    }
    return length;
}

static Item row_at(Evaluation *eval, const Rows *rows, Item place) {
    Item row = call_op(eval, "select", POSITIONAL(tensor_item(rows_values(eval, rows)), int_item(0), place));
    return rows->kind == ITEM_TENSOR ? row : number_from_tensor(eval, rows->kind, row.tensor);
}

Item rows_element(Evaluation *eval, Items items, Item place) {
    if (!eval_ok(eval)) return NO_ITEM;
    int64_t index = is_constant(place) ? int_of(place) : -1;
    if (index >= 0 && index < items.count && !has_rows(eval, (Items){items.at, (int)index + 1}))
        return items.at[index];
    if (!items.count) return eval_raise(eval, "IndexError: the list is empty");
    Rows rows = rows_pack(eval, items, 0);
    return row_at(eval, &rows, place);
}

Item rows_last(Evaluation *eval, Items items) {
    Item last = items.count ? items.at[items.count - 1] : NO_ITEM;
    if (last.kind != ITEM_ROWS) return last;
    const Rows *rows = last.rows;
    if (rows->values) return NO_ITEM;
    if (!rows->last.kind) return carried_demand(eval, rows->growing, GROWTH_WITH_LAST);
    if (rows->last.kind == ITEM_LOST) return carried_demand(eval, rows->growing, GROWTH_CARRIED);
    Item maybe = as_maybe(eval, rows->last);
    if (!maybe.kind || !eval_require(eval, items_of(maybe).at[0], "IndexError: the list is empty"))
        return NO_ITEM;
    return items_of(maybe).at[1];
}
