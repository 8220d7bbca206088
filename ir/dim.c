/* The canonical form of symbolic integers: symbols, sums and products. */
#include "ir/dim_internal.h"
#include "support/hash.h"
#include "support/integers.h"

#include <string.h>

enum { MAX_TERM_ATOMS = 32 };

static Dim overflowed(Arena *arena) {
    env_fail(arena->env, TJ_ERROR_LIMIT, "arithmetic on sizes overflows 64 bits");
    return dim_const(0);
}

static Dim too_complex(Arena *arena) {
    env_fail(arena->env, TJ_ERROR_LIMIT, "an expression over sizes has more than %d parts", MAX_DIM_SIZE);
    return dim_const(0);
}

static int compare_ints(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int compare_products(const DimTerm *a, const DimTerm *b) {
    int order = compare_ints(b->atom_count, a->atom_count);
    for (int i = 0; order == 0 && i < a->atom_count; i++)
        order = atom_compare(a->atoms[i], b->atoms[i]);
    return order;
}

static int compare_dims(Dim a, Dim b) {
    int order = compare_ints(a.constant, b.constant);
    if (order || a.sum == b.sum) return order;
    order = compare_ints(a.sum ? a.sum->term_count : 0, b.sum ? b.sum->term_count : 0);
    for (int i = 0; order == 0 && i < a.sum->term_count; i++) {
        order = compare_ints(a.sum->terms[i].coefficient, b.sum->terms[i].coefficient);
        if (order == 0) order = compare_products(&a.sum->terms[i], &b.sum->terms[i]);
    }
    return order;
}

int atom_compare(const Atom *a, const Atom *b) {
    if (a == b) return 0;
    int order = compare_ints(a->kind, b->kind);
    if (order == 0 && a->kind == ATOM_SYMBOL) order = strcmp(a->name, b->name);
    if (order == 0) order = compare_dims(a->left, b->left);
    return order ? order : compare_dims(a->right, b->right);
}

bool dim_equal(Dim a, Dim b) {
    return dim_hash(a) == dim_hash(b) && compare_dims(a, b) == 0;
}

bool dims_equal(Dims a, Dims b) {
    if (a.count != b.count) return false;
    for (int i = 0; i < a.count; i++)
        if (!dim_equal(a.at[i], b.at[i])) return false;
    return true;
}

uint64_t dim_hash(Dim dim) {
    return hash_combine(dim.sum ? dim.sum->hash : 0, (uint64_t)dim.constant);
}

static DimSum *new_sum(Arena *arena, int capacity) {
    return arena_alloc(arena, 1, sizeof(DimSum) + (size_t)capacity * sizeof(DimTerm));
}

static Dim seal(Arena *arena, DimSum *sum, int64_t constant) {
    if (sum->term_count == 0) return dim_const(constant);
    for (int i = 0; i < sum->term_count; i++) {
        const DimTerm *term = &sum->terms[i];
        sum->hash = hash_combine(sum->hash, (uint64_t)term->coefficient);
        for (int j = 0; j < term->atom_count; j++) {
            sum->hash = hash_combine(sum->hash, term->atoms[j]->hash);
            sum->size += term->atoms[j]->size;
        }
        if (sum->size > MAX_DIM_SIZE) return too_complex(arena);
    }
    return (Dim){constant, sum};
}

Dim dim_of_term(Arena *arena, const DimTerm *term) {
    if (term->atom_count == 0 || term->coefficient == 0) return dim_const(term->coefficient);
    DimSum *sum = new_sum(arena, 1);
    const Atom **atoms = arena_copy(arena, term->atoms, (size_t)term->atom_count, sizeof *atoms);
    if (!sum || !atoms) return dim_const(0);
    sum->terms[sum->term_count++] = (DimTerm){term->coefficient, term->atom_count, atoms};
    return seal(arena, sum, 0);
}

Dim dim_of_atom(Arena *arena, const Atom *atom) {
    return dim_of_term(arena, &(DimTerm){1, 1, &atom});
}

Dim term_without(Arena *arena, const DimTerm *term, int skipped) {
    const Atom *atoms[MAX_TERM_ATOMS];
    int count = 0;
    for (int i = 0; i < term->atom_count; i++)
        if (i != skipped) atoms[count++] = term->atoms[i];
    return dim_of_term(arena, &(DimTerm){term->coefficient, count, atoms});
}

static Dim add_atom(Arena *arena, Atom draft) {
    draft.hash = hash_combine(hash_combine(draft.kind, dim_hash(draft.left)), dim_hash(draft.right));
    if (draft.name) draft.hash = hash_combine(draft.hash, hash_bytes(draft.name, strlen(draft.name)));
    draft.size =
        1 + (draft.left.sum ? draft.left.sum->size : 0) + (draft.right.sum ? draft.right.sum->size : 0);
    draft.interval = atom_interval(&draft);
    const Atom *atom = ARENA_KEEP(arena, draft);
    return atom ? dim_of_atom(arena, atom) : dim_const(0);
}

Dim dim_new_atom(Arena *arena, AtomKind kind, Dim left, Dim right) {
    return add_atom(arena, (Atom){.kind = kind, .left = left, .right = right});
}

static Dim add_symbol(Arena *arena, Atom draft) {
    draft.name = arena_string(arena, draft.name);
    return draft.name ? add_atom(arena, draft) : dim_const(0);
}

Dim dim_symbol(Arena *arena, const char *name) {
    return add_symbol(arena, (Atom){.name = name});
}

Dim dim_numbered(Arena *arena, SymbolKind kind, int number, const Dim *extent) {
    static const char letters[] = {[SYMBOL_SLOT] = 's', [SYMBOL_AXIS] = 'i', [SYMBOL_EXPR] = 'g'};
    char name[16], *start = name + sizeof name;
    *--start = '\0';
    int rest = number;
    do
        *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    *--start = letters[kind];
    return add_symbol(arena, (Atom){.name = start,
                                    .symbol = kind,
                                    .number = number,
                                    .bounded = extent != NULL,
                                    .left = extent ? *extent : dim_const(0)});
}

const Atom *dim_lone_atom(Dim dim) {
    if (!dim.sum || dim.sum->term_count != 1) return NULL;
    const DimTerm *term = &dim.sum->terms[0];
    return term->coefficient == 1 && term->atom_count == 1 ? term->atoms[0] : NULL;
}

static const Atom *sole_atom(Dim dim) {
    return dim.constant ? NULL : dim_lone_atom(dim);
}

Dim dim_with_typical(Arena *arena, Dim symbol, int64_t typical) {
    const Atom *atom = sole_atom(symbol);
    if (!atom || !atom->name) return symbol;
    Atom copy = *atom;
    copy.typical = typical;
    return add_atom(arena, copy);
}

int64_t dim_typical(Dim dim) {
    const Atom *atom = sole_atom(dim);
    return atom ? atom->typical : 0;
}

int dim_number(Dim dim, SymbolKind kind) {
    const Atom *atom = sole_atom(dim);
    return atom && atom->symbol == kind ? atom->number : -1;
}

const char *dim_symbol_name(Dim dim) {
    const Atom *atom = sole_atom(dim);
    return atom ? atom->name : NULL;
}

Dim dim_add(Arena *arena, Dim a, Dim b) {
    int64_t constant;
    if (!checked_add(a.constant, b.constant, &constant)) return overflowed(arena);
    if (!a.sum || !b.sum) return (Dim){constant, a.sum ? a.sum : b.sum};
    DimSum *sum = new_sum(arena, a.sum->term_count + b.sum->term_count);
    if (!sum) return dim_const(0);
    const DimTerm *x = a.sum->terms, *x_end = x + a.sum->term_count;
    const DimTerm *y = b.sum->terms, *y_end = y + b.sum->term_count;
    while (x < x_end || y < y_end) {
        int order = x == x_end ? 1 : y == y_end ? -1 : compare_products(x, y);
        DimTerm term = order <= 0 ? *x++ : *y++;
        if (order == 0 && !checked_add(term.coefficient, (y++)->coefficient, &term.coefficient))
            return overflowed(arena);
        if (term.coefficient) sum->terms[sum->term_count++] = term;
    }
    return seal(arena, sum, constant);
}

Dim dim_scale(Arena *arena, Dim a, int64_t by) {
    int64_t constant;
    if (!checked_mul(a.constant, by, &constant)) return overflowed(arena);
    if (!a.sum || by == 0) return dim_const(constant);
    if (by == 1) return a;
    DimSum *sum = new_sum(arena, a.sum->term_count);
    if (!sum) return dim_const(0);
    for (int i = 0; i < a.sum->term_count; i++) {
        DimTerm term = a.sum->terms[i];
        if (!checked_mul(term.coefficient, by, &term.coefficient)) return overflowed(arena);
        sum->terms[sum->term_count++] = term;
    }
    return seal(arena, sum, constant);
}

Dim dim_sub(Arena *arena, Dim a, Dim b) {
    return dim_add(arena, a, dim_scale(arena, b, -1));
}

Dim dim_offset(Arena *arena, Dim a, int64_t by) {
    return dim_add(arena, a, dim_const(by));
}

static Dim multiply_terms(Arena *arena, const DimTerm *a, const DimTerm *b) {
    const Atom *atoms[MAX_TERM_ATOMS];
    DimTerm product = {.atom_count = a->atom_count + b->atom_count, .atoms = atoms};
    if (product.atom_count > MAX_TERM_ATOMS) return too_complex(arena);
    if (!checked_mul(a->coefficient, b->coefficient, &product.coefficient)) return overflowed(arena);
    for (int i = 0, j = 0; i + j < product.atom_count;) {
        bool from_a =
            j == b->atom_count || (i < a->atom_count && atom_compare(a->atoms[i], b->atoms[j]) <= 0);
        int place = i + j;
        atoms[place] = from_a ? a->atoms[i++] : b->atoms[j++];
    }
    return dim_of_term(arena, &product);
}

/* The sum of `count` products of a term of each, from pair `first` on. Adding copies both sides, so halves
 * are added and not one product at a time. */
static Dim multiply_pairs(Arena *arena, const DimSum *a, const DimSum *b, int first, int count) {
    if (count == 1)
        return multiply_terms(arena, &a->terms[first / b->term_count], &b->terms[first % b->term_count]);
    Dim front = multiply_pairs(arena, a, b, first, count / 2);
    return dim_add(arena, front, multiply_pairs(arena, a, b, first + count / 2, count - count / 2));
}

Dim dim_mul(Arena *arena, Dim a, Dim b) {
    if (!a.sum) return dim_scale(arena, b, a.constant);
    if (!b.sum) return dim_scale(arena, a, b.constant);
    if (a.sum->term_count * b.sum->term_count > MAX_DIM_SIZE / 2) return too_complex(arena);
    Dim product =
        dim_add(arena, dim_scale(arena, a, b.constant), dim_scale(arena, (Dim){0, b.sum}, a.constant));
    return dim_add(arena, product,
                   multiply_pairs(arena, a.sum, b.sum, 0, a.sum->term_count * b.sum->term_count));
}

Dim dim_product(Arena *arena, Dims dims) {
    for (int i = 0; i < dims.count; i++)
        if (dim_is(dims.at[i], 0)) return dims.at[i];
    Dim product = dim_const(1);
    for (int i = 0; i < dims.count; i++)
        product = dim_mul(arena, product, dims.at[i]);
    return product;
}

static Dim dim_apply(Arena *arena, AtomKind kind, Dim left, Dim right) {
    switch (kind) {
    case ATOM_DIV: return dim_div(arena, left, right);
    case ATOM_MOD: return dim_mod(arena, left, right);
    case ATOM_MIN: return dim_min(arena, left, right);
    default: return dim_max(arena, left, right);
    }
}

static Dim replace_atom(Arena *arena, const Atom *atom, AtomLookup lookup, void *user) {
    Dim value;
    if (atom->name && lookup && lookup(user, atom, &value)) return value;
    Atom copy = *atom;
    copy.left = dim_replace(arena, atom->left, lookup, user);
    if (atom->name) return add_symbol(arena, copy);
    Dim right = dim_replace(arena, atom->right, lookup, user);
    return lookup ? dim_apply(arena, atom->kind, copy.left, right)
                  : dim_new_atom(arena, atom->kind, copy.left, right);
}

Dim dim_replace(Arena *arena, Dim dim, AtomLookup lookup, void *user) {
    Dim result = dim_const(dim.constant);
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        Dim product = dim_const(term->coefficient);
        for (int j = 0; j < term->atom_count; j++)
            product = dim_mul(arena, product, replace_atom(arena, term->atoms[j], lookup, user));
        result = dim_add(arena, result, product);
    }
    return result;
}

