/* The sizes of a program are written as sympy's `Add(Symbol('s0'), Integer(1))`, and its guards as Python's
 * `L['x'].size()[0] % 2 == 0`. Both parse as expressions of script. They are not evaluated as such, since a
 * file could then call anything: only arithmetic on numbers has a meaning here. */
#include "script/eval/ops.h"
#include "script/exported/replay.h"
#include "support/integers.h"
#include "support/span.h"

#include <string.h>

enum { LONGEST_FORMULA = 1 << 16 };

/* The op for each operator and function. One of two operands folds over more. */
static const struct {
    const char *op;
    int operands;
    const char *spellings;
} functions[] = {{"add", 2, "Add add"},
                 {"sub", 2, "sub"},
                 {"mul", 2, "Mul mul"},
                 {"floordiv", 2, "FloorDiv CleanDiv floordiv"},
                 {"remainder", 2, "Mod PythonMod remainder"},
                 {"div", 2, "IntTrueDiv FloatTrueDiv Rational div"},
                 {"sym_pow", 2, "Pow PowByNatural FloatPow pow"},
                 {"max", 2, "Max max sym_max"},
                 {"min", 2, "Min min sym_min"},
                 {"eq", 2, "eq"},
                 {"ne", 2, "ne"},
                 {"lt", 2, "lt"},
                 {"le", 2, "le"},
                 {"gt", 2, "gt"},
                 {"ge", 2, "ge"},
                 {"__and__", 2, "__and__"},
                 {"__or__", 2, "__or__"},
                 {"__lshift__", 2, "LShift __lshift__"},
                 {"__rshift__", 2, "RShift __rshift__"},
                 {"positive", 1, "Integer Identity positive"},
                 {"sym_neg", 1, "neg"},
                 {"sym_not", 1, "__not__ sym_not"},
                 {"abs", 1, "Abs abs"},
                 {"sqrt", 1, "sqrt _sym_sqrt"},
                 {"sym_float", 1, "ToFloat float sym_float"},
                 {"trunc", 1, "TruncToInt trunc int sym_int"},
                 {"floor", 1, "FloorToInt floor"},
                 {"ceil", 1, "CeilToInt ceiling ceil"},
                 {"sym_round", 1, "RoundToInt round"}};

/* NULL, without an error, if it is no expression. */
static const Expr *parse_formula(Evaluation *eval, const char *formula) {
    if (!eval_ok(eval) || strlen(formula) > LONGEST_FORMULA || strpbrk(formula, "\n\r;") ||
        !eval_spend(eval, (int64_t)strlen(formula)))
        return NULL;
    const char *line = arena_format(&eval->arena, "value = %s", formula);
    const SourceText *source = line ? source_text_new(&eval->arena, "formula", line, strlen(line)) : NULL;
    const Unit *unit = source ? parse_unit(&eval->arena, source) : NULL;
    if (!unit && eval_env(eval)->error.status != TJ_ERROR_MEMORY) env_clear(eval_env(eval));
    const Definition *definition = unit ? unit_definition(unit, "value") : NULL;
    return definition ? definition->value : NULL;
}

static bool is_call_of(const Expr *expr, const char *name) {
    return expr->kind == EXPR_CALL && !strcmp(expr_last_name(expr->left), name);
}

static const char *symbol_name(const Expr *expr) {
    bool named = is_call_of(expr, "Symbol") && expr->items.count && expr->items.at[0]->kind == EXPR_STRING;
    return named ? expr->items.at[0]->text : NULL;
}

/* ---- Linear forms */

/* The symbol is NULL for a constant. */
static bool read_linear(const Expr *expr, Linear *linear) {
    *linear = (Linear){symbol_name(expr), symbol_name(expr) != NULL};
    if (expr->kind == EXPR_INT) linear->offset = expr->integer;
    if (linear->symbol || expr->kind == EXPR_INT) return true;
    bool multiplies = is_call_of(expr, "Mul");
    if (!multiplies && !is_call_of(expr, "Add") && !is_call_of(expr, "Integer")) return false;
    linear->offset = multiplies;
    for (int i = 0; i < expr->items.count; i++) {
        Linear part;
        if (!read_linear(expr->items.at[i], &part) || (part.symbol && linear->symbol)) return false;
        Linear varying = part.symbol ? part : *linear;
        int64_t constant = part.symbol ? linear->offset : part.offset;
        bool fits = multiplies ? checked_mul(varying.scale, constant, &varying.scale) &&
                                     checked_mul(varying.offset, constant, &varying.offset)
                               : checked_add(varying.offset, constant, &varying.offset);
        if (!fits) return false;
        *linear = varying;
    }
    return true;
}

bool formula_is_linear(Replay *replay, const char *formula, Linear *linear) {
    const Expr *expr = parse_formula(&replay->eval, formula);
    return expr && read_linear(expr, linear) && linear->symbol && *linear->symbol && linear->scale > 0;
}

