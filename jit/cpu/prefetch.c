/* Hints for a tiled kernel. Its tiles touch a few scattered cache lines each, in a pattern that the processor
 * does not foresee, and often lines that another core holds. So each tile asks for the lines of the next. */
#include "jit/cpu/tiles.h"
#include "jit/lower/lowering.h"
#include "support/integers.h"

/* Smaller tensors stay in the first-level cache. */
enum { LEVEL1_BYTES = 16 << 10 };
enum { MANY_PANELS = 4 };

static const Axis *innermost_loop(const Kernel *k) {
    for (int i = k->nest.count - 1; i >= 0; i--)
        if (k->nest.at[i]->kind == AXIS_LOOP || k->nest.at[i]->kind == AXIS_TASK) return k->nest.at[i];
    return NULL;
}

static bool may_be_far(const Machine *machine, const Expr *access) {
    const Buffer *buffer = access->buffer;
    double bytes = typical_size(buffer->count) * (double)tj_dtype_size(access->dtype);
    double near = buffer->kind == BUFFER_CONSTANT ? (double)machine->level2_bytes / 2 : LEVEL1_BYTES;
    return bytes > near && buffer->kind != BUFFER_SCRATCH;
}

typedef struct Lookups {
    const Kernel *k;
    const Axis *loop;
} Lookups;

static bool stands_outside(void *user, int number) {
    const Lookups *lookups = user;
    return !(lookups->k->exprs.at[number]->depends & axis_bit(lookups->loop));
}

/* An index that is looked up inside the loop has no next value that a hint could use. */
static bool moves_predictably(const Kernel *k, const Expr *access, const Axis *loop) {
    return (index_depends(k, access->index) & axis_bit(loop)) &&
           dim_each_number(access->index, SYMBOL_EXPR, stands_outside, &(Lookups){k, loop});
}

/* Multiplies by the steps that an axis takes one after another. */
static double times_steps(double count, const Axis *axis) {
    return axis->kind == AXIS_VECTOR ? count : count * typical_size(axis->extent);
}

/* The loop whose iteration takes about as long as a line may take to come; or else the innermost. */
static const Axis *covering_loop(const Kernel *k, ExprVec live) {
    enum { LEAST_TERMS = 1500, MOST_TERMS = 8 * LEAST_TERMS };
    double terms = 0;
    for (int i = 0; i < live.count; i++) {
        const Nest *nest = live.at[i]->nest;
        double own = nest != NULL;
        for (int j = 0; nest && j < nest->count; j++)
            own = times_steps(own, nest->at[j]);
        terms += own;
    }
    for (int i = k->nest.count - 1; i >= 0 && terms <= MOST_TERMS; i--) {
        const Axis *axis = k->nest.at[i];
        if ((axis->kind == AXIS_LOOP || axis->kind == AXIS_TASK) && terms >= LEAST_TERMS) return axis;
        terms = times_steps(terms, axis);
    }
    return innermost_loop(k);
}

/* The load of a product's left factor, if the sum runs along it in one unrolled loop; or NULL. */
static const Expr *left_factor(Kernel *k, const Expr *sum) {
    if (sum->kind != EXPR_REDUCE || sum->nest->count != 2 || sum->nest->at[0]->kind != AXIS_LOOP ||
        sum->nest->at[1]->kind != AXIS_UNROLLED)
        return NULL;
    const Expr *term = sum->operands[0];
    if (term->kind == EXPR_PREFETCH) term = term->operands[0];
    if (term->kind != EXPR_OP || term->op != OP_MUL) return NULL;
    const Expr *left = term->operands[0];
    bool is_broadcast = !(left->depends & axis_bit(k->nest.at[k->nest.count - 1]));
    return left->kind == EXPR_LOAD && is_broadcast && index_is_contiguous(k, left->index, sum->nest->at[1])
               ? left
               : NULL;
}

/* Whether the task comes back to the same rows for so many panels that nearly all hints would be idle. */
static bool is_read_again(const Kernel *k, const Expr *left) {
    for (int i = 0; i < k->nest.count; i++) {
        const Axis *axis = k->nest.at[i];
        if (axis->kind == AXIS_LOOP && !(left->depends & axis_bit(axis)) &&
            (!dim_is_const(axis->extent) || axis->extent.constant >= MANY_PANELS))
            return true;
    }
    return false;
}

