/* Symbolic dimensions as ONNX arithmetic on the shapes that bind them. Each is an int64 vector of one
 * element, so that Concat makes a shape of several, and is computed once in a scope. */
#include "serialize/onnx/export/emitter.h"

#include <string.h>

typedef struct Binding {
    const char *tensor;
    const Type *type;
    int axis;
} Binding;

static Type vector_of(tj_dtype dtype, int64_t count) {
    return type_make(dtype, DIMS(dim_const(count)));
}

static const Binding *find_binding(const Emitter *emitter, const char *symbol) {
    const Binding *binding = NULL;
    for (const Scope *scope = emitter->scope; scope && !binding; scope = scope->outer)
        binding = map_get_string(&scope->symbols, symbol);
    return binding;
}

void bind_symbol(Emitter *emitter, const char *symbol, const char *tensor, const Type *type, int axis) {
    if (find_binding(emitter, symbol)) return;
    Binding *binding = ARENA_KEEP(&emitter->arena, (Binding){tensor, type, axis});
    map_put_string(&emitter->arena, &emitter->scope->symbols, symbol, binding);
}

static const char *combine(Emitter *emitter, const char *op_type, const char *left, const char *right) {
    return compute(emitter, op_type, NAMES(left, right), vector_of(TJ_INT64, 1));
}

static const char *is_less(Emitter *emitter, const char *left, const char *right) {
    return compute(emitter, "Less", NAMES(left, right), vector_of(TJ_BOOL, 1));
}

static const char *size_tensor(Emitter *emitter, Dim dim);

static const char *symbol_tensor(Emitter *emitter, const char *symbol) {
    const Binding *binding = find_binding(emitter, symbol);
    if (!binding)
        return env_fail_null(emitter->arena.env, TJ_ERROR_UNSUPPORTED,
                             "the extent `%s` comes from nothing that is exported", symbol);
    if (!binding->type) return reshaped(emitter, binding->tensor, vector_of(TJ_INT64, 1));
    const char *shape =
        compute(emitter, "Shape", NAMES(binding->tensor), vector_of(TJ_INT64, binding->type->rank));
    return combine(emitter, "Gather", shape, ints_tensor(emitter, INTS(binding->axis)));
}

static const char *extreme_tensor(Emitter *emitter, const Atom *atom) {
    const char *left = size_tensor(emitter, atom->left), *right = size_tensor(emitter, atom->right);
    bool least = atom->kind == ATOM_MIN;
    if (emitter->opset >= 12) return combine(emitter, least ? "Min" : "Max", left, right);
    const char *left_is_less = is_less(emitter, left, right);
    return compute(emitter, "Where", NAMES(left_is_less, least ? left : right, least ? right : left),
                   vector_of(TJ_INT64, 1));
}

/* Div rounds toward zero, and a zero divisor, which gives any result here, would stop the runtime. */
static const char *quotient_tensor(Emitter *emitter, const Atom *atom) {
    const char *dividend = size_tensor(emitter, atom->left);
    const char *divisor = size_tensor(emitter, dim_max(&emitter->arena, atom->right, dim_const(1)));
    const char *quotient = combine(emitter, "Div", dividend, divisor);
    if (dim_interval(atom->left).low >= 0) return quotient;
    const char *overshot = is_less(emitter, dividend, combine(emitter, "Mul", quotient, divisor));
    const char *excess = cast_tensor(emitter, overshot, vector_of(TJ_INT64, 1));
    return combine(emitter, "Sub", quotient, excess);
}

static const char *atom_tensor(Emitter *emitter, const Atom *atom) {
    if (atom->kind == ATOM_SYMBOL) return symbol_tensor(emitter, atom->name);
    if (atom->kind == ATOM_DIV) return quotient_tensor(emitter, atom);
    if (atom->kind != ATOM_MOD) return extreme_tensor(emitter, atom);
    const char *quotient = quotient_tensor(emitter, atom);
    const char *whole = combine(emitter, "Mul", quotient, size_tensor(emitter, atom->right));
    return combine(emitter, "Sub", size_tensor(emitter, atom->left), whole);
}

static const char *term_tensor(Emitter *emitter, const DimTerm *term) {
    const char *product = term->coefficient == 1 ? NULL : ints_tensor(emitter, INTS(term->coefficient));
    for (int i = 0; i < term->atom_count; i++) {
        const char *factor = size_tensor(emitter, dim_of_atom(&emitter->arena, term->atoms[i]));
        product = product ? combine(emitter, "Mul", product, factor) : factor;
    }
    return product;
}

static const char *sum_tensor(Emitter *emitter, Dim dim) {
    const DimTerm *terms = dim.sum->terms;
    if (dim.constant == 0 && dim_lone_atom(dim)) return atom_tensor(emitter, dim_lone_atom(dim));
    const char *sum = term_tensor(emitter, &terms[0]);
    for (int i = 1; i < dim.sum->term_count; i++)
        sum = combine(emitter, "Add", sum, term_tensor(emitter, &terms[i]));
    return dim.constant ? combine(emitter, "Add", sum, ints_tensor(emitter, INTS(dim.constant))) : sum;
}

static const char *size_tensor(Emitter *emitter, Dim dim) {
    if (dim_is_const(dim)) return ints_tensor(emitter, INTS(dim.constant));
    const char *spelling = dim_string(&emitter->arena, dim);
    if (!spelling) return NULL;
    const char *known = recall(emitter, spelling, strlen(spelling));
    return known ? known : remember(emitter, spelling, strlen(spelling), sum_tensor(emitter, dim));
}

const char *dims_tensor(Emitter *emitter, Dims dims) {
    int64_t *constants = ARENA_NEW(&emitter->arena, int64_t, (size_t)dims.count);
    const char **pieces = ARENA_NEW(&emitter->arena, const char *, (size_t)dims.count + 1);
    if (!constants || !pieces) return NULL;
    int piece_count = 0;
    for (int i = 0; i < dims.count || piece_count == 0;) {
        int run = 0;
        for (; i < dims.count && dim_is_const(dims.at[i]); i++)
            constants[run++] = dims.at[i].constant;
        bool constant = run > 0 || i == dims.count;
        pieces[piece_count++] =
            constant ? ints_tensor(emitter, (Ints){constants, run}) : size_tensor(emitter, dims.at[i++]);
    }
    if (piece_count == 1) return pieces[0];
    const char *joined =
        compute(emitter, "Concat", (Names){pieces, piece_count}, vector_of(TJ_INT64, dims.count));
    with_int(emitter, "axis", 0);
    return joined;
}

const char *dim_scalar(Emitter *emitter, Dim dim) {
    bool exact_as_double = dim_is_const(dim) && dim.constant >= -MAX_ELEMENTS && dim.constant <= MAX_ELEMENTS;
    if (exact_as_double) return scalar_tensor(emitter, TJ_INT64, (double)dim.constant);
    return reshaped(emitter, size_tensor(emitter, dim), type_scalar(TJ_INT64));
}

const char *reshaped(Emitter *emitter, const char *x, Type type) {
    return compute(emitter, "Reshape", NAMES(x, dims_tensor(emitter, type_dims(&type))), type);
}
