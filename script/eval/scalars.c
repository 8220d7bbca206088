/* Numbers in their three forms: constants, formulas over sizes, and scalar tensors. */
#include "ir/compose.h"
#include "ir/library/checks.h"
#include "ir/ops/formula.h"
#include "script/eval/control.h"
#include "script/eval/ops.h"

#include <math.h>
#include <tracejit/ops.h>

tj_dtype number_dtype(ItemKind kind) {
    return kind == ITEM_BOOL ? TJ_BOOL : kind == ITEM_INT ? TJ_INT64 : TJ_FLOAT64;
}

Item number_from_array(Evaluation *eval, ItemKind kind, const Array *array) {
    if (!array) return NO_ITEM;
    if (dtype_is(array->dtype, DTYPE_FLOAT))
        return number_convert(eval, float_item(array_double(array, 0)), kind);
    return kind == ITEM_INT     ? int_item(array_int(array, 0))
           : kind == ITEM_FLOAT ? float_item(array_double(array, 0))
                                : bool_item(array_double(array, 0) != 0);
}

/* A cast would give some int also for NaN and for what is out of range. */
static void require_convertible(Evaluation *eval, Value *real) {
    Builder *b = tracer_builder(eval->context);
    eval_set_origin(eval);
    real = build_widened(b, real);
    Value *from_lowest = build_binary(b, OP_LESS_EQUAL, build_like(b, real, -0x1p63), real);
    require_true(b, build_binary(b, OP_AND, from_lowest, build_with(b, OP_LESS, real, 0x1p63)),
                 "ValueError: a float that is NaN, infinite or beyond 64 bits does not convert to int");
}

Item number_from_tensor(Evaluation *eval, ItemKind kind, tj_tensor *tensor) {
    if (!eval_ok(eval)) return NO_ITEM;
    const Type *type = tensor_type(tensor);
    if (dtype_is(type->dtype, DTYPE_COMPLEX))
        return eval_fail(eval, "%s does not convert to %s", type_label(type).text,
                         item_type_name((Item){kind}));
    if (type_is_static(type) && type_static_count(type) != 1)
        return eval_fail(eval, "only a tensor of one element converts to %s, not %s",
                         item_type_name((Item){kind}), type_label(type).text);
    if (!context_is_recording(eval->context)) return number_from_array(eval, kind, tensor_array(tensor));

    Builder *b = tracer_builder(eval->context);
    Value *value = tensor_value(eval->context, tensor);
    if (made_by(value, OP_DETACH)) value = value->node->inputs[0];
    Array *known = folded_constant(eval, value);
    if (known) return number_from_array(eval, kind, known);
    Value *element = build_reshape(b, value, (Dims){0});
    value = build_cast(b, element, number_dtype(kind));
    Dim dim;
    if (value && value_as_dims(value, &dim, 1) == 1)
        return kind == ITEM_BOOL ? bool_item(dim.constant) : dim_item(dim);
    if (kind == ITEM_INT && holds_floats(element)) require_convertible(eval, element);
    /* A number has no gradient. */
    tensor = tensor_from_value(eval->context, kind == ITEM_FLOAT ? build_unary(b, OP_DETACH, value) : value);
    return tensor ? (Item){kind, .tensor = tensor} : NO_ITEM;
}

tj_tensor *to_tensor(Evaluation *eval, Item item) {
    if (!is_number(item) || item.tensor)
        return item.tensor && is_number(item) ? item.tensor : as_tensor(eval, item);
    BEGIN_OP_OR_RETURN(scope, b, eval->context, NULL, "number");
    const Comparison *c = item.comparison;
    return op_scope_result(&scope, item.kind == ITEM_INT     ? build_size(b, item.dim)
                                   : item.kind == ITEM_FLOAT ? build_scalar(b, TJ_FLOAT64, item.real)
                                   : item.comparison
                                       ? build_size_comparison(b, c->left, c->relation, c->right)
                                       : build_int(b, TJ_BOOL, item.truth));
}

