/* Evaluates ops on small integer and bool tensors whose elements are known as dimensions. Such a tensor is a
 * `constant`, or a `sizes` under at most a reshape and a cast. A size that is cast to int32 is taken to fit.
 */
#include "ir/fold_sizes.h"

#include "support/integers.h"

typedef struct Known {
    const Type *type;
    Dim at[MAX_KNOWN_DIMS];
} Known;

static bool holds_sizes(tj_dtype dtype) {
    return dtype == TJ_INT64 || dtype == TJ_INT32;
}

int value_as_dims(const Value *value, Dim *dims, int capacity) {
    int64_t count = type_static_count(type_of(value));
    if (count < 0 || count > capacity || !dtype_is(dtype_of(value), DTYPE_INTEGER | DTYPE_BOOL)) return -1;
    const Array *array = value_as_array(value);
    for (int i = 0; array && i < count; i++) {
        dims[i] = dim_const(array_int(array, i));
        if (array->dtype == TJ_UINT64 && dims[i].constant < 0) return -1;
    }
    if (array) return (int)count;
    if (made_by(value, OP_CAST) && holds_sizes(dtype_of(value))) value = value->node->inputs[0];
    if (made_by(value, OP_RESHAPE)) value = value->node->inputs[0];
    const Node *sizes = made_by(value, OP_SIZES);
    if (!sizes || sizes->attrs->values.count != count) return -1;
    for (int i = 0; i < count; i++)
        dims[i] = sizes->attrs->values.at[i];
    return (int)count;
}

static Value *build_unfolded(Builder *b, Op op, Values inputs, const Attrs *attrs) {
    Node *node = build_node(b, op, inputs, attrs);
    return node ? node->results[0] : NULL;
}

Value *build_known(Builder *b, const Type *type, const Dim *elements) {
    int count = (int)type_static_count(type), constants = 0;
    while (constants < count && dim_is_const(elements[constants]))
        constants++;
    if (constants < count) {
        Attrs attrs = {.values = {elements, count}, .keep_dims = type->rank > 0};
        Value *value = build_unfolded(b, OP_SIZES, NO_VALUES, &attrs);
        if (type->rank > 1)
            value = build_unfolded(b, OP_RESHAPE, VALUES(value), &(Attrs){.shape = type_dims(type)});
        if (type->dtype != TJ_INT64)
            value = build_unfolded(b, OP_CAST, VALUES(value), &(Attrs){.dtype = type->dtype});
        return value;
    }
    AUTO_RELEASE Array *array = array_of_type(builder_env(b), type);
    for (int i = 0; array && i < count; i++)
        element_from_int(type->dtype, array->data, i, elements[i].constant);
    return build_constant(b, array);
}

static bool read_known(const Value *value, Known *known) {
    known->type = &value->type;
    return value_as_dims(value, known->at, MAX_KNOWN_DIMS) >= 0;
}

static void split_place(const Type *type, int64_t flat, int64_t *place) {
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        place[axis] = flat % type->dims[axis].constant;
        flat /= type->dims[axis].constant;
    }
}

/* The element at `place`, which has `rank` axes, with broadcasting. */
static Dim element_at(const Known *known, const int64_t *place, int rank) {
    int64_t flat = 0;
    for (int axis = 0; axis < known->type->rank; axis++) {
        int64_t extent = known->type->dims[axis].constant;
        flat = flat * extent + (extent == 1 ? 0 : place[axis + rank - known->type->rank]);
    }
    return known->at[flat];
}

static bool is_at_least(Arena *arena, Dim dim, int64_t least) {
    return dim_decide(arena, dim_const(least), RELATION_AT_MOST, dim) == TRUTH_ALWAYS;
}

static bool fold_relation(Arena *arena, Dim x, Relation relation, Dim y, bool negated, Dim *result) {
    Truth truth = dim_decide(arena, x, relation, y);
    *result = dim_const((truth == TRUTH_ALWAYS) != negated);
    return truth != TRUTH_UNKNOWN;
}