static Expr *with_term(Kernel *k, const Expr *sum, Expr *term) {
    Expr draft = *sum;
    draft.operands =
        (Expr *const[]){term, sum->operands[1], sum->operand_count > 2 ? sum->operands[2] : NULL};
    return term ? expr_make(k, draft) : NULL;
}

/* The next tile's rows usually follow one another, so each iteration of the sum asks for as many of their
 * elements as it uses of its own. */
static Expr *prefetch_next_rows(void *machine, Kernel *k, Expr *sum) {
    const Axis *loop = innermost_loop(k);
    const Expr *left = left_factor(k, sum);
    if (!left || !may_be_far(machine, left) || !moves_predictably(k, left, loop) || is_read_again(k, left))
        return sum;
    Transform next = {.k = k};
    int64_t elements = 1;
    for (AxisSet axes = left->depends; axes; axes &= axes - 1) {
        const Axis *axis = k->axes.at[first_axis(axes)];
        if (axis->kind != AXIS_UNROLLED) continue;
        transform_define(&next, axis, dim_const(0));
        elements *= axis->extent.constant;
    }
    /* Longer rows would be gone again before their turn. */
    double bytes =
        (double)elements * typical_size(sum->nest->at[0]->extent) * (double)tj_dtype_size(left->dtype);
    if (bytes > LEVEL1_BYTES) return sum;
    transform_define(&next, loop, dim_offset(k->arena, loop->counter, 1));
    transform_define(&next, sum->nest->at[0], dim_const(0));
    Dim start = dim_add(k->arena, transform_index(&next, left->index),
                        dim_scale(k->arena, sum->nest->at[0]->counter, elements));
    Expr *term = sum->operands[0];
    for (int64_t done = 0; done < elements; done += CACHE_LINE / (int64_t)tj_dtype_size(left->dtype))
        term = expr_prefetch(k, left->buffer, dim_offset(k->arena, start, done), NEAR_LEVEL1, term);
    return with_term(k, sum, term);
}

/* Whether it reads an output where that lies, with no loop coming back to it. An input may well be in the
 * cache, where hints only cost; an output that is read is mostly what earlier calls left there. */
static bool is_streamed(const Machine *machine, const Kernel *k, const Expr *load) {
    if (load->kind != EXPR_LOAD || load->buffer->kind != BUFFER_OUTPUT || !may_be_far(machine, load) ||
        dim_mentions_kind(load->index, SYMBOL_EXPR))
        return false;
    for (int i = 0; i < k->nest.count; i++)
        if (k->nest.at[i]->kind != AXIS_UNROLLED && !(load->depends & axis_bit(k->nest.at[i]))) return false;
    return true;
}

/* A product of few rows waits for such a right factor, as one token's attention does for a decoder's cache.
 */
static Expr *prefetch_streamed_factor(void *machine, Kernel *k, Expr *sum) {
    enum { LINES_AHEAD = 64 };
    Expr *term = sum->kind == EXPR_REDUCE ? sum->operands[0] : NULL;
    if (!term || term->kind != EXPR_OP || term->op != OP_MUL) return sum;
    const Expr *right = term->operands[1];
    Dim stride;
    if (!is_streamed(machine, k, right) || sum->nest->at[0]->kind != AXIS_LOOP ||
        !index_stride(k, right->index, sum->nest->at[0], &stride) || !dim_is_const(stride) ||
        stride.constant > MAX_ELEMENTS / LINES_AHEAD)
        return sum;
    Transform first_lane = {.k = k};
    for (AxisSet axes = right->depends; axes; axes &= axes - 1) {
        const Axis *axis = k->axes.at[first_axis(axes)];
        if (axis->kind == AXIS_VECTOR) transform_define(&first_lane, axis, dim_const(0));
    }
    int64_t step = max_int(CACHE_LINE / (int64_t)tj_dtype_size(right->dtype), stride.constant);
    Dim ahead = dim_offset(k->arena, transform_index(&first_lane, right->index), LINES_AHEAD * step);
    return with_term(k, sum, expr_prefetch(k, right->buffer, ahead, NEAR_LEVEL1, term));
}