Item number_convert(Evaluation *eval, Item item, ItemKind kind) {
    item = as_present(eval, item);
    if (item.kind == kind) return item;
    if (!is_leaf(item))
        return eval_fail(eval, "%s does not convert to %s", item_type_name(item),
                         item_type_name((Item){kind}));
    if (kind == ITEM_BOOL && item.kind == ITEM_INT && !item.tensor)
        return size_compare(eval, item.dim, RELATION_NOT_EQUAL, dim_const(0));
    if (!is_constant(item)) return number_from_tensor(eval, kind, to_tensor(eval, item));
    if (kind == ITEM_INT && !isfinite(real_of(item)))
        return eval_raise(eval, "ValueError: %g does not convert to int", item.real);
    if (kind == ITEM_INT && item.kind == ITEM_FLOAT && (item.real >= 0x1p63 || item.real < -0x1p63))
        return eval_raise(eval, "OverflowError: %g does not fit an int of 64 bits", item.real);
    return kind == ITEM_INT     ? int_item(int_of(item))
           : kind == ITEM_FLOAT ? float_item(real_of(item))
                                : bool_item(real_of(item) != 0);
}

Item item_truth(Evaluation *eval, Item item) {
    if (is_complex_number(item)) return call_op(eval, "_is_nonzero_complex", POSITIONAL(item));
    switch (item.kind) {
    case ITEM_NONE: return bool_item(false);
    case ITEM_ENUM: return bool_item(true);
    case ITEM_STRING: return bool_item(*item.text);
    case ITEM_LIST:
    case ITEM_DICT:
    case ITEM_TUPLE: return number_convert(eval, sequence_length(eval, item), ITEM_BOOL);
    case ITEM_MAYBE: return eval_fail(eval, "an Optional is no condition; compare it with None");
    default: return number_convert(eval, item, ITEM_BOOL);
    }
}

Item bool_negate(Evaluation *eval, Item condition) {
    if (!eval_ok(eval)) return NO_ITEM;
    if (condition.tensor)
        return number_from_tensor(eval, ITEM_BOOL, tj_unary_at(NULL, "logical_not", condition.tensor));
    const Comparison *c = condition.comparison;
    if (!c) return bool_item(!condition.truth);
    if (c->relation == RELATION_AT_MOST)
        return size_compare(eval, dim_offset(&eval->arena, c->right, 1), RELATION_AT_MOST, c->left);
    return size_compare(eval, c->left, c->relation == RELATION_EQUAL ? RELATION_NOT_EQUAL : RELATION_EQUAL,
                        c->right);
}

/* ---- Sizes */

/* Whether some fact shows that a + gap <= b. */
static bool follows_from_facts(Evaluation *eval, Dim a, int gap, Dim b) {
    Arena *arena = &eval->arena;
    for (const Fact *fact = eval->facts; fact; fact = fact->outer) {
        Dim slack = dim_offset(arena, dim_sub(arena, fact->right, fact->left), gap);
        if (dim_decide(arena, dim_add(arena, a, slack), RELATION_AT_MOST, b) == TRUTH_ALWAYS) return true;
    }
    return false;
}

static Truth size_decide(Evaluation *eval, Dim a, Relation relation, Dim b) {
    Truth truth = dim_decide(&eval->arena, a, relation, b);
    if (truth != TRUTH_UNKNOWN || !eval->facts) return truth;
    bool at_most = follows_from_facts(eval, a, 0, b), greater = follows_from_facts(eval, b, 1, a);
    if (relation == RELATION_AT_MOST) return at_most ? TRUTH_ALWAYS : greater ? TRUTH_NEVER : TRUTH_UNKNOWN;
    bool equal = at_most && follows_from_facts(eval, b, 0, a);
    if (!equal && !greater && !follows_from_facts(eval, a, 1, b)) return TRUTH_UNKNOWN;
    return equal == (relation == RELATION_EQUAL) ? TRUTH_ALWAYS : TRUTH_NEVER;
}

Item size_compare(Evaluation *eval, Dim left, Relation relation, Dim right) {
    Truth truth = size_decide(eval, left, relation, right);
    if (truth != TRUTH_UNKNOWN) return bool_item(truth == TRUTH_ALWAYS);
    Comparison *comparison = ARENA_KEEP(&eval->arena, (Comparison){left, right, relation});
    return comparison ? (Item){ITEM_BOOL, .comparison = comparison} : NO_ITEM;
}

