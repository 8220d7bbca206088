/* What can be proved about the size of symbolic integers, and the minimum and maximum that rest on it. */
#include "ir/dim_internal.h"
#include "support/integers.h"

/* Each step of a proof may branch in two, so this bounds its cost. A step on a large expression counts as
 * several. */
enum { PROOF_STEPS = 64, ATOMS_IN_A_STEP = 32 };

/* Importers use the ends of int64 to mean "as far as it goes". */
#define BEYOND_ANY_SIZE ((int64_t)1 << 62)

static const Interval unbounded = {INT64_MIN, INT64_MAX};

static bool is_infinite(int64_t end) {
    return end == INT64_MIN || end == INT64_MAX;
}

static int64_t add_ends(int64_t a, int64_t b, int64_t no_bound) {
    int64_t sum;
    return is_infinite(a) || is_infinite(b) || !checked_add(a, b, &sum) ? no_bound : sum;
}

static int64_t multiply_ends(int64_t a, int64_t b) {
    int64_t product;
    if (a == 0 || b == 0) return 0;
    if (!is_infinite(a) && !is_infinite(b) && checked_mul(a, b, &product)) return product;
    return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

static Interval multiply_intervals(Interval a, Interval b) {
    int64_t corners[] = {multiply_ends(a.low, b.low), multiply_ends(a.low, b.high),
                         multiply_ends(a.high, b.low), multiply_ends(a.high, b.high)};
    Interval product = {corners[0], corners[0]};
    for (int i = 1; i < COUNT_OF(corners); i++)
        product = (Interval){min_int(product.low, corners[i]), max_int(product.high, corners[i])};
    return product;
}

Interval dim_interval(Dim dim) {
    Interval sum = {dim.constant, dim.constant};
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        Interval product = {term->coefficient, term->coefficient};
        for (int j = 0; j < term->atom_count; j++)
            product = multiply_intervals(product, term->atoms[j]->interval);
        sum = (Interval){add_ends(sum.low, product.low, INT64_MIN),
                         add_ends(sum.high, product.high, INT64_MAX)};
    }
    return sum;
}

static int64_t divide_end(int64_t end, int64_t by) {
    return is_infinite(end) ? end : floor_div(end, by);
}

static Interval below(Interval limit) {
    return (Interval){0, limit.high == INT64_MAX ? INT64_MAX : max_int(limit.high, 1) - 1};
}

Interval atom_interval(const Atom *atom) {
    Interval left = dim_interval(atom->left), right = dim_interval(atom->right);
    switch (atom->kind) {
    case ATOM_SYMBOL: return below(atom->bounded ? left : unbounded);
    case ATOM_MOD: return below(right);
    case ATOM_MIN: return (Interval){min_int(left.low, right.low), min_int(left.high, right.high)};
    case ATOM_MAX: return (Interval){max_int(left.low, right.low), max_int(left.high, right.high)};
    case ATOM_DIV: break;
    }
    if (dim_is_const(atom->right))
        return (Interval){divide_end(left.low, right.low), divide_end(left.high, right.low)};
    return (Interval){min_int(left.low, 0), max_int(left.high, 0)};
}

/* ---- Counterexamples. Most questions have no proof, and an example shows that far sooner than a search. */

typedef struct Example {
    int64_t least, spread; /* a size is `least` and a part of `spread`, which its name picks */
    bool at_last_step;     /* of each counter; else at its first */
} Example;

/* Both are false on overflow, or where a divisor or a counter's extent is not positive. */
static bool evaluate_dim(const Example *example, Dim dim, int64_t *value);

static bool evaluate_atom(const Example *example, const Atom *atom, int64_t *value) {
    int64_t left, right;
    if (!evaluate_dim(example, atom->left, &left) || !evaluate_dim(example, atom->right, &right))
        return false;
    if (atom->bounded ? left <= 0 : (atom->kind == ATOM_DIV || atom->kind == ATOM_MOD) && right <= 0)
        return false;
    switch (atom->kind) {
    case ATOM_SYMBOL:
        if (atom->bounded)
            *value = example->at_last_step ? left - 1 : 0;
        else
            *value = example->least + (int64_t)(atom->hash % (uint64_t)example->spread);
        break;
    case ATOM_DIV: *value = floor_div(left, right); break;
    case ATOM_MOD: *value = floor_mod(left, right); break;
    case ATOM_MIN: *value = min_int(left, right); break;
    case ATOM_MAX: *value = max_int(left, right); break;
    }
    return true;
}

static bool evaluate_dim(const Example *example, Dim dim, int64_t *value) {
    *value = dim.constant;
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        int64_t product = term->coefficient, factor = 0;
        for (int j = 0; j < term->atom_count; j++)
            if (!evaluate_atom(example, term->atoms[j], &factor) || !checked_mul(product, factor, &product))
                return false;
        if (!checked_add(*value, product, value)) return false;
    }
    return true;
}

/* Whether `b - a - gap` is negative in some example. */
static bool has_counterexample(Dim a, Dim b, int gap) {
    static const Example examples[] = {{100, 900, true}, {100, 900, false}, {1, 1, true}, {0, 1, true}};
    for (int i = 0; i < COUNT_OF(examples); i++) {
        int64_t low, high;
        if (evaluate_dim(&examples[i], a, &low) && evaluate_dim(&examples[i], b, &high) &&
            (gap ? high <= low : high < low))
            return true;
    }
    return false;
}

/* ---- Proofs */

typedef struct Proof {
    Arena *arena;
    int steps_left;
} Proof;

static bool prove_not_negative(Proof *proof, Dim dim);

/* `rest + factor * bound >= 0` */
static bool prove_with(Proof *proof, Dim rest, Dim factor, Dim bound) {
    return prove_not_negative(proof, dim_add(proof->arena, rest, dim_mul(proof->arena, factor, bound)));
}

