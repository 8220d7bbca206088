#include "script/aten/results.h"

#include "script/aten/arguments.h"
#include "script/eval/control.h"
#include "script/eval/ops.h"
#include "tracer/core/views.h"

#include <string.h>
#include <tracejit/ops.h>

/* ---- Rules */

static const struct RuleRow {
    ResultRule rule;
    const char *ops;
} rule_table[] = {
#define RULE(NAME, ops) {RULE_##NAME, ops},
#include "script/aten/results.def"
#undef RULE
};

static void index_rules(tj_script *script) {
    Map rules = {0};
    for (const struct RuleRow *row = rule_table; row < rule_table + COUNT_OF(rule_table); row++)
        for (const char *name = row->ops; *name; name += strspn(name, " ")) {
            size_t length = strcspn(name, " ");
            if (!map_put(&script->source.arena, &rules, name, length, (void *)row)) return;
            name += length;
        }
    script->result_rules = rules;
}

static const struct RuleRow *find_rule(tj_script *script, const char *name) {
    if (!script->result_rules.count) index_rules(script);
    return map_get(&script->result_rules, name, strlen(name));
}

/* For an op without a row, whose body is `return _unary(...)` or `return _binary(...)`. */
static ResultRule implied_rule(const FunctionDef *op) {
    const Stmt *only = op->body.count == 1 ? op->body.at[0] : NULL;
    if (!only || only->kind != STMT_RETURN || !only->value || only->value->kind != EXPR_CALL)
        return RULE_NONE;
    const char *callee = expr_last_name(only->value->left);
    if (!strcmp(callee, "_unary")) return RULE_ELEMENTWISE;
    return !strcmp(callee, "_binary") ? RULE_ARITHMETIC : RULE_NONE;
}

/* A second name of an op has the rule of the first, unless it has its own. */
ResultRule result_rule(tj_script *script, const char *name) {
    const struct RuleRow *row = find_rule(script, name);
    const Overloads *overloads = row ? NULL : library_op(script, name);
    if (overloads) row = find_rule(script, overloads->at[0]->name);
    if (row) return row->rule;
    size_t length = strlen(name);
    if (length > 1 && name[length - 1] == '_' && name[length - 2] != '_') return RULE_AS_DEFINED;
    return overloads ? implied_rule(overloads->at[0]) : RULE_NONE;
}

/* ---- Keywords about storage */

MemoryFormat as_memory_format(Evaluation *eval, Item item, int rank) {
    int64_t format = as_int(eval, item);
    int needed = format == FORMAT_CHANNELS_LAST ? 4 : 5;
    if (format < FORMAT_CONTIGUOUS || format > FORMAT_CHANNELS_LAST_3D)
        eval_fail(eval, "%lld is not a memory format", (long long)format);
    else if (format > FORMAT_PRESERVE && rank >= 0 && rank != needed)
        eval_raise(eval, "RuntimeError: this channels-last format needs %d axes, not %d", needed, rank);
    return eval_ok(eval) ? (MemoryFormat)format : FORMAT_CONTIGUOUS;
}

static bool takes_memory_format(ResultRule rule) {
    return rule == RULE_CONTIGUOUS || rule == RULE_CONVERSION || rule == RULE_LIKE;
}

/* Returns false for a keyword that is left to the definition. */
static bool take_keyword(Evaluation *eval, OpCall *call, const char *name, Item value) {
    bool given = value.kind != ITEM_NONE;
    if (!strcmp(name, "layout")) {
        if (given && (value.kind != ITEM_INT || as_int(eval, value)))
            eval_refuse(eval, "only the layout torch.strided is supported");
    } else if (!strcmp(name, "memory_format") && (!given || takes_memory_format(call->rule))) {
        if (given) call->format = as_memory_format(eval, value, -1);
    } else if (!strcmp(name, "requires_grad") && call->rule != RULE_AS_DEFINED) {
        call->requires_gradient = as_bool(eval, value);
    } else if (!strcmp(name, "out") && call->rule != RULE_AS_DEFINED) {
        if (given) call->out = value;
    } else {
        return false;
    }
    return true;
}

