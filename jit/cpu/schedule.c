/* Schedules for fused maps and reductions. One axis of the kernel may run across vector lanes, and each
 * reduction that does not depend on it may vectorise an axis of its own; the choice goes by counting what the
 * loads, stores and arithmetic would cost. */
#include "jit/cpu/tiles.h"
#include "jit/lower/lowering.h"

#include <math.h>
enum {
    ENOUGH_TASKS = 48,
    MOST_UNROLLED_TERMS = 27,  /* a reduction this short opens no loop */
    MOST_UNROLLED_EXPRS = 600, /* bounds the code that unrolling makes */
    INDEPENDENT_CHAINS = 4,    /* enough to hide the latency of an addition */
    LONG_REDUCTION = 12,
    CASCADE_TERMS = 512,
    LEAST_CASCADE_TERMS = 16,
    LONG_CHAIN = 28, /* expressions, constants included */
    FEW_EXPRS = 16,
};

/* In cycles, roughly. */
#define ARITHMETIC_COST 0.4
#define ACCESS_COST 0.6
#define SCATTERED_LANE_COST 1.0
#define FETCHED_BYTE_COST 0.1
#define CALL_COST 30.0
#define CHAIN_COST 3.0

typedef struct Scheduler {
    const LoweringTarget *target;
    Kernel *k;
    ExprVec live;
    int lanes;
} Scheduler;

static double scalar_cost(const Expr *expr) {
    if (expr->kind == EXPR_CONSTANT) return 0;
    if (expr->kind == EXPR_OP && (expr->op == OP_DIV || expr->op == OP_SQRT)) return 4;
    if (expr->kind == EXPR_OP && op_is(expr->op, OP_COSTLY)) return CALL_COST;
    return expr->kind == EXPR_LOAD || expr->kind == EXPR_STORE ? ACCESS_COST : ARITHMETIC_COST;
}

static bool is_contiguous_along(Kernel *k, const Expr *expr, const Axis *axis) {
    Dim stride;
    return index_stride(k, expr->index, axis, &stride) && (dim_is(stride, 1) || !expr->buffer);
}

/* The cost for each lane when `axis` runs across `lanes` of them. */
static double lane_cost(Kernel *k, const Expr *expr, const Axis *axis, double lanes) {
    if (expr->kind == EXPR_OP && op_is(expr->op, OP_COSTLY)) return CALL_COST;
    if (expr->kind == EXPR_PREFETCH || is_contiguous_along(k, expr, axis)) return scalar_cost(expr) / lanes;
    return expr->kind == EXPR_STORE ? 1.5 * SCATTERED_LANE_COST : SCATTERED_LANE_COST;
}

static double vector_gain(const Scheduler *s, const Axis *axis) {
    double lanes = fmin(s->lanes, typical_size(axis->extent)), gain = 0;
    if (axis->kind != AXIS_LOOP || axis->ordered || index_depends(s->k, axis->extent)) return 0;
    for (int i = 0; i < s->live.count; i++) {
        const Expr *expr = s->live.at[i];
        if (expr->depends & axis_bit(axis))
            gain += expr_executions(s->k, expr) * (scalar_cost(expr) - lane_cost(s->k, expr, axis, lanes));
        if (expr->nest && (expr->operands[0]->depends & axis_bit(axis)))
            gain += expr_executions(s->k, expr->operands[0]) * CHAIN_COST * (1 - 1 / lanes);
    }
    return gain;
}

static bool may_reorder(const Scheduler *s, const Expr *reduce) {
    return !s->target->exact || !dtype_is(reduce->dtype, DTYPE_FLOAT) || reduce->op == OP_MIN ||
           reduce->op == OP_MAX;
}

static const Axis *best_own_axis(const Scheduler *s, const Expr *reduce, double *best_gain) {
    const Axis *best = NULL;
    *best_gain = 0;
    for (int i = 0; may_reorder(s, reduce) && i < reduce->nest->count; i++) {
        const Axis *axis = reduce->nest->at[i];
        double gain = vector_gain(s, axis) - expr_executions(s->k, reduce) * 3 * CHAIN_COST;
        if (gain > 0 && gain >= *best_gain) {
            best = axis;
            *best_gain = gain;
        }
    }
    return best;
}

static double gain_with(const Scheduler *s, const Axis *axis) {
    double total = axis ? vector_gain(s, axis) : 0, gain;
    for (int i = 0; i < s->live.count; i++) {
        const Expr *expr = s->live.at[i];
        if (expr->nest && !(axis && (expr->depends & axis_bit(axis))) && best_own_axis(s, expr, &gain))
            total += gain;
    }
    return total;
}

