/* The layouts that the rules of results.def give new tensors. */
#include "script/aten/arguments.h"
#include "script/aten/results.h"
#include "script/eval/control.h"

#include <string.h>

static void add_tensor(Evaluation *eval, Item item, Tensors *tensors) {
    tj_tensor *tensor = item.kind == ITEM_TENSOR ? item.tensor
                        : item.kind == ITEM_ROWS ? item.rows->values
                                                 : NULL;
    if (tensor) VEC_PUSH(&eval->arena, tensors, tensor);
}

static void add_tensors(Evaluation *eval, Items items, Tensors *tensors) {
    for (int i = 0; i < items.count; i++) {
        add_tensor(eval, items.at[i], tensors);
        for (int j = 0; is_sequence(items.at[i]) && j < items_of(items.at[i]).count; j++)
            add_tensor(eval, items_of(items.at[i]).at[j], tensors);
    }
}

Tensors tensor_arguments(Evaluation *eval, Arguments arguments) {
    Tensors tensors = {0};
    add_tensors(eval, arguments.positional, &tensors);
    add_tensors(eval, arguments.values, &tensors);
    return tensors;
}

static bool all_plain(Tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (!tensor_is_plain(tensors.at[i])) return false;
    return true;
}

static MemoryFormat format_of_operand(Arena *arena, const tj_tensor *operand) {
    if (tensor_is_plain(operand)) return FORMAT_CONTIGUOUS;
    Layout layout = tensor_layout(arena, operand);
    return suggested_format(&layout);
}

static MemoryFormat ordered_format(Arena *arena, Tensors operands) {
    for (int i = 0; i < operands.count; i++) {
        if (tensor_is_plain(operands.at[i])) continue;
        Layout layout = tensor_layout(arena, operands.at[i]);
        if (!is_in_row_major_order(&layout)) return FORMAT_UNKNOWN_ORDER;
    }
    return FORMAT_CONTIGUOUS;
}

static MemoryFormat batch_norm_format(Arena *arena, const tj_tensor *input) {
    Layout layout = tensor_layout(arena, input);
    if (layout_is_dense(arena, &layout, NULL).truth == TRUTH_ALWAYS) return FORMAT_CONTIGUOUS;
    MemoryFormat other = layout.type.rank == 4 ? FORMAT_CHANNELS_LAST : FORMAT_CHANNELS_LAST_3D;
    bool is_image = layout.type.rank == 4 || layout.type.rank == 5;
    if (is_image && layout_is_dense(arena, &layout, format_order(other)).truth == TRUTH_ALWAYS) return other;
    return suggested_format(&layout);
}

/* For other ranks than 4, it depends on which of its kernels PyTorch picks. */
static MemoryFormat convolution_format(Arena *arena, Tensors operands) {
    if (operands.count < 2 || tj_rank(operands.at[0]) != 4 || tj_rank(operands.at[1]) != 4)
        return ordered_format(arena, operands);
    MemoryFormat input = format_of_operand(arena, operands.at[0]),
                 weight = format_of_operand(arena, operands.at[1]);
    return input == FORMAT_CONTIGUOUS || weight == FORMAT_CHANNELS_LAST ? weight : input;
}

static MemoryFormat concatenation_format(Arena *arena, Tensors parts, int rank) {
    MemoryFormat agreed = FORMAT_CONTIGUOUS;
    for (int i = 0; i < parts.count && (rank == 4 || rank == 5); i++) {
        bool is_rows = tj_rank(parts.at[i]) > rank && !tensor_is_plain(parts.at[i]);
        MemoryFormat format = is_rows ? FORMAT_UNKNOWN_ORDER : format_of_operand(arena, parts.at[i]);
        if (format == FORMAT_CONTIGUOUS) return format;
        if (agreed != FORMAT_UNKNOWN_ORDER) agreed = format;
    }
    return agreed;
}

/* Of the source, or of as much of it as `type` says. */
static Layout copy_layout(Arena *arena, const tj_tensor *source, const Type *type) {
    Layout layout = tensor_layout(arena, source);
    if (layout.type.rank != type->rank) return (Layout){LAYOUT_UNKNOWN, *type};
    layout.type = *type;
    return preserved_layout(arena, &layout);
}

