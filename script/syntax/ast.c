/* Questions about a syntax tree. */
#include "script/syntax/ast.h"

#include <string.h>

const Definition *unit_definition(const Unit *unit, const char *name) {
    return map_get_string(&unit->definitions_by_name, name);
}

const FunctionDef *class_method(const ClassDef *class_def, const char *name) {
    for (int i = class_def->methods.count - 1; i >= 0; i--)
        if (!strcmp(class_def->methods.at[i]->name, name)) return class_def->methods.at[i];
    return NULL;
}

const FieldDef *class_field(const ClassDef *class_def, const char *name) {
    for (int i = class_def->fields.count - 1; i >= 0; i--)
        if (!strcmp(class_def->fields.at[i].name, name)) return &class_def->fields.at[i];
    return NULL;
}

const char *expr_last_name(const Expr *expr) {
    return expr && (expr->kind == EXPR_NAME || expr->kind == EXPR_ATTRIBUTE) ? expr->text : "";
}

bool always_exits(Stmts statements) {
    if (!statements.count) return false;
    const Stmt *last = statements.at[statements.count - 1];
    if (last->kind == STMT_IF) return always_exits(last->body) && always_exits(last->otherwise);
    return last->kind == STMT_RETURN || last->kind == STMT_RAISE || last->kind == STMT_BREAK ||
           last->kind == STMT_CONTINUE;
}

bool may_break(Stmts statements) {
    for (int i = 0; i < statements.count; i++) {
        const Stmt *stmt = statements.at[i];
        bool loops = stmt->kind == STMT_FOR || stmt->kind == STMT_WHILE;
        if (stmt->kind == STMT_BREAK || (!loops && (may_break(stmt->body) || may_break(stmt->otherwise))))
            return true;
    }
    return false;
}
