/* Calls: of functions, classes, modules, ops and C code. Every call is inlined. */
#include "script/eval/control.h"
#include "script/eval/ops.h"
#include "tracer/core/views.h"

#include <string.h>

Arguments with_first_argument(Evaluation *eval, Item first, Arguments arguments) {
    Items all = {0};
    VEC_RESERVE(&eval->arena, &all, arguments.positional.count + 1);
    items_add(eval, &all, first);
    for (int i = 0; i < arguments.positional.count; i++)
        items_add(eval, &all, arguments.positional.at[i]);
    arguments.positional = all;
    return arguments;
}

/* ---- From arguments to parameters. Each step returns false with the reason in `why`. */

/* What PyTorch's ops take to say where a result is kept, which the function's device decides here. */
static bool is_ignored_keyword(const char *name, Item value) {
    if (!strcmp(name, "generator")) return value.kind == ITEM_NONE;
    return !strcmp(name, "device") || !strcmp(name, "pin_memory") || !strcmp(name, "non_blocking");
}

static bool place_positional(Evaluation *eval, const FunctionDef *function, Items given, Item *slots,
                             Label *why) {
    int taken = 0;
    for (int i = 0; i < function->parameters.count && !function->parameters.at[i].keyword_only; i++) {
        int left = given.count - taken;
        if (function->parameters.at[i].variadic) {
            slots[i] = collection_item(eval, ITEM_TUPLE, (Items){left ? given.at + taken : NULL, left});
            taken = given.count;
        } else if (left) {
            slots[i] = given.at[taken++];
        }
    }
    if (taken < given.count)
        label_append(why, "takes at most %d positional arguments, not %d", taken, given.count);
    return taken == given.count;
}

static bool place_keywords(const FunctionDef *function, Arguments arguments, Item *slots, Label *why) {
    for (int k = 0; k < arguments.keywords.count; k++) {
        const char *name = arguments.keywords.at[k].text;
        int i = 0;
        while (i < function->parameters.count && strcmp(function->parameters.at[i].name, name) != 0)
            i++;
        bool known = i < function->parameters.count;
        bool stands_for_rest = known && function->parameters.at[i].variadic &&
                               function->unit->source->built_in && !items_of(slots[i]).count;
        if (stands_for_rest || (known && !slots[i].kind)) {
            slots[i] = arguments.values.at[k];
        } else if (known || !function->unit->source->built_in ||
                   !is_ignored_keyword(name, arguments.values.at[k])) {
            label_append(why, known ? "gets '%s' twice" : "has no parameter '%s'", name);
            return false;
        }
    }
    return true;
}

static bool complete_and_check(Evaluation *eval, const FunctionDef *function, Item *slots, Label *why) {
    const Unit *unit = function->unit;
    for (int i = 0; i < function->parameters.count; i++) {
        const ParameterDef *parameter = &function->parameters.at[i];
        if (!slots[i].kind && !parameter->preset) {
            label_append(why, "needs a value for '%s'", parameter->name);
            return false;
        }
        bool checked = unit->source->built_in || unit == eval->script->text;
        if (!slots[i].kind) {
            slots[i] = evaluate_in_unit(eval, unit, parameter->preset);
        } else if (checked && !parameter->variadic && !item_fits(eval, slots[i], unit, parameter->type)) {
            label_append(why, "needs %s for '%s', not %s", annotation_label(parameter->type).text,
                         parameter->name, item_type_name(slots[i]));
            return false;
        }
    }
    return true;
}

/* NULL if the function does not take these arguments. */
static Collection *make_frame(Evaluation *eval, const FunctionDef *function, Arguments arguments,
                              Label *why) {
    int count = function->locals.count + HIDDEN_SLOT_COUNT;
    Item *slots = eval_spend(eval, 1 + count / 8) ? ARENA_NEW(&eval->arena, Item, count) : NULL;
    if (!slots || !place_positional(eval, function, arguments.positional, slots, why) ||
        !place_keywords(function, arguments, slots, why) || !complete_and_check(eval, function, slots, why))
        return NULL;
    for (int slot = 0; slot < HIDDEN_SLOT_COUNT; slot++)
        slots[function->locals.count + slot] =
            slot == SLOT_RESULT ? (Item){ITEM_UNDEFINED} : bool_item(false);
    Collection frame = {{{slots, count, count}}, eval->journal_count, .function = function};
    return ARENA_KEEP(&eval->arena, frame);
}

/* ---- Functions */