/* Proves `rest + factor * atom >= 0` by putting a bound in the atom's place. `lowering` says that the factor
 * is never positive, so that the bound has to be an upper one. */
static bool prove_through_atom(Proof *proof, Dim rest, Dim factor, const Atom *atom, bool lowering) {
    Arena *arena = proof->arena;
    switch (atom->kind) {
    case ATOM_SYMBOL: return prove_with(proof, rest, factor, dim_offset(arena, atom->left, -1));
    case ATOM_MOD: return prove_with(proof, rest, factor, dim_offset(arena, atom->right, -1));
    case ATOM_MIN:
    case ATOM_MAX: {
        bool either_will_do = lowering == (atom->kind == ATOM_MIN);
        bool first = prove_with(proof, rest, factor, atom->left);
        return first == either_will_do ? first : prove_with(proof, rest, factor, atom->right);
    }
    case ATOM_DIV: break;
    }
    /* Multiplied through by the divisor d: d * (a / d) lies in [a - d + 1, a]. The sum is an integer, so it
     * is enough that its multiple is above -d. */
    Dim slack = dim_offset(arena, atom->right, -1);
    Dim scaled_rest = dim_add(arena, dim_mul(arena, rest, atom->right), slack);
    return prove_with(proof, scaled_rest, factor, lowering ? atom->left : dim_sub(arena, atom->left, slack));
}

static bool others_never_negative(const DimTerm *term, int skipped) {
    for (int i = 0; i < term->atom_count; i++)
        if (i != skipped && term->atoms[i]->interval.low < 0) return false;
    return true;
}

static bool has_useful_bound(const Atom *atom, bool lowering) {
    if (atom->kind == ATOM_SYMBOL) return lowering && atom->bounded;
    return lowering || atom->kind != ATOM_MOD;
}

static bool prove_not_negative(Proof *proof, Dim dim) {
    Interval interval = dim_interval(dim);
    if (env_failed(proof->arena->env) || interval.high < 0 || proof->steps_left-- <= 0) return false;
    if (interval.low >= 0) return true;
    if (!dim.sum) return false;
    proof->steps_left -= dim.sum->size / ATOMS_IN_A_STEP;
    if (has_counterexample(dim_const(0), dim, 0)) return false;
    for (int lowering = 1; lowering >= 0; lowering--)
        for (int i = 0; i < dim.sum->term_count; i++) {
            const DimTerm *term = &dim.sum->terms[i];
            if ((term->coefficient < 0) != lowering) continue;
            for (int j = 0; j < term->atom_count; j++) {
                if (!has_useful_bound(term->atoms[j], lowering) || !others_never_negative(term, j)) continue;
                Dim rest = dim_sub(proof->arena, dim, dim_of_term(proof->arena, term));
                if (prove_through_atom(proof, rest, term_without(proof->arena, term, j), term->atoms[j],
                                       lowering))
                    return true;
                if (proof->steps_left <= 0) return false;
            }
        }
    return false;
}

/* `b - a - gap >= 0`. A proof that overflows has merely failed, so it gets an Env of its own. */
static bool prove_gap(Arena *arena, Dim a, Dim b, int gap) {
    Interval low = dim_interval(a), high = dim_interval(b);
    if (low.high != INT64_MAX && high.low != INT64_MIN && low.high + gap <= high.low) return true;
    if (low.low > high.high) return false;
    if (!a.sum && !b.sum) return gap ? a.constant < b.constant : a.constant <= b.constant;
    if ((!b.sum && b.constant >= BEYOND_ANY_SIZE) || (!a.sum && a.constant <= -BEYOND_ANY_SIZE)) return true;
    if (has_counterexample(a, b, gap)) return false;
    Env env;
    env.allocator = arena->env->allocator;
    env_clear(&env);
    SCRATCH_ARENA(scratch, &env);
    Proof proof = {&scratch, PROOF_STEPS};
    bool proved = prove_not_negative(&proof, dim_offset(&scratch, dim_sub(&scratch, b, a), -gap));
    env_pass_on_memory(arena->env, &env.error);
    return proved && !env_failed(&env);
}

bool dim_never_negative(Arena *arena, Dim dim) {
    return prove_gap(arena, dim_const(0), dim, 0);
}

Truth dim_decide(Arena *arena, Dim a, Relation relation, Dim b) {
    if (dim_equal(a, b)) return relation == RELATION_NOT_EQUAL ? TRUTH_NEVER : TRUTH_ALWAYS;
    if (relation == RELATION_AT_MOST)
        return prove_gap(arena, a, b, 0)   ? TRUTH_ALWAYS
               : prove_gap(arena, b, a, 1) ? TRUTH_NEVER
                                           : TRUTH_UNKNOWN;
    if (!prove_gap(arena, a, b, 1) && !prove_gap(arena, b, a, 1)) return TRUTH_UNKNOWN;
    return relation == RELATION_EQUAL ? TRUTH_NEVER : TRUTH_ALWAYS;
}

static Dim extreme(Arena *arena, AtomKind kind, Dim a, Dim b) {
    if (prove_gap(arena, a, b, 0)) return kind == ATOM_MIN ? a : b;
    if (prove_gap(arena, b, a, 0)) return kind == ATOM_MIN ? b : a;
    bool in_order = a.sum && (!b.sum || dim_hash(a) < dim_hash(b));
    return dim_new_atom(arena, kind, in_order ? a : b, in_order ? b : a);
}

Dim dim_min(Arena *arena, Dim a, Dim b) {
    return extreme(arena, ATOM_MIN, a, b);
}

Dim dim_max(Arena *arena, Dim a, Dim b) {
    return extreme(arena, ATOM_MAX, a, b);
}