static bool fold_division(Arena *arena, Op op, Dim x, Dim y, Dim *result) {
    bool rounds_down = op == OP_FLOOR_DIV || op == OP_MOD;
    if (!is_at_least(arena, y, dim_is_const(y)) || !(rounds_down || is_at_least(arena, x, 0))) return false;
    *result = op == OP_DIV || op == OP_FLOOR_DIV ? dim_div(arena, x, y) : dim_mod(arena, x, y);
    return true;
}

static bool fold_elementwise(Arena *arena, Op op, const Dim *x, tj_dtype dtype, Dim *result) {
    Dim zero = dim_const(0);
    switch (op) {
    case OP_CAST:
        if (dtype == TJ_BOOL) return fold_relation(arena, x[0], RELATION_NOT_EQUAL, zero, false, result);
        *result = x[0];
        return true;
    case OP_DETACH: *result = x[0]; return true;
    case OP_NEG: *result = dim_sub(arena, zero, x[0]); return true;
    case OP_ABS: *result = dim_max(arena, x[0], dim_sub(arena, zero, x[0])); return true;
    case OP_ADD: *result = dim_add(arena, x[0], x[1]); return dtype != TJ_BOOL;
    case OP_SUB: *result = dim_sub(arena, x[0], x[1]); return dtype != TJ_BOOL;
    case OP_MUL: *result = dim_mul(arena, x[0], x[1]); return true;
    case OP_MIN: *result = dim_min(arena, x[0], x[1]); return true;
    case OP_MAX: *result = dim_max(arena, x[0], x[1]); return true;
    case OP_CLAMP: *result = dim_min(arena, dim_max(arena, x[0], x[1]), x[2]); return true;
    case OP_DIV:
    case OP_FLOOR_DIV:
    case OP_REM:
    case OP_MOD: return fold_division(arena, op, x[0], x[1], result);
    case OP_EQUAL: return fold_relation(arena, x[0], RELATION_EQUAL, x[1], false, result);
    case OP_NOT_EQUAL: return fold_relation(arena, x[0], RELATION_NOT_EQUAL, x[1], false, result);
    case OP_LESS_EQUAL: return fold_relation(arena, x[0], RELATION_AT_MOST, x[1], false, result);
    case OP_LESS: return fold_relation(arena, x[1], RELATION_AT_MOST, x[0], true, result);
    case OP_SELECT: *result = x[0].constant ? x[1] : x[2]; return true;
    case OP_NOT: *result = dim_const(!x[0].constant); return dtype == TJ_BOOL;
    case OP_AND: *result = dim_const(x[0].constant & x[1].constant); return dtype == TJ_BOOL;
    case OP_OR: *result = dim_const(x[0].constant | x[1].constant); return dtype == TJ_BOOL;
    case OP_XOR: *result = dim_const(x[0].constant ^ x[1].constant); return dtype == TJ_BOOL;
    default: return false;
    }
}

static bool fold_take(const Known *x, const Known *indices, const Attrs *attrs, const int64_t *place,
                      Dim *result) {
    int axis = (int)attrs->axis, index_rank = indices->type->rank;
    Dim index = element_at(indices, place + axis, index_rank);
    int64_t extent = x->type->dims[axis].constant, source[TJ_MAX_RANK];
    if (index.sum || index.constant < (attrs->no_wrap ? 0 : -extent) || index.constant >= extent)
        return false;
    for (int i = 0; i < x->type->rank; i++)
        source[i] = i < axis   ? place[i]
                    : i > axis ? place[i + index_rank - 1]
                               : floor_mod(index.constant, extent);
    *result = element_at(x, source, x->type->rank);
    return true;
}

static bool fold_concat(const Node *node, int rank, int64_t *place, Dim *result) {
    int axis = (int)node->attrs->axis;
    for (int i = 0; i < node->input_count; i++) {
        Known part;
        if (!read_known(node->inputs[i], &part)) return false;
        if (place[axis] >= 0 && place[axis] < part.type->dims[axis].constant)
            *result = element_at(&part, place, rank);
        place[axis] -= part.type->dims[axis].constant;
    }
    return true;
}

