/* Lengths, elements and subscripts of lists, tuples, dicts, strings, ranges, tensors and containers of
 * modules. */
#include "script/eval/control.h"
#include "script/eval/ops.h"
#include "support/integers.h"

#include <string.h>

static Item range_length(Evaluation *eval, Items range) {
    int64_t step = as_int(eval, range.at[2]);
    if (!step) return eval_raise(eval, "ValueError: the step of a range is zero");
    Item span = number_op(eval, "sub", range.at[step > 0], range.at[step < 0]);
    if (step != 1 && step != -1) {
        int64_t stride = step > 0 ? step : step == INT64_MIN ? INT64_MAX : -step;
        span =
            number_op(eval, "floordiv", number_op(eval, "add", span, int_item(stride - 1)), int_item(stride));
    }
    return number_op(eval, "max", span, int_item(0));
}

static Item shortest_length(Evaluation *eval, Items sequences) {
    Item length = int_item(sequences.count ? INT64_MAX : 0);
    for (int i = 0; i < sequences.count; i++) {
        Item other = sequence_length(eval, sequences.at[i]);
        if (!is_constant(other) || int_of(other) != INT64_MAX)
            length = is_constant(length) && int_of(length) == INT64_MAX
                         ? other
                         : number_op(eval, "min", length, other);
    }
    return length;
}

static Item as_sequence(Evaluation *eval, Item item) {
    return item.kind == ITEM_CLASS && is_enum_class(item.class_def) ? enum_members(eval, item.class_def)
                                                                    : as_present(eval, item);
}

Item sequence_length(Evaluation *eval, Item sequence) {
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    sequence = as_sequence(eval, sequence);
    switch (sequence.kind) {
    case ITEM_LIST: return rows_length(eval, items_of(sequence));
    case ITEM_TUPLE:
    case ITEM_DICT: return int_item(items_of(sequence).count);
    case ITEM_STRING: return int_item((int64_t)strlen(sequence.text));
    case ITEM_RANGE: return range_length(eval, items_of(sequence));
    case ITEM_ZIP: return shortest_length(eval, items_of(sequence));
    case ITEM_OBJECT: return dim_item(as_dim(eval, call_method(eval, sequence, "__len__", (Arguments){0})));
    case ITEM_TENSOR:
        if (tj_rank(sequence.tensor))
            return dim_item(dim_copy(&eval->arena, tensor_type(sequence.tensor)->dims[0]));
        return eval_fail(eval, "a tensor without axes has no length");
    default: return eval_fail(eval, "%s has no length or elements", item_type_name(sequence));
    }
}

Item sequence_element(Evaluation *eval, Item sequence, Item place) {
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    sequence = as_sequence(eval, sequence);
    Items items = items_of(sequence), zipped = {0};
    switch (sequence.kind) {
    case ITEM_LIST:
    case ITEM_TUPLE: return rows_element(eval, items, place);
    case ITEM_DICT: return rows_element(eval, sequence.collection->contents.keys, place);
    case ITEM_RANGE: return number_op(eval, "add", items.at[0], number_op(eval, "mul", place, items.at[2]));
    case ITEM_TENSOR: return call_op(eval, "select", POSITIONAL(sequence, int_item(0), place));
    case ITEM_OBJECT:
        return call_method(eval, sequence,
                           find_method(eval, sequence.collection->class_def, "_element") ? "_element"
                                                                                         : "__getitem__",
                           POSITIONAL(place));
    case ITEM_STRING: {
        int64_t index = as_int(eval, place);
        return string_item(eval_ok(eval) ? arena_substring(&eval->arena, sequence.text + index, 1) : NULL);
    }
    default:
        for (int i = 0; i < items.count; i++)
            items_add(eval, &zipped, sequence_element(eval, items.at[i], place));
        return collection_item(eval, ITEM_TUPLE, zipped);
    }
}

Items sequence_elements(Evaluation *eval, Item sequence) {
    if (is_sequence(sequence) && !has_rows(eval, items_of(sequence))) return items_of(sequence);
    Items elements = {0};
    int64_t count = as_int(eval, sequence_length(eval, sequence));
    eval_expect_steps(eval, count);
    for (int64_t i = 0; i < count && eval_ok(eval); i++)
        items_add(eval, &elements, sequence_element(eval, sequence, int_item(i)));
    return eval_ok(eval) ? elements : (Items){0};
}

/* Counts a negative index from the end, and checks it. */
static Item sequence_place(Evaluation *eval, Item sequence, Item index) {
    if (index.kind == ITEM_TENSOR || index.kind == ITEM_BOOL) index = number_convert(eval, index, ITEM_INT);
    if (index.kind != ITEM_INT)
        return eval_fail(eval, "an index must be an int, not %s", item_type_name(index));
    index = control_decided(eval, index);
    Item length = sequence_length(eval, sequence), negative = number_op(eval, "lt", index, int_item(0));
    Item place = number_op(eval, "add", index,
                           number_op(eval, "mul", length, number_convert(eval, negative, ITEM_INT)));
    const char *message = arena_format(&eval->arena, "IndexError: the index is out of range for this %s",
                                       item_type_name(sequence));
    if (!is_known(negative, false)) eval_require(eval, number_op(eval, "ge", place, int_item(0)), message);
    if (!is_known(negative, true)) eval_require(eval, number_op(eval, "lt", place, length), message);
    return place;
}

