/* Arithmetic on bools, ints and floats. Constants are computed, sizes stay formulas where they can, and the
 * rest is recorded on scalar tensors. As in TorchScript, an int has 64 bits and wraps. */
#include "script/eval/ops.h"
#include "support/reals.h"

#include <math.h>
#include <string.h>
#include <tracejit/ops.h>

typedef enum Operation {
    ADD,
    SUB,
    MUL,
    FLOOR_DIVIDE,
    REMAINDER,
    MINIMUM,
    MAXIMUM, /* an int from ints */
    AND,
    OR,
    XOR,
    SHIFT_LEFT,
    SHIFT_RIGHT, /* only on ints and bools */
    EQUAL,
    NOT_EQUAL,
    LESS,
    LESS_EQUAL,
    GREATER,
    GREATER_EQUAL,
    DIVIDE,
    POWER,
    FMOD,
    ATAN2, /* always a float */
    REAL_FUNCTION,
    ROUNDING /* of one operand: a float, and an int */
} Operation;

typedef struct NumberOp {
    const char *name;
    Operation operation;
    const char *tensor_op; /* if its name differs */
    double (*function)(double);
} NumberOp;

static const NumberOp table[] = {
    {"add", ADD},
    {"sub", SUB},
    {"mul", MUL},
    {"floordiv", FLOOR_DIVIDE, "floor_divide"},
    {"remainder", REMAINDER},
    {"min", MINIMUM, "minimum"},
    {"max", MAXIMUM, "maximum"},
    {"__and__", AND, "bitwise_and"},
    {"__or__", OR, "bitwise_or"},
    {"__xor__", XOR, "bitwise_xor"},
    {"__lshift__", SHIFT_LEFT, "bitwise_left_shift"},
    {"__rshift__", SHIFT_RIGHT, "bitwise_right_shift"},
    {"eq", EQUAL},
    {"ne", NOT_EQUAL},
    {"lt", LESS},
    {"le", LESS_EQUAL},
    {"gt", GREATER},
    {"ge", GREATER_EQUAL},
    {"div", DIVIDE},
    {"pow", POWER},
    {"fmod", FMOD},
    {"atan2", ATAN2},
    {"floor", ROUNDING, NULL, floor},
    {"ceil", ROUNDING, NULL, ceil},
    {"trunc", ROUNDING, NULL, trunc},
#define REAL(name) {#name, REAL_FUNCTION, NULL, name}
    {"round", REAL_FUNCTION, NULL, nearbyint},
    {"fabs", REAL_FUNCTION, "abs", fabs},
    REAL(sqrt),
    REAL(exp),
    REAL(exp2),
    REAL(expm1),
    REAL(log),
    REAL(log2),
    REAL(log10),
    REAL(log1p),
    REAL(erf),
    REAL(erfc),
    REAL(sin),
    REAL(cos),
    REAL(tan),
    REAL(asin),
    REAL(acos),
    REAL(atan),
    REAL(sinh),
    REAL(cosh),
    REAL(tanh),
    REAL(asinh),
    REAL(acosh),
    REAL(atanh),
#undef REAL
};

static const NumberOp *find_op(const char *name) {
    for (int i = 0; i < COUNT_OF(table); i++)
        if (table[i].name[0] == name[0] && !strcmp(table[i].name, name)) return &table[i];
    return NULL;
}

bool is_number_op(const char *name, int operand_count) {
    const NumberOp *op = find_op(name);
    return op && operand_count == (op->function ? 1 : 2);
}

static bool compares(Operation operation) {
    return operation >= EQUAL && operation <= GREATER_EQUAL;
}

static bool is_bitwise(Operation operation) {
    return operation >= AND && operation <= SHIFT_RIGHT;
}

static Item compute_ints(Operation operation, int64_t x, int64_t y) {
    uint64_t a = (uint64_t)x, b = (uint64_t)y;
    switch (operation) {
    case ADD: return int_item((int64_t)(a + b));
    case SUB: return int_item((int64_t)(a - b));
    case MUL: return int_item((int64_t)(a * b));
    case FLOOR_DIVIDE: return int_item(y == -1 ? (int64_t)(0 - a) : x / y - (x % y && (x < 0) != (y < 0)));
    case REMAINDER: return int_item(y == -1 ? 0 : x % y + (x % y && (x < 0) != (y < 0) ? y : 0));
    case MINIMUM: return int_item(x < y ? x : y);
    case MAXIMUM: return int_item(x > y ? x : y);
    case AND: return int_item(x & y);
    case OR: return int_item(x | y);
    case XOR: return int_item(x ^ y);
    case SHIFT_LEFT: return int_item(b < 64 ? (int64_t)(a << b) : 0);
    default: return int_item(x >> (b < 64 ? b : 63));
    }
}

static Item compute_reals(Operation operation, double x, double y) {
    switch (operation) {
    case ADD: return float_item(x + y);
    case SUB: return float_item(x - y);
    case MUL: return float_item(x * y);
    case FLOOR_DIVIDE: return float_item(real_floor_div(x, y));
    case REMAINDER: return float_item(real_mod(x, y));
    case MINIMUM: return float_item(y < x ? y : x);
    case MAXIMUM: return float_item(y > x ? y : x);
    case EQUAL: return bool_item(x == y);
    case NOT_EQUAL: return bool_item(x != y);
    case LESS: return bool_item(x < y);
    case LESS_EQUAL: return bool_item(x <= y);
    case GREATER: return bool_item(x > y);
    case GREATER_EQUAL: return bool_item(x >= y);
    case DIVIDE: return float_item(x / y);
    case POWER: return float_item(pow(x, y));
    case FMOD: return float_item(fmod(x, y));
    default: return float_item(atan2(x, y));
    }
}

