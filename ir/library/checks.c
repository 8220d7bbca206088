#include "ir/library/checks.h"

bool require(Builder *b, bool condition, const char *format, ...) {
    if (condition) return builder_ok(b);
    va_list arguments;
    va_start(arguments, format);
    env_vfail(builder_env(b), TJ_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    return false;
}

bool require_rank(Builder *b, const char *role, const Value *x, int least, int most) {
    if (rank_of(x) >= least && rank_of(x) <= most) return builder_ok(b);
    const char *bound = least == most ? "" : rank_of(x) < least ? "at least " : "at most ";
    return require(b, false, "%s is %s, and must have %s%d axes", role, type_label(type_of(x)).text, bound,
                   rank_of(x) < least ? least : most);
}

bool require_length(Builder *b, const char *role, int length, int wanted) {
    return require(b, length == wanted, "%s has %d items, and must have %d", role, length, wanted);
}

void require_true(Builder *b, Value *condition, const char *message) {
    build_node(b, OP_GUARD, VALUES(condition), &(Attrs){.message = message, .mode = MODE_ASSERT});
}

bool require_size(Builder *b, Dim left, Relation relation, Dim right, const char *message) {
    Truth truth = dim_decide(builder_arena(b), left, relation, right);
    if (truth != TRUTH_UNKNOWN)
        return require(b, truth == TRUTH_ALWAYS, "%s: %s %s %s is false", message, dim_label(left).text,
                       relation_name(relation), dim_label(right).text);
    require_true(b, build_size_comparison(b, left, relation, right), message);
    return builder_ok(b);
}

bool require_shape(Builder *b, const char *role, const Value *x, Dims shape) {
    if (!builder_ok(b) || dims_equal(dims_of(x), shape)) return builder_ok(b);
    Arena *arena = builder_arena(b);
    const char *message = arena_format(arena, "%s is %s, and must be %s", role, dims_label(dims_of(x)).text,
                                       dims_label(shape).text);
    bool fits = rank_of(x) == shape.count;
    for (int axis = 0; fits && axis < shape.count; axis++)
        fits = dim_decide(arena, dim_of(x, axis), RELATION_EQUAL, shape.at[axis]) != TRUTH_NEVER;
    if (!message || !require(b, fits, "%s", message)) return false;
    for (int axis = 0; axis < shape.count; axis++)
        require_size(b, dim_of(x, axis), RELATION_EQUAL, shape.at[axis], message);
    return builder_ok(b);
}

bool expect_size(Builder *b, Dim left, Relation relation, Dim right, const char *message) {
    if (dim_decide(builder_arena(b), left, relation, right) == TRUTH_UNKNOWN)
        return build_guard_size(b, left, relation, right, message);
    return require_size(b, left, relation, right, message);
}

void require_probability(Builder *b, Value *x, const char *message) {
    Value *not_negative = build_binary(b, OP_LESS_EQUAL, build_like(b, x, 0), x);
    require_true(b, build_binary(b, OP_AND, not_negative, build_with(b, OP_LESS_EQUAL, x, 1)), message);
}