/* An archive may give `to` its memory format by position, after the two bools. */
static void take_positional_format(Evaluation *eval, OpCall *call) {
    Items *given = &call->arguments.positional;
    if (call->rule != RULE_CONVERSION || given->count < 5) return;
    const Item *last = &given->at[given->count - 1];
    if (last->kind == ITEM_BOOL || last[-1].kind != ITEM_BOOL || last[-2].kind != ITEM_BOOL) return;
    take_keyword(eval, call, "memory_format", given->at[--given->count]);
}

OpCall op_call_begin(Evaluation *eval, const char *name, Arguments arguments) {
    OpCall call = {name,
                   result_rule(eval->script, name),
                   {arguments.positional},
                   .first_serial = context_next_serial(eval->context)};
    /* `+`, `*` and `slice` also join, repeat and cut lists, whose elements stay the very same. */
    bool serves_lists = call.rule == RULE_ARITHMETIC || !strcmp(name, "slice");
    for (int i = 0; serves_lists && i < arguments.positional.count; i++)
        if (is_sequence(arguments.positional.at[i])) call.rule = RULE_AS_DEFINED;
    call.format = call.rule == RULE_CONTIGUOUS ? FORMAT_CONTIGUOUS : FORMAT_PRESERVE;
    for (int i = 0; i < arguments.keywords.count; i++) {
        if (take_keyword(eval, &call, arguments.keywords.at[i].text, arguments.values.at[i])) continue;
        items_add(eval, &call.arguments.keywords, arguments.keywords.at[i]);
        items_add(eval, &call.arguments.values, arguments.values.at[i]);
    }
    take_positional_format(eval, &call);
    return call;
}

/* ---- Results */

typedef struct Ending {
    Evaluation *eval;
    const OpCall *call;
    Tensors operands; /* gathered for the first result that is a tensor */
} Ending;

static tj_tensor *without_gradient(const Evaluation *eval, tj_tensor *x) {
    return eval->no_grad && dtype_is(tj_dtype_of(x), DTYPE_DIFFERENTIABLE) ? tj_detach_at(NULL, x) : x;
}

static tj_tensor *as_view(const Ending *ending, tj_tensor *result) {
    return tensor_handle(without_gradient(ending->eval, result));
}

/* `layout` is NULL for row-major. */
static tj_tensor *as_copy(const Ending *ending, tj_tensor *result, const Layout *layout) {
    tj_tensor *copy = tensor_snapshot(without_gradient(ending->eval, result));
    if (layout) tensor_set_layout(copy, layout);
    return tensor_handle(copy);
}

static tj_tensor *as_new(const Ending *ending, tj_tensor *result) {
    if (result_is_plain(ending->call, ending->operands)) return as_copy(ending, result, NULL);
    as_memory_format(ending->eval, int_item(ending->call->format), tj_rank(result));
    Layout layout = result_layout(ending->eval, ending->call, ending->operands, tensor_type(result));
    return as_copy(ending, result, &layout);
}

/* Notes that the copy may be none in PyTorch, unless the verdict on sharing is a plain no. */
static tj_tensor *doubted(const Ending *ending, tj_tensor *copy, tj_tensor *source, Verdict shares) {
    if (shares.truth != TRUTH_NEVER || shares.provided.count)
        may_share_memory(ending->eval, copy, source, ending->call->name, shares);
    return copy;
}

/* The same for a result that would have other strides as a view. */
static tj_tensor *as_possible_view(const Ending *ending, tj_tensor *result, tj_tensor *source,
                                   Verdict shares) {
    tj_tensor *copy = as_copy(ending, result, NULL);
    tensor_forget_layout(tensor_root(copy));
    return doubted(ending, copy, source, shares);
}

static Verdict reshape_verdict(const Ending *ending, const tj_tensor *result) {
    const tj_tensor *source = ending->operands.at[0];
    if (tensor_is_plain(source) || tj_dtype_of(result) != tj_dtype_of(source)) return (Verdict){TRUTH_ALWAYS};
    Layout layout = tensor_layout(&ending->eval->arena, source);
    if (ending->call->rule == RULE_RAVEL)
        return layout_is_dense(&ending->eval->arena, &layout, format_order(FORMAT_CONTIGUOUS));
    return layout_can_reshape(&ending->eval->arena, &layout, type_dims(tensor_type(result)));
}

