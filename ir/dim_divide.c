/* Division of symbolic integers. Reshapes split and join indices all the time, so a kernel's addresses are
 * only as simple as these rules make them. */
#include "ir/dim_internal.h"
#include "support/integers.h"

/* dividend = quotient * divisor + rest */
typedef struct Division {
    Dim quotient, rest;
} Division;

static bool divide_term(Arena *arena, const DimTerm *term, const DimTerm *divisor, Dim *quotient) {
    if (divisor->coefficient <= 0 || term->coefficient % divisor->coefficient != 0) return false;
    *quotient = dim_const(term->coefficient / divisor->coefficient);
    int matched = 0;
    for (int i = 0; i < term->atom_count; i++) {
        if (matched < divisor->atom_count && atom_compare(term->atoms[i], divisor->atoms[matched]) == 0)
            matched++;
        else
            *quotient = dim_mul(arena, *quotient, dim_of_atom(arena, term->atoms[i]));
    }
    return matched == divisor->atom_count;
}

/* Takes out the multiples of the divisor that can be seen from its leading term. */
static Division take_multiples(Arena *arena, Dim dividend, Dim divisor) {
    DimTerm leading = divisor.sum ? divisor.sum->terms[0] : (DimTerm){.coefficient = divisor.constant};
    Dim quotient = dim_const(divisor.sum ? 0 : floor_div(dividend.constant, divisor.constant));
    for (int i = 0; dividend.sum && i < dividend.sum->term_count; i++) {
        Dim part;
        if (divide_term(arena, &dividend.sum->terms[i], &leading, &part))
            quotient = dim_add(arena, quotient, part);
    }
    Dim rest = dim_sub(arena, dividend, dim_mul(arena, quotient, divisor));
    bool simpler = !divisor.sum || !rest.sum || (dividend.sum && rest.sum->size < dividend.sum->size);
    return simpler ? (Division){quotient, rest} : (Division){dim_const(0), dividend};
}

static bool lies_below(Arena *arena, Dim dim, Dim limit) {
    return dim_decide(arena, dim_offset(arena, dim, 1), RELATION_AT_MOST, limit) == TRUTH_ALWAYS &&
           dim_never_negative(arena, dim);
}

/* The largest factor of `divisor` by which the dividend splits with a rest below that factor, else 1. */
static int64_t common_factor(Arena *arena, Dim dividend, int64_t divisor, Division *split) {
    int64_t best = 1;
    for (int i = 0; dividend.sum && i < dividend.sum->term_count; i++) {
        int64_t factor = gcd_int(divisor, dividend.sum->terms[i].coefficient % divisor);
        if (factor <= best || factor == divisor) continue;
        Division tried = take_multiples(arena, dividend, dim_const(factor));
        if (!lies_below(arena, tried.rest, dim_const(factor))) continue;
        best = factor;
        *split = tried;
    }
    return best;
}

static bool check_divisor(Arena *arena, Dim divisor) {
    if (divisor.sum || divisor.constant > 0) return !env_failed(arena->env);
    return divisor.constant < 0 &&
           env_fail(arena->env, TJ_ERROR_ARGUMENT, "a size is divided by %lld", (long long)divisor.constant);
}

static Dim divide_rest(Arena *arena, Dim rest, Dim divisor) {
    if (dim_is(rest, 0) || lies_below(arena, rest, divisor)) return dim_const(0);
    Division split;
    int64_t factor = divisor.sum ? 1 : common_factor(arena, rest, divisor.constant, &split);
    if (factor > 1) return dim_div(arena, split.quotient, dim_const(divisor.constant / factor));
    const Atom *inner = dim_lone_atom(rest);
    if (!inner || inner->kind != ATOM_DIV) return dim_new_atom(arena, ATOM_DIV, rest, divisor);
    return dim_div(arena, dim_add(arena, inner->left, dim_scale(arena, inner->right, rest.constant)),
                   dim_mul(arena, inner->right, divisor));
}

Dim dim_div(Arena *arena, Dim a, Dim b) {
    if (!a.sum && !b.sum && b.constant > 0) return dim_const(floor_div(a.constant, b.constant));
    if (!check_divisor(arena, b)) return dim_const(0);
    Division division = take_multiples(arena, a, b);
    return dim_add(arena, division.quotient, divide_rest(arena, division.rest, b));
}

Dim dim_mod(Arena *arena, Dim a, Dim b) {
    if (!a.sum && !b.sum && b.constant > 0) return dim_const(floor_mod(a.constant, b.constant));
    if (!check_divisor(arena, b)) return dim_const(0);
    Dim rest = take_multiples(arena, a, b).rest;
    if (dim_is(rest, 0) || lies_below(arena, rest, b)) return rest;
    Division split;
    int64_t factor = b.sum ? 1 : common_factor(arena, rest, b.constant, &split);
    if (factor > 1) {
        Dim groups = dim_mod(arena, split.quotient, dim_const(b.constant / factor));
        return dim_add(arena, dim_scale(arena, groups, factor), split.rest);
    }
    const Atom *inner = dim_lone_atom(rest);
    if (inner && inner->kind == ATOM_MOD && dim_is(take_multiples(arena, inner->right, b).rest, 0))
        return dim_mod(arena, dim_offset(arena, inner->left, rest.constant), b);
    return dim_new_atom(arena, ATOM_MOD, rest, b);
}

Dim dim_ceil_div(Arena *arena, Dim a, Dim b) {
    if (!a.sum && !b.sum && b.constant > 0) return dim_const(ceil_div(a.constant, b.constant));
    return dim_div(arena, dim_add(arena, a, dim_offset(arena, b, -1)), b);
}

/* Spells one remainder as `a - b * (a / b)`, if the quotient then cancels. */
static bool cancel_remainder(Arena *arena, Dim *dim) {
    for (int i = 0; dim->sum && i < dim->sum->term_count; i++) {
        const DimTerm *term = &dim->sum->terms[i];
        for (int j = 0; j < term->atom_count; j++) {
            const Atom *atom = term->atoms[j];
            if (atom->kind != ATOM_MOD) continue;
            Dim multiple = dim_mul(arena, atom->right, dim_div(arena, atom->left, atom->right));
            Dim spelled = dim_mul(arena, term_without(arena, term, j), dim_sub(arena, atom->left, multiple));
            Dim tried = dim_add(arena, dim_sub(arena, *dim, dim_of_term(arena, term)), spelled);
            if (tried.sum && tried.sum->size >= dim->sum->size) continue;
            *dim = tried;
            return true;
        }
    }
    return false;
}

Dim dim_recombine(Arena *arena, Dim dim) {
    while (cancel_remainder(arena, &dim)) {
    }
    return dim;
}
