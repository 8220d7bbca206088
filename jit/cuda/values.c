/* A kernel's expressions as statements. A value is written where it is first needed; only reductions are
 * moved out of loops here, since NVRTC moves the rest. */
#include "jit/cuda/writer.h"

const char *buffer_name(Writer *w, const Buffer *buffer) {
    return phrase(w, "b%d", kernel_buffer_place(w->k, buffer));
}

typedef struct Hoist {
    Writer *w;
    bool *seen;
} Hoist;

static void hoist_from(Hoist *hoist, const Expr *expr);

static bool hoist_from_symbol(void *user, int number) {
    Hoist *hoist = user;
    hoist_from(hoist, hoist->w->k->exprs.at[number]);
    return true;
}

static void hoist_from(Hoist *hoist, const Expr *expr) {
    Writer *w = hoist->w;
    if (hoist->seen[expr->id] || w->written_at[expr->id]) return;
    hoist->seen[expr->id] = true;
    if (expr->kind == EXPR_REDUCE && !(expr->depends & ~w->bound)) {
        write_value(w, expr);
        return;
    }
    dim_each_number(expr->index, SYMBOL_EXPR, hoist_from_symbol, hoist);
    for (int i = 0; i < expr->operand_count; i++)
        hoist_from(hoist, expr->operands[i]);
}

/* Writes the reductions under `roots` that the loops about to open would not change. */
static void hoist_reductions(Writer *w, ExprVec roots) {
    Hoist hoist = {w, ARENA_NEW(w->k->arena, bool, (size_t)w->k->exprs.count)};
    for (int i = 0; hoist.seen && i < roots.count; i++)
        hoist_from(&hoist, roots.at[i]);
}

/* The lanes of a point share out the nest if they are all here; otherwise this thread runs through it alone.
 */
Loops open_loops(Writer *w, const Nest *nest, ExprVec roots) {
    int width = w->vector ? 1 : vector_width(w->k, w->live, nest);
    Loops loops = {.shared = w->together && nest->count, .is_vector = width > 1};
    hoist_reductions(w, roots);
    if (loops.shared) {
        Dim volume = nest_volume(w->k, nest);
        loops.scopes[loops.count++] =
            write_open(w, "for (%s step = lane * %d; step < %s; step += %d)", counter_type(volume), width,
                       index_phrase(w, volume), w->schedule->spread.lanes * width);
        w->together = false;
        write_counters(w, nest, "step");
    }
    for (int i = 0; !loops.shared && i < nest->count; i++) {
        const Axis *axis = nest->at[i];
        if (i) hoist_reductions(w, roots);
        loops.scopes[loops.count++] =
            write_open(w, "for (%s i%d = 0; i%d < %s; i%d += %d)", counter_type(axis->extent), axis->id,
                       axis->id, index_phrase(w, axis->extent), axis->id, i == nest->count - 1 ? width : 1);
        w->bound |= axis_bit(axis);
    }
    begin_vector(w, nest, width);
    return loops;
}

void close_loops(Writer *w, const Loops *loops) {
    for (int i = loops->count - 1; i >= 0; i--)
        write_close(w, loops->scopes[i], "");
}

/* ---- Variables. That of a vector is an array, and a statement on it is repeated for each element. */

static bool is_vector(const Writer *w, const Expr *expr) {
    return w->vector && (expr->depends & axis_bit(w->vector));
}

static const char *each(Writer *w, bool repeated) {
    return repeated ? phrase(w, "EACH(%d) ", w->width) : "";
}

static const char *variable(Writer *w, const Expr *expr, const char *suffix) {
    return phrase(w, "g%d%s%s", expr->id, suffix, is_vector(w, expr) ? "[e]" : "");
}

static void declare(Writer *w, const Expr *expr, const char *suffix, tj_dtype dtype, const char *formula) {
    const char *type = value_type_name(dtype), *name = variable(w, expr, suffix);
    if (is_vector(w, expr))
        write_line(w, "%s g%d%s[%d]; %s%s = %s;", type, expr->id, suffix, w->width, each(w, true), name,
                   formula);
    else
        write_line(w, "%s %s = %s;", type, name, formula);
}

void write_definition(Writer *w, const Expr *expr, const char *formula) {
    declare(w, expr, "", expr->dtype, formula);
    w->written_at[expr->id] = w->depth;
}

/* ---- Expressions */

/* Whether one thread may add up so many float32 terms that it should carry their sum in a double. */
static bool sum_would_drift(const Writer *w, const Expr *expr) {
    double lanes = w->together ? w->schedule->spread.lanes : 1;
    return expr->op == OP_ADD && expr->dtype == TJ_FLOAT32 &&
           nest_most_steps(expr->nest) / lanes > MOST_SERIAL_TERMS;
}

static void write_reduction(Writer *w, const Expr *expr) {
    const Schedule *schedule = w->schedule;
    const char *type = value_type_name(expr->dtype), *name = variable(w, expr, "");
    bool is_wide = sum_would_drift(w, expr), has_elements = is_vector(w, expr);
    tj_dtype carried = is_wide ? TJ_FLOAT64 : expr->dtype;
    const char *suffix = is_wide ? "_wide" : "", *total = variable(w, expr, suffix);
    declare(w, expr, suffix, carried, write_value(w, expr->operands[1]));
    Expr *term = expr->operands[0];
    Loops loops = open_loops(w, expr->nest, (ExprVec){.at = &term, .count = 1});
    const char *operands[] = {total, write_value(w, term)};
    write_line(w, "%s%s = %s;", each(w, has_elements || loops.is_vector), total,
               op_phrase(w, expr->op, carried, carried, operands));
    close_loops(w, &loops);
    if (is_wide) write_definition(w, expr, phrase(w, "%s(%s)", type, total));
    w->written_at[expr->id] = w->depth;
    if (!loops.shared) return;
    int lanes = schedule->spread.lanes;
    write_line(w, "%s%s = across_lanes<%d, %d>(%s, [](%s x, %s y) -> %s { return %s; });",
               each(w, has_elements), name, lanes,
               schedule->spread.lanes_adjacent ? 1 : schedule->threads / lanes, name, type, type, type,
               op_phrase(w, expr->op, expr->dtype, expr->dtype, (const char *const[]){"x", "y"}));
}

