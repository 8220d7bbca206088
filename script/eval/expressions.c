/* Evaluates expressions. */
#include "script/eval/control.h"
#include "script/eval/ops.h"

#include <string.h>

static Item evaluate_name(Evaluation *eval, const Expr *expr) {
    const Collection *slots = eval->frame.slots;
    if (expr->slot < 0 || !slots) return lookup_global(eval, eval->frame.unit, expr->text);
    Item value = slots->contents.items.at[expr->slot];
    if (value.kind == ITEM_LOST) return eval_fail(eval, "'%s' %s", expr->text, value.text);
    if (value.kind) return !is_mutable(value) || check_fresh(eval, value) ? value : NO_ITEM;
    /* The variable of a comprehension does not hide a global outside it. */
    if (!slots->function->locals.at[expr->slot].assigned || unit_definition(eval->frame.unit, expr->text))
        return lookup_global(eval, eval->frame.unit, expr->text);
    return eval_fail(eval, "'%s' may have no value here", expr->text);
}

static void evaluate_into(Evaluation *eval, const Expr *expr, Items *items) {
    if (expr->kind != EXPR_STARRED) {
        items_add(eval, items, evaluate(eval, expr));
        return;
    }
    Items spread = sequence_elements(eval, evaluate(eval, expr->left));
    for (int i = 0; i < spread.count; i++)
        items_add(eval, items, spread.at[i]);
}

static Arguments evaluate_arguments(Evaluation *eval, Exprs exprs) {
    Arguments arguments = {0};
    VEC_RESERVE(&eval->arena, &arguments.positional, exprs.count);
    for (int i = 0; i < exprs.count && eval_ok(eval); i++) {
        if (exprs.at[i]->kind != EXPR_KEYWORD)
            evaluate_into(eval, exprs.at[i], &arguments.positional);
        else if (items_add(eval, &arguments.values, evaluate(eval, exprs.at[i]->left)))
            items_add(eval, &arguments.keywords, string_item(exprs.at[i]->text));
    }
    return arguments;
}

static Item evaluate_dict(Evaluation *eval, const Expr *expr) {
    Item dict = collection_item(eval, ITEM_DICT, (Items){0});
    for (int i = 0; i < expr->items.count && eval_ok(eval); i += 2) {
        Item key = evaluate(eval, expr->items.at[i]);
        collection_put(eval, dict.collection, key, evaluate(eval, expr->items.at[i + 1]));
    }
    return dict;
}

/* ---- Calls that take a type, which is not a value */

static Item convert_annotated(Evaluation *eval, const Expr *type, Item value) {
    const char *name = expr_last_name(type);
    /* This is how an archive spells the implicit conversion of a tensor to a number. */
    if (value.kind == ITEM_TENSOR &&
        (!strcmp(name, "int") || !strcmp(name, "float") || !strcmp(name, "number"))) {
        bool real = *name == 'f' || (*name == 'n' && dtype_is(tj_dtype_of(value.tensor), DTYPE_FLOAT));
        return number_convert(eval, value, real ? ITEM_FLOAT : ITEM_INT);
    }
    return check_type(eval, value, eval->frame.unit, type, "the value") ? value : NO_ITEM;
}

static Item test_instance(Evaluation *eval, Item value, const Expr *type) {
    Exprs types = type->kind == EXPR_TUPLE ? type->items : (Exprs){(Expr **)&type, 1};
    bool fits = false, fits_none = false;
    for (int i = 0; i < types.count; i++) {
        fits |= item_fits(eval, value, eval->frame.unit, types.at[i]);
        fits_none |= value.kind == ITEM_MAYBE && item_fits(eval, NONE_ITEM, eval->frame.unit, types.at[i]);
    }
    if (value.kind != ITEM_MAYBE || fits == fits_none) return bool_item(fits);
    return fits ? items_of(value).at[0] : bool_negate(eval, items_of(value).at[0]);
}

/* NO_ITEM without an error for any other call. */
static Item evaluate_typed_call(Evaluation *eval, Item callee, Exprs arguments) {
    const char *name =
        callee.kind == ITEM_PATH && strrchr(callee.text, '.') ? strrchr(callee.text, '.') + 1 : "";
    if (arguments.count == 1 && !strcmp(name, "uninitialized")) return (Item){ITEM_UNDEFINED};
    if (arguments.count != 2) return NO_ITEM;
    if (!strcmp(name, "annotate"))
        return convert_annotated(eval, arguments.at[0], evaluate(eval, arguments.at[1]));
    if (!strcmp(name, "isinstance"))
        return test_instance(eval, evaluate(eval, arguments.at[0]), arguments.at[1]);
    return !strcmp(name, "unchecked_cast") ? evaluate(eval, arguments.at[1]) : NO_ITEM;
}

static Item evaluate_call(Evaluation *eval, const Expr *expr) {
    Item callee = evaluate(eval, expr->left), typed = evaluate_typed_call(eval, callee, expr->items);
    if (typed.kind) return typed;
    Arguments arguments = evaluate_arguments(eval, expr->items);
    eval_move_to(eval, expr->place);
    return call_item(eval, callee, arguments);
}

/* ---- Control flow within an expression */

static Item run_expression(Evaluation *eval, const void *expr) {
    return evaluate(eval, expr);
}