typedef struct ByName {
    SymbolLookup lookup;
    void *user;
} ByName;

static bool look_up_name(void *user, const Atom *symbol, Dim *value) {
    const ByName *by_name = user;
    return by_name->lookup(by_name->user, symbol->name, value);
}

Dim dim_substitute(Arena *arena, Dim dim, SymbolLookup lookup, void *user) {
    return dim_replace(arena, dim, lookup ? look_up_name : NULL, &(ByName){lookup, user});
}

Dim dim_copy(Arena *arena, Dim dim) {
    return dim_replace(arena, dim, NULL, NULL);
}

static bool evaluate_atom(Env *env, const Atom *atom, SymbolLookup lookup, void *user, int64_t *value) {
    if (atom->name) {
        Dim found;
        if (!lookup || !lookup(user, atom->name, &found) || found.sum)
            return env_fail(env, TJ_ERROR_ARGUMENT, "the size `%s` has no value", atom->name);
        *value = found.constant;
        return true;
    }
    int64_t left, right;
    if (!dim_evaluate(env, atom->left, lookup, user, &left) ||
        !dim_evaluate(env, atom->right, lookup, user, &right))
        return false;
    return atom_apply(atom->kind, left, right, value) ||
           env_fail(env, TJ_ERROR_ARGUMENT, "a size is divided by %lld", (long long)right);
}