static const Axis *choose_vector_axis(const Scheduler *s) {
    const Axis *best = NULL;
    double best_gain = gain_with(s, NULL);
    for (int i = s->k->nest.count - 1; i >= 0; i--) {
        const Axis *axis = s->k->nest.at[i];
        double gain = vector_gain(s, axis) > 0 ? gain_with(s, axis) : 0;
        if (gain > best_gain) {
            best = axis;
            best_gain = gain;
        }
    }
    return best;
}

static double nest_size(const Nest *nest) {
    double size = 1;
    for (int i = 0; i < nest->count; i++)
        size *= typical_size(nest->at[i]->extent);
    return size;
}

/* Copies of the vector give long reductions and formulas independent chains, and make use of whole cache
 * lines. */
static int copies_for(const Scheduler *s, const Axis *axis) {
    int copies =
        s->k->stores.count <= MOST_HOSTED_STORES && s->live.count > LONG_CHAIN ? INDEPENDENT_CHAINS : 1;
    for (int i = 0; i < s->live.count; i++) {
        const Expr *expr = s->live.at[i];
        if (!(expr->depends & axis_bit(axis))) continue;
        if (expr->nest && nest_size(expr->nest) > LONG_REDUCTION) copies = INDEPENDENT_CHAINS;
        if (copies == 1 && expr->kind == EXPR_LOAD && !is_contiguous_along(s->k, expr, axis) &&
            s->live.count < FEW_EXPRS)
            copies = 2;
    }
    /* Threads can only share out what lies outside the row. */
    double outside = 1;
    for (int i = 0; i < s->k->nest.count; i++)
        if (!(s->k->row & axis_bit(s->k->nest.at[i]))) outside *= typical_size(s->k->nest.at[i]->extent);
    while (!(s->k->row & axis_bit(axis)) && copies > 2 && outside < 4.0 * copies * s->lanes)
        copies /= 2;
    while (copies > 1 && s->live.count * copies > MOST_UNROLLED_EXPRS)
        copies /= 2;
    return copies;
}

/* A load or a store whose lanes lie in rows that are far apart, and the axis along those rows. */
typedef struct Crossing {
    const Expr *access;
    const Axis *along;
} Crossing;

/* Of several, the one that happens most often. */
static Crossing find_crossing(const Scheduler *s, const Axis *vector) {
    Crossing found = {0};
    for (int i = 0; vector && !s->k->row && i < s->live.count; i++) {
        const Expr *expr = s->live.at[i];
        if ((expr->kind != EXPR_LOAD && expr->kind != EXPR_STORE) || !(expr->depends & axis_bit(vector)) ||
            is_contiguous_along(s->k, expr, vector) ||
            (found.access && expr_executions(s->k, expr) <= expr_executions(s->k, found.access)))
            continue;
        for (int j = 0; j < s->k->nest.count && found.access != expr; j++)
            if (s->k->nest.at[j]->kind == AXIS_LOOP && is_contiguous_along(s->k, expr, s->k->nest.at[j]))
                found = (Crossing){expr, s->k->nest.at[j]};
    }
    return found;
}

/* With as many copies along those rows as there are lanes, the emitter transposes squares in registers. A
 * loaded square fills the registers while it is worked on, so that must be little work. */
static bool makes_squares(const Scheduler *s, Crossing crossing, Cut cut) {
    const Axis *along = crossing.along;
    if (!along || along->ordered || s->k->updated || cut.masked || cut.lanes != s->lanes ||
        !dim_is_const(along->extent))
        return false;
    if (s->live.count >= (crossing.access->kind == EXPR_LOAD ? FEW_EXPRS : MOST_UNROLLED_EXPRS / s->lanes))
        return false;
    return along->extent.constant % s->lanes == 0 || along->extent.constant > 3 * (int64_t)s->lanes;
}

/* Whether some address divides the axis by a multiple of the lanes, as one through a reshape does. A vector
 * that is moved back at the edge would straddle the parts, and so every vector would be gathered. */
static bool needs_aligned_vectors(const Scheduler *s, const Axis *vector) {
    for (int i = 0; i < s->live.count; i++) {
        const DimSum *sum = s->live.at[i]->buffer ? s->live.at[i]->index.sum : NULL;
        for (int j = 0; sum && j < sum->term_count; j++) {
            const Atom *atom = sum->terms[j].atoms[0];
            bool divides = (atom->kind == ATOM_DIV || atom->kind == ATOM_MOD) && dim_is_const(atom->right);
            if (divides && dim_equal(atom->left, vector->counter) && atom->right.constant % s->lanes == 0)
                return true;
        }
    }
    return false;
}