/* Python's rule for a bound of a slice. */
static int64_t slice_bound(Evaluation *eval, Item bound, int64_t length, int64_t step, bool is_start) {
    int64_t low = step > 0 ? 0 : -1, high = step > 0 ? length : length - 1;
    if (bound.kind == ITEM_NONE) return is_start == (step > 0) ? low : high;
    int64_t place = as_int(eval, bound);
    return min_int(max_int(place < 0 ? place + length : place, low), high);
}

static Item slice_sequence(Evaluation *eval, Item sequence, Items slice) {
    if (sequence.kind == ITEM_LIST && has_rows(eval, items_of(sequence))) {
        Rows rows = rows_pack(eval, items_of(sequence), 0);
        Item part = get_subscript(eval, tensor_item(rows_values(eval, &rows)),
                                  collection_item(eval, ITEM_SLICE, slice));
        return collection_item(eval, ITEM_LIST, ITEMS(rows_item(eval, (Rows){rows.kind, part.tensor})));
    }
    Items all = sequence_elements(eval, sequence), chosen = {0};
    int64_t step = slice.at[2].kind == ITEM_NONE ? 1 : as_int(eval, slice.at[2]);
    if (!step) return eval_raise(eval, "ValueError: the step of a slice is zero");
    step = min_int(max_int(step, -INT32_MAX), INT32_MAX);
    int64_t stop = slice_bound(eval, slice.at[1], all.count, step, false);
    for (int64_t i = slice_bound(eval, slice.at[0], all.count, step, true); step > 0 ? i < stop : i > stop;
         i += step)
        items_add(eval, &chosen, all.at[i]);
    Item part = collection_item(eval, sequence.kind == ITEM_TUPLE ? ITEM_TUPLE : ITEM_LIST, chosen);
    return sequence.kind == ITEM_STRING ? call_op(eval, "join", POSITIONAL(string_item(""), part)) : part;
}

static Item dict_value(Evaluation *eval, Item dict, Item key) {
    int index = collection_find(eval, dict.collection, key);
    if (index >= 0) return items_of(dict).at[index];
    SCRATCH_TEXT(shown, eval_env(eval));
    item_print(&shown, key, true);
    return eval_raise(eval, "KeyError: %.200s", text_string(&shown));
}

Item get_subscript(Evaluation *eval, Item base, Item index) {
    base = as_present(eval, base);
    index = as_present(eval, index);
    if (!eval_ok(eval)) return NO_ITEM;
    switch (base.kind) {
    case ITEM_TENSOR: return call_op(eval, "_subscript", POSITIONAL(base, index));
    case ITEM_OBJECT: return call_method(eval, base, "__getitem__", POSITIONAL(index));
    case ITEM_DICT: return dict_value(eval, base, index);
    case ITEM_LIST:
    case ITEM_TUPLE:
    case ITEM_STRING:
    case ITEM_RANGE: break;
    default: return eval_fail(eval, "%s cannot be indexed", item_type_name(base));
    }
    if (index.kind == ITEM_SLICE) return slice_sequence(eval, base, items_of(index));
    bool wants_last =
        base.kind == ITEM_LIST && index.kind == ITEM_INT && is_constant(index) && int_of(index) == -1;
    Item element = wants_last ? rows_last(eval, items_of(base)) : NO_ITEM;
    if (!element.kind) element = sequence_element(eval, base, sequence_place(eval, base, index));
    return element.kind == ITEM_LOST ? as_present(eval, element) : element;
}

/* Where the run decides which element changes, the list becomes one tensor. */
static bool set_row(Evaluation *eval, Item list, Item place, Item value) {
    Rows rows = rows_pack(eval, items_of(list), 0);
    if (eval_ok(eval) && rows.kind != value.kind)
        eval_fail(eval, "a list of %s cannot take %s", item_type_name((Item){rows.kind}),
                  item_type_name(value));
    Item values = call_op(
        eval, "_with_row",
        POSITIONAL(tensor_item(rows_values(eval, &rows)), place, tensor_item(to_tensor(eval, value))));
    may_alias(eval, values, value);
    Item packed = collection_item(eval, ITEM_LIST, ITEMS(rows_item(eval, (Rows){rows.kind, values.tensor})));
    Contents *contents = collection_edit(eval, list.collection);
    if (contents) *contents = packed.collection->contents;
    return contents;
}

bool set_subscript(Evaluation *eval, Item base, Item index, Item value) {
    base = as_present(eval, base);
    index = as_present(eval, index);
    if (base.kind == ITEM_TENSOR)
        return call_op(eval, "_assign_subscript", POSITIONAL(base, index, value)).kind;
    if (base.kind == ITEM_OBJECT)
        return call_method(eval, base, "__setitem__", POSITIONAL(index, value)).kind;
    if (base.kind == ITEM_DICT) return collection_put(eval, base.collection, index, value);
    if (base.kind != ITEM_LIST)
        return eval_fail(eval, "an element of %s cannot be set", item_type_name(base)).kind;
    if (index.kind == ITEM_SLICE)
        return eval_refuse(eval, "assigning to a slice of a list is outside the script subset").kind;
    Item place = sequence_place(eval, base, index);
    if (!is_constant(place) || has_rows(eval, items_of(base))) return set_row(eval, base, place, value);
    Contents *contents = collection_edit(eval, base.collection);
    if (contents) contents->items.at[int_of(place)] = value;
    return contents;
}