bool dim_evaluate(Env *env, Dim dim, SymbolLookup lookup, void *user, int64_t *value) {
    *value = dim.constant;
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        int64_t product = term->coefficient, factor = 0;
        bool fits = true;
        for (int j = 0; j < term->atom_count; j++) {
            if (!evaluate_atom(env, term->atoms[j], lookup, user, &factor)) return false;
            fits = fits && checked_mul(product, factor, &product);
        }
        if (!fits || !checked_add(*value, product, value))
            return env_fail(env, TJ_ERROR_LIMIT, "the size %s overflows 64 bits", dim_label(dim).text);
    }
    return true;
}

bool dim_each_symbol(Dim dim, SymbolVisitor visit, void *user) {
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++)
        for (int j = 0; j < dim.sum->terms[i].atom_count; j++) {
            const Atom *atom = dim.sum->terms[i].atoms[j];
            bool go_on = atom->name ? visit(user, atom->name)
                                    : dim_each_symbol(atom->left, visit, user) &&
                                          dim_each_symbol(atom->right, visit, user);
            if (!go_on) return false;
        }
    return true;
}

static bool is_other_name(void *wanted, const char *name) {
    return strcmp(wanted, name) != 0;
}

bool dim_mentions(Dim dim, const char *name) {
    return !dim_each_symbol(dim, is_other_name, (void *)name);
}

bool dim_each_number(Dim dim, SymbolKind kind, bool (*visit)(void *user, int number), void *user) {
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++)
        for (int j = 0; j < dim.sum->terms[i].atom_count; j++) {
            const Atom *atom = dim.sum->terms[i].atoms[j];
            bool go_on = atom->name ? atom->symbol != kind || visit(user, atom->number)
                                    : dim_each_number(atom->left, kind, visit, user) &&
                                          dim_each_number(atom->right, kind, visit, user);
            if (!go_on) return false;
        }
    return true;
}

static bool stop(void *user, int number) {
    (void)user, (void)number;
    return false;
}

bool dim_mentions_kind(Dim dim, SymbolKind kind) {
    return !dim_each_number(dim, kind, stop, NULL);
}