/* NO_ITEM without an error if the result is no formula. */
static Item compute_sizes(Evaluation *eval, Operation operation, Dim x, Dim y) {
    Arena *arena = &eval->arena;
    switch (operation) {
    case ADD: return dim_item(dim_add(arena, x, y));
    case SUB: return dim_item(dim_sub(arena, x, y));
    case MUL: return dim_item(dim_mul(arena, x, y));
    case MINIMUM:
    case MAXIMUM: return dim_item(size_extreme(eval, x, y, operation == MAXIMUM));
    case EQUAL: return size_compare(eval, x, RELATION_EQUAL, y);
    case NOT_EQUAL: return size_compare(eval, x, RELATION_NOT_EQUAL, y);
    case LESS_EQUAL: return size_compare(eval, x, RELATION_AT_MOST, y);
    case GREATER_EQUAL: return size_compare(eval, y, RELATION_AT_MOST, x);
    case LESS: return bool_negate(eval, size_compare(eval, y, RELATION_AT_MOST, x));
    case GREATER: return bool_negate(eval, size_compare(eval, x, RELATION_AT_MOST, y));
    case FLOOR_DIVIDE:
    case REMAINDER:
        if (!is_known(size_compare(eval, dim_const(0), RELATION_AT_MOST, y), true)) return NO_ITEM;
        return dim_item(operation == REMAINDER ? dim_mod(arena, x, y) : dim_div(arena, x, y));
    default: return NO_ITEM;
    }
}

/* NO_ITEM unless one of the bools is known. */
static Item compute_bools(Operation operation, Item x, Item y) {
    if (is_constant(x) && is_constant(y)) return bool_item(int_of(compute_ints(operation, x.truth, y.truth)));
    if (operation == XOR || (!is_constant(x) && !is_constant(y))) return NO_ITEM;
    Item known = is_constant(x) ? x : y, other = is_constant(x) ? y : x;
    return known.truth == (operation == AND) ? other : known;
}

static tj_operand operand_of(Evaluation *eval, Item number) {
    return tj_tensor_operand(to_tensor(eval, number));
}

/* Python keeps the first unless the second beats it, which NaN never does. */
static tj_tensor *python_extreme(Operation operation, tj_operand first, tj_operand second) {
    return tj_where_at(NULL, tj_binary_at(NULL, operation == MINIMUM ? "lt" : "gt", second, first), second,
                       first);
}

static Item apply_function(Evaluation *eval, const NumberOp *op, Item x) {
    if (op->operation == ROUNDING && x.kind != ITEM_FLOAT) return number_convert(eval, x, ITEM_INT);
    x = number_convert(eval, x, ITEM_FLOAT);
    Item result =
        is_constant(x)
            ? float_item(op->function(x.real))
            : number_from_tensor(eval, ITEM_FLOAT,
                                 tj_unary_at(NULL, op->tensor_op ? op->tensor_op : op->name, x.tensor));
    return op->operation == ROUNDING ? number_convert(eval, result, ITEM_INT) : result;
}

Item number_op(Evaluation *eval, const char *name, Item x, Item y) {
    const NumberOp *op = find_op(name);
    if (!eval_ok(eval)) return NO_ITEM;
    if (op->function) return apply_function(eval, op, x);
    Operation operation = op->operation;
    bool real = x.kind == ITEM_FLOAT || y.kind == ITEM_FLOAT || operation >= DIVIDE;
    if (real && is_bitwise(operation)) return eval_fail(eval, "%s does not apply to float", name);
    bool logical = x.kind == ITEM_BOOL && y.kind == ITEM_BOOL && operation >= AND && operation <= XOR;
    ItemKind kind = real ? ITEM_FLOAT : logical ? ITEM_BOOL : ITEM_INT;
    x = number_convert(eval, x, kind);
    y = number_convert(eval, y, kind);
    if (kind == ITEM_INT && (operation == FLOOR_DIVIDE || operation == REMAINDER))
        eval_require(eval, number_op(eval, "ne", y, int_item(0)),
                     "ZeroDivisionError: integer division by zero");
    if (!eval_ok(eval)) return NO_ITEM;

    bool constants = is_constant(x) && is_constant(y);
    Item result = logical             ? compute_bools(operation, x, y)
                  : real && constants ? compute_reals(operation, x.real, y.real)
                  : constants && !compares(operation)
                      ? compute_ints(operation, x.dim.constant, y.dim.constant)
                  : !real && !x.tensor && !y.tensor ? compute_sizes(eval, operation, x.dim, y.dim)
                                                    : NO_ITEM;
    if (result.kind) return result;
    tj_operand first = operand_of(eval, x), second = operand_of(eval, y);
    tj_tensor *recorded = real && (operation == MINIMUM || operation == MAXIMUM)
                              ? python_extreme(operation, first, second)
                              : tj_binary_at(NULL, op->tensor_op ? op->tensor_op : name, first, second);
    return number_from_tensor(eval, compares(operation) ? ITEM_BOOL : kind, recorded);
}