static tj_tensor *end_strict_view(const Ending *ending, tj_tensor *result) {
    Evaluation *eval = ending->eval;
    Verdict verdict = reshape_verdict(ending, result);
    if (verdict.truth == TRUTH_NEVER && inequalities_hold(eval->context, verdict.provided) &&
        inequalities_assume(eval->context, verdict.provided))
        eval_raise(eval, "RuntimeError: the strides of %s do not allow a view as %s; use reshape",
                   type_label(tensor_type(ending->operands.at[0])).text,
                   dims_label(type_dims(tensor_type(result))).text);
    return as_view(ending, result);
}

static tj_tensor *end_reshape(const Ending *ending, tj_tensor *result) {
    if (result == ending->operands.at[0]) return result;
    Verdict verdict = reshape_verdict(ending, result);
    if (verdict.truth == TRUTH_ALWAYS) return as_view(ending, result);
    if (verdict.truth == TRUTH_NEVER && !verdict.provided.count) return as_copy(ending, result, NULL);
    return as_possible_view(ending, result, ending->operands.at[0], verdict);
}

/* Under no_grad a copy has no gradient, while the tensor itself keeps its own. */
static void settle_for_gradient(const Ending *ending, tj_tensor *source, Verdict is_itself) {
    Evaluation *eval = ending->eval;
    if (!eval->no_grad || !tensor_may_have_gradient(source)) return;
    if (is_itself.truth == TRUTH_UNKNOWN || !inequalities_assume(eval->context, is_itself.provided))
        eval_refuse(
            eval,
            "whether %s stops the gradient under no_grad depends on strides that are not known; detach "
            "its operand",
            ending->call->name);
}

static tj_tensor *end_contiguous(const Ending *ending, tj_tensor *source) {
    Evaluation *eval = ending->eval;
    MemoryFormat format = as_memory_format(eval, int_item(ending->call->format), tj_rank(source));
    if (format <= FORMAT_PRESERVE && tensor_is_plain(source)) return source;
    Layout layout = tensor_layout(&eval->arena, source);
    Verdict verdict = layout_is_dense(&eval->arena, &layout, format_order(format));
    if (verdict.truth == TRUTH_ALWAYS) return source;
    if (format == FORMAT_PRESERVE)
        eval_raise(eval, "RuntimeError: contiguous does not take torch.preserve_format");
    settle_for_gradient(ending, source, verdict);
    return doubted(ending, as_new(ending, source), source, verdict);
}

/* `to` goes by what the strides look like, and so may leave a tensor with gaps as it is. */
static tj_tensor *end_conversion(const Ending *ending, tj_tensor *result) {
    Evaluation *eval = ending->eval;
    if (!ending->operands.count || result != ending->operands.at[0]) return as_new(ending, result);
    /* This is how a trace says torch.tensor(data), which made a new tensor on each call. */
    if (is_archive_constant(eval, result)) return as_new(ending, result);
    if (ending->call->format == FORMAT_PRESERVE) return result;
    Layout layout = tensor_layout(&eval->arena, result);
    MemoryFormat own = suggested_format(&layout);
    if (own == ending->call->format) return result;
    as_memory_format(eval, int_item(ending->call->format), tj_rank(result));
    bool is_sure = own != FORMAT_UNKNOWN_ORDER && (type_is_static(&layout.type) || tensor_is_plain(result));
    if (is_sure) return as_new(ending, result);
    settle_for_gradient(ending, result, (Verdict){TRUTH_UNKNOWN});
    return as_possible_view(ending, result, result, (Verdict){TRUTH_UNKNOWN});
}

static bool is_made_by(const OpCall *call, tj_tensor *result) {
    return tensor_serial(tensor_root(result)) >= call->first_serial;
}

static bool works_on_tensor(const OpCall *call) {
    return call->arguments.positional.count && call->arguments.positional.at[0].kind == ITEM_TENSOR;
}

/* What an op on a container gives may be one of its elements. */
static bool is_handed_on(const OpCall *call, tj_tensor *result) {
    return !works_on_tensor(call) && !is_made_by(call, result);
}