static Item return_none(Evaluation *eval, const void *subject) {
    const FunctionDef *function = subject;
    eval_move_to(eval, function->place);
    check_type(eval, NONE_ITEM, function->unit, function->result_type,
               "the result of a path without 'return'");
    frame_set_flag(eval, SLOT_RESULT, NONE_ITEM);
    return NONE_ITEM;
}

/* Whether only a `return` leaves the function, though the flags may not show it. */
static bool never_falls_off(const FunctionDef *function) {
    const Stmt *last = function->body.count ? function->body.at[function->body.count - 1] : NULL;
    return always_exits(function->body) ||
           (last && last->kind == STMT_WHILE && last->value->kind == EXPR_BOOL && last->value->integer &&
            !may_break(last->body));
}

static bool is_running(const ScriptFrame *frame, const FunctionDef *function) {
    for (; frame; frame = frame->caller)
        if (frame->slots && frame->slots->function == function) return true;
    return false;
}

/* One method of a class also runs inside itself where modules nest, and that ends with their tree. */
static bool may_recurse_without_end(const Evaluation *eval, const FunctionDef *function, Item self) {
    bool is_of_child =
        self.kind == ITEM_OBJECT && self.collection->module && self.collection->module != eval->module;
    return !function->unit->source->built_in && !is_of_child && is_running(&eval->frame, function);
}

static Item run_frame(Evaluation *eval, Collection *slots) {
    const FunctionDef *function = slots->function;
    if (eval->calls == MAX_CALL_DEPTH)
        return no_item(
            env_fail(eval_env(eval), TJ_ERROR_LIMIT, "calls may nest at most %d deep", MAX_CALL_DEPTH));
    ScriptFrame outer = eval->frame;
    Place place = eval->place;
    const FunctionDef *caller = eval->function;
    tj_module *module = eval->module;
    Item self = function->owner && function->parameters.count ? slots->contents.items.at[0] : NO_ITEM;
    Unrolling unrolling = unrolling_begin(eval);
    if (may_recurse_without_end(eval, function, self)) unrolling_limit(eval, &unrolling, 0, 0);
    if (self.kind == ITEM_OBJECT && self.collection->module) eval->module = self.collection->module;
    eval->frame = (ScriptFrame){function->unit, slots, &outer};
    eval->calls++;

    execute(eval, function->body);
    if (eval_ok(eval) && (!never_falls_off(function) || is_known(frame_flag(eval, SLOT_SKIPPING), false)))
        unless_skipping(eval, (Arm){return_none, function}, INT32_MAX);
    Item result = frame_flag(eval, SLOT_RESULT);
    if (result.kind == ITEM_LOST) {
        eval_move_to(eval, function->place);
        eval_fail(eval, "the result of %s %s", function->name, result.text);
    }

    eval->calls--;
    unrolling_end(eval, &unrolling);
    eval->frame = outer;
    if (!eval_ok(eval)) return NO_ITEM;
    eval->module = module;
    eval->place = place;
    eval->function = caller;
    return result;
}

Item call_overloaded(Evaluation *eval, const FunctionDef *const *functions, int count, Arguments arguments) {
    Label why = {0};
    for (int i = 0; i < count && eval_ok(eval); i++) {
        Collection *slots = make_frame(eval, functions[i], arguments, &why);
        if (slots) return run_frame(eval, slots);
    }
    const FunctionDef *first = functions[0];
    const char *name = first->owner && !strcmp(first->name, "__init__") ? first->owner->name : first->name;
    if (count == 1) return eval_fail(eval, "%s %s", name, why.text);
    Label given = {0};
    for (int i = 0; i < arguments.positional.count; i++)
        label_append(&given, "%s%s", i ? ", " : "", item_type_name(arguments.positional.at[i]));
    for (int i = 0; i < arguments.keywords.count; i++)
        label_append(&given, "%s%s=%s", *given.text ? ", " : "", arguments.keywords.at[i].text,
                     item_type_name(arguments.values.at[i]));
    return eval_fail(eval, "%s does not take (%s)", name, given.text);
}

Item call_function(Evaluation *eval, const FunctionDef *function, Arguments arguments) {
    return call_overloaded(eval, &function, 1, arguments);
}

Item call_method(Evaluation *eval, Item self, const char *name, Arguments arguments) {
    return call_item(eval, get_attribute(eval, self, name), arguments);
}

/* ---- Classes */

