/* A kernel's expressions as statements. A value is written where it is first needed; only reductions are
 * moved out of loops here, since NVRTC moves the rest. */
#include "jit/cuda/writer.h"

const char *buffer_name(Writer *w, const Buffer *buffer) {
    return phrase(w, "b%d", kernel_buffer_place(w->k, buffer));
}

const char *write_address(Writer *w, const Expr *access) {
    const char *index = index_phrase(w, access->index);
    return phrase(w, "%s[%s]", buffer_name(w, access->buffer), index);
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
static void hoist_reductions(Writer *w, Expr *const *roots, int count) {
    Hoist hoist = {w, ARENA_NEW(w->k->arena, bool, (size_t)w->k->exprs.count)};
    for (int i = 0; hoist.seen && i < count; i++)
        hoist_from(&hoist, roots[i]);
}

typedef struct Loops {
    Scope scopes[MAX_NEST];
    int count;
    bool shared;
} Loops;

/* The lanes of a point share out the nest if they are all here; otherwise this thread runs through it alone.
 */
static Loops open_loops(Writer *w, const Nest *nest, Expr *const *roots, int count) {
    Loops loops = {.shared = w->together && nest->count};
    hoist_reductions(w, roots, count);
    if (loops.shared) {
        Dim volume = nest_volume(w->k, nest);
        loops.scopes[loops.count++] =
            write_open(w, "for (%s step = lane; step < %s; step += %d)", counter_type(volume),
                       index_phrase(w, volume), w->schedule->spread.lanes);
        w->together = false;
        write_counters(w, nest, "step");
    }
    for (int i = 0; !loops.shared && i < nest->count; i++) {
        const Axis *axis = nest->at[i];
        if (i) hoist_reductions(w, roots, count);
        loops.scopes[loops.count++] =
            write_open(w, "for (%s i%d = 0; i%d < %s; i%d++)", counter_type(axis->extent), axis->id, axis->id,
                       index_phrase(w, axis->extent), axis->id);
        w->bound |= axis_bit(axis);
    }
    return loops;
}

static void close_loops(Writer *w, const Loops *loops) {
    for (int i = loops->count - 1; i >= 0; i--)
        write_close(w, loops->scopes[i], "");
}

/* Whether one thread may add up so many float32 terms that it should carry their sum in a double. */
static bool sum_would_drift(const Writer *w, const Expr *expr) {
    double lanes = w->together ? w->schedule->spread.lanes : 1;
    return expr->op == OP_ADD && expr->dtype == TJ_FLOAT32 &&
           nest_most_steps(expr->nest) / lanes > MOST_SERIAL_TERMS;
}

static void write_reduction(Writer *w, const Expr *expr, const char *name) {
    const Schedule *schedule = w->schedule;
    const char *type = value_type_name(expr->dtype);
    bool is_wide = sum_would_drift(w, expr);
    tj_dtype carried = is_wide ? TJ_FLOAT64 : expr->dtype;
    const char *total = is_wide ? phrase(w, "%s_wide", name) : name;
    write_line(w, "%s %s = %s;", value_type_name(carried), total, write_value(w, expr->operands[1]));
    Loops loops = open_loops(w, expr->nest, expr->operands, 1);
    const char *operands[] = {total, write_value(w, expr->operands[0])};
    write_line(w, "%s = %s;", total, op_phrase(w, expr->op, carried, carried, operands));
    close_loops(w, &loops);
    if (is_wide) write_line(w, "%s %s = %s(%s);", type, name, type, total);
    if (!loops.shared) return;
    int lanes = schedule->spread.lanes;
    write_line(w, "%s = across_lanes<%d, %d>(%s, [](%s x, %s y) -> %s { return %s; });", name, lanes,
               schedule->spread.lanes_adjacent ? 1 : schedule->threads / lanes, name, type, type, type,
               op_phrase(w, expr->op, expr->dtype, expr->dtype, (const char *const[]){"x", "y"}));
}

static const char *formula(Writer *w, const Expr *expr) {
    const char *x[3] = {"", "", ""};
    for (int i = 0; i < expr->operand_count && i < COUNT_OF(x); i++)
        x[i] = write_value(w, expr->operands[i]);
    switch (expr->kind) {
    case EXPR_INDEX: return index_phrase(w, expr->index);
    case EXPR_HOLDS: return phrase(w, "%s >= 0", index_phrase(w, expr->index));
    case EXPR_LOAD:
        if (!expr->operand_count) return write_address(w, expr);
        return phrase(w, "%s ? %s : %s()", x[0], write_address(w, expr), element_type_name(expr->dtype));
    case EXPR_OP: return op_phrase(w, expr->op, expr->operands[0]->dtype, expr->dtype, x);
    case EXPR_CHECK:
        w->checks = true;
        write_line(w, "if (!%s%s%s) fail(failure, step_number, %d);", x[0], w->real ? " && " : "",
                   w->real ? w->real : "", (int)expr->bits);
        return x[1];
    default:
        env_fail(w->text->env, TJ_ERROR_INTERNAL, "a CUDA kernel has an expression of kind %d",
                 (int)expr->kind);
        return "";
    }
}

const char *write_value(Writer *w, const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT) return constant_phrase(w, expr->dtype, expr->bits);
    const char *name = phrase(w, "g%d", expr->id);
    if (w->written_at[expr->id] || env_failed(w->text->env)) return name;
    if (expr->kind == EXPR_REDUCE)
        write_reduction(w, expr, name);
    else
        write_line(w, "const %s %s = %s;", value_type_name(expr->dtype), name, formula(w, expr));
    w->written_at[expr->id] = w->depth;
    return name;
}