static tj_tensor *end_without_rule(const Ending *ending, tj_tensor *result) {
    if (is_made_by(ending->call, result)) return as_new(ending, result);
    return as_possible_view(ending, result, result, (Verdict){TRUTH_UNKNOWN});
}

static tj_tensor *end_tensor(const Ending *ending, tj_tensor *result) {
    tj_tensor *first = ending->operands.count ? ending->operands.at[0] : NULL;
    switch (ending->call->rule) {
    case RULE_NONE: return end_without_rule(ending, result);
    case RULE_VIEW: return as_view(ending, result);
    case RULE_SELF_OR_VIEW:
        return tensor_serial(result) < ending->call->first_serial ? result : as_view(ending, result);
    case RULE_STRICT_VIEW: return first ? end_strict_view(ending, result) : result;
    case RULE_RAVEL:
    case RULE_RESHAPE: return first ? end_reshape(ending, result) : result;
    case RULE_CONTIGUOUS: return end_contiguous(ending, result);
    case RULE_CONVERSION: return end_conversion(ending, result);
    case RULE_SUBSCRIPT:
        return tensor_root(result) == tensor_root(first) ? as_view(ending, result) : as_new(ending, result);
    case RULE_EINSUM:
        if (ending->operands.count > 1) return as_new(ending, result);
        return as_possible_view(ending, result, first, (Verdict){TRUTH_UNKNOWN});
    default: return as_new(ending, result);
    }
}

static Item end_leaf(Ending *ending, Item item) {
    Evaluation *eval = ending->eval;
    const OpCall *call = ending->call;
    if (item.kind == ITEM_ROWS && call->rule != RULE_NONE && item.rows->values)
        return rows_item(eval,
                         (Rows){ITEM_TENSOR, without_gradient(eval, item.rows->values), item.rows->present});
    if (item.kind != ITEM_TENSOR || (call->rule == RULE_NONE && is_handed_on(call, item.tensor))) return item;
    if (!ending->operands.count && call->rule != RULE_NONE)
        ending->operands = tensor_arguments(eval, call->arguments);
    bool hands_on = call->rule == RULE_CONVERSION || call->rule == RULE_CONTIGUOUS;
    tj_tensor *result =
        hands_on && call->format == FORMAT_PRESERVE ? as_tensor(eval, item) : as_data(eval, item);
    result = result ? end_tensor(ending, result) : NULL;
    if (result && call->requires_gradient) require_gradient(eval, result);
    return tensor_item(result);
}

/* The list may be one that the op only hands on, so it is copied before any of it changes. */
static Item end_sequence(Ending *ending, Item given) {
    Item result = given;
    for (int i = 0; i < items_of(given).count && eval_ok(ending->eval); i++) {
        Item old = items_of(given).at[i], ended = end_leaf(ending, old);
        if (old.kind != ITEM_ROWS && ended.tensor == old.tensor) continue;
        if (old.kind == ITEM_ROWS && ended.rows == old.rows) continue;
        if (result.collection == given.collection) result = collection_copy(ending->eval, given);
        if (result.kind) items_of(result).at[i] = ended;
    }
    return result;
}

Item op_call_end(Evaluation *eval, const OpCall *call, Item result) {
    if (call->rule == RULE_AS_DEFINED || !eval_ok(eval)) return result;
    Ending ending = {eval, call};
    bool made_tensors = call->rule != RULE_NONE || works_on_tensor(call) ||
                        context_next_serial(eval->context) > call->first_serial;
    if (made_tensors)
        result = is_sequence(result) ? end_sequence(&ending, result) : end_leaf(&ending, result);
    if (call->out.kind) result = call_op(eval, "_write_out", POSITIONAL(call->out, result));
    return eval_ok(eval) ? result : NO_ITEM;
}

Item foreign_call_end(Evaluation *eval, uint64_t first_serial, Item result) {
    for (int i = 0; i < items_of(result).count; i++)
        items_of(result).at[i] = foreign_call_end(eval, first_serial, items_of(result).at[i]);
    if (result.kind != ITEM_TENSOR || tensor_serial(result.tensor) < first_serial) return result;
    return tensor_item(without_gradient(eval, result.tensor));
}