static bool moves_a_vector(Writer *w, const Expr *access) {
    return is_vector(w, access) && comes_in_runs(w->k, access, w->vector, w->width);
}

static const char *vector_type(Writer *w, const Expr *access) {
    return phrase(w, "Vector<%s, %d>", element_type_name(access->dtype), w->width);
}

/* Of an element, or of the first if the access moves a vector. */
static const char *access_address(Writer *w, const Expr *access) {
    const Axis *vector = w->vector;
    if (moves_a_vector(w, access)) w->vector = NULL;
    const char *index = index_phrase(w, access->index);
    w->vector = vector;
    return phrase(w, "%s[%s]", buffer_name(w, access->buffer), index);
}

/* `when` is NULL for a load that always happens. */
static const char *load_formula(Writer *w, const Expr *load, const char *when) {
    const char *element = access_address(w, load);
    if (!moves_a_vector(w, load))
        return when ? phrase(w, "%s ? %s : %s()", when, element, element_type_name(load->dtype)) : element;
    const char *type = vector_type(w, load), *vector = phrase(w, "load_vector<%d>(&%s)", w->width, element);
    write_line(w, "%s v%d = %s;", type, load->id,
               when ? phrase(w, "%s ? %s : %s()", when, vector, type) : vector);
    return phrase(w, "v%d.at[e]", load->id);
}

/* Both ends of a range, as one comparison without sign. NULL if the expression is no such test. */
static const char *range_formula(Writer *w, const Expr *expr) {
    if (expr->kind != EXPR_OP || expr->op != OP_AND) return NULL;
    const Expr *low = expr->operands[0], *high = expr->operands[1];
    if (low->kind != EXPR_HOLDS || high->kind != EXPR_HOLDS) return NULL;
    Dim extent = dim_offset(w->k->arena, dim_add(w->k->arena, low->index, high->index), 1);
    if (index_depends(w->k, extent) || dim_interval(extent).low < 0) return NULL;
    const char *type = is_narrow(low->index) && is_narrow(extent) ? "u32" : "u64";
    return phrase(w, "%s(%s) < %s(%s)", type, index_phrase(w, low->index), type, index_phrase(w, extent));
}

static const char *formula(Writer *w, const Expr *expr) {
    const char *range = range_formula(w, expr);
    if (range) return range;
    const char *x[3] = {"", "", ""};
    for (int i = 0; i < expr->operand_count && i < COUNT_OF(x); i++)
        x[i] = write_value(w, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_INDEX: return index_phrase(w, expr->index);
    case EXPR_HOLDS: return phrase(w, "%s >= 0", index_phrase(w, expr->index));
    case EXPR_LOAD: return load_formula(w, expr, expr->operand_count ? x[0] : NULL);
    case EXPR_OP: return op_phrase(w, expr->op, expr->operands[0]->dtype, expr->dtype, x);
    case EXPR_CHECK:
        w->checks = true;
        write_line(w, "%sif (!%s%s%s) fail(failure, step_number, %d);", each(w, is_vector(w, expr)), x[0],
                   w->real ? " && " : "", w->real ? w->real : "", (int)expr->bits);
        return x[1];
    default:
        env_fail(w->text->env, TJ_ERROR_INTERNAL, "a CUDA kernel has an expression of kind %d",
                 (int)expr->kind);
        return "";
    }
}

const char *write_value(Writer *w, const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT) return constant_phrase(w, expr->dtype, expr->bits);
    const char *name = variable(w, expr, "");
    if (w->written_at[expr->id] || env_failed(w->text->env)) return name;
    if (expr->kind == EXPR_REDUCE)
        write_reduction(w, expr);
    else
        write_definition(w, expr, formula(w, expr));
    return name;
}

static const char *both(Writer *w, const char *a, const char *b) {
    return a && b ? phrase(w, "%s && %s", a, b) : a ? a : b;
}

static void write_store(Writer *w, const Expr *store) {
    const char *value = write_value(w, store->operands[0]);
    const char *when = both(w, w->real, w->together ? "lane == 0" : NULL);
    if (store->operand_count > 1) when = both(w, when, write_value(w, store->operands[1]));
    const char *test = when ? phrase(w, "if (%s) ", when) : "", *element = access_address(w, store);
    if (!moves_a_vector(w, store)) {
        write_line(w, "%s%s%s = %s;", each(w, is_vector(w, store)), test, element, value);
        return;
    }
    write_line(w, "%s v%d; %sv%d.at[e] = %s;", vector_type(w, store), store->id, each(w, true), store->id,
               value);
    write_line(w, "%sstore_result(&%s, v%d);", test, element, store->id);
}

void write_stores(Writer *w) {
    for (int i = 0; i < w->k->stores.count; i++) {
        const Expr *store = w->k->stores.at[i];
        if (store->kind == EXPR_STORE)
            write_store(w, store);
        else
            write_value(w, store);
    }
}