static const char *both(Writer *w, const char *a, const char *b) {
    return a && b ? phrase(w, "%s && %s", a, b) : a ? a : b;
}

void write_stores(Writer *w) {
    for (int i = 0; i < w->k->stores.count; i++) {
        const Expr *store = w->k->stores.at[i];
        const char *value = write_value(w, store->kind == EXPR_STORE ? store->operands[0] : store);
        if (store->kind != EXPR_STORE) continue;
        const char *when = both(w, w->real, w->together ? "lane == 0" : NULL);
        if (store->operand_count > 1) when = both(w, when, write_value(w, store->operands[1]));
        write_line(w, "%s%s = %s;", when ? phrase(w, "if (%s) ", when) : "", write_address(w, store), value);
    }
}

/* Threads past the last point go through the motions on that point, since shuffles and barriers need them. */
static void write_point(Writer *w) {
    const Spread *spread = &w->schedule->spread;
    Dim volume = nest_volume(w->k, &spread->points);
    const char *type = counter_type(volume), *points = index_phrase(w, volume);
    int each = w->schedule->threads / spread->lanes;
    bool ragged = !dim_is(dim_mod(w->k->arena, volume, dim_const(each)), 0);
    const char *within = spread->lanes_adjacent ? phrase(w, "threadIdx.x / %d", spread->lanes)
                                                : phrase(w, "threadIdx.x %% %d", each);
    write_line(w, "%s point = %s(block) * %d + %s;", type, type, each,
               spread->lanes == 1 ? "threadIdx.x" : within);
    if (spread->lanes == 1 && ragged) write_line(w, "if (point >= %s) return;", points);
    if (spread->lanes > 1) {
        write_line(w, "const int lane = threadIdx.x %c %d;", spread->lanes_adjacent ? '%' : '/',
                   spread->lanes_adjacent ? spread->lanes : each);
        w->together = true;
        w->real = ragged ? "real" : NULL;
    }
    if (w->real) write_line(w, "const bool real = point < %s;", points);
    if (w->real) write_line(w, "if (!real) point = %s - 1;", points);
    write_counters(w, &spread->points, "point");
}

void write_spread(Writer *w) {
    const Spread *spread = &w->schedule->spread;
    const ExprVec *stores = &w->k->stores;
    write_point(w);
    Loops ordered = open_loops(w, &spread->ordered, stores->at, stores->count);
    Loops row = open_loops(w, &spread->row, stores->at, stores->count);
    write_stores(w);
    close_loops(w, &row);
    close_loops(w, &ordered);
}