Item run_truth(Evaluation *eval, const void *expr) {
    return item_truth(eval, evaluate(eval, expr));
}

Item give_item(Evaluation *eval, const void *item) {
    (void)eval;
    return *(const Item *)item;
}

/* As in TorchScript, the result is a bool, not one of the operands. */
static Item evaluate_logic(Evaluation *eval, const Expr *expr) {
    Item left = run_truth(eval, expr->left), decided = bool_item(expr->kind == EXPR_OR);
    Arm right = {run_truth, expr->right}, shortcut = {give_item, &decided};
    return expr->kind == EXPR_AND ? branch(eval, left, right, shortcut, 0)
                                  : branch(eval, left, shortcut, right, 0);
}

static Item evaluate_conditional(Evaluation *eval, const Expr *expr) {
    Item condition = run_truth(eval, expr->condition);
    Item value =
        branch(eval, condition, (Arm){run_expression, expr->left}, (Arm){run_expression, expr->right}, 0);
    eval_move_to(eval, expr->place);
    return value.kind == ITEM_LOST ? as_present(eval, value) : value;
}

/* Gives the names in a comprehension's target the values that they had outside it. */
static void restore_target(Evaluation *eval, const Expr *target, Items outside) {
    if (target->kind == EXPR_NAME) frame_set(eval, target->slot, outside.at[target->slot]);
    if (target->kind == EXPR_STARRED) restore_target(eval, target->left, outside);
    for (int i = 0; i < target->items.count; i++)
        restore_target(eval, target->items.at[i], outside);
}

static Item evaluate_comprehension(Evaluation *eval, const Expr *expr) {
    Items outside = items_of(collection_item(eval, ITEM_TUPLE, eval->frame.slots->contents.items));
    Item result = evaluate(eval, expr->left);
    frame_set(eval, expr->slot, result);
    execute(eval, (Stmts){(Stmt **)&expr->loop, 1});
    for (const Stmt *clause = expr->loop; eval_ok(eval) && clause->body.count; clause = clause->body.at[0])
        if (clause->kind == STMT_FOR) restore_target(eval, clause->targets.at[0], outside);
    frame_set(eval, expr->slot, NO_ITEM);
    return result;
}

static Item evaluate_node(Evaluation *eval, const Expr *expr) {
    Item left, right;
    Arguments arguments;
    switch (expr->kind) {
    case EXPR_NONE: return NONE_ITEM;
    case EXPR_ELLIPSIS: return (Item){ITEM_ELLIPSIS};
    case EXPR_BOOL: return bool_item(expr->integer);
    case EXPR_INT: return int_item(expr->integer);
    case EXPR_FLOAT: return float_item(expr->real);
    case EXPR_STRING: return string_item(expr->text);
    case EXPR_NAME: eval_move_to(eval, expr->place); return evaluate_name(eval, expr);
    case EXPR_ATTRIBUTE:
        left = evaluate(eval, expr->left);
        eval_move_to(eval, expr->place);
        return get_attribute(eval, left, expr->text);
    case EXPR_SUBSCRIPT:
        left = evaluate(eval, expr->left);
        /* A type such as List[int], in an alias. */
        if (left.kind == ITEM_PATH) return left;
        right = evaluate(eval, expr->right);
        eval_move_to(eval, expr->place);
        return get_subscript(eval, left, right);
    case EXPR_OPERATOR:
        arguments = evaluate_arguments(eval, expr->items);
        eval_move_to(eval, expr->place);
        return call_op(eval, expr->text, arguments);
    case EXPR_CALL: return evaluate_call(eval, expr);
    case EXPR_AND:
    case EXPR_OR: return evaluate_logic(eval, expr);
    case EXPR_CONDITIONAL: return evaluate_conditional(eval, expr);
    case EXPR_SLICE:
        return collection_item(eval, ITEM_SLICE, evaluate_arguments(eval, expr->items).positional);
    case EXPR_TUPLE:
        return collection_item(eval, ITEM_TUPLE, evaluate_arguments(eval, expr->items).positional);
    case EXPR_LIST: return collection_item(eval, ITEM_LIST, evaluate_arguments(eval, expr->items).positional);
    case EXPR_DICT: return evaluate_dict(eval, expr);
    case EXPR_COMPREHENSION: return evaluate_comprehension(eval, expr);
    case EXPR_KEYWORD:
    case EXPR_STARRED: break;
    }
    eval_move_to(eval, expr->place);
    return eval_fail(eval, "'*' unpacks only into a call, a tuple or a list");
}

Item evaluate(Evaluation *eval, const Expr *expr) {
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    Item value = evaluate_node(eval, expr);
    /* Whatever takes the string may read all of it. */
    if (value.kind == ITEM_STRING) eval_spend(eval, (int64_t)strlen(value.text) / STRING_BYTES_PER_STEP);
    return eval_ok(eval) ? value : NO_ITEM;
}

Item evaluate_in_unit(Evaluation *eval, const Unit *unit, const Expr *expr) {
    ScriptFrame outer = eval->frame;
    Place place = eval->place;
    const FunctionDef *function = eval->function;
    eval->frame = (ScriptFrame){unit};
    Item value = evaluate(eval, expr);
    eval->frame = outer;
    if (eval_ok(eval)) {
        eval->place = place;
        eval->function = function;
    }
    return value;
}