static Cut cut_vector_axis(const Scheduler *s, const Axis *vector) {
    bool may_repeat = !s->k->updated && !needs_aligned_vectors(s, vector);
    return cut_axis(vector->extent, copies_for(s, vector), s->lanes, may_repeat);
}

static Nest loop_order(const Scheduler *s, const Axis *innermost) {
    Kernel *k = s->k;
    Nest order = {0};
    for (int late = 0; late < 2; late++)
        for (int i = 0; i < k->nest.count; i++) {
            Axis *axis = k->nest.at[i];
            if (((k->row & axis_bit(axis)) || axis == innermost) == late) nest_append(k, &order, axis);
        }
    return order;
}

/* The leading axes make the tasks. The innermost joins them only if there would be next to none otherwise,
 * since taking a task apart costs divisions. */
static int count_task_axes(const Kernel *k, const Nest *order, const Dim *extents) {
    int shared = 0;
    for (double tasks = 1; shared < order->count && tasks < ENOUGH_TASKS;
         tasks *= typical_size(extents[shared++])) {
        const Axis *axis = order->at[shared];
        if (axis->ordered || (k->row & axis_bit(axis)) || (shared == order->count - 1 && tasks >= 2)) break;
    }
    return shared;
}

static void schedule_nest(const Scheduler *s, const Axis *vector) {
    Kernel *k = s->k;
    Crossing crossing = find_crossing(s, vector);
    const Axis *along = crossing.along;
    Nest order = loop_order(s, along), nest = {0};
    Cut cut = vector ? cut_vector_axis(s, vector) : (Cut){0};
    if (!makes_squares(s, crossing, cut)) along = NULL;
    Cut square = {along ? along->extent : dim_const(1), s->lanes, 1};
    Dim extents[MAX_NEST], index[MAX_NEST], tile = {0};
    for (int i = 0; i < order.count; i++) {
        const Axis *axis = order.at[i];
        extents[i] = axis == vector || axis == along ? cut_tiles(k->arena, axis == vector ? cut : square)
                                                     : axis->extent;
    }

    /* A kernel that is one stage of a template's task keeps that task. */
    bool has_tasks = order.count && order.at[0]->kind == AXIS_TASK;
    int shared = has_tasks ? 0 : count_task_axes(k, &order, extents);
    if (!has_tasks) add_tasks(k, &nest, (Dims){extents, shared}, index);
    Transform t = {.k = k};
    for (int i = 0; i < order.count; i++) {
        Axis *axis = order.at[i];
        if (i >= shared && (axis == vector || axis == along))
            index[i] = nest_add(k, &nest, AXIS_LOOP, extents[i]);
        if (axis == vector)
            tile = index[i];
        else if (i < shared && axis != along)
            transform_define(&t, axis, index[i]);
        else if (axis != along)
            nest_append(k, &nest, axis);
    }
    if (vector) cut_apply(&t, &nest, vector, cut, tile);
    if (along) cut_apply(&t, &nest, along, square, index[order.count - 1]);
    k->nest = nest;
    transform_kernel(&t);
}

static Expr *with_nest(Kernel *k, const Expr *reduce, const Nest *nest, Expr *term) {
    Expr draft = *reduce;
    draft.nest = nest;
    draft.operands = (Expr *const[]){term, reduce->operands[1]};
    return term ? expr_make(k, draft) : NULL;
}

/* The part of a reduction in which `axis` takes `count` tiles of copies by lanes, from `start` on. */
static Expr *reduce_part(Kernel *k, const Expr *reduce, const Axis *axis, Dim start, Dim count, Cut cut) {
    Nest nest = {0};
    for (int i = 0; i < reduce->nest->count; i++)
        if (reduce->nest->at[i] != axis) nest_append(k, &nest, reduce->nest->at[i]);
    Dim tile = nest_add(k, &nest, AXIS_LOOP, count),
        copy = nest_add(k, &nest, AXIS_PARTIAL, dim_const(cut.copies));
    Dim lane = nest_add(k, &nest, AXIS_VECTOR, dim_const(cut.lanes));
    Dim place =
        dim_add(k->arena, start,
                cut_place(k->arena, (Cut){axis->extent, cut.copies, cut.lanes, true}, tile, copy, lane));
    Transform t = {
        .k = k, .guard = cut.masked ? when_within(k, place, axis->extent) : NULL, .guarded = axis_bit(axis)};
    transform_define(&t, axis, place);
    return with_nest(k, reduce, &nest,
                     expr_select(k, t.guard, transform_expr(&t, reduce->operands[0]), reduce->operands[1]));
}

