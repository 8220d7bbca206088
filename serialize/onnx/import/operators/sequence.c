/* Sequences and optionals. Their lengths and positions are settled during the import, so only their tensors
 * reach the graph. */
#include "serialize/onnx/import/operators/shared.h"

enum { LONGEST_SEQUENCE = 1 << 12 };

Value *translate_identity(Site *s) {
    if (site_require(s, has_operand(s, 0), "input 0 is missing")) s->outputs[0] = s->inputs[0];
    return NULL;
}

/* ---- Optionals */

static bool holds_something(const Site *s) {
    return has_operand(s, 0) && s->inputs[0]->kind != ITEM_NOTHING;
}

Value *translate_optional(Site *s) {
    s->outputs[0] = has_operand(s, 0) ? s->inputs[0] : item_new(s, (Item){.kind = ITEM_NOTHING});
    return NULL;
}

Value *translate_optional_has_element(Site *s) {
    return build_int(s->b, TJ_BOOL, holds_something(s));
}

Value *translate_optional_get_element(Site *s) {
    return site_require(s, holds_something(s), "the optional is empty") ? translate_identity(s) : NULL;
}

/* ---- Sequences */

static Values sequence_operand(Site *s) {
    bool given = site_require(s, has_operand(s, 0) && s->inputs[0]->kind == ITEM_SEQUENCE,
                              "input 0 must be a sequence");
    return given ? s->inputs[0]->tensors : NO_VALUES;
}

static bool check_length(Site *s, int64_t length) {
    return length <= LONGEST_SEQUENCE || env_fail(builder_env(s->b), TJ_ERROR_LIMIT,
                                                  "a sequence can have at most %d tensors", LONGEST_SEQUENCE);
}

static Value *give_sequence(Site *s, int index, Value *const *tensors, int count) {
    if (check_length(s, count))
        s->outputs[index] = item_new(s, (Item){.kind = ITEM_SEQUENCE, .tensors = {tensors, count}});
    return NULL;
}

/* Counted from the front, and below `end`. */
static int position_operand(Site *s, int index, int length, int end, int absent) {
    int64_t given = has_operand(s, index) ? known_int(s, operand(s, index), "the position") : absent;
    int64_t position = given < 0 ? given + length : given;
    bool valid = site_require(s, position >= 0 && position < end,
                              "position %" PRId64 " lies outside a sequence of %d", given, length);
    return valid ? (int)position : 0;
}

/* The sequence with `removed` tensors at `position` replaced by `inserted`. */
static Value *give_spliced(Site *s, Values old, int position, int removed, Values inserted) {
    int count = old.count - removed + inserted.count;
    Value **tensors = site_ok(s) ? ARENA_NEW(s->arena, Value *, count) : NULL;
    for (int i = 0; tensors && i < count; i++)
        tensors[i] = i < position                    ? old.at[i]
                     : i < position + inserted.count ? inserted.at[i - position]
                                                     : old.at[i - inserted.count + removed];
    return give_sequence(s, 0, tensors, count);
}

Value *translate_sequence_construct(Site *s) {
    int count;
    Value **tensors = operands_from(s, 0, &count);
    return give_sequence(s, 0, tensors, count);
}

/* Without a copy where it can be, or a loop that builds a sequence would take quadratic memory. */
static Value *give_appended(Site *s, const Item *old, Value *tensor) {
    ValueVec *store = old->store;
    if (!store || store->count != old->tensors.count) {
        store = ARENA_NEW(s->arena, ValueVec, 1);
        for (int i = 0; store && i < old->tensors.count; i++)
            VEC_PUSH(s->arena, store, old->tensors.at[i]);
    }
    if (site_ok(s) && VEC_PUSH(s->arena, store, tensor) && check_length(s, store->count))
        s->outputs[0] =
            item_new(s, (Item){ITEM_SEQUENCE, .tensors = {store->at, store->count}, .store = store});
    return NULL;
}

Value *translate_sequence_insert(Site *s) {
    Values old = sequence_operand(s);
    Value *tensor = operand(s, 1);
    int position = position_operand(s, 2, old.count, old.count + 1, old.count);
    if (site_ok(s) && position == old.count) return give_appended(s, s->inputs[0], tensor);
    return give_spliced(s, old, position, 0, VALUES(tensor));
}