static Item make_named_tuple(Evaluation *eval, const ClassDef *class_def, Arguments arguments) {
    FunctionDef signature = {
        .name = class_def->name, .unit = class_def->unit, .locals = {.count = class_def->fields.count}};
    for (int i = 0; i < class_def->fields.count; i++) {
        const FieldDef *field = &class_def->fields.at[i];
        VEC_PUSH(&eval->arena, &signature.parameters,
                 (ParameterDef){field->name, .type = field->type, .preset = field->value});
    }
    Label why = {0};
    Collection *fields = make_frame(eval, &signature, arguments, &why);
    if (!fields) return eval_fail(eval, "%s %s", class_def->name, why.text);
    Item tuple =
        collection_item(eval, ITEM_TUPLE, (Items){fields->contents.items.at, class_def->fields.count});
    if (tuple.kind) tuple.collection->class_def = class_def;
    return tuple;
}

Item object_new(Evaluation *eval, const ClassDef *class_def) {
    Item object = collection_item(eval, ITEM_OBJECT, (Items){0});
    if (object.kind) object.collection->class_def = class_def;
    return object;
}

static Item construct(Evaluation *eval, const ClassDef *class_def, Arguments arguments) {
    if (class_derives(eval, class_def, "NamedTuple")) return make_named_tuple(eval, class_def, arguments);
    if (is_enum_class(class_def))
        return arguments.positional.count == 1 && !arguments.keywords.count
                   ? enum_of_value(eval, class_def, arguments.positional.at[0])
                   : eval_fail(eval, "%s takes one value", class_def->name);
    if (!eval->constructing && class_derives(eval, class_def, "Module"))
        return eval_refuse(eval, "the module %s must be made in __init__ or at the top level",
                           class_def->name);
    Item object = object_new(eval, class_def);
    const FunctionDef *initializer = find_method(eval, class_def, "__init__");
    if (initializer)
        call_function(eval, initializer, with_first_argument(eval, object, arguments));
    else if (arguments.positional.count || arguments.keywords.count)
        eval_fail(eval, "%s takes no arguments", class_def->name);
    return object;
}

/* ---- C code */

static Item call_external(Evaluation *eval, const External *external, Arguments arguments) {
    if (eval->constructing)
        return eval_refuse(eval, "'%s' is C code, which __init__ cannot call", external->name);
    if (arguments.keywords.count)
        return eval_fail(eval, "'%s' is C code, which takes no keywords", external->name);
    Tensors inputs = {0};
    flatten_item(eval, collection_item(eval, ITEM_TUPLE, arguments.positional), NULL, &inputs);
    tj_tensor *input = tensor_group(eval->context, inputs.at, inputs.count), *output;
    uint64_t first_serial = context_next_serial(eval->context);
    eval_set_origin(eval);
    bool were_untracked = eval->no_grad && set_writes_untracked(eval->context, true);
    if (external->forward) {
        output = tj_apply_at(NULL, tj_child(eval->root, "%s", external->name), external->forward, input);
    } else {
        if (!module_find_child(eval->root, external->name))
            tj_attach(eval->root, external->name, tj_function_module(external->function));
        output = tj_call_at(NULL, external->function, input);
    }
    if (eval->no_grad) set_writes_untracked(eval->context, were_untracked);
    return foreign_call_end(eval, first_serial, items_of_tuple(eval, output));
}

Item call_item(Evaluation *eval, Item callee, Arguments arguments) {
    if (!eval_ok(eval)) return NO_ITEM;
    Items parts = items_of(callee);
    switch (callee.kind) {
    case ITEM_FUNCTION: return call_function(eval, callee.function, arguments);
    case ITEM_CLASS: return construct(eval, callee.class_def, arguments);
    case ITEM_PATH: return call_path(eval, callee.text, arguments);
    case ITEM_EXTERNAL: return call_external(eval, callee.external, arguments);
    case ITEM_METHOD:
        arguments = with_first_argument(eval, parts.at[1], arguments);
        return parts.at[0].kind == ITEM_STRING ? call_op_as_method(eval, parts.at[0].text, arguments)
                                               : call_function(eval, parts.at[0].function, arguments);
    case ITEM_OBJECT: {
        const ClassDef *class_def = callee.collection->class_def;
        const FunctionDef *method =
            find_method(eval, class_def, class_derives(eval, class_def, "Module") ? "forward" : "__call__");
        if (method) return call_function(eval, method, with_first_argument(eval, callee, arguments));
    }
        /* fall through */
    default: return eval_fail(eval, "%s cannot be called", item_type_name(callee));
    }
}