static bool is_in_epilogue(Kernel *k, const Expr *access, const Axis *loop, const Axis *vector) {
    if (access->kind != EXPR_LOAD && access->kind != EXPR_STORE) return false;
    AxisSet depends = index_depends(k, access->index);
    return !(depends & ~nest_set(&k->nest)) && moves_predictably(k, access, loop) &&
           index_is_contiguous(k, access->index, vector);
}

static bool has_own_hints(ExprVec live, const Buffer *buffer) {
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->kind == EXPR_PREFETCH && live.at[i]->buffer == buffer) return true;
    return false;
}

void prefetch_next_tile(const Machine *machine, Kernel *k) {
    const Axis *loop = innermost_loop(k), *vector = k->nest.at[k->nest.count - 1];
    transform_kernel(&(Transform){.k = k, .replace = prefetch_streamed_factor, .user = (void *)machine});
    if (!loop || vector->kind != AXIS_VECTOR || k->stores.count > MOST_HOSTED_STORES) return;
    transform_kernel(&(Transform){.k = k, .replace = prefetch_next_rows, .user = (void *)machine});
    ExprVec live = kernel_live(k);
    const Axis *covering = covering_loop(k, live);
    for (int i = 0; i < live.count; i++) {
        const Expr *access = live.at[i];
        /* A store looks no further, lest it take the lines of another thread's tasks from that thread. */
        bool stores = access->kind == EXPR_STORE;
        const Axis *ahead = stores || !(access->depends & axis_bit(loop)) ? loop : covering;
        if (!is_in_epilogue(k, access, ahead, vector) || !may_be_far(machine, access)) continue;
        if (!stores && has_own_hints(live, access->buffer)) continue;
        Transform next = {.k = k};
        transform_define(&next, ahead, dim_offset(k->arena, ahead->counter, 1));
        transform_define(&next, vector, dim_const(0));
        Expr *hint = expr_prefetch(k, access->buffer, transform_index(&next, access->index),
                                   stores ? NEAR_FOR_WRITING : NEAR_LEVEL1, expr_bits(k, TJ_BOOL, 0));
        if (hint) VEC_PUSH(k->arena, &k->stores, hint);
    }
}

/* ---- A gather reads its row in no order, and would wait for each line. */

static bool forget_lookup(void *user, const Atom *symbol, Dim *value) {
    (void)user;
    *value = dim_const(0);
    return symbol->symbol == SYMBOL_EXPR;
}

/* Spreads hints for the next row of `load` over the steps of `inner`, if a few hints a step are enough. */
static void hint_row(Kernel *k, const Expr *load, const Axis *outer, const Axis *inner, int64_t most_bytes) {
    enum { LEAST_ROW_BYTES = 4 << 10, MOST_HINTS = 8 };
    Transform first = {.k = k};
    for (int i = k->nest.count - 1; k->nest.at[i] != outer; i--)
        transform_define(&first, k->nest.at[i], dim_const(0));
    Dim start = transform_index(&first, dim_replace(k->arena, load->index, forget_lookup, NULL)), width;
    if (!index_stride(k, start, outer, &width) || !dim_is_const(width) ||
        (index_depends(k, start) & ~nest_set(&k->nest)))
        return;
    int64_t size = (int64_t)tj_dtype_size(load->dtype), line = CACHE_LINE / size;
    int64_t each = ceil_div(width.constant, inner->extent.constant);
    if (width.constant < LEAST_ROW_BYTES / size || width.constant > most_bytes / size ||
        each > MOST_HINTS * line)
        return;
    start = dim_add(k->arena, dim_add(k->arena, start, width), dim_scale(k->arena, inner->counter, each));
    for (int64_t done = 0; done < each; done += line) {
        Expr *hint = expr_prefetch(k, load->buffer, dim_offset(k->arena, start, done), NEAR_LEVEL2,
                                   expr_bits(k, TJ_BOOL, 0));
        if (hint) VEC_PUSH(k->arena, &k->stores, hint);
    }
}

