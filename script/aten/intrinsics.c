/* What the library's ops are built from: thin calls of the tracer. Only the library can call these. */
#include "script/aten/arguments.h"
#include "script/aten/natives.h"
#include "script/eval/control.h"
#include "script/eval/ops.h"
#include "tracer/core/views.h"
#include "tracer/ops/elementwise.h"

#include <tracejit/ops.h>

/* ---- What is known of tensors and numbers */

/* No write changes a type, so that of a stale tensor may be read. */
static const Type *type_of_item(Evaluation *eval, Item item) {
    return tensor_type(item.kind == ITEM_TENSOR ? item.tensor : as_tensor(eval, item));
}

NATIVE(get_size) {
    return dims_item(eval, type_dims(type_of_item(eval, at[0])));
}

NATIVE(get_rank) {
    return int_item(type_of_item(eval, at[0])->rank);
}

NATIVE(get_length) {
    return sequence_length(eval, at[0]);
}

NATIVE(promote) {
    return dtype_item(eval, promoted_dtype(all.positional));
}

NATIVE(has_known_value) {
    return bool_item(is_constant(at[0]));
}

NATIVE(depends_on_data) {
    return bool_item(at[0].tensor);
}

NATIVE(decide) {
    return bool_item(as_bool(eval, at[0]));
}

NATIVE(fix) {
    return int_item(as_int(eval, at[0]));
}

/* The same count, which is not negative, under a symbol of its own if it deserves one. */
NATIVE(shorten) {
    Builder *b = context_is_recording(eval->context) ? tracer_builder(eval->context) : NULL;
    if (!b || at[0].kind != ITEM_INT || at[0].tensor || !size_deserves_name(b, at[0].dim)) return at[0];
    return dim_item(build_bind_size(b, build_size(b, at[0].dim)));
}

/* The int in a tensor without axes. An input counts as a number argument, which is how a trace gives one. */
NATIVE(count_in) {
    tj_tensor *tensor = as_tensor(eval, at[0]);
    const Value *value =
        tensor && context_is_recording(eval->context) ? tensor_value(eval->context, tensor) : NULL;
    if (value && !value->node) note_number(eval, tensor);
    return number_convert(eval, at[0], ITEM_INT);
}

/* A bool tensor without axes, as the example has it. A call that differs gets another graph. */
NATIVE(example_truth) {
    OpScope scope;
    if (!op_scope_begin(&scope, eval->context, NULL, "bool")) return NO_ITEM;
    Builder *b = tracer_builder(eval->context);
    if (b->block != b->graph->body)
        eval_refuse(eval, "this op cannot be in a branch or a loop that only the run decides");
    Array *example = tracer_fix_value(eval->context, as_value(eval, at[0]));
    Item truth = example ? bool_item(array_double(example, 0) != 0) : NO_ITEM;
    op_scope_end(&scope, at[0].tensor);
    return truth;
}

NATIVE(get_values) {
    return collection_item(eval, ITEM_TUPLE, items_of(at[0]));
}

NATIVE(get_keys) {
    return collection_item(eval, ITEM_LIST,
                           has_collection(at[0]) ? at[0].collection->contents.keys : (Items){0});
}

NATIVE(unsupported) {
    return eval_refuse(eval, "%s is not supported", as_string(eval, at[0]));
}

/* Whether the caller is Python's text, and not an archive's code, which calls ATen directly. */
NATIVE(is_source) {
    return bool_item(eval->script->text);
}

/* Gives the old setting. */
NATIVE(enable_gradients) {
    bool enabled = !eval->no_grad;
    if (at[0].kind) eval->no_grad = !as_bool(eval, at[0]);
    return bool_item(enabled);
}

/* ---- The tracer's ops */

NATIVE(number_tensor) {
    return tensor_item(tj_clone_at(NULL, to_tensor(eval, at[0])));
}

NATIVE(unary) {
    return tensor_item(tj_unary_at(NULL, as_string(eval, at[0]), as_data(eval, at[1])));
}

NATIVE(binary) {
    tj_operand operands[2];
    for (int i = 0; i < 2; i++)
        operands[i] = plain_operand(eval, at[i + 1]);
    if (!operands[0].tensor && !operands[1].tensor)
        return eval_fail(eval, "%s needs a tensor", as_string(eval, at[0]));
    tj_dtype dtype = promoted_dtype(ITEMS(at[1], at[2]));
    bool of_numbers = dtype == TJ_COMPLEX64 && at[1].kind != ITEM_TENSOR && at[2].kind != ITEM_TENSOR;
    Item result = tensor_item(
        binary_promoted_to(NULL, as_string(eval, at[0]), operands, of_numbers ? TJ_COMPLEX128 : dtype));
    return of_numbers ? call_op(eval, "item", POSITIONAL(result)) : result;
}

NATIVE(where) {
    tj_operand operands[2];
    read_operands(eval, at + 1, 2, operands);
    return tensor_item(tj_where_at(NULL, as_data(eval, at[0]), operands[0], operands[1]));
}