/* A term that is worth storing is a long formula, and more copies of it would not fit the registers. */
static int chains_of(const Expr *reduce) {
    return reduce->operands[0]->kind == EXPR_STORE ? INDEPENDENT_CHAINS / 2 : INDEPENDENT_CHAINS;
}

/* Whole tiles first, then single vectors, of which the last may be masked. */
static Expr *vectorize_reduction(const Scheduler *s, const Expr *reduce, const Axis *axis) {
    Kernel *k = s->k;
    Arena *arena = k->arena;
    int copies = s->live.count * INDEPENDENT_CHAINS > MOST_UNROLLED_EXPRS ? 1 : chains_of(reduce);
    Cut cuts[] = {{.copies = copies, .lanes = s->lanes}, {.copies = 1, .lanes = s->lanes, .masked = true}};
    Dim done = dim_const(0), left = axis->extent;
    Expr *total = NULL;
    for (int i = 0; i < COUNT_OF(cuts); i++) {
        Dim size = dim_const(cuts[i].copies * cuts[i].lanes);
        Dim count = cuts[i].masked ? dim_ceil_div(arena, left, size) : dim_div(arena, left, size);
        if (dim_is(count, 0)) continue;
        Expr *part = reduce_part(k, reduce, axis, done, count, cuts[i]);
        total = total ? expr_binary(k, reduce->op, total, part) : part;
        done = dim_mul(arena, count, size);
        left = dim_mod(arena, left, size);
    }
    return total;
}

static void unroll_nest(const Nest *nest) {
    for (int i = 0; i < nest->count; i++)
        if (!dim_is_const(nest->at[i]->extent)) return;
    for (int i = 0; i < nest->count; i++)
        nest->at[i]->kind = AXIS_UNROLLED;
}

static double most_steps(const Axis *axis) {
    return axis->kind == AXIS_LOOP ? (double)dim_interval(axis->extent).high : 1;
}

/* The sum with the axis at `place` cut into blocks, each summed by itself. */
static Expr *sum_in_blocks(Kernel *k, const Expr *sum, int place) {
    const Axis *axis = sum->nest->at[place];
    Nest outer = *sum->nest, inner = {0};
    outer.at[place] =
        kernel_axis(k, AXIS_LOOP, dim_ceil_div(k->arena, axis->extent, dim_const(CASCADE_TERMS)));
    Transform t = {.k = k};
    transform_define(&t, axis,
                     add_block_loop(k, &inner, outer.at[place]->counter, CASCADE_TERMS, axis->extent));
    return expr_reduce(k, OP_ADD, &outer, with_nest(k, sum, &inner, transform_expr(&t, sum->operands[0])));
}

/* Where loops of known extents are only long together, the inner ones get a sum of their own. */
static Expr *sum_in_levels(Kernel *k, Expr *sum) {
    if (!sum || !sum->nest) return sum;
    double inner_steps = 1;
    for (int place = sum->nest->count - 1; place >= 0; place--) {
        const Axis *axis = sum->nest->at[place];
        if (!dim_is_const(axis->extent)) return sum;
        if (inner_steps < LEAST_CASCADE_TERMS || inner_steps * most_steps(axis) <= MOST_SERIAL_TERMS) {
            inner_steps *= most_steps(axis);
            continue;
        }
        Nest outer = {0}, inner = {0};
        for (int i = 0; i < sum->nest->count; i++)
            nest_append(k, i > place && sum->nest->at[i]->kind == AXIS_LOOP ? &inner : &outer,
                        sum->nest->at[i]);
        return sum_in_levels(k, expr_reduce(k, OP_ADD, &outer, with_nest(k, sum, &inner, sum->operands[0])));
    }
    return sum;
}

/* A long sum is made of shorter ones, or its later terms would be lost beside the total. */
static Expr *cascade(void *user, Kernel *k, Expr *sum) {
    (void)user;
    if (!sum->nest || sum->op != OP_ADD || !dtype_is(sum->dtype, DTYPE_FLOAT)) return sum;
    int place = sum->nest->count - 1;
    int most = MOST_SERIAL_TERMS / INDEPENDENT_CHAINS * chains_of(sum);
    while (place >= 0 && most_steps(sum->nest->at[place]) <= most)
        place--;
    return sum_in_levels(k, place < 0 ? sum : sum_in_blocks(k, sum, place));
}

