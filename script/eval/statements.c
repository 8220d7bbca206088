/* Executes statements. A continue, a break or a return sets flags in the frame. Where only the run knows
 * them, what follows becomes a branch on them. */
#include "script/eval/control.h"
#include "script/eval/ops.h"

#include <string.h>

static void unpack(Evaluation *eval, const Expr *target, Item value) {
    Exprs targets = target->items;
    Items values = items_of(collection_item(eval, ITEM_TUPLE, sequence_elements(eval, value)));
    int starred = 0;
    while (starred < targets.count && targets.at[starred]->kind != EXPR_STARRED)
        starred++;
    int extra = values.count - targets.count;
    if (starred < targets.count ? extra < -1 : extra != 0)
        eval_fail(eval, "%d values do not unpack into %d targets", values.count, targets.count);
    for (int i = 0; i < targets.count && eval_ok(eval); i++) {
        if (i == starred)
            assign(eval, targets.at[i]->left,
                   collection_item(eval, ITEM_LIST, (Items){extra < 0 ? NULL : values.at + i, extra + 1}));
        else
            assign(eval, targets.at[i], values.at[i < starred ? i : i + extra]);
    }
}

/* The parts of a target that are evaluated once, however often it is read and written. */
typedef struct Target {
    const Expr *expr;
    Item owner, index;
} Target;

static Target evaluate_target(Evaluation *eval, const Expr *expr) {
    Target target = {expr};
    if (expr->left) target.owner = evaluate(eval, expr->left);
    if (expr->right) target.index = evaluate(eval, expr->right);
    eval_move_to(eval, expr->place);
    return target;
}

static void store(Evaluation *eval, const Target *target, Item value) {
    if (!eval_ok(eval)) return;
    switch (target->expr->kind) {
    case EXPR_NAME: frame_set(eval, target->expr->slot, value); break;
    case EXPR_ATTRIBUTE: set_attribute(eval, target->owner, target->expr->text, value); break;
    case EXPR_SUBSCRIPT: set_subscript(eval, target->owner, target->index, value); break;
    default: unpack(eval, target->expr, value);
    }
}

void assign(Evaluation *eval, const Expr *target, Item value) {
    Target evaluated = evaluate_target(eval, target);
    store(eval, &evaluated, value);
}

static void execute_assignment(Evaluation *eval, const Stmt *stmt) {
    Item value = evaluate(eval, stmt->value);
    eval_move_to(eval, stmt->value->place);
    check_type(eval, value, eval->frame.unit, stmt->type, "the value");
    for (int i = 0; i < stmt->targets.count; i++)
        assign(eval, stmt->targets.at[i], value);
}

/* Tensors and lists change in place. */
static void execute_update(Evaluation *eval, const Stmt *stmt) {
    Target target = evaluate_target(eval, stmt->targets.at[0]);
    Item old = target.expr->kind == EXPR_NAME        ? evaluate(eval, target.expr)
               : target.expr->kind == EXPR_ATTRIBUTE ? get_attribute(eval, target.owner, target.expr->text)
                                                     : get_subscript(eval, target.owner, target.index);
    old = as_present(eval, old);
    Item operand = evaluate(eval, stmt->value);
    eval_move_to(eval, stmt->place);
    bool in_place =
        (old.kind == ITEM_TENSOR && strcmp(stmt->operation, "matmul") != 0) || old.kind == ITEM_LIST;
    Item result = in_place ? call_op_in_place(eval, stmt->operation, POSITIONAL(old, operand))
                           : call_op(eval, stmt->operation, POSITIONAL(old, operand));
    /* A view has written through already. */
    bool written = eval_ok(eval) && target.owner.kind == ITEM_TENSOR &&
                   tensor_root(result.tensor) == tensor_root(target.owner.tensor);
    if (!written) store(eval, &target, result);
}

static void execute_delete(Evaluation *eval, const Expr *expr) {
    Target target = evaluate_target(eval, expr);
    if (expr->kind == EXPR_NAME)
        frame_set(eval, expr->slot, text_item(ITEM_LOST, "has been deleted"));
    else if (expr->kind == EXPR_SUBSCRIPT)
        call_op(eval, "pop", POSITIONAL(target.owner, target.index));
    else
        eval_refuse(eval, "deleting anything but a variable or an element is outside the script subset");
}

static void execute_raise(Evaluation *eval, const Stmt *stmt) {
    const Expr *error = stmt->value, *class_name = error->kind == EXPR_CALL ? error->left : error;
    SCRATCH_TEXT(message, eval_env(eval));
    text_put(&message, *expr_last_name(class_name) ? expr_last_name(class_name) : "Exception");
    for (int i = 0; error->kind == EXPR_CALL && i < error->items.count; i++) {
        text_put(&message, i ? ", " : ": ");
        item_print(&message, evaluate(eval, error->items.at[i]), false);
    }
    eval_move_to(eval, stmt->place);
    eval_raise(eval, "%s", text_string(&message));
}