/* An operand is first converted to the dtype that the op computes in, which packs it. */
static Layout following_layout(Evaluation *eval, const OpCall *call, Tensors operands, const Type *type) {
    Arena *arena = &eval->arena;
    Layout *layouts = ARENA_NEW(arena, Layout, operands.count + 1);
    if (!layouts) return (Layout){LAYOUT_UNKNOWN, *type};
    int conditions = call->rule == RULE_WHERE;
    tj_dtype common = type->dtype == TJ_BOOL ? promoted_dtype(call->arguments.positional) : type->dtype;
    for (int i = 0; i < operands.count; i++) {
        layouts[i] = tensor_layout(arena, operands.at[i]);
        if (i >= conditions && layouts[i].type.dtype != common)
            layouts[i] = preserved_layout(arena, &layouts[i]);
    }
    bool has_number =
        (call->rule == RULE_ARITHMETIC || call->rule == RULE_WHERE) && operands.count < 2 + conditions;
    return elementwise_layout(arena, layouts, operands.count + has_number, type);
}

/* NO_ITEM if there is none of that kind. */
static Item first_argument_like(Arguments arguments, bool (*fits)(Item)) {
    for (int i = 0; i < arguments.positional.count; i++)
        if (fits(arguments.positional.at[i])) return arguments.positional.at[i];
    for (int i = 0; i < arguments.values.count; i++)
        if (fits(arguments.values.at[i])) return arguments.values.at[i];
    return NO_ITEM;
}

static bool is_string(Item item) {
    return item.kind == ITEM_STRING;
}

static Layout padded_layout(Arena *arena, Arguments arguments, Tensors operands, const Type *type) {
    Items amounts = items_of(first_argument_like(arguments, is_sequence));
    Item mode = first_argument_like(arguments, is_string);
    bool grows = false, only_cuts = true;
    for (int i = 0; i < amounts.count; i++) {
        grows |= is_constant(amounts.at[i]) && int_of(amounts.at[i]) > 0;
        only_cuts &= is_constant(amounts.at[i]) && int_of(amounts.at[i]) <= 0;
    }
    bool fills = !mode.kind || !strcmp(mode.text, "constant");
    if (fills && only_cuts) return copy_layout(arena, operands.at[0], type);
    if (!fills && !strcmp(mode.text, "circular")) return dense_layout(arena, type, NULL);
    bool is_image = fills ? grows : amounts.count == 2 * (type->rank - 2);
    return formatted_layout(
        arena, type, is_image ? format_of_operand(arena, operands.at[0]) : ordered_format(arena, operands));
}

static MemoryFormat format_by_rule(Arena *arena, ResultRule rule, Tensors operands, const Type *type) {
    switch (rule) {
    case RULE_CHANNELS: return format_of_operand(arena, operands.at[0]);
    case RULE_IMAGE:
    case RULE_VOLUME:
        if (type->rank == (rule == RULE_IMAGE ? 4 : 5)) return format_of_operand(arena, operands.at[0]);
        return ordered_format(arena, operands);
    case RULE_BATCH_NORM: return batch_norm_format(arena, operands.at[0]);
    case RULE_CONVOLUTION: return convolution_format(arena, operands);
    case RULE_CONCATENATION: return concatenation_format(arena, operands, type->rank);
    case RULE_ORDERED:
    case RULE_SUBSCRIPT: return ordered_format(arena, operands);
    default: return FORMAT_CONTIGUOUS;
    }
}

bool result_is_plain(const OpCall *call, Tensors operands) {
    /* A cut keeps the strides that axes of extent 1 had before it. */
    if (call->rule == RULE_PADDING) return false;
    if (call->rule == RULE_NONE || call->rule == RULE_EINSUM || call->format > FORMAT_PRESERVE) return false;
    return call->rule == RULE_ROW_MAJOR || call->format == FORMAT_CONTIGUOUS || all_plain(operands);
}

Layout result_layout(Evaluation *eval, const OpCall *call, Tensors operands, const Type *type) {
    Arena *arena = &eval->arena;
    Items given = call->arguments.positional;
    if (call->format != FORMAT_PRESERVE) return formatted_layout(arena, type, call->format);
    if (!operands.count) return (Layout){LAYOUT_UNKNOWN, *type};
    switch (call->rule) {
    case RULE_NONE:
    case RULE_EINSUM: return (Layout){LAYOUT_UNKNOWN, *type};
    case RULE_CONVERSION:
    case RULE_LIKE:
    case RULE_PRESERVING: return copy_layout(arena, operands.at[0], type);
    case RULE_PADDING: return padded_layout(arena, call->arguments, operands, type);
    case RULE_POWER:
        if (given.count && is_number(given.at[0])) break;
        return following_layout(eval, call, operands, type);
    case RULE_EXTREME:
        if (operands.count < 2) break;
        return following_layout(eval, call, operands, type);
    case RULE_ELEMENTWISE:
    case RULE_ARITHMETIC:
    case RULE_WHERE: return following_layout(eval, call, operands, type);
    default: break;
    }
    return formatted_layout(arena, type, format_by_rule(arena, call->rule, operands, type));
}