NATIVE(clamp) {
    tj_operand operands[3];
    tj_dtype dtype = promoted_dtype(ITEMS(at[0], at[1], at[2]));
    for (int i = 1; i < 3 && dtype_is(dtype, DTYPE_INTEGER); i++)
        check_number_fits(eval, at[i], dtype);
    read_operands(eval, at, 3, operands);
    return tensor_item(tj_clamp_at(NULL, operands[0].tensor, operands[1], operands[2]));
}

NATIVE(cast) {
    tj_dtype dtype = as_dtype(eval, at[1]);
    return tensor_item(tj_cast_at(NULL, as_data(eval, at[0]), dtype));
}

/* (op, x, axes, keep_dims) */
NATIVE(reduce) {
    tj_reduce_options options = {sizeof options, as_list(eval, at[2]), as_bool(eval, at[3])};
    return tensor_item(tj_reduce_at(NULL, as_string(eval, at[0]), as_data(eval, at[1]), &options));
}

NATIVE(along) {
    return tensor_item(tj_along_at(NULL, as_string(eval, at[0]), as_data(eval, at[1]), as_axis(eval, at[2])));
}

NATIVE(matmul) {
    return tensor_item(tj_matmul_at(NULL, as_data(eval, at[0]), as_data(eval, at[1])));
}

NATIVE(expand) {
    return tensor_item(tj_expand_at(NULL, as_data(eval, at[0]), as_list(eval, at[1])));
}

NATIVE(select_place) {
    return tensor_item(
        tj_select_at(NULL, as_data(eval, at[0]), as_axis(eval, at[1]), plain_operand(eval, at[2])));
}

NATIVE(list_of_rows) {
    return collection_item(eval, ITEM_LIST,
                           ITEMS(rows_item(eval, (Rows){ITEM_TENSOR, as_data(eval, at[0])})));
}

/* (list, [function]): its parts for joining. That is each element, put through the function, and for each
 * stretch of rows a tuple with the one tensor of them. */
NATIVE(get_parts) {
    Items items = items_of(at[0]), parts = {0};
    for (int i = 0; i < items.count; i++) {
        Item item = as_present(eval, items.at[i]);
        if (item.kind != ITEM_ROWS && at[1].kind) item = call_item(eval, at[1], POSITIONAL(item));
        if (item.kind == ITEM_ROWS)
            item = collection_item(eval, ITEM_TUPLE, ITEMS(tensor_item(rows_values(eval, item.rows))));
        items_add(eval, &parts, item);
    }
    return collection_item(eval, ITEM_TUPLE, parts);
}

NATIVE(concatenate) {
    Items items = items_of(at[0]);
    tj_tensor **parts = ARENA_NEW(&eval->arena, tj_tensor *, items.count);
    for (int i = 0; parts && i < items.count; i++)
        parts[i] = as_data(eval, items.at[i]);
    return tensor_item(
        tj_cat_at(NULL, tensor_group(eval->context, parts, items.count), as_axis(eval, at[1])));
}

/* ---- The IR's ops, with its attributes as keywords */

static Mode as_mode(Evaluation *eval, Item item) {
    const char *spelling = as_string(eval, item);
    Mode mode = mode_named(spelling);
    if (mode == MODE_NONE) eval_fail(eval, "there is no mode \"%s\"", spelling);
    return mode;
}

static Attrs read_attributes(Evaluation *eval, Arguments all) {
    Attrs attrs = {0};
    for (int i = 0; i < all.keywords.count; i++) {
        AttrKey key = attr_named(all.keywords.at[i].text);
        Item value = all.values.at[i];
        void *field = attr_field(&attrs, key);
        if (value.kind == ITEM_NONE) continue;
        switch (attr_table[key].kind) {
        case ATTR_INT: *(int64_t *)field = as_int(eval, value); break;
        case ATTR_BOOL: *(bool *)field = as_bool(eval, value); break;
        case ATTR_REAL: *(double *)field = as_real(eval, value); break;
        case ATTR_DTYPE: *(tj_dtype *)field = as_dtype(eval, value); break;
        case ATTR_MODE: *(Mode *)field = as_mode(eval, value); break;
        case ATTR_STRING: *(const char **)field = as_string(eval, value); break;
        case ATTR_INTS: *(Ints *)field = as_ints(eval, value); break;
        default: *(Dims *)field = as_dims(eval, value);
        }
    }
    return attrs;
}

static Item apply_node(Evaluation *eval, const Item *at, Arguments all, bool draws) {
    tj_context *context = eval->context;
    Attrs attrs = read_attributes(eval, all);
    Op op = op_named(as_string(eval, at[0]));
    if (op == OP_COUNT) return eval_fail(eval, "there is no such op in a graph");
    Value *inputs[8] = {0};
    OpScope scope;
    if (!op_scope_begin(&scope, context, NULL, at[0].text)) return NO_ITEM;
    int count = all.positional.count - 1;
    for (int i = 0; i < count; i++)
        inputs[i] = as_value(eval, all.positional.at[i + 1]);
    if (draws) {
        Draw draw = tracer_draw(context);
        inputs[count++] = draw.key;
        inputs[count++] = draw.counter;
    }
    bool several = op == OP_BATCH_NORM_TRAINING || op_is(op, OP_LAPACK);
    Node *node = several ? tracer_node(context, op, (Values){inputs, count}, &attrs) : NULL;
    tj_tensor *results =
        node ? tensors_from_values(context, node_results(node))
             : tensor_from_value(context, tracer_op(context, op, (Values){inputs, count}, &attrs));
    return items_of_tuple(eval, op_scope_end(&scope, results));
}