static void execute_with(Evaluation *eval, const Stmt *stmt) {
    Item manager = evaluate(eval, stmt->value);
    Item entered = call_method(eval, manager, "__enter__", (Arguments){0});
    if (stmt->targets.count) assign(eval, stmt->targets.at[0], entered);
    execute(eval, stmt->body);
    call_method(eval, manager, "__exit__", POSITIONAL(NONE_ITEM, NONE_ITEM, NONE_ITEM));
}

/* Sets the flags up to `last`. */
static void leave(Evaluation *eval, HiddenSlot last) {
    for (HiddenSlot slot = SLOT_SKIPPING; slot <= last; slot++)
        frame_set_flag(eval, slot, bool_item(true));
}

static void execute_return(Evaluation *eval, const Stmt *stmt) {
    Item value = evaluate(eval, stmt->value);
    eval_move_to(eval, stmt->place);
    check_type(eval, value, eval->frame.unit, eval->frame.slots->function->result_type, "the result");
    frame_set_flag(eval, SLOT_RESULT, value);
    leave(eval, SLOT_RETURNED);
}

/* Statements, and then perhaps those that follow their `if`. */
typedef struct Path {
    Stmts first, rest;
} Path;

static Item run_path(Evaluation *eval, const void *subject) {
    const Path *path = subject;
    execute(eval, path->first);
    execute(eval, path->rest);
    return NONE_ITEM;
}

static int end_of(Stmts statements) {
    return statements.at[statements.count - 1]->end;
}

/* When one side always leaves, `rest` belongs to the other, which saves a second `if`. Returns whether it has
 * been executed so. */
static bool execute_if(Evaluation *eval, const Stmt *stmt, Stmts rest) {
    Item condition = control_decided(eval, item_truth(eval, evaluate(eval, stmt->value)));
    Path then_path = {stmt->body}, else_path = {stmt->otherwise};
    bool then_leaves = always_exits(stmt->body);
    Stmts leaving = then_leaves ? stmt->body : stmt->otherwise;
    bool absorbs = rest.count && !is_constant(condition) && always_exits(leaving) &&
                   leaving.at[leaving.count - 1]->kind != STMT_RAISE;
    if (absorbs) (then_leaves ? &else_path : &then_path)->rest = rest;
    eval_move_to(eval, stmt->place);
    branch(eval, condition, (Arm){run_path, &then_path}, (Arm){run_path, &else_path},
           absorbs ? end_of(rest) : stmt->end);
    return absorbs;
}

static void execute_simple(Evaluation *eval, const Stmt *stmt) {
    switch (stmt->kind) {
    case STMT_EXPRESSION: evaluate(eval, stmt->value); break;
    case STMT_ASSIGN: execute_assignment(eval, stmt); break;
    case STMT_UPDATE: execute_update(eval, stmt); break;
    case STMT_WHILE: execute_while(eval, stmt); break;
    case STMT_FOR: execute_for(eval, stmt); break;
    case STMT_WITH: execute_with(eval, stmt); break;
    case STMT_RETURN: execute_return(eval, stmt); break;
    case STMT_RAISE: execute_raise(eval, stmt); break;
    case STMT_BREAK: leave(eval, SLOT_STOPPED); break;
    case STMT_CONTINUE: leave(eval, SLOT_SKIPPING); break;
    case STMT_DELETE:
        for (int i = 0; i < stmt->targets.count; i++)
            execute_delete(eval, stmt->targets.at[i]);
        break;
    case STMT_IF: break;
    }
}

/* Returns whether the statements, of which the first is starting, have been executed as a Split. */
static bool execute_split(Evaluation *eval, Stmts statements) {
    if (!eval->splits.count || eval->splits.at[0].statement != eval->running.statement) return false;
    const Comparison *c = &eval->splits.at[0].condition;
    eval->splits = (Splits){eval->splits.at + 1, eval->splits.count - 1};
    if (!is_in_scope(eval, c->left) || !is_in_scope(eval, c->right)) {
        eval->split_failed = true;
        return false;
    }
    Arm rest = {run_path, &(Path){statements}};
    branch(eval, size_compare(eval, c->left, c->relation, c->right), rest, rest, end_of(statements));
    return true;
}

/* Returns whether the statements after the first have been executed too. */
static bool execute_first(Evaluation *eval, Stmts statements) {
    const Stmt *stmt = statements.at[0];
    eval_move_to(eval, stmt->place);
    if (execute_split(eval, statements)) return true;
    if (stmt->kind == STMT_IF)
        return execute_if(eval, stmt, (Stmts){statements.at + 1, statements.count - 1});
    execute_simple(eval, stmt);
    return false;
}

void execute(Evaluation *eval, Stmts statements) {
    DESCEND_OR_RETURN(eval_descend(eval), );
    Running around = eval->running;
    for (; statements.count && eval_spend(eval, 1);
         statements = (Stmts){statements.at + 1, statements.count - 1}) {
        if (!is_known(frame_flag(eval, SLOT_SKIPPING), false)) {
            unless_skipping(eval, (Arm){run_path, &(Path){statements}}, end_of(statements));
            break;
        }
        if (!eval->frame.unit->source->built_in)
            eval->running = (Running){++eval->statement_count, around.statement};
        bool is_done = execute_first(eval, statements);
        eval->running = around;
        if (is_done) break;
    }
}
