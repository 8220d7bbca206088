/* Naming long sums of sizes. What follows a concat of many parts has the sum of their extents in every
 * address, and each part starts at a sum of its own. A step works such a sum out, and the kernel is given it
 * as one size. LLVM's analysis of loops takes seconds for each sum of a hundred terms. */
#include "jit/lower/finish.h"

#include "support/integers.h"

enum { MOST_SLOTS_IN_A_SUM = 4 /* enough for the size of a batch of volumes */ };

typedef struct NamedSum {
    Dim sum, slot;
} NamedSum;

typedef struct Namer {
    Lowering *l;
    Steps *steps;
    VEC(NamedSum) named;
} Namer;

typedef struct SlotSet {
    int at[MOST_SLOTS_IN_A_SUM], count;
} SlotSet;

static bool add_if_room(void *user, int slot) {
    SlotSet *set = user;
    for (int i = 0; i < set->count; i++)
        if (set->at[i] == slot) return true;
    if (set->count == MOST_SLOTS_IN_A_SUM) return false;
    set->at[set->count++] = slot;
    return true;
}

static bool is_long(Dim dim) {
    return !dim_each_number(dim, SYMBOL_SLOT, add_if_room, &(SlotSet){0});
}

/* `sum` is over slots alone, and never negative. Its common factor stays with the kernel, which it tells how
 * addresses are aligned. */
static Dim name_sum(Namer *n, Dim sum) {
    Arena *arena = n->l->arena;
    if (!is_long(sum)) return sum;
    int64_t factor = 0;
    for (int i = 0; i < sum.sum->term_count; i++)
        factor = gcd_int(factor, sum.sum->terms[i].coefficient);
    sum = dim_div(arena, sum, dim_const(factor));
    for (int i = 0; i < n->named.count; i++)
        if (dim_equal(n->named.at[i].sum, sum)) return dim_scale(arena, n->named.at[i].slot, factor);
    Dim slot = lower_new_slot(n->l, NULL, NONE, 0);
    lower_add_step(n->l, n->steps,
                   (Step){.kind = STEP_SET_SIZE, .slot = dim_number(slot, SYMBOL_SLOT), .size = sum});
    VEC_PUSH(arena, &n->named, (NamedSum){sum, slot});
    return dim_scale(arena, slot, factor);
}

static Dim shorten(Namer *n, Dim dim);

static Dim shorten_atom(Namer *n, const Atom *atom) {
    Arena *arena = n->l->arena;
    if (!is_long(atom->left) && !is_long(atom->right)) return dim_of_atom(arena, atom);
    Dim left = shorten(n, atom->left), right = shorten(n, atom->right);
    switch (atom->kind) {
    case ATOM_DIV: return dim_div(arena, left, right);
    case ATOM_MOD: return dim_mod(arena, left, right);
    case ATOM_MIN: return dim_min(arena, left, right);
    case ATOM_MAX: return dim_max(arena, left, right);
    default: return dim_numbered(arena, atom->symbol, atom->number, &left);
    }
}

/* The terms that multiply the same counters, as `varying` times the difference of two sums of sizes. */
typedef struct Group {
    Dim varying, added, subtracted;
} Group;

static Dim shorten(Namer *n, Dim dim) {
    Arena *arena = n->l->arena;
    VEC(Group) groups = {0};
    Dim result = dim_const(dim.constant);
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        Dim varying = dim_const(1), sizes = dim_const(1);
        for (int j = 0; j < term->atom_count; j++) {
            Dim factor = shorten_atom(n, term->atoms[j]);
            if (dim_mentions_kind(factor, SYMBOL_AXIS) || dim_mentions_kind(factor, SYMBOL_EXPR) ||
                factor.constant || dim_interval(factor).low < 0)
                varying = dim_mul(arena, varying, factor);
            else
                sizes = dim_mul(arena, sizes, factor);
        }
        if (!sizes.sum) {
            result =
                dim_add(arena, result, dim_scale(arena, dim_mul(arena, varying, sizes), term->coefficient));
            continue;
        }
        int place = 0;
        while (place < groups.count && !dim_equal(groups.at[place].varying, varying))
            place++;
        if (place == groups.count && !VEC_PUSH(arena, &groups, (Group){varying})) return result;
        Group *group = &groups.at[place];
        sizes = dim_scale(arena, sizes, term->coefficient);
        if (term->coefficient > 0)
            group->added = dim_add(arena, group->added, sizes);
        else
            group->subtracted = dim_sub(arena, group->subtracted, sizes);
    }
    for (int i = 0; i < groups.count; i++) {
        Dim added = name_sum(n, groups.at[i].added), subtracted = name_sum(n, groups.at[i].subtracted);
        result =
            dim_add(arena, result, dim_mul(arena, groups.at[i].varying, dim_sub(arena, added, subtracted)));
    }
    return result;
}

static Expr *shorten_index(void *namer, Kernel *k, Expr *expr) {
    if (!expr->index.sum) return expr;
    Expr draft = *expr;
    draft.index = shorten(namer, expr->index);
    return expr_make(k, draft);
}

static void shorten_nest(Namer *n, const Nest *nest) {
    for (int i = 0; nest && i < nest->count; i++) {
        nest->at[i]->extent = shorten(n, nest->at[i]->extent);
        nest->at[i]->counter = shorten(n, nest->at[i]->counter);
    }
}

void name_long_sums(Lowering *l, Kernel *k, Steps *steps) {
    if (k->slots.count <= MOST_SLOTS_IN_A_SUM) return;
    Namer n = {l, steps};
    ExprVec live = kernel_live(k);
    shorten_nest(&n, &k->nest);
    for (int i = 0; i < live.count; i++)
        shorten_nest(&n, live.at[i]->nest);
    transform_kernel(&(Transform){.k = k, .replace = shorten_index, .user = &n});
    k->slots.count = 0;
    kernel_list_slots(k);
}