/* ---- The inputs, as guards name them: L['batch']['ids'] */

static const char *joined_path(Arena *arena, const Expr *expr) {
    if (expr->kind == EXPR_NAME) return strcmp(expr->text, "L") ? NULL : "";
    if (expr->kind != EXPR_SUBSCRIPT && expr->kind != EXPR_ATTRIBUTE) return NULL;
    const char *above = joined_path(arena, expr->left);
    const Expr *key = expr->kind == EXPR_ATTRIBUTE ? expr : expr->right;
    if (above && key->kind == EXPR_INT) return arena_format(arena, "%s_%lld", above, (long long)key->integer);
    return above && (key == expr || key->kind == EXPR_STRING) ? arena_format(arena, "%s_%s", above, key->text)
                                                              : NULL;
}

static Item input_with_path(Replay *replay, const char *path) {
    for (int i = 0, user = 0; i < replay->inputs.count && eval_spend(&replay->eval, 1); i++) {
        const ExportedPort *port = &replay->program->inputs[i];
        if (port->role != ROLE_USER) continue;
        Label numbered = {0};
        label_append(&numbered, "flat_args_%d", user++);
        if ((port->path && !strcmp(port->path, path)) || !strcmp(numbered.text, path))
            return replay->inputs.at[i];
    }
    return NO_ITEM;
}

static Item named_input(Replay *replay, const Expr *expr) {
    const char *path = joined_path(&replay->eval.arena, expr);
    if (!path || !*path) return NO_ITEM;
    Item input = input_with_path(replay, path + 1);
    /* What `**kwargs` gathers is known to the signature by its keyword alone. */
    const char *keyword = after_prefix(path, "_kwargs_");
    return input.kind || !keyword ? input : input_with_path(replay, keyword);
}

/* INPUT.size()[axis], or an input that is a number. */
static Item input_number(Replay *replay, const Expr *expr) {
    bool is_size = expr->kind == EXPR_SUBSCRIPT && is_call_of(expr->left, "size") &&
                   expr->left->left->kind == EXPR_ATTRIBUTE && expr->right->kind == EXPR_INT;
    Item input = named_input(replay, is_size ? expr->left->left->left : expr);
    if (!is_size) return is_number(input) ? input : NO_ITEM;
    int64_t axis = expr->right->integer;
    if (input.kind != ITEM_TENSOR || axis < 0 || axis >= tj_rank(input.tensor)) return NO_ITEM;
    return dim_item(tensor_type(input.tensor)->dims[axis]);
}

/* ---- Arithmetic */

static Item value_of(Replay *replay, const Expr *expr);

static bool lists_word(const char *list, const char *word) {
    for (size_t length; *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        if (span_is((Span){list, length}, word)) return true;
    }
    return false;
}

static Item apply_function(Replay *replay, const char *name, Exprs operands) {
    Evaluation *eval = &replay->eval;
    for (int i = 0; i < COUNT_OF(functions); i++) {
        if (!lists_word(functions[i].spellings, name) || operands.count < functions[i].operands) continue;
        Item result = value_of(replay, operands.at[0]);
        if (functions[i].operands == 1)
            return result.kind && operands.count == 1 ? call_op(eval, functions[i].op, POSITIONAL(result))
                                                      : NO_ITEM;
        for (int next = 1; result.kind && next < operands.count; next++) {
            Item operand = value_of(replay, operands.at[next]);
            result = operand.kind ? call_op(eval, functions[i].op, POSITIONAL(result, operand)) : NO_ITEM;
        }
        return result;
    }
    return NO_ITEM;
}

static Item value_of(Replay *replay, const Expr *expr) {
    DESCEND_OR_RETURN(eval_descend(&replay->eval), NO_ITEM);
    const Item *symbol = symbol_name(expr) ? map_get_string(&replay->symbols, symbol_name(expr)) : NULL;
    Exprs sides = {(Expr *[]){expr->left, expr->right}, 2};
    switch (expr->kind) {
    case EXPR_BOOL: return bool_item(expr->integer);
    case EXPR_INT: return int_item(expr->integer);
    case EXPR_FLOAT: return float_item(expr->real);
    case EXPR_AND: return apply_function(replay, "__and__", sides);
    case EXPR_OR: return apply_function(replay, "__or__", sides);
    case EXPR_OPERATOR: return apply_function(replay, expr->text, expr->items);
    case EXPR_CALL: return symbol ? *symbol : apply_function(replay, expr_last_name(expr->left), expr->items);
    default: return input_number(replay, expr);
    }
}

Item formula_value(Replay *replay, const char *formula) {
    const Expr *expr = parse_formula(&replay->eval, formula);
    return expr ? value_of(replay, expr) : NO_ITEM;
}