static bool fold_reduction(Arena *arena, Op op, const Known *x, Dim *result) {
    Op step = op == OP_REDUCE_SUM    ? OP_ADD
              : op == OP_REDUCE_PROD ? OP_MUL
              : op == OP_REDUCE_MAX  ? OP_MAX
                                     : OP_MIN;
    int64_t count = type_static_count(x->type);
    bool folded = count > 0;
    for (int i = 0; folded && i < count; i++) {
        Dim pair[3] = {*result, x->at[i]};
        *result = x->at[i];
        if (i > 0) folded = fold_elementwise(arena, step, pair, x->type->dtype, result);
    }
    return folded;
}

static bool fold_element(Arena *arena, const Node *node, const Known *inputs, const Type *type, int flat,
                         Dim *result) {
    const Attrs *attrs = node->attrs;
    int64_t place[TJ_MAX_RANK], source[TJ_MAX_RANK];
    split_place(type, flat, place);
    if (op_is(node->op, OP_ELEMENTWISE)) {
        Dim operands[3] = {{0}};
        for (int i = 0; i < node->input_count; i++)
            operands[i] = element_at(&inputs[i], place, type->rank);
        return fold_elementwise(arena, node->op, operands, type->dtype, result);
    }
    if (op_is(node->op, OP_REDUCTION))
        return type_static_count(type) == 1 && fold_reduction(arena, node->op, inputs, result);
    switch (node->op) {
    case OP_IOTA: *result = dim_const(flat); return true;
    case OP_RESHAPE: *result = inputs->at[flat]; return true;
    case OP_BROADCAST: *result = element_at(inputs, place, type->rank); return true;
    case OP_TAKE: return fold_take(&inputs[0], &inputs[1], attrs, place, result);
    case OP_CONCAT: return fold_concat(node, type->rank, place, result);
    case OP_TRANSPOSE:
        for (int i = 0; i < type->rank; i++)
            source[attrs->axes.at[i]] = place[i];
        break;
    case OP_SLICE:
        for (int i = 0; i < type->rank; i++) {
            if (attrs->starts.count && attrs->starts.at[i].sum) return false;
            source[i] = (attrs->starts.count ? attrs->starts.at[i].constant : 0) +
                        place[i] * ints_or(attrs->strides, i, 1);
        }
        break;
    default: return false;
    }
    *result = element_at(inputs, source, type->rank);
    return true;
}

/* A quotient of sizes means nothing where its divisor is zero, while the op that it stands for fails there.
 */
static void guard_divisors(Builder *b, Op op, const Known *divisors) {
    if (op != OP_DIV && op != OP_FLOOR_DIV && op != OP_REM && op != OP_MOD) return;
    for (int i = 0; i < type_static_count(divisors->type); i++)
        build_guard_size(b, divisors->at[i], RELATION_NOT_EQUAL, dim_const(0),
                         "an integer is divided by zero");
}

Value *fold_sizes(Builder *b, const Node *node, const Type *type) {
    int64_t count = type_static_count(type);
    if (!dtype_is(type->dtype, DTYPE_INTEGER | DTYPE_BOOL) || count < 0 || count > MAX_KNOWN_DIMS)
        return NULL;
    if (node->op == OP_SIZES && dims_are_const((Dims){node->attrs->values.at, (int)count}))
        return build_known(b, type, node->attrs->values.at);
    if (node->input_count == 0 && node->op != OP_IOTA) return NULL;
    Known inputs[3];
    for (int i = 0; i < node->input_count; i++)
        if (!read_known(node->inputs[i], &inputs[min_int(i, 2)])) return NULL;

    /* Integer ops wrap where sizes overflow, so an overflow here only means that the op is left to run. */
    Env env = {.allocator = builder_env(b)->allocator};
    SCRATCH_ARENA(scratch, &env);
    Dim elements[MAX_KNOWN_DIMS] = {{0}};
    bool known = true;
    for (int i = 0; known && i < count; i++)
        known = fold_element(&scratch, node, inputs, type, i, &elements[i]);
    known = known && !env_failed(&env) &&
            (holds_sizes(type->dtype) || dims_are_const((Dims){elements, (int)count}));
    env_pass_on_memory(builder_env(b), &env.error);
    if (known && count > 0) guard_divisors(b, node->op, &inputs[1]);
    return known ? build_known(b, type, elements) : NULL;
}