NATIVE(node) {
    return apply_node(eval, at, all, false);
}

NATIVE(random_node) {
    return apply_node(eval, at, all, true);
}

NATIVE(view) {
    Attrs attrs = read_attributes(eval, all);
    tj_tensor *base = as_data(eval, at[1]);
    OpScope scope;
    if (!op_scope_begin(&scope, eval->context, NULL, at[0].text)) return NO_ITEM;
    return tensor_item(op_scope_end(&scope, tensor_view(eval->context, base, op_named(at[0].text), &attrs)));
}

/* ---- Weights, while a module is constructed */

static Item declare_tensor(Evaluation *eval, tj_tensor *tensor, Declared declared) {
    if (!eval->constructing) return eval_refuse(eval, "a parameter or a buffer must be made in __init__");
    Declared *kept = tensor ? ARENA_KEEP(&eval->arena, declared) : NULL;
    return kept && map_put_pointer(&eval->arena, &eval->declared, tensor, kept) ? tensor_item(tensor)
                                                                                : NO_ITEM;
}

static PortKind as_port_kind(Evaluation *eval, Item trained) {
    return as_bool(eval, trained) ? PORT_PARAMETER : PORT_BUFFER;
}

/* (tensor, is a parameter) */
NATIVE(declare) {
    return declare_tensor(eval, tensor_handle(as_data(eval, at[0])), (Declared){as_port_kind(eval, at[1])});
}

/* "constant", "uniform" or "normal", and a scale. */
static tj_init as_init(Evaluation *eval, const Item *at) {
    char first = *as_string(eval, at[0]);
    return tj_make_init(first == 'c'   ? TJ_INIT_CONSTANT
                        : first == 'u' ? TJ_INIT_UNIFORM
                                       : TJ_INIT_NORMAL,
                        as_real(eval, at[1]));
}

/* (shape, is a parameter, init, scale). The module draws its values, if it ever needs them. */
NATIVE(new_weight) {
    tj_tensor *weight = tj_placeholder_at(NULL, eval->context, TJ_FLOAT32, as_list(eval, at[0]));
    return declare_tensor(eval, weight, (Declared){as_port_kind(eval, at[1]), as_init(eval, at + 2)});
}

/* (tensor, init, scale): whether it is a weight that is only planned, and now has this plan. */
NATIVE(plan_weight) {
    Declared *declared = eval->constructing ? map_get_pointer(&eval->declared, as_tensor(eval, at[0])) : NULL;
    bool planned = declared && declared->init.kind;
    if (planned) declared->init = as_init(eval, at + 1);
    return bool_item(planned);
}

const Native intrinsics[] = {
    {"_size", get_size, 1, 1},
    {"_rank", get_rank, 1, 1},
    {"_length", get_length, 1, 1},
    {"_promote", promote, 1, ANY_NUMBER},
    {"_is_known", has_known_value, 1, 1},
    {"_depends_on_data", depends_on_data, 1, 1},
    {"_decide", decide, 1, 1},
    {"_fixed", fix, 1, 1},
    {"_shortened", shorten, 1, 1},
    {"_count_in", count_in, 1, 1},
    {"_example_truth", example_truth, 1, 1},
    {"_values", get_values, 1, 1},
    {"_keys", get_keys, 1, 1},
    {"_unsupported", unsupported, 1, 1},
    {"_is_source", is_source, 0, 0},
    {"_gradients", enable_gradients, 0, 1},
    {"_scalar", number_tensor, 1, 1},
    {"_unary", unary, 2, 2},
    {"_binary", binary, 3, 3},
    {"_where", where, 3, 3},
    {"_clamp", clamp, 3, 3},
    {"_cast", cast, 2, 2},
    {"_reduce", reduce, 4, 4},
    {"_along", along, 3, 3},
    {"_matmul", matmul, 2, 2},
    {"_expand", expand, 2, 2},
    {"_select", select_place, 3, 3},
    {"_parts", get_parts, 1, 2},
    {"_rows", list_of_rows, 1, 1},
    {"_cat", concatenate, 2, 2},
    {"_node", node, 1, 7, .takes_keywords = true},
    {"_random", random_node, 1, 2, .takes_keywords = true},
    {"_view", view, 2, 2, .takes_keywords = true},
    {"_declare", declare, 2, 2},
    {"_weight", new_weight, 4, 4},
    {"_plan", plan_weight, 3, 3},
    {0},
};