static void prefetch_gathered_rows(const Machine *machine, Kernel *k, const Axis *vector) {
    const Axis *outer = NULL, *inner = NULL;
    for (int i = 0; i < k->nest.count; i++) {
        if (k->nest.at[i]->kind != AXIS_LOOP && k->nest.at[i]->kind != AXIS_TASK) continue;
        outer = inner;
        inner = k->nest.at[i];
    }
    if (!outer || !dim_is_const(inner->extent) || inner->extent.constant == 0) return;
    const Buffer *hinted = NULL;
    ExprVec live = kernel_live(k);
    for (int i = 0; i < live.count; i++) {
        const Expr *load = live.at[i];
        if (load->kind != EXPR_LOAD || !(load->depends & axis_bit(inner)) ||
            !(load->depends & axis_bit(vector)))
            continue;
        double bytes = typical_size(load->buffer->count) * (double)tj_dtype_size(load->dtype);
        bool is_gathered =
            dim_mentions_kind(load->index, SYMBOL_EXPR) && !index_is_contiguous(k, load->index, vector);
        if (!is_gathered || bytes <= (double)machine->level2_bytes || load->buffer == hinted) continue;
        hint_row(k, load, outer, inner, machine->level2_bytes / 2);
        hinted = load->buffer;
    }
}

/* ---- Rows that are looked up lie anywhere, so each iteration asks for those of the next. */

typedef struct Recomputation {
    const Kernel *k;
    int budget; /* in expressions */
} Recomputation;

static bool is_cheap_index(void *user, int number) {
    Recomputation *recomputation = user;
    const Expr *expr = recomputation->k->exprs.at[number];
    if (recomputation->budget-- == 0 || expr->nest || expr->kind == EXPR_CHECK || expr->kind == EXPR_FALLBACK)
        return false;
    for (int i = 0; i < expr->operand_count; i++)
        if (!is_cheap_index(user, expr->operands[i]->id)) return false;
    return dim_each_number(expr->index, SYMBOL_EXPR, is_cheap_index, user);
}

static void prefetch_looked_up_rows(const Machine *machine, Kernel *k, const Axis *vector) {
    enum { MOST_INDEX_EXPRS = 48 };
    const Axis *loop = innermost_loop(k);
    if (!loop || k->updated) return;
    ExprVec live = kernel_live(k);
    Transform next = {.k = k};
    Dim following =
        dim_min(k->arena, dim_offset(k->arena, loop->counter, 1), dim_offset(k->arena, loop->extent, -1));
    transform_define(&next, loop, following);
    transform_define(&next, vector, dim_const(0));
    for (int i = 0; i < live.count; i++) {
        const Expr *load = live.at[i];
        if (load->kind != EXPR_LOAD || !dim_mentions_kind(load->index, SYMBOL_EXPR) ||
            (load->depends & ~nest_set(&k->nest)) || !index_is_contiguous(k, load->index, vector))
            continue;
        Dim stride;
        double bytes = typical_size(load->buffer->count) * (double)tj_dtype_size(load->dtype);
        if (bytes <= (double)machine->level2_bytes || index_stride(k, load->index, loop, &stride) ||
            !dim_each_number(load->index, SYMBOL_EXPR, is_cheap_index, &(Recomputation){k, MOST_INDEX_EXPRS}))
            continue;
        Expr *hint = expr_prefetch(k, load->buffer, transform_index(&next, load->index), NEAR_LEVEL2,
                                   expr_bits(k, TJ_BOOL, 0));
        if (hint) VEC_PUSH(k->arena, &k->stores, hint);
    }
}

void prefetch_lookups(const Machine *machine, Kernel *k) {
    for (int i = 0; i < k->nest.count; i++) {
        if (k->nest.at[i]->kind != AXIS_VECTOR) continue;
        prefetch_gathered_rows(machine, k, k->nest.at[i]);
        prefetch_looked_up_rows(machine, k, k->nest.at[i]);
    }
}