typedef struct ReductionPlan {
    const Scheduler *scheduler;
    AxisSet vectorized;
} ReductionPlan;

static Expr *schedule_reduction(void *user, Kernel *k, Expr *expr) {
    (void)k;
    const ReductionPlan *plan = user;
    if (!expr->nest) return expr;
    for (int i = 0; i < expr->nest->count; i++)
        if (plan->vectorized & axis_bit(expr->nest->at[i]))
            return vectorize_reduction(plan->scheduler, expr, expr->nest->at[i]);
    double terms = nest_size(expr->nest);
    if (terms <= MOST_UNROLLED_TERMS && terms * plan->scheduler->live.count <= MOST_UNROLLED_EXPRS)
        unroll_nest(expr->nest);
    return expr;
}

/* A float32 kernel that only sums in float64 keeps its lanes, and each of those sums takes two registers. */
static tj_dtype busiest_float(const Kernel *k, ExprVec live) {
    double lead_of_float64 = 0;
    for (int i = 0; i < live.count; i++) {
        const Expr *expr = live.at[i];
        if (expr->kind == EXPR_OP && expr->op == OP_CAST) continue;
        if (expr->dtype == TJ_FLOAT64) lead_of_float64 += expr_executions(k, expr);
        if (expr->dtype == TJ_FLOAT32) lead_of_float64 -= expr_executions(k, expr);
    }
    return lead_of_float64 > 0 ? TJ_FLOAT64 : TJ_FLOAT32;
}

static void schedule_generically(const LoweringTarget *target, Kernel *k) {
    ExprVec live = kernel_live(k);
    Scheduler s = {target, k, live, machine_lanes(machine_of(target), busiest_float(k, live))};
    const Axis *vector = choose_vector_axis(&s);
    ReductionPlan plan = {&s, 0};
    for (int i = 0; i < s.live.count; i++) {
        const Expr *expr = s.live.at[i];
        double gain;
        const Axis *own = expr->nest && !(vector && (expr->depends & axis_bit(vector)))
                              ? best_own_axis(&s, expr, &gain)
                              : NULL;
        if (own) plan.vectorized |= axis_bit(own);
    }
    schedule_nest(&s, vector);
    transform_kernel(&(Transform){.k = k, .replace = schedule_reduction, .user = &plan});
    if (!target->exact) transform_kernel(&(Transform){.k = k, .replace = cascade});
    prefetch_lookups(machine_of(target), k);
}

static double estimate_cycles(Kernel *k) {
    ExprVec live = kernel_live(k);
    double cycles = 0;
    for (int i = 0; i < live.count; i++) {
        const Expr *expr = live.at[i];
        double each = scalar_cost(expr);
        for (int id = 1; id < k->axes.count; id++)
            if (k->axes.at[id]->kind == AXIS_VECTOR && (expr->depends >> id & 1))
                each = lane_cost(k, expr, k->axes.at[id], typical_size(k->axes.at[id]->extent));
        cycles += each * expr_executions(k, expr);
    }
    return cycles;
}

/* The threads that made a temporary still hold it. Each is quick to read its own share, and slow to read
 * another's. */
static double fetching_cycles(Kernel *k) {
    ExprVec live = kernel_live(k);
    double most = 0;
    for (int i = 0; i < live.count; i++) {
        const Expr *load = live.at[i];
        if (load->kind != EXPR_LOAD || load->buffer->kind != BUFFER_PLANNED) continue;
        double elements = fmin(expr_executions(k, load), typical_size(load->buffer->count));
        most = fmax(most, elements * (double)tj_dtype_size(load->dtype) * FETCHED_BYTE_COST);
    }
    return most;
}

void cpu_schedule(const LoweringTarget *target, Kernel *k, Step *step) {
    cpu_expand_math(target, k);
    if (env_failed(k->arena->env)) return;
    if (kernel_count_gates(k) && !k->gates_are_often_open) {
        /* Its gate is nearly always shut, so it adds nothing to the cost of a task. */
        step->tasks = k->nest.at[0]->extent;
        return;
    }
    double fetching = k->scheduled ? 0 : fetching_cycles(k);
    if (k->scheduled)
        prefetch_next_tile(machine_of(target), k);
    else
        schedule_generically(target, k);
    if (env_failed(k->arena->env)) return;
    step->tasks = k->nest.at[0]->extent;
    step->task_cycles += 1 + fmax(estimate_cycles(k), fetching) / typical_size(step->tasks);
}