Dim size_extreme(Evaluation *eval, Dim a, Dim b, bool greatest) {
    bool rising = size_decide(eval, a, RELATION_AT_MOST, b) == TRUTH_ALWAYS;
    if (!rising && size_decide(eval, b, RELATION_AT_MOST, a) != TRUTH_ALWAYS) {
        if (!eval->examples || !bindings_cover(eval->examples, a) || !bindings_cover(eval->examples, b))
            return greatest ? dim_max(&eval->arena, a, b) : dim_min(&eval->arena, a, b);
        rising = tracer_decide(eval->context, a, RELATION_AT_MOST, b);
    }
    return rising == greatest ? b : a;
}

bool eval_require(Evaluation *eval, Item condition, const char *message) {
    if (!eval_ok(eval) || is_known(condition, true)) return eval_ok(eval);
    if (is_known(condition, false)) return eval_raise(eval, "%s", message).kind;
    eval_set_origin(eval);
    const Comparison *c = condition.comparison;
    if (!c) return tj_assert_at(NULL, condition.tensor, message);
    return build_guard_size(tracer_builder(eval->context), c->left, c->relation, c->right, message);
}

/* ---- Arguments of built-in code */

Item as_present(Evaluation *eval, Item item) {
    if (item.kind == ITEM_LOST) return eval_fail(eval, "this value %s", item.text);
    if (item.kind != ITEM_MAYBE) return item;
    eval_require(eval, items_of(item).at[0], "an Optional is None where its value is needed");
    return items_of(item).at[1];
}

static Item expect(Evaluation *eval, Item item, ItemKind kind) {
    item = as_present(eval, item);
    if (item.kind != kind)
        eval_fail(eval, "expected %s, not %s", item_type_name((Item){kind}), item_type_name(item));
    return eval_ok(eval) ? item : (Item){kind};
}

tj_tensor *as_tensor(Evaluation *eval, Item item) {
    item = expect(eval, item, ITEM_TENSOR);
    return check_fresh(eval, item) ? item.tensor : NULL;
}

Dim as_dim(Evaluation *eval, Item item) {
    if (item.kind == ITEM_BOOL ||
        (item.kind == ITEM_TENSOR && dtype_is(tj_dtype_of(item.tensor), DTYPE_INTEGER)))
        item = number_convert(eval, item, ITEM_INT);
    item = expect(eval, item, ITEM_INT);
    return item.tensor ? tracer_dim(eval->context, tensor_value(eval->context, item.tensor)) : item.dim;
}

static bool refuse_unknown(Evaluation *eval, Item item) {
    if (item.tensor)
        eval_refuse(eval, "this %s must be known before the run, but it depends on data",
                    item_type_name(item));
    return eval_ok(eval);
}

int64_t as_int(Evaluation *eval, Item item) {
    item = expect(eval,
                  item.kind == ITEM_BOOL || item.kind == ITEM_TENSOR ? number_convert(eval, item, ITEM_INT)
                                                                     : item,
                  ITEM_INT);
    item = number_decided(eval, item);
    if (!refuse_unknown(eval, item)) return 0;
    return dim_is_const(item.dim) ? item.dim.constant : tracer_fix_dim(eval->context, item.dim);
}

double as_real(Evaluation *eval, Item item) {
    if (item.kind == ITEM_INT) return (double)as_int(eval, item);
    item = number_decided(eval, number_convert(eval, item, ITEM_FLOAT));
    return refuse_unknown(eval, item) ? item.real : 0;
}

bool as_bool(Evaluation *eval, Item item) {
    item = number_decided(eval, item_truth(eval, item));
    if (!refuse_unknown(eval, item)) return false;
    const Comparison *c = item.comparison;
    return c ? tracer_decide(eval->context, c->left, c->relation, c->right) : item.truth;
}

const char *as_string(Evaluation *eval, Item item) {
    item = expect(eval, item, ITEM_STRING);
    return item.text ? item.text : "";
}