Value *translate_sequence_erase(Site *s) {
    Values old = sequence_operand(s);
    return give_spliced(s, old, position_operand(s, 1, old.count, old.count, -1), 1, NO_VALUES);
}

static bool have_one_type(Values tensors) {
    for (int i = 1; i < tensors.count; i++)
        if (!type_equal(type_of(tensors.at[i]), type_of(tensors.at[0]))) return false;
    return tensors.count > 0;
}

Value *translate_sequence_at(Site *s) {
    Values tensors = sequence_operand(s);
    Value *position = build_as_scalar(s->b, operand(s, 1));
    if (availability_of(s, position) != KNOWN_NOW && have_one_type(tensors))
        return build_take(s->b, build_stack(s->b, tensors, 0), position, 0);
    int index = position_operand(s, 1, tensors.count, tensors.count, 0);
    return site_ok(s) ? tensors.at[index] : NULL;
}

Value *translate_sequence_length(Site *s) {
    return build_int(s->b, TJ_INT64, sequence_operand(s).count);
}

Value *translate_concat_from_sequence(Site *s) {
    Values tensors = sequence_operand(s);
    if (!require_attribute(s, "axis") || !site_require(s, tensors.count > 0, "the sequence is empty"))
        return NULL;
    bool stacks = attribute_int(s, "new_axis", 0);
    int axis = attribute_axis(s, "axis", 0, rank_of(tensors.at[0]) + stacks);
    return stacks ? build_stack(s->b, tensors, axis) : build_concat(s->b, tensors, axis);
}

/* Pieces of `size`, and what is left. */
static Dims chunk_sizes(Site *s, Dim extent, int64_t size) {
    if (!site_require(s, size > 0, "the size of a piece must be positive")) return (Dims){0};
    int64_t count = known_extent(s, dim_ceil_div(s->arena, extent, dim_const(size)), "the number of pieces");
    if (count == 0 || !check_length(s, count)) return (Dims){0};
    Dim last = dim_sub(s->arena, extent, dim_scale(s->arena, dim_const(size), count - 1));
    return dims_joined(s->b, dims_repeated(s->b, dim_const(size), (int)count - 1),
                       DIMS(size == 1 ? dim_const(1) : last));
}

Value *translate_split_to_sequence(Site *s) {
    Value *x = operand(s, 0), *split = optional_operand(s, 1);
    int axis = attribute_axis(s, "axis", 0, rank_of(x));
    Dims sizes = rank_of(split) > 0 ? extents_in(s, split, "the sizes")
                                    : chunk_sizes(s, dim_of(x, axis),
                                                  split ? known_int(s, split, "the size of a piece") : 1);
    Value **pieces = cut_pieces(s, x, axis, sizes);
    for (int i = 0; pieces && !split && !attribute_int(s, "keepdims", 1) && i < sizes.count; i++)
        pieces[i] = build_squeeze(s->b, pieces[i], axis);
    return give_sequence(s, 0, pieces, sizes.count);
}

/* Tensor `index` of each input that is a sequence, and the other inputs whole. */
static Item **mapped_inputs(Site *s, int index, int length) {
    Item **items = ARENA_NEW(s->arena, Item *, s->input_count);
    for (int i = 0; i < s->input_count && site_require(s, has_operand(s, i), "input %d is missing", i); i++) {
        items[i] = s->inputs[i];
        if (items[i]->kind == ITEM_SEQUENCE &&
            require_length(s->b, "a sequence", items[i]->tensors.count, length))
            items[i] = item_new(s, (Item){.value = items[i]->tensors.at[index]});
    }
    return items;
}

Value *translate_sequence_map(Site *s) {
    int length = sequence_operand(s).count;
    const Onnx__GraphProto *body = attribute_graph(s, "body");
    if (!body || !require_length(s->b, "the body's list of outputs", (int)body->n_output, s->output_count))
        return NULL;
    Value **results = ARENA_NEW(s->arena, Value *, (size_t)s->output_count * length);
    for (int index = 0; index < length && site_ok(s); index++) {
        Item **outputs = translate_subgraph(s, body, mapped_inputs(s, index, length), s->input_count);
        for (int i = 0; outputs && i < s->output_count; i++)
            results[(size_t)i * length + index] = item_tensor(s, outputs[i]);
    }
    for (int i = 0; i < s->output_count && site_ok(s); i++)
        give_sequence(s, i, results + (size_t)i * length, length);
    return NULL;
}
